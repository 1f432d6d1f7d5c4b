package main

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// This file has the probes that ask whether EC2 refuses a call, and in which words.

func secondCancelFails(ctx context.Context, l *lab) (finding, error) {
	request, err := l.requestInstance(ctx)
	if err != nil {
		return finding{}, err
	}
	id := aws.ToString(request.SpotInstanceRequestId)
	if err := l.await(ctx, id+" to take a cancel", func() (bool, error) { return true, l.cancelRequest(ctx, id) }); err != nil {
		return finding{}, err
	}
	if _, err := l.awaitRequest(ctx, id, types.SpotInstanceStateCancelled); err != nil {
		return finding{}, err
	}
	return whetherRefused("the second cancel", l.cancelRequest(ctx, id))
}

func whetherRefused(call string, err error) (finding, error) {
	switch {
	case err == nil:
		return no.because("%s was accepted", call)
	case isRefusal(err):
		return yes.because("%s got %s", call, wordsOf(err))
	}
	return finding{}, err
}

// compareFleets creates an empty fleet of two pools, and then one that differs
// from it in one thing. Only that thing can be the cause of a refusal.
func compareFleets(ctx context.Context, l *lab, difference string, usual, doubtful func(*ec2.CreateFleetInput)) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	create := func(edit func(*ec2.CreateFleetInput)) error {
		in := l.fleetInput(template, 0, l.override(0), l.override(1))
		edit(in)
		return errorOf(l.createFleet(ctx, in))
	}
	if err := create(usual); err != nil {
		return finding{}, err
	}
	return whetherRefused("CreateFleet with "+difference, create(doubtful))
}

func onlyCamelCaseLowestPrice(ctx context.Context, l *lab) (finding, error) {
	spell := func(strategy types.SpotAllocationStrategy) func(*ec2.CreateFleetInput) {
		return func(in *ec2.CreateFleetInput) {
			in.SpotOptions = &types.SpotOptionsRequest{AllocationStrategy: strategy}
		}
	}
	return compareFleets(ctx, l, "lowest-price", spell("lowestPrice"), spell("lowest-price"))
}

func mixedWeightsRefused(ctx context.Context, l *lab) (finding, error) {
	weigh := func(pools int) func(*ec2.CreateFleetInput) {
		return func(in *ec2.CreateFleetInput) {
			for i := range pools {
				in.LaunchTemplateConfigs[0].Overrides[i].WeightedCapacity = new(2.0)
			}
		}
	}
	return compareFleets(ctx, l, "a weight for one pool of two", weigh(2), weigh(1))
}

func zoneWithSubnetRefused(ctx context.Context, l *lab) (finding, error) {
	name := func(zone *string) func(*ec2.CreateFleetInput) {
		return func(in *ec2.CreateFleetInput) { in.LaunchTemplateConfigs[0].Overrides[0].AvailabilityZone = zone }
	}
	return compareFleets(ctx, l, "a subnet and its zone", name(nil), name(new(l.home().zone)))
}

func refusalSpendsToken(ctx context.Context, l *lab) (finding, error) {
	template, err := l.template(ctx)
	if err != nil {
		return finding{}, err
	}
	token := rand.Text()
	create := func(overrides ...override) error {
		in := l.fleetInput(template, 0, overrides...)
		in.ClientToken = &token
		return errorOf(l.createFleet(ctx, in))
	}
	if err := create(l.override(0), l.override(0)); err == nil {
		return notSettled.because("a fleet with the same pool twice was not refused")
	} else if !isRefusal(err) {
		return finding{}, err
	}
	switch err := create(l.override(0)); {
	case err == nil:
		return no.because("the token of a refused call served the corrected one")
	case codeOf(err) == "IdempotentParameterMismatch":
		return yes.because("the corrected call got %s", wordsOf(err))
	default:
		return finding{}, err
	}
}

func readsLookUpFirst(ctx context.Context, l *lab) (finding, error) {
	_, err := l.ec2.DescribeLaunchTemplateVersions(ctx, &ec2.DescribeLaunchTemplateVersionsInput{DryRun: new(true), LaunchTemplateName: &l.name})
	switch {
	case err == nil:
		return notSettled.because("a dry run was carried out")
	case isNotFound(err):
		return yes.because("a dry read of a template that does not exist got %s", codeOf(err))
	case codeOf(err) == "DryRunOperation":
		return no.because("a dry read of a template that does not exist got DryRunOperation")
	}
	return finding{}, err
}

// shortageLooksInvalid cannot cause a shortage, so it reads whether the account's own fleets have met one.
func shortageLooksInvalid(ctx context.Context, l *lab) (finding, error) {
	const mostFleets = 50 // of each kind, since the account's other tools share the rate limit
	ec2Fleets, err := l.ec2Fleets(ctx)
	if err != nil {
		return finding{}, err
	}
	spotFleets, err := l.spotFleets(ctx)
	if err != nil {
		return finding{}, err
	}
	var fleets []string
	for _, f := range ec2Fleets[:min(len(ec2Fleets), mostFleets)] {
		fleets = append(fleets, aws.ToString(f.FleetId))
	}
	for _, f := range spotFleets[:min(len(spotFleets), mostFleets)] {
		fleets = append(fleets, aws.ToString(f.SpotFleetRequestId))
	}
	var shortages []record
	for _, fleet := range fleets {
		history, err := l.complaints(ctx, fleet)
		if err != nil && !isNotFound(err) {
			return finding{}, err
		}
		shortages = append(shortages, slices.DeleteFunc(history, func(r record) bool { return !r.mentions("no spot capacity") })...)
	}
	if i := slices.IndexFunc(shortages, func(r record) bool { return r.mentions("configurationinvalid") }); i >= 0 {
		return yes.because("one of the account's fleets has %s", shortages[i])
	}
	if len(shortages) > 0 {
		return notSeen.because("the account's fleets word their shortages otherwise, such as %s", shortages[0])
	}
	return notSettled.because("a shortage cannot be caused cheaply, and the histories of %d of the account's fleets show none", len(fleets))
}
