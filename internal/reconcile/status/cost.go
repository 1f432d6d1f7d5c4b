package status

import (
	"fmt"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/record"
)

// hourlyCosts returns what the pending and running instances cost an hour: all of them, and those that are on-demand.
func hourlyCosts(d *record.Draft) (all, onDemand *spotdv1.Charge) {
	var total, part cost.Charge
	for _, m := range d.Members {
		if !m.Live() || m.Instance.LaunchTime == nil {
			continue
		}
		if total.AddHour(record.PriceOf(m)); m.Instance.OnDemand {
			part.AddHour(record.PriceOf(m))
		}
	}
	return total.Public(), part.Public()
}

// dollars keeps more than cents only of small sums.
func dollars(sum float64) string {
	if sum < 1 {
		return "$" + number(sum)
	}
	return fmt.Sprintf("$%.2f", sum)
}

// anHour puts an hourly cost into words.
func anHour(c *spotdv1.Charge) string {
	switch {
	case c.GetUnpricedHours() == 0:
		return dollars(c.GetKnownDollars()) + " an hour"
	case c.GetKnownDollars() == 0:
		return "an unknown price"
	}
	return "more than " + dollars(c.GetKnownDollars()) + " an hour"
}

// costCap says what max_hourly_cost withholds, or that the request costs more than it.
func costCap(d *record.Draft, budget *goal.Budget) *spotdv1.Condition {
	if budget == nil {
		return nil
	}
	var withheld []string
	note := func(amount float64, format string) {
		if amount > record.Tolerance {
			withheld = append(withheld, fmt.Sprintf(format, number(amount)))
		}
	}
	p := d.Progress
	note(float64(p.Target.Withheld), "%s of the "+fmt.Sprint(record.Total(p.Target.Value)+p.Target.Withheld)+" capacity that is called for")
	note(float64(p.Fallback.GetWithheld())+p.Placement.GetWithheldOnDemand(), "%s of on-demand cover")
	note(p.Placement.GetWithheldSpares(), "%s of spare capacity")

	limit, what := "max_hourly_cost of $"+d.Active.Spec.GetMaxHourlyCost(), strings.Join(withheld, " and ")
	switch {
	case what != "" && !budget.HasQuote():
		return passing(spotdv1.Reason_REASON_COST_CAP, "spotd has no price for new instances yet, so the "+limit+" withholds "+what,
			"if this lasts, run \"spotcli doctor\", since spotd may be denied ec2:DescribeSpotPriceHistory")
	case cost.Exceeds(budget.Hourly(), budget.Cap):
		message := fmt.Sprintf("the instances cost %s an hour, which is above the %s; spotd ends none for that", dollars(budget.Hourly()), limit)
		if what != "" {
			message += ", and withholds " + what
		}
		return lasting(spotdv1.Reason_REASON_COST_CAP, message, byEditing(d, "ask for less, or raise max_hourly_cost"))
	case what != "":
		return lasting(spotdv1.Reason_REASON_COST_CAP, "the "+limit+" withholds "+what, byEditing(d, "raise max_hourly_cost, or remove the most expensive instance types"))
	}
	return nil
}
