// Package needs says which IAM actions and service-linked roles a request needs. It is pure.
package needs

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	ec2Fleet     = spotdv1.Kind_KIND_EC2_FLEET
	spotFleet    = spotdv1.Kind_KIND_SPOT_FLEET
	spotInstance = spotdv1.Kind_KIND_SPOT_INSTANCE
)

// Core is a request with the default kind and no optional feature. It stands for those that a user has yet to write.
var Core = &spotdv1.SpotRequest{Spec: &spotdv1.Spec{Kind: ec2Fleet, Subnets: []string{"any"}, Launch: &spotdv1.Launch{}}}

// A Request is one that spotd has to serve.
type Request struct {
	*spotdv1.SpotRequest
	// Resolved is nil if its pools are not known.
	Resolved *statepb.Resolved
}

// A Feature is something that spotd does, with the IAM actions that it takes.
type Feature struct {
	// Name completes "needed for".
	Name    string
	Actions []string
	// UsedBy reports whether a request cannot do without the feature.
	UsedBy func(Request) bool
}

// Features has each action of the shipped policies that is not in [Checks], once.
var Features = []Feature{
	{"every request", ec2("CreateTags", "DeleteTags", "DescribeAvailabilityZones", "DescribeImages", "DescribeInstanceStatus", "DescribeInstanceTypeOfferings",
		"DescribeInstanceTypes", "DescribeInstances", "DescribeVolumes", "DescribeVpcs", "TerminateInstances"), when(func(*spotdv1.Spec) bool { return true })},
	{"EC2 Fleets and fallback", ec2("CreateFleet", "DeleteFleets", "DescribeFleetHistory", "DescribeFleets", "ModifyFleet"), when(usesEC2Fleet)},
	{"Spot Fleets", ec2("CancelSpotFleetRequests", "DescribeSpotFleetRequestHistory", "DescribeSpotFleetRequests", "ModifySpotFleetRequest", "RequestSpotFleet"), ofKind(spotFleet)},
	{"Spot Instance requests", ec2("CancelSpotInstanceRequests"), ofKind(spotInstance)},
	{"Spot Instance requests without metadata, cpu_options or launch_template", ec2("RequestSpotInstances"), when(requestsInstances)},
	{"interruption warnings", ec2("DescribeSpotInstanceRequests"), when(func(*spotdv1.Spec) bool { return true })},
	{"fleets, fallback and launch_template", ec2("DescribeLaunchTemplateVersions", "DescribeLaunchTemplates"),
		when(func(s *spotdv1.Spec) bool { return usesFleet(s) || s.LaunchTemplate != nil })},
	{"fleets, fallback, metadata, cpu_options and launch_template", ec2("RunInstances"), when(func(s *spotdv1.Spec) bool { return usesFleet(s) || runsInstances(s) })},
	{"the launch templates of fleets and fallback", ec2("CreateLaunchTemplate", "CreateLaunchTemplateVersion", "DeleteLaunchTemplate", "DeleteLaunchTemplateVersions"),
		when(func(s *spotdv1.Spec) bool { return usesFleet(s) && s.LaunchTemplate == nil })},

	{"subnets", ec2("DescribeSubnets"), names(func(n spec.Needs) []string { return n.Subnets })},
	{"security_groups", ec2("DescribeSecurityGroups"), names(func(n spec.Needs) []string { return n.SecurityGroups })},
	{"key_name", ec2("DescribeKeyPairs"), names(func(n spec.Needs) []string { return n.KeyNames })},
	{"placement_group", ec2("DescribePlacementGroups"), names(func(n spec.Needs) []string { return n.PlacementGroups })},
	{"volumes from snapshots", ec2("DescribeSnapshots"), names(func(n spec.Needs) []string { return n.Snapshots })},
	{"the prices and quotas of instance_requirements", ec2("GetInstanceTypesFromInstanceRequirements"), when(spec.HasAmbiguousPrice)},
	{"ssm: images", []string{"ssm:GetParameters"}, launches(func(l *spotdv1.Launch) bool { return strings.HasPrefix(l.GetImage(), "ssm:") })},
	{"source_dest_check, and changing security groups in place", ec2("ModifyInstanceAttribute"), func(r Request) bool {
		return launches(func(l *spotdv1.Launch) bool { return l.SourceDestCheck != nil && !*l.SourceDestCheck })(r) ||
			amends(func(l *spotdv1.Launch) *spotdv1.Launch { return &spotdv1.Launch{SecurityGroups: l.SecurityGroups} })(r)
	}},
	{"changing volumes in place", ec2("ModifyVolume"), amends(func(l *spotdv1.Launch) *spotdv1.Launch {
		return &spotdv1.Launch{RootVolume: l.RootVolume, Volumes: l.Volumes}
	})},
	{"stop, start and the schedules of lasting disks", ec2("StartInstances", "StopInstances"), when(sleeps)},
	{"persistent volumes", ec2("AttachVolume", "CreateVolume", "DeleteVolume"), when(func(s *spotdv1.Spec) bool { return len(spec.PersistentVolumes(s)) > 0 })},
	{"elastic_ips", ec2("AssociateAddress", "DescribeAddresses", "DisassociateAddress"), names(func(n spec.Needs) []string { return n.Addresses })},
	{"cpu_credits of Spot Instance requests", ec2("ModifyInstanceCreditSpecification"), func(r Request) bool {
		return ofKind(spotInstance)(r) && launches(func(l *spotdv1.Launch) bool { return l.CpuCredits != spotdv1.CpuCredits_CPU_CREDITS_UNSPECIFIED })(r)
	}},
	{"target_groups", elb("DeregisterTargets", "DescribeTargetGroups", "DescribeTargetHealth", "RegisterTargets"), names(func(n spec.Needs) []string { return n.TargetGroups })},
	{"scaling on CloudWatch metrics", []string{"cloudwatch:GetMetricData"}, when(func(s *spotdv1.Spec) bool {
		return slices.ContainsFunc(s.Scaling.GetMetrics(), func(m *spotdv1.Metric) bool { return m.Cloudwatch != nil })
	})},
	{"instance_profile and iam_fleet_role", []string{"iam:PassRole"}, func(r Request) bool {
		return ofKind(spotFleet)(r) || launches(func(l *spotdv1.Launch) bool { return l.InstanceProfile != nil })(r)
	}},
	{"prices, costs and max_hourly_cost", ec2("DescribeSpotPriceHistory"), when(func(s *spotdv1.Spec) bool { return s.MaxHourlyCost != nil })},
	{"adopting Spot Instance requests", ec2("DescribeInstanceAttribute"), func(r Request) bool { return ofKind(spotInstance)(r) && len(r.Adopt) > 0 }},

	{"source_dest_check and security groups on instances with several interfaces", ec2("ModifyNetworkInterfaceAttribute"), never},
	{"security groups that are shared with another VPC", ec2("DescribeSecurityGroupVpcAssociations"), never},
	{"the CPU credits of an instance that is adopted", ec2("DescribeInstanceCreditSpecifications"), never},
	{"the on-demand prices behind costs, savings and availability", []string{"pricing:GetProducts"}, never},
	{"a target group's deregistration delay", elb("DescribeTargetGroupAttributes"), never},
	{"service-linked roles that do not exist yet", []string{"iam:CreateServiceLinkedRole"}, never},
}

// Checks has the actions that a check of their own answers for.
var Checks = map[spotdv1.Check][]string{
	spotdv1.Check_CHECK_CREDENTIALS: {"sts:GetCallerIdentity"},
	spotdv1.Check_CHECK_ROLES:       {"iam:GetInstanceProfile", "iam:GetRole"},
	spotdv1.Check_CHECK_KEYS:        append([]string{"ec2:GetEbsDefaultKmsKeyId", "ec2:GetEbsEncryptionByDefault", "kms:GetKeyPolicy", "kms:ListGrants"}, KeyUse...),
	spotdv1.Check_CHECK_QUOTAS:      {"servicequotas:GetServiceQuota"},
	spotdv1.Check_CHECK_QUEUE:       {"sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"},
}

// KeyUse has the actions that spotd's own identity needs on a customer key, where EC2 uses that on its behalf.
var KeyUse = []string{"kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncryptFrom", "kms:ReEncryptTo"}

// UsesLaunchKeys reports whether spotd itself launches or starts a request's instances, and so needs [KeyUse] on the keys of their volumes.
func UsesLaunchKeys(s *spotdv1.Spec) bool { return runsInstances(s) || sleeps(s) }

// LaunchRoles returns the roles through which a request's volumes are made. Fallback is an EC2 Fleet under any kind.
func LaunchRoles(s *spotdv1.Spec) []spec.ServiceRole {
	roles := []spec.ServiceRole{spec.ServiceRoles[s.Kind]}
	if s.Kind != ec2Fleet && usesEC2Fleet(s) {
		roles = append(roles, spec.ServiceRoles[ec2Fleet])
	}
	return roles
}

// Role reports whether a request needs a role. A fleet's Spot Instances come through Spot requests, and so need that kind's too.
func Role(s *spotdv1.Spec, role spec.ServiceRole) bool {
	return role == spec.ServiceRoles[spotInstance] || slices.Contains(LaunchRoles(s), role)
}

func usesEC2Fleet(s *spotdv1.Spec) bool { return s.Kind == ec2Fleet || spec.MayFallBack(s) }

func usesFleet(s *spotdv1.Spec) bool { return s.Kind == spotFleet || usesEC2Fleet(s) }

func sleeps(s *spotdv1.Spec) bool {
	return spec.CanSleep(s) && (s.State != spotdv1.State_STATE_UNSPECIFIED || s.Scaling != nil)
}

func runsInstances(s *spotdv1.Spec) bool {
	return s.Kind == spotInstance && slices.Contains(byRunInstances(s), true)
}

func requestsInstances(s *spotdv1.Spec) bool {
	return s.Kind == spotInstance && slices.Contains(byRunInstances(s), false)
}

// byRunInstances says of each pool whether a Spot Instance request for it is made by that call.
func byRunInstances(s *spotdv1.Spec) []bool {
	if all := spec.NeedsRunInstances(s.Launch, s.LaunchTemplate != nil); all || len(s.Pools) == 0 {
		return []bool{all}
	}
	return lists.Map(s.Pools, func(p *spotdv1.Pool) bool { return spec.NeedsRunInstances(p.Launch, false) })
}

type condition = func(Request) bool

func never(Request) bool { return false }

func when(holds func(*spotdv1.Spec) bool) condition {
	return func(r Request) bool { return holds(r.Spec) }
}

func ofKind(kind spotdv1.Kind) condition {
	return when(func(s *spotdv1.Spec) bool { return s.Kind == kind })
}

func names(list func(spec.Needs) []string) condition {
	return when(func(s *spotdv1.Spec) bool { return len(list(spec.NeedsOf(s))) > 0 })
}

func launches(holds func(*spotdv1.Launch) bool) condition {
	return when(func(s *spotdv1.Spec) bool {
		return s.Launch != nil && holds(s.Launch) || slices.ContainsFunc(s.Pools, func(p *spotdv1.Pool) bool { return p.Launch != nil && holds(p.Launch) })
	})
}

// amends holds for a request that changes a part of its launch in place.
func amends(part func(*spotdv1.Launch) *spotdv1.Launch) condition {
	return func(r Request) bool {
		return slices.ContainsFunc(r.Resolved.GetPools(), func(p *statepb.Pool) bool {
			return p.Amended != nil && !proto.Equal(part(r.Resolved.Blueprints[p.Blueprint].Launch), part(r.Resolved.Blueprints[*p.Amended].Launch))
		})
	}
}

func ec2(names ...string) []string { return prefixed("ec2:", names) }

func elb(names ...string) []string { return prefixed("elasticloadbalancing:", names) }

func prefixed(service string, names []string) []string {
	for i := range names {
		names[i] = service + names[i]
	}
	return names
}
