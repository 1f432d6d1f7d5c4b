package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/observe"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Prices are those that were read for a change. A nil *Prices has none.
type Prices struct {
	ByPool map[cloud.PoolKey]cloud.Price
	// Matching has a pool for each instance type that meets the spec's requirements.
	Matching []*statepb.Pool
}

// List returns them in order of pool.
func (p *Prices) List() []*statepb.PoolPrice { return observe.PriceList(p.byPool()) }

func (p *Prices) byPool() map[cloud.PoolKey]cloud.Price { return cmp.Or(p, &Prices{}).ByPool }

// A pricing is what a request's new instances would cost, by the prices that were read or else by those that it keeps.
type pricing struct {
	cost.Quote
	list []*statepb.PoolPrice
	// likelySpot and likelyOnDemand have the pools that the allocation strategies are expected to use.
	likelySpot, likelyOnDemand cost.Rates
}

func pricingOf(d *record.Draft, prices *Prices) (p pricing) {
	if p.list = prices.List(); p.list == nil {
		p.list = d.Progress.Prices
	}
	if prices != nil && len(prices.Matching) > 0 {
		named := lists.Filter(d.Active.Allowed.List, func(pool *statepb.Pool) bool { return pool.InstanceType != "" })
		p.Quote = cost.QuoteOf(slices.Concat(named, prices.Matching), p.list)
	} else {
		p.Quote = record.Quote(d, p.list)
	}
	fleet := d.Active.Spec.GetFleet()
	if p.likelySpot = p.Spot; fleet.GetAllocationStrategy() == spotdv1.AllocationStrategy_ALLOCATION_STRATEGY_LOWEST_PRICE {
		p.likelySpot = p.Spot.Cheapest()
	}
	if p.likelyOnDemand = p.OnDemand; fleet.GetOnDemandStrategy() != spotdv1.OnDemandStrategy_ON_DEMAND_STRATEGY_PRIORITIZED {
		p.likelyOnDemand = p.OnDemand.Cheapest()
	}
	return p
}

// leastFor returns what some targets cost at the very least.
func (p pricing) leastFor(t *statepb.Targets) float64 {
	onDemand := p.OnDemand
	if p.Assumed { // It never costs less than Spot.
		onDemand = p.Spot
	}
	return p.Spot.Least(float64(t.Spot)) + onDemand.Least(float64(t.OnDemand))
}

// A bill adds up what a request costs an hour.
type bill struct {
	// spot has the Spot Instances, at the prices of their launches, and all has every instance, at the latest prices.
	spot float64
	all  cost.Charge
	// fresh is the capacity whose pools are not known yet.
	fresh capacity.Amount
}

// keep adds an instance that runs.
func (b *bill) keep(m *record.Member) {
	if b.all.AddHour(record.PriceOf(m)); !m.Instance.OnDemand {
		b.spot += m.Instance.HourlySpotPrice
	}
}

// relaunch adds an instance that takes another's place, and probably its pool.
func (b *bill) relaunch(m *record.Member, p pricing) {
	if today := record.PriceIn(p.list, m.SpotPool()); m.Instance.OnDemand {
		b.all.AddHour(cmp.Or(today.GetOnDemand(), record.PriceOf(m)))
	} else {
		price := cmp.Or(today.GetSpot(), record.PriceOf(m))
		b.all.AddHour(price)
		b.spot += price
	}
}

// addCosts puts the bills before and after a change into its impact.
func addCosts(impact *spotdv1.Impact, d *record.Draft, p pricing, before, after bill) {
	impact.HourlySpotCostBefore, impact.HourlyCostBefore = capacity.Tidy(before.spot), before.all.Public().Dollars
	spot, onDemand := after.fresh[capacity.Spot], after.fresh[capacity.OnDemand]+after.fresh[capacity.Fallback]
	if spot > 0 && len(p.Spot) == 0 {
		return
	}
	unforeseen := d.Active.LeavesTypesToEC2() && spot+onDemand > 0
	if !d.Active.LeavesTypesToEC2() || spot == 0 {
		impact.HourlySpotCostAfter = new(capacity.Tidy(after.spot + p.likelySpot.Mean(spot)))
	}
	if after.all.Unpriced > 0 || onDemand > 0 && (p.Assumed || len(p.OnDemand) == 0) {
		return
	}
	kept := after.all.Dollars
	impact.HourlyCostAfter = &spotdv1.HourlyEstimate{
		Low:  capacity.Tidy(kept + p.Spot.Least(spot) + p.OnDemand.Least(onDemand)),
		High: capacity.Tidy(kept + p.Spot.Most(spot) + p.likelyOnDemand.Most(onDemand)),
	}
	if !unforeseen {
		impact.HourlyCostAfter.Likely = new(capacity.Tidy(kept + p.likelySpot.Mean(spot) + p.likelyOnDemand.Mean(onDemand)))
	}
}

// addObjectiveCost gives a request with an availability objective its likely and its worst cost.
// At present it holds spare capacity beyond its Spot target, and onDemand of the two together is on-demand.
func addObjectiveCost(impact *spotdv1.Impact, d *record.Draft, p pricing, spare, onDemand float64) {
	s, target := d.Active.Spec, d.Progress.Target.Value
	if _, ok := spec.Objective(s); !ok || len(p.Spot) == 0 || d.Active.LeavesTypesToEC2() {
		return
	}
	likelyOnDemand := float64(target.OnDemand) + onDemand
	likely := p.likelySpot.Mean(max(0, float64(target.Spot)+spare-onDemand)) + p.likelyOnDemand.Mean(likelyOnDemand)
	impact.LikelyHourlyCost = new(capacity.Tidy(likely))

	most := 2 * float64(record.Total(target))
	mostOnDemand := min(most, float64(target.OnDemand)+float64(spec.MaxOnDemand(s, target.Spot)))
	if !p.Partial {
		worst := p.OnDemand.Most(mostOnDemand) + p.Spot.Most(most-mostOnDemand)
		if limit, ok := spec.CostCap(s); ok {
			worst = min(worst, max(limit, p.Spot.Most(float64(target.Spot))+p.OnDemand.Most(float64(target.OnDemand))))
		}
		impact.WorstHourlyCost = new(capacity.Tidy(max(worst, likely)))
	}
	impact.OnDemandPriceAssumed = max(likelyOnDemand, mostOnDemand) > 0 && p.Assumed
}

// priceCapWarning warns if fleet.max_total_price is likely to keep a fleet short of its target.
func priceCapWarning(o *outlook, p pricing) []*spotdv1.Condition {
	limit, err := strconv.ParseFloat(o.Draft.Active.Spec.GetFleet().GetMaxTotalPrice(), 64)
	if err != nil {
		return nil // there is none
	}
	rates := p.likelySpot
	if o.Draft.Active.LeavesTypesToEC2() {
		rates = p.Spot.Cheapest()
	}
	likely := rates.Mean(o.Plan.Want[capacity.Spot])
	if likely <= limit {
		return nil
	}
	return []*spotdv1.Condition{{
		Reason:  spotdv1.Reason_REASON_PRICE_CAP,
		Message: fmt.Sprintf("the target costs about $%.3f an hour, which is above the price cap of $%v, so EC2 may launch only part of it", likely, limit),
		Fix:     "ask for less, or raise or remove fleet.max_total_price",
	}}
}

// ambiguousPriceWarning warns if max_price may not be the limit that it seems.
func ambiguousPriceWarning(o *outlook) []*spotdv1.Condition {
	if !o.Draft.Active.LeavesPriceToEC2() {
		return nil
	}
	return []*spotdv1.Condition{{
		Reason:  spotdv1.Reason_REASON_PRICE_CAP,
		Message: "EC2 may read this fleet's max_price as the price of each vCPU or MiB, so an instance may cost more",
		Fix:     "list instance_types, or apply the spec without max_price and then with it again; either replaces the instances",
	}}
}
