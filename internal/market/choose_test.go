package market

import (
	"slices"
	"testing"
	"time"
)

// The hazards of a pool after a calm day, with no history, and just after trouble.
const calm, unknown, troubled = 0.03, 0.32, 2.1

// request returns the input of a new request for 99.9%, with Spot at a third of on-demand.
func request(capacity float64, pools ...Pool) Input {
	return Input{
		Capacity: capacity, Objective: 0.999, Boot: 3 * time.Minute, Gap: 70 * time.Second,
		Pools: pools, OnDemandPrice: 3, MaxOnDemand: capacity,
	}
}

func pool(hazard float64) Pool                { return Pool{Price: 1, Weight: 1, Hazard: hazard} }
func pools(n int, hazard float64) []Pool      { return slices.Repeat([]Pool{pool(hazard)}, n) }
func (p Pool) holding(units float64) Pool     { p.Held = units; return p }
func (p Pool) priced(price float64) Pool      { p.Price = price; return p }
func (p Pool) weighing(weight float64) Pool   { p.Weight = weight; return p }
func (p Pool) closed() Pool                   { p.Closed = true; return p }
func (in Input) owing(debt Debt) Input        { in.Debt = debt; return in }
func (in Input) aiming(share float64) Input   { in.Objective = share; return in }
func (in Input) after(last Plan) Input        { in.Last = last; return in }
func (in Input) gap(gap time.Duration) Input  { in.Gap = gap; return in }
func (in Input) limited(units float64) Input  { in.MaxOnDemand = units; return in }
func (in Input) onDemand(units float64) Input { in.OnDemandHeld = units; return in }
func (in Input) outdated(units float64) Input { in.Outdated = units; return in }

func spot(units ...float64) Plan               { return Plan{Spot: units} }
func (p Plan) plusOnDemand(units float64) Plan { p.OnDemand = units; return p }
func (p Plan) plusAnywhere(units float64) Plan { p.Anywhere = units; return p }

func TestChoose(t *testing.T) {
	hit := pool(troubled).closed()
	for _, c := range []struct {
		name string
		in   Input
		want Plan
	}{
		// Where to run.
		{"a calm pool needs no spares", request(3, pool(unknown), pool(calm)), spot(0, 3)},
		{"of two calm pools, the cheaper one wins", request(3, pool(calm), pool(calm).priced(0.9)), spot(0, 3)},
		{"calm is worth more than a small discount", request(3, pool(calm), pool(unknown).priced(0.9)), spot(3, 0)},
		{"without a calm pool, a spare covers each of several", request(3, pools(5, unknown)...).owing(1), spot(1, 1, 1, 1, 0)},
		{"two pools cover each other with twice the capacity", request(3, pools(2, unknown)...).owing(2), spot(3, 3)},
		{"on-demand beats pools that are all in trouble", request(3, pools(3, troubled)...), spot(0, 0, 0).plusOnDemand(3)},
		{"and Spot that costs more", request(3, pool(calm).priced(4)), spot(0).plusOnDemand(3)},
		{"a boot that fits in the warning needs no spares", request(3, pools(5, unknown)...).gap(-time.Minute), spot(3, 0, 0, 0, 0)},

		// The error budget.
		{"debt buys safety", request(3, pool(unknown)).owing(3), spot(0).plusOnDemand(3)},
		{"credit takes the risk", request(3, pool(unknown)).owing(-3), spot(3)},
		{"credit takes it even for a small discount and a long gap", request(3, pool(unknown).priced(2.4)).owing(-5).gap(5 * time.Minute), spot(3)},
		{"but no credit is spent on a pool that has just had trouble", request(3, pool(1.5)).owing(-5), spot(0).plusOnDemand(3)},
		{"unless the objective is loose", request(3, pool(1.5)).owing(-5).aiming(0.99), spot(3)},

		// Changes.
		{"a small gain moves nothing", request(3, pool(calm).holding(3), pool(calm).priced(0.95)).after(spot(3, 0)), spot(3, 0)},
		{"a large one does", request(3, pool(calm).holding(3), pool(calm).priced(0.5)).after(spot(3, 0)), spot(0, 3)},
		{"a slight change in prices does not undo a move halfway", request(3, pool(calm).holding(3).priced(0.99), pool(calm).holding(3)).after(spot(0, 3)), spot(0, 3)},
		{"a first plan keeps what runs already", request(3, pool(calm), pool(calm).holding(3)), spot(0, 3)},
		{"spares go once a pool has proved calm", request(3, pool(calm).holding(3), pool(calm).holding(3)).after(spot(3, 3)), spot(3, 0)},
		{"even if that moves most of the instances", request(6, slices.Repeat([]Pool{pool(calm).holding(1)}, 7)...).owing(-1).after(spot(1, 1, 1, 1, 1, 1, 1)), spot(6, 0, 0, 0, 0, 0, 0)},
		{"the least fall in capacity is followed", request(999, pool(calm).holding(1000)).after(spot(1000)), spot(999)},
		{"on-demand goes back to Spot", request(3, pool(unknown)).onDemand(3).after(spot(0).plusOnDemand(3)), spot(3)},

		// Warnings and refusals.
		{"a warned pool's instances are replaced in the next best", request(3, hit, pool(unknown), pool(calm)).after(spot(3, 0, 0)), spot(0, 0, 3)},
		{"if that refuses too, on-demand ends the search", request(3, hit, pool(unknown), hit).after(spot(0, 0, 3)), spot(0, 0, 0).plusOnDemand(3)},
		{"which goes on once that is launched", request(3, hit, pool(unknown), hit).onDemand(3).after(spot(0, 0, 0).plusOnDemand(3)), spot(0, 3, 0)},
		{"outdated instances that still serve leave time to search", request(3, hit, pool(unknown), hit).outdated(3).after(spot(0, 0, 3)), spot(0, 3, 0)},
		{"too few of them do not", request(3, hit, pool(unknown), hit).outdated(1).after(spot(0, 0, 3)), spot(0, 0, 0).plusOnDemand(3)},
		{"on-demand ends the search only if it has room to replace those too", request(3, hit, pool(unknown), hit).outdated(1).limited(2).after(spot(0, 0, 3)), spot(0, 3, 0)},
		{"pools that are closed for another reason cause no hurry", request(3, pool(unknown).closed(), pool(unknown), pool(unknown).closed()), spot(0, 3, 0)},

		// Limits.
		{"no capacity needs nothing", request(0, pool(calm).holding(3)).after(spot(3)), spot(0)},
		{"without pools there is only on-demand", request(3), spot().plusOnDemand(3)},
		{"a closed pool keeps what it holds", request(3, pool(calm).holding(2).closed(), pool(calm)), spot(2, 1)},
		{"without on-demand, a bad pool will do", request(3, pool(troubled)).limited(0), spot(3)},
		{"what nothing can take is left to the fleet", request(4, hit.holding(1), hit).limited(1), spot(1, 0).plusOnDemand(1).plusAnywhere(2)},
		{"instances are whole", request(10, pool(calm).weighing(4)), spot(12)},
		{"an instance that is far too large is no bargain", request(2, pool(calm).weighing(16).priced(0.5), pool(calm).weighing(2)), spot(0, 2)},
		{"and would be as large on demand", request(1, pool(calm).weighing(8)), spot(8)},
	} {
		if got := Choose(c.in); !same(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}
