package machines

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const officeHours = `capacity: 0
scaling: {max: 1, schedule: [{days: mon-fri, from: "08:00", to: "19:00", capacity: 1}]}`

func boxLaunch(size int, groups ...string) string {
	return scenario.Image(simtest.Image, fmt.Sprintf("root_volume: {size_gib: %d, type: gp3}", size), "security_groups: ["+strings.Join(groups, ", ")+"]")
}

// passUntil goes on to a time of the first week. Virtual time starts on a Saturday.
func passUntil(s *scenario.Scenario, day time.Weekday, hour, minute int) {
	s.Pass(time.Until(time.Date(2000, 1, 2+int(day), hour, minute, 0, 0, time.UTC)))
}

func TestADevBoxLivesAWeekOnOneInstanceAndOneVolume(t *testing.T) {
	opts := scenario.Realistic
	opts.PollInterval = 5 * time.Minute
	scenario.Test(t, opts, func(s *scenario.Scenario) {
		s.Apply(devBox, officeHours, boxLaunch(100, group))
		s.AwaitPhase(spotdv1.Status_Stopped)
		passUntil(s, time.Monday, 7, 30)
		expect.Equal(t, "launches over the weekend", len(s.Launched()), 0)

		passUntil(s, time.Monday, 8, 5)
		box := only(s, s.Live())
		volume := box.Volumes[0].ID
		night := func(day time.Weekday) {
			t.Helper()
			passUntil(s, day, 18, 55)
			wantState(s, box.ID, ec2sim.Running)
			passUntil(s, day, 19, 15)
			wantState(s, box.ID, ec2sim.Stopped)
			expect.Equal(t, "phase at night", s.Status().Phase, spotdv1.Status_Stopped)
		}
		morning := func(day time.Weekday) {
			t.Helper()
			passUntil(s, day, 7, 30)
			wantState(s, box.ID, ec2sim.Stopped)
			passUntil(s, day, 8, 3)
			expect.Equal(t, "phase in the morning", s.Status().Phase, spotdv1.Status_Ready)
		}
		night(time.Monday)

		morning(time.Tuesday)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.Check(s.Sim.Interrupt(box.ID, 2*time.Minute))
		starts := len(s.Calls("StartInstances"))
		passUntil(s, time.Tuesday, 11, 0)
		wantState(s, box.ID, ec2sim.Stopped)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "calls to start what EC2 stopped", len(s.Calls("StartInstances")), starts)
		night(time.Tuesday)

		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		passUntil(s, time.Wednesday, 9, 30)
		wantState(s, box.ID, ec2sim.Stopped)
		expect.Equal(t, "waiting helps", s.WantCondition(spotdv1.Reason_REASON_NO_CAPACITY).WaitingHelps, true)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.Pass(3 * time.Minute)
		wantState(s, box.ID, ec2sim.Running)
		night(time.Wednesday)

		morning(time.Thursday)
		plan := s.Apply(devBox, officeHours, boxLaunch(250, group))
		expect.Equal(t, "effect", plan.Changes[0].Effect, spotdv1.Effect_EFFECT_MODIFY)
		s.WantWords("the notes", strings.Join(plan.Notes, "\n"), "file system", "launches from one again")
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "size", s.Instance(box.ID).Volumes[0].SizeGiB, 250)
		night(time.Thursday)

		s.Apply(devBox, officeHours, boxLaunch(250, group, otherGroup))
		s.AwaitPhase(spotdv1.Status_Stopped)
		morning(time.Friday)
		night(time.Friday)
		passUntil(s, time.Saturday, 12, 0)

		box = only(s, s.Launched())
		wantState(s, box.ID, ec2sim.Stopped)
		expect.Equal(t, "runs", len(box.Runs), 6)
		expect.Equal(t, "groups", strings.Join(box.SecurityGroups, " "), group+" "+otherGroup)
		expect.Equal(t, "volumes", len(s.Sim.World().Volumes), 1)
		expect.Equal(t, "volume", box.Volumes[0].ID, volume)
		expect.Equal(t, "modifications", len(s.Calls("ModifyVolume")), 1)
		expect.Equal(t, "cancels and terminations", len(s.Calls("CancelSpotInstanceRequests", "TerminateInstances")), 0)
		expect.Equal(t, "interruptions", len(s.Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED)), 1)
	})
}

func TestAStateThatIsLeftOutStaysAsItIs(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox, "capacity: 2")
		expect.Equal(t, "planned stops", s.Plan(devBox, "capacity: 2", "state: stopped").Impact.StoppedInstances, 2)
		setState(s, stopped)
		expect.Equal(t, "stopped capacity", s.AwaitPhase(spotdv1.Status_Stopped).StoppedCapacity, 2)
		expect.Equal(t, "action", s.Apply(devBox, "capacity: 2").Action, spotdv1.Action_ACTION_NONE)
		s.Restart()
		writes := s.WatchWrites()
		s.Pass(time.Hour)
		expect.Equal(t, "writes while stopped", len(writes()), 0)
		expect.Equal(t, "planned starts", s.Plan(devBox, "capacity: 2", "state: running").Impact.StartedInstances, 2)
		s.Reach(devBox, "capacity: 2", "state: running")
		expect.Equal(t, "launches", len(s.Launched()), 2)
	})
}

func TestAStopOfAPausedRequestLosesNoDisksAndWaitsForTheResume(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox, "capacity: 2")
		s.Pause()
		impact := s.Apply(devBox, "capacity: 2", "state: stopped").Impact
		expect.Equal(t, "planned stops and removals", []int32{impact.StoppedInstances, impact.RemovedInstances}, []int32{2, 0})
		s.Pass(time.Hour)
		expect.Equal(t, "live instances while paused", len(s.Live()), 2)
		s.Resume()
		expect.Equal(t, "stopped capacity", s.AwaitPhase(spotdv1.Status_Stopped).StoppedCapacity, 2)
	})
}

func TestManyBoxesShareTheirStopsAndStarts(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox, "capacity: 150")
		setState(s, stopped)
		s.AwaitPhase(spotdv1.Status_Stopped)
		s.Pass(10 * time.Minute)
		const outage = 12
		s.Sim.AddFault(ec2sim.Fault{Action: "StartInstances", Code: "Unavailable", Count: outage})
		setState(s, running)
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "stops", len(s.Calls("StopInstances")), 2)
		expect.Equal(t, "starts", len(s.Calls("StartInstances")), outage+2)
		expect.Equal(t, "launches", len(s.Launched()), 150)
	})
}

func TestABoxThatCannotStartHoldsUpNoOther(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox, threeZones, "capacity: 1")
		first := only(s, s.Live())
		s.Sim.SetCapacity(ec2sim.Capacity{Zone: first.Zone, Available: false})
		s.Reach(devBox, threeZones, "capacity: 4")
		setState(s, stopped)
		s.AwaitPhase(spotdv1.Status_Stopped)
		s.Pass(10 * time.Minute)
		setState(s, running)
		s.Pass(5 * time.Second)
		expect.Equal(t, "live instances", len(s.Live()), 3)
		wantState(s, first.ID, ec2sim.Stopped)
		s.Sim.SetCapacity(ec2sim.Capacity{Zone: first.Zone, Available: true})
		expect.Equal(t, "conditions", len(s.AwaitPhase(spotdv1.Status_Ready).Conditions), 0)
		expect.Equal(t, "launches", len(s.Launched()), 4)
	})
}

func TestOnlyAStartReachesWhatOthersStopped(t *testing.T) {
	for name, stop := range map[string]func(*scenario.Scenario, string){
		"in the console": func(s *scenario.Scenario, id string) { s.Outsider.Stop(id) },
		"from inside":    func(s *scenario.Scenario, id string) { s.Check(s.Sim.ShutDown(id)) },
	} {
		scenario.Run(t, name, scenario.Realistic, func(s *scenario.Scenario) {
			s.Apply(devBox, officeHours)
			passUntil(s, time.Monday, 17, 0)
			box := only(s, s.Live()).ID
			stop(s, box)
			passUntil(s, time.Tuesday, 9, 0)
			wantState(s, box, ec2sim.Stopped)
			s.WantWords("the fix", s.WantCondition(spotdv1.Reason_REASON_STOPPED_BY_USER).Fix, "spotcli start")
			setState(s, running)
			s.AwaitPhase(spotdv1.Status_Ready)
			stop(s, box)
			s.Pass(time.Hour)
			wantState(s, box, ec2sim.Stopped)
		})
	}
}

func TestAStartOrAHoldOverrulesTheScheduleForAWhile(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Apply(devBox, officeHours)
		passUntil(s, time.Monday, 21, 0)
		box := only(s, s.Launched()).ID
		s.Check(s.Hold(1, time.Hour))
		passUntil(s, time.Monday, 21, 50)
		wantState(s, box, ec2sim.Running)
		passUntil(s, time.Monday, 22, 5)
		wantState(s, box, ec2sim.Stopped)
		s.WantRefusal(s.Hold(2, time.Hour), invalid, "scaling.max")

		setState(s, running)
		passUntil(s, time.Tuesday, 3, 0)
		wantState(s, box, ec2sim.Running)
		passUntil(s, time.Tuesday, 19, 15)
		wantState(s, box, ec2sim.Stopped)
	})
}

func TestAHoldLapsesWhenDisksComeToLast(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach("kind: spot-instance")
		s.Check(s.Hold(3, 24*time.Hour))
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "target", s.Reach(devBox).TargetCapacity, 1)
	})
}

func TestAStopWaitsForProtectionAndTheDrainHook(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox, "drain: {timeout: 1h}")
		box := only(s, s.Live()).ID
		s.Check(s.Protect(30*time.Minute, box))
		setState(s, stopped)
		s.Pass(25 * time.Minute)
		s.WantCondition(spotdv1.Reason_REASON_PROTECTED, box)
		s.AwaitHook(spotdv1.Hook_HOOK_DRAIN)
		s.Pass(10 * time.Minute)
		wantState(s, box, ec2sim.Running)

		setState(s, running)
		s.AwaitPhase(spotdv1.Status_Ready)
		setState(s, stopped)
		s.Confirm(spotdv1.Hook_HOOK_DRAIN, s.AwaitHook(spotdv1.Hook_HOOK_DRAIN)...)
		s.AwaitPhase(spotdv1.Status_Stopped)
		setState(s, running)
		s.AwaitPhase(spotdv1.Status_Ready)
		expect.Equal(t, "runs", len(s.Instance(box).Runs), 2)
	})
}

func TestWhatEndsStoppedInstancesNeedsConsent(t *testing.T) {
	scenario.Run(t, "a scale-in ends one at once", scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox, "capacity: 3")
		setState(s, stopped)
		s.AwaitPhase(spotdv1.Status_Stopped)
		s.WantRefusal(s.TryScale(2), disksAtRisk)
		doomed := s.Plan(devBox, "capacity: 2").Impact.DiscardedInstances
		applyDiscarding(s, devBox, "capacity: 2")
		s.Pass(10 * time.Minute)
		expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Stopped)
		ended := s.Instances(func(i ec2sim.Instance) bool { return i.State != ec2sim.Stopped })
		expect.Equal(s.T, "ended", only(s, ended).ID, strings.Join(doomed, " "))
	})
	scenario.Run(t, "a new image waits for the start", scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox)
		box := only(s, s.Live()).ID
		setState(s, stopped)
		s.AwaitPhase(spotdv1.Status_Stopped)
		s.WantRefusal(s.TryApply(nil, s.Request(devBox, scenario.Image(simtest.OtherImage))), disksAtRisk)
		applyDiscarding(s, devBox, scenario.Image(simtest.OtherImage))
		s.Pass(time.Hour)
		wantState(s, box, ec2sim.Stopped)
		expect.Equal(s.T, "phase", s.Status().Phase, spotdv1.Status_Stopped)
		s.WantCondition(spotdv1.Reason_REASON_OUTDATED_WHILE_STOPPED, box)
		setState(s, running)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(1, simtest.OtherImage)
	})
	for _, surge := range []int{0, 1} {
		scenario.Run(t, fmt.Sprint("a rollout wakes none, with surge ", surge), scenario.Realistic, func(s *scenario.Scenario) {
			lines := []string{devBox, "scaling: {max: 6}", fmt.Sprintf("rollout: {surge: %d}", surge)}
			s.Reach(append(lines, "capacity: 3")...)
			lines = append(lines, "capacity: 1", scenario.Image(simtest.OtherImage))
			impact := s.Plan(lines...).Impact
			expect.Equal(s.T, "planned stops", impact.StoppedInstances, 2)
			expect.Equal(s.T, "planned lowest ready capacity", impact.LowestReadyCapacity, float64(surge))
			applyDiscarding(s, lines...)
			s.Pass(30 * time.Minute)
			s.WantRunning(1, simtest.OtherImage)
			expect.Equal(s.T, "ended", len(s.Terminated()), 1)
			s.Scale(3)
			s.Pass(30 * time.Minute)
			s.WantRunning(3, simtest.OtherImage)
		})
	}
	scenario.Run(t, "a lower scaling.max is a scale-in", scenario.Realistic, func(s *scenario.Scenario) {
		s.Apply(devBox, strings.ReplaceAll(officeHours, ": 1", ": 2"))
		passUntil(s, time.Monday, 21, 0)
		s.WantRefusal(s.TryApply(nil, s.Request(devBox, officeHours)), disksAtRisk)
	})
}

func TestALaterLaunchGetsWhatWasChangedInPlaceBeforeItIsReady(t *testing.T) {
	scenario.RunKinds(t, scenario.AllKinds, scenario.Realistic, func(s *scenario.Scenario, k scenario.Kind) {
		const stops = "interruption_behavior: stop"
		kind := "kind: " + string(k) + "\n" + k.Lines()
		s.Reach(kind, stops, boxLaunch(100, group))
		first, groups := only(s, s.Live()), s.Groups()
		s.Reach(kind, stops, boxLaunch(200, otherGroup))
		wantChanged := func(id string) {
			s.T.Helper()
			i := s.Instance(id)
			expect.Equal(s.T, "groups", strings.Join(i.SecurityGroups, " "), otherGroup)
			expect.Equal(s.T, "size", i.Volumes[0].SizeGiB, 200)
		}
		wantChanged(first.ID)
		expect.Equal(s.T, "second apply", s.Apply(kind, stops, boxLaunch(200, otherGroup)).Action, spotdv1.Action_ACTION_NONE)
		s.WantRefusal(s.TryApply(&spotdv1.ApplyRequest{DiscardDisks: true}, s.Request(kind, stops, boxLaunch(150, otherGroup))), invalid, "root_volume.size_gib", "never shrinks")

		s.Outsider.Terminate(first.ID)
		s.Eventually("a new instance is ready", func() bool {
			return slices.ContainsFunc(s.Members(), func(i *spotdv1.Instance) bool { return i.Ready && i.Id != first.ID })
		})
		wantChanged(only(s, s.Live()).ID)
		expect.Equal(s.T, "groups of EC2", strings.Join(s.Groups(), " "), strings.Join(groups, " "))

		s.Reach(kind, stops, boxLaunch(200, group))
		expect.Equal(s.T, "groups after going back", strings.Join(only(s, s.Live()).SecurityGroups, " "), group)
		expect.Equal(s.T, "drift", len(s.Events(spotdv1.EventType_EVENT_TYPE_DRIFT)), 0)
	})
}

func TestAVolumeIsModifiedAsOftenAsEC2Allows(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		for size := 100; size <= 104; size++ {
			s.Reach(devBox, boxLaunch(size, group))
		}
		s.Apply(devBox, boxLaunch(105, group))
		s.Pass(time.Hour)
		expect.Equal(t, "waiting helps", s.WantCondition(spotdv1.Reason_REASON_VOLUME, "how often").WaitingHelps, true)
		expect.Equal(t, "ready meanwhile", s.Status().ReadyCapacity, 1)
		s.Pass(24 * time.Hour)
		expect.Equal(t, "size", only(s, s.Launched()).Volumes[0].SizeGiB, 105)
		expect.Equal(t, "phase", s.Status().Phase, spotdv1.Status_Ready)
	})
}

func TestAFleetThatStopsMustBeAskedForAndTellsOfABlankInstance(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.WantRefusal(s.TryApply(nil, s.Request("interruption_behavior: stop")), invalid, "spec.kind", "blank machine")
		s.Reach("kind: ec2-fleet", "interruption_behavior: stop", threeZones)
		first := only(s, s.Live())
		s.Sim.SetCapacity(ec2sim.Capacity{Zone: first.Zone, Available: false})
		s.Check(s.Sim.Interrupt(first.ID, 0))
		s.Pass(10 * time.Minute)
		s.WantCondition(spotdv1.Reason_REASON_BLANK_REPLACEMENT, first.ID)
	})
}

func TestADevBoxSurvivesAKillOnEachSideOfItsWrites(t *testing.T) {
	for seed := range uint64(3) {
		scenario.Run(t, fmt.Sprint("seed ", seed), hostile(seed), func(s *scenario.Scenario) {
			k := newKiller(s)
			k.at(bothSides("RunInstances", "StopInstances", "StartInstances", "ModifyInstanceAttribute", "ModifyVolume")...)
			launch := func(size int, group string) string {
				return strings.Replace(boxLaunch(size, group), "{", "{metadata: {tokens: required}, ", 1)
			}
			s.Apply(devBox, launch(100, group))
			k.untilPhase(spotdv1.Status_Ready)
			setState(s, stopped)
			k.untilPhase(spotdv1.Status_Stopped)
			s.Apply(devBox, launch(200, otherGroup), "state: running")
			k.untilPhase(spotdv1.Status_Ready)
			k.wantAllDone()
			box := only(s, s.Launched())
			expect.Equal(s.T, "runs", len(box.Runs), 2)
			expect.Equal(s.T, "groups", strings.Join(box.SecurityGroups, " "), otherGroup)
			expect.Equal(s.T, "modifications", len(box.Volumes[0].Modifications), 1)
		})
	}
}

func TestStatusChecksAndSignalWaitsForBoth(t *testing.T) {
	const both = "rollout: {ready: status-checks-and-signal}"
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Apply("capacity: 2", both)
		s.Eventually("both await a signal", func() bool { return len(s.Awaiting(spotdv1.Hook_HOOK_READY)) == 2 })
		early := s.Awaiting(spotdv1.Hook_HOOK_READY)[0]
		s.Confirm(spotdv1.Hook_HOOK_READY, early)
		s.Await("one is ready", func(status *spotdv1.Status) bool { return status.ReadyCapacity > 0 })
		expect.Equal(t, "has passed its checks", s.Instance(early).ReadyAt.IsZero(), false)
		s.Pass(5 * time.Minute)
		expect.Equal(t, "ready without the other's signal", s.Status().ReadyCapacity, 1)
	})
}

func TestADevBoxThatOthersTerminateIsNotSilentlyBlank(t *testing.T) {
	scenario.Test(t, scenario.Realistic, func(s *scenario.Scenario) {
		s.Reach(devBox)
		box := only(s, s.Live()).ID
		setState(s, stopped)
		s.AwaitPhase(spotdv1.Status_Stopped)
		s.WantRefusal(s.Hold(1, time.Hour), wrongState, "start it first")
		s.WantRefusal(s.Retire(&spotdv1.RetireInstancesRequest{DiscardDisks: true}, box), wrongState, "start it first")
		s.Outsider.Terminate(box)
		s.Pass(10 * time.Minute)
		setState(s, running)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantCondition(spotdv1.Reason_REASON_BLANK_REPLACEMENT, box)
	})
}

func TestARiseInMidRolloutWakesASleeperWithItsVolume(t *testing.T) {
	for seconds := 0; seconds <= 12; seconds += 3 {
		scenario.Run(t, fmt.Sprint("after ", seconds), scenario.Realistic, func(s *scenario.Scenario) {
			s.Reach(devBox, "capacity: 2", "scaling: {max: 2}", withVolume(simtest.Image, 100))
			s.Scale(1)
			s.AwaitPhase(spotdv1.Status_Ready)
			applyDiscarding(s, devBox, "scaling: {max: 2}", withVolume(simtest.OtherImage, 100))
			s.Pass(time.Duration(seconds) * time.Second)
			s.Check(s.Hold(2, 2*time.Hour))
			s.Pass(30 * time.Minute)
			s.WantRunning(2, simtest.OtherImage)
			expect.Equal(s.T, "volumes ever made", len(dataVolumes(s)), 2)
		})
	}
}
