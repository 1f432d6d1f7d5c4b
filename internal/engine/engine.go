// Package engine runs the reconciler. Each request has a worker that decides,
// commits and then calls EC2, so one request never waits for another. Each
// region has an observer that reads EC2 for all of its workers in batches.
package engine

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/sampler"
	"github.com/spotd-project/spotd/internal/state"
)

const (
	// maxDigesting bounds the size of a commit, and so the memory it takes, when
	// there is news of a whole region.
	maxDigesting = 2500
	// handoverPatience is well within the time that systemd gives a stop.
	handoverPatience = 20 * time.Second
)

// Options are an engine's settings.
type Options struct {
	// PollInterval is how often requests at rest are read. It stretches where
	// polling would otherwise take too much of EC2's rate limits.
	// It is also how often their metrics are sampled, which does not stretch.
	PollInterval time.Duration
	Sources      sampler.Sources
	Logger       *slog.Logger
}

// An Engine keeps EC2 in line with the requests in a store.
type Engine struct {
	store *state.Store
	cloud cloud.Account
	opts  Options
	// digesting counts the objects in the news that is being decided on and committed.
	digesting *semaphore.Weighted

	mu sync.Mutex
	// term is empty unless Run is running.
	term *term
}

// A term is one call of Run, with all that it started. The engine's mu guards its maps.
type term struct {
	ctx       context.Context
	start     time.Time
	running   sync.WaitGroup
	workers   map[string]*worker
	observers map[string]*observer
	markets   map[string]*market
	samples   *sampler.Poller
	// stopping is set once a handover has begun.
	stopping atomic.Bool
}

// New returns an engine that does nothing until Run.
func New(store *state.Store, c cloud.Account, opts Options) *Engine {
	return &Engine{store: store, cloud: c, opts: opts, digesting: semaphore.NewWeighted(maxDigesting), term: &term{}}
}

// Run reconciles until ctx ends, and returns once no call is under way. It
// leaves EC2 as it is, and can be called again.
func (e *Engine) Run(ctx context.Context) {
	t := &term{ctx: ctx, start: time.Now(), workers: map[string]*worker{}, observers: map[string]*observer{}, markets: map[string]*market{}}
	t.samples = e.opts.Sources.Poll(ctx, e.opts.PollInterval, e.noteSample)
	e.setTerm(t)
	records, _ := e.store.Snapshot()
	for _, r := range records { // before any decision, which is to know what the others have seen
		e.market(t, r).note(r.Name(), r)
	}
	unsubscribe := e.store.Subscribe(e.wake)
	records, _ = e.store.Snapshot()
	for _, r := range records {
		e.wake(r.Name())
	}
	<-ctx.Done()
	unsubscribe()
	e.setTerm(&term{})
	t.running.Wait()
	t.samples.Wait()
}

// HandOver gives fleets back all their pools and their true targets, so that EC2 can keep
// them full alone. Call it before ending Run for good. It gives up after a while.
func (e *Engine) HandOver() {
	t := e.currentTerm()
	if t.start.IsZero() {
		return
	}
	t.stopping.Store(true)
	ctx, cancel := context.WithTimeout(t.ctx, handoverPatience)
	defer cancel()
	matching := func(matches func(*record.Record) bool) []*record.Record {
		records, _ := e.store.Snapshot()
		return lists.Filter(records, matches)
	}
	for _, r := range matching(reconcile.CanHandOver) {
		if w := e.worker(r.Name()); w != nil {
			w.inbox.poke()
		}
	}
	for len(matching(reconcile.CanHandOver)) > 0 {
		if !sleep(ctx, minGap) {
			break
		}
	}
	if left := matching((*record.Record).NeedsHandover); len(left) > 0 {
		e.opts.Logger.Warn("some fleets may be left without all their pools or their true targets", "requests", record.Several(left[0].Name(), len(left)))
	}
}

func (e *Engine) setTerm(t *term) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.term = t
}

// wake has a request's worker look at its record, starting one if need be.
func (e *Engine) wake(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.term
	if t.start.IsZero() {
		return
	}
	w := t.workers[name]
	if w == nil {
		w = newWorker(e, t, name)
		t.workers[name] = w
		t.running.Go(func() { w.run(t.ctx) })
	}
	w.inbox.woken.raise()
}

// noteSample has a request decided again, since one of its queries has a new answer.
func (e *Engine) noteSample(name string) {
	if w := e.worker(name); w != nil {
		w.inbox.noteSample()
	}
}

// dismiss forgets a worker whose request is gone, unless the name has been taken again.
func (e *Engine) dismiss(w *worker) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.store.Get(w.name) != nil {
		return false
	}
	delete(w.term.workers, w.name)
	return true
}

// observer returns a region's observer, starting one if need be. Only a term's own workers may call it.
func (e *Engine) observer(t *term, region string) *observer {
	e.mu.Lock()
	defer e.mu.Unlock()
	o := t.observers[region]
	if o == nil {
		o = newObserver(e, e.cloud.Region(region))
		t.observers[region] = o
		t.running.Go(func() { o.readOnDemand(t.ctx, o.ordinary) })
		t.running.Go(func() { o.readOnDemand(t.ctx, o.urgent) })
		t.running.Go(func() { o.sweep(t.ctx) })
	}
	return o
}

// market returns that of a request's region.
func (e *Engine) market(t *term, r *record.Record) *market {
	e.mu.Lock()
	defer e.mu.Unlock()
	region := r.Desired.Request.Spec.GetRegion()
	if t.markets[region] == nil {
		t.markets[region] = newMarket()
	}
	return t.markets[region]
}

func (e *Engine) currentTerm() *term {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.term
}

func (e *Engine) env(t *term, r *record.Record) reconcile.Env {
	env := reconcile.Env{Owner: e.store.ID(), DaemonStart: t.start, Now: time.Now(), Stopping: t.stopping.Load(), Samples: t.samples.Samples(r.Desired.Request.Spec)}
	if r.Desired.Request.Spec.Availability != nil {
		env.Region = e.market(t, r).histories()
	}
	return env
}

func (e *Engine) worker(name string) *worker {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.term.workers[name]
}

// Live returns what the engine knows of a request that is not worth, or not able, to be stored:
// when EC2 was last read for it, if ever, and a condition while its decisions cannot be committed.
func (e *Engine) Live(name string) (observed time.Time, storage *spotdv1.Condition) {
	if w := e.worker(name); w != nil {
		return *w.lastRead.Load(), w.storage.Load()
	}
	return time.Time{}, nil
}

// Sweeps returns, for each region in use, when all of its requests were last read with success.
func (e *Engine) Sweeps() map[string]time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	sweeps := map[string]time.Time{}
	for region, o := range e.term.observers {
		if at := o.lastSweep.Load(); at != nil {
			sweeps[region] = *at
		}
	}
	return sweeps
}

// Stalled reports whether a decision or its commit has taken longer than
// limit. EC2 being down or a disk being full is no stall: a restart mends neither.
func (e *Engine) Stalled(limit time.Duration) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, w := range e.term.workers {
		if since := w.decidingSince.Load(); since != nil && time.Since(*since) > limit {
			return true
		}
	}
	return false
}
