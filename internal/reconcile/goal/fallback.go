package goal

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	// SilentShortage is how long Spot must be short, with no launch and no reason
	// from EC2, before that is taken for a shortage and not for a launch under way.
	SilentShortage = time.Minute
	// Probation is how long an instance must last in a pool that keeps having trouble before on-demand capacity is given up for it.
	Probation = 10 * time.Minute
)

// updateFallback sets how much on-demand capacity covers for Spot. It rises once
// Spot has been short for fallback.after, and falls by what has been back for as
// long, so it cannot flap faster than that.
func (g Goal) updateFallback() {
	d := g.d
	policy, state := d.Active.Spec.Fallback, d.Progress.Fallback
	if policy == nil && state == nil || d.Halted() && !d.Deleting() {
		return
	}
	state = cmp.Or(state, &statepb.Fallback{})
	after, target := policy.GetAfter().AsDuration(), d.Progress.Target.Value
	// With no surge, an instance that drains is not replaced yet, and so leaves no shortage.
	dips := g.Surge == 0
	var live, steady float64
	lastLaunch := state.ShortSince
	for _, m := range d.Members {
		if m.Live() && !m.Instance.OnDemand && !IsDoubtful(d, m) && !g.Outgoing(m) && (dips || !m.Ending() && !m.Spent()) {
			live, lastLaunch = live+m.Instance.Weight, record.LastOf(lastLaunch, m.JoinTime)
			if isBack(d, m, after) && !onProbation(d, m) {
				steady += m.Instance.Weight
			}
		}
	}
	shortOf := func(have float64) int32 {
		return min(max(0, int32(math.Ceil(float64(target.Spot)-have-record.Tolerance))), policy.GetMaxCapacity())
	}
	capacity := min(state.Capacity, shortOf(steady))

	var shortSince *timestamppb.Timestamp
	if cause := shortageOf(d); shortOf(live) > 0 && !cause.barred && (cause.explained || !notAskedYet(d)) {
		if shortSince = state.ShortSince; shortSince == nil {
			shortSince, lastLaunch = d.Stamp(), d.Stamp()
		}
		if d.HasRead() && d.Passed(shortSince, after) && (cause.explained || d.Passed(lastLaunch, SilentShortage)) {
			capacity = max(capacity, shortOf(live))
		}
	}
	allowed := g.Budget.allowCover(d, state.Capacity, capacity)
	if state.Withheld, capacity = capacity-allowed, allowed; capacity != state.Capacity && !d.Deleting() {
		announceFallback(d, state.Capacity, capacity)
	}
	setFallback(d, state, capacity, shortSince)
}

func announceFallback(d *record.Draft, from, to int32) {
	d.Emit(spotdv1.EventType_EVENT_TYPE_FALLBACK, "on-demand cover goes from %d to %d", from, to)
}

// isBack reports whether a Spot Instance has been able to serve for a time. It cannot be ready while its stand-in has its volumes.
func isBack(d *record.Draft, m *record.Member, after time.Duration) bool {
	if record.StorageOf(d).Queued(m) {
		return m.Running() && (m.Checks == record.ChecksPassed || !d.Active.AwaitsChecks()) && d.Passed(m.StartTime, after)
	}
	return m.Ready() && d.Passed(m.ReadyTime, after)
}

// onProbation reports whether an instance is new in a pool that keeps having trouble, which often takes it back at once.
func onProbation(d *record.Draft, m *record.Member) bool {
	return !d.Passed(m.StartTime, Probation) && slices.ContainsFunc(d.Progress.Histories, func(h *statepb.PoolHistory) bool {
		return record.SpotPoolOf(h) == m.SpotPool() && h.Strikes > 1 && record.RestEnd(h).After(m.StartTime.AsTime())
	})
}

func setFallback(d *record.Draft, state *statepb.Fallback, capacity int32, shortSince *timestamppb.Timestamp) {
	if state.Capacity == 0 && capacity > 0 {
		state.StartTime = d.Stamp()
	}
	state.Capacity, state.ShortSince, d.Progress.Fallback = capacity, shortSince, state
	if capacity == 0 && shortSince == nil {
		d.Progress.Fallback = nil
	}
}

// A shortage is what is known of why Spot capacity is missing. Words that spotd does not know count as silence.
type shortage struct {
	// explained is set if EC2 blames its capacity, the price or a quota.
	explained bool
	// barred is set if on-demand capacity could not make up for it.
	barred bool
}

func shortageOf(d *record.Draft) shortage {
	groups := spotGroups(d)
	causes := slices.Concat(failedCreates(d), d.PoolFailures(), lists.Map(groups, (*record.Group).GetTrouble))
	explained := slices.ContainsFunc(causes, record.IsShortage)

	// These yield to EC2's word that there is a shortage too.
	cancelled := slices.ContainsFunc(groups, func(g *record.Group) bool { return g.EndReason == record.EndedByOthers && g.Current() })
	broken := d.Progress.Breaker.GetFailure() != nil || slices.ContainsFunc(causes, record.BarsFallback)

	stoppedOrUnweighed := slices.ContainsFunc(d.Members, func(m *record.Member) bool {
		return !d.Active.Job() && (m.StoppedByUser || m.Live() && m.Blueprint == 0)
	})
	return shortage{explained: explained, barred: !explained && (cancelled || broken) || d.Expired() || stoppedOrUnweighed}
}

// notAskedYet reports whether EC2 has yet to be asked for Spot capacity.
func notAskedYet(d *record.Draft) bool {
	failed := failedCreates(d)
	return !d.Started() || !slices.ContainsFunc(spotGroups(d), (*record.Group).Open) && len(lists.Filter(failed, record.IsTransient)) == len(failed)
}

func spotGroups(d *record.Draft) []*record.Group {
	return lists.Filter(d.Groups, func(g *record.Group) bool { return !g.Public.Fallback })
}

func failedCreates(d *record.Draft) []*statepb.Failure {
	return d.FailedCalls(statepb.Operation_OPERATION_CREATE, statepb.Operation_OPERATION_CREATE_TEMPLATE)
}
