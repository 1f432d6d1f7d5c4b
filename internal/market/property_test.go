package market

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-6*max(1, a, b) }

func atMost(a, b float64) bool { return a <= b || near(a, b) }

func same(a, b Plan) bool {
	return slices.EqualFunc(a.Spot, b.Spot, near) && near(a.OnDemand, b.OnDemand) && near(a.Anywhere, b.Anywhere)
}

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func randomInput(r *rand.Rand, pools int) Input {
	capacity := oneOf[float64](r, 0, 1, 2, 3, 7, 16, 100)
	in := Input{
		Capacity: capacity, Objective: oneOf(r, 0.99, 0.999, 0.9995), Debt: Debt(maxDebt * (2*r.Float64() - 1)),
		Boot: oneOf(r, 30*time.Second, 3*time.Minute, 15*time.Minute), OnDemandPrice: 3,
		MaxOnDemand: oneOf(r, 0, 1, capacity, capacity), OnDemandHeld: oneOf(r, 0, 0, 1, capacity),
	}
	in.Gap = in.Boot - 110*time.Second
	in.Last.OnDemand = oneOf(r, 0, in.OnDemandHeld)
	weights, closed := oneOf(r, []float64{1}, []float64{2, 4, 8}, []float64{0.3, 1, 2.5}), oneOf(r, 0, 0.2, 1)
	for range pools {
		p := Pool{
			Price: oneOf(r, 1, 0.5+2*r.Float64()), Weight: oneOf(r, weights...),
			Hazard: oneOf(r, calm, unknown, troubled, r.Float64()), Closed: r.Float64() < closed,
		}
		p.Held = p.Weight * oneOf[float64](r, 0, 0, 0, 1, 3)
		in.Pools, in.Last.Spot = append(in.Pools, p), append(in.Last.Spot, oneOf(r, p.Held, p.Held, 1))
	}
	in.Last = oneOf(r, in.Last, Plan{})
	return in
}

// forAll checks a property of the choice for many seeded inputs.
func forAll(t *testing.T, check func(in Input, plan Plan) error) {
	t.Helper()
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		in := randomInput(r, r.IntN(13))
		plan := Choose(in)
		if err := check(in, plan); err != nil {
			t.Fatalf("seed %d: %v\ninput %+v\nplan %+v", seed, err, in, plan)
		}
	}
}

func TestPlansKeepToTheLimits(t *testing.T) {
	forAll(t, func(in Input, plan Plan) error {
		heaviest := 0.0
		for i, p := range in.Pools {
			heaviest = max(heaviest, p.Weight)
			switch units := plan.Spot[i]; {
			case units < 0 || !near(units, p.Weight*math.Round(units/p.Weight)):
				return fmt.Errorf("pool %d has part of an instance", i)
			case p.Closed && !atMost(units, p.Held):
				return fmt.Errorf("pool %d is closed, but launches", i)
			case !p.Closed && plan.Anywhere > 0:
				return fmt.Errorf("pool %d is open, but capacity is left to the fleet", i)
			}
		}
		if total := plan.Total(); !atMost(in.Capacity, total) || !atMost(total, 2*in.Capacity+heaviest) {
			return fmt.Errorf("the total is %v", total)
		}
		if plan.OnDemand < 0 || plan.OnDemand > in.MaxOnDemand {
			return fmt.Errorf("on-demand is %v", plan.OnDemand)
		}
		return nil
	})
}

func TestNoOnDemandIsAddedAboveMaxCost(t *testing.T) {
	var withheld int
	forAll(t, func(in Input, free Plan) error {
		in.MaxCost = new(1.5 * in.Capacity)
		plan, cost := Choose(in), 0.0
		for i, units := range plan.Spot {
			cost += units * in.Pools[i].Price
		}
		if plan.OnDemand < free.OnDemand {
			withheld++
		}
		if cost += plan.OnDemand * in.OnDemandPrice; !atMost(plan.OnDemand, in.OnDemandHeld) && !atMost(cost, *in.MaxCost) {
			return fmt.Errorf("with MaxCost, %+v costs %v", plan, cost)
		}
		if !atMost(in.Capacity, plan.Total()) {
			return fmt.Errorf("with MaxCost, %+v lacks capacity", plan)
		}
		return nil
	})
	if withheld < 100 {
		t.Errorf("MaxCost withheld on-demand only %d times", withheld)
	}
}

func TestTheScaleOfUnitsAndPricesDoesNotMatter(t *testing.T) {
	const units, prices = 1536, 0.00007
	scale := func(p Plan) Plan {
		scaled := Plan{OnDemand: p.OnDemand * units, Anywhere: p.Anywhere * units}
		for _, each := range p.Spot {
			scaled.Spot = append(scaled.Spot, each*units)
		}
		return scaled
	}
	forAll(t, func(in Input, plan Plan) error {
		in.Capacity, in.OnDemandHeld, in.MaxOnDemand = in.Capacity*units, in.OnDemandHeld*units, in.MaxOnDemand*units
		in.OnDemandPrice, in.Last, in.Pools = in.OnDemandPrice*prices, scale(in.Last), slices.Clone(in.Pools)
		for i, p := range in.Pools {
			in.Pools[i] = p.priced(p.Price * prices).weighing(p.Weight * units).holding(p.Held * units)
		}
		if got := Choose(in); !same(got, scale(plan)) {
			return fmt.Errorf("at another scale it is %+v", got)
		}
		return nil
	})
}

func TestAskingAgainChangesNothing(t *testing.T) {
	forAll(t, func(in Input, plan Plan) error {
		if again := Choose(in.after(plan)); !same(again, plan) {
			return fmt.Errorf("the next plan is %+v", again)
		}
		return nil
	})
}

// advance takes what is held one step towards a plan, and reports whether there was one to take.
// Like a request, it launches in one pool at a time, and ends nothing until all is launched.
func advance(in *Input, plan Plan) bool {
	in.Last, in.Pools = plan, slices.Clone(in.Pools)
	if in.OnDemandHeld < plan.OnDemand {
		in.OnDemandHeld = plan.OnDemand
		return true
	}
	for _, direction := range []func(held, planned float64) float64{math.Max, math.Min} {
		for i, p := range in.Pools {
			if next := direction(p.Held, plan.Spot[i]); !near(next, p.Held) {
				in.Pools[i].Held = next
				return true
			}
		}
	}
	surplus := in.OnDemandHeld > plan.OnDemand
	in.OnDemandHeld = plan.OnDemand
	return surplus
}

func TestAMoveNeverTurnsBack(t *testing.T) {
	forAll(t, func(in Input, plan Plan) error {
		seen := []Plan{plan}
		for advance(&in, plan) {
			next := Choose(in)
			if same(next, plan) {
				continue
			}
			if newProblem(in).cannotWaitForSpot() {
				seen = nil // that detour is meant to lead back
			}
			if slices.ContainsFunc(seen, func(p Plan) bool { return same(p, next) }) || len(seen) > 3 {
				return fmt.Errorf("it goes through %+v to %+v", seen, next)
			}
			plan, seen = next, append(seen, next)
		}
		return nil
	})
}

func TestACalmMarketComesToRest(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 1))
		in := request(oneOf[float64](r, 1, 3, 6, 16), pools(12, unknown)...)
		for i := range in.Pools {
			in.Pools[i].Price = 0.8 + 0.4*r.Float64()
		}
		histories := make([]History, len(in.Pools))
		for h := range 14 * 24 {
			now := hour(float64(h))
			for i, p := range in.Pools {
				if p.Held == 0 {
					histories[i] = History{}
				} else if histories[i].HeldSince.IsZero() {
					histories[i].HeldSince = hour(float64(h - 1))
				}
				in.Pools[i].Hazard = histories[i].Hazard(now)
			}
			in.Debt = in.Debt.After(in.Objective, time.Hour, false)
			for advance(&in, Choose(in)) {
				if h > 24 {
					t.Fatalf("seed %d: after %d hours it still moves, to %+v", seed, h, in.Last)
				}
			}
		}
		if in.Last.Total() != in.Capacity || in.Last.OnDemand != 0 {
			t.Errorf("seed %d: a capacity of %v rests at %+v", seed, in.Capacity, in.Last)
		}
	}
}

func BenchmarkChoose(b *testing.B) {
	for _, in := range []Input{request(16, pools(12, unknown)...), request(10_000, pools(300, unknown)...)} {
		for i := range in.Pools {
			in.Pools[i].Held = math.Floor(in.Capacity / float64(len(in.Pools)))
		}
		b.Run(fmt.Sprintf("%d pools", len(in.Pools)), func(b *testing.B) {
			for b.Loop() {
				Choose(in)
			}
		})
	}
}
