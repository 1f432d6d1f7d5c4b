package admission

import (
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Public returns a request as anyone may see it. The caller may change only its top level.
func Public(r *state.Record) *spotdv1.SpotRequest {
	request := spec.ShallowCopy(r.Desired.Request)
	request.Spec, request.Status = spec.Redact(request.Spec), r.Progress.Status
	if request.Status == nil {
		request.Status = &spotdv1.Status{Phase: spotdv1.Status_Progressing}
		if request.Paused {
			request.Status.Phase = spotdv1.Status_Paused
		} else if request.DeleteTime != nil {
			request.Status.Phase = spotdv1.Status_Deleting
		}
	}
	return request
}

// Failure returns why a revision was rolled back, or nil.
func Failure(r *state.Record, revision *statepb.Revision) *spotdv1.Condition {
	return r.Progress.Rollout.GetFailures()[revision.Number]
}

// CurrentRevision is the number of the revision that new instances are launched from.
func CurrentRevision(r *state.Record) int64 {
	if Failure(r, r.Latest()) != nil {
		return r.Progress.Rollout.Good
	}
	return r.Latest().Number
}

// sameProgress reports whether the engine has written nothing between two versions of a record.
func sameProgress(a, b *state.Record) bool { return a != nil && b != nil && a.Progress == b.Progress }

// withDesired returns r with what users ask of another version of it.
func withDesired(r, other *state.Record) *state.Record {
	merged := *r
	merged.Desired = other.Desired
	return &merged
}

func specOf(r *state.Record) *spotdv1.Spec {
	if r == nil {
		return nil
	}
	return r.Desired.Request.Spec
}

func versionOf(r *state.Record) spec.Version {
	return spec.Version{Labels: r.Desired.Request.Labels, Spec: specOf(r), Resolved: r.Latest().Resolved}
}

// changeEvent tells of a change that a user made.
func changeEvent(r *state.Record, kind spotdv1.EventType, message string) *spotdv1.Event {
	event := r.NewEvent(kind, message)
	event.Subject = &spotdv1.Event_Request{Request: Public(r)}
	return event
}
