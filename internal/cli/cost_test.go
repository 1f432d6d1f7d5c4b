package cli

import (
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/expect"
)

func TestCSVKeepsKeysAsTextAndUnknownPricesAsUnknown(t *testing.T) {
	for key, want := range map[string]string{"web": "web", "=1+1": "'=1+1", "@sum": "'@sum", "-2": "'-2", "+2": "'+2", `a,"b"`: `"a,""b"""`} {
		row := &spotdv1.CostRow{
			Key: key, InstanceHours: 3, OnDemandHours: 1,
			Spot: &spotdv1.Charge{Dollars: new(0.5), KnownDollars: 0.5}, OnDemand: &spotdv1.Charge{UnpricedHours: 1}, Saved: &spotdv1.Charge{UnpricedHours: 2},
		}
		expect.Equal(t, key, string(costsAsCSV(&spotdv1.GetCostResponse{Rows: []*spotdv1.CostRow{row}})),
			"key,instance_hours,spot_dollars,on_demand_dollars,saved_dollars,on_demand_hours,known_dollars,unpriced_hours\n"+
				want+",3.000000,0.500000,unknown,unknown,1.000000,0.500000,1.000000\n")
	}
}
