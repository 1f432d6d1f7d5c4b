package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
)

// This file has the probes that watch what EC2 launches, keeps and ends.

// launchTime is enough for a fleet to launch, or for its history to say why not.
const launchTime = 5 * time.Minute

func rolesAreNotCreated(ctx context.Context, l *lab) (finding, error) {
	const role = "AWSServiceRoleForEC2Fleet"
	getRole := func() error {
		return errorOf(iam.NewFromConfig(l.config).GetRole(ctx, &iam.GetRoleInput{RoleName: new(role)}))
	}
	if err := getRole(); err == nil {
		return notSettled.because("the account has %s already, and deleting it could harm other fleets", role)
	} else if codeOf(err) != "NoSuchEntity" {
		return finding{}, err
	}
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	if _, err = l.createFleet(ctx, l.fleetInput(template, 0, l.override(0))); strings.Contains(codeOf(err), "ServiceLinkedRole") {
		return notSettled.because("it is yes if the credentials have iam:CreateServiceLinkedRole, which the refusal does not show: %s", wordsOf(err))
	} else if err != nil {
		return finding{}, err
	}
	if err := l.await(ctx, role+" to exist", func() (bool, error) { return getRole() == nil, nil }); err != nil {
		return finding{}, err
	}
	return no.because("CreateFleet made %s", role)
}

func poolsAreBlacklisted(ctx context.Context, l *lab) (finding, error) {
	const period = 15 * time.Minute
	template, err := l.template(ctx, func(d *types.RequestLaunchTemplateData) { d.KeyName = new(l.run + "no-such-key") })
	if err != nil {
		return finding{}, err
	}
	fleet, err := l.createFleet(ctx, l.fleetInput(template, 1, l.override(0)))
	if err != nil {
		return finding{}, err
	}
	began := time.Now()
	switch o, err := l.watchFleet(ctx, fleet, period, "blacklisted"); {
	case err != nil:
		return finding{}, err
	case o.complaint != nil:
		return yes.because("a pool with no such key pair got %s after %v", o.complaint.subtype, time.Since(began).Round(time.Second))
	case o.launched == nil && len(o.history) > 0:
		return notSeen.because("a pool with no such key pair failed for %v, and was not blacklisted", period)
	default:
		return o.unclear()
	}
}

func spotFleetForgetsPolicy(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	fleet, err := l.createSpotFleet(ctx, template, 2, l.home().pools...)
	if err != nil {
		return finding{}, err
	}
	members, err := l.awaitMembers(ctx, fleet, 2)
	if err != nil {
		return finding{}, err
	}
	lower := func(target int32, policy types.ExcessCapacityTerminationPolicy) error {
		if err := l.awaitSpotFleet(ctx, fleet, target+1); err != nil {
			return err
		}
		_, err := l.ec2.ModifySpotFleetRequest(ctx, &ec2.ModifySpotFleetRequestInput{SpotFleetRequestId: &fleet, TargetCapacity: &target, ExcessCapacityTerminationPolicy: policy})
		if err != nil {
			return err
		}
		return l.awaitSpotFleet(ctx, fleet, target)
	}
	if err := lower(1, types.ExcessCapacityTerminationPolicyNoTermination); err != nil {
		return finding{}, err
	}
	if err := lower(0, ""); err != nil {
		return finding{}, err
	}
	switch ended, err := l.countShed(ctx, members); {
	case err != nil:
		return finding{}, err
	case ended == len(members):
		return yes.because("after a modify with noTermination, one with no policy ended the instances")
	case ended == 0:
		return no.because("after a modify with noTermination, one with no policy ended nothing in %v", shedTime)
	}
	return notSettled.because("only some of the instances ended, which may have been an interruption")
}

func removedPoolsAreShed(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	fleet, err := l.createFleet(ctx, l.fleetInput(template, 1, l.override(0)))
	if err != nil {
		return finding{}, err
	}
	members, err := l.awaitMembers(ctx, fleet, 1)
	if err != nil {
		return finding{}, err
	}
	if err := l.moveFleet(ctx, fleet, template, l.override(1), types.FleetExcessCapacityTerminationPolicyTermination); err != nil {
		return finding{}, err
	}
	switch ended, err := l.countShed(ctx, members); {
	case err != nil:
		return finding{}, err
	case ended > 0:
		return yes.because("%s ended within %v of its pool's removal", members[0], shedTime)
	}
	return no.because("%s still ran %v after its pool's removal", members[0], shedTime)
}

func ec2FleetDropsRemovedPools(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	in := l.fleetInput(template, 1, l.override(0))
	in.ExcessCapacityTerminationPolicy = types.FleetExcessCapacityTerminationPolicyNoTermination
	fleet, err := l.createFleet(ctx, in)
	if err != nil {
		return finding{}, err
	}
	return whetherDropped(ctx, l, fleet, func() error {
		if err := l.awaitFleet(ctx, fleet, hasTarget(1)); err != nil {
			return err
		}
		return l.moveFleet(ctx, fleet, template, l.override(1), in.ExcessCapacityTerminationPolicy)
	})
}

func spotFleetDropsRemovedPools(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	fleet, err := l.createSpotFleet(ctx, template, 1, l.home().pools[0])
	if err != nil {
		return finding{}, err
	}
	return whetherDropped(ctx, l, fleet, func() error {
		if err := l.awaitSpotFleet(ctx, fleet, 1); err != nil {
			return err
		}
		return l.moveSpotFleet(ctx, fleet, template, l.home().pools[1])
	})
}

// whetherDropped removes the pool of a fleet's one instance, and says no only if the instance runs on and is still counted.
func whetherDropped(ctx context.Context, l *lab, fleet string, removePool func() error) (finding, error) {
	first, err := l.awaitMembers(ctx, fleet, 1)
	if err != nil {
		return finding{}, err
	}
	if err := removePool(); err != nil {
		return finding{}, err
	}
	id := first[0]
	switch ended, err := l.countShed(ctx, first); {
	case err != nil:
		return finding{}, err
	case ended > 0:
		return yes.because("%s ended within %v of its pool's removal; a second run would rule out an interruption", id, shedTime)
	}
	switch members, err := l.members(ctx, fleet); {
	case err != nil:
		return finding{}, err
	case slices.ContainsFunc(members, func(i types.Instance) bool { return aws.ToString(i.InstanceId) != id }):
		return yes.because("%s ran on after its pool's removal, but the fleet launched another in its place", id)
	}
	// The new pool may have had no room for another.
	switch fulfilled, err := l.fulfilled(ctx, fleet); {
	case err != nil:
		return finding{}, err
	case fulfilled == nil:
		return notSettled.because("%s ran on after its pool's removal, but the fleet does not say what it counts", id)
	case *fulfilled < 1:
		return yes.because("%s ran on after its pool's removal, but the fleet counts a capacity of %v", id, *fulfilled)
	}
	return no.because("%s still ran and was counted %v after its pool's removal", id, shedTime)
}

func oneTimeFleetEndsEarly(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	in := l.fleetInput(template, 1, l.override(0), l.override(1))
	in.Type = types.FleetTypeRequest
	fleet, err := l.createFleet(ctx, in)
	if err != nil {
		return finding{}, err
	}
	if _, err := l.awaitMembers(ctx, fleet, 1); err != nil {
		return finding{}, err
	}
	var state types.FleetStateCode
	switch ended, err := l.watch(ctx, launchTime, func() (bool, error) {
		found, err := l.ec2Fleets(ctx, fleet)
		if len(found) > 0 {
			state = found[0].FleetState
		}
		return !isOpen(string(state)), err
	}); {
	case err != nil:
		return finding{}, err
	case ended:
		return yes.because("the fleet became %s once its instance ran", state)
	}
	return no.because("the fleet was %s %v after its instance ran", state, launchTime)
}

const cancelTries = 3

// launchOutlivesCancel believes only EC2's own order of events: a request shows as
// cancelled with no instance, and then has one whose launch time is later.
func launchOutlivesCancel(ctx context.Context, l *lab) (finding, error) {
	cancelledAt := map[string]time.Time{}
	for range cancelTries {
		request, err := l.requestInstance(ctx)
		if err != nil {
			return finding{}, err
		}
		// A request that EC2 has filled already, or does not know yet, proves nothing.
		id := aws.ToString(request.SpotInstanceRequestId)
		if err := l.cancelRequest(ctx, id); isNotFound(err) {
			continue
		} else if err != nil {
			return finding{}, err
		}
		if err := l.await(ctx, id+" to show its cancel", func() (bool, error) {
			found, err := l.spotRequests(ctx, filter("spot-instance-request-id", id))
			if len(found) > 0 {
				request = found[0]
			}
			return request.State != types.SpotInstanceStateOpen && request.State != types.SpotInstanceStateActive, err
		}); err != nil {
			return finding{}, err
		}
		if request.State == types.SpotInstanceStateCancelled && aws.ToString(request.InstanceId) == "" && request.Status != nil && request.Status.UpdateTime != nil {
			cancelledAt[id] = *request.Status.UpdateTime
		}
	}
	if len(cancelledAt) == 0 {
		return notSettled.because("no request could be cancelled before it had an instance")
	}
	var launched []types.Instance
	delay := func(i types.Instance) time.Duration {
		return aws.ToTime(i.LaunchTime).Sub(cancelledAt[aws.ToString(i.SpotInstanceRequestId)])
	}
	late := func(i types.Instance) bool { return delay(i) > 0 }
	switch seen, err := l.watch(ctx, launchTime, func() (_ bool, err error) {
		launched, err = l.instances(ctx, filter("spot-instance-request-id", slices.Sorted(maps.Keys(cancelledAt))...))
		return slices.ContainsFunc(launched, late), err
	}); {
	case err != nil:
		return finding{}, err
	case seen:
		i := launched[slices.IndexFunc(launched, late)]
		return yes.because("%s was launched %v after its request was cancelled", aws.ToString(i.InstanceId), delay(i))
	case len(launched) > 0:
		return notSettled.because("%s showed after its request was cancelled, but its launch time is no later than the cancel", aws.ToString(launched[0].InstanceId))
	}
	return notSeen.because("none of %d requests that were cancelled with no instance launched anything", len(cancelledAt))
}

func slowModifies(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	in := l.fleetInput(template, 0, l.override(0))
	in.ExcessCapacityTerminationPolicy = types.FleetExcessCapacityTerminationPolicyNoTermination
	fleet, err := l.createFleet(ctx, in)
	if err != nil {
		return finding{}, err
	}
	if err := l.awaitFleet(ctx, fleet, hasTarget(0)); err != nil {
		return finding{}, err
	}
	targets := []int32{1, 0, 1, 0}
	var longest time.Duration
	for _, target := range targets {
		_, err := l.ec2.ModifyFleet(ctx, &ec2.ModifyFleetInput{
			FleetId: &fleet, ExcessCapacityTerminationPolicy: in.ExcessCapacityTerminationPolicy,
			TargetCapacitySpecification: &types.TargetCapacitySpecificationRequest{TotalTargetCapacity: &target},
		})
		if err != nil {
			return finding{}, err
		}
		began := time.Now()
		if err := l.awaitFleet(ctx, fleet, hasTarget(target)); err != nil {
			return finding{}, err
		}
		if longest = max(longest, time.Since(began)); longest > l.scaled(time.Minute) {
			return yes.because("a modify took %v", longest.Round(time.Second))
		}
	}
	return notSeen.because("the longest of %d modifies took %v", len(targets), longest.Round(time.Second))
}

// maxPriceIsPerUnit offers less than an instance costs, but more than each of its vCPUs does.
func maxPriceIsPerUnit(ctx context.Context, l *lab) (finding, error) {
	p := l.home().pools[len(l.home().pools)-1]
	offer := p.price * 3 / 4
	if offer < minPrice {
		return notSettled.because("%s is too cheap here to be underbid", p.instanceType)
	}
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	in := l.fleetInput(template, smallVCPUs, override{
		SubnetId: new(l.home().id), MaxPrice: formatPrice(offer),
		InstanceRequirements: &types.InstanceRequirementsRequest{
			VCpuCount: &types.VCpuCountRangeRequest{Min: new(int32(smallVCPUs))}, MemoryMiB: &types.MemoryMiBRequest{Min: new(int32(0))},
			AllowedInstanceTypes: []string{string(p.instanceType)}, BurstablePerformance: types.BurstablePerformanceIncluded,
		},
	})
	in.TargetCapacitySpecification.TargetCapacityUnitType = types.TargetCapacityUnitTypeVcpu
	fleet, err := l.createFleet(ctx, in)
	if err != nil {
		return finding{}, err
	}
	switch o, err := l.watchFleet(ctx, fleet, launchTime, "price"); {
	case err != nil:
		return finding{}, err
	case o.launched != nil:
		return yes.because("a maximum of $%.4f bought a %s, which costs $%.4f", offer, p.instanceType, p.price)
	case o.complaint != nil:
		return no.because("a maximum of $%.4f got %s", offer, o.complaint)
	default:
		return o.unclear()
	}
}

func marketOptionsBarOnDemand(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx, func(d *types.RequestLaunchTemplateData) {
		d.InstanceMarketOptions = &types.LaunchTemplateInstanceMarketOptionsRequest{MarketType: types.MarketTypeSpot}
	})
	if err != nil {
		return finding{}, err
	}
	in := l.fleetInput(template, 1, l.override(0))
	in.TargetCapacitySpecification.DefaultTargetCapacityType = types.DefaultTargetCapacityTypeOnDemand
	fleet, err := l.createFleet(ctx, in)
	if isRefusal(err) && strings.Contains(strings.ToLower(wordsOf(err)), "market") {
		return yes.because("%s", wordsOf(err))
	} else if err != nil {
		return finding{}, err
	}
	switch o, err := l.watchFleet(ctx, fleet, launchTime, "marketoptions", "market options", "market type"); {
	case err != nil:
		return finding{}, err
	case o.complaint != nil:
		return yes.because("%s", o.complaint)
	case o.launched == nil:
		return o.unclear()
	case o.launched.InstanceLifecycle == types.InstanceLifecycleTypeSpot:
		return yes.because("the fleet launched a Spot Instance in place of an on-demand one")
	}
	return no.because("the fleet launched an on-demand instance")
}

// missingPoolLooksDear may name a large type, which the maximum price keeps from being bought.
func missingPoolLooksDear(ctx context.Context, l *lab) (finding, error) {
	missing, found, err := findMissingPool(ctx, l)
	if err != nil {
		return finding{}, err
	} else if !found {
		return notSettled.because("the zone of every subnet has every type")
	}
	template, err := l.template(ctx, func(d *types.RequestLaunchTemplateData) { d.CreditSpecification = nil })
	if err != nil {
		return finding{}, err
	}
	fleet, err := l.createFleet(ctx, l.fleetInput(template, 1, missing))
	if err != nil {
		return finding{}, err
	}
	const dear = "$-1"
	switch o, err := l.watchFleet(ctx, fleet, launchTime, dear, "not supported"); {
	case err != nil:
		return finding{}, err
	case o.complaint == nil:
		return o.unclear()
	case o.complaint.mentions(dear):
		return yes.because("%s", o.complaint)
	default:
		return no.because("%s", o.complaint)
	}
}

// findMissingPool returns the smallest type that fits the image and that some subnet's zone lacks.
func findMissingPool(ctx context.Context, l *lab) (_ override, found bool, _ error) {
	pages := ec2.NewDescribeInstanceTypesPaginator(l.ec2, &ec2.DescribeInstanceTypesInput{
		Filters: slices.Concat(filter("processor-info.supported-architecture", "x86_64"), filter("supported-usage-class", "spot"), filter("current-generation", "true")),
	})
	fitting, err := all(ctx, pages, func(page *ec2.DescribeInstanceTypesOutput) []types.InstanceTypeInfo { return page.InstanceTypes })
	if err != nil {
		return override{}, false, err
	}
	slices.SortStableFunc(fitting, func(a, b types.InstanceTypeInfo) int {
		return cmp.Compare(aws.ToInt64(a.MemoryInfo.SizeInMiB), aws.ToInt64(b.MemoryInfo.SizeInMiB))
	})
	offered := map[string][]types.InstanceType{}
	for _, s := range l.subnets {
		if offered[s.zone], err = typesOffered(ctx, l.account, s.zone); err != nil {
			return override{}, false, err
		}
	}
	for _, t := range fitting {
		for _, s := range l.subnets {
			if !slices.Contains(offered[s.zone], t.InstanceType) {
				return override{InstanceType: t.InstanceType, SubnetId: &s.id, MaxPrice: formatPrice(l.maxPrice())}, true, nil
			}
		}
	}
	return override{}, false, nil
}

func requestHidesUserData(ctx context.Context, l *lab) (finding, error) {
	request, err := l.requestInstance(ctx)
	if err != nil {
		return finding{}, err
	}
	if request, err = l.awaitRequest(ctx, aws.ToString(request.SpotInstanceRequestId), types.SpotInstanceStateActive); err != nil {
		return finding{}, err
	}
	if request.LaunchSpecification == nil || aws.ToString(request.LaunchSpecification.UserData) == "" {
		return yes.because("a fulfilled request was described without its user data")
	}
	return no.because("a fulfilled request was described with its user data")
}
