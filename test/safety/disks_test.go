package safety

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A disk that was meant to last is lost only with consent for that very instance.

func discardingDisks() *spotdv1.ApplyRequest { return &spotdv1.ApplyRequest{DiscardDisks: true} }

func TestAScaleInCancelsTheEmptyRequestAndKeepsTheStoppedInstance(t *testing.T) {
	forCases(t, []scenario.Kind{scenario.SpotInstance}, map[string]int{"of three": 2, "of six": 5}, func(s *scenario.Scenario, kind scenario.Kind, size int) {
		s.Reach(kind.Lines(), lasting, capacity(size))
		instances := scenario.IDs(s.Live())
		startShortage(s)
		s.Scale(int32(size + 1))
		s.AwaitCause(spotdv1.Reason_REASON_NO_CAPACITY)
		s.Check(s.Sim.Interrupt(instances[0], warning))
		s.Eventually("the stop", func() bool { return member(s, instances[0]).GetState() == "stopped" })

		impact := s.Apply(kind.Lines(), lasting, capacity(size)).Impact
		s.Pass(settling)
		wantNoneEnded(s)
		expect.Equal(s.T, "live requests", requested(s), size)
		expect.Equal(s.T, "instances that the plan ends", plannedEnds(impact), 0)

		endShortage(s)
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(s.T, "running", scenario.IDs(s.Live()), instances)
	})
}

func TestAScaleThatEndedNothingDoesNotEndAnInstanceThatStopsSoonAfter(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), lasting, "pools: [{weight: 4}]", capacity(8))
		s.Scale(7)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Reclaim(s.Live()[0])
		s.Pass(settling)
		wantNoneEnded(s)
		expect.Equal(s.T, "launches, with the replacement", len(s.Launched()), 3)
	})
}

func TestAnOvershootByAHeavyInstanceEndsNoLastingInstance(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		offerOnly(s, "m5.large")
		s.Reach(kind.Lines(), lasting, weights(2, 4), capacity(4))
		s.Scale(3)
		s.AwaitPhase(spotdv1.Status_Ready)
		offerOnly(s, "m5.xlarge")
		s.Scale(5)
		s.Pass(settling)
		wantNoneEnded(s)
		expect.Equal(s.T, "running", len(s.Live()), 3)
		wantPhase(s, spotdv1.Status_Ready)
	})
}

// wantRefusedOrHarmless applies a lasting request that has a risky field. If
// that is accepted, the disks must survive what provoke makes EC2 do.
func wantRefusedOrHarmless(s *scenario.Scenario, field string, provoke func(ec2sim.Instance), lines ...string) {
	s.T.Helper()
	if err := s.TryApply(nil, s.Request(append(lines, lasting)...)); err != nil {
		s.WantRefusal(err, spotdv1.ErrorReason_ERROR_REASON_INVALID, field, "interruption_behavior")
		expect.Equal(s.T, "requested capacity", requested(s), 0)
		return
	}
	s.Pass(time.Minute)
	provoke(s.Live()[0])
	s.Pass(settling)
	wantNoneEnded(s)
}

func TestExpiryCannotEndAStoppedInstance(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		stop := func(i ec2sim.Instance) {
			startShortage(s)
			s.Reclaim(i)
		}
		wantRefusedOrHarmless(s, "valid_until", stop, kind.Lines(), scenario.ValidFor(5*time.Minute))
	})
}

func TestRebalancingCannotEndALastingInstance(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		advise := func(i ec2sim.Instance) { s.Check(s.Sim.Rebalance(i.ID)) }
		wantRefusedOrHarmless(s, "capacity_rebalance", advise, kind.Lines("capacity_rebalance: true"))
	})
}

func TestHealthReplacementCannotEndALastingInstance(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		wantRefusedOrHarmless(s, "replace_unhealthy", func(ec2sim.Instance) {}, kind.Lines("replace_unhealthy: true"), scenario.Image(ec2sim.UnhealthyImage))
	})
}

func TestARequestThatAlreadyHasARiskRunsOnAndNamesIt(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		s.Outsider.Call("RequestSpotInstances", map[string]string{
			"Type": "persistent", "InstanceInterruptionBehavior": "stop", "ValidUntil": "2001-01-01T00:00:00Z",
			"LaunchSpecification.ImageId": oldImage, "LaunchSpecification.InstanceType": "m5.large", "LaunchSpecification.SubnetId": simtest.SubnetA,
		})
		s.Pass(time.Minute)
		request := adopt(s, s.Live()[0].GroupID)
		s.Restart()
		expect.Equal(s.T, "a second apply", s.ApplyAll(request)[0].Plan.Action, spotdv1.Action_ACTION_NONE)
		s.Pass(settling)
		wantNoneEnded(s)
		wantPhase(s, spotdv1.Status_Ready)

		c := s.WantCondition(spotdv1.Reason_REASON_DISKS_AT_RISK, "valid_until")
		if c.Blocking || c.Fix == "" {
			s.T.Errorf("want a way out, and nothing blocked: %v", c)
		}
	})
}

func TestADeleteCannotLeaveALastingInstanceWithoutItsRequest(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), lasting)
		_, err := s.API().DeleteSpotRequest(s.T.Context(), &spotdv1.DeleteSpotRequestRequest{Name: s.Name, KeepInstances: true})
		s.Pass(time.Minute)
		s.Reclaim(s.Live()...)
		s.Pass(time.Minute)
		wantNoneEnded(s)
		s.WantWords("the refusal", fmt.Sprint(err), "release")
	})
}

// twoBoxes runs two lasting requests from an alias, and then moves the alias.
func twoBoxes(s *scenario.Scenario, kind scenario.Kind) (first, second *spotdv1.SpotRequest) {
	lines := []string{kind.Lines(), lasting, scenario.Image(s.Outsider.PublishImage(oldImage))}
	first, second = s.Of("first").Request(lines...), s.Of("second").Request(lines...)
	s.ReachAll(first)
	s.ReachAll(second)
	s.Outsider.PublishImage(newImage)
	return first, second
}

func withKey(spec *spotdv1.Spec) { spec.Launch.KeyName = new("demo") }

func TestConsentForOneRequestDoesNotMoveAnothersImage(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		first, second := twoBoxes(s, kind)
		edited := s.Live()[0].ID
		s.Check(s.TryApply(discardingDisks(), scenario.Edited(first, withKey), second))
		s.Pass(settling)
		expect.Equal(s.T, "ended instances", scenario.IDs(ended(s)), []string{edited})
	})
}

func TestAMovedAliasDoesNotStandInTheWayOfATagEdit(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		first, second := twoBoxes(s, kind)
		s.ReachAll(scenario.Edited(first, func(spec *spotdv1.Spec) { spec.Tags = map[string]string{"team": "ci"} }), second)
		s.Pass(time.Minute)
		wantNoneEnded(s)
		expect.Equal(s.T, "the tag", s.Live()[0].Tags["team"], "ci")
	})
}

func TestEachOfSeveralRequestsThatWouldLoseDisksMustBeNamed(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		first, second := twoBoxes(s, scenario.SpotInstance)
		boxes, both := scenario.IDs(s.Live()), []*spotdv1.SpotRequest{scenario.Edited(first, withKey), scenario.Edited(second, withKey)}
		for _, consent := range []*spotdv1.ApplyRequest{discardingDisks(), {DiscardDisksOf: []string{"first"}}} {
			err := s.TryApply(consent, both...)
			s.Pass(time.Minute)
			wantNoneEnded(s)
			s.WantRefusal(err, spotdv1.ErrorReason_ERROR_REASON_DISKS_AT_RISK, "second")
		}
		s.Check(s.TryApply(&spotdv1.ApplyRequest{DiscardDisksOf: []string{"first", "second"}}, both...))
		s.Pass(time.Minute)
		expect.Equal(s.T, "ended instances", scenario.IDs(ended(s)), boxes)
	})
}

func TestConsentCoversOnlyTheInstancesThatThePlanShowed(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), lasting)
		shown, request := s.Live()[0], s.Request(kind.Lines(), lasting, scenario.Image(newImage))
		s.Pause()
		impact := s.PlanAll(request).Plans[0].Impact
		s.Check(s.TryApply(discardingDisks(), request))
		s.Reclaim(shown)
		s.Pass(2 * time.Minute)
		unshown := s.Live()[0].ID
		s.Resume()
		s.Restart()
		s.Pass(settling)

		if i := s.Instance(unshown); !i.Live() {
			s.T.Fatalf("%s was launched after the plan, and was ended by %s", i.ID, i.EndedBy)
		}
		expect.Equal(s.T, "the plan's instances", impact.DiscardedInstances, []string{shown.ID})
		expect.Equal(s.T, "whether the risk blocks", s.WantCondition(spotdv1.Reason_REASON_DISKS_AT_RISK).Blocking, true)

		s.Check(s.TryApply(discardingDisks(), request))
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(1, newImage)
	})
}

func TestConsentCoversNoInstanceThatIsLaunchedJustAfterIt(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Apply(kind.Lines(), lasting)
		s.Pass(500 * time.Millisecond)
		s.Check(s.TryApply(discardingDisks(), s.Request(kind.Lines(), lasting, scenario.Image(newImage))))
		s.Pass(settling)
		wantNoneEnded(s)
		s.WantRefusal(s.TryApply(nil, s.Request(kind.Lines(), lasting, scenario.Image(newImage), capacity(0))), spotdv1.ErrorReason_ERROR_REASON_DISKS_AT_RISK)
	})
}

func TestALateWarningOfTheLastRunDoesNotDrainTheNext(t *testing.T) {
	t.Parallel()
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), lasting)
		s.Kill()
		s.Link.InterceptAction("ReceiveMessage", func(call *simtest.Call) (*http.Response, error) {
			time.Sleep(10 * time.Second)
			return call.Send()
		})
		// With no other capacity, a fleet too starts the same instance again.
		id := s.Live()[0].ID
		startShortage(s)
		s.Check(s.Sim.Interrupt(id, 0))
		s.Pass(10 * time.Second)
		endShortage(s)
		s.Pass(10 * time.Second)
		s.Start()
		s.Pass(time.Minute)
		s.Link.Restore()
		s.Pass(time.Minute)
		expect.Equal(s.T, "runs", len(s.Instance(id).Runs), 2)
		wantPhase(s, spotdv1.Status_Ready)
	})
}

func TestVolumesThatOutliveTheirInstancesAreTaggedAndNamed(t *testing.T) {
	volumes := map[string]string{
		"root": "root_volume: {delete_on_termination: false}",
		"data": "volumes: [{device: /dev/xvdb, size_gib: 100, delete_on_termination: false}]",
	}
	forCases(t, scenario.AllKinds, volumes, func(s *scenario.Scenario, kind scenario.Kind, volume string) {
		keptOf := func(i ec2sim.Instance) ec2sim.Volume {
			return i.Volumes[slices.IndexFunc(i.Volumes, func(v ec2sim.Volume) bool { return !v.DeleteOnTermination })]
		}
		wantAllNamed := func(count int) {
			s.T.Helper()
			var kept, strays []string
			for _, i := range ended(s) {
				v := keptOf(i)
				kept = append(kept, v.ID)
				expect.Equal(s.T, "the tags of "+v.ID, []string{v.Tags["spotd:owner"], v.Tags["spotd:request"]}, []string{s.StoreID(), s.Name})
				event := lastEvent(s, spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED, i.ID)
				s.WantWords("the event", event.Message, v.ID)
				expect.Equal(s.T, "the event's volumes", event.GetInstance().KeptVolumes, []string{v.ID})
			}
			for _, stray := range s.Strays() {
				strays = append(strays, stray.Id)
			}
			expect.Equal(s.T, "kept volumes", len(kept), count)
			expect.Equal(s.T, "strays", strays, slices.Sorted(slices.Values(kept)))
		}

		s.Reach(kind.Lines(), capacity(2), scenario.Image(oldImage, volume))
		s.Reclaim(s.Live()[0])
		s.Pass(2 * scenario.PollInterval)
		impact := s.Apply(kind.Lines(), capacity(2), scenario.Image(newImage, volume)).Impact
		s.Pass(2 * scenario.PollInterval)
		wantAllNamed(3)
		expect.Equal(s.T, "kept volumes in the plan", impact.KeptVolumes, 2)
		for _, i := range s.Live() {
			expect.Equal(s.T, "the volumes of "+i.ID, member(s, i.ID).GetKeptVolumes(), []string{keptOf(i).ID})
		}

		s.Delete()
		s.Pass(time.Minute)
		wantAllNamed(5)
	})
}

func TestARepeatedApplyDoesNotPassItsConsentToAnotherRequest(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		first, second := twoBoxes(s, scenario.EC2Fleet)
		first, second = scenario.Edited(first, withKey), scenario.Edited(second, withKey)
		// The second box comes to have an instance that waits for consent.
		s.Of("second").Pause()
		s.Check(s.TryApply(discardingDisks(), second))
		s.Reclaim(s.Live(s.Of("second").Groups()...)...)
		s.Pass(2 * time.Minute)
		waiting := s.Live(s.Of("second").Groups()...)[0].ID
		s.Of("second").Resume()
		s.Pass(settling)
		s.Of("second").WantCondition(spotdv1.Reason_REASON_DISKS_AT_RISK, waiting)

		for range 2 {
			s.Check(s.TryApply(discardingDisks(), first, second))
			s.Pass(settling)
			expect.Equal(s.T, "whether it runs", s.Instance(waiting).Live(), true)
		}
		s.Check(s.TryApply(&spotdv1.ApplyRequest{DiscardDisksOf: []string{"second"}}, first, second))
		s.Eventually("its end", func() bool { return !s.Instance(waiting).Live() })
	})
}

func TestConsentForAScaleInDoesNotCoverARollback(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		const soon = "rollout: {deadline: 2m}"
		s.Reach(kind.Lines(), lasting, soon)
		s.Check(s.TryApply(discardingDisks(), s.Request(kind.Lines(), lasting, soon, capacity(0))))
		s.AwaitPhase(spotdv1.Status_Ready)
		failing := func(n int) *spotdv1.SpotRequest {
			return s.Request(kind.Lines(), lasting, soon, capacity(n), scenario.Image(ec2sim.UnhealthyImage))
		}
		s.ApplyAll(failing(3))
		s.Pass(settling)
		s.WantCondition(spotdv1.Reason_REASON_DISKS_AT_RISK, "is not rolled back")

		s.Check(s.TryApply(discardingDisks(), failing(2)))
		s.Pass(settling)
		expect.Equal(s.T, "the instances that stay", len(liveFrom(s, ec2sim.UnhealthyImage)), 2)

		scenario.Must(s.API().UndoRollout(s.T.Context(), &spotdv1.UndoRolloutRequest{Name: s.Name, DiscardDisks: true}))(s.T)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(2, oldImage)
	})
}

func TestARollbackKeepsALastingInstanceThatWasCalledReady(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		const bySignal = "rollout: {ready: signal, deadline: 2m}"
		s.Apply(kind.Lines(), lasting, bySignal)
		s.Confirm(spotdv1.Hook_HOOK_READY, s.AwaitHook(spotdv1.Hook_HOOK_READY)...)
		s.Pass(time.Minute)
		s.Check(s.TryApply(discardingDisks(), s.Request(kind.Lines(), lasting, bySignal, scenario.Image(ec2sim.UnhealthyImage))))
		canary := s.AwaitHook(spotdv1.Hook_HOOK_READY)
		s.Confirm(spotdv1.Hook_HOOK_READY, canary...)
		s.Pass(settling)
		lastEvent(s, spotdv1.EventType_EVENT_TYPE_INSTANCE_READY, canary[0])
		wantNoneEnded(s)
		s.WantCondition(spotdv1.Reason_REASON_DISKS_AT_RISK, canary[0])
	})
}

func TestADeleteCannotKeepLastingInstancesThatAreStillBeingCreated(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		kind := scenario.SpotInstance
		stall(s, "RequestSpotInstances", func() { s.Apply(kind.Lines(), lasting) })
		s.Check(s.TryApply(discardingDisks(), s.Request(kind.Lines())))
		_, err := s.API().DeleteSpotRequest(s.T.Context(), &spotdv1.DeleteSpotRequestRequest{Name: s.Name, KeepInstances: true})
		s.WantRefusal(err, spotdv1.ErrorReason_ERROR_REASON_WRONG_STATE, "release")
	})
}

func TestConsentLapsesWhenARemovedPoolIsPutBack(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		both := []string{kind.Lines(), lasting, capacity(4), "instance_types: [m5.large, c5.large]"}
		offerOnly(s, "m5.large")
		s.Reach(both...)
		endShortage(s)
		s.Check(s.TryApply(discardingDisks(), s.Request(kind.Lines(), lasting, capacity(4), "instance_types: [c5.large]")))
		s.Eventually("a replacement", func() bool { return len(s.Live()) > 4 })
		s.Apply(both...)
		s.Pass(settling)
		wantNoneEnded(s)
	})
}

func TestConsentLapsesWhenAnImageIsPutBackDuringADrain(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		lines := []string{kind.Lines(), lasting, "drain: {timeout: 1m}"}
		s.Reach(lines...)
		s.Check(s.TryApply(discardingDisks(), s.Request(append(lines, scenario.Image(newImage))...)))
		original := s.AwaitHook(spotdv1.Hook_HOOK_DRAIN)[0]
		expect.Equal(s.T, "whether the plan names it", slices.Contains(s.Plan(lines...).Impact.DiscardedInstances, original), true)
	})
}

func TestConsentLapsesWhenAScaleInIsUndoneDuringItsDrain(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		sized := func(n int) []string { return []string{kind.Lines(), lasting, capacity(n), "drain: {timeout: 1m}"} }
		s.Reach(sized(4)...)
		s.Check(s.TryApply(discardingDisks(), s.Request(sized(1)...)))
		s.AwaitHook(spotdv1.Hook_HOOK_DRAIN)
		expect.Equal(s.T, "the capacity that the plan adds", s.Apply(sized(3)...).Impact.AddedCapacity, 2)
		s.Pass(settling)
		expect.Equal(s.T, "the instances that ended", len(ended(s)), 1)
		s.WantCondition(spotdv1.Reason_REASON_DISKS_AT_RISK, "and 1 more")
	})
}

func TestAReleaseAsksForNoConsent(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), lasting)
		s.Release()
		for _, event := range s.Events(spotdv1.EventType_EVENT_TYPE_STATUS) {
			expect.Equal(s.T, "the conditions of "+event.Message, len(event.GetStatus().GetConditions()), 0)
		}
		wantNoneEnded(s)
	})
}
