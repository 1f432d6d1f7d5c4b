package admission

import (
	"slices"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
)

// maxListedBytes keeps a list of names within the header that an error travels in.
const maxListedBytes = 2 << 10

// diskConsent is a caller's leave to end instances whose disks were meant to last.
type diskConsent struct {
	// unnamed is for whichever request loses disks, if only one does.
	unnamed bool
	named   []string
}

// check is the one place that asks whether the caller has consented. It takes
// the names of all the requests that would lose disks by the call.
func (c diskConsent) check(doing string, losing ...string) error {
	const harm = "would lose disks that were meant to last: persistent volumes, or those of instances whose interruption_behavior is stop or hibernate"
	switch allNamed := !slices.ContainsFunc(losing, func(name string) bool { return !slices.Contains(c.named, name) }); {
	case allNamed, c.unnamed && len(losing) == 1:
		return nil
	case len(losing) == 1:
		return refusal.Newf(refusal.DisksAtRisk, "%s %s %s; pass --discard-disks (discard_disks) to allow that", doing, losing[0], harm)
	}
	list := strings.Join(losing, ",")
	if len(list) > maxListedBytes {
		list = list[:strings.LastIndex(list[:maxListedBytes], ",")] + ",… with the others that plan shows"
	}
	return refusal.Newf(refusal.DisksAtRisk, "%s %s %s; to allow that, name each of these requests in discard_disks_of: --discard-disks=%s",
		doing, refusal.FirstFew(losing), harm, list)
}

// storeConsent refuses edits that need a consent and lack it, and gives each record the consent that goes with its plan.
func (b *batch) storeConsent() error {
	var needing, waiting []string
	all := b.all()
	for _, e := range all {
		if e.plan.Impact.GetDiscardsDisks() {
			needing = append(needing, e.name)
		} else if len(e.plan.Impact.GetDiscardedInstances())+len(e.plan.Impact.GetDiscardedVolumes()) > 0 {
			waiting = append(waiting, e.name)
		}
	}
	// Instances that wait for consent hold up no other change, and a flag that may be meant for another request does not reach them.
	if len(needing) == 0 && b.consent.unnamed && len(all) == 1 {
		needing = waiting
	}
	if err := b.consent.check("this change to", needing...); err != nil {
		return err
	}
	for _, e := range b.pruned {
		// Persistent volumes that need not go are deleted only by name, since the bare flag may be meant for another request.
		if slices.Contains(b.consent.named, e.name) {
			b.setDeletion(e, true)
		}
	}
	for _, e := range b.edits {
		if e.stored == nil || e.forecast.Impact == nil {
			continue
		}
		consent := e.forecast.ConsentWithoutFlag
		if slices.Contains(needing, e.name) || slices.Contains(b.consent.named, e.name) {
			consent = e.forecast.ConsentWithFlag
		} else {
			e.plan.Impact.DiscardedInstances, e.plan.Impact.DiscardedVolumes = nil, nil
		}
		if e.after = record.WithConsent(e.stored, e.after, consent, b.now); e.after != e.stored && len(e.events) == 0 {
			e.plan.Action = spotdv1.Action_ACTION_UPDATE
			e.events = append(e.events, changeEvent(e.after, spotdv1.EventType_EVENT_TYPE_UPDATED, "agreed to lose the disks of "+refusal.FirstFew(slices.Concat(e.plan.Impact.DiscardedInstances, e.plan.Impact.DiscardedVolumes))))
		}
	}
	return nil
}
