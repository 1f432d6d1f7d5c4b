package state

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/state/kv"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	receiptLifetime = time.Hour
	maxReceiptBytes = 64 << 20
	sweepInterval   = time.Minute
	// maxSweep bounds the keys of each kind that one commit sweeps, and so its delay.
	maxSweep = 2000
)

// A batch is the updates that share one commit.
type batch struct {
	edits
	ops     map[string]kv.Op // of the records, by key
	entries []*Entry
	sweep   bool // whether to drop what is too old

	done chan struct{}
	err  error // set before done is closed
}

func (b *batch) finish(err error) {
	b.err = err
	close(b.done)
}

// gather returns the batch that takes updates. The caller holds updateMu.
func (s *Store) gather() *batch {
	if s.gathering == nil {
		s.gathering = &batch{
			edits: edits{records: map[string]*Record{}, receipts: map[string][]byte{}},
			ops:   map[string]kv.Op{},
			done:  make(chan struct{}),
		}
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
	return s.gathering
}

// lastSequence is that of the newest event, durable or not. The caller holds updateMu.
func (s *Store) lastSequence() uint64 {
	last := s.durable.meta.LastSequence
	for _, b := range [...]*batch{s.gathering, s.syncing} {
		if b != nil {
			last += uint64(len(b.entries))
		}
	}
	return last
}

// abandon fails all that is not durable. The caller holds commitMu and updateMu.
func (s *Store) abandon(err error) {
	for _, b := range [...]*batch{s.gathering, s.syncing} {
		if b != nil {
			b.finish(err)
		}
	}
	s.gathering, s.syncing = nil, nil
}

func (s *Store) commitLoop() {
	sweep := time.NewTicker(sweepInterval)
	defer sweep.Stop()
	for {
		select {
		case <-s.wake:
			// Much of a commit's cost is fixed. Yielding lets runnable updates join this one, and costs an idle daemon nothing.
			runtime.Gosched()
			s.commit()
		case <-sweep.C:
			s.sweep()
		case <-s.closed:
			s.commit()
			return
		}
	}
}

// sweep asks for a commit if there is anything to drop.
func (s *Store) sweep() {
	s.updateMu.Lock()
	defer s.updateMu.Unlock()
	m, now := s.durable, time.Now()
	due := len(m.log.surplus(0, s.opts.MaxLogBytes, now.Add(-s.opts.MaxLogAge))) + len(m.expiredReceipts(now))
	if due > 0 && !s.isClosed() && s.backend.Vouch() == nil {
		s.gather().sweep = true
	}
}

// commit makes the gathering batch durable, while the next one gathers.
func (s *Store) commit() {
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	s.updateMu.Lock()
	b := s.gathering
	s.gathering, s.syncing = nil, b
	s.updateMu.Unlock()
	if b == nil {
		return
	}

	c, w := s.prepare(b)
	err := w.err
	if err == nil && s.opts.BeforeCommit != nil {
		err = s.opts.BeforeCommit()
	}
	if err == nil {
		err = s.backend.Commit(w.ops)
	}
	if err != nil {
		s.updateMu.Lock()
		defer s.updateMu.Unlock()
		s.abandon(storageError(err))
		return
	}
	s.publish(s.durable, c, func() { s.syncing = nil })
	b.finish(nil)
	if b.sweep {
		s.sweep() // there may be more than one commit's worth
	}
}

// prepare works out what a batch does to memory and to the backend.
func (s *Store) prepare(b *batch) (*change, writes) {
	m, now := s.durable, timestamppb.Now()
	c := &change{meta: proto.CloneOf(m.meta), records: b.records}
	c.meta.Format = currentFormat()
	c.meta.Commit++
	c.meta.Census = m.censusAfter(b.records)
	c.meta.LastSequence += uint64(len(b.entries))

	w := writes{ops: slices.Collect(maps.Values(b.ops))}
	for key, value := range m.migrated {
		if _, rewritten := b.ops[key]; !rewritten {
			w.ops = append(w.ops, kv.Op{Key: key, Value: value})
		}
	}
	b.ops = nil // so that the backend can let go of each value

	for rest := b.entries; len(rest) > 0; {
		segment := &statepb.Segment{FirstSequence: rest[0].Sequence, Time: now}
		for size := 0; len(rest) > 0 && size < segmentBytes; rest = rest[1:] {
			segment.Events = append(segment.Events, rest[0].Encoded)
			segment.Names = append(segment.Names, rest[0].Name)
			size += len(rest[0].Encoded)
		}
		c.log.index(segment, w.putSegment(segment))
	}
	c.log.remember(b.entries)
	m.ledger.prepare(b, c, &w, now.AsTime())

	if len(b.receipts) > 0 {
		saved := &statepb.Receipts{Commit: c.meta.Commit, Time: now}
		for id, data := range b.receipts {
			saved.Receipts = append(saved.Receipts, &statepb.Receipt{RequestId: []byte(id), Data: data})
		}
		w.put(receiptsKey(saved.Commit), saved)
		c.receipts = append(c.receipts, saved)
	}

	// Size is minded at every commit, and age only by the sweep: a few deletes
	// in each commit would cost more pages than many in one.
	var cutoff time.Time
	if b.sweep {
		cutoff = now.AsTime().Add(-s.opts.MaxLogAge)
		for _, saved := range m.expiredReceipts(now.AsTime()) {
			w.delete(receiptsKey(saved.Commit))
			c.meta.ExpiredCommit = saved.Commit
		}
	}
	for _, old := range m.log.surplus(c.log.bytes, s.opts.MaxLogBytes, cutoff) {
		w.delete(segmentKey(old.last))
		c.meta.TrimmedSequence = old.last
	}

	w.put(metaKey, c.meta)
	slices.SortFunc(w.ops, byKey)
	return c, w
}

func byKey(a, b kv.Op) int { return strings.Compare(a.Key, b.Key) }

func (m *memory) expiredReceipts(now time.Time) []*statepb.Receipts {
	n, size := 0, m.receiptBytes
	for n < min(len(m.receiptQueue), maxSweep) && (now.Sub(m.receiptQueue[n].Time.AsTime()) > receiptLifetime || size > maxReceiptBytes) {
		size -= proto.Size(m.receiptQueue[n])
		n++
	}
	return m.receiptQueue[:n]
}
