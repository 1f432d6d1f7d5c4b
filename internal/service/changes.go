package service

import (
	"context"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/admission"
)

func (s *Service) CreateSpotRequest(ctx context.Context, in *spotdv1.CreateSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	return changeOne(ctx, s, in, s.Admitter.Create)
}

func (s *Service) UpdateSpotRequest(ctx context.Context, in *spotdv1.UpdateSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	return changeOne(ctx, s, in, s.Admitter.Update)
}

func (s *Service) DeleteSpotRequest(ctx context.Context, in *spotdv1.DeleteSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	return changeOne(ctx, s, in, s.Admitter.Delete)
}

func (s *Service) ReleaseSpotRequest(ctx context.Context, in *spotdv1.ReleaseSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	return changeOne(ctx, s, in, s.Admitter.Release)
}

func (s *Service) UndoRollout(ctx context.Context, in *spotdv1.UndoRolloutRequest) (*spotdv1.SpotRequest, error) {
	return changeOne(ctx, s, in, s.Admitter.Undo)
}

func (s *Service) RetryRollout(ctx context.Context, in *spotdv1.RetryRolloutRequest) (*spotdv1.SpotRequest, error) {
	return changeOne(ctx, s, in, s.Admitter.Retry)
}

func (s *Service) Pause(ctx context.Context, in *spotdv1.PauseRequest) (*spotdv1.PauseResponse, error) {
	return s.Admitter.Pause(ctx, callerOf(ctx).Name, in)
}

func (s *Service) Resume(ctx context.Context, in *spotdv1.ResumeRequest) (*spotdv1.ResumeResponse, error) {
	return s.Admitter.Resume(ctx, callerOf(ctx).Name, in)
}

func (s *Service) ConfirmInstance(ctx context.Context, in *spotdv1.ConfirmInstanceRequest) (*spotdv1.Instance, error) {
	return s.Admitter.Confirm(ctx, callerOf(ctx).Name, in)
}

func (s *Service) Plan(ctx context.Context, in *spotdv1.PlanRequest) (*spotdv1.PlanResponse, error) {
	return s.Admitter.Plan(ctx, callerOf(ctx).Name, in)
}

func (s *Service) Apply(ctx context.Context, in *spotdv1.ApplyRequest) (*spotdv1.ApplyResponse, error) {
	results, err := s.Admitter.Apply(ctx, callerOf(ctx).Name, in)
	response := &spotdv1.ApplyResponse{}
	for _, result := range results {
		response.Results = append(response.Results, &spotdv1.ApplyResult{SpotRequest: s.showResult(ctx, result), Plan: result.Plan})
	}
	return response, err
}

func changeOne[In any](ctx context.Context, s *Service, in In, change func(context.Context, string, In) (admission.Result, error)) (*spotdv1.SpotRequest, error) {
	result, err := change(ctx, callerOf(ctx).Name, in)
	return s.showResult(ctx, result), err
}

func (s *Service) showResult(ctx context.Context, result admission.Result) *spotdv1.SpotRequest {
	if result.Record == nil {
		return result.Summary
	}
	return s.show(ctx, result.Record)
}
