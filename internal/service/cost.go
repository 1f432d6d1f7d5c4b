package service

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/ledger"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
)

const maxPageCostRows = 10_000

func (s *Service) GetCost(ctx context.Context, in *spotdv1.GetCostRequest) (*spotdv1.GetCostResponse, error) {
	selector, err := parseSelector(in.LabelSelector)
	if err != nil {
		return nil, err
	}
	query, err := costQuery(in, time.Now())
	if err != nil {
		return nil, err
	}
	room, start, err := openPage(in.PageSize, maxPageCostRows, in.PageToken)
	if err != nil {
		return nil, err
	}
	caller := s.Permit(ctx).Caller
	visible := func(name string, labels map[string]string) bool {
		return (in.Name == "" || name == in.Name) && caller.Sees(labels)
	}
	query.Filter = func(name string, labels map[string]string) bool {
		return visible(name, labels) && selector.Matches(labels)
	}
	report, err := s.Ledger.Report(ctx, query)
	if err != nil {
		return nil, err
	}
	if len(report.Rows) == 0 && in.Name != "" && !s.Ledger.Knows(visible) {
		return nil, refusal.NoSuchRequest(in.Name)
	}

	from, _ := url.PathUnescape(start.name) // A label's value may hold the slash that divides a token.
	first, _ := slices.BinarySearchFunc(report.Rows, from, func(row *spotdv1.CostRow, key string) int { return strings.Compare(row.Key, key) })
	report.Rows = report.Rows[first:]
	for i, row := range report.Rows {
		if !room.take(proto.Size(row)) {
			report.Rows, report.NextPageToken = report.Rows[:i], pageStart{name: url.PathEscape(row.Key)}.token()
			break
		}
	}
	return report, nil
}

// costQuery checks the days and the grouping of a report.
func costQuery(in *spotdv1.GetCostRequest, now time.Time) (q ledger.Query, _ error) {
	switch _, known := spotdv1.CostGrouping_name[int32(in.Grouping)]; {
	case !known:
		return q, refusal.Invalidf("grouping", "%d is not valid; group by request, day or label", in.Grouping)
	case in.Grouping != spotdv1.CostGrouping_COST_GROUPING_LABEL && in.LabelKey != "":
		return q, refusal.Invalidf("label_key", "is only for a report by label; remove it, or set grouping")
	case in.Grouping == spotdv1.CostGrouping_COST_GROUPING_LABEL && !spec.IsLabelKey(in.LabelKey):
		return q, refusal.Invalidf("label_key", "%.80q is not a label's key; give one, such as team", in.LabelKey)
	}
	for field, t := range map[string]*timestamppb.Timestamp{"start_time": in.StartTime, "end_time": in.EndTime} {
		if t != nil && !t.IsValid() {
			return q, refusal.Invalidf(field, "is out of range")
		}
	}
	last := now.UTC()
	if in.EndTime != nil {
		last = in.EndTime.AsTime().Add(-time.Nanosecond)
	}
	first := time.Date(last.Year(), last.Month(), 1, 0, 0, 0, 0, time.UTC)
	if in.StartTime != nil {
		first = in.StartTime.AsTime()
	}
	if first.After(last) {
		return q, refusal.Invalidf("start_time", "the report would start at %s, which is not before its end", first.Format(time.RFC3339))
	}
	return ledger.Query{First: cost.DayOf(first), Last: cost.DayOf(last), Grouping: in.Grouping, LabelKey: in.LabelKey}, nil
}
