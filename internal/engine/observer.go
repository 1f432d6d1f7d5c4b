package engine

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile"
)

const (
	// auditSweeps is how many sweeps go by between reads of what rarely changes.
	auditSweeps = 40
	// templatesPerSweep is how many requests have their launch templates checked in one sweep. One call takes
	// 200, and a request may have several. Versions take a call each, so only one request has them checked.
	templatesPerSweep = 150
	// earlyShare lets a read take along workers that have waited most of their time.
	earlyShare = 2
	// sweepPatience is how long a request waits for what only sweeps read, before its reads on demand fetch that too.
	// A read that began before a write is dropped, so a busy request can lose every sweep.
	sweepPatience = time.Minute
)

// An observer reads one region. Sweeps cover every request; between them, those
// that are changing are read on demand, so that they never wait for a sweep.
type observer struct {
	engine    *Engine
	region    cloud.Reader
	lastSweep atomic.Pointer[time.Time]

	mu      sync.Mutex
	workers map[*worker]struct{}
	// urgent is for requests that have just been warned of an interruption. Its reads
	// are small, and do not wait for those of all else that is changing.
	ordinary, urgent lane
}

// A lane has the demands that share reads, which are made one at a time. The observer's mu guards them.
type lane struct {
	woken   signal
	demands map[*worker]demand
}

func newLane() lane { return lane{woken: make(signal, 1), demands: map[*worker]demand{}} }

// A demand is for a read by due. One from early on will do.
type demand struct{ early, due time.Time }

func newObserver(e *Engine, region cloud.Reader) *observer {
	return &observer{engine: e, region: region, workers: map[*worker]struct{}{}, ordinary: newLane(), urgent: newLane()}
}

// schedule enrols a worker, and has it read by due unless that is zero.
func (o *observer) schedule(w *worker, in lane, due time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.workers[w] = struct{}{}
	o.forget(w)
	if due.IsZero() {
		return
	}
	in.demands[w] = demand{early: due.Add(-min(time.Until(due), o.engine.opts.PollInterval) / earlyShare), due: due}
	in.woken.raise()
}

func (o *observer) forget(w *worker) {
	delete(o.ordinary.demands, w)
	delete(o.urgent.demands, w)
}

// leave undoes schedule. A worker that was never enrolled has a nil observer.
func (o *observer) leave(w *worker) {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.workers, w)
	o.forget(w)
}

// readOnDemand makes one read at a time, so demands that gather meanwhile share the next.
func (o *observer) readOnDemand(ctx context.Context, in lane) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var allowed time.Time
	follow := func(ctx context.Context, queries []cloud.Query, each func(int, cloud.Observation)) {
		allowed = o.region.Follow(ctx, queries, each)
	}
	for {
		select {
		case <-timer.C:
		case <-in.woken:
		case <-ctx.Done():
			return
		}
		batch, next := o.takeDue(in)
		switch {
		case len(batch) > 0:
			o.read(ctx, batch, func(i int) reconcile.Extras {
				return reconcile.Extras{Terminated: isOverdue(batch[i].lastWholeRead.Load()), VolumeTags: isOverdue(batch[i].volumeTagsDue.Load())}
			}, follow)
			if !sleep(ctx, time.Until(allowed)) {
				return
			}
			timer.Reset(0)
		case !next.IsZero():
			timer.Reset(time.Until(next))
		}
	}
}

func isOverdue(since *time.Time) bool { return since != nil && time.Since(*since) > sweepPatience }

// takeDue returns the workers to read now, or else when the next is due.
func (o *observer) takeDue(in lane) (batch []*worker, next time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, d := range in.demands {
		if next.IsZero() || d.due.Before(next) {
			next = d.due
		}
	}
	now := time.Now()
	if next.After(now) {
		return nil, next
	}
	for w, d := range in.demands {
		if !d.early.After(now) || !d.due.After(now) {
			batch = append(batch, w)
			delete(in.demands, w)
		}
	}
	return batch, time.Time{}
}

func (o *observer) sweep(ctx context.Context) {
	for count := 1; sleep(ctx, max(o.engine.opts.PollInterval, o.region.RestInterval())); count++ {
		o.mu.Lock()
		batch := slices.SortedFunc(maps.Keys(o.workers), func(a, b *worker) int { return strings.Compare(a.name, b.name) })
		o.mu.Unlock()
		if count%auditSweeps == 0 {
			for _, w := range batch {
				w.volumeTagsDue.CompareAndSwap(nil, new(time.Now()))
			}
		}
		turns := (len(batch) + templatesPerSweep - 1) / templatesPerSweep
		extras := func(i int) reconcile.Extras {
			return reconcile.Extras{
				Terminated: true, VolumeTags: batch[i].volumeTagsDue.Load() != nil,
				Templates: i/templatesPerSweep == count%turns, TemplateVersions: i == count%len(batch),
			}
		}
		if started := time.Now(); o.read(ctx, batch, extras, o.region.Poll) {
			o.lastSweep.Store(&started)
		}
	}
}

type readFunc func(ctx context.Context, queries []cloud.Query, each func(query int, o cloud.Observation))

// read reads EC2 for some workers, and reports whether it could for all.
func (o *observer) read(ctx context.Context, batch []*worker, extras func(i int) reconcile.Extras, ask readFunc) bool {
	var deliveries []func(*cloud.Observation)
	var queries []cloud.Query
	// A read is as old as the records that it was worked out from.
	started := time.Now()
	for i, w := range batch {
		deliver := w.inbox.startRead()
		if r := o.engine.store.Get(w.name); r != nil {
			// The request's own worker tells of a fault.
			_ = contain(func() {
				queries, deliveries = append(queries, reconcile.Query(r, extras(i), started)), append(deliveries, deliver)
			})
		}
	}
	whole, delivered := true, 0
	ask(ctx, queries, func(i int, observed cloud.Observation) {
		observed.At, observed.Attachments.Asked = started, queries[i]
		whole = whole && observed.Err == nil
		if ctx.Err() == nil {
			deliveries[i](&observed)
		}
		// EC2 can be read faster than its news is stored, and what waits takes memory. The read
		// pauses only now and then, so that the workers in between share their commits.
		if delivered += len(observed.Instances); delivered > 2*maxDigesting {
			delivered = 0
			runtime.Gosched()                      // This gives the workers that were just woken a chance to start waiting first.
			_ = o.engine.digesting.Acquire(ctx, 0) // This waits until earlier waiters are served, and fails only if ctx ends.
		}
	})
	return whole
}
