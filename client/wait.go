package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// Goal is what to wait for. [Ready], [Finished] and [Gone] make one from the request
// that a mutation or a read returned.
type Goal struct {
	// Name and UID say which request. Another that takes its name does not count.
	Name, UID string
	// Generation is the caller's own change. An older status does not count.
	Generation int64
	// Deletion waits for the request to be gone, and not for it to be ready.
	Deletion bool
	// Finish waits for the request to have done its work, and not for it to be ready.
	Finish bool
}

// Ready is met when r's generation has taken effect: the phase is Ready or Stopped,
// a job has no work left, or a one-time request has run its course and is known
// to have lost no instance to EC2.
func Ready(r *spotdv1.SpotRequest) Goal {
	return Goal{Name: r.GetName(), UID: r.GetUid(), Generation: r.GetGeneration()}
}

// Gone is met when r has been deleted or released.
func Gone(r *spotdv1.SpotRequest) Goal {
	goal := Ready(r)
	goal.Deletion = true
	return goal
}

// Outcome is how far a goal has come.
type Outcome struct {
	Goal
	// Request is the request as last seen; nil if it was never seen.
	Request *spotdv1.SpotRequest
	// Done says that the goal is met, or cannot be.
	Done bool
	// Err, once Done, says why waiting cannot help; nil if the goal is met.
	Err *WaitError
}

// Superseded reports whether a later change has replaced the caller's, so that
// the outcome speaks of that one.
func (o Outcome) Superseded() bool {
	return !o.Deletion && o.Request.GetDeleteTime() == nil && o.Request.GetGeneration() > o.Generation
}

// WaitError says why waiting for a request cannot help.
type WaitError struct {
	// Name is the request's name.
	Name string
	// Verdict is a few words, such as "was rolled back".
	Verdict string
	// Condition has the cause in EC2's words, and the fix. It may be nil.
	Condition *spotdv1.Condition
}

func (e *WaitError) Error() string {
	text := e.Name + " " + e.Verdict
	for _, part := range []struct{ format, value string }{
		{": %s", e.Condition.GetMessage()},
		{" (%s)", e.Condition.GetCode()},
		{": %s", e.Condition.GetDetail()},
		{"; %s", e.Condition.GetFix()},
	} {
		if part.value != "" {
			text += fmt.Sprintf(part.format, part.value)
		}
	}
	return text
}

// Progress is a wait's state after an update.
type Progress struct {
	// Outcomes has one entry for each goal. It is valid only during the call.
	Outcomes []Outcome
	// Changed has the indexes of the outcomes that may differ from the last
	// report, in order. The first report lists them all.
	Changed []int
	// Outage, if set, says why the daemon cannot be heard. The wait goes on.
	Outage error
}

// Wait blocks until every goal is met or cannot be, on one stream and through
// restarts of the daemon. It calls report, if not nil, after each update.
//
// It returns an outcome for each goal, in order. The error is nil only if all
// are met: it joins a [*WaitError] for each that cannot be, and whatever ended
// the wait early, such as the context's deadline.
func (c *Client) Wait(ctx context.Context, goals []Goal, report func(Progress)) ([]Outcome, error) {
	if len(goals) == 0 {
		return nil, nil
	}
	w := waiter{byName: map[string][]int{}}
	request := &spotdv1.WatchRequest{}
	for i, goal := range goals {
		w.outcomes = append(w.outcomes, Outcome{Goal: goal})
		w.byName[goal.Name] = append(w.byName[goal.Name], i)
		w.changed = append(w.changed, i)
		request.Names = append(request.Names, goal.Name)
	}
	var interruption error
	for update, err := range c.Follow(ctx, request) {
		if interruption = err; err != nil {
			break
		}
		w.apply(update)
		if changed := w.takeChanged(); report != nil {
			report(Progress{Outcomes: w.outcomes, Changed: changed, Outage: update.Outage})
		}
		if !slices.ContainsFunc(w.outcomes, func(o Outcome) bool { return !o.Done }) {
			break
		}
	}
	var errs []error
	for _, o := range w.outcomes {
		if o.Err != nil {
			errs = append(errs, o.Err)
		}
	}
	return w.outcomes, errors.Join(append(errs, interruption)...)
}

type waiter struct {
	mirror   Mirror
	outcomes []Outcome
	byName   map[string][]int
	changed  []int
}

func (w *waiter) takeChanged() []int {
	changed := w.changed
	w.changed = nil
	slices.Sort(changed)
	return slices.Compact(changed)
}

// change calls do with each outcome for a request, unless that outcome is done.
func (w *waiter) change(name string, do func(*Outcome)) {
	for _, i := range w.byName[name] {
		if o := &w.outcomes[i]; !o.Done {
			do(o)
			w.changed = append(w.changed, i)
		}
	}
}

// apply judges after each event, since a goal may be met only in passing.
func (w *waiter) apply(u Update) {
	if u.Snapshot != nil {
		w.mirror.Apply(Update{Snapshot: u.Snapshot})
		for name := range w.byName {
			w.judge(name)
		}
	}
	for _, e := range u.Events {
		if e.GetInstance() == nil {
			w.noteDeparture(e)
			w.mirror.applyEvent(e)
			w.judge(e.GetName())
		}
	}
}

// noteDeparture ends the waits for a request that still exists, but that the caller may no longer see.
func (w *waiter) noteDeparture(e *spotdv1.Event) {
	if e.GetType() == spotdv1.EventType_EVENT_TYPE_DELETED && e.GetRelabel() != nil {
		w.change(e.GetName(), func(o *Outcome) { o.fail("has left your scope", nil) })
	}
}

func (w *waiter) judge(name string) {
	w.change(name, func(o *Outcome) {
		o.judge(w.mirror.Requests[name])
		if o.Done && o.Request != nil {
			// The mirror goes on changing the status of its own copy.
			o.Request = proto.CloneOf(o.Request)
		}
	})
}

func (o *Outcome) judge(r *spotdv1.SpotRequest) {
	if r == nil || o.UID != "" && r.GetUid() != o.UID {
		if o.Done = true; !o.Deletion {
			o.fail("was deleted", nil)
		}
		return
	}
	o.Request = r
	status := r.GetStatus()
	current := status.GetObservedGeneration() >= o.Generation
	is := func(phase spotdv1.Status_Phase) bool { return current && status.GetPhase() == phase }
	obstacle := lastingObstacle(r)
	interrupted := Condition(status, spotdv1.Reason_REASON_INTERRUPTED)

	switch {
	case !o.Deletion && r.GetDeleteTime() != nil:
		o.fail("is being deleted", nil)
	case !o.Deletion && !o.Finish && (is(spotdv1.Status_Ready) || is(spotdv1.Status_Stopped)):
		o.Done = true
	case is(spotdv1.Status_Paused), r.GetPaused() && r.GetGeneration() >= o.Generation:
		o.fail("is paused", Condition(status, spotdv1.Reason_REASON_PAUSED))
	case o.Deletion:
		if current && obstacle != nil && r.GetDeleteTime() != nil {
			o.fail("cannot be deleted", obstacle)
		}
	case o.Finish:
		o.judgeFinish()
	case is(spotdv1.Status_Finished), current && interrupted.GetBlocking():
		o.judgeEnd()
	case is(spotdv1.Status_RolledBack) && status.GetRollout() == nil:
		o.fail("was rolled back", Condition(status, spotdv1.Reason_REASON_ROLLED_BACK))
	case is(spotdv1.Status_Holding) && obstacle != nil:
		o.fail(holding, obstacle)
	}
}

const holding = "is holding, and waiting will not help"

// judgeEnd judges a request that has finished, or has lost an instance that nothing replaces.
func (o *Outcome) judgeEnd() {
	r, status := o.Request, o.Request.GetStatus()
	expiry := Condition(status, spotdv1.Reason_REASON_EXPIRED)
	interrupted, unknown := Condition(status, spotdv1.Reason_REASON_INTERRUPTED), Condition(status, spotdv1.Reason_REASON_OUTCOME_UNKNOWN)
	switch obstacle := Obstacle(status); {
	case isJob(r) && expiry != nil && WorkLeft(r) > 0:
		o.fail("has expired"+inParentheses(JobSummary(r)), expiry)
	case isJob(r):
		o.Done = true
	case interrupted.GetBlocking():
		o.fail("was interrupted", interrupted)
	case unknown.GetBlocking():
		o.fail("has finished, but its outcome is unknown", unknown)
	case obstacle.GetReason() == spotdv1.Reason_REASON_BOOT_FAILURE:
		o.fail("finished without ever being ready", obstacle)
	case expiry == nil && CanFinish(r):
		o.Done = true
	default:
		o.fail("has expired", expiry)
	}
}

func (o *Outcome) fail(verdict string, cause *spotdv1.Condition) {
	o.Done, o.Err = true, &WaitError{Name: o.Name, Verdict: verdict, Condition: cause}
}

// Obstacle returns the most pressing condition that keeps a request from
// reaching its spec, or nil.
func Obstacle(status *spotdv1.Status) *spotdv1.Condition {
	for _, c := range status.GetConditions() {
		if c.GetBlocking() {
			return c
		}
	}
	return nil
}

// Condition returns the most pressing condition with a reason, or nil.
func Condition(status *spotdv1.Status, reason spotdv1.Reason) *spotdv1.Condition {
	for _, c := range status.GetConditions() {
		if c.GetReason() == reason {
			return c
		}
	}
	return nil
}
