package record

import (
	"cmp"
	"maps"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file says what a change of a record means for the ledger. It is worked out from the two
// versions alone and committed with the change, so no way of changing a record can miss a second or count one twice.

// Postings returns the starts and stops that lead from one version of a record to the next. Either may be nil.
func Postings(before, after *Record, now time.Time) (postings []*statepb.Posting) {
	before, after = cmp.Or(before, &Record{}), cmp.Or(after, &Record{})
	steps, owner := cost.Steps{}, after
	if after.Desired == nil {
		owner = before
	} else if before.Desired != nil && !maps.Equal(before.Desired.Request.Labels, after.Desired.Request.Labels) {
		left := cost.Steps{}
		for kind, count := range before.Running() {
			left.Add(kind, now.Unix(), -count)
			steps.Add(kind, now.Unix(), count)
		}
		postings = before.Post(left)
	}

	old := before.Members
	for _, m := range after.Members {
		for ; len(old) > 0 && old[0] != m && old[0].Instance.Id < m.Instance.Id; old = old[1:] {
			closeRun(steps, old[0], now.Unix())
		}
		var was *statepb.Member
		if len(old) > 0 && (old[0] == m || old[0].Instance.Id == m.Instance.Id) {
			was, old = old[0], old[1:]
		}
		switch {
		case was == m:
			continue
		case was.GetRunStart() == m.RunStart: // the same run, of which more may be known
			countRun(steps, was, -1)
		default:
			closeRun(steps, was, m.RunStart)
		}
		countRun(steps, m, 1)
	}
	for _, m := range old {
		closeRun(steps, m, now.Unix())
	}
	return append(postings, owner.Post(steps)...)
}

// Post returns a posting of the request's, unless there are no steps.
func (r *Record) Post(steps cost.Steps) []*statepb.Posting {
	if len(steps) == 0 {
		return nil
	}
	request := r.Desired.Request
	return []*statepb.Posting{{Name: request.Name, Labels: request.Labels, Region: request.Spec.GetRegion(), Steps: steps.List()}}
}

// Running counts the instances that have started and are not known to have stopped.
func (r *Record) Running() map[cost.Kind]int32 {
	counts := map[cost.Kind]int32{}
	for _, m := range r.Members {
		if hasOpenRun(m) {
			counts[kindOf(m)]++
		}
	}
	return counts
}

func hasOpenRun(m *statepb.Member) bool { return m.GetRunStart() != 0 && m.RunEnd == 0 }

func kindOf(m *statepb.Member) cost.Kind {
	return cost.Kind{Type: m.Instance.Type, Zone: m.Instance.Zone, Platform: m.Platform, OnDemand: m.Instance.OnDemand}
}

func countRun(steps cost.Steps, m *statepb.Member, count int32) {
	if m.GetRunStart() != 0 {
		steps.Add(kindOf(m), m.RunStart, count)
	}
	if m.GetRunEnd() != 0 {
		steps.Add(kindOf(m), m.RunEnd, -count)
	}
}

// closeRun ends a run that is still open though spotd no longer follows it.
func closeRun(steps cost.Steps, m *statepb.Member, by int64) {
	if hasOpenRun(m) {
		steps.Add(kindOf(m), LikelyEnd(m, by), -1)
	}
}

// LikelyEnd returns when a run that was over by some time probably ended: then, or when EC2 or spotd had said that it would.
func LikelyEnd(m *statepb.Member, by int64) int64 {
	foretold := []*timestamppb.Timestamp{m.ReclaimTime, m.StopSentTime}
	if m.Retirement == Terminated {
		foretold = append(foretold, m.TerminateTime)
	}
	for _, t := range foretold {
		if t != nil {
			by = min(by, t.Seconds)
		}
	}
	return max(by, m.RunStart)
}
