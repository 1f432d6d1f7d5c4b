package probe

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

const madeUpDevice = "/dev/xvdz"

// machineWrites stop and start instances, and handle volumes and addresses. They must only ever be sent as dry runs.
var machineWrites = map[string]call{
	"ec2:StopInstances": ifOwned(instance, func(ctx context.Context, s sample) error {
		return s.region.Stop(ctx, []string{s.owned(instance)}, cloud.Permit{})
	}),
	"ec2:StartInstances": ifOwned(instance, func(ctx context.Context, s sample) error {
		return s.region.Start(ctx, []string{s.owned(instance)})
	}),

	"ec2:CreateVolume": createVolume,
	"ec2:AttachVolume": ifOwned(instance, on(sample.persistentVolume, func(ctx context.Context, s sample, id string) error {
		return s.region.AttachVolume(ctx, id, s.owned(instance), madeUpDevice)
	})),
	"ec2:DeleteVolume": on(sample.persistentVolume, func(ctx context.Context, s sample, id string) error {
		return s.region.DeleteVolume(ctx, id, cloud.Permit{})
	}),
	"ec2:ModifyVolume": on(sample.anyVolume, func(ctx context.Context, s sample, id string) error {
		return s.region.ModifyVolume(ctx, id, &spotdv1.Volume{Type: spotdv1.VolumeType_VOLUME_TYPE_GP3})
	}),

	"ec2:AssociateAddress": ifOwned(instance, on(sample.address, func(ctx context.Context, s sample, id string) error {
		_, err := s.region.Associate(ctx, id, s.owned(instance))
		return err
	})),
	"ec2:DisassociateAddress": on(sample.association, func(ctx context.Context, s sample, id string) error {
		// Disassociate would take an association that has gone for a success.
		_, err := ec2.NewFromConfig(s.region.Config()).DisassociateAddress(ctx, &ec2.DisassociateAddressInput{AssociationId: &id})
		return err
	}),
}

// on makes a call on the object that a sample names, if it names one.
func on(object func(sample) string, try func(ctx context.Context, s sample, id string) error) call {
	return func(ctx context.Context, s sample) error {
		if id := object(s); id != "" {
			return try(ctx, s, id)
		}
		return errNoObject
	}
}

func createVolume(ctx context.Context, s sample) error {
	v := &spotdv1.Volume{Device: new(madeUpDevice), SizeGib: new(int32(1))}
	if volumes := spec.PersistentVolumes(s.Spec); len(volumes) > 0 {
		v = volumes[0]
	}
	zone := s.region.Name() + "a"
	if pool, _ := s.pool(); pool.Zone != "" {
		zone = pool.Zone
	}
	tags := lists.Merge(s.Tags, s.Spec.GetVolumeTags(), map[string]string{cloud.TagVolume: "1 " + v.GetDevice()})
	delete(tags, cloud.TagIntent)
	return s.create(ctx, &statepb.Intent{Call: &statepb.Intent_Volume{Volume: &statepb.CreateVolume{Zone: zone, Volume: v, Tags: tags}}})
}

// persistentVolume returns the id of one of the request's, or "".
func (s sample) persistentVolume() string {
	if len(spec.PersistentVolumes(s.Spec)) == 0 {
		return ""
	}
	volumes := s.read(cloud.Query{VolumesOf: s.Tags[cloud.TagRequest]}).Volumes
	for _, id := range slices.Sorted(maps.Keys(volumes)) {
		if volumes[id].State != statepb.VolumeState_VOLUME_STATE_LOST {
			return id
		}
	}
	return ""
}

// anyVolume returns the id of one that an instance of spotd's has, or else of a persistent one, or "".
func (s sample) anyVolume() string {
	if found := s.describe(s.owned(instance)); found != nil && len(found.Volumes) > 0 {
		return found.Volumes[0].ID
	}
	return s.persistentVolume()
}

func (s sample) address() string {
	if addresses := s.Spec.GetElasticIps(); len(addresses) > 0 {
		return addresses[0]
	}
	return ""
}

// association returns the id of one by which an instance of spotd's has one of the request's addresses, or "".
func (s sample) association() string {
	addresses := s.read(cloud.Query{Addresses: s.Spec.GetElasticIps()}).Addresses
	for _, id := range s.Spec.GetElasticIps() {
		if slices.ContainsFunc(s.Owned, func(t cloud.Tagged) bool { return t.ID == addresses[id].Holder }) {
			return addresses[id].Association
		}
	}
	return ""
}

// changeOfAnInstance names the security groups that the request changes in place, if any, since a policy has to allow those too.
func changeOfAnInstance(s sample) ec2.ModifyInstanceAttributeInput {
	in := ec2.ModifyInstanceAttributeInput{InstanceId: new(s.owned(instance))}
	for _, p := range s.Resolved.GetPools() {
		if p.Amended == nil {
			continue
		}
		from, to := s.Resolved.Blueprints[p.Blueprint].Launch, s.Resolved.Blueprints[*p.Amended].Launch
		if !slices.Equal(from.GetSecurityGroups(), to.GetSecurityGroups()) {
			in.Groups = conv.Retype[string](to.SecurityGroups)
			return in
		}
	}
	in.SourceDestCheck = &types.AttributeBooleanValue{Value: new(true)}
	return in
}
