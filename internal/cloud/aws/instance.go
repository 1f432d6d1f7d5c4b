package aws

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/ec2xml"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// FleetOf returns the fleet that EC2's own tags name, if any.
func FleetOf(tags []types.Tag) string {
	return cmp.Or(tagValue(tags, tagSpotFleet), tagValue(tags, tagEC2Fleet))
}

// observedFields are those that [interner.instance] and [interner.volumeTags] use, which is about half of a reply.
var observedFields = ec2xml.Select(map[reflect.Type][]string{
	reflect.TypeFor[types.Reservation](): {"Instances"},
	reflect.TypeFor[types.Instance](): {
		"InstanceId", "State", "StateReason", "StateTransitionReason", "LaunchTime", "InstanceLifecycle", "Placement", "SubnetId", "InstanceType",
		"ImageId", "PlatformDetails", "Platform", "PrivateIpAddress", "PublicIpAddress", "Ipv6Address", "NetworkInterfaces", "Tags", "SecurityGroups",
		"IamInstanceProfile", "Monitoring", "SourceDestCheck", "MetadataOptions", "RootDeviceType", "RootDeviceName", "BlockDeviceMappings",
		"SpotInstanceRequestId",
	},
	reflect.TypeFor[types.InstanceState]():                      {"Name"},
	reflect.TypeFor[types.Placement]():                          {"AvailabilityZone"},
	reflect.TypeFor[types.GroupIdentifier]():                    {"GroupId"},
	reflect.TypeFor[types.InstanceMetadataOptionsResponse]():    {"HttpTokens"},
	reflect.TypeFor[types.EbsInstanceBlockDevice]():             {"VolumeId", "DeleteOnTermination"},
	reflect.TypeFor[types.InstanceNetworkInterface]():           {"Attachment", "SourceDestCheck", "Ipv6Addresses"},
	reflect.TypeFor[types.InstanceNetworkInterfaceAttachment](): {"DeviceIndex", "NetworkCardIndex"},
	reflect.TypeFor[types.Volume]():                             {"VolumeId", "Tags"},
})

// An interner converts instances so that they share what they have in common,
// which is nearly everything. The zero value is ready for use.
type interner struct {
	mu        sync.Mutex
	texts     map[string]string
	tagSets   map[string]map[string]string
	groupSets map[string][]string
	templates map[templateVersion]*statepb.TemplateRef
}

func (n *interner) instance(in *types.Instance) *cloud.Instance {
	n.mu.Lock()
	defer n.mu.Unlock()
	reason := conv.OrZero(in.StateReason)
	monitoring := conv.OrZero(in.Monitoring).State
	out := &cloud.Instance{
		ID:              aws.ToString(in.InstanceId),
		Group:           n.text(FleetOf(in.Tags)),
		State:           cloud.InstanceState(n.text(string(conv.OrZero(in.State).Name))),
		StateReason:     n.text(cmp.Or(conv.OrZero(reason.Message), conv.OrZero(reason.Code))),
		Cause:           causeOf(conv.OrZero(reason.Code)),
		LaunchTime:      aws.ToTime(in.LaunchTime),
		StopTime:        stopTime(aws.ToString(in.StateTransitionReason)),
		OnDemand:        in.InstanceLifecycle != types.InstanceLifecycleTypeSpot,
		Zone:            n.text(conv.OrZero(conv.OrZero(in.Placement).AvailabilityZone)),
		Subnet:          n.text(conv.OrZero(in.SubnetId)),
		Type:            n.text(string(in.InstanceType)),
		Image:           n.text(conv.OrZero(in.ImageId)),
		Platform:        platformOf(in.PlatformDetails, in.Platform),
		PrivateIP:       aws.ToString(in.PrivateIpAddress),
		PublicIP:        aws.ToString(in.PublicIpAddress),
		IPv6:            ipv6Addresses(in),
		Tags:            n.tagSet(in.Tags),
		InstanceProfile: n.text(conv.OrZero(conv.OrZero(in.IamInstanceProfile).Arn)),
		Monitoring:      monitoring == types.MonitoringStateEnabled || monitoring == types.MonitoringStatePending,
		SourceDestCheck: *cmp.Or(primaryInterface(in).SourceDestCheck, in.SourceDestCheck, new(true)),
	}
	switch conv.OrZero(in.MetadataOptions).HttpTokens {
	case types.HttpTokensStateOptional:
		out.MetadataTokens = spotdv1.MetadataTokens_METADATA_TOKENS_OPTIONAL
	case types.HttpTokensStateRequired:
		out.MetadataTokens = spotdv1.MetadataTokens_METADATA_TOKENS_REQUIRED
	}
	groups := conv.Distinct(lists.Map(in.SecurityGroups, func(g types.GroupIdentifier) string { return aws.ToString(g.GroupId) }))
	out.SecurityGroups = conv.GetOrCreate(&n.groupSets, strings.Join(groups, ","), func() []string { return groups })
	if t := (templateVersion{tagValue(in.Tags, tagTemplateID), tagValue(in.Tags, tagTemplateVersion)}); t.id != "" {
		out.Template = conv.GetOrCreate(&n.templates, t, t.ref)
	}
	if in.RootDeviceType != types.DeviceTypeInstanceStore {
		out.RootDevice = n.text(conv.OrZero(in.RootDeviceName))
	}
	for _, m := range in.BlockDeviceMappings {
		if ebs := conv.OrZero(m.Ebs); ebs.VolumeId != nil {
			out.Volumes = append(out.Volumes, cloud.Volume{ID: *ebs.VolumeId, Device: n.text(conv.OrZero(m.DeviceName)), DeleteOnTermination: conv.OrZero(ebs.DeleteOnTermination)})
		}
	}
	return out
}

func (n *interner) volumeTags(v types.Volume) map[string]string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.tagSet(v.Tags)
}

func (n *interner) text(s string) string {
	return conv.GetOrCreate(&n.texts, s, func() string { return s })
}

func (n *interner) tagSet(tags []types.Tag) map[string]string {
	pairs := make([]string, 0, len(tags))
	for _, t := range tags {
		if !isSystemTag(t) {
			pairs = append(pairs, conv.OrZero(t.Key)+"\x00"+conv.OrZero(t.Value)) // XML cannot carry a NUL
		}
	}
	slices.Sort(pairs)
	return conv.GetOrCreate(&n.tagSets, strings.Join(pairs, "\x00"), func() map[string]string { return TagMap(tags) })
}

// primaryInterface returns the zero value if the instance lists none. EC2 lists them in no order.
func primaryInterface(in *types.Instance) types.InstanceNetworkInterface {
	for _, nic := range in.NetworkInterfaces {
		if a := nic.Attachment; a != nil && aws.ToInt32(a.DeviceIndex) == 0 && aws.ToInt32(a.NetworkCardIndex) == 0 {
			return nic
		}
	}
	return types.InstanceNetworkInterface{}
}

func ipv6Addresses(in *types.Instance) []string {
	var addresses []string
	if in.Ipv6Address != nil {
		addresses = append(addresses, *in.Ipv6Address)
	}
	for _, nic := range in.NetworkInterfaces {
		for _, a := range nic.Ipv6Addresses {
			addresses = append(addresses, aws.ToString(a.Ipv6Address))
		}
	}
	return conv.Distinct(addresses)
}

// causes has the codes of state reasons that spotd knows, up to any second dot.
var causes = map[string]cloud.Cause{
	"Server.SpotInstanceTermination":      cloud.CauseInterruption,
	"Server.SpotInstanceShutdown":         cloud.CauseInterruption,
	"Server.ScheduledStop":                cloud.CauseInterruption,
	"Server.InsufficientInstanceCapacity": cloud.CauseNoCapacity,
	"Client.VolumeLimitExceeded":          cloud.CauseQuota,
	"Client.UserInitiatedShutdown":        cloud.CauseUser,
	"Client.UserInitiatedHibernate":       cloud.CauseUser,
	"Client.InstanceInitiatedShutdown":    cloud.CauseFailure,
	"Client.InternalError":                cloud.CauseFailure,
	"Client.InvalidKMSKey":                cloud.CauseFailure,
	"Client.InvalidSnapshot":              cloud.CauseFailure,
	"Client.InvalidParameterCombination":  cloud.CauseFailure,
	"Client.InvalidParameterValue":        cloud.CauseFailure,
}

// mayHaveMadeWay reports whether the reason for an instance's end leaves open that a warning brought it about.
func mayHaveMadeWay(i *cloud.Instance) bool {
	return i.Cause == cloud.CauseUnknown || i.Cause == cloud.CauseUser || strings.Contains(i.StateReason, "InstanceInitiatedShutdown")
}

func causeOf(code string) cloud.Cause {
	side, rest, _ := strings.Cut(code, ".")
	name, _, _ := strings.Cut(rest, ".")
	return causes[side+"."+name]
}
