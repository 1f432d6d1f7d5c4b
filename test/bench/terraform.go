package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
	"github.com/spotd-project/spotd/test/internal/terraform"
)

const (
	fleets = 100
	// Each fleet is created with one capacity, and resized to the other.
	created, resized = 2, 4
)

// fleetsInHCL has the same fleets as specs does.
var fleetsInHCL = fmt.Sprintf(`variable "capacity" {}

resource "aws_spot_fleet_request" "fleet" {
  count                = %d
  iam_fleet_role       = %q
  target_capacity      = var.capacity
  allocation_strategy  = "priceCapacityOptimized"
  wait_for_fulfillment = true
  tags                 = { Team = "bench" }

  launch_specification {
    ami           = %q
    instance_type = "m5.large"
    subnet_id     = %q
    tags          = { Team = "bench" }
  }
}
`, fleets, fleetRole, image, subnet)

// A peerSite is Terraform with a simulator of its own.
type peerSite struct {
	*bench
	sim       *harness.Sim
	workspace *terraform.Workspace
}

func newPeerSite(b *bench, profile ec2sim.Profile) *peerSite {
	sim := harness.StartSim(b, ec2sim.Options{Profile: profile})
	return &peerSite{b, sim, terraform.New(b, sim.URL, fleetsInHCL)}
}

func (p *peerSite) command(capacity int, args ...string) *exec.Cmd {
	return p.workspace.Command(append(args, fmt.Sprint("-parallelism=", fleets), fmt.Sprint("-var=capacity=", capacity))...)
}

// providerPeak runs Terraform, and returns the peak memory of the largest process that it starts.
func (p *peerSite) providerPeak(cmd *exec.Cmd) (peak mebibytes) {
	wait := p.start(cmd)
	running, stop := context.WithCancel(p.Context())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		p.until("Terraform to end", 100*time.Millisecond, func() bool {
			processes, err := procfs.AllProcs()
			p.must(err)
			for _, process := range processes {
				if stat, err := process.Stat(); err == nil && stat.PPID == cmd.Process.Pid && strings.HasPrefix(stat.Comm, "terraform-prov") {
					peak = max(peak, peakMemory(process.PID))
				}
			}
			return running.Err() != nil
		})
	})
	wait()
	stop()
	watcher.Wait()
	return peak
}

type planRun struct {
	took  time.Duration
	calls count
}

func (r planRun) time() time.Duration { return r.took }
func (r planRun) cost() count         { return r.calls }

func timePlan(b *bench, sim *harness.Sim, cmd *exec.Cmd) (r planRun) {
	r.calls = count(len(callsDuring(sim, func() { r.took = b.run(cmd) })))
	return r
}

// plan fails if either side finds a change.
func plan(b *bench) {
	const capacity = 10
	peer := newPeerSite(b, ec2sim.Instant)
	provider := peer.providerPeak(peer.command(capacity, "apply", "-auto-approve"))
	theirs := repeat(b.runs, func() planRun { return timePlan(b, peer.sim, peer.command(capacity, "plan", "-detailed-exitcode")) })

	s := startSite(b, ec2sim.Instant)
	s.apply(specs("spot-fleet", fleets, capacity))
	ours := repeat(b.quickRuns(), func() planRun {
		return timePlan(b, s.sim, s.daemon.Command("spotcli", "plan", "-f", specFile, "--detailed-exitcode"))
	})
	wantLess("time", medianOf(ours, planRun.time), "Terraform", medianOf(theirs, planRun.time), 50)
	wantLess("EC2 calls", medianOf(ours, planRun.cost), "Terraform", medianOf(theirs, planRun.cost), 20)
	wantLess("peak memory", peakMemory(s.daemon.PID()), "its provider", provider, 10)
}

type convergence struct {
	create, resize time.Duration
	throttled      percent
}

func convergeWith(sim *harness.Sim, apply func(capacity int) time.Duration) convergence {
	c := convergence{create: apply(created), resize: apply(resized)}
	c.throttled = 100 * percent(sim.FaultCounts()[ec2sim.FaultThrottle]) / percent(len(sim.Calls()))
	return c
}

// overlapping runs a measurement that mostly waits several times at once, far
// enough apart that their bursts of work do not meet.
func overlapping(b *bench, apart time.Duration, measure func(*bench) convergence) convergence {
	runs := make([]convergence, b.runs)
	together(b.runs, func(i int) {
		time.Sleep(time.Duration(i) * apart)
		b.within(func(b *bench) { runs[i] = measure(b) })
	})
	return convergence{
		create:    medianOf(runs, func(c convergence) time.Duration { return c.create }),
		resize:    medianOf(runs, func(c convergence) time.Duration { return c.resize }),
		throttled: medianOf(runs, func(c convergence) percent { return c.throttled }),
	}
}

func converge(b *bench) {
	// Terraform spends minutes waiting for EC2, which is when spotd has its turn.
	const peerGap, ourTurn = 10 * time.Second, time.Minute
	var theirs convergence
	var peers sync.WaitGroup
	peers.Go(func() {
		theirs = overlapping(b, peerGap, func(b *bench) convergence {
			peer := newPeerSite(b, ec2sim.Realistic)
			return convergeWith(peer.sim, func(capacity int) time.Duration { return b.run(peer.command(capacity, "apply", "-auto-approve")) })
		})
	})
	time.Sleep(ourTurn)
	ours := overlapping(b, 3*time.Second, func(b *bench) convergence {
		s := startSite(b, ec2sim.Realistic)
		return convergeWith(s.sim, func(capacity int) time.Duration { return s.apply(specs("spot-fleet", fleets, capacity)) })
	})
	peers.Wait()

	// The last fleet's call waits for a token, and its instances then launch, boot and pass their checks.
	const writeBurst, writeRefill = 50, 5
	delays := ec2sim.Realistic.Delays()
	least := (fleets-writeBurst)*time.Second/writeRefill + delays.Boot + delays.StatusChecks
	wantWithin("create", ours.create, "EC2's limit", least+delays.Evaluate, 1.25)
	wantWithin("resize", ours.resize, "EC2's limit", least+delays.Modify, 1.25)
	wantLess("create", ours.create, "Terraform", theirs.create, 2)
	wantLess("resize", ours.resize, "Terraform", theirs.resize, 2)
	wantAtMost("calls throttled", ours.throttled, 1)
	note("Terraform's calls throttled", theirs.throttled)
}
