package robustness

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
)

var (
	errDoubleLaunch = errors.New("no double launch: each object comes from one stored intent, and no more runs than a spec allows")
	errLeak         = errors.New("no leak: a deleted request leaves nothing behind")
	errNoRest       = errors.New("comes to rest: EC2 ends up with exactly what was asked for")
	errUnasked      = errors.New("nothing ended unasked: an instance ends only for a change or a policy")
	errDip          = errors.New("no dip: retiring an instance never takes ready capacity below the spec's")
	errLostDisk     = errors.New("no lost disk: an instance whose disks were meant to last ends only with consent for it")
	errRespawn      = errors.New("no respawn: an instance is terminated only once its group has let it go")
	errWarnedEnd    = errors.New("warned instances serve on: spotd ends one only for a user's change")
	errStranded     = errors.New("EC2 can carry on alone: a fleet always has a pool, and after a clean stop all of them and its true target")
	errLostChange   = errors.New("no lost change: what was acknowledged is stored, exactly once")
	errBrokenWatch  = errors.New("whole watches: a watcher sees every event once, in order")
)

// A checker complains of each thing that breaks its guarantee.
type (
	checker   func(*evidence, complaint)
	complaint func(request, format string, args ...any)
)

var guarantees = []struct {
	err   error
	check checker
}{
	{errDoubleLaunch, checkTokens},
	{errDoubleLaunch, eachRequest(checkObjectsAreKnown)},
	{errDoubleLaunch, eachRequest(checkCeiling)},
	{errLeak, eachRequest(checkNothingRemains)},
	{errNoRest, eachRequest(checkRest)},
	{errUnasked, eachRequest(checkEndsWereAsked)},
	{errDip, eachRequest(checkReadyCapacity)},
	{errLostDisk, eachRequest(checkDisks)},
	{errRespawn, eachRequest(checkRespawns)},
	{errWarnedEnd, eachRequest(checkWarnedEnds)},
	{errStranded, eachRequest(checkPools)},
	{errStranded, eachRequest(checkHandovers)},
	{errLostChange, eachRequest(checkChanges)},
	{errBrokenWatch, checkWatches},
}

type violation struct {
	guarantee       error
	request, detail string
}

func (v violation) String() string {
	return fmt.Sprintf("broken: %v\n%s: %s", v.guarantee, cmp.Or(v.request, "the world"), v.detail)
}

func (e *evidence) violations() (found []violation) {
	for _, g := range guarantees {
		g.check(e, func(request, format string, args ...any) {
			found = append(found, violation{g.err, request, fmt.Sprintf(format, args...)})
		})
	}
	return found
}

func eachRequest(check func(*evidence, file, complaint)) checker {
	return func(e *evidence, complain complaint) {
		for _, f := range e.files() {
			check(e, f, complain)
		}
	}
}

func checkTokens(e *evidence, complain complaint) {
	allowed, made := map[string]int{}, map[string]int{}
	for _, call := range e.calls {
		token := cmp.Or(call.Params["ClientToken"], call.Params["SpotFleetRequestConfig.ClientToken"])
		switch {
		case token == "" && slices.Contains(creates, call.Action):
			complain("", "a %s has no client token", call.Action)
		case call.Code == "IdempotentParameterMismatch":
			complain("", "a %s repeats token %s with other parameters", call.Action, token)
		}
		instances, _ := strconv.Atoi(call.Params["InstanceCount"]) // Other calls make one object.
		allowed[token] = max(allowed[token], instances, 1)
	}
	for _, f := range e.world.Fleets {
		made[f.ClientToken]++
	}
	for _, q := range e.world.SpotRequests {
		made[q.ClientToken]++
	}
	for token, n := range made {
		if n > allowed[token] {
			complain("", "token %s made %d objects, and asked for %d", token, n, allowed[token])
		}
	}
}

// checkObjectsAreKnown finds the first of a pair that was launched twice, which spotd never hears of.
func checkObjectsAreKnown(_ *evidence, f file, complain complaint) {
	if len(f.templates) > 1 {
		complain(f.name, "it has had %d launch templates", len(f.templates))
	}
	for _, id := range f.groups() {
		// Until the request is gone, spotd may yet find what it made.
		if n := f.told(spotdv1.EventType_EVENT_TYPE_GROUP_CREATED, id); n > 1 || n == 0 && f.gone() {
			complain(f.name, "EC2 made %s, and spotd told of that %d times", id, n)
		}
	}
}

func checkCeiling(_ *evidence, f file, complain complaint) {
	for _, i := range f.instances {
		for _, run := range i.Runs {
			at := run.LaunchedAt
			live := weigh(f.instances, func(o ec2sim.Instance) bool { return liveAt(o, at) && !drainingAt(o, at) })
			if most := ceiling(f.life.inForce(at)) + f.racedAShift(at) + f.outgoing(at) + f.extras(at); live > most {
				complain(f.name, "%s made a capacity of %d at %s, and no spec in force allows more than %d", i.ID, live, stamp(at), most)
				return
			}
		}
	}
}

// racedAShift returns the capacity that a fleet may have been launching when a change
// moved it between Spot and on-demand. spotd does not wait to ask for what it then lacks.
func (f file) racedAShift(at time.Time) (capacity int) {
	specs := f.life.inForce(at)
	for n := 1; n < len(specs); n++ {
		was, now := specs[n-1], specs[n]
		for from, to := range map[ec2sim.Lifecycle]ec2sim.Lifecycle{ec2sim.Spot: ec2sim.OnDemand, ec2sim.OnDemand: ec2sim.Spot} {
			moved := min(was.target(from)-now.target(from), now.target(to)-was.target(to))
			capacity += min(max(moved, 0), weigh(f.instances, func(i ec2sim.Instance) bool {
				return i.Lifecycle == from && liveAt(i, at) && lastRun(i).LaunchedAt.After(lastRest(specs, at))
			}))
		}
	}
	return capacity
}

// ceiling is the most that may run. The surge is at least one instance, and
// Spot, on-demand and the cover can each end in a heavy one.
func ceiling(specs life) int {
	heaviest := specs.most(change.largestWeight)
	surge, overshoot := max(specs.most(func(c change) int { return c.surge }), heaviest), max(heaviest-1, 0)
	most := specs.most(capacityOf) + surge + overshoot
	if specs.most(change.onDemandTarget) > 0 {
		most += overshoot
	}
	if specs.hasObjective() {
		most += specs.most(func(c change) int { return c.target(ec2sim.Spot) }) + overshoot // the spares
	}
	if cover := specs.most(change.maxCover); cover > 0 {
		most += cover + surge + overshoot // The cover is rolled like the rest.
	}
	return most
}

func checkNothingRemains(_ *evidence, f file, complain complaint) {
	if left := f.remains(); len(left) > 0 && (f.gone() || len(f.life) == 0) {
		complain(f.name, "it is gone, and %v are not", left)
	}
}

func checkRest(e *evidence, f file, complain complaint) {
	if why := e.stuck[f.name]; why != nil {
		complain(f.name, "its user gave up on %v: %v", f.life[len(f.life)-1], why)
	}
}

func checkEndsWereAsked(e *evidence, f file, complain complaint) {
	for _, i := range f.instances {
		if !endedBySpotd(i) {
			continue
		}
		history := f.life.inForce(i.EndedAt)
		specs := history
		switch stopped := lastRun(i).EndedBy == ec2sim.EndedByInterruption; {
		case i.EndedBy == ec2sim.EndedByTerminateInstances:
			arrived := e.terminations[i.ID].arrived
			history, specs = f.life.inForce(arrived), f.life.around(arrived)
		case i.EndedBy != ec2sim.EndedByCancel || !stopped: // A stopped instance has nothing to drain.
			complain(f.name, "%s was ended by %s at %s, so EC2 chose it and nothing drained it", i.ID, i.EndedBy, stamp(i.EndedAt))
			continue
		}
		asked := slices.ContainsFunc(specs, func(c change) bool { return userAsksToEnd(c, history, i) }) || f.policyMayEnd(history, i)
		if !asked && !f.overshot(history, i) && f.racedMoves(i) == 0 && !f.wasExtra(i) {
			complain(f.name, "%s was ended at %s, under %v", i.ID, stamp(i.EndedAt), specs)
		}
	}
}

// userAsksToEnd reports whether a change, which is one of those since the last rest, has no use for an instance.
func userAsksToEnd(c change, history life, i ec2sim.Instance) bool {
	lowered := slices.ContainsFunc(history, func(earlier change) bool {
		return earlier.sent.Before(c.sent) && (earlier.target(i.Lifecycle) > c.target(i.Lifecycle) || earlier.objective && !c.objective)
	})
	return c.activity == deleting || c.userData() != i.UserData || lowered
}

// policyMayEnd reports whether an instance is on-demand cover, or Spot capacity that an objective places as it sees fit.
func (f file) policyMayEnd(history life, i ec2sim.Instance) bool {
	return f.isCover(i.GroupID) && history.most(change.maxCover) > 0 || i.Lifecycle == ec2sim.Spot && history.hasObjective()
}

// overshot reports whether a fleet may have launched more than a change that is under
// way had a use for: a heavy instance, or its own replacement for an outdated one.
func (f file) overshot(history life, i ec2sim.Instance) bool {
	if _, inFleet := f.fleet(i.GroupID); !inFleet || len(history.unsettled(i.EndedAt)) == 0 {
		return false
	}
	outdated := slices.DeleteFunc(slices.Clone(f.instances), func(o ec2sim.Instance) bool { return o.GroupID != i.GroupID || o.UserData == i.UserData })
	return history.most(change.largestWeight) > 1 || interruptions(outdated, history[0].sent, i.EndedAt) > 0
}

// checkDisks also covers an instance that EC2 terminates at an interruption, which it does only after a cancel.
func checkDisks(_ *evidence, f file, complain complaint) {
	for _, i := range f.instances {
		allows := func(c change) bool {
			return c.consent != nil && c.consent.given.Before(i.EndedAt) && (c.activity == deleting || slices.Contains(c.consent.instances, i.ID))
		}
		if f.life.lasting() && !i.EndedAt.IsZero() && !slices.ContainsFunc(f.life, allows) {
			complain(f.name, "%s was ended by %s at %s, and no plan that its user had agreed to names it", i.ID, i.EndedBy, stamp(i.EndedAt))
		}
	}
}

// racedMoves counts the Spot requests that may have launched just as spotd moved them out of a pool that had been
// empty, and so made an instance one too many. EC2 has no cancel that spares a request that it has filled
// meanwhile, so either that request's instance or the new request's has to go.
func (f file) racedMoves(i ec2sim.Instance) int {
	rested := lastRest(f.life.inForce(i.EndedAt), i.EndedAt)
	return count(f.requests, func(q ec2sim.SpotRequest) bool {
		return slices.ContainsFunc(f.shortages, func(s shortage) bool {
			isNew := func(o ec2sim.Instance) bool {
				return o.LaunchedAt.After(rested) && within(o.LaunchedAt, s.from, i.EndedAt)
			}
			inPool := s.pool.InstanceType == q.Launch.InstanceType && cmp.Or(s.pool.Zone, q.Launch.Zone) == q.Launch.Zone
			first := slices.IndexFunc(f.instances, func(o ec2sim.Instance) bool { return o.GroupID == q.ID && o.LaunchedAt.After(s.from) })
			return inPool && q.CreatedAt.Before(s.to) && first >= 0 && isNew(f.instances[first]) && isNew(i)
		})
	})
}

func lastRest(specs life, at time.Time) time.Time {
	if len(specs.unsettled(at)) < len(specs) {
		return specs[0].rested
	}
	return time.Time{}
}

func checkRespawns(e *evidence, f file, complain complaint) {
	delays := ec2sim.Hostile.Delays()
	for _, i := range f.instances {
		group := e.terminations[i.ID]
		if i.EndedBy != ec2sim.EndedByTerminateInstances || !group.groupLive {
			continue
		}
		if _, inFleet := f.fleet(i.GroupID); !inFleet {
			complain(f.name, "%s was terminated at %s, while its persistent request %s was open", i.ID, stamp(i.EndedAt), i.GroupID)
			continue
		}
		// A rollout has a fleet refill with the new revision on purpose, so what counts is what it launches.
		noticed := i.EndedAt.Add(delays.NoticeLoss / speed)
		for _, o := range f.instances {
			refill := o.GroupID == i.GroupID && o.Lifecycle == i.Lifecycle && group.spared < group.target &&
				!o.LaunchedAt.Before(noticed) && o.LaunchedAt.Sub(noticed) <= delays.Evaluate/speed
			if refill && !f.wants(o) {
				complain(f.name, "%s was terminated at %s, leaving %d in %s with a target of %d, which launched %s in its place",
					i.ID, stamp(i.EndedAt), group.spared, i.GroupID, group.target, o.ID)
			}
		}
	}
}

// wants reports whether a change that was under way had room for an instance when it launched.
func (f file) wants(i ec2sim.Instance) bool {
	alike := weigh(f.instances, func(o ec2sim.Instance) bool {
		return o.GroupID == i.GroupID && o.UserData == i.UserData && liveAt(o, i.LaunchedAt)
	})
	specs, early := f.life.inForce(i.LaunchedAt), f.outgoing(i.LaunchedAt)+f.extras(i.LaunchedAt)
	if !specs.hasObjective() && early == 0 { // Otherwise spotd has launches of its own to make.
		specs = specs.unsettled(i.LaunchedAt)
	}
	return slices.ContainsFunc(specs, func(c change) bool {
		room := c.capacity + early
		if c.objective {
			room += c.target(ec2sim.Spot)
		}
		return c.userData() == i.UserData && alike-int(i.Weight) < room
	})
}

func checkChanges(_ *evidence, f file, complain complaint) {
	stored := slices.DeleteFunc(slices.Clone(f.events), func(e *spotdv1.Event) bool { return e.GetRequest() == nil })
	if len(stored) > len(f.life) {
		complain(f.name, "%d changes were sent, and %d stored", len(f.life), len(stored))
	}
	for n, c := range f.life {
		if c.generation == 0 {
			continue
		}
		if c.generation != int64(n+1) || n >= len(stored) {
			complain(f.name, "change %d (%v) was acknowledged as generation %d, and the log has %d changes", n+1, c, c.generation, len(stored))
			return
		}
		got, want := stored[n].GetRequest(), c.request(f.name).Spec
		same := got.Spec.GetCapacity() == want.GetCapacity() && got.Spec.GetLaunch().GetImage() == want.Launch.GetImage() &&
			maps.Equal(got.Spec.GetTags(), want.Tags)
		if c.activity == deleting {
			same = got.DeleteTime != nil
		}
		if !same || got.Generation != c.generation {
			complain(f.name, "generation %d was acknowledged for %v, and the log has %v", c.generation, c, got)
		}
	}
}

func checkWatches(e *evidence, complain complaint) {
	for n, event := range e.log {
		if event.Sequence != uint64(n+1) {
			complain("", "event %d of the log has the sequence %d", n+1, event.Sequence)
			return
		}
	}
	for _, w := range e.watches {
		if w.err != nil {
			complain("", "the %s watch failed: %v", w.name, w.err)
		}
		start := 0
		if w.late && len(w.events) > 0 {
			start = int(w.events[0].Sequence) - 1
		}
		if got, want := generationsIn(w.snapshot), generationsAfter(e.log[:start]); !maps.Equal(got, want) {
			complain("", "the %s watch went on from event %d, when the generations were %v, and its snapshot has %v", w.name, start, want, got)
		}
		due, same := w.due(e.log[start:]), 0
		for same < min(len(due), len(w.events)) && proto.Equal(due[same], w.events[same]) {
			same++
		}
		if same < max(len(due), len(w.events)) {
			complain("", "the %s watch has %d events of %d, and parts from the log after sequence %d", w.name, len(w.events), len(due), lastSequence(due[:same]))
		}
	}
}

func generationsIn(requests []*spotdv1.SpotRequest) map[string]int64 {
	generations := map[string]int64{}
	for _, r := range requests {
		generations[r.Name] = r.Generation
	}
	return generations
}

func generationsAfter(log []*spotdv1.Event) map[string]int64 {
	generations := map[string]int64{}
	for _, event := range log {
		if event.GetRequest() != nil {
			generations[event.Name] = event.Generation
		} else if event.Type == spotdv1.EventType_EVENT_TYPE_DELETED {
			delete(generations, event.Name)
		}
	}
	return generations
}

func stamp(at time.Time) string { return at.UTC().Format(clock) }
