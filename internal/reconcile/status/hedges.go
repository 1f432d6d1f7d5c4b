package status

import (
	"slices"
	"strings"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/market"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// hedges says why a request has spare and on-demand capacity.
func hedges(v View, s *spotdv1.Status) (list []*spotdv1.Hedge) {
	add := func(cause spotdv1.HedgeCause, amount float64, message string) {
		if amount = capacity.Tidy(amount); amount > 0 {
			list = append(list, &spotdv1.Hedge{Cause: cause, Capacity: amount, Message: message})
		}
	}
	// Each is no more than what runs.
	g, onDemand := v.Goal, min(float64(v.Goal.Fallback), s.FallbackCapacity)
	if spares := min(g.Spares(), s.RunningCapacity-s.DrainingCapacity-float64(s.TargetCapacity)); spares > 0 {
		add(spotdv1.HedgeCause_HEDGE_CAUSE_SPARE, spares, whySpares(v.Draft, spares))
	}
	if g.Placement == nil || g.Placement.Shortage {
		add(spotdv1.HedgeCause_HEDGE_CAUSE_SHORTAGE, onDemand, "Spot capacity cannot be had in the request's pools")
	} else {
		add(spotdv1.HedgeCause_HEDGE_CAUSE_RISK, onDemand, "no pool that has room has been calm for long enough")
	}
	if leftOver := s.FallbackCapacity - onDemand; !v.Draft.Deleting() && (onDemand == 0 || capacity.Covers(leftOver, v.Plan.Heaviest())) {
		add(spotdv1.HedgeCause_HEDGE_CAUSE_RETURN, leftOver, whyLeftOver(v.Draft))
	}
	add(spotdv1.HedgeCause_HEDGE_CAUSE_DECLARED, min(float64(g.Target.GetOnDemand()), s.OnDemandCapacity-s.FallbackCapacity), "the spec has on_demand_capacity or on_demand_percent")
	return list
}

func whyLeftOver(d *record.Draft) string {
	if slices.ContainsFunc(d.Members, func(m *record.Member) bool { return m.Group.Public.Fallback && m.Protected() }) {
		return "it stays while it is protected, and until the capacity that takes its place is ready"
	}
	return "it stays until the capacity that takes its place is ready"
}

func whySpares(d *record.Draft, spares float64) string {
	covered := lists.Filter(d.Progress.Placement.Pools, func(share *statepb.PoolShare) bool { return capacity.Covers(spares, share.Capacity) })
	if len(covered) == 0 {
		return "it is too little to make up for the loss of a whole pool"
	}
	if len(covered) == len(d.Progress.Placement.Pools) {
		return "the target stays ready if EC2 reclaims any one pool"
	}
	names := lists.Map(covered, func(share *statepb.PoolShare) string { return record.SpotPoolOf(share).String() })
	return "the target stays ready if EC2 reclaims " + strings.Join(names, " or ")
}

// noOnDemand tells that an objective has to do without more on-demand capacity.
func noOnDemand(d *record.Draft) *spotdv1.Condition {
	f := d.Progress.Placement.GetOnDemandFailure()
	if f == nil {
		return nil
	}
	c := explain(d, f)
	c.Message, c.WaitingHelps = "the objective does without more on-demand capacity for now: "+c.Message, true
	return c
}

// outlook says what an objective is pursued by, or is nil if there is none.
func outlook(v View) *spotdv1.Outlook {
	d := v.Draft
	if v.Goal.Placement == nil {
		return nil
	}
	o := &spotdv1.Outlook{BootSeconds: int32(d.BootTime() / time.Second)} //nolint:gosec // at most rollout.deadline
	if unchosen := d.Active.LeavesTypesToEC2() && len(d.Progress.Prices) == 0; !unchosen && !slices.ContainsFunc(d.Progress.Prices, func(p *statepb.PoolPrice) bool { return p.OnDemand > 0 }) {
		o.AssumedOnDemandRatio = market.AssumedOnDemandRatio
	}
	return o
}
