package cloud

import (
	"cmp"
	"context"
	"strings"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// An AccountProbe finds out how an account is set up, and changes nothing in it.
// A call that IAM denies fails with class Permission.
type AccountProbe interface {
	DefaultRegion() string
	Region(name string) RegionProbe
	// Identity asks afresh whose the credentials are.
	Identity(ctx context.Context) (Identity, error)
	// RoleExists takes the name of an IAM role, without its path.
	RoleExists(ctx context.Context, name string) (bool, error)
	// ProfileHasRole takes the name of an instance profile, without its path. It fails with NotFound if there is none.
	ProfileHasRole(ctx context.Context, name string) (bool, error)
	// QueuePolicy returns the policy document of an SQS queue, or "" if it has none.
	QueuePolicy(ctx context.Context, url string) (string, error)
	// PeekQueue receives at most one message, which others then miss for a second.
	PeekQueue(ctx context.Context, url string) error
}

// A RegionProbe is the part of an [AccountProbe] that concerns one region.
type RegionProbe interface {
	// Try tests IAM actions, such as ec2:CreateFleet, each with calls shaped by its sample.
	Try(ctx context.Context, samples map[string]Sample) map[string]Trial
	// TryImage dry-runs a launch of an image in the sample's first pool.
	TryImage(ctx context.Context, image string, sample Sample) Trial
	// References returns what a blueprint names, itself or through its template.
	References(ctx context.Context, blueprint *statepb.Blueprint) (References, error)
	// Tagged is [Region.Tagged].
	Tagged(ctx context.Context, keep func(Tagged) bool) ([]Tagged, error)
	// EncryptsByDefault reports whether every new volume is encrypted.
	EncryptsByDefault(ctx context.Context) (bool, error)
	// DefaultKey names the key of encrypted volumes that name none.
	DefaultKey(ctx context.Context) (string, error)
	// Disks returns the EBS volumes of an instance, those of its image included.
	Disks(ctx context.Context, blueprint *statepb.Blueprint) ([]Disk, error)
	// PersistentDisks is Disks for volumes that are created apart from any launch.
	PersistentDisks(ctx context.Context, volumes []*spotdv1.Volume) ([]Disk, error)
	// Addresses returns those of the Elastic IPs that exist, by allocation id.
	Addresses(ctx context.Context, ids []string) (map[string]Address, error)
	// Key takes an id, an alias or the ARN of either. It fails with NotFound if there is no such key.
	Key(ctx context.Context, name string) (KMSKey, error)
	Grants(ctx context.Context, keyARN string) ([]Grant, error)
	KeyPolicy(ctx context.Context, keyARN string) (string, error)
	// Quota returns the value of one of EC2's quotas, by its code.
	Quota(ctx context.Context, code string) (int, error)
	// Running counts the instances that are pending or running, whoever owns them.
	Running(ctx context.Context) ([]Usage, error)
	// Sizes returns the instance types that a pool may launch. The type is empty if the blueprint chooses it.
	Sizes(ctx context.Context, blueprint *statepb.Blueprint, instanceType string) ([]Size, error)
}

// CodeWrongAccount is the code of a call whose credentials are not of the state's account.
const CodeWrongAccount = "WrongAccount"

// An Identity is whom AWS takes a caller for.
type Identity struct{ Account, ARN string }

// Partition returns the part of AWS that the identity is in, such as aws-us-gov.
func (i Identity) Partition() string {
	partition, _, _ := strings.Cut(strings.TrimPrefix(i.ARN, "arn:"), ":")
	return cmp.Or(partition, "aws")
}

// A Sample has what a trial names. A trial makes up what is missing, or cannot tell.
type Sample struct {
	Spec     *spotdv1.Spec
	Resolved *statepb.Resolved
	// Tags go on what the call would create or tag.
	Tags map[string]string
	// Owned has objects that carry this spotd's tags.
	Owned []Tagged
	// Identity is the caller's, from which other ARNs are made up.
	Identity Identity
}

// A Trial is the result of testing one IAM action.
type Trial struct {
	Result TrialResult
	// Err has AWS's words for Denied and Unclear.
	Err *Error
}

// A TrialResult says what a trial showed.
type TrialResult int

// The results of a trial.
const (
	Untestable TrialResult = iota // no harmless call takes the action
	Allowed
	Denied
	// DeniedWithoutTemplate is for a launch that had no template to name, as a fleet's would.
	DeniedWithoutTemplate
	NeedsObject // AWS answers only about an object that exists, and there is none
	Unclear     // AWS answered something else, or nothing
)

// References name the image and the instance profile of a launch.
type References struct {
	Image string
	// InstanceProfile is a name or an ARN, or empty if there is none.
	InstanceProfile string
}

// A Disk is an EBS volume that an instance is launched with.
type Disk struct {
	Encrypted bool
	// Key is the one that the launch names, and SnapshotKey that of the snapshot that it is made from.
	Key, SnapshotKey string
	// HiddenSnapshot names an encrypted snapshot whose key EC2 does not reveal.
	HiddenSnapshot string
}

// A KMSKey is a key that volumes are encrypted with.
type KMSKey struct {
	ARN string
	// State is KMS's word, such as Enabled or PendingDeletion.
	State      string
	AWSManaged bool
}

// A Grant lets a principal use a key.
type Grant struct {
	Grantee    string
	Operations []string
	// Constrained is set if it holds only for some encryption contexts.
	Constrained bool
}

// A Size is what an instance type has.
type Size struct {
	Type      string
	VCPUs     int32
	MemoryMiB int64
}

// A Usage is the vCPUs of some instances that are alike.
type Usage struct {
	Type     string
	OnDemand bool
	// Group launched them. Owner and Request are the values of their tags.
	Group, Owner, Request string
	VCPUs                 int
}

// RefusesImage reports whether EC2 says that the account cannot launch an image.
func (e *Error) RefusesImage() bool {
	return e != nil && (e.Class == NotSubscribed || e.Class == NotShared || strings.HasPrefix(e.Code, "InvalidAMIID."))
}

// BarsAccount reports whether AWS refuses the account itself, whatever its policies allow.
func (e *Error) BarsAccount() bool {
	return e != nil && (e.Code == "Blocked" || e.Code == "PendingVerification" || e.Code == "OptInRequired" && e.Class != NotSubscribed)
}
