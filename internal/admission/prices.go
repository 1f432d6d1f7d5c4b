package admission

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// readPrices finds the prices for those of some edits that change something, where AWS tells them.
func (b *batch) readPrices(ctx context.Context, wanted func(*edit) bool) {
	changes := func(e *edit) bool { return wanted(e) && (e.stored == nil || b.revise(e, e.stored) != e.stored) }
	_ = b.eachRegion(changes, func(region string, edits []*edit) error {
		ctx, cancel := context.WithTimeout(ctx, optionalReadTimeout)
		defer cancel()
		catalog, err := b.Catalog(region).Lookup(ctx, pricingNeeds(edits))
		if err != nil {
			return err
		}
		// The edits share their calls, and each then has the prices of its own pools' platforms.
		offers := map[*edit][]offer{}
		var all, bought []cloud.Product
		for _, e := range edits {
			offers[e] = offersOf(e, catalog)
			products := lists.Map(listingsOf(offers[e]), func(l cloud.Listing) cloud.Product { return l.Product })
			if all = append(all, products...); needsOnDemandPrices(e) {
				bought = append(bought, products...)
			}
		}
		spot, err := b.Account.Region(region).SpotPrices(ctx, all)
		onDemand := b.Account.Region(region).OnDemandPrices(ctx, bought)
		for _, e := range edits {
			e.prices = &reconcile.Prices{ByPool: cloud.PricesOf(listingsOf(offers[e]), spot, onDemand)}
			for _, o := range offers[e] {
				if o.requirements != nil {
					e.prices.Matching = append(e.prices.Matching, o.pools...)
				}
			}
			if e.hasCostCap() {
				e.priceBasis = basisOf(offers[e], e.prices.List())
			}
		}
		return err
	})
}

func needsOnDemandPrices(e *edit) bool {
	s := e.request.Spec
	buys := s.GetOnDemandCapacity() > 0 || s.GetOnDemandPercent() > 0 || s.GetFallback() != nil || s.GetAvailability() != ""
	// EC2 limits the Spot price of the types that it chooses by their on-demand prices.
	usesRequirements := slices.ContainsFunc(e.resolved.Blueprints, func(b *statepb.Blueprint) bool { return b.Requirements != nil })
	return buys || e.hasCostCap() && usesRequirements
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

// needsPrices reports whether a write reads prices for an edit: to check its cap, or because
// the plan in Apply's reply would otherwise price the new instances like the old ones.
func (b *batch) needsPrices(e *edit) bool {
	return e.hasCostCap() || b.wantsPlans && e.stored != nil && !spec.LaunchAlike(e.stored.Latest().Resolved, e.resolved)
}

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

// An offer is what one pool of a spec may launch.
type offer struct {
	// pools has the pool itself, or one for each type that matches its requirements.
	pools        []*statepb.Pool
	requirements *spotdv1.InstanceRequirements
	platform     spotdv1.Platform
}

// offersOf returns those of an edit's pools whose image is known.
func offersOf(e *edit, catalog *spec.Catalog) (offers []offer) {
	for _, pool := range e.resolved.Pools {
		blueprint := e.resolved.Blueprints[pool.Blueprint]
		image, known := catalog.Images[cmp.Or(blueprint.Launch.GetImage(), catalog.Templates[templateName(blueprint)].Launch.GetImage())]
		switch {
		case !known:
		case pool.InstanceType != "":
			offers = append(offers, offer{pools: []*statepb.Pool{pool}, platform: image.Platform})
		case blueprint.Requirements != nil:
			offers = append(offers, offer{catalog.MatchingPools(e.request.Spec, pool, blueprint.Requirements, image), blueprint.Requirements, image.Platform})
		}
	}
	return offers
}

func listingsOf(offers []offer) (listings []cloud.Listing) {
	seen := map[cloud.Listing]bool{}
	for _, o := range offers {
		for _, pool := range o.pools {
			if l := (cloud.Listing{Product: cloud.Product{Type: pool.InstanceType, Platform: o.platform}, Zone: pool.Zone}); !seen[l] {
				seen[l], listings = true, append(listings, l)
			}
		}
	}
	return listings
}

// basisOf returns nil if it lacks the images, or the prices by which to find the extremes.
func basisOf(offers []offer, prices []*statepb.PoolPrice) *statepb.PriceBasis {
	basis, offers := &statepb.PriceBasis{}, slices.Clone(offers)
	for i, o := range offers {
		if o.requirements == nil {
			continue
		}
		if len(prices) == 0 {
			return nil
		}
		offers[i].pools = cost.Extremes(o.pools, o.requirements, prices)
		basis.Extremes = append(basis.Extremes, offers[i].pools...)
	}
	types := map[string]bool{}
	for _, l := range listingsOf(offers) {
		types[l.Type], basis.Listings = true, append(basis.Listings, &statepb.Listing{InstanceType: l.Type, Zone: l.Zone, Platform: l.Platform})
	}
	if len(types) == 0 {
		return nil
	}
	basis.Prices = lists.Filter(prices, func(p *statepb.PoolPrice) bool { return types[p.InstanceType] })
	return basis
}

func templateName(b *statepb.Blueprint) spec.TemplateName {
	return spec.TemplateName{ID: b.Template.GetId(), Version: strconv.FormatInt(b.Template.GetVersion(), 10)}
}
