package fields

import (
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// Here are the steps of tests that run many requests in one scenario.

// tryApply consents to the loss of any of the requests' disks.
func tryApply(s *scenario.Scenario, requests ...*spotdv1.SpotRequest) ([]*spotdv1.ApplyResult, error) {
	response, err := s.API().Apply(s.T.Context(), &spotdv1.ApplyRequest{
		SpotRequests: requests, DiscardDisks: true, DiscardDisksOf: each(requests, (*spotdv1.SpotRequest).GetName),
	})
	return response.GetResults(), err
}

// applyAll also gives the requests time to become ready. One that does not is
// left for its own test to judge.
func applyAll(s *scenario.Scenario, requests []*spotdv1.SpotRequest) []*spotdv1.ApplyResult {
	s.T.Helper()
	results := scenario.Must(tryApply(s, requests...))(s.T)
	busy := slices.Clone(requests)
	for deadline := time.Now().Add(20 * time.Minute); len(busy) > 0 && time.Now().Before(deadline); {
		if isReady(s.Of(busy[0].GetName()).Get()) {
			busy = busy[1:]
		} else {
			s.Pass(time.Second)
		}
	}
	return results
}

// isReady takes a request that is stopped, and meant to be, for ready.
func isReady(request *spotdv1.SpotRequest) bool {
	status, phase := request.GetStatus(), spotdv1.Status_Ready
	if request.GetSpec().GetState() == spotdv1.State_STATE_STOPPED {
		phase = spotdv1.Status_Stopped
	}
	return status.GetPhase() == phase && status.GetObservedGeneration() == request.GetGeneration()
}

// interruptAll reclaims every Spot instance, and gives spotd time to see the replacements.
func interruptAll(s *scenario.Scenario) {
	s.T.Helper()
	s.Pass(0) // A read that is under way would take the end for a warning, and an extra instance would be launched.
	s.Reclaim(s.Live()...)
	s.Pass(2 * scenario.PollInterval)
}

func isStopped(i instance) bool { return i.State == ec2sim.Stopped }

// makeTemplate makes a launch template of the user's, with a version for each image, and returns its id.
func makeTemplate(s *scenario.Scenario, name string, images ...string) string {
	s.T.Helper()
	action := "CreateLaunchTemplate"
	for _, image := range images {
		s.Outsider.Call(action, map[string]string{"LaunchTemplateName": name, "LaunchTemplateData.ImageId": image})
		action = "CreateLaunchTemplateVersion"
	}
	templates := s.Sim.World().LaunchTemplates
	return templates[len(templates)-1].ID
}

func paths(plan *spotdv1.Plan) []string { return each(plan.GetChanges(), (*spotdv1.Change).GetPath) }
