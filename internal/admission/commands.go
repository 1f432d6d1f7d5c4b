package admission

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// This file has the calls that name single instances.

// ConfirmInstance records a client's word that an instance is ready, or drained.
func (a *Admitter) ConfirmInstance(ctx context.Context, in *spotdv1.ConfirmInstanceRequest) (*spotdv1.Instance, error) {
	if in.Hook != spotdv1.Hook_HOOK_READY && in.Hook != spotdv1.Hook_HOOK_DRAIN {
		return nil, refusal.Invalidf("hook", "must be HOOK_READY or HOOK_DRAIN")
	}
	if in.InstanceId == "" {
		return nil, refusal.Invalidf("instance_id", "is required")
	}
	instances, err := a.command(ctx, "confirm", in.Name, []string{in.InstanceId}, func(env reconcile.Env, r *state.Record) (*state.Record, []*spotdv1.Event, error) {
		return reconcile.Confirm(env, r, in.InstanceId, in.Hook)
	})
	if err != nil {
		return nil, err
	}
	return instances[0], nil
}

// ProtectInstances keeps spotd from ending some instances for a time.
func (a *Admitter) ProtectInstances(ctx context.Context, in *spotdv1.ProtectInstancesRequest) (*spotdv1.ProtectInstancesResponse, error) {
	ids, err := instanceIDs(in.InstanceIds)
	if err = cmp.Or(err, checkDuration(in.Duration, time.Second)); err != nil {
		return nil, err
	}
	instances, err := a.command(ctx, "protect", in.Name, ids, func(env reconcile.Env, r *state.Record) (*state.Record, []*spotdv1.Event, error) {
		if err := checkNotDeleting(r); err != nil {
			return nil, nil, err
		}
		return reconcile.Protect(env, r, ids, env.Now.Add(in.Duration.AsDuration()))
	})
	return &spotdv1.ProtectInstancesResponse{Instances: instances}, err
}

// UnprotectInstances lifts the protection of some instances.
func (a *Admitter) UnprotectInstances(ctx context.Context, in *spotdv1.UnprotectInstancesRequest) (*spotdv1.UnprotectInstancesResponse, error) {
	ids, err := instanceIDs(in.InstanceIds)
	if err != nil {
		return nil, err
	}
	instances, err := a.command(ctx, "unprotect", in.Name, ids, func(env reconcile.Env, r *state.Record) (*state.Record, []*spotdv1.Event, error) {
		return reconcile.Unprotect(env, r, ids)
	})
	return &spotdv1.UnprotectInstancesResponse{Instances: instances}, err
}

// command stores a change to some instances that is no change to their request, and returns them as they are then.
func (a *Admitter) command(ctx context.Context, verb, name string, ids []string, change func(reconcile.Env, *state.Record) (*state.Record, []*spotdv1.Event, error)) (instances []*spotdv1.Instance, err error) {
	err = a.transact(ctx, func(tx *txn) error {
		r, err := tx.find(name)
		if err != nil {
			return err
		}
		next, events, err := change(a.env(time.Now()), r)
		if err != nil {
			return refuseCommand(verb, name, err)
		}
		if instances = lists.Map(ids, func(id string) *spotdv1.Instance { return next.Member(id).Instance }); len(events) > 0 {
			tx.put(next, events...)
		}
		return nil
	})
	return instances, err
}

// RetireInstances has some instances replaced, or lowers the capacity with them.
func (a *Admitter) RetireInstances(ctx context.Context, in *spotdv1.RetireInstancesRequest) (*spotdv1.SpotRequest, error) {
	ids, err := instanceIDs(in.InstanceIds)
	if err != nil {
		return nil, err
	}
	return a.change(ctx, in, in.Name, func(tx *txn, r *state.Record) (*state.Record, error) {
		now := time.Now()
		if err := cmp.Or(checkNotDeleting(r), checkRetirable(r, in.Shrink, now)); err != nil {
			return nil, err
		}
		marked, events, less, err := reconcile.Retire(a.env(now), r, reconcile.Retirement{Instances: ids, Shrink: in.Shrink, DiscardDisks: in.DiscardDisks})
		if err != nil || len(events) == 0 {
			return r, refuseCommand("retire", in.Name, err)
		}
		next, message := record.Shrink(marked, less, now), "retiring "+refusal.FirstFew(ids)
		if in.Shrink && !targetIsCapacity(a.env(now), r, next) {
			return nil, refusal.Newf(refusal.WrongState, "the target of %s would not follow a lower capacity just now, since scaling, a hold or someone else sets it; leave out --shrink (shrink) to have the instances replaced", in.Name)
		}
		if was, is := spec.Targets(specOf(r)), spec.Targets(specOf(next)); is.OnDemand < was.OnDemand-less.OnDemand || is.Spot < was.Spot-less.Spot {
			return nil, refusal.Newf(refusal.WrongState, "with %d less, %s would have %s, so other instances would end too; name both Spot and on-demand instances in that proportion, or scale it",
				record.Total(less), in.Name, record.DescribeTargets(is))
		}
		if changes := spec.Diff(versionOf(r), versionOf(next)); len(changes) > 0 {
			message += ", and " + summarize(changes)
		}
		for _, event := range events {
			event.Generation = next.Desired.Request.Generation
		}
		tx.put(next, append([]*spotdv1.Event{changeEvent(next, spotdv1.EventType_EVENT_TYPE_UPDATED, message)}, events...)...)
		return next, nil
	})
}

func checkRetirable(r *state.Record, shrink bool, now time.Time) error {
	s := r.InForce().Spec
	switch {
	case s.Lifetime == spotdv1.Lifetime_LIFETIME_ONE_TIME:
		return refusal.Newf(refusal.WrongState, "%s is one-time, so nothing would replace an instance and its capacity cannot change; terminate the instance in EC2, or delete the request", r.Name())
	case !shrink && s.ValidUntil != nil && !now.Before(s.ValidUntil.AsTime()):
		return refusal.Newf(refusal.WrongState, "valid_until of %s has passed, so nothing would replace an instance; pass --shrink (shrink) to end it all the same", r.Name())
	case shrink && s.CapacityUnit != specOf(r).CapacityUnit:
		return refusal.Newf(refusal.WrongState, "%s is rolled back to another capacity_unit than that of its capacity; undo the rollout first", r.Name())
	}
	return nil
}

// targetIsCapacity reports whether the spec's capacity sets a request's target, both before and after a change.
func targetIsCapacity(env reconcile.Env, before, after *state.Record) bool {
	if before.Progress.Target.GetSource() != record.FromSpec {
		return false
	}
	return specOf(after).Scaling == nil && after.Hold(env.Now) == nil || reconcile.Preview(env, before, after, nil).Target.GetSource() == record.FromSpec
}

// refuseCommand gives a failure for one instance its reason. It returns any other error as it is.
func refuseCommand(verb, name string, err error) error {
	failed, ok := errors.AsType[*reconcile.InstanceError](err)
	if !ok {
		return err
	}
	reason := refusal.WrongState
	switch {
	case errors.Is(err, reconcile.ErrNeedsConsent):
		return diskConsent{}.check("retiring "+failed.ID+" of", name)
	case errors.Is(err, reconcile.ErrNoSuchInstance):
		reason = refusal.NotFound
	}
	return refusal.Newf(reason, "cannot %s %.80q of %s: %v", verb, failed.ID, name, failed.Err)
}

// instanceIDs returns those that a call names, in order, and each once.
func instanceIDs(ids []string) ([]string, error) {
	if len(ids) == 0 {
		return nil, refusal.Invalidf("instance_ids", "is required")
	}
	if err := refusal.CheckLength("instance_ids", len(ids), MaxNamedInstances); err != nil {
		return nil, err
	}
	return lists.Distinct(ids), nil
}

// checkDuration checks how long a protection or a hold is to last.
func checkDuration(d *durationpb.Duration, least time.Duration) error {
	switch {
	case d == nil:
		return refusal.Invalidf("duration", "is required")
	case !d.IsValid() || d.AsDuration() < least || d.AsDuration() > MaxDuration:
		return refusal.Invalidf("duration", "%v is out of range; use from %v to %g days", d.AsDuration(), least, MaxDuration.Hours()/24)
	}
	return nil
}
