package main

import (
	"context"
)

// probes has one for each field of ec2sim.Quirks. Those that take longest come first.
var probes = []check{
	{name: "RolesAreNotCreated", run: rolesAreNotCreated, first: true},
	{name: "PoolsAreBlacklisted", run: poolsAreBlacklisted, spot: 1},
	{name: "SpotFleetForgetsPolicy", run: spotFleetForgetsPolicy, spot: 2, needsFleetRole: true},
	{name: "RemovedPoolsAreShed", run: removedPoolsAreShed, spot: 2},
	{name: "EC2FleetDropsRemovedPools", run: ec2FleetDropsRemovedPools, spot: 2},
	{name: "SpotFleetDropsRemovedPools", run: spotFleetDropsRemovedPools, spot: 2, needsFleetRole: true},
	{name: "OneTimeFleetEndsEarly", run: oneTimeFleetEndsEarly, spot: 1},
	{name: "LaunchOutlivesCancel", run: launchOutlivesCancel, spot: cancelTries},
	{name: "SlowModifies", run: slowModifies, spot: 1},
	{name: "MaxPriceIsPerUnit", run: maxPriceIsPerUnit, spot: 1},
	{name: "MarketOptionsBarOnDemand", run: marketOptionsBarOnDemand, onDemand: 1},
	{name: "MissingPoolLooksDear", run: missingPoolLooksDear, spot: 1},
	{name: "RequestHidesUserData", run: requestHidesUserData, spot: 1},
	{name: "SecondCancelFails", run: secondCancelFails, spot: 1},
	{name: "OnlyCamelCaseLowestPrice", run: onlyCamelCaseLowestPrice},
	{name: "MixedWeightsRefused", run: mixedWeightsRefused},
	{name: "ZoneWithSubnetRefused", run: zoneWithSubnetRefused},
	{name: "RefusalSpendsToken", run: refusalSpendsToken},
	{name: "ReadsLookUpFirst", run: readsLookUpFirst},
	{name: "ShortageLooksInvalid", run: shortageLooksInvalid},
	{name: "WarningLooksFinal", run: outOfReach("only EC2 can reclaim an instance for lack of capacity, and AWS's own test of an interruption has other codes")},
	{name: "TokensExpire", run: outOfReach("it takes more than a day to find out")},
	{name: "SubnetsFill", run: outOfReach("filling one of the account's subnets would keep others from launching there")},
}

func outOfReach(reason string) func(context.Context, *lab) (finding, error) {
	return func(context.Context, *lab) (finding, error) { return notSettled.because("%s", reason) }
}
