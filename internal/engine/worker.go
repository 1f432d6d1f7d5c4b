package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/state"
)

const (
	// commitRetry is how long a worker waits after the store has failed it.
	commitRetry = time.Second
	// callWait is how long a worker waits for a decision's calls, so that their
	// outcomes share one commit. After that it goes on beside those that are left.
	callWait = time.Second
)

// A worker runs one request's loop: decide, commit, call EC2.
type worker struct {
	engine *Engine
	term   *term
	name   string
	inbox  inbox

	decidingSince atomic.Pointer[time.Time]
	// lastRead, which is never nil, and storage are what Engine.Live returns.
	lastRead atomic.Pointer[time.Time]
	storage  atomic.Pointer[spotdv1.Condition]

	// lastWholeRead, which is never nil, is the last read that left out no terminated instance.
	lastWholeRead atomic.Pointer[time.Time]
	// volumeTagsDue is when the tags of its volumes became due to be read. It is nil once the worker has taken a read that asked for them.
	volumeTagsDue atomic.Pointer[time.Time]
	// warned is set from when a warning from the queue is stored until the worker next takes a read.
	warned atomic.Bool

	// The rest belongs to run.
	observer *observer
	decided  *record.Record
	followed *spotdv1.Spec
	pace     pace
	readAge  readAge
}

func newWorker(e *Engine, t *term, name string) *worker {
	w := &worker{engine: e, term: t, name: name, inbox: inbox{woken: make(signal, 1), inFlight: map[*cloud.Action]bool{}}}
	w.lastRead.Store(&time.Time{})
	w.lastWholeRead.Store(&time.Time{})
	return w
}

func (w *worker) run(ctx context.Context) {
	defer func() { w.observer.leave(w) }()
	var outcomes []cloud.Outcome // kept until a decision on them is committed
	for {
		select {
		case <-w.inbox.woken:
		case <-ctx.Done():
			return
		}
		news, nudged := w.inbox.take()
		if news.Observed != nil {
			w.warned.Store(false)
		}
		outcomes = append(outcomes, news.Outcomes...)
		news.Outcomes, news.LastRead = outcomes, *w.lastRead.Load()
		r := w.engine.store.Get(w.name)
		w.followMetrics(r)
		if r == nil {
			if w.engine.dismiss(w) {
				return
			}
			continue
		}
		if readSucceeded(news) { // A failure is news however long it took.
			if news.ReadExpires = w.readAge.expiry(news.Observed.At); w.readAge.isUseless(news.Observed.At, time.Now()) {
				w.readAge.note(time.Since(news.Observed.At))
				news.Observed, nudged.poked = nil, true
			}
		}
		if r == w.decided && news.Observed == nil && len(outcomes) == 0 && nudged == (nudges{}) {
			continue // woken by its own commit
		}
		decision, err := w.decide(ctx, r, news)
		w.noteResult(ctx, news, decision.Record != r, err)
		if err != nil {
			w.backOff(ctx)
			continue
		}
		outcomes = nil
		w.engine.market(w.term, r).note(w.name, decision.Record)
		decision.Changing = decision.Changing || nudged.poked
		w.carryOut(ctx, decision, news)
	}
}

// followMetrics has the queries of a record polled, for as long as it has a use for them.
func (w *worker) followMetrics(r *record.Record) {
	var s *spotdv1.Spec
	if r != nil && !r.Deleting() {
		s = r.Desired.Request.Spec
	}
	if s != w.followed {
		w.followed = s
		w.term.samples.Follow(w.name, s)
	}
}

// decide makes a decision and commits it. It decides outside the store's
// lock, and again inside only if the record has changed meanwhile.
func (w *worker) decide(ctx context.Context, r *record.Record, news reconcile.News) (reconcile.Decision, error) {
	if readSucceeded(news) {
		defer func() { w.readAge.note(time.Since(news.Observed.At)) }()
	}
	if size := min(int64(objectsIn(news)), maxDigesting); size > 0 {
		if err := w.engine.digesting.Acquire(ctx, size); err != nil {
			return reconcile.Decision{}, err
		}
		defer w.engine.digesting.Release(size)
	}
	w.decidingSince.Store(new(time.Now()))
	defer w.decidingSince.Store(nil)

	decision := w.decideOrFault(r, news)
	if decision.Record == r && len(decision.Events)+len(decision.Actions) == 0 {
		return decision, nil
	}
	err := w.engine.store.Update(ctx, func(tx *state.Tx) error {
		if current := tx.Get(w.name); current != r {
			r, decision = current, w.decideOrFault(current, news)
		}
		if decision.Record == nil {
			tx.Delete(w.name)
		} else if decision.Record != r {
			tx.Put(decision.Record)
		}
		tx.Emit(decision.Events...)
		tx.Post(decision.Postings...)
		return nil
	})
	return decision, err
}

func readSucceeded(news reconcile.News) bool { return news.Observed != nil && news.Observed.Err == nil }

// objectsIn counts the instances in a read and the ids in the outcomes, which is about how many members a decision may change.
func objectsIn(news reconcile.News) (count int) {
	if news.Observed != nil {
		count = len(news.Observed.Instances)
	}
	for _, outcome := range news.Outcomes {
		count += len(outcome.Action.IDs())
	}
	return count
}

// decideOrFault keeps a fault in the reconciler to the one request that sets it off.
// The outcomes are then lost as in a crash, which every action allows for.
func (w *worker) decideOrFault(r *record.Record, news reconcile.News) (decision reconcile.Decision) {
	if fault := contain(func() { decision = reconcile.Decide(w.engine.env(w.term, r), r, news) }); fault != nil {
		if decision = reconcile.Fault(r, fault.Error(), time.Now()); decision.Record != r {
			w.engine.opts.Logger.Error("cannot decide", "request", w.name, "error", fault, "stack", fault.stack)
		}
	}
	return decision
}

// carryOut performs a committed decision's actions, or else arranges the next read.
func (w *worker) carryOut(ctx context.Context, decision reconcile.Decision, news reconcile.News) {
	edited := w.decided == nil || decision.Record != nil && decision.Record.Desired != w.decided.Desired
	w.decided = decision.Record
	w.engine.log(decision.Events)
	if decision.Record == nil {
		w.observer.leave(w)
		w.observer = nil
		w.inbox.forgetReads()
		return
	}
	region := decision.Record.Desired.Request.Spec.GetRegion()
	if w.observer == nil {
		w.observer = w.engine.observer(w.term, region)
	}
	now := time.Now()
	w.pace.note(now, edited || len(news.Outcomes) > 0, len(decision.Events) > 0, decision.Changing)

	due := decision.Wake
	switch gap := w.pace.gap(now, len(decision.Record.Members)); {
	case len(decision.Actions)+len(news.InFlight) > 0: // their outcomes call for the next read
	case news.Observed == nil && (decision.Changing || news.LastRead.IsZero()):
		due = now
	case decision.Changing && gap < w.engine.opts.PollInterval && (due.IsZero() || now.Add(gap).Before(due)):
		due = now.Add(gap)
	}
	in := w.observer.ordinary
	if w.warned.Load() {
		in = w.observer.urgent
	}
	w.observer.schedule(w, in, due)

	if len(decision.Actions) == 0 {
		return
	}
	if err := w.engine.store.Vouch(ctx); err != nil {
		w.backOff(ctx) // The actions count as lost in a crash, here or for whoever leads next.
		return
	}
	w.perform(ctx, w.engine.cloud.Region(region), decision.Actions, news.ReadExpires)
}

// perform starts actions, and waits a short while for them.
func (w *worker) perform(ctx context.Context, region cloud.Writer, actions []cloud.Action, readExpires time.Time) {
	last := &lastCheck{worker: w, readExpires: readExpires}
	var running sync.WaitGroup
	for _, action := range actions {
		finish := w.inbox.start(action)
		running.Add(1)
		w.term.running.Go(func() {
			defer running.Done()
			finish(cloud.Perform(ctx, region, action, last.permit(ctx, action)))
		})
	}
	done := make(chan struct{})
	w.term.running.Go(func() { running.Wait(); close(done) })
	select {
	case <-done:
	case <-time.After(callWait):
	case <-ctx.Done():
	}
}

func (w *worker) backOff(ctx context.Context) {
	sleep(ctx, commitRetry)
	w.decided = nil
	w.inbox.woken.raise()
}

// noteResult keeps Live up to date after a decision.
func (w *worker) noteResult(ctx context.Context, news reconcile.News, wrote bool, err error) {
	switch _, notLeader := errors.AsType[*state.NotLeaderError](err); {
	case err == nil && readSucceeded(news):
		w.storage.Store(nil)
		w.lastRead.Store(new(news.Observed.At))
		if !news.Observed.MayLackTerminated {
			w.lastWholeRead.Store(new(news.Observed.At))
		}
		if news.Observed.VolumeTags != nil {
			w.volumeTagsDue.Store(nil)
		}
	case err == nil && wrote:
		w.storage.Store(nil)
	case err == nil: // it had nothing to store, and no read that might have
	case w.storage.Load() == nil && ctx.Err() == nil && !notLeader:
		w.engine.opts.Logger.Error("cannot store a decision", "request", w.name, "error", err)
		w.storage.Store(&spotdv1.Condition{
			Reason:   spotdv1.Reason_REASON_STORAGE,
			Message:  "spotd cannot write its state, so it changes nothing in EC2",
			Detail:   err.Error(),
			Fix:      "free some disk space, or mend the store; spotd carries on by itself",
			Blocking: true,
			Since:    timestamppb.Now(),
		})
	}
}
