package robustness

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// A watch is all that one watcher has been told.
type watch struct {
	name string
	// role, if set, is the label value that it selects. Only a late watch starts after the first event.
	role     string
	late     bool
	snapshot []*spotdv1.SpotRequest
	events   []*spotdv1.Event
	resumes  int
	err      error
}

// due returns the events of a log that the watch selects.
func (w watch) due(log []*spotdv1.Event) []*spotdv1.Event {
	return slices.DeleteFunc(slices.Clone(log), func(e *spotdv1.Event) bool { return w.role != "" && e.Labels[roleLabel] != w.role })
}

type watcher struct {
	// clients are used in turn.
	clients []*client.Client
	// restless, if set, has it hang up in the middle of responses.
	restless *rand.Rand
	synced   chan struct{}

	mu sync.Mutex
	watch
}

// startWatchers returns once those that start with the world have their snapshots.
func (w *world) startWatchers(running *sync.WaitGroup, replicas []*client.Client) {
	steady := []*client.Client{w.client}
	w.watchers = []*watcher{
		{watch: watch{name: "steady"}, clients: steady},
		{watch: watch{name: "restless"}, clients: replicas, restless: w.dice(100)},
		{watch: watch{name: "selective", role: bystanderRole}, clients: replicas, restless: w.dice(101)},
		{watch: watch{name: "late", late: true}, clients: steady},
	}
	for _, watcher := range w.watchers {
		watcher.synced = make(chan struct{})
		if watcher.late {
			running.Go(func() {
				pause(w.t.Context(), w.dice(102), 5*time.Second)
				watcher.run(w.t.Context())
			})
			continue
		}
		running.Go(func() { watcher.run(w.t.Context()) })
		<-watcher.synced
	}
}

func (w *watcher) run(ctx context.Context) {
	synced := sync.OnceFunc(func() { close(w.synced) })
	defer synced()
	request := &spotdv1.WatchRequest{}
	if w.role != "" {
		request.LabelSelector = roleLabel + "=" + w.role
	}
	for turn, failed := 0, false; !failed; turn++ {
		for update, err := range w.clients[turn%len(w.clients)].Watch(ctx, request) {
			var stay bool
			if request.Cursor, stay = w.take(update, err); update.Outage == nil {
				synced()
			}
			if failed = err != nil; !stay {
				break
			}
		}
	}
}

// take notes an update, or a part of it, and returns where to resume and whether to read on.
func (w *watcher) take(update client.Update, err error) (cursor string, stay bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err = err; update.Outage != nil {
		w.resumes++
	}
	if update.Snapshot != nil {
		w.snapshot = update.Snapshot.Requests
	}
	for _, event := range update.Events {
		w.events = append(w.events, event)
		if w.restless != nil && w.restless.IntN(20) == 0 {
			w.resumes++
			return event.Cursor, false
		}
	}
	return update.Cursor, err == nil
}

func (w *watcher) heard() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.events)
}

// catchUp returns the watch once it has reached the end of a log, has failed, or ctx has ended.
func (w *watcher) catchUp(ctx context.Context, log []*spotdv1.Event) (seen watch) {
	_ = until(ctx, time.Hour, func(context.Context) error { // A guarantee says what is missing.
		w.mu.Lock()
		defer w.mu.Unlock()
		seen = w.watch
		if seen.err == nil && lastSequence(seen.events) < lastSequence(seen.due(log)) {
			return errors.New("behind")
		}
		return nil
	})
	// The log goes on if a user gave up.
	seen.events = slices.DeleteFunc(slices.Clone(seen.events), func(e *spotdv1.Event) bool { return e.Sequence > lastSequence(log) })
	return seen
}

func lastSequence(events []*spotdv1.Event) uint64 {
	if len(events) == 0 {
		return 0
	}
	return events[len(events)-1].Sequence
}
