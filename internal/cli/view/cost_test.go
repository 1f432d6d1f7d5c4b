package view

import (
	"fmt"
	"strings"
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/expect"
)

func TestInstancesWithNoPriceAreNotFree(t *testing.T) {
	for status, want := range map[string]string{
		"":                   "$0.00",
		"running_capacity:1": "unknown",
		"running_capacity:1 hourly_cost{unpriced_hours:1}":                   "unknown",
		"running_capacity:2 hourly_cost{known_dollars:0.5 unpriced_hours:1}": ">$0.50",
		"running_capacity:1 hourly_cost{known_dollars:0.5}":                  "$0.50",
	} {
		row := at.Requests([]*spotdv1.SpotRequest{parse(t, &spotdv1.SpotRequest{}, "status{"+status+"}")})[1]
		expect.Equal(t, string(row)+" has "+want, strings.Contains(string(row), " "+want+" "), true)
	}
}

func TestAPlanGivesAFigureOrARange(t *testing.T) {
	for impact, want := range map[string]screen.Text{
		"hourly_cost_after{likely:1.5 low:1 high:2}":             "about $1.50/h",
		"hourly_cost_after{low:1 high:2}":                        "about $1.00 to $2.00/h",
		"hourly_cost_after{low:1 high:2} hourly_cost_before:0.5": "about $1.00 to $2.00/h, from $0.50/h",
		"hourly_spot_cost_after:1":                               "about $1.00/h for Spot, and the rest is unknown",
		"":                                                       "",
	} {
		expect.Equal(t, impact, plannedCost(parse(t, &spotdv1.Impact{}, impact)), want)
	}
}

func TestDaysGetBars(t *testing.T) {
	report := parse(t, &spotdv1.GetCostResponse{}, `start_time{} end_time{seconds:172800}
		rows{key:"1970-01-01" instance_hours:10 spot{known_dollars:3} on_demand{known_dollars:1} saved{known_dollars:6}}
		rows{key:"1970-01-02" instance_hours:8 spot{known_dollars:1} on_demand{unpriced_hours:2} saved{known_dollars:2}}
		total{instance_hours:18 spot{known_dollars:4} on_demand{known_dollars:1 unpriced_hours:2} saved{known_dollars:8}}`)
	wantLines(t, at.Costs(report, "DAY", true), `
DAY         HOURS  SPOT   ON-DEMAND  TOTAL   SAVED  SAVED%
1970-01-01  10.00  $3.00  $1.00      $4.00   $6.00  60%     ███████████████▒▒▒▒▒
1970-01-02  8.00   $1.00  unknown    >$1.00  $2.00  -       █████
(total)     18.00  $4.00  >$1.00     >$5.00  $8.00  -

From 1970-01-01 00:00 to 1970-01-03 00:00, UTC. Bars show █ Spot and ▒ on-demand dollars.
`+Estimates+`
AWS gave no price for 2 instance-hours. "spotcli doctor" says if a permission is missing.`)
}

func TestAnObjectiveShowsItsLikelyAndWorstCost(t *testing.T) {
	for impact, want := range map[string]string{
		"likely_hourly_cost:1 worst_hourly_cost:4": "[  raises capacity by 1; likely $1.00/h, at worst $4.00/h]",
		"likely_hourly_cost:1":                     "[  raises capacity by 1; likely $1.00/h, at worst unknown]",
		"likely_hourly_cost:1 worst_hourly_cost:4 on_demand_price_assumed:true": "[  raises capacity by 1; likely $1.00/h, at worst $4.00/h " +
			"  on-demand is assumed to cost 3 times as much as Spot; spotd reads its price if it has the permission pricing:GetProducts]",
	} {
		plan := parse(t, &spotdv1.Plan{}, "action:ACTION_CREATE impact{added_capacity:1 hourly_spot_cost_after:1 "+impact+"}")
		expect.Equal(t, impact, fmt.Sprint(at.impact(plan, "")), want)
	}
}
