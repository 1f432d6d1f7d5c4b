package record

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file says what a change of a record means for the ledger. It is worked out from the two
// versions alone and committed with the change, so no way of changing a record can miss a second or count one twice.

// Postings returns the starts and stops that lead from one version of a record to the next. Either may be nil.
func Postings(before, after *Record, now time.Time) []*statepb.Posting {
	before, after = cmp.Or(before, &Record{}), cmp.Or(after, &Record{})
	steps := stepsBetween(before.Members, after.Members, now.Unix())
	if after.Desired == nil {
		return before.PostingsOf(steps)
	}
	postings := after.PostingsOf(steps)
	if before.Desired != nil && !maps.Equal(before.Desired.Request.Labels, after.Desired.Request.Labels) {
		// What runs stops under the earlier labels, and starts under the new ones.
		var stops, starts cost.Steps
		for kind, count := range before.Running() {
			at := cmp.Or(after.Desired.Relabel.GetTime(), now.Unix())
			stops.Add(kind, at, -count)
			starts.Add(kind, at, count)
		}
		postings = slices.Concat(postings, before.posting(before.Desired.Request.Labels, stops), after.posting(after.Desired.Request.Labels, starts))
	}
	return postings
}

// stepsBetween walks two lists of members side by side. Both are in order of id, and share each member that has not changed.
func stepsBetween(old, next []*statepb.Member, now int64) cost.Steps {
	steps := cost.Steps{}
	for _, m := range next {
		for ; len(old) > 0 && old[0] != m && old[0].Instance.Id < m.Instance.Id; old = old[1:] {
			closeRun(steps, old[0], now)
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
		closeRun(steps, m, now)
	}
	return steps
}

// PostingsOf puts some of the request's steps under the labels that it had at their times.
func (r *Record) PostingsOf(steps cost.Steps) []*statepb.Posting {
	if len(steps) == 0 {
		return nil
	}
	relabel := r.Desired.Relabel
	earlier, later := steps.Split(relabel.GetTime())
	return slices.Concat(r.posting(relabel.GetEarlierLabels(), earlier), r.posting(r.Desired.Request.Labels, later))
}

// posting returns one posting, or none if there are no steps.
func (r *Record) posting(labels map[string]string, steps cost.Steps) []*statepb.Posting {
	if len(steps) == 0 {
		return nil
	}
	return []*statepb.Posting{{Name: r.Name(), Labels: labels, Region: r.Desired.Request.Spec.GetRegion(), Steps: steps.List()}}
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
