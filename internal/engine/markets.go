package engine

import (
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A market pools what a region's requests have seen of its Spot pools. Each stores its
// own part, so the market is whole again after a restart. It is safe for concurrent use.
type market struct {
	mu   sync.Mutex
	seen map[string][]*statepb.PoolHistory // by request
	// past has what deleted requests had seen.
	past record.Histories
	// merged is nil if it has to be worked out again. Callers share it.
	merged record.Histories
}

func newMarket() *market {
	return &market{seen: map[string][]*statepb.PoolHistory{}, past: record.Histories{}}
}

// note takes in a request's record, which is nil once the request is gone.
func (m *market) note(name string, r *record.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r == nil {
		m.past.Add(m.seen[name])
		delete(m.seen, name)
		return
	}
	if m.merged != nil && !slices.EqualFunc(m.seen[name], r.Progress.Histories, func(a, b *statepb.PoolHistory) bool { return a == b || proto.Equal(a, b) }) {
		m.merged = nil
	}
	m.seen[name] = r.Progress.Histories
}

// histories returns what is known, which must not be changed.
func (m *market) histories() record.Histories {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.merged == nil {
		m.merged = maps.Clone(m.past)
		for _, name := range slices.Sorted(maps.Keys(m.seen)) {
			m.merged.Add(m.seen[name])
		}
	}
	return m.merged
}
