package reconcile

import (
	"fmt"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/observe"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
)

// A PricedCapacity is a capacity with what it costs in the cheapest pools.
type PricedCapacity struct {
	Capacity int32
	// Least is that cost, in dollars an hour.
	Least float64
}

// CheckCostCap returns the capacity for which a change is to be refused, or nil. A request may be above its cap
// already, as after a rise in prices, and must still take changes. So one that is above it afterwards is refused only if
//   - it is new, or
//   - its cap is new or lower, and even the capacity that a user has named is above that, or
//   - its target costs more than before.
func CheckCostCap(env Env, before, after *record.Record, prices *Prices) *PricedCapacity {
	limit, capped := spec.CostCap(after.Desired.Request.Spec)
	if !capped {
		return nil
	}
	named, target := leastCosts(env, after, prices)
	if !cost.Exceeds(target.Least, limit) {
		return nil
	}
	if before == nil {
		return &target
	}
	if earlier, had := spec.CostCap(before.Desired.Request.Spec); (!had || limit < earlier) && cost.Exceeds(named.Least, limit) {
		return &named
	}
	noise := 1.0
	if before.InForce().Number != after.InForce().Number { // the prices that were read are for the new revision, so the old one goes by its stored ones
		prices, noise = nil, 1+2*observe.PriceNoise
	}
	if _, was := leastCosts(env, before, prices); cost.Exceeds(target.Least, was.Least*noise) {
		return &target
	}
	return nil
}

// leastCosts prices the capacity that a user has named, in the spec or in a hold, and the higher of that and the request's target.
func leastCosts(env Env, r *record.Record, prices *Prices) (named, target PricedCapacity) {
	d := open(env, r)
	observe.Prices(d, prices.byPool())
	aim, p := record.Total(advance(env, d).Goal.Target), pricingOf(d, prices)
	least := func(capacity int32) PricedCapacity {
		return PricedCapacity{capacity, p.leastFor(spec.TargetsFor(d.Active.Spec, capacity))}
	}
	asked := max(d.Active.Spec.GetCapacity(), d.Hold(d.Now).GetCapacity())
	if d.Active.Job() {
		asked = aim
	}
	return least(asked), least(max(asked, aim))
}

// costCapWarning warns if max_hourly_cost is likely to be passed, or to hold scaling back.
func costCapWarning(o *outlook, impact *spotdv1.Impact, p pricing) []*spotdv1.Condition {
	s := o.Draft.Active.Spec
	limit, capped := spec.CostCap(s)
	if !capped || o.Draft.Deleting() {
		return nil
	}
	warn := func(format string, args ...any) []*spotdv1.Condition {
		return []*spotdv1.Condition{{Reason: spotdv1.Reason_REASON_COST_CAP, Message: fmt.Sprintf(format, args...), Fix: "ask for less, or raise max_hourly_cost"}}
	}
	if after := impact.HourlyCostAfter; after != nil && cost.Exceeds(after.High, limit) {
		return warn("the instances may cost up to $%v an hour, which is above the max_hourly_cost of $%v; spotd keeps the target all the same", after.High, limit)
	}
	if least := p.leastFor(spec.TargetsFor(s, spec.MostCapacity(s))); s.Scaling != nil && cost.Exceeds(least, limit) {
		return warn("scaling.max would cost at least $%v an hour, so scaling stops below it, at the max_hourly_cost of $%v", capacity.Tidy(least), limit)
	}
	return nil
}
