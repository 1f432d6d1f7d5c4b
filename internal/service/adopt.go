package service

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/google/uuid"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/inspect"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

func (s *Service) Inspect(ctx context.Context, in *spotdv1.InspectRequest) (*spotdv1.InspectResponse, error) {
	if err := withinLimit("ids", len(in.Ids), spec.MaxAdopt); err != nil {
		return nil, err
	}
	region, err := s.region(ctx, in.Region)
	if err != nil {
		return nil, err
	}
	found, err := s.inspector.Inspect(ctx, region.Name(), in.Ids)
	if why := unadoptable(err); why != nil && why.Class == cloud.NotFound {
		return nil, refusef(notFound, "%v", why)
	} else if why != nil {
		return nil, invalidf("ids", "%v", why)
	} else if err != nil {
		return nil, err
	}
	response := &spotdv1.InspectResponse{
		Spec:         spec.Minimal(spec.Canonical(found.Spec)),
		Unexpressed:  found.Unexpressed,
		OwnerRequest: found.Request,
		Foreign:      found.Owner != "" && found.Owner != s.store.ID(),
	}
	for _, i := range found.Instances {
		response.Instances = append(response.Instances, &spotdv1.Instance{
			Id: i.ID, Group: i.Group, State: string(i.State), StateReason: i.StateReason, LaunchTime: timestamppb.New(i.LaunchTime),
			Zone: i.Zone, Subnet: i.Subnet, Type: i.Type, Image: i.Image, OnDemand: i.OnDemand,
			PrivateIp: i.PrivateIP, PublicIp: i.PublicIP, Ipv6Addresses: i.IPv6,
		})
	}
	return response, nil
}

// unadoptable returns an inspection's error if the ids are to blame for it, and not AWS.
func unadoptable(err error) *cloud.Error {
	if e, ok := errors.AsType[*cloud.Error](err); ok && (e.Class == cloud.NotFound || e.Class == cloud.Refused) {
		return e
	}
	return nil
}

// An adoption is what an edit takes over.
type adoption struct {
	// keepsCapacity is set if the user gave none, which means EC2's.
	keepsCapacity bool

	found *cloud.Inspection
	// spec is found's in canonical form, and resolved has its pools.
	spec     *spotdv1.Spec
	resolved *statepb.Resolved
}

func (e *edit) inspect(ctx context.Context, inspector *inspect.Inspector) error {
	found, err := inspector.Inspect(ctx, e.region(), e.request.Adopt)
	if why := unadoptable(err); why != nil {
		e.faults = append(e.faults, spec.Fault{Path: "adopt", Message: why.Error()})
		return nil
	} else if err != nil {
		return err
	}
	e.adoption.found, e.adoption.spec = found, spec.Canonical(found.Spec)
	if e.adoption.spec.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE {
		e.adoption.spellLike(e.request.Spec)
	}
	if e.adoption.keepsCapacity {
		e.request.Spec.Capacity = found.Spec.Capacity
	}
	return nil
}

// spellLike settles in the user's favour what a Spot Instance request cannot tell:
// EC2 fills in its defaults, so a choice and the lack of one read back alike.
func (a *adoption) spellLike(wants *spotdv1.Spec) {
	has, launch := a.spec, wants.GetLaunch()
	if len(has.Pools)+len(wants.Pools) > 0 || has.Launch == nil || launch == nil {
		return
	}
	if wants.MaxPrice == nil {
		has.MaxPrice = nil
	}
	if len(wants.Zones) == 0 {
		has.Zones = nil
	}
	sameGroups := !slices.ContainsFunc(a.found.Instances, func(i *cloud.Instance) bool { return !slices.Equal(i.SecurityGroups, launch.SecurityGroups) })
	if len(has.Launch.SecurityGroups) == 0 && len(a.found.Instances) > 0 && sameGroups {
		has.Launch.SecurityGroups = launch.SecurityGroups
	}
	spell := func(has **bool, wants *bool, ec2Default bool) {
		if *has == nil && wants != nil && *wants == ec2Default {
			*has = wants
		}
	}
	spell(&has.Launch.Monitoring, launch.Monitoring, false)
	spell(&has.Launch.EbsOptimized, launch.EbsOptimized, false)
	spell(&has.Launch.SourceDestCheck, launch.SourceDestCheck, true)
	if has.Launch.Tenancy == spotdv1.Tenancy_TENANCY_UNSPECIFIED && launch.Tenancy == spotdv1.Tenancy_TENANCY_DEFAULT {
		has.Launch.Tenancy = launch.Tenancy
	}
}

func (a *adoption) resolve(catalog *spec.Catalog) (faults spec.Faults) {
	a.resolved, faults = spec.Resolve(a.spec, catalog)
	for i, f := range faults {
		faults[i] = spec.Fault{Path: "adopt", Message: fmt.Sprintf("what EC2 has cannot be adopted, because of its %s: %s", strings.TrimPrefix(f.Path, "spec."), f.Message)}
	}
	return faults
}

// judgeAdoption makes a request of what EC2 has, and lays the user's spec over that.
func (b *batch) judgeAdoption(e *edit) {
	a := e.adoption
	created := reconcile.Create(e.name, uuid.NewString(), reconcile.Edit{Labels: e.request.Labels, Spec: a.spec, Resolved: a.resolved, Actor: b.actor}, b.now)
	created.Desired.Request.Adopt = e.request.Adopt
	adopted, events := reconcile.Adopt(b.owner, created, a.found, b.now)
	e.after = b.revise(e, adopted)

	e.events = append(e.events, changeEvent(e.after, spotdv1.EventType_EVENT_TYPE_CREATED, "created by adopting "+firstFew(e.request.Adopt)))
	for _, event := range events {
		event.Generation = e.after.Desired.Request.Generation
		e.events = append(e.events, event)
	}
	e.plan.Action, e.plan.Impact = spotdv1.Action_ACTION_ADOPT, b.preview(e, nil, e.after)
	e.plan.Changes = spec.Diff(spec.Version{Spec: a.spec, Resolved: a.resolved}, versionOf(e.after))

	// A fleet that is short goes on filling, whoever owns it.
	impact, lacking := e.plan.Impact, b.preview(e, nil, adopted).AddedCapacity
	launches := impact.AddedCapacity > lacking || e.request.Spec.GetCapacity() > a.spec.GetCapacity()
	ends := impact.ReplacedInstances+impact.RemovedInstances > 0 || len(impact.RetiredGroups) > 0
	if launches || ends || a.spec.Lifetime == spotdv1.Lifetime_LIFETIME_ONE_TIME {
		e.faults = differences(e.plan.Changes)
	}
	if ends && len(e.faults) == 0 {
		e.faults = spec.Faults{{Path: "adopt", Message: "spotd would end some of these instances, since they are beyond the target or outside the pools that EC2 has; end them first, or raise the target"}}
	}
}

// differences has a fault for each change that would reach instances or groups.
func differences(changes []*spotdv1.Change) (faults spec.Faults) {
	for _, c := range changes {
		if top, _, _ := strings.Cut(c.Path, "."); c.Effect != spotdv1.Effect_EFFECT_LOCAL && top != "tags" && top != "volume_tags" {
			faults = append(faults, spec.Fault{Path: "spec." + c.Path, Message: fmt.Sprintf(
				"EC2 has %s and the spec has %s, but adoption launches and ends nothing; adopt it as it is, then change it", valueOf(c.OldValue), valueOf(c.NewValue))})
		}
	}
	return faults
}

// checkOwners refuses to adopt what another request, or another spotd, has.
func (b *batch) checkOwners(records iter.Seq[*state.Record]) error {
	if !slices.ContainsFunc(b.edits, func(e *edit) bool { return e.adoption != nil }) {
		return nil
	}
	owners := owners{}
	owners.add(records)
	var faults spec.Faults
	for _, e := range b.edits {
		if e.adoption == nil {
			continue
		}
		refuse := func(format string, args ...any) {
			faults = append(faults, e.located(spec.Fault{Path: "adopt", Message: fmt.Sprintf(format, args...)})...)
		}
		found := e.adoption.found
		for _, g := range found.Groups {
			if owner := owners.of(g.ID, g.Tags[cloud.TagIntent]); owner != "" {
				refuse("%s belongs to the request %s; release that one first", g.ID, owner)
			}
			owners[g.ID] = e.name
		}
		if found.Owner != "" && found.Owner != b.owner && !b.takeOver {
			refuse("%s belongs to request %q of another spotd (%q); release it there, or pass --take-over (take_over) if that spotd is gone",
				firstFew(e.request.Adopt), found.Request, found.Owner)
		}
	}
	return refuseFaults(owned, faults)
}
