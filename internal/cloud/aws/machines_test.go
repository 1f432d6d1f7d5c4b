package aws

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/cloudtest"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	dataDevice     = "/dev/xvdb"
	unknownVolume  = "vol-0fffffffffffffff0"
	unknownAddress = "eipalloc-0fffffffffffffff0"
)

func devBox() *spotdv1.Spec {
	s := cloudtest.Simple(spotInstance, 1)
	s.InterruptionBehavior = spotdv1.InterruptionBehavior_INTERRUPTION_BEHAVIOR_STOP
	return s
}

// withTwoInterfaces launches an instance on which EC2 wants the interface named.
func (r *testRegion) withTwoInterfaces() string {
	return *expect.Must(r.ec2().RunInstances(r.t.Context(), &ec2.RunInstancesInput{
		ImageId: new(image), InstanceType: "m5.large", MinCount: new(int32(1)), MaxCount: new(int32(1)),
		NetworkInterfaces: []types.InstanceNetworkInterfaceSpecification{
			{DeviceIndex: new(int32(0)), SubnetId: new(subnetA)}, {DeviceIndex: new(int32(1)), SubnetId: new(subnetA)},
		},
	})).Instances[0].InstanceId
}

func (r *testRegion) volumeIntent(request string) *statepb.Intent {
	intent, _ := r.Intent(nil)
	intent.Call = &statepb.Intent_Volume{Volume: &statepb.CreateVolume{
		Zone:   "us-east-1a",
		Volume: &spotdv1.Volume{Device: new(dataDevice), SizeGib: new(int32(50)), Type: spotdv1.VolumeType_VOLUME_TYPE_GP3},
		Tags:   map[string]string{cloud.TagOwner: "store", cloud.TagRequest: request, cloud.TagVolume: "1 " + dataDevice},
	}}
	return intent
}

func (r *testRegion) volume(id string) *cloud.VolumeDetails {
	return r.read(cloud.Query{Volumes: []string{id}}).Attachments.Volumes[id]
}

func TestStopAndStart(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		r.Launch(devBox())
		time.Sleep(time.Minute)
		id := r.Live()[0]
		expect.Equal(t, "calls", r.actions(func() { _ = cloudtest.Failure(t, r.Stop(t.Context(), []string{id}, permitFor(0)), cloud.Withheld) }), nil)
		expect.NoError(t, r.Stop(t.Context(), []string{id}, permitFor(1)))
		expect.Equal(t, "parameters", r.sent("StopInstances"), map[string]string{"InstanceId.1": id})
		_ = cloudtest.Failure(t, r.Start(t.Context(), []string{id}), cloud.Busy)

		time.Sleep(time.Minute)
		r.Sim.SetCapacity(ec2sim.Capacity{Available: false})
		expect.Equal(t, "calls in a shortage", r.actions(func() {
			expect.Equal(t, "ambiguous", cloudtest.Failure(t, r.Start(t.Context(), []string{id}), cloud.NoCapacity).Ambiguous, false)
		}), []string{"StartInstances"})
		r.Sim.SetCapacity(ec2sim.Capacity{Available: true})
		expect.NoError(t, r.Start(t.Context(), []string{id}))
		expect.Equal(t, "live", r.Live(), []string{id})
	})
}

func TestStartsAndLaunchesKeepToTheirSmallBuckets(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		s := devBox()
		s.Capacity, s.Launch.Metadata = new(int32(20)), &spotdv1.Metadata{HopLimit: new(int32(2))}
		r.Launch(s)
		expect.NoError(t, ignoreNotFound(forEach(make([]int, 20), func(int) error { return r.Start(t.Context(), []string{unknownID}) })))
		expect.Equal(t, "throttled", r.Sim.FaultCounts()[ec2sim.FaultThrottle], 0)
	})
}

func TestSetSecurityGroups(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		r.Launch(devBox())
		r.withTwoInterfaces()
		for _, id := range r.Live() {
			expect.NoError(t, r.SetSecurityGroups(t.Context(), id, []string{demoGroup}))
			_ = cloudtest.Failure(t, r.SetSecurityGroups(t.Context(), id, nil), cloud.Refused)
			_ = cloudtest.Failure(t, r.SetSecurityGroups(t.Context(), id, []string{"sg-0fffffffffffffff0"}), cloud.Refused)
			expect.Equal(t, "groups", r.read(cloud.Query{Instances: []cloud.InstanceRef{{ID: id}}}).Instances[id].SecurityGroups, []string{demoGroup})
		}
	})
}

func TestAVolumeIsCreatedOnceAndFoundWhileItLives(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		intent, theirs := r.volumeIntent("db"), r.volumeIntent("db")
		theirs.GetVolume().Tags[cloud.TagOwner] = "another"
		r.MustCreate(theirs)
		r.MustCreate(r.volumeIntent("web"))
		wantFound := func(id string) {
			t.Helper()
			found, whole, err := r.Find(t.Context(), intent)
			expect.Equal(t, "found", []any{found.Volume, whole, err}, []any{id, id != "", nil})
		}
		time.Sleep(time.Minute)
		wantFound("")

		r.Sim.AddFault(ec2sim.Fault{Action: "CreateVolume", LoseReply: true, Count: 1})
		id := r.MustCreate(intent).Volume
		expect.Equal(t, "volumes", len(r.Sim.World().Volumes), 3)
		time.Sleep(time.Minute)
		wantFound(id)

		expect.Equal(t, "calls", r.actions(func() { _ = cloudtest.Failure(t, r.DeleteVolume(t.Context(), id, permitFor(0)), cloud.Withheld) }), nil)
		expect.NoError(t, r.DeleteVolume(t.Context(), id, permitFor(1)))
		time.Sleep(time.Second)
		expect.Equal(t, "state", r.volume(id).State, statepb.VolumeState_VOLUME_STATE_LOST)
		wantFound("")
		time.Sleep(time.Minute)
		_ = cloudtest.Failure(t, r.DeleteVolume(t.Context(), id, cloud.Permit{}), cloud.NotFound)
	})
}

func TestAttachAVolume(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		r.Launch(cloudtest.Simple(spotInstance, 2))
		intent := r.volumeIntent("db")
		id, created := r.MustCreate(intent).Volume, time.Now()
		time.Sleep(time.Minute)
		first, second := r.Live()[0], r.Live()[1]
		expect.Equal(t, "state", r.volume(id).State, statepb.VolumeState_VOLUME_STATE_AVAILABLE)

		_ = cloudtest.Failure(t, r.AttachVolume(t.Context(), id, first, "/dev/xvda"), cloud.Refused)
		expect.NoError(t, r.AttachVolume(t.Context(), id, first, dataDevice))
		time.Sleep(time.Second)
		got := r.volume(id)
		expect.Equal(t, "on the way", []any{got.State, got.Instance}, []any{statepb.VolumeState_VOLUME_STATE_MOVING, first})
		time.Sleep(time.Minute)
		got = r.volume(id)
		expect.Equal(t, "its age is right", created.Sub(got.CreateTime).Abs() < time.Second, true)
		expect.Equal(t, "attached", got, &cloud.VolumeDetails{
			ID: id, Zone: "us-east-1a", State: statepb.VolumeState_VOLUME_STATE_ATTACHED, Instance: first, Tags: intent.GetVolume().Tags, CreateTime: got.CreateTime,
			Settings: &spotdv1.Volume{SizeGib: new(int32(50)), Type: spotdv1.VolumeType_VOLUME_TYPE_GP3, Iops: new(int32(3000)), Throughput: new(int32(125)), Encrypted: new(false)},
		})
		_ = cloudtest.Failure(t, r.AttachVolume(t.Context(), id, second, dataDevice), cloud.Busy)
		_ = cloudtest.Failure(t, r.DeleteVolume(t.Context(), id, cloud.Permit{}), cloud.Busy)
	})
}

func TestVolumeStatesThatEC2SeldomShows(t *testing.T) {
	for words, want := range map[[2]string]statepb.VolumeState{
		{"error", "attached"}:      statepb.VolumeState_VOLUME_STATE_LOST,
		{"available", "detaching"}: statepb.VolumeState_VOLUME_STATE_MOVING,
		{"available", "detached"}:  statepb.VolumeState_VOLUME_STATE_AVAILABLE,
		{"in-use", "busy"}:         statepb.VolumeState_VOLUME_STATE_MOVING,
		{"in-use", "detached"}:     statepb.VolumeState_VOLUME_STATE_MOVING,
		{"something-new", ""}:      statepb.VolumeState_VOLUME_STATE_MOVING,
	} {
		v := types.Volume{State: types.VolumeState(words[0]), Attachments: []types.VolumeAttachment{{State: types.VolumeAttachmentState(words[1])}}}
		expect.Equal(t, fmt.Sprint(words), volumeDetails(v).State, want)
	}
}

func TestAVolumesModificationsAreNotWasted(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		id := r.MustCreate(r.volumeIntent("db")).Volume
		grow := func(size int32) error { return r.ModifyVolume(t.Context(), id, &spotdv1.Volume{SizeGib: &size}) }
		time.Sleep(time.Minute)
		r.Sim.AddFault(ec2sim.Fault{Action: "ModifyVolume", LoseReply: true, Count: 1})
		expect.Equal(t, "calls", r.actions(func() {
			expect.Equal(t, "ambiguous", cloudtest.Failure(t, grow(60), cloud.Unavailable).Ambiguous, true)
		}), []string{"ModifyVolume"})
		expect.Equal(t, "parameters", r.sent("ModifyVolume"), map[string]string{"VolumeId": id, "Size": "60"})
		expect.Equal(t, "code", cloudtest.Failure(t, grow(61), cloud.TooSoon).Code, "IncorrectModificationState")
		for size := range int32(3) {
			time.Sleep(time.Hour)
			expect.NoError(t, grow(61+size))
		}
		time.Sleep(time.Hour)
		expect.Equal(t, "code", cloudtest.Failure(t, grow(70), cloud.TooSoon).Code, "VolumeModificationRateExceeded")
		expect.Equal(t, "size", r.volume(id).Settings.GetSizeGib(), 63)
	})
}

func TestAnAddressIsNeverTakenFromItsHolder(t *testing.T) {
	simulate(t, ec2sim.Realistic, func(t *testing.T, r *testRegion) {
		const id = simtest.ElasticIP
		address := func() cloud.Address {
			time.Sleep(time.Minute)
			return r.read(cloud.Query{Addresses: []string{id}}).Attachments.Addresses[id]
		}
		r.Launch(devBox())
		expect.Equal(t, "at first", address(), cloud.Address{})
		first, second := r.Live()[0], r.withTwoInterfaces()
		time.Sleep(time.Second)
		_, err := r.Associate(t.Context(), id, second)
		_ = cloudtest.Failure(t, err, cloud.Busy) // it is pending

		old := expect.Must(r.Associate(t.Context(), id, first))
		expect.Equal(t, "associated", address(), cloud.Address{Holder: first, Association: old})
		_, err = r.Associate(t.Context(), id, second)
		expect.Equal(t, "code", cloudtest.Failure(t, err, cloud.Busy).Code, "Resource.AlreadyAssociated")

		moved := cloud.Perform(t.Context(), r.Region, cloud.MoveAddress{Address: id, Association: old, To: second}, cloud.Permit{})
		expect.Equal(t, "error", moved.Err, nil)
		expect.NoError(t, r.Disassociate(t.Context(), old))
		expect.Equal(t, "moved", address(), cloud.Address{Holder: second, Association: moved.Created.Association})
	})
}

func TestAttachmentsShareTheirCallsAndFailOnlyWhoAsked(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		plain := cloud.Query{Groups: r.Launch(devBox())}
		plain.Instances = []cloud.InstanceRef{{ID: r.Live()[0], Group: plain.Groups[0]}}
		expect.Equal(t, "calls of a plain read", r.actions(func() { r.read(plain) }), []string{"DescribeInstances", "DescribeSpotInstanceRequests"})

		root := r.Sim.World().Instances[0].Volumes[0].ID
		expect.NoError(t, r.Tag(t.Context(), []string{root}, map[string]string{cloud.TagRequest: "db-0"}, nil))
		queries, ids := []cloud.Query{plain, {Addresses: []string{simtest.ElasticIP, unknownAddress}}}, []string{}
		for i := range 20 {
			name := fmt.Sprint("db-", i)
			intent := r.volumeIntent(name)
			intent.GetVolume().Tags[cloud.TagOwner] = name
			ids = append(ids, r.MustCreate(intent).Volume)
			queries = append(queries, cloud.Query{VolumesOf: name}, cloud.Query{Volumes: []string{ids[i], unknownVolume}})
		}
		var seen []cloud.Observation
		expect.Equal(t, "calls", r.actions(func() { seen = r.Read(t.Context(), queries) }),
			[]string{"DescribeAddresses", "DescribeInstances", "DescribeSpotInstanceRequests", "DescribeVolumes", "DescribeVolumes"})
		expect.Equal(t, "unasked", seen[0].Attachments, cloud.Attachments{})
		expect.Equal(t, "addresses", seen[1].Attachments, cloud.Attachments{Addresses: map[string]cloud.Address{simtest.ElasticIP: {}}})
		for i, o := range seen[2:] {
			expect.Equal(t, "volumes", []any{len(o.Attachments.Volumes), o.Attachments.Volumes[ids[i/2]] != nil}, []any{1, true})
		}

		r.Sim.AddFault(ec2sim.Fault{Action: "DescribeAddresses", Code: "UnauthorizedOperation", Status: http.StatusForbidden})
		seen = r.Read(t.Context(), []cloud.Query{{Volumes: ids}, {Groups: plain.Groups, Volumes: ids, Addresses: []string{simtest.ElasticIP}}})
		expect.Equal(t, "volumes of who asked for no address", len(seen[0].Attachments.Volumes), len(ids))
		expect.Equal(t, "of who did", []any{seen[1].Err == nil, len(seen[1].Instances), seen[1].Attachments.Err.GetClass(), len(seen[1].Attachments.Volumes)}, []any{true, 1, cloud.Permission, 0})
	})
}

func TestAReleasedAddressLeavesTheCatalogAtOnce(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		needs := spec.Needs{Addresses: []string{simtest.ElasticIP, simtest.OtherElasticIP, unknownAddress}}
		expect.Equal(t, "before", expect.Must(r.Lookup(t.Context(), needs)).Addresses, map[string]bool{simtest.ElasticIP: true, simtest.OtherElasticIP: true})
		expect.Must(r.ec2().ReleaseAddress(t.Context(), &ec2.ReleaseAddressInput{AllocationId: new(simtest.ElasticIP)}))
		expect.Equal(t, "after", expect.Must(r.Lookup(t.Context(), needs)).Addresses, map[string]bool{simtest.OtherElasticIP: true})
	})
}
