// Package simtest has what tests on the simulator share: the names in its fixed
// world, and a network link on which a test can hold, delay or answer calls.
package simtest

// Things that every simulator starts with. The target groups are in us-east-1.
const (
	Image      = "ami-00000000000000001"
	OtherImage = "ami-00000000000000002"
	ArmImage   = "ami-000000000000000a1"

	SubnetA = "subnet-0000000000000000a"
	SubnetB = "subnet-0000000000000000b"
	SubnetC = "subnet-0000000000000000c"

	FleetRole = "arn:aws:iam::123456789012:role/fleet"

	TargetGroup      = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/demo/0000000000000001"
	OtherTargetGroup = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/demo-2/0000000000000002"
)
