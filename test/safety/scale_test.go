package safety

import (
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A scale changes the target and nothing else, and a status changes nothing.

// autoscale moves the capacity between 3 and 4 at an interval, until done or the time is up.
func autoscale(s *scenario.Scenario, every, limit time.Duration, done func() bool) {
	s.T.Helper()
	for n, deadline := int32(0), time.Now().Add(limit); time.Now().Before(deadline) && !done(); n++ {
		s.Pass(every)
		s.Scale(3 + n%2)
	}
}

func TestScalesDoNotKeepTheBreakerShut(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		inSubnet := func(subnet string) int {
			return len(s.Instances(func(i ec2sim.Instance) bool { return i.Subnet == subnet }))
		}
		s.Apply(kind.Lines(), capacity(4), scenario.Image(ec2sim.DyingImage))
		s.Of("unscaled").Apply(kind.Lines(), capacity(4), scenario.Image(ec2sim.DyingImage), "subnets: ["+simtest.SubnetB+"]")
		autoscale(s, 15*time.Second, 3*time.Minute, func() bool { return false })
		s.Pass(time.Second)

		if scaled, unscaled := inSubnet(simtest.SubnetA), inSubnet(simtest.SubnetB); scaled > unscaled+4 {
			s.T.Fatalf("%d instances were launched with scales, and %d without", scaled, unscaled)
		}
		s.WantCondition(spotdv1.Reason_REASON_BOOT_FAILURE)
	})
}

func TestScalesDoNotPutOffTheRollbackOfARefusedRevision(t *testing.T) {
	const deadline = "rollout: {deadline: 60s}"
	refusals := map[string]func(*scenario.Scenario, scenario.Kind){
		"a bad profile": func(s *scenario.Scenario, kind scenario.Kind) {
			s.Apply(kind.Lines(), capacity(4), deadline, scenario.Image(newImage, "instance_profile: typo"))
		},
		"a refused call": func(s *scenario.Scenario, kind scenario.Kind) {
			action := "CreateLaunchTemplateVersion"
			if kind == scenario.SpotInstance {
				action = "RequestSpotInstances"
			}
			s.Sim.AddFault(ec2sim.Fault{Action: action, Code: "InvalidParameterValue", Message: "The image cannot be used."})
			s.Apply(kind.Lines(), capacity(4), deadline, scenario.Image(newImage))
		},
	}
	forCases(t, scenario.AllKinds, refusals, func(s *scenario.Scenario, kind scenario.Kind, apply func(*scenario.Scenario, scenario.Kind)) {
		s.Reach(kind.Lines(), capacity(4), deadline)
		start := time.Now()
		apply(s, kind)
		autoscale(s, 15*time.Second, 3*time.Minute, func() bool { return len(s.Events(spotdv1.EventType_EVENT_TYPE_ROLLED_BACK)) > 0 })
		wantBetween(s, "the wait for a rollback ended", time.Since(start), time.Minute, 2*time.Minute)

		s.Sim.ClearFaults()
		s.Scale(5)
		s.Pass(6 * time.Minute) // A create for the good revision may have been refused too, and a scale ends no backoff.
		s.WantRunning(5, oldImage)
		wantPhase(s, spotdv1.Status_RolledBack)
	})
}

func TestScalesDoNotPutOffFallback(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		startShortage(s)
		start := time.Now()
		s.Apply(kind.Lines(), capacity(4), "fallback: {after: 20s, max_capacity: 4}")
		autoscale(s, time.Second, 90*time.Second, func() bool { return len(s.Instances(isOnDemand)) > 0 })
		wantBetween(s, "the wait for on-demand ended", time.Since(start), 20*time.Second, 30*time.Second)
	})
}

func TestAScaleDuringAPauseOverrulesATargetThatOthersSetBefore(t *testing.T) {
	gaps := map[string]time.Duration{"before spotd has seen it": 5 * time.Second, "long after": settling}
	forCases(t, scenario.Fleets, gaps, func(s *scenario.Scenario, kind scenario.Kind, gap time.Duration) {
		fleet := s.Reach(kind.Lines(), capacity(3)).Groups[0].Id
		s.Pause()
		s.Pass(10 * time.Second)
		s.Outsider.SetTarget(fleet, 10)
		s.Pass(gap)
		s.Scale(5)
		s.Pass(settling)
		s.Resume()
		s.Pass(settling)

		expect.Equal(s.T, "the fleet's target", s.Fleet(fleet).Target, 5)
		s.WantRunning(5, oldImage)
		wantPhase(s, spotdv1.Status_Ready)
	})
}

func TestANewPriceLimitReachesEC2WhileRolledBack(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		const deadline = "rollout: {deadline: 1m}"
		fleet := s.Reach(kind.Lines(), deadline, "max_price: 0.09").Groups[0].Id
		s.Apply(kind.Lines(), deadline, "max_price: 0.09", scenario.Image(ec2sim.UnhealthyImage))
		s.AwaitRollback()
		launches := len(s.Launched())
		s.Apply(kind.Lines(), deadline, "max_price: 0.07", scenario.Image(ec2sim.UnhealthyImage))
		s.Pass(2 * time.Minute)

		pool := s.Fleet(fleet).Pools[0]
		expect.Equal(s.T, "the price limit", pool.MaxPrice, 0.07)
		expect.Equal(s.T, "the image", pool.Image, oldImage)
		expect.Equal(s.T, "launches", len(s.Launched()), launches)
		wantPhase(s, spotdv1.Status_RolledBack)
	})
}

func TestALowerTargetSkipsTheBackoffOnlyOnce(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		s.Sim.AddFault(ec2sim.Fault{Action: "CreateFleet", Code: "MaxSpotInstanceCountExceeded", Status: 400, Count: 1})
		s.Apply(scenario.EC2Fleet.Lines(), capacity(100))
		s.AwaitCause(spotdv1.Reason_REASON_QUOTA)
		s.Sim.AddFault(denial("CreateFleet"))
		s.Scale(50)
		s.Pass(time.Minute)
		if calls := len(s.Calls("CreateFleet")); calls < 2 || calls > 8 {
			s.T.Fatalf("%d creates in a minute, want a few", calls)
		}
	})
}
