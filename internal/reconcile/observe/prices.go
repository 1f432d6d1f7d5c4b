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
	types = lists.Map(r.InForce().Resolved.Pools, (*statepb.Pool).GetInstanceType)
	for _, h := range r.Progress.Histories {
		types = append(types, h.InstanceType)
	}
	if slices.Contains(types, "") {
		types = append(types, lists.Map(r.Members, func(m *statepb.Member) string { return m.Instance.Type })...)
	}
	return slices.DeleteFunc(lists.Distinct(types), func(name string) bool { return name == "" })
}

// Prices keeps the prices that an objective or a cap goes by, so that decisions without a read have them too.
func Prices(d *record.Draft, seen map[cloud.PoolKey]cloud.Price) {
	if !d.FollowsPrices() {
		d.Progress.Prices = nil
		return
	}
	prices := PriceList(seen)
	same := slices.EqualFunc(prices, d.Progress.Prices, func(a, b *statepb.PoolPrice) bool {
		return record.SpotPoolOf(a) == record.SpotPoolOf(b) && a.OnDemand == b.OnDemand && math.Abs(a.Spot-b.Spot) <= PriceNoise*b.Spot
	})
	if !same && len(prices) > 0 {
		d.Progress.Prices = prices
	}
}

// PriceList puts prices in order of pool.
func PriceList(seen map[cloud.PoolKey]cloud.Price) (prices []*statepb.PoolPrice) {
	for pool, price := range seen {
		prices = append(prices, &statepb.PoolPrice{InstanceType: pool.Type, Zone: pool.Zone, Spot: price.Spot, OnDemand: price.OnDemand})
	}
	slices.SortFunc(prices, func(a, b *statepb.PoolPrice) int { return record.SpotPoolOf(a).Compare(record.SpotPoolOf(b)) })
	return prices
}
