package goal

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Job says what to launch for the work that has no instance. Its groups are one-time ones, so EC2
// never runs finished work again. Each unit of work is in one place: with an instance, awaited
// from a group, or lacking. What a group owes is asked of another only once it is sure not to come.
type Job struct {
	// Spot and OnDemand are how many instances to ask for now.
	Spot, OnDemand int32

	kept map[*record.Group]bool
}

// updateJob chooses the groups that a job keeps, and what it launches.
func (g Goal) updateJob() *Job {
	d := g.d
	job := &Job{kept: map[*record.Group]bool{}}
	lacking, onDemand := record.Total(g.Target), int32(0)
	take := func(amount int32, fallback bool) {
		if lacking -= amount; fallback {
			onDemand += amount
		}
	}
	for _, m := range d.Members {
		if !m.Ended() && m.Outcome == record.NoOutcome {
			take(1, m.Group.Public.Fallback)
			job.kept[m.Group] = !d.Deleting() // unless it still owes others, and is given up below
		}
	}
	for _, intent := range d.Progress.Intents {
		take(record.Total(intent.GetFleet().GetTargets())+intent.GetInstances().GetCount(), intent.GetFleet().GetFallback())
	}
	owing := lists.Filter(d.Groups, func(group *record.Group) bool { return group.Launches.GetAwaited() > 0 })
	var awaitedSpot, givenUp int32 // givenUp is owed by groups that are given up
	for _, group := range owing {
		awaited := group.Launches.Awaited
		take(awaited, group.Public.Fallback)
		job.kept[group] = g.mayDeliver(group)
		if !group.Public.Fallback {
			awaitedSpot += awaited
		}
		if !job.kept[group] {
			givenUp += awaited
		}
	}
	granted := updateJobFallback(d, g.Budget, onDemand, awaitedSpot, lacking)
	for _, group := range slices.Backward(owing) {
		// It is given up if it owes work that has been withdrawn, or that on-demand instances are to do.
		if free := lacking + givenUp; job.kept[group] && (free < 0 || free < granted && !group.Public.Fallback) {
			job.kept[group], givenUp = false, givenUp+group.Launches.Awaited
		}
	}
	job.OnDemand = max(0, min(granted, lacking))
	job.Spot = max(0, lacking-job.OnDemand)
	if books := d.Progress.Job; len(owing)+len(d.Progress.Intents) == 0 && lacking <= 0 {
		books.WatchTime = nil
	} else if books.WatchTime == nil {
		books.WatchTime = d.Stamp()
	}
	return job
}

// mayDeliver reports whether a group is worth waiting for. A one-time fleet does not turn to other pools by itself.
func (g Goal) mayDeliver(group *record.Group) bool {
	d := g.d
	stuck := group.IsFleet() && group.Trouble != nil && d.Passed(group.Trouble.Since, record.Cooldown)
	return group.Open() && group.Described() && !d.Deleting() && !stuck && !g.Abandons(group, nil) &&
		(!group.IsFleet() || !slices.ContainsFunc(record.PoolsOf(group.Config), func(pool *statepb.Pool) bool { return !d.Active.Allowed.Contains(pool) }))
}

// updateJobFallback returns how many more on-demand instances a job may launch. It has some
// already, and awaits some from Spot. Each runs until its work is over, and is not given back before.
func updateJobFallback(d *record.Draft, budget *Budget, onDemand, awaitedSpot, lacking int32) (granted int32) {
	policy, state := d.Active.Spec.Fallback, cmp.Or(d.Progress.Fallback, &statepb.Fallback{})
	unplaced := max(0, awaitedSpot+lacking)
	most := max(onDemand, min(onDemand+unplaced, policy.GetMaxCapacity()))
	if retry := d.Retry(statepb.Operation_OPERATION_CREATE_FALLBACK, ""); !d.Passed(retry.GetRetryTime(), 0) && !record.IsTransient(retry.Failure) {
		most = onDemand
	}
	capacity := max(onDemand, min(state.Capacity+state.Withheld, most))
	var shortSince *timestamppb.Timestamp
	if asked := awaitedSpot > 0 || len(failedCreates(d)) > 0; asked && unplaced > 0 && policy != nil && d.Started() {
		shortSince = cmp.Or(state.ShortSince, d.Stamp())
		lastLaunch := shortSince
		for _, m := range d.Members {
			lastLaunch = record.LastOf(lastLaunch, m.JoinTime)
		}
		cause := shortageOf(d)
		if d.HasRead() && !d.Halted() && !cause.barred && d.Passed(shortSince, policy.After.AsDuration()) && (cause.explained || d.Passed(lastLaunch, SilentShortage)) {
			capacity = most
		}
	}
	allowed := budget.allowCover(d, onDemand, capacity)
	if state.Withheld, capacity = capacity-allowed, allowed; capacity > state.Capacity {
		announceFallback(d, state.Capacity, capacity)
	}
	setFallback(d, state, capacity, shortSince)
	return capacity - onDemand
}

// unwantedInJob returns why an instance of a job has to go, or 0. No change of the spec ends work that has begun.
func unwantedInJob(d *record.Draft, m *record.Member) spotdv1.RetireReason {
	limit := d.Active.Spec.MaxRuntime
	switch {
	case m.Outcome != record.NoOutcome:
		return spotdv1.RetireReason_RETIRE_REASON_DONE
	case m.Instance.RetireRequested:
		return spotdv1.RetireReason_RETIRE_REASON_REQUESTED
	case limit != nil && m.Live() && m.Instance.LaunchTime != nil && d.Passed(m.Instance.LaunchTime, limit.AsDuration()):
		return spotdv1.RetireReason_RETIRE_REASON_OVERRUN
	}
	return volumeReason(d, m)
}
