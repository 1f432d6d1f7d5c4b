package ledger

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/state"
)

// A Query says what to report on.
type Query struct {
	Filter Filter
	// First and Last are both included.
	First, Last cost.Day
	Grouping    spotdv1.CostGrouping
	LabelKey    string
}

// A report gathers the sums that a query asks for.
type report struct {
	Query
	byKey map[string]cost.Sum
	byDay cost.Days
}

// Report returns all rows of a report, up to this moment.
func (l *Ledger) Report(ctx context.Context, q Query) (*spotdv1.GetCostResponse, error) {
	l.Store.CatchUp(ctx)
	snapshot, now := l.Store.Ledger(), time.Now()
	r := &report{Query: q, byKey: map[string]cost.Sum{}, byDay: cost.Days{}}
	firstMonth, lastMonth := q.First.Start().Format(monthLayout), q.Last.Start().Format(monthLayout)
	for key, encoded := range snapshot.Sheets {
		if month := key[:min(len(key), len(monthLayout))]; month < firstMonth || month > lastMonth {
			continue
		}
		sheet, err := decodeSheet(key, encoded)
		if err != nil {
			return nil, err
		}
		if q.Filter(sheet.Name, sheet.Labels) {
			r.add(sheet.Name, sheet.Labels, cost.DaysOf(sheet))
		}
	}
	if open := unbooked(snapshot, now, q.Filter); cost.DayOf(open.since) <= q.Last {
		open.price(ctx, l.Account)
		for _, line := range open.lines {
			r.add(line.name, line.labels, maps.All(line.days))
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err // Prices that were cut short are not unknown.
	}

	response := r.rows()
	end := slices.MinFunc([]time.Time{(q.Last + 1).Start(), now}, time.Time.Compare)
	start := slices.MaxFunc([]time.Time{q.First.Start(), snapshot.Start}, time.Time.Compare)
	if start.After(end) {
		start, end = q.First.Start(), (q.Last + 1).Start()
	}
	response.StartTime, response.EndTime = timestamppb.New(start), timestamppb.New(end)
	return response, nil
}

func (r *report) add(name string, labels map[string]string, days iter.Seq2[cost.Day, cost.Sum]) {
	var total cost.Sum
	for day, sum := range days {
		switch {
		case day < r.First || day > r.Last:
		case r.Grouping == spotdv1.CostGrouping_COST_GROUPING_DAY:
			r.byDay[day] = r.byDay[day].Plus(sum)
		default:
			total = total.Plus(sum)
		}
	}
	if r.Grouping == spotdv1.CostGrouping_COST_GROUPING_LABEL {
		name = labels[r.LabelKey]
	}
	r.byKey[name] = r.byKey[name].Plus(total)
}

func (r *report) rows() *spotdv1.GetCostResponse {
	for day, sum := range r.byDay {
		r.byKey[day.String()] = sum
	}
	response := &spotdv1.GetCostResponse{}
	var total cost.Sum
	for _, key := range slices.Sorted(maps.Keys(r.byKey)) {
		if sum := r.byKey[key]; sum.SpotSeconds != 0 || sum.OnDemandSeconds != 0 {
			response.Rows, total = append(response.Rows, sum.Row(key)), total.Plus(sum)
		}
	}
	response.Total = total.Row("")
	return response
}

// Knows reports whether a filter picks any request that exists, or that has ever had an instance.
func (l *Ledger) Knows(wanted Filter) bool {
	snapshot := l.Store.Ledger()
	if len(unbooked(snapshot, time.Now(), wanted).lines) > 0 ||
		slices.ContainsFunc(snapshot.Records, func(r *state.Record) bool { return wanted(r.Name(), r.Desired.Request.Labels) }) {
		return true
	}
	for key, encoded := range snapshot.Sheets {
		if sheet, err := decodeSheet(key, encoded); err == nil && wanted(sheet.Name, sheet.Labels) {
			return true
		}
	}
	return false
}
