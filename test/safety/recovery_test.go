package safety

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// spotd gets over what goes wrong around it, or says that it cannot.

func TestADeletedTemplateIsNoticedAtRestAndMadeAgain(t *testing.T) {
	deletions := map[string]func(*scenario.Scenario, ec2sim.Pool){
		"the template": func(s *scenario.Scenario, pool ec2sim.Pool) { s.Outsider.DeleteTemplate(pool.TemplateID) },
		"its version": func(s *scenario.Scenario, pool ec2sim.Pool) {
			s.Outsider.Call("DeleteLaunchTemplateVersions", map[string]string{
				"LaunchTemplateId": pool.TemplateID, "LaunchTemplateVersion.1": strconv.Itoa(pool.TemplateVersion),
			})
		},
	}
	forCases(t, scenario.Fleets, deletions, func(s *scenario.Scenario, kind scenario.Kind, remove func(*scenario.Scenario, ec2sim.Pool)) {
		s.Reach(kind.Lines(), capacity(1))
		s.Reach(kind.Lines(), capacity(1), scenario.Image(newImage)) // A template's first version cannot be deleted.
		fleet := s.Reach(kind.Lines(), capacity(4), scenario.Image(newImage)).Groups[0].Id
		s.Pass(settling)
		remove(s, s.Fleet(fleet).Pools[0])
		s.Pass(settling)
		drift, launches := s.Events(spotdv1.EventType_EVENT_TYPE_DRIFT), len(s.Launched())

		// Only a repair that is complete keeps the fleet full without spotd.
		s.Stop()
		s.Reclaim(s.Live()[:3]...)
		s.Pass(time.Minute)
		s.Start()
		s.WantRunning(4, newImage)
		expect.Equal(s.T, "launches for the repair and the losses", len(s.Launched()), launches+3)
		expect.Equal(s.T, "instances that spotd ended", len(s.Terminated()), 1)
		s.WantWords("the drift events", fmt.Sprint(drift), "template")
	})
}

func TestAFleetThatLostItsTemplateAndItsInstancesFillsAgain(t *testing.T) {
	forKinds(t, scenario.Fleets, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(4))
		s.Outsider.DeleteTemplate(s.Live()[0].TemplateID)
		s.Reclaim(s.Live()[:3]...)
		s.Pass(2 * settling)
		s.WantRunning(4, oldImage)
		wantPhase(s, spotdv1.Status_Ready)
	})
}

func TestAModifyThatLandsLateIsKnownAndUndone(t *testing.T) {
	sizes := map[string]struct{ late, last int32 }{"a higher target": {20, 2}, "a lower target": {1, 6}}
	forCases(t, scenario.Fleets, sizes, func(s *scenario.Scenario, kind scenario.Kind, size struct{ late, last int32 }) {
		fleet := s.Reach(kind.Lines(), capacity(4)).Groups[0].Id
		held := stall(s, modifyAction[kind], func() { s.Scale(size.late) })
		s.Link.Restore()
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Scale(size.last)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Check(held.Land())
		expect.Equal(s.T, "the fleet's state once the call has landed", s.Fleet(fleet).State, "modifying")
		s.Pass(settling)

		expect.Equal(s.T, "the fleet's target", s.Fleet(fleet).Target, int(size.last))
		s.WantRunning(int(size.last), oldImage)
		wantPhase(s, spotdv1.Status_Ready)
		wantNoCondition(s, spotdv1.Reason_REASON_DRIFT)
		for _, event := range s.Events(spotdv1.EventType_EVENT_TYPE_DRIFT) {
			s.T.Errorf("spotd took its own call for another's: %s", event.Message)
		}
	})
}

func TestAReleaseFinishesAfterACrashBeforeACancel(t *testing.T) {
	forCases(t, []scenario.Kind{scenario.SpotInstance}, map[string]int32{"of one": 2, "of all": 0}, func(s *scenario.Scenario, kind scenario.Kind, target int32) {
		s.Reach(kind.Lines(), capacity(3))
		stall(s, "CancelSpotInstanceRequests", func() { s.Scale(target) })
		s.Kill()
		// The release must be stored before the next daemon decides anything.
		s.Daemon.Options.NoEngine = true
		s.Start()
		scenario.Must(s.API().ReleaseSpotRequest(s.T.Context(), &spotdv1.ReleaseSpotRequestRequest{Name: s.Name}))(s.T)
		s.Daemon.Options.NoEngine = false
		s.Restart()
		s.Pass(settling)

		if request := s.Get(); request != nil {
			s.T.Fatalf("the request is still there: %v", request.Status)
		}
		wantNoneEnded(s)
		expect.Equal(s.T, "strays", len(s.Strays()), 0)
	})
}

func TestDaemonsOnCopiesOfOneStateBothStopWriting(t *testing.T) {
	// A canary that waits for a signal keeps the rollout going until the first daemon looks.
	rollouts := map[string]string{"after a rollout": "rollout: {ready: status-checks}", "in mid-rollout": "rollout: {ready: signal, deadline: 2h}"}
	forCases(t, scenario.Fleets, rollouts, func(s *scenario.Scenario, kind scenario.Kind, rollout string) {
		s.Reach(kind.Lines(), capacity(4))
		start, twin := time.Now(), s.CopyDaemon()
		twin.Apply(kind.Lines(), capacity(4), scenario.Image(newImage), rollout)
		s.Pass(2 * settling)
		writes := s.WatchWrites()
		s.Pass(2 * settling)
		if writes := writes(); len(writes) > 0 {
			s.T.Fatalf("the daemons have made %d more writes, such as %s", len(writes), writes[0])
		}
		wantFloor(s, start, 4)
		for _, daemon := range []*scenario.Scenario{s, twin} {
			wantPhase(daemon, spotdv1.Status_Holding)
			daemon.WantCondition(spotdv1.Reason_REASON_SECOND_DAEMON)
		}

		s.Stop()
		twin.Resume()
		twin.Reach(kind.Lines(), capacity(4), scenario.Image(newImage))
		s.WantRunning(4, newImage)
	})
}

func TestAWarningIsActedOnWhileACallHangs(t *testing.T) {
	t.Parallel()
	polling := scenario.Options{Sim: realistic.Sim, PollInterval: 15 * time.Second}
	for source, opts := range map[string]scenario.Options{"polling": polling, "queue": withQueue} {
		for _, action := range []string{"CreateTags", "ModifyFleet"} {
			scenario.Run(t, source+"/"+action, opts, func(s *scenario.Scenario) {
				lines := []string{scenario.EC2Fleet.Lines(balanced), "drain: {timeout: 90s}"}
				s.Reach(append(lines, capacity(2))...)
				stall(s, action, func() { s.Apply(append(lines, capacity(3), "tags: {team: ci}")...) })
				id := s.Live()[0].ID
				s.Check(s.Sim.Interrupt(id, warning))
				s.Pass(opts.PollInterval + 10*time.Second)

				expect.Equal(s.T, "its target groups", s.Instance(id).TargetGroups, nil)
				expect.Equal(s.T, "instances that await the hook", s.Awaiting(spotdv1.Hook_HOOK_DRAIN), []string{id})
			})
		}
	}
}

func TestRebalanceAdviceSurvivesACrash(t *testing.T) {
	t.Parallel()
	scenario.RunKinds(t, scenario.AllKinds, withQueue, func(s *scenario.Scenario, kind scenario.Kind) {
		s.Reach(kind.Lines(), capacity(2), "drain: {timeout: 10s}")
		// A call that hangs keeps the request busy when the message comes.
		stall(s, "CreateTags", func() { s.Apply(kind.Lines(), capacity(2), "drain: {timeout: 10s}", "tags: {team: ci}") })
		id := s.Live()[0].ID
		s.Check(s.Sim.Rebalance(id))
		s.Pass(time.Second)
		s.Kill()
		s.Start()
		s.Pass(settling)

		expect.Equal(s.T, "replaced instances", scenario.IDs(ended(s)), []string{id})
		s.WantRunning(2, oldImage)
		expect.Equal(s.T, "events of the advice", len(s.Events(spotdv1.EventType_EVENT_TYPE_INSTANCE_AT_RISK)), 1)
	})
}

func TestAPanicInOneRequestHoldsItAndSparesTheOthers(t *testing.T) {
	simulate(t, func(s *scenario.Scenario) {
		other := s.Of("other")
		s.Reach(capacity(2))
		other.Reach(capacity(1))
		// No call of the API leads to this record: it was rolled back to a revision that does not exist.
		s.Check(s.Daemon.Store.Update(s.T.Context(), func(tx *state.Tx) error {
			damaged := *tx.Get(s.Name)
			damaged.Progress = proto.CloneOf(damaged.Progress)
			damaged.Progress.Rollout.Good = 99
			damaged.Progress.Rollout.Failures = map[int64]*spotdv1.Condition{1: {Reason: spotdv1.Reason_REASON_ROLLED_BACK}}
			tx.Put(&damaged)
			return nil
		}))

		for target := int32(2); target <= 3; target++ {
			other.Scale(target)
			s.Pass(2 * scenario.PollInterval)
			s.WantRunning(2+int(target), oldImage)
			wantNoneEnded(s)
			wantPhase(other, spotdv1.Status_Ready)
			wantPhase(s, spotdv1.Status_Holding)
			s.WantCondition(spotdv1.Reason_REASON_INTERNAL)
			s.Restart()
		}
	})
}
