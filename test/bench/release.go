package main

import (
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
)

// release has the two builds take turns, each on a simulator of its own. One daemon is stopped while the other is measured.
func release(b *bench) {
	const times = 3
	file := specs("ec2-fleet", 300, 20)
	sites := []*site{startSite(b, ec2sim.Instant), startReleaseSite(b)}
	inTurns := func(do func(*site) time.Duration) []time.Duration {
		return each(sites, func(s *site) time.Duration {
			s.restart()
			defer s.daemon.Stop()
			defer s.sim.TakeCalls() // or they would fill this process, whose collector shares the cores
			return do(s)
		})
	}
	report := func(what string, turns int, do func(*site) time.Duration) {
		runs := repeat(turns, func() []time.Duration { return inTurns(do) })
		side := func(i int) time.Duration {
			return medianOf(runs, func(run []time.Duration) time.Duration { return run[i] })
		}
		wantLess(what, side(0), harness.ReleaseCommit, side(1), times)
	}

	inTurns(func(s *site) time.Duration { return s.apply(file) })
	report("CPU for a sweep at rest", b.runs, (*site).cpuOfASweep)
	report("plan, no change", b.quickRuns(), func(s *site) time.Duration {
		return median(repeat(b.runs, func() time.Duration { return s.cli("plan", "-f", specFile) }))
	})
	report("apply --wait, a new image", b.runs, func(s *site) time.Duration {
		next := otherImage
		if s.get(nameOf(0)).Spec.Launch.GetImage() == otherImage {
			next = image
		}
		return s.apply(strings.ReplaceAll(file, image, next))
	})
}

// cpuOfASweep asks the daemon nothing while it measures, and finds the sweeps in the simulator's record.
func (s *site) cpuOfASweep() time.Duration {
	const sweeps = 2
	flags := s.daemon.Flags
	defer func() { s.daemon.Flags = flags }()
	s.daemon.Flags = append(slices.Clip(flags), "--poll-interval", "3s")
	s.restart()
	awaitSweep := func() {
		s.sim.TakeCalls()
		s.until("a sweep", 20*time.Millisecond, func() bool {
			return slices.ContainsFunc(s.sim.TakeCalls(), func(c ec2sim.Call) bool { return c.Action == "DescribeFleets" })
		})
	}
	awaitSweep()
	before := s.cpuTime()
	for range sweeps {
		awaitSweep()
	}
	return (s.cpuTime() - before) / sweeps
}

func (s *site) cpuTime() time.Duration {
	process, err := procfs.NewProc(s.daemon.PID())
	s.must(err)
	stat, err := process.Stat()
	s.must(err)
	return time.Duration(stat.CPUTime() * float64(time.Second))
}
