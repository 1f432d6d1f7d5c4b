package observe

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// closePatience is how long an ended fleet may go on claiming instances that no read shows.
const closePatience = time.Hour

func observeGroups(d *record.Draft, o *cloud.Observation) {
	for _, g := range d.Groups {
		switch seen := o.Groups[g.ID()]; {
		case g.Phase == record.GroupClosed:
		case seen == nil:
			g.SeeAbsent()
		case seen.Ended():
			observeEnd(d, g, seen)
		case !g.SeenEnded():
			observeOpen(d, g, seen)
		}
	}
}

func copyGroupFacts(g *record.Group, seen *cloud.Group) {
	g.Public.State, g.Public.StatusCode, g.Public.TargetCapacity = seen.StateName, seen.StatusCode, record.Total(seen.Targets)
	if g.Adopted {
		g.DefaultType = seen.DefaultType
	}
	if !g.IsFleet() {
		g.Public.TargetCapacity = 1
	}
}

func observeOpen(d *record.Draft, g *record.Group, seen *cloud.Group) {
	if g.Phase == record.GroupCancelled && d.Passed(g.CancelTime, record.CallPatience) {
		g.CancelUnanswered()
	}
	g.SeeOpen()
	copyGroupFacts(g, seen)
	g.Unanswered = slices.DeleteFunc(g.Unanswered, func(c *statepb.Change) bool { return d.Passed(c.Time, record.CallLife) })
	if seen.State == cloud.GroupActive {
		confirmChange(d, g, seen)
		confirmOvershoot(d, g, seen)
	}
	observeTrouble(d, g, seen)
}

// confirmChange notices when EC2 has carried out a create or a modify.
func confirmChange(d *record.Draft, g *record.Group, seen *cloud.Group) {
	switch change := g.Change; {
	case change.GetTime() == nil:
	case change.Creation:
		g.Change = nil
	case shows(g, seen, change):
		g.ChangeDone()
	case d.Passed(change.Time, record.CallPatience):
		g.ChangeUnanswered()
	}
}

// shows reports whether a read has all that a modify carried.
func shows(g *record.Group, seen *cloud.Group, change *statepb.Change) bool {
	return (!change.Total || hasTargets(g, seen, change.Config.Targets)) && (!change.Pools || hasPools(seen, change.Config.Overrides))
}

func hasTargets(g *record.Group, seen *cloud.Group, want *statepb.Targets) bool {
	return record.Total(seen.Targets) == record.Total(want) && (g.Public.Fallback || seen.Targets.GetOnDemand() == want.GetOnDemand())
}

// confirmOvershoot lets spotd trim a fleet that, by its own count, has a whole
// instance more than the capacity that a user has just named.
func confirmOvershoot(d *record.Draft, g *record.Group, seen *cloud.Group) {
	if !g.TrimDue || g.Change != nil || g.Resend != nil || !hasTargets(g, seen, g.Config.Targets) {
		return
	}
	heaviest := slices.Max(lists.Map(record.PoolsOf(g.Config), record.WeightOf))
	for _, m := range d.Members {
		heaviest = max(heaviest, m.Instance.Weight)
	}
	if g.TrimDue = false; seen.Fulfilled-heaviest >= float64(record.Total(seen.Targets)) {
		g.TrimTime, g.OnDemandTrimTime = d.Stamp(), d.Stamp()
	}
}

func observeEnd(d *record.Draft, g *record.Group, seen *cloud.Group) {
	// EC2 cancels a fleet that is over quota at once, and says why only in its history.
	if g.Open() && g.IsFleet() && !g.Launched && !seen.TroubleRead {
		if g.Confirmation = d.Count(g.Confirmation); !d.Confirmed(g.Confirmation) {
			return
		}
	}
	cause := record.Verdict(record.PoolsOf(g.Config), troublesOf(d, g, seen))
	failed := g.Open() && (seen.State == cloud.GroupFailed || !g.Launched && cause.GetClass() == cloud.Quota)
	if failed {
		noteFailedGroup(d, g, cmp.Or(cause, FailureOf(d, &cloud.Error{Class: cloud.Unknown, Code: seen.StatusCode, Message: g.ID() + " is " + seen.StateName})))
	}
	copyGroupFacts(g, seen)
	g.SeeEnded(failed)
}

// closeGroups finds the ended groups that can have no instance that spotd has not seen.
func closeGroups(d *record.Draft, o *cloud.Observation) {
	ended := lists.Filter(d.Groups, func(g *record.Group) bool {
		// A closed group is read no more, and a job's fleet may yet show an instance.
		owes := g.IsFleet() && g.Launches.GetAwaited() > 0 && !d.Deleting()
		return g.Phase == record.GroupEnded && !owes && o.Groups[g.ID()] != nil && o.Groups[g.ID()].Ended()
	})
	occupied := sync.OnceValue(d.Occupied)
	for _, g := range ended {
		seen := o.Groups[g.ID()]
		if g.Confirmation = d.Count(g.Confirmation); seen.Fulfilled > 0 || occupied()[g] {
			g.Confirmation = nil
		}
		// A Spot Instance request that was cancelled with no instance, or just after it lost one, may have had a launch under way.
		named := d.Member(seen.InstanceID)
		requestIsDone := !g.IsFleet() && (named != nil && !named.Gone() || g.EndReason == record.EndedByFailure || g.EndReason == record.EndedByFinish)
		if requestIsDone || seen.Empty || d.Confirmed(g.Confirmation) || d.Passed(g.EndTime, closePatience) {
			g.Phase, g.Confirmation = record.GroupClosed, nil
		}
	}
}

// findUnseenLaunches notices that a one-time fleet has launched instances that
// ended, and that EC2 forgot, before any read could show them.
func findUnseenLaunches(d *record.Draft, o *cloud.Observation) {
	if !d.Active.OneTime() || len(d.Groups) == 0 {
		return
	}
	g, outcome := d.Groups[len(d.Groups)-1], d.Progress.OneTime
	seen, target := o.Groups[g.ID()], float64(record.Total(g.Config.Targets))
	if seen == nil || !seen.Filled || outcome.LaunchedCapacity >= target || seen.Fulfilled > 0 && !d.OlderThanStaleness(g.CreateTime) {
		outcome.Unseen = nil
	} else if outcome.Unseen = d.Count(outcome.Unseen); d.Confirmed(outcome.Unseen) {
		outcome.LaunchedCapacity, outcome.Unknown, outcome.Unseen = target, true, nil
	}
}
