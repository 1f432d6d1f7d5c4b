package reconcile

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/reconcile/actions"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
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
}

// lookAhead runs the planner to completion. It takes every disk that stands in
// the way to have consent, though it lets those go first that really have.
// With trims unset, it keeps the lasting instances that are merely surplus.
func lookAhead(env Env, r *record.Record, consented func(id string) bool, trims bool) outlook {
	d := open(env, r)
	o := outlook{Step: advance(env, d), unseen: map[string]bool{}}
	in := &o.Input
	in.Surge, in.Frozen = float64(o.Goal.Surge), d.Deleting() || d.Expired()
	o.addUnseenLaunches()

	var running capacity.Amount
	var heaviest float64
	for _, u := range in.Units {
		if u.Counts() && u.Version == capacity.Current && u.Stage == capacity.Staying {
			running[u.Type], heaviest = running[u.Type]+u.Weight, max(heaviest, u.Weight)
		}
	}
	named := d.CapacityUnsent() || o.Goal.Main != nil && o.Goal.Main.TrimDue
	for i := range in.Units {
		u := &in.Units[i]
		u.Trimmable = u.Trimmable || named && capacity.Covers(running[u.Type]-heaviest, in.Want[u.Type])
		m := d.Member(u.ID)
		if m == nil || !m.Group.KeepsDisks() {
			continue
		}
		if consented(u.ID) {
			u.Stage = max(u.Stage, capacity.Draining) // so that it may be trimmed, and goes before those that have no consent
		}
		u.Protected = !consented(u.ID) && !trims && u.Version == capacity.Current && u.Stage != capacity.Spent
	}
	o.Projection = capacity.Complete(*in)
	return o
}

// addUnseenLaunches adds units for what EC2 has been asked for and is about to launch.
func (o *outlook) addUnseenLaunches() {
	d := o.Draft
	for _, g := range d.Groups {
		if !g.Open() {
			continue
		}
		if !g.IsFleet() {
			if g.Trouble == nil { // counts only while the request itself is a unit, with no instance
				o.unseen[g.ID()] = g.KeepsDisks()
			}
			continue
		}
		missing := actions.AmountOf(g.Highest(), g.Public.Fallback)
		for _, u := range o.Input.Units {
			if u.Fleet == g.ID() && u.Counts() && u.Stage != capacity.Ending {
				missing[u.Type] -= u.Weight
			}
		}
		if d.Active.OneTime() && g.Launched {
			continue
		}
		o.short = o.short || slices.Max(missing[:]) > 0
		if g.Trouble == nil {
			o.addUnseen(g.ID(), g.ID(), missing, o.Goal.Keeps(g), g.KeepsDisks(), append(record.PoolsOf(g.Sent()), record.PoolsOf(g.Config)...))
		}
	}
	for _, intent := range d.Progress.Intents {
		shape, amount, pools := intent.GetInstances().GetShape(), capacity.Amount{capacity.Spot: float64(intent.GetInstances().GetCount())}, []*statepb.Pool{intent.GetInstances().GetPool()}
		if f := intent.GetFleet(); f != nil {
			shape, amount, pools = f.Shape, actions.AmountOf(f.Targets, f.Fallback), record.PoolsOf(&statepb.Config{Overrides: f.Overrides})
		}
		if shape != nil {
			o.short = true
			o.addUnseen(intent.Token, "", amount, proto.Equal(shape, d.Active.Shape) && !d.Deleting(), (&record.Active{Spec: shape}).KeepsDisks(), pools)
		}
	}
}

func (o *outlook) addUnseen(source, fleet string, amount capacity.Amount, kept, lasting bool, pools []*statepb.Pool) {
	active := o.Draft.Active
	u := capacity.Unit{Fleet: fleet, Weight: record.WeightOf(pools[0]), Health: capacity.Unready, Born: o.Draft.Now.Unix(), Trimmable: true}
	for _, pool := range pools {
		if u.Weight = min(u.Weight, record.WeightOf(pool)); !kept || !active.Allowed.Launches(pool) {
			u.Version = capacity.Outdated
		}
	}
	for t, missing := range amount {
		u.Type = capacity.Type(t)
		if pools[0].Weight == nil && active.Spec.CapacityUnit != spotdv1.CapacityUnit_CAPACITY_UNIT_UNITS {
			u.Weight = missing // only EC2 knows the size of its instances
		}
		for n := 0; !capacity.Covers(0, missing); n, missing = n+1, missing-u.Weight {
			u.ID = fmt.Sprint(source, "/", t, "/", n)
			o.Input.Units, o.unseen[u.ID] = append(o.Input.Units, u), lasting
		}
	}
}

// ends has the ids of the units that leave, other than those that EC2 has already been told to end.
func (o outlook) ends() map[string]bool {
	ids := map[string]bool{}
	for i, u := range o.Input.Units {
		if o.Ends[i] && u.Stage != capacity.Ending {
			ids[u.ID] = true
		}
	}
	return ids
}

// lacking returns the capacity that has to be launched, beyond the units that stay.
func (o outlook) lacking() capacity.Amount {
	lacking := o.Input.Want
	for i, u := range o.Input.Units {
		if !o.Ends[i] && u.Counts() {
			lacking[u.Type] -= u.Weight
		}
	}
	return lacking
}

// hasMixedWeights reports whether it is up to EC2 how many instances make up a capacity.
func (o outlook) hasMixedWeights() bool {
	pools := o.Draft.Active.Allowed.List
	weight := record.WeightOf(pools[0])
	return cmp.Or(
		pools[0].Weight == nil && o.Draft.Active.Spec.CapacityUnit != spotdv1.CapacityUnit_CAPACITY_UNIT_UNITS,
		slices.ContainsFunc(pools, func(p *statepb.Pool) bool { return record.WeightOf(p) != weight }),
		slices.ContainsFunc(o.Input.Units, func(u capacity.Unit) bool { return u.Weight != weight }))
}
