// Package status tells users where a request stands: its phase, its counts, and
// conditions that say what is wrong and what to do. It is output only. No
// decision reads what it writes.
package status

import (
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/record"
)

// A View is what a status is worked out from.
type View struct {
	Draft *record.Draft
	Goal  goal.Goal
	Plan  capacity.Result
	// Busy is set if the goal needs any call to EC2.
	Busy bool
}

// Of returns the status, and whether EC2 is expected to have news soon.
func Of(v View) (status *spotdv1.Status, changing bool) {
	status = count(v)
	status.Hedges, status.Outlook = hedges(v, status), outlook(v)
	still, awaited := isStill(v, status), awaitedInstances(v)
	settled := still && len(awaited) == 0 && !v.Draft.Deleting() && !v.Goal.Replacing() && !goal.AwaitsSamples(v.Draft) && !goal.AwaitsVolumes(v.Draft) && !slices.Contains(v.Plan.Fates, capacity.Wait)
	status.Conditions = conditions(v, status, settled)
	status.Phase = phase(v, status, settled)
	idle := v.Draft.Halted() || status.Phase == spotdv1.Status_Finished && !slices.Contains(v.Plan.Fates, capacity.Leave)
	// A protection can last for hours, and a client ends it, not EC2.
	idle = idle || still && len(awaited) > 0 && status.ReadyCapacity == status.RunningCapacity && !v.Plan.Launches(capacity.Spot) && !v.Plan.Launches(capacity.OnDemand)
	return status, !settled && !idle
}

// count adds up what EC2 has shown.
func count(v View) *spotdv1.Status {
	d := v.Draft
	s := &spotdv1.Status{ObservedGeneration: d.Request.Generation, TargetCapacity: record.Total(v.Goal.Target), Revision: d.Active.Revision}
	s.TargetSource, s.TargetReason = d.Progress.Target.Source, d.Progress.Target.Reason
	s.Job, s.Volumes = proto.CloneOf(d.Progress.Job.GetOutcomes()), volumesOf(d)
	s.HourlyCost, s.HourlyOnDemandCost = hourlyCosts(d)
	occupied := map[*record.Group]bool{}
	add := func(sum *float64, amount float64, counts bool) {
		if counts {
			*sum = capacity.Tidy(*sum + amount)
		}
	}
	for _, m := range d.Members {
		i := m.Instance
		add(&s.StoppedCapacity, i.Weight, m.Listed() && !m.Live() && !m.Gone())
		if occupied[m.Group] = occupied[m.Group] || !m.Gone(); !m.Live() || i.LaunchTime == nil {
			continue
		}
		add(&s.RunningCapacity, i.Weight, true)
		add(&s.ReadyCapacity, i.Weight, m.Ready())
		add(&s.DrainingCapacity, i.Weight, m.Draining() || m.Asleep && !m.Ready())
		add(&s.OnDemandCapacity, i.Weight, i.OnDemand)
		add(&s.FallbackCapacity, i.Weight, m.Group.Public.Fallback)
		add(&s.HourlySpotCost, i.HourlySpotPrice, !i.OnDemand)
		if s.Zones == nil {
			s.Zones = map[string]int32{}
		}
		s.Zones[i.Zone]++
	}
	for _, g := range d.Groups {
		if !g.Ended() || occupied[g] || v.Goal.Keeps(g) {
			s.Groups = append(s.Groups, proto.CloneOf(g.Public))
		}
	}

	rollout := &spotdv1.RolloutStatus{FromRevision: d.Progress.Rollout.Good, Canary: v.Goal.Canary}
	for i, u := range v.Plan.Units {
		exists := u.Health > capacity.Empty || u.Health == capacity.Asleep
		add(&rollout.UpdatedCapacity, u.Weight, u.Version == capacity.Current && u.Health >= capacity.AtRisk && v.Plan.Fates[i] == capacity.Stay)
		add(&rollout.OutdatedCapacity, u.Weight, u.Version != capacity.Current && exists)
	}
	if d.Active.RolledBack != nil {
		rollout.FromRevision = d.Latest().Number
	}
	if d.InRollout() || d.Active.RolledBack != nil && !d.Deleting() && v.Goal.Replacing() {
		s.Rollout = rollout
	}
	return s
}

// isStill reports whether the target is ready, and no call or retirement is under way.
func isStill(v View, s *spotdv1.Status) bool {
	d := v.Draft
	if v.Busy || d.Halted() && len(d.Progress.Intents) > 0 || slices.ContainsFunc(d.Members, isFallingAsleep) {
		return false
	}
	if !capacity.Covers(s.ReadyCapacity, v.Plan.Target()) && (!hasLaunchedAll(d) || s.ReadyCapacity < s.RunningCapacity) {
		return false
	}
	moving := func(u *capacity.Unit, fate capacity.Fate) bool {
		return (fate == capacity.Leave || u.Stage != capacity.Staying || u.Health == capacity.Outgoing) && u.Health != capacity.ShuttingDown
	}
	resizing := func(f capacity.Fleet) bool { return !d.Active.OneTime() && f.Sent != v.Plan.Targets[f.ID] }
	return v.Plan.Count(moving) == 0 && !slices.ContainsFunc(v.Plan.Fleets, resizing) && !slices.ContainsFunc(d.Groups, func(g *record.Group) bool {
		return !g.Ended() && (g.Phase != record.GroupOpen || g.Change != nil || g.Resend != nil || g.TrimDue)
	})
}

// hasLaunchedAll reports whether a one-time request has launched all that it ever will.
func hasLaunchedAll(d *record.Draft) bool {
	return d.Active.OneTime() && len(d.Groups) > 0 && (capacity.Covers(d.Progress.OneTime.LaunchedCapacity, float64(record.Total(d.Progress.Target.Value))) ||
		!slices.ContainsFunc(d.Groups, func(g *record.Group) bool {
			return g.Phase != record.GroupClosed && g.Phase != record.GroupMissing || g.EndReason == record.EndedByFailure
		}))
}

// hasRunItsCourse reports whether a one-time request has nothing left, and will launch nothing more.
func hasRunItsCourse(d *record.Draft) bool {
	return hasLaunchedAll(d) && !slices.ContainsFunc(d.Members, func(m *record.Member) bool { return !m.Gone() && m.Presence != record.Vanished })
}

func phase(v View, s *spotdv1.Status, settled bool) spotdv1.Status_Phase {
	d := v.Draft
	switch {
	case d.Request.Paused:
		return spotdv1.Status_Paused
	case d.Deleting():
		return spotdv1.Status_Deleting
	case d.HasSecondDaemon():
		return spotdv1.Status_Holding
	case d.Active.Job() && isJobOver(v), !d.Active.Job() && d.Expired(), hasRunItsCourse(d):
		return spotdv1.Status_Finished
	case settled && isStopped(v, s):
		return spotdv1.Status_Stopped
	case d.Active.RolledBack != nil:
		return spotdv1.Status_RolledBack
	case len(s.Conditions) > 0 && s.Conditions[0].Blocking:
		return spotdv1.Status_Holding
	case settled:
		return spotdv1.Status_Ready
	}
	return spotdv1.Status_Progressing
}

func number(amount float64) string { return strconv.FormatFloat(capacity.Tidy(amount), 'f', -1, 64) }

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
