package robustness

import (
	"cmp"
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
)

// warnedAt reports whether an instance had been warned, and had not ended yet.
func warnedAt(i ec2sim.Instance, at time.Time) bool {
	return slices.ContainsFunc(i.Runs, func(r ec2sim.Run) bool { return within(at, r.WarnedAt, r.EndedAt) })
}

// outgoing returns the warned capacity that may run beside its replacement. What has lasting disks gets none.
func (f file) outgoing(at time.Time) int {
	if f.life.lasting() {
		return 0
	}
	return weigh(f.instances, func(i ec2sim.Instance) bool { return warnedAt(i, at) && !drainingAt(i, at) })
}

// extras returns the capacity that EC2 may have launched for warned instances which spotd had
// replaced already: an instance for each since the last rest, less what spotd has trimmed.
func (f file) extras(at time.Time) int {
	specs := f.life.inForce(at)
	rested := lastRest(specs, at)
	twice := count(f.instances, func(i ec2sim.Instance) bool {
		return !f.life.lasting() && !lastRun(i).WarnedAt.IsZero() && i.EndedAt.After(rested) && i.EndedAt.Before(at) && f.replacedTwice(i, specs, at)
	})
	trimmed := weigh(f.instances, func(i ec2sim.Instance) bool {
		unasked := len(f.life.inForce(i.EndedAt).unsettled(i.EndedAt)) == 0 && !specs.hasObjective()
		return within(i.EndedAt, rested, at) && unasked && !f.isCover(i.GroupID) && f.isTrim(i)
	})
	return max(0, twice*specs.most(change.largestWeight)-trimmed)
}

// isTrim reports whether an instance's end counts against the extras. Each raced move accounts for one end first.
func (f file) isTrim(i ec2sim.Instance) bool {
	if !endedBySpotd(i) {
		return false
	}
	rested := lastRest(f.life.inForce(i.EndedAt), i.EndedAt)
	accounted := count(f.instances, func(o ec2sim.Instance) bool {
		earlier := cmp.Or(o.EndedAt.Compare(i.EndedAt), cmp.Compare(o.ID, i.ID)) < 0
		return earlier && endedBySpotd(o) && o.EndedAt.After(rested) && f.racedMoves(o) > 0
	})
	return accounted >= f.racedMoves(i)
}

// replacedTwice reports whether a warned instance's fleet had a raised target at some time between its end
// and another. Its Spot request does the same if it launches again, though a new one was made at the warning.
func (f file) replacedTwice(i ec2sim.Instance, specs life, until time.Time) bool {
	fleet, inFleet := f.fleet(i.GroupID)
	if !inFleet {
		return slices.ContainsFunc(f.instances, func(o ec2sim.Instance) bool { return o.GroupID == i.GroupID && o.LaunchedAt.After(i.EndedAt) }) &&
			slices.ContainsFunc(f.requests, func(q ec2sim.SpotRequest) bool { return within(q.CreatedAt, lastRun(i).WarnedAt, until) })
	}
	target := specs.least(func(c change) int { return c.target(ec2sim.Spot) })
	for _, s := range slices.Backward(fleet.Settings) {
		if s.AppliedAt.IsZero() || s.AppliedAt.After(until) {
			continue
		}
		if raised := s.Target-s.OnDemandTarget > target; raised || s.AppliedAt.Before(i.EndedAt) {
			return raised
		}
	}
	return false
}

// wasExtra reports whether the extras account for an instance that spotd ended, and for those that went with it.
func (f file) wasExtra(i ec2sim.Instance) bool {
	together := weigh(f.instances, func(o ec2sim.Instance) bool {
		return o.Lifecycle == ec2sim.Spot && o.EndedAt.Equal(i.EndedAt) && f.isTrim(o)
	})
	return i.Lifecycle == ec2sim.Spot && f.extras(i.EndedAt.Add(-time.Nanosecond)) >= together
}

// knewOfWarning reports whether spotd had told of an instance's warning before its last check of a call.
func (f file) knewOfWarning(i ec2sim.Instance, arrived time.Time) bool {
	checked := arrived.Add(-checkToCall)
	return slices.ContainsFunc(i.Runs, func(r ec2sim.Run) bool {
		return (r.EndedAt.IsZero() || !r.EndedAt.Before(arrived)) && slices.ContainsFunc(f.events, func(e *spotdv1.Event) bool {
			return e.Type == spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED && e.GetInstance().GetId() == i.ID && within(e.Time.AsTime(), r.WarnedAt, checked)
		})
	})
}

func checkWarnedEnds(e *evidence, f file, complain complaint) {
	for _, i := range f.instances {
		arrived := e.terminations[i.ID].arrived
		// One that had left its target group before the warning had nothing more to give.
		if lastRun(i).EndedBy != ec2sim.EndedByTerminateInstances || !f.knewOfWarning(i, arrived) || drainingAt(i, lastRun(i).WarnedAt) {
			continue
		}
		history := f.life.inForce(arrived)
		if !slices.ContainsFunc(f.life.around(arrived), func(c change) bool { return userAsksToEnd(c, history, i) }) {
			complain(f.name, "%s was warned at %s, and spotd ended it at %s", i.ID, stamp(lastRun(i).WarnedAt), stamp(i.EndedAt))
		}
	}
}
