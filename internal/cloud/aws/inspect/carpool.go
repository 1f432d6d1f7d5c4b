package inspect

import (
	"context"
	"slices"
	"sync"

	"github.com/spotd-project/spotd/internal/cloud"
)

// maxBatch is the most fleets that EC2 describes by id in one call.
const maxBatch = 100

// A carpool lets look-ups of one id each share their calls: those that arrive
// while a call is under way make the next one together. Nothing is kept, so each
// answer is from after it was asked for. The zero value is ready for use.
type carpool[V any] struct {
	mu       sync.Mutex
	boarding *trip[V]
	lastDone chan struct{}
}

// A trip is one call. Its first rider makes it.
type trip[V any] struct {
	ids   []string
	done  chan struct{}
	found map[string]V
	err   error
}

// get returns what load finds for an id, which is the caller's alone, or the zero value.
func (c *carpool[V]) get(ctx context.Context, id string, load func(ids []string) (map[string]V, error)) (value V, _ error) {
	t, ahead, drives := c.board(id)
	if drives {
		if ahead != nil {
			closes(ctx, ahead)
		}
		c.depart(t)
		t.found, t.err = load(t.ids)
		close(t.done)
	} else if !closes(ctx, t.done) {
		return value, &cloud.Error{Class: cloud.Unavailable, Message: ctx.Err().Error()}
	}
	if t.err != nil && len(t.ids) > 1 { // It may be another's id, or another's context.
		found, err := load([]string{id})
		return found[id], err
	}
	return t.found[id], t.err
}

func (c *carpool[V]) board(id string) (t *trip[V], ahead chan struct{}, drives bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t = c.boarding; t != nil && len(t.ids) < maxBatch && !slices.Contains(t.ids, id) {
		t.ids = append(t.ids, id)
		return t, nil, false
	}
	t, ahead = &trip[V]{ids: []string{id}, done: make(chan struct{})}, c.lastDone
	c.boarding, c.lastDone = t, t.done
	return t, ahead, true
}

func (c *carpool[V]) depart(t *trip[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.boarding == t {
		c.boarding = nil
	}
}

// closes reports whether done is closed before ctx ends.
func closes(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}
