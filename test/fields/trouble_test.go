package fields

import (
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// Faults in which EC2's errors, silences and odd replies are misread.

func TestARestartFindsWhatAnUnansweredCreateMade(t *testing.T) {
	tell(t, allKinds, func(s *story) {
		s.Sim.AddFault(ec2sim.Fault{Action: s.createAction(), LoseReply: true})
		s.submit(nil)
		s.Pass(time.Millisecond)
		s.Stop()
		made := s.now().groupIDs()
		equal(s, "groups before the restart", len(made), 1)
		s.Sim.ClearFaults()
		s.Start()
		now := s.await(spotdv1.Status_Ready)
		equal(s, "groups", now.groupIDs(), made)
		equal(s, "launches", len(now.everLaunched), 1)
	})
}

var withFallback = settings{"fallback.max_capacity": "1", "fallback.after": "30s"}

func TestTheOnDemandAttemptHasATokenOfItsOwn(t *testing.T) {
	tell(t, only(ec2Fleet), func(s *story) {
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.submit(withFallback)
		s.Pass(5 * time.Minute)
		equal(s, "running", each(s.now().instances, func(i instance) ec2sim.Lifecycle { return i.Lifecycle }), []ec2sim.Lifecycle{ec2sim.OnDemand})
		equal(s, "distinct tokens", len(slices.Compact(sent(s.creates(), "ClientToken"))), 2)
	})
}

func TestANewRequestThatIsNotFoundYetIsNotMadeAgain(t *testing.T) {
	tell(t, only(spotInstance), func(s *story) {
		s.Sim.AddFault(ec2sim.Fault{Action: "DescribeSpotInstanceRequests", Code: "InvalidSpotInstanceRequestID.NotFound", Count: 3})
		s.run(nil)
		equal(s, "failed reads", s.Sim.FaultCounts()[ec2sim.FaultInjected], 3)
		equal(s, "creates", len(s.creates()), 1)
	})
}

func TestStaleReadsAndShortPagesMakeNothingSeemGone(t *testing.T) {
	tellIn(t, ec2sim.Options{Profile: ec2sim.Hostile, Seed: 1, Speed: 50}, allKinds, func(s *story) {
		s.run(settings{"capacity": "3"})
		fired := func(kind ec2sim.FaultKind) bool { return s.Sim.FaultCounts()[kind] >= 3 }
		for !fired(ec2sim.FaultStaleRead) || !fired(ec2sim.FaultShortPage) {
			s.Pass(scenario.PollInterval)
			equal(s, "members", len(s.Members()), 3)
		}
		equal(s, "launches", len(s.now().everLaunched), 3)
		equal(s, "running", len(s.now().instances), 3)
		equal(s, "reported as ended", len(s.Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED)), 0)
	})
}

// away stops spotd for a while.
func (s *story) away(d time.Duration, meanwhile func()) {
	s.Stop()
	meanwhile()
	s.Pass(d)
	s.Start()
}

const week = 7 * 24 * time.Hour

func TestDeleteGoesOnToTheInstanceWhenItsRequestIsNotFound(t *testing.T) {
	tell(t, only(spotInstance), func(s *story) {
		id := s.run(nil).requests[0].ID
		s.away(week, func() {
			s.Outsider.Call("CancelSpotInstanceRequests", map[string]string{"SpotInstanceRequestId.1": id})
			s.Sim.AddFault(ec2sim.Fault{Action: "CancelSpotInstanceRequests", Code: "InvalidSpotInstanceRequestID.NotFound"})
		})
		equal(s, "running before", len(s.now().instances), 1)
		equal(s, "running after", s.delete(false).instanceIDs(), nil)
	})
}

func TestAPurgedInstanceBreaksNeitherGetNorPlanNorDelete(t *testing.T) {
	tell(t, allKinds, func(s *story) {
		spec := settings{"lifetime": "one-time"}
		s.run(spec)
		s.away(week, func() { interruptAll(s.Scenario) })
		s.await(spotdv1.Status_Finished)
		equal(s, "ready capacity", s.Status().GetReadyCapacity(), 0)
		equal(s, "changes", paths(s.plan(spec)), nil)
		now := s.delete(false)
		equal(s, "groups", now.groupIDs(), nil)
		equal(s, "launches", len(now.everLaunched), 1)
	})
}

func TestAPriceThatIsTooLowHoldsAndStaysTracked(t *testing.T) {
	tell(t, allKinds, func(s *story) {
		s.submit(settings{"max_price": "0.002"})
		held := s.await(spotdv1.Status_Holding)
		s.Pass(20 * time.Minute)
		s.wantCondition(spotdv1.Reason_REASON_PRICE_TOO_LOW, "0.002")
		equal(s, "tracked", each(s.Status().GetGroups(), (*spotdv1.Group).GetId), held.groupIDs())
		equal(s, "creates", len(s.creates()), 1)
	})
}

func TestAShortageThatEC2CallsInvalidConfigurationOnlyHolds(t *testing.T) {
	tellIn(t, ec2sim.Options{Quirks: &ec2sim.Quirks{ShortageLooksInvalid: true}}, fleetKinds, func(s *story) {
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.submit(nil)
		held := s.await(spotdv1.Status_Holding)
		s.wantCondition(spotdv1.Reason_REASON_NO_CAPACITY)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		now := s.await(spotdv1.Status_Ready)
		equal(s, "fleets", now.groupIDs(), held.groupIDs())
		equal(s, "running", len(now.instances), 1)
	})
}

func TestAnInstanceThatItsUserStoppedIsNotReplaced(t *testing.T) {
	tell(t, only(spotInstance), func(s *story) {
		before := s.run(settings{"interruption_behavior": "stop"})
		id := map[string]string{"InstanceId.1": before.instances[0].ID}
		s.Outsider.Call("StopInstances", id)
		s.wantNoWrites(func() { s.Pass(20 * time.Minute) })
		s.wantCondition(spotdv1.Reason_REASON_STOPPED_BY_USER)
		s.Outsider.Call("StartInstances", id)
		equal(s, "running", s.await(spotdv1.Status_Ready).instanceIDs(), before.instanceIDs())
	})
}

func TestInstancesThatDieAtBootShowWhyAndAreRelaunchedEverMoreSlowly(t *testing.T) {
	tellIn(t, ec2sim.Options{Profile: ec2sim.Realistic}, only(spotInstance), func(s *story) {
		s.submit(settings{"launch.image": ec2sim.DyingImage})
		s.await(spotdv1.Status_Holding)
		s.wantCondition(spotdv1.Reason_REASON_BOOT_FAILURE, "Client.")
		s.Pass(5 * time.Minute)
		// Left alone, EC2 would launch one every quarter of a minute.
		if n := len(s.now().everLaunched); n < 2 || n > 10 {
			s.T.Errorf("%d instances were launched in five minutes", n)
		}
	})
}

func TestAProfileThatIsNotVisibleYetIsTriedAgain(t *testing.T) {
	tell(t, only(spotInstance), func(s *story) {
		s.Sim.AddFault(ec2sim.Fault{
			Action: s.createAction(), Count: 2, Code: "InvalidParameterValue",
			Message: "Value (demo) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name",
		})
		start := time.Now()
		equal(s, "launches", len(s.run(settings{"launch.instance_profile": "demo"}).everLaunched), 1)
		equal(s, "creates", len(s.creates()), 3)
		equal(s, "within a minute", time.Since(start) < time.Minute, true)
	})
}

// holdAtOnce applies against a fault, and returns the creates of the first minute.
func (s *story) holdAtOnce(code, message string) int {
	s.T.Helper()
	s.Sim.AddFault(ec2sim.Fault{Action: s.createAction(), Code: code, Message: message})
	s.submit(nil)
	s.Pass(time.Second)
	equal(s, "phase", s.Status().GetPhase(), spotdv1.Status_Holding)
	s.Pass(58 * time.Second)
	return len(s.creates())
}

func TestARefusedConfigurationFailsAtOnceAfterOneCall(t *testing.T) {
	tell(t, only(spotFleet), func(s *story) {
		equal(s, "creates", s.holdAtOnce("InvalidSpotFleetRequestConfig", "The weights do not add up."), 1)
		s.wantCondition(spotdv1.Reason_REASON_REFUSED, "InvalidSpotFleetRequestConfig", "The weights do not add up.")
		equal(s, "waiting helps", s.Status().GetConditions()[0].GetWaitingHelps(), false)
	})
}

func TestAMissingServiceLinkedRoleIsNamedAndNotHammered(t *testing.T) {
	tell(t, only(spotInstance), func(s *story) {
		const message = "The provided credentials do not have permission to create the service-linked role for EC2 Spot Instances."
		if n := s.holdAtOnce("AuthFailure.ServiceLinkedRoleCreationNotPermitted", message); n > 2 {
			s.T.Errorf("%d creates in a minute", n)
		}
		s.wantCondition(spotdv1.Reason_REASON_PERMISSION, "AWSServiceRoleForEC2Spot")
	})
}

func TestThrottlingBacksOffAndSetsOffNoFallback(t *testing.T) {
	tell(t, only(ec2Fleet), func(s *story) {
		s.Sim.AddFault(ec2sim.Fault{Action: "CreateFleet", Code: "RequestLimitExceeded"})
		s.submit(withFallback)
		s.Pass(time.Minute)
		first := len(s.creates())
		s.Pass(time.Minute)
		if second := len(s.creates()) - first; second == 0 || second >= first || second > 30 {
			s.T.Errorf("%d creates in the first minute, and %d in the second", first, second)
		}
		s.Sim.ClearFaults()
		s.Await("an instance", func(status *spotdv1.Status) bool { return status.ReadyCapacity == 1 })
		equal(s, "capacity types", slices.Compact(sent(s.creates(), "DefaultTargetCapacityType")), []string{"spot"})
		equal(s, "launches", len(s.now().everLaunched), 1)
	})
}

func TestFactsThatOnlyTheInstanceHasAreStatusAndNotDrift(t *testing.T) {
	tell(t, allKinds, func(s *story) {
		spec := settings{"launch.security_groups": group2, "launch.public_ip": "true"}
		i, member := s.run(spec).instances[0], s.Members()[0]
		equal(s, "facts",
			[]string{member.GetZone(), member.GetSubnet(), member.GetPrivateIp(), member.GetPublicIp()},
			[]string{i.Zone, i.Subnet, i.PrivateIP, i.PublicIP})
		s.wantNoChange(spec)
	})
}
