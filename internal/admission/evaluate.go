package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

func (b *batch) editOf(e *edit) record.Edit {
	return record.Edit{
		Labels: e.request.Labels, Spec: e.request.Spec, Resolved: e.resolved, PriceBasis: e.priceBasis,
		SetsCapacity: e.setsCapacity, SetsState: e.setsState, NewRevision: e.newRevision, Actor: b.permit.Caller.Name,
	}
}

func (b *batch) envOf(e *edit) reconcile.Env {
	env := b.env(b.now)
	env.Samples = e.samples
	return env
}

func (b *batch) revise(e *edit, r *state.Record) *state.Record {
	return record.Revise(r, b.editOf(e), b.now)
}

// evaluate works out the record, the events and the plan that a resolved edit comes to.
func (b *batch) evaluate(e *edit) {
	e.plan = &spotdv1.Plan{Name: e.name, Kind: e.request.Spec.Kind}
	switch {
	case e.adoption != nil:
		b.evaluateAdoption(e)
	case e.stored == nil:
		b.evaluateCreation(e)
	default:
		b.evaluateChange(e)
	}
	if e.plan.Action == spotdv1.Action_ACTION_NONE {
		return
	}
	if e.plan.Notes = e.notes; e.stored != nil {
		e.plan.Notes = slices.Concat(e.notes, notesOnChange(e.request.Spec, e.plan))
		e.checkRelaunch()
		e.warnOfLosses(e.events[0])
	}
	e.faults = append(e.faults, spec.CheckUnitSize(e.request.Spec, e.resolved.Pools)...)
	if e.hasCostCap() {
		e.overCap = checkCostCap(b.envOf(e), e.stored, e.after, e.prices)
		e.after = e.after.WithPricesOf(e.priceBasis)
	}
}

func (b *batch) evaluateCreation(e *edit) {
	e.after = record.Create(e.name, uuid.NewString(), b.editOf(e), b.now)
	e.events = append(e.events, changeEvent(e.after, spotdv1.EventType_EVENT_TYPE_CREATED, fmt.Sprintf("created with capacity %d", e.request.Spec.GetCapacity())))
	if e.plan.Action = spotdv1.Action_ACTION_CREATE; b.wantsPlans {
		e.plan.Changes = spec.Diff(spec.Version{}, versionOf(e.after))
		b.preview(e, reconcile.Refreshed{}, e.after)
	}
}

func (b *batch) evaluateChange(e *edit) {
	// The stored record alone says whether anything changes, so that Plan, which
	// reads EC2, and Apply, which does not, agree on reviving a cancelled request.
	e.after, e.plan.Action = b.revise(e, e.stored), spotdv1.Action_ACTION_NONE
	if e.after != e.stored {
		e.plan.Action, e.plan.Changes = spotdv1.Action_ACTION_UPDATE, spec.Diff(versionOf(e.stored), versionOf(e.after))
		message := cmp.Or(e.message, summarize(e.plan.Changes))
		if e.setsState && len(e.plan.Changes) == 0 {
			message = "asked to start"
		}
		if e.stored.Hold(b.now) != nil && e.after.Hold(b.now) == nil {
			message = strings.TrimPrefix(message+", and ended the hold", summarize(nil)+", and ")
		}
		e.events = append(e.events, changeEvent(e.after, spotdv1.EventType_EVENT_TYPE_UPDATED, message))
	}
	if !b.wantsPlans && !e.stored.MayLoseDisks() {
		return
	}
	if e.refreshed == nil {
		e.refreshed = new(reconcile.Refresh(b.envOf(e), e.stored, e.reads))
	}
	before, after := e.refreshed.Record, e.refreshed.Record
	if e.after != e.stored {
		after = &state.Record{Desired: e.after.Desired, Progress: before.Progress, Members: before.Members}
	}
	b.preview(e, *e.refreshed, after)
	e.plan.Drift = e.refreshed.Drift
}

// evaluateAdoption makes a request of what EC2 has, and lays the user's spec over that.
func (b *batch) evaluateAdoption(e *edit) {
	a := e.adoption
	created := record.Create(e.name, uuid.NewString(), record.Edit{Labels: e.request.Labels, Spec: a.spec, Resolved: a.resolved, PriceBasis: e.priceBasis, Actor: b.permit.Caller.Name}, b.now)
	created.Desired.Request.Adopt, created.Desired.Unexpressed = e.request.Adopt, a.found.Unexpressed
	adopted, events := reconcile.Adopt(b.env(b.now), created, a.found)
	e.after = b.revise(e, adopted)

	e.events = append(e.events, changeEvent(e.after, spotdv1.EventType_EVENT_TYPE_CREATED, "created by adopting "+refusal.FirstFew(e.request.Adopt)))
	for _, event := range events {
		event.Generation = e.after.Desired.Request.Generation
		e.events = append(e.events, event)
	}
	e.plan.Action, e.plan.Unexpressed = spotdv1.Action_ACTION_ADOPT, a.found.Unexpressed
	b.preview(e, reconcile.Refreshed{}, e.after)
	e.plan.Changes = spec.Diff(spec.Version{Spec: a.spec, Resolved: a.resolved}, versionOf(e.after))

	// A fleet that is short goes on filling, whoever owns it.
	impact, lacking := e.plan.Impact, reconcile.Preview(b.env(b.now), nil, adopted, nil).Impact.AddedCapacity
	launches := impact.AddedCapacity > lacking || e.request.Spec.GetCapacity() > a.spec.GetCapacity()
	ends := impact.ReplacedInstances+impact.RemovedInstances > 0 || len(impact.RetiredGroups) > 0
	if launches || ends || a.spec.Lifetime == spotdv1.Lifetime_LIFETIME_ONE_TIME {
		e.faults = differences(spec.Diff(a.dividedLike(versionOf(e.after)), versionOf(e.after)))
	}
	if ends && len(e.faults) == 0 {
		e.faults = spec.Faults{{Path: "adopt", Message: "spotd would end some of these instances, since they are beyond the target or outside the pools that EC2 has; end them first, or raise the target"}}
	}
}

func (b *batch) preview(e *edit, before reconcile.Refreshed, after *state.Record) {
	env := b.envOf(e)
	env.Region = b.regions[specOf(after).GetRegion()]
	e.forecast = before.Preview(env, after, e.prices)
	e.plan.Impact, e.plan.Warnings, e.plan.Target = e.forecast.Impact, e.forecast.Warnings, e.forecast.Target
}

// summarize puts changes into a sentence for an event.
func summarize(changes []*spotdv1.Change) string {
	switch len(changes) {
	case 0:
		return "applied again, which overrules what others changed in EC2"
	case 1:
		return fmt.Sprintf("changed %s from %s to %s", changes[0].Path, valueOf(changes[0].OldValue), valueOf(changes[0].NewValue))
	}
	return "changed " + refusal.FirstFew(lists.Map(changes, (*spotdv1.Change).GetPath))
}

func valueOf(value *string) string {
	if value == nil {
		return "(unset)"
	}
	return fmt.Sprintf("%.200s", cmp.Or(*value, `""`))
}
