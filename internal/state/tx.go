package state

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Update runs fn against the newest state, durable or not, and returns once
// what it read and wrote is durable. If fn fails, nothing happens.
//
// Update functions run one at a time, so they should be quick, and must not do
// I/O or call Update. Once fn has run, Update waits for the commit whatever
// becomes of ctx, so that its result is the truth. It fails with ErrStorage if
// the commit does, and with a *NotLeaderError on a replica that does not lead.
func (s *Store) Update(ctx context.Context, fn func(tx *Tx) error) error {
	b, err := s.run(ctx, fn)
	if b != nil {
		// Even a refusal may rest on what an earlier update wrote.
		if <-b.done; b.err != nil {
			return b.err
		}
	}
	return err
}

// run calls fn, and returns the batch, if any, that its result depends on.
func (s *Store) run(ctx context.Context, fn func(tx *Tx) error) (*batch, error) {
	s.updateMu.Lock()
	defer s.updateMu.Unlock()
	if err := s.Vouch(ctx); err != nil {
		return nil, err
	}
	tx := &Tx{store: s}
	err := fn(tx)
	if err == nil {
		err = tx.stage()
	}
	if s.gathering != nil {
		return s.gathering, err
	}
	return s.syncing, err
}

// Tx is the state as one Update function sees it, its own changes included. It
// is valid only until that function returns.
type Tx struct {
	store *Store
	edits
	events []*spotdv1.Event
	err    error // of the first bad Put
}

// edits are changes that are not durable yet.
type edits struct {
	records  map[string]*Record // nil for one that is deleted
	receipts map[string][]byte
	postings []*statepb.Posting
	booking  *booking
}

// layers yields the edits that lie over the durable state, newest first.
func (tx *Tx) layers(yield func(*edits) bool) {
	if !yield(&tx.edits) {
		return
	}
	for _, b := range [...]*batch{tx.store.gathering, tx.store.syncing} {
		if b != nil && !yield(&b.edits) {
			return
		}
	}
}

// Get returns the record of that name, or nil.
func (tx *Tx) Get(name string) *Record {
	for layer := range tx.layers {
		if record, ok := layer.records[name]; ok {
			return record
		}
	}
	return tx.store.durable.records[name]
}

// All yields the records, sorted by name. The loop may Put and Delete.
func (tx *Tx) All() iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		names := slices.Clone(tx.store.durable.names)
		for layer := range tx.layers {
			names = slices.AppendSeq(names, maps.Keys(layer.records))
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if record := tx.Get(name); record != nil && !yield(record) {
				return
			}
		}
	}
}

// Put stores a record. Only the parts that differ by pointer from those of the
// previous record are written. A malformed record fails the update.
func (tx *Tx) Put(record *Record) {
	if tx.err == nil {
		tx.err = check(record)
	}
	tx.set(record.Name(), record)
}

// Delete removes the record of that name, if there is one. Its events stay.
func (tx *Tx) Delete(name string) { tx.set(name, nil) }

func (tx *Tx) set(name string, record *Record) {
	if tx.records == nil {
		tx.records = map[string]*Record{}
	}
	tx.records[name] = record
}

// Emit appends events to the log. When the Update function has returned, the
// store sets their cursor, sequence and time.
func (tx *Tx) Emit(events ...*spotdv1.Event) { tx.events = append(tx.events, events...) }

// Receipt returns what was saved under a request id. It must not be modified.
func (tx *Tx) Receipt(requestID string) ([]byte, bool) {
	for layer := range tx.layers {
		if data, ok := layer.receipts[requestID]; ok {
			return data, true
		}
	}
	receipt, ok := tx.store.durable.receipts[requestID]
	return receipt.GetData(), ok
}

// SaveReceipt keeps data under a request id for an hour, or until 64 MiB of
// later receipts have gathered, and takes it over.
func (tx *Tx) SaveReceipt(requestID string, data []byte) {
	if tx.receipts == nil {
		tx.receipts = map[string][]byte{}
	}
	tx.receipts[requestID] = data
}

// stage encodes the changes and adds them to the gathering batch. Encoding here
// lets a bad message fail its own update and no other.
func (tx *Tx) stage() error {
	if tx.err != nil {
		return tx.err
	}
	s, records := tx.store, tx.records
	tx.records = nil // so that Get gives the previous records
	var w writes
	for name, next := range records {
		before, previous := len(w.ops), tx.Get(name)
		if w.record(name, previous, next); len(w.ops) == before {
			delete(records, name)
		} else {
			tx.Post(record.Postings(previous, next, time.Now())...)
		}
	}
	if w.err != nil {
		return w.err
	}
	entries, err := stamp(tx.events, s.durable.meta, s.lastSequence())
	if err != nil {
		return err
	}
	if len(w.ops)+len(entries)+len(tx.receipts)+len(tx.postings) == 0 && tx.booking == nil {
		return nil
	}

	b := s.gather()
	maps.Copy(b.records, records)
	maps.Copy(b.receipts, tx.receipts)
	for _, op := range w.ops {
		b.ops[op.Key] = op
	}
	b.entries, b.postings, b.booking = append(b.entries, entries...), append(b.postings, tx.postings...), cmp.Or(tx.booking, b.booking)
	return nil
}

// stamp gives events their places after the sequence last, and encodes them.
func stamp(events []*spotdv1.Event, meta *statepb.Meta, last uint64) ([]*Entry, error) {
	entries := make([]*Entry, len(events))
	now := timestamppb.Now()
	for i, event := range events {
		last++
		event.Sequence, event.Time, event.Cursor = last, now, cursorAt(meta, last).String()
		encoded, err := proto.Marshal(event)
		if err != nil {
			return nil, fmt.Errorf("cannot store an event of %q: %w", event.Name, err)
		}
		entries[i] = &Entry{Name: event.Name, Labels: event.Labels, Time: now.AsTime(), Sequence: last, Encoded: encoded}
	}
	return entries, nil
}
