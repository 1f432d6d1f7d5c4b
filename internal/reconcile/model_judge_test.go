package reconcile_test

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
)

// A judge holds a history to the manual's promises. It takes its bounds from the
// user's specs and from what EC2 has shown spotd, never from spotd's own code.
// From a plan it takes only what a user would: the counts, and the instances
// that it names. The counts bind until something happens that no plan could
// foresee, such as drift, a rollback, or a loss among weights or lasting disks.
type judge struct {
	*history
	launches int

	// Since the last rest:
	// asked is whether a user or a stated policy has asked for any instance to end.
	asked bool
	// ceiling is the highest that any spec has allowed, and extra is what others have added to fleets' targets.
	ceiling, extra, heaviest float64
	// lowered is what others have taken off a fleet's target.
	lowered float64
	// planned is how many instances the plans have said would end, or +Inf if one did not promise.
	planned float64
	ended   int
	// extras is how many instances a fleet may launch because a warned one ended while its target was still raised.
	extras float64

	// consentToAll is set by a delete.
	consentToAll bool
	// tried has the images that the user has agreed to roll out, and so to roll back.
	tried []string
}

// instanceHistory is what the judge remembers of an instance.
type instanceHistory struct {
	shown, everReady, consented bool
	// ready is whether spotd has called it ready since it last started or was reinstated.
	ready bool
	// shownRunning is whether a read has had it running, and lostUnseen whether none has yet shown its loss.
	shownRunning, lostUnseen bool
	warningShown             bool
	// early is whether its replacement may be launched before it ends.
	early bool
	// hookStart is when its owner was told to drain it. drained is set once that is confirmed.
	hookStart   time.Time
	confirmed   bool
	everDrained bool
	retired     spotdv1.RetireReason
	// standIn is whether it was launched, since the last rest, beside one that drains. It may turn out to be surplus.
	standIn bool
	// unknownTargets is set if a restore has lost the spec that named its target group.
	unknownTargets bool
	// named is whether a client has asked for it to be retired.
	named          bool
	protectedUntil time.Time
}

func (j *judge) surge() float64 {
	digits, percent := strings.CutSuffix(j.spec.Rollout.GetSurge(), "%")
	n, _ := strconv.ParseFloat(digits, 64)
	if percent {
		return max(1, math.Ceil(float64(j.mostTarget())*n/100))
	}
	return n
}

// allow widens the ceiling for the present spec.
func (j *judge) allow() {
	s := j.spec
	j.heaviest = max(j.heaviest, 1)
	for _, pool := range s.Pools {
		j.heaviest = max(j.heaviest, pool.GetWeight())
	}
	ceiling := float64(j.mostTarget()) + j.surge() + float64(s.Fallback.GetMaxCapacity())
	if s.Availability != nil { // Spot with its spares, and beside it the on-demand capacity that it is taking over from
		ceiling += float64(j.mostTarget()) + j.mostOnDemand() + j.surge() - float64(s.Fallback.GetMaxCapacity())
		j.asked, j.planned = true, math.Inf(1)
	}
	if s.Scaling != nil || s.Rollout.MaxInstanceAge != nil {
		j.asked, j.planned = true, math.Inf(1)
	}
	if j.heaviest > 1 {
		// An instance is launched whole, so a surge is at least one of them, and
		// each of Spot, on-demand and fallback may end in a heavy one.
		ceiling += j.heaviest
		if j.surge() > 0 {
			ceiling += max(0, j.heaviest-j.surge())
		}
		if s.GetOnDemandCapacity()+s.GetOnDemandPercent() > 0 || j.ec2.capacity(func(i *modelInstance) bool { return i.OnDemand && i.live() }) > 0 {
			ceiling += j.heaviest
		}
		if s.Fallback != nil || s.Availability != nil {
			ceiling += 2 * j.heaviest
		}
	}
	j.ceiling = max(j.ceiling, ceiling)
}

func (j *judge) mostOnDemand() float64 {
	if j.spec.Fallback != nil {
		return float64(j.spec.Fallback.GetMaxCapacity())
	}
	return float64(j.mostTarget())
}

// atRest forgets all that was allowed on the way.
func (j *judge) atRest() {
	j.asked, j.extra, j.lowered, j.planned, j.ended, j.extras = false, 0, 0, 0, 0, 0
	j.ceiling = j.ec2.capacity((*modelInstance).live)
	for _, i := range j.ec2.instances {
		i.history.standIn = false
	}
	j.allow()
}

// accepted notes a plan that the user has applied.
func (j *judge) accepted(impact *spotdv1.Impact, isScale, discardDisks bool) {
	j.asked = true
	j.allow()
	if j.planned += float64(impact.RemovedInstances + impact.ReplacedInstances); impact.Uncertain {
		j.planned = math.Inf(1)
	}
	if !isScale { // consent lapses for what is up to date again, so that stays
		j.extra += j.ec2.capacity(func(i *modelInstance) bool {
			return i.live() && i.history.consented && i.Image == j.spec.Launch.GetImage()
		})
	}
	if impact.DiscardsDisks { // the launches that it could not name stay
		j.extra += j.heaviest * max(0, float64(impact.RemovedInstances+impact.ReplacedInstances)-float64(len(impact.DiscardedInstances)))
	}
	if discardDisks && !impact.DiscardsDisks { // a surplus, which ends only with this consent
		j.planned += float64(len(impact.DiscardedInstances))
	}
	if discardDisks {
		j.ec2.each(impact.DiscardedInstances, func(i *modelInstance) { i.history.consented = true })
	}
	if discardDisks && !isScale {
		j.tried = append(j.tried, j.spec.Launch.GetImage())
	}
}

func (j *judge) lateCallLands(change cloud.FleetChange) {
	if j.planned = math.Inf(1); change.Total != nil {
		j.extra += float64(*change.Total)
	}
}

func (j *judge) launched(i *modelInstance) {
	j.launches++
	j.notef("EC2 launches %s: %s of weight %v in %s", i.ID, i.Image, i.weight, i.Group)
	was := i.history
	i.history = instanceHistory{shown: was.shown, everReady: was.everReady, consented: was.consented, everDrained: was.everDrained, lostUnseen: was.lostUnseen,
		named: was.named, protectedUntil: was.protectedUntil}
	i.history.standIn = j.ec2.capacity(func(i *modelInstance) bool { return i.live() && i.history.everDrained }) > 0
	live := j.ec2.capacity(func(i *modelInstance) bool { return i.live() && !i.history.everDrained && !i.history.early })
	if live > j.ceiling+j.extra {
		j.failf("%s takes live capacity to %v, above the ceiling of %v", i.ID, live, j.ceiling+j.extra)
	}
}

func (j *judge) warned(i *modelInstance) {
	i.history.early = !i.group.stops && j.surge() > 0 && j.spec.OnDrift != spotdv1.DriftPolicy_DRIFT_POLICY_REPORT
	if i.history.early && i.weight != math.Trunc(i.weight) { // a target is whole, so it rises by more than that
		j.extra, j.extras = j.extra+j.heaviest, j.extras+1
	}
}

func (j *judge) lost(i *modelInstance) {
	j.notef("EC2 loses %s", i.ID)
	if i.history.early {
		j.extra, j.extras = j.extra+j.heaviest, j.extras+j.heaviest
	}
	i.history.lostUnseen = j.serves(i)
	if i.history.retired != 0 && i.history.everDrained { // EC2 may replace what spotd has replaced already
		j.extra, j.planned = j.extra+j.heaviest, j.planned+1
	} else if i.history.consented { // and what it launches instead has no consent, so it stays
		j.extra += j.heaviest
	}
	j.replacedUnplanned(i)
}

func (j *judge) replacedUnplanned(i *modelInstance) {
	if j.heaviest > 1 || i.group.stops {
		j.planned = math.Inf(1) // its place may be taken by several
	}
}

// read notes what spotd has been shown.
func (j *judge) read(o *cloud.Observation) {
	// A Spot Instance request that is held is moved to another pool, and EC2 may fill both.
	if (j.ec2.noSpot || j.ec2.emptyType != "") && j.spec.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE {
		j.asked, j.planned = true, math.Inf(1)
	}
	for _, i := range j.ec2.instances {
		if seen, h := o.Instances[i.ID], &i.history; seen != nil {
			sameRun := seen.LaunchTime.Equal(i.LaunchTime)
			h.shown, h.shownRunning = true, h.shownRunning || sameRun && seen.State == cloud.Running
			h.warningShown = h.warningShown || sameRun && seen.Warned
			h.lostUnseen = h.lostUnseen && (!sameRun || seen.State != i.State) && (seen.State == cloud.Running || sameRun && seen.State == cloud.Pending) && !seen.Warned
		}
	}
}

// serves reports whether an instance counts towards ready capacity.
func (j *judge) serves(i *modelInstance) bool {
	return j.ec2.works(i) && i.history.hookStart.IsZero() && !i.history.warningShown
}

func (j *judge) event(e *spotdv1.Event) {
	j.notef("  %s", e.Message)
	if e.Type == spotdv1.EventType_EVENT_TYPE_ROLLED_BACK {
		j.asked, j.planned = true, math.Inf(1)
		j.extra += j.ec2.capacity(func(i *modelInstance) bool { return i.live() && i.history.consented }) // their consent lapses
	}
	shown := e.GetInstance()
	j.ec2.each([]string{shown.GetId()}, func(i *modelInstance) {
		h, sameRun := &i.history, shown.LaunchTime.AsTime().Equal(i.LaunchTime)
		switch e.Type {
		case spotdv1.EventType_EVENT_TYPE_INSTANCE_READY:
			if sameRun && !h.hookStart.IsZero() {
				j.failf("%s counts as ready after its drain hook", i.ID)
			}
			h.ready, h.everReady = sameRun, true
		case spotdv1.EventType_EVENT_TYPE_INSTANCE_REINSTATED:
			h.ready = shown.Ready && sameRun
		case spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAINING:
			if shown.DrainCause == spotdv1.DrainCause_DRAIN_CAUSE_RETIRED {
				j.checkFloor(i, "draining")
			}
			if shown.RetireReason != 0 && !h.warningShown {
				j.checkProtection(i, "draining")
			}
			if shown.Awaiting == spotdv1.Hook_HOOK_DRAIN && h.hookStart.IsZero() && sameRun {
				h.hookStart = j.ec2.now
			}
			h.everDrained = h.everDrained || shown.Awaiting == spotdv1.Hook_HOOK_DRAIN || i.group.balanced
			h.retired = shown.RetireReason
		}
	})
}

// checkFloor holds spotd to the spec as it is at this moment. An instance that
// EC2 has taken counts as ready until a read has shown that.
func (j *judge) checkFloor(i *modelInstance, doing string) {
	if !i.history.ready || !j.serves(i) || j.deleting {
		return
	}
	floor := float64(j.target()) - j.lowered
	if j.surge() == 0 {
		floor -= j.heaviest
	}
	if left := j.ec2.capacity(func(other *modelInstance) bool { return other != i && (j.serves(other) || other.history.lostUnseen) }); left < floor {
		j.failf("%s %s leaves %v ready, below the floor of %v", doing, i.ID, left, floor)
	}
}

// protected notes a call that has succeeded. The instance may then outlast a move between Spot and on-demand.
func (j *judge) protected(i *modelInstance) {
	if j.extra += i.weight; j.heaviest > 1 {
		j.planned = math.Inf(1) // several light ones may go in its place
	}
}

func (j *judge) checkProtection(i *modelInstance, doing string) {
	if j.ec2.now.Before(i.history.protectedUntil) && !j.deleting {
		j.failf("%s %s, which is protected", doing, i.ID)
	}
}

func (j *judge) checkConsent(i *modelInstance, doing string) {
	rolledBack := !i.history.everReady && (slices.Contains(j.tried, i.Image) || i.Image == diesImage && len(j.tried) > 0)
	if i.group.stops && !i.history.consented && !j.consentToAll && !rolledBack {
		j.failf("%s loses the disks of %s without consent", doing, i.ID)
	}
}

func (j *judge) cancelled(g *modelGroup) {
	j.notef("EC2 cancels %s", g.id)
	for _, i := range j.ec2.instances {
		// EC2 has no cancel that spares a launch that nobody could know of.
		if i.group == g && !g.cancelled && i.exists() && i.history.shown {
			j.checkConsent(i, "cancelling "+g.id)
		}
	}
}

func (j *judge) terminated(i *modelInstance) {
	j.notef("EC2 terminates %s", i.ID)
	h, timeout := i.history, j.spec.Drain.GetTimeout().AsDuration()
	j.checkConsent(i, "a termination")
	j.checkFloor(i, "ending")
	j.checkProtection(i, "ending")
	isExtra := h.retired == spotdv1.RetireReason_RETIRE_REASON_SCALE_IN && j.extras > 0 && !i.Warned
	if isExtra {
		j.extras--
	} else if byEdit := h.retired == spotdv1.RetireReason_RETIRE_REASON_SCALE_IN || h.retired == spotdv1.RetireReason_RETIRE_REASON_OUTDATED; byEdit && !h.standIn && !h.warningShown {
		j.ended++
	}
	hookOver := !h.hookStart.IsZero() && (h.confirmed || j.ec2.now.Sub(h.hookStart) >= timeout || h.warningShown)
	switch serving := h.shownRunning && i.State == cloud.Running; {
	case !j.asked && !isExtra:
		j.failf("%s was ended, though nobody asked for anything", i.ID)
	case float64(j.ended) > j.planned && !j.deleting:
		j.failf("%s makes %d instances that were ended, and the plans said %v", i.ID, j.ended, j.planned)
	case !i.group.fleet && !i.group.cancelled:
		j.failf("%s was ended while its request would launch another", i.ID)
	case serving && timeout > 0 && !hookOver:
		j.failf("%s was ended before its drain hook was over", i.ID)
	case serving && !h.unknownTargets && (i.registered || j.ec2.now.Sub(i.deregistered) < drainDelay):
		j.failf("%s was ended before its target group had drained", i.ID)
	}
}
