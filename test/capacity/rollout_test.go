package capacity

import (
	"slices"
	"strings"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

func TestRolloutStaysWithinItsBounds(t *testing.T) {
	weighted := "instance_types: []\npools: [{instance_types: [m5.large], weight: 2}, {instance_types: [m5.xlarge], weight: 4}]"
	diversified := "fleet: {allocation_strategy: diversified}"
	for _, tc := range []struct {
		name          string
		before, after []string
		sameGroup     bool
		ceiling       float64
	}{
		{"a new image in an EC2 Fleet", nil, nil, true, 125},
		{"a new image in a Spot Fleet", []string{scenario.SpotFleet.Lines()}, nil, true, 125},
		{"a new image in Spot Instance requests", []string{scenario.SpotInstance.Lines()}, nil, false, 125},
		{"a surge in units", []string{"rollout: {surge: 7}"}, nil, true, 107},
		{"another allocation strategy", nil, []string{diversified}, false, 125},
		{"a Spot Fleet becomes an EC2 Fleet", []string{scenario.SpotFleet.Lines()}, []string{scenario.EC2Fleet.Lines(), "fleet: {}"}, false, 125},
		{"on-demand members", []string{"on_demand_capacity: 30"}, nil, true, 125},
		{"weights and on-demand members", []string{weighted, diversified, "on_demand_capacity: 15"}, nil, true, 125 + 4 - 1},
		{"weights and on-demand members in a new group", []string{weighted, "on_demand_capacity: 15"}, []string{diversified}, false, 125 + 4 - 1},
	} {
		simulate(t, tc.name, func(s *scenario.Scenario) {
			before := append([]string{"capacity: 100"}, tc.before...)
			group := s.Reach(before...).Groups[0].Id
			start := time.Now()
			status := s.Reach(slices.Concat(before, tc.after, []string{scenario.Image(newImage)})...)

			s.WantWithin(start, 100, tc.ceiling)
			s.WantRunning(len(s.Live()), newImage)
			if same := status.Groups[0].Id == group; same != tc.sameGroup {
				s.T.Errorf("the group went from %s to %s", group, status.Groups[0].Id)
			}
			fresh := s.Instances(func(i ec2sim.Instance) bool { return i.Image == newImage })
			if !fresh[1].LaunchedAt.After(fresh[0].ReadyAt) {
				s.T.Error("the second new instance did not wait for the canary")
			}
		})
	}
}

func TestSurgeZeroRetiresOneFirst(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 3", "rollout: {surge: 0}")
		start := time.Now()
		s.Reach(kind, "capacity: 3", "rollout: {surge: 0}", scenario.Image(newImage))
		s.WantRunning(3, newImage)
		s.WantWithin(start, 2, 3)
	})
}

func TestSurgeZeroRollsBackTheOnlyInstance(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "rollout: {surge: 0, deadline: 1m}")
		s.Apply(kind, "rollout: {surge: 0, deadline: 1m}", scenario.Image(ec2sim.UnhealthyImage))
		s.Await("a rollback", func(status *spotdv1.Status) bool {
			return status.Phase == spotdv1.Status_RolledBack && status.ReadyCapacity == 1
		})
		s.WantRunning(1, oldImage)
	})
}

func TestBadRevisionIsRolledBack(t *testing.T) {
	for name, bad := range map[string]struct{ launch, cause string }{
		"never ready":  {scenario.Image(ec2sim.UnhealthyImage), "had not passed status checks within 15m"},
		"dies at boot": {scenario.Image(ec2sim.DyingImage), "instances end soon after launch"},
		"bad profile":  {"launch: {image: " + newImage + ", instance_profile: typo}", "role or instance profile"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachKind(t, func(s *scenario.Scenario, kind string) {
				s.Reach(kind, "capacity: 8")
				start := time.Now()
				s.Apply(kind, "capacity: 8", bad.launch)
				status := s.AwaitRollback()

				if c := status.Conditions[0]; c.Reason != spotdv1.Reason_REASON_ROLLED_BACK || !strings.Contains(c.Message, bad.cause) {
					s.T.Errorf("the cause is %v, want %q", c, bad.cause)
				}
				s.WantRunning(8, oldImage)
				s.WantWithin(start, 8, 9)
				if old := s.Instances(func(i ec2sim.Instance) bool { return i.Image == oldImage }); len(old) != 8 {
					s.T.Errorf("%d instances of the old image were launched in all, want the first 8", len(old))
				}

				// It is not tried again, not even by a restart or a scale, and losses come from the good revision.
				s.Pass(time.Minute)
				launched := len(s.Launched())
				s.Restart()
				s.Scale(9)
				s.Check(s.Sim.Interrupt(s.Live()[0].ID, 0))
				s.Pass(20 * time.Minute)
				s.WantRunning(9, oldImage)
				if got := len(s.Launched()); got != launched+2 || s.Status().Phase != spotdv1.Status_RolledBack {
					s.T.Errorf("%d more instances were launched, and the phase is %v", got-launched, s.Status().Phase)
				}
			})
		})
	}
}

func TestARevisionThatEC2AcceptsAndThenFailsIsRolledBack(t *testing.T) {
	simulate(t, "an address that is in use", func(s *scenario.Scenario) {
		lines := []string{scenario.SpotInstance.Lines(), "instance_types: [m5.large]", "subnets: [subnet-0000000000000000a]"}
		taken := append(slices.Clip(lines), "launch: {image: "+oldImage+", private_ip: 172.31.5.5}")
		s.Of("other").Reach(taken...)
		s.Reach(lines...)
		s.Apply(taken...)
		s.Await("a rollback", func(status *spotdv1.Status) bool {
			return status.Phase == spotdv1.Status_RolledBack && status.ReadyCapacity == 1
		})
	})
}

func TestRetryAndUndo(t *testing.T) {
	simulate(t, "after a rollback", func(s *scenario.Scenario) {
		s.Reach("capacity: 2")
		s.Apply("capacity: 2", scenario.Image(ec2sim.UnhealthyImage))
		s.AwaitRollback()
		scenario.Must(s.API().RetryRollout(s.T.Context(), &spotdv1.RetryRolloutRequest{Name: "web"}))(s.T)
		s.AwaitRollback()
		if tries := s.Instances(func(i ec2sim.Instance) bool { return i.Image == ec2sim.UnhealthyImage }); len(tries) != 2 {
			s.T.Errorf("%d canaries were launched, want 2", len(tries))
		}
		undone := scenario.Must(s.API().UndoRollout(s.T.Context(), &spotdv1.UndoRolloutRequest{Name: "web"}))(s.T)
		s.AwaitPhase(spotdv1.Status_Ready)
		if undone.Spec.Launch.GetImage() != oldImage || len(s.Terminated()) != 2 {
			s.T.Errorf("the spec has %s, and %d instances were ended", undone.Spec.Launch.GetImage(), len(s.Terminated()))
		}
	})
	simulate(t, "after a finished rollout", func(s *scenario.Scenario) {
		s.Reach("capacity: 2")
		s.Reach("capacity: 4", scenario.Image(newImage))
		start := time.Now()
		scenario.Must(s.API().UndoRollout(s.T.Context(), &spotdv1.UndoRolloutRequest{Name: "web"}))(s.T)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(4, oldImage)
		s.WantWithin(start, 4, 5)
	})
}

func TestNewChangeSupersedesARollout(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 12")
		start := time.Now()
		s.Apply(kind, "capacity: 12", scenario.Image(newImage))
		s.Await("the rollout", func(status *spotdv1.Status) bool { return status.Rollout.GetUpdatedCapacity() >= 4 })
		s.Reach(kind, "capacity: 12", "launch: {image: "+oldImage+", user_data: third}")
		s.WantWithin(start, 12, 15)
		if live := s.Live(); len(live) != 12 || slices.ContainsFunc(live, func(i ec2sim.Instance) bool { return i.UserData != "third" }) {
			s.T.Errorf("not all of the %d instances have the last revision", len(live))
		}
	})
}

func TestShortageHoldsARolloutAndDoesNotFailIt(t *testing.T) {
	forEachKind(t, func(s *scenario.Scenario, kind string) {
		s.Reach(kind, "capacity: 4")
		start := time.Now()
		s.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		s.Apply(kind, "capacity: 4", scenario.Image(newImage))
		s.AwaitCause(spotdv1.Reason_REASON_NO_CAPACITY)
		s.Pass(30 * time.Minute)
		s.WantRunning(4, oldImage)
		s.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(4, newImage)
		s.WantWithin(start, 4, 5)
	})
}

func TestPoolChangesRetireOnlyTheirMembers(t *testing.T) {
	simulate(t, "add, then remove", func(s *scenario.Scenario) {
		lines := []string{"capacity: 8", "fleet: {allocation_strategy: diversified}"}
		s.Reach(lines...)
		start := time.Now()
		s.Reach(append(lines, "instance_types: [m5.large, c5.large, r5.large]")...)
		if ended := s.Terminated(); len(ended) != 0 {
			s.T.Fatalf("adding a pool ended %d instances", len(ended))
		}
		s.Reach(append(lines, "instance_types: [m5.large, r5.large]")...)
		ended := s.Terminated()
		if len(ended) != 4 || slices.ContainsFunc(ended, func(i ec2sim.Instance) bool { return i.InstanceType != "c5.large" }) {
			s.T.Errorf("want the 4 c5.large ended, and no other; have %d", len(ended))
		}
		s.WantWithin(start, 8, 10)
	})
}

func TestReadyBySignal(t *testing.T) {
	simulate(t, "the old instance waits for the signal", func(s *scenario.Scenario) {
		s.Apply("capacity: 1", "rollout: {ready: signal}")
		s.Confirm(spotdv1.Hook_HOOK_READY, s.AwaitHook(spotdv1.Hook_HOOK_READY)...)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.Apply("capacity: 1", "rollout: {ready: signal}", scenario.Image(newImage))
		canary := s.AwaitHook(spotdv1.Hook_HOOK_READY)
		s.Pass(10 * time.Minute)
		if len(s.Terminated()) != 0 {
			s.T.Fatal("the old instance was ended before the signal")
		}
		s.Confirm(spotdv1.Hook_HOOK_READY, canary...)
		s.AwaitPhase(spotdv1.Status_Ready)
		s.WantRunning(1, newImage)
	})
}

func TestTemplateVersionsDoNotPileUp(t *testing.T) {
	simulate(t, "a hundred tag edits", func(s *scenario.Scenario) {
		for edit := range 100 {
			s.Reach("capacity: 1", "tags: {edit: x"+strings.Repeat("x", edit)+"}")
		}
		versions := slices.DeleteFunc(s.Sim.World().LaunchTemplates[0].Versions, func(v ec2sim.LaunchTemplateVersion) bool { return v.Deleted })
		if len(versions) > 45 || len(s.Launched()) != 1 {
			s.T.Errorf("%d versions are left, and %d instances were launched", len(versions), len(s.Launched()))
		}
	})
}
