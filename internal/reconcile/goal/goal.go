// Package goal works out what should run now: the target, the revision and its
// pools, and the spare and on-demand capacity that guard it. The policies that overrule
// the spec are here: scaling, rollback, fallback, the breaker, pool rests, the availability objective and the cost cap.
//
// Each policy's timer follows its own revision or cause, so a change of the
// target restarts none of them.
package goal

import (
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/scaling"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Goal is what a request works towards. Its revision is the draft's Active.
type Goal struct {
	Target *statepb.Targets
	// Readings has what the samples of its metrics called for.
	Readings []Reading
	// Budget is nil without max_hourly_cost.
	Budget *Budget
	// Placement takes the place of the target's Spot part. It is nil without an availability objective.
	Placement *Placement
	// Job is nil unless the request is one. It then has neither Main nor FallbackFleet.
	Job *Job
	// Fallback is the on-demand capacity that covers a Spot shortage, or that the objective calls for.
	Fallback int32
	// Surge is how far above the target replacements may go.
	Surge int32
	// Canary is set until an instance of the revision on trial is ready. Only one replacement is launched until then.
	Canary bool
	// FixedAddress is set if an instance holds an address or a volume that its replacement needs.
	FixedAddress bool
	// Frozen is set if nothing may be launched.
	Frozen bool
	// Preferred has the allowed pools in which new Spot Instances are launched.
	Preferred record.PoolSet
	// Main launches the target, and FallbackFleet the fallback. Either may be nil.
	Main, FallbackFleet *record.Group

	d *record.Draft
	// early is set if warned instances are replaced before they end.
	early bool
	// surplus has the instances that may be ended even if they sleep.
	surplus map[*record.Member]bool
}

// Options are what a goal depends on beyond its request.
type Options struct {
	// Region is what the region's requests know of its pools. It may be nil.
	Region record.Histories
	// Replan lets an objective choose anew though nobody has changed the request.
	Replan bool
	// Foresee is set for a plan, which says what a paused request will do once it is resumed.
	Foresee bool
	// Stopping is set while the daemon hands over to EC2. The goal is then the true target, in all pools.
	Stopping bool
	// Samples has the latest answers to the request's queries.
	Samples scaling.Samples
	// NeedsSamples is set if a metric without a sample holds the target. Otherwise its stored need is taken on trust.
	NeedsSamples bool
}

// Update applies the policies to a draft, and returns the goal that results.
func Update(d *record.Draft, opts Options) Goal {
	updateBreaker(d)
	updateRollout(d)
	readings := read(d, opts.Samples)
	budget := budgetOf(d)
	updateTarget(d, budget, readings, opts.NeedsSamples)
	updateCooldowns(d)

	target := d.Progress.Target.Value
	g := Goal{
		Target:       target,
		Readings:     readings,
		Budget:       budget,
		Surge:        spec.Surge(d.Active.Spec, record.Total(target)),
		Canary:       d.OnTrial() && !slices.ContainsFunc(d.Members, func(m *record.Member) bool { return proves(m) && ofActiveRevision(d, m) }),
		FixedAddress: spec.EndsBeforeReplacing(d.Active.Spec),
		Frozen:       d.Deleting() || d.Expired() || d.BreakerOpen(),
		Preferred:    withPinnedZones(d, withoutCooling(d)),
		d:            d,
	}
	if !d.Halted() || opts.Foresee {
		g.surplus = updateSleep(d, g.Surge)
	}
	updateSlots(d)
	g.Frozen = g.Frozen || AwaitsVolumes(d)
	g.early = replacesEarly(d, g.Surge) && !opts.Stopping
	g.Main, g.FallbackFleet = currentFleets(d)
	switch {
	case d.Active.Job():
		g.Preferred = withPinnedZones(d, updateRests(d, nil))
		g.Job = g.updateJob()
	case opts.Stopping:
	case !d.Active.HasObjective() || d.Deleting() || d.Expired() || !d.Started():
		g.updateFallback()
		d.Progress.Placement, g.Preferred = nil, withPinnedZones(d, updateRests(d, g.Main))
	case opts.Replan && d.Progress.Placement == nil && len(d.Groups) == 0 && !d.HasRead():
		g.Frozen = true // the first choice waits for prices
	default:
		g.Placement, g.Preferred = g.pursueObjective(opts)
	}
	updateOutgrown(d)

	g.Fallback = d.Progress.Fallback.GetCapacity()
	g.Main, g.FallbackFleet = currentFleets(d) // the policies may have given one up, or taken one back
	for _, group := range lists.Filter(d.Groups, g.Keeps) {
		if group.Described() { // a job keeps others too
			group.Revision = d.Active.Revision
		}
	}
	return g
}

// currentFleets returns the fleets that serve the active revision. Of several, one
// that is known to have the revision's shape comes first, and then one that needs no modify.
func currentFleets(d *record.Draft) (main, fallback *record.Group) {
	for _, group := range d.Groups {
		switch {
		case !group.IsFleet() || !group.Current() || d.Active.Job():
		case group.Public.Fallback:
			fallback = group
		case main != nil && (main.UnmatchedFingerprint == nil) != (group.UnmatchedFingerprint == nil):
			if group.UnmatchedFingerprint == nil {
				main = group
			}
		case main == nil || main.TrueTargets == nil && !d.Active.Allowed.Equals(record.PoolsOf(main.Sent())):
			main = group
		}
	}
	return main, fallback
}

// WhileIdle returns the goal for a time when the main fleet launches no Spot capacity. An objective
// narrows a fleet to one pool only for a launch, so that EC2 can replace a loss without spotd.
func (g Goal) WhileIdle() Goal {
	if g.Placement != nil {
		g.Preferred = g.d.Active.Allowed
	}
	return g
}

// NeedsHandover reports whether the main fleet may be given fewer pools or another target than the request's, a rollout's surge aside.
func (g Goal) NeedsHandover() bool {
	return g.Placement != nil || len(g.Preferred.List) < len(g.d.Active.Allowed.List) || slices.ContainsFunc(g.d.Members, g.Outgoing)
}

// PoolsFor returns the pools that a fleet is to have. On-demand capacity may go in any that its volumes allow.
func (g Goal) PoolsFor(fallback bool) record.PoolSet {
	if fallback && len(g.d.Active.Volumes) > 0 {
		return record.NewPoolSet(record.PinPools(g.d.Progress.Storage, g.d.Active.Allowed.List))
	} else if fallback {
		return g.d.Active.Allowed
	}
	return g.Preferred
}

// Keeps reports whether a group is part of the goal.
func (g Goal) Keeps(group *record.Group) bool {
	if g.Job != nil {
		return g.Job.kept[group]
	}
	return group == g.Main || group == g.FallbackFleet || !group.IsFleet() && group.Current()
}

// Unwanted returns why an instance has no place in the goal, however high the target. It is 0 if it has one.
func (g Goal) Unwanted(m *record.Member) spotdv1.RetireReason {
	d := g.d
	switch {
	case d.Deleting():
		return spotdv1.RetireReason_RETIRE_REASON_DELETED
	case g.Job != nil:
		return unwantedInJob(d, m)
	case m.Group.Public.Fallback && d.Progress.Fallback.GetCapacity() == 0:
		return spotdv1.RetireReason_RETIRE_REASON_FALLBACK_OVER
	case g.Abandons(m.Group, m):
		return spotdv1.RetireReason_RETIRE_REASON_ORPHANED
	case m.Current() && g.Keeps(m.Group):
		if m.Foreign && d.Active.Enforces() && !m.Group.KeepsDisks() && !d.Active.OneTime() {
			return spotdv1.RetireReason_RETIRE_REASON_DRIFT
		}
		if m.Instance.RetireRequested {
			return spotdv1.RetireReason_RETIRE_REASON_REQUESTED
		}
		if d.Aged(m) {
			return spotdv1.RetireReason_RETIRE_REASON_AGE
		}
		if m.Dismissed() {
			return spotdv1.RetireReason_RETIRE_REASON_SCALE_IN
		}
		if g.Placement != nil && g.Placement.displaced[m] {
			return spotdv1.RetireReason_RETIRE_REASON_AVAILABILITY
		}
		return volumeReason(d, m)
	case g.Outgoing(m) && !m.Group.IsFleet() && m.UpToDate(): // its request has made way for its replacement's
		return 0
	case d.Progress.Rollout.Failures[m.Instance.Revision] != nil:
		return spotdv1.RetireReason_RETIRE_REASON_ROLLED_BACK
	case m.Instance.Revision == d.Active.Revision && !m.Group.Open():
		return spotdv1.RetireReason_RETIRE_REASON_ORPHANED
	}
	return spotdv1.RetireReason_RETIRE_REASON_OUTDATED
}

// NeedsPools reports whether a fleet of the goal's would launch something other than the goal.
func (g Goal) NeedsPools(fleet *record.Group) bool {
	if !fleet.IsFleet() || !g.Keeps(fleet) || fleet.Inline || g.d.Active.LaunchesOnce() {
		return false
	}
	if fleet.Adopted && g.d.Active.Unpinned {
		return false // it may be held to the zone of a volume that has yet to be found
	}
	sent, pools := fleet.Sent(), g.PoolsFor(fleet.Public.Fallback)
	return g.mayLaunchOthers(fleet) && !fleet.Change.GetPools() || !pools.Equals(record.PoolsOf(sent)) ||
		slices.ContainsFunc(sent.Overrides, func(o *statepb.Override) bool {
			v := g.d.OwnVersion(o.Template)
			return v != nil && !g.d.Serves(v, pools.Like(o.Pool))
		})
}

// HasPools reports whether a fleet is known to launch only from the goal's pools.
func (g Goal) HasPools(fleet *record.Group) bool {
	return !g.mayLaunchOthers(fleet) && g.PoolsFor(fleet.Public.Fallback).Equals(record.PoolsOf(fleet.Config))
}

// mayLaunchOthers reports whether a fleet must be sent its pools, whatever its config says.
// One that follows an alias would replace a drifted instance with another like it.
func (g Goal) mayLaunchOthers(fleet *record.Group) bool {
	return fleet.Resend.GetPools() || g.d.Active.Enforces() && fleet.FollowsAlias() && slices.ContainsFunc(g.d.Members, func(m *record.Member) bool {
		return m.Group == fleet && !m.Gone() && g.Unwanted(m) == spotdv1.RetireReason_RETIRE_REASON_DRIFT
	})
}

// Replacing reports whether anything still runs, or could be launched, that the goal does not describe. What sleeps can wait.
func (g Goal) Replacing() bool {
	d := g.d
	sleeping := map[*record.Group]bool{}
	for _, m := range d.Members {
		if g.Sleeps(m) {
			sleeping[m.Group] = true
		} else if !m.Gone() && g.Unwanted(m) != 0 {
			return true
		}
	}
	return d.Active.UsesFleet() && g.Main == nil && g.Job == nil || slices.ContainsFunc(d.Groups, func(group *record.Group) bool {
		return !group.Ended() && !sleeping[group] && (!g.Keeps(group) || group.IsFleet() && g.Job == nil && !g.HasPools(group))
	})
}
