package cost

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const day = 24 * time.Hour

// rarely is for stories that last days.
var rarely = scenario.Options{Sim: flat.Sim, PollInterval: 15 * time.Minute}

func interruptAll(s *scenario.Scenario) {
	for _, i := range s.Live() {
		s.Check(s.Sim.Interrupt(i.ID, 2*time.Minute))
	}
}

func labelled(request *spotdv1.SpotRequest, team string) *spotdv1.SpotRequest {
	request.Labels = map[string]string{"team": team}
	return request
}

func TestInstancesThatCameAndWentWhileSpotdWasDownAreCounted(t *testing.T) {
	scenario.RunKinds(t, scenario.Fleets, rarely, func(s *scenario.Scenario, kind scenario.Kind) {
		setAllPrices(s, 0.04)
		s.Reach(kind.Lines(), "capacity: 5")
		s.Kill()
		for _, shortage := range []time.Duration{0, 5 * time.Hour, 0} {
			s.Pass(3 * time.Hour)
			s.Sim.SetCapacity(ec2sim.Capacity{})
			interruptAll(s)
			s.Pass(shortage)
			s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		}
		s.Pass(3 * time.Hour)
		s.Start()
		s.Pass(time.Minute)
		wantBill(s, 0.005)

		s.Kill() // What the history told is not counted again.
		s.Pass(2 * time.Hour)
		interruptAll(s)
		s.Pass(2 * time.Hour)
		s.Start()
		s.Pass(2 * day)
		wantBill(s, 0.002)
	})
}

func TestASpotInstanceRequestsUnseenInstancesAreCountedAfterAShortDowntime(t *testing.T) {
	scenario.Test(t, flat, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.Reach("kind: spot-instance", "capacity: 3")
		s.Kill()
		for range 3 {
			interruptAll(s)
			s.Pass(15 * time.Minute)
		}
		s.Start()
		s.Pass(time.Minute)
		wantBill(s, 0.005)
	})
}

func TestAnInstanceThatShutsItselfDownWhileSpotdIsDownCountsUntilThen(t *testing.T) {
	for _, down := range []time.Duration{2 * time.Minute, 40 * time.Minute} {
		scenario.RunKinds(t, scenario.AllKinds, flat, func(s *scenario.Scenario, kind scenario.Kind) {
			setAllPrices(s, 0.04)
			s.Reach(kind.Lines(), "lifetime: job", "capacity: 3")
			s.Pass(2 * time.Minute)
			s.Kill()
			for _, i := range s.Live() {
				s.Check(s.Sim.ShutDown(i.ID))
			}
			s.Pass(down)
			s.Start()
			s.Pass(5 * time.Minute)
			wantBill(s, 0.1) // EC2 takes some seconds to notice
		})
	}
}

func TestAnOnDemandInstanceThatShutsItselfDownCountsUntilItsSuccessor(t *testing.T) {
	scenario.RunKinds(t, scenario.Fleets, flat, func(s *scenario.Scenario, kind scenario.Kind) {
		setAllPrices(s, 0.04)
		s.Reach(kind.Lines(), "capacity: 3", "on_demand_capacity: 1")
		s.Kill()
		s.Check(s.Sim.Interrupt(s.Instances(func(i ec2sim.Instance) bool { return i.Lifecycle == ec2sim.Spot })[0].ID, time.Minute))
		s.Pass(20 * time.Minute)
		s.Check(s.Sim.ShutDown(s.Instances(func(i ec2sim.Instance) bool { return i.Lifecycle == ec2sim.OnDemand })[0].ID))
		s.Pass(20 * time.Minute)
		s.Start()
		s.Pass(5 * time.Minute)
		wantBill(s, 0.005)
	})
}

func TestADeleteThatADowntimeInterruptsCountsUntilTheInstancesEnded(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, flat, func(s *scenario.Scenario, kind scenario.Kind) {
		setAllPrices(s, 0.04)
		s.Reach(kind.Lines(), "capacity: 3", "drain: {timeout: 1h}")
		s.StartDelete()
		s.Pass(10 * time.Minute)
		s.Kill()
		interruptAll(s)
		s.Pass(40 * time.Minute)
		s.Start()
		s.AwaitGone()
		wantBill(s, 0.01)
	})
}

func TestWithoutAHistoryAnInstanceRunsUntilItsSuccessor(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, rarely, func(s *scenario.Scenario, kind scenario.Kind) {
		setAllPrices(s, 0.04)
		s.Reach(kind.Lines(), "capacity: 3")
		s.Kill()
		for range 3 {
			s.Pass(30 * time.Hour) // The first ends are older than any history by the time that spotd is back.
			interruptAll(s)
		}
		s.Pass(10 * time.Hour)
		s.Start()
		s.Pass(time.Hour)
		wantBill(s, 0.005)
	})
}

func TestTheLedgerOutlivesRequestsAndEventsAndIsInABackup(t *testing.T) {
	opts := rarely
	opts.State = state.Options{MaxLogAge: time.Hour}
	scenario.Test(t, opts, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.Reach("capacity: 3", "on_demand_capacity: 1")
		s.Of("ci").Reach("capacity: 2")
		s.Pass(30 * time.Hour)
		s.Delete()
		s.Pass(3 * time.Hour)
		if events := s.Events(); len(events) > 0 {
			s.T.Fatalf("%d events have not been trimmed", len(events))
		}
		restore := s.BackUp()
		s.Pass(2 * day)
		restore()
		s.Pass(time.Hour)
		wantRows(s.T, report(s, &spotdv1.GetCostRequest{}), billsOf(s.Sim.World(), byRequest), 0.0005)
	})
}

func TestTimeCountsUnderTheLabelsOfItsTime(t *testing.T) {
	scenario.Test(t, rarely, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.ReachAll(labelled(s.Request("capacity: 2"), "a/1"), s.Of("ci").Request("capacity: 1"))
		s.Pass(time.Until(time.Now().Add(30 * time.Hour).Truncate(time.Minute)))
		moved := time.Now()
		s.ReachAll(labelled(s.Request("capacity: 2"), "b/2"))
		want := func(i ec2sim.Instance, at time.Time) string {
			switch {
			case byRequest(i, at) == "ci":
				return ""
			case at.Before(moved):
				return "a/1"
			}
			return "b/2"
		}
		byTeam := func() *spotdv1.GetCostRequest {
			return &spotdv1.GetCostRequest{Grouping: spotdv1.CostGrouping_COST_GROUPING_LABEL, LabelKey: "team"}
		}
		for _, wait := range []time.Duration{5 * time.Hour, 2 * day} { // before and after it is booked
			s.Pass(wait)
			bills := billsOf(s.Sim.World(), want)
			wantRows(s.T, report(s, byTeam()), bills, 0.0005)
			wantRow(s.T, report(s, &spotdv1.GetCostRequest{LabelSelector: "team=a/1"}).Total, bills["a/1"], 0.0005)
		}

		var keys []string
		for in := byTeam(); len(keys) == 0 || in.PageToken != ""; {
			in.PageSize = 1
			page := report(s, in)
			keys, in.PageToken = append(keys, lists.Map(page.Rows, (*spotdv1.CostRow).GetKey)...), page.NextPageToken
		}
		if !slices.Equal(keys, []string{"", "a/1", "b/2"}) {
			s.T.Errorf("the pages have %q", keys)
		}
	})
}

func TestOnlyTheTimeInSpotdsCareCounts(t *testing.T) {
	scenario.Test(t, rarely, func(s *scenario.Scenario) {
		s.Reach("capacity: 2")
		fleet := s.Groups()[0]
		s.Pass(10 * time.Hour)
		s.Release()
		s.Pass(20 * time.Hour)
		adopting := s.Request("capacity: 2")
		adopting.Adopt = []string{fleet}
		s.ReachAll(adopting)
		s.Pass(5 * time.Hour)
		if hours := report(s, &spotdv1.GetCostRequest{}).Total.InstanceHours; math.Abs(hours-30) > 0.2 {
			s.T.Errorf("2 instances for 10 and 5 hours make %v", hours)
		}
	})
}

func TestAnUnknownPriceIsNotZeroAndIsWaitedFor(t *testing.T) {
	scenario.Test(t, rarely, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.Check(s.Sim.Deny("pricing:GetProducts"))
		status := s.Reach("capacity: 3", "on_demand_capacity: 1")
		if c := status.HourlyCost; c.Dollars != nil || c.KnownDollars != 0.08 || c.UnpricedHours != 1 || status.HourlyOnDemandCost.Dollars != nil {
			s.T.Errorf("the status has the costs %v and %v", c, status.HourlyOnDemandCost)
		}
		s.Pass(3 * day)
		total := report(s, &spotdv1.GetCostRequest{}).Total
		if total.Spot.GetDollars() == 0 || total.OnDemand.Dollars != nil || total.Saved.Dollars != nil || math.Abs(total.OnDemand.UnpricedHours-72) > 0.1 {
			s.T.Errorf("without on-demand prices, the total is %v", total)
		}

		s.Check(s.Sim.Deny())
		s.Pass(2 * time.Hour)
		wantBill(s, 0.0005)
		if c := s.Status().HourlyCost; c.GetDollars() != 0.18 {
			s.T.Errorf("with the permission, the status has the cost %v", c)
		}
	})
}

func TestAtRestTheLedgerIsWrittenOnceADay(t *testing.T) {
	var commits atomic.Int32
	opts := rarely
	opts.State = state.Options{MaxLogAge: 365 * day, BeforeCommit: func() error { commits.Add(1); return nil }}
	scenario.Test(t, opts, func(s *scenario.Scenario) {
		s.Reach("capacity: 4")
		s.Pass(3 * time.Hour)
		commits.Store(0)
		for range 10 {
			s.Pass(day / 2)
			report(s, &spotdv1.GetCostRequest{})
		}
		if got := commits.Load(); got != 5 {
			s.T.Errorf("5 days at rest took %d commits", got)
		}
	})
}

func TestAReportCoversWholeDays(t *testing.T) {
	scenario.Test(t, rarely, func(s *scenario.Scenario) {
		s.Reach("capacity: 1")
		s.Pass(34 * day)
		date := func(month time.Month, day, hour int) *timestamppb.Timestamp {
			return timestamppb.New(time.Date(2000, month, day, hour, 0, 0, 0, time.UTC))
		}
		for want, in := range map[string]*spotdv1.GetCostRequest{
			"72":  {}, // this month
			"48":  {StartTime: date(1, 31, 0), EndTime: date(2, 2, 0)},
			"96":  {StartTime: date(1, 30, 23), EndTime: date(2, 2, 1)},
			"744": {EndTime: date(2, 1, 0)},
			"0":   {StartTime: date(3, 1, 0), EndTime: date(3, 2, 0)},
		} {
			if got := scenario.Must(s.API().GetCost(s.T.Context(), in))(s.T).Total.InstanceHours; fmt.Sprintf("%.0f", got) != want {
				s.T.Errorf("%v has %v hours, want %s", in, got, want)
			}
		}
		refused := func(in *spotdv1.GetCostRequest, reason spotdv1.ErrorReason, words ...string) {
			_, err := s.API().GetCost(s.T.Context(), in)
			s.WantRefusal(err, reason, words...)
		}
		refused(&spotdv1.GetCostRequest{StartTime: date(2, 2, 0), EndTime: date(2, 1, 0)}, spotdv1.ErrorReason_ERROR_REASON_INVALID, "not before its end")
		refused(&spotdv1.GetCostRequest{Grouping: spotdv1.CostGrouping_COST_GROUPING_LABEL}, spotdv1.ErrorReason_ERROR_REASON_INVALID, "label_key")
		refused(&spotdv1.GetCostRequest{Name: "wbe"}, spotdv1.ErrorReason_ERROR_REASON_NOT_FOUND, "wbe")
	})
}

func TestWhatIsLearntAfterARelabelCountsUnderTheEarlierLabels(t *testing.T) {
	scenario.Test(t, rarely, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.ReachAll(labelled(s.Request("capacity: 2"), "a"))
		s.Pass(time.Hour)
		s.Sim.AddFault(ec2sim.Fault{Action: "DescribeFleets", Status: 500})
		s.Sim.SetCapacity(ec2sim.Capacity{})
		interruptAll(s)
		s.Pass(6 * time.Hour)
		s.ApplyAll(labelled(s.Request("capacity: 2"), "b"))
		s.Sim.ClearFaults()
		s.Pass(time.Hour)
		byTeam := report(s, &spotdv1.GetCostRequest{Grouping: spotdv1.CostGrouping_COST_GROUPING_LABEL, LabelKey: "team"})
		wantRows(s.T, byTeam, map[string]bill{"a": billsOf(s.Sim.World(), together)[""]}, 0.001)
	})
}

func TestAFailedReadOfSpotPricesIsNotFinalWhenPatienceHasRunOut(t *testing.T) {
	scenario.Test(t, scenario.Options{Sim: flat.Sim, PollInterval: time.Hour}, func(s *scenario.Scenario) {
		setAllPrices(s, 0.04)
		s.Check(s.Sim.Deny("pricing:GetProducts"))
		s.Reach("capacity: 1")
		s.Pass(6 * day)
		s.Sim.AddFault(ec2sim.Fault{Action: "DescribeSpotPriceHistory", Status: 500})
		s.Pass(4 * day)
		s.Sim.ClearFaults()
		s.Pass(9 * day)
		if spot := report(s, &spotdv1.GetCostRequest{}).Total.Spot; math.Abs(spot.GetDollars()-19*24*0.04) > 0.01 {
			s.T.Errorf("19 days cost %v", spot)
		}
	})
}
