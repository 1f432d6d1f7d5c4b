package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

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
	err := together(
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
		return nil, plain(err)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b cloud.Tagged) int { return cmp.Compare(a.ID, b.ID) }), nil
}
