package cost

import (
	"math"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

var (
	types    = []string{"m5.large", "c5.large"}
	zones    = []string{"us-east-1a", "us-east-1b"}
	twoZones = "subnets: [" + simtest.SubnetA + ", " + simtest.SubnetB + "]"
	// flat makes every on-demand hour cost $0.10, and every Spot hour $0.04.
	flat = scenario.Options{Sim: ec2sim.Options{Profile: ec2sim.Realistic, Prices: ec2sim.Prices{OnDemand: 0.10, SpotShare: 0.4}}}
)

// setPrices gives each of the tests' pools a Spot price.
func setPrices(s *scenario.Scenario, price func() float64) {
	for _, name := range types {
		for _, zone := range zones {
			s.Check(s.Sim.SetSpotPrice(ec2sim.SpotPrice{InstanceType: name, Zone: zone, Dollars: price()}))
		}
	}
}

func setAllPrices(s *scenario.Scenario, dollars float64) {
	setPrices(s, func() float64 { return dollars })
}

// A bill is what AWS would charge. It shares no code with the ledger.
type bill struct{ hours, spot, onDemand, saved float64 }

// billsOf charges each run of each instance minute by minute, from the prices that were set. Key says which bill a minute goes on.
func billsOf(world ec2sim.World, key func(i ec2sim.Instance, at time.Time) string) map[string]bill {
	bills := map[string]bill{}
	for _, i := range world.Instances {
		for _, run := range i.Runs {
			end := run.EndedAt
			if end.IsZero() {
				end = world.At
			}
			changes, price := world.SpotPrices, math.NaN()
			for at := run.LaunchedAt; at.Before(end); at = at.Truncate(time.Minute).Add(time.Minute) {
				for ; len(changes) > 0 && !changes[0].At.After(at); changes = changes[1:] {
					if changes[0].InstanceType == i.InstanceType && changes[0].Zone == i.Zone {
						price = changes[0].Dollars + i.LicenceFee
					}
				}
				hours := min(end.Sub(at), at.Truncate(time.Minute).Add(time.Minute).Sub(at)).Hours()
				b := bills[key(i, at)]
				if b.hours += hours; i.Lifecycle == ec2sim.OnDemand {
					b.onDemand += hours * i.OnDemandPrice
				} else {
					b.spot, b.saved = b.spot+hours*price, b.saved+hours*(i.OnDemandPrice-price)
				}
				bills[key(i, at)] = b
			}
		}
	}
	return bills
}

func byRequest(i ec2sim.Instance, _ time.Time) string { return i.Tags["spotd:request"] }
func byDay(_ ec2sim.Instance, at time.Time) string    { return at.UTC().Format(time.DateOnly) }
func together(ec2sim.Instance, time.Time) string      { return "" }

// report asks for all time.
func report(s *scenario.Scenario, in *spotdv1.GetCostRequest) *spotdv1.GetCostResponse {
	s.T.Helper()
	in.StartTime = timestamppb.New(time.Unix(0, 0))
	return scenario.Must(s.API().GetCost(s.T.Context(), in))(s.T)
}

// wantRow holds each figure of a row to a share of the bill's, and returns the largest error.
func wantRow(t *testing.T, row *spotdv1.CostRow, want bill, share float64) (worst float64) {
	t.Helper()
	for name, pair := range map[string][2]float64{
		"hours": {row.GetInstanceHours(), want.hours}, "Spot dollars": {row.GetSpot().GetDollars(), want.spot},
		"on-demand dollars": {row.GetOnDemand().GetDollars(), want.onDemand}, "saved dollars": {row.GetSaved().GetDollars(), want.saved},
	} {
		off := math.Abs(pair[0] - pair[1])
		if !(off <= share*math.Abs(pair[1])+1e-5) {
			t.Errorf("row %q has %.5f %s, and the bill has %.5f", row.GetKey(), pair[0], name, pair[1])
		}
		if pair[1] != 0 {
			worst = max(worst, off/math.Abs(pair[1]))
		}
	}
	return worst
}

func wantRows(t *testing.T, got *spotdv1.GetCostResponse, want map[string]bill, share float64) {
	t.Helper()
	if len(got.Rows) != len(want) {
		t.Errorf("the report has %d rows, and the bill has %d", len(got.Rows), len(want))
	}
	for _, row := range got.Rows {
		wantRow(t, row, want[row.Key], share)
	}
}

// wantBill holds the whole ledger to a share of the bill.
func wantBill(s *scenario.Scenario, share float64) (worst float64) {
	s.T.Helper()
	return wantRow(s.T, report(s, &spotdv1.GetCostRequest{}).Total, billsOf(s.Sim.World(), together)[""], share)
}
