package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
)

// A Region holds the methods that it calls, and not the SDK's clients. Given a
// field that holds a client, the linker keeps all of its hundreds of actions,
// which doubles the size of spotd and adds much to its memory.
type (
	ec2Call[In, Out any] = func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)
	ssmCall[In, Out any] = func(context.Context, *In, ...func(*ssm.Options)) (*Out, error)
)

type ec2Calls struct {
	CancelSpotFleetRequests           ec2Call[ec2.CancelSpotFleetRequestsInput, ec2.CancelSpotFleetRequestsOutput]
	CancelSpotInstanceRequests        ec2Call[ec2.CancelSpotInstanceRequestsInput, ec2.CancelSpotInstanceRequestsOutput]
	CreateFleet                       ec2Call[ec2.CreateFleetInput, ec2.CreateFleetOutput]
	CreateLaunchTemplate              ec2Call[ec2.CreateLaunchTemplateInput, ec2.CreateLaunchTemplateOutput]
	CreateLaunchTemplateVersion       ec2Call[ec2.CreateLaunchTemplateVersionInput, ec2.CreateLaunchTemplateVersionOutput]
	CreateTags                        ec2Call[ec2.CreateTagsInput, ec2.CreateTagsOutput]
	DeleteFleets                      ec2Call[ec2.DeleteFleetsInput, ec2.DeleteFleetsOutput]
	DeleteLaunchTemplate              ec2Call[ec2.DeleteLaunchTemplateInput, ec2.DeleteLaunchTemplateOutput]
	DeleteLaunchTemplateVersions      ec2Call[ec2.DeleteLaunchTemplateVersionsInput, ec2.DeleteLaunchTemplateVersionsOutput]
	DeleteTags                        ec2Call[ec2.DeleteTagsInput, ec2.DeleteTagsOutput]
	DescribeAvailabilityZones         ec2Call[ec2.DescribeAvailabilityZonesInput, ec2.DescribeAvailabilityZonesOutput]
	DescribeFleetHistory              ec2Call[ec2.DescribeFleetHistoryInput, ec2.DescribeFleetHistoryOutput]
	DescribeFleets                    ec2Call[ec2.DescribeFleetsInput, ec2.DescribeFleetsOutput]
	DescribeImages                    ec2Call[ec2.DescribeImagesInput, ec2.DescribeImagesOutput]
	DescribeInstanceAttribute         ec2Call[ec2.DescribeInstanceAttributeInput, ec2.DescribeInstanceAttributeOutput]
	DescribeInstanceStatus            ec2Call[ec2.DescribeInstanceStatusInput, ec2.DescribeInstanceStatusOutput]
	DescribeInstanceTypeOfferings     ec2Call[ec2.DescribeInstanceTypeOfferingsInput, ec2.DescribeInstanceTypeOfferingsOutput]
	DescribeInstanceTypes             ec2Call[ec2.DescribeInstanceTypesInput, ec2.DescribeInstanceTypesOutput]
	DescribeInstances                 ec2Call[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	DescribeKeyPairs                  ec2Call[ec2.DescribeKeyPairsInput, ec2.DescribeKeyPairsOutput]
	DescribeLaunchTemplateVersions    ec2Call[ec2.DescribeLaunchTemplateVersionsInput, ec2.DescribeLaunchTemplateVersionsOutput]
	DescribeLaunchTemplates           ec2Call[ec2.DescribeLaunchTemplatesInput, ec2.DescribeLaunchTemplatesOutput]
	DescribePlacementGroups           ec2Call[ec2.DescribePlacementGroupsInput, ec2.DescribePlacementGroupsOutput]
	DescribeSecurityGroups            ec2Call[ec2.DescribeSecurityGroupsInput, ec2.DescribeSecurityGroupsOutput]
	DescribeSnapshots                 ec2Call[ec2.DescribeSnapshotsInput, ec2.DescribeSnapshotsOutput]
	DescribeSpotFleetRequestHistory   ec2Call[ec2.DescribeSpotFleetRequestHistoryInput, ec2.DescribeSpotFleetRequestHistoryOutput]
	DescribeSpotFleetRequests         ec2Call[ec2.DescribeSpotFleetRequestsInput, ec2.DescribeSpotFleetRequestsOutput]
	DescribeSpotInstanceRequests      ec2Call[ec2.DescribeSpotInstanceRequestsInput, ec2.DescribeSpotInstanceRequestsOutput]
	DescribeSpotPriceHistory          ec2Call[ec2.DescribeSpotPriceHistoryInput, ec2.DescribeSpotPriceHistoryOutput]
	DescribeSubnets                   ec2Call[ec2.DescribeSubnetsInput, ec2.DescribeSubnetsOutput]
	DescribeVolumes                   ec2Call[ec2.DescribeVolumesInput, ec2.DescribeVolumesOutput]
	DescribeVpcs                      ec2Call[ec2.DescribeVpcsInput, ec2.DescribeVpcsOutput]
	ModifyFleet                       ec2Call[ec2.ModifyFleetInput, ec2.ModifyFleetOutput]
	ModifyInstanceAttribute           ec2Call[ec2.ModifyInstanceAttributeInput, ec2.ModifyInstanceAttributeOutput]
	ModifyInstanceCreditSpecification ec2Call[ec2.ModifyInstanceCreditSpecificationInput, ec2.ModifyInstanceCreditSpecificationOutput]
	ModifySpotFleetRequest            ec2Call[ec2.ModifySpotFleetRequestInput, ec2.ModifySpotFleetRequestOutput]
	RequestSpotFleet                  ec2Call[ec2.RequestSpotFleetInput, ec2.RequestSpotFleetOutput]
	RequestSpotInstances              ec2Call[ec2.RequestSpotInstancesInput, ec2.RequestSpotInstancesOutput]
	TerminateInstances                ec2Call[ec2.TerminateInstancesInput, ec2.TerminateInstancesOutput]
}

func bindEC2(c *ec2.Client) ec2Calls {
	return ec2Calls{
		c.CancelSpotFleetRequests,
		c.CancelSpotInstanceRequests,
		c.CreateFleet,
		c.CreateLaunchTemplate,
		c.CreateLaunchTemplateVersion,
		c.CreateTags,
		c.DeleteFleets,
		c.DeleteLaunchTemplate,
		c.DeleteLaunchTemplateVersions,
		c.DeleteTags,
		c.DescribeAvailabilityZones,
		c.DescribeFleetHistory,
		c.DescribeFleets,
		c.DescribeImages,
		c.DescribeInstanceAttribute,
		c.DescribeInstanceStatus,
		c.DescribeInstanceTypeOfferings,
		c.DescribeInstanceTypes,
		c.DescribeInstances,
		c.DescribeKeyPairs,
		c.DescribeLaunchTemplateVersions,
		c.DescribeLaunchTemplates,
		c.DescribePlacementGroups,
		c.DescribeSecurityGroups,
		c.DescribeSnapshots,
		c.DescribeSpotFleetRequestHistory,
		c.DescribeSpotFleetRequests,
		c.DescribeSpotInstanceRequests,
		c.DescribeSpotPriceHistory,
		c.DescribeSubnets,
		c.DescribeVolumes,
		c.DescribeVpcs,
		c.ModifyFleet,
		c.ModifyInstanceAttribute,
		c.ModifyInstanceCreditSpecification,
		c.ModifySpotFleetRequest,
		c.RequestSpotFleet,
		c.RequestSpotInstances,
		c.TerminateInstances,
	}
}
