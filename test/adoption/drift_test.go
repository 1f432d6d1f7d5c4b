package adoption

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

type policy string

const (
	report  policy = "report"
	repair  policy = "repair"
	enforce policy = "enforce"
)

// A scene is one request's part of EC2, as the simulator has it.
type scene struct {
	group     string
	fleet     ec2sim.Fleet // zero for Spot Instance requests
	instances []ec2sim.Instance
	tags      map[string]map[string]string
}

func (a *account) scene(name string) scene {
	groups := a.Of(name).Groups()
	s := scene{instances: a.Live(groups...), tags: a.tags()}
	if len(s.instances) > 0 {
		s.group = s.instances[0].GroupID
	}
	if s.group != "" && !strings.HasPrefix(s.group, "sir-") {
		s.fleet = a.Fleet(s.group)
	}
	return s
}

func (s scene) all(holds func(ec2sim.Instance) bool) bool {
	return len(s.instances) == 2 && !slices.ContainsFunc(s.instances, func(i ec2sim.Instance) bool { return !holds(i) })
}

func switchTemplate(o others, s scene) {
	pools := slices.Clone(s.fleet.Pools)
	pools[0].TemplateVersion = o.addVersion(pools[0].TemplateID, pools[0].TemplateVersion)
	o.setPools(s.group, pools)
}

func sameTarget(_, now scene) bool { return now.fleet.Target == 2 && len(now.instances) == 2 }

func samePools(before, now scene) bool {
	return fmt.Sprint(before.fleet.Pools) == fmt.Sprint(now.fleet.Pools)
}

// memberships has one kind for each way in which spotd finds its instances.
var memberships = []scenario.Kind{spotFleet, spotInstance}

var drifts = []struct {
	name  string
	kinds []scenario.Kind
	cause func(others, scene)
	// words are in what spotd says of it.
	words  string
	undone func(before, now scene) bool
	// ending is set if undoing it takes enforce, and audited if it shows only in an occasional read.
	ending, audited bool
	// instant is set if putting it back is one decision, which leaves no condition.
	instant bool
}{
	{name: "target lowered", kinds: scenario.Fleets, words: "target", undone: sameTarget, instant: true,
		cause: func(o others, s scene) { o.SetTarget(s.group, 1) }},
	{name: "target raised", kinds: scenario.Fleets, words: "target", undone: sameTarget, instant: true, ending: true,
		cause: func(o others, s scene) { o.SetTarget(s.group, 4) }},
	{name: "tag removed from the group", kinds: scenario.AllKinds, words: "Team",
		cause:  func(o others, s scene) { o.RemoveTag(s.group, "Team") },
		undone: func(before, now scene) bool { return now.tags[before.group]["Team"] == "ci" }},
	{name: "tag changed on an instance", kinds: memberships, words: "Team",
		cause:  func(o others, s scene) { o.SetTag(s.instances[0].ID, "Team", "theirs") },
		undone: func(before, now scene) bool { return now.tags[before.instances[0].ID]["Team"] == "ci" }},
	{name: "tag removed from a volume", kinds: []scenario.Kind{ec2Fleet}, words: "Backup", audited: true,
		cause:  func(o others, s scene) { o.RemoveTag(s.instances[0].Volumes[0].ID, "Backup") },
		undone: func(before, now scene) bool { return now.tags[before.instances[0].Volumes[0].ID]["Backup"] == "none" }},
	{name: "pool added", kinds: scenario.Fleets, words: "pools", undone: samePools,
		cause: func(o others, s scene) {
			o.setPools(s.group, append(slices.Clone(s.fleet.Pools), ec2sim.Pool{InstanceType: "c5.large", Subnet: subnetA}))
		}},
	{name: "template switched", kinds: scenario.Fleets, words: "launch template", undone: samePools, cause: switchTemplate},
	{name: "instance launched from a switched template", kinds: []scenario.Kind{spotFleet}, words: "template", ending: true,
		cause: func(o others, s scene) {
			switchTemplate(o, s)
			o.Terminate(s.instances[0].ID)
		},
		undone: func(_, now scene) bool { return now.all(func(i ec2sim.Instance) bool { return i.Image == image }) }},
	{name: "source-dest check turned on", kinds: memberships, words: "source_dest_check",
		cause: func(o others, s scene) {
			o.check(o.EC2.ModifyInstanceAttribute(o.t.Context(), &ec2.ModifyInstanceAttributeInput{
				InstanceId: &s.instances[0].ID, SourceDestCheck: &types.AttributeBooleanValue{Value: new(true)},
			}))
		},
		undone: func(_, now scene) bool { return now.all(func(i ec2sim.Instance) bool { return !i.SourceDestCheck }) }},
	{name: "security groups changed", kinds: memberships, words: "security_groups", ending: true,
		cause: func(o others, s scene) {
			o.check(o.EC2.ModifyInstanceAttribute(o.t.Context(), &ec2.ModifyInstanceAttributeInput{InstanceId: &s.instances[0].ID, Groups: []string{"sg-00000000000000002"}}))
		},
		undone: func(_, now scene) bool {
			return now.all(func(i ec2sim.Instance) bool { return slices.Equal(i.SecurityGroups, []string{"sg-00000000000000001"}) })
		}},
	{name: "cancelled", kinds: scenario.AllKinds, words: "cancelled", ending: true, instant: true,
		cause:  func(o others, s scene) { o.cancel(s.group, s.instances[0].ID) },
		undone: func(_, now scene) bool { return len(now.instances) == 2 }},
}

func TestEachPolicyAgainstEachDrift(t *testing.T) {
	t.Parallel()
	for _, drift := range drifts {
		for _, k := range drift.kinds {
			run(t, drift.name+"/"+string(k), instant, func(a *account) {
				// The three policies share a daemon, and so its sweeps.
				policies, before := []policy{report, repair, enforce}, map[policy]scene{}
				request := func(p policy) *spotdv1.SpotRequest { return a.request(string(p), k, "on_drift: "+string(p)) }
				a.ReachAll(request(report), request(repair), request(enforce))
				told := func(p policy, where string, messages []string) {
					a.T.Helper()
					if !strings.Contains(strings.Join(messages, "\n"), drift.words) {
						a.T.Errorf("%s: nothing about %q in %s: %q", p, drift.words, where, messages)
					}
				}
				for _, p := range policies {
					before[p] = a.scene(string(p))
					drift.cause(a.others, before[p])
					told(p, "the plan", driftIn(a.PlanAll(request(p)).Plans[0].Drift))
				}
				caused, firstCall := time.Now(), len(a.Sim.Calls())
				switch {
				case drift.audited:
					time.Sleep(42 * pollInterval)
				case drift.ending:
					time.Sleep(settling)
				default:
					time.Sleep(2 * pollInterval)
				}

				for _, p := range policies {
					events, conditions := a.driftEvents(string(p))
					told(p, "the events", events)
					undone := p == enforce || p == repair && !drift.ending
					expect.Equal(a.T, fmt.Sprintf("%s: whether it is undone", p), drift.undone(before[p], a.scene(string(p))), undone)
					standing, planned := driftIn(a.Of(string(p)).Status().Conditions), driftIn(a.PlanAll(request(p)).Plans[0].Drift)
					if undone {
						expect.Equal(a.T, fmt.Sprintf("%s: drift that is left", p), slices.Concat(standing, planned), []string{})
						expect.Equal(a.T, fmt.Sprintf("%s: the phase", p), a.Of(string(p)).Status().Phase, spotdv1.Status_Ready)
					} else {
						told(p, "the conditions", standing)
						told(p, "a later plan", planned)
					}
					if undone && !drift.instant {
						told(p, "past conditions", conditions)
					}
					for _, i := range a.Sim.World().Instances {
						if p != enforce && i.Tags["spotd:request"] == string(p) && i.EndedAt.After(caused) {
							a.T.Errorf("%s: %s was ended by %s", p, i.ID, i.EndedBy)
						}
					}
				}
				a.wantUntouched(before[report], a.Sim.Calls()[firstCall:])
			})
		}
	}
}

// wantUntouched checks that no write names a part of the scene.
func (a *account) wantUntouched(s scene, calls []ec2sim.Call) {
	a.T.Helper()
	ids := []string{s.group}
	for _, i := range s.instances {
		ids = append(ids, i.ID, i.GroupID, i.Volumes[0].ID)
	}
	for _, c := range calls {
		for _, value := range c.Params {
			if c.IsWrite() && slices.Contains(ids, value) {
				a.T.Errorf("%s was sent for %s", c.Action, value)
			}
		}
	}
}

func TestAnAutoscalersTargetSurvivesATagEdit(t *testing.T) {
	forKinds(t, scenario.Fleets, brisk, func(a *account, k scenario.Kind) {
		request := a.request("web", k, "on_drift: report")
		a.ReachAll(request)
		id := a.Groups()[0]
		for _, tc := range []struct {
			target int32
			// noticing is how long spotd has to see the new target before the edit comes.
			noticing time.Duration
		}{{5, settling}, {1, settling}, {3, 0}} {
			a.others.SetTarget(id, tc.target)
			time.Sleep(tc.noticing)
			team := fmt.Sprint("team-", tc.target)
			request.Spec.Tags["Team"] = team
			a.ReachAll(request)
			time.Sleep(settling)

			expect.Equal(a.T, "the target", a.Fleet(id).Target, int(tc.target))
			expect.Equal(a.T, "the target in the status", a.Status().TargetCapacity, tc.target)
			expect.Equal(a.T, "instances", len(a.Live()), int(tc.target))
			for _, i := range a.Live() {
				expect.Equal(a.T, "the tag of "+i.ID, i.Tags["Team"], team)
			}
		}

		a.ReachAll(scenario.Edited(request, func(s *spotdv1.Spec) { s.Capacity = new(int32(4)) }))
		expect.Equal(a.T, "the target once the user names one", a.Fleet(id).Target, 4)
		expect.Equal(a.T, "drift", driftIn(a.Status().Conditions), []string{})
	})
}

func TestTagsThatOthersAddAreLeftAlone(t *testing.T) {
	forKinds(t, scenario.AllKinds, instant, func(a *account, k scenario.Kind) {
		request := a.request("web", k, "on_drift: enforce")
		a.ReachAll(request)
		s := a.scene("web")
		for _, id := range []string{s.group, s.instances[0].ID, s.instances[0].Volumes[0].ID} {
			a.others.SetTag(id, "CostCentre", "7")
		}
		a.wantQuiet(settling, request)
	})
}

// wantQuiet lets time pass, in which spotd must see no drift and write nothing.
func (a *account) wantQuiet(span time.Duration, requests ...*spotdv1.SpotRequest) {
	a.T.Helper()
	writes := a.WatchWrites()
	time.Sleep(span)
	expect.Equal(a.T, "writes", writes(), []string{})
	for _, request := range requests {
		a.wantUndisturbed(request)
	}
}

func TestAnInstanceThatItsUserStoppedIsNotDrift(t *testing.T) {
	t.Parallel()
	for _, behavior := range []string{"stop", "hibernate"} {
		run(t, behavior, instant, func(a *account) {
			request := a.request("box", spotInstance, "interruption_behavior: "+behavior)
			request.Spec.Launch.RootVolume.Encrypted = new(true)
			a.ReachAll(request)
			a.others.Stop(a.Live()[0].ID)
			a.wantQuiet(settling, request)
			expect.Equal(a.T, "the cause", a.Of("box").Status().Conditions[0].Reason, spotdv1.Reason_REASON_STOPPED_BY_USER)
			expect.Equal(a.T, "instances that ever were", len(a.Sim.World().Instances), 2)
		})
	}
}

func TestExpiryIsNotDrift(t *testing.T) {
	forKinds(t, scenario.AllKinds, instant, func(a *account, k scenario.Kind) {
		request := a.request("web", k, "on_drift: enforce", "valid_until: "+time.Now().Add(4*time.Minute).UTC().Format(time.RFC3339))
		a.ReachAll(request)
		a.wantQuiet(4*time.Minute+settling, request)
		expect.Equal(a.T, "the phase", a.Status().Phase, spotdv1.Status_Finished)
		expect.Equal(a.T, "instances", len(a.Live()), 2)
	})
}

func TestAFinishedOneTimeRequestIsNotDrift(t *testing.T) {
	forKinds(t, scenario.AllKinds, instant, func(a *account, k scenario.Kind) {
		request := a.request("job", k, "lifetime: one-time")
		a.ReachAll(request)
		a.others.Terminate(a.Live()[0].ID)
		a.Check(a.Sim.Interrupt(a.Live()[0].ID, 0))
		a.wantQuiet(settling, request)
		expect.Equal(a.T, "the phase", a.Of("job").Status().Phase, spotdv1.Status_Finished)
		expect.Equal(a.T, "instances", len(a.Live()), 0)
	})
}

func TestAQuietHourOnAHostileEC2(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		run(t, fmt.Sprint("seed ", seed), ec2sim.Options{Profile: ec2sim.Hostile, Seed: seed}, func(a *account) {
			// Enforce acts on any false difference. Prices, weights and strategies come back respelt.
			var requests []*spotdv1.SpotRequest
			for _, k := range scenario.AllKinds {
				own := a.request("own-"+string(k), k, "on_drift: enforce", "max_price: 0.25")
				if k != spotInstance {
					own.Spec.Pools = []*spotdv1.Pool{{Weight: new(1.0)}, {InstanceTypes: []string{"m5.xlarge"}, Weight: new(2.0)}}
					own.Spec.OnDemandCapacity = new(int32(1))
				}
				requests = append(requests, own)
			}
			theirs := map[scenario.Kind][]string{}
			for _, k := range scenario.AllKinds {
				theirs[k] = a.others.create(k)
			}
			time.Sleep(settling)
			for _, k := range scenario.AllKinds {
				adopted := a.adopting("adopted-"+string(k), theirs[k]...)
				adopted.Spec.OnDrift = spotdv1.DriftPolicy_DRIFT_POLICY_ENFORCE
				requests = append(requests, adopted)
			}
			a.ReachAll(requests...)

			running, faults := scenario.IDs(a.Live()), a.Sim.FaultCounts()
			a.wantQuiet(time.Hour, requests...)
			expect.Equal(a.T, "instances", scenario.IDs(a.Live()), running)
			for _, fault := range []ec2sim.FaultKind{ec2sim.FaultShortPage, ec2sim.FaultServerError} {
				if a.Sim.FaultCounts()[fault] == faults[fault] {
					a.T.Errorf("the hour had no %s, so it shows little", fault)
				}
			}
		})
	}
}
