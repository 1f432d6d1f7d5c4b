package capacity

import (
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

func isOnDemand(i ec2sim.Instance) bool { return i.Lifecycle == ec2sim.OnDemand }

func reclaimAllSpot(s *scenario.Scenario) {
	s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
	s.Reclaim(s.Live()...)
}

func TestFallbackCoversAShortageAndIsGivenBack(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 10", "fallback: {after: 2m, max_capacity: 10}")
		shortage := time.Now()
		reclaimAllSpot(s)
		s.Await("on-demand to cover", func(status *spotdv1.Status) bool {
			return status.Phase == spotdv1.Status_Ready && status.FallbackCapacity == 10
		})
		if waited := s.Instances(isOnDemand)[0].LaunchedAt.Sub(shortage); waited < 2*time.Minute || waited > 2*time.Minute+scenario.PollInterval+15*time.Second {
			s.T.Errorf("on-demand stepped in after %v, want 2m after the next poll", waited)
		}

		covered := time.Now()
		s.Pass(10 * time.Minute)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		status := s.Await("on-demand to go", func(status *spotdv1.Status) bool {
			return status.Phase == spotdv1.Status_Ready && status.OnDemandCapacity == 0
		})
		s.WantWithin(covered, 10, 20)
		s.WantRunning(10, oldImage)
		if len(s.Instances(isOnDemand)) != 10 || slices.ContainsFunc(status.Groups, (*spotdv1.Group).GetFallback) {
			s.T.Errorf("%d on-demand instances were launched in all, and the groups are %v", len(s.Instances(isOnDemand)), status.Groups)
		}
	})
}

func TestFallbackStaysWithinItsCap(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 10", "fallback: {max_capacity: 4}")
		reclaimAllSpot(s)
		s.Pass(10 * time.Minute)
		s.Apply(kind, "capacity: 10", "fallback: {max_capacity: 4}", scenario.Image(newImage)) // not even a rollout's surge
		s.Pass(5 * time.Minute)
		if got := s.Instances(isOnDemand); len(got) != 4 || s.Status().ReadyCapacity != 4 {
			s.T.Errorf("%d on-demand instances were launched, and status is %v", len(got), s.Status())
		}
	})
}

func TestFallbackDoesNotFlap(t *testing.T) {
	simulate(t, "Spot comes and goes each minute", func(s *scenario.Scenario) {
		s.Reach("capacity: 4", "fallback: {after: 2m, max_capacity: 4}")
		reclaimAllSpot(s)
		s.Await("on-demand to cover", func(status *spotdv1.Status) bool {
			return status.Phase == spotdv1.Status_Ready && status.FallbackCapacity == 4
		})
		covered := time.Now()
		for range 5 {
			s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
			s.Pass(time.Minute)
			reclaimAllSpot(s)
			s.Pass(time.Minute)
		}
		s.WantWithin(covered, 4, 8)
		if got := len(s.Instances(isOnDemand)); got != 4 {
			s.T.Errorf("%d on-demand instances were launched in all, want 4", got)
		}
	})
}

func TestOnlyShortagePriceOrQuotaSetsFallbackOff(t *testing.T) {
	for name, tc := range map[string]struct {
		line  string
		quota *int
		want  int
	}{
		"price":        {line: "max_price: 0.001", want: 2},
		"quota":        {line: "max_price: 1", quota: new(0), want: 2},
		"bad profile":  {line: "launch: {image: " + oldImage + ", instance_profile: typo}"},
		"dies at boot": {line: scenario.Image(ec2sim.DyingImage)},
	} {
		t.Run(name, func(t *testing.T) {
			forEachKind(t, func(s *scenario.Scenario, kind string) {
				s.Sim.SetQuota(ec2sim.Quota{SpotVCPUs: tc.quota})
				s.Apply(kind, "capacity: 2", "fallback: {max_capacity: 2}", tc.line)
				s.Pass(10 * time.Minute)
				if got := len(s.Instances(isOnDemand)); got != tc.want {
					s.T.Errorf("%d on-demand instances were launched, want %d", got, tc.want)
				}
			})
		})
	}
}

func TestHeldSpotInstanceRequestMovesToItsNextPool(t *testing.T) {
	simulate(t, "one zone is empty", func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false, Zone: "us-east-1a"})
		status := s.Reach(scenario.SpotInstance.Lines(), "capacity: 4")
		open := slices.DeleteFunc(s.Sim.World().SpotRequests, func(q ec2sim.SpotRequest) bool { return !q.Live })
		if status.Zones["us-east-1b"] != 4 || len(open) != 4 || len(s.Launched()) != 4 {
			s.T.Errorf("zones are %v, with %d requests open", status.Zones, len(open))
		}
	})
}
