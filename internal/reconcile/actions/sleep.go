package actions

import (
	"slices"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
)

// stopAndStart stops the instances that sleep, and starts those that have woken. Either call can be repeated without harm.
func stopAndStart(s Step, q *queue) {
	if !s.Draft.KeepsDisks() {
		return
	}
	var toStop, toStart []*record.Member
	for i, u := range s.Plan.Units {
		switch m := s.Draft.Member(u.ID); {
		case m == nil:
		case mayStop(s, m):
			toStop = append(toStop, m)
		case record.SleeperOf(m).NeedsStart() && s.Plan.Fates[i] != capacity.Leave:
			toStart = append(toStart, m)
		}
	}
	for _, m := range switchAll(q, toStop, func(ids ...string) cloud.Action { return cloud.Stop{Instances: ids} }) {
		record.SleeperOf(m).AboutToStop()
	}
	switchAll(q, toStart, func(ids ...string) cloud.Action { return cloud.Start{Instances: ids} })
}

// switchAll stops or starts members, and returns those for which it has queued a call. They share calls, for the sake
// of EC2's rate limits. One instance can fail such a call for all, so after a failure each gets a call of its own.
func switchAll(q *queue, members []*record.Member, call func(ids ...string) cloud.Action) (queued []*record.Member) {
	hasFailed := func(key cloud.Key) bool { return q.d.Retry(key.Operation, key.Subject) != nil }
	var calls [][]*record.Member
	var sharing []*record.Member
	for _, m := range members {
		own := call(m.ID()).Key()
		q.needed[own] = true
		switch {
		case !q.RecentRead || !m.Listed() || isSwitching(q, m):
		case hasFailed(own) || hasFailed(cloud.Key{Operation: own.Operation}):
			calls = append(calls, []*record.Member{m})
		default:
			sharing = append(sharing, m)
		}
	}
	for _, members := range slices.AppendSeq(calls, slices.Chunk(sharing, cloud.MaxSwitches)) {
		if q.try(call(lists.Map(members, (*record.Member).ID)...)) {
			queued = append(queued, members...)
		}
	}
	return queued
}

func isSwitching(q *queue, m *record.Member) bool {
	return record.SleeperOf(m).Switching(record.CallPatience) || m.Instance.State == string(cloud.Stopping) || q.InFlight.Has(m.ID(), cloud.OpStop, cloud.OpStart)
}

func mayStop(s Step, m *record.Member) bool {
	return s.Goal.Sleeps(m) && record.SleeperOf(m).NeedsStop() && !s.Draft.Halted()
}
