package main

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
)

const (
	image       = "ami-00000000000000001"
	otherImage  = "ami-00000000000000002"
	subnet      = "subnet-0000000000000000a"
	otherSubnet = "subnet-0000000000000000b"
	fleetRole   = "arn:aws:iam::123456789012:role/fleet"

	// pollInterval is spotd's default.
	pollInterval = 15 * time.Second
)

// A site is a daemon with its default settings but for the ceilings and the rate limits, and a simulator of its own.
type site struct {
	*bench
	sim    *harness.Sim
	daemon *harness.Daemon
	api    *client.Client
}

func newSite(b *bench, profile ec2sim.Profile) *site {
	sim := harness.StartSim(b, ec2sim.Options{Profile: profile})
	daemon := harness.NewDaemon(b, sim.URL, "--poll-interval", pollInterval.String(), "--max-capacity", "100000", "--max-total-capacity", "100000")
	if profile == ec2sim.Instant {
		daemon.Flags = append(daemon.Flags, "--api-rate-factor", fmt.Sprint(config.MaxRateFactor))
	}
	return &site{bench: b, sim: sim, daemon: daemon, api: daemon.Client()}
}

func startSite(b *bench, profile ec2sim.Profile) *site {
	s := newSite(b, profile)
	s.daemon.Start()
	return s
}

// startReleaseSite runs the last release on the instant profile.
func startReleaseSite(b *bench) *site {
	s := newSite(b, ec2sim.Instant)
	s.daemon.BinDir = harness.UnlimitedReleaseBinDir(b)
	flag := slices.Index(s.daemon.Flags, "--api-rate-factor")
	s.daemon.Flags = slices.Delete(s.daemon.Flags, flag, flag+2)
	s.daemon.Start()
	return s
}

func nameOf(i int) string { return fmt.Sprintf("r%04d", i) }

// specs returns a file of n requests.
func specs(kind string, n, capacity int) string {
	var file strings.Builder
	for i := range n {
		file.WriteString(specOf(i, kind, capacity))
	}
	return file.String()
}

// specOf returns one document of such a file, to which more lines of its spec can be added.
func specOf(i int, kind string, capacity int) string {
	document := fmt.Sprintf(`---
name: %s
spec:
  kind: %s
  capacity: %d
  instance_types: [m5.large]
  subnets: [%s]
  launch: {image: %s}
  tags: {Team: bench}
`, nameOf(i), kind, capacity, subnet, image)
	if kind == "spot-fleet" {
		document += fmt.Sprintf("  fleet: {iam_fleet_role: %q}\n", fleetRole)
	}
	return document
}

// run times a command, from its start to its exit, and discards its output.
func (b *bench) run(cmd *exec.Cmd) time.Duration {
	return timed(func() { b.start(cmd)() })
}

// start starts a command that has to succeed.
func (b *bench) start(cmd *exec.Cmd) (wait func()) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	b.must(cmd.Start())
	return func() {
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil {
			b.Fatalf("%s: %v\n%.4000s", cmd, err, &stderr)
		}
	}
}

func (s *site) cli(args ...string) time.Duration { return s.run(s.daemon.Command("spotcli", args...)) }

const specFile = "specs.yaml"

// apply writes specFile, and times spotcli until all in it is ready.
func (s *site) apply(specs string) time.Duration {
	s.daemon.WriteFile(specFile, specs)
	return s.cli("apply", "-f", specFile, "--wait")
}

func (s *site) get(name string) *spotdv1.SpotRequest {
	request, err := s.api.GetSpotRequest(s.Context(), &spotdv1.GetSpotRequestRequest{Name: name})
	s.must(err)
	return request
}

func (s *site) list() []*spotdv1.SpotRequest {
	requests, err := client.Collect(s.api.Requests(s.Context(), ""))
	s.must(err)
	return requests
}

func (s *site) update(api *client.Client, values *spotdv1.SpotRequest, path string) {
	_, err := api.UpdateSpotRequest(s.Context(), &spotdv1.UpdateSpotRequestRequest{SpotRequest: values, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{path}}})
	s.must(err)
}

func (s *site) awaitReady() {
	_, err := s.api.Wait(s.Context(), each(s.list(), client.Ready), nil)
	s.must(err)
}

// callsDuring returns the calls that the simulator gets while do runs.
func callsDuring(sim *harness.Sim, do func()) []ec2sim.Call {
	start := time.Now()
	do()
	return callsBetween(sim, start, time.Now())
}

func callsBetween(sim *harness.Sim, start, end time.Time) (calls []ec2sim.Call) {
	for _, call := range sim.Calls() {
		if !call.At.Before(start) && call.At.Before(end) {
			calls = append(calls, call)
		}
	}
	return calls
}
