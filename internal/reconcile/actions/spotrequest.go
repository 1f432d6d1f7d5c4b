package actions

import (
	"cmp"
	"slices"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// maxRequestsPerCall keeps one call well within EC2's limit.
const maxRequestsPerCall = 1000

// requestDriver drives Spot Instance requests, each of which keeps one instance in one pool.
type requestDriver struct{}

func (requestDriver) create(s Step, q *queue) {
	if awaitsReadOfWarned(s) {
		return
	}
	var staying, waiting []*statepb.Pool
	for i, u := range s.Plan.Units {
		switch {
		case u.Fleet != "" || !u.Counts() && u.Health != capacity.Asleep || s.Plan.Fates[i] == capacity.Leave:
		case s.Plan.Fates[i] == capacity.Stay && u.Counts():
			staying = append(staying, s.GroupOf(u).Config.Overrides[0].Pool)
		default:
			waiting = append(waiting, s.GroupOf(u).Config.Overrides[0].Pool)
		}
	}
	if lacking := capacity.RoundUp(s.Plan.Ask[capacity.Spot] - float64(len(staying))); lacking > 0 && !isCreating(s.Draft, cloud.OpCreate) {
		requestInstances(s, q, lacking, staying, waiting)
	}
}

// awaitsReadOfWarned reports whether launches wait for the next read. A warning may be heard of so late that its
// request has launched again, which only a read shows. If reads fail, a needless launch is the lesser harm.
func awaitsReadOfWarned(s Step) bool {
	warned := func(u capacity.Unit) bool { return u.Fleet == "" && u.Health == capacity.Outgoing }
	return !s.Draft.HasRead() && s.Draft.Progress.FailedReads == nil && slices.ContainsFunc(s.Plan.Units, warned)
}

// withinRefusal halves what was last refused. EC2 refuses a whole call if a quota or a subnet has room for only a part.
func withinRefusal(d *record.Draft, count int32) int32 {
	if refused := d.Retry(cloud.OpCreate, "").GetRefusedTarget(); refused > 0 {
		return min(count, max(1, refused/2))
	}
	return count
}

// requestInstances deals new requests over the preferred pools, with one call for each pool. It evens out the pools
// of the requests that stay. First it fills the zones with more slots than those and the others that are still there.
func requestInstances(s Step, q *queue, lacking int32, staying, others []*statepb.Pool) {
	d := s.Draft
	inPool, inZone, vacant := map[record.PoolKey]int{}, map[string]int{}, map[string]int{}
	count := func(pool *statepb.Pool) { inPool[record.KeyOf(pool)]++; inZone[pool.Zone]++; vacant[pool.Zone]-- }
	for _, slot := range record.StorageOf(d).InService() {
		vacant[slot.Zone]++
	}
	for _, pool := range others {
		vacant[pool.Zone]--
	}
	for _, pool := range staying {
		count(pool)
	}
	counts := map[*statepb.Pool]int32{}
	for range lacking {
		pool := slices.MinFunc(s.Goal.Preferred.List, func(a, b *statepb.Pool) int {
			return cmp.Or(cmp.Compare(max(0, vacant[b.Zone]), max(0, vacant[a.Zone])),
				cmp.Compare(inPool[record.KeyOf(a)], inPool[record.KeyOf(b)]), cmp.Compare(inZone[a.Zone], inZone[b.Zone]))
		})
		counts[pool]++
		count(pool)
	}
	for _, pool := range s.Goal.Preferred.List {
		if counts[pool] > 0 {
			intend(q, &statepb.Intent{Call: &statepb.Intent_Instances{Instances: &statepb.RequestInstances{
				Shape:     d.Active.Shape,
				Started:   d.Started(),
				Count:     withinRefusal(d, min(counts[pool], maxRequestsPerCall)),
				Pool:      pool,
				Blueprint: d.Blueprint(record.LaunchedFrom(pool)).Blueprint,
				TagEpoch:  d.TagEpoch(),
			}}})
		}
	}
}

// steer does nothing, since EC2 cannot modify a Spot Instance request.
func (requestDriver) steer(Step, *queue, *record.Group) {}

// safeToEnd lets nothing end, since a request that has not been seen to end would launch again.
func (requestDriver) safeToEnd(Step, *record.Group, []*capacity.Unit) []*capacity.Unit { return nil }
