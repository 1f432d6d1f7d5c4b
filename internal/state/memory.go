package state

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/statepb"
)

// memory is the durable state, as it is held for reading.
type memory struct {
	meta    *statepb.Meta
	records map[string]*Record
	names   []string // of records, sorted
	log     eventLog
	ledger  ledgerPart

	receipts     map[string]*statepb.Receipt // by request id
	receiptQueue []*statepb.Receipts         // oldest first
	receiptBytes int

	// migrated holds the values that are still stored in an older format.
	migrated map[string][]byte
}

func newMemory() *memory {
	return &memory{meta: new(statepb.Meta), records: map[string]*Record{}, receipts: map[string]*statepb.Receipt{}}
}

// A change is what one commit does to memory, whichever replica made it.
type change struct {
	meta     *statepb.Meta
	records  map[string]*Record // nil for one that is deleted
	log      eventLog
	ledger   ledgerPart
	receipts []*statepb.Receipts
	migrated map[string][]byte // replaces memory's
}

// censusAfter counts the requests and members that there are once records have changed.
func (m *memory) censusAfter(records map[string]*Record) int64 {
	count := func(r *Record) int64 {
		if r == nil {
			return 0
		}
		return 1 + int64(len(r.Members))
	}
	census := m.meta.Census
	for name, record := range records {
		census += count(record) - count(m.records[name])
	}
	return census
}

func (m *memory) apply(c *change, recentBytes int) {
	m.meta, m.migrated = c.meta, c.migrated

	renamed := false
	for name, record := range c.records {
		renamed = renamed || record == nil || m.records[name] == nil
		if record == nil {
			delete(m.records, name)
		} else {
			m.records[name] = record
		}
	}
	if renamed {
		m.names = slices.Sorted(maps.Keys(m.records))
	}

	m.ledger.apply(c.ledger, m.meta.BookedCommit)
	m.log.extend(&c.log)
	m.log.trim(m.meta.TrimmedSequence, recentBytes)

	for _, saved := range c.receipts {
		m.receiptQueue, m.receiptBytes = append(m.receiptQueue, saved), m.receiptBytes+proto.Size(saved)
		for _, receipt := range saved.Receipts {
			m.receipts[string(receipt.RequestId)] = receipt
		}
	}
	for len(m.receiptQueue) > 0 && m.receiptQueue[0].Commit <= m.meta.ExpiredCommit {
		for _, receipt := range m.receiptQueue[0].Receipts {
			if id := string(receipt.RequestId); m.receipts[id] == receipt {
				delete(m.receipts, id)
			}
		}
		m.receiptBytes -= proto.Size(m.receiptQueue[0])
		m.receiptQueue[0], m.receiptQueue = nil, m.receiptQueue[1:]
	}
}

// publish applies c to base, which becomes the durable state, and tells those
// who wait. The caller holds commitMu; settle runs under updateMu, and disposes
// of the batches that c makes obsolete.
func (s *Store) publish(base *memory, c *change, settle func()) {
	s.updateMu.Lock()
	s.mu.Lock()
	base.apply(c, s.opts.recentBytes)
	s.durable = base
	published, subscribers := s.published, s.subscribers
	s.published = make(chan struct{})
	s.mu.Unlock()
	settle()
	s.updateMu.Unlock()

	close(published)
	for _, changed := range subscribers {
		for name := range c.records {
			(*changed)(name)
		}
	}
}
