package cloud

import (
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// An Action is one write to AWS, as plain data. [Perform] carries it out.
type Action interface {
	Key() Key
	// IDs returns the groups, instances, volume, address or client token that it concerns.
	IDs() []string
}

// A Key names the actions that fail, and back off, together.
type Key struct {
	Operation statepb.Operation
	Subject   string
}

// The operations of actions.
const (
	OpCreate         = statepb.Operation_OPERATION_CREATE
	OpCreateFallback = statepb.Operation_OPERATION_CREATE_FALLBACK
	OpCreateTemplate = statepb.Operation_OPERATION_CREATE_TEMPLATE
	OpResize         = statepb.Operation_OPERATION_RESIZE
	OpSetPools       = statepb.Operation_OPERATION_SET_POOLS
	OpCancel         = statepb.Operation_OPERATION_CANCEL
	OpTerminate      = statepb.Operation_OPERATION_TERMINATE
	OpTag            = statepb.Operation_OPERATION_TAG
	OpClaim          = statepb.Operation_OPERATION_CLAIM
	OpConfigure      = statepb.Operation_OPERATION_CONFIGURE
	OpRegister       = statepb.Operation_OPERATION_REGISTER
	OpDeregister     = statepb.Operation_OPERATION_DEREGISTER
	OpDeleteTemplate = statepb.Operation_OPERATION_DELETE_TEMPLATE
	OpDeleteVersions = statepb.Operation_OPERATION_DELETE_VERSIONS
	OpStop           = statepb.Operation_OPERATION_STOP
	OpStart          = statepb.Operation_OPERATION_START
	OpSetGroups      = statepb.Operation_OPERATION_SET_GROUPS
	OpCreateVolume   = statepb.Operation_OPERATION_CREATE_VOLUME
	OpAttachVolume   = statepb.Operation_OPERATION_ATTACH_VOLUME
	OpModifyVolume   = statepb.Operation_OPERATION_MODIFY_VOLUME
	OpDeleteVolume   = statepb.Operation_OPERATION_DELETE_VOLUME
	OpMoveAddress    = statepb.Operation_OPERATION_MOVE_ADDRESS
)

// IsOptional reports whether a request can do without an operation, so that nobody need hear of its failure.
func IsOptional(operation statepb.Operation) bool {
	return operation == OpClaim || operation == OpDeleteVersions
}

// The actions.
type (
	// Create makes the call that an intent describes.
	Create struct {
		Intent *statepb.Intent
		// LookFirst is set if an earlier attempt may have taken effect.
		LookFirst bool
		// LastLook is set if what a look does not find now was never made.
		LastLook bool
	}
	// Modify changes a fleet.
	Modify struct{ FleetChange }
	// Cancel stops groups from launching. EC2 ends their stopped instances with them.
	Cancel struct{ Groups []string }
	// Terminate ends instances.
	Terminate struct {
		Instances []string
		// Untagged are given Tags first, since an IAM policy may let spotd end only what carries them.
		Untagged []string
		Tags     map[string]string
	}
	// Tag sets and removes tags.
	Tag struct {
		Purpose TagPurpose
		// Holders are the groups or instances that Resources are, or belong to.
		Holders, Resources []string
		Set                map[string]string
		Remove             []string
		// Epoch is that of the request's tags in Set.
		Epoch int64
		// Extra is the part of Set that is a pool's or the fleet's alone.
		Extra map[string]string
	}
	// SetSourceDestCheck says whether an instance drops traffic that is not its own.
	SetSourceDestCheck struct {
		Instance string
		On       bool
	}
	// SetCPUCredits says how burstable instances pay for CPU.
	SetCPUCredits struct {
		Instances []string
		Credits   spotdv1.CpuCredits
	}
	// Register adds instances to target groups.
	Register struct{ TargetGroups, Instances []string }
	// Deregister takes instances out of target groups.
	Deregister struct{ TargetGroups, Instances []string }
	// DeleteTemplate deletes a launch template.
	DeleteTemplate struct{ ID string }
	// DeleteVersions deletes versions of a launch template.
	DeleteVersions struct {
		Template string
		Versions []int64
	}

	// Stop stops instances.
	Stop struct{ Instances []string }

	// Start starts stopped instances.
	Start struct{ Instances []string }

	// SetSecurityGroups gives an instance the security groups of an amended blueprint.
	SetSecurityGroups struct {
		Instance  string
		Groups    []string
		Blueprint int32
	}

	// AttachVolume attaches a persistent volume.
	AttachVolume struct{ Volume, Instance, Device string }

	// ModifyVolume changes what is set in To.
	ModifyVolume struct {
		Volume string
		To     *spotdv1.Volume
	}

	// DeleteVolume deletes a persistent volume.
	DeleteVolume struct{ Volume string }

	// MoveAddress ends one association of an Elastic IP, and makes another. Either may be empty.
	// Naming the association keeps a stale read from taking the address from whoever has it now.
	MoveAddress struct{ Address, Association, To string }
)

// A TagPurpose is what a Tag is for. Each has calls of its own, so that a
// volume that EC2 does not list yet holds up no instance.
type TagPurpose string

// The purposes of tagging.
const (
	TagGroups      TagPurpose = "groups"
	TagInstances   TagPurpose = "instances"
	TagVolumes     TagPurpose = "volumes"
	TagKeptVolumes TagPurpose = "kept volumes"
	TagPersistent  TagPurpose = "persistent volumes"
	TagToClaim     TagPurpose = "claim"
	TagToDisown    TagPurpose = "disown"
)

func (a Create) Key() Key {
	if _, ok := a.Intent.Call.(*statepb.Intent_Template); ok {
		return Key{Operation: OpCreateTemplate}
	} else if a.Intent.GetFleet().GetFallback() {
		return Key{Operation: OpCreateFallback}
	} else if a.Intent.GetVolume() != nil {
		return Key{Operation: OpCreateVolume}
	}
	return Key{Operation: OpCreate}
}

func (a Modify) Key() Key {
	if a.Overrides != nil {
		return Key{OpSetPools, a.ID}
	}
	return Key{OpResize, a.ID}
}

func (a Tag) Key() Key {
	if a.Purpose == TagToClaim {
		return Key{Operation: OpClaim}
	}
	return Key{OpTag, string(a.Purpose)}
}

func (Cancel) Key() Key             { return Key{Operation: OpCancel} }
func (Terminate) Key() Key          { return Key{Operation: OpTerminate} }
func (SetSourceDestCheck) Key() Key { return Key{Operation: OpConfigure} }
func (SetCPUCredits) Key() Key      { return Key{Operation: OpConfigure} }
func (Register) Key() Key           { return Key{Operation: OpRegister} }
func (Deregister) Key() Key         { return Key{Operation: OpDeregister} }
func (DeleteTemplate) Key() Key     { return Key{Operation: OpDeleteTemplate} }
func (DeleteVersions) Key() Key     { return Key{Operation: OpDeleteVersions} }
func (a Stop) Key() Key             { return Key{OpStop, soleOf(a.Instances)} }
func (a Start) Key() Key            { return Key{OpStart, soleOf(a.Instances)} }
func (SetSecurityGroups) Key() Key  { return Key{Operation: OpSetGroups} }
func (a AttachVolume) Key() Key     { return Key{OpAttachVolume, a.Volume} }
func (a ModifyVolume) Key() Key     { return Key{OpModifyVolume, a.Volume} }
func (a DeleteVolume) Key() Key     { return Key{OpDeleteVolume, a.Volume} }
func (a MoveAddress) Key() Key      { return Key{OpMoveAddress, a.Address} }

// soleOf is the subject of a stop or a start. It is empty for a call that instances share, since the failure of their call may be that of any one.
func soleOf(ids []string) string {
	if len(ids) != 1 {
		return ""
	}
	return ids[0]
}

func (a Create) IDs() []string             { return []string{a.Intent.Token} }
func (a Modify) IDs() []string             { return []string{a.ID} }
func (a Cancel) IDs() []string             { return a.Groups }
func (a Terminate) IDs() []string          { return a.Instances }
func (a Tag) IDs() []string                { return a.Holders }
func (a SetSourceDestCheck) IDs() []string { return []string{a.Instance} }
func (a SetCPUCredits) IDs() []string      { return a.Instances }
func (a Register) IDs() []string           { return a.Instances }
func (a Deregister) IDs() []string         { return a.Instances }
func (a DeleteTemplate) IDs() []string     { return []string{a.ID} }
func (a DeleteVersions) IDs() []string     { return []string{a.Template} }
func (a Stop) IDs() []string               { return a.Instances }
func (a Start) IDs() []string              { return a.Instances }
func (a SetSecurityGroups) IDs() []string  { return []string{a.Instance} }
func (a AttachVolume) IDs() []string       { return []string{a.Volume} }
func (a ModifyVolume) IDs() []string       { return []string{a.Volume} }
func (a DeleteVolume) IDs() []string       { return []string{a.Volume} }
func (a MoveAddress) IDs() []string        { return []string{a.Address} }

// TargetOf returns the capacity that an action asks for, or 0.
func TargetOf(action Action) int32 {
	switch a := action.(type) {
	case Create:
		return a.Intent.GetFleet().GetTargets().GetSpot() + a.Intent.GetFleet().GetTargets().GetOnDemand() + a.Intent.GetInstances().GetCount()
	case Modify:
		if a.Total != nil && a.Overrides == nil {
			return *a.Total
		}
	}
	return 0
}

// InFlight indexes actions that are under way, by operation and id.
type InFlight map[Key]bool

// Add notes that an action is under way.
func (f InFlight) Add(a Action) {
	for _, id := range a.IDs() {
		f[Key{a.Key().Operation, id}] = true
	}
}

// Has reports whether an action of one of some operations is under way for an id.
func (f InFlight) Has(id string, operations ...statepb.Operation) bool {
	return slices.ContainsFunc(operations, func(operation statepb.Operation) bool { return f[Key{operation, id}] })
}
