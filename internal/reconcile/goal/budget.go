package goal

import (
	"cmp"
	"sort"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
)

// This file keeps a request within its max_hourly_cost. The cap only ever stops a rise: it never
// takes back a target or on-demand cover because prices have moved. EC2 chooses the pools, so
// capacity that has yet to launch is priced at the dearest. As it lands in cheaper ones, there is room for more.

// A Budget is a request's cap, and what the instances that it keeps cost an hour.
type Budget struct {
	Cap                      float64
	quote                    cost.Quote
	spot, onDemand, fallback running
	// outdatedSpot is the Spot capacity that a rollout will replace. The field spot leaves it out.
	outdatedSpot float64
	// orphans is the cost of cover whose fleet has been given up, but which stays for as long as the request is short.
	orphans float64
}

// running is some capacity and its cost an hour.
type running struct{ capacity, cost float64 }

// costOf returns what a capacity costs, if what does not run yet is launched at some rates.
func (r running) costOf(capacity float64, rates cost.Rates) float64 {
	return r.cost + rates.Most(max(0, capacity-r.capacity))
}

// budgetOf returns nil for a request without a cap. Instances that are being replaced
// are left out, since a rollout or an interruption has to overlap them with their successors.
func budgetOf(d *record.Draft) *Budget {
	limit, ok := spec.CostCap(d.Active.Spec)
	if !ok || d.Deleting() {
		return nil
	}
	b := &Budget{Cap: limit, quote: record.Quote(d, d.Progress.Prices)}
	if d.Active.Spec.GetFleet().GetOnDemandStrategy() != spotdv1.OnDemandStrategy_ON_DEMAND_STRATEGY_PRIORITIZED {
		b.quote.OnDemand = b.quote.OnDemand.Cheapest()
	}
	for _, m := range d.Members {
		if !m.Live() || m.Instance.LaunchTime == nil || m.Retirement != record.NotRetired || m.Doomed() {
			continue
		}
		if m.Group.Public.Fallback && !m.Group.Open() {
			b.orphans += record.PriceOf(m)
			continue
		}
		if Outdated(d, m) {
			if !m.Instance.OnDemand {
				b.outdatedSpot += m.Instance.Weight
			}
			continue
		}
		part, rates := &b.spot, b.quote.Spot
		if m.Group.Public.Fallback {
			part, rates = &b.fallback, b.quote.OnDemand
		} else if m.Instance.OnDemand {
			part, rates = &b.onDemand, b.quote.OnDemand
		}
		part.capacity, part.cost = part.capacity+m.Instance.Weight, part.cost+cmp.Or(record.PriceOf(m), rates.Most(m.Instance.Weight))
	}
	return b
}

// Hourly returns what the instances that the request keeps cost an hour.
func (b *Budget) Hourly() float64 { return b.spot.cost + b.onDemand.cost + b.fallback.cost + b.orphans }

// HasQuote reports whether anything is known of what new instances would cost.
func (b *Budget) HasQuote() bool { return len(b.quote.Spot) > 0 }

// largest returns the highest amount from least to most that fits, or least if none does.
func largest(least, most int32, fits func(int32) bool) int32 {
	return least + int32(sort.Search(int(most-least), func(i int) bool { return !fits(least + int32(i) + 1) })) //nolint:gosec // at most most
}

// allowTarget returns as much of a capacity that scaling or a hold calls for as the cap allows.
func (b *Budget) allowTarget(d *record.Draft, asked int32) int32 {
	if b == nil {
		return asked
	}
	had := record.Total(d.Progress.Target.Value)
	if d.Progress.Target.Reprice && b.HasQuote() { // that target may have fitted only at the prices of the revision that failed
		had = min(had, int32(b.spot.capacity+b.onDemand.capacity+b.fallback.capacity))
	}
	granted := min(asked, max(d.Active.Spec.GetCapacity(), had))
	if !b.HasQuote() {
		if d.Active.LeavesTypesToEC2() { // only a launch tells what EC2 chooses
			return max(granted, min(asked, 1))
		}
		return granted
	}
	cover := float64(d.Progress.Fallback.GetCapacity())
	return largest(granted, asked, func(capacity int32) bool {
		t := spec.TargetsFor(d.Active.Spec, capacity)
		total := b.spot.costOf(float64(t.Spot)-cover, b.quote.Spot) + b.onDemand.costOf(float64(t.OnDemand), b.quote.OnDemand) + b.fallback.costOf(cover, b.quote.OnDemand)
		return !cost.Exceeds(total, b.Cap)
	})
}

// beyondOnDemand returns what the cap leaves once the orphans and the on-demand part of the target are paid for.
func (b *Budget) beyondOnDemand(d *record.Draft) float64 {
	return b.Cap - b.orphans - b.onDemand.costOf(float64(d.Progress.Target.Value.GetOnDemand()), b.quote.OnDemand)
}

// allowCover returns as much of some on-demand cover as the cap allows, and never less than a request has.
// It keeps nothing back for the Spot capacity that is missing, since that may be long in coming.
func (b *Budget) allowCover(d *record.Draft, have, wanted int32) int32 {
	if b == nil {
		return wanted
	}
	// Outdated Spot capacity counts at the price of its replacements, or a rollout would seem to free money for cover.
	spot := b.spot.costOf(min(b.spot.capacity+b.outdatedSpot, float64(d.Progress.Target.Value.GetSpot())), b.quote.Spot)
	return largest(min(have, wanted), wanted, func(capacity int32) bool {
		return b.HasQuote() && !cost.Exceeds(spot+b.fallback.costOf(float64(capacity), b.quote.OnDemand), b.beyondOnDemand(d))
	})
}
