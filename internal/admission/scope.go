package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/inventory"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// This file keeps a call to the requests that its permit allows. A record is checked
// as the committing transaction has it, so a change of its labels cannot come in between.

func labelsOf(r *state.Record) map[string]string { return r.Desired.Request.Labels }

// checkStored refuses a record that a call may not act on. One that the caller does not see is refused like one that is not there.
func checkStored(permit access.Permit, name string, r *state.Record) error {
	if r == nil || !permit.Caller.Sees(labelsOf(r)) {
		return refusal.NoSuchRequest(name)
	}
	return permit.Check(labelsOf(r), "the request "+name)
}

// find returns the record that a call names, if the call may act on it.
func (tx *txn) find(name string) (*state.Record, error) {
	r := tx.Get(name)
	if err := checkStored(tx.permit, name, r); err != nil {
		return nil, err
	}
	return r, nil
}

// allowed yields the records that the call may act on.
func (tx *txn) allowed(yield func(*state.Record) bool) {
	for r := range tx.All() {
		if tx.permit.Allows(labelsOf(r)) && !yield(r) {
			return
		}
	}
}

// proposeInScope asks a mutation for its proposal. The call must be allowed the request both as it is and as it would be.
// The mutation never gets a record that the caller does not see, so that all that can be learnt of one is that its name is taken.
func (b *batch) proposeInScope(m mutation, stored *state.Record) (proposal, error) {
	hidden := stored != nil && !b.permit.Caller.Sees(labelsOf(stored))
	if hidden {
		stored = nil
	} else if stored != nil {
		if err := checkStored(b.permit, m.name, stored); err != nil {
			return proposal{}, err
		}
	}
	p, err := m.propose(stored)
	if err != nil {
		return proposal{}, err
	}
	if err := b.permit.Check(p.request.Labels, fmt.Sprintf("the labels that %.80q would have", m.name)); err != nil {
		return proposal{}, err
	}
	if stored == nil && len(p.request.Adopt) > 0 {
		if err := b.permit.CheckAll("adopting, since what runs in EC2 has no labels,"); err != nil {
			return proposal{}, err
		}
	}
	if hidden {
		return proposal{}, refusal.Newf(refusal.Exists, "the name %s is taken by a request outside your scope; use another name", m.name)
	}
	return p, nil
}

// checkLeftVolumes keeps a scoped call from taking up persistent volumes. A request finds them by its name
// alone, so they may be those of a deleted request that had any labels.
func (b *batch) checkLeftVolumes(ctx context.Context) error {
	if b.permit.AllowsAll() {
		return nil
	}
	return b.eachRegion((*edit).addsPersistentVolume, func(region string, edits []*edit) error {
		queries := lists.Map(edits, func(e *edit) cloud.Query { return cloud.Query{VolumesOf: e.name} })
		for i, observed := range b.Account.Region(region).Read(ctx, queries) {
			if err := cmp.Or(observed.Err, observed.Attachments.Err); err != nil {
				return err
			}
			if e := edits[i]; e.wouldTakeUp(observed.Attachments.Volumes) {
				e.faults = append(e.faults, spec.Faultf("name", "%s would take up the persistent volumes that an earlier request of that name left; "+
					"use another name, or have an admin with no selector apply it", e.name))
			}
		}
		return nil
	})
}

func (e *edit) addsPersistentVolume() bool {
	return slices.ContainsFunc(spec.PersistentVolumes(e.request.Spec), func(v *spotdv1.Volume) bool { return e.addsPersistentDevice(v.GetDevice()) })
}

func (e *edit) addsPersistentDevice(device string) bool {
	return volumeAt(spec.PersistentVolumes(e.request.Spec), device) != nil && volumeAt(spec.PersistentVolumes(specOf(e.stored)), device) == nil
}

// wouldTakeUp reports whether the edit gives its request any of the volumes that carry its name.
func (e *edit) wouldTakeUp(volumes map[string]*cloud.VolumeDetails) bool {
	var own inventory.Owners
	if e.stored != nil {
		own = inventory.OwnersOf(slices.Values([]*state.Record{e.stored}))
	}
	for id, v := range volumes {
		if _, device, ok := record.ParseVolumeTag(v.Tags[cloud.TagVolume]); ok && own[id] == "" && v.State != record.VolumeLost && e.addsPersistentDevice(device) {
			return true
		}
	}
	return false
}

// checkBorrowing gives a fault to each edit that starts to use something of a request that the call may not act on:
// a target group or a load balancer, whose traffic it would get, or spotd's launch template, which has the user data.
func (b *batch) checkBorrowing(records iter.Seq[*state.Record]) {
	if b.permit.AllowsAll() {
		return
	}
	adding := lists.Filter(b.edits, func(e *edit) bool { return len(e.addedUses()) > 0 })
	if len(adding) == 0 {
		return
	}
	others := map[use]bool{}
	for r := range records {
		if !b.permit.Allows(labelsOf(r)) {
			others[use{templateField, r.Progress.TemplateId}] = true
			for _, u := range trafficUses(specOf(r)) {
				others[u] = true
			}
		}
	}
	for _, e := range adding {
		for _, u := range e.addedUses() {
			if others[u] {
				e.faults = append(e.faults, spec.Faultf(u.field, "%s is used by a request outside your scope; use another, or have an admin with no selector apply this", u.id))
			}
		}
	}
}

// A use is an object in AWS, with the field of a spec that names it.
type use struct{ field, id string }

const templateField = "spec.launch_template"

func trafficUses(s *spotdv1.Spec) []use {
	return slices.Concat(
		lists.Map(s.GetFleet().GetTargetGroups(), func(arn string) use { return use{"spec.fleet.target_groups", arn} }),
		lists.Map(s.GetFleet().GetLoadBalancers(), func(name string) use { return use{"spec.fleet.load_balancers", name + " in " + s.GetRegion()} }),
	)
}

func usesOf(v spec.Version) []use {
	uses := trafficUses(v.Spec)
	// All blueprints have the same template.
	if blueprints := v.Resolved.GetBlueprints(); len(blueprints) > 0 && blueprints[0].Template != nil {
		uses = append(uses, use{templateField, blueprints[0].Template.Id})
	}
	return uses
}

func (e *edit) addedUses() []use {
	var had []use
	if e.stored != nil {
		had = usesOf(versionOf(e.stored))
	}
	return lists.Filter(usesOf(spec.Version{Spec: e.request.Spec, Resolved: e.resolved}), func(u use) bool { return !slices.Contains(had, u) })
}

// withoutTotals takes the sums out of a refusal by a ceiling for all requests, unless the caller sees all that they count.
// A ceiling for one request has faults, and says nothing of the others.
func withoutTotals(permit access.Permit, err error) error {
	if r, ok := errors.AsType[*refusal.Error](err); !ok || len(r.Faults) > 0 || permit.Caller.HasEverywhere(access.Viewer) {
		return err
	}
	return refusal.Newf(refusal.Limit, "all requests together, with those outside your scope, would pass one of the daemon's ceilings; ask for less, or have the ceiling raised")
}
