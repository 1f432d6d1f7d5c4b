package cli

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
)

func costCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cost [NAME]",
		Short: "Show what instances have cost, and what Spot has saved",
		Long: `Show instance-hours, Spot and on-demand dollars, and the saving against
on-demand. Deleted requests count too. The figures are estimates of instance
charges at list prices.

A report covers whole days, in UTC, and by default this month so far. A date
given to --until is included.`,
		Example: `  spotcli cost
  spotcli cost web --by day --since 14d
  spotcli cost --by label:team --since 2050-01-01 --until 2050-01-31 -o csv`,
	}
	out, selector := a.addOutput(cmd, formatCSV), addSelector(cmd)
	since, until := addMoment(cmd, "since", "the first day: a date, or how long ago"), addMoment(cmd, "until", "the last day: a date, or how long ago")
	since.zone, until.zone = time.UTC, time.UTC
	by := &grouping{typed: "request"}
	cmd.Flags().Var(by, "by", "a row for each `request|day|label:KEY`")
	return a.command(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		query := &spotdv1.GetCostRequest{Name: optional(args), LabelSelector: *selector, StartTime: since.value, EndTime: until.value, Grouping: by.kind, LabelKey: by.key}
		if until.isDate {
			query.EndTime = timestamppb.New(until.value.AsTime().AddDate(0, 0, 1))
		}
		if until.value == nil && since.value.AsTime().After(time.Now()) {
			return usageError(cmd, errors.New("--since is in the future"))
		}
		report, err := c.Cost(ctx, query)
		if err != nil {
			return err
		}
		if out.is(formatCSV) || out.is(formatJSON) {
			a.log.Print(view.Period(report) + ". " + view.Estimates)
		}
		if out.is(formatCSV) {
			a.out.PrintData(costsAsCSV(report))
			return a.out.Err()
		}
		return out.print(report, a.orNote(len(report.GetRows()), view.Period(report)+", no instance ran.", func() []screen.Text {
			return a.view().Costs(report, by.heading(), by.kind == spotdv1.CostGrouping_COST_GROUPING_DAY && a.out.IsTerminal())
		}))
	})
}

// grouping is the flag --by.
type grouping struct {
	kind       spotdv1.CostGrouping
	key, typed string
}

func (g *grouping) String() string { return g.typed }
func (*grouping) Type() string     { return "grouping" }

func (g *grouping) Set(text string) error {
	word, key, _ := strings.Cut(text, ":")
	kind := spotdv1.CostGrouping(spotdv1.CostGrouping_value["COST_GROUPING_"+strings.ToUpper(strings.TrimSpace(word))])
	if key = strings.TrimSpace(key); kind == 0 || (kind == spotdv1.CostGrouping_COST_GROUPING_LABEL) != (key != "") {
		return errors.New("use request, day, or label and a key, such as label:team")
	}
	*g = grouping{kind, key, text}
	return nil
}

func (g *grouping) heading() screen.Text {
	switch g.kind {
	case spotdv1.CostGrouping_COST_GROUPING_DAY:
		return "DAY"
	case spotdv1.CostGrouping_COST_GROUPING_LABEL:
		return screen.Plain(strings.ToUpper(g.key))
	}
	return "NAME"
}

// costsAsCSV has no row for the total, so that a column can be summed.
func costsAsCSV(report *spotdv1.GetCostResponse) []byte {
	number := func(n float64) string { return strconv.FormatFloat(n, 'f', 6, 64) }
	dollars := func(c *spotdv1.Charge) string {
		if c.Dollars == nil {
			return "unknown"
		}
		return number(c.GetDollars())
	}
	rows := [][]string{{"key", "instance_hours", "spot_dollars", "on_demand_dollars", "saved_dollars", "on_demand_hours", "known_dollars", "unpriced_hours"}}
	for _, row := range report.GetRows() {
		total := view.Plus(row.GetSpot(), row.GetOnDemand())
		rows = append(rows, []string{
			asSpreadsheetText(row.GetKey()), number(row.GetInstanceHours()), dollars(row.GetSpot()), dollars(row.GetOnDemand()), dollars(row.GetSaved()),
			number(row.GetOnDemandHours()), number(total.GetKnownDollars()), number(total.GetUnpricedHours()),
		})
	}
	var b bytes.Buffer
	_ = csv.NewWriter(&b).WriteAll(rows) // A buffer takes everything.
	return b.Bytes()
}

// asSpreadsheetText keeps a spreadsheet from taking a cell for a formula.
func asSpreadsheetText(cell string) string {
	if strings.IndexAny(cell, "=+-@\t\r") == 0 {
		return "'" + cell
	}
	return cell
}
