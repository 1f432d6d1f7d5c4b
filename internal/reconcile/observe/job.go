package observe

import (
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file keeps a job's books: how each instance ended, and which launches are still to come.

const (
	// shortestMemory is a little less than how long EC2 goes on listing an instance that has ended.
	shortestMemory = 50 * time.Minute
	// watchInterval is how often a job that awaits launches stores that it is still reading.
	watchInterval = 5 * time.Minute
)

// conclude counts an instance that no longer runs, as soon as EC2 says enough of why.
func conclude(d *record.Draft, m *record.Member, seen *cloud.Instance) {
	if m.Restored && m.Live() && d.OlderThanStaleness(d.Desired.RestoreTime) {
		m.Edit().Restored = false
	}
	if !d.Active.Job() || m.Live() || m.Outcome != record.NoOutcome {
		return
	}
	cause, leaving := seen.Cause, m.Leaving()
	switch {
	case m.Spent(), cause == cloud.CauseUser && leaving.EndedBySpotd(): // once it has been told to stop its work, how it ends says nothing
		leaving.Conclude(outcomeOfRetirement(m))
	case cause == cloud.CauseInterruption || m.Threat == record.Warned || seen.Warned:
		leaving.Conclude(record.Interrupted)
	case cause == cloud.CauseUser || leaving.ShutItselfDown():
		leaving.Conclude(record.Completed)
	case cause != cloud.CauseUnknown && !m.WasReady:
		leaving.Conclude(record.Aborted)
	case seen.State == cloud.Terminated || seen.State == cloud.Stopped: // until then, the reason may yet show
		concludeUnseen(m, false)
	}
}

// concludeUnseen counts an instance whose end EC2 does not explain. Reclaimed is what its Spot request says.
func concludeUnseen(m *record.Member, reclaimed bool) {
	switch leaving := m.Leaving(); {
	case m.Outcome != record.NoOutcome:
	case m.Spent() || m.Retirement == record.Terminated:
		leaving.Conclude(outcomeOfRetirement(m))
	case m.Threat == record.Warned || reclaimed:
		leaving.Conclude(record.Interrupted)
	default:
		leaving.Conclude(record.Unknown)
	}
}

func outcomeOfRetirement(m *record.Member) statepb.Outcome {
	if m.Instance.RetireReason == spotdv1.RetireReason_RETIRE_REASON_OVERRUN {
		return record.Overrun
	}
	return record.Aborted
}

// doubtPlacedWork is for a restored job. If an instance has been lost since the backup, spotd may have run its work again before the restore.
func doubtPlacedWork(d *record.Draft) {
	for _, m := range d.Members {
		if !m.Ended() && m.Outcome == record.NoOutcome {
			m.Edit().Restored = true
		}
	}
	for _, g := range d.Groups {
		if l := g.Launches; l.GetAwaited() > 0 {
			l.Unwatched, l.Restored = true, true
		}
	}
	for _, intent := range d.Progress.Intents {
		intent.Restored = true
	}
}

// doubtUnplacedWork counts as unknown the work that has no instance, since spotd may have run it between the backup and the restore.
// That includes what an edit adds before the resume, since the edit may be one that the restore has lost.
func doubtUnplacedWork(d *record.Draft) {
	d.Progress.Job.Outcomes.Unknown += max(0, d.Active.WorkLeft(d.Progress.Job)-placedWork(d))
}

// creditRecoveredWork stops counting as unknown the work that the instances of recovered groups turn out to have.
func creditRecoveredWork(d *record.Draft) {
	o := d.Progress.Job.Outcomes
	o.Unknown = max(0, min(o.Unknown, d.Active.Spec.GetCapacity()-o.Completed-o.Overrun-placedWork(d)))
}

// placedWork counts the units of a job that have an instance, or for which one has been asked.
func placedWork(d *record.Draft) (placed int32) {
	for _, m := range d.Members {
		if !m.Ended() && m.Outcome == record.NoOutcome {
			placed++
		}
	}
	for _, g := range d.Groups {
		placed += g.Launches.GetAwaited()
	}
	for _, intent := range d.Progress.Intents {
		placed += cloud.TargetOf(cloud.Create{Intent: intent})
	}
	return placed
}

// settleLaunches stops waiting for the instances that a job's groups will never show.
// Those that are sure not to have run are asked for again, and the others are written off.
func settleLaunches(d *record.Draft, o *cloud.Observation) {
	job := d.Progress.Job
	if job == nil {
		return
	}
	live := map[*record.Group]float64{}
	for _, m := range d.Members {
		if m.Live() {
			live[m.Group]++
		}
	}
	away := job.WatchTime != nil && d.Passed(job.WatchTime, shortestMemory)
	for _, g := range d.Groups {
		if l := g.Launches; l.GetAwaited() > 0 {
			// A Spot request names its instance, for as long as EC2 lists the request.
			seen := o.Groups[g.ID()]
			l.Unwatched = l.Unwatched || away && (g.IsFleet() || seen == nil) || g.Phase == record.GroupMissing
			settleLaunchesOf(d, g, seen, live[g])
		}
	}
	if job.WatchTime != nil && len(d.Progress.Intents) == 0 && d.Passed(job.WatchTime, watchInterval) {
		job.WatchTime = d.Stamp()
	}
}

func settleLaunchesOf(d *record.Draft, g *record.Group, seen *cloud.Group, live float64) {
	l := g.Launches
	g.Launched = g.Launched || seen != nil && seen.Fulfilled > 0
	filled := seen != nil && seen.Filled && g.Open() && d.OlderThanStaleness(g.CreateTime)
	mayHaveRun := filled || l.Unwatched
	// A fleet counts an instance before any read of instances has to list it.
	allListed := seen == nil || seen.Fulfilled <= live || g.Ended() && d.OlderThanStaleness(g.EndTime)
	if noneToCome := mayHaveRun || g.SeenEnded(); !noneToCome || !allListed {
		l.Confirmation = nil
		return
	}
	// A fleet that has had room may have had an instance come and go behind stale reads.
	wait := record.LaunchSlack
	if g.IsFleet() && g.Launched {
		wait = record.MaxStaleness
	}
	l.Confirmation = d.Count(l.Confirmation)
	if sure := g.Phase == record.GroupClosed || d.Confirmed(l.Confirmation) && d.Passed(l.Confirmation.Since, wait); !sure {
		return
	}
	if mayHaveRun {
		g.WriteOffLaunches()
	} else {
		g.Launches = &statepb.Launches{}
	}
}
