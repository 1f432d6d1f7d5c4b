package capacity

import (
	"fmt"
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// These tests put an objective among other requests, missing permissions and quotas.

var usualBoot = scenario.Options{Sim: ec2sim.Options{Profile: ec2sim.Realistic, Boot: 3 * time.Minute}, EventsQueue: true}

func wantAtLeast(s *scenario.Scenario, want int) {
	if got := len(s.Live()); got < want {
		s.T.Errorf("%d of %d run", got, want)
	}
}

func TestAnObjectiveReturnsToSpotIfOnDemandIsDenied(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, usualBoot, func(s *scenario.Scenario, k scenario.Kind) {
		s.Reach(k.Lines(), "capacity: 4", fourPools, "availability: 99.9%")
		s.Pass(10 * time.Minute)
		s.Check(s.Sim.Deny("ec2:CreateFleet"))
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(0)})
		s.Pass(5 * time.Minute)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.Pass(40 * time.Minute)
		wantAtLeast(s, 4)
	})
}

func TestAnObjectiveStartsOnSpotIfOnDemandIsDenied(t *testing.T) {
	scenario.RunKinds(t, []scenario.Kind{scenario.SpotFleet, scenario.SpotInstance}, usualBoot, func(s *scenario.Scenario, k scenario.Kind) {
		s.Check(s.Sim.Deny("ec2:CreateFleet"))
		s.Apply(k.Lines(), "capacity: 4", strict)
		s.Pass(40 * time.Minute)
		wantAtLeast(s, 4)
	})
}

func TestAnObjectiveScalesOutOnSpotIfOnDemandCannotGrow(t *testing.T) {
	scenario.Test(t, usualBoot, func(s *scenario.Scenario) {
		s.Reach(scenario.SpotFleet.Lines(), "capacity: 2", fourPools, "availability: 99.9%")
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(0)})
		s.Pass(10 * time.Minute)
		s.Check(s.Sim.Deny("ec2:ModifyFleet"))
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.Scale(6)
		s.Pass(40 * time.Minute)
		wantAtLeast(s, 6)
	})
}

func TestAnObjectiveThatStartsLaterDoesNotDependOnTheDaemon(t *testing.T) {
	for name, leave := range map[string]func(*scenario.Scenario){"crash": (*scenario.Scenario).Kill, "pause": (*scenario.Scenario).Pause} {
		scenario.Run(t, name, usualBoot, func(s *scenario.Scenario) {
			s.Apply("capacity: 6", ninePools, strict, "valid_from: "+time.Now().Add(30*time.Minute).UTC().Format(time.RFC3339))
			s.Pass(20 * time.Minute)
			leave(s)
			s.Pass(30 * time.Minute)
			wantAtLeast(s, 6)
		})
	}
}

func TestAQuotaIsNotTriedInEveryPool(t *testing.T) {
	scenario.Test(t, usualBoot, func(s *scenario.Scenario) {
		s.Sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(12), OnDemandVCPUs: new(0)})
		s.Apply("capacity: 6", ninePools, strict)
		s.Pass(time.Minute)
		var narrow time.Duration
		for range 180 {
			s.Pass(20 * time.Second)
			if len(mainFleet(s).Pools) == 1 {
				narrow += 20 * time.Second
			}
		}
		if narrow > 5*time.Minute { // EC2 takes up to a minute to repeat a refusal
			t.Errorf("one pool for %v of an hour, %d modifies, conditions %v", narrow, len(s.Calls("ModifyFleet")), s.Status().Conditions)
		}
	})
}

func TestThePlacementDoesNotFlapWhenAllPoolsEmpty(t *testing.T) {
	scenario.Test(t, usualBoot, func(s *scenario.Scenario) {
		s.Reach("capacity: 1", ninePools, "availability: 99.9%")
		s.Pass(time.Minute)
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(0)})
		s.Pass(3 * time.Minute)
		if n := len(s.Events(spotdv1.EventType_EVENT_TYPE_PLACEMENT)); n > 30 {
			t.Errorf("%d placement events, %d modifies", n, len(s.Calls("ModifyFleet")))
		}
	})
}

func TestTheStatusHasOnlyHedgesThatRun(t *testing.T) {
	scenario.Test(t, usualBoot, func(s *scenario.Scenario) {
		s.Check(s.Sim.Deny("ec2:ModifyFleet"))
		s.Apply("capacity: 6", ninePools, strict)
		s.Pass(20 * time.Minute)
		if status := s.Status(); len(s.Live()) <= 6 && len(status.Hedges) > 0 {
			t.Errorf("%d of 6 run, and the status has %v", len(s.Live()), status.Hedges)
		}
	})
}

func TestTheVictimsOfAnOutsideScaleInAreReplacedOnce(t *testing.T) {
	for _, line := range []string{"", strict} {
		scenario.Run(t, line, usualBoot, func(s *scenario.Scenario) {
			s.Reach("capacity: 6", ninePools, line)
			s.Pass(15 * time.Minute)
			before := len(s.Launched())
			s.Outsider.SetTarget(s.Groups()[0], 3)
			s.Pass(15 * time.Minute)
			if n := len(s.Instances(isSpot)) - before; n > before-3 {
				s.T.Errorf("%d launches for %d lost", n, before-3)
			}
		})
	}
}

func TestRequestsThatFillPoolsDoNotScareEachOther(t *testing.T) {
	scenario.Test(t, usualBoot, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(6)}) // room for 54, and never an interruption
		for i := range 10 {
			s.Of(fmt.Sprint("r", i)).Apply("capacity: 4", ninePools, "availability: 99.9%")
		}
		start := time.Now()
		s.Pass(30 * time.Minute)
		if n := len(lists.Filter(s.Live(), isOnDemand)); n > 10 {
			t.Errorf("%d of %d are on-demand, after %d launches", n, len(s.Live()), len(s.Launched()))
		}
		s.Pass(time.Hour)
		world := s.Sim.World()
		for _, f := range world.Fleets {
			most := world.CapacityRange(start, time.Now(), func(i ec2sim.Instance) bool { return i.GroupID == f.ID }).HighestLive
			if most > 8 {
				t.Errorf("%s ran %v Spot instances for a capacity of 4", f.Tags["spotd:request"], most)
			}
		}
	})
}

func TestAPlanKnowsWhatOtherRequestsHaveSeen(t *testing.T) {
	scenario.Test(t, usualBoot, func(s *scenario.Scenario) {
		s.Of("plain").Apply("capacity: 3", ninePools)
		s.Of("one").Apply("capacity: 1", ninePools, "availability: 99.9%")
		s.Reach("capacity: 6", ninePools, strict)
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(0)})
		s.Pass(5 * time.Minute)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		plan := s.Plan("capacity: 3", ninePools, strict)
		s.Apply("capacity: 3", ninePools, strict)
		s.Pass(15 * time.Minute)
		if ended := len(s.Terminated()); ended != int(plan.Impact.RemovedInstances) {
			t.Errorf("%d ended, after the plan %v", ended, plan.Impact)
		}
	})
}

func TestCoverWhoseFleetWasCancelledIsReplacedWithinItsCap(t *testing.T) {
	scenario.RunKinds(t, scenario.Fleets, slowBoot, func(s *scenario.Scenario, k scenario.Kind) {
		base := k.Lines("target_groups: ["+targetGroup+"]") + "\ncapacity: 1\nfallback: {max_capacity: 1}"
		s.Reach(base, strict) // With one pool, only on-demand can guard it.
		cover := lists.Filter(s.Live(), isOnDemand)[0]
		s.Apply(base)
		s.Eventually("the cover to drain", func() bool { return !s.Fleet(cover.GroupID).Live })
		s.Apply(base, strict)
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(0)})
		s.Pass(3 * time.Minute)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.Pass(time.Hour)

		expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Ready)
		expect.Equal(s.T, "the cover of the cancelled fleet still runs", slices.Contains(scenario.IDs(s.Live()), cover.ID), false)
		expect.Equal(s.T, "the most on-demand instances at once", s.Sim.World().CapacityRange(cover.LaunchedAt, time.Now(), isOnDemand).HighestLive, 1)
	})
}

func TestCoverForTheWholeTargetAtItsCap(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		spec := k.Lines() + "\ncapacity: 3\navailability: 99.9%\nfallback: {max_capacity: 3}\n" + fourPools
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.Reach(spec)
		expect.Equal(s.T, "on-demand launches", len(s.Instances(isOnDemand)), 3)
		for range 30 { // also while it looks for Spot capacity again
			impact := s.Plan(spec, scenario.Image(newImage)).Impact
			expect.Equal(s.T, "instances that a new image replaces", impact.ReplacedInstances, 3)
			expect.Equal(s.T, "capacity that it adds", impact.AddedCapacity, 0)
			s.Pass(10 * time.Second)
		}
	})
}

func TestARolloutBesideTroubledPoolsLaunchesNoCoverThatItEndsAtOnce(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, k scenario.Kind) {
		spec := k.Lines() + "\ncapacity: 4\navailability: 99%\n" + ninePools
		s.Reach(spec)
		s.Pass(time.Hour)
		neighbour := s.Of("neighbour")
		neighbour.Reach("capacity: 4\ninstance_types: [m5a.large, m5.large]\nfleet: {allocation_strategy: diversified}\nsubnets: [subnet-0000000000000000b, subnet-0000000000000000c]")
		warn(s, s.Live(neighbour.Groups()...)...)
		s.Pass(10 * time.Second)
		s.Apply(spec, scenario.Image(newImage))
		s.Pass(20 * time.Minute)
		brief := s.Instances(func(i ec2sim.Instance) bool {
			return isOnDemand(i) && !i.EndedAt.IsZero() && i.EndedAt.Sub(i.LaunchedAt) < time.Minute
		})
		expect.Equal(s.T, "on-demand instances that ran for under a minute", len(brief), 0)
		expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Ready)
	})
}
