package goal

import (
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A demand is a capacity that something calls for.
type demand struct {
	capacity int32
	source   spotdv1.TargetSource
	reason   string
}

// updateTarget takes the target from a hold, or else from the spec and its scaling.
// One that others have set stands instead where on_drift says so, until a user names another or scaling reaches it.
func updateTarget(d *record.Draft, budget *Budget, readings []Reading, needsSamples bool) {
	target := d.Progress.Target
	was, wasFrom := target.Value, target.Source
	asked := updateScaling(d, readings, needsSamples)
	if hold := d.Hold(d.Now); hold != nil {
		asked = heldBy(d, hold)
	}

	if asked = followState(d, asked); d.Active.Job() {
		asked = demand{capacity: d.Active.WorkLeft(d.Progress.Job), source: record.FromJob}
	}
	if target.Withheld = 0; asked.source == record.FromSchedule || asked.source == record.FromMetric || asked.source == record.FromHold {
		if allowed := budget.allowTarget(d, asked.capacity); allowed < asked.capacity {
			target.Withheld, asked.capacity = asked.capacity-allowed, allowed
			asked.reason += ", but max_hourly_cost allows no more"
		}
	}
	target.Reprice = target.Reprice && budget != nil && !budget.HasQuote()
	declared := spec.TargetsFor(d.Active.Spec, asked.capacity)
	switch {
	case wasFrom != record.FromOutside || d.CapacityUnsent() || d.Active.Enforces():
		target.Value = declared
	case d.Active.Repairs(): // to put a raised target back would end instances
		target.Value = record.Higher(was, declared)
	}
	if target.Reason = ""; proto.Equal(target.Value, declared) {
		target.Source, target.Reason, target.Time = asked.source, asked.reason, nil
	}
	if !d.Active.UsesFleet() {
		target.Value = &statepb.Targets{Spot: record.Total(target.Value)}
	}
	if d.Deleting() {
		target.Value, target.Source, target.Reason = &statepb.Targets{}, record.FromSpec, ""
	} else {
		announce(d, record.Total(was), wasFrom)
	}

	if record.Total(target.Value) > record.Total(was) && slices.ContainsFunc(d.Members, (*record.Member).Lingers) {
		target.RaisedGeneration = d.Desired.CapacityGeneration
	}
	target.Lowered = target.Lowered || record.Lowers(was, target.Value)
}

func heldBy(d *record.Draft, hold *statepb.Hold) demand {
	held := demand{hold.Capacity, record.FromHold, "it is held until " + record.Timestamp(hold.EndTime)}
	if s := d.Active.Spec; s.Scaling != nil || hold.Sleeps {
		held.capacity = min(held.capacity, spec.MostCapacity(s))
	}
	return held
}

// announce tells of a new target, unless a change of the capacity, or drift, has an event that says it all.
func announce(d *record.Draft, was int32, wasFrom spotdv1.TargetSource) {
	target := d.Progress.Target
	now, why := record.Total(target.Value), target.Reason
	if now == was || d.Active.Job() || why == "" && (wasFrom == record.FromSpec || wasFrom == record.FromOutside) {
		return
	}
	if why == "" {
		why = "that is the spec's capacity"
	}
	switch {
	case wasFrom == record.FromHold && target.Source != record.FromHold:
		why = "the hold is over, and " + why
	case wasFrom == record.FromSchedule && target.Source != record.FromHold && target.Source != record.FromState && now < was && !d.CapacityUnsent():
		why = "a window is over, and " + why
	}
	d.Emit(spotdv1.EventType_EVENT_TYPE_TARGET_CHANGED, "target goes from %d to %d: %s", was, now, why)
}
