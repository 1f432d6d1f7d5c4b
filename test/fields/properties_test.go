package fields

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/manifest"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/spec/spectest"
	"github.com/spotd-project/spotd/internal/statepb"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const seeds = 36

func seeded(draw func(seed int) *spotdv1.Spec) (requests []*spotdv1.SpotRequest) {
	for seed := range seeds {
		requests = append(requests, &spotdv1.SpotRequest{Name: fmt.Sprint("seed-", seed), Spec: draw(seed)})
	}
	return requests
}

func TestSayingTheSameAgainChangesNothing(t *testing.T) {
	t.Parallel()
	requests := seeded(func(seed int) *spotdv1.Spec { return spectest.Spec().Example(seed) })
	scenario.Test(t, scenario.Instant, func(s *scenario.Scenario) {
		applyAll(s, requests)
		for _, q := range requests {
			if !isReady(s.Of(q.Name).Get()) {
				s.T.Errorf("%v is not ready: %v", q, s.Of(q.Name).Get().GetStatus())
			}
		}
		for _, way := range []struct {
			name    string
			restate func(*spotdv1.SpotRequest) *spotdv1.SpotRequest
		}{
			{"a second apply", proto.CloneOf[*spotdv1.SpotRequest]},
			{"get -o yaml", func(q *spotdv1.SpotRequest) *spotdv1.SpotRequest { return viaYAML(s, s.Of(q.Name).Get()) }},
			{"get -o yaml, less defaults", func(q *spotdv1.SpotRequest) *spotdv1.SpotRequest {
				stored := s.Of(q.Name).Get()
				stored.Spec = spec.Minimal(stored.Spec)
				return viaYAML(s, stored)
			}},
			{"every set reversed", func(q *spotdv1.SpotRequest) *spotdv1.SpotRequest {
				q = proto.CloneOf(q)
				reverseLists(q.ProtoReflect())
				return q
			}},
		} {
			before := len(writesTo(s.Sim))
			for _, result := range applyAll(s, each(requests, way.restate)) {
				plan := result.GetPlan()
				if plan.GetAction() != spotdv1.Action_ACTION_NONE || len(plan.GetChanges())+len(plan.GetDrift()) > 0 || result.GetSpotRequest().GetGeneration() != 1 {
					s.T.Errorf("%s is a change: %v", way.name, plan)
				}
			}
			s.Pass(scenario.PollInterval)
			if writes := writesTo(s.Sim)[before:]; len(writes) > 0 {
				s.T.Errorf("%s caused %v", way.name, writes)
			}
		}
	})
}

func viaYAML(s *scenario.Scenario, request *spotdv1.SpotRequest) *spotdv1.SpotRequest {
	file, err := manifest.Marshal(request)
	s.Check(err)
	return read(s.T, string(file))
}

func reverseLists(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case field.IsList():
			var items []protoreflect.Value
			for i := range v.List().Len() {
				items = append(items, v.List().Get(i))
			}
			for i, item := range items {
				if v.List().Set(len(items)-1-i, item); field.Message() != nil {
					reverseLists(item.Message())
				}
			}
		case field.Message() != nil && !field.IsMap():
			reverseLists(v.Message())
		}
		return true
	})
}

// persistent draws a spec that may be changed later.
func persistent(seed int, kinds ...spotdv1.Kind) *spotdv1.Spec {
	return spectest.Spec(kinds...).Filter(func(s *spotdv1.Spec) bool { return !spec.LaunchesOnce(s) }).Example(seed)
}

// edited returns the first mixture that a seed's spec may become. Parts of two specs need not fit, and a volume never shrinks.
func edited(seed int) *spotdv1.Spec {
	was, catalog := spec.Canonical(persistent(seed)), spectest.Catalog()
	have := spec.Holdings{
		Revisions: []*statepb.Revision{{Spec: was, Resolved: spec.Resolve(was, catalog, nil).Resolved}},
		Instances: true, Devices: each(spec.PersistentVolumes(was), (*spotdv1.Volume).GetDevice),
	}
	for otherSeed := seeds + seed; ; otherSeed += seeds {
		s := mixed(seed, otherSeed)
		is := spec.Canonical(s)
		if len(spec.Validate(&spotdv1.SpotRequest{Name: "web", Spec: is}, was, time.Now())) == 0 && len(spec.Amend(is, spec.Resolve(is, catalog, nil), have).Faults) == 0 {
			return s
		}
	}
}

// mixed takes a part of another spec, or all of it. Two whole specs nearly
// always need a new group, which would leave the other effects untried.
func mixed(seed, otherSeed int) *spotdv1.Spec {
	s := persistent(seed)
	other := persistent(otherSeed, s.Kind)
	switch seed % 6 {
	case 0:
		s.Capacity, s.OnDemandCapacity, s.OnDemandPercent = other.Capacity, other.OnDemandCapacity, other.OnDemandPercent
	case 1:
		s.Launch = other.Launch
	case 2:
		s.Subnets, s.Zones = other.Subnets, other.Zones
	case 3:
		s.Tags, s.VolumeTags, s.MaxPrice = other.Tags, other.VolumeTags, other.MaxPrice
	case 4:
		s.Launch, s.Capacity, s.Rollout = other.Launch, other.Capacity, other.Rollout
		if spec.KeepsDisks(s) {
			s.Rollout.MaxInstanceAge = nil
		}
	default:
		return persistent(otherSeed)
	}
	return s
}

// Boots take time in this simulator, so a dip in capacity shows.
var withBoots = ec2sim.Options{Profile: ec2sim.Realistic, Speed: 50}

func TestApplyDoesWhatPlanSaid(t *testing.T) {
	t.Parallel()
	var (
		plans         []*spotdv1.Plan
		results       []*spotdv1.ApplyResult
		olds          []*spotdv1.ApplyResult
		statuses      []*spotdv1.Status
		before, after map[string]*scene
		start         time.Time
	)
	scenario.Test(t, scenario.Options{Sim: withBoots}, func(s *scenario.Scenario) {
		olds = applyAll(s, seeded(func(seed int) *spotdv1.Spec { return persistent(seed) }))
		s.Pass(10 * time.Second)
		before, start = scenes(s.Sim), time.Now()
		plans = s.PlanAll(seeded(edited)...).Plans
		results = applyAll(s, seeded(edited))
		s.Pass(scenario.PollInterval)
		after = scenes(s.Sim)
		statuses = each(plans, func(p *spotdv1.Plan) *spotdv1.Status { return s.Of(p.GetName()).Get().GetStatus() })
	})

	effects := map[spotdv1.Effect]bool{}
	for i, plan := range plans {
		for _, c := range plan.GetChanges() {
			effects[c.GetEffect()] = true
		}
		t.Run(plan.GetName(), func(t *testing.T) {
			was, is := olds[i].GetSpotRequest().GetSpec(), results[i].GetSpotRequest().GetSpec()
			t.Logf("from %v\nto %v\nplan %v", was, is, plan)
			if statuses[i].GetPhase() != spotdv1.Status_Ready {
				t.Errorf("the request did not settle: %v", statuses[i])
			}
			// Only a plan looks prices up.
			applied := results[i].GetPlan().GetImpact()
			plan.Impact.HourlySpotCostAfter, plan.Impact.HourlyCostAfter = applied.HourlySpotCostAfter, applied.HourlyCostAfter
			plan.Impact.LikelyHourlyCost, plan.Impact.WorstHourlyCost = nil, nil
			if !proto.Equal(plan, results[i].GetPlan()) {
				t.Errorf("apply reports another plan: %v", results[i].GetPlan())
			}
			judgeFields(t, plan, was, is)
			// Capacity 0 of kind spot-instance leaves no trace in EC2.
			from, to := orEmpty(before[plan.GetName()]), orEmpty(after[plan.GetName()])
			judgeImpact(t, plan.GetImpact(), from, to)
			judgeLowestReady(t, plan.GetImpact(), is, to, start)
		})
	}
	if len(effects) != 4 {
		t.Errorf("the seeds tried only %v", effects)
	}
}

// These edits are too rare for the seeds to reach.
func TestApplyDoesWhatPlanSaidAtTheEdges(t *testing.T) {
	t.Parallel()
	byAttributes := settings{"instance_types": "", "instance_requirements": "{vcpus: {min: 2, max: 2}, memory_mib: {min: 16384}}"}
	inVCPUs := settings{"capacity_unit": "vcpu", "capacity": "4"}
	noSurge := settings{"rollout.surge": "0"}
	for name, edit := range map[string]struct{ from, to settings }{
		"from requirements to named types":     {byAttributes, nil},
		"from named types to requirements":     {nil, byAttributes},
		"from requirements to types, in vCPUs": {byAttributes.with(inVCPUs), inVCPUs},
		"from types to requirements, in vCPUs": {inVCPUs, byAttributes.with(inVCPUs)},
		"from Spot to on-demand with no surge": {noSurge, noSurge.with(settings{"on_demand_capacity": "1"})},
		"from on-demand to Spot with no surge": {noSurge.with(settings{"on_demand_capacity": "1"}), noSurge},
		"growing and rolling with no surge":    {noSurge, noSurge.with(settings{"capacity": "3", "launch.image": image2})},
	} {
		t.Run(name, func(t *testing.T) {
			tellIn(t, withBoots, fleetKinds, func(s *story) {
				before := s.run(edit.from)
				s.Pass(time.Second)
				impact, start := s.plan(edit.to).GetImpact(), time.Now()
				after := s.run(edit.to)
				equal(s, "instances", len(after.instances), int(s.Status().GetTargetCapacity())/int(before.instances[0].Weight))
				judgeImpact(s.T, impact, before, after)
				judgeLowestReady(s.T, impact, s.Get().GetSpec(), after, start)
			})
		})
	}
}

func orEmpty(s *scene) *scene {
	if s == nil {
		return &scene{}
	}
	return s
}

func judgeFields(t *testing.T, plan *spotdv1.Plan, was, is *spotdv1.Spec) {
	fields := was.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		field, a, b := fields.Get(i), was.ProtoReflect(), is.ProtoReflect()
		differs := a.Has(field) != b.Has(field) || !a.Get(field).Equal(b.Get(field))
		shown := slices.ContainsFunc(paths(plan), func(path string) bool {
			return strings.FieldsFunc(path, func(c rune) bool { return c == '.' || c == '[' })[0] == string(field.Name())
		})
		if differs != shown {
			t.Errorf("%s: changed is %t, but shown is %t", field.Name(), differs, shown)
		}
	}
}

func judgeImpact(t *testing.T, said *spotdv1.Impact, before, after *scene) {
	t.Helper()
	retired := without(before.groupIDs(), after.groupIDs())
	same := func(what string, said, did []string) {
		if len(without(said, did))+len(without(did, said)) > 0 {
			t.Errorf("the plan said that %v would be %s, and %v were", said, what, did)
		}
	}
	same("retired", said.GetRetiredGroups(), retired)
	same("kept", said.GetKeptGroups(), without(before.groupIDs(), retired))
	if created := without(after.groupIDs(), before.groupIDs()); said.GetNewGroup() != (len(created) > 0) {
		t.Errorf("the plan said new_group %t, and %v were created", said.GetNewGroup(), created)
	}

	ended, lasting := 0, false
	for _, i := range before.instances {
		if !slices.Contains(after.instanceIDs(), i.ID) {
			ended, lasting = ended+1, lasting || i.Behavior == ec2sim.Stop
		}
	}
	if want := int(said.GetReplacedInstances() + said.GetRemovedInstances()); ended != want {
		t.Errorf("the plan said that %d instances would end, and %d did", want, ended)
	}
	if stopped := len(lists.Filter(after.instances, isStopped)); stopped != int(said.GetStoppedInstances()) {
		t.Errorf("the plan said that %d instances would stop, and %d did", said.GetStoppedInstances(), stopped)
	}
	if lasting && !said.GetDiscardsDisks() {
		t.Error("disks that were meant to last were lost, and the plan did not say so")
	}
	// With weights, EC2's choice of pools decides how many instances it takes.
	launched, want := len(after.everLaunched)-len(before.everLaunched), int(said.GetReplacedInstances())+int(said.GetAddedCapacity())
	if (launched > 0) != (want > 0) || !weighted(after) && launched != want {
		t.Errorf("the plan said that %d instances would be launched, and %d were", want, launched)
	}
}

func weighted(s *scene) bool {
	return slices.ContainsFunc(s.everLaunched, func(i instance) bool { return i.Weight != 1 })
}

func judgeLowestReady(t *testing.T, said *spotdv1.Impact, goal *spotdv1.Spec, s *scene, start time.Time) {
	// An instance that stops is no longer ready either. None here starts again.
	leftAt := func(i instance) time.Time { return i.Runs[0].EndedAt }
	readyAt := func(moment time.Time) (capacity float64) {
		for _, i := range s.everLaunched {
			since := i.ReadyAt
			if goal.GetRollout().GetReady() == spotdv1.Readiness_READINESS_RUNNING {
				since = i.RunningAt
			}
			if !since.IsZero() && !since.After(moment) && (leftAt(i).IsZero() || leftAt(i).After(moment)) {
				capacity += i.Weight
			}
		}
		return capacity
	}
	lowest := readyAt(start.Add(-time.Nanosecond))
	for _, i := range s.everLaunched {
		if !leftAt(i).IsZero() {
			lowest = math.Min(lowest, readyAt(leftAt(i)))
		}
	}
	if want := said.GetLowestReadyCapacity(); lowest < want || !weighted(s) && lowest != want {
		t.Errorf("the plan said that ready capacity would fall to %v, and it fell to %v", want, lowest)
	}
}
