// Package market chooses the Spot pools, spares and on-demand capacity that meet
// an availability objective at the least cost. It is pure, and reads no clock.
//
// The idea is to put a price on being short, and then to buy whatever is cheapest.
//
// Trouble comes in clusters. A pool that has just reclaimed or refused instances is
// likely to do so again, and one that has been calm for a day is not. A pool's [History]
// turns that into a hazard: how many times an hour its capacity drops.
//
// A drop leaves the request short until the replacements have booted, unless spares
// cover all that the pool held. So there are three ways to be safe: stay in a calm
// pool, which is free; spread over several pools with spares for any one of them; or
// pay for on-demand. [Choose] builds a few dozen mixes of these, and scores each for an hour:
//
//	cost = what is held + what is launched + shortfalls expected × the price of one
//
// The price of a shortfall comes from the error budget. A request that has been short
// for longer than its objective allows is in [Debt], which raises the price, and so it
// buys more safety. A calm spell lowers the price again. This feedback, and not the
// accuracy of the hazards, is what holds the objective in a market that nobody has measured.
//
// Every change has a cost too, so a plan stands until another one pays for the move.
package market

import "time"

// Pool is a Spot pool that a request may use.
type Pool struct {
	Price  float64 // of one unit for an hour
	Weight float64 // the units of one instance; above zero
	Held   float64 // the units launched there and not warned
	Hazard float64 // drops an hour, from [History.Hazard]
	Closed bool    // it keeps what it holds, but launches nothing
}

// Input is all that a choice depends on. Amounts are in the request's units.
type Input struct {
	Capacity  float64
	Objective float64 // the share of time with the capacity ready, such as 0.999; below 1
	Debt      Debt

	Boot time.Duration // from launch to ready
	Gap  time.Duration // how long a loss that no spare covers leaves the request short; may be negative

	Pools    []Pool
	Outdated float64 // not held, since it is to be replaced, but ready until then

	OnDemandPrice float64 // of one unit for an hour; above zero even if MaxOnDemand is not
	OnDemandHeld  float64
	MaxOnDemand   float64
	MaxSpot       float64  // unless 0, no spares take Spot capacity past this
	MaxCost       *float64 // of an hour; nil for no limit

	Last Plan // the previous choice, in the order of Pools, or zero
}

// Plan is what a request should hold, in its units.
type Plan struct {
	Spot     []float64 // for each pool, in whole instances
	OnDemand float64
	Anywhere float64 // Spot that no open pool or on-demand can take, which the fleet is left to find
}

// Total returns the capacity and the spares together.
func (p Plan) Total() float64 {
	total := p.OnDemand + p.Anywhere
	for _, units := range p.Spot {
		total += units
	}
	return total
}
