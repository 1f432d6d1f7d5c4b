package daemon

import (
	"context"
	"sync"
)

// lead acts on EC2 in each term that this replica wins, until ctx ends. On a
// state file there is one term, and it starts at once.
func (d *daemon) lead(ctx context.Context) error {
	acting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { d.engine.HandOver(); stop() })()
	for {
		term, err := d.store.Lead(acting)
		if err == nil {
			d.serveTerm(term)
		}
		select {
		case <-ctx.Done():
			return nil
		default:
		}
		if err != nil {
			return err
		}
		d.log.Warn("no longer leading; standing by", "cause", context.Cause(term))
	}
}

func (d *daemon) serveTerm(term context.Context) {
	if d.cfg.Etcd.Given() {
		d.log.Info("leading")
	}
	d.metrics.SetLeading(true)
	defer d.metrics.SetLeading(false)

	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { d.inventory.ReportStrays(term) })
	helpers.Go(func() { d.ledger.Keep(term) })
	// Reading the queue empties it, so only the leader may.
	if d.eventsQueue != "" {
		helpers.Go(func() {
			if err := d.cloud.Notices(term, d.eventsQueue, d.engine.Notify); err != nil {
				d.log.Error("cannot use the events queue", "error", err)
			}
		})
	}
	d.engine.Run(term)
}
