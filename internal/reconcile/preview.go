package reconcile

import (
	"maps"
	"slices"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/reconcile/observe"
	"github.com/spotd-project/spotd/internal/reconcile/status"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Refreshed is a record as new reads show it. It is for a plan, and not for storing.
type Refreshed struct {
	Record *record.Record
	// Drift is what others have changed in EC2.
	Drift []*spotdv1.Condition
	// Warnings tell of what could not be read.
	Warnings []*spotdv1.Condition
	// NeedsRead is set if it takes another read to tell drift from a stale view, or a call is worth a second try.
	NeedsRead bool

	// uncounted is the Spot capacity that runs on after a rebalance that spotd has not heard of.
	uncounted float64
}

// Refresh applies some reads to a record, in order. There may be none.
func Refresh(env Env, r *record.Record, reads []*cloud.Observation) Refreshed {
	d := open(env, r)
	d.Hurried = true
	for _, read := range reads {
		observe.Apply(d, observe.News{Observed: read})
	}
	d.Clock = record.Clock{Now: env.Now, Hurried: true} // with no read, no policy acts
	drift := status.Drift(d, advance(env, d).Goal)
	// What the policy undoes at once leaves no condition, only its event.
	for _, event := range d.Events {
		told := slices.ContainsFunc(drift, func(c *spotdv1.Condition) bool {
			return c.Message == event.Message || c.Reason == spotdv1.Reason_REASON_CANCELLED && event.GetGroup() != nil
		})
		if event.Type == spotdv1.EventType_EVENT_TYPE_DRIFT && !told && d.Progress.Target.Source != record.FromOutside {
			drift = append(drift, &spotdv1.Condition{Reason: spotdv1.Reason_REASON_DRIFT, Message: event.Message, Fix: observe.FixedBySpotd, WaitingHelps: true, Since: d.Stamp()})
		}
	}
	refreshed := Refreshed{Drift: drift}
	if len(reads) > 0 {
		refreshed.uncounted = uncountedIn(d, reads[len(reads)-1])
	}
	refreshed.NeedsRead, refreshed.Warnings = assessReads(d, reads)
	refreshed.Record = d.Close()
	return refreshed
}

// assessReads reports whether a plan needs another read, and returns what it must warn of if it gets none.
func assessReads(d *record.Draft, reads []*cloud.Observation) (needsRead bool, warnings []*spotdv1.Condition) {
	unconfirmed := observe.Unconfirmed(d)
	lost := lists.Filter(reads, func(o *cloud.Observation) bool { return o.VolumeTagsErr != nil })
	if len(lost) == 0 {
		return unconfirmed && len(reads) < record.ConfirmationReads, nil
	}
	failure := observe.FailureOf(d, lost[len(lost)-1].VolumeTagsErr)
	lastIsLost := reads[len(reads)-1].VolumeTagsErr != nil
	if lastIsLost || unconfirmed {
		warning := status.UnreadVolumeTags(d, failure)
		if record.IsTransient(failure) {
			warning.Fix = "plan again later"
		}
		warnings = append(warnings, warning)
	}
	// However many reads lose the tags of volumes, a plan makes only one extra read.
	retry := lastIsLost && len(lost) == 1 && record.IsTransient(failure)
	return retry || unconfirmed && len(reads) < record.ConfirmationReads+1, warnings
}

// uncountedIn returns what rebalancing fleets run beyond their targets and leave out of
// their own counts. Without an events queue, nothing else tells of a superseded instance.
func uncountedIn(d *record.Draft, read *cloud.Observation) (uncounted float64) {
	for _, g := range d.Groups {
		seen := read.Groups[g.ID()]
		if seen == nil || !g.Open() || !g.Current() || !g.Shape.GetFleet().GetCapacityRebalance() {
			continue
		}
		var running float64
		for _, m := range d.Members {
			if m.Group == g && m.Live() && !m.Superseded() && !m.Ending() {
				running += m.Instance.Weight
			}
		}
		uncounted += max(0, running-max(seen.Fulfilled*float64(g.UnitSize().FromEC2(1)), float64(record.Total(g.Highest()))))
	}
	return uncounted
}

// A Forecast is what a change will do.
type Forecast struct {
	Impact   *spotdv1.Impact
	Warnings []*spotdv1.Condition
	// Target is nil without scaling or a hold.
	Target *spotdv1.PlannedTarget
	// One of these is to be stored with the change, by whether its author has passed --discard-disks.
	ConsentWithFlag, ConsentWithoutFlag *statepb.DiskConsent
}

// Preview says what the change from one record to another does, beyond what is
// under way already, by running the planner to completion on both. Before is
// nil for a new request. Prices may be nil.
func Preview(env Env, before, after *record.Record, prices *Prices) Forecast {
	return Refreshed{Record: before}.Preview(env, after, prices)
}

// Preview is [Preview] from the refreshed record, with what only the reads tell.
func (r Refreshed) Preview(env Env, after *record.Record, prices *Prices) Forecast {
	before := r.Record
	c := change{consented: standingConsent(env, before, after), none: before == after}
	namesCapacity := before == nil || before.Desired.CapacityGeneration != after.Desired.CapacityGeneration ||
		spec.CanSleep(after.Desired.Request.Spec) && spec.MostCapacity(after.Desired.Request.Spec) < spec.MostCapacity(before.Desired.Request.Spec)
	volumes := volumeLossOf(env, before, after)
	c.after = lookAhead(env, volumes.granted(after), c.consented, namesCapacity, r.uncounted, prices.byPool())
	if c.none {
		c.before = c.after
	} else if before != nil {
		c.before = lookAhead(env, before, c.consented, false, r.uncounted, nil)
	}
	c.ends = maps.Clone(c.after.Ends)

	loss, pricing := c.diskLoss(), pricingOf(c.after.Draft, prices)
	f := Forecast{
		Impact:             &spotdv1.Impact{DiscardsDisks: loss.needed || volumes.needed, DiscardedInstances: loss.unagreed, DiscardedVolumes: volumes.unagreed},
		Target:             plannedTarget(c.after),
		ConsentWithFlag:    withVolumes(c.consentWithFlag(loss), slices.Concat(volumes.agreed, volumes.unagreed)),
		ConsentWithoutFlag: withVolumes(c.consentWithoutFlag(loss), volumes.agreed),
	}
	if !loss.needed { // without the flag, these stay
		for _, id := range loss.unagreed {
			c.ends[id] = false
		}
	}
	c.addInstances(f.Impact, pricing)
	f.Warnings = slices.Concat(r.Warnings, priceCapWarning(c.after, pricing), ambiguousPriceWarning(c.after), costCapWarning(c.after, f.Impact, pricing))
	c.addGroups(f.Impact)
	if g := c.after.Goal; g.Placement != nil {
		addObjectiveCost(f.Impact, c.after.Draft, pricing, g.Spares(), float64(g.Fallback))
	}
	return f
}

func plannedTarget(o *outlook) *spotdv1.PlannedTarget {
	target := o.Draft.Progress.Target
	if o.Draft.Progress.Scaling == nil && target.Source != record.FromHold {
		return nil
	}
	planned := &spotdv1.PlannedTarget{Capacity: record.Total(target.Value), Source: target.Source, Reason: target.Reason}
	if goal.AwaitsSamples(o.Draft) && target.Source != record.FromHold {
		planned.Reason += "; the metrics have yet to be read, and may raise it"
	}
	for _, r := range o.Goal.Readings {
		reading := &spotdv1.MetricReading{Metric: r.Metric, Value: &r.Value, Need: r.Need}
		if f := r.Failure; f != nil {
			reading.Value, reading.Failure = nil, strings.TrimSuffix(f.Cause+": "+f.Detail, ": ")
		}
		planned.Readings = append(planned.Readings, reading)
	}
	return planned
}

// A change compares the outlooks before and after an edit.
type change struct {
	before *outlook // nil for a new request
	after  *outlook
	none   bool
	// These are sets of units' ids.
	ends, consented map[string]bool
}

// endsAnyway reports whether a unit would leave without the change too.
func (c change) endsAnyway(u capacity.Unit) bool { return c.before != nil && c.before.Ends[u.ID] }

// lowers reports whether the change lowers the target of any type.
func (c change) lowers() bool {
	if c.before != nil && spec.CanSleep(c.after.Draft.Active.Spec) { // its target is only how many run
		return c.after.Plan.Want[capacity.Spot] < c.before.Plan.Want[capacity.Spot]
	}
	return c.before != nil && record.Lowers(c.before.Goal.Target, c.after.Goal.Target)
}

// addInstances counts the instances that end and the capacity that is launched, and prices the result.
func (c change) addInstances(impact *spotdv1.Impact, prices pricing) {
	o, d := c.after, c.after.Draft
	lacking := o.lacking()
	var replaced, newlyReplaced int32
	var before, after bill
	var pending, newEnd bool
	for _, u := range o.Plan.Units {
		m := d.Member(u.ID)
		if m != nil && m.Live() {
			before.keep(m)
		}
		isNew := c.ends[u.ID] && !c.endsAnyway(u)
		if isNew && m != nil && m.Protected() {
			impact.ProtectedInstances++
		}
		newEnd, pending = newEnd || isNew, pending || u.Health == capacity.Empty
		successor := o.successorOf(u, lacking)
		switch {
		case u.Stage == capacity.Ending || c.ends[u.ID] && u.Health == capacity.Empty:
			continue
		case !c.ends[u.ID] && m != nil:
			if c.addSleep(impact, m) {
				after.keep(m)
			}
			continue
		case !c.ends[u.ID]:
		case capacity.Covers(0, lacking[successor]) || o.Plan.Frozen || o.Goal.Job != nil || !isNew && u.Version == capacity.Current:
			if isNew {
				impact.RemovedInstances++
				impact.KeptVolumes += keptVolumes(m)
			}
			continue
		default:
			if replaced, lacking[successor] = replaced+1, lacking[successor]-u.Weight; isNew {
				newlyReplaced++
				impact.KeptVolumes += keptVolumes(m)
			}
		}
		if m == nil || successor != u.Type || !m.Asleep && d.Active.Allowed.For(m.Instance) == nil {
			after.fresh[successor] += u.Weight
		} else if c.addSleep(impact, m) {
			after.relaunch(m, prices)
		}
	}
	// A change that supersedes a rollout answers for all that is still to be replaced.
	if newlyReplaced > 0 || c.before != nil && c.before.Draft.Active.Revision != d.Active.Revision {
		impact.ReplacedInstances = replaced
		impact.BatchInstances = min(max(1, int32(o.Batch)), replaced) //nolint:gosec // a count of instances
	}
	if launchedOnce := d.Active.OneTime() && len(d.Groups) > 0; !o.Plan.Frozen && !launchedOnce {
		for t, missing := range lacking {
			after.fresh[t] += max(0, missing)
		}
		impact.AddedCapacity = capacity.Tidy(max(0, max(0, lacking[capacity.Spot])+max(0, lacking[capacity.OnDemand])-c.shortfall()))
	}
	addCosts(impact, d, prices, before, after)
	impact.LowestReadyCapacity = capacity.Tidy(o.LowestReady)

	if replaced > 0 && o.Goal.Surge == 0 && spec.CanSleep(d.Active.Spec) { // those that sleep are no help in a dip
		impact.LowestReadyCapacity = min(impact.LowestReadyCapacity, float64(max(0, record.Total(o.Goal.Target)-1)))
	}
	if c.before != nil && (newEnd || c.lowers() || c.before.Draft.Desired.LaunchGeneration != d.Desired.LaunchGeneration) {
		launches := impact.ReplacedInstances > 0 || !capacity.Covers(0, max(lacking[capacity.Spot], lacking[capacity.OnDemand]))
		impact.Uncertain = o.Goal.Placement != nil || c.before.Goal.Placement != nil || c.before.Goal.Fallback > 0 ||
			c.before.short || pending || c.before.Draft.InRollout() || (launches || slices.ContainsFunc(d.Members, (*record.Member).Protected)) && o.hasMixedWeights() || c.lowers() && c.before.uncounted > 0
	}
}

// addSleep counts an instance if the change stops or starts it, and reports whether it runs afterwards.
func (c change) addSleep(impact *spotdv1.Impact, m *record.Member) (runs bool) {
	if c.before == nil {
		return m.Live()
	}
	switch was := c.before.Draft.Member(m.ID()); {
	case m.Asleep:
		if m.Live() && !was.Asleep {
			impact.StoppedInstances++
		}
		return false
	case record.SleeperOf(m).NeedsStart():
		if !record.SleeperOf(was).NeedsStart() {
			impact.StartedInstances++
		}
		return true
	}
	return m.Live()
}

func keptVolumes(m *record.Member) int32 {
	if m == nil {
		return 0
	}
	return int32(len(m.Instance.KeptVolumes)) //nolint:gosec // at most a few dozen
}

// shortfall is what was to be launched anyway, which the change does not add.
func (c change) shortfall() float64 {
	if c.before == nil || c.before.Goal.Main != nil && !c.before.Goal.Main.Open() {
		return 0
	}
	lacking := c.before.lacking()
	for _, u := range c.before.Plan.Units {
		if c.before.Ends[u.ID] && u.Version != capacity.Current && u.Stage != capacity.Ending && u.Health != capacity.Empty {
			lacking[c.before.successorOf(u, lacking)] -= u.Weight // it is replaced
		}
	}
	return max(0, lacking[capacity.Spot]) + max(0, lacking[capacity.OnDemand])
}

func (c change) addGroups(impact *spotdv1.Impact) {
	o, d := c.after, c.after.Draft
	stays := o.GroupsInUse(func(i int) bool { return !o.Ends[o.Plan.Units[i].ID] })
	for _, g := range lists.Filter(d.Groups, (*record.Group).Open) {
		if stays[g] {
			impact.KeptGroups = append(impact.KeptGroups, g.ID())
		} else if !c.none {
			impact.RetiredGroups = append(impact.RetiredGroups, g.ID())
		}
	}
	if impact.NewGroup = impact.ReplacedInstances > 0 || impact.AddedCapacity > 0; d.Active.UsesFleet() && o.Goal.Job == nil {
		impact.NewGroup = !o.Plan.Frozen && o.Goal.Main == nil
	}
}
