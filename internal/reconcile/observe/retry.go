package observe

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// quickRetries is how often a call that missed only some of its ids is repeated without backing off far.
const quickRetries = 30

func backoffFor(class cloud.Class) record.Backoff {
	switch class {
	case cloud.Unavailable, cloud.NotFound, cloud.Busy:
		return record.Backoff{First: 250 * time.Millisecond, Longest: 15 * time.Second}
	case cloud.BadRole, cloud.Permission, cloud.Credentials:
		return record.Backoff{First: 2 * time.Second, Longest: time.Minute}
	case cloud.NoServiceRole:
		return record.Backoff{First: time.Minute, Longest: 5 * time.Minute}
	case cloud.NoCapacity, cloud.PriceTooLow, cloud.PriceCap, cloud.Quota:
		return record.Backoff{First: 10 * time.Second, Longest: 2 * time.Minute}
	}
	return record.Backoff{First: 5 * time.Minute, Longest: 30 * time.Minute}
}

// resetRetries has failed calls tried again at once after an edit of the spec.
// A failure that comes back keeps its age, so no edit puts off a deadline.
func resetRetries(d *record.Draft) {
	for _, r := range d.Progress.Retries {
		if r.SpecGeneration != d.Desired.SpecGeneration {
			r.SpecGeneration, r.Attempts, r.RetryTime, r.RefusedTarget = d.Desired.SpecGeneration, 0, nil, 0
		}
	}
}

// applyOutcomes records outcomes. Where calls of one sort went both ways, the failure counts, once.
func applyOutcomes(d *record.Draft, outcomes []cloud.Outcome) {
	failed := map[cloud.Key]bool{}
	for _, o := range outcomes {
		applyOutcome(d, o)
		if o.Err.GetClass() == cloud.Withheld && !o.Err.Ambiguous {
			continue // nothing was sent, and the next read decides afresh
		}
		d.Progress.WriteTime = d.Stamp()
		switch key := o.Action.Key(); {
		case failed[key]:
		case o.Err == nil:
			done := d.Retry(key.Operation, key.Subject)
			d.Progress.Retries = slices.DeleteFunc(d.Progress.Retries, func(r *statepb.Retry) bool { return r == done })
		case o.Err.Class != cloud.Withheld:
			failed[key] = true
			r := noteFailure(d, key, o.Err, backoffFor(o.Err.Class))
			if r.RefusedTarget = 0; o.Err.Class == cloud.Refused || o.Err.Class == cloud.Quota {
				r.RefusedTarget = cloud.TargetOf(o.Action)
			}
		}
	}
}

func noteFailure(d *record.Draft, key cloud.Key, err *cloud.Error, wait record.Backoff) *statepb.Retry {
	r := d.Retry(key.Operation, key.Subject)
	if r == nil {
		r = &statepb.Retry{Operation: key.Operation, Subject: key.Subject, SpecGeneration: d.Desired.SpecGeneration}
		d.Progress.Retries = append(d.Progress.Retries, r)
	}
	if r.Attempts++; len(err.Unknown) > 0 && r.Attempts <= quickRetries {
		wait.Longest = time.Second // other ids will come to share the call, and must not wait for these
	}
	r.RetryTime, r.Idle = timestamppb.New(d.Now.Add(wait.After(r.Attempts))), cloud.IsOptional(key.Operation)

	old, failure := r.Failure, failureOf(d, err)
	if err.Class == cloud.NotFound && old != nil {
		if err.Code == "" {
			return r // only a look that found nothing: the refusal before it says more
		}
		// What EC2 has not found for this long is not merely new.
		if err.Code == old.Code && (old.Class == cloud.Refused || d.Passed(old.Since, record.MaxStaleness)) {
			failure.Class = cloud.Refused
		}
	}
	if !record.IsTransient(failure) && !r.Idle && (r.Attempts == 1 || failure.Code != old.GetCode() || failure.Class != old.GetClass()) {
		d.Emit(spotdv1.EventType_EVENT_TYPE_CALL_FAILED, "%v", err)
	}
	r.Failure = record.Continue(old, failure)
	return r
}

// noteFailedGroup makes a create that EC2 accepted and then gave up on count as refused.
func noteFailedGroup(d *record.Draft, g *record.Group, seen *cloud.Group) {
	err := seen.Trouble
	if err == nil {
		err = &cloud.Error{Class: cloud.Refused, Code: seen.StatusCode, Message: g.ID() + " is " + seen.StateName}
	}
	key := cloud.Key{Operation: cloud.OpCreate}
	if g.Public.Fallback {
		key.Operation = cloud.OpCreateFallback
	}
	wait := max(backoffFor(err.Class).First, time.Minute)
	noteFailure(d, key, err, record.Backoff{First: wait, Longest: wait}).RefusedTarget = record.Total(g.Config.Targets)
	if rollout := d.Progress.Rollout; d.OnTrial() && g.Revision == d.Active.Revision { // each new create clears the retry
		rollout.Refusal = record.Continue(rollout.Refusal, failureOf(d, err))
	}
}
