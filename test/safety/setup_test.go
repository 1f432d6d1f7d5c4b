package safety

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const (
	oldImage, newImage = simtest.Image, simtest.OtherImage

	lasting  = "interruption_behavior: stop"
	oneTime  = "lifetime: one-time"
	balanced = "target_groups: [" + simtest.TargetGroup + "]"

	// settling outlasts the stalest read, so that spotd has believed it and acted.
	settling = 8 * time.Minute
	// warning is the notice that EC2 gives of an interruption.
	warning = 2 * time.Minute
)

var (
	realistic = scenario.Realistic
	withQueue = scenario.Options{Sim: realistic.Sim, EventsQueue: true}

	modifyAction = map[scenario.Kind]string{scenario.EC2Fleet: "ModifyFleet", scenario.SpotFleet: "ModifySpotFleetRequest"}
)

// forKinds runs a scenario for each kind, on the realistic simulator and beside other tests.
func forKinds(t *testing.T, kinds []scenario.Kind, test func(*scenario.Scenario, scenario.Kind)) {
	t.Parallel()
	scenario.RunKinds(t, kinds, realistic, test)
}

// forCases is forKinds for each of some named cases.
func forCases[Case any](t *testing.T, kinds []scenario.Kind, cases map[string]Case, test func(*scenario.Scenario, scenario.Kind, Case)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			forKinds(t, kinds, func(s *scenario.Scenario, kind scenario.Kind) { test(s, kind, c) })
		})
	}
}

// simulate runs one scenario, on the realistic simulator and beside other tests.
func simulate(t *testing.T, test func(*scenario.Scenario)) {
	t.Parallel()
	scenario.Test(t, realistic, test)
}

func capacity(n int) string { return fmt.Sprint("capacity: ", n) }

// weights returns the lines for a pool of light m5.large instances and one of heavy m5.xlarge ones.
func weights(light, heavy int) string {
	return fmt.Sprintf("instance_types: []\npools: [{instance_types: [m5.large], weight: %d}, {instance_types: [m5.xlarge], weight: %d}]", light, heavy)
}

func startShortage(s *scenario.Scenario) { s.Sim.SetCapacity(ec2sim.Capacity{Available: false}) }

func endShortage(s *scenario.Scenario) { s.Sim.SetCapacity(ec2sim.Capacity{Available: true}) }

// offerOnly leaves Spot capacity for one instance type.
func offerOnly(s *scenario.Scenario, instanceType string) {
	startShortage(s)
	s.Sim.SetCapacity(ec2sim.Capacity{Available: true, InstanceType: instanceType})
}

// denial is how AWS refuses an action that the IAM policy lacks.
func denial(action string) ec2sim.Fault {
	code := "UnauthorizedOperation"
	if strings.Contains(action, "TargetGroup") {
		code = "AccessDenied"
	}
	return ec2sim.Fault{Action: action, Code: code, Message: "You are not authorized to perform this operation.", Status: http.StatusForbidden}
}

// stall keeps the daemon's calls of an action from EC2 until it gives them up.
// It runs cause, and returns the first such call as soon as it is made.
func stall(s *scenario.Scenario, action string, cause func()) *simtest.Call {
	s.T.Helper()
	first := make(chan *simtest.Call, 1)
	s.Link.InterceptAction(action, func(call *simtest.Call) (*http.Response, error) {
		select {
		case first <- call:
		default:
		}
		return call.Hang()
	})
	cause()
	return receive(s, action, first)
}

func receive[T any](s *scenario.Scenario, what string, from <-chan T) T {
	s.T.Helper()
	var value T
	select {
	case value = <-from:
	case <-time.After(time.Hour):
		s.T.Fatalf("waited in vain for %s", what)
	}
	return value
}

// liveFrom returns the pending and running instances of an image.
func liveFrom(s *scenario.Scenario, image string) []ec2sim.Instance {
	return s.Instances(func(i ec2sim.Instance) bool { return i.Live() && i.Image == image })
}

func isReady(i ec2sim.Instance) bool { return i.Live() && !i.ReadyAt.IsZero() }

func isOnDemand(i ec2sim.Instance) bool { return i.Lifecycle == ec2sim.OnDemand }

// ended returns the instances that have begun to terminate, for whatever cause.
func ended(s *scenario.Scenario) []ec2sim.Instance {
	return s.Instances(func(i ec2sim.Instance) bool { return !i.EndedAt.IsZero() })
}

// requested is the capacity that EC2 is keeping up.
func requested(s *scenario.Scenario) (total int) {
	world := s.Sim.World()
	for _, fleet := range world.Fleets {
		if fleet.Live {
			total += fleet.Target
		}
	}
	for _, request := range world.SpotRequests {
		if request.Live {
			total++
		}
	}
	return total
}

func wantNoneEnded(s *scenario.Scenario) {
	s.T.Helper()
	if all := ended(s); len(all) > 0 {
		s.T.Fatalf("%s was ended by %s; %d ended in all", all[0].ID, all[0].EndedBy, len(all))
	}
}

// wantFloor stops the test if ready capacity has been below a floor since some time.
func wantFloor(s *scenario.Scenario, since time.Time, floor int) {
	s.T.Helper()
	if lowest := s.Sim.World().CapacityRange(since, time.Now(), nil).LowestReady; lowest < float64(floor) {
		s.T.Fatalf("ready capacity fell to %v, want no less than %d", lowest, floor)
	}
}

func wantBetween(s *scenario.Scenario, what string, got, least, most time.Duration) {
	s.T.Helper()
	if got < least || got > most {
		s.T.Fatalf("%s after %v, want from %v to %v", what, got, least, most)
	}
}

func wantPhase(s *scenario.Scenario, phase spotdv1.Status_Phase) {
	s.T.Helper()
	if status := s.Status(); status.Phase != phase {
		s.T.Fatalf("the phase is %v with %v, want %v", status.Phase, status.Conditions, phase)
	}
}

func wantNoCondition(s *scenario.Scenario, reason spotdv1.Reason) {
	s.T.Helper()
	for _, c := range s.Status().Conditions {
		if c.Reason == reason {
			s.T.Errorf("the status has the condition %v", c)
		}
	}
}

// member returns what spotd lists of an instance, or nil.
func member(s *scenario.Scenario, id string) *spotdv1.Instance {
	s.T.Helper()
	for _, m := range s.Members() {
		if m.Id == id {
			return m
		}
	}
	return nil
}

// lastEvent returns the latest event of a type about an instance, and stops the test if there is none.
func lastEvent(s *scenario.Scenario, eventType spotdv1.EventType, id string) *spotdv1.Event {
	s.T.Helper()
	for _, event := range slices.Backward(s.Events(eventType)) {
		if event.GetInstance().GetId() == id {
			return event
		}
	}
	s.T.Fatalf("there is no %v for %s", eventType, id)
	return nil
}

// adopt takes over EC2 objects as they are, and returns the request that did it.
func adopt(s *scenario.Scenario, ids ...string) *spotdv1.SpotRequest {
	s.T.Helper()
	found := scenario.Must(s.API().Inspect(s.T.Context(), &spotdv1.InspectRequest{Ids: ids}))(s.T)
	request := &spotdv1.SpotRequest{Name: s.Name, Adopt: ids, Spec: found.Spec}
	s.ReachAll(request)
	return request
}
