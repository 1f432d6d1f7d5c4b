package admission

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// MaxPruned is the most requests that one Apply or Plan may prune.
const MaxPruned = 2000

// pruneDeletion is how a pruned request is deleted.
const pruneDeletion = statepb.Deletion_DELETION_TERMINATE

// A pruning chooses the stored requests that a call deletes because its input lacks them. The zero pruning chooses none.
type pruning struct {
	text     string
	selector spec.Selector
	given    map[string]bool
	// meetsInput is set if the selector matches a request of the input.
	meetsInput   bool
	endProtected bool
}

func newPruning(selector string, requests []*spotdv1.SpotRequest) (p pruning, err error) {
	if selector == "" {
		return p, nil
	}
	p = pruning{text: strings.Join(strings.Fields(selector), ""), given: map[string]bool{}}
	switch p.selector, err = spec.ParseSelector(selector); {
	case err != nil:
		return p, refusal.Invalidf("prune_selector", "%v", err)
	case p.text == "":
		return p, refusal.Invalidf("prune_selector", "is blank, which would match every request; give labels, such as team=ci")
	case len(requests) == 0:
		return p, refusal.Invalidf("spot_requests", "is empty, so pruning would delete every request that meets %s; if you mean that, delete them by name", p.text)
	}
	for _, r := range requests {
		p.given[r.Name], p.meetsInput = true, p.meetsInput || p.selector.Matches(r.Labels)
	}
	return p, nil
}

// choose returns the records to delete, among those that the caller may change. One that is being deleted or released already is left to that.
func (p pruning) choose(records iter.Seq[*state.Record], permit access.Permit) (chosen []*state.Record, _ error) {
	if p.text == "" {
		return nil, nil
	}
	for r := range records {
		if labels := labelsOf(r); !p.given[r.Name()] && !r.Deleting() && p.selector.Matches(labels) && permit.Allows(labels) {
			chosen = append(chosen, r)
		}
	}
	switch {
	case len(chosen) > 0 && !p.meetsInput:
		// That is what one environment's files look like beside another's selector.
		return nil, refusal.Newf(refusal.Invalid, "no request of the input meets %s, so pruning would delete all that do (%s); check the selector and the input's labels, or delete them by name",
			p.text, refusal.FirstFew(lists.Map(chosen, (*state.Record).Name)))
	case len(chosen) > MaxPruned:
		return nil, refusal.Newf(refusal.Limit, "pruning would delete %d requests, and the limit for one call is %d; use a narrower selector, or delete some by name", len(chosen), MaxPruned)
	}
	return chosen, nil
}

// choosePruned brings b.pruned up to date with the records, and keeps the work done on those that have not changed.
func (b *batch) choosePruned(records iter.Seq[*state.Record]) error {
	chosen, err := b.pruning.choose(records, b.permit)
	earlier := make(map[string]*edit, len(b.pruned))
	for _, e := range b.pruned {
		earlier[e.name] = e
	}
	b.pruned = lists.Map(chosen, func(r *state.Record) *edit {
		old := earlier[r.Name()]
		if old != nil && old.stored == r {
			return old
		}
		e := &edit{mutation: mutation{name: r.Name()}, proposal: proposal{request: r.Desired.Request}, stored: r}
		if old != nil && old.stored.Progress == r.Progress {
			e.reads = old.reads
		}
		return e
	})
	return err
}

// evaluatePruned works out each deletion that has no plan yet.
func (b *batch) evaluatePruned() {
	for _, e := range lists.Filter(b.pruned, func(e *edit) bool { return e.plan == nil }) {
		if e.refreshed == nil {
			e.refreshed = new(reconcile.Refresh(b.env(b.now), e.stored, e.reads))
		}
		impact := impactOfDeleting(b.env(b.now), *e.refreshed, pruneDeletion)
		// A preview leaves out those that a rollout or a scale-in is ending already, but whoever agrees to a deletion answers for them all.
		impact.RemovedInstances = int32(len(e.refreshed.Record.Instances())) //nolint:gosec // a count of instances
		e.plan = &spotdv1.Plan{Name: e.name, Kind: specOf(e.stored).Kind, Action: spotdv1.Action_ACTION_DELETE, Impact: impact}
		// Consent to lose an instance's disks also deletes the persistent volumes, so the plan shows them as lost whenever that consent is needed.
		b.setDeletion(e, impact.DiscardsDisks)
	}
}

// setDeletion gives a pruned request its record and its event, and the parts of its plan that turn on consent.
func (b *batch) setDeletion(e *edit, discardDisks bool) {
	e.after, e.plan.Notes = record.Delete(e.stored, pruneDeletion, discardDisks, b.now), nil
	note := func(format string, args ...any) { e.plan.Notes = append(e.plan.Notes, fmt.Sprintf(format, args...)) }
	if was := e.stored.Desired; e.stored.Halted() {
		// A delete names its request, and so overrules a pause. A selector does not.
		e.after.Desired.Request.Paused, e.after.Desired.ResumeTime = was.Request.Paused, was.ResumeTime
		note("it is paused, so nothing ends until it is resumed")
	}
	e.events = []*spotdv1.Event{changeEvent(e.after, spotdv1.EventType_EVENT_TYPE_DELETING, deletions[pruneDeletion]+", since an apply that prunes "+b.pruning.text+" lacks it")}

	impact, protected, persistent := e.plan.Impact, e.stored.ProtectedInstances(b.now), persistentVolumesOf(e)
	if impact.ProtectedInstances = int32(len(protected)); len(protected) > 0 { //nolint:gosec // a count of instances
		note("protected now: %s", refusal.FirstFew(protected))
	}
	kept := slices.Concat(lists.Map(e.refreshed.Record.Instances(), (*spotdv1.Instance).GetKeptVolumes)...)
	if kept = lists.Distinct(append(kept, persistent...)); discardDisks {
		impact.DiscardedVolumes, kept = persistent, lists.Filter(kept, func(id string) bool { return !slices.Contains(persistent, id) })
	} else if len(persistent) > 0 {
		note("its persistent volumes (%s) are kept for the next request of this name, unless the apply has --discard-disks=%s", refusal.FirstFew(persistent), e.name)
	}
	impact.KeptVolumes = int32(len(kept)) //nolint:gosec // a count of volumes
}

func persistentVolumesOf(e *edit) (ids []string) {
	for _, slot := range e.refreshed.Record.Progress.Storage.GetSlots() {
		ids = append(ids, lists.Map(slot.Volumes, (*statepb.Volume).GetId)...)
	}
	return lists.Distinct(lists.Filter(ids, func(id string) bool { return id != "" }))
}

// checkPrunedProtection refuses to end protected instances without the caller's leave.
func (b *batch) checkPrunedProtection() error {
	if b.pruning.endProtected {
		return nil
	}
	return checkUnprotected(b.now, lists.Map(b.pruned, func(e *edit) *state.Record { return e.stored })...)
}

// afterPruning yields the records with the pruned ones as they will be.
func (b *batch) afterPruning(records iter.Seq[*state.Record]) iter.Seq[*state.Record] {
	after := make(map[string]*state.Record, len(b.pruned))
	for _, e := range b.pruned {
		after[e.name] = e.after
	}
	return func(yield func(*state.Record) bool) {
		for r := range records {
			if !yield(cmp.Or(after[r.Name()], r)) {
				return
			}
		}
	}
}

// storedRecords takes a snapshot only if it is ranged over, which most calls never do.
func (b *batch) storedRecords(yield func(*state.Record) bool) {
	records, _ := b.Store.Snapshot()
	slices.Values(records)(yield)
}

// all returns the edits of the input, and then those that prune.
func (b *batch) all() []*edit { return slices.Concat(b.edits, b.pruned) }
