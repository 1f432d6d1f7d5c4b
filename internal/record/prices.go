package record

import (
	"cmp"
	"slices"

	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// FollowsPrices reports whether a request's decisions depend on current prices, which it then keeps.
func (r *Record) FollowsPrices() bool {
	s := r.Desired.Request.Spec
	return s.Availability != nil || s.GetMaxHourlyCost() != ""
}

// WithPricesOf gives an edited record the prices that were read for the edit, so that its first decision does not go by older ones.
// It passes over those of a revision that was rolled back.
func (r *Record) WithPricesOf(basis *statepb.PriceBasis) *Record {
	if len(basis.GetPrices()) == 0 || r.InForce() != r.Latest() {
		return r
	}
	r = r.WithOwnProgress()
	r.Progress.Prices = basis.Prices
	return r
}

// PriceIn returns the entry for a pool of some prices that are in order of pool, or nil.
func PriceIn(prices []*statepb.PoolPrice, pool SpotPool) *statepb.PoolPrice {
	i, found := slices.BinarySearchFunc(prices, pool, func(p *statepb.PoolPrice, pool SpotPool) int { return SpotPoolOf(p).Compare(pool) })
	if !found {
		return nil
	}
	return prices[i]
}

// PriceOf returns what an instance costs an hour while it runs, at the latest price that the request has. It is 0 if there is none.
func PriceOf(m *Member) float64 {
	current := PriceIn(m.draft.Progress.Prices, m.SpotPool())
	if m.Instance.OnDemand {
		return cmp.Or(m.Instance.HourlyOnDemandPrice, current.GetOnDemand())
	}
	return cmp.Or(current.GetSpot(), m.Instance.HourlySpotPrice)
}

// LeavesTypesToEC2 reports whether any of the active pools has requirements in place of an instance type.
func (a *Active) LeavesTypesToEC2() bool {
	return slices.ContainsFunc(a.Allowed.List, func(pool *statepb.Pool) bool { return pool.InstanceType == "" })
}

// Quote returns what the request's new instances would cost. Where EC2 chooses their
// types, it goes by the extremes of what matches, and by those that EC2 has chosen before.
func Quote(d *Draft, prices []*statepb.PoolPrice) cost.Quote {
	pools := lists.Filter(d.Active.Allowed.List, func(pool *statepb.Pool) bool { return pool.InstanceType != "" })
	if !d.Active.LeavesTypesToEC2() {
		return cost.QuoteOf(pools, prices)
	}
	pools = append(pools, d.InForce().PriceBasis.GetExtremes()...)
	known, chosen := prices, map[SpotPool]bool{}
	for _, m := range d.Members {
		if pool := m.SpotPool(); m.Blueprint != 0 && m.UpToDate() && !chosen[pool] {
			chosen[pool], pools = true, append(pools, &statepb.Pool{InstanceType: pool.Type, Zone: pool.Zone, Weight: &m.Instance.Weight})
			if PriceIn(known, pool) == nil && !m.Instance.OnDemand && PriceOf(m) > 0 { // the next read brings it
				prices = append(slices.Clip(prices), &statepb.PoolPrice{InstanceType: pool.Type, Zone: pool.Zone, Spot: PriceOf(m)})
			}
		}
	}
	quote := cost.QuoteOf(pools, prices)
	quote.Partial = true
	return quote
}
