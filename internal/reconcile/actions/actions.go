// Package actions turns a plan into calls to AWS, as plain data, and notes each
// in the record so that it is committed before it is made.
//
// A driver for each kind of group launches capacity (fleet.go, spotrequest.go, job.go).
// Gates stand before an instance is ready and before it ends (gates.go). One
// check authorises every call that can end an instance (authorize.go).
package actions

import (
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Step is what the phases before this one have worked out.
type Step struct {
	Draft *record.Draft
	Goal  goal.Goal
	Plan  capacity.Result
}

// GroupOf returns the group behind a unit, whose id is that of an instance or of an empty Spot Instance request.
func (s Step) GroupOf(u capacity.Unit) *record.Group {
	if m := s.Draft.Member(u.ID); m != nil {
		return m.Group
	}
	return s.Draft.Group(u.ID)
}

// GroupsInUse has the fleets of the goal, and the groups of the units that stay, which are given by index.
func (s Step) GroupsInUse(stays func(unit int) bool) map[*record.Group]bool {
	inUse := map[*record.Group]bool{s.Goal.Main: true, s.Goal.FallbackFleet: true}
	if s.Goal.Job != nil { // its instances run on without their groups
		for _, g := range s.Draft.Groups {
			inUse[g] = s.Goal.Keeps(g)
		}
		return inUse
	}
	for i, u := range s.Plan.Units {
		if stays(i) {
			inUse[s.GroupOf(u)] = true
		}
	}
	return inUse
}

// Options are what actions depend on beyond the step.
type Options struct {
	InFlight cloud.InFlight
	// RecentRead is set if the decision has a read that is recent enough to retire instances on.
	RecentRead bool
	// DaemonStart is when this daemon began to act.
	DaemonStart time.Time
	// Stopping is set while the daemon shuts down. Only the main fleet's pools and target are then set.
	Stopping bool
}

// A Result is what to do.
type Result struct {
	// Actions are independent of each other.
	Actions []cloud.Action
	// Busy is set if any call is needed, even one that has to wait.
	Busy bool
	// Removed is set once a delete or a release has nothing left to do.
	Removed bool
}

// A driver knows how one kind of group launches and lets go of instances.
type driver interface {
	// create makes the groups that the plan lacks.
	create(s Step, q *queue)
	// steer brings an open group into line with the plan.
	steer(s Step, q *queue, g *record.Group)
	// safeToEnd returns those of some units of a group that can end now without an unwanted launch in their place.
	safeToEnd(s Step, g *record.Group, units []*capacity.Unit) []*capacity.Unit
}

func driverOf(shape *spotdv1.Spec) driver {
	switch {
	case shape.Lifetime == spotdv1.Lifetime_LIFETIME_JOB:
		return jobDriver{}
	case shape.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE:
		return requestDriver{}
	}
	return fleetDriver{}
}

// Take returns the actions that move EC2 towards the plan.
func Take(s Step, opts Options) Result {
	d := s.Draft
	q := &queue{Options: opts, d: d, needed: map[cloud.Key]bool{}}
	if d.Halted() {
		answerClaim(q)
		return Result{Actions: q.actions}
	}

	if d.CatchingUp() {
		return Result{Busy: true}
	}
	if opts.Stopping {
		handOver(s, q)
		return Result{Actions: q.actions, Busy: q.isBusy(s.Goal)}
	}

	resumeIntents(q)
	if q.RecentRead {
		cancelGroups(s, q) // first, since a fleet that is cancelled needs no lower target
	}
	if !d.Deleting() && (q.RecentRead || s.Plan.Count(startsDrain) == 0) { // a plan's launches count on its drains, which wait for a read
		launch(s, q)
	}
	if q.RecentRead && !keepsInstances(d) {
		drain(s)
		terminate(s, q)
	}
	deregister(s, q)
	volumesLeft := deleteVolumes(q)
	if d.Deleting() {
		if !volumesLeft && finishRemoval(q) {
			return Result{Removed: true}
		}
	} else {
		configure(q)
		provideVolumes(q)
		moveAddresses(s, q)
		stopAndStart(s, q)
	}
	busy := q.isBusy(s.Goal)
	pruneVersions(q)
	claim(q)
	q.dropNeedlessRetries()
	return Result{Actions: q.actions, Busy: busy}
}

func launch(s Step, q *queue) {
	d := s.Draft
	if !s.Goal.Frozen {
		driverOf(d.Active.Shape).create(s, q)
		createFallbackFleet(s, q)
	}
	for _, g := range d.Groups {
		if isSteerable(d, g) {
			driverOf(g.Shape).steer(s, q, g)
		}
	}
	if !isSteerable(d, s.Goal.Main) {
		d.Progress.Target.SentGeneration = d.Desired.CapacityGeneration
	}
}

func isSteerable(d *record.Draft, g *record.Group) bool {
	return g != nil && g.Open() && !d.Active.LaunchesOnce() && !d.Expired() // EC2 modifies no one-time group
}

// handOver leaves the main fleet fit to keep the target up without spotd.
func handOver(s Step, q *queue) {
	if s.Draft.Deleting() {
		return // a release restores the fleet itself, after the next start
	}
	if s.Draft.NeedsHandover() {
		resumeIntents(q) // the fleet, or a template for its pools, may have yet to be found
	}
	for _, g := range s.Draft.Groups {
		if g == s.Goal.Main && g.TrueTargets != nil && isSteerable(s.Draft, g) {
			fleetDriver{}.steer(s, q, g)
		} else {
			g.TrueTargets = nil
		}
	}
}

// A queue gathers the actions of one decision.
type queue struct {
	Options
	d       *record.Draft
	actions []cloud.Action
	// needed has the sorts of call that the goal has a use for, whether or not they are made now.
	needed map[cloud.Key]bool
}

// try adds an action, unless the same operation is backing off after a failure.
func (q *queue) try(action cloud.Action) bool {
	key := action.Key()
	q.needed[key] = true
	retry, target := q.d.Retry(key.Operation, key.Subject), cloud.TargetOf(action)
	_, resizes := action.(cloud.Modify)
	lower := target < retry.GetRefusedTarget() && (resizes || target > 0)
	if !q.d.Passed(retry.GetRetryTime(), 0) && !lower {
		return false
	}
	q.actions = append(q.actions, action)
	return true
}

// tryAfterRead adds a call for upkeep, such as tagging. It waits for a new read,
// which may show it to be needless, and for an earlier such call to finish.
func (q *queue) tryAfterRead(action cloud.Action) {
	key := action.Key()
	q.needed[key] = true
	if q.d.HasRead() && !slices.ContainsFunc(action.IDs(), func(id string) bool { return q.InFlight.Has(id, key.Operation) }) {
		q.try(action)
	}
}

// isBusy reports whether any call is needed or under way, other than the repeats of a create that fallback covers for.
func (q *queue) isBusy(g goal.Goal) bool {
	covered := g.Fallback > 0 && q.d.Retry(cloud.OpCreate, "") != nil
	operations := lists.Map(q.d.Progress.Intents, operationOf)
	for _, calls := range []map[cloud.Key]bool{q.needed, q.InFlight} {
		for key := range calls {
			operations = append(operations, key.Operation)
		}
	}
	return slices.ContainsFunc(operations, func(operation statepb.Operation) bool { return !covered || operation != cloud.OpCreate })
}

// dropNeedlessRetries forgets the failures of calls that the goal has no more
// use for. Only a decision with a recent read knows all that it has a use for.
func (q *queue) dropNeedlessRetries() {
	inFlight := map[statepb.Operation]bool{}
	for key := range q.InFlight {
		inFlight[key.Operation] = true
	}
	q.d.Progress.Retries = slices.DeleteFunc(q.d.Progress.Retries, func(r *statepb.Retry) bool {
		needed := q.needed[cloud.Key{Operation: r.Operation, Subject: r.Subject}] || inFlight[r.Operation]
		if needed || q.RecentRead {
			r.Idle = !needed || cloud.IsOptional(r.Operation)
		}
		return !needed && q.RecentRead && q.d.Passed(r.RetryTime, 0)
	})
}
