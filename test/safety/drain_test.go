package safety

import (
	"fmt"
	"testing"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A drain cuts no work short, and holds no capacity down.

// promptly is how soon spotd must act on a time that it knows in advance.
const promptly = 30 * time.Second

func setDeregistrationDelay(s *scenario.Scenario, group string, delay time.Duration) {
	s.T.Helper()
	scenario.Must(s.Outsider.ELB.ModifyTargetGroupAttributes(s.T.Context(), &elb.ModifyTargetGroupAttributesInput{
		TargetGroupArn: &group,
		Attributes:     []elbtypes.TargetGroupAttribute{{Key: new("deregistration_delay.timeout_seconds"), Value: new(fmt.Sprint(delay.Seconds()))}},
	}))(s.T)
}

// wantEndedAfterDraining checks that so many instances ended, each that long after it left its target groups.
func wantEndedAfterDraining(s *scenario.Scenario, count int, drain time.Duration) {
	s.T.Helper()
	expect.Equal(s.T, "ended instances", len(ended(s)), count)
	for _, i := range ended(s) {
		if len(i.Registrations) == 0 {
			s.T.Fatalf("%s was never in a target group", i.ID)
		}
		for _, r := range i.Registrations {
			wantBetween(s, i.ID+" was deregistered, and ended", i.EndedAt.Sub(r.DeregisteredAt), drain, drain+promptly)
		}
	}
}

func TestATargetDrainsBeforeItEnds(t *testing.T) {
	causes := map[string]func(*scenario.Scenario, scenario.Kind){
		"scale-in": func(s *scenario.Scenario, _ scenario.Kind) {
			s.Scale(0)
			s.AwaitPhase(spotdv1.Status_Ready)
		},
		"rollout": func(s *scenario.Scenario, kind scenario.Kind) {
			s.Reach(kind.Lines(balanced), capacity(2), scenario.Image(newImage))
		},
		"delete": func(s *scenario.Scenario, _ scenario.Kind) { s.Delete() },
		"scale-in across a crash": func(s *scenario.Scenario, _ scenario.Kind) {
			s.Scale(0)
			s.Pass(100 * time.Second)
			s.Kill()
			s.Start()
			s.AwaitPhase(spotdv1.Status_Ready)
		},
	}
	forCases(t, scenario.Fleets, causes, func(s *scenario.Scenario, kind scenario.Kind, end func(*scenario.Scenario, scenario.Kind)) {
		s.Reach(kind.Lines(balanced), capacity(2))
		end(s, kind)
		wantEndedAfterDraining(s, 2, 300*time.Second)
	})
}

func TestATargetDrainsForTheLongestDelayOfItsGroups(t *testing.T) {
	delays := map[string]time.Duration{"shorter than the default": 45 * time.Second, "longer than the default": 15 * time.Minute}
	forCases(t, scenario.Fleets, delays, func(s *scenario.Scenario, kind scenario.Kind, delay time.Duration) {
		setDeregistrationDelay(s, simtest.TargetGroup, 5*time.Second)
		setDeregistrationDelay(s, simtest.OtherTargetGroup, delay)
		s.Reach(kind.Lines("target_groups: ["+simtest.TargetGroup+", "+simtest.OtherTargetGroup+"]"), capacity(3))
		s.Scale(1)
		s.AwaitPhase(spotdv1.Status_Ready)
		wantEndedAfterDraining(s, 2, delay)
	})
}

func TestATargetDrainsForFiveMinutesIfItsDelayCannotBeRead(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		setDeregistrationDelay(s, simtest.TargetGroup, time.Hour)
		s.Sim.AddFault(denial("DescribeTargetGroupAttributes"))
		s.Reach(kind.Lines(balanced), capacity(3))
		s.Scale(1)
		s.AwaitPhase(spotdv1.Status_Ready)
		wantEndedAfterDraining(s, 2, 300*time.Second)
	})
}

func TestEveryInstanceGetsItsHookAndAnEventSaysWhoseTimedOut(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(20), "drain: {timeout: 40s}")
		start := time.Now()
		s.Scale(0)
		s.Pass(10 * time.Second)
		awaiting := s.Awaiting(spotdv1.Hook_HOOK_DRAIN)
		if len(awaiting) != 20 {
			s.T.Fatalf("%d instances await the hook, want 20", len(awaiting))
		}
		confirmed, unconfirmed := awaiting[:8], awaiting[8:]
		s.Confirm(spotdv1.Hook_HOOK_DRAIN, confirmed...)
		s.Pass(2 * time.Minute)

		for _, id := range confirmed {
			wantBetween(s, "a confirmed instance ended", s.Instance(id).EndedAt.Sub(start), 10*time.Second, 30*time.Second)
		}
		for _, id := range unconfirmed {
			wantBetween(s, "an unconfirmed instance ended", s.Instance(id).EndedAt.Sub(start), 40*time.Second, 40*time.Second+promptly)
		}
		last := func(id string) *spotdv1.Event {
			return lastEvent(s, spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED, id)
		}
		if said := wordsOf(last(confirmed[0])); said == wordsOf(last(unconfirmed[0])) {
			s.T.Fatalf("whether or not the drain timed out, the event says %q", said)
		}
		for _, id := range confirmed {
			expect.Equal(s.T, "a confirmed drain", last(id).GetInstance().DrainResult, spotdv1.DrainResult_DRAIN_RESULT_CONFIRMED)
		}
		for _, id := range unconfirmed {
			expect.Equal(s.T, "an unconfirmed drain", last(id).GetInstance().DrainResult, spotdv1.DrainResult_DRAIN_RESULT_TIMED_OUT)
			lastEvent(s, spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAIN_TIMED_OUT, id)
		}
		expect.Equal(s.T, "timeout events", len(s.Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAIN_TIMED_OUT)), len(unconfirmed))
	})
}

func TestLeavingInstancesDoNotHoldUpAScaleOut(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(20), "drain: {timeout: 65m}")
		s.Scale(0)
		s.Pass(8 * time.Second)
		start := time.Now()
		s.Scale(20)
		s.Pass(time.Minute)

		fresh := s.Instances(func(i ec2sim.Instance) bool { return isReady(i) && i.LaunchedAt.After(start) })
		expect.Equal(s.T, "new instances that are ready", len(fresh), 20)
		wantNoneEnded(s)
		status := s.Status()
		if status.ReadyCapacity != 20 || status.Rollout != nil {
			s.T.Errorf("%v are ready, and the rollout is %v; want 20 and none", status.ReadyCapacity, status.Rollout)
		}
	})
}

func TestInstancesEndWhileScalesKeepComing(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(30))
		for target := int32(29); target >= 10; target-- {
			s.Scale(target)
			s.Pass(2 * time.Second)
			if live := len(s.Live()); live < int(target) || live > int(target)+10 {
				s.T.Fatalf("%d instances run at a target of %d", live, target)
			}
		}
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(10, oldImage)
		expect.Equal(s.T, "launches", len(s.Launched()), 30)
	})
}

func TestAWarnedInstancesDeadlineIsWhenEC2TakesIt(t *testing.T) {
	t.Parallel()
	for source, opts := range map[string]scenario.Options{"polling": realistic, "queue": withQueue} {
		for state, target := range map[string]int32{"serving": 1, "draining already": 0} {
			t.Run(source+"/"+state, func(t *testing.T) {
				t.Parallel()
				scenario.RunKinds(t, scenario.AllKinds, opts, func(s *scenario.Scenario, kind scenario.Kind) {
					s.Reach(kind.Lines(), "drain: {timeout: 65m}")
					s.Scale(target)
					s.Pass(20 * time.Second)
					id, warned := s.Live()[0].ID, time.Now()
					s.Check(s.Sim.Interrupt(id, warning))
					s.Eventually("the warning", func() bool {
						return member(s, id).GetDrainCause() == spotdv1.DrainCause_DRAIN_CAUSE_INTERRUPTION
					})
					wantBetween(s, "the hook's deadline comes", member(s, id).DrainDeadline.AsTime().Sub(warned), warning-10*time.Second, warning)
				})
			})
		}
	}
}
