package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// Requests yields the requests whose labels meet selector, in order of name.
// An empty selector means all. An error is the last thing yielded.
func (c *Client) Requests(ctx context.Context, selector string) iter.Seq2[*spotdv1.SpotRequest, error] {
	return paged(func(token string) ([]*spotdv1.SpotRequest, string, error) {
		page, err := c.ListSpotRequests(ctx, &spotdv1.ListSpotRequestsRequest{LabelSelector: selector, PageToken: token})
		return page.GetSpotRequests(), page.GetNextPageToken(), err
	})
}

// Instances yields the named request's instances that have not ended, or every
// request's if name is empty. An error is the last thing yielded.
func (c *Client) Instances(ctx context.Context, name string) iter.Seq2[*spotdv1.Instance, error] {
	return c.InstancesMatching(ctx, &spotdv1.ListInstancesRequest{Name: name})
}

// InstancesMatching is like [Client.Instances], with all the choices of a
// request but its page_token.
func (c *Client) InstancesMatching(ctx context.Context, request *spotdv1.ListInstancesRequest) iter.Seq2[*spotdv1.Instance, error] {
	return paged(func(token string) ([]*spotdv1.Instance, string, error) {
		next := &spotdv1.ListInstancesRequest{}
		proto.Merge(next, request)
		next.PageToken = token
		page, err := c.ListInstances(ctx, next)
		return page.GetInstances(), page.GetNextPageToken(), err
	})
}

// Events yields the named request's kept events, or every request's if name is
// empty, oldest first. A tail above 0 starts that many events before the end.
// An error is the last thing yielded.
func (c *Client) Events(ctx context.Context, name string, tail int32) iter.Seq2[*spotdv1.Event, error] {
	request := &spotdv1.ListEventsRequest{Name: name}
	if tail > 0 {
		request.Tail = &tail
	}
	return c.EventsMatching(ctx, request)
}

// EventsMatching is like [Client.Events], with all the choices of a request but
// its page_token.
func (c *Client) EventsMatching(ctx context.Context, request *spotdv1.ListEventsRequest) iter.Seq2[*spotdv1.Event, error] {
	return paged(func(token string) ([]*spotdv1.Event, string, error) {
		next := &spotdv1.ListEventsRequest{}
		proto.Merge(next, request)
		if next.PageToken = token; token != "" {
			next.Tail = nil
		}
		page, err := c.ListEvents(ctx, next)
		return page.GetEvents(), page.GetNextPageToken(), err
	})
}

// Cost returns a whole cost report, with the rows of all its pages.
func (c *Client) Cost(ctx context.Context, request *spotdv1.GetCostRequest) (report *spotdv1.GetCostResponse, err error) {
	request = proto.CloneOf(request)
	rows, err := Collect(paged(func(token string) ([]*spotdv1.CostRow, string, error) {
		request.PageToken = token
		report, err = c.GetCost(ctx, request)
		return report.GetRows(), report.GetNextPageToken(), err
	}))
	if err != nil {
		return nil, err
	}
	report.Rows = rows
	return report, nil
}

// Collect gathers what an iterator of this package yields.
func Collect[T any](items iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

func paged[T any](fetch func(token string) (items []*T, next string, err error)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for token := ""; ; {
			items, next, err := fetch(token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if token = next; token == "" {
				return
			}
		}
	}
}
