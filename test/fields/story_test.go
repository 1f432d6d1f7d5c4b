package fields

import (
	"strings"
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A story follows one request, of one kind, in a simulator of its own.
type story struct {
	*scenario.Scenario
	kind string
}

func tell(t *testing.T, kinds []string, test func(*story)) {
	t.Helper()
	tellIn(t, ec2sim.Options{}, kinds, test)
}

func tellIn(t *testing.T, opts ec2sim.Options, kinds []string, test func(*story)) {
	t.Helper()
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			scenario.Test(t, scenario.Options{Sim: opts}, func(s *scenario.Scenario) { test(&story{s, kind}) })
		})
	}
}

func only(kind string) []string { return []string{kind} }

func (s *story) request(spec settings) *spotdv1.SpotRequest {
	s.T.Helper()
	return read(s.T, spec.with(settings{"kind": s.kind}).file(s.Name))
}

func (s *story) plan(spec settings) *spotdv1.Plan {
	s.T.Helper()
	return s.PlanAll(s.request(spec)).Plans[0]
}

// submit applies, and waits for nothing.
func (s *story) submit(spec settings) {
	s.T.Helper()
	_, err := tryApply(s.Scenario, s.request(spec))
	s.Check(err)
}

// run applies, and waits until the request is ready.
func (s *story) run(spec settings) *scene {
	s.T.Helper()
	s.submit(spec)
	return s.await(spotdv1.Status_Ready)
}

func (s *story) await(phase spotdv1.Status_Phase) *scene {
	s.T.Helper()
	s.AwaitPhase(phase)
	return s.now()
}

func (s *story) now() *scene { return orEmpty(scenes(s.Sim)[s.Name]) }

func (s *story) delete(keepInstances bool) *scene {
	s.T.Helper()
	_, err := s.API().DeleteSpotRequest(s.T.Context(), &spotdv1.DeleteSpotRequestRequest{Name: s.Name, KeepInstances: keepInstances})
	s.Check(err)
	s.AwaitGone()
	return s.now()
}

func (s *story) createAction() string {
	return map[string]string{ec2Fleet: "CreateFleet", spotFleet: "RequestSpotFleet", spotInstance: "RequestSpotInstances"}[s.kind]
}

func (s *story) creates() []ec2sim.Call { return s.Calls(s.createAction()) }

func (s *story) modifies() []ec2sim.Call { return s.Calls("ModifyFleet", "ModifySpotFleetRequest") }

// wantNoWrites runs act, and lets enough time pass for any write to follow from it.
func (s *story) wantNoWrites(act func()) {
	s.T.Helper()
	writes := s.WatchWrites()
	act()
	s.Pass(2 * scenario.PollInterval)
	equal(s, "writes", writes(), nil)
}

func (s *story) wantRefused(spec settings, words ...string) {
	s.T.Helper()
	s.wantNoWrites(func() {
		_, err := tryApply(s.Scenario, s.request(spec))
		s.WantWords("the refusal", strings.Join(scenario.Violations(err), "\n"), words...)
	})
}

func (s *story) wantNoChange(spec settings) {
	s.T.Helper()
	s.wantNoWrites(func() {
		if plan := s.plan(spec); plan.GetAction() != spotdv1.Action_ACTION_NONE || len(plan.GetDrift()) > 0 {
			s.T.Errorf("the plan is not empty: %v", plan)
		}
		s.submit(spec)
	})
	if conditions := s.Status().GetConditions(); len(conditions) > 0 {
		s.T.Errorf("the status has conditions: %v", conditions)
	}
}

// wantCondition checks the most pressing condition.
func (s *story) wantCondition(reason spotdv1.Reason, words ...string) {
	s.T.Helper()
	conditions := s.Status().GetConditions()
	if len(conditions) == 0 || conditions[0].GetReason() != reason {
		s.T.Fatalf("the conditions are %v, want %v first", conditions, reason)
	}
	s.WantWords("the condition", conditions[0].String(), words...)
}

func equal[V any](s *story, what string, got, want V) {
	s.T.Helper()
	expect.Equal(s.T, what, got, want)
}
