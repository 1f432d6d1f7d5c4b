package safety

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A decision to end an instance is checked again just before the call, and can be taken back until then.

const fullSurge = `rollout: {surge: "100%"}`

func TestOldInstancesStayIfTheNewOnesWereLostDuringACrash(t *testing.T) {
	forCases(t, scenario.AllKinds, map[string]int{"one": 1, "eight": 8}, func(s *scenario.Scenario, kind scenario.Kind, size int) {
		s.Reach(kind.Lines(), capacity(size), fullSurge)
		start := time.Now()
		stall(s, "TerminateInstances", func() { s.Apply(kind.Lines(), capacity(size), fullSurge, scenario.Image(newImage)) })
		s.Kill()
		startShortage(s)
		s.Reclaim(liveFrom(s, newImage)...)
		s.Pass(45 * time.Second)
		s.Start()
		s.Pass(settling)
		wantFloor(s, start, size)
		s.WantRunning(size, oldImage)

		endShortage(s)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(size, newImage)
		wantFloor(s, start, size)
	})
}

func TestOldTargetsServeOnIfTheOthersWereLostDuringACrash(t *testing.T) {
	changes := map[string][]string{"rollout": {capacity(4), scenario.Image(newImage)}, "scale-in": {capacity(2)}}
	forCases(t, scenario.Fleets, changes, func(s *scenario.Scenario, kind scenario.Kind, change []string) {
		s.Reach(kind.Lines(balanced), capacity(4), fullSurge)
		stall(s, "DeregisterTargets", func() { s.Apply(append(change, kind.Lines(balanced), fullSurge)...) })
		staying := s.Instances(func(i ec2sim.Instance) bool { return i.Live() && member(s, i.ID).GetRetireReason() == 0 })
		s.Kill()
		s.Link.Restore()
		startShortage(s)
		s.Reclaim(staying...)
		s.Pass(45 * time.Second)
		serving := scenario.IDs(s.Live())
		s.Start()
		s.Pass(settling)

		expect.Equal(s.T, "running", scenario.IDs(s.Live()), serving)
		for _, id := range serving {
			if r := s.Instance(id).Registrations; len(r) != 1 || !r[0].DeregisteredAt.IsZero() {
				s.T.Errorf("%s was needed, and its stays in the target group are %v", id, r)
			}
		}
		endShortage(s)
		s.AwaitPhase(spotdv1.Status_Ready)
	})
}

func TestAScaleOutTakesBackTerminationsThatWereDenied(t *testing.T) {
	forCases(t, scenario.AllKinds, map[string]int32{"from two": 2, "from zero": 0}, func(s *scenario.Scenario, kind scenario.Kind, low int32) {
		s.Reach(kind.Lines(), capacity(8))
		start := time.Now()
		s.Sim.AddFault(denial("TerminateInstances"))
		s.Scale(low)
		s.Eventually("a termination", func() bool { return len(s.Calls("TerminateInstances")) > 0 })
		s.Scale(8)
		s.Pass(time.Second)
		s.Sim.ClearFaults()
		s.Pass(settling)

		wantFloor(s, start, 8)
		s.WantRunning(8, oldImage)
		wantPhase(s, spotdv1.Status_Ready)
	})
}

// freezeInRead is a SIGSTOP as AWS would see it. Once due returns true, the next
// read of instances is answered, but the daemon gets that reply, and makes any
// other call, only after some time. The channel is closed when that time starts.
func freezeInRead(s *scenario.Scenario, length time.Duration, due func() bool) <-chan struct{} {
	frozen := make(chan struct{})
	var thaw atomic.Pointer[time.Time]
	s.Link.Intercept(func(call *simtest.Call) (*http.Response, error) {
		if until := thaw.Load(); until != nil {
			time.Sleep(time.Until(*until))
			return call.Send()
		}
		if call.Action != "DescribeInstances" || !due() {
			return call.Send()
		}
		reply, err := call.Send()
		if thaw.CompareAndSwap(nil, new(time.Now().Add(length))) {
			close(frozen)
		}
		time.Sleep(length)
		return reply, err
	})
	return frozen
}

func TestAnOldReadEndsNothing(t *testing.T) {
	lengths := map[string]time.Duration{"ten seconds old": 10 * time.Second, "two minutes old": 2 * time.Minute}
	forCases(t, scenario.AllKinds, lengths, func(s *scenario.Scenario, kind scenario.Kind, length time.Duration) {
		s.Reach(kind.Lines(), capacity(4), fullSurge)
		// This is the read that shows that the last old instances may go.
		frozen := freezeInRead(s, length, func() bool {
			ready := s.Instances(func(i ec2sim.Instance) bool { return isReady(i) && i.Image == newImage })
			return len(ready) == 4 && requested(s) == 4 && len(liveFrom(s, oldImage)) > 0
		})
		s.Apply(kind.Lines(), capacity(4), fullSurge, scenario.Image(newImage))
		receive(s, "the last read of the rollout", frozen)
		old := len(liveFrom(s, oldImage))
		startShortage(s)
		s.Reclaim(liveFrom(s, newImage)...)
		s.Pass(length + time.Minute)
		s.WantRunning(old, oldImage)

		endShortage(s)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(4, newImage)
	})
}

func TestAScaleOutBringsBackADeregisteredInstance(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(balanced), capacity(4))
		s.Scale(2)
		s.Pass(time.Minute)
		wantNoneEnded(s)
		leaving := s.Instances(func(i ec2sim.Instance) bool { return len(i.TargetGroups) == 0 })
		expect.Equal(s.T, "deregistered instances", len(leaving), 2)

		s.Check(s.Sim.SetTargetGroup(ec2sim.TargetGroupSetup{ARN: simtest.TargetGroup, HealthChecks: ec2sim.HealthChecksBroken}))
		s.Scale(4)
		s.Pass(time.Minute)
		for _, i := range leaving {
			expect.Equal(s.T, "the target groups of "+i.ID, s.Instance(i.ID).TargetGroups, []string{simtest.TargetGroup})
			expect.Equal(s.T, "whether it is ready before it is healthy again", member(s, i.ID).GetReady(), false)
			lastEvent(s, spotdv1.EventType_EVENT_TYPE_INSTANCE_REINSTATED, i.ID)
		}

		s.Check(s.Sim.SetTargetGroup(ec2sim.TargetGroupSetup{ARN: simtest.TargetGroup}))
		s.Pass(settling)
		wantNoneEnded(s)
		expect.Equal(s.T, "launches", len(s.Launched()), 4)
		wantPhase(s, spotdv1.Status_Ready)
	})
}

func TestAnInstanceThatAwaitedItsDrainHookIsReplacedAndNotBroughtBack(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(4), "drain: {timeout: 5m}")
		start := time.Now()
		s.Scale(1)
		s.Pass(10 * time.Second)
		drained := s.Awaiting(spotdv1.Hook_HOOK_DRAIN)
		expect.Equal(s.T, "instances that await the hook", len(drained), 3)
		s.Scale(4)
		s.Pass(time.Minute)
		expect.Equal(s.T, "launches", len(s.Launched()), 7)
		for _, id := range drained {
			expect.Equal(s.T, "whether "+id+" is ready", member(s, id).GetReady(), false)
		}

		s.Pass(settling)
		expect.Equal(s.T, "ended instances", slices.Sorted(slices.Values(scenario.IDs(ended(s)))), drained)
		wantFloor(s, start, 4)
		wantPhase(s, spotdv1.Status_Ready)
	})
}
