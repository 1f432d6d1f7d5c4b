package state

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	// MaxPageEvents is the most events that a Page holds.
	MaxPageEvents = 1000
	// pageBytes is where a page ends, so it holds at most this and one event.
	pageBytes = 512 << 10
	// fetchBytes bounds what one page reads from the backend.
	fetchBytes = 4 << 20
)

// Entry is an event of the log. Readers share it, and must not modify it.
type Entry struct {
	Name     string
	Labels   map[string]string
	Time     time.Time
	Sequence uint64
	Encoded  []byte // a spotdv1.Event
}

// Event decodes the entry into a message that is the caller's.
func (e *Entry) Event() (*spotdv1.Event, error) {
	event := new(spotdv1.Event)
	return event, proto.Unmarshal(e.Encoded, event)
}

// Query picks a page of the log.
type Query struct {
	After Cursor // zero for the oldest event that is kept
	Name  string // only this request's events; empty for all
	Limit int    // default and maximum: MaxPageEvents

	Since  time.Time                    // only events from this time on
	Labels func(map[string]string) bool // only events whose labels it accepts; nil for all

	skip uint64 // leaves out the events up to this sequence; unlike a cursor, it does not expire
}

func (q Query) matches(e *Entry) bool {
	return !e.Time.Before(q.Since) && (q.Labels == nil || q.Labels(e.Labels))
}

// Page is a run of matching events, in order. A large one is cut short.
type Page struct {
	Entries []*Entry // the slice is the caller's
	Next    Cursor   // resumes after the page
	More    bool     // whether further events may match
}

// Events reads a page of the log, and does not wait for more. Only the last page can be empty.
func (s *Store) Events(ctx context.Context, q Query) (Page, error) {
	if q.Limit <= 0 || q.Limit > MaxPageEvents {
		q.Limit = MaxPageEvents
	}
	if q.Labels == nil && q.Since.IsZero() {
		return s.read(ctx, q)
	}
	limit := q.Limit
	for q.Limit = MaxPageEvents; ; {
		page, err := s.read(ctx, q)
		page.Entries = slices.DeleteFunc(page.Entries, func(e *Entry) bool { return !q.matches(e) })
		if len(page.Entries) > limit {
			page.Entries, page.More, page.Next.sequence = page.Entries[:limit], true, page.Entries[limit-1].Sequence
		}
		if err != nil || len(page.Entries) > 0 || !page.More {
			return page, err
		}
		q.After = page.Next
	}
}

// read returns a page as the indexes pick it: by name, and by time to within a second.
func (s *Store) read(ctx context.Context, q Query) (Page, error) {
	for {
		s.mu.RLock()
		plan, err := s.durable.plan(q)
		s.mu.RUnlock()
		if err != nil {
			return Page{}, err
		}
		err = s.fetch(ctx, plan)
		if errors.Is(err, ErrCursorExpired) && q.After == (Cursor{}) {
			continue // the oldest event is another by now
		}
		if err != nil {
			return Page{}, err
		}
		return plan.page(), nil
	}
}

// Follow waits until there are events after a cursor and returns a page of
// them; a watcher calls it again with the page's Next. The store holds nothing
// for a watcher between calls. One that keeps up is served from memory.
func (s *Store) Follow(ctx context.Context, after Cursor) (Page, error) {
	for {
		page, err := s.Events(ctx, Query{After: after})
		if err != nil || len(page.Entries) > 0 {
			return page, err
		}
		after = page.Next
		if err := s.await(ctx, func(m *memory) bool { return m.cursor(m.meta.LastSequence) != after }); err != nil {
			return Page{}, err
		}
	}
}

// Tail returns the cursor that has the last n events of the named request after
// it, or all of them if there are fewer. An empty name stands for all requests.
func (s *Store) Tail(name string, n int) Cursor {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.durable.cursor(s.durable.rewind(name, s.durable.meta.LastSequence, n))
}

// TailOf is like Tail for the events that match a query, whose After and Limit play no part.
// Labels have no index, so it reads the log backwards until it has found enough.
func (s *Store) TailOf(ctx context.Context, q Query, n int) (Cursor, error) {
	if q.Labels == nil || n <= 0 {
		return s.Tail(q.Name, n), nil
	}
	for end := s.Tail("", 0).sequence; ctx.Err() == nil; {
		s.mu.RLock()
		start := s.durable.cursor(max(s.durable.rewind(q.Name, end, MaxPageEvents), s.durable.log.olderThan(q.Since)))
		s.mu.RUnlock()
		if start.sequence >= end {
			return Cursor{}, nil
		}
		found, err := s.matchesBetween(ctx, q, start, end)
		switch {
		case errors.Is(err, ErrCursorExpired): // the oldest event is another by now
			continue
		case err != nil:
			return Cursor{}, err
		case len(found) >= n:
			start.sequence = found[len(found)-n] - 1
			return start, nil
		}
		end, n = start.sequence, n-len(found)
	}
	return Cursor{}, ctx.Err()
}

// matchesBetween returns the sequences of the matching events after start, up to end.
func (s *Store) matchesBetween(ctx context.Context, q Query, start Cursor, end uint64) (found []uint64, err error) {
	q.Limit = MaxPageEvents
	for page := (Page{Next: start, More: true}); page.More && page.Next.sequence < end; {
		q.After = page.Next
		if page, err = s.read(ctx, q); err != nil {
			return nil, err
		}
		for _, entry := range page.Entries {
			if entry.Sequence <= end && q.matches(entry) {
				found = append(found, entry.Sequence)
			}
		}
	}
	return found, nil
}

// rewind returns the sequence that has n events of the named request between it and end, or all that are kept.
func (m *memory) rewind(name string, end uint64, n int) uint64 {
	sequences := m.log.byName[name]
	sequences = sequences[:len(sequences)-len(above(sequences, end))]
	switch {
	case n <= 0 || name != "" && len(sequences) == 0:
		return end
	case name == "":
		return max(end-min(uint64(n), end), m.meta.TrimmedSequence)
	}
	return sequences[max(0, len(sequences)-n)] - 1
}

// A readPlan says where the events of a page are: the older in the backend, the
// newer in memory.
type readPlan struct {
	start, end Cursor
	more       bool     // whether events match beyond these
	stored     []uint64 // sequences
	keys       []string // of the segments that hold stored
	entries    []*Entry
}

func (m *memory) plan(q Query) (*readPlan, error) {
	if q.After == (Cursor{}) {
		q.After = m.cursor(m.meta.TrimmedSequence)
	}
	if err := m.check(q.After); err != nil {
		return nil, err
	}
	if !q.Since.IsZero() {
		q.After.sequence = max(q.After.sequence, m.log.olderThan(q.Since))
	}
	after, last := max(q.After.sequence, q.skip), m.meta.LastSequence
	firstRecent := last + 1 - uint64(len(m.log.recent))
	p := &readPlan{start: q.After, end: m.cursor(last)}

	matches, nth := int(last-after), func(i int) uint64 { return after + 1 + uint64(i) }
	if q.Name != "" {
		sequences := above(m.log.byName[q.Name], after)
		matches, nth = len(sequences), func(i int) uint64 { return sequences[i] }
	}
	n := min(matches, q.Limit)
	p.more = n < matches
	p.entries = make([]*Entry, 0, n)

	var segment segmentInfo
	var fetched int64
	for i := range n {
		sequence := nth(i)
		if sequence >= firstRecent {
			p.entries = append(p.entries, m.log.recent[sequence-firstRecent])
			continue
		}
		if sequence > segment.last {
			if fetched >= fetchBytes {
				p.more = true
				break
			}
			segment = m.log.segments[m.log.locate(sequence)]
			p.keys = append(p.keys, segmentKey(segment.last))
			fetched += segment.bytes
		}
		p.stored = append(p.stored, sequence)
	}
	return p, nil
}

// fetch puts the plan's stored events in front of its entries.
func (s *Store) fetch(ctx context.Context, p *readPlan) error {
	if len(p.stored) == 0 {
		return nil
	}
	values, err := s.backend.Read(ctx, p.keys...)
	switch {
	case s.isClosed():
		return ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return storageError(err)
	}
	entries := make([]*Entry, len(p.stored))
	var segment *statepb.Segment
	next := 0
	for i, sequence := range p.stored {
		if segment == nil || sequence > lastOf(segment) {
			segment, _, err = decodeSegment(p.keys[next], values[next])
			if err != nil || sequence < segment.FirstSequence || sequence > lastOf(segment) {
				return s.explainMissing(ctx, p.start, sequence)
			}
			next++
		}
		if entries[i], err = entryOf(segment, sequence); err != nil {
			return storageError(err)
		}
	}
	p.entries = slices.Insert(p.entries, 0, entries...)
	return nil
}

// explainMissing says why the backend lacks an event that memory listed: most
// likely a commit that memory had yet to hear of has trimmed it.
func (s *Store) explainMissing(ctx context.Context, start Cursor, sequence uint64) error {
	if err := s.Sync(ctx); err != nil {
		return err
	}
	if err := s.check(start); err != nil {
		return err
	}
	return storageError(damaged("event %d is missing", sequence))
}

func (p *readPlan) page() Page {
	page := Page{Entries: p.entries, Next: p.end, More: p.more}
	size := 0
	for i, entry := range p.entries {
		if size >= pageBytes {
			page.Entries, page.More = slices.Delete(p.entries, i, len(p.entries)), true
			break
		}
		size += len(entry.Encoded)
	}
	if page.More {
		page.Next.sequence = page.Entries[len(page.Entries)-1].Sequence
	}
	return page
}
