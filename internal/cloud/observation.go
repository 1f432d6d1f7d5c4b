package cloud

import (
	"strings"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// The tags that spotd puts on what it makes.
const (
	TagOwner   = "spotd:owner"   // the store's id
	TagRequest = "spotd:request" // the request's name
	TagIntent  = "spotd:intent"  // the client token of the call that made it
	TagClaim   = "spotd:claim"   // tells apart daemons that run from copies of one store
	TagVolume  = "spotd:volume"  // a persistent volume's slot and device, as in "1 /dev/xvdb"; it has no TagIntent
)

// A Query says what to read for one request.
type Query struct {
	// Groups has the ids of fleets and Spot Instance requests.
	Groups []string
	// Search is the name of a request. The read adds the groups that have it as their TagRequest and
	// may still have instances, and lists such launch templates. It does so whatever their TagOwner.
	Search string
	// Size is about how many instances EC2 will list for them. It only helps to plan the calls.
	Size int
	// Instances are read whether or not a group still names them. A Spot
	// Instance request forgets its instance when it reopens.
	Instances []InstanceRef
	// SkipTerminated lets the read leave out terminated instances that Instances does not name. EC2 lists
	// them for an hour. Those of a fleet that is short, being modified or ended are read anyway, since they may say why.
	SkipTerminated bool
	// Ready reports whether an instance is known to be ready. Only the others
	// cost look-ups of their health, size and price. Nil means that all are.
	Ready func(instanceID string) bool
	// StatusChecks asks for the checks of running instances that are not Ready.
	StatusChecks bool
	// TargetGroups are read, by ARN, if an instance is not Ready or Draining is set.
	TargetGroups []string
	// Draining asks for TargetGroups in any case, and for their DrainDelay.
	Draining bool
	// Templates asks whether these launch templates still exist.
	Templates []*statepb.TemplateRef
	// TemplateVersions asks the same of their versions. That costs a call for each
	// template, so a read of many checks as many as the rate limit has room for,
	// chosen at random.
	TemplateVersions bool
	// Trouble asks for the recent history of fleets that are below their target,
	// are being modified or have ended.
	Trouble bool
	// VolumeTags asks for the tags of these volumes, by id.
	VolumeTags []string
	// Prices asks what these instance types cost. Only the first read that names a type waits for it, and briefly.
	Prices []string
	// Listings say in which zones and on which platforms some of those types are wanted. The others are
	// priced in all zones, on the platform of the request's newest instance, or else on Linux.
	Listings []Listing
	// Runs asks what the histories of these fleets say of their instances. That costs a call for each, so a read of many covers only some.
	Runs []string
	// Volumes asks for these volumes, by id.
	Volumes []string
	// VolumesOf asks for every volume with a TagVolume whose TagRequest is this name, whatever its TagOwner.
	VolumesOf string
	// Addresses asks for these Elastic IPs, by allocation id.
	Addresses []string
}

// An InstanceRef names an instance and the group that launched it.
type InstanceRef struct {
	ID, Group string
}

// An Observation answers a Query. EC2 may answer from up to five minutes ago,
// so what is absent may be too new to show, and a later read may be older.
type Observation struct {
	// At is a time before the first call of the read was sent.
	At time.Time
	// Err is set if groups or instances could not be read whole. Only At is set beside it.
	Err *Error
	// Groups were read before Instances.
	Groups map[string]*Group
	// Found is nil unless the query has a Search.
	Found *Found
	// Instances has the groups' members by id, ended ones included unless MayLackTerminated is set.
	// A Spot Instance request's earlier instances are there only if its latest is not among the query's Instances.
	Instances map[string]*Instance
	// MayLackTerminated is set if the read may have left out terminated instances, as the query's SkipTerminated allows.
	MayLackTerminated bool
	// VolumeTags has the tags of each volume that was asked for and could be read, by its id. It may have other queries' volumes too.
	// It is nil if the query asked for none.
	VolumeTags map[string]map[string]string
	// VolumeTagsErr is set if some of those could not be read.
	VolumeTagsErr *Error
	// ChecksErr is set if status checks or target health could not be read.
	ChecksErr *Error
	// TargetGroups has, by ARN, those that were asked for and could be read. One
	// that no longer exists is present and empty.
	TargetGroups map[string]TargetGroup
	// TemplatesRead is set if the query has Templates and EC2 answered for all of them.
	TemplatesRead bool
	// MissingTemplates has those that EC2 said do not exist, as it also does of
	// very new ones. A whole template is listed once, with Version 0.
	MissingTemplates []*statepb.TemplateRef
	// AliasVersions has the version that each alias of the other Templates stands for.
	AliasVersions map[TemplateAlias]int64
	// Prices has those that were asked for and are known. They are some minutes old,
	// or the last known if AWS does not answer.
	Prices map[PoolKey]Price
	// Runs has the histories that were read, by fleet and then by instance. EC2 keeps them for 48 hours.
	Runs map[string]map[string]Run

	Attachments Attachments
}

// Found is the result of a search by tag. Its groups are among those of the Observation.
type Found struct {
	// Err is set if the search failed, in whole or in part.
	Err       *Error
	Templates []Tagged
}

// A Run is what a fleet's history says of an instance's last launch and of its end. What it does not say is zero.
type Run struct {
	Product
	Zone       string
	Start, End time.Time
}

// Attachments are the volumes and the addresses that a Query asked for, by id. They were read after the instances.
type Attachments struct {
	// Asked is the query, which the reader's caller fills in. The request may have come to name others since.
	Asked Query
	// Err is set if they could not be read whole. Nothing else is set beside it.
	Err       *Error
	Volumes   map[string]*VolumeDetails
	Addresses map[string]Address
}

// VolumeDetails are what EC2 says of a volume itself.
type VolumeDetails struct {
	ID, Zone string
	// State is lost for one that has failed, or is being deleted. An unknown word counts as moving.
	State statepb.VolumeState
	// Instance is the one that it is attached to, or is being attached to or detached from.
	Instance string
	// Settings has its size, type, IOPS and throughput, and says if it is encrypted.
	Settings   *spotdv1.Volume
	Tags       map[string]string
	CreateTime time.Time
}

// An Address is what EC2 says of an Elastic IP.
type Address struct {
	// Holder is the instance that it is associated with, or else the network interface. Both are empty if it is free.
	Holder, Association string
}

// A Price is what one instance of a pool costs, in dollars an hour.
type Price struct {
	Spot float64
	// OnDemand is 0 if AWS's price list cannot be read.
	OnDemand float64
}

// A TemplateAlias is a launch template's $Latest or $Default.
type TemplateAlias struct{ Template, Name string }

// A TargetGroup is what ELB says of a target group.
type TargetGroup struct {
	// Targets is by instance id.
	Targets map[string]TargetState
	// DrainDelay is the deregistration delay; nil if it was not read.
	DrainDelay *time.Duration
}

// TargetState is how an instance stands in a target group. Of its states on
// several ports, draining counts first, and then unready.
type TargetState int

// The states of a target.
const (
	TargetAbsent  TargetState = iota // not registered, or drained
	TargetUnready                    // also any unknown state
	TargetServing                    // healthy, or in a group that has no load balancer or no health checks
	TargetDraining
)

// GroupState is the state of a fleet or a Spot Instance request.
type GroupState int

// A group moves between the first three states, and never leaves the last two.
const (
	GroupSubmitted GroupState = iota // a fleet that cannot be modified yet; also any unknown state
	GroupActive                      // also an open or disabled Spot Instance request
	GroupModifying
	GroupEnded  // cancelled, deleted, expired or closed: it launches nothing more
	GroupFailed // EC2 gave up on it by itself
)

// A Group is what EC2 says of a fleet or a Spot Instance request.
type Group struct {
	ID    string
	State GroupState
	// StateName and StatusCode are EC2's own words.
	StateName, StatusCode string
	// StatusTime is when a Spot Instance request got its status.
	StatusTime time.Time
	// Targets and Fulfilled are those of a fleet.
	Targets   *statepb.Targets
	Fulfilled float64
	// DefaultType gets the part of a fleet's total that no target claims.
	DefaultType statepb.CapacityType
	// OneTime is set if it replaces no instance.
	OneTime bool
	// Interruption is what becomes of its instances when EC2 reclaims them.
	Interruption spotdv1.InterruptionBehavior
	// Filled is set if a fleet's activity status is fulfilled.
	Filled bool
	// Overrides has a fleet's pools, with templates by id and number (0 for an
	// alias) and prices for one instance-hour. It is nil for a fleet with inline
	// launch specifications.
	Overrides []*statepb.Override
	// Aliases are those that EC2 follows for a fleet's launches.
	Aliases []TemplateAlias
	// Empty is set once EC2 says that an ended fleet has no instance left.
	Empty bool
	// InstanceID is the instance that a Spot Instance request names, if any.
	InstanceID string
	// InstanceDown is set if its status says that this instance has stopped or ended.
	InstanceDown bool
	// Reclaimed is set if a Spot Instance request's status says that EC2 took its instance.
	Reclaimed bool
	Tags      map[string]string
	// Troubles are why the group is short or has failed, if EC2 says, oldest first:
	// a request's status, or the records in a fleet's history whose pools have not
	// launched since. They may be about settings that have changed.
	Troubles []Trouble
	// TroubleRead is set if the absence of Troubles means that EC2 reports none.
	TroubleRead bool
}

// A Trouble is something that EC2 has said against a launch.
type Trouble struct {
	*Error
	At time.Time
	// OnlyIn is nil unless it concerns only some pools, as in [statepb.Failure].
	OnlyIn *statepb.Pool
}

// InstanceState is EC2's word for the state of an instance.
type InstanceState string

// The states of an instance.
const (
	Pending      InstanceState = "pending"
	Running      InstanceState = "running"
	Stopping     InstanceState = "stopping"
	Stopped      InstanceState = "stopped"
	ShuttingDown InstanceState = "shutting-down"
	Terminated   InstanceState = "terminated"
)

// Cause is who stopped or ended an instance.
type Cause int

// The causes of an instance's last change of state.
const (
	CauseUnknown      Cause = iota // EC2 gives no reason, blames itself, or uses words that spotd does not know
	CauseInterruption              // EC2 reclaimed it
	CauseUser                      // an API call, spotd's included
	CauseFailure                   // what it was launched with does not work, or it shut itself down
	CauseNoCapacity                // EC2 had no room for it after all
	CauseQuota                     // it would have passed a quota
)

// An Instance is what EC2 says of an instance.
type Instance struct {
	ID string
	// Group comes from EC2's own fleet tag or from a Spot Instance request,
	// never from a tag of spotd's.
	Group       string
	State       InstanceState
	StateReason string
	Cause       Cause
	LaunchTime  time.Time
	// StopTime is when it last began to stop or to end, if EC2 says.
	StopTime time.Time
	OnDemand bool
	// OnDemandPrice is in dollars an hour. It is 0 for a Spot Instance, or if it is unknown.
	OnDemandPrice float64

	Zone, Subnet, Type, Image string
	Platform                  spotdv1.Platform
	PrivateIP, PublicIP       string
	IPv6                      []string
	// Template is what EC2's own tags say it was launched from; nil if nothing.
	Template *statepb.TemplateRef
	Tags     map[string]string // without the aws: ones

	// Settings that can be changed after launch.
	SecurityGroups  []string // sorted ids
	InstanceProfile string   // an ARN
	Monitoring      bool
	SourceDestCheck bool
	MetadataTokens  spotdv1.MetadataTokens

	// RootDevice is empty if the root is not an EBS volume.
	RootDevice string
	Volumes    []Volume

	// Warned is set if its Spot request says that EC2 is about to reclaim it.
	Warned bool
	// ReclaimAt is when the warning of a Warned instance runs out.
	ReclaimAt time.Time

	// The rest is filled in only for instances that the Query does not call Ready.
	Checks    statepb.Checks
	VCPUs     int32
	MemoryMiB int64
	SpotPrice float64 // dollars an hour; 0 if unknown
}

// A Volume is an EBS volume that is attached to an instance.
type Volume struct {
	ID, Device          string
	DeleteOnTermination bool
}

// A Notice is a message about an instance from the events queue. Notices may
// repeat, come out of order, or name instances that are not spotd's.
type Notice struct {
	Region, InstanceID string
	Kind               NoticeKind
	At                 time.Time
}

// NoticeKind is what a Notice says.
type NoticeKind int

// The kinds of Notice.
const (
	NoticeStateChange NoticeKind = iota
	NoticeInterruption
	NoticeRebalance
)

// Ended reports whether the group launches nothing more.
func (g *Group) Ended() bool { return g.State == GroupEnded || g.State == GroupFailed }

// Ended reports whether the instance will never run again.
func (i *Instance) Ended() bool { return i.State == ShuttingDown || i.State == Terminated }

// A PoolKey names a Spot pool.
type PoolKey struct {
	Type, Zone string
}

// A Product is what has a Spot price in each zone.
type Product struct {
	Type     string
	Platform spotdv1.Platform
}

// A Listing is a product in one zone, or with an empty Zone, in all.
type Listing struct {
	Product
	Zone string
}

// PricesOf returns the prices of some listings' pools. A pool that is listed on several platforms gets the dearest.
func PricesOf(listings []Listing, spot map[Product]map[string]float64, onDemand map[Product]float64) (prices map[PoolKey]Price) {
	for _, l := range listings {
		for zone, price := range spot[l.Product] {
			if pool := (PoolKey{l.Type, zone}); (l.Zone == "" || l.Zone == zone) && price > prices[pool].Spot {
				if prices == nil {
					prices = map[PoolKey]Price{}
				}
				prices[pool] = Price{Spot: price, OnDemand: onDemand[l.Product]}
			}
		}
	}
	return prices
}

// Tagged is something in EC2 that carries spotd's tags.
type Tagged struct {
	ID string
	// State is EC2's word; empty for a launch template.
	State string
	// The values of TagOwner, TagRequest and TagIntent.
	Owner, Request, Intent string
	// Group is the fleet or Spot Instance request that launched an instance.
	Group string
}

var kindsByPrefix = map[string]spotdv1.Kind{
	"fleet": spotdv1.Kind_KIND_EC2_FLEET,
	"sfr":   spotdv1.Kind_KIND_SPOT_FLEET,
	"sir":   spotdv1.Kind_KIND_SPOT_INSTANCE,
}

// KindOf tells a group's kind by its id.
func KindOf(id string) spotdv1.Kind {
	prefix, _, _ := strings.Cut(id, "-")
	return kindsByPrefix[prefix]
}
