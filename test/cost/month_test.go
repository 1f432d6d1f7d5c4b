package cost

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

var months = flag.Uint64("months", 2, "how many seeded months to live through")

func TestAMonthMatchesTheBill(t *testing.T) {
	for seed := range *months {
		profile := []ec2sim.Profile{ec2sim.Realistic, ec2sim.Hostile}[seed%2]
		opts := scenario.Options{Sim: ec2sim.Options{Profile: profile, Seed: seed}, PollInterval: 15 * time.Minute}
		scenario.Run(t, fmt.Sprint(profile, " seed ", seed), opts, func(s *scenario.Scenario) {
			m := &month{Scenario: s, random: rand.New(rand.NewPCG(seed, 0))}
			m.live()
			world := s.Sim.World()
			worst := wantBill(s, 0.005)
			s.T.Logf("%d instances, %d crashes and %v down; the total is off by at most %.3f%%", len(world.Instances), m.crashes, m.downtime, 100*worst)

			bills := billsOf(world, byRequest)
			for _, name := range []string{"web", "render", "ci", "dev"} {
				wantRow(s.T, report(s, &spotdv1.GetCostRequest{Name: name}).Total, bills[name], 0.02)
			}
			wantRows(s.T, report(s, &spotdv1.GetCostRequest{Grouping: spotdv1.CostGrouping_COST_GROUPING_DAY}), billsOf(world, byDay), 0.05)
			if total := billsOf(world, together)[""]; m.crashes < 5 || bills["render"].onDemand == 0 || total.saved < 10 || len(bills) < 6 {
				s.T.Errorf("the month was too quiet to judge by: %d crashes, and the bills %v", m.crashes, bills)
			}
		})
	}
}

// A month is a seeded run of all that moves a bill.
type month struct {
	*scenario.Scenario
	random        *rand.Rand
	jobs, crashes int
	downtime      time.Duration
}

func (m *month) live() {
	m.movePrices()
	pools, fallback := "instance_types: [m5.large, c5.large]\n"+twoZones, "fallback: {max_capacity: 3, after: 5m}"
	m.ReachAll(
		m.Of("web").Request(pools, "capacity: 8", "on_demand_capacity: 1", fallback),
		m.Of("render").Request(pools, "capacity: 4", scenario.SpotFleet.Lines(), scenario.Image(simtest.WindowsImage), fallback),
		m.Of("ci").Request("instance_types: [m5.large]", "subnets: ["+simtest.SubnetB+"]", "capacity: 3", "kind: spot-instance"),
		m.Of("dev").Request("kind: spot-instance", "interruption_behavior: stop", scenario.Image(simtest.RHELImage)),
	)
	happenings := []func(){m.movePrices, m.movePrices, m.interrupt, m.interrupt, m.shortage, m.scale, m.stopOrStart, m.runJob, m.crash}
	for end := time.Now().AddDate(0, 0, 30); time.Now().Before(end); {
		happenings[m.random.IntN(len(happenings))]()
		m.wait(8 * time.Hour)
	}
	m.Pass(time.Hour)
}

// wait lets up to some time pass, in whole minutes.
func (m *month) wait(most time.Duration) {
	m.Pass(time.Minute + time.Duration(m.random.Int64N(int64(most))).Truncate(time.Minute))
}

func (m *month) movePrices() {
	m.Pass(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute))) // The bill goes by the minute.
	setPrices(m.Scenario, func() float64 { return math.Round(200+400*m.random.Float64()) / 1e4 })
}

func (m *month) interrupt() {
	for _, i := range m.Live() {
		if i.Lifecycle == ec2sim.Spot && m.random.IntN(4) == 0 {
			m.Check(m.Sim.Interrupt(i.ID, 2*time.Minute))
		}
	}
}

func (m *month) shortage() {
	m.Sim.SetCapacity(ec2sim.Capacity{})
	m.interrupt()
	m.interrupt()
	m.wait(3 * time.Hour)
	m.Sim.SetCapacity(ec2sim.Capacity{Available: true})
}

func (m *month) scale() { m.Of([]string{"web", "ci"}[m.random.IntN(2)]).Scale(2 + m.random.Int32N(8)) }

func (m *month) stopOrStart() {
	state := []spotdv1.State{spotdv1.State_STATE_RUNNING, spotdv1.State_STATE_STOPPED}[m.random.IntN(2)]
	scenario.Must(m.API().UpdateSpotRequest(m.T.Context(), &spotdv1.UpdateSpotRequestRequest{
		SpotRequest: &spotdv1.SpotRequest{Name: "dev", Spec: &spotdv1.Spec{State: state}}, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"spec.state"}},
	}))(m.T)
}

// runJob runs one to its end, with or without spotd, and deletes it.
func (m *month) runJob() {
	m.jobs++
	job, unattended := m.Of(fmt.Sprint("job-", m.jobs)), m.random.IntN(3) == 0
	job.Reach("lifetime: job", "capacity: 3")
	if unattended {
		m.Kill()
	}
	for _, i := range m.Instances(func(i ec2sim.Instance) bool { return i.Live() && byRequest(i, time.Now()) == job.Name }) {
		m.wait(2 * time.Hour)
		m.Check(m.Sim.ShutDown(i.ID))
	}
	if unattended {
		m.Start()
	}
	m.wait(time.Hour)
	job.Delete()
}

// crash keeps spotd down for minutes or for hours, while the market goes on.
func (m *month) crash() {
	m.scale()
	m.Pass(time.Duration(m.random.IntN(30)) * time.Second)
	m.Kill()
	start := time.Now()
	for range m.random.IntN(4) {
		[]func(){m.movePrices, m.interrupt, m.interrupt}[m.random.IntN(3)]()
		m.wait(4 * time.Hour)
	}
	m.crashes, m.downtime = m.crashes+1, m.downtime+time.Since(start).Round(time.Minute)
	m.Start()
}
