package observe

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// launchSources works out what instances were launched from.
type launchSources struct {
	d      *record.Draft
	groups map[string]*cloud.Group
	// pools caches each fleet's, both those that it has and those that it is being given.
	pools map[*record.Group]record.PoolSet
}

// trace sets a member's blueprint, weight and revision. Where EC2 has not said
// enough, it leaves the blueprint unknown: a guess could end a good instance.
func (s launchSources) trace(m *record.Member, seen *cloud.Instance) {
	d, g, stored := s.d, m.Group, m.Edit()
	if g.IsFleet() {
		s.traceInFleet(m, seen)
	} else {
		stored.Blueprint = g.Config.Overrides[0].Pool.Blueprint
	}
	// What was launched between a backup and its restore followed a spec that is lost, and is not outdated.
	if d.BeforeRestore(seen.LaunchTime) && g.Current() && !m.Current() {
		stored.Blueprint, stored.OutsidePools, stored.Foreign = d.Active.Allowed.List[0].Blueprint, true, true
	}
	stored.Instance.Revision = min(g.Revision, cmp.Or(d.Blueprint(m.Blueprint).GetRevision(), g.Revision))
	if m.Current() && m.UpToDate() {
		stored.Instance.Revision = d.Active.Revision
	}
}

func (s launchSources) traceInFleet(m *record.Member, seen *cloud.Instance) {
	g, stored, inherited := m.Group, m.Edit(), m.Inherited()
	pools, cached := s.pools[g]
	if !cached {
		pools = record.NewPoolSet(slices.Concat(record.PoolsOf(g.Sent()), record.PoolsOf(g.Config), restedPools(s.d, g)))
		s.pools[g] = pools
	}
	pool := pools.For(m.Instance)
	weight := weigh(g, pool, seen)
	if fleet := s.groups[g.ID()]; pool == nil && fleet != nil { // it counts as the fleet counts it, whoever gave the fleet that pool
		theirs := record.NewPoolSet(record.PoolsOf(&statepb.Config{Overrides: fleet.Overrides})).For(m.Instance)
		sameType := lists.Find(pools.List, func(p *statepb.Pool) bool { return p.InstanceType == seen.Type }) // the best guess, if that pool is gone again
		weight = weigh(g, cmp.Or(theirs, sameType), seen)
	}
	if weight == 0 {
		return // a later read will tell its size
	}
	stored.Instance.Weight = weight

	// hadThesePools is set if the fleet had its present pools when it launched the instance.
	sinceLastPools := seen.LaunchTime.After(g.PoolsTime.AsTime().Add(record.LaunchSlack))
	hadThesePools := sinceLastPools && !g.Change.GetPools() && !g.Resend.GetPools()
	known := s.blueprintOf(seen.Template, m.Instance, pools)
	// What a fleet launches from pools that others gave it is drift, and is not outdated.
	byOthers := (pool == nil || known != pool.Blueprint) && sinceLastPools && s.hasOthersPools(g)
	switch {
	case known != 0 && !inherited && !byOthers:
		stored.Blueprint = known
	case hadThesePools || inherited || seen.Template != nil:
		stored.Blueprint = cmp.Or(pool, pools.List[0]).Blueprint
		stored.Foreign = seen.Template != nil && !inherited && (g.AdoptedOverrides == nil || !wasAdoptedWith(s.d, g, seen.Template))
	}
	if pool == nil && (hadThesePools || inherited || byOthers) {
		stored.OutsidePools, stored.Foreign = true, !inherited
	}
}

// restedPools returns the pools that spotd may have taken from a fleet just as it launched there.
func restedPools(d *record.Draft, g *record.Group) []*statepb.Pool {
	if g.TrueTargets == nil || !g.Described() {
		return nil
	}
	return d.Active.Allowed.List
}

// hasOthersPools reports whether the read shows a fleet with pools that no call of spotd's explains.
func (s launchSources) hasOthersPools(g *record.Group) bool {
	seen := s.groups[g.ID()]
	return seen != nil && len(g.Unanswered) == 0 && !hasPools(seen, appliedPools(g)) && !hasPools(seen, g.Sent().Overrides)
}

// wasAdoptedWith reports whether a fleet that still has the pools it was adopted with may have had a template version then.
func wasAdoptedWith(d *record.Draft, g *record.Group, template *statepb.TemplateRef) bool {
	had := g.AdoptedTemplates
	if had == nil { // Then only the spec tells what an alias stood for, and only of the template that it names.
		named := d.Blueprint(g.Config.Overrides[0].Pool.Blueprint).GetBlueprint().GetTemplate()
		had = lists.Map(g.AdoptedOverrides, func(o *statepb.Override) *statepb.TemplateRef {
			if named != nil && mayBe(o.Template, named) {
				return named
			}
			return o.Template
		})
	}
	return slices.ContainsFunc(had, func(t *statepb.TemplateRef) bool { return mayBe(t, template) })
}

// mayBe lets an id or a version that is not known match anything.
func mayBe(known, seen *statepb.TemplateRef) bool {
	return cmp.Or(known.Id, seen.Id) == seen.Id && cmp.Or(known.Version, seen.Version) == seen.Version
}

func weigh(g *record.Group, pool *statepb.Pool, seen *cloud.Instance) float64 {
	switch {
	case pool.GetWeight() > 0:
		return pool.GetWeight()
	case g.Shape.CapacityUnit == spotdv1.CapacityUnit_CAPACITY_UNIT_VCPU:
		return float64(seen.VCPUs)
	case g.Shape.CapacityUnit == spotdv1.CapacityUnit_CAPACITY_UNIT_MEMORY_MIB:
		return float64(seen.MemoryMiB)
	}
	return 1
}

// blueprintOf returns the blueprint behind a template version, or 0.
func (s launchSources) blueprintOf(template *statepb.TemplateRef, i *spotdv1.Instance, pools record.PoolSet) int32 {
	if template == nil {
		return 0
	}
	if v := s.d.OwnVersion(template); v != nil {
		return v.Blueprint
	}
	// A user's template may serve several blueprints that differ in their requirements.
	uses := func(b *statepb.KnownBlueprint) bool { return proto.Equal(b.GetBlueprint().GetTemplate(), template) }
	if pool := pools.Matching(i, func(pool *statepb.Pool) bool { return uses(s.d.Blueprint(pool.Blueprint)) }); pool != nil {
		return pool.Blueprint
	}
	return lists.Find(s.d.Progress.Blueprints, uses).GetId()
}
