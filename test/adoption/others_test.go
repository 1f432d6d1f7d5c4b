package adoption

import (
	"encoding/base64"
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// others are the people and programs that call EC2 without spotd.
type others struct {
	scenario.Outsider
	t *testing.T
}

// check takes the results of a call.
func (o others) check(_ any, err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

// setPools leaves the fleet's instances alone.
func (o others) setPools(id string, pools []ec2sim.Pool) {
	if scenario.KindOf(id) == spotFleet {
		config := types.LaunchTemplateConfig{LaunchTemplateSpecification: &types.FleetLaunchTemplateSpecification{
			LaunchTemplateId: &pools[0].TemplateID, Version: new(strconv.Itoa(pools[0].TemplateVersion)),
		}}
		for _, p := range pools {
			config.Overrides = append(config.Overrides, types.LaunchTemplateOverrides{InstanceType: types.InstanceType(p.InstanceType), SubnetId: &p.Subnet})
		}
		o.check(o.EC2.ModifySpotFleetRequest(o.t.Context(), &ec2.ModifySpotFleetRequestInput{SpotFleetRequestId: &id, LaunchTemplateConfigs: []types.LaunchTemplateConfig{config}}))
		return
	}
	o.check(o.EC2.ModifyFleet(o.t.Context(), &ec2.ModifyFleetInput{FleetId: &id, LaunchTemplateConfigs: fleetConfigs(pools)}))
}

func fleetConfigs(pools []ec2sim.Pool) []types.FleetLaunchTemplateConfigRequest {
	config := types.FleetLaunchTemplateConfigRequest{LaunchTemplateSpecification: &types.FleetLaunchTemplateSpecificationRequest{
		LaunchTemplateId: &pools[0].TemplateID, Version: new(strconv.Itoa(pools[0].TemplateVersion)),
	}}
	for _, p := range pools {
		config.Overrides = append(config.Overrides, types.FleetLaunchTemplateOverridesRequest{InstanceType: types.InstanceType(p.InstanceType), SubnetId: &p.Subnet})
	}
	return []types.FleetLaunchTemplateConfigRequest{config}
}

// addVersion makes a version of a template that has another image, and returns its number.
func (o others) addVersion(template string, source int) int {
	out, err := o.EC2.CreateLaunchTemplateVersion(o.t.Context(), &ec2.CreateLaunchTemplateVersionInput{
		LaunchTemplateId: &template, SourceVersion: new(strconv.Itoa(source)), LaunchTemplateData: &types.RequestLaunchTemplateData{ImageId: new(nextImage)},
	})
	o.check(out, err)
	return int(*out.LaunchTemplateVersion.VersionNumber)
}

// cancel ends a group and the given instance, or in a fleet, all of them.
func (o others) cancel(id, instance string) {
	switch ctx := o.t.Context(); {
	case scenario.KindOf(id) == spotFleet:
		o.check(o.EC2.CancelSpotFleetRequests(ctx, &ec2.CancelSpotFleetRequestsInput{SpotFleetRequestIds: []string{id}, TerminateInstances: new(true)}))
	case scenario.KindOf(id) == ec2Fleet:
		o.check(o.EC2.DeleteFleets(ctx, &ec2.DeleteFleetsInput{FleetIds: []string{id}, TerminateInstances: new(true)}))
	default:
		o.check(o.EC2.CancelSpotInstanceRequests(ctx, &ec2.CancelSpotInstanceRequestsInput{SpotInstanceRequestIds: []string{id}}))
		o.Terminate(instance)
	}
}

// create makes four instances of one kind, and returns the ids of their groups.
// A Spot Fleet has inline launch specifications, and an EC2 Fleet a template.
func (o others) create(k scenario.Kind) (ids []string) {
	ctx, capacity, userData := o.t.Context(), int32(4), base64.StdEncoding.EncodeToString([]byte("echo theirs"))
	tags := []types.Tag{{Key: new("Team"), Value: new("theirs")}}
	tagging := func(what types.ResourceType) []types.TagSpecification {
		return []types.TagSpecification{{ResourceType: what, Tags: tags}}
	}
	pools := []ec2sim.Pool{
		{InstanceType: "m5.large", Subnet: subnetA}, {InstanceType: "m5.large", Subnet: subnetB},
		{InstanceType: "c5.large", Subnet: subnetA}, {InstanceType: "c5.large", Subnet: subnetB},
	}
	switch k {
	case spotInstance:
		for _, p := range pools {
			out, err := o.EC2.RequestSpotInstances(ctx, &ec2.RequestSpotInstancesInput{
				ClientToken: new(p.InstanceType + p.Subnet), Type: types.SpotInstanceTypePersistent, SpotPrice: new("0.2"),
				TagSpecifications: tagging(types.ResourceTypeSpotInstancesRequest),
				LaunchSpecification: &types.RequestSpotLaunchSpecification{
					ImageId: new(image), InstanceType: types.InstanceType(p.InstanceType), SubnetId: &p.Subnet, UserData: &userData,
				},
			})
			o.check(out, err)
			ids = append(ids, *out.SpotInstanceRequests[0].SpotInstanceRequestId)
		}
	case spotFleet:
		config := &types.SpotFleetRequestConfigData{
			ClientToken: new("theirs"), IamFleetRole: new(simtest.FleetRole), TargetCapacity: &capacity, TagSpecifications: tagging(types.ResourceTypeSpotFleetRequest),
		}
		for _, p := range pools {
			config.LaunchSpecifications = append(config.LaunchSpecifications, types.SpotFleetLaunchSpecification{
				ImageId: new(image), InstanceType: types.InstanceType(p.InstanceType), SubnetId: &p.Subnet, UserData: &userData,
			})
		}
		out, err := o.EC2.RequestSpotFleet(ctx, &ec2.RequestSpotFleetInput{SpotFleetRequestConfig: config})
		o.check(out, err)
		ids = append(ids, *out.SpotFleetRequestId)
	case ec2Fleet:
		template, err := o.EC2.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
			LaunchTemplateName: new("theirs"), LaunchTemplateData: &types.RequestLaunchTemplateData{ImageId: new(image), UserData: &userData},
		})
		o.check(template, err)
		time.Sleep(settling) // A hostile EC2 does not know a new template at once.
		pools[0].TemplateID, pools[0].TemplateVersion = *template.LaunchTemplate.LaunchTemplateId, 1
		out, err := o.EC2.CreateFleet(ctx, &ec2.CreateFleetInput{
			LaunchTemplateConfigs: fleetConfigs(pools), TagSpecifications: tagging(types.ResourceTypeFleet),
			TargetCapacitySpecification: &types.TargetCapacitySpecificationRequest{TotalTargetCapacity: &capacity, DefaultTargetCapacityType: types.DefaultTargetCapacityTypeSpot},
		})
		o.check(out, err)
		ids = append(ids, *out.FleetId)
	}
	return ids
}
