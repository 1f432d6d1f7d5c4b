package safety

import (
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A plan counts all that its own apply ends, and nothing else.

func plannedEnds(impact *spotdv1.Impact) int {
	return int(impact.GetReplacedInstances() + impact.GetRemovedInstances())
}

func TestAPlanLeavesOutWhatAnEarlierChangeEnds(t *testing.T) {
	const drain = "drain: {timeout: 10m}"
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), drain, capacity(40))
		s.Scale(5)
		s.Pass(10 * time.Second)
		s.WantRunning(40, oldImage)

		same := s.Apply(kind.Lines(), drain, capacity(5))
		expect.Equal(s.T, "the action", same.Action, spotdv1.Action_ACTION_NONE)
		expect.Equal(s.T, "what no change ends", plannedEnds(same.Impact), 0)
		expect.Equal(s.T, "what a tag ends", plannedEnds(s.Plan(kind.Lines(), drain, capacity(5), "tags: {team: ci}").Impact), 0)
		expect.Equal(s.T, "what a further scale-in ends", plannedEnds(s.Plan(kind.Lines(), drain, capacity(3)).Impact), 2)
	})
}

// wantPlanToHold applies an edit, and checks that no more ends than its plan said, unless that was uncertain.
func wantPlanToHold(s *scenario.Scenario, edit ...string) *spotdv1.Impact {
	s.T.Helper()
	before, start := len(ended(s)), time.Now()
	impact := s.Apply(edit...).Impact
	s.AwaitPhase(spotdv1.Status_Ready)
	s.Pass(2 * scenario.PollInterval)

	ends := len(ended(s)) - before
	wasted := len(s.Instances(func(i ec2sim.Instance) bool { return i.LaunchedAt.After(start) && !i.Live() }))
	if !impact.Uncertain && (ends > plannedEnds(impact) || wasted > 0) {
		s.T.Errorf("%d instances ended, %d of them launched since the apply; the plan was sure of %d", ends, wasted, plannedEnds(impact))
	}
	return impact
}

func TestAPlanWithWeightsIsAnUpperBoundOrSaysThatItIsUncertain(t *testing.T) {
	type edit struct {
		light, heavy int
		// firstType, if set, is all that EC2 has before the edit.
		firstType     string
		before, after []string
	}
	const oneAtATime, onDemand = "rollout: {surge: 1}", "on_demand_capacity: 3"
	rolled := scenario.Image(newImage)
	edits := map[string]edit{
		"a new image and a scale-in":  {2, 4, "", []string{capacity(10)}, []string{capacity(5), rolled, oneAtATime}},
		"a new image and a scale-out": {2, 5, "m5.large", []string{capacity(1)}, []string{capacity(10), rolled, oneAtATime}},
		"a new image at full surge":   {1, 4, "", []string{capacity(12)}, []string{capacity(9), rolled, fullSurge}},
		"on-demand becomes Spot":      {1, 4, "m5.large", []string{capacity(9), onDemand}, []string{capacity(11), oneAtATime}},
	}
	forCases(t, scenario.Fleets, edits, func(s *scenario.Scenario, kind scenario.Kind, edit edit) {
		base := []string{kind.Lines("allocation_strategy: diversified"), weights(edit.light, edit.heavy)}
		offerOnly(s, edit.firstType)
		s.Reach(slices.Concat(base, edit.before)...)
		s.Pass(time.Minute)
		endShortage(s)
		wantPlanToHold(s, slices.Concat(base, edit.after)...)
	})
}

func TestAPlanAllowsForWhatAnEarlierChangeIsStillLaunching(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(2))
		s.Scale(10)
		s.Pass(time.Second)
		wantPlanToHold(s, kind.Lines(), capacity(1))
		s.WantRunning(1, oldImage)
	})
}

func TestAPlanWithoutWeightsIsExact(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(6))
		s.Pass(time.Minute)
		impact := wantPlanToHold(s, kind.Lines(), capacity(4), scenario.Image(newImage))
		expect.Equal(s.T, "ended, and planned to", []int{len(ended(s)), plannedEnds(impact)}, []int{6, 6})
		expect.Equal(s.T, "whether the plan is uncertain", impact.Uncertain, false)
	})
}
