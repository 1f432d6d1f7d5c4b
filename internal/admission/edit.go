package admission

import (
	"cmp"
	"maps"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/scaling"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A mutation is what a call asks of one request.
type mutation struct {
	// prefix leads from the call's input to the request, as in "spot_requests[2].".
	prefix string
	name   string
	// propose has no effects. Stored is nil if there is no such request.
	propose func(stored *state.Record) (proposal, error)
}

// A proposal is what a mutation makes of a stored request.
type proposal struct {
	request *spotdv1.SpotRequest
	// pins is the revision whose aliases keep their meaning, as far as the request still has them. It may be nil.
	pins         *statepb.Revision
	setsCapacity bool
	setsState    bool
	newRevision  bool
	// message is that of the event, in place of one that lists the changes.
	message string
}

// An edit is a mutation on its way from the input to the store.
type edit struct {
	mutation

	// From draft. The request is canonical by then, with its region and capacity.
	proposal
	stored *state.Record
	// omitsCapacity is set if the proposal had none, so that the request's is not the user's word.
	omitsCapacity bool
	// pinned is the request's spec with the aliases of pins written out.
	pinned *spotdv1.Spec
	faults spec.Faults

	// From the look-up, unless the stored one still holds.
	resolved *statepb.Resolved
	// tolerated are the faults that the look-up found and the request has already.
	tolerated spec.Faults
	notes     []string
	adoption  *adoption
	reads     []*cloud.Observation
	prices    *reconcile.Prices
	// priceBasis is set only with a cost cap.
	priceBasis *statepb.PriceBasis
	// overCap is a fault of the kind that ceilings are, and so apart from the others.
	overCap spec.Faults
	// samples are read only for a plan.
	samples scaling.Samples
	// refreshed is stored, as the reads show it.
	refreshed *reconcile.Refreshed

	// From evaluate. After is the stored record itself if nothing changes.
	after  *state.Record
	events []*spotdv1.Event
	plan   *spotdv1.Plan
	// forecast is set if the edit has been previewed.
	forecast reconcile.Forecast
}

func (e *edit) region() string { return e.request.Spec.GetRegion() }

// size measures a drafted edit. Its plan can also list all that it removes from the stored request.
func (e *edit) size() spec.Size {
	if len(e.faults) > 0 {
		return 0
	}
	if e.stored == nil || e.request.Spec == specOf(e.stored) {
		return spec.ExpandedSize(e.request)
	}
	return max(spec.ExpandedSize(e.request), spec.ExpandedSize(e.stored.Desired.Request))
}

// draft works out the request that a mutation asks for, with all that can be known without AWS.
func (b *batch) draft(m mutation, stored *state.Record) (*edit, error) {
	p, err := b.proposeInScope(m, stored)
	if err = cmp.Or(err, checkNotDeleting(stored)); err != nil {
		return nil, err
	}
	e := &edit{mutation: m, proposal: p, stored: stored}
	given, previous := p.request, specOf(stored)
	e.request = &spotdv1.SpotRequest{Name: given.Name, Labels: given.Labels, Adopt: lists.Distinct(given.Adopt)}
	e.request.ProtoReflect().SetUnknown(given.ProtoReflect().GetUnknown())
	e.omitsCapacity = given.Spec != nil && given.Spec.Capacity == nil
	if stored == nil && len(given.Adopt) > 0 {
		e.adoption = &adoption{keepsCapacity: e.omitsCapacity}
	}
	e.request.Spec = spec.Complete(given.Spec, previous, b.Account.DefaultRegion())
	if stored == nil && e.adoption == nil {
		e.faults = spec.CheckKind(given.Spec)
	}
	if e.faults = append(e.faults, spec.Validate(e.request, previous, b.now)...); len(e.faults) > 0 {
		return e, nil
	}
	if e.faults = b.checkSources(e.request.Spec, previous); len(e.faults) > 0 {
		return e, nil
	}

	if previous.GetLifetime() == spotdv1.Lifetime_LIFETIME_ONE_TIME {
		e.pins = stored.Latest()
	}
	pins := &statepb.Resolved{ImageAliases: e.pins.GetResolved().GetImageAliases()}
	if proto.Equal(e.request.Spec.LaunchTemplate, e.pins.GetSpec().GetLaunchTemplate()) {
		pins.Blueprints = e.pins.GetResolved().GetBlueprints()
	}
	e.pinned = spec.Pinned(e.request.Spec, pins)
	// A template may fix an address, which allows only one instance. A scale does not wait for AWS to say so.
	outgrowsOne := b.wantsPlans && e.pinned.LaunchTemplate != nil && spec.MostCapacity(previous) <= 1 && spec.MostCapacity(e.pinned) > 1
	if stored != nil && !e.newRevision && !outgrowsOne && spec.ResolveAlike(e.pinned, spec.Pinned(previous, stored.Latest().Resolved)) {
		e.setResolved(stored.Latest().Resolved)
	}
	return e, nil
}

// redraft is draft for the same mutation on a newer record. Mostly only its
// progress is newer, and only an undo or a retry looks at that.
func (b *batch) redraft(e *edit, current *state.Record) (*edit, error) {
	if e.stored == nil || current == nil || current.Desired != e.stored.Desired || e.newRevision {
		return b.draft(e.mutation, current)
	}
	return &edit{mutation: e.mutation, proposal: e.proposal, stored: current, omitsCapacity: e.omitsCapacity, pinned: e.pinned, resolved: e.resolved, tolerated: e.tolerated, notes: e.notes}, nil
}

// setResolved takes the pools of the pinned spec, and notes the aliases that were pinned in it.
func (e *edit) setResolved(resolved *statepb.Resolved) {
	e.resolved = resolved
	kept := e.pins.GetResolved().GetImageAliases()
	if len(kept)+len(resolved.ImageAliases) == 0 {
		return
	}
	aliases := map[string]string{}
	for _, image := range spec.NeedsOf(e.request.Spec).Images {
		if id := cmp.Or(kept[image], resolved.ImageAliases[image]); id != "" {
			aliases[image] = id
		}
	}
	if !maps.Equal(aliases, resolved.ImageAliases) {
		e.resolved = &statepb.Resolved{Blueprints: resolved.Blueprints, Pools: resolved.Pools, ImageAliases: aliases}
	}
}

// locate returns a fault with a path that leads from the call's input.
func (e *edit) locate(f spec.Fault) spec.Fault {
	return spec.Fault{Path: e.prefix + f.Path, Message: f.Message}
}
