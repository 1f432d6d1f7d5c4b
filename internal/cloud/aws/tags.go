package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// The tags that EC2 puts on instances.
const (
	tagEC2Fleet        = "aws:ec2:fleet-id"
	tagSpotFleet       = "aws:ec2spot:fleet-request-id"
	tagTemplateID      = "aws:ec2launchtemplate:id"
	tagTemplateVersion = "aws:ec2launchtemplate:version"
)

// tagList is sorted, so that a repeated call has the same parameters.
func tagList(tags map[string]string) []types.Tag {
	return conv.Map(slices.Sorted(maps.Keys(tags)), func(key string) types.Tag {
		return types.Tag{Key: &key, Value: new(tags[key])}
	})
}

func tagSpecs(resource types.ResourceType, tags map[string]string) []types.TagSpecification {
	if len(tags) == 0 {
		return nil
	}
	return []types.TagSpecification{{ResourceType: resource, Tags: tagList(tags)}}
}

// TagMap leaves out EC2's own tags. It is never nil.
func TagMap(tags []types.Tag) map[string]string {
	m := map[string]string{}
	for _, t := range tags {
		if !isSystemTag(t) {
			m[aws.ToString(t.Key)] = aws.ToString(t.Value)
		}
	}
	return m
}

func isSystemTag(t types.Tag) bool { return strings.HasPrefix(aws.ToString(t.Key), "aws:") }

func tagValue(tags []types.Tag, key string) string {
	for _, t := range tags {
		if aws.ToString(t.Key) == key {
			return aws.ToString(t.Value)
		}
	}
	return ""
}

func (r *Region) Tag(ctx context.Context, ids []string, set map[string]string, remove []string) error {
	return bareError(inChunksOfKnown(ids, writeBatch, func(ids []string) (err error) {
		// Removing comes first, to make room under the limit on tags. Without
		// keys it would remove them all.
		if len(remove) > 0 {
			keys := conv.Map(remove, func(key string) types.Tag { return types.Tag{Key: &key} })
			_, err = r.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: keys})
		}
		if len(set) > 0 && err == nil {
			_, err = r.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: tagList(set)})
		}
		return err
	}))
}

func (r *Region) Tagged(ctx context.Context) ([]cloud.Tagged, error) {
	var mu sync.Mutex
	found := map[string]cloud.Tagged{}
	add := func(t cloud.Tagged, tags map[string]string) {
		if owner, ok := tags[cloud.TagOwner]; ok {
			t.Owner, t.Request, t.Intent = owner, tags[cloud.TagRequest], tags[cloud.TagIntent]
			mu.Lock()
			defer mu.Unlock()
			found[t.ID] = t
		}
	}
	addGroup := func(g *group) {
		if !g.Ended() {
			add(cloud.Tagged{ID: g.ID, State: g.StateName}, g.Tags)
		}
	}
	owned := filter("tag-key", cloud.TagOwner)
	err := concurrently(
		func() error { return r.describeFleets(ctx, spotdv1.Kind_KIND_EC2_FLEET, nil, addGroup) },
		func() error { return r.describeFleets(ctx, spotdv1.Kind_KIND_SPOT_FLEET, nil, addGroup) },
		func() error { return r.describeSpotRequests(ctx, addGroup, owned) },
		func() error {
			return r.describeInstances(ctx, func(i *types.Instance) {
				group := cmp.Or(FleetOf(i.Tags), aws.ToString(i.SpotInstanceRequestId))
				add(cloud.Tagged{ID: aws.ToString(i.InstanceId), State: string(conv.OrZero(i.State).Name), Group: group}, TagMap(i.Tags))
			}, owned, filter("instance-state-name", string(cloud.Pending), string(cloud.Running), string(cloud.Stopping), string(cloud.Stopped)))
		},
		func() error {
			return r.describeVolumes(ctx, func(v types.Volume) {
				add(cloud.Tagged{ID: aws.ToString(v.VolumeId), State: string(v.State)}, TagMap(v.Tags))
			}, owned, filter("status", string(types.VolumeStateAvailable)))
		},
		func() error {
			in := &ec2.DescribeLaunchTemplatesInput{Filters: []types.Filter{owned}, MaxResults: new(int32(templatePageSize))}
			return r.describeTemplates(ctx, in, func(t types.LaunchTemplate) {
				add(cloud.Tagged{ID: aws.ToString(t.LaunchTemplateId)}, TagMap(t.Tags))
			})
		},
	)
	if err != nil {
		return nil, bareError(err)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b cloud.Tagged) int { return cmp.Compare(a.ID, b.ID) }), nil
}
