package main

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/state"
)

// This file has the routes of the wide rows. Between them they run every command of spotcli that does any work, and so call every RPC.

// create times a file's requests until they are ready.
func (t *tour) create(file string) {
	t.daemon.WriteFile(specFile, file)
	t.timeRepeated("validate -f "+specFile, "doctor -f "+specFile)
	t.timeRepeatedAs("plan, all new", "plan -f "+specFile)
	t.timeAs("apply --wait, all new", "apply --wait -f "+specFile)
}

// look times what changes nothing. The log and lists are timed through gRPC too, which shows what spotcli adds.
func (t *tour) look() {
	t.timeRepeated("version", "plan -f "+specFile, "apply -f "+specFile, "get", "get -o yaml", "get -o json", "get r0000", "describe r0000", "why r0000", "wait r0000",
		"instances", "instances -o json", "instances --all", "instances r0000",
		"events", "events -o json", "events r0000", "events --tail 20", "events -l team=none --tail 20", "rollout status r0000", "rollout history r0000",
		"cost --since 366d", "cost --since 366d --by day -o csv", "prices m5.large", "strays", "doctor", "backup backup.db")
	t.untilShown("top", nameOf(0))
	t.untilShown("watch", nameOf(len(t.list())-1))
	ctx := t.Context()
	t.call("ListSpotRequests, all pages", func() { t.list() })
	t.call("ListInstances, all pages", func() { drain(t, t.api.Instances(ctx, "")) })
	t.call("ListEvents, all pages", func() { drain(t, t.api.Events(ctx, "", 0)) })
	t.call("Watch, a snapshot with instances", func() {
		for _, err := range t.api.Watch(ctx, &spotdv1.WatchRequest{WithInstances: true}) {
			t.must(err)
			break
		}
	})
}

func drain[T any](t *tour, items iter.Seq2[T, error]) {
	for _, err := range items {
		t.must(err)
	}
}

// someInstances returns the ids of a tenth of the first request's instances, and at least one.
func (t *tour) someInstances() string {
	instances, err := client.Collect(t.api.Instances(t.Context(), nameOf(0)))
	t.must(err)
	return strings.Join(each(instances[:max(1, len(instances)/10)], (*spotdv1.Instance).GetId), " ")
}

// change times a rollout of all of a file's requests, and then changes to the first.
func (t *tour) change(file string) {
	t.daemon.WriteFile(specFile, strings.ReplaceAll(file, image, otherImage))
	t.timeRepeatedAs("plan, a new image", "plan -f "+specFile)
	t.timeAs("apply --wait, a new image", "apply --wait -f "+specFile)
	t.timeOnce("pause --all", "resume --all")
	t.awaitReady()
	some, capacity := t.someInstances(), t.get(nameOf(0)).Spec.GetCapacity()
	t.timeAs("protect, a tenth of r0000", "protect r0000 --for 1h "+some)
	t.timeAs("unprotect them", "unprotect r0000 "+some)
	t.timeAs("retire --wait them", "retire r0000 --wait "+some)
	t.timeAs("scale --wait, one more", fmt.Sprint("scale r0000 --wait ", capacity+1))
	t.timeAs("scale --for 1h --wait, one more", fmt.Sprint("scale r0000 --for 1h --wait ", capacity+2))
	t.timeOnce("rollout undo r0000")
}

// end times the end of the first request, and of any others by a prune.
func (t *tour) end() {
	t.timeOnce("delete r0000 --yes --wait --discard-disks")
	t.daemon.WriteFile(specFile, specOf(0, "ec2-fleet", 0))
	t.timeRepeatedAs("plan --prune", "plan --prune -l !kept -f "+specFile)
	t.timeAs("apply --prune --wait", "apply --prune -l !kept --yes --wait -f "+specFile)
}

func (t *tour) live(file string) {
	t.create(file)
	t.look()
	t.change(file)
	t.end()
}

func oneFleet(t *tour, capacity int) { t.live(specs("ec2-fleet", 1, capacity)) }

// machines are Spot Instance requests that keep their disks, and so get no rollout.
func machines(t *tour, capacity int) {
	t.create(specOf(0, "spot-instance", capacity) + "  interruption_behavior: stop\n")
	t.look()
	t.timeOnce("stop r0000 --wait", "start r0000 --wait")
	instances, err := client.Collect(t.api.Instances(t.Context(), nameOf(0)))
	t.must(err)
	t.timeOnce("release r0000 --wait")
	t.timeAs("adopt --wait", "adopt --name r0000 --wait "+strings.Join(each(instances, (*spotdv1.Instance).GetId), " "))
	t.end()
}

// volumes are Spot Instance requests that each have a persistent volume.
func volumes(t *tour, capacity int) {
	withSize := func(gib int) string {
		volume := fmt.Sprintf("launch: {volumes: [{device: /dev/xvdb, size_gib: %d, persistent: true}], ", gib)
		return strings.Replace(specOf(0, "spot-instance", capacity), "launch: {", volume, 1)
	}
	t.create(withSize(10))
	t.timeRepeated("plan -f "+specFile, "describe r0000")
	t.daemon.WriteFile(specFile, withSize(20))
	t.timeAs("apply --wait, larger volumes", "apply --wait -f "+specFile)
	t.timeOnce("delete r0000 --yes --wait --discard-disks")
}

// hooks has instances wait for a signal, and then has a revision fail for lack of one.
func hooks(t *tour, capacity int) {
	file := specOf(0, "ec2-fleet", capacity) + "  rollout: {ready: signal}\n"
	t.daemon.Apply(file)
	var instances []*spotdv1.Instance
	t.until("the instances to run", 10*time.Millisecond, func() bool {
		var err error
		instances, err = client.Collect(t.api.Instances(t.Context(), nameOf(0)))
		t.must(err)
		return len(instances) == capacity
	})
	t.timeAs("confirm", "confirm r0000 --on ready "+instances[0].Id)
	t.record("hook, until all are ready", t.measure(t.command("hook r0000 --on ready -- true"), t.awaitReady))
	t.daemon.Apply(strings.NewReplacer(image, otherImage, "signal", "signal, deadline: 1s").Replace(file))
	t.until("a rollback", 10*time.Millisecond, func() bool { return t.get(nameOf(0)).Status.Phase == spotdv1.Status_RolledBack })
	t.timeOnce("rollout retry r0000")
}

func manyPools(t *tour, pools int) {
	sdk := t.sdk()
	offerings, err := sdk.DescribeInstanceTypeOfferings(t.Context(), &ec2.DescribeInstanceTypeOfferingsInput{LocationType: types.LocationTypeAvailabilityZone})
	t.must(err)
	var entries []string
	for _, offering := range offerings.InstanceTypeOfferings[:pools] {
		described, err := sdk.DescribeInstanceTypes(t.Context(), &ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{offering.InstanceType}})
		t.must(err)
		launch := image
		if slices.Contains(described.InstanceTypes[0].ProcessorInfo.SupportedArchitectures, types.ArchitectureTypeArm64) {
			launch = "ami-000000000000000a1"
		}
		entries = append(entries, fmt.Sprintf("  - {instance_types: [%s], zones: [%s], launch: {image: %s}}\n", offering.InstanceType, *offering.Location, launch))
	}
	t.live(fmt.Sprintf("name: %s\nspec:\n  capacity: %d\n  pools:\n%s", nameOf(0), pools, strings.Join(entries, "")))
}

// aYearOld times requests of 10 instances that have a year behind them.
func aYearOld(t *tour, requests int) {
	file := specs("ec2-fleet", requests, 10)
	t.create(file)
	t.age(file, requests)
	t.record("spotd, until it listens", step{took: timed(t.daemon.Start)})
	t.awaitRead(time.Now().Add(-time.Second))
	t.look()
	t.change(file)
	t.end()
	t.stopDaemon()
	t.record("spotd restore", t.measure(t.daemon.Command("spotd", "restore", "backup.db", "--force", "--config", t.daemon.ConfigFile, "--state-dir", t.daemon.StateDir), nil))
	t.daemon.Start()
}

// age gives each request all the revisions that are kept, a year of costs, and
// its share of a log that 1,000 requests would fill. It leaves the daemon stopped.
func (t *tour) age(file string, requests int) {
	const revisions, eventsEach, perCommit = 10, 500, 100
	t.apply(strings.ReplaceAll(file, "capacity: 10", "capacity: 11")) // so that some instances end
	t.cli("pause", "--all")
	for i := range revisions {
		t.daemon.Apply(strings.ReplaceAll(file, "launch: {", fmt.Sprintf("launch: {user_data: 'echo %d', ", i)))
	}
	t.daemon.Apply(file)
	t.cli("resume", "--all")
	t.apply(file)
	samples := t.tail(0)
	t.stopDaemon()
	t.bookAYear()

	store, err := state.Open(config.StateFile(t.daemon.StateDir), state.Options{})
	t.must(err)
	for n := len(samples); n < requests*eventsEach; {
		t.must(store.Update(t.Context(), func(tx *state.Tx) error {
			for range perCommit {
				tx.Emit(samples[n%len(samples)])
				n++
			}
			return nil
		}))
	}
	t.must(store.Close())
}

// importState imports Spot Fleets that were made without spotd, from a state that is mostly other things.
func importState(t *tour, fleets int) {
	sdk := t.sdk()
	var resources []json.RawMessage
	resource := func(kind, name, attributes string) {
		resources = append(resources, fmt.Appendf(nil, `{"mode": "managed", "type": %q, "name": %q, "instances": [{"attributes": {%s}}]}`, kind, name, attributes))
	}
	for i := range fleets {
		fleet, err := sdk.RequestSpotFleet(t.Context(), &ec2.RequestSpotFleetInput{SpotFleetRequestConfig: &types.SpotFleetRequestConfigData{
			IamFleetRole: new(fleetRole), TargetCapacity: new(int32(created)),
			LaunchSpecifications: []types.SpotFleetLaunchSpecification{{ImageId: new(image), InstanceType: types.InstanceTypeM5Large, SubnetId: new(subnet)}},
		}})
		t.must(err)
		resource("aws_spot_fleet_request", nameOf(i), fmt.Sprintf(`"id": %q`, *fleet.SpotFleetRequestId))
		for j := range 20 {
			resource("aws_iam_policy", fmt.Sprint(nameOf(i), "_", j), fmt.Sprintf(`"id": "policy", "policy": %q`, strings.Repeat("x", 2000)))
		}
	}
	file, err := json.Marshal(struct {
		Version   int               `json:"version"`
		Resources []json.RawMessage `json:"resources"`
	}{4, resources})
	t.must(err)
	t.daemon.WriteFile("state.json", string(file))
	t.timeOnce("import terraform state.json --out specs", "apply -f specs --wait")
}
