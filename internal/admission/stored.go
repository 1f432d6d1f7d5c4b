package admission

import (
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/reconcile"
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

// Instances returns a request's instances that have not ended, in order of id.
func Instances(r *state.Record) []*spotdv1.Instance { return reconcile.Instances(r) }

// Failure returns why a revision was rolled back, or nil.
func Failure(r *state.Record, revision *statepb.Revision) *spotdv1.Condition {
	return r.Progress.Rollout.GetFailures()[revision.Number]
}

// CurrentRevision is the number of the revision that new instances are launched from.
func CurrentRevision(r *state.Record) int64 {
	if Failure(r, latest(r)) != nil {
		return r.Progress.Rollout.Good
	}
	return latest(r).Number
}

func isRollingOut(r *state.Record) bool { return r.Progress.Status.GetRollout() != nil }

func storedDrift(r *state.Record) []*spotdv1.Condition {
	return slices.DeleteFunc(slices.Clone(r.Progress.Status.GetConditions()), func(c *spotdv1.Condition) bool {
		return c.Reason != spotdv1.Reason_REASON_DRIFT && c.Reason != spotdv1.Reason_REASON_CANCELLED
	})
}

// keepsDisks reports whether a request's spec, or one of its groups, has disks that are meant to last.
func keepsDisks(r *state.Record) bool {
	return spec.KeepsDisks(specOf(r)) || slices.ContainsFunc(r.Progress.Groups, func(g *statepb.Group) bool { return spec.KeepsDisks(g.Shape) })
}

// mayLoseDisks is wider than keepsDisks, since a launch for an earlier revision may be under way.
func mayLoseDisks(r *state.Record) bool {
	return keepsDisks(r) || slices.ContainsFunc(r.Desired.Revisions, func(v *statepb.Revision) bool { return spec.KeepsDisks(v.Spec) })
}

// sameProgress reports whether the engine has written nothing between two versions of a record.
func sameProgress(a, b *state.Record) bool { return a != nil && b != nil && a.Progress == b.Progress }

// withDesired returns r with what users ask of another version of it.
func withDesired(r, other *state.Record) *state.Record {
	merged := *r
	merged.Desired = other.Desired
	return &merged
}

func isDeleting(r *state.Record) bool {
	return r != nil && r.Desired.Deletion != statepb.Deletion_DELETION_UNSPECIFIED
}

func specOf(r *state.Record) *spotdv1.Spec {
	if r == nil {
		return nil
	}
	return r.Desired.Request.Spec
}

func latest(r *state.Record) *statepb.Revision {
	return r.Desired.Revisions[len(r.Desired.Revisions)-1]
}

func versionOf(r *state.Record) spec.Version {
	return spec.Version{Labels: r.Desired.Request.Labels, Spec: specOf(r), Resolved: latest(r).Resolved}
}

// changeEvent tells of a change that a user made.
func changeEvent(r *state.Record, kind spotdv1.EventType, message string) *spotdv1.Event {
	event := reconcile.NewEvent(r.Desired.Request, kind, message)
	event.Subject = &spotdv1.Event_Request{Request: Public(r)}
	return event
}
