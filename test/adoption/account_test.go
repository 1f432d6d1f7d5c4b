package adoption

import (
	"slices"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

const (
	image, nextImage = simtest.Image, simtest.OtherImage
	subnetA, subnetB = simtest.SubnetA, simtest.SubnetB

	ec2Fleet, spotFleet, spotInstance = scenario.EC2Fleet, scenario.SpotFleet, scenario.SpotInstance

	// pollInterval is long, since a test costs what its sweeps do.
	pollInterval = 2 * time.Minute
	// settling outlasts the stalest read, so that spotd has believed it and acted.
	settling = 8 * time.Minute
)

var (
	instant = ec2sim.Options{}
	// brisk has boots and changes that take time, but so little that spotd reads only a few times meanwhile.
	brisk = ec2sim.Options{Profile: ec2sim.Realistic, Speed: 50}
)

// An account has a daemon, and others who share it.
type account struct {
	*scenario.Scenario
	others others
}

func newAccount(s *scenario.Scenario) *account { return &account{s, others{s.Outsider, s.T}} }

func run(t *testing.T, name string, sim ec2sim.Options, test func(*account)) {
	opts := scenario.Options{Sim: sim, PollInterval: pollInterval, Defaults: []string{
		"capacity: 2", "subnets: [" + subnetA + ", " + subnetB + "]", "tags: {Team: ci}", "volume_tags: {Backup: none}",
		scenario.Image(image, "security_groups: [sg-00000000000000001]", "source_dest_check: false", "user_data: echo hello", "root_volume: {size_gib: 20}"),
	}}
	scenario.Run(t, name, opts, func(s *scenario.Scenario) { test(newAccount(s)) })
}

func forKinds(t *testing.T, kinds []scenario.Kind, opts ec2sim.Options, test func(*account, scenario.Kind)) {
	t.Parallel()
	for _, k := range kinds {
		run(t, string(k), opts, func(a *account) { test(a, k) })
	}
}

// request declares two instances.
func (a *account) request(name string, k scenario.Kind, more ...string) *spotdv1.SpotRequest {
	a.T.Helper()
	return a.Of(name).Request(append(more, k.Lines())...)
}

// adopting returns the request that adopts some objects as they are.
func (a *account) adopting(name string, ids ...string) *spotdv1.SpotRequest {
	a.T.Helper()
	found, err := a.API().Inspect(a.T.Context(), &spotdv1.InspectRequest{Ids: ids})
	a.Check(err)
	expect.Equal(a.T, "what the spec cannot express", found.Unexpressed, []string{})
	return &spotdv1.SpotRequest{Name: name, Adopt: ids, Spec: found.Spec}
}

// driftIn returns the messages of the conditions that tell of others' changes.
func driftIn(conditions []*spotdv1.Condition) (messages []string) {
	for _, c := range conditions {
		if c.Reason == spotdv1.Reason_REASON_DRIFT || c.Reason == spotdv1.Reason_REASON_CANCELLED {
			messages = append(messages, c.Message)
		}
	}
	return messages
}

// driftEvents returns the messages of a request's drift events, and of every
// drift condition that its status ever had.
func (a *account) driftEvents(name string) (events, conditions []string) {
	a.T.Helper()
	for _, e := range a.Of(name).Events() {
		if e.Type == spotdv1.EventType_EVENT_TYPE_DRIFT {
			events = append(events, e.Message)
		}
		conditions = append(conditions, driftIn(e.GetStatus().GetConditions())...)
	}
	return events, conditions
}

// wantUndisturbed checks that a request never saw drift, and that applying it again would do nothing.
func (a *account) wantUndisturbed(request *spotdv1.SpotRequest) {
	a.T.Helper()
	events, conditions := a.driftEvents(request.Name)
	plan := a.PlanAll(request).Plans[0]
	expect.Equal(a.T, "drift of "+request.Name, slices.Concat(events, conditions), []string{})
	expect.Equal(a.T, "drift in the plan of "+request.Name, driftIn(plan.Drift), []string{})
	if impact := plan.Impact; plan.Action != spotdv1.Action_ACTION_NONE || len(plan.Changes) > 0 ||
		impact.GetNewGroup() || impact.GetReplacedInstances()+impact.GetRemovedInstances() > 0 {
		a.T.Errorf("the plan is not empty: %v", plan)
	}
}

// tags returns the tags of everything in the account that has not ended, by id.
func (a *account) tags() map[string]map[string]string {
	world, tags := a.Sim.World(), map[string]map[string]string{}
	add := func(exists bool, id string, its map[string]string) {
		if exists {
			tags[id] = its
		}
	}
	for _, f := range world.Fleets {
		add(f.Live, f.ID, f.Tags)
	}
	for _, s := range world.SpotRequests {
		add(s.Live, s.ID, s.Tags)
	}
	for _, t := range world.LaunchTemplates {
		add(!t.Deleted, t.ID, t.Tags)
	}
	for _, i := range world.Instances {
		add(i.State != ec2sim.Terminated, i.ID, i.Tags)
		for _, v := range i.Volumes {
			add(!v.Deleted, v.ID, v.Tags)
		}
	}
	return tags
}
