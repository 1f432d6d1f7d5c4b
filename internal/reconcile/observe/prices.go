package observe

import (
	"math"
	"slices"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// PriceNoise is the share by which a price must move to be worth a write.
const PriceNoise = 0.02

// typesToPrice returns the instance types that a request which follows prices may launch, or has.
func typesToPrice(r *record.Record) (types []string) {
	if !r.FollowsPrices() {
		return nil
	}
	types = lists.Map(slices.Concat(r.InForce().Resolved.Pools, r.InForce().PriceBasis.GetExtremes()), (*statepb.Pool).GetInstanceType)
	for _, h := range r.Progress.Histories {
		types = append(types, h.InstanceType)
	}
	if slices.Contains(types, "") {
		types = append(types, lists.Map(r.Members, func(m *statepb.Member) string { return m.Instance.Type })...)
	}
	return slices.DeleteFunc(lists.Distinct(types), func(name string) bool { return name == "" })
}

func listingsOf(r *record.Record) []cloud.Listing {
	return lists.Map(r.InForce().PriceBasis.GetListings(), func(l *statepb.Listing) cloud.Listing {
		return cloud.Listing{Product: cloud.Product{Type: l.InstanceType, Platform: l.Platform}, Zone: l.Zone}
	})
}

// observePrices passes over a read that began before the request changed what it launches.
func observePrices(d *record.Draft, o *cloud.Observation) {
	if slices.Equal(o.Attachments.Asked.Listings, listingsOf(&d.Record)) {
		Prices(d, o.Prices)
	}
}

// Prices keeps the prices that an objective or a cap goes by, so that decisions without a read have them too.
func Prices(d *record.Draft, seen map[cloud.PoolKey]cloud.Price) {
	if !d.FollowsPrices() {
		d.Progress.Prices = nil
		return
	}
	prices := PriceList(seen)
	if len(prices) > 0 && lacksExtreme(d, prices) {
		return // its price is still being loaded
	}
	same := slices.EqualFunc(prices, d.Progress.Prices, func(a, b *statepb.PoolPrice) bool {
		return record.SpotPoolOf(a) == record.SpotPoolOf(b) && a.OnDemand == b.OnDemand && math.Abs(a.Spot-b.Spot) <= PriceNoise*b.Spot
	})
	if !same && len(prices) > 0 {
		d.Progress.Prices = prices
	}
}

// lacksExtreme reports whether some prices lack a type that bounds the request's cost, and whose price it has.
func lacksExtreme(d *record.Draft, prices []*statepb.PoolPrice) bool {
	return slices.ContainsFunc(d.InForce().PriceBasis.GetExtremes(), func(pool *statepb.Pool) bool {
		ofType := func(p *statepb.PoolPrice) bool { return p.InstanceType == pool.InstanceType }
		return !slices.ContainsFunc(prices, ofType) && slices.ContainsFunc(d.Progress.Prices, ofType)
	})
}

// PriceList puts prices in order of pool.
func PriceList(seen map[cloud.PoolKey]cloud.Price) (prices []*statepb.PoolPrice) {
	for pool, price := range seen {
		prices = append(prices, &statepb.PoolPrice{InstanceType: pool.Type, Zone: pool.Zone, Spot: price.Spot, OnDemand: price.OnDemand})
	}
	slices.SortFunc(prices, func(a, b *statepb.PoolPrice) int { return record.SpotPoolOf(a).Compare(record.SpotPoolOf(b)) })
	return prices
}
