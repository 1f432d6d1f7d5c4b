package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// This file has the reads that package inspect builds on. They return the SDK's
// own descriptions, and leave out what does not exist.

// A RawGroup is a group with the SDK's description of its kind. The other two are nil.
type RawGroup struct {
	*cloud.Group
	EC2Fleet    *types.FleetData
	SpotFleet   *types.SpotFleetRequestConfig
	SpotRequest *types.SpotInstanceRequest
}

// A RawInstance is an instance with the SDK's description.
type RawInstance struct {
	*cloud.Instance
	Raw *types.Instance
}

// RawGroups describes groups of one kind. The caller may change the descriptions.
func (r *Region) RawGroups(ctx context.Context, kind spotdv1.Kind, ids []string) (map[string]*RawGroup, error) {
	groups, err := r.describeGroups(ctx, kind, ids, func(g *group) { g.raw.Group = g.Group })
	raw := map[string]*RawGroup{}
	for id, g := range groups {
		raw[id] = &g.raw
	}
	return raw, bareError(err)
}

// RawInstances describes instances, ended ones included.
func (r *Region) RawInstances(ctx context.Context, ids []string) (map[string]*RawInstance, error) {
	return r.rawInstances(ctx, "instance-id", ids)
}

// RawMembers describes the instances of fleets of one kind, ended ones included.
func (r *Region) RawMembers(ctx context.Context, kind spotdv1.Kind, fleets []string) (map[string]*RawInstance, error) {
	return r.rawInstances(ctx, "tag:"+fleetTags[kind], fleets)
}

func (r *Region) rawInstances(ctx context.Context, filterName string, values []string) (map[string]*RawInstance, error) {
	var interner interner
	return collect(values, maxFilterValues, func(values []string, found func(string, *RawInstance)) error {
		return r.describeInstances(ctx, func(in *types.Instance) {
			found(aws.ToString(in.InstanceId), &RawInstance{interner.instance(in), in})
		}, filter(filterName, values...))
	})
}

// RawVolumes describes volumes.
func (r *Region) RawVolumes(ctx context.Context, ids []string) (map[string]types.Volume, error) {
	return describeVolumesAs(ctx, r, ids, func(v types.Volume) types.Volume { return v })
}

// UserData returns an instance's user data in base64.
func (r *Region) UserData(ctx context.Context, id string) (string, error) {
	out, err := r.ec2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{InstanceId: &id, Attribute: types.InstanceAttributeNameUserData})
	return aws.ToString(conv.OrZero(conv.OrZero(out).UserData).Value), bareError(err)
}

// TemplateTags returns the tags of a launch template.
func (r *Region) TemplateTags(ctx context.Context, id string) (tags map[string]string, _ error) {
	err := r.describeTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{id}}, func(t types.LaunchTemplate) { tags = TagMap(t.Tags) })
	return tags, bareError(err)
}
