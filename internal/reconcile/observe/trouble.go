package observe

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file notes why capacity is missing: what EC2 says of a group, and of an instance that it has lost.

func observeTrouble(d *record.Draft, g *record.Group, seen *cloud.Group) {
	// A fleet that is slow to change may say why, even though it is not short.
	if g.IsFleet() && seen.Fulfilled >= float64(record.Total(g.Sent().Targets)) && seen.State != cloud.GroupModifying || g.Launches != nil && g.Launches.Awaited == 0 {
		g.Trouble, g.OtherTroubles = nil, nil
		return
	}
	troubles := troublesOf(d, g, seen)
	if m := d.Member(seen.InstanceID); m != nil && m.Live() && seen.Reclaimed { // EC2 may word a warning as if it were the end
		g.Trouble, g.OtherTroubles = nil, nil
		return
	}
	if len(troubles) == 0 && !seen.TroubleRead {
		return
	}
	atCap := isAtPriceCap(d, g)
	if atCap && !slices.ContainsFunc(troubles, isPriceCap) {
		troubles = append(troubles, &statepb.Failure{Class: cloud.PriceCap, Since: d.Stamp()})
	}
	// Each class keeps its age for as long as any pool has it.
	before, latest := slices.Concat(g.OtherTroubles, []*statepb.Failure{g.Trouble}), map[cloud.Class]*statepb.Failure{}
	for _, f := range troubles {
		latest[f.Class] = record.Continue(lists.Find(before, func(old *statepb.Failure) bool { return old.GetClass() == f.Class }), f)
	}
	if g.Trouble = record.Verdict(record.PoolsOf(g.Sent()), troubles); atCap { // then no pool could launch, whatever else is wrong with it
		g.Trouble = latest[cloud.PriceCap]
	}
	g.OtherTroubles = lists.Filter(troubles, func(f *statepb.Failure) bool { return f == latest[f.Class] && f.Class != g.Trouble.Class })
}

// noteEmptyPools remembers in which of their pools groups have found no Spot capacity.
func noteEmptyPools(d *record.Draft, o *cloud.Observation) {
	for _, g := range d.Groups {
		seen := o.Groups[g.ID()]
		if seen == nil || g.Trouble == nil || g.Public.Fallback || !g.IsFleet() && !g.RefusedByPool() {
			continue
		}
		for _, f := range lists.Filter(troublesOf(d, g, seen), func(f *statepb.Failure) bool { return f.Class == cloud.NoCapacity }) {
			for _, pool := range lists.Filter(record.PoolsOf(g.Sent()), func(pool *statepb.Pool) bool { return record.Concerns(f.OnlyIn, pool) }) {
				d.Learning().NoteFailedLaunch(record.SpotPoolOf(pool), f)
			}
		}
	}
}

// troublesOf returns what EC2 has said of a group's present settings, oldest first.
func troublesOf(d *record.Draft, g *record.Group, seen *cloud.Group) (troubles []*statepb.Failure) {
	for _, trouble := range seen.Troubles {
		if trouble.At.Before(g.TroubleAfter.AsTime()) {
			continue
		}
		f := FailureOf(d, trouble.Error)
		if f.OnlyIn = trouble.OnlyIn; contradicts(f, g.Shape, record.PoolsOf(g.Sent())) {
			f.Class = cloud.Unknown
		}
		troubles = append(troubles, f)
	}
	return troubles
}

func isPriceCap(f *statepb.Failure) bool { return f.Class == cloud.PriceCap }

// isAtPriceCap reports whether a fleet's Spot Instances leave too little of its total price for another like them.
// No source says in what words EC2 tells of that, and fallback must not spend past it.
func isAtPriceCap(d *record.Draft, g *record.Group) bool {
	limit, err := strconv.ParseFloat(g.Shape.GetFleet().GetMaxTotalPrice(), 64)
	if err != nil {
		return false // there is none
	}
	cost, cheapest := 0.0, math.Inf(1)
	for _, m := range d.Members {
		if price := m.Instance.HourlySpotPrice; m.Group == g && m.Live() && !m.Instance.OnDemand && price > 0 {
			cost, cheapest = cost+price, min(cheapest, price)
		}
	}
	return cost > 0 && cost+cheapest > limit
}

// contradicts reports whether EC2 blames a limit that was never set.
func contradicts(f *statepb.Failure, shape *spotdv1.Spec, pools []*statepb.Pool) bool {
	unlimited := func(pool *statepb.Pool) bool { return pool.MaxPrice == "" }
	concerned := lists.Filter(pools, func(pool *statepb.Pool) bool { return record.Concerns(f.OnlyIn, pool) })
	switch f.Class {
	case cloud.PriceCap:
		return shape.GetFleet().GetMaxTotalPrice() == ""
	case cloud.PriceTooLow:
		return slices.ContainsFunc(concerned, unlimited) || len(lists.Filter(pools, unlimited)) == len(pools)
	}
	return false
}

// launchFailures has the class of each cause of an early end that says nothing against what was launched.
var launchFailures = map[cloud.Cause]cloud.Class{
	cloud.CauseNoCapacity: cloud.NoCapacity,
	cloud.CauseQuota:      cloud.Quota,
	cloud.CauseUnknown:    cloud.Unknown,
}

// noteLoss deals with an instance that has stopped or ended, though spotd did not end it. The gap may be nil.
func noteLoss(d *record.Draft, m *record.Member, cause cloud.Cause, gap *gap) {
	wasReady, warned, reason := m.Readiness != record.Unready, m.Threat == record.Warned, m.Instance.StateReason
	outcome := cmp.Or(d.Progress.OneTime, &statepb.OneTime{})
	switch {
	case cause == cloud.CauseInterruption, cause == cloud.CauseUnknown && warned:
		if !warned {
			m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED, "was reclaimed by EC2")
			d.Learning().NoteInterruption(m, 0)
		}
		outcome.Interrupted++
	case cause == cloud.CauseUser, (wasReady || d.Active.Job()) && m.Leaving().ShutItselfDown(): // its work is done
	case gap != nil && m.Leaving().ShutItselfDown(): // it may have become ready while spotd was not reading
	case cause == cloud.CauseFailure:
		m.Readying().Die()
	case wasReady && reason == "": // nothing suggests a fault
	default:
		if cause == cloud.CauseUnknown {
			outcome.Unknown = true
		} else {
			outcome.Interrupted++
		}
		if code, _, _ := strings.Cut(reason, ":"); !d.Passed(m.Instance.LaunchTime, record.Infancy) && m.Current() {
			d.CoolDown(m.Pool(), FailureOf(d, &cloud.Error{Class: launchFailures[cause], Code: code, Message: reason}))
		}
	}
}
