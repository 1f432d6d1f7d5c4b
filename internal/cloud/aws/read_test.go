package aws

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/cloudtest"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

func TestReadTellsWhatEC2Says(t *testing.T) {
	eachKind(t, ec2sim.Instant, spec.Kinds(), func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		s := cloudtest.Simple(kind, 1)
		s.Launch.SecurityGroups, s.Launch.InstanceProfile, s.Launch.Ipv6AddressCount = []string{demoGroup}, new("demo"), new(int32(1))
		q := cloud.Query{Groups: r.Launch(s), Ready: noneReady, StatusChecks: true}
		facts := r.Sim.World().Instances[0]
		q.VolumeTags = []string{facts.Volumes[0].ID}
		expect.NoError(t, r.Tag(t.Context(), []string{facts.ID, facts.Volumes[0].ID}, map[string]string{"team": "ci"}, nil))

		o := r.read(q)
		got := o.Instances[facts.ID]
		expect.Equal(t, "instance", got, &cloud.Instance{
			ID: facts.ID, Group: q.Groups[0], State: cloud.Running, LaunchTime: facts.LaunchedAt,
			Zone: "us-east-1a", Subnet: subnetA, Type: "m5.large", Image: image, Platform: spotdv1.Platform_PLATFORM_LINUX,
			PrivateIP: facts.PrivateIP, PublicIP: facts.PublicIP, IPv6: facts.IPv6,
			Template: got.Template, Tags: map[string]string{"team": "ci"},
			SecurityGroups: []string{demoGroup}, InstanceProfile: facts.InstanceProfile, SourceDestCheck: true,
			MetadataTokens: conv.FromWord[spotdv1.MetadataTokens](facts.Metadata.Tokens), RootDevice: "/dev/xvda",
			Volumes: []cloud.Volume{{ID: facts.Volumes[0].ID, Device: "/dev/xvda", DeleteOnTermination: true}},
			Checks:  statepb.Checks_CHECKS_PASSED, VCPUs: 2, MemoryMiB: 8192,
			SpotPrice: expect.Must(r.SpotPrices(t.Context(), []cloud.Product{productOf(got)}))[productOf(got)]["us-east-1a"],
		})
		expect.Equal(t, "volume tags", o.VolumeTags, map[string]map[string]string{facts.Volumes[0].ID: {"team": "ci"}})
		expect.Equal(t, "template", got.Template.GetId(), facts.TemplateID)
		expect.Equal(t, "has a price", got.SpotPrice > 0, true)
		expect.Equal(t, "group", o.Groups[got.Group].State, cloud.GroupActive)
		expect.Equal(t, "filled", o.Groups[got.Group].Filled, kind != spotInstance)

		expect.NoError(t, r.Sim.Interrupt(facts.ID, 2*time.Minute))
		reclaimAt := time.Now().Add(2 * time.Minute)
		time.Sleep(30 * time.Second)
		got = r.read(q).Instances[facts.ID]
		expect.Equal(t, "warned", []any{got.Warned, got.ReclaimAt}, []any{true, reclaimAt})
		time.Sleep(3 * time.Minute)
		q.Instances = []cloud.InstanceRef{{ID: facts.ID, Group: got.Group}, {ID: unknownID, Group: got.Group}}
		o = r.read(q)
		got = o.Instances[facts.ID]
		expect.Equal(t, "it and its replacement", len(o.Instances), 2)
		expect.Equal(t, "afterwards", []any{got.State, got.Cause, got.Warned, got.Group}, []any{cloud.Terminated, cloud.CauseInterruption, false, q.Groups[0]})
	})
}

func TestCallsGrowWithPages(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		var queries []cloud.Query
		for _, kind := range fleetKinds {
			intent := r.Intents(cloudtest.Simple(kind, 10))[0]
			for i := range 500 {
				intent.Token = fmt.Sprint(kind, i)
				queries = append(queries, cloud.Query{Groups: []string{r.MustCreate(intent).Groups[0]}, Trouble: true})
			}
		}
		var all []cloud.Observation
		calls := r.CallsDuring(func() { all = r.Read(t.Context(), queries) })
		t.Logf("1,000 fleets and 10,000 instances: %d calls, every %v", len(calls), r.RestInterval())
		if len(calls) > 25 {
			t.Errorf("%d calls, want at most 25", len(calls))
		}
		tagMaps := map[uintptr]bool{}
		for _, o := range all {
			expect.Equal(t, "groups and instances", []int{len(o.Groups), len(o.Instances)}, []int{1, 10})
			for _, i := range o.Instances {
				tagMaps[reflect.ValueOf(i.Tags).Pointer()] = true
			}
		}
		expect.Equal(t, "distinct tag maps", len(tagMaps), 1)

		pages := len(slices.DeleteFunc(calls, func(c ec2sim.Call) bool { return c.Action != "DescribeInstances" }))
		full := time.Duration(pages) * time.Second / 5 // a quarter of 20 a second
		expect.Equal(t, "interval", r.RestInterval(), full)

		one := queries[0]
		for id := range all[0].Instances {
			one.Instances = append(one.Instances, cloud.InstanceRef{ID: id, Group: one.Groups[0]})
		}
		expect.Equal(t, "calls for one", r.actions(func() { r.read(one) }), []string{"DescribeFleets", "DescribeInstances", "DescribeSpotInstanceRequests"})
		expect.Equal(t, "by id", r.sent("DescribeFleets"), map[string]string{"FleetId.1": one.Groups[0]})
		expect.Equal(t, "interval after a small read", r.RestInterval(), full)
		for range 3 {
			time.Sleep(paceMemory + time.Second)
			r.read(one)
		}
		expect.Equal(t, "interval once reads stay small", r.RestInterval(), time.Second/5)
	})
}

func TestTerminatedInstancesAreSkippedOnlyWhereTheySayNothing(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		fleet := r.Launch(cloudtest.Simple(kind, 2))[0]
		first := r.Sim.World().Instances
		named, unnamed := first[0].ID, first[1].ID
		expect.NoError(t, r.Sim.Interrupt(named, 0))
		expect.NoError(t, r.Sim.Interrupt(unnamed, 0))
		q := cloud.Query{Groups: []string{fleet}, Instances: []cloud.InstanceRef{{ID: named, Group: fleet}}, SkipTerminated: true}

		o := r.read(q)
		expect.Equal(t, "the replacements and the named one", len(o.Instances), 3)
		expect.Equal(t, "the named one", []any{o.Instances[named].State, o.Instances[named].Cause}, []any{cloud.Terminated, cloud.CauseInterruption})
		expect.Equal(t, "says so", o.MayLackTerminated, true)

		r.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		expect.NoError(t, r.Sim.Interrupt(r.Sim.World().Instances[2].ID, 0))
		expect.Equal(t, "those of a fleet that is short", len(r.read(q).Instances), 4)
	})
}

func TestSkippingStaysWithinTheLimitOnFilters(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		var queries []cloud.Query
		intent := r.Intents(cloudtest.Simple(ec2Fleet, 1))[0]
		for i := range maxFilterValues {
			intent.Token = fmt.Sprint(i)
			queries = append(queries, cloud.Query{Groups: r.MustCreate(intent).Groups, SkipTerminated: true})
		}
		for _, o := range r.Read(t.Context(), queries) {
			expect.Equal(t, "error and instances", []any{o.Err, len(o.Instances)}, []any{(*cloud.Error)(nil), 1})
		}
	})
}

func TestALargeReadIsHandedOverInParts(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		var queries []cloud.Query
		for i := range 3 {
			intent := r.Intents(cloudtest.Simple(fleetKinds[0], 300))[0]
			intent.Token = fmt.Sprint(i)
			queries = append(queries, cloud.Query{Groups: r.MustCreate(intent).Groups, Size: partSize / 2, StatusChecks: true, Ready: func(string) bool { return false }})
		}
		var listedBefore []int
		listings := func() int {
			return len(slices.DeleteFunc(r.Sim.Calls(), func(c ec2sim.Call) bool { return c.Action != "DescribeInstances" }))
		}
		actions := r.actions(func() {
			r.Poll(t.Context(), queries, func(i int, o cloud.Observation) {
				listedBefore = append(listedBefore, listings())
				expect.Equal(t, "instances", len(o.Instances), 300)
				for _, instance := range o.Instances {
					expect.Equal(t, "group", instance.Group, queries[i].Groups[0])
					expect.Equal(t, "checks", instance.Checks, statepb.Checks_CHECKS_PASSED)
				}
			})
		})
		expect.Equal(t, "listings before each answer", listedBefore, []int{2, 2, 3})
		expect.Equal(t, "reads of fleets", len(slices.DeleteFunc(actions, func(a string) bool { return a != "DescribeFleets" })), 1)
	})
}

func TestUnknownGroupHidesNoOther(t *testing.T) {
	eachKind(t, ec2sim.Instant, spec.Kinds(), func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		known := r.Launch(cloudtest.Simple(kind, 1))[0]
		o := r.read(cloud.Query{Groups: []string{known[:len(known)-4] + "0000", known, "*"}})
		expect.Equal(t, "groups", slices.Collect(maps.Keys(o.Groups)), []string{known})
		expect.Equal(t, "instances", len(o.Instances), 1)
		r.Launch(cloudtest.Simple(kind, 1))
		expect.Equal(t, "what a wildcard matches", len(r.read(cloud.Query{Groups: []string{"*"}}).Instances), 0)
	})
}

func (r *testRegion) volumeIDs() []string {
	return lists.Map(r.Sim.World().Instances, func(i ec2sim.Instance) string { return i.Volumes[0].ID })
}

func TestFailuresSpoilOnlyWhatTheyConcern(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		queries := lists.Map([]spotdv1.Kind{ec2Fleet, spotFleet, spotInstance}, func(kind spotdv1.Kind) cloud.Query {
			groups := r.Launch(cloudtest.Simple(kind, 1))
			return cloud.Query{Groups: groups, Ready: noneReady, StatusChecks: kind == ec2Fleet, VolumeTags: r.volumeIDs()}
		})
		for action, want := range map[string][]string{
			"DescribeFleets":               {"failed", "read", "read"},
			"DescribeSpotFleetRequests":    {"read", "failed", "read"},
			"DescribeSpotInstanceRequests": {"read", "read", "failed"},
			"DescribeInstances":            {"failed", "failed", "failed"},
			"DescribeInstanceStatus":       {"unchecked", "read", "read"},
			"DescribeVolumes":              {"read", "read", "read"},
		} {
			r.Sim.ClearFaults()
			r.Sim.AddFault(ec2sim.Fault{Action: action, Status: 500})
			expect.Equal(t, "without "+action, lists.Map(r.Read(t.Context(), queries), func(o cloud.Observation) string {
				switch {
				case o.Err != nil && o.Groups == nil && o.Instances == nil:
					return "failed"
				case o.ChecksErr != nil:
					return "unchecked"
				case len(o.Instances) == 1:
					return "read"
				}
				return "incomplete"
			}), want)
		}
	})
}

func TestOptionalCallsDoNotSlowARead(t *testing.T) {
	for _, action := range []string{"DescribeSpotInstanceRequests", "DescribeFleetHistory", "DescribeSpotPriceHistory", "DescribeVolumes", "DescribeTargetGroupAttributes", "DescribeLaunchTemplates", "DescribeLaunchTemplateVersions"} {
		t.Run(action, func(t *testing.T) {
			simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
				r.Sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(2)})
				q := cloud.Query{Groups: r.Launch(cloudtest.Simple(ec2Fleet, 2)), Ready: noneReady, Trouble: true}
				q.TargetGroups, q.Draining, q.VolumeTags = []string{targetARN}, true, r.volumeIDs()
				q.Templates, q.TemplateVersions = []*statepb.TemplateRef{{Id: r.Sim.World().LaunchTemplates[0].ID, Version: 1}}, true
				took := func() time.Duration {
					time.Sleep(10 * time.Second)
					return time.Since(r.read(q).At)
				}
				r.Sim.AddFault(ec2sim.Fault{Action: action, Status: 500})
				expect.Equal(t, "while it fails", took(), 0)
				r.Hang(action)
				expect.Equal(t, "when it first hangs", took(), optionalTimeout)
				expect.Equal(t, "while it hangs", took(), 0)
			})
		})
	}
}

func TestReadIsWholeOnAHostileEC2(t *testing.T) {
	simulate(t, ec2sim.Hostile, func(t *testing.T, r *testRegion) {
		q := cloud.Query{Groups: slices.Concat(r.Launch(cloudtest.Simple(ec2Fleet, 20)), r.Launch(cloudtest.Simple(spotFleet, 20)), r.Launch(cloudtest.Simple(spotInstance, 5)))}
		time.Sleep(10 * time.Minute)
		for range 40 {
			o := r.read(q)
			expect.Equal(t, "instances", slices.Sorted(maps.Keys(o.Instances)), r.Live())
			expect.Equal(t, "groups", len(o.Groups), 7)
		}
		for _, kind := range []ec2sim.FaultKind{ec2sim.FaultShortPage, ec2sim.FaultEmptyPage, ec2sim.FaultServerError} {
			expect.Equal(t, "met "+string(kind), r.Sim.FaultCounts()[kind] > 0, true)
		}
	})
}

func TestEveryFieldMayBeAbsent(t *testing.T) {
	expect.Equal(t, "instance", new(interner).instance(&types.Instance{
		BlockDeviceMappings: make([]types.InstanceBlockDeviceMapping, 1), Tags: make([]types.Tag, 1),
	}).Volumes, nil)
	for _, g := range []*Group{
		ec2FleetGroup(&types.FleetData{LaunchTemplateConfigs: make([]types.FleetLaunchTemplateConfig, 1)}),
		spotFleetGroup(&types.SpotFleetRequestConfig{}),
		spotRequestGroup(&types.SpotInstanceRequest{}),
	} {
		expect.Equal(t, "state", g.State, cloud.GroupSubmitted)
	}
}

func lastTrouble(g *cloud.Group) cloud.Trouble {
	if len(g.Troubles) == 0 {
		return cloud.Trouble{}
	}
	return g.Troubles[len(g.Troubles)-1]
}

func TestTrouble(t *testing.T) {
	for name, tc := range map[string]struct {
		cause func(*testRegion, *spotdv1.Spec)
		want  cloud.Class
	}{
		"shortage": {func(r *testRegion, _ *spotdv1.Spec) { r.Sim.SetCapacity(ec2sim.Capacity{}) }, cloud.NoCapacity},
		"shortage that looks invalid": {func(r *testRegion, _ *spotdv1.Spec) {
			r.ReplaceSim(ec2sim.Options{Quirks: &ec2sim.Quirks{ShortageLooksInvalid: true}})
			r.Sim.SetCapacity(ec2sim.Capacity{})
		}, cloud.NoCapacity},
		"price": {func(_ *testRegion, s *spotdv1.Spec) { s.MaxPrice = new("0.001") }, cloud.PriceTooLow},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, ec2sim.Instant, spec.Kinds(), func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
				s := cloudtest.Simple(kind, 1)
				tc.cause(r, s)
				q := cloud.Query{Groups: r.Launch(s), Trouble: true}
				time.Sleep(5 * time.Minute)
				g := r.read(q).Groups[q.Groups[0]]
				_ = cloudtest.Failure(t, lastTrouble(g).Error, tc.want)
				expect.Equal(t, "filled", g.Filled, false)
				if age := time.Since(lastTrouble(g).At); age < 0 || age > 5*time.Minute {
					t.Errorf("the trouble is %v old", age)
				}
			})
		})
	}
}

func TestTroubleShowsAfterAModify(t *testing.T) {
	eachKind(t, ec2sim.Realistic, fleetKinds, func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		r.Sim.SetCapacity(ec2sim.Capacity{})
		q := cloud.Query{Groups: r.Launch(cloudtest.Simple(kind, 1)), Trouble: true}
		for total := range int32(3) {
			time.Sleep(90 * time.Second) // the fleet tries again, and says why it failed, once a minute
			_ = cloudtest.Failure(t, lastTrouble(r.read(q).Groups[q.Groups[0]]).Error, cloud.NoCapacity)
			expect.NoError(t, r.Modify(t.Context(), cloud.FleetChange{ID: q.Groups[0], Total: new(total + 2)}))
		}
	})
}

func TestHistoryIsReadEverMoreRarely(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		r.Sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(2)})
		q := cloud.Query{Groups: r.Launch(cloudtest.Simple(kind, 2)), Trouble: true}
		readsIn := func(seconds int) (n int) {
			for range seconds {
				if g := r.read(q).Groups[q.Groups[0]]; g.TroubleRead {
					_ = cloudtest.Failure(t, lastTrouble(g).Error, cloud.Quota)
					n++
				}
				time.Sleep(time.Second)
			}
			return n
		}
		expect.Equal(t, "reads at first", readsIn(8), 4)
		time.Sleep(10 * time.Minute)
		expect.Equal(t, "reads later", readsIn(60), 2)

		r.Sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(-1)})
		g := r.read(q).Groups[q.Groups[0]]
		expect.Equal(t, "once it is full", []any{g.Troubles == nil, g.TroubleRead}, []any{true, true})
	})
}

func TestHistoryNeverWaitsAndIsFair(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		r.Sim.SetCapacity(ec2sim.Capacity{})
		q, intent := cloud.Query{Trouble: true}, r.Intents(cloudtest.Simple(ec2Fleet, 1))[0]
		for i := range 120 {
			intent.Token = fmt.Sprint("fleet", i)
			q.Groups = append(q.Groups, r.MustCreate(intent).Groups[0])
		}
		explained := map[string]bool{}
		for range 2 {
			o := r.read(q)
			expect.Equal(t, "time taken", time.Since(o.At), 0)
			for id, g := range o.Groups {
				if g.TroubleRead {
					explained[id] = true
				}
			}
			time.Sleep(10 * time.Second)
		}
		expect.Equal(t, "fleets explained", len(explained), 120)
	})
}

func anyTagged(cloud.Tagged) bool { return true }

func TestTagged(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		fleet, request, ended := r.Launch(cloudtest.Simple(ec2Fleet, 1))[0], r.Launch(cloudtest.Simple(spotInstance, 1))[0], r.Launch(cloudtest.Simple(spotFleet, 0))
		expect.NoError(t, r.Cancel(t.Context(), ended, cloud.Permit{}))
		expect.NoError(t, r.Tag(t.Context(), r.Live(), map[string]string{cloud.TagOwner: "other"}, nil))
		world := r.Sim.World()
		want := []cloud.Tagged{
			{ID: fleet, State: "active", Owner: "store", Request: "web", Intent: "token-2"},
			{ID: request, State: "active", Owner: "store", Request: "web", Intent: "token-3"},
			{ID: world.LaunchTemplates[0].ID, Owner: "store", Request: "web", Intent: "token-1"},
			{ID: world.LaunchTemplates[1].ID, Owner: "store", Request: "web", Intent: "token-4"},
			{ID: world.Instances[0].ID, State: "running", Owner: "other", Group: fleet},
			{ID: world.Instances[1].ID, State: "running", Owner: "other", Group: request},
		}
		got := expect.Must(r.Tagged(t.Context(), anyTagged))
		if len(got) != len(want) || slices.ContainsFunc(want, func(w cloud.Tagged) bool { return !slices.Contains(got, w) }) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestTaggedListsUnattachedVolumes(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		s := cloudtest.Simple(spotInstance, 3)
		s.Launch.RootVolume = &spotdv1.Volume{DeleteOnTermination: new(false)}
		expect.NoError(t, r.Cancel(t.Context(), r.Launch(s), cloud.Permit{}))
		instances := r.Sim.World().Instances
		attached, left, untagged := instances[0], instances[1], instances[2]
		expect.NoError(t, r.Tag(t.Context(), []string{attached.Volumes[0].ID, left.Volumes[0].ID}, map[string]string{cloud.TagOwner: "store", cloud.TagRequest: "web"}, nil))
		expect.NoError(t, r.Terminate(t.Context(), []string{left.ID, untagged.ID}, cloud.Permit{}))
		expect.Equal(t, "tagged", expect.Must(r.Tagged(t.Context(), anyTagged)), []cloud.Tagged{{ID: left.Volumes[0].ID, State: "available", Owner: "store", Request: "web"}})
	})
}

func TestChecks(t *testing.T) {
	for statuses, want := range map[[3]types.SummaryStatus]statepb.Checks{
		{"ok", "ok", "ok"}:                statepb.Checks_CHECKS_PASSED,
		{"ok", "ok", ""}:                  statepb.Checks_CHECKS_PASSED,
		{"initializing", "ok", "ok"}:      statepb.Checks_CHECKS_UNKNOWN,
		{"ok", "insufficient-data", "ok"}: statepb.Checks_CHECKS_UNKNOWN,
		{"impaired", "initializing", ""}:  statepb.Checks_CHECKS_IMPAIRED,
		{"ok", "impaired", "ok"}:          statepb.Checks_CHECKS_IMPAIRED,
		{"ok", "ok", "impaired"}:          statepb.Checks_CHECKS_IMPAIRED,
	} {
		expect.Equal(t, fmt.Sprint(statuses), checksOf(types.InstanceStatus{
			InstanceStatus:    &types.InstanceStatusSummary{Status: statuses[0]},
			SystemStatus:      &types.InstanceStatusSummary{Status: statuses[1]},
			AttachedEbsStatus: &types.EbsStatusSummary{Status: statuses[2]},
		}), want)
	}
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		s := cloudtest.Simple(ec2Fleet, 1)
		s.Launch.Image = new(ec2sim.UnhealthyImage)
		o := r.read(cloud.Query{Groups: r.Launch(s), Ready: noneReady, StatusChecks: true})
		expect.Equal(t, "of an unhealthy image", o.Instances[r.Live()[0]].Checks, statepb.Checks_CHECKS_IMPAIRED)
	})
}

func TestReclaimed(t *testing.T) {
	for code, want := range map[string]bool{
		"instance-terminated-no-capacity": true, "instance-stopped-no-capacity": true,
		"instance-terminated-by-price": true, "instance-stopped-by-price": true,
		"instance-terminated-capacity-oversubscribed": true,
		"instance-terminated-by-experiment":           true, "instance-stopped-by-experiment": true,
		"instance-terminated-by-user": false, "instance-terminated-by-service": false, "instance-terminated-by-schedule": false,
		"marked-for-stop-by-experiment": false, "capacity-oversubscribed": false, "price-too-low": false, "fulfilled": false,
	} {
		expect.Equal(t, code, spotRequestGroup(&types.SpotInstanceRequest{Status: &types.SpotInstanceStatus{Code: &code}}).Reclaimed, want)
	}
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		s := cloudtest.Simple(spotInstance, 1)
		s.Lifetime = spotdv1.Lifetime_LIFETIME_ONE_TIME
		groups := r.Launch(s)
		expect.NoError(t, r.Sim.Interrupt(r.Live()[0], 0))
		expect.Equal(t, "after an interruption", r.read(cloud.Query{Groups: groups}).Groups[groups[0]].Reclaimed, true)
	})
}

func TestPriceCapIsTrouble(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		s := cloudtest.Simple(kind, 10)
		proto.Merge(s, cloudtest.Parse(`fleet {max_total_price: "0.1"}`))
		groups := r.Launch(s)
		_ = cloudtest.Failure(t, lastTrouble(r.read(cloud.Query{Groups: groups, Trouble: true}).Groups[groups[0]]).Error, cloud.PriceCap)
	})
}

func TestHistoryIsReadWhileAFleetIsModifying(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		q := cloud.Query{Groups: r.Launch(cloudtest.Simple(kind, 2)), Trouble: true}
		readsHistory := func() bool {
			return slices.ContainsFunc(r.actions(func() { r.read(q) }), func(action string) bool { return strings.HasSuffix(action, "History") })
		}
		expect.Equal(t, "at rest", readsHistory(), false)
		r.Sim.SetModifyTime(time.Minute)
		expect.NoError(t, r.Modify(t.Context(), cloud.FleetChange{ID: q.Groups[0], Total: new(int32(1))}))
		expect.Equal(t, "while modifying", readsHistory(), true)
	})
}

func TestTroubleShowsWhileTheTargetKeepsChanging(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *testRegion, kind spotdv1.Kind) {
		r.Sim.SetCapacity(ec2sim.Capacity{})
		r.Sim.SetModifyTime(time.Second / 2)
		q := cloud.Query{Groups: r.Launch(cloudtest.Simple(kind, 1)), Trouble: true}
		for second := range int32(60) {
			expect.NoError(t, r.Modify(t.Context(), cloud.FleetChange{ID: q.Groups[0], Total: new(second + 2)}))
			if g := r.read(q).Groups[q.Groups[0]]; second%2 == 0 {
				_ = cloudtest.Failure(t, lastTrouble(g).Error, cloud.NoCapacity)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestOnlyALongListingIsSplit(t *testing.T) {
	for _, tc := range []struct{ fleets, instances, want int }{
		{0, 0, 1}, {100, 1000, 100}, {1, 50_000, 1}, {300, 0, 150}, {300, 6000, 100}, {100, 50_000, 25}, {1000, 100_000, 200},
	} {
		expect.Equal(t, fmt.Sprint("the fleets in a listing, for ", tc), (&listing{values: make([]string, tc.fleets), size: tc.instances}).chunkSize(), tc.want)
	}
}
