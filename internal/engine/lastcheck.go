package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile"
)

var errReadExpired = errors.New("the read that it was decided on has become too old")

// A lastCheck guards the calls of one decision that can end an instance or delete a volume. It is safe for concurrent use.
type lastCheck struct {
	worker      *worker
	readExpires time.Time

	mu         sync.Mutex // guards authorizer, and keeps a thousand calls from each holding a plan at once
	authorizer reconcile.Authorizer
}

func (c *lastCheck) permit(ctx context.Context, action cloud.Action) cloud.Permit {
	return cloud.Permit{Until: c.readExpires, Check: func() error { return c.check(ctx, action) }}
}

// check runs just before each attempt at a call.
func (c *lastCheck) check(ctx context.Context, action cloud.Action) (err error) {
	if fault := contain(func() { err = c.authorize(action) }); fault != nil {
		return fault
	}
	if err == nil && !time.Now().Before(c.readExpires) {
		err = errReadExpired
	}
	return errors.Join(err, c.worker.engine.store.Vouch(ctx))
}

func (c *lastCheck) authorize(action cloud.Action) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.worker
	r := w.engine.store.Get(w.name)
	return c.authorizer.Authorize(w.engine.env(w.term, r), r, action)
}
