// Package reconcile decides what to do for a request. It is pure: it reads no
// clock and calls nothing. The engine commits each [Decision], performs its
// actions, and hands their outcomes to a later one.
//
// [Decide] runs five phases in order, each in a package of its own:
//
//	observe   records what has happened
//	goal      says what should run now
//	capacity  says which instances may leave, and what to ask for
//	actions   turns that into calls
//	status    tells users
//
// They share one [record.Draft], which only they change and only through its
// named transitions. An [Authorizer] and [Preview] run the same phases, and
// store nothing. docs/architecture.md follows one rollout through them.
package reconcile

import (
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile/actions"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/reconcile/observe"
	"github.com/spotd-project/spotd/internal/reconcile/status"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/scaling"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Env is who decides, and when.
type Env struct {
	// Owner is the store's id.
	Owner string
	// DaemonStart is when this daemon began to act. It is zero where nothing is to be done.
	DaemonStart time.Time
	Now         time.Time
	// Stopping is set while the daemon shuts down. Nothing is then done but a handover.
	Stopping bool
	// Region is what the requests of the same region know of its pools. Only an availability objective needs it.
	Region record.Histories
	// Samples has the latest answers to the queries of the request's metrics.
	Samples scaling.Samples
}

// News is what has happened since a request's last decision.
type News struct {
	observe.News
	// ReadExpires is when Observed becomes too old to end an instance on.
	ReadExpires time.Time
}

// A Decision says what to store and what to do. Record and Events must be
// durable before any of Actions is performed.
type Decision struct {
	// Record is the one passed in if nothing changed, and nil if the request is gone.
	Record  *record.Record
	Events  []*spotdv1.Event
	Actions []cloud.Action
	// Postings are for the ledger, beyond those that follow from Record.
	Postings []*statepb.Posting
	// Changing is set if EC2 is expected to have news soon.
	Changing bool
	// Wake, unless zero, is when the mere passing of time calls for another read.
	Wake time.Time
}

// Decide works out the next move for a request.
func Decide(env Env, r *record.Record, news News) Decision {
	d := open(env, r)
	observe.Apply(d, news.News)
	step := advanceWith(goal.Options{Replan: true}, env, d)
	recent := d.HasRead() && env.Now.Before(news.ReadExpires)
	result := actions.Take(step, actions.Options{InFlight: news.InFlight, RecentRead: recent, DaemonStart: env.DaemonStart, Stopping: env.Stopping})
	if result.Removed {
		return Decision{Events: d.Events, Postings: d.PostingsOf(d.UnseenRuns)}
	}
	step.Goal.FinishRollout()
	d.NoteUptime(env.DaemonStart)

	next, changing := status.Of(status.View{Draft: d, Goal: step.Goal, Plan: step.Plan, Busy: result.Busy})
	if event := status.Publish(&d.Record, next, env.Now); event != nil {
		d.Events = append(d.Events, event)
	}
	forget(step)
	changing = changing || len(news.Outcomes) > 0 || awaitsReads(d)
	return Decision{Record: d.Close(), Events: d.Events, Actions: result.Actions, Postings: d.PostingsOf(d.UnseenRuns), Changing: changing, Wake: nextDeadline(d)}
}

func open(env Env, r *record.Record) *record.Draft {
	own := map[string]string{cloud.TagOwner: env.Owner, cloud.TagRequest: r.Name()}
	if r.Desired.Deletion == statepb.Deletion_DELETION_RELEASE {
		own = nil // what its fleets launch from now on is not spotd's
	}
	return record.Open(r, own, record.Clock{Now: env.Now})
}

// advanceWith runs the phases between what has happened and what to do about it. Its policies change the draft.
func advanceWith(opts goal.Options, env Env, d *record.Draft) actions.Step {
	actions.PassGates(d, env.DaemonStart)
	opts.Region, opts.Stopping = env.Region, env.Stopping
	opts.Samples, opts.NeedsSamples = env.Samples, !env.DaemonStart.IsZero()
	g := goal.Update(d, opts)
	in := inventory(d, g)
	in.HandingOver = env.Stopping
	plan := capacity.Plan(in)
	if g.Main != nil && !plan.FleetLaunches(g.Main.ID(), capacity.Spot) {
		g = g.WhileIdle()
	}
	return actions.Step{Draft: d, Goal: g, Plan: plan}
}

// advance is advanceWith for all but a decision. An objective keeps its placement, unless a user has changed the request.
func advance(env Env, d *record.Draft) actions.Step { return advanceWith(goal.Options{}, env, d) }

// CanHandOver reports whether a request needs a handover, and spotd is able to make it.
func CanHandOver(r *record.Record) bool {
	return r.NeedsHandover() && !r.Halted() && !r.Deleting() && r.Progress.ReadFailure == nil && !actions.CannotModify(r)
}

// An Authorizer makes the last check on actions that can end an instance or delete a volume. The zero value is ready for use.
type Authorizer struct {
	// Each volume is deleted by a call of its own, and whether it may be depends on the record
	// alone, not on the time or on samples. So all deletions share a plan until the record changes.
	plannedFrom *record.Record
	volumePlan  actions.Step
}

// Authorize plans from the request's latest record, and fails unless that still
// asks for the action. The caller sees to it that the last read has not expired.
func (a *Authorizer) Authorize(env Env, r *record.Record, action cloud.Action) error {
	if _, deletesVolume := action.(cloud.DeleteVolume); deletesVolume {
		if a.plannedFrom != r {
			a.volumePlan, a.plannedFrom = advance(env, open(env, r)), r
		}
		return actions.Authorize(a.volumePlan, action)
	}
	d := open(env, r)
	actions.Withdraw(d, action)
	return actions.Authorize(advance(env, d), action)
}

// Extras are the parts of a read that are too costly for every time.
type Extras = observe.Extras

// Query says what to read for a request's next decision.
func Query(r *record.Record, extras Extras, now time.Time) cloud.Query {
	return observe.Query(r, extras, now)
}

// ApplyNotices records notices from the events queue.
func ApplyNotices(env Env, r *record.Record, notices []cloud.Notice) (*record.Record, []*spotdv1.Event) {
	d := open(env, r)
	observe.Notices(d, notices)
	if len(d.Events) == 0 {
		return r, nil
	}
	return d.Close(), d.Events
}

// Adopt makes a record from [record.Create] own the objects that were inspected.
func Adopt(env Env, r *record.Record, found *cloud.Inspection) (*record.Record, []*spotdv1.Event) {
	d := open(env, r)
	observe.Adopt(d, found)
	advance(env, d)
	return d.Close(), d.Events
}

// Fault returns the decision for a request on which [Decide] has failed. It changes only the status.
func Fault(r *record.Record, cause string, now time.Time) Decision {
	next := r.WithOwnProgress()
	if event := status.Publish(next, status.Fault(r, cause), now); event != nil {
		return Decision{Record: next, Events: []*spotdv1.Event{event}}
	}
	return Decision{Record: r}
}

// InRollout reports whether a request's instances are being replaced.
func InRollout(env Env, r *record.Record) bool { return advance(env, open(env, r)).Draft.InRollout() }

// awaitsReads reports whether something that the last read showed is still to be confirmed, or is being repaired.
func awaitsReads(d *record.Draft) bool {
	return d.CatchingUp() && !d.Halted() || d.Progress.FailedReads != nil || d.Progress.OneTime.GetUnseen() != nil || observe.Unconfirmed(d) ||
		slices.ContainsFunc(d.Progress.Drift, func(drift *statepb.Drift) bool { return drift.Condition.GetWaitingHelps() }) ||
		slices.ContainsFunc(d.Groups, func(g *record.Group) bool {
			return g.Phase == record.GroupUnanswered || g.Launches.GetConfirmation() != nil || g.GapTime != nil
		}) ||
		slices.ContainsFunc(d.Progress.Addresses, func(a *statepb.Address) bool { return a.Confirmation != nil }) ||
		slices.ContainsFunc(d.Members, func(m *record.Member) bool {
			return m.Presence != record.Listed || m.Readiness == record.Provisional || m.Retirement == record.Unanswered
		})
}
