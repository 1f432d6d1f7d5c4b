package market

import (
	"math"
	"slices"
)

// Choose returns the plan with the least expected cost, or the last one if that is as good.
//
// The plan has at least the capacity, and at most twice as much but for rounding up
// to an instance. It keeps to MaxOnDemand, and gives a closed pool no more than it holds.
// It adds nothing above MaxCost but the Spot capacity that the target needs.
func Choose(in Input) Plan {
	if in.Capacity <= 0 {
		return Plan{Spot: make([]float64, len(in.Pools))}
	}
	p := newProblem(in)
	if p.cannotWaitForSpot() {
		p.Pools = slices.Clone(p.Pools)
		for i := range p.Pools {
			p.Pools[i].Closed = true
		}
	}

	best, least, leastExcess := Plan{Anywhere: math.Inf(1)}, math.Inf(1), math.Inf(1)
	consider := func(plan Plan) {
		// Capacity that is left for the fleet to find may never come, so no price makes up for it.
		if plan.Anywhere > best.Anywhere+p.slack || p.exceedsMaxSpot(plan) {
			return
		}
		excess, fuller := p.excess(plan), plan.Anywhere < best.Anywhere-p.slack
		if !fuller && excess > leastExcess+tolerance {
			return
		}
		if cost := p.cost(plan); fuller || excess < leastExcess-tolerance || cost < least*(1-tolerance) {
			plan.Spot = append(best.Spot[:0], plan.Spot...)
			best, least, leastExcess = plan, cost, excess
		}
	}
	if p.allows(p.Last) {
		consider(p.Last)
	}
	for plan := range p.candidates() {
		consider(plan)
	}
	return best
}

// cannotWaitForSpot reports whether capacity is missing that on-demand could give, while
// several pools are turning the request away. Trying the others one by one would draw the
// shortfall out, so that waits until the on-demand instances have been launched.
// Outdated instances still serve, so they count as held. They will go, so MaxOnDemand must cover all that Spot lacks without them.
func (p *problem) cannotWaitForSpot() bool {
	spot, troubled := 0.0, 0
	for _, pool := range p.Pools {
		spot += roundDown(pool.Held, pool.Weight)
		if pool.Closed && pool.Hazard > freshDrop {
			troubled++
		}
	}
	toCover := p.Capacity - spot - p.slack
	return p.OnDemandHeld+p.Outdated < toCover && toCover <= p.MaxOnDemand && troubled >= max(2, len(p.Pools)/10)
}

func (p *problem) exceedsMaxSpot(plan Plan) bool {
	total := plan.Total()
	return p.MaxSpot > 0 && total-plan.OnDemand > p.MaxSpot && total >= p.Capacity+p.heaviest
}

// allows reports whether an earlier plan still keeps to the limits that Choose promises.
func (p *problem) allows(plan Plan) bool {
	for i, units := range plan.Spot {
		pool := p.Pools[i]
		if pool.Closed && units > pool.Held+p.slack || roundUp(units, pool.Weight) > units+p.slack {
			return false
		}
	}
	total := plan.Total()
	return plan.Anywhere == 0 && plan.OnDemand <= p.MaxOnDemand &&
		total >= p.Capacity-p.slack && total < 2*p.Capacity+p.heaviest-p.slack
}

// excess returns by how much a plan's hour costs more than MaxCost. One that only keeps what
// the last plan has launched has none, so that a rise in prices takes nothing away.
func (p *problem) excess(plan Plan) float64 {
	if p.MaxCost == nil {
		return 0
	}
	adds := plan.OnDemand > p.keptOnDemand()+p.slack
	for i, units := range plan.Spot {
		adds = adds || units > p.slack && (i >= len(p.Last.Spot) || units > min(p.Last.Spot[i], p.Pools[i].Held)+p.slack)
	}
	if !adds {
		return 0
	}
	return max(0, p.spotCost(plan.Spot)+plan.OnDemand*p.OnDemandPrice-*p.MaxCost)
}

// affordableOnDemand returns how much on-demand capacity MaxCost allows beside some Spot capacity.
func (p *problem) affordableOnDemand(spot []float64) float64 {
	if p.MaxCost == nil {
		return math.Inf(1)
	}
	return max(p.keptOnDemand(), roundDown((*p.MaxCost-p.spotCost(spot))/p.OnDemandPrice, max(p.heaviest, p.lightest)))
}

func (p *problem) keptOnDemand() float64 { return min(p.Last.OnDemand, p.OnDemandHeld) }

func (p *problem) spotCost(spot []float64) (cost float64) {
	for i, units := range spot {
		cost += units * p.Pools[i].Price
	}
	return cost
}
