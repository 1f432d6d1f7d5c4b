package cost

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/market"
	"github.com/spotd-project/spotd/internal/statepb"
)

// tolerance keeps rounding from costing a whole instance.
const tolerance = 1e-9

// A Rate is what one instance costs an hour in one pool, and the capacity that it provides.
type Rate struct{ Hourly, Weight float64 }

// PerUnit returns the price of one unit of capacity.
func (r Rate) PerUnit() float64 { return r.Hourly / r.Weight }

// Rates are those of the pools that some capacity may be launched in. Without any, its cost is unknown, and each sum is 0.
type Rates []Rate

// Least returns what a capacity costs an hour at the very least: in the cheapest pool, and with no less than one instance.
func (r Rates) Least(capacity float64) float64 {
	if len(r) == 0 || capacity <= tolerance {
		return 0
	}
	smallest := slices.Min(lists.Map(r, func(rate Rate) float64 { return rate.Hourly }))
	return max(smallest, r.launched(capacity)*r.Cheapest()[0].PerUnit())
}

// Mean returns what a capacity costs an hour if it is spread evenly.
func (r Rates) Mean(capacity float64) float64 {
	return max(r.Least(capacity), r.launched(capacity)*lists.Mean(lists.Map(r, Rate.PerUnit)))
}

// launched rounds a capacity up to whole instances, if all have the same weight.
func (r Rates) launched(capacity float64) float64 {
	if len(r) == 0 || slices.ContainsFunc(r, func(rate Rate) bool { return rate.Weight != r[0].Weight }) {
		return capacity
	}
	return math.Ceil(capacity/r[0].Weight-tolerance) * r[0].Weight
}

// Most returns the most that a capacity can cost an hour, in whole instances. With
// mixed weights, EC2 may come to just short of it and then launch the largest.
func (r Rates) Most(capacity float64) float64 {
	if len(r) == 0 || capacity <= tolerance {
		return 0
	}
	var step, perUnit, last float64
	for _, rate := range r {
		step, perUnit, last = commonDivisor(step, rate.Weight), max(perUnit, rate.PerUnit()), max(last, rate.Hourly)
	}
	justShort := (math.Ceil(capacity/step-tolerance) - 1) * step
	return justShort*perUnit + last
}

func commonDivisor(a, b float64) float64 {
	const finest = 1e-6
	for b > finest {
		a, b = b, math.Abs(math.Remainder(a, b))
	}
	return a
}

// Cheapest returns the rates with the lowest price for one unit.
func (r Rates) Cheapest() Rates {
	if len(r) == 0 {
		return nil
	}
	least := slices.Min(lists.Map(r, Rate.PerUnit))
	return lists.Filter(r, func(rate Rate) bool { return rate.PerUnit() <= least+tolerance })
}

// A Quote is what new instances would cost in some pools.
type Quote struct {
	Spot, OnDemand Rates
	// Assumed is set if an on-demand price is unknown, and is taken to be a multiple of the Spot price.
	Assumed bool
	// Partial is set if an instance type has no price at all.
	Partial bool
}

// QuoteOf prices the pools that name their instance types. One without a zone counts once in each zone.
func QuoteOf(pools []*statepb.Pool, prices []*statepb.PoolPrice) (q Quote) {
	byType := pricesByType(prices)
	var outbid Rates // above their pools' max_price
	for _, pool := range pools {
		q.Partial = q.Partial || byType[pool.InstanceType] == nil
		for _, price := range byType[pool.InstanceType] {
			if weight := cmp.Or(pool.GetWeight(), 1); pool.Zone == "" || pool.Zone == price.Zone {
				if limit, err := strconv.ParseFloat(pool.MaxPrice, 64); err == nil && price.Spot > limit {
					outbid = append(outbid, Rate{price.Spot, weight})
				} else {
					q.Spot = append(q.Spot, Rate{price.Spot, weight})
				}
				q.OnDemand = append(q.OnDemand, Rate{cmp.Or(price.OnDemand, price.Spot*market.AssumedOnDemandRatio), weight})
				q.Assumed = q.Assumed || price.OnDemand == 0
			}
		}
	}
	if q.Spot == nil {
		q.Spot = outbid
	}
	return q
}

func pricesByType(prices []*statepb.PoolPrice) map[string][]*statepb.PoolPrice {
	byType := map[string][]*statepb.PoolPrice{}
	for _, price := range prices {
		byType[price.InstanceType] = append(byType[price.InstanceType], price)
	}
	return byType
}

// Exceeds reports whether a cost is above a limit by more than rounding.
func Exceeds(cost, limit float64) bool { return cost > limit+tolerance }
