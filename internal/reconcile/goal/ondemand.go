package goal

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file says how much on-demand capacity an objective can count on.

// onDemandRest is how long no more of it is asked for after it could not be had.
const onDemandRest = 15 * time.Minute

// onDemandSupply returns since when the request has been waiting for on-demand capacity, or else
// why it has given up on that. An objective that waited for good would have no Spot capacity either.
func (g Goal) onDemandSupply() (waitTime *timestamppb.Timestamp, failure *statepb.Failure) {
	d, last, fleet := g.d, g.d.Progress.Placement, g.FallbackFleet
	if f := last.GetOnDemandFailure(); f != nil && !d.Passed(f.Since, onDemandRest) {
		return nil, f
	}
	causes := d.FailedCalls(statepb.Operation_OPERATION_CREATE_FALLBACK, statepb.Operation_OPERATION_CREATE_TEMPLATE)
	waitTime, lacking := cmp.Or(last.GetOnDemandWaitTime(), d.Stamp()), float64(d.Progress.Fallback.GetCapacity())
	if fleet != nil && fleet.Open() {
		causes = append(causes, fleet.Trouble)
		modifies := lists.Filter(d.Progress.Retries, func(r *statepb.Retry) bool { return r.Subject == fleet.ID() && r.Attempts > 0 && !r.Idle })
		if causes = append(causes, lists.Map(modifies, (*statepb.Retry).GetFailure)...); len(modifies) == 0 {
			lacking = min(lacking, float64(record.Total(fleet.Sent().Targets))) // a rollout asks for it bit by bit
		}
		for _, m := range d.Members {
			if m.Group == fleet && m.Live() {
				lacking, waitTime = lacking-m.Instance.Weight, record.LastOf(waitTime, m.JoinTime)
			}
		}
	}
	if lacking < record.Tolerance || g.Frozen {
		return nil, nil
	}
	causes = slices.DeleteFunc(causes, func(f *statepb.Failure) bool { return f == nil })
	failure = lists.Find(causes, func(f *statepb.Failure) bool { return f.OnlyIn == nil && !record.IsTransient(f) })
	if failure == nil && (!d.HasRead() || !d.Passed(waitTime, SilentShortage)) {
		return waitTime, nil
	}
	failure = proto.CloneOf(cmp.Or(failure, cmp.Or(causes...), &statepb.Failure{Class: statepb.ErrorClass_ERROR_CLASS_UNKNOWN}))
	failure.Since = d.Stamp()
	return nil, failure
}

// isKeptCover reports whether an instance of a fallback fleet counts as held. Unlike Current, that is so even while no cover is wanted.
func isKeptCover(m *record.Member) bool { return m.Group.Open() && m.UpToDate() }

// mostOnDemand returns how much on-demand capacity the market may choose.
func (g Goal) mostOnDemand(s survey, givenUp, fruitless bool) float64 {
	d := g.d
	most := float64(spec.MaxOnDemand(d.Active.Spec, g.Target.Spot))
	// Cover that is due for replacement takes up room under the user's cap until it ends. Only Spot capacity can take over from it there.
	if d.Active.Spec.Fallback.GetMaxCapacity() > 0 {
		for _, m := range d.Members {
			if m.Group.Public.Fallback && m.Live() && (!isKeptCover(m) || isDue(d, m)) {
				most -= m.Instance.Weight
			}
		}
		most = max(0, math.Floor(most+record.Tolerance))
	}
	cause := shortageOf(d)
	causeUnknown := d.Progress.Search.GetWidened() && !cause.explained && !fruitless
	switch {
	case givenUp:
		return min(most, math.Floor(s.onDemandHeld+record.Tolerance))
	case cause.barred || causeUnknown: // more of it is no cure, or not known to be one
		return min(most, float64(d.Progress.Fallback.GetCapacity()))
	}
	return most
}
