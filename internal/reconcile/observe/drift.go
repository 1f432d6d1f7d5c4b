package observe

import (
	"fmt"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// The keys of the drift that costs calls of its own to see.
const (
	volumeTagsDrift = "volume-tags"
	templateDrift   = "template"
	aliasDrift      = "alias"
)

// persistentTagsDrift is the key for the tags of persistent volumes, which every read has.
const persistentTagsDrift = "persistent-volume-tags"

// unmatchedDrift is the key for a recovered group whose fingerprint matches no spec.
const unmatchedDrift = "unmatched"

// FixedBySpotd is the fix of drift that the policy repairs.
const FixedBySpotd = "spotd puts it back by itself"

const (
	fixByRepair  = "set on_drift: repair to have spotd put it back"
	fixByEnforce = "set on_drift: enforce to have spotd replace such instances"
)

// A difference is one way in which a read departs from what spotd applied.
type difference struct {
	key string
	// first describes the first case of it, and count says how many there are.
	first string
	count int
	// fix is what the user can do, unless there are repairs.
	fix     string
	repairs []func()
	// accept, if set, makes it part of the record under any policy, after which it is no difference.
	accept func()
}

// A comparison collects the differences in one read.
type comparison struct {
	d     *record.Draft
	found []*difference
}

// add notes a case of a difference. If repairing, repair undoes it once it is confirmed.
func (c *comparison) add(key, description, fix string, repairing bool, repair func()) *difference {
	diff := lists.Find(c.found, func(diff *difference) bool { return diff.key == key })
	if diff == nil {
		diff = &difference{key: key, first: description, fix: fix}
		c.found = append(c.found, diff)
	}
	if diff.count++; repairing {
		diff.repairs = append(diff.repairs, repair)
	}
	return diff
}

// findDrift compares the read with what spotd applied. Soon after a write, a
// difference may be only a stale read, and must last to be confirmed.
func findDrift(d *record.Draft, o *cloud.Observation) {
	before := d.Progress.Drift
	if d.Progress.Drift = nil; d.Deleting() { // nothing is repaired any more, but the last calls must allow for these
		d.Progress.Drift = lists.Filter(before, func(drift *statepb.Drift) bool {
			return drift.Key == record.InstanceTagsDrift || drift.Key == record.PoolsDrift
		})
		return
	}
	c := &comparison{d: d}
	for _, g := range d.Groups {
		if seen := o.Groups[g.ID()]; seen != nil && g.Open() {
			c.compareGroup(g, seen)
			c.compareAliases(g, seen, o.AliasVersions)
		}
	}
	for _, m := range d.Members {
		if seen := o.Instances[m.ID()]; seen != nil && m.Configurable() && seen.State == stateOf(m) {
			c.compareMember(m, seen, o.VolumeTags)
		}
	}
	c.comparePersistentVolumes(o.Attachments)
	for _, missing := range o.MissingTemplates {
		c.compareTemplate(missing)
	}
	for _, old := range before {
		if isUnread(d, old, o) && !slices.ContainsFunc(c.found, func(diff *difference) bool { return diff.key == old.Key }) {
			d.Progress.Drift = append(d.Progress.Drift, old)
		}
	}

	for _, diff := range c.found {
		drift := findByKey(before, diff.key)
		if drift == nil {
			drift = &statepb.Drift{Key: diff.key}
		}
		drift.Confirmation = d.Count(drift.Confirmation)
		confirmed := d.OlderThanStaleness(d.Progress.WriteTime) || d.Confirmed(drift.Confirmation)
		if confirmed {
			confirmDrift(d, diff, drift)
		}
		if !confirmed || diff.accept == nil || d.Halted() {
			d.Progress.Drift = append(d.Progress.Drift, drift)
		}
	}
}

// isUnread reports whether a read lacks the part that would show if some drift is still there.
func isUnread(d *record.Draft, drift *statepb.Drift, o *cloud.Observation) bool {
	switch drift.Key {
	case templateDrift:
		return !o.TemplatesRead && len(templatesOf(&d.Record)) > 0
	case aliasDrift:
		return o.AliasVersions == nil && slices.ContainsFunc(d.Groups, (*record.Group).FollowsAlias)
	case volumeTagsDrift:
		return (o.VolumeTags == nil || o.VolumeTagsErr != nil) && len(taggedVolumesOf(&d.Record)) > 0
	case persistentTagsDrift:
		return o.Attachments.Err != nil
	}
	return false
}

func findByKey(list []*statepb.Drift, key string) *statepb.Drift {
	return lists.Find(list, func(drift *statepb.Drift) bool { return drift.Key == key })
}

// confirmDrift reports a difference, and acts on it as the policy says.
func confirmDrift(d *record.Draft, diff *difference, drift *statepb.Drift) {
	message := diff.first
	if diff.count > 1 {
		message += fmt.Sprintf(" (and %d more like it)", diff.count-1)
	}
	if drift.Condition == nil {
		d.Emit(spotdv1.EventType_EVENT_TYPE_DRIFT, "%s", message)
	}
	drift.Condition = &spotdv1.Condition{Reason: spotdv1.Reason_REASON_DRIFT, Message: message, Fix: diff.fix, Since: drift.Confirmation.Since}
	switch {
	case d.Halted():
		if diff.key != unmatchedDrift { // whose own fix is best made before the resume
			drift.Condition.Fix = "on_drift says what happens once the request is resumed"
		}
	case diff.accept != nil:
		diff.accept()
	case len(diff.repairs) > 0:
		drift.Condition.Fix, drift.Condition.WaitingHelps = FixedBySpotd, true
		for _, repair := range diff.repairs {
			repair()
		}
	}
}

// Unconfirmed reports whether the last read showed a difference that more reads must confirm.
func Unconfirmed(d *record.Draft) bool {
	return slices.ContainsFunc(d.Progress.Drift, func(drift *statepb.Drift) bool { return drift.Condition == nil && !d.Deleting() }) ||
		slices.ContainsFunc(d.Groups, func(g *record.Group) bool { return g.Confirmation != nil && !d.Confirmed(g.Confirmation) })
}
