package service

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

const (
	maxPageRequests  = 1000
	maxPageInstances = 5000
	// maxPageBytes keeps a page well under the 4 MiB that gRPC clients take by default.
	maxPageBytes = 2 << 20
)

// record returns a request's record. One that the caller does not see is not there.
func (s *Service) record(ctx context.Context, name string) (*state.Record, error) {
	s.Store.CatchUp(ctx)
	if r := s.Store.Get(name); r != nil && callerOf(ctx).Sees(r.Desired.Request.Labels) {
		return r, nil
	}
	return nil, refusal.NoSuchRequest(name)
}

// snapshot returns the records that the caller sees.
func (s *Service) snapshot(ctx context.Context) ([]*state.Record, state.Cursor) {
	s.Store.CatchUp(ctx)
	records, cursor := s.Store.Snapshot()
	caller := callerOf(ctx)
	return slices.DeleteFunc(records, func(r *state.Record) bool { return !caller.Sees(r.Desired.Request.Labels) }), cursor
}

func (s *Service) GetSpotRequest(ctx context.Context, in *spotdv1.GetSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	r, err := s.record(ctx, in.Name)
	if err != nil {
		return nil, err
	}
	return s.Show(ctx, r), nil
}

func (s *Service) ListSpotRequests(ctx context.Context, in *spotdv1.ListSpotRequestsRequest) (*spotdv1.ListSpotRequestsResponse, error) {
	selector, err := parseSelector(in.LabelSelector)
	if err != nil {
		return nil, err
	}
	budget, start, err := openPage(in.PageSize, maxPageRequests, in.PageToken)
	if err != nil {
		return nil, err
	}
	records, _ := s.snapshot(ctx)
	page := &spotdv1.ListSpotRequestsResponse{}
	for _, r := range recordsFrom(records, start.name) {
		if !selector.Matches(r.Desired.Request.Labels) {
			continue
		}
		request := s.Show(ctx, r)
		if !budget.take(proto.Size(request)) {
			page.NextPageToken = pageStart{name: r.Name()}.token()
			break
		}
		page.SpotRequests = append(page.SpotRequests, request)
	}
	return page, nil
}

func parseSelector(text string) (spec.Selector, error) {
	selector, err := spec.ParseSelector(text)
	if err != nil {
		return selector, refusal.Invalidf("label_selector", "%v", err)
	}
	return selector, nil
}

func recordsFrom(records []*state.Record, name string) []*state.Record {
	return records[sort.Search(len(records), func(i int) bool { return records[i].Name() >= name }):]
}

// A pageStart is where a page starts.
type pageStart struct {
	name string
	// instance is empty while the page starts among the request's ended instances.
	instance string
	// sequence is that of the last ending that was listed before the other instances.
	sequence uint64
}

func (p pageStart) token() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%s/%s/%d", p.name, p.instance, p.sequence))
}

func openPage(size int32, most int, token string) (*pageBudget, pageStart, error) {
	limit, err := pageSize(size, most)
	if err != nil {
		return nil, pageStart{}, err
	}
	text, err := base64.RawURLEncoding.DecodeString(token)
	name, rest, whole := strings.Cut(string(text), "/")
	instance, number, _ := strings.Cut(rest, "/")
	sequence, numberErr := strconv.ParseUint(cmp.Or(number, "0"), 10, 63)
	if token != "" && (err != nil || !whole || numberErr != nil) {
		return nil, pageStart{}, refusal.Invalidf("page_token", "%.80q is not a page token; pass the previous page's next_page_token", token)
	}
	return &pageBudget{limit: limit}, pageStart{name, instance, sequence}, nil
}

func pageSize(asked int32, most int) (int, error) {
	switch {
	case asked < 0:
		return 0, refusal.Invalidf("page_size", "must not be negative; leave it out for %d", most)
	case asked == 0:
		return most, nil
	}
	return min(int(asked), most), nil
}

// pageBudget is what a page has used of its count and bytes.
type pageBudget struct{ limit, count, bytes int }

// take reports whether a message of some size fits. The first always does.
func (p *pageBudget) take(size int) bool {
	p.count++
	p.bytes += size
	return p.count == 1 || p.count <= p.limit && p.bytes <= maxPageBytes
}
