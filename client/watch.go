package client

import (
	"context"
	"errors"
	"io"
	"iter"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// Update is what a watch has learned since the last one. It may be empty but
// for its cursor.
type Update struct {
	// Snapshot, if set, replaces all that was known. It comes before Events.
	Snapshot *Snapshot
	// Events are what happened next, in order.
	Events []*spotdv1.Event
	// Cursor resumes a later watch just after this update.
	Cursor string
	// Outage, if set, says why the daemon cannot be heard. The watch keeps
	// trying, and the next update means that it is back.
	Outage error
}

// Snapshot is all that a watch covers, at one moment.
type Snapshot struct {
	// Requests have their user data redacted.
	Requests []*spotdv1.SpotRequest
	// Instances is filled only for a watch with_instances.
	Instances []*spotdv1.Instance
}

// Watch yields a whole snapshot, unless the request has a cursor, and then every
// event once and in order. It resumes by itself after a restart of the daemon or
// the loss of a replica, for as long as that takes.
//
// It ends with an error: the context's, a refusal, or ERROR_REASON_CURSOR_EXPIRED
// if events were lost while it was away, or if it is with_instances and a request
// has come into the caller's scope. A caller that needs only the present state
// can use [Client.Follow] and be spared the last.
func (c *Client) Watch(ctx context.Context, request *spotdv1.WatchRequest) iter.Seq2[Update, error] {
	return c.watch(ctx, request, false)
}

// Follow is like [Client.Watch], but starts over with a new snapshot where
// events were lost. A [Mirror] that is fed from it misses no change, except that
// with a label selector it keeps a request that stops matching.
func (c *Client) Follow(ctx context.Context, request *spotdv1.WatchRequest) iter.Seq2[Update, error] {
	return c.watch(ctx, request, true)
}

func (c *Client) watch(ctx context.Context, request *spotdv1.WatchRequest, startOver bool) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		resume := &spotdv1.WatchRequest{}
		proto.Merge(resume, request)
		var pause pacer
		inOutage := false
		for {
			err := c.watchOnce(ctx, proto.CloneOf(resume), func(u Update) bool {
				resume.Cursor, pause, inOutage = u.Cursor, pacer{}, false
				return yield(u, nil)
			})
			failure, _ := errors.AsType[*Error](err)
			switch {
			case err == nil:
				return
			case startOver && resume.Cursor != "" && status.Code(err) == codes.OutOfRange:
				resume.Cursor = ""
				continue
			case failure == nil || !failure.elsewhere() || !c.replicas.answered.Load():
				yield(Update{}, err)
				return
			case !inOutage && !yield(Update{Cursor: resume.Cursor, Outage: err}, nil):
				return
			}
			inOutage = true
			if !pause.wait(ctx) {
				yield(Update{}, fromContext(ctx))
				return
			}
		}
	}
}

// watchOnce reads one stream until it breaks, or until deliver returns false.
// A snapshot is held back until it is whole, as half of one cannot be resumed.
func (c *Client) watchOnce(ctx context.Context, request *spotdv1.WatchRequest, deliver func(Update) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.SpotRequestServiceClient.Watch(ctx, request)
	cursor := request.GetCursor()
	var snapshot *Snapshot
	if cursor == "" {
		snapshot = &Snapshot{}
	}
	for err == nil {
		var response *spotdv1.WatchResponse
		if response, err = stream.Recv(); err != nil {
			break
		}
		if snapshot != nil {
			snapshot.Requests = append(snapshot.Requests, response.GetSnapshot()...)
			snapshot.Instances = append(snapshot.Instances, response.GetInstances()...)
			if !response.GetSynced() {
				continue
			}
		}
		if response.GetCursor() != "" {
			cursor = response.GetCursor()
		}
		if !deliver(Update{Snapshot: snapshot, Events: response.GetEvents(), Cursor: cursor}) {
			return nil
		}
		snapshot = nil
	}
	if errors.Is(err, io.EOF) {
		return unreachable(nil, "spotd ended the watch")
	}
	return err
}
