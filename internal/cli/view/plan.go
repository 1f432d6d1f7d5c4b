package view

import (
	"cmp"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
)

// Plans shows what an apply would do, and counts the requests that it leaves be.
func (v View) Plans(plans []*spotdv1.Plan) []screen.Text {
	var lines []screen.Text
	count, flag := map[spotdv1.Action]int{}, discardFlag(plans)
	for _, p := range plans {
		count[p.GetAction()]++
		// The impact on an unchanged request is that of its drift or its disks, if any.
		acts := p.GetAction() != spotdv1.Action_ACTION_NONE || len(p.GetDrift()) > 0 || discards(p) != ""
		if !acts && len(p.GetWarnings()) == 0 && p.GetTarget() == nil {
			continue
		}
		lines = append(lines, v.heading(p)+screen.Format(" (%s)", groupsFate(p)))
		lines = append(lines, slices.Concat(v.changes(p), v.plannedTarget(p.GetTarget()), v.notes(p))...)
		if acts {
			lines = append(lines, slices.Concat(v.impact(p, "; apply needs "+flag), v.endsProtected(p, "; apply needs --end-protected"))...)
		}
	}
	if count[spotdv1.Action_ACTION_NONE] == len(plans) {
		return append(lines, screen.Format("No changes to %s.", Count(len(plans), "request")))
	}
	if len(plans) == 1 {
		return lines
	}
	part := func(action spotdv1.Action, words string) screen.Text {
		return when(count[action] > 0, screen.Format("%d %s", count[action], words))
	}
	return append(lines, "", screen.Join(", ",
		part(spotdv1.Action_ACTION_CREATE, "to create"), part(spotdv1.Action_ACTION_ADOPT, "to adopt"),
		part(spotdv1.Action_ACTION_UPDATE, "to change"), part(spotdv1.Action_ACTION_DELETE, "to delete"),
		part(spotdv1.Action_ACTION_NONE, "unchanged"))+".")
}

// Applied shows what an apply accepted for one request, with or without consent
// to discard its disks.
func (v View) Applied(result *spotdv1.ApplyResult, consent bool) []screen.Text {
	p := result.GetPlan()
	lines := []screen.Text{v.heading(p) + screen.Format(" %s (generation %d)", actions[p.GetAction()].done, result.GetSpotRequest().GetGeneration())}
	if p.GetAction() == spotdv1.Action_ACTION_UPDATE {
		lines = append(lines, v.changes(p)...)
	}
	if lines = append(lines, v.notes(p)...); p.GetAction() == spotdv1.Action_ACTION_NONE && discards(p) == "" {
		return lines
	}
	return slices.Concat(lines, v.impact(p, when(!consent, "; apply needs --discard-disks="+screen.Plain(p.GetName()))), v.endsProtected(p, ""))
}

// endsProtected is for a deletion, the one change that does not wait for protected instances.
func (v View) endsProtected(p *spotdv1.Plan, advice screen.Text) []screen.Text {
	n := p.GetImpact().GetProtectedInstances()
	if n == 0 || p.GetAction() != spotdv1.Action_ACTION_DELETE {
		return nil
	}
	return []screen.Text{"  " + v.Paint(screen.Red, "ends "+Count(n, "protected instance")+advice)}
}

// discardFlag returns the flag that allows what the plans do to lasting disks.
// The bare flag covers only one request, and among several only one whose change needs it.
func discardFlag(plans []*spotdv1.Plan) screen.Text {
	var names []screen.Text
	var waiting bool
	for _, p := range plans {
		if discards(p) != "" {
			names, waiting = append(names, screen.Plain(p.GetName())), waiting || !p.GetImpact().GetDiscardsDisks()
		}
	}
	return "--discard-disks" + when(len(names) > 1 || waiting && len(plans) > 1, "="+screen.Join(",", names...))
}

// discards names the instances that end although their disks were meant to last, and the persistent volumes that are deleted.
func discards(p *spotdv1.Plan) screen.Text {
	i := p.GetImpact()
	volumes := i.GetDiscardedVolumes()
	which := cmp.Or(around("", list(i.GetDiscardedInstances()), ","), when(i.GetDiscardsDisks() && len(volumes) == 0, "instances"))
	deleted := cmp.Or(when(len(volumes) == 1, "the persistent volume "+list(volumes)+" and its data"), around("the persistent volumes ", list(volumes), " and their data"))
	return screen.Join("; ", around("ends ", which, " whose disks were meant to last"), around("deletes ", deleted, ""))
}

var actions = map[spotdv1.Action]struct {
	sign, done screen.Text
	style      screen.Style
}{
	spotdv1.Action_ACTION_NONE:   {"=", "unchanged", screen.Normal},
	spotdv1.Action_ACTION_CREATE: {"+", "created", screen.Green},
	spotdv1.Action_ACTION_UPDATE: {"~", "changed", screen.Yellow},
	spotdv1.Action_ACTION_ADOPT:  {"+", "adopted", screen.Cyan},
	spotdv1.Action_ACTION_DELETE: {"-", "is being deleted", screen.Red},
}

func (v View) heading(p *spotdv1.Plan) screen.Text {
	action := actions[p.GetAction()]
	return v.Paint(action.style, action.sign+" "+screen.Plain(p.GetName()))
}

// groupsFate says which EC2 objects stay and which go.
func groupsFate(p *spotdv1.Plan) screen.Text {
	kind, impact := Enum(p.GetKind()), p.GetImpact()
	kept, retired := impact.GetKeptGroups(), impact.GetRetiredGroups()
	ids := func(groups []string) screen.Text {
		if len(groups) > 2 {
			return screen.Format("%s and %d more", groups[0], len(groups)-1)
		}
		return list(groups)
	}
	switch {
	case p.GetAction() == spotdv1.Action_ACTION_CREATE:
		return kind + ", new"
	case p.GetAction() == spotdv1.Action_ACTION_ADOPT:
		return kind + ", adopts" + around(" ", ids(kept), "")
	case p.GetAction() == spotdv1.Action_ACTION_DELETE:
		return kind + ", to be deleted" + around(", cancels ", ids(retired), "")
	case p.GetKind() == spotdv1.Kind_KIND_SPOT_INSTANCE:
		return screen.Join(", ", kind,
			when(len(kept) > 0, "keeps "+Count(len(kept), "Spot request")),
			around("cancels ", ids(retired), ""), when(impact.GetNewGroup(), "makes new Spot requests"))
	case impact.GetNewGroup():
		return kind + ", new fleet" + around(" in place of ", ids(retired), "")
	}
	return kind + around(" ", ids(kept), ", same fleet") + around(", cancels ", ids(retired), "")
}

func (v View) changes(p *spotdv1.Plan) []screen.Text {
	var table screen.Table
	for _, c := range p.GetChanges() {
		change := v.Paint(screen.Green, value(c.NewValue))
		if p.GetAction() == spotdv1.Action_ACTION_UPDATE || c.OldValue != nil {
			change = v.Paint(screen.Red, value(c.OldValue)) + " -> " + change
		}
		table.Add(screen.Plain(c.GetPath()), change)
	}
	return screen.Indent("    ", table.Lines())
}

func value(v *string) screen.Text {
	if v == nil {
		return "(unset)"
	}
	return screen.Plain(cmp.Or(*v, `""`))
}

// notes shows a plan's drift, warnings and notes.
func (v View) notes(p *spotdv1.Plan) []screen.Text {
	var lines []screen.Text
	add := func(label screen.Text, conditions []*spotdv1.Condition) {
		for _, c := range conditions {
			lines = append(lines, "  "+v.Paint(screen.Yellow, label)+screen.Join("; ", v.cause(c), screen.Plain(c.GetFix())))
		}
	}
	add("drift: ", p.GetDrift())
	add("warning: ", p.GetWarnings())
	for _, setting := range p.GetUnexpressed() {
		lines = append(lines, "  "+v.Paint(screen.Yellow, "not in the spec, so new instances may lack it: ")+screen.Plain(setting))
	}
	for _, note := range p.GetNotes() {
		lines = append(lines, "  note: "+screen.Plain(note))
	}
	return lines
}

// impact shows what happens in EC2. The advice follows the line about lasting disks.
func (v View) impact(p *spotdv1.Plan, advice screen.Text) []screen.Text {
	i := p.GetImpact()
	nothing := "launches and ends no instance" + when(discards(p) != "", " by itself")
	lines := []screen.Text{
		when(p.GetAction() != spotdv1.Action_ACTION_NONE || work(i) != "", screen.Join("; ", cmp.Or(work(i), nothing), plannedCost(i))),
		assumedPrice(i),
		when(i.GetProtectedInstances() > 0 && p.GetAction() != spotdv1.Action_ACTION_DELETE, "waits for "+Count(i.GetProtectedInstances(), "protected instance")),
		when(i.GetUncertain(), v.Paint(screen.Yellow, "the count is uncertain: more may end, depending on what EC2 launches")),
		when(i.GetKeptVolumes() > 0, "leaves "+Count(i.GetKeptVolumes(), "volume")+" behind, charged for until deleted; see spotcli strays"),
		v.Paint(screen.Red, around("", discards(p), advice)),
	}
	return screen.Indent("  ", slices.DeleteFunc(lines, func(line screen.Text) bool { return line == "" }))
}

func work(i *spotdv1.Impact) screen.Text {
	replaces := i.GetReplacedInstances() > 0
	return screen.Join(", ",
		when(i.GetAddedCapacity() > 0, "raises capacity by "+Amount(i.GetAddedCapacity())),
		when(i.GetStartedInstances() > 0, "starts "+Count(i.GetStartedInstances(), "instance")),
		when(i.GetStoppedInstances() > 0, "stops "+Count(i.GetStoppedInstances(), "instance")),
		when(i.GetRemovedInstances() > 0, "ends "+Count(i.GetRemovedInstances(), "instance")),
		when(replaces, "replaces "+Count(i.GetReplacedInstances(), "instance")),
		when(replaces && i.GetBatchInstances() > 0, screen.Format("%d at a time", i.GetBatchInstances())),
		when(replaces, "never fewer than "+Amount(i.GetLowestReadyCapacity())+" ready"))
}
