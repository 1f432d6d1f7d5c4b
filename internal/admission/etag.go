package admission

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file binds a call to what its caller saw, and says what has changed since.

// A premise is one of the things that a plan rests on.
type premise struct {
	edits func(*batch) []*edit
	of    func(*edit) []proto.Message
	// changed tells of a change, given that the premises before this one hold.
	changed func([]*edit) string
}

// premises has causes before their effects: another input, for one, also has other pools.
var premises = []premise{
	{givenEdits, inputOf, func([]*edit) string { return "the input is not the one that was planned" }},
	{givenEdits, identityOf, blameExistence},
	{givenEdits, storedOf, blameLastChange},
	{givenEdits, poolsOf, func([]*edit) string { return "an alias has moved, or EC2 offers other pools" }},
	{prunedEdits, identityOf, blamePruned},
	{prunedEdits, storedOf, blameLastChange},
	{prunedEdits, holdOf, func([]*edit) string { return "a request to prune was given a hold, or its hold has changed" }},
	{(*batch).all, disksOf, blameDisks},
	{prunedEdits, volumesOf, func([]*edit) string { return "a request to prune has other persistent volumes" }},
	{givenEdits, outsideOf, blameOutside},
}

func givenEdits(b *batch) []*edit  { return b.edits }
func prunedEdits(b *batch) []*edit { return b.pruned }

// A plan's etag is a digest of the prune selector and all premises, which decides, and then a little of each, which only explains.
const digestBytes, hintBytes = 12, 2

func (b *batch) etag() (string, error) {
	whole := sha256.New()
	selector := sha256.Sum256([]byte(b.pruning.text))
	whole.Write(selector[:])
	hints := slices.Clone(selector[:hintBytes])
	for _, p := range premises {
		sum, err := fingerprint(slices.Concat(lists.Map(p.edits(b), p.of)...)...)
		if err != nil {
			return "", err
		}
		whole.Write(sum)
		hints = append(hints, sum[:hintBytes]...)
	}
	return hex.EncodeToString(append(whole.Sum(nil)[:digestBytes], hints...)), nil
}

func (b *batch) checkPlanEtag() error {
	if b.planEtag == "" {
		return nil
	}
	etag, err := b.etag()
	if err != nil || etag == b.planEtag {
		return err
	}
	now, _ := hex.DecodeString(etag)
	if then, err := hex.DecodeString(b.planEtag); err == nil && len(then) == len(now) {
		differs := func(hint int) bool {
			at := digestBytes + hint*hintBytes
			return !bytes.Equal(then[at:at+hintBytes], now[at:at+hintBytes])
		}
		if differs(0) {
			return refusal.Newf(refusal.StaleEtag, "the plan was not made with the same --prune and selector (prune_selector) as this apply; give both the same, and plan again")
		}
		for i, p := range premises {
			if differs(1 + i) {
				return refusal.Newf(refusal.StaleEtag, "the plan no longer holds: %s; plan again", p.changed(p.edits(b)))
			}
		}
	}
	return refusal.Newf(refusal.StaleEtag, "%.80q is not the etag that a plan of this input has now; check that it is whole, or plan again", b.planEtag)
}

func withoutCapacity(s *spotdv1.Spec) *spotdv1.Spec {
	s = spec.ShallowCopy(s)
	s.Capacity = nil
	return s
}

// asGiven takes the capacity out of a spec if the input leaves it as it is.
func (e *edit) asGiven(s *spotdv1.Spec) *spotdv1.Spec {
	if e.omitsCapacity {
		return withoutCapacity(s)
	}
	return s
}

func inputOf(e *edit) []proto.Message {
	request := spec.ShallowCopy(e.request)
	request.Spec = e.asGiven(request.Spec)
	return []proto.Message{request}
}

func identityOf(e *edit) []proto.Message {
	identity := &spotdv1.SpotRequest{}
	if e.stored != nil {
		identity.Uid = e.stored.Desired.Request.Uid
	}
	return []proto.Message{identity}
}

func storedOf(e *edit) []proto.Message {
	if e.stored == nil {
		return nil
	}
	return []proto.Message{edited(e.stored), e.asGiven(&spotdv1.Spec{Capacity: specOf(e.stored).Capacity})}
}

// edited is the part of a record that a scale, a hold and a call about instances leave alone.
func edited(r *state.Record) *statepb.Desired {
	d := r.Desired
	return &statepb.Desired{
		Request:        &spotdv1.SpotRequest{Labels: d.Request.Labels, Spec: withoutCapacity(d.Request.Spec), Paused: d.Request.Paused},
		SpecGeneration: d.SpecGeneration, ResumeTime: d.ResumeTime, RestoreTime: d.RestoreTime,
	}
}

func holdOf(e *edit) []proto.Message {
	return []proto.Message{&statepb.Desired{Hold: e.stored.Desired.Hold}}
}

func poolsOf(e *edit) []proto.Message { return []proto.Message{e.resolved} }

func disksOf(e *edit) []proto.Message {
	return []proto.Message{&spotdv1.Impact{DiscardedInstances: discardedBy(e)}}
}

func volumesOf(e *edit) []proto.Message {
	return []proto.Message{&spotdv1.Impact{DiscardedVolumes: persistentVolumesOf(e)}}
}

func discardedBy(e *edit) []string { return lists.Distinct(e.plan.Impact.GetDiscardedInstances()) }

func outsideOf(e *edit) []proto.Message {
	if e.adoption != nil {
		return []proto.Message{e.asGiven(e.adoption.spec)}
	}
	// The same input does nothing at first, and revives a request once others have cancelled it.
	return []proto.Message{&spotdv1.Plan{Action: e.plan.Action}}
}

func namesOf(edits []*edit, keep func(*edit) bool) []string {
	return lists.Map(lists.Filter(edits, keep), func(e *edit) string { return e.name })
}

func blameExistence(edits []*edit) string {
	switch missing := namesOf(edits, func(e *edit) bool { return e.stored == nil }); len(missing) {
	case 0:
		return blameLastChange(edits)
	case len(edits):
		return "a stored request has been deleted (" + refusal.FirstFew(missing) + ")"
	default:
		return "a stored request has been created or deleted, and there is now none named " + refusal.FirstFew(missing)
	}
}

func blamePruned(edits []*edit) string {
	const orScope = " (a plan by a caller with another scope prunes other requests)"
	if len(edits) == 0 {
		return "the requests to prune have changed, and now there are none" + orScope
	}
	return "the requests to prune have changed, and are now " + refusal.FirstFew(lists.Map(edits, func(e *edit) string { return e.name })) + orScope
}

// blameLastChange needs no time for the plan: if any change came after it, the last one did.
func blameLastChange(edits []*edit) string {
	var name string
	var last *statepb.LastChange
	for _, e := range edits {
		if e.stored == nil {
			continue
		}
		d := e.stored.Desired
		changes := []*statepb.LastChange{restoreOf(d), d.LastEdit}
		if !e.omitsCapacity {
			changes = append(changes, d.LastScale)
		}
		if latest := latestOf(append([]*statepb.LastChange{last}, changes...)...); latest != last {
			name, last = e.name, latest
		}
	}
	return "the stored request " + name + " has changed" + describeChange(last)
}

func blameDisks(edits []*edit) string {
	instances := slices.Concat(lists.Map(edits, discardedBy)...)
	if len(instances) == 0 {
		return "the disks at stake have changed, and now there are none"
	}
	return "the disks at stake have changed, and are now those of " + refusal.FirstFew(instances)
}

func blameOutside(edits []*edit) string {
	if adopting := namesOf(edits, func(e *edit) bool { return e.adoption != nil }); len(adopting) > 0 {
		return "what EC2 has for adoption by " + refusal.FirstFew(adopting) + " has changed, or a request has been cancelled there"
	}
	if revived := namesOf(edits, func(e *edit) bool { return e.plan.Action == spotdv1.Action_ACTION_UPDATE && len(e.plan.Changes) == 0 }); len(revived) > 0 {
		return refusal.FirstFew(revived) + " has been cancelled outside spotd, and the apply would create it again"
	}
	return "a request that was cancelled outside spotd has been created again"
}

// checkEtag checks a request's own etag, which every generation changes.
func checkEtag(r *state.Record, etag string) error {
	if d := r.Desired; etag != "" && etag != d.Request.Etag {
		return refusal.Newf(refusal.StaleEtag, "%s has changed since the etag was read%s, and is at generation %d; read it again",
			r.Name(), describeChange(latestOf(restoreOf(d), d.LastChange)), d.Request.Generation)
	}
	return nil
}

// noteChange keeps what an event says of a change with the record that the change has just made. Before may be nil.
func noteChange(before, after *state.Record, event *spotdv1.Event) {
	d := after.Desired
	d.LastChange = &statepb.LastChange{Time: d.Request.UpdateTime, Generation: d.Request.Generation, Actor: event.Actor, Message: event.Message}
	switch {
	case before == nil || !proto.Equal(edited(before), edited(after)):
		d.LastEdit = d.LastChange
	case specOf(before).GetCapacity() != specOf(after).GetCapacity():
		d.LastScale = d.LastChange
	}
}

// restoreOf returns nil unless the record was ever restored.
func restoreOf(d *statepb.Desired) *statepb.LastChange {
	if d.RestoreTime == nil {
		return nil
	}
	return &statepb.LastChange{Time: d.RestoreTime, Message: "restored from a backup"}
}

func latestOf(changes ...*statepb.LastChange) *statepb.LastChange {
	return slices.MaxFunc(changes, func(a, b *statepb.LastChange) int {
		return cmp.Or(a.GetTime().AsTime().Compare(b.GetTime().AsTime()), cmp.Compare(a.GetGeneration(), b.GetGeneration()))
	})
}

func describeChange(c *statepb.LastChange) string {
	if c == nil {
		return ""
	}
	when := "last at " + record.Timestamp(c.Time)
	if c.Actor != "" {
		when += ", by " + c.Actor
	}
	return fmt.Sprintf(" (%s: %s)", when, c.Message)
}
