package safety

import (
	"net/http"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A rollout starts only when it is asked for, and trusts only instances that serve.

func TestATargetThatGetsNoTrafficIsNotReady(t *testing.T) {
	setups := map[string]ec2sim.TargetGroupSetup{
		"its zone is not enabled": {ARN: simtest.TargetGroup, DisabledZones: []string{"us-east-1b"}},
		"checks fail inside ELB":  {ARN: simtest.TargetGroup, HealthChecks: ec2sim.HealthChecksBroken},
	}
	forCases(t, scenario.Fleets, setups, func(s *scenario.Scenario, kind scenario.Kind, setup ec2sim.TargetGroupSetup) {
		s.Reach(kind.Lines(balanced), capacity(2))
		s.Check(s.Sim.SetTargetGroup(setup))
		s.Apply(kind.Lines(balanced), capacity(2), scenario.Image(newImage), "subnets: ["+simtest.SubnetB+"]")
		s.Pass(settling)
		wantNoneEnded(s)
		expect.Equal(s.T, "deregistrations", len(s.Calls("DeregisterTargets")), 0)
		expect.Equal(s.T, "canaries", len(liveFrom(s, newImage)), 1)
		expect.Equal(s.T, "ready capacity", s.Status().ReadyCapacity, 2)
	})
}

func TestATargetThatELBDoesNotCheckIsReady(t *testing.T) {
	setups := map[string]ec2sim.TargetGroupSetup{
		"no load balancer": {ARN: simtest.TargetGroup, NoLoadBalancer: true},
		"checks are off":   {ARN: simtest.TargetGroup, HealthChecks: ec2sim.HealthChecksOff},
	}
	forCases(t, scenario.Fleets, setups, func(s *scenario.Scenario, kind scenario.Kind, setup ec2sim.TargetGroupSetup) {
		s.Check(s.Sim.SetTargetGroup(setup))
		s.Reach(kind.Lines(balanced))
		s.Reach(kind.Lines(balanced), scenario.Image(newImage))
		s.WantRunning(1, newImage)
	})
}

func TestAnImpairedInstanceIsNotReadyWhateverAHookSays(t *testing.T) {
	const bySignal = "rollout: {ready: signal, deadline: 2m}"
	test := func(s *scenario.Scenario, kind scenario.Kind, hookTakes time.Duration) {
		s.Apply(kind.Lines(), bySignal)
		s.Confirm(spotdv1.Hook_HOOK_READY, s.AwaitHook(spotdv1.Hook_HOOK_READY)...)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Pass(5 * time.Second)
		start := time.Now()

		s.Apply(kind.Lines(), bySignal, scenario.Image(ec2sim.UnhealthyImage))
		canary := s.AwaitHook(spotdv1.Hook_HOOK_READY)
		s.Pass(hookTakes)
		s.Confirm(spotdv1.Hook_HOOK_READY, canary...)
		s.Pass(settling)
		wantFloor(s, start, 1)
		s.WantRunning(1, oldImage)
		wantPhase(s, spotdv1.Status_RolledBack)
	}
	t.Parallel()
	t.Run("confirmed once it is impaired", func(t *testing.T) {
		forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) { test(s, kind, 10*time.Second) })
	})
	// The checks fail while the fleet is being lowered, so the read before the termination shows it.
	t.Run("confirmed just before", func(t *testing.T) {
		forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) { test(s, kind, 0) })
	})
}

func TestARevisionThatWasAppliedAtZeroIsStillUnproven(t *testing.T) {
	const deadline = "rollout: {deadline: 2m}"
	images := map[string]string{"never ready": ec2sim.UnhealthyImage, "dies at boot": ec2sim.DyingImage}
	forCases(t, scenario.AllKinds, images, func(s *scenario.Scenario, kind scenario.Kind, bad string) {
		s.Reach(kind.Lines(), deadline, capacity(2))
		s.Reach(kind.Lines(), deadline, capacity(0))
		s.Apply(kind.Lines(), deadline, capacity(0), scenario.Image(bad))
		s.Pass(time.Minute)
		s.Scale(20)
		s.Pass(settling)

		s.WantRunning(20, oldImage)
		wantPhase(s, spotdv1.Status_RolledBack)
		expect.Equal(s.T, "finished rollouts", len(s.Events(spotdv1.EventType_EVENT_TYPE_ROLLOUT_FINISHED)), 0)
	})
}

func TestAnAliasThatIsSentBackUnchangedStaysPinned(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(2), scenario.Image(s.Outsider.PublishImage(oldImage)))
		s.Outsider.PublishImage(newImage)
		request := s.Get()
		request.Spec.Capacity = new(int32(3))
		scenario.Must(s.API().UpdateSpotRequest(s.T.Context(), &spotdv1.UpdateSpotRequestRequest{SpotRequest: request}))(s.T)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(3, oldImage)
		wantNoneEnded(s)
	})
}

func TestSpotAndOnDemandNeverBothTakeTheSurge(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		mixed := func(image string) []string {
			return []string{kind.Lines(), capacity(4), "on_demand_capacity: 1", `rollout: {surge: "1"}`, scenario.Image(image)}
		}
		s.Reach(mixed(oldImage)...)
		start := time.Now()
		// On-demand has had its turn, and the fleet is about to replace a Spot Instance, when on-demand is outdated again.
		terminated := make(chan struct{}, 10)
		s.Link.InterceptAction("TerminateInstances", func(call *simtest.Call) (*http.Response, error) {
			defer func() { terminated <- struct{}{} }()
			return call.Send()
		})
		s.Apply(mixed(newImage)...)
		receive(s, "the on-demand instance's end", terminated)
		receive(s, "a Spot Instance's end", terminated)
		s.Link.Restore()
		s.Reach(mixed(oldImage)...)
		expect.Equal(s.T, "the most that ran", s.Sim.World().CapacityRange(start, time.Now(), nil).HighestLive, 5)
	})
}

func TestAMissingPermissionHoldsARolloutAndDoesNotFailIt(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		lines := []string{scenario.EC2Fleet.Lines(balanced), "rollout: {deadline: 2m}"}
		s.Reach(lines...)
		s.Sim.AddFault(denial("RegisterTargets"))
		s.Apply(append(lines, scenario.Image(newImage))...)
		s.Pass(settling)
		wantPhase(s, spotdv1.Status_Holding)
		s.WantCondition(spotdv1.Reason_REASON_PERMISSION, "RegisterTargets")
		s.Sim.ClearFaults()
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(1, newImage)
	})
}
