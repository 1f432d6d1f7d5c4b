package capacity

import (
	"slices"
	"strings"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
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
		{"a new image in a Spot Fleet", []string{kinds["spot-fleet"]}, nil, true, 125},
		{"a new image in Spot Instance requests", []string{kinds["spot-instance"]}, nil, false, 125},
		{"a surge in units", []string{"rollout: {surge: 7}"}, nil, true, 107},
		{"another allocation strategy", nil, []string{diversified}, false, 125},
		{"a Spot Fleet becomes an EC2 Fleet", []string{kinds["spot-fleet"]}, []string{kinds["ec2-fleet"], "fleet: {}"}, false, 125},
		{"on-demand members", []string{"on_demand_capacity: 30"}, nil, true, 125},
		{"weights and on-demand members", []string{weighted, diversified, "on_demand_capacity: 15"}, nil, true, 125 + 4 - 1},
		{"weights and on-demand members in a new group", []string{weighted, "on_demand_capacity: 15"}, []string{diversified}, false, 125 + 4 - 1},
	} {
		simulate(t, tc.name, func(r *rig) {
			before := append([]string{"capacity: 100"}, tc.before...)
			group := r.reach(before...).Groups[0].Id
			start := time.Now()
			status := r.reach(slices.Concat(before, tc.after, []string{image(newImage)})...)

			r.wantWithin(start, 100, tc.ceiling)
			r.wantRunning(len(r.live()), newImage)
			if same := status.Groups[0].Id == group; same != tc.sameGroup {
				r.t.Errorf("the group went from %s to %s", group, status.Groups[0].Id)
			}
			fresh := r.instances(func(i ec2sim.Instance) bool { return i.Image == newImage })
			if !fresh[1].LaunchedAt.After(fresh[0].ReadyAt) {
				r.t.Error("the second new instance did not wait for the canary")
			}
		})
	}
}

func TestSurgeZeroRetiresOneFirst(t *testing.T) {
	forEachKind(t, func(r *rig, kind string) {
		r.reach(kind, "capacity: 3", "rollout: {surge: 0}")
		start := time.Now()
		r.reach(kind, "capacity: 3", "rollout: {surge: 0}", image(newImage))
		r.wantRunning(3, newImage)
		r.wantWithin(start, 2, 3)
	})
}

func TestSurgeZeroRollsBackTheOnlyInstance(t *testing.T) {
	forEachKind(t, func(r *rig, kind string) {
		r.reach(kind, "rollout: {surge: 0, deadline: 1m}")
		r.apply(kind, "rollout: {surge: 0, deadline: 1m}", image(ec2sim.UnhealthyImage))
		r.await(func(s *spotdv1.Status) bool { return s.Phase == spotdv1.Status_RolledBack && s.ReadyCapacity == 1 })
		r.wantRunning(1, oldImage)
	})
}

func TestBadRevisionIsRolledBack(t *testing.T) {
	for name, bad := range map[string]struct{ launch, cause string }{
		"never ready":  {image(ec2sim.UnhealthyImage), "had not passed status checks within 15m"},
		"dies at boot": {image(ec2sim.DyingImage), "instances end soon after launch"},
		"bad profile":  {"launch: {image: " + newImage + ", instance_profile: typo}", "role or instance profile"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachKind(t, func(r *rig, kind string) {
				r.reach(kind, "capacity: 8")
				start := time.Now()
				r.apply(kind, "capacity: 8", bad.launch)
				status := r.awaitRollback()

				if c := status.Conditions[0]; c.Reason != spotdv1.Reason_REASON_ROLLED_BACK || !strings.Contains(c.Message, bad.cause) {
					r.t.Errorf("the cause is %v, want %q", c, bad.cause)
				}
				r.wantRunning(8, oldImage)
				r.wantWithin(start, 8, 9)
				if old := r.instances(func(i ec2sim.Instance) bool { return i.Image == oldImage }); len(old) != 8 {
					r.t.Errorf("%d instances of the old image were launched in all, want the first 8", len(old))
				}

				// It is not tried again, not even by a restart or a scale, and losses come from the good revision.
				pass(time.Minute)
				launched := len(r.Sim.World().Instances)
				r.Restart()
				r.scale(9)
				r.check(r.Sim.Interrupt(r.live()[0].ID, 0))
				pass(20 * time.Minute)
				r.wantRunning(9, oldImage)
				if got := len(r.Sim.World().Instances); got != launched+2 || r.status().Phase != spotdv1.Status_RolledBack {
					r.t.Errorf("%d more instances were launched, and the phase is %v", got-launched, r.status().Phase)
				}
			})
		})
	}
}

func TestARevisionThatEC2AcceptsAndThenFailsIsRolledBack(t *testing.T) {
	simulate(t, "an address that is in use", func(r *rig) {
		lines := []string{kinds["spot-instance"], "instance_types: [m5.large]", "subnets: [subnet-0000000000000000a]"}
		taken := append(slices.Clip(lines), "launch: {image: "+oldImage+", private_ip: 172.31.5.5}")
		r.applyFile(strings.Replace(file(taken...), "name: web", "name: other", 1))
		r.AwaitPhase("other", spotdv1.Status_Ready)
		r.reach(lines...)
		r.apply(taken...)
		r.await(func(s *spotdv1.Status) bool { return s.Phase == spotdv1.Status_RolledBack && s.ReadyCapacity == 1 })
	})
}

func TestRetryAndUndo(t *testing.T) {
	simulate(t, "after a rollback", func(r *rig) {
		r.reach("capacity: 2")
		r.apply("capacity: 2", image(ec2sim.UnhealthyImage))
		r.awaitRollback()
		must(r.RetryRollout(r.t.Context(), &spotdv1.RetryRolloutRequest{Name: "web"}))(r.t)
		r.awaitRollback()
		if tries := r.instances(func(i ec2sim.Instance) bool { return i.Image == ec2sim.UnhealthyImage }); len(tries) != 2 {
			r.t.Errorf("%d canaries were launched, want 2", len(tries))
		}
		undone := must(r.UndoRollout(r.t.Context(), &spotdv1.UndoRolloutRequest{Name: "web"}))(r.t)
		r.AwaitPhase("web", spotdv1.Status_Ready)
		if undone.Spec.Launch.GetImage() != oldImage || len(r.terminated()) != 2 {
			r.t.Errorf("the spec has %s, and %d instances were ended", undone.Spec.Launch.GetImage(), len(r.terminated()))
		}
	})
	simulate(t, "after a finished rollout", func(r *rig) {
		r.reach("capacity: 2")
		r.reach("capacity: 4", image(newImage))
		start := time.Now()
		must(r.UndoRollout(r.t.Context(), &spotdv1.UndoRolloutRequest{Name: "web"}))(r.t)
		r.AwaitPhase("web", spotdv1.Status_Ready)
		r.wantRunning(4, oldImage)
		r.wantWithin(start, 4, 5)
	})
}

func TestNewChangeSupersedesARollout(t *testing.T) {
	forEachKind(t, func(r *rig, kind string) {
		r.reach(kind, "capacity: 12")
		start := time.Now()
		r.apply(kind, "capacity: 12", image(newImage))
		r.await(func(s *spotdv1.Status) bool { return s.Rollout.GetUpdatedCapacity() >= 4 })
		r.reach(kind, "capacity: 12", "launch: {image: "+oldImage+", user_data: third}")
		r.wantWithin(start, 12, 15)
		if live := r.live(); len(live) != 12 || slices.ContainsFunc(live, func(i ec2sim.Instance) bool { return i.UserData != "third" }) {
			r.t.Errorf("not all of the %d instances have the last revision", len(live))
		}
	})
}

func TestShortageHoldsARolloutAndDoesNotFailIt(t *testing.T) {
	forEachKind(t, func(r *rig, kind string) {
		r.reach(kind, "capacity: 4")
		start := time.Now()
		r.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		r.apply(kind, "capacity: 4", image(newImage))
		r.awaitCause(spotdv1.Reason_REASON_NO_CAPACITY)
		pass(30 * time.Minute)
		r.wantRunning(4, oldImage)
		r.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		r.AwaitPhase("web", spotdv1.Status_Ready)
		r.wantRunning(4, newImage)
		r.wantWithin(start, 4, 5)
	})
}

func TestPoolChangesRetireOnlyTheirMembers(t *testing.T) {
	simulate(t, "add, then remove", func(r *rig) {
		lines := []string{"capacity: 8", "fleet: {allocation_strategy: diversified}"}
		r.reach(lines...)
		start := time.Now()
		r.reach(append(lines, "instance_types: [m5.large, c5.large, r5.large]")...)
		if ended := r.terminated(); len(ended) != 0 {
			r.t.Fatalf("adding a pool ended %d instances", len(ended))
		}
		r.reach(append(lines, "instance_types: [m5.large, r5.large]")...)
		ended := r.terminated()
		if len(ended) != 4 || slices.ContainsFunc(ended, func(i ec2sim.Instance) bool { return i.InstanceType != "c5.large" }) {
			r.t.Errorf("want the 4 c5.large ended, and no other; have %d", len(ended))
		}
		r.wantWithin(start, 8, 10)
	})
}

func TestReadyBySignal(t *testing.T) {
	simulate(t, "the old instance waits for the signal", func(r *rig) {
		r.apply("capacity: 1", "rollout: {ready: signal}")
		r.confirm(spotdv1.Hook_HOOK_READY, r.awaiting(spotdv1.Hook_HOOK_READY)...)
		r.AwaitPhase("web", spotdv1.Status_Ready)
		r.apply("capacity: 1", "rollout: {ready: signal}", image(newImage))
		canary := r.awaiting(spotdv1.Hook_HOOK_READY)
		pass(10 * time.Minute)
		if len(r.terminated()) != 0 {
			r.t.Fatal("the old instance was ended before the signal")
		}
		r.confirm(spotdv1.Hook_HOOK_READY, canary...)
		r.AwaitPhase("web", spotdv1.Status_Ready)
		r.wantRunning(1, newImage)
	})
}

func TestTemplateVersionsDoNotPileUp(t *testing.T) {
	simulate(t, "a hundred tag edits", func(r *rig) {
		for edit := range 100 {
			r.reach("capacity: 1", "tags: {edit: x"+strings.Repeat("x", edit)+"}")
		}
		versions := slices.DeleteFunc(r.Sim.World().LaunchTemplates[0].Versions, func(v ec2sim.LaunchTemplateVersion) bool { return v.Deleted })
		if len(versions) > 45 || len(r.Sim.World().Instances) != 1 {
			r.t.Errorf("%d versions are left, and %d instances were launched", len(versions), len(r.Sim.World().Instances))
		}
	})
}
