package aws

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/ec2xml"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// An api makes the calls of one region. It remembers nothing of their answers.
type api struct {
	region        string
	config        aws.Config
	limiter       limiter
	ec2Client     *bareEC2
	elb           *elb.Client
	getParameters func(context.Context, *ssm.GetParametersInput, ...func(*ssm.Options)) (*ssm.GetParametersOutput, error)
}

// A bareEC2 is the SDK's client without its methods. If a field or an interface
// holds the client of EC2 or SSM itself, the linker keeps all of its hundreds of
// actions, which doubles the size of spotd and adds much to its memory.
type bareEC2 ec2.Client

func (a *api) ec2() *ec2.Client { return (*ec2.Client)(a.ec2Client) }

// Name returns the region's name, such as us-east-1.
func (a *api) Name() string { return a.region }

// Config returns what makes an SDK client share the region's credentials, token buckets and error classes.
func (a *api) Config() aws.Config { return a.config }

// describeInstances never holds a whole page in the SDK's types, which takes megabytes.
// The instances reach the function from ec2xml's decoder, and are not in the call's output.
// If a page is retried, the function is called again for the instances that it has had already.
func (a *api) describeInstances(ctx context.Context, each func(*types.Instance), filters ...types.Filter) error {
	in := &ec2.DescribeInstancesInput{Filters: filters, MaxResults: new(int32(pageSize))}
	return pages(ec2xml.Stream(ctx, each), a.ec2().DescribeInstances, in, func(*ec2.DescribeInstancesOutput) {})
}

func (a *api) describeVolumes(ctx context.Context, each func(types.Volume), filters ...types.Filter) error {
	in := &ec2.DescribeVolumesInput{Filters: filters, MaxResults: new(int32(volumePageSize))}
	return pages(ctx, a.ec2().DescribeVolumes, in, func(out *ec2.DescribeVolumesOutput) {
		for _, v := range out.Volumes {
			each(v)
		}
	})
}

// describeVolumesAs returns what convert makes of each of the volumes that exist.
func describeVolumesAs[V any](ctx context.Context, a *api, ids []string, convert func(types.Volume) V) (map[string]V, error) {
	return collect(ctx, ids, maxFilterValues, func(ctx context.Context, ids []string, found func(string, V)) error {
		return a.describeVolumes(ctx, func(v types.Volume) { found(aws.ToString(v.VolumeId), convert(v)) }, filter("volume-id", ids...))
	})
}

func (a *api) statusChecks(ctx context.Context, ids []string) (map[string]statepb.Checks, error) {
	return collect(ctx, ids, maxIDs, func(ctx context.Context, ids []string, found func(string, statepb.Checks)) error {
		return a.describeStatus(ctx, &ec2.DescribeInstanceStatusInput{InstanceIds: ids}, found)
	})
}

// allStatusChecks returns those of every running instance in the region.
func (a *api) allStatusChecks(ctx context.Context) (map[string]statepb.Checks, error) {
	checks := map[string]statepb.Checks{}
	return checks, a.describeStatus(ctx, &ec2.DescribeInstanceStatusInput{MaxResults: new(int32(pageSize))}, func(id string, c statepb.Checks) { checks[id] = c })
}

func (a *api) describeStatus(ctx context.Context, in *ec2.DescribeInstanceStatusInput, found func(string, statepb.Checks)) error {
	return pages(checkFields.In(ctx), a.ec2().DescribeInstanceStatus, in, func(out *ec2.DescribeInstanceStatusOutput) {
		for _, s := range out.InstanceStatuses {
			found(aws.ToString(s.InstanceId), checksOf(s))
		}
	})
}

func (a *api) describeTemplates(ctx context.Context, in *ec2.DescribeLaunchTemplatesInput, each func(types.LaunchTemplate)) error {
	return pages(ctx, a.ec2().DescribeLaunchTemplates, in, func(out *ec2.DescribeLaunchTemplatesOutput) {
		for _, t := range out.LaunchTemplates {
			each(t)
		}
	})
}

func (a *api) describeVersions(ctx context.Context, in *ec2.DescribeLaunchTemplateVersionsInput, each func(types.LaunchTemplateVersion)) error {
	return pages(ctx, a.ec2().DescribeLaunchTemplateVersions, in, func(out *ec2.DescribeLaunchTemplateVersionsOutput) {
		for _, v := range out.LaunchTemplateVersions {
			each(v)
		}
	})
}

// RawTemplateVersion returns nil if there is no such template or version.
func (a *api) RawTemplateVersion(ctx context.Context, name spec.TemplateName) (version *types.LaunchTemplateVersion, err error) {
	in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: conv.OrNil(name.ID), Versions: []string{cmp.Or(name.Version, "$Default")}}
	if name.ID == "" {
		in.LaunchTemplateName = &name.Name
	}
	err = a.describeVersions(ctx, in, func(v types.LaunchTemplateVersion) { version = &v })
	return version, ignoreNotFound(err)
}

// A RawInstance is an instance with the SDK's description.
type RawInstance struct {
	*cloud.Instance
	Raw *types.Instance
}

// RawInstances describes the instances, ended ones included, that match any of a filter's values.
func (a *api) RawInstances(ctx context.Context, filterName string, values []string) (map[string]*RawInstance, error) {
	var interner interner
	return collect(ctx, values, maxFilterValues, func(ctx context.Context, values []string, found func(string, *RawInstance)) error {
		return a.describeInstances(ctx, func(in *types.Instance) {
			found(aws.ToString(in.InstanceId), &RawInstance{interner.instance(in), in})
		}, filter(filterName, values...))
	})
}

// EachLiveInstance describes each instance that is pending or running, once, whoever owns it.
func (a *api) EachLiveInstance(ctx context.Context, each func(*cloud.Instance)) error {
	var interner interner
	live := filter("instance-state-name", string(cloud.Pending), string(cloud.Running))
	seen := map[string]bool{}
	return a.describeInstances(ctx, func(in *types.Instance) {
		if id := aws.ToString(in.InstanceId); !seen[id] {
			seen[id] = true
			each(interner.instance(in))
		}
	}, live)
}

// RawVolumes describes volumes.
func (a *api) RawVolumes(ctx context.Context, ids []string) (map[string]types.Volume, error) {
	return describeVolumesAs(ctx, a, ids, func(v types.Volume) types.Volume { return v })
}

// UserData returns an instance's user data in base64.
func (a *api) UserData(ctx context.Context, id string) (string, error) {
	out, err := a.ec2().DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{InstanceId: &id, Attribute: types.InstanceAttributeNameUserData})
	return aws.ToString(conv.OrZero(conv.OrZero(out).UserData).Value), bareError(err)
}

// TemplateTags returns the tags of a launch template.
func (a *api) TemplateTags(ctx context.Context, id string) (tags map[string]string, _ error) {
	err := a.describeTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{id}}, func(t types.LaunchTemplate) { tags = TagMap(t.Tags) })
	return tags, err
}
