package realec2

import (
	"math"
	"strings"
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const (
	withObjective = "availability: 99.9%"
	m5OnDemand    = 0.096
	r5OnDemand    = 0.126
)

// spotPriceOf is what a plan says that one instance costs.
func spotPriceOf(s *scenario.Scenario, lines ...string) float64 {
	return s.Of("single").Plan(append(lines, "capacity: 1")...).Impact.GetHourlySpotCostAfter()
}

func wantCosts(s *scenario.Scenario, impact *spotdv1.Impact, likely, worst float64) {
	s.T.Helper()
	if math.Abs(impact.GetLikelyHourlyCost()-likely) > 1e-5 || math.Abs(impact.GetWorstHourlyCost()-worst) > 1e-5 {
		s.T.Errorf("want likely %.5f and worst %.5f, got %v", likely, worst, impact)
	}
}

func TestAPlanPricesAnObjective(t *testing.T) {
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		m5, r5 := spotPriceOf(s), spotPriceOf(s, "instance_types: [r5.large]")
		expect.Equal(t, "calls of the price list with no objective", len(s.Calls("GetProducts")), 0)
		expect.Equal(t, "a likely cost with no objective", s.Plan("capacity: 4").Impact.LikelyHourlyCost, nil)

		const licence = 0.092
		for _, tc := range []struct {
			line          string
			likely, worst float64
		}{
			{"kind: ec2-fleet", 4 * m5, 4*m5OnDemand + 4*m5},
			{"on_demand_capacity: 1", 3*m5 + m5OnDemand, 4*m5OnDemand + 4*m5},
			{"fallback: {max_capacity: 0}", 4 * m5, 8 * m5},
			{"fallback: {max_capacity: 1}", 4 * m5, m5OnDemand + 7*m5},
			{"fallback: {max_capacity: 20}", 4 * m5, 8 * m5OnDemand},
			{"instance_types: [m5.large, r5.large]", 2 * (m5 + r5), 4*r5OnDemand + 4*max(m5, r5)},
			{"instance_types:\npools: [{instance_types: [m5.large], weight: 3}]", 2 * m5, 2*m5OnDemand + 2*m5},
			{scenario.Image(simtest.WindowsImage), 4 * (m5 + licence), 4*m5OnDemand + 4*m5 + 8*licence},
		} {
			t.Log(tc.line)
			impact := s.Plan("capacity: 4", "availability: 99%", tc.line).Impact // low enough to start with no hedge
			wantCosts(s, impact, tc.likely, tc.worst)
			expect.Equal(t, "assumed", impact.OnDemandPriceAssumed, false)
		}
	})
}

func TestTheLikelyCostHasTheOnDemandCapacityThatIsHeld(t *testing.T) {
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.Apply("capacity: 2", "fallback: {max_capacity: 2, after: 0s}")
		s.Await("on-demand capacity", func(status *spotdv1.Status) bool { return status.OnDemandCapacity == 2 })
		if impact := s.Plan("capacity: 2", withObjective, "fallback: {max_capacity: 2}").Impact; impact.GetLikelyHourlyCost() < 2*m5OnDemand {
			t.Errorf("two on-demand instances are left out of %v", impact)
		}
	})
}

func TestAPlanSaysWhichPricesItLacks(t *testing.T) {
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		s.Check(s.Sim.Deny("pricing:GetProducts"))
		m5 := spotPriceOf(s)
		impact := s.Plan("capacity: 4", withObjective).Impact
		wantCosts(s, impact, 4*m5, 4*3*m5+4*m5)
		expect.Equal(t, "assumed", impact.OnDemandPriceAssumed, true)
		expect.Equal(t, "assumed with no on-demand", s.Plan("capacity: 4", withObjective, "fallback: {max_capacity: 0}").Impact.OnDemandPriceAssumed, false)

		s.Check(s.Sim.Deny("ec2:DescribeSpotPriceHistory"))
		impact = s.Plan("capacity: 4", withObjective, "instance_types: [m5.large, c5.large]").Impact
		expect.Equal(t, "the worst with one type unknown", impact.WorstHourlyCost, nil)
		impact = s.Plan("capacity: 4", withObjective, "instance_types: [c5.large]").Impact
		expect.Equal(t, "costs with no price", []*float64{impact.LikelyHourlyCost, impact.WorstHourlyCost}, []*float64{nil, nil})
	})
}

func TestDoctorSaysWhichPricesCannotBeRead(t *testing.T) {
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		const onDemand, spot = "pricing:GetProducts", "ec2:DescribeSpotPriceHistory"
		hedged := s.Request("capacity: 1", withObjective)
		diagnose(s, hedged).want(onDemand, doctorOK)

		s.Check(s.Sim.Deny(onDemand, spot))
		d := diagnose(s, hedged)
		d.wantAtWorst(doctorWarning)
		f := d.want(onDemand, doctorWarning)
		s.WantWords("the warning", f.Message, "savings", "availability")
		s.WantWords("the fix", strings.Join(f.Fix, ""), `"`+onDemand+`"`)

		capped := s.Request("capacity: 1", "max_hourly_cost: 5")
		s.WantWords("the problem", diagnose(s, capped).want(spot, doctorProblem).Message, "max_hourly_cost", capped.Name)
	})
}
