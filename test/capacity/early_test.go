package capacity

import (
	"net/http"
	"regexp"
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const (
	notice    = 2 * time.Minute
	fourPools = "instance_types: [m5.large, c5.large]\nsubnets: [subnet-0000000000000000a, subnet-0000000000000000b]"
)

// withQueue has EC2's delays, the events queue, and instances that take a minute to get ready.
var withQueue = scenario.Options{Sim: ec2sim.Options{Profile: ec2sim.Realistic, Boot: time.Minute}, EventsQueue: true}

func warn(s *scenario.Scenario, instances ...ec2sim.Instance) {
	for _, i := range instances {
		s.Check(s.Sim.Interrupt(i.ID, notice))
	}
}

func poolOf(i ec2sim.Instance) string { return i.InstanceType + " " + i.Zone }

// mainFleet returns the live fleet that launches Spot capacity.
func mainFleet(s *scenario.Scenario) ec2sim.Fleet {
	fleets := lists.Filter(s.Sim.World().Fleets, func(f ec2sim.Fleet) bool { return f.Live })
	return fleets[0]
}

func poolsOf(f ec2sim.Fleet) []string {
	return lists.Map(f.Pools, func(p ec2sim.Pool) string { return p.InstanceType + " " + p.Zone })
}

func setPool(s *scenario.Scenario, i ec2sim.Instance, available bool) {
	s.Sim.SetCapacity(ec2sim.Capacity{Available: available, InstanceType: i.InstanceType, Zone: i.Zone})
}

func TestTheReplacementIsLaunchedAtTheWarning(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "capacity: 4", fourPools)
		s.Pass(time.Minute)
		victim, start, writes := s.Live()[0], time.Now(), s.WatchWrites()
		warn(s, victim)
		s.Pass(10 * time.Minute)

		s.WantWithin(start, 4, 5)
		replacement := s.Launched()[4]
		expect.Equal(s.T, "launches", len(s.Launched()), 5)
		expect.Equal(s.T, "the replacement came within 5 s", replacement.LaunchedAt.Sub(start) <= 5*time.Second, true)
		expect.Equal(s.T, "it is in the same pool", poolOf(replacement) == poolOf(victim), false)
		expect.Equal(s.T, "who ended the old one", s.Instance(victim.ID).EndedBy, ec2sim.EndedByInterruption)
		expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Ready)
		expect.Equal(s.T, "rollouts", len(s.Events(spotdv1.EventType_EVENT_TYPE_ROLLOUT_STARTED, spotdv1.EventType_EVENT_TYPE_DRIFT)), 0)
		if k != scenario.SpotInstance {
			expect.Equal(s.T, "writes: one that raises the target and rests the pool, and one that lowers it", len(writes("CreateTags", "DeleteMessageBatch")), 2)
			expect.Equal(s.T, "target", mainFleet(s).Target, 4)
		}
	})
}

func TestAWholeFleetIsReplacedAtOnceWhateverItsSurge(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "capacity: 12", "rollout: {surge: 1}")
		start := time.Now()
		warn(s, s.Live()...)
		s.Pass(10 * time.Minute)
		s.WantWithin(start, 12, 24)
		s.WantRunning(12, oldImage)
		expect.Equal(s.T, "launches", len(s.Launched()), 24)
	})
}

func TestSomeRequestsWaitForTheReclaim(t *testing.T) {
	for _, line := range []string{
		"on_drift: report",
		"rollout: {surge: 0}",
		scenario.Image(oldImage, "private_ip: 172.31.0.9"),
		"kind: spot-instance\ninterruption_behavior: stop",
		"lifetime: one-time",
	} {
		scenario.Run(t, line, withQueue, func(s *scenario.Scenario) {
			s.Reach(line)
			warn(s, s.Live()...)
			s.Pass(notice - time.Second)
			expect.Equal(s.T, "launches before the reclaim", len(s.Launched()), 1)
		})
	}
}

func TestNothingIsLaunchedForAnInstanceThatARebalanceReplaces(t *testing.T) {
	for name, roomAtFirst := range map[string]bool{"it has": true, "it has not yet": false} {
		scenario.Run(t, name, withQueue, func(s *scenario.Scenario) {
			s.Reach("capacity: 2", "fleet: {capacity_rebalance: true, rebalance_strategy: launch}")
			victim := s.Live()[0]
			s.Sim.SetCapacity(ec2sim.Capacity{Available: roomAtFirst})
			s.Check(s.Sim.Rebalance(victim.ID))
			s.Pass(time.Minute)
			warn(s, victim)
			s.Pass(time.Minute)
			s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
			s.Pass(10 * time.Minute)
			expect.Equal(s.T, "launches", len(s.Launched()), 3)
			s.WantRunning(2, oldImage)
		})
	}
}

func TestAnExtraInstanceIsTrimmed(t *testing.T) {
	scenario.RunKinds(t, scenario.Fleets, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "capacity: 2")
		warn(s, s.Live()[0])
		s.Pass(time.Second)
		s.Kill() // with the target raised
		s.Pass(10 * time.Minute)
		s.WantRunning(3, oldImage)
		start := time.Now()
		s.Start()
		s.Pass(10 * time.Minute)
		s.WantRunning(2, oldImage)
		s.WantWithin(start, 2, 3)
	})
}

func TestAReplacementThatCannotBeHadIsAShortageFromTheWarningOn(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "capacity: 2", fourPools, "fallback: {after: 30s, max_capacity: 2}")
		start := time.Now()
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		warn(s, s.Live()...)
		s.Pass(10 * time.Minute)
		s.WantWithin(start, 2, 4)
		if waited := s.Instances(isOnDemand)[0].LaunchedAt.Sub(start); waited < 30*time.Second || waited > 35*time.Second {
			s.T.Errorf("on-demand stepped in %v after the warning, want 30s", waited)
		}
	})
}

func TestFallbackDoesNotJumpAtAWarningThatSpotCanAnswer(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "capacity: 2", fourPools, "fallback: {after: 0s, max_capacity: 2}")
		warn(s, s.Live()...)
		s.Pass(10 * time.Minute)
		expect.Equal(s.T, "on-demand launches", len(s.Instances(isOnDemand)), 0)
	})
}

func TestAPoolRestsLongerEachTime(t *testing.T) {
	scenario.RunKinds(t, scenario.Fleets, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines("allocation_strategy: lowest-price"), "capacity: 4", fourPools)
		cheapest := s.Live()[0]
		for _, rest := range []time.Duration{15 * time.Minute, 30 * time.Minute, time.Hour} {
			warn(s, lists.Filter(s.Live(), func(i ec2sim.Instance) bool { return poolOf(i) == poolOf(cheapest) })[0])
			s.Pass(rest - time.Minute)
			expect.Equal(s.T, "it is among the pools before its rest is over", slices.Contains(poolsOf(mainFleet(s)), poolOf(cheapest)), false)
			s.Pass(3 * time.Minute)
			expect.Equal(s.T, "pools after the rest", len(mainFleet(s).Pools), 4)
		}
		expect.Equal(s.T, "instances that spotd ended", len(s.Terminated()), 0)
	})
}

func TestAtMostHalfOfThePoolsRest(t *testing.T) {
	for lines, want := range map[string]int{
		fourPools: 2,
		"instance_types: [m5.large, c5.large, r5.large]":                                                                2,
		"instance_types: [m5.large, c5.large]\nsubnets: null":                                                           2,
		fourPools + "\ninstance_types: null\ninstance_requirements: {vcpus: {min: 2, max: 2}, memory_mib: {min: 8192}}": 2,
	} {
		scenario.Run(t, lines, withQueue, func(s *scenario.Scenario) {
			s.Reach("capacity: 12", "fleet: {allocation_strategy: diversified}", lines)
			before := len(s.Calls("ModifyFleet"))
			warn(s, s.Live()...)
			s.Pass(5 * time.Minute)
			s.WantRunning(12, oldImage)
			overrides := 0
			for _, call := range slices.Concat(s.Calls("CreateFleet"), s.Calls("ModifyFleet")[before:]) {
				if sent := overridesIn(call); sent > 0 {
					overrides = sent
				}
			}
			expect.Equal(s.T, "overrides", overrides, want)
		})
	}
}

func overridesIn(call ec2sim.Call) (count int) {
	seen := map[string]bool{}
	for key := range call.Params {
		if override := overridePattern.FindString(key); override != "" && !seen[override] {
			seen[override], count = true, count+1
		}
	}
	return count
}

var overridePattern = regexp.MustCompile(`^LaunchTemplateConfigs?\.\d+\.Overrides\.\d+`)

func TestARestedPoolIsUsedIfNoOtherHasRoom(t *testing.T) {
	for _, wording := range []ec2sim.Wording{"", ec2sim.Silent} {
		t.Run(string(wording), func(t *testing.T) {
			scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
				s.Reach(k.Lines(), fourPools)
				victim := s.Live()[0]
				s.Sim.SetCapacity(ec2sim.Capacity{Available: false, Wording: wording})
				setPool(s, victim, true)
				warn(s, victim)
				s.Pass(4 * time.Minute)
				expect.Equal(s.T, "pools in use", lists.Map(s.Live(), poolOf), []string{poolOf(victim)})
			})
		})
	}
}

func TestAnAdoptedFleetKeepsItsOwnPools(t *testing.T) {
	scenario.Test(t, withQueue, func(s *scenario.Scenario) {
		first := s.Of("first")
		first.Reach("capacity: 2", fourPools)
		fleet := first.Groups()[0]
		first.Release()
		found := scenario.Must(s.API().Inspect(s.T.Context(), &spotdv1.InspectRequest{Ids: []string{fleet}}))(s.T)
		s.ReachAll(&spotdv1.SpotRequest{Name: s.Name, Adopt: []string{fleet}, Spec: found.Spec})
		before := mainFleet(s).Pools
		warn(s, s.Live()[0])
		s.Pass(time.Minute)
		expect.Equal(t, "launches", len(s.Launched()), 3)
		expect.Equal(t, "pools", mainFleet(s).Pools, before)
	})
}

func TestOnDemandOutlastsAPoolThatKeepsReclaiming(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "fallback: {after: 0s, max_capacity: 1}")
		for _, stays := range []bool{false, true} {
			s.Sim.SetCapacity(ec2sim.Capacity{Count: new(0)})
			s.Pass(10 * time.Minute)
			s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
			s.Pass(9 * time.Minute)
			expect.Equal(s.T, "on-demand stays", slices.ContainsFunc(s.Live(), isOnDemand), stays)
		}
		s.Pass(2 * time.Minute)
		expect.Equal(s.T, "on-demand stays for good", slices.ContainsFunc(s.Live(), isOnDemand), false)
	})
}

func TestAStopAndAReleaseRestoreThePoolsAndTheTarget(t *testing.T) {
	for name, leave := range map[string]func(*scenario.Scenario){"stop": (*scenario.Scenario).Stop, "release": (*scenario.Scenario).Release} {
		for _, line := range []string{"", "availability: 99.95%"} {
			t.Run(name+" "+line, func(t *testing.T) {
				scenario.RunKinds(t, scenario.Fleets, slowBoot, func(s *scenario.Scenario, k scenario.Kind) {
					s.Reach(k.Lines(), "capacity: 4", fourPools, line)
					s.Sim.SetCapacity(ec2sim.Capacity{Available: false, Wording: ec2sim.Silent})
					warn(s, s.Live()[0])
					s.Pass(time.Second) // the modify is under way
					leave(s)
					s.Pass(10 * time.Second)
					fleet := mainFleet(s)
					expect.Equal(s.T, "target and pools", []int{fleet.Target, len(fleet.Pools)}, []int{4, 4})
					expect.Equal(s.T, "instances that spotd ended", len(s.Terminated()), 0)
				})
			})
		}
	}
}

func TestAPauseWritesNothingThroughAWarningAndAStop(t *testing.T) {
	scenario.Test(t, withQueue, func(s *scenario.Scenario) {
		s.Reach("capacity: 4", fourPools)
		warn(s, s.Live()[0])
		s.Pass(time.Minute)
		s.Pause()
		writes, start := s.WatchWrites(), time.Now()
		warn(s, s.Live()[1])
		s.Pass(time.Second)
		s.Stop()
		expect.Equal(t, "writes", writes("DeleteMessageBatch"), nil)
		expect.Equal(t, "the stop was quick", time.Since(start) < 2*time.Second, true)
	})
}

func TestAWarningThatComesAfterTheRelaunchLaunchesNothing(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "capacity: 3", fourPools)
		s.Kill()
		for _, i := range s.Live()[:2] {
			s.Check(s.Sim.Interrupt(i.ID, time.Second))
		}
		s.Pass(time.Minute)
		// The queue answers once the daemon has begun to act, and before its first read ends.
		delays := map[string]time.Duration{"ReceiveMessage": 200 * time.Millisecond, "DescribeInstances": time.Second}
		s.Link.Intercept(func(c *simtest.Call) (*http.Response, error) {
			time.Sleep(delays[c.Action])
			return c.Send()
		})
		s.Start()
		s.Pass(10 * time.Minute)
		expect.Equal(s.T, "launches", len(s.Launched()), 5)
		expect.Equal(s.T, "instances that spotd ended", len(s.Terminated()), 0)
	})
}

func TestAWarnedSpotRequestIsReplacedThoughReadsFail(t *testing.T) {
	scenario.Test(t, withQueue, func(s *scenario.Scenario) {
		s.Reach(scenario.SpotInstance.Lines(), fourPools)
		s.Check(s.Sim.Deny("ec2:DescribeInstances"))
		warn(s, s.Live()...)
		s.Pass(10 * time.Second)
		expect.Equal(t, "launches", len(s.Launched()), 2)
	})
}
