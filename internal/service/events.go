package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

const (
	// progressInterval is how often a watch whose events are filtered out hears a new cursor.
	progressInterval = 5 * time.Second
	// maxBatchBytes keeps a response within 32 KiB. Beyond that, gRPC takes and
	// clears a buffer of 1 MiB for it, at both ends.
	maxBatchBytes = 30 << 10
)

func (s *Service) ListEvents(ctx context.Context, in *spotdv1.ListEventsRequest) (*spotdv1.ListEventsResponse, error) {
	limit, err := pageSize(in.PageSize, state.MaxPageEvents)
	if err != nil {
		return nil, err
	}
	query := state.Query{Name: in.Name, Limit: limit}
	// Without a filter on labels, the log's indexes answer alone.
	if caller := callerOf(ctx); in.LabelSelector != "" || !caller.HasEverywhere(access.Viewer) {
		selector, err := parseSelector(in.LabelSelector)
		if err != nil {
			return nil, err
		}
		query.Labels = func(labels map[string]string) bool { return caller.Sees(labels) && selector.Matches(labels) }
	}
	if in.Since != nil {
		if !in.Since.IsValid() {
			return nil, refusal.Invalidf("since", "is not a time between the years 1 and 9999")
		}
		query.Since = in.Since.AsTime()
	}
	s.Store.CatchUp(ctx)
	switch {
	case in.GetTail() < 0:
		return nil, refusal.Invalidf("tail", "must not be negative; leave it out to start at the oldest event")
	case in.PageToken != "":
		query.After, err = s.parseCursor("page_token", in.PageToken)
	case in.Tail != nil:
		query.After, err = s.Store.TailOf(ctx, query, int(*in.Tail))
	}
	if err != nil {
		return nil, err
	}
	page, err := s.Store.Events(ctx, query)
	if err != nil {
		return nil, err
	}
	response := &spotdv1.ListEventsResponse{}
	if page.More {
		response.NextPageToken = page.Next.String()
	}
	splice(response, page.Entries, nil)
	return response, nil
}

func (s *Service) parseCursor(path, text string) (state.Cursor, error) {
	cursor, err := s.Store.ParseCursor(text)
	if errors.Is(err, state.ErrBadCursor) {
		err = refusal.Invalidf(path, "%v", err)
	}
	return cursor, err
}

// splice puts stored events into a response's events field without decoding
// them: protobuf writes unknown fields out as they are. It returns the buffer.
func splice(response proto.Message, entries []*state.Entry, buffer []byte) []byte {
	m := response.ProtoReflect()
	field := m.Descriptor().Fields().ByName("events").Number()
	size := 0
	for _, entry := range entries {
		size += protowire.SizeTag(field) + protowire.SizeBytes(len(entry.Encoded))
	}
	buffer = slices.Grow(buffer, size)
	for _, entry := range entries {
		buffer = protowire.AppendBytes(protowire.AppendTag(buffer, field, protowire.BytesType), entry.Encoded)
	}
	m.SetUnknown(buffer)
	return buffer
}

func (s *Service) Watch(in *spotdv1.WatchRequest, stream grpc.ServerStreamingServer[spotdv1.WatchResponse]) error {
	if err := refusal.CheckLength("names", len(in.Names), MaxWatchNames); err != nil {
		return err
	}
	selector, err := parseSelector(in.LabelSelector)
	if err != nil {
		return err
	}
	defer s.watchers.Add(-1)
	if s.watchers.Add(1) > MaxWatchers {
		return refusal.Newf(refusal.Limit, "%d watches are open, which is the limit; close some, or watch several names in one", MaxWatchers)
	}
	w := &watch{
		Service: s, stream: stream, caller: callerOf(stream.Context()),
		names: make(map[string]bool, len(in.Names)), selector: selector, withInstances: in.WithInstances,
	}
	for _, name := range in.Names {
		w.names[name] = true
	}
	if in.Cursor == "" {
		err = w.sendSnapshot()
	} else {
		w.cursor, err = s.parseCursor("cursor", in.Cursor)
	}
	if err != nil {
		return err
	}
	w.sent, w.sentTime = w.cursor, time.Now()
	if err := stream.Send(&spotdv1.WatchResponse{Synced: true, Cursor: w.cursor.String()}); err != nil {
		return err
	}
	return w.follow(stream.Context())
}

// A watch is one call of Watch.
type watch struct {
	*Service
	stream        grpc.ServerStreamingServer[spotdv1.WatchResponse]
	caller        access.Caller
	names         map[string]bool
	selector      spec.Selector
	withInstances bool

	cursor   state.Cursor // how far the log has been read
	sent     state.Cursor // how far the client knows that
	sentTime time.Time
}

func (w *watch) covers(name string, labels map[string]string) bool {
	return (len(w.names) == 0 || w.names[name]) && w.selector.Matches(labels) && w.caller.Sees(labels)
}

func (w *watch) sendSnapshot() (err error) {
	var records []*state.Record
	records, w.cursor = w.snapshot(w.stream.Context())
	records = slices.DeleteFunc(records, func(r *state.Record) bool { return !w.covers(r.Name(), r.Desired.Request.Labels) })

	part, size := &spotdv1.WatchResponse{}, 0
	makeRoom := func(m proto.Message) {
		n := proto.Size(m)
		if size > 0 && size+n > maxPageBytes {
			err = errors.Join(err, w.stream.Send(part))
			part, size = &spotdv1.WatchResponse{}, 0
		}
		size += n
	}
	for _, r := range records {
		request := w.watched(r)
		makeRoom(request)
		part.Snapshot = append(part.Snapshot, request)
		if w.withInstances {
			for _, instance := range r.Instances() {
				makeRoom(instance)
				part.Instances = append(part.Instances, instance)
			}
		}
		if err != nil {
			return err
		}
	}
	if size == 0 {
		return nil
	}
	return w.stream.Send(part)
}

func (w *watch) follow(ctx context.Context) error {
	for ctx.Err() == nil {
		page, err := w.nextPage(ctx)
		if err != nil {
			return err
		}
		if err := w.sendPage(page); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// sendPage sends what the watch tells of a page, or else its cursor if that is due.
func (w *watch) sendPage(page state.Page) error {
	entries := page.Entries[:0]
	for _, entry := range page.Entries {
		switch told, err := w.told(entry); {
		case err != nil:
			return cmp.Or(w.sendLast(entries), err)
		case told != nil:
			entries = append(entries, told)
		}
	}
	if w.cursor = page.Next; len(entries) == 0 && time.Since(w.sentTime) < progressInterval {
		return nil
	}
	return w.sendEvents(entries)
}

// sendLast sends the entries that came before the cause of a watch's end.
func (w *watch) sendLast(entries []*state.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	w.cursor = w.cursor.After(entries[len(entries)-1])
	return w.sendEvents(entries)
}

// nextPage waits for events, or returns none when the client is due a new cursor.
func (w *watch) nextPage(ctx context.Context) (state.Page, error) {
	if w.sent == w.cursor {
		return w.Store.Follow(ctx, w.cursor)
	}
	due, cancel := context.WithDeadline(ctx, w.sentTime.Add(progressInterval))
	defer cancel()
	page, err := w.Store.Follow(due, w.cursor)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return state.Page{Next: w.cursor}, nil
	}
	return page, err
}

// spliceBuffers are shared, so that a watch holds none while it waits.
var spliceBuffers = sync.Pool{New: func() any { return new([]byte) }}

// sendEvents sends entries and the watch's cursor, in as many responses as they take.
func (w *watch) sendEvents(entries []*state.Entry) error {
	for {
		n, size := 0, 0
		for ; n < len(entries) && (n == 0 || size+len(entries[n].Encoded) <= maxBatchBytes); n++ {
			size += len(entries[n].Encoded)
		}
		if n == len(entries) {
			w.sent, w.sentTime = w.cursor, time.Now()
			return w.sendBatch(entries, w.cursor.String())
		}
		if err := w.sendBatch(entries[:n], w.cursor.After(entries[n-1]).String()); err != nil {
			return err
		}
		entries = entries[n:]
	}
}

func (w *watch) sendBatch(entries []*state.Entry, cursor string) error {
	buffer := spliceBuffers.Get().(*[]byte)
	defer spliceBuffers.Put(buffer)
	response := &spotdv1.WatchResponse{Cursor: cursor}
	*buffer = splice(response, entries, (*buffer)[:0])
	return w.stream.Send(response)
}
