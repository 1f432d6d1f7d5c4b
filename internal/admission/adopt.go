package admission

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/inventory"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// An adoption is what an edit takes over.
type adoption struct {
	// keepsCapacity is set if the user gave none, which means EC2's.
	keepsCapacity bool
	// dividedByTags is set if tags had a part in how the inspection divided the pools.
	dividedByTags bool

	found *cloud.Inspection
	// spec is found's in canonical form, and resolved has its pools.
	spec     *spotdv1.Spec
	resolved *statepb.Resolved
}

// inspect reads what the edit adopts, and validates its spec against that.
func (e *edit) inspect(ctx context.Context, inspector inventory.Inspector, now time.Time) error {
	inspect := inspector.Inspect
	if e.request.Spec.LaunchTemplate == nil {
		inspect = inspector.InspectInline
	}
	found, err := inspect(ctx, e.region(), e.request.Adopt)
	if why := inventory.Unadoptable(err); why != nil {
		e.faults = append(e.faults, spec.Fault{Path: "adopt", Message: why.Error()})
		return nil
	} else if err != nil {
		return err
	}
	e.adoption.leaveAddedTags(found, e.request.Spec)
	e.adoption.found, e.adoption.spec = found, spec.Canonical(found.Spec)
	if e.adoption.keepsCapacity {
		e.request.Spec.Capacity, e.pinned.Capacity = found.Spec.Capacity, found.Spec.Capacity
	}
	// A schedule may be why the instances are stopped, and a state would overrule it for good.
	if s := e.request.Spec; s.State == spotdv1.State_STATE_UNSPECIFIED && s.Scaling == nil && spec.CanSleep(s) {
		s.State, e.pinned.State = found.Spec.State, found.Spec.State
	}
	faults, tolerated := spec.ValidateAdopted(e.request.Spec, e.adoption.spec, now)
	e.faults, e.notes = slices.Concat(faults, e.checkAttachedVolumes()), slices.Concat(found.Notes, lists.Map(tolerated, noteOf))
	return nil
}

// checkAttachedVolumes refuses an adoption after which a replacement would get a blank volume, or none, for one that is attached now.
func (e *edit) checkAttachedVolumes() (faults spec.Faults) {
	found, wanted := e.adoption.found, spec.PersistentVolumes(e.request.Spec)
	for _, i := range found.Instances {
		for _, v := range i.Volumes {
			request, persistent := found.VolumeRequests[v.ID]
			switch listed := volumeAt(wanted, v.Device) != nil; {
			case persistent && request != e.name:
				faults = append(faults, spec.Faultf("name", "%s is a persistent volume of the request %q, and is found by that name; adopt under it, or change the volume's tag %s", v.ID, request, cloud.TagRequest))
			case persistent && !listed:
				faults = append(faults, spec.Faultf("spec.launch.volumes", "%s has the persistent volume %s at %s, and the spec lacks it; adopt it as it is, then change it", i.ID, v.ID, v.Device))
			case listed && !persistent:
				faults = append(faults, spec.Faultf("spec.launch.volumes", "%s has %s at %s, which spotd did not create and would not move; give the persistent volume another device", i.ID, v.ID, v.Device))
			}
		}
	}
	return faults
}

// leaveAddedTags takes out of an inspection the added tags that the user's spec does not mention, so that they are not removed.
func (a *adoption) leaveAddedTags(found *cloud.Inspection, wants *spotdv1.Spec) {
	a.dividedByTags = spec.HasPoolTags(found.Spec)
	mentioned := lists.Merge(spec.TagSets(wants)...)
	for _, key := range found.AddedTags {
		if _, ok := mentioned[key]; !ok {
			for _, tags := range spec.TagSets(found.Spec) {
				delete(tags, key)
			}
			found.Unexpressed = append(found.Unexpressed, fmt.Sprintf("tag %q, which stays on the instances and volumes that have it", key))
		}
	}
}

// resolveAdoption resolves what EC2 has, and then the user's spec, which may share its faults.
func (e *edit) resolveAdoption(catalog *spec.Catalog, now time.Time) {
	a := e.adoption
	var notes []string
	a.spec, notes = spellLike(a.spec, e.request.Spec, a.found, catalog, now)
	has := spec.Resolve(a.spec, catalog, nil)
	a.resolved, e.notes = has.Resolved, append(e.notes, notes...)
	e.accept(spec.Resolve(e.pinned, catalog, has.Resolved), has.Faults)
	a.countLike(e.request.Spec, catalog)
	if len(e.faults) == 0 && !spec.HasPoolTags(a.spec) && !spec.HasPoolTags(e.request.Spec) { // No change of a tag is hidden by this.
		a.spec = a.dividedLike(spec.Version{Spec: e.request.Spec, Resolved: e.resolved}).Spec
	}
}

// dividedLike returns what EC2 has, with the user's entries of pools if only tags divide the same pools otherwise.
func (a *adoption) dividedLike(user spec.Version) spec.Version {
	wants := user.Spec
	if !a.dividedByTags && !spec.HasPoolTags(wants) || !spec.LaunchAlike(a.resolved, user.Resolved) {
		return spec.Version{Spec: a.spec, Resolved: a.resolved}
	}
	has := spec.ShallowCopy(a.spec)
	has.Pools, has.InstanceTypes, has.InstanceRequirements = wants.Pools, wants.InstanceTypes, wants.InstanceRequirements
	has.Subnets, has.Zones, has.MaxPrice, has.Launch = wants.Subnets, wants.Zones, wants.MaxPrice, wants.Launch
	return spec.Version{Spec: has, Resolved: a.resolved}
}

// differences has a fault for each change that would reach instances or groups.
func differences(changes []*spotdv1.Change) (faults spec.Faults) {
	for _, c := range changes {
		if c.Effect != spotdv1.Effect_EFFECT_LOCAL && !spec.IsTagChange(c) {
			faults = append(faults, spec.Faultf("spec."+c.Path,
				"EC2 has %s and the spec has %s, but adoption launches and ends nothing; adopt it as it is, then change it", valueOf(c.OldValue), valueOf(c.NewValue)))
		}
	}
	return faults
}

// warnOfLosses names what adoption could not put in the spec, if the change makes EC2 launch from the spec.
// It is in the event too, since a scale shows no plan.
func (e *edit) warnOfLosses(event *spotdv1.Event) {
	was, now := e.stored.Desired, e.after.Desired
	before, after := was.Request.Spec, now.Request.Spec
	fromSpec := was.LaunchGeneration != now.LaunchGeneration || !spec.MayFallBack(before) && spec.MayFallBack(after) ||
		after.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE && spec.MostCapacity(after) > spec.MostCapacity(before) || e.plan.Impact.GetNewGroup()
	if fromSpec && len(was.Unexpressed) > 0 && slices.ContainsFunc(e.stored.Progress.Groups, (*statepb.Group).GetAdopted) {
		e.plan.Unexpressed = was.Unexpressed
		event.Message += "; new instances may lack what adoption could not put in the spec: " + refusal.FirstFew(was.Unexpressed)
	}
}

// adoptedIDs returns the ids that the user gave or, once they have been read, those of the groups that they stand for.
func (e *edit) adoptedIDs() []string {
	if e.adoption.found == nil {
		return e.request.Adopt
	}
	return lists.Map(e.adoption.found.Groups, func(g *cloud.Group) string { return g.ID })
}

// checkAdoptedOnce refuses a call in which two requests adopt the same object. Only a read shows that an instance and a Spot Instance request are one.
func (b *batch) checkAdoptedOnce() error {
	adopters := map[string]string{}
	for _, e := range b.edits {
		if e.adoption == nil || len(e.faults) > 0 {
			continue
		}
		for _, id := range e.adoptedIDs() {
			if other, taken := adopters[id]; taken {
				return refusal.ForFaults(refusal.Owned, e.locate(spec.Faultf("adopt", "%s belongs to the request %s, which adopts it in this call too; keep it in one of them", id, other)))
			}
			adopters[id] = e.name
		}
	}
	return nil
}

// checkOwners refuses to adopt what another request, or another spotd, has.
func (b *batch) checkOwners(records iter.Seq[*state.Record]) error {
	if !slices.ContainsFunc(b.edits, func(e *edit) bool { return e.adoption != nil }) {
		return nil
	}
	owners := inventory.OwnersOf(records)
	var faults spec.Faults
	for _, e := range b.edits {
		if e.adoption == nil {
			continue
		}
		refuse := func(format string, args ...any) {
			faults = append(faults, e.locate(spec.Faultf("adopt", format, args...)))
		}
		found := e.adoption.found
		for _, g := range found.Groups {
			if owner := owners.Of(g.ID, g.Tags[cloud.TagIntent]); owner != "" {
				refuse("%s belongs to the request %s; release that one first", g.ID, owner)
			}
		}
		if found.Owner != "" && found.Owner != b.Store.ID() && !b.takeOver {
			refuse("%s belongs to request %q of another spotd (%q); release it there, or pass --take-over (take_over) if that spotd is gone",
				refusal.FirstFew(e.request.Adopt), found.Request, found.Owner)
		}
	}
	return refusal.ForFaults(refusal.Owned, faults...)
}

// checkOrphans refuses to create a request again while what it had before a restore still runs.
func (b *batch) checkOrphans(ctx context.Context) error {
	return b.eachRegion(func(e *edit) bool { return e.stored == nil && e.adoption == nil }, func(region string, edits []*edit) error {
		orphans, err := b.Inventory.Orphans(ctx, region, lists.Map(edits, func(e *edit) string { return e.name }))
		for _, e := range edits {
			switch id := orphans[e.name]; {
			case id == "":
			case !b.permit.Caller.HasEverywhere(access.Viewer):
				e.faults = append(e.faults, spec.Faultf("name",
					"something still runs for an earlier %s that the state has lost; use another name, or have an admin with no selector adopt or remove its strays", e.name))
			default:
				e.faults = append(e.faults, spec.Faultf("name",
					"%s still runs for an earlier %s that the state has lost, so this would launch it twice; list its strays under adopt, or remove them", id, e.name))
			}
		}
		return err
	})
}
