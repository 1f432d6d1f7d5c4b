package metrics

import (
	"context"
	"log/slog"
	"sync"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/state"
)

// counts is what has happened to one request since the daemon started.
type counts struct{ interruptions, started, finished, rolledBack float64 }

// An eventCounter counts the events in a store's log.
type eventCounter struct {
	store  *state.Store
	cursor state.Cursor // belongs to follow

	mu    sync.Mutex
	byUID map[string]counts
}

func newEventCounter(store *state.Store) *eventCounter {
	return &eventCounter{store: store, cursor: store.Tail("", 0), byUID: map[string]counts{}}
}

func (ec *eventCounter) of(uid string) counts {
	ec.mu.Lock()
	defer ec.mu.Unlock()
	return ec.byUID[uid]
}

func (ec *eventCounter) follow(ctx context.Context) {
	for ctx.Err() == nil {
		if err := ec.countPage(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("the metrics have missed some events", "error", err)
			ec.cursor = ec.store.Tail("", 0)
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	}
}

func (ec *eventCounter) countPage(ctx context.Context) error {
	page, err := ec.store.Follow(ctx, ec.cursor)
	if err != nil {
		return err
	}
	for _, entry := range page.Entries {
		event, err := entry.Event()
		if err != nil {
			return err
		}
		ec.count(event)
	}
	ec.cursor = page.Next
	return nil
}

func (ec *eventCounter) count(event *spotdv1.Event) {
	ec.mu.Lock()
	defer ec.mu.Unlock()
	c := ec.byUID[event.GetUid()]
	switch event.GetType() {
	case spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED:
		c.interruptions++
	case spotdv1.EventType_EVENT_TYPE_ROLLOUT_STARTED:
		c.started++
	case spotdv1.EventType_EVENT_TYPE_ROLLOUT_FINISHED:
		c.finished++
	case spotdv1.EventType_EVENT_TYPE_ROLLED_BACK:
		c.rolledBack++
	case spotdv1.EventType_EVENT_TYPE_DELETED:
		delete(ec.byUID, event.GetUid())
		return
	default:
		return
	}
	ec.byUID[event.GetUid()] = c
}
