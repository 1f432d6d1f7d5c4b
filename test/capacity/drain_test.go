package capacity

import (
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

func TestDrainWaitsForAClientOrTheTimeout(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 3", "drain: {timeout: 5m}")
		start := time.Now()
		s.Scale(1)
		draining := s.AwaitHook(spotdv1.Hook_HOOK_DRAIN)
		s.Pass(time.Minute)
		s.Restart()
		s.WantRunning(3, oldImage)
		s.Confirm(spotdv1.Hook_HOOK_DRAIN, draining[0])
		s.AwaitPhase(spotdv1.Status_Ready)

		confirmed, timedOut := s.Instance(draining[0]).EndedAt.Sub(start), s.Instance(draining[1]).EndedAt.Sub(start)
		if confirmed < time.Minute || confirmed > time.Minute+2*time.Second || timedOut < 5*time.Minute || timedOut > 5*time.Minute+2*time.Second {
			s.T.Errorf("the confirmed instance ended after %v and the other after %v, want 1m and 5m", confirmed, timedOut)
		}
		if events := s.Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAINING); len(events) != 2 {
			s.T.Errorf("%d draining events, want 2", len(events))
		}
		if launched := len(s.Launched()); launched != 3 {
			s.T.Errorf("%d instances were launched in all, want 3", launched)
		}
	})
}

func TestInstancesLeaveTargetGroupsBeforeTheyEnd(t *testing.T) {
	for _, kind := range scenario.Fleets {
		simulate(t, string(kind), func(s *scenario.Scenario) {
			fleet := kind.Lines("target_groups: [" + targetGroup + "]")
			s.Reach(fleet, "capacity: 4")
			s.Reach(fleet, "capacity: 4", scenario.Image(newImage))
			for _, i := range s.Live() {
				if !slices.Contains(i.TargetGroups, targetGroup) {
					s.T.Errorf("%s is not in the target group", i.ID)
				}
			}
			left := map[string]bool{}
			for _, call := range s.Sim.Calls() {
				for _, value := range call.Params {
					if call.Action == "DeregisterTargets" {
						left[value] = true
					} else if call.Action == "TerminateInstances" && value[:2] == "i-" && !left[value] {
						s.T.Errorf("%s was ended while in the target group", value)
					}
				}
			}
			s.WantRunning(4, newImage)
		})
	}
}

func TestPollingSeesAnInterruptionWarning(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 2", "drain: {timeout: 90s}")
		victim, start := s.Live()[0].ID, time.Now()
		s.Check(s.Sim.Interrupt(victim, 2*time.Minute))
		if draining := s.AwaitHook(spotdv1.Hook_HOOK_DRAIN); draining[0] != victim || time.Since(start) > scenario.PollInterval+time.Second {
			s.T.Errorf("%v drains after %v, want %s within one poll", draining, time.Since(start), victim)
		}
		s.Confirm(spotdv1.Hook_HOOK_DRAIN, victim)
		s.AwaitPhase(spotdv1.Status_Ready)
		if ended := s.Instance(victim).EndedBy; ended != ec2sim.EndedByInterruption {
			s.T.Errorf("it was ended by %q", ended)
		}
		s.WantRunning(2, oldImage)
		if events := s.Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED); len(events) != 1 {
			s.T.Errorf("%d interruption events, want 1", len(events))
		}
	})
}

func TestCapacityDoesNotDependOnTheDaemon(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 3", "tags: {team: ci}")
		s.Stop()
		s.Check(s.Sim.Interrupt(s.Live()[0].ID, 0))
		s.Pass(2 * time.Hour) // long enough for EC2 to purge the old instance
		s.WantRunning(3, oldImage)
		s.Start()
		s.Pass(time.Minute)
		if status := s.Status(); status.Phase != spotdv1.Status_Ready || status.RunningCapacity != 3 || len(s.Terminated()) != 0 {
			s.T.Errorf("status is %v", status)
		}
		for _, i := range s.Live() {
			if i.Tags["team"] != "ci" || i.Volumes[0].Tags["team"] != "ci" {
				s.T.Errorf("%s lacks its tags", i.ID)
			}
		}
	})
}

func TestRebalanceOvershootIsReportedAndNotTrimmed(t *testing.T) {
	simulate(t, "capacity_rebalance", func(s *scenario.Scenario) {
		s.Reach("capacity: 4", "fleet: {capacity_rebalance: true}")
		s.Scale(2)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Pass(time.Minute)
		victim := s.Live()[0].ID
		s.Check(s.Sim.Rebalance(victim))
		s.AwaitCause(spotdv1.Reason_REASON_OVERSHOOT)
		s.Pass(10 * time.Minute)
		if ended := s.Instance(victim).EndedBy; ended != ec2sim.EndedByRebalance || len(s.Terminated()) != 2 {
			s.T.Errorf("it was ended by %q, and spotd ended %d", ended, len(s.Terminated()))
		}
	})
}
