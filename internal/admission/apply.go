package admission

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// CreateSpotRequest makes a request under a name that is free.
func (a *Admitter) CreateSpotRequest(ctx context.Context, in *spotdv1.CreateSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	request := in.SpotRequest
	if request == nil {
		return nil, refusal.Invalidf("spot_request", "is required")
	}
	propose := func(stored *state.Record) (proposal, error) {
		if stored != nil {
			return proposal{}, refusal.Newf(refusal.Exists, "there is already a request named %s; update it, or use another name", request.Name)
		}
		return proposal{request: request}, nil
	}
	b := &batch{Admitter: a, takeOver: in.TakeOver}
	return b.commitOne(ctx, in, mutation{"spot_request.", request.Name, propose})
}

// UpdateSpotRequest changes the fields that a mask names, or with no mask, those that are set.
func (a *Admitter) UpdateSpotRequest(ctx context.Context, in *spotdv1.UpdateSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	values, paths := in.SpotRequest, in.UpdateMask.GetPaths()
	if values.GetName() == "" {
		return nil, refusal.Invalidf("spot_request.name", "is required")
	}
	m, err := parseMask(paths, values)
	if err != nil {
		return nil, err
	}
	propose := func(stored *state.Record) (proposal, error) {
		if stored == nil {
			return proposal{}, refusal.NoSuchRequest(values.Name)
		}
		request := &spotdv1.SpotRequest{Name: values.Name, Labels: maps.Clone(stored.Desired.Request.Labels), Spec: specOf(stored)}
		if m.touches("spec") {
			request.Spec = spec.Minimal(request.Spec)
		}
		m.apply(request, values)
		// With no mask, what is sent back as it was read asks for nothing.
		p := proposal{request: request, pins: stored.Latest()}
		if len(paths) > 0 {
			p.pins, p.setsCapacity, p.setsState = m.pins(request.Spec, stored.Latest()), m.setsCapacity(), slices.Contains(paths, "spec.state")
		}
		return p, checkEtag(stored, values.Etag)
	}
	b := &batch{Admitter: a, consent: diskConsent{unnamed: in.DiscardDisks}}
	return b.commitOne(ctx, in, mutation{"spot_request.", values.Name, propose})
}

// Plan says what Apply would do, from a fresh read of EC2.
func (a *Admitter) Plan(ctx context.Context, in *spotdv1.PlanRequest) (*spotdv1.PlanResponse, error) {
	if err := refusal.CheckLength("spot_requests", len(in.SpotRequests), MaxApplyRequests); err != nil {
		return nil, err
	}
	prune, err := newPruning(in.PruneSelector, in.SpotRequests)
	if err != nil {
		return nil, err
	}
	b := &batch{Admitter: a, mutations: replacements(in.SpotRequests), pruning: prune, takeOver: in.TakeOver, wantsPlans: true}
	return b.plan(ctx)
}

// Apply creates, replaces and prunes requests, all or none.
func (a *Admitter) Apply(ctx context.Context, in *spotdv1.ApplyRequest) (*spotdv1.ApplyResponse, error) {
	if err := cmp.Or(
		refusal.CheckLength("spot_requests", len(in.SpotRequests), MaxApplyRequests),
		refusal.CheckLength("discard_disks_of", len(in.DiscardDisksOf), MaxApplyRequests),
	); err != nil {
		return nil, err
	}
	prune, err := newPruning(in.PruneSelector, in.SpotRequests)
	if err != nil {
		return nil, err
	}
	prune.endProtected = in.EndProtected
	for i, name := range in.DiscardDisksOf {
		// With pruning, it may be the name of a request that the same apply has deleted before.
		if in.PruneSelector == "" && !slices.ContainsFunc(in.SpotRequests, func(r *spotdv1.SpotRequest) bool { return r.Name == name }) {
			return nil, refusal.Invalidf(fmt.Sprintf("discard_disks_of[%d]", i), "%.80q is not one of the requests in this apply; check the names given to --discard-disks", name)
		}
	}
	b := &batch{
		Admitter: a, mutations: replacements(in.SpotRequests), pruning: prune, takeOver: in.TakeOver, wantsPlans: true,
		consent: diskConsent{in.DiscardDisks, in.DiscardDisksOf}, planEtag: in.PlanEtag,
	}
	return b.commit(ctx, in)
}

// replacements asks for each request to be as it is given.
func replacements(requests []*spotdv1.SpotRequest) []mutation {
	mutations := make([]mutation, len(requests))
	for i, request := range requests {
		mutations[i] = mutation{fmt.Sprintf("spot_requests[%d].", i), request.Name, func(stored *state.Record) (proposal, error) {
			// An alias that has moved would replace the instances, at the cost of their disks.
			if spec.KeepsDisks(specOf(stored)) && spec.KeepsDisks(request.Spec) {
				return proposal{request: request, pins: stored.Latest()}, nil
			}
			return proposal{request: request}, nil
		}}
	}
	return mutations
}
