package view

import (
	"cmp"
	"math"
	"strings"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/market"
)

// Estimates says what the figures of a cost report are.
const Estimates = "These are estimates of instance charges at list prices, without volumes, traffic, taxes or discounts."

const chartWidth = 20

// Charge writes a sum of dollars, followed by a unit. Of a sum that is partly unknown, it gives the known part as a lower bound.
func Charge(c *spotdv1.Charge, unit screen.Text) screen.Text {
	switch {
	case c == nil || c.GetUnpricedHours() > 0 && c.GetKnownDollars() == 0:
		return "unknown"
	case c.GetUnpricedHours() > 0:
		return ">" + Dollars(c.GetKnownDollars()) + unit
	}
	return Dollars(c.GetKnownDollars()) + unit
}

// Plus returns two charges together. One that is nil counts as unknown.
func Plus(a, b *spotdv1.Charge) *spotdv1.Charge {
	unknown := &spotdv1.Charge{UnpricedHours: 1}
	a, b = cmp.Or(a, unknown), cmp.Or(b, unknown)
	return &spotdv1.Charge{KnownDollars: a.GetKnownDollars() + b.GetKnownDollars(), UnpricedHours: a.GetUnpricedHours() + b.GetUnpricedHours()}
}

// HourlyCost returns what a request costs an hour. It is nil if it has instances and its status does not say.
func HourlyCost(s *spotdv1.Status) *spotdv1.Charge {
	if s.GetRunningCapacity() == 0 {
		return &spotdv1.Charge{}
	}
	return s.GetHourlyCost()
}

// costFact is a request's hourly cost for describe.
func costFact(r *spotdv1.SpotRequest) screen.Text {
	s := r.GetStatus()
	return screen.Join(", ", Charge(HourlyCost(s), "/h"),
		when(s.GetOnDemandCapacity() > 0, "of which on-demand is "+Charge(s.GetHourlyOnDemandCost(), "/h")),
		around("capped at $", screen.Plain(r.GetSpec().GetMaxHourlyCost()), "/h"))
}

// Costs shows a cost report, whose keys stand under a heading. With chart set, each row gets a bar.
func (v View) Costs(report *spotdv1.GetCostResponse, heading screen.Text, chart bool) []screen.Text {
	table := screen.Table{{heading, "HOURS", "SPOT", "ON-DEMAND", "TOTAL", "SAVED", "SAVED%"}}
	var highest float64
	for _, row := range report.GetRows() {
		highest = max(highest, Plus(row.GetSpot(), row.GetOnDemand()).GetKnownDollars())
	}
	for _, row := range report.GetRows() {
		cells := costCells(screen.Plain(cmp.Or(row.GetKey(), "(none)")), row)
		if chart && highest > 0 {
			cells = append(cells, v.costBar(row, highest))
		}
		table.Add(cells...)
	}
	total := report.GetTotal()
	if len(report.GetRows()) > 1 {
		table.Add(costCells("(total)", total)...)
	}
	lines := append(v.Headed(table), "", Period(report)+"."+when(chart && highest > 0, " Bars show █ Spot and ▒ on-demand dollars."), Estimates)
	if unpriced := total.GetSaved().GetUnpricedHours() + total.GetOnDemand().GetUnpricedHours(); unpriced > 0 {
		lines = append(lines, v.Paint(screen.Yellow, "AWS gave no price for "+Amount(unpriced)+" instance-hours. \"spotcli doctor\" says if a permission is missing."))
	}
	return lines
}

// Period says which time a cost report covers.
func Period(report *spotdv1.GetCostResponse) screen.Text {
	const layout = time.DateOnly + " 15:04"
	return screen.Format("From %s to %s, UTC", report.GetStartTime().AsTime().Format(layout), report.GetEndTime().AsTime().Format(layout))
}

func costCells(key screen.Text, row *spotdv1.CostRow) []screen.Text {
	total, saved, share := Plus(row.GetSpot(), row.GetOnDemand()), row.GetSaved(), screen.Text("-")
	if list := Plus(total, saved); list.GetUnpricedHours() == 0 && list.GetKnownDollars() > 0 {
		share = screen.Format("%.0f%%", 100*saved.GetKnownDollars()/list.GetKnownDollars())
	}
	return []screen.Text{key, screen.Format("%.2f", row.GetInstanceHours()), Charge(row.GetSpot(), ""), Charge(row.GetOnDemand(), ""), Charge(total, ""), Charge(saved, ""), share}
}

func (v View) costBar(row *spotdv1.CostRow, highest float64) screen.Text {
	width := func(dollars float64) int { return max(0, int(math.Round(dollars/highest*chartWidth))) }
	spot, whole := width(row.GetSpot().GetKnownDollars()), width(Plus(row.GetSpot(), row.GetOnDemand()).GetKnownDollars())
	return screen.Plain(strings.Repeat("█", spot)) + v.Paint(screen.Yellow, screen.Plain(strings.Repeat("▒", max(0, whole-spot))))
}

// plannedCost says what a request costs an hour after a change. It is empty if nothing is known of that.
func plannedCost(i *spotdv1.Impact) screen.Text {
	if i != nil && i.LikelyHourlyCost != nil {
		worst := when(i.WorstHourlyCost != nil, Dollars(i.GetWorstHourlyCost())+"/h")
		return "likely " + Dollars(i.GetLikelyHourlyCost()) + "/h, at worst " + cmp.Or(worst, "unknown")
	}
	after := i.GetHourlyCostAfter()
	if after == nil {
		return when(i.GetHourlySpotCostAfter() > 0, "about "+Dollars(i.GetHourlySpotCostAfter())+"/h for Spot, and the rest is unknown")
	}
	estimate := Dollars(after.GetLikely())
	if low, high := Dollars(after.GetLow()), Dollars(after.GetHigh()); after.Likely == nil && low == high {
		estimate = low
	} else if after.Likely == nil {
		estimate = low + " to " + high
	}
	switch before := Dollars(i.GetHourlyCostBefore()); {
	case i.HourlyCostBefore != nil && before == estimate:
		return when(after.GetHigh() > 0, "about "+estimate+"/h, unchanged")
	case i.GetHourlyCostBefore() > 0:
		return "about " + estimate + "/h, from " + before + "/h"
	}
	return "about " + estimate + "/h"
}

// assumedPrice is empty unless a plan's figures rest on an on-demand price that AWS did not give.
func assumedPrice(i *spotdv1.Impact) screen.Text {
	return when(i.GetOnDemandPriceAssumed(), screen.Format(
		"on-demand is assumed to cost %d times as much as Spot; spotd reads its price if it has the permission pricing:GetProducts", market.AssumedOnDemandRatio))
}
