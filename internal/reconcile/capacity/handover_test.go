package capacity

import (
	"testing"

	"github.com/spotd-project/spotd/internal/expect"
)

func TestAHandoverDoesNotLetHeavyOnDemandInstancesHoldSpotBack(t *testing.T) {
	heavy := func(id string, version Version, health Health) Unit {
		return Unit{ID: id, Fleet: "fleet", Type: OnDemand, Weight: 3, Version: version, Health: health}
	}
	// Its rollout has a new on-demand instance beside the old one, and its Spot Instance has been reclaimed.
	sent := Amount{OnDemand: 4}
	in := Input{
		Want: Amount{OnDemand: 1, Spot: 1}, Surge: 2,
		Units:  []Unit{heavy("old", Outdated, Ready), heavy("new", Current, Unready)},
		Fleets: []Fleet{{ID: "fleet", Role: Main, Sent: sent, Highest: sent}},
	}
	expect.Equal(t, "the Spot target while spotd runs", Plan(in).Targets["fleet"][Spot], 0)
	in.HandingOver = true
	expect.Equal(t, "the targets at a handover", Plan(in).Targets["fleet"], in.Want)
	in.Fleets = append(in.Fleets, Fleet{ID: "cover", Role: Standby, Sent: Amount{Fallback: 1}, Highest: Amount{Fallback: 1}})
	expect.Equal(t, "the targets beside on-demand cover that is winding down", Plan(in).Targets["fleet"], in.Want)
}
