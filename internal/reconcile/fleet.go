package reconcile

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/statepb"
)

// steerFleets creates the fleets that the goal lacks and modifies those that differ from the layout.
func (p *pass) steerFleets(l *layout) {
	if p.deleting() {
		return
	}
	if l.main == nil && p.goal.usesFleet() && !l.frozen {
		targets := &statepb.Targets{Spot: roundUp(l.fresh[spotLane]), OnDemand: roundUp(l.fresh[onDemandLane])}
		p.createFleet(&statepb.CreateFleet{Shape: p.goal.shape, Targets: targets})
	}
	if l.cover == nil && l.want[fallbackLane] > 0 && !l.frozen {
		targets := &statepb.Targets{OnDemand: roundUp(l.fresh[fallbackLane])}
		p.createFleet(&statepb.CreateFleet{Shape: p.fallbackShape(), Targets: targets, Fallback: true})
	}
	for _, g := range p.progress.Groups {
		// EC2 takes one modify at a time, and none for a one-time fleet.
		if want := l.targets[g]; want != nil && isOpen(g) && !p.goal.oneTime() && !p.expired() {
			p.modifyFleet(l, g, p.reachable(g, want))
		}
	}
}

func (p *pass) createFleet(call *statepb.CreateFleet) {
	intent := &statepb.Intent{Call: &statepb.Intent_Fleet{Fleet: call}}
	if p.creating(intent) {
		return
	}
	if call.Overrides = p.overrides(); call.Overrides != nil {
		call.Started, call.TagEpoch = p.started(), p.tagEpoch()
		p.intend(intent)
	}
}

// reachable returns the nearest to some targets that EC2 lets a fleet have.
func (p *pass) reachable(g *statepb.Group, want *statepb.Targets) *statepb.Targets {
	if p.fixedOnDemand(g) {
		return &statepb.Targets{Spot: want.GetSpot(), OnDemand: g.Config.Targets.GetOnDemand()}
	}
	return want
}

func (p *pass) modifyFleet(l *layout, g *statepb.Group, want *statepb.Targets) {
	var overrides []*statepb.Override
	repool := l.current[g] && p.needsRepooling(g)
	if repool {
		overrides = p.overrides() // templates can be made while an earlier change is under way
	}
	have := g.Config.Targets
	if g.Change != nil || !proto.Equal(want, have) && !p.mayOverwrite(g) {
		return
	}
	if overrides != nil && p.modify(l, g, want, overrides) {
		return
	}
	if repool {
		// Growing now would launch from the old pools. Shrinking need not wait for the new ones.
		want = &statepb.Targets{Spot: min(want.Spot, have.GetSpot()), OnDemand: min(want.OnDemand, have.GetOnDemand())}
		if proto.Equal(want, have) {
			return
		}
	} else if g.Unsure.GetPools() {
		g.Unsure.Pools = false // an old fleet's pools no longer matter
	}
	if g.Unsure.GetTotal() || !proto.Equal(want, have) {
		p.modify(l, g, want, nil)
	} else if !repool {
		g.Unsure = nil
	}
}

// mayOverwrite reports whether a fleet's target is spotd's to set just now: the
// user has named a capacity, or a new read shows no sign that others have set it.
func (p *pass) mayOverwrite(g *statepb.Group) bool {
	return p.capacityPending() || p.observed != nil && !p.contested[g]
}

// needsRepooling reports whether a fleet would launch something other than the goal.
func (p *pass) needsRepooling(g *statepb.Group) bool {
	config := sent(g)
	if g.Inline || p.goal.oneTime() {
		return false
	}
	if g.Unsure.GetPools() && !g.Change.GetPools() || !p.goal.pools.equals(poolsOf(config)) {
		return true
	}
	return slices.ContainsFunc(config.Overrides, func(o *statepb.Override) bool {
		v := p.ownVersion(o.Template)
		return v != nil && v.TagEpoch != p.tagEpoch()
	})
}

// modify sends absolute targets, and only what differs: an untouched target may be an autoscaler's.
func (p *pass) modify(l *layout, g *statepb.Group, want *statepb.Targets, overrides []*statepb.Override) bool {
	have := g.Config.Targets
	change := cloud.FleetChange{GroupRef: ref(g), Overrides: overrides}
	if g.Unsure.GetTotal() || !proto.Equal(want, have) {
		change.Total = proto.Int32(total(want))
	}
	if (g.Unsure.GetOnDemand() || want.OnDemand != have.GetOnDemand()) && !g.Public.Fallback && !p.fixedOnDemand(g) {
		change.OnDemand = proto.Int32(want.OnDemand)
	}
	if !p.try(modifyStep{change}) {
		return false
	}
	config := &statepb.Config{Targets: want, Overrides: overrides}
	if overrides == nil {
		config.Overrides = g.Config.Overrides
	}
	g.Change, g.Trouble = &statepb.Change{Config: config, Pools: overrides != nil, Total: change.Total != nil}, nil
	g.Change.Holding = l.frozen && !l.shrinking(g)
	return true
}

type modifyStep struct{ change cloud.FleetChange }

func (s modifyStep) attempt() attempt {
	if s.change.Overrides != nil {
		return attempt{statepb.Operation_OPERATION_REPOOL, s.change.ID}
	}
	return attempt{statepb.Operation_OPERATION_RESIZE, s.change.ID}
}

func (s modifyStep) Run(ctx context.Context, ec2 EC2) Outcome {
	return outcome(s, ec2.Modify(ctx, s.change))
}

func (s modifyStep) settle(p *pass, o Outcome) {
	g := p.groups[s.change.ID]
	switch {
	case o.Err == nil:
		g.Change.AcceptTime = p.stamp()
		p.emitGroup(spotdv1.EventType_EVENT_TYPE_GROUP_MODIFIED, g, s.String())
	case o.Err.Ambiguous:
		doubtChange(g)
	default:
		g.Change = nil
	}
}

func (s modifyStep) String() string {
	switch {
	case s.change.Total == nil:
		return "has new launch settings"
	case s.change.Overrides == nil:
		return fmt.Sprintf("has target %d", *s.change.Total)
	}
	return fmt.Sprintf("has new launch settings and target %d", *s.change.Total)
}
