package actions

import (
	"slices"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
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
	for _, m := range queueShared(q, toStop, func(ids ...string) cloud.Action { return cloud.Stop{Instances: ids} }) {
		record.SleeperOf(m).AboutToStop()
	}
	queueShared(q, toStart, func(ids ...string) cloud.Action { return cloud.Start{Instances: ids} })
}

// queueShared queues stops or starts, and returns the members that it did so for. They share calls, for the sake
// of EC2's rate limits. One instance can fail such a call for all, so after that each gets a call of its own.
func queueShared(q *queue, members []*record.Member, call func(ids ...string) cloud.Action) (queued []*record.Member) {
	retryOf := func(key cloud.Key) *statepb.Retry { return q.d.Retry(key.Operation, key.Subject) }
	sharedKey := call().Key()
	split := retryOf(sharedKey) != nil && mayStemFromOne(retryOf(sharedKey).Failure)
	var calls [][]*record.Member
	var sharing []*record.Member
	for _, m := range members {
		ownKey := call(m.ID()).Key()
		q.needed[ownKey] = true
		switch {
		case !q.RecentRead || !m.Listed() || isStoppingOrStarting(q, m):
		case split || retryOf(ownKey) != nil:
			calls = append(calls, []*record.Member{m})
		default:
			sharing = append(sharing, m)
		}
	}
	for _, members := range slices.AppendSeq(calls, slices.Chunk(sharing, cloud.MaxStopsOrStarts)) {
		if q.try(call(lists.Map(members, (*record.Member).ID)...)) {
			queued = append(queued, members...)
		}
	}
	return queued
}

// mayStemFromOne reports whether a single instance could be the cause of a call's failure.
func mayStemFromOne(f *statepb.Failure) bool {
	return f.GetClass() != cloud.Unavailable && f.GetClass() != cloud.Credentials
}

func isStoppingOrStarting(q *queue, m *record.Member) bool {
	return record.SleeperOf(m).Switching(record.CallPatience) || m.Instance.State == string(cloud.Stopping) || q.InFlight.Has(m.ID(), cloud.OpStop, cloud.OpStart)
}

func mayStop(s Step, m *record.Member) bool {
	return s.Goal.Sleeps(m) && record.SleeperOf(m).NeedsStop() && !s.Draft.Halted()
}
