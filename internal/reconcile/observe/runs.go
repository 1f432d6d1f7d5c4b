package observe

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/record"
)

// This file notes from when to when each instance has run, which the ledger is made of. EC2 says
// that of the instances that it lists. The rest ended in a gap, while spotd was not looking: their ends are
// guessed at once, and then put right by their fleet's history.

const (
	// purgeDelay is about how long EC2 lists an instance after its end.
	purgeDelay = time.Hour
	// historyPatience is how long spotd tries to read a fleet's history after a gap.
	historyPatience = 15 * time.Minute
)

// observeRun takes an instance's latest run from a read. It comes before the member's other facts are brought up to date.
func observeRun(d *record.Draft, m *record.Member, seen *cloud.Instance) {
	launch := min(seen.LaunchTime.Unix(), d.Now.Unix()) // the two clocks may differ
	start := startOfRun(m, seen, launch)
	end, guessed := m.RunEnd, m.RunEndGuessed
	switch {
	case seen.State == cloud.Pending || seen.State == cloud.Running:
		end, guessed = 0, false
	case start == m.RunStart && end != 0: // it is known already
	case !seen.StopTime.IsZero():
		end, guessed = max(start, min(seen.StopTime.Unix(), d.Now.Unix())), false
	case start > launch && m.RunStart == 0: // its time was counted before it was forgotten, or is from before its adoption
		end = start
	case start != m.RunStart:
		end, guessed = max(start, d.ReadAt.Unix()), true
	default:
		end, guessed = record.LikelyEnd(m.Member, d.ReadAt.Unix()), true
	}
	if start != m.RunStart || end != m.RunEnd || seen.Platform != m.Platform {
		stored := m.Edit()
		stored.RunStart, stored.RunEnd, stored.RunEndGuessed, stored.Platform = start, end, guessed, seen.Platform
	}
}

// startOfRun returns from when an instance's latest run counts. That time is also what tells one run from the next, so a later run has a later one.
func startOfRun(m *record.Member, seen *cloud.Instance, launch int64) int64 {
	switch {
	case m.RunStart == 0 && m.Group.Adopted:
		return max(launch, m.Group.CountedUntil, m.Group.CreateTime.GetSeconds())
	case m.RunStart == 0:
		return max(launch, m.Group.CountedUntil)
	case seen.LaunchTime.After(m.Instance.LaunchTime.AsTime()):
		return max(launch, m.RunStart+1, m.RunEnd)
	}
	return m.RunStart
}

// endMissingRun guesses the end of an instance that reads no longer list, unless it has one.
func endMissingRun(m *record.Member, by time.Time) {
	if m.RunStart != 0 && m.RunEnd == 0 {
		stored := m.Edit()
		stored.RunEnd, stored.RunEndGuessed = record.LikelyEnd(stored, by.Unix()), true
	}
}

// forgetRun keeps a forgotten instance from being counted again, if a stale read brings it back.
func forgetRun(m *record.Member) { m.Group.CountedUntil = max(m.Group.CountedUntil, m.RunEnd) }

// A gap is a time without reads, which the present one ends.
type gap struct {
	// unfilled has the fleets that were short before it, if it was long enough for an
	// instance to come and go unseen. In the others, such an instance took the place of a member.
	unfilled map[*record.Group]bool
}

// gapBefore returns nil if the last read was recent. It comes before the present one is applied.
func gapBefore(d *record.Draft, lastRead time.Time) *gap {
	if !d.Passed(timestamppb.New(lastRead), record.MaxStaleness) { // it is zero after a restart
		return nil
	}
	if !d.Passed(record.LastOf(timestamppb.New(lastRead), d.Request.CreateTime), purgeDelay-record.MaxStaleness) {
		return &gap{}
	}
	held := map[*record.Group]float64{}
	for _, m := range d.Members {
		if m.Live() {
			held[m.Group] += m.Instance.Weight
		}
	}
	unfilled := map[*record.Group]bool{}
	for _, g := range d.Groups {
		unfilled[g] = g.Open() && held[g] < float64(record.Total(g.Highest()))-record.Tolerance
	}
	return &gap{unfilled}
}

// accountForGap follows the first read after a gap, and then the read of a fleet's history. The gap may be nil.
func accountForGap(d *record.Draft, o *cloud.Observation, gap *gap) {
	if gap == nil && !slices.ContainsFunc(d.Groups, func(g *record.Group) bool { return g.GapTime != nil }) {
		return
	}
	members := map[*record.Group][]*record.Member{}
	for _, m := range d.Members {
		members[m.Group] = append(members[m.Group], m)
	}
	for _, g := range d.Groups {
		history, read := o.Runs[g.ID()]
		inDoubt := false
		if gap != nil {
			guessed := guessEnds(d, members[g], o.Groups[g.ID()])
			inDoubt = guessed || gap.unfilled[g]
		}
		switch {
		case read && g.GapTime != nil:
			applyHistory(d, g, members[g], history)
			g.GapTime = nil
		case inDoubt && g.IsFleet():
			g.GapTime = d.Stamp()
		case d.Passed(g.GapTime, historyPatience):
			g.GapTime = nil
		}
	}
}

// guessEnds ends the runs of a group's instances that have gone in a gap, and reports whether any end in the gap is a guess.
func guessEnds(d *record.Draft, members []*record.Member, seen *cloud.Group) (guessed bool) {
	var lost []*record.Member
	starts := startsOfNewcomers(members, d.Stamp())
	slices.Sort(starts)
	for _, m := range members {
		switch {
		case m.Presence == record.Missing && m.RunStart != 0 && m.RunEnd == 0:
			lost = append(lost, m)
			by := d.ReadAt.Add(-purgeDelay)
			if seen != nil && (seen.Ended() || seen.InstanceID != m.ID()) && !seen.StatusTime.IsZero() && seen.StatusTime.Before(by) {
				by = seen.StatusTime
			}
			endMissingRun(m, by)
		case m.RunEndGuessed && m.RunEnd >= d.ReadAt.Unix(): // this read found it ended, and EC2 gave no time
			lost = append(lost, m)
			if left := leftRequestAt(m, seen); left > m.RunStart {
				m.Edit().RunEnd = min(m.RunEnd, left)
			}
		case m.RunEnd != 0 && d.HasEdited(m): // its end is known, so its successor is no other's
			if i, _ := slices.BinarySearch(starts, m.RunEnd); i < len(starts) {
				starts = slices.Delete(starts, i, i+1)
			}
		}
	}
	endAtSuccessors(lost, starts)
	return len(lost) > 0
}

// leftRequestAt returns when a Spot Instance request noticed that its instance no longer ran, or else 0.
func leftRequestAt(m *record.Member, request *cloud.Group) int64 {
	if request == nil || request.StatusTime.IsZero() || request.InstanceID == m.ID() && !request.InstanceDown {
		return 0
	}
	return request.StatusTime.Unix()
}

func startsOfNewcomers(members []*record.Member, since *timestamppb.Timestamp) (starts []int64) {
	for _, m := range members {
		if m.RunStart != 0 && !m.JoinTime.AsTime().Before(since.AsTime()) {
			starts = append(starts, m.RunStart)
		}
	}
	return starts
}

// endAtSuccessors takes each lost instance to have run no longer than until the launch of one that took its place.
func endAtSuccessors(lost []*record.Member, starts []int64) {
	slices.Sort(starts)
	for _, m := range lost {
		if i, _ := slices.BinarySearch(starts, m.RunStart+1); i < len(starts) {
			m.Edit().RunEnd = min(m.RunEnd, starts[i])
			starts = slices.Delete(starts, i, i+1)
		}
	}
}

// applyHistory corrects the guessed ends of a fleet's instances, and counts those that no read has shown.
func applyHistory(d *record.Draft, g *record.Group, members []*record.Member, history map[string]cloud.Run) {
	var lost []*record.Member
	for _, m := range members {
		if end := history[m.ID()].End; m.RunEndGuessed && !end.IsZero() {
			stored := m.Edit()
			stored.RunEnd, stored.RunEndGuessed = record.LikelyEnd(stored, end.Unix()), false
		} else if m.RunEndGuessed && !m.Listed() { // it ended before the history begins
			lost = append(lost, m)
		}
	}
	// A fleet is stored once its creation is answered, so its first launches can be a little older than it.
	counted := max(g.CountedUntil, g.CreateTime.GetSeconds()-int64(record.MaxStaleness.Seconds()))
	if g.Adopted {
		counted = max(counted, g.CreateTime.GetSeconds())
	}
	starts := startsOfNewcomers(members, g.GapTime)
	for id, run := range history {
		if start, end := run.Start.Unix(), run.End.Unix(); start > counted && end > start && d.Member(id) == nil {
			kind := cost.Kind{Type: run.Type, Zone: run.Zone, Platform: run.Platform, OnDemand: g.Public.Fallback}
			d.UnseenRuns.Add(kind, start, 1)
			d.UnseenRuns.Add(kind, end, -1)
			g.CountedUntil, starts = max(g.CountedUntil, end), append(starts, start)
		}
	}
	endAtSuccessors(lost, starts)
}
