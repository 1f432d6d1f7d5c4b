package goal

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/market"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A survey is the market as one request finds it.
type survey struct {
	offers                      []*offer
	onDemandPrice, onDemandHeld float64
	// outdated is the capacity that serves in place of Spot capacity until it has been replaced.
	outdated float64
}

// An offer is a pool that the request can choose, with what it has there.
type offer struct {
	market.Pool
	key record.SpotPool
	// launches has the allowed pools that launch there. It is empty where the request only has instances.
	launches []*statepb.Pool
	members  []*record.Member
}

// survey gathers what the market's choice depends on.
func (g Goal) survey(region record.Histories) survey {
	d, own := g.d, record.Histories{}
	own.Add(d.Progress.Histories)
	s, prices := g.holdings(), pricesOf(d)
	for _, o := range s.offers {
		history := o.history(own, region)
		o.Hazard = history.Hazard(d.Now)
		o.Closed = !prices.allowLaunch(o) || d.Progress.Search.GetWidened() ||
			min(d.Now.Sub(history.LastReclaim), d.Now.Sub(history.LastRefusal)) < record.Cooldown || o.isFailing(d)
	}
	s.onDemandPrice = prices.apply(s.offers)
	return s
}

// history returns what is known of the pools behind an offer. Where EC2 chooses the
// types, the region's knowledge counts only for those that the request has been given.
func (o *offer) history(own, region record.Histories) market.History {
	history := own.Of(o.key)
	for _, pool := range o.launches {
		if key := record.SpotPoolOf(pool); key.Type != "" {
			history = history.Merge(region.Of(key))
			continue
		}
		for _, seen := range lists.Filter(lists.SortedKeys(own, record.SpotPool.Compare), o.key.Includes) {
			history = history.Merge(region[seen])
		}
	}
	return history
}

// isFailing reports whether the pool rests because launches have failed there, for a reason other than a drop.
func (o *offer) isFailing(d *record.Draft) bool {
	return d.Cooling(o.launches[0]) != nil || slices.ContainsFunc(d.Progress.Histories, func(h *statepb.PoolHistory) bool {
		return h.FailureTime.AsTime().After(record.LastOf(h.ReclaimTime, h.RefusalTime).AsTime()) && o.key.Includes(record.SpotPoolOf(h)) && record.RestEnd(h).After(d.Now)
	})
}

// holdings returns the part of a survey that says what the request holds: in each pool, on demand, and outdated.
func (g Goal) holdings() (s survey) {
	d, byPool := g.d, map[record.SpotPool]*offer{}
	offerFor := func(pool record.SpotPool, weight float64) *offer {
		if hasFixedPools(d, g.Main) {
			pool = record.SpotPool{} // so they count as one
		}
		if byPool[pool] == nil {
			byPool[pool] = &offer{key: pool, Pool: market.Pool{Weight: weight}}
			s.offers = append(s.offers, byPool[pool])
		}
		return byPool[pool]
	}
	for _, pool := range d.Active.Allowed.List {
		o := offerFor(record.SpotPoolOf(pool), record.WeightOf(pool))
		o.launches = append(o.launches, pool)
	}
	for _, m := range d.Members {
		pool := m.SpotPool()
		if !m.Group.IsFleet() {
			pool = record.SpotPoolOf(m.Group.Config.Overrides[0].Pool)
		} else if allowed := d.Active.Allowed.For(m.Instance); allowed != nil {
			pool = record.SpotPoolOf(allowed)
		}
		switch isCover := m.Group.Public.Fallback; {
		case m.Instance.OnDemand && !isCover: // the part that the spec itself asks for
		case isCover && !isKeptCover(m), !isCover && g.Unwanted(m) != 0:
			if m.Ready() && !m.Doomed() {
				s.outdated += m.Instance.Weight
			}
		case !m.Live() || m.Threat == record.Warned || m.Superseded() || m.Spent() || m.Ending(): // stopped, or on its way out
		case isCover:
			s.onDemandHeld += m.Instance.Weight
		default:
			o := offerFor(pool, m.Instance.Weight)
			o.Held, o.members = o.Held+m.Instance.Weight, append(o.members, m)
		}
	}
	if !d.Active.UsesFleet() { // a request that EC2 is still looking at will soon have its instance
		occupied := d.Occupied()
		for _, request := range d.Groups {
			if !request.IsFleet() && request.Current() && request.Open() && !occupied[request] && !isUnfilled(d, request) {
				offerFor(record.SpotPoolOf(request.Config.Overrides[0].Pool), 1).Held++
			}
		}
	}
	return s
}

// beyond returns the instances that a pool can spare and still have its share: those that would be missed least.
func (o *offer) beyond(share float64) (surplus []*record.Member) {
	if o.Held-share < record.Tolerance {
		return nil
	}
	worth := func(m *record.Member) int {
		switch {
		case m.Retirement != record.NotRetired:
			return 0
		case m.Protected():
			return 3
		case !m.Ready():
			return 1
		}
		return 2
	}
	left := 0.0
	for _, m := range o.members {
		left += m.Instance.Weight
	}
	for _, m := range slices.SortedFunc(slices.Values(o.members), func(a, b *record.Member) int {
		return cmp.Or(cmp.Compare(worth(a), worth(b)), b.JoinTime.AsTime().Compare(a.JoinTime.AsTime()), strings.Compare(a.ID(), b.ID()))
	}) {
		if left-m.Instance.Weight > share-record.Tolerance {
			left, surplus = left-m.Instance.Weight, append(surplus, m)
		}
	}
	return surplus
}
