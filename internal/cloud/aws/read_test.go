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
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

func TestReadTellsWhatEC2Says(t *testing.T) {
	eachKind(t, ec2sim.Instant, spec.Kinds(), func(t *testing.T, r *rig, kind spotdv1.Kind) {
		s := simple(kind, 1)
		s.Launch.SecurityGroups, s.Launch.InstanceProfile, s.Launch.Ipv6AddressCount = []string{demoGroup}, new("demo"), new(int32(1))
		q := cloud.Query{Groups: r.launch(s), Ready: noneReady, StatusChecks: true, VolumeTags: true}
		facts := r.sim.World().Instances[0]
		ok(t, r.Tag(t.Context(), []string{facts.ID, facts.Volumes[0].ID}, map[string]string{"team": "ci"}, nil))

		o := r.read(q)
		got := o.Instances[facts.ID]
		same(t, "instance", got, &cloud.Instance{
			ID: facts.ID, Group: q.Groups[0].ID, State: cloud.Running, LaunchTime: facts.LaunchedAt,
			Zone: "us-east-1a", Subnet: subnetA, Type: "m5.large", Image: image,
			PrivateIP: facts.PrivateIP, PublicIP: facts.PublicIP, IPv6: facts.IPv6,
			Template: got.Template, Tags: map[string]string{"team": "ci"},
			SecurityGroups: []string{demoGroup}, InstanceProfile: facts.InstanceProfile, SourceDestCheck: true,
			MetadataTokens: conv.FromWord[spotdv1.MetadataTokens](facts.Metadata.Tokens), RootDevice: "/dev/xvda",
			Volumes: []cloud.Volume{{ID: facts.Volumes[0].ID, Device: "/dev/xvda", DeleteOnTermination: true, Tags: map[string]string{"team": "ci"}}},
			Checks:  cloud.ChecksPassed, VCPUs: 2, MemoryMiB: 8192,
			SpotPrice: must(r.SpotPrices(t.Context(), []string{"m5.large"}))[cloud.PoolKey{Type: "m5.large", Zone: "us-east-1a"}],
		})
		same(t, "template", got.Template.GetId(), facts.TemplateID)
		same(t, "has a price", got.SpotPrice > 0, true)
		same(t, "group", o.Groups[got.Group].State, cloud.GroupActive)
		same(t, "filled", o.Groups[got.Group].Filled, kind != spotInstance)

		ok(t, r.sim.Interrupt(facts.ID, 2*time.Minute))
		reclaimAt := time.Now().Add(2 * time.Minute)
		time.Sleep(30 * time.Second)
		got = r.read(q).Instances[facts.ID]
		same(t, "warned", []any{got.Warned, got.ReclaimAt}, []any{true, reclaimAt})
		time.Sleep(3 * time.Minute)
		q.Instances = []cloud.InstanceRef{{ID: facts.ID, Group: got.Group}, {ID: unknownID, Group: got.Group}}
		o = r.read(q)
		got = o.Instances[facts.ID]
		same(t, "it and its replacement", len(o.Instances), 2)
		same(t, "afterwards", []any{got.State, got.Cause, got.Warned, got.Group}, []any{cloud.Terminated, cloud.CauseInterruption, false, q.Groups[0].ID})
	})
}

func TestCallsGrowWithPages(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		var queries []cloud.Query
		for _, kind := range fleetKinds {
			intent := r.intents(simple(kind, 10))[0]
			for i := range 500 {
				intent.Token = fmt.Sprint(kind, i)
				queries = append(queries, cloud.Query{Groups: []cloud.GroupRef{{ID: r.create(intent).Groups[0], Kind: kind}}, Trouble: true})
			}
		}
		var all []cloud.Observation
		calls := r.calls(func() { all = r.Read(t.Context(), queries) })
		t.Logf("1,000 fleets and 10,000 instances: %d calls, every %v", len(calls), r.RestInterval())
		if len(calls) > 25 {
			t.Errorf("%d calls, want at most 25", len(calls))
		}
		tagMaps := map[uintptr]bool{}
		for _, o := range all {
			same(t, "groups and instances", []int{len(o.Groups), len(o.Instances)}, []int{1, 10})
			for _, i := range o.Instances {
				tagMaps[reflect.ValueOf(i.Tags).Pointer()] = true
			}
		}
		same(t, "distinct tag maps", len(tagMaps), 1)

		pages := len(slices.DeleteFunc(calls, func(c ec2sim.Call) bool { return c.Action != "DescribeInstances" }))
		full := time.Duration(pages) * time.Second / 5 // a quarter of 20 a second
		same(t, "interval", r.RestInterval(), full)

		one := queries[0]
		for id := range all[0].Instances {
			one.Instances = append(one.Instances, cloud.InstanceRef{ID: id, Group: one.Groups[0].ID})
		}
		same(t, "calls for one", r.actions(func() { r.read(one) }), []string{"DescribeFleets", "DescribeInstances", "DescribeSpotInstanceRequests"})
		same(t, "by id", r.sent("DescribeFleets"), map[string]string{"FleetId.1": one.Groups[0].ID})
		same(t, "interval after a small read", r.RestInterval(), full)
		for range 3 {
			time.Sleep(paceMemory + time.Second)
			r.read(one)
		}
		same(t, "interval once reads stay small", r.RestInterval(), time.Second/5)
	})
}

func TestUnknownGroupHidesNoOther(t *testing.T) {
	eachKind(t, ec2sim.Instant, spec.Kinds(), func(t *testing.T, r *rig, kind spotdv1.Kind) {
		known := r.launch(simple(kind, 1))[0]
		o := r.read(cloud.Query{Groups: []cloud.GroupRef{{ID: known.ID[:len(known.ID)-4] + "0000", Kind: kind}, known, {ID: "*", Kind: kind}}})
		same(t, "groups", slices.Collect(maps.Keys(o.Groups)), []string{known.ID})
		same(t, "instances", len(o.Instances), 1)
		r.launch(simple(kind, 1))
		same(t, "what a wildcard matches", len(r.read(cloud.Query{Groups: []cloud.GroupRef{{ID: "*", Kind: kind}}}).Instances), 0)
	})
}

func TestFailuresSpoilOnlyWhatTheyConcern(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		queries := conv.Map([]spotdv1.Kind{ec2Fleet, spotFleet, spotInstance}, func(kind spotdv1.Kind) cloud.Query {
			return cloud.Query{Groups: r.launch(simple(kind, 1)), Ready: noneReady, StatusChecks: kind == ec2Fleet, VolumeTags: true}
		})
		for action, want := range map[string][]string{
			"DescribeFleets":               {"failed", "read", "read"},
			"DescribeSpotFleetRequests":    {"read", "failed", "read"},
			"DescribeSpotInstanceRequests": {"read", "read", "failed"},
			"DescribeInstances":            {"failed", "failed", "failed"},
			"DescribeInstanceStatus":       {"unchecked", "read", "read"},
			"DescribeVolumes":              {"read", "read", "read"},
		} {
			r.sim.ClearFaults()
			r.sim.AddFault(ec2sim.Fault{Action: action, Status: 500})
			same(t, "without "+action, conv.Map(r.Read(t.Context(), queries), func(o cloud.Observation) string {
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
			simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
				r.sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(2)})
				q := cloud.Query{Groups: r.launch(simple(ec2Fleet, 2)), Ready: noneReady, Trouble: true, VolumeTags: true}
				q.TargetGroups, q.Draining = []string{targetARN}, true
				q.Templates, q.TemplateVersions = []*statepb.TemplateRef{{Id: r.sim.World().LaunchTemplates[0].ID, Version: 1}}, true
				took := func() time.Duration {
					time.Sleep(10 * time.Second)
					return time.Since(r.read(q).At)
				}
				r.sim.AddFault(ec2sim.Fault{Action: action, Status: 500})
				same(t, "while it fails", took(), 0)
				r.hang(action)
				same(t, "when it first hangs", took(), optionalTimeout)
				same(t, "while it hangs", took(), 0)
			})
		})
	}
}

func TestReadIsWholeOnAHostileEC2(t *testing.T) {
	simulate(t, ec2sim.Hostile, func(t *testing.T, r *rig) {
		q := cloud.Query{Groups: slices.Concat(r.launch(simple(ec2Fleet, 20)), r.launch(simple(spotFleet, 20)), r.launch(simple(spotInstance, 5)))}
		time.Sleep(10 * time.Minute)
		for range 40 {
			o := r.read(q)
			same(t, "instances", slices.Sorted(maps.Keys(o.Instances)), r.live())
			same(t, "groups", len(o.Groups), 7)
		}
		for _, kind := range []ec2sim.FaultKind{ec2sim.FaultShortPage, ec2sim.FaultEmptyPage, ec2sim.FaultServerError} {
			same(t, "met "+string(kind), r.sim.FaultCounts()[kind] > 0, true)
		}
	})
}

func TestEveryFieldMayBeAbsent(t *testing.T) {
	same(t, "instance", new(interner).instance(&types.Instance{
		BlockDeviceMappings: make([]types.InstanceBlockDeviceMapping, 1), Tags: make([]types.Tag, 1),
	}).Volumes, nil)
	for _, g := range []*group{
		ec2FleetGroup(&types.FleetData{LaunchTemplateConfigs: make([]types.FleetLaunchTemplateConfig, 1)}),
		spotFleetGroup(&types.SpotFleetRequestConfig{}),
		spotRequestGroup(&types.SpotInstanceRequest{}),
	} {
		same(t, "state", g.State, cloud.GroupSubmitted)
	}
}

func TestTrouble(t *testing.T) {
	for name, tc := range map[string]struct {
		cause func(*rig, *spotdv1.Spec)
		want  cloud.Class
	}{
		"shortage": {func(r *rig, _ *spotdv1.Spec) { r.sim.SetCapacity(ec2sim.Capacity{}) }, cloud.NoCapacity},
		"shortage that looks invalid": {func(r *rig, _ *spotdv1.Spec) {
			r.sim = ec2sim.New(ec2sim.Options{Quirks: &ec2sim.Quirks{ShortageLooksInvalid: true}})
			r.sim.SetCapacity(ec2sim.Capacity{})
		}, cloud.NoCapacity},
		"price": {func(_ *rig, s *spotdv1.Spec) { s.MaxPrice = new("0.001") }, cloud.PriceTooLow},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, ec2sim.Instant, spec.Kinds(), func(t *testing.T, r *rig, kind spotdv1.Kind) {
				s := simple(kind, 1)
				tc.cause(r, s)
				q := cloud.Query{Groups: r.launch(s), Trouble: true}
				time.Sleep(5 * time.Minute)
				g := r.read(q).Groups[q.Groups[0].ID]
				_ = failure(t, g.Trouble, tc.want)
				same(t, "filled", g.Filled, false)
				if age := time.Since(g.TroubleTime); age < 0 || age > 5*time.Minute {
					t.Errorf("the trouble is %v old", age)
				}
			})
		})
	}
}

func TestTroubleShowsAfterAModify(t *testing.T) {
	eachKind(t, ec2sim.Realistic, fleetKinds, func(t *testing.T, r *rig, kind spotdv1.Kind) {
		r.sim.SetCapacity(ec2sim.Capacity{})
		q := cloud.Query{Groups: r.launch(simple(kind, 1)), Trouble: true}
		for total := range int32(3) {
			time.Sleep(90 * time.Second) // the fleet tries again, and says why it failed, once a minute
			_ = failure(t, r.read(q).Groups[q.Groups[0].ID].Trouble, cloud.NoCapacity)
			ok(t, r.Modify(t.Context(), cloud.FleetChange{GroupRef: q.Groups[0], Total: new(total + 2)}))
		}
	})
}

func TestHistoryIsReadEverMoreRarely(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *rig, kind spotdv1.Kind) {
		r.sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(2)})
		q := cloud.Query{Groups: r.launch(simple(kind, 2)), Trouble: true}
		readsIn := func(seconds int) (n int) {
			for range seconds {
				if g := r.read(q).Groups[q.Groups[0].ID]; g.TroubleRead {
					_ = failure(t, g.Trouble, cloud.Quota)
					n++
				}
				time.Sleep(time.Second)
			}
			return n
		}
		same(t, "reads at first", readsIn(8), 4)
		time.Sleep(10 * time.Minute)
		same(t, "reads later", readsIn(60), 2)

		r.sim.SetQuota(ec2sim.Quota{SpotVCPUs: new(-1)})
		g := r.read(q).Groups[q.Groups[0].ID]
		same(t, "once it is full", []any{g.Trouble == nil, g.TroubleRead}, []any{true, true})
	})
}

func TestHistoryNeverWaitsAndIsFair(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		r.sim.SetCapacity(ec2sim.Capacity{})
		q, intent := cloud.Query{Trouble: true}, r.intents(simple(ec2Fleet, 1))[0]
		for i := range 120 {
			intent.Token = fmt.Sprint("fleet", i)
			q.Groups = append(q.Groups, cloud.GroupRef{ID: r.create(intent).Groups[0], Kind: ec2Fleet})
		}
		explained := map[string]bool{}
		for range 2 {
			o := r.read(q)
			same(t, "time taken", time.Since(o.At), 0)
			for id, g := range o.Groups {
				if g.TroubleRead {
					explained[id] = true
				}
			}
			time.Sleep(10 * time.Second)
		}
		same(t, "fleets explained", len(explained), 120)
	})
}

func TestHistoryKeepsTheLatestCause(t *testing.T) {
	type event struct {
		second        int64
		kind, subtype string
	}
	quota, launched := event{2, "error", "spotInstanceCountLimitExceeded"}, event{3, "instanceChange", "launched"}
	for name, tc := range map[string]struct {
		events []event
		want   string
	}{
		"a launch follows it":         {[]event{quota, launched}, ""},
		"a modify follows it":         {[]event{quota, {3, "fleet-change", "modify_in_progress"}, {4, "fleet-change", "modify_succeeded"}}, quota.subtype},
		"a launch comes with it":      {[]event{quota, {2, "instanceChange", "launched"}}, quota.subtype},
		"a vague record follows it":   {[]event{quota, {3, "error", "allLaunchSpecsTemporarilyBlacklisted"}}, quota.subtype},
		"only a vague record is left": {[]event{quota, launched, {4, "information", "fleetProgressHalted"}}, "fleetProgressHalted"},
		"another cause follows it":    {[]event{quota, {3, "service-error", "iamFleetRoleInvalid"}}, "iamFleetRoleInvalid"},
	} {
		for range 2 { // in either order
			var h history
			for _, e := range tc.events {
				h.add(time.Unix(e.second, 0), e.kind, types.EventInformation{EventSubType: &e.subtype})
			}
			same(t, name, conv.OrZero(h.cause().trouble).Code, tc.want)
			slices.Reverse(tc.events)
		}
	}
}

func TestTagged(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		fleet, request, ended := r.launch(simple(ec2Fleet, 1))[0], r.launch(simple(spotInstance, 1))[0], r.launch(simple(spotFleet, 0))
		ok(t, r.Cancel(t.Context(), ended, cloud.Permit{}))
		ok(t, r.Tag(t.Context(), r.live(), map[string]string{cloud.TagOwner: "other"}, nil))
		world := r.sim.World()
		want := []cloud.Tagged{
			{ID: fleet.ID, State: "active", Owner: "store", Request: "web", Intent: "token-2"},
			{ID: request.ID, State: "active", Owner: "store", Request: "web", Intent: "token-3"},
			{ID: world.LaunchTemplates[0].ID, Owner: "store", Request: "web", Intent: "token-1"},
			{ID: world.LaunchTemplates[1].ID, Owner: "store", Request: "web", Intent: "token-4"},
			{ID: world.Instances[0].ID, State: "running", Owner: "other", Group: fleet.ID},
			{ID: world.Instances[1].ID, State: "running", Owner: "other", Group: request.ID},
		}
		got := must(r.Tagged(t.Context()))
		if len(got) != len(want) || slices.ContainsFunc(want, func(w cloud.Tagged) bool { return !slices.Contains(got, w) }) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestTaggedListsUnattachedVolumes(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		s := simple(spotInstance, 3)
		s.Launch.RootVolume = &spotdv1.Volume{DeleteOnTermination: new(false)}
		ok(t, r.Cancel(t.Context(), r.launch(s), cloud.Permit{}))
		instances := r.sim.World().Instances
		attached, left, untagged := instances[0], instances[1], instances[2]
		ok(t, r.Tag(t.Context(), []string{attached.Volumes[0].ID, left.Volumes[0].ID}, map[string]string{cloud.TagOwner: "store", cloud.TagRequest: "web"}, nil))
		ok(t, r.Terminate(t.Context(), []string{left.ID, untagged.ID}, cloud.Permit{}))
		same(t, "tagged", must(r.Tagged(t.Context())), []cloud.Tagged{{ID: left.Volumes[0].ID, State: "available", Owner: "store", Request: "web"}})
	})
}

func TestChecks(t *testing.T) {
	for statuses, want := range map[[3]types.SummaryStatus]cloud.Checks{
		{"ok", "ok", "ok"}:                cloud.ChecksPassed,
		{"ok", "ok", ""}:                  cloud.ChecksPassed,
		{"initializing", "ok", "ok"}:      cloud.ChecksUnknown,
		{"ok", "insufficient-data", "ok"}: cloud.ChecksUnknown,
		{"impaired", "initializing", ""}:  cloud.ChecksImpaired,
		{"ok", "impaired", "ok"}:          cloud.ChecksImpaired,
		{"ok", "ok", "impaired"}:          cloud.ChecksImpaired,
	} {
		same(t, fmt.Sprint(statuses), checksOf(types.InstanceStatus{
			InstanceStatus:    &types.InstanceStatusSummary{Status: statuses[0]},
			SystemStatus:      &types.InstanceStatusSummary{Status: statuses[1]},
			AttachedEbsStatus: &types.EbsStatusSummary{Status: statuses[2]},
		}), want)
	}
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		s := simple(ec2Fleet, 1)
		s.Launch.Image = new(ec2sim.UnhealthyImage)
		o := r.read(cloud.Query{Groups: r.launch(s), Ready: noneReady, StatusChecks: true})
		same(t, "of an unhealthy image", o.Instances[r.live()[0]].Checks, cloud.ChecksImpaired)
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
		same(t, code, spotRequestGroup(&types.SpotInstanceRequest{Status: &types.SpotInstanceStatus{Code: &code}}).Reclaimed, want)
	}
	simulate(t, ec2sim.Instant, func(t *testing.T, r *rig) {
		s := simple(spotInstance, 1)
		s.Lifetime = spotdv1.Lifetime_LIFETIME_ONE_TIME
		groups := r.launch(s)
		ok(t, r.sim.Interrupt(r.live()[0], 0))
		same(t, "after an interruption", r.read(cloud.Query{Groups: groups}).Groups[groups[0].ID].Reclaimed, true)
	})
}

func TestPriceCapIsTrouble(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *rig, kind spotdv1.Kind) {
		s := simple(kind, 10)
		proto.Merge(s, parse(`fleet {max_total_price: "0.1"}`))
		groups := r.launch(s)
		_ = failure(t, r.read(cloud.Query{Groups: groups, Trouble: true}).Groups[groups[0].ID].Trouble, cloud.PriceCap)
	})
}

func TestHistoryIsReadWhileAFleetIsModifying(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *rig, kind spotdv1.Kind) {
		q := cloud.Query{Groups: r.launch(simple(kind, 2)), Trouble: true}
		readsHistory := func() bool {
			return slices.ContainsFunc(r.actions(func() { r.read(q) }), func(action string) bool { return strings.HasSuffix(action, "History") })
		}
		same(t, "at rest", readsHistory(), false)
		r.sim.SetModifyTime(time.Minute)
		ok(t, r.Modify(t.Context(), cloud.FleetChange{GroupRef: q.Groups[0], Total: new(int32(1))}))
		same(t, "while modifying", readsHistory(), true)
	})
}

func TestTroubleShowsWhileTheTargetKeepsChanging(t *testing.T) {
	eachKind(t, ec2sim.Instant, fleetKinds, func(t *testing.T, r *rig, kind spotdv1.Kind) {
		r.sim.SetCapacity(ec2sim.Capacity{})
		r.sim.SetModifyTime(time.Second / 2)
		q := cloud.Query{Groups: r.launch(simple(kind, 1)), Trouble: true}
		for second := range int32(60) {
			ok(t, r.Modify(t.Context(), cloud.FleetChange{GroupRef: q.Groups[0], Total: new(second + 2)}))
			if g := r.read(q).Groups[q.Groups[0].ID]; second%2 == 0 {
				_ = failure(t, g.Trouble, cloud.NoCapacity)
			}
			time.Sleep(time.Second)
		}
	})
}
