package ec2sim

import (
	"cmp"
	"encoding/base64"
	"net/netip"
	"slices"
)

// launch is launch data that has been checked against the region and given its
// defaults. All the instances of one pool share it.
type launch struct {
	LaunchFacts
	data         *launchData
	image        *image
	instanceType *instanceType
	subnet       *subnet
	groups       []groupReference
	disks        []Disk
	fixedAddress string
	publicIP     bool
	ipv6Count    int
	ipv6Fixed    []string

	prices *market
}

func (l *launch) price(lifecycle Lifecycle) float64 {
	if lifecycle == Spot {
		return l.prices.spotNow(l.instanceType, l.Zone) + l.platform().fee(l.instanceType)
	}
	return l.prices.onDemand(l.instanceType) + l.platform().fee(l.instanceType)
}

// resolve finds out whether and how d can be launched. The launch is nil only
// if its type or place is unknown, so that a fleet can name a pool that fails.
func (r *region) resolve(d *launchData, b Behavior) (*launch, error) {
	l := &launch{data: d}
	var err error
	if l.instanceType, err = findInstanceType(d.InstanceType); err != nil {
		return nil, err
	}
	if l.subnet, err = r.place(d); err != nil {
		return nil, err
	}
	l.image, err = r.findUsableImage(d.ImageID)
	if l.setFacts(r.prices); err != nil {
		return l, err
	}
	err = cmp.Or(l.checkType(), l.checkCPU(), l.checkReferences(), l.checkInterfaces(), l.setAddresses(), l.setGroups(r), l.setDisks(r))
	if err == nil && (l.Hibernation || b == Hibernate) {
		err = l.checkHibernation()
	}
	return l, err
}

// place returns the subnet that d asks for, or the default one of its zone, or of zone b.
func (r *region) place(d *launchData) (*subnet, error) {
	p := value(d.Placement)
	if p.AvailabilityZone != "" && p.AvailabilityZoneID != "" {
		return nil, invalidCombination("A zone and a zone ID cannot both be specified.")
	}
	zoneName := cmp.Or(p.AvailabilityZone, p.AvailabilityZoneID)
	inZone := func(s *subnet) bool { return s.zone.Name == zoneName || s.zone.ID == zoneName }
	if id := cmp.Or(d.primaryInterface().SubnetID, d.SubnetID); id != "" {
		s, err := r.findSubnet(id)
		if err == nil && zoneName != "" && (!inZone(s) || r.quirks.ZoneWithSubnetRefused) {
			return nil, invalidValue("The specified Subnet: %s cannot be used with the specified Availability Zone: %s.", id, zoneName)
		}
		return s, err
	}
	zoneName = cmp.Or(zoneName, r.zones[1].Name)
	if i := slices.IndexFunc(r.subnets, inZone); i >= 0 {
		return r.subnets[i], nil
	}
	return nil, invalidValue("Invalid availability zone: [%s]", zoneName)
}

const enabled, disabled = "enabled", "disabled"

func (l *launch) setFacts(prices *market) {
	d := l.data
	userData, _ := base64.StdEncoding.DecodeString(d.UserData) // checked on arrival
	metadata := value(d.MetadataOptions)
	l.LaunchFacts = LaunchFacts{
		Image: d.ImageID, InstanceType: l.instanceType.name,
		Zone: l.subnet.zone.Name, Subnet: l.subnet.id, VPC: l.subnet.vpc,
		KeyName: value(d.KeyName), UserData: string(userData),
		Monitoring: value(d.Monitoring).Enabled, EBSOptimized: value(d.EbsOptimized),
		PlacementGroup: value(value(d.Placement).GroupName), Tenancy: cmp.Or(value(d.Placement).Tenancy, "default"),
		Hibernation: value(d.HibernationOptions).Configured, SourceDestCheck: true,
		Metadata: Metadata{
			Tokens: cmp.Or(metadata.HTTPTokens, "optional"), HopLimit: valueOr(metadata.HTTPPutResponseHopLimit, 1),
			Endpoint: cmp.Or(metadata.HTTPEndpoint, enabled), IPv6: cmp.Or(metadata.HTTPProtocolIpv6, disabled),
			Tags: cmp.Or(metadata.InstanceMetadataTags, disabled),
		},
	}
	l.prices = prices
	cpu := value(d.CPUOptions)
	l.CoreCount, l.ThreadsPerCore = valueOr(cpu.CoreCount, l.instanceType.cores()), valueOr(cpu.ThreadsPerCore, l.instanceType.threadsPerCore())
	if value(d.IamInstanceProfile) != (profileReference{}) {
		l.InstanceProfile = demoProfile
	}
	if l.instanceType.burstable() {
		l.CPUCredits = cmp.Or(value(d.CreditSpecification).CPUCredits, "unlimited")
	}
}

func (l *launch) checkType() error {
	switch t := l.instanceType; {
	case t.architecture() != l.image.architecture:
		return invalidValue("The architecture '%s' of the specified instance type does not match the architecture '%s' of the specified AMI.",
			t.architecture(), l.image.architecture)
	case !t.offeredIn(l.Zone):
		return refuse("Unsupported", "Your requested instance type (%s) is not supported in your requested Availability Zone (%s).", t.name, l.Zone)
	case l.Tenancy == "host":
		return invalidValue("The tenancy 'host' is not supported for Spot Instances or fleets.")
	case l.Hibernation && value(l.data.EnclaveOptions).Enabled:
		return invalidCombination("Hibernation and enclaves cannot both be enabled.")
	}
	return nil
}

func (l *launch) checkHibernation() error {
	const code = "UnsupportedHibernationConfiguration"
	switch root := l.disks[0]; {
	case !l.instanceType.hibernates():
		return refuse(code, "The instance type %s does not support hibernation.", l.InstanceType)
	case !root.Encrypted:
		return refuse(code, "For hibernation, the root device volume must be encrypted.")
	case root.SizeGiB*1024 < l.instanceType.memoryMiB:
		return refuse(code, "The root device does not have the disk space required for hibernation.")
	}
	return nil
}

func (l *launch) checkCPU() error {
	switch t := l.instanceType; {
	case !slices.Contains(t.validCores(), l.CoreCount):
		return invalidValue("The value %d is not a valid CoreCount for %s. Valid values are %v.", l.CoreCount, t.name, t.validCores())
	case !slices.Contains(t.validThreads(), l.ThreadsPerCore):
		return invalidValue("The value %d is not a valid ThreadsPerCore for %s. Valid values are %v.", l.ThreadsPerCore, t.name, t.validThreads())
	}
	return nil
}

func (l *launch) checkReferences() error {
	switch profile := value(l.data.IamInstanceProfile); {
	case valueOr(l.data.KeyName, demoName) != demoName:
		return errNotFound("InvalidKeyPair.NotFound", l.KeyName)
	case cmp.Or(l.PlacementGroup, demoName) != demoName:
		return refuse("InvalidPlacementGroup.Unknown", "The placement group '%s' is unknown.", l.PlacementGroup)
	case profile.Name != "" && profile.ARN != "":
		return invalidCombination("The parameter 'iamInstanceProfile.name' may not be used in combination with 'iamInstanceProfile.arn'")
	case cmp.Or(profile.Name, demoName) != demoName:
		return invalidValue("Value (%s) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name", profile.Name)
	case cmp.Or(profile.ARN, demoProfile) != demoProfile:
		return invalidValue("Value (%s) for parameter iamInstanceProfile.arn is invalid. Invalid IAM Instance Profile ARN", profile.ARN)
	}
	return nil
}

func (l *launch) checkInterfaces() error {
	d := l.data
	const mixed = "Network interfaces and an instance-level %s may not be specified on the same request"
	switch {
	case len(d.Interfaces) == 0:
		return nil
	case len(d.SecurityGroupIDs)+len(d.SecurityGroupNames)+len(d.GroupSet) > 0:
		return invalidCombination(mixed, "security groups")
	case d.SubnetID != "":
		return invalidCombination(mixed, "subnet ID")
	}
	for _, n := range d.Interfaces {
		if n.AssociatePublicIPAddress != nil && (value(n.DeviceIndex) != 0 || len(d.Interfaces) > 1) {
			return invalidCombination("The associatePublicIPAddress parameter can only be specified for the network interface with DeviceIndex 0.")
		}
	}
	return nil
}

func (l *launch) setAddresses() error {
	n := l.data.primaryInterface()
	l.publicIP = valueOr(n.AssociatePublicIPAddress, l.subnet.isDefault && len(l.data.Interfaces) <= 1)
	l.fixedAddress, l.ipv6Count = n.fixedAddress(), value(n.Ipv6AddressCount)
	l.ipv6Fixed = mapSlice(n.Ipv6Addresses, func(a ipv6Address) string { return a.Ipv6Address })
	const maxIPv6Addresses = 50
	switch address, _ := netip.ParseAddr(l.fixedAddress); {
	case l.fixedAddress != "" && !l.subnet.cidr.Contains(address):
		return invalidValue("Address %s does not fall within the subnet's address range", l.fixedAddress)
	case l.ipv6Count < 0 || l.ipv6Count > maxIPv6Addresses:
		return invalidValue("Value (%d) for parameter ipv6AddressCount is invalid.", l.ipv6Count)
	case l.ipv6Count+len(l.ipv6Fixed) > 0 && !l.subnet.ipv6.IsValid():
		return invalidValue("The subnet %s does not contain any IPv6 CIDR block ranges", l.Subnet)
	}
	return nil
}

func (l *launch) setGroups(r *region) (err error) {
	d := l.data
	references := slices.Concat(d.GroupSet,
		mapSlice(slices.Concat(d.SecurityGroupIDs, d.primaryInterface().Groups), groupWithID),
		mapSlice(d.SecurityGroupNames, func(name string) groupReference { return groupReference{GroupName: name} }))
	if len(references) == 0 {
		references = []groupReference{{GroupName: "default"}}
	}
	l.groups, err = r.findGroups(references, l.subnet)
	return err
}
