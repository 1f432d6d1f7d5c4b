package admission

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// HoldTarget holds a request's target at a capacity for a time, or ends such a hold.
func (a *Admitter) HoldTarget(ctx context.Context, in *spotdv1.HoldTargetRequest) (*spotdv1.SpotRequest, error) {
	if err := checkDuration(in.Duration, 0); err != nil {
		return nil, err
	}
	return a.change(ctx, in, in.Name, func(tx *txn, r *state.Record) (*state.Record, error) {
		if err := checkNotDeleting(r); err != nil {
			return nil, err
		}
		var hold *statepb.Hold
		now, message := time.Now(), "ended the hold"
		if duration := in.Duration.AsDuration(); duration > 0 {
			if err := checkHold(r, in.Capacity); err != nil {
				return nil, err
			}
			hold = &statepb.Hold{Capacity: in.GetCapacity(), Unit: r.InForce().Spec.CapacityUnit, EndTime: timestamppb.New(now.Add(duration))}
			hold.Sleeps = spec.CanSleep(r.InForce().Spec)
			message = fmt.Sprintf("scaled to %d until %s", hold.Capacity, record.Timestamp(hold.EndTime))
		}
		next := record.SetHold(r, hold, now)
		if next == r {
			return r, nil
		}
		held := &edit{mutation: mutation{name: in.Name}, stored: r, after: next, overCap: checkCostCap(a.env(now), r, next, nil)}
		if err := a.Ceilings.check([]*edit{held}, tx.All(), &a.total); err != nil {
			return nil, withoutTotals(tx.permit, err)
		}
		tx.put(next, changeEvent(next, spotdv1.EventType_EVENT_TYPE_UPDATED, message))
		return next, nil
	})
}

// checkHold refuses a capacity that the spec itself could not have.
func checkHold(r *state.Record, capacity *int32) error {
	revision := r.InForce()
	switch {
	case capacity == nil:
		return refusal.Invalidf("capacity", "is required")
	case specOf(r).State == spotdv1.State_STATE_STOPPED:
		return refusal.Newf(refusal.WrongState, "%s is stopped, which overrules a hold; start it first", r.Name())
	case !spec.MayHold(revision.Spec):
		return refusal.Newf(refusal.WrongState, "%s is one-time, a job, or a fleet whose disks are meant to last, so its target cannot fall by itself when the time is up; scale it without a time", r.Name())
	}
	faults := spec.CheckHold(spec.WithRevision(specOf(r), revision.Spec), revision.Resolved, *capacity)
	return refusal.ForFaults(refusal.Invalid, faults...)
}
