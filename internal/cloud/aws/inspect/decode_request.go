package inspect

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
)

const (
	// oneTimeValidity is the expiry that EC2 gives a one-time request without one.
	oneTimeValidity = 7 * 24 * time.Hour
	// A volume that was attached this long after the root did not come with the launch.
	attachedLater = 2 * time.Minute
	// The same goes for one that outlives its instance, as any does that a tool attaches once the instance runs.
	keptAttachedLater = 5 * time.Second
)

// A spotRequest is one Spot Instance request, decoded.
type spotRequest struct {
	id string
	// asked is from the request alone, and actual is corrected by its instance;
	// it is nil without one. Neither has the pool.
	asked, actual *spotdv1.Spec
	pool          flatPool
}

func (d *decoder) decodeSpotRequests(ctx context.Context, ids []string) error {
	ids, groups, err := d.requestsBehind(ctx, ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := d.addGroup(id, groups[id]); err != nil {
			return err
		}
	}
	instances, err := d.region.RawInstances(ctx, "instance-id", lists.Map(ids, func(id string) string { return groups[id].InstanceID }))
	if err != nil {
		return err
	}
	var (
		first   spotRequest
		running *spotRequest // the first with an instance
		live    []*aws.RawInstance
	)
	for i, id := range ids {
		g := groups[id]
		instance := conv.OrZero(instances[g.InstanceID])
		if fleet := cmp.Or(aws.FleetOf(g.SpotRequest.Tags), aws.FleetOf(conv.OrZero(instance.Raw).Tags)); fleet != "" {
			return cloud.Refusef("%s was made by %s; adopt that fleet instead", g.ID, fleet)
		}
		var in *aws.RawInstance
		if instance.Raw != nil && !instance.Ended() {
			in, instance.Group = &instance, g.ID
			d.Instances, live = append(d.Instances, instance.Instance), append(live, in)
		}
		request, err := d.decodeSpotRequest(ctx, g, in)
		if err != nil {
			return err
		}
		if i == 0 {
			first = request
		}
		other, paths := first.id, differences(first.asked.ProtoReflect(), request.asked.ProtoReflect())
		if request.actual != nil && len(paths) == 0 {
			running = cmp.Or(running, &request)
			other, paths = running.id, differences(running.actual.ProtoReflect(), request.actual.ProtoReflect())
		}
		if len(paths) > 0 {
			return cloud.Refusef("%s and %s differ in %s, and one request's may differ only in type, place and price; adopt them apart", other, g.ID, strings.Join(paths, ", "))
		}
		if !slices.ContainsFunc(d.pools, request.pool.equals) {
			d.pools = append(d.pools, request.pool)
		}
	}
	if running != nil {
		d.Spec = running.actual
	} else if d.Spec = first.asked; d.Spec.Launch.UserDataSource == nil {
		d.unexpressedf("any user data, which only an instance would show, and %s has none", first.id)
	}
	if running == nil && spec.MayRunInstances(d.Spec) {
		d.unexpressedf("any metadata or CPU options, which only an instance would show, and %s has none", first.id)
	}
	d.Spec.Kind, d.Spec.Capacity = d.Kind, new(int32(len(ids)))
	// Where only some are stopped, no state says so, and spotd leaves them as they are.
	if spec.CanSleep(d.Spec) && len(lists.Filter(live, func(in *aws.RawInstance) bool { return stoppedByUser(in, groups[in.Group]) })) == len(ids) {
		d.Spec.State = spotdv1.State_STATE_STOPPED
	}
	return cmp.Or(d.decodeRequestTemplate(ctx), d.decodeAddresses(ctx, live))
}

// stoppedByUser is false for an instance that EC2 has stopped, and will start again.
func stoppedByUser(in *aws.RawInstance, g *aws.Group) bool {
	return (in.State == cloud.Stopping || in.State == cloud.Stopped) && in.Cause != cloud.CauseInterruption && !g.Reclaimed
}

func (d *decoder) decodeSpotRequest(ctx context.Context, g *aws.Group, in *aws.RawInstance) (spotRequest, error) {
	reply := fieldOf(g.SpotRequest)
	created := conv.OrZero(take[time.Time](reply.at("CreateTime")))
	reply.drop("SpotInstanceRequestId", "State", "Status", "Fault", "InstanceId", "Tags", "ProductDescription", "LaunchedAvailabilityZone", "LaunchedAvailabilityZoneId")
	asked := decodeCommon(reply, reply)
	asked.LaunchGroup = takeNonZero[string](reply.at("LaunchGroup"))
	asked.ZoneGroup = takeNonZero[string](reply.at("AvailabilityZoneGroup"))
	if reply.at("Type").text() != string(types.SpotInstanceTypePersistent) {
		asked.Lifetime = spotdv1.Lifetime_LIFETIME_ONE_TIME
		if asked.ValidUntil.AsTime().Sub(created.Add(oneTimeValidity)).Abs() < time.Minute {
			asked.ValidUntil = nil
		}
	}
	if groups := reply.at("LaunchSpecification", "SecurityGroups"); onlyDefault(conv.OrZero(peek[[]types.GroupIdentifier](groups))) {
		groups.drop()
	}
	s := d.decodeLaunch(reply.at("LaunchSpecification"))
	if err := d.translateNames(ctx, reply.at("LaunchSpecification"), &s); err != nil {
		return spotRequest{}, err
	}
	dropEC2Defaults(s.launch)
	if in != nil {
		fillIn(&s, in)
	}
	asked.Launch = s.launch
	settings := &spotdv1.Pool{MaxPrice: conv.OrNil(conv.TrimZeros(reply.at("SpotPrice").text()))}
	d.noteRemaining(reply, g.ID)

	request := spotRequest{id: g.ID, asked: asked}
	image, err := d.imageOf(ctx, s.launch)
	if in != nil && err == nil {
		request.actual = proto.CloneOf(asked)
		err = d.applyInstance(ctx, request.actual, in, image)
		normalizeVolumes(request.actual.Launch, image)
	}
	normalizeVolumes(asked.Launch, image)
	request.pool = flatPool{s.instanceType, conv.Places(s.subnets, s.zones)[0], settings, s.tags}
	return request, err
}

// fillIn takes from an instance what cannot change, in case its request does not repeat what a launch template gave.
func fillIn(s *decodedLaunch, in *aws.RawInstance) {
	s.instanceType, s.subnets, s.zones = cmp.Or(s.instanceType, in.Type), cmp.Or(s.subnets, in.Subnet), cmp.Or(in.Zone, s.zones)
	l := s.launch
	if !strings.HasPrefix(l.GetImage(), "ami-") {
		l.Image = &in.Image
	}
	l.KeyName = cmp.Or(l.KeyName, conv.OrNil(conv.OrZero(in.Raw.KeyName)))
	l.PlacementGroup = cmp.Or(l.PlacementGroup, conv.OrNil(conv.OrZero(conv.OrZero(in.Raw.Placement).GroupName)))
}

// onlyDefault reports whether groups are what EC2 fills in for none.
func onlyDefault(groups []types.GroupIdentifier) bool {
	return len(groups) == 1 && conv.OrZero(groups[0].GroupName) == "default"
}

// applyInstance corrects a request's launch with the settings that its instance really has.
func (d *decoder) applyInstance(ctx context.Context, s *spotdv1.Spec, in *aws.RawInstance, image types.Image) error {
	l := s.Launch
	l.SourceDestCheck, l.Monitoring = falseOrNil(in.SourceDestCheck), conv.OrNil(in.Monitoring)
	if arn := in.InstanceProfile; arn != "" && !strings.HasSuffix(arn, "/"+l.GetInstanceProfile()) {
		l.InstanceProfile = &arn
	}
	if groups := in.Raw.SecurityGroups; len(groups) > 0 && (len(l.SecurityGroups) > 0 || !onlyDefault(groups)) {
		l.SecurityGroups = in.SecurityGroups
	}

	userData, err := d.region.UserData(ctx, in.ID)
	if err != nil {
		return err
	}
	d.setUserData(l, userData)

	options, err := d.readOptions(ctx, in, image)
	if err != nil {
		return err
	}
	d.Options = append(d.Options, options)
	d.applyOptions(s, in.ID, options)
	d.noteOtherOptions(in)
	if l.CpuCredits, err = d.readCredits(ctx, in); err != nil {
		return err
	}
	return d.applyVolumes(ctx, l, in, image)
}

// applyVolumes corrects a launch with the volumes that its instance has now.
func (d *decoder) applyVolumes(ctx context.Context, l *spotdv1.Launch, in *aws.RawInstance, image types.Image) error {
	ids := lists.Map(in.Raw.BlockDeviceMappings, func(m types.InstanceBlockDeviceMapping) string { return conv.OrZero(conv.OrZero(m.Ebs).VolumeId) })
	volumes, err := d.region.RawVolumes(ctx, ids)
	if err != nil {
		return err
	}
	var launched time.Time // the instance's own launch time moves with each restart
	for _, m := range in.Raw.BlockDeviceMappings {
		if conv.OrZero(m.DeviceName) == conv.OrZero(in.Raw.RootDeviceName) {
			launched = conv.OrZero(conv.OrZero(m.Ebs).AttachTime)
		}
	}
	for _, m := range in.Raw.BlockDeviceMappings {
		device, ebs := conv.OrZero(m.DeviceName), conv.OrZero(m.Ebs)
		facts, listed := volumes[conv.OrZero(ebs.VolumeId)]
		if d.takePersistent(device, facts) {
			continue
		}
		inherited := aws.ImageVolume(image, device)
		i := slices.IndexFunc(l.Volumes, func(v *spotdv1.Volume) bool { return v.GetDevice() == device })
		delay := conv.OrZero(ebs.AttachTime).Sub(launched)
		later := i < 0 && !launched.IsZero() && (delay > attachedLater || delay > keptAttachedLater && !conv.OrZero(ebs.DeleteOnTermination))
		if !later {
			conv.Put(&d.volumeTags, in.ID, append(d.volumeTags[in.ID], usersTags(aws.TagMap(facts.Tags))))
		}
		switch {
		case !listed:
			return &cloud.Error{Class: cloud.Unavailable, Message: "EC2 does not list volume " + conv.OrZero(ebs.VolumeId) + " yet; try again in a moment"}
		case i >= 0:
			l.Volumes[i].DeleteOnTermination = ebs.DeleteOnTermination
			applyVolume(l.Volumes[i], facts, conv.OrZero(inherited))
		case later:
			d.unexpressedf("volume %s, which was attached to %s as %s after its launch", conv.OrZero(ebs.VolumeId), in.ID, device)
		default:
			v := &spotdv1.Volume{}
			applyVolume(v, facts, conv.OrZero(inherited))
			if device == conv.OrZero(in.Raw.RootDeviceName) {
				v.Snapshot = nil // it is the image's, even if that is gone
			}
			if inherited == nil || proto.Size(v) > 0 || !conv.OrZero(ebs.DeleteOnTermination) {
				v.Device, v.DeleteOnTermination = &device, ebs.DeleteOnTermination
				l.Volumes = append(l.Volumes, v)
			}
		}
	}
	return nil
}

// applyVolume corrects v wherever it would not give the volume that exists.
func applyVolume(v *spotdv1.Volume, facts types.Volume, image types.EbsBlockDevice) {
	correct := func(asked **int32, fact, otherwise *int32) {
		if fact != nil && *fact != conv.OrZero(cmp.Or(*asked, otherwise)) {
			*asked = fact
		}
	}
	correct(&v.SizeGib, facts.Size, image.VolumeSize)
	if facts.VolumeType != cmp.Or(conv.Word[types.VolumeType](v.Type), image.VolumeType, types.VolumeTypeGp2) {
		v.Type, v.Iops, v.Throughput = conv.FromWord[spotdv1.VolumeType](string(facts.VolumeType)), nil, nil
	}
	switch facts.VolumeType { // EC2 also reports the speed of types that cannot be given one
	case types.VolumeTypeGp3:
		correct(&v.Iops, facts.Iops, cmp.Or(image.Iops, new(int32(spec.GP3IOPS))))
		correct(&v.Throughput, facts.Throughput, cmp.Or(image.Throughput, new(int32(spec.GP3Throughput))))
	case types.VolumeTypeIo1, types.VolumeTypeIo2:
		correct(&v.Iops, facts.Iops, image.Iops)
	}
	if conv.OrZero(facts.Encrypted) && !v.GetEncrypted() && !conv.OrZero(image.Encrypted) {
		v.Encrypted, v.KmsKey = facts.Encrypted, cmp.Or(v.KmsKey, facts.KmsKeyId)
	}
	if image.SnapshotId == nil && v.Snapshot == nil {
		v.Snapshot = conv.OrNil(conv.OrZero(facts.SnapshotId))
	}
}

// differences returns the paths at which two messages differ. It shows no
// values, which may be user data.
func differences(a, b protoreflect.Message) (paths []string) {
	fields := a.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		switch {
		case spec.SameField(a, b, f):
		case f.Message() != nil && !f.IsList() && f.Message().ParentFile() == f.ParentFile() && a.Has(f) && b.Has(f):
			for _, path := range differences(a.Get(f).Message(), b.Get(f).Message()) {
				paths = append(paths, f.TextName()+"."+path)
			}
		default:
			paths = append(paths, f.TextName())
		}
	}
	return paths
}
