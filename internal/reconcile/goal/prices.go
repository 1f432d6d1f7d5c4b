package goal

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/market"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A priceList has the prices that a request's reads have brought.
type priceList struct {
	byPool map[record.SpotPool]*statepb.PoolPrice
	types  map[string]bool
	// extremes stand in for the pools in which EC2 has yet to choose a type.
	extremes cost.Quote
}

func pricesOf(d *record.Draft) priceList {
	l := priceList{map[record.SpotPool]*statepb.PoolPrice{}, map[string]bool{}, cost.QuoteOf(d.InForce().PriceBasis.GetExtremes(), d.Progress.Prices)}
	for _, price := range d.Progress.Prices {
		l.byPool[record.SpotPoolOf(price)], l.types[price.InstanceType] = price, true
	}
	return l
}

// of returns the price of one instance of an offer, which may be nil, and its weight.
func (l priceList) of(o *offer) (*statepb.PoolPrice, float64) {
	if !o.key.Exact() && len(o.members) > 0 { // what EC2 has chosen before is the best guess
		return l.byPool[o.members[0].SpotPool()], o.members[0].Instance.Weight
	}
	return l.byPool[o.key], o.Weight
}

// allowLaunch reports whether a launch could succeed. It cannot above max_price, nor in a zone that has no price for the type.
func (l priceList) allowLaunch(o *offer) bool {
	price := l.byPool[o.key]
	if price == nil && o.key.Exact() && l.types[o.key.Type] {
		return false
	}
	return slices.ContainsFunc(o.launches, func(pool *statepb.Pool) bool {
		limit, err := strconv.ParseFloat(pool.MaxPrice, 64)
		return err != nil || price.GetSpot() <= limit // there may be none
	})
}

// apply gives each offer the price of one unit, and returns that of on-demand capacity. An unknown price is taken to be the mean of the others.
func (l priceList) apply(offers []*offer) (onDemand float64) {
	var known []float64
	onDemand = math.Inf(1)
	if cheapest := l.extremes.OnDemand.Cheapest(); len(cheapest) > 0 && !l.extremes.Assumed {
		onDemand = cheapest[0].PerUnit()
	}
	for _, o := range offers {
		price, weight := l.of(o)
		if o.Price = price.GetSpot() / weight; o.Price > 0 {
			known = append(known, o.Price)
		}
		if price.GetOnDemand() > 0 {
			onDemand = min(onDemand, price.OnDemand/weight)
		}
	}
	mean := cmp.Or(lists.Mean(known), lists.Mean(lists.Map(l.extremes.Spot, cost.Rate.PerUnit)), 1)
	for _, o := range offers {
		o.Price = cmp.Or(o.Price, mean)
	}
	if math.IsInf(onDemand, 1) {
		return mean * market.AssumedOnDemandRatio
	}
	return onDemand
}
