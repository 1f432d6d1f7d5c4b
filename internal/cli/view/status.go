package view

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
)

// PhaseStyle returns the colour that goes with a phase.
func PhaseStyle(phase spotdv1.Status_Phase) screen.Style {
	switch phase {
	case spotdv1.Status_Ready:
		return screen.Green
	case spotdv1.Status_Holding, spotdv1.Status_RolledBack:
		return screen.Red
	case spotdv1.Status_Paused, spotdv1.Status_Deleting:
		return screen.Yellow
	case spotdv1.Status_Progressing:
		return screen.Cyan
	case spotdv1.Status_Stopped:
		return screen.Faint
	}
	return screen.Normal
}

// Phase writes a request's phase in its colour.
func (v View) Phase(r *spotdv1.SpotRequest) screen.Text {
	phase := cmp.Or(r.GetStatus().GetPhase(), spotdv1.Status_Progressing)
	return v.Paint(PhaseStyle(phase), screen.Plain(phase.String()))
}

// Fraction writes ready and target capacity as "2/8".
func Fraction(s *spotdv1.Status) screen.Text {
	return screen.Format("%s/%d", Amount(s.GetReadyCapacity()), s.GetTargetCapacity())
}

// Readiness writes "2 of 8 ready", with the unit if it is not instances.
func Readiness(r *spotdv1.SpotRequest) screen.Text {
	return screen.Format("%s of %d%s ready", Amount(r.GetStatus().GetReadyCapacity()), r.GetStatus().GetTargetCapacity(), unitOf(r))
}

// Standing is [Readiness] with a job's counts and what is stopped. It leaves out "0 of 0 ready" where those say more.
func Standing(r *spotdv1.SpotRequest) screen.Text { return standing(r, "") }

func standing(r *spotdv1.SpotRequest, others screen.Text) screen.Text {
	s := r.GetStatus()
	ready := when(Job(r)+Stopped(r) == "" || s.GetTargetCapacity() > 0 || s.GetReadyCapacity() > 0, Readiness(r))
	return screen.Join("; ", screen.Join(", ", ready, others, Stopped(r)), Job(r))
}

// Job writes "5 of 8 completed, 2 interrupted, 3 left". It is empty unless the request is a job.
func Job(r *spotdv1.SpotRequest) screen.Text { return screen.Plain(client.JobSummary(r)) }

// Stopped writes "1 stopped", which counts what is still stopping. It is empty if nothing is.
func Stopped(r *spotdv1.SpotRequest) screen.Text {
	stopped := r.GetStatus().GetStoppedCapacity()
	return when(stopped > 0, Amount(stopped)+unitOf(r)+" stopped")
}

func unitOf(r *spotdv1.SpotRequest) screen.Text {
	return map[spotdv1.CapacityUnit]screen.Text{
		spotdv1.CapacityUnit_CAPACITY_UNIT_VCPU:       " vCPUs",
		spotdv1.CapacityUnit_CAPACITY_UNIT_MEMORY_MIB: " MiB",
	}[r.GetSpec().GetCapacityUnit()]
}

// behind reports whether the status speaks of an earlier generation.
func behind(r *spotdv1.SpotRequest) bool {
	return r.GetStatus().GetObservedGeneration() < r.GetGeneration()
}

// Note says in a few words what most needs saying about a request, if anything.
func Note(r *spotdv1.SpotRequest) screen.Text {
	s := r.GetStatus()
	first := slices.IndexFunc(s.GetConditions(), func(c *spotdv1.Condition) bool { return c.GetReason() != spotdv1.Reason_REASON_DRAINING })
	note := rollout(s)
	if first >= 0 {
		note = screen.Plain(s.GetConditions()[first].GetMessage())
	} else if behind(r) {
		note = "a change has just been accepted"
	}
	return screen.Join("; ", note, Draining(s))
}

// Draining writes "20 draining, until 10:41 UTC". It is empty if nothing drains.
func Draining(s *spotdv1.Status) screen.Text {
	return cmp.Or(screen.Plain(client.Condition(s, spotdv1.Reason_REASON_DRAINING).GetMessage()), drainingCapacity(s))
}

func drainingCapacity(s *spotdv1.Status) screen.Text {
	return when(s.GetDrainingCapacity() > 0, Amount(s.GetDrainingCapacity())+" draining")
}

// runningAbove writes the capacity that runs and is not draining, if there is
// more of it than some amount.
func runningAbove(s *spotdv1.Status, amount float64) screen.Text {
	staying := s.GetRunningCapacity() - s.GetDrainingCapacity()
	// Fractional weights leave a trace in the difference, which Amount rounds away.
	return when(staying > amount && Amount(staying) != Amount(amount), Amount(staying)+" running")
}

var beyondAnySpec = []spotdv1.Reason{spotdv1.Reason_REASON_UNREACHABLE, spotdv1.Reason_REASON_CREDENTIALS, spotdv1.Reason_REASON_STORAGE}

// Progress sums a request up for someone who waits on it.
func (v View) Progress(r *spotdv1.SpotRequest) screen.Text {
	s := r.GetStatus()
	amounts := standing(r, screen.Join(", ", when(s.GetRollout() == nil, runningAbove(s, s.GetReadyCapacity())), Draining(s)))
	if r.GetDeleteTime() != nil {
		amounts = cmp.Or(screen.Join(", ", runningAbove(s, 0), Draining(s)), "0 running")
	}
	var obstacle screen.Text
	// The change may well be the cure for what held up the generation before it.
	if c := client.Obstacle(s); c != nil && (!behind(r) || slices.Contains(beyondAnySpec, c.GetReason())) {
		obstacle = screen.Plain(c.GetMessage()) + around(" (", screen.Plain(c.GetCode()), ")")
	}
	if behind(r) {
		return screen.Join("; ", "accepted", obstacle)
	}
	awaited := screen.Plain(client.Condition(s, spotdv1.Reason_REASON_PROTECTED).GetMessage())
	return screen.Join("; ", screen.Join(", ", v.Phase(r), amounts), rollout(s), obstacle, awaited)
}

func rollout(s *spotdv1.Status) screen.Text {
	r := s.GetRollout()
	switch {
	case r == nil:
		return ""
	case r.GetCanary():
		return screen.Format("revision %d: waiting for the canary", s.GetRevision())
	}
	return screen.Format("revision %d: %s new ready, %s old left", s.GetRevision(), Amount(r.GetUpdatedCapacity()), Amount(r.GetOutdatedCapacity()))
}

// rollingOut tells a new revision from a replacement within one, as when a pool is removed.
func rollingOut(s *spotdv1.Status) screen.Text {
	if s.GetRollout().GetFromRevision() == s.GetRevision() {
		return "replacing instances within " + rollout(s)
	}
	return "rolling out " + rollout(s)
}

// Rollout says how far a request's rollout has come.
func (v View) Rollout(r *spotdv1.SpotRequest) []screen.Text {
	s := r.GetStatus()
	state := screen.Format("runs revision %d, with no rollout under way", s.GetRevision())
	switch from := s.GetRollout().GetFromRevision(); {
	case from != 0 && from != s.GetRevision():
		state = screen.Format("is moving from revision %d to %s", from, rollout(s))
	case s.GetRollout() != nil:
		state = "is " + rollingOut(s)
	case behind(r):
		state = "has a change that spotd has yet to act on"
	}
	headline := screen.Format("%s %s (%s, %s).", r.GetName(), state, v.Phase(r), Readiness(r))
	return append([]screen.Text{headline}, v.conditions(s).Lines()...)
}

// Zones writes the spread of instances as "a:2 b:1".
func Zones(r *spotdv1.SpotRequest) screen.Text {
	zones := r.GetStatus().GetZones()
	var parts []screen.Text
	for _, zone := range slices.Sorted(maps.Keys(zones)) {
		parts = append(parts, screen.Format("%s:%d", strings.TrimLeft(strings.TrimPrefix(zone, r.GetSpec().GetRegion()), "-"), zones[zone]))
	}
	return screen.Join(" ", parts...)
}

// Describe shows a request's identity, status and EC2 objects.
func (v View) Describe(r *spotdv1.SpotRequest) []screen.Text {
	s := r.GetStatus()
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(r.GetLabels())) {
		labels = append(labels, key+"="+r.GetLabels()[key])
	}
	var facts screen.Table
	fact := func(name, value screen.Text) {
		if value != "" {
			facts.Add(v.Paint(screen.Bold, name), value)
		}
	}
	fact("Name", screen.Plain(r.GetName()))
	fact("Labels", list(labels))
	fact("Kind", Enum(r.GetSpec().GetKind())+around(" in ", screen.Plain(r.GetSpec().GetRegion()), ""))
	fact("Phase", v.Phase(r)+around(" for ", v.age(s.GetPhaseTime()), ""))
	fact("Capacity", screen.Join(", ", Readiness(r), Amount(s.GetRunningCapacity())+" running", drainingCapacity(s), Stopped(r),
		when(s.GetOnDemandCapacity() > 0, Amount(s.GetOnDemandCapacity())+" on-demand"),
		when(s.GetFallbackCapacity() > 0, Amount(s.GetFallbackCapacity())+" as fallback")))
	fact("Job", Job(r))
	fact("Target", Target(r))
	fact("Availability", v.Availability(r.GetSpec(), s.GetUptime()))
	fact("Zones", Zones(r))
	fact("Cost", costFact(r))
	fact("Revision", screen.Format("%d", s.GetRevision()))
	fact("Rollout", rollout(s))
	fact("Generation", screen.Format("%d", r.GetGeneration())+when(behind(r), screen.Format(" (the status speaks of %d)", s.GetObservedGeneration())))
	fact("Created", v.ago(r.GetCreateTime()))
	fact("Changed", v.ago(r.GetUpdateTime()))
	fact("EC2 read", cmp.Or(v.ago(s.GetObserveTime()), "not yet"))
	return slices.Concat(facts.Lines(), v.Section("Conditions", v.conditions(s).Lines()),
		v.Section("Spares and on-demand", v.Hedges(r).Lines()), v.Section("Persistent volumes", Volumes(r).Lines()), v.Section("EC2 objects", groups(s)))
}

func groups(s *spotdv1.Status) []screen.Text {
	var table screen.Table
	for _, g := range s.GetGroups() {
		table.Add(screen.Plain(g.GetId()), cell(g.GetState()), cell(g.GetStatusCode()),
			screen.Format("target %d", g.GetTargetCapacity()), when(g.GetFallback(), "on-demand fallback"))
	}
	return table.Lines()
}

// Section puts lines under a title. It is empty if they are.
func (v View) Section(title screen.Text, lines []screen.Text) []screen.Text {
	if len(lines) == 0 {
		return nil
	}
	return append([]screen.Text{"", v.Paint(screen.Bold, title)}, screen.Indent("  ", lines)...)
}
