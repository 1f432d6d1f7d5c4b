package main

import (
	"os"
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/ec2sim"
)

// awaitRead waits until every request shows a read of EC2 that began after a
// time. It returns when the last of these began, and when all showed.
func (s *site) awaitRead(after time.Time) (began, ended time.Time) {
	requests := s.list()
	for len(requests) > 0 {
		s.until("a read of EC2", 5*time.Millisecond, func() bool { return observed(s.get(requests[len(requests)-1].Name)).After(after) })
		ended = time.Now()
		all := s.list()
		began = slices.MaxFunc(each(all, observed), time.Time.Compare)
		requests = slices.DeleteFunc(all, func(r *spotdv1.SpotRequest) bool { return observed(r).After(after) })
	}
	return began, ended
}

func observed(r *spotdv1.SpotRequest) time.Time { return r.GetStatus().GetObserveTime().AsTime() }

// restart times a new process from its start until it has read all requests from EC2.
func (s *site) restart() time.Duration {
	if s.daemon.Running() {
		s.daemon.Stop()
	}
	start := time.Now()
	s.daemon.Start()
	_, ended := s.awaitRead(start)
	return ended.Sub(start)
}

func rest(b *bench) {
	// Of the actions that a sweep of EC2 Fleets calls, each is refilled at this rate.
	const describeRefill = 20
	s := startSite(b, ec2sim.Instant)
	s.apply(specs("ec2-fleet", regionalFleets, 10))
	s.daemon.Flags = append(s.daemon.Flags, "--poll-interval", "100ms", "--api-rate-factor", "1")
	s.restart()

	began, _ := s.awaitRead(time.Now())
	stateWritten := s.lastWrite()
	var writes count
	var costs []count
	var shares []percent
	for range b.runs {
		next, _ := s.awaitRead(began)
		calls, byAction, most := callsBetween(s.sim, began, next), map[string]int{}, 0
		for _, call := range calls {
			byAction[call.Action]++
			most = max(most, byAction[call.Action])
		}
		costs = append(costs, count(len(calls)))
		shares = append(shares, percent(100*rateOf(most, next.Sub(began))/describeRefill))
		if written := s.lastWrite(); written.After(stateWritten) {
			writes, stateWritten = writes+1, written
		}
		began = next
	}
	wantAtMost("EC2 calls in a sweep", median(costs), 25)
	wantAtMost("sweeps that wrote to the state", writes, 0)
	wantAtMost("share of a refill rate, polling at 100ms", median(shares), 25)
}

func (s *site) lastWrite() time.Time {
	info, err := os.Stat(config.StateFile(s.daemon.StateDir))
	s.must(err)
	return info.ModTime()
}

type footprint struct {
	create, sweep, restart, get time.Duration
	// The peaks of the daemon that creates the fleets, and of those that start on them and poll.
	creating, running mebibytes
}

func footprintOf(b *bench, fleets int, env ...string) (f footprint) {
	b.within(func(b *bench) {
		s := newSite(b, ec2sim.Instant)
		s.daemon.Env = append(s.daemon.Env, env...)
		s.daemon.Start()
		f.create = s.apply(specs("ec2-fleet", fleets, 100))
		f.creating = peakMemory(s.daemon.PID())
		f.restart = median(repeat(b.runs, func() time.Duration {
			defer func() { f.running = max(f.running, peakMemory(s.daemon.PID())) }()
			return s.restart()
		}))
		f.sweep = median(repeat(b.runs, func() time.Duration {
			began, ended := s.awaitRead(time.Now())
			return ended.Sub(began)
		}))
		f.get = median(repeat(b.quickRuns(), func() time.Duration { return s.cli("get", nameOf(0)) }))
		f.running = max(f.running, peakMemory(s.daemon.PID()))
	})
	return f
}

func (f footprint) peak() mebibytes { return max(f.creating, f.running) }

func quota(b *bench) {
	tenth, whole := footprintOf(b, regionalFleets/10), footprintOf(b, regionalFleets)
	wantWithin("peak memory", whole.peak(), "a tenth", tenth.peak(), 12)
	wantWithin("sweep", whole.sweep, "a tenth", tenth.sweep, 12)
	wantWithin("restart, until all is read", whole.restart, "a tenth", tenth.restart, 12)
	wantWithin("spotcli get NAME", whole.get, "a tenth", tenth.get, 2)
	noteBeside("create all, until ready", whole.create, "a tenth", tenth.create)

	const limit = "GOMEMLIMIT=200MiB"
	limited := footprintOf(b, regionalFleets, limit)
	wantAtMost("with "+limit+": memory, creating", limited.creating, 256)
	wantAtMost("with "+limit+": memory, running", limited.running, 256)
	noteBeside("with "+limit+": sweep", limited.sweep, "the default", whole.sweep)
	noteBeside("with "+limit+": create all", limited.create, "the default", whole.create)
}
