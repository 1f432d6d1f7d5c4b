package reconcile

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/actions"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/reconcile/observe"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// An outlook is where the planner takes a record if EC2 delivers all that it is asked for.
type outlook struct {
	actions.Step
	capacity.Projection
	// unseen has the units that stand for launches which no read has shown, and says whether their disks are meant to last.
	unseen map[string]bool
	// short is set if EC2 has yet to deliver something that it was asked for.
	short bool
	// uncounted is Spot capacity among the units that stay which their fleet no longer counts. Which units those are is not known.
	uncounted float64
}

// lookAhead runs the planner to completion. It takes every disk that stands in
// the way to have consent, though it lets those go first that really have.
// With trims unset, it keeps the lasting instances that are merely surplus.
func lookAhead(env Env, r *record.Record, consented map[string]bool, trims bool, uncounted float64, prices map[cloud.PoolKey]cloud.Price) *outlook {
	d := open(env, r)
	observe.AllowForRestore(d)
	observe.Prices(d, prices)
	o := &outlook{Step: advanceWith(goal.Options{Foresee: true}, env, d), unseen: map[string]bool{}}
	in := &o.Plan.Input
	in.Surge, in.Frozen = float64(o.Goal.Surge), d.Deleting() || d.Expired()
	if o.Goal.Job == nil { // no change ends what a job is launching
		in.Units = append(in.Units, o.unseenLaunches()...)
	}
	o.wakeAll()

	var running capacity.Amount
	var heaviest float64
	for _, u := range in.Units {
		if u.Counts() && u.Version == capacity.Current && u.Stage == capacity.Staying {
			running[u.Type], heaviest = running[u.Type]+u.Weight, max(heaviest, u.Weight)
		}
	}
	running[capacity.Spot] -= uncounted
	named := d.CapacityUnsent() || o.Goal.Main != nil && o.Goal.Main.TrimDue
	overshoots := capacity.Covers(running[capacity.Spot]+running[capacity.OnDemand]-heaviest, in.Want[capacity.Spot]+in.Want[capacity.OnDemand])
	for i := range in.Units {
		u := &in.Units[i]
		u.Trimmable = u.Trimmable || named && (overshoots || capacity.Covers(running[u.Type]-heaviest, in.Want[u.Type]))
		if m := d.Member(u.ID); m != nil && m.Group.KeepsDisks() {
			if consented[u.ID] {
				u.Stage = max(u.Stage, capacity.Draining) // so that it may be trimmed, and goes before those that have no consent
			}
			u.MustStay = !consented[u.ID] && !trims && u.Version == capacity.Current && u.Stage != capacity.Spent
		}
	}
	o.Projection = capacity.Complete(*in)
	o.outwaitProtection()
	if !slices.ContainsFunc(in.Units, func(u capacity.Unit) bool { return o.Ends[u.ID] && u.Counts() && u.Stage != capacity.Ending }) {
		o.uncounted = uncounted
	}
	return o
}

// wakeAll plans for the time when the instances that sleep have been started, since a change reaches them then.
func (o *outlook) wakeAll() {
	in := &o.Plan.Input
	most := float64(spec.MostCapacity(o.Draft.Active.Spec))
	for i := range in.Units {
		if u := &in.Units[i]; u.Health == capacity.Asleep {
			u.Health, in.Want[capacity.Spot] = capacity.Stopped, min(in.Want[capacity.Spot]+1, most)
		}
	}
}

// outwaitProtection carries the projection on to when every protection has ended. What could go before then still goes first.
func (o *outlook) outwaitProtection() {
	if !slices.ContainsFunc(o.Draft.Members, (*record.Member).Protected) {
		return
	}
	in := o.Plan.Input
	in.Units = slices.Clone(in.Units)
	for i := range in.Units {
		u := &in.Units[i]
		if m := o.Draft.Member(u.ID); m != nil && m.Protected() && !m.Group.KeepsDisks() {
			u.MustStay = false
		} else if o.Ends[u.ID] {
			u.Named = true
		}
	}
	o.Projection = capacity.Complete(in)
}

// unseenLaunches returns units for what EC2 has been asked for and is about to launch.
func (o *outlook) unseenLaunches() (units []capacity.Unit) {
	d := o.Draft
	for _, g := range lists.Filter(d.Groups, (*record.Group).Open) {
		if !g.IsFleet() { // it counts only while the request itself is a unit, with no instance
			o.unseen[g.ID()] = g.Trouble == nil && g.KeepsDisks()
		} else if !d.Active.OneTime() || !g.Launched {
			missing := actions.AmountOf(g.Highest(), g.Public.Fallback).Less(o.Plan.CountedBy(g.ID()))
			if o.short = o.short || slices.Max(missing[:]) > 0; g.Trouble == nil {
				pools := append(record.PoolsOf(g.Sent()), record.PoolsOf(g.Config)...)
				units = append(units, o.standIns(g.ID(), g.ID(), missing, o.Goal.Keeps(g), g.Shape, pools)...)
			}
		}
	}
	for _, intent := range d.Progress.Intents {
		call := intent.GetInstances()
		shape, amount, pools := call.GetShape(), capacity.Amount{capacity.Spot: float64(call.GetCount())}, []*statepb.Pool{call.GetPool()}
		if f := intent.GetFleet(); f != nil {
			shape, amount, pools = f.Shape, actions.AmountOf(f.Targets, f.Fallback), lists.Map(f.Overrides, (*statepb.Override).GetPool)
		}
		if shape != nil {
			o.short = true
			units = append(units, o.standIns(intent.Token, "", amount, proto.Equal(shape, d.Active.Shape) && !d.Deleting(), shape, pools)...)
		}
	}
	return units
}

// standIns returns the units that a group or an intent would launch to make up an amount.
func (o *outlook) standIns(source, fleet string, amount capacity.Amount, kept bool, shape *spotdv1.Spec, pools []*statepb.Pool) (units []capacity.Unit) {
	u := capacity.Unit{Fleet: fleet, Weight: record.WeightOf(pools[0]), Health: capacity.Unready, Born: o.Draft.Now.Unix(), Trimmable: true}
	for _, pool := range pools {
		if u.Weight = min(u.Weight, record.WeightOf(pool)); !kept || !o.Draft.Active.Allowed.Launches(pool) {
			u.Version = capacity.Outdated
		}
	}
	for t, missing := range amount {
		if u.Type = capacity.Type(t); o.isSizedByEC2(pools[0]) {
			u.Weight = missing
		}
		for ; !capacity.Covers(0, missing); missing -= u.Weight {
			u.ID = fmt.Sprint(source, "/", len(units))
			units, o.unseen[u.ID] = append(units, u), spec.KeepsDisks(shape)
		}
	}
	return units
}

// isSizedByEC2 reports whether only EC2 knows the weights of a pool's instances.
func (o *outlook) isSizedByEC2(pool *statepb.Pool) bool {
	return pool.Weight == nil && o.Draft.Active.Spec.CapacityUnit != spotdv1.CapacityUnit_CAPACITY_UNIT_UNITS
}

// lacking returns the capacity that has to be launched, beyond the units that stay.
func (o *outlook) lacking() capacity.Amount {
	lacking := o.Plan.Want
	lacking[capacity.Spot] += o.uncounted
	for _, u := range o.Plan.Units {
		if !o.Ends[u.ID] && u.Counts() {
			lacking[u.Type] -= u.Weight
		}
	}
	return lacking
}

// successorOf returns the type that would take the place of a unit that ends, given what is lacking. Under an objective, Spot may take that of cover.
func (o *outlook) successorOf(u capacity.Unit, lacking capacity.Amount) capacity.Type {
	if o.Goal.Placement != nil && u.Type == capacity.Fallback && capacity.Covers(0, lacking[u.Type]) {
		return capacity.Spot
	}
	return u.Type
}

// hasMixedWeights reports whether it is up to EC2 how many instances make up a capacity.
func (o *outlook) hasMixedWeights() bool {
	pools := o.Draft.Active.Allowed.List
	weight := record.WeightOf(pools[0])
	return o.isSizedByEC2(pools[0]) ||
		slices.ContainsFunc(pools, func(p *statepb.Pool) bool { return record.WeightOf(p) != weight }) ||
		slices.ContainsFunc(o.Plan.Units, func(u capacity.Unit) bool { return u.Weight != weight })
}
