package aws

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A groupReader reads fleets and Spot Instance requests.
type groupReader struct {
	*api
	templateIDs cache[string] // by name
}

// A Group is a cloud.Group with what only the adapter and package inspect need.
type Group struct {
	*cloud.Group
	Reply
	kind        spotdv1.Kind
	clientToken string
	// belowTarget is set for a fleet that lacks Spot or on-demand capacity.
	belowTarget bool
	// templateNames has the templates that EC2 gave without an id, and their names.
	templateNames map[*statepb.TemplateRef]string
	// aliases has the templates that it names by an alias, whose ids may not be known yet.
	aliases []aliasRef
}

type aliasRef struct {
	template *statepb.TemplateRef
	name     string
}

// A Reply has the SDK's description of a group's kind, and the other two are nil.
// It holds on to a whole page.
type Reply struct {
	EC2Fleet    *types.FleetData
	SpotFleet   *types.SpotFleetRequestConfig
	SpotRequest *types.SpotInstanceRequest
}

var groupKinds = []spotdv1.Kind{spotdv1.Kind_KIND_EC2_FLEET, spotdv1.Kind_KIND_SPOT_FLEET, spotdv1.Kind_KIND_SPOT_INSTANCE}

func byKind(groups []string) map[spotdv1.Kind][]string {
	ids := map[spotdv1.Kind][]string{}
	for _, id := range groups {
		ids[cloud.KindOf(id)] = append(ids[cloud.KindOf(id)], id)
	}
	return ids
}

// readGroups returns those of the groups that EC2 shows, without their replies.
func (r *groupReader) readGroups(ctx context.Context, kind spotdv1.Kind, ids []string) (map[string]*Group, error) {
	return r.describeGroups(ctx, kind, ids, func(g *Group) { g.Reply = Reply{} })
}

// RawGroups is readGroups with the replies, which the caller may change.
func (r *groupReader) RawGroups(ctx context.Context, kind spotdv1.Kind, ids []string) (map[string]*Group, error) {
	return r.describeGroups(ctx, kind, ids, func(*Group) {})
}

func (r *groupReader) describeGroups(ctx context.Context, kind spotdv1.Kind, ids []string, each func(*Group)) (map[string]*Group, error) {
	if kind == spotdv1.Kind_KIND_SPOT_INSTANCE {
		// Never the whole list, which has a request for each Spot member of any fleet.
		return collect(ctx, ids, maxFilterValues, func(ctx context.Context, ids []string, found func(string, *Group)) error {
			return r.describeSpotRequests(ctx, func(g *Group) {
				each(g)
				found(g.ID, g)
			}, filter("spot-instance-request-id", ids...))
		})
	}
	ids = conv.Distinct(ids)
	groups := map[string]*Group{}
	keep := func(g *Group) {
		if _, wanted := slices.BinarySearch(ids, g.ID); wanted {
			each(g)
			groups[g.ID] = g
		}
	}
	var err error
	if len(ids) <= maxIDs {
		err = r.describeFleets(ctx, kind, ids, keep)
	}
	// Fleets cannot be filtered by id, and one unknown id fails the call.
	if len(ids) > maxIDs || isNotFound(err) {
		err = r.describeFleets(ctx, kind, nil, keep)
	}
	if err != nil {
		return nil, err
	}
	return groups, r.resolveTemplateNames(ctx, groups)
}

// describeMarked describes the groups of a kind that any spotd has tagged.
func (r *groupReader) describeMarked(ctx context.Context, kind spotdv1.Kind, each func(*Group)) error {
	if kind == spotdv1.Kind_KIND_SPOT_INSTANCE {
		return r.describeSpotRequests(ctx, each, filter("tag-key", cloud.TagOwner))
	}
	return r.describeFleets(ctx, kind, nil, func(g *Group) { // fleets cannot be filtered by tag
		if _, marked := g.Tags[cloud.TagOwner]; marked {
			each(g)
		}
	})
}

// resolveTemplateNames fills in the ids of templates that fleets know only by name.
func (r *groupReader) resolveTemplateNames(ctx context.Context, groups map[string]*Group) error {
	var names []string
	for _, g := range groups {
		names = slices.AppendSeq(names, maps.Values(g.templateNames))
	}
	ids, err := r.templateIDs.lookup(ctx, shortTTL, names, func(ctx context.Context, names []string, found func(string, string)) error {
		return r.describeTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: names}, func(t types.LaunchTemplate) {
			found(aws.ToString(t.LaunchTemplateName), aws.ToString(t.LaunchTemplateId))
		})
	})
	for _, g := range groups {
		for ref, name := range g.templateNames {
			ref.Id = ids[name]
		}
		g.Aliases = lists.Map(g.aliases, func(a aliasRef) cloud.TemplateAlias {
			return cloud.TemplateAlias{Template: a.template.Id, Name: a.name}
		})
	}
	return err
}

// describeFleets describes the fleets of one kind; without ids, all of them.
func (r *groupReader) describeFleets(ctx context.Context, kind spotdv1.Kind, ids []string, each func(*Group)) error {
	var size *int32 // EC2 refuses it beside ids
	if len(ids) == 0 {
		size = new(int32(pageSize))
	}
	if kind == spotdv1.Kind_KIND_SPOT_FLEET {
		in := &ec2.DescribeSpotFleetRequestsInput{SpotFleetRequestIds: ids, MaxResults: size}
		return pages(ctx, r.ec2().DescribeSpotFleetRequests, in, func(out *ec2.DescribeSpotFleetRequestsOutput) {
			for i := range out.SpotFleetRequestConfigs {
				each(spotFleetGroup(&out.SpotFleetRequestConfigs[i]))
			}
		})
	}
	in := &ec2.DescribeFleetsInput{FleetIds: ids, MaxResults: size}
	return pages(ctx, r.ec2().DescribeFleets, in, func(out *ec2.DescribeFleetsOutput) {
		for i := range out.Fleets {
			each(ec2FleetGroup(&out.Fleets[i]))
		}
	})
}

func (r *groupReader) describeSpotRequests(ctx context.Context, each func(*Group), filters ...types.Filter) error {
	return r.rawSpotRequests(ctx, func(s *types.SpotInstanceRequest) { each(spotRequestGroup(s)) }, filters...)
}

func (r *groupReader) rawSpotRequests(ctx context.Context, each func(*types.SpotInstanceRequest), filters ...types.Filter) error {
	in := &ec2.DescribeSpotInstanceRequestsInput{Filters: filters, MaxResults: new(int32(pageSize))}
	return pages(ctx, r.ec2().DescribeSpotInstanceRequests, in, func(out *ec2.DescribeSpotInstanceRequestsOutput) {
		for i := range out.SpotInstanceRequests {
			each(&out.SpotInstanceRequests[i])
		}
	})
}

func ec2FleetGroup(f *types.FleetData) *Group {
	g := newFleet(f.FleetId, string(f.FleetState), string(f.ActivityStatus), f.Tags)
	g.kind, g.clientToken, g.EC2Fleet = spotdv1.Kind_KIND_EC2_FLEET, aws.ToString(f.ClientToken), f
	g.OneTime = f.Type != types.FleetTypeMaintain
	g.Interruption = conv.FromWord[spotdv1.InterruptionBehavior](string(conv.OrZero(f.SpotOptions).InstanceInterruptionBehavior))

	// What is assigned to neither target goes to the default type.
	t := conv.OrZero(f.TargetCapacitySpecification)
	total, onDemand := aws.ToInt32(t.TotalTargetCapacity), aws.ToInt32(t.OnDemandTargetCapacity)
	if t.DefaultTargetCapacityType == types.DefaultTargetCapacityTypeOnDemand {
		onDemand, g.DefaultType = total-aws.ToInt32(t.SpotTargetCapacity), statepb.CapacityType_CAPACITY_TYPE_ON_DEMAND
	}
	g.setCapacity(total, onDemand, f.FulfilledCapacity, f.FulfilledOnDemandCapacity)
	for _, c := range f.LaunchTemplateConfigs {
		g.addOverrides(c.LaunchTemplateSpecification, nil, lists.Map(c.Overrides, func(o types.FleetLaunchTemplateOverrides) types.LaunchTemplateOverrides {
			return types.LaunchTemplateOverrides{
				InstanceType: o.InstanceType, InstanceRequirements: o.InstanceRequirements,
				SubnetId: o.SubnetId, AvailabilityZone: o.AvailabilityZone,
				WeightedCapacity: o.WeightedCapacity, Priority: o.Priority, SpotPrice: o.MaxPrice,
			}
		}))
	}
	return g
}

func spotFleetGroup(f *types.SpotFleetRequestConfig) *Group {
	c := conv.OrZero(f.SpotFleetRequestConfig)
	g := newFleet(f.SpotFleetRequestId, string(f.SpotFleetRequestState), string(f.ActivityStatus), f.Tags)
	g.kind, g.clientToken, g.SpotFleet = spotdv1.Kind_KIND_SPOT_FLEET, aws.ToString(c.ClientToken), f
	g.OneTime = c.Type == types.FleetTypeRequest
	g.Interruption = conv.FromWord[spotdv1.InterruptionBehavior](string(c.InstanceInterruptionBehavior))
	g.setCapacity(aws.ToInt32(c.TargetCapacity), aws.ToInt32(c.OnDemandTargetCapacity), c.FulfilledCapacity, c.OnDemandFulfilledCapacity)
	for _, config := range c.LaunchTemplateConfigs {
		g.addOverrides(config.LaunchTemplateSpecification, c.SpotPrice, config.Overrides)
	}
	return g
}

func newFleet(id *string, state, activity string, tags []types.Tag) *Group {
	g := &cloud.Group{ID: aws.ToString(id), StateName: state, StatusCode: activity, Filled: activity == "fulfilled", Tags: TagMap(tags)}
	g.DefaultType = statepb.CapacityType_CAPACITY_TYPE_SPOT
	switch {
	case state == "active":
		g.State = cloud.GroupActive
	case state == "modifying":
		g.State = cloud.GroupModifying
	case state == "failed":
		g.State = cloud.GroupFailed
	case state == "cancelled", state == "deleted":
		g.State, g.Empty = cloud.GroupEnded, true
	case strings.HasPrefix(state, "cancelled"), strings.HasPrefix(state, "deleted"):
		g.State = cloud.GroupEnded
	}
	return &Group{Group: g}
}

// isSteady reports whether a fleet is open, has its whole target, and has no change under way.
func (g *Group) isSteady() bool {
	return !g.belowTarget && !g.Ended() && g.State != cloud.GroupModifying
}

func (g *Group) setCapacity(total, onDemand int32, fulfilled, fulfilledOnDemand *float64) {
	onDemand = max(0, min(onDemand, total))
	g.Targets = &statepb.Targets{Spot: total - onDemand, OnDemand: onDemand}
	g.Fulfilled = conv.OrZero(fulfilled)
	g.belowTarget = g.StatusCode == "error" ||
		conv.OrZero(fulfilledOnDemand) < float64(onDemand) ||
		g.Fulfilled-conv.OrZero(fulfilledOnDemand) < float64(g.Targets.Spot)
}

func (g *Group) addOverrides(template *types.FleetLaunchTemplateSpecification, fleetPrice *string, overrides []types.LaunchTemplateOverrides) {
	t := conv.OrZero(template)
	ref := templateVersion{aws.ToString(t.LaunchTemplateId), aws.ToString(t.Version)}.ref()
	if ref.Id == "" {
		conv.Put(&g.templateNames, ref, aws.ToString(t.LaunchTemplateName))
	}
	if ref.Version == 0 {
		g.aliases = append(g.aliases, aliasRef{ref, cmp.Or(aws.ToString(t.Version), "$Default")})
	}
	if len(overrides) == 0 { // the template alone is the pool
		overrides = make([]types.LaunchTemplateOverrides, 1)
	}
	for _, o := range overrides {
		needs, _ := DecodeRequirements(o.InstanceRequirements)
		price := conv.InstancePrice(cmp.Or(conv.OrZero(o.SpotPrice), conv.OrZero(fleetPrice)), o.WeightedCapacity)
		for _, p := range conv.Places(conv.OrZero(o.SubnetId), conv.OrZero(o.AvailabilityZone)) {
			pool := &statepb.Pool{InstanceType: string(o.InstanceType), Subnet: p.Subnet, Zone: p.Zone, Weight: o.WeightedCapacity, MaxPrice: price}
			if o.Priority != nil {
				pool.Priority = new(int32(*o.Priority))
			}
			g.Overrides = append(g.Overrides, &statepb.Override{Pool: pool, Template: ref, Requirements: needs})
		}
	}
}
