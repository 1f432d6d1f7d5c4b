package safety

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A restored request takes back the fleets and Spot requests that it has made since the backup.

// newGroups are lines that make a request of each kind replace its groups.
var newGroups = map[scenario.Kind][]string{
	scenario.EC2Fleet:     {scenario.EC2Fleet.Lines("allocation_strategy: diversified"), scenario.Image(newImage)},
	scenario.SpotFleet:    {scenario.SpotFleet.Lines("allocation_strategy: diversified"), scenario.Image(newImage)},
	scenario.SpotInstance: {scenario.SpotInstance.Lines(), scenario.Image(newImage)},
}

// wantUntouched resumes a restored request, and checks that it comes to own all that runs, and launches and ends nothing.
func wantUntouched(s *scenario.Scenario) {
	s.T.Helper()
	live, launches := scenario.IDs(s.Live()), len(s.Launched())
	s.Resume()
	s.Pass(3 * settling)
	expect.Equal(s.T, "live instances", scenario.IDs(s.Live()), live)
	expect.Equal(s.T, "launches", len(s.Launched()), launches)
	expect.Equal(s.T, "strays", len(s.Strays()), 0)
}

func wantDeleteToLeaveNothing(s *scenario.Scenario) {
	s.T.Helper()
	s.Delete()
	expect.Equal(s.T, "live instances after a delete", len(s.Live()), 0)
	expect.Equal(s.T, "requested capacity after a delete", requested(s), 0)
}

func TestABackupFromMidRolloutCarriesOnWithWhatTheRolloutMade(t *testing.T) {
	ages := map[string]time.Duration{"at once": 0, "after EC2 has forgotten the old groups": 50 * time.Hour}
	forCases(t, scenario.AllKinds, ages, func(s *scenario.Scenario, kind scenario.Kind, age time.Duration) {
		s.Reach(kind.Lines(), capacity(4))
		s.Pause()
		s.Apply(append(newGroups[kind], capacity(4))...)
		restore := s.BackUp()
		s.Resume()
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Stop()
		s.Pass(age)
		restore()

		wantUntouched(s)
		s.WantRunning(4, newImage)
		wantPhase(s, spotdv1.Status_Ready)
		if kind == scenario.SpotInstance { // a fleet's instances stem from a template version that the backup lacks
			wantNoCondition(s, spotdv1.Reason_REASON_DRIFT)
		}
		wantDeleteToLeaveNothing(s)
	})
}

func TestGroupsFromALostSpecAreDriftUntilItIsAppliedAgain(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(3))
		restore := s.BackUp()
		lost := append([]string{capacity(3)}, newGroups[kind]...)
		s.Reach(lost...)
		groups := s.Groups()
		restore()

		wantUntouched(s)
		s.WantWords("the conditions", fmt.Sprint(s.Status().Conditions), "after the backup, from another spec")

		s.Reach(lost...)
		s.Pass(settling)
		s.WantRunning(3, newImage)
		expect.Equal(s.T, "groups", s.Groups(), groups)
		wantNoCondition(s, spotdv1.Reason_REASON_DRIFT)
	})
}

func TestEnforceReplacesGroupsFromALostSpec(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(3), "on_drift: enforce")
		restore := s.BackUp()
		s.Reach(append(newGroups[kind], capacity(3), "on_drift: enforce")...)
		restore()
		start := time.Now()
		s.Resume()
		s.Pass(4 * settling)

		s.WantRunning(3, oldImage)
		wantFloor(s, start, 3)
		wantNoCondition(s, spotdv1.Reason_REASON_DRIFT)
		expect.Equal(s.T, "requested capacity", requested(s), 3)
	})
}

func TestAScaleOutSinceTheBackupStandsUntilAUserScales(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(2))
		restore := s.BackUp()
		s.Reach(kind.Lines(), capacity(5))
		restore()

		wantUntouched(s)
		s.WantCondition(spotdv1.Reason_REASON_DRIFT, "5", "the spec says 2")

		s.Scale(2)
		s.Pass(settling)
		s.WantRunning(2, oldImage)
		wantNoCondition(s, spotdv1.Reason_REASON_DRIFT)
	})
}

func TestOnDemandCoverFromAfterTheBackupIsKeptUntilSpotReturns(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(3), "fallback: {after: 1m, max_capacity: 3}")
		restore := s.BackUp()
		startShortage(s)
		s.Reclaim(s.Live()...)
		s.Pass(settling)
		expect.Equal(s.T, "on-demand instances", len(s.Instances(isOnDemand)), 3)
		restore()

		wantUntouched(s)
		endShortage(s)
		s.Pass(2 * time.Hour)
		s.WantRunning(3, oldImage)
		expect.Equal(s.T, "live on-demand instances", len(s.Instances(func(i ec2sim.Instance) bool { return i.Live() && isOnDemand(i) })), 0)
	})
}

func TestADeleteRightAfterARestoreEndsWhatWasMadeSince(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(0))
		restore := s.BackUp()
		s.Reach(append(newGroups[kind], capacity(2))...)
		restore()
		wantDeleteToLeaveNothing(s)
	})
}

func TestLastingDisksFromAfterTheBackupNeedConsent(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(2), "on_drift: enforce")
		restore := s.BackUp()
		s.Reach(kind.Lines(), capacity(2), lasting)
		machines := scenario.IDs(s.Live())
		restore()
		s.Resume()
		s.Pass(4 * settling)

		for _, id := range machines {
			if !s.Instance(id).Live() || member(s, id) == nil {
				s.T.Errorf("%s has ended, or is no member: %v", id, s.Status().Conditions)
			}
		}
	})
}

func TestARestoreLeavesWhatOthersAndEarlierNamesakesRun(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(1))
		scenario.Must(s.API().DeleteSpotRequest(s.T.Context(), &spotdv1.DeleteSpotRequestRequest{Name: s.Name, KeepInstances: true}))(s.T)
		s.AwaitGone()
		s.NewDaemon().Reach(kind.Lines(), capacity(2))
		theirs := scenario.IDs(s.Live())
		s.Reach(kind.Lines(), capacity(1))
		s.BackUp()()
		s.Resume()
		s.Pass(settling)

		expect.Equal(s.T, "members", len(s.Members()), 1)
		s.Delete()
		expect.Equal(s.T, "live instances", scenario.IDs(s.Live()), theirs)
	})
}

func TestAFleetThatCountsMemoryIsTakenBackInItsOwnUnit(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		memory := []string{"capacity_unit: memory-mib", capacity(4 * 8192)}
		s.Reach(append(memory, kind.Lines())...)
		restore := s.BackUp()
		s.Reach(append(memory, newGroups[kind]...)...)
		restore()

		wantUntouched(s)
		s.Scale(5 * 8192)
		s.Pass(settling)
		expect.Equal(s.T, "live instances", len(s.Live()), 5)
	})
}

func TestASurgeAtARestoreIsNoScaleOut(t *testing.T) {
	awaitSurge := func(s *scenario.Scenario) {
		s.Eventually("a replacement is launched", func() bool { return len(s.Live()) > 4 })
	}
	cases := map[string]func(*scenario.Scenario, string){
		"of a rollout that is applied again": func(s *scenario.Scenario, kind string) {
			s.Reach(kind, capacity(4))
			restore := s.BackUp()
			s.Apply(kind, capacity(4), scenario.Image(newImage))
			awaitSurge(s)
			restore()
			s.Pass(time.Minute)
			s.Apply(kind, capacity(4), scenario.Image(newImage))
		},
		"for old age": func(s *scenario.Scenario, kind string) {
			s.Reach(kind, capacity(4), "rollout: {max_instance_age: 2h}")
			restore := s.BackUp()
			s.Pass(119 * time.Minute)
			awaitSurge(s)
			restore()
		},
	}
	forCases(t, []scenario.Kind{scenario.SpotInstance}, cases, func(s *scenario.Scenario, kind scenario.Kind, arrange func(*scenario.Scenario, string)) {
		arrange(s, kind.Lines())
		s.Resume()
		s.Pass(3 * settling)
		expect.Equal(s.T, "live instances", len(s.Live()), 4)
		wantNoCondition(s, spotdv1.Reason_REASON_DRIFT)
	})
}

func TestASignalThatARestoreHasLostRollsNothingBack(t *testing.T) {
	forKinds(t, []scenario.Kind{scenario.SpotInstance}, func(s *scenario.Scenario, kind scenario.Kind) {
		lines := []string{kind.Lines(), capacity(1), "rollout: {ready: signal}"}
		rollOut := func(image string) {
			s.Apply(append(lines, scenario.Image(image))...)
			s.Confirm(spotdv1.Hook_HOOK_READY, s.AwaitHook(spotdv1.Hook_HOOK_READY)...)
			s.AwaitPhase(spotdv1.Status_Ready)
		}
		rollOut(oldImage)
		restore := s.BackUp()
		rollOut(newImage)
		restore()
		s.Apply(append(lines, scenario.Image(newImage))...)

		wantUntouched(s)
		s.WantCondition(spotdv1.Reason_REASON_NOT_READY, "confirmed ready")
		s.Confirm(spotdv1.Hook_HOOK_READY, s.Awaiting(spotdv1.Hook_HOOK_READY)...)
		s.AwaitPhase(spotdv1.Status_Ready)
	})
}

func TestAScaleBeforeTheResumeOverrulesWhatRuns(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(2))
		restore := s.BackUp()
		s.Reach(kind.Lines(), capacity(5))
		restore()
		s.Pass(time.Minute)
		s.Scale(3)
		s.Resume()
		s.Pass(settling)
		s.WantRunning(3, oldImage)
	})
}

func TestSpotRequestsThatShowOnlyAfterTheResumeAreNoSurplus(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		s.Reach(scenario.SpotInstance.Lines(), capacity(2))
		restore := s.BackUp()
		s.Reach(scenario.SpotInstance.Lines(), capacity(5))
		s.Link.InterceptAction("DescribeSpotInstanceRequests", func(call *simtest.Call) (*http.Response, error) {
			return call.Answer("<DescribeSpotInstanceRequestsResponse/>")
		})
		restore()
		s.Resume()
		s.Pass(2 * time.Minute)
		expect.Equal(s.T, "members before they show", len(s.Members()), 2)
		s.Link.Restore()
		s.Pass(2 * settling)
		expect.Equal(s.T, "members", len(s.Members()), 5)
		wantNoneEnded(s)
	})
}

func TestOfTwoFleetsARestoredRequestKeepsTheOneOfItsSpec(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(4))
		restore := s.BackUp()
		s.Reach(append(newGroups[kind], capacity(4))...)
		s.Apply(kind.Lines(), capacity(4))
		s.Eventually("a third fleet launches", func() bool { return len(liveFrom(s, oldImage)) > 0 })
		third := liveFrom(s, oldImage)[0].ID
		restore()
		s.Resume()
		s.Pass(3 * settling)
		s.WantRunning(4, oldImage)
		expect.Equal(s.T, "whether the third fleet's instance runs", s.Instance(third).Live(), true)
	})
}

func TestARequestWaitsForASearchThatFailsAndSaysWhy(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		s.Reach(scenario.SpotInstance.Lines(), capacity(1))
		restore := s.BackUp()
		s.Link.InterceptAction("DescribeSpotFleetRequests", func(*simtest.Call) (*http.Response, error) { return nil, io.ErrUnexpectedEOF })
		restore()
		s.Scale(2)
		s.Resume()
		s.Pass(settling)
		s.WantWords("the conditions", fmt.Sprint(s.Status().Conditions), "DescribeSpotFleetRequests")
		s.WantRunning(1, oldImage)
		s.Link.Restore()
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(2, oldImage)
	})
}

func TestARestoredRequestLaunchesWhatAScaleInSinceTheBackupEnded(t *testing.T) {
	for _, later := range []time.Duration{0, 6 * time.Hour} { // by when EC2 has forgotten what was cancelled
		t.Run(later.String(), func(t *testing.T) {
			forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
				s.Reach(kind.Lines(), capacity(6))
				restore := s.BackUp()
				s.Reach(kind.Lines(), capacity(2))
				s.Pass(later)
				restore()
				s.Scale(4)
				s.Resume()
				s.AwaitPhase(spotdv1.Status_Ready)
				expect.Equal(s.T, "running", len(s.Live()), 4)
				expect.Equal(s.T, "launches", len(s.Launched()), 8)
			})
		})
	}
}

func TestARestoreDoesNotTakeLostDisksForAScaleIn(t *testing.T) {
	forKinds(t, []scenario.Kind{scenario.SpotInstance}, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(3), "interruption_behavior: stop")
		restore, victim := s.BackUp(), s.Live()[0]
		s.Outsider.Call("CancelSpotInstanceRequests", map[string]string{"SpotInstanceRequestId.1": victim.GroupID})
		s.Outsider.Terminate(victim.ID)
		s.Pass(time.Minute)
		restore()
		s.Resume()
		s.Pass(settling)
		s.WantCondition(spotdv1.Reason_REASON_CANCELLED)
		expect.Equal(s.T, "launches", len(s.Launched()), 3)
	})
}
