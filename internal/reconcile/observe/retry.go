package observe

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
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
	case cloud.BadRole, cloud.Permission, cloud.Credentials, cloud.Protected:
		return record.Backoff{First: 2 * time.Second, Longest: time.Minute}
	case cloud.TooSoon:
		return record.Backoff{First: time.Minute, Longest: 30 * time.Minute}
	case cloud.NoServiceRole:
		return record.Backoff{First: time.Minute, Longest: 5 * time.Minute}
	case cloud.NoCapacity, cloud.PriceTooLow, cloud.PriceCap, cloud.Quota, cloud.SubnetFull, cloud.Blacklisted, cloud.Unknown:
		return record.Backoff{First: 10 * time.Second, Longest: 2 * time.Minute}
	}
	return record.Backoff{First: 5 * time.Minute, Longest: 30 * time.Minute}
}

// resetRetries has failed calls and pools tried again at once after an edit of the spec.
// A failure that comes back keeps its age, so no edit puts off a deadline.
func resetRetries(d *record.Draft) {
	d.Learning().ForgetFailures()
	d.Progress.Cooldowns = slices.DeleteFunc(d.Progress.Cooldowns, func(c *statepb.PoolCooldown) bool { return c.SpecGeneration != d.Desired.SpecGeneration })
	for _, r := range d.Progress.Retries {
		if r.SpecGeneration != d.Desired.SpecGeneration {
			r.SpecGeneration, r.Attempts, r.RetryTime, r.RefusedTarget = d.Desired.SpecGeneration, 0, nil, 0
		}
	}
}

// applyOutcomes records outcomes. Where calls of one sort went both ways, the failure counts, once.
func applyOutcomes(d *record.Draft, outcomes []cloud.Outcome) {
	failed := map[cloud.Key]*statepb.Retry{}
	for _, o := range outcomes {
		applyOutcome(d, o)
		if o.Err.GetClass() == cloud.Withheld && !o.Err.Ambiguous {
			continue // nothing was sent, and the next read decides afresh
		}
		d.Progress.WriteTime = d.Stamp()
		key := o.Action.Key()
		switch {
		case o.Err == nil && failed[key] == nil:
			done := d.Retry(key.Operation, key.Subject)
			d.Progress.Retries = slices.DeleteFunc(d.Progress.Retries, func(r *statepb.Retry) bool { return r == done })
		case o.Err != nil && o.Err.Class != cloud.Withheld:
			if failed[key] == nil {
				failed[key] = noteFailure(d, key, FailureOf(d, o.Err), len(o.Err.Unknown) > 0)
				failed[key].RefusedTarget = refusedTarget(o)
			}
			if create, ok := o.Action.(cloud.Create); ok && create.Intent.GetInstances() != nil {
				tryOtherPools(d, failed[key], create.Intent.GetInstances().Pool, FailureOf(d, o.Err))
			}
		}
	}
}

// refusedTarget returns the capacity that a call asked for, if a call for less might succeed.
func refusedTarget(o cloud.Outcome) int32 {
	create, _ := o.Action.(cloud.Create)
	if o.Err.Class == cloud.Quota || o.Err.Class == cloud.SubnetFull || o.Err.Class == cloud.Refused && create.Intent.GetInstances() == nil {
		return cloud.TargetOf(o.Action)
	}
	return 0
}

// nextPool is quick enough to try every type before the first cooldown ends.
var nextPool = record.Backoff{First: 250 * time.Millisecond, Longest: time.Second}

// tryOtherPools keeps a failure that is only one pool's from holding up Spot Instance requests in the others.
func tryOtherPools(d *record.Draft, r *statepb.Retry, pool *statepb.Pool, f *statepb.Failure) {
	if contradicts(f, nil, []*statepb.Pool{pool}) {
		f.Class = cloud.Unknown
	}
	if !d.CoolDown(pool, f) {
		return
	}
	r.Failure = record.Continue(r.Failure, proto.CloneOf(record.Verdict(d.Active.Allowed.List, d.PoolFailures())))
	if r.Failure.OnlyIn != nil {
		r.RetryTime = timestamppb.New(d.Now.Add(nextPool.After(r.Attempts)))
	}
}

// noteFailure backs off the calls of one sort. Partial says that the call missed only some of its ids.
func noteFailure(d *record.Draft, key cloud.Key, failure *statepb.Failure, partial bool) *statepb.Retry {
	r := d.Retry(key.Operation, key.Subject)
	if r == nil {
		r = &statepb.Retry{Operation: key.Operation, Subject: key.Subject, SpecGeneration: d.Desired.SpecGeneration}
		d.Progress.Retries = append(d.Progress.Retries, r)
	}
	wait := backoffFor(failure.Class)
	if r.Attempts++; partial && r.Attempts <= quickRetries {
		wait.Longest = time.Second // other ids will come to share the call, and must not wait for these
	}
	r.RetryTime, r.Idle = timestamppb.New(d.Now.Add(wait.After(r.Attempts))), cloud.IsOptional(key.Operation)

	old := r.Failure
	if failure.Class == cloud.NotFound && old != nil {
		if failure.Code == "" {
			return r // only a look that found nothing: the refusal before it says more
		}
		// What EC2 has not found for this long is not merely new.
		if failure.Code == old.Code && (old.Class == cloud.Refused || d.Passed(old.Since, record.MaxStaleness)) {
			failure.Class = cloud.Refused
		}
	}
	if !record.IsTransient(failure) && !r.Idle && (r.Attempts == 1 || failure.Code != old.GetCode() || failure.Class != old.GetClass()) {
		d.Emit(spotdv1.EventType_EVENT_TYPE_CALL_FAILED, "%v", &cloud.Error{Action: failure.Action, Code: failure.Code, Message: failure.Message})
	}
	r.Failure = record.Continue(old, failure)
	return r
}

// noteFailedGroup makes a create that EC2 accepted and then gave up on count as refused.
func noteFailedGroup(d *record.Draft, g *record.Group, cause *statepb.Failure) {
	key := cloud.Key{Operation: cloud.OpCreate}
	if g.Public.Fallback {
		key.Operation = cloud.OpCreateFallback
	}
	r := noteFailure(d, key, proto.CloneOf(cause), false)
	r.RetryTime, r.RefusedTarget = timestamppb.New(d.Now.Add(max(backoffFor(cause.Class).First, time.Minute))), record.Total(g.Config.Targets)
	if !g.IsFleet() {
		tryOtherPools(d, r, g.Config.Overrides[0].Pool, cause)
	}
	if rollout := d.Progress.Rollout; d.OnTrial() && g.Revision == d.Active.Revision { // each new create clears the retry
		rollout.Refusal = record.Continue(rollout.Refusal, proto.CloneOf(r.Failure))
	}
}
