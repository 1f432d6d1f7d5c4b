package reconcile

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/statepb"
)

// An attempt names calls that fail, and back off, together.
type attempt struct {
	operation statepb.Operation
	subject   string
}

func (a attempt) suffered(s *statepb.Setback) bool { return a == attempt{s.Operation, s.Subject} }

// A backoff doubles from its first wait up to its longest.
type backoff struct{ first, longest time.Duration }

func (b backoff) after(failures int32) time.Duration {
	return min(b.first<<min(failures-1, 20), b.longest)
}

func backoffFor(class cloud.Class) backoff {
	switch class {
	case cloud.Unavailable, cloud.NotFound, cloud.Busy:
		return backoff{250 * time.Millisecond, 15 * time.Second}
	case cloud.BadRole, cloud.Permission, cloud.Credentials:
		return backoff{2 * time.Second, time.Minute}
	case cloud.NoServiceRole:
		return backoff{time.Minute, 5 * time.Minute}
	case cloud.NoCapacity, cloud.PriceTooLow, cloud.Quota:
		return backoff{10 * time.Second, 2 * time.Minute}
	}
	return backoff{5 * time.Minute, 30 * time.Minute}
}

// grace is how long a failure that usually passes by itself is given to do so
// before users are told that it stands in the way.
const grace = 30 * time.Second

// quickRetries is how often a call that missed only some of its ids is repeated without backing off far.
const quickRetries = 30

// try adds a step, unless its like failed too recently.
func (p *pass) try(step Step) bool {
	p.wanted[step.attempt()] = true
	s := p.setback(step.attempt())
	if s != nil && s.Generation == p.request.Generation && !p.passed(s.RetryTime, 0) {
		return false
	}
	p.steps = append(p.steps, step)
	return true
}

func (p *pass) setback(a attempt) *statepb.Setback {
	return find(p.progress.Setbacks, a.suffered)
}

// settle records outcomes. Where like calls went both ways, the failure counts, once.
func (p *pass) settle(outcomes []Outcome) {
	failures := map[attempt]*cloud.Error{}
	var attempts []attempt
	for _, o := range outcomes {
		p.progress.WriteTime, p.changing = p.stamp(), true
		o.step.settle(p, o)
		a := o.step.attempt()
		if _, listed := failures[a]; !listed {
			attempts = append(attempts, a)
		}
		if failures[a] == nil {
			failures[a] = o.Err
		}
	}
	for _, a := range attempts {
		if err := failures[a]; err != nil {
			p.noteSetback(a, err, backoffFor(err.Class))
		} else {
			p.progress.Setbacks = slices.DeleteFunc(p.progress.Setbacks, a.suffered)
		}
	}
}

func (p *pass) noteSetback(a attempt, err *cloud.Error, wait backoff) {
	s := p.setback(a)
	if s == nil {
		s = &statepb.Setback{Operation: a.operation, Subject: a.subject}
		p.progress.Setbacks = append(p.progress.Setbacks, s)
	}
	if s.Generation != p.request.Generation {
		s.Generation, s.Attempts, s.Condition = p.request.Generation, 0, nil
	}
	s.Attempts++
	if len(err.Unknown) > 0 && s.Attempts <= quickRetries {
		wait.longest = time.Second // other ids will come to share the call, and must not wait for these
	}
	s.RetryTime = timestamppb.New(p.now.Add(wait.after(s.Attempts)))
	if err.Code == "" && err.Class == cloud.NotFound && s.Condition != nil {
		return // only a look that found nothing: the refusal before it says more
	}
	if err.Class == cloud.NotFound && err.Code == s.Condition.GetCode() &&
		(s.Condition.GetReason() == spotdv1.Reason_REASON_REFUSED || s.Condition != nil && p.age(s.Condition.Since) > maxStaleness) {
		err = p.noteLasting(err)
	}
	condition := p.explain(err)
	if condition.Reason != spotdv1.Reason_REASON_UNREACHABLE && condition.Code != s.Condition.GetCode() {
		p.emit(spotdv1.EventType_EVENT_TYPE_CALL_FAILED, "%v", err)
	}
	s.Condition = continued(s.Condition, condition)
}

// noteLasting deals with something that EC2 has not found for too long to be merely new.
func (p *pass) noteLasting(err *cloud.Error) *cloud.Error {
	ownTemplate := p.blueprint(p.goal.pools.list[0].Blueprint).Blueprint.Template == nil
	if ownTemplate && strings.HasPrefix(err.Code, "InvalidLaunchTemplate") {
		p.progress.TemplateId, p.progress.Versions = "", nil // someone deleted it, so another is made
		return err
	}
	refused := *err
	refused.Class = cloud.Refused
	return &refused
}

// noteFailedGroup makes a create that EC2 accepted and then gave up on count as refused.
func (p *pass) noteFailedGroup(g *statepb.Group, seen *cloud.Group) {
	err := seen.Trouble
	if err == nil {
		err = &cloud.Error{Class: cloud.Refused, Code: seen.StatusCode, Message: g.Public.Id + " is " + seen.StateName}
	}
	a := attempt{operation: statepb.Operation_OPERATION_CREATE}
	if g.Public.Fallback {
		a.operation = statepb.Operation_OPERATION_CREATE_FALLBACK
	}
	wait := max(backoffFor(err.Class).first, time.Minute)
	p.noteSetback(a, err, backoff{wait, wait})
	if p.onTrial() && g.Revision == p.goal.revision { // each new create clears the setback
		p.progress.Rollout.Refusal = continued(p.progress.Rollout.Refusal, p.explain(err))
	}
}

// forgetSetbacks drops the failures of calls that are no longer needed. Only a
// pass that has read EC2 and may act knows all that is.
func (p *pass) forgetSetbacks() {
	p.progress.Setbacks = slices.DeleteFunc(p.progress.Setbacks, func(s *statepb.Setback) bool {
		if s.Generation != p.request.Generation {
			return true
		}
		return p.observed != nil && !p.request.Paused && !p.wanted[attempt{s.Operation, s.Subject}] && p.passed(s.RetryTime, 0)
	})
}

// noteReachability keeps a condition for as long as EC2 cannot be read.
func (p *pass) noteReachability(err *cloud.Error, lastRead time.Time) {
	if err == nil {
		p.progress.FailedReads, p.progress.Unreachable = nil, nil
		return
	}
	p.changing = true
	p.progress.FailedReads = p.sighted(p.progress.FailedReads)
	if err.Class == cloud.Unavailable && p.progress.FailedReads.Reads < 2 {
		return
	}
	condition := p.explain(err)
	// After a restart, the last thing that spotd stored is the best guess.
	condition.Since = timestamppb.New(slices.MaxFunc([]time.Time{
		lastRead, p.progress.WriteTime.AsTime(), p.progress.Status.GetPhaseTime().AsTime(), p.request.CreateTime.AsTime(),
	}, time.Time.Compare))
	if p.progress.Unreachable != nil {
		condition.Since = p.progress.Unreachable.Since
	}
	if condition.Code == p.progress.Unreachable.GetCode() && condition.Reason == p.progress.Unreachable.GetReason() {
		return // network errors differ in ports and the like, which is not news
	}
	p.progress.Unreachable = condition
}
