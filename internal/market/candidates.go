package market

import (
	"cmp"
	"iter"
	"math"
	"slices"
)

// spareShares are the shares of the capacity that are tried as spares.
var spareShares = []float64{0, 1.0 / 8, 1.0 / 6, 1.0 / 4, 1.0 / 3, 1.0 / 2, 1}

// A source is where a candidate looks for Spot capacity.
type source int

const (
	held   source = iota // the instances that the request has
	launch               // new ones too
)

// A shape describes a candidate.
type shape struct {
	spares  float64
	exposed int      // how many pools may hold more than the spares
	sources []source // in the order in which they are used
}

// candidates yields the plans that are worth scoring. They share one slice, so each is good only until the next.
func (p *problem) candidates() iter.Seq[Plan] {
	return func(yield func(Plan) bool) {
		order, spot := p.bestFirst(), make([]float64, len(p.Pools))
		for _, spares := range p.spareLevels() {
			for _, exposed := range []int{0, 1, 2, len(order)} {
				for _, sources := range [][]source{{held, launch}, {held}, {launch}} {
					if !yield(p.fill(shape{spares, exposed, sources}, order, spot)) {
						return
					}
				}
			}
		}
	}
}

func (p *problem) spareLevels() []float64 {
	levels := make([]float64, len(spareShares))
	for i, share := range spareShares {
		levels[i] = min(roundUp(share*p.Capacity, p.lightest), p.Capacity)
	}
	return slices.Compact(levels)
}

// bestFirst orders the pools by price plus risk, as if each had the whole capacity.
func (p *problem) bestFirst() []int {
	order, costs := make([]int, len(p.Pools)), make([]float64, len(p.Pools))
	for i, pool := range p.Pools {
		cost := pool.Price*roundUp(p.Capacity, pool.Weight) + p.loss*pool.Hazard
		// Costs that differ only from rounding must tie, so that the earlier pool wins.
		order[i], costs[i] = i, math.Round(cost/(p.OnDemandPrice*p.slack))
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(costs[a], costs[b]), a-b) })
	return order
}

// fill returns the plan of a shape. Each pool in turn takes what it may, and on-demand makes up the rest.
func (p *problem) fill(s shape, order []int, spot []float64) Plan {
	clear(spot)
	need, covered := p.Capacity+s.spares, s.spares+p.slack
	for _, from := range s.sources {
		for _, i := range order {
			if need <= p.slack {
				break
			}
			pool, had := &p.Pools[i], spot[i]
			most := min(had+need, p.Capacity)
			if from == held || pool.Closed {
				most = min(most, roundDown(pool.Held, pool.Weight))
			}
			if most <= had {
				continue
			}
			units := roundUp(most, pool.Weight)
			// Once as many pools are exposed as the shape allows, each further one gets no more than the spares cover.
			if units > covered && had <= covered {
				if s.exposed--; s.exposed < 0 {
					units = roundDown(s.spares, pool.Weight)
				}
			}
			spot[i], need = units, need+had-units
		}
	}
	plan := Plan{Spot: spot}
	if need > p.slack {
		plan.OnDemand = min(roundUp(need, p.lightest), p.MaxOnDemand, p.affordableOnDemand(spot))
	}
	if unplaced := need - plan.OnDemand - s.spares; unplaced > p.slack {
		plan.Anywhere = unplaced
	}
	return plan
}
