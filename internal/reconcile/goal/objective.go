package goal

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/market"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file pursues an availability objective. Package market chooses how much
// to hold in each pool and on demand, and this works out the next move there.

// reaction is about how long it takes from hearing of a loss to the launch of its replacement.
const reaction = 10 * time.Second

// A Placement is the Spot capacity that an objective calls for, and how far the request is from it.
type Placement struct {
	// Spot is all of it, spares included.
	Spot float64
	// Batch is how much the preferred pools lack. It is 0 where EC2 is left to choose.
	Batch float64
	// Shortage is set if no pool is open to launches.
	Shortage bool

	// displaced has the instances beyond their pool's share.
	displaced map[*record.Member]bool
}

// Spares returns the capacity that an objective calls for beyond the target.
func (g Goal) Spares() float64 {
	if g.Placement == nil {
		return 0
	}
	return plannedSpares(g.d)
}

func plannedSpares(d *record.Draft) float64 {
	p := d.Progress.Placement
	if p == nil {
		return 0
	}
	planned := p.Anywhere + float64(d.Progress.Fallback.GetCapacity())
	for _, share := range p.Pools {
		planned += share.Capacity
	}
	return max(0, planned-float64(p.Target))
}

// pursueObjective updates the stored placement, and returns it with the pools for the next launch.
func (g Goal) pursueObjective(opts Options) (*Placement, record.PoolSet) {
	d := g.d
	fruitless := updateSearch(d, g.Main, true)
	if fruitless {
		giveUpOnPools(d, g.Main)
	}
	s := g.survey(opts.Region)
	stored := d.Progress.Placement
	// Outside a decision, a placement stands until a user changes what it was chosen for.
	if stale := stored == nil || stored.Generation != d.Request.Generation || stored.Target != g.Target.Spot; stale || opts.Replan && !d.Halted() {
		g.choose(s, fruitless)
		stored = d.Progress.Placement
	}

	p := &Placement{Spot: stored.Anywhere, Shortage: true, displaced: map[*record.Member]bool{}}
	var next *offer
	for _, o := range s.offers {
		share := shareOf(stored, o.key)
		p.Spot, p.Shortage = p.Spot+share, p.Shortage && o.Closed
		for _, m := range o.beyond(share) {
			p.displaced[m] = true
		}
		// A fleet finishes with the pool that it has before it goes on to the one that lacks most.
		underWay := func(o *offer) bool {
			return g.Main != nil && o != nil && record.NewPoolSet(o.launches).Equals(record.PoolsOf(g.Main.Sent()))
		}
		if lacking := share - o.Held; lacking > record.Tolerance && !o.Closed && (underWay(o) || lacking > p.Batch && !underWay(next)) {
			next, p.Batch = o, lacking
		}
	}
	if next == nil {
		return p, withoutCooling(d)
	}
	return p, record.NewPoolSet(next.launches)
}

// giveUpOnPools notes that a fleet has found nothing in the pools that it has.
func giveUpOnPools(d *record.Draft, fleet *record.Group) {
	for _, tried := range record.PoolsOf(fleet.Sent()) {
		failed := []*statepb.Pool{tried}
		if sharing := record.PoolsSharing(fleet.Trouble.GetClass(), tried); sharing != nil { // a quota or a full subnet fails others too
			failed = lists.Filter(d.Active.Allowed.List, func(pool *statepb.Pool) bool { return record.Concerns(sharing, pool) })
		}
		for _, pool := range failed {
			d.Learning().NoteFailedLaunch(record.SpotPoolOf(pool), fleet.Trouble)
		}
	}
	if record.BarsFallback(fleet.Trouble) { // the fault may be every pool's, which only a fleet that has them all can show
		d.Progress.Search.Widened = true
	}
}

func shareOf(p *statepb.Placement, pool record.SpotPool) float64 {
	return lists.Find(p.GetPools(), func(share *statepb.PoolShare) bool { return record.SpotPoolOf(share) == pool }).GetCapacity()
}

// choose asks the market what to hold, and stores its answer. Fruitless is the result of [updateSearch].
func (g Goal) choose(s survey, fruitless bool) {
	d, last := g.d, g.d.Progress.Placement
	next := &statepb.Placement{Generation: d.Request.Generation, Target: g.Target.Spot}
	next.OnDemandWaitTime, next.OnDemandFailure = g.onDemandSupply()
	objective, _ := spec.Objective(d.Active.Spec)
	in := market.Input{
		Capacity: float64(g.Target.Spot), Objective: objective, Debt: d.Debt(),
		Boot: d.BootTime(), Gap: d.BootTime() + reaction - usableNotice(d),
		Pools:         lists.Map(s.offers, func(o *offer) market.Pool { return o.Pool }),
		OnDemandPrice: s.onDemandPrice, OnDemandHeld: s.onDemandHeld, Outdated: s.outdated,
		MaxOnDemand: g.mostOnDemand(s, next.OnDemandFailure != nil, fruitless),
	}
	if g.Main != nil && d.Active.HasTargetLimit() {
		in.MaxSpot = float64(g.Main.UnitSize().Limit() - int64(g.Target.OnDemand+g.Surge))
	}
	asked := float64(d.Progress.Fallback.GetCapacity())
	if last != nil {
		in.Last = market.Plan{Spot: lists.Map(s.offers, func(o *offer) float64 { return shareOf(last, o.key) }), OnDemand: asked, Anywhere: last.Anywhere}
	}

	plan := market.Choose(in)
	if g.Budget != nil {
		free := plan
		in.MaxCost = new(g.Budget.beyondOnDemand(d))
		plan = market.Choose(in)
		next.WithheldSpares = max(0, free.Total()-plan.Total())
		next.WithheldOnDemand = max(0, free.OnDemand-plan.OnDemand-next.WithheldSpares)
	}
	for i, units := range plan.Spot {
		if pool := s.offers[i].key; units > 0 {
			next.Pools = append(next.Pools, &statepb.PoolShare{InstanceType: pool.Type, Zone: pool.Zone, Capacity: units})
		}
	}
	if next.Anywhere = plan.Anywhere; plan.Anywhere > 0 && d.Progress.Search != nil {
		d.Progress.Search.Widened = true
	}
	onDemand := int32(math.Ceil(plan.OnDemand - record.Tolerance))
	sameShare := func(a, b *statepb.PoolShare) bool { return proto.Equal(a, b) }
	if float64(onDemand) != asked || next.Anywhere != last.GetAnywhere() || !slices.EqualFunc(next.Pools, last.GetPools(), sameShare) {
		d.Emit(spotdv1.EventType_EVENT_TYPE_PLACEMENT, "for availability %s, aims at %s", d.Active.Spec.GetAvailability(), describe(next, onDemand))
	}
	d.Progress.Placement = next
	setFallback(d, &statepb.Fallback{Capacity: int32(asked), StartTime: d.Progress.Fallback.GetStartTime()}, onDemand, nil)
}

// usableNotice is how long an instance still serves once spotd has heard of its interruption. One that drains stops at once.
func usableNotice(d *record.Draft) time.Duration {
	if s := d.Active.Spec; s.Drain.GetTimeout().AsDuration() > 0 || len(s.GetFleet().GetTargetGroups()) > 0 {
		return 0
	}
	return d.NoticeTime()
}

func describe(p *statepb.Placement, onDemand int32) string {
	parts := lists.Map(p.Pools, func(share *statepb.PoolShare) string {
		return fmt.Sprintf("%g of %v", share.Capacity, record.SpotPoolOf(share))
	})
	if p.Anywhere > 0 {
		parts = append(parts, fmt.Sprintf("%g in any pool", p.Anywhere))
	}
	if onDemand > 0 {
		parts = append(parts, fmt.Sprintf("%d on-demand", onDemand))
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing")
}
