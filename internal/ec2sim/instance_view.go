package ec2sim

import (
	"cmp"
	"strings"
	"time"
)

var stateCodes = map[InstanceState]int{Pending: 0, Running: 16, ShuttingDown: 32, Terminated: 48, Stopping: 64, Stopped: 80}

type stateView struct {
	Code int           `filter:"instance-state-code"`
	Name InstanceState `filter:"instance-state-name"`
}

func (s InstanceState) view() stateView { return stateView{stateCodes[s], s} }

type instanceView struct {
	InstanceID            string `filter:"instance-id"`
	ImageID               string `filter:"image-id"`
	InstanceType          string `filter:"instance-type"`
	InstanceLifecycle     string `filter:"instance-lifecycle"`
	SpotInstanceRequestID string `filter:"spot-instance-request-id"`
	ClientToken           string `filter:"client-token"`
	KeyName               string `filter:"key-name"`
	Architecture          string `filter:"architecture"`
	SubnetID              string `filter:"subnet-id"`
	VpcID                 string `filter:"vpc-id"`
	PrivateIPAddress      string `filter:"private-ip-address"`
	IPAddress             string `filter:"ip-address"`
	Ipv6Address           string `filter:"ipv6-address"`
	PrivateDNSName        string `empty:"keep"`
	DNSName               string `empty:"keep"`
	InstanceState         stateView
	StateReason           *errorDetail
	Reason                string
	LaunchTime            time.Time
	Placement             struct {
		AvailabilityZone   string `filter:"availability-zone"`
		AvailabilityZoneID string `filter:"availability-zone-id"`
		GroupName          string `filter:"placement-group-name" empty:"keep"`
		Tenancy            string `filter:"tenancy"`
	}
	Monitoring          struct{ State string }
	IamInstanceProfile  *profileReference
	MetadataOptions     metadataOptions
	HibernationOptions  hibernationOptions
	CPUOptions          cpuOptions
	EbsOptimized        bool
	SourceDestCheck     *bool
	RootDeviceName      string
	RootDeviceType      string
	GroupSet            []groupReference
	BlockDeviceMapping  []attachedDevice
	NetworkInterfaceSet []interfaceView
	platformView
	tagged

	reservationID string
}

type attachedDevice struct {
	DeviceName string `filter:"block-device-mapping.device-name"`
	Ebs        attachedVolume
}

type attachedVolume struct {
	VolumeID            string          `filter:"block-device-mapping.volume-id"`
	Status              attachmentState `filter:"block-device-mapping.status"`
	DeleteOnTermination bool
	AttachTime          time.Time
}

func (i *instance) view(c *call) *instanceView {
	l, status := i.launch, i.status.at(c.asOf)
	v := &instanceView{
		InstanceID: i.id, ImageID: l.Image, InstanceType: l.InstanceType, KeyName: l.KeyName, Architecture: l.image.architecture,
		InstanceState: status.state.view(), StateReason: status.reason, Reason: status.transition, LaunchTime: status.launchTime,
		EbsOptimized: l.EBSOptimized, RootDeviceName: l.image.rootDevice, RootDeviceType: "ebs",
		HibernationOptions: hibernationOptions{l.Hibernation},
		CPUOptions:         cpuOptions{&l.CoreCount, &l.ThreadsPerCore},
		platformView:       l.platform().view(),
		MetadataOptions: metadataOptions{
			l.Metadata.Tokens, l.Metadata.Endpoint, l.Metadata.IPv6, l.Metadata.Tags, &l.Metadata.HopLimit, "applied",
		},
		BlockDeviceMapping: i.devicesAt(c.asOf),
		ClientToken:        i.origin.clientToken, reservationID: i.origin.reservationID,
		tagged: tagged{i.tagsSeen(c)},
	}
	v.Placement.AvailabilityZone, v.Placement.AvailabilityZoneID = l.Zone, l.subnet.zone.ID
	v.Placement.GroupName, v.Placement.Tenancy = l.PlacementGroup, l.Tenancy
	if v.Monitoring.State = disabled; l.Monitoring {
		v.Monitoring.State = enabled
	}
	if i.request != nil {
		v.InstanceLifecycle, v.SpotInstanceRequestID = string(Spot), i.request.id
	}
	if status.state == Terminated { // EC2 forgets a terminated instance's profile and network
		return v
	}
	if l.InstanceProfile != "" {
		v.IamInstanceProfile = &profileReference{ARN: l.InstanceProfile}
	}
	v.SubnetID, v.VpcID, v.GroupSet, v.SourceDestCheck = l.Subnet, l.VPC, status.groups, new(status.sourceDestCheck)
	v.PrivateIPAddress, v.PrivateDNSName = i.privateIP, hostName("ip-", i.privateIP, ".ec2.internal")
	v.IPAddress = cmp.Or(status.elasticIP, status.publicIP)
	v.DNSName = hostName("ec2-", v.IPAddress, ".compute.example")
	if len(i.ipv6) > 0 {
		v.Ipv6Address = i.ipv6[0]
	}
	v.NetworkInterfaceSet = i.interfaces(status)
	return v
}

func hostName(prefix, address, domain string) string {
	if address == "" {
		return ""
	}
	return prefix + strings.ReplaceAll(address, ".", "-") + domain
}

func (i *instance) devicesAt(t time.Time) (devices []attachedDevice) {
	if i.status.at(t).state == Terminated {
		return nil
	}
	for _, v := range i.volumes {
		if s := v.status.at(t); v.visibleAt(t) && s.instance == i {
			devices = append(devices, attachedDevice{s.Device, attachedVolume{v.id, s.attachment, s.DeleteOnTermination, s.attachTime}})
		}
	}
	return devices
}

type instanceListing struct {
	IDs []string `query:"InstanceId"`
	listing
}

type reservation struct {
	ReservationID, OwnerID string
	InstancesSet           []*instanceView
}

type describeInstancesOutput struct {
	ReservationSet []reservation
	NextToken      string
}

func describeInstances(c *call, in *instanceListing) (*describeInstancesOutput, error) {
	views, next, err := describe(c, &c.instances, in.IDs, in.listing, (*instance).view)
	return &describeInstancesOutput{reservationsOf(views), next}, err
}

// reservationsOf puts together the instances of one RunInstances call. Any other has a reservation of its own.
func reservationsOf(views []*instanceView) (all []reservation) {
	for _, v := range views {
		if last := len(all) - 1; last >= 0 && all[last].ReservationID == v.reservationID {
			all[last].InstancesSet = append(all[last].InstancesSet, v)
		} else {
			all = append(all, reservation{cmp.Or(v.reservationID, "r"+v.InstanceID[1:]), AccountID, []*instanceView{v}})
		}
	}
	return all
}

type statusChecksView struct {
	InstanceID       string
	AvailabilityZone string `filter:"availability-zone"`
	InstanceState    stateView
	InstanceStatus   struct {
		Status health `filter:"instance-status.status"`
	}
	SystemStatus struct {
		Status health `filter:"system-status.status"`
	}
}

type describeInstanceStatusInput struct {
	IncludeAllInstances bool
	instanceListing
}

type describeInstanceStatusOutput struct {
	InstanceStatusSet []*statusChecksView
	NextToken         string
}

func describeInstanceStatus(c *call, in *describeInstanceStatusInput) (*describeInstanceStatusOutput, error) {
	const maxIDs = 100
	if len(in.IDs) > maxIDs {
		return nil, invalidValue("A call may name at most %d instance ids.", maxIDs)
	}
	views, next, err := describe(c, &c.instances, in.IDs, in.listing, func(i *instance, c *call) *statusChecksView {
		status := i.status.at(c.asOf)
		v := &statusChecksView{InstanceID: i.id, AvailabilityZone: i.launch.Zone, InstanceState: status.state.view()}
		switch {
		case status.state != Running && !in.IncludeAllInstances:
			return nil
		case status.state != Running:
			v.InstanceStatus.Status, v.SystemStatus.Status = "not-applicable", "not-applicable"
		case status.health == impaired:
			v.InstanceStatus.Status, v.SystemStatus.Status = impaired, healthy
		default:
			v.InstanceStatus.Status, v.SystemStatus.Status = status.health, status.health
		}
		return v
	})
	return &describeInstanceStatusOutput{views, next}, err
}
