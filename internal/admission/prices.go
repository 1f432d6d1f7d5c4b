package admission

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// readPrices finds the prices for those of some edits that change something, where AWS tells them.
func (b *batch) readPrices(ctx context.Context, wanted func(*edit) bool) {
	ctx, cancel := context.WithTimeout(ctx, optionalReadTimeout)
	defer cancel()
	changes := func(e *edit) bool { return wanted(e) && (e.stored == nil || b.revise(e, e.stored) != e.stored) }
	_ = b.eachRegion(changes, func(region string, edits []*edit) error {
		catalog, err := b.Catalog(region).Lookup(ctx, pricingNeeds(edits))
		if err != nil {
			return err
		}
		// The edits share their calls, and each then has the prices of its own pools' platforms.
		products := map[*edit][]cloud.Product{}
		var all, bought []cloud.Product
		for _, e := range edits {
			e.prices = &reconcile.Prices{ByPool: map[cloud.PoolKey]cloud.Price{}}
			products[e], e.prices.Matching = productsOf(e, catalog)
			if all = append(all, products[e]...); buysOnDemand(e.request.Spec) {
				bought = append(bought, products[e]...)
			}
		}
		spot, err := b.Account.Region(region).SpotPrices(ctx, all)
		onDemand := b.Account.Region(region).OnDemandPrices(ctx, bought)
		for _, e := range edits {
			for _, product := range products[e] {
				for zone, price := range spot[product] {
					e.prices.ByPool[cloud.PoolKey{Type: product.Type, Zone: zone}] = cloud.Price{Spot: price, OnDemand: onDemand[product]}
				}
			}
		}
		return err
	})
}

func buysOnDemand(s *spotdv1.Spec) bool {
	return s.GetOnDemandCapacity() > 0 || s.GetOnDemandPercent() > 0 || s.GetFallback() != nil || s.GetAvailability() != ""
}

// pricingNeeds asks for the platforms of some edits' images, and for the types that match their requirements.
func pricingNeeds(edits []*edit) (needs spec.Needs) {
	for _, e := range edits {
		for _, blueprint := range e.resolved.Blueprints {
			if blueprint.Template != nil {
				needs.Templates = append(needs.Templates, templateName(blueprint))
			} else {
				needs.Images = append(needs.Images, blueprint.Launch.GetImage())
			}
			if blueprint.Requirements != nil {
				needs.AddMatch(blueprint.Requirements)
			}
		}
	}
	return needs
}

// hasCostCap reports whether an edit has to be priced before it can be made.
func (e *edit) hasCostCap() bool { return e.request.Spec.GetMaxHourlyCost() != "" }

// checkCostCap finds fault with a change that plainly costs more than its request's max_hourly_cost.
func checkCostCap(env reconcile.Env, before, after *state.Record, prices *reconcile.Prices) spec.Faults {
	excess := reconcile.CheckCostCap(env, before, after, prices)
	if excess == nil {
		return nil
	}
	return spec.Faults{spec.Faultf("spec.max_hourly_cost", "a capacity of %d would cost %s at least $%.4f an hour at today's prices, and its max_hourly_cost is $%s; ask for less, or raise that",
		excess.Capacity, after.Name(), excess.Least, specOf(after).GetMaxHourlyCost())}
}

// readHistories gathers what the stored requests know of their pools, which an objective's choice depends on.
func (b *batch) readHistories() {
	if !slices.ContainsFunc(b.edits, func(e *edit) bool { return e.request.Spec.GetAvailability() != "" }) {
		return
	}
	b.regions = map[string]record.Histories{}
	records, _ := b.Store.Snapshot()
	for _, r := range records {
		region := specOf(r).GetRegion()
		if b.regions[region] == nil {
			b.regions[region] = record.Histories{}
		}
		b.regions[region].Add(r.Progress.Histories)
	}
}

// productsOf returns what an edit's pools with a known image may launch, and the pools that their requirements stand for.
func productsOf(e *edit, catalog *spec.Catalog) (products []cloud.Product, matching []*statepb.Pool) {
	for _, pool := range e.resolved.Pools {
		blueprint := e.resolved.Blueprints[pool.Blueprint]
		image, known := catalog.Images[cmp.Or(blueprint.Launch.GetImage(), catalog.Templates[templateName(blueprint)].Launch.GetImage())]
		if !known {
			continue
		}
		named := []*statepb.Pool{pool}
		if pool.InstanceType == "" {
			named = catalog.MatchingPools(e.request.Spec, pool, blueprint.Requirements, image)
			matching = append(matching, named...)
		}
		for _, p := range named {
			products = append(products, cloud.Product{Type: p.InstanceType, Platform: image.Platform})
		}
	}
	return products, matching
}

func templateName(b *statepb.Blueprint) spec.TemplateName {
	return spec.TemplateName{ID: b.Template.GetId(), Version: strconv.FormatInt(b.Template.GetVersion(), 10)}
}
