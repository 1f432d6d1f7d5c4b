package cost

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const (
	limit     = spotdv1.ErrorReason_ERROR_REASON_LIMIT
	costCap   = spotdv1.Reason_REASON_COST_CAP
	byMetric  = "scaling: {max: 80, metrics: [{prometheus: jobs, per_unit: 1}]}"
	anyTwoCPU = "instance_types: []\ninstance_requirements: {vcpus: {min: 2, max: 2}, memory_mib: {min: 4096, max: 8192}}"
)

// wantLive counts by the simulator's record.
func wantLive(s *scenario.Scenario, spot, onDemand int) {
	s.T.Helper()
	counts := map[ec2sim.Lifecycle]int{}
	for _, i := range s.Live() {
		counts[i.Lifecycle]++
	}
	if counts[ec2sim.Spot] != spot || counts[ec2sim.OnDemand] != onDemand {
		s.T.Errorf("%v run; want %d Spot and %d on-demand", counts, spot, onDemand)
	}
}

// spending returns what the live instances cost an hour by the simulator's record, at the Spot prices that were last set.
func spending(s *scenario.Scenario) (dollars float64) {
	world := s.Sim.World()
	for _, i := range world.Instances {
		price := math.NaN()
		for _, p := range world.SpotPrices {
			if p.InstanceType == i.InstanceType && p.Zone == i.Zone {
				price = p.Dollars
			}
		}
		if i.Lifecycle == ec2sim.OnDemand {
			price = i.OnDemandPrice
		}
		if i.Live() {
			dollars += price
		}
	}
	return dollars
}

func wantNoneEnded(s *scenario.Scenario) {
	s.T.Helper()
	if ended := s.Instances(func(i ec2sim.Instance) bool { return i.EndedBy == ec2sim.EndedByTerminateInstances }); len(ended) > 0 {
		s.T.Errorf("spotd ended %v", scenario.IDs(ended))
	}
}

func TestAChangeThatPlainlyExceedsTheCapIsRefused(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, flat, func(s *scenario.Scenario, kind scenario.Kind) {
		apply := func(lines ...string) error {
			return s.TryApply(&spotdv1.ApplyRequest{}, s.Request(append([]string{kind.Lines(), "max_hourly_cost: 0.40"}, lines...)...))
		}
		s.WantRefusal(apply("capacity: 11"), limit, "spec.max_hourly_cost", "11", "$0.44", "$0.4;")
		_, err := s.API().Plan(s.T.Context(), &spotdv1.PlanRequest{SpotRequests: []*spotdv1.SpotRequest{s.Request("capacity: 11", "max_hourly_cost: 0.40")}})
		s.WantRefusal(err, limit, "max_hourly_cost")
		wantLive(s, 0, 0)

		s.Reach(kind.Lines(), "capacity: 10", "max_hourly_cost: 0.40")
		s.WantRefusal(s.TryScale(11), limit, "max_hourly_cost")
		s.WantRefusal(s.Hold(11, time.Hour), limit, "max_hourly_cost")
		s.WantRefusal(apply("max_hourly_cost: 0.39"), limit, "max_hourly_cost")
		s.WantRefusal(apply(scenario.Image(simtest.WindowsImage)), limit, "max_hourly_cost")
		if kind != scenario.SpotInstance {
			s.WantRefusal(apply("on_demand_capacity: 1"), limit, "$0.46")
		}

		// What prices have done is no reason to end an instance, or to refuse a change that adds nothing.
		setAllPrices(s, 0.08)
		s.Pass(time.Hour)
		s.WantCondition(costCap, "$0.8 an hour", "ends none")
		wantLive(s, 10, 0)
		wantNoneEnded(s)
		s.Reach(kind.Lines(), "max_hourly_cost: 0.40", scenario.Image(simtest.OtherImage))
		s.WantRefusal(s.TryScale(11), limit, "max_hourly_cost")
		s.Scale(9)
	})
}

func TestScalingStopsAtTheCap(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, flat, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Prometheus.Set("jobs", 50)
		s.Apply(kind.Lines(), "capacity: 2", byMetric, "max_hourly_cost: 0.50")
		s.Pass(time.Hour)
		wantLive(s, 12, 0)
		s.WantCondition(costCap, "withholds 38 of the 50")

		setAllPrices(s, 0.09)
		s.Pass(time.Hour)
		wantLive(s, 12, 0)
		wantNoneEnded(s)

		setAllPrices(s, 0.025)
		s.Pass(time.Hour)
		wantLive(s, 20, 0)

		s.Prometheus.Set("jobs", 5)
		s.Pass(time.Hour)
		wantLive(s, 5, 0)
		if conditions := s.Status().Conditions; len(conditions) > 0 {
			s.T.Errorf("below the cap, there is %v", conditions)
		}
	})
}

func TestScalingNeverPassesTheCapWhateverEC2Chooses(t *testing.T) {
	for name, lines := range map[string][]string{
		"spread":    {"instance_types: [m5.large, c5.large]", scenario.EC2Fleet.Lines("allocation_strategy: diversified")},
		"weights":   {"instance_types: []", "pools: [{instance_types: [m5.large], weight: 3}, {instance_types: [c5.large], weight: 1}]"},
		"on-demand": {"instance_types: [m5.large, c5.large]", "on_demand_percent: 25"},
	} {
		scenario.Run(t, name, flat, func(s *scenario.Scenario) {
			prices := []float64{0.02, 0.03, 0.07, 0.09}
			setPrices(s, func() (price float64) { price, prices = prices[0], prices[1:]; return price })
			s.Prometheus.Set("jobs", 80)
			s.Apply(append(lines, twoZones, "capacity: 0", byMetric, "max_hourly_cost: 0.50")...)
			for range 200 {
				if s.Pass(10 * time.Second); !(spending(s) <= 0.50+1e-9) {
					s.T.Fatalf("the instances cost $%v an hour", spending(s))
				}
			}
			if spending(s) < 0.39 {
				s.T.Errorf("the instances cost only $%v an hour, which leaves room for the dearest", spending(s))
			}
		})
	}
}

func TestScalingLearnsWhatRequirementsCost(t *testing.T) {
	scenario.Test(t, flat, func(s *scenario.Scenario) {
		s.Prometheus.Set("jobs", 50)
		s.Apply(anyTwoCPU, "capacity: 0", byMetric, "max_hourly_cost: 0.50")
		s.Pass(time.Hour)
		wantLive(s, 12, 0)
		s.WantRefusal(s.TryScale(13), limit, "max_hourly_cost")
	})
}

func TestInstancesThatRunForAMomentRaiseNoTarget(t *testing.T) {
	for name, tc := range map[string]struct {
		lines   []string
		disturb func(*scenario.Scenario)
	}{
		"cover that overlaps returning Spot": {[]string{"fallback: {max_capacity: 20}"}, func(s *scenario.Scenario) {
			s.Sim.SetCapacity(ec2sim.Capacity{})
			interruptAll(s)
			s.Pass(20 * time.Minute)
			s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		}},
		"a move between pools": {[]string{"instance_types: [m5.large, c5.large]", twoZones, "availability: 99.9%"}, func(s *scenario.Scenario) {
			s.Check(s.Sim.Interrupt(s.Live()[0].ID, 2*time.Minute))
		}},
		"instances that linger after advice": {[]string{scenario.EC2Fleet.Lines("capacity_rebalance: true", "rebalance_strategy: launch")}, func(s *scenario.Scenario) {
			for _, i := range s.Live()[:4] {
				s.Check(s.Sim.Rebalance(i.ID))
			}
		}},
	} {
		withQueue := flat
		withQueue.EventsQueue = true
		scenario.Run(t, name, withQueue, func(s *scenario.Scenario) {
			s.Prometheus.Set("jobs", 60)
			s.Apply(append(tc.lines, "capacity: 2", byMetric, "max_hourly_cost: 0.50")...)
			s.Pass(20 * time.Minute)
			tc.disturb(s)
			for range 100 {
				if s.Pass(20 * time.Second); s.Status().TargetCapacity != 12 {
					s.T.Fatalf("the target is %d, want 12", s.Status().TargetCapacity)
				}
			}
		})
	}
}

func TestWhatHasNeverLaunchedIsPricedAsItWillBe(t *testing.T) {
	const smallOrLarge = "instance_types: []\ninstance_requirements: {vcpus: {min: 2, max: 16}, memory_mib: {min: 1}, allowed_types: [c5.large, c5.4xlarge]"
	windows := scenario.Image(simtest.WindowsImage)
	cost := func(s *scenario.Scenario) float64 { return s.Status().HourlyCost.GetDollars() }
	scenario.Run(t, "cover for requirements", flat, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{})
		s.Apply(anyTwoCPU, "capacity: 6", "fallback: {max_capacity: 20}", "max_hourly_cost: 0.55")
		s.Pass(10 * time.Minute)
		wantLive(s, 0, 5)
		s.WantWords("the fix", s.WantCondition(spotdv1.Reason_REASON_NO_CAPACITY).Fix, "raise max_hourly_cost")
	})
	scenario.Run(t, "a dear type that requirements allow", scenario.Realistic, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{InstanceType: "c5.large", Count: new(2)})
		s.Prometheus.Set("jobs", 0)
		s.Reach(smallOrLarge+", spot_max_percent_over_lowest: 999999}", "capacity: 1", byMetric, "max_hourly_cost: 1")
		s.Prometheus.Set("jobs", 40)
		if s.Pass(time.Hour); cost(s) > 1 || cost(s) < 0.6 {
			s.T.Errorf("%d instances cost $%v an hour", len(s.Live()), cost(s))
		}
	})
	scenario.Run(t, "a dear type that price protection rules out", scenario.Realistic, func(s *scenario.Scenario) {
		s.Prometheus.Set("jobs", 40)
		s.Apply(smallOrLarge+"}", "capacity: 0", byMetric, "max_hourly_cost: 0.2")
		if s.Pass(time.Hour); cost(s) > 0.2 || cost(s) < 0.16 {
			s.T.Errorf("%d instances cost $%v an hour", len(s.Live()), cost(s))
		}
	})
	// The licence costs $0.092 an hour.
	scenario.Run(t, "Windows from none", flat, func(s *scenario.Scenario) {
		s.Prometheus.Set("jobs", 40)
		s.Apply(windows, "capacity: 0", byMetric, "max_hourly_cost: 1")
		s.Pass(time.Hour)
		wantLive(s, 7, 0)
	})
	scenario.Run(t, "Windows in a shortage", flat, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{})
		s.Apply(windows, "capacity: 10", "fallback: {max_capacity: 10}", "max_hourly_cost: 1.4")
		s.Pass(time.Hour)
		wantLive(s, 0, 7)
	})
	scenario.Run(t, "Windows after Linux, with a higher cap", flat, func(s *scenario.Scenario) {
		s.Prometheus.Set("jobs", 40)
		s.Apply("capacity: 0", byMetric, "max_hourly_cost: 0.1")
		s.Pass(time.Hour)
		s.Apply(windows, "capacity: 0", byMetric, "max_hourly_cost: 1")
		s.Pass(time.Hour)
		wantLive(s, 7, 0)
	})
	scenario.Run(t, "an objective's cover for requirements", flat, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{})
		s.Apply(anyTwoCPU, "capacity: 10", "availability: 99.9%", "max_hourly_cost: 0.85")
		s.Pass(20 * time.Minute)
		wantLive(s, 0, 8)
	})
	for _, subnets := range [][2]string{{simtest.SubnetA, simtest.SubnetB}, {simtest.SubnetB, simtest.SubnetA}} {
		scenario.Run(t, "Windows only in "+subnets[1], flat, func(s *scenario.Scenario) {
			pools := fmt.Sprintf("subnets: []\npools: [{subnets: [%s]}, {subnets: [%s], launch: {image: %s}}]", subnets[0], subnets[1], simtest.WindowsImage)
			s.Plan(pools, "capacity: 12", "max_hourly_cost: 0.5") // It fits on Linux.
			s.Prometheus.Set("jobs", 40)
			s.Apply(pools, "capacity: 0", byMetric, "max_hourly_cost: 0.5")
			s.Pass(time.Hour)
			var dollars float64
			for _, i := range s.Live() {
				dollars += map[bool]float64{false: 0.04, true: 0.132}[i.Subnet == subnets[1]]
			}
			if dollars > 0.5 || dollars < 0.5-0.132 || math.Abs(dollars-cost(s)) > 1e-6 {
				s.T.Errorf("the instances cost $%v an hour, and the status says $%v", dollars, cost(s))
			}
		})
	}
	scenario.Run(t, "Windows after a rollback", flat, func(s *scenario.Scenario) {
		s.Prometheus.Set("jobs", 40)
		s.Apply(windows, "capacity: 1", byMetric, "max_hourly_cost: 0.5")
		s.Pass(10 * time.Minute)
		s.Apply(scenario.Image(ec2sim.UnhealthyImage), "capacity: 1", byMetric, "max_hourly_cost: 0.5")
		s.AwaitRollback()
		s.Pass(time.Hour)
		wantLive(s, 3, 0)
		if launched := s.Instances(func(i ec2sim.Instance) bool { return i.Image == simtest.WindowsImage }); len(launched) != 3 {
			s.T.Errorf("%d Windows instances were launched", len(launched))
		}
	})
	scenario.Run(t, "the first status", flat, func(s *scenario.Scenario) {
		s.Apply("kind: spot-instance", "interruption_behavior: stop", "capacity: 0", "max_hourly_cost: 0.2",
			`scaling: {max: 10, schedule: [{days: mon-sun, from: "00:00", to: "24:00", capacity: 10}]}`)
		s.AwaitPhase(spotdv1.Status_Ready)
		wantLive(s, 5, 0)
		for _, e := range s.Events() {
			if strings.HasPrefix(e.Message, "Stopped") {
				s.T.Errorf("a wait would have ended at %q", e.Message)
			}
		}
	})
}

func TestScalingLeavesRoomForTheLargestInstance(t *testing.T) {
	const sizes = "capacity_unit: vcpu\ninstance_types: [c5.large, m5.large, m5.xlarge, m5.2xlarge]"
	for _, limit := range []float64{0.2, 0.3, 0.4, 0.5, 0.7} {
		scenario.Run(t, fmt.Sprint(limit), scenario.Realistic, func(s *scenario.Scenario) {
			s.Prometheus.Set("jobs", 60)
			s.Apply(sizes, "capacity: 0", byMetric, fmt.Sprint("max_hourly_cost: ", limit))
			s.Pass(10 * time.Minute)
			if cost := s.Status().HourlyCost.GetDollars(); cost > limit || cost == 0 {
				s.T.Errorf("the instances cost $%v an hour", cost)
			}
		})
	}
}

func TestWholeInstancesArePriced(t *testing.T) {
	scenario.Test(t, flat, func(s *scenario.Scenario) {
		const heavy = "instance_types: []\npools: [{instance_types: [m5.large], weight: 8}]"
		s.WantRefusal(s.TryApply(&spotdv1.ApplyRequest{}, s.Request(heavy, "capacity: 1", "max_hourly_cost: 0.03")), limit, "$0.04")
		if planned, cost := s.Plan(heavy, "capacity: 9").Impact.HourlyCostAfter.GetLikely(), s.Reach(heavy, "capacity: 9").HourlyCost.GetDollars(); planned != cost {
			s.T.Errorf("the plan said $%v, and the instances cost $%v", planned, cost)
		}
	})
}

func TestAnApplyPricesANewPlatformAsItsPlanDoes(t *testing.T) {
	scenario.Test(t, flat, func(s *scenario.Scenario) {
		s.Reach("capacity: 10")
		if cost := s.Apply("capacity: 10", scenario.Image(simtest.WindowsImage)).Impact.HourlyCostAfter.GetLikely(); cost != 1.32 {
			s.T.Errorf("the apply said $%v, want $1.32", cost)
		}
	})
}

func TestWithoutPricesTheCapLetsNothingRise(t *testing.T) {
	scenario.Test(t, flat, func(s *scenario.Scenario) {
		s.Check(s.Sim.Deny("ec2:DescribeSpotPriceHistory"))
		s.Prometheus.Set("jobs", 10)
		s.Apply("capacity: 2", byMetric, "max_hourly_cost: 0.50")
		s.Pass(time.Hour)
		wantLive(s, 2, 0)
		s.WantCondition(costCap, "no price", "withholds 8")
	})
}

func TestFallbackStopsAtTheCap(t *testing.T) {
	for _, lifetime := range []string{"persistent", "job"} {
		scenario.Run(t, lifetime, flat, func(s *scenario.Scenario) {
			s.Sim.SetCapacity(ec2sim.Capacity{Count: new(2)})
			s.Apply("lifetime: "+lifetime, "capacity: 10", "fallback: {max_capacity: 10}", "max_hourly_cost: 0.50")
			s.Pass(time.Hour)
			wantLive(s, 2, 4)
			s.WantCondition(costCap, "withholds 4 of on-demand cover")
			if cost := s.Status().HourlyCost; cost.GetDollars() != 0.48 {
				s.T.Errorf("the status has the cost %v", cost)
			}

			setAllPrices(s, 0.09)
			s.Pass(time.Hour)
			wantLive(s, 2, 4)
			wantNoneEnded(s)
			s.WantCondition(costCap, "$0.58 an hour", "withholds 4")
			if lifetime == "job" {
				return
			}

			// While the request is short, the cap ends no cover for the sake of Spot capacity that comes back.
			setAllPrices(s, 0.04)
			s.Sim.SetCapacity(ec2sim.Capacity{Count: new(5)})
			s.Pass(time.Hour)
			wantLive(s, 5, 4)
			s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
			s.Pass(time.Hour)
			wantLive(s, 10, 0)
		})
	}
}

func TestARolloutMakesNoRoomForCover(t *testing.T) {
	scenario.Test(t, flat, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{Count: new(5)})
		s.Apply("capacity: 10", "fallback: {max_capacity: 10}", "max_hourly_cost: 0.50")
		s.Pass(10 * time.Minute)
		wantLive(s, 5, 3)
		s.Apply("capacity: 10", "fallback: {max_capacity: 10}", "max_hourly_cost: 0.50", scenario.Image(simtest.OtherImage))
		s.Pass(10 * time.Minute)
		for _, e := range s.Events(spotdv1.EventType_EVENT_TYPE_FALLBACK) {
			s.WantWords("a change of the cover", e.Message, "to 3")
		}
	})
}

func TestAnObjectiveStopsAtTheCap(t *testing.T) {
	pools := "instance_types: [m5.large, c5.large]\n" + twoZones
	// storm keeps reclaiming one pool after another, and returns the most that the request came to rest at.
	storm := func(s *scenario.Scenario) (most float64, withheld bool) {
		for round := range 6 {
			spot := s.Instances(func(i ec2sim.Instance) bool { return i.Live() && i.Lifecycle == ec2sim.Spot })
			for _, i := range spot {
				if victim := spot[round%len(spot)]; i.InstanceType == victim.InstanceType && i.Zone == victim.Zone {
					s.Check(s.Sim.Interrupt(i.ID, time.Second))
				}
			}
			s.Pass(30 * time.Minute)
			most = max(most, spending(s))
			withheld = withheld || slices.ContainsFunc(s.Status().Conditions, func(c *spotdv1.Condition) bool { return c.Reason == costCap })
		}
		return most, withheld
	}
	slowBoot := flat
	slowBoot.Sim.Boot = 3 * time.Minute
	scenario.Run(t, "a storm without a cap", slowBoot, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.Reach(pools, "capacity: 8", "availability: 99.9%")
		if most, _ := storm(s); most <= 0.55 {
			s.T.Errorf("it costs at most $%v an hour, so the cap below is not put to the test", most)
		}
	})
	scenario.Run(t, "a storm", slowBoot, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.Reach(pools, "capacity: 8", "availability: 99.9%", "max_hourly_cost: 0.55")
		if most, withheld := storm(s); most > 0.55+1e-9 || most <= 0.32+1e-9 || !withheld {
			s.T.Errorf("it costs at most $%v an hour; a condition said so: %v", most, withheld)
		}
	})
	scenario.Run(t, "cover whose fleet is gone", flat, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{})
		s.Apply(pools, "capacity: 8", "availability: 99.9%", "max_hourly_cost: 0.45")
		s.Pass(time.Hour)
		s.Outsider.Call("DeleteFleets", map[string]string{"FleetId.1": s.Live()[0].GroupID, "TerminateInstances": "false"})
		s.Pass(time.Hour)
		wantLive(s, 0, 4)
	})
	scenario.Run(t, "a shortage", flat, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{})
		s.Apply(pools, "capacity: 8", "availability: 99.9%", "max_hourly_cost: 0.45")
		s.Pass(time.Hour)
		wantLive(s, 0, 4)
		s.WantCondition(costCap, "withholds 4 of on-demand cover")
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.Pass(6 * time.Hour)
		setAllPrices(s, 0.04)
		if ready := s.Status().ReadyCapacity; ready < 8 || spending(s) > 0.45+1e-9 {
			s.T.Errorf("after the shortage, %v are ready, for $%v an hour", ready, spending(s))
		}
	})
}

func TestAPlanPricesOnDemandAndRequirements(t *testing.T) {
	scenario.Run(t, "on-demand", flat, func(s *scenario.Scenario) {
		created := s.Plan("capacity: 5", "on_demand_capacity: 2").Impact
		s.Reach("capacity: 5", "on_demand_capacity: 2")
		scaled := s.Plan("capacity: 6", "on_demand_capacity: 3").Impact
		got := fmt.Sprint(created.HourlyCostAfter.GetLikely(), created.GetHourlySpotCostAfter(), scaled.GetHourlyCostBefore(), scaled.HourlyCostAfter.GetLikely(), s.Status().HourlySpotCost)
		if want := "0.32 0.12 0.32 0.42 0.12"; got != want {
			s.T.Errorf("the figures are %s, want %s", got, want)
		}
	})
	scenario.Run(t, "requirements", scenario.Realistic, func(s *scenario.Scenario) {
		estimate := s.Plan(anyTwoCPU, "capacity: 10").Impact.HourlyCostAfter
		cost := s.Reach(anyTwoCPU, "capacity: 10").HourlyCost.GetDollars()
		if estimate == nil || estimate.Likely != nil || estimate.Low >= estimate.High || cost < estimate.Low-1e-9 || cost > estimate.High {
			s.T.Errorf("the plan said %v, and the instances cost $%v", estimate, cost)
		}
	})
}
