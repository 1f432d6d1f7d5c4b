package aws

import (
	"cmp"
	"context"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// manyChecks is the number of instances above which it is cheaper to list the
// checks of all.
const manyChecks = 5 * maxIDs

// details is what the queries ask for beyond groups and instances, and then the answers.
type details struct {
	unready                                  [][]*cloud.Instance // for each query
	checked, targetGroups, types, volumeTags []string
	troubled                                 map[string]*group

	passed    map[string]bool
	checksErr error
	health    map[string]targetHealth
	sizes     map[string]types.InstanceTypeInfo
	sizesErr  error
	prices    map[cloud.PoolKey]float64
	tags      map[string]map[string]string
}

type targetHealth struct {
	states map[string]string // by instance
	err    error
}

// addDetails makes with counted the calls that every read would repeat.
func (s *sweep) addDetails(ctx, counted context.Context, observations []cloud.Observation) {
	d := &details{unready: make([][]*cloud.Instance, len(observations))}
	for i, o := range observations {
		if o.Err == nil {
			d.unready[i] = s.ask(d, s.queries[i], o)
		}
	}
	r := s.region
	var calls sync.WaitGroup
	calls.Go(func() { d.passed, d.checksErr = r.statusChecks(counted, d.checked) })
	calls.Go(func() { d.health = r.targetHealth(counted, d.targetGroups) })
	calls.Go(func() { d.sizes, d.sizesErr = r.instanceTypes(ctx, d.types) })
	calls.Go(func() { d.prices, _ = r.SpotPrices(optional(ctx), d.types) })
	calls.Go(func() { d.tags = s.volumeTags(optional(ctx), d.volumeTags) })
	calls.Go(func() { r.readTrouble(optional(ctx), d.troubled) })
	calls.Wait()
	for i := range observations {
		d.answer(s.queries[i], &observations[i], d.unready[i])
	}
}

// ask adds a query's wishes to d and returns its instances that are not ready.
func (s *sweep) ask(d *details, q cloud.Query, o cloud.Observation) (unready []*cloud.Instance) {
	for id := range o.Groups {
		if g := s.groups[id]; q.Trouble && g.Targets != nil {
			if g.short || g.Ended() {
				conv.Put(&d.troubled, id, g)
			} else {
				g.TroubleRead = true
			}
		}
	}
	for _, instance := range o.Instances {
		if instance.Ended() {
			continue
		}
		if q.VolumeTags {
			for _, v := range instance.Volumes {
				d.volumeTags = append(d.volumeTags, v.ID)
			}
		}
		if q.Ready == nil || q.Ready(instance.ID) {
			continue
		}
		unready = append(unready, instance)
		d.types = append(d.types, instance.Type)
		if q.StatusChecks && instance.State == cloud.Running {
			d.checked = append(d.checked, instance.ID)
		}
	}
	if len(unready) > 0 {
		d.targetGroups = append(d.targetGroups, q.TargetGroups...)
	}
	return unready
}

func (d *details) answer(q cloud.Query, o *cloud.Observation, unready []*cloud.Instance) {
	var err error
	for _, instance := range unready {
		size, known := d.sizes[instance.Type]
		instance.VCPUs, instance.MemoryMiB = sizeOf(size)
		instance.SpotPrice = d.prices[cloud.PoolKey{Type: instance.Type, Zone: instance.Zone}]
		if !known {
			err = cmp.Or(err, d.sizesErr)
		}
		if q.StatusChecks && instance.State == cloud.Running {
			instance.ChecksPassed = d.passed[instance.ID]
			err = cmp.Or(d.checksErr, err)
		}
		for _, arn := range q.TargetGroups {
			if state, ok := d.health[arn].states[instance.ID]; ok {
				conv.Put(&instance.TargetHealth, arn, state)
			}
			err = cmp.Or(d.health[arn].err, err)
		}
	}
	o.ChecksErr = asError(err)
	if q.VolumeTags {
		for _, instance := range o.Instances {
			for i, v := range instance.Volumes {
				instance.Volumes[i].Tags = d.tags[v.ID]
			}
		}
	}
}

func (r *Region) statusChecks(ctx context.Context, ids []string) (map[string]bool, error) {
	describe := func(in *ec2.DescribeInstanceStatusInput, found func(string, bool)) error {
		return pages(ctx, r.ec2.DescribeInstanceStatus, in, &in.NextToken, func(out *ec2.DescribeInstanceStatusOutput) *string {
			for _, s := range out.InstanceStatuses {
				found(aws.ToString(s.InstanceId), conv.OrZero(s.InstanceStatus).Status == types.SummaryStatusOk &&
					conv.OrZero(s.SystemStatus).Status == types.SummaryStatusOk &&
					conv.OrZero(s.AttachedEbsStatus).Status != types.SummaryStatusImpaired)
			}
			return out.NextToken
		})
	}
	if len(ids) > manyChecks {
		passed := map[string]bool{}
		return passed, describe(&ec2.DescribeInstanceStatusInput{MaxResults: new(int32(pageSize))}, func(id string, ok bool) { passed[id] = ok })
	}
	return collect(ids, maxIDs, func(ids []string, found func(string, bool)) error {
		return describe(&ec2.DescribeInstanceStatusInput{InstanceIds: ids}, found)
	})
}

func (r *Region) targetHealth(ctx context.Context, arns []string) map[string]targetHealth {
	health, _ := collect(arns, 1, func(arns []string, found func(string, targetHealth)) error {
		out, err := r.elb.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &arns[0]})
		states := map[string]string{}
		for _, d := range conv.OrZero(out).TargetHealthDescriptions {
			// An instance may be listed on several ports, and is healthy only if all are.
			if id := conv.OrZero(conv.OrZero(d.Target).Id); states[id] == "" || states[id] == "healthy" {
				states[id] = string(conv.OrZero(d.TargetHealth).State)
			}
		}
		found(arns[0], targetHealth{states, err})
		return nil
	})
	return health
}

// volumeTags returns what it could read.
func (s *sweep) volumeTags(ctx context.Context, ids []string) map[string]map[string]string {
	tags, _ := collect(ids, maxFilterValues, func(ids []string, found func(string, map[string]string)) error {
		return s.region.describeVolumes(ctx, ids, func(v types.Volume) { found(aws.ToString(v.VolumeId), s.interner.volumeTags(v.Tags)) })
	})
	return tags
}

func (r *Region) describeVolumes(ctx context.Context, ids []string, each func(types.Volume)) error {
	in := &ec2.DescribeVolumesInput{Filters: []types.Filter{filter("volume-id", ids...)}}
	return pages(ctx, r.ec2.DescribeVolumes, in, &in.NextToken, func(out *ec2.DescribeVolumesOutput) *string {
		for _, v := range out.Volumes {
			each(v)
		}
		return out.NextToken
	})
}
