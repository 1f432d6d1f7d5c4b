package main

import (
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
)

// A routine is what a large user's day costs.
type routine struct{ sweep, plan, rollout time.Duration }

// release measures the routine of both builds, each on a simulator of its own.
func release(b *bench) {
	const times = 3
	var ours, theirs routine
	b.within(func(b *bench) { ours = startSite(b, ec2sim.Instant).routine() })
	b.within(func(b *bench) { theirs = startReleaseSite(b).routine() })
	wantLess("CPU for a sweep at rest", ours.sweep, harness.ReleaseCommit, theirs.sweep, times)
	wantLess("plan, no change", ours.plan, harness.ReleaseCommit, theirs.plan, times)
	wantLess("apply --wait, a new image", ours.rollout, harness.ReleaseCommit, theirs.rollout, times)
}

func (s *site) routine() (r routine) {
	file := specs("ec2-fleet", 300, 20)
	s.apply(file)
	r.plan = median(repeat(s.quickRuns(), func() time.Duration { return s.cli("plan", "-f", specFile) }))
	r.sweep = s.cpuOfASweep()
	images := []string{image, otherImage}
	r.rollout = median(repeat(s.runs, func() time.Duration {
		slices.Reverse(images)
		return s.apply(strings.ReplaceAll(file, image, images[0]))
	}))
	return r
}

// cpuOfASweep asks the daemon nothing while it measures, and finds the sweeps in the simulator's record.
func (s *site) cpuOfASweep() time.Duration {
	sweeps := 2 * s.runs
	flags := s.daemon.Flags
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
	used := s.cpuTime() - before
	s.daemon.Flags = flags
	s.restart()
	return used / time.Duration(sweeps)
}

func (s *site) cpuTime() time.Duration {
	process, err := procfs.NewProc(s.daemon.PID())
	s.must(err)
	stat, err := process.Stat()
	s.must(err)
	return time.Duration(stat.CPUTime() * float64(time.Second))
}
