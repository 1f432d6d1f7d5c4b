package aws

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/ec2xml"
	"github.com/spotd-project/spotd/internal/lists"
)

// This file finds objects by spotd's tags.

// A search has what was found for a read's queries, by the name of the request.
type search struct {
	err       *cloud.Error
	groups    map[string][]string
	templates map[string][]cloud.Tagged
}

// search makes no call unless some query asks for one.
func (r *reader) search(ctx context.Context, queries []cloud.Query) (s search) {
	if !slices.ContainsFunc(queries, func(q cloud.Query) bool { return q.Search != "" }) {
		return s
	}
	var mu sync.Mutex
	s.groups, s.templates = map[string][]string{}, map[string][]cloud.Tagged{}
	addGroup := func(g *Group) {
		vacated := g.Empty || g.kind == spotdv1.Kind_KIND_SPOT_INSTANCE && (g.InstanceID == "" || g.InstanceDown)
		if name := g.Tags[cloud.TagRequest]; !g.Ended() || !vacated {
			mu.Lock()
			defer mu.Unlock()
			s.groups[name] = append(s.groups[name], g.ID)
		}
	}
	addTemplate := func(t cloud.Tagged) { s.templates[t.Request] = append(s.templates[t.Request], t) }
	// A denied listing counts as empty, since an IAM policy may omit the kinds that an account does not use.
	ignoreDenied := func(err error) error {
		if asError(err).GetClass() == cloud.Permission {
			return nil
		}
		return err
	}
	s.err = asError(concurrently(
		func() error { return ignoreDenied(r.describeMarkedTemplates(ctx, addTemplate)) },
		func() error {
			return forEach(groupKinds, func(kind spotdv1.Kind) error { return ignoreDenied(r.groups.describeMarked(ctx, kind, addGroup)) })
		},
	))
	return s
}

// widen returns a query that names by id the groups that it searches for.
func (s search) widen(q cloud.Query) cloud.Query {
	if q.Search != "" {
		q.Groups = lists.Distinct(slices.Concat(q.Groups, s.groups[q.Search]))
	}
	return q
}

func (s search) answer(q cloud.Query) *cloud.Found {
	if q.Search == "" {
		return nil
	}
	return &cloud.Found{Err: s.err, Templates: s.templates[q.Search]}
}

func (r *reader) describeMarkedTemplates(ctx context.Context, each func(cloud.Tagged)) error {
	in := &ec2.DescribeLaunchTemplatesInput{Filters: []types.Filter{filter("tag-key", cloud.TagOwner)}, MaxResults: new(int32(templatePageSize))}
	return r.describeTemplates(ctx, in, func(t types.LaunchTemplate) {
		each(withMarks(cloud.Tagged{ID: aws.ToString(t.LaunchTemplateId)}, TagMap(t.Tags)))
	})
}

func withMarks(t cloud.Tagged, tags map[string]string) cloud.Tagged {
	t.Owner, t.Request, t.Intent = tags[cloud.TagOwner], tags[cloud.TagRequest], tags[cloud.TagIntent]
	return t
}

// markFields are those that [reader.Tagged] uses of an instance.
var markFields = ec2xml.Select(map[reflect.Type][]string{
	reflect.TypeFor[types.Instance](): {"InstanceId", "State", "SpotInstanceRequestId", "Tags"},
})

func (r *reader) Tagged(ctx context.Context, keep func(cloud.Tagged) bool) ([]cloud.Tagged, error) {
	var mu sync.Mutex
	found := map[string]cloud.Tagged{}
	add := func(t cloud.Tagged) {
		mu.Lock()
		defer mu.Unlock()
		if keep(t) {
			found[t.ID] = t
		}
	}
	addGroup := func(g *Group) {
		if !g.Ended() {
			add(withMarks(cloud.Tagged{ID: g.ID, State: g.StateName}, g.Tags))
		}
	}
	owned := filter("tag-key", cloud.TagOwner)
	err := concurrently(
		func() error {
			return forEach(groupKinds, func(kind spotdv1.Kind) error { return r.groups.describeMarked(ctx, kind, addGroup) })
		},
		func() error {
			return r.describeInstances(markFields.In(ctx), func(i *types.Instance) {
				group := cmp.Or(FleetOf(i.Tags), aws.ToString(i.SpotInstanceRequestId))
				add(withMarks(cloud.Tagged{ID: aws.ToString(i.InstanceId), State: string(conv.OrZero(i.State).Name), Group: group}, TagMap(i.Tags)))
			}, owned, filter("instance-state-name", string(cloud.Pending), string(cloud.Running), string(cloud.Stopping), string(cloud.Stopped)))
		},
		func() error {
			return r.describeVolumes(ctx, func(v types.Volume) {
				add(withMarks(cloud.Tagged{ID: aws.ToString(v.VolumeId), State: string(v.State)}, TagMap(v.Tags)))
			}, owned, filter("status", string(types.VolumeStateAvailable)))
		},
		func() error { return r.describeMarkedTemplates(ctx, add) },
	)
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(found), func(a, b cloud.Tagged) int { return cmp.Compare(a.ID, b.ID) }), nil
}
