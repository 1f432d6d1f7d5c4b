package aws

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// paceMemory is the least time for which a large read sets the pace.
const paceMemory = 5 * time.Minute

func (r *Region) RestInterval() time.Duration {
	r.pace.mu.Lock()
	defer r.pace.mu.Unlock()
	return max(r.pace.current, r.pace.previous)
}

// A pace has the interval of the costliest read in this period and the last.
type pace struct {
	mu                sync.Mutex
	since             time.Time
	current, previous time.Duration
	following         map[string]*rate.Limiter // by action
}

func (p *pace) record(t *tally) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.since) > max(paceMemory, 2*p.current, 2*p.previous) {
		p.since, p.previous, p.current = time.Now(), p.current, 0
	}
	for action, calls := range t.calls {
		p.current = max(p.current, seconds(float64(calls)/(quotaOf(action).refill*pollShare)))
	}
}

func (r *Region) Follow(ctx context.Context, queries []cloud.Query) (observations []cloud.Observation, next time.Time) {
	started := time.Now()
	observations, cost := r.read(ctx, queries)
	r.pace.mu.Lock()
	defer r.pace.mu.Unlock()
	var wait time.Duration
	for action, calls := range cost.calls {
		share := shared(&r.pace.following, action, func() *rate.Limiter {
			q := quotaOf(action)
			return rate.NewLimiter(rate.Limit(q.refill*followShare), int(q.burst*followShare))
		})
		for range calls {
			wait = max(wait, share.ReserveN(started, 1).DelayFrom(started))
		}
	}
	return observations, started.Add(wait)
}

// A tally counts the calls of one read by action.
type tally struct {
	mu    sync.Mutex
	calls map[string]int
}

type tallyKey struct{}

func (t *tally) counting(ctx context.Context) context.Context {
	return context.WithValue(ctx, tallyKey{}, t)
}

func countCall(ctx context.Context, action string) {
	if t, ok := ctx.Value(tallyKey{}).(*tally); ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		conv.Put(&t.calls, action, t.calls[action]+1)
	}
}
