package capacity

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

func TestEdges(t *testing.T) {
	simulate(t, "an empty plan's etag does not revive a request that was cancelled since", func(s *scenario.Scenario) {
		fleet := s.Reach().Groups[0].Id
		etag := s.PlanAll(s.Request()).Etag
		scenario.Must(s.Outsider.EC2.DeleteFleets(s.T.Context(), &ec2.DeleteFleetsInput{FleetIds: []string{fleet}, TerminateInstances: new(false)}))(s.T)
		s.AwaitCause(spotdv1.Reason_REASON_CANCELLED)
		s.WantRefusal(s.TryApply(&spotdv1.ApplyRequest{PlanEtag: etag}, s.Request()), spotdv1.ErrorReason_ERROR_REASON_STALE_ETAG, "plan again")
	})
	simulate(t, "a release in mid-rollout is refused", func(s *scenario.Scenario) {
		s.Reach()
		s.Apply(scenario.Image(ec2sim.UnhealthyImage))
		s.Await("the rollout", func(status *spotdv1.Status) bool { return status.Rollout != nil })
		_, err := s.API().ReleaseSpotRequest(s.T.Context(), &spotdv1.ReleaseSpotRequestRequest{Name: "web"})
		s.WantRefusal(err, spotdv1.ErrorReason_ERROR_REASON_WRONG_STATE, "mid-rollout")
	})
	simulate(t, "a second delete ends a pause that halted the first", func(s *scenario.Scenario) {
		s.Reach("drain: {timeout: 1m}")
		s.StartDelete()
		s.Pause()
		s.AwaitCause(spotdv1.Reason_REASON_PAUSED)
		s.WantCondition(spotdv1.Reason_REASON_PAUSED, "being deleted")
		s.Delete()
	})
	simulate(t, "a request that a restore forgot is not launched twice", func(s *scenario.Scenario) {
		restore := s.BackUp()
		fleet := s.Reach().Groups[0].Id
		restore()
		s.Daemon.Inventory.ReportStrays(s.T.Context())
		s.WantRefusal(s.TryApply(nil, s.Request()), spotdv1.ErrorReason_ERROR_REASON_INVALID, fleet)
	})
	simulate(t, "a plan for an expired request ends nothing", func(s *scenario.Scenario) {
		until := scenario.ValidFor(time.Minute)
		s.Reach(until)
		s.AwaitPhase(spotdv1.Status_Finished)
		if impact := s.Plan(until, scenario.Image(newImage)).Impact; impact.RemovedInstances+impact.ReplacedInstances > 0 {
			s.T.Errorf("the impact is %v", impact)
		}
	})
	simulate(t, "a plan does not count a shortage as growth", func(s *scenario.Scenario) {
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.Apply("capacity: 12")
		s.AwaitCause(spotdv1.Reason_REASON_NO_CAPACITY)
		if impact := s.Plan("capacity: 14").Impact; impact.AddedCapacity != 2 {
			s.T.Errorf("the impact is %v", impact)
		}
	})
	simulate(t, "a one-time request that dies at boot says so", func(s *scenario.Scenario) {
		s.Apply("lifetime: one-time", "capacity: 2", scenario.Image(ec2sim.DyingImage))
		if c := s.AwaitPhase(spotdv1.Status_Finished).Conditions; len(c) == 0 || c[0].Reason != spotdv1.Reason_REASON_BOOT_FAILURE || !c[0].Blocking {
			s.T.Errorf("the conditions are %v", c)
		}
	})
	simulate(t, "an undo outlasts an alias that has moved", func(s *scenario.Scenario) {
		for _, id := range []string{oldImage, newImage} {
			s.Reach(scenario.Image(s.Outsider.PublishImage(id)))
		}
		undone := scenario.Must(s.API().UndoRollout(s.T.Context(), &spotdv1.UndoRolloutRequest{Name: "web"}))(s.T)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(1, oldImage)
		again := s.PlanAll(undone)
		if again.Plans[0].Action != spotdv1.Action_ACTION_NONE {
			s.T.Errorf("the stored spec plans as %v", again.Plans[0])
		}
	})
}
