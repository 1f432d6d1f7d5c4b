package service

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// watched returns a request for a snapshot. It has no condition that the log
// does not know of, since no event would take it back.
func (s *Service) watched(r *state.Record) *spotdv1.SpotRequest {
	request := admission.Public(r)
	request.Status = spec.ShallowCopy(request.Status)
	request.Status.Uptime = r.Uptime(time.Now())
	if observed, _ := s.Live(r.Name()); !observed.IsZero() {
		request.Status.ObserveTime = timestamppb.New(observed)
	}
	return request
}

// Show returns a request for a reply to the caller.
func (s *Service) Show(ctx context.Context, r *state.Record) *spotdv1.SpotRequest {
	request := s.watched(r)
	if callerOf(ctx).Has(access.Admin, request.Labels) {
		request.Spec = r.Desired.Request.Spec
	}
	if _, storage := s.Live(r.Name()); storage != nil {
		status := request.Status
		status.Conditions = slices.Concat([]*spotdv1.Condition{storage}, status.Conditions)
		if status.Phase != spotdv1.Status_Holding {
			status.Phase, status.PhaseTime = spotdv1.Status_Holding, storage.Since
		}
	}
	return request
}

func (s *Service) ListRevisions(ctx context.Context, in *spotdv1.ListRevisionsRequest) (*spotdv1.ListRevisionsResponse, error) {
	r, err := s.record(ctx, in.Name)
	if err != nil {
		return nil, err
	}
	instances := r.Instances()
	response := &spotdv1.ListRevisionsResponse{}
	for i, revision := range r.Desired.Revisions {
		var before spec.Version
		if i > 0 {
			// Capacity, tags and policies are no part of a revision.
			previous := r.Desired.Revisions[i-1]
			before = spec.Version{Spec: spec.WithRevision(revision.Spec, previous.Spec), Resolved: previous.Resolved}
		}
		shown := &spotdv1.Revision{
			Number: revision.Number, CreateTime: revision.CreateTime, Actor: revision.Actor,
			Changes: spec.Diff(before, spec.Version{Spec: revision.Spec, Resolved: revision.Resolved}),
			Current: revision == r.InForce(),
			Failure: r.Failure(revision).GetMessage(),
		}
		for _, blueprint := range revision.Resolved.Blueprints {
			if blueprint.Launch != nil {
				shown.Images = append(shown.Images, blueprint.Launch.GetImage())
			}
		}
		for _, instance := range instances {
			if instance.Revision != revision.Number {
				continue
			}
			shown.Instances++
			// Only its instances tell the image of a user's own template.
			if revision.Spec.LaunchTemplate != nil {
				shown.Images = append(shown.Images, instance.Image)
			}
		}
		shown.Images = lists.Distinct(shown.Images)
		response.Revisions = append(response.Revisions, shown)
	}
	return response, nil
}
