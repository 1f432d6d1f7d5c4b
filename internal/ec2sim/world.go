package ec2sim

import (
	"maps"
	"slices"
	"time"
)

// World is a copy of everything that has ever existed in the simulator, oldest
// first within each region. Unlike the API it is never stale and forgets nothing.
type World struct {
	At        time.Time  `json:"at"`
	Instances []Instance `json:"instances"`
	Fleets    []Fleet    `json:"fleets"`
	// SpotRequests leaves out the requests that fleets make for their members.
	SpotRequests    []SpotRequest     `json:"spot_requests"`
	LaunchTemplates []LaunchTemplate  `json:"launch_templates"`
	Volumes         []Volume          `json:"volumes"`
	Addresses       []Address         `json:"addresses"`
	FaultCounts     map[FaultKind]int `json:"fault_counts"`
	// SpotPrices has each call of [Sim.SetSpotPrice].
	SpotPrices []SpotPrice `json:"spot_prices,omitempty"`
}

// Lifecycle is how an instance is paid for.
type Lifecycle string

// The lifecycles.
const (
	Spot     Lifecycle = "spot"
	OnDemand Lifecycle = "on-demand"
)

// Behavior is what an interruption does to a Spot Instance.
type Behavior string

// The interruption behaviours.
const (
	Terminate Behavior = "terminate"
	Stop      Behavior = "stop"
	Hibernate Behavior = "hibernate"
)

// InstanceState is an instance's state, as EC2 spells it.
type InstanceState string

// The instance states.
const (
	Pending      InstanceState = "pending"
	Running      InstanceState = "running"
	Stopping     InstanceState = "stopping"
	Stopped      InstanceState = "stopped"
	ShuttingDown InstanceState = "shutting-down"
	Terminated   InstanceState = "terminated"
)

// EndCause says who ended an instance, or one of its runs.
type EndCause string

// The causes.
const (
	EndedByTerminateInstances EndCause = "TerminateInstances"
	EndedByStopInstances      EndCause = "StopInstances"
	EndedByShutdown           EndCause = "shutdown" // from inside the instance
	EndedByInterruption       EndCause = "interruption"
	EndedByScaleIn            EndCause = "scale-in"
	EndedByCancel             EndCause = "cancel"
	EndedByExpiry             EndCause = "expiry"
	EndedByBootFailure        EndCause = "boot-failure"
	EndedByHealthCheck        EndCause = "health-check"
	EndedByRebalance          EndCause = "rebalance"
)

// Instance is the record of one instance. Times that have not come are zero.
type Instance struct {
	Region string `json:"region"`
	ID     string `json:"id"`
	// GroupID is its fleet or, if it has none, its Spot request. An on-demand instance of RunInstances has neither.
	GroupID       string        `json:"group_id"`
	SpotRequestID string        `json:"spot_request_id,omitempty"`
	Lifecycle     Lifecycle     `json:"lifecycle"`
	Behavior      Behavior      `json:"interruption_behavior,omitempty"`
	Weight        float64       `json:"weight"`
	State         InstanceState `json:"state"`
	// OnDemandPrice is that of its type and platform. It includes LicenceFee, which is also added to the Spot price for Linux.
	OnDemandPrice float64 `json:"on_demand_price"`
	LicenceFee    float64 `json:"licence_fee,omitempty"`
	LaunchFacts
	SecurityGroups  []string `json:"security_groups"`
	PrivateIP       string   `json:"private_ip"`
	PublicIP        string   `json:"public_ip,omitempty"`
	IPv6            []string `json:"ipv6,omitempty"`
	TemplateID      string   `json:"template_id,omitempty"`
	TemplateVersion int      `json:"template_version,omitempty"`
	// GroupChanges is each change to the security groups of its primary interface, oldest first.
	GroupChanges []GroupChange `json:"security_group_changes,omitempty"`
	// ClientToken and InterfaceTags are those of the RunInstances call that launched it.
	ClientToken   string            `json:"client_token,omitempty"`
	InterfaceTags map[string]string `json:"interface_tags,omitempty"`
	// ShutdownBehavior is what a shutdown from inside would do now.
	ShutdownBehavior Behavior `json:"shutdown_behavior"`
	// Volumes are all that it has ever had, as they are now: those of its first boot, root first, and then any that were attached.
	Volumes []Volume `json:"volumes"`
	// Tags leaves out EC2's own aws: tags.
	Tags          map[string]string `json:"tags"`
	TargetGroups  []string          `json:"target_groups,omitempty"`
	LoadBalancers []string          `json:"load_balancers,omitempty"`
	// Registrations is each time that it joined a target group, oldest first.
	Registrations []Registration `json:"registrations,omitempty"`

	// LaunchedAt, RunningAt and ReadyAt are those of the first run.
	LaunchedAt time.Time `json:"launched_at"`
	RunningAt  time.Time `json:"running_at,omitzero"`
	ReadyAt    time.Time `json:"ready_at,omitzero"`
	// EndedAt is when it began to terminate. A stop ends only a run.
	EndedAt time.Time `json:"ended_at,omitzero"`
	EndedBy EndCause  `json:"ended_by,omitempty"`
	Runs    []Run     `json:"runs"`
}

// Live reports whether the instance is pending or running.
func (i Instance) Live() bool { return i.State == Pending || i.State == Running }

// Run is the time from an instance's launch or start to its stop or termination.
type Run struct {
	LaunchedAt time.Time `json:"launched_at"`
	RunningAt  time.Time `json:"running_at,omitzero"`
	ReadyAt    time.Time `json:"ready_at,omitzero"`
	WarnedAt   time.Time `json:"warned_at,omitzero"`
	EndedAt    time.Time `json:"ended_at,omitzero"`
	EndedBy    EndCause  `json:"ended_by,omitempty"`
	// StartedByUser says that StartInstances began the run, and not a launch or EC2's own restart.
	StartedByUser bool `json:"started_by_user,omitempty"`
	// StoppedAt is when the stop that ended the run was complete.
	StoppedAt  time.Time `json:"stopped_at,omitzero"`
	Hibernated bool      `json:"hibernated,omitempty"`
}

// GroupChange is one change to an instance's security groups.
type GroupChange struct {
	At   time.Time `json:"at"`
	From []string  `json:"from"`
	To   []string  `json:"to"`
}

// Registration is one stay of an instance in a target group.
type Registration struct {
	TargetGroup    string    `json:"target_group"`
	RegisteredAt   time.Time `json:"registered_at"`
	DeregisteredAt time.Time `json:"deregistered_at,omitzero"`
	// DrainedAt is when the group's delay ran out, even if the instance had ended
	// by then. It stays zero if the instance was registered again first.
	DrainedAt time.Time `json:"drained_at,omitzero"`
}

// LaunchFacts is what an instance runs with, defaults and later changes included.
type LaunchFacts struct {
	Image           string              `json:"image"`
	InstanceType    string              `json:"instance_type"`
	Zone            string              `json:"zone"`
	Subnet          string              `json:"subnet"`
	VPC             string              `json:"vpc"`
	KeyName         string              `json:"key_name,omitempty"`
	InstanceProfile string              `json:"instance_profile,omitempty"` // an ARN
	UserData        string              `json:"user_data,omitempty"`        // decoded
	Monitoring      bool                `json:"monitoring"`
	EBSOptimized    bool                `json:"ebs_optimized"`
	PlacementGroup  string              `json:"placement_group,omitempty"`
	Tenancy         string              `json:"tenancy"`
	Hibernation     bool                `json:"hibernation"`
	CPUCredits      string              `json:"cpu_credits,omitempty"`
	CoreCount       int                 `json:"core_count"`
	ThreadsPerCore  int                 `json:"threads_per_core"`
	SourceDestCheck bool                `json:"source_dest_check"`
	Metadata        Metadata            `json:"metadata"`
	InstanceStore   []InstanceStoreDisk `json:"instance_store,omitempty"`
}

// Metadata is how an instance's metadata service is set up.
type Metadata struct {
	Tokens   string `json:"tokens"`
	HopLimit int    `json:"hop_limit"`
	Endpoint string `json:"endpoint"`
	IPv6     string `json:"ipv6"`
	Tags     string `json:"tags"`
}

// InstanceStoreDisk is a mapped disk that is not an EBS volume.
type InstanceStoreDisk struct {
	Device      string `json:"device"`
	VirtualName string `json:"virtual_name"`
}

// Disk is the settings of an EBS volume.
type Disk struct {
	Device              string `json:"device"`
	Root                bool   `json:"root"`
	SizeGiB             int    `json:"size_gib"`
	Type                string `json:"type"`
	IOPS                int    `json:"iops,omitempty"`
	Throughput          int    `json:"throughput,omitempty"`
	Encrypted           bool   `json:"encrypted"`
	KMSKey              string `json:"kms_key,omitempty"`
	Snapshot            string `json:"snapshot,omitempty"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
}

// SpotRequest is the record of one Spot Instance request.
type SpotRequest struct {
	Region      string `json:"region"`
	ID          string `json:"id"`
	ClientToken string `json:"client_token"`
	State       string `json:"state"`
	StatusCode  string `json:"status_code"`
	// Live says that it is open, active or disabled.
	Live        bool              `json:"live"`
	InstanceID  string            `json:"instance_id,omitempty"` // the latest
	Type        string            `json:"type"`
	Behavior    Behavior          `json:"interruption_behavior"`
	MaxPrice    float64           `json:"max_price,omitempty"`
	ValidFrom   time.Time         `json:"valid_from,omitzero"`
	ValidUntil  time.Time         `json:"valid_until,omitzero"`
	LaunchGroup string            `json:"launch_group,omitempty"`
	ZoneGroup   string            `json:"zone_group,omitempty"`
	Launch      LaunchFacts       `json:"launch"`
	Tags        map[string]string `json:"tags"`
	CreatedAt   time.Time         `json:"created_at"`
}

// Fleet is the record of one Spot Fleet (sfr-) or EC2 Fleet (fleet-).
type Fleet struct {
	Region   string `json:"region"`
	ID       string `json:"id"`
	State    string `json:"state"`
	Activity string `json:"activity"`
	// Live says that it has not been cancelled or deleted.
	Live bool `json:"live"`
	FleetTerms
	Target          int               `json:"target"`
	OnDemandTarget  int               `json:"on_demand_target"`
	Fulfilled       float64           `json:"fulfilled"`
	TerminateExcess bool              `json:"terminate_excess"`
	Pools           []Pool            `json:"pools"`
	Tags            map[string]string `json:"tags"`
	CreatedAt       time.Time         `json:"created_at"`
	// DefaultType is the lifecycle that gets the rest of an EC2 Fleet's target. A Spot Fleet has none.
	DefaultType Lifecycle `json:"default_type,omitempty"`
	// Settings has those that it was created with, and then those of each modify that was accepted.
	Settings []FleetSetting `json:"settings"`
}

// FleetSetting is what a fleet was asked for by one call.
type FleetSetting struct {
	AcceptedAt time.Time `json:"accepted_at"`
	// AppliedAt is zero while the fleet is modifying, and stays so if it is cancelled first.
	AppliedAt      time.Time `json:"applied_at,omitzero"`
	Target         int       `json:"target"`
	OnDemandTarget int       `json:"on_demand_target"`
	PoolCount      int       `json:"pool_count"`
}

// FleetTerms is what is fixed for a fleet's life. Strategies are in camel case, whichever API made it.
type FleetTerms struct {
	ClientToken           string        `json:"client_token"`
	Type                  string        `json:"type"`
	Strategy              string        `json:"strategy"`
	OnDemandStrategy      string        `json:"on_demand_strategy"`
	PoolsToUse            int           `json:"pools_to_use,omitempty"`
	CapacityUnit          string        `json:"capacity_unit,omitempty"`
	Behavior              Behavior      `json:"interruption_behavior"`
	MaxPrice              float64       `json:"max_price,omitempty"` // per unit
	MaxTotalPrice         float64       `json:"max_total_price,omitempty"`
	OnDemandMaxTotalPrice float64       `json:"on_demand_max_total_price,omitempty"`
	ReplaceUnhealthy      bool          `json:"replace_unhealthy"`
	RebalanceStrategy     string        `json:"rebalance_strategy,omitempty"`
	RebalanceDelay        time.Duration `json:"rebalance_delay,omitempty"`
	ValidFrom             time.Time     `json:"valid_from,omitzero"`
	ValidUntil            time.Time     `json:"valid_until,omitzero"`
	TerminateOnExpiry     bool          `json:"terminate_on_expiry"`
	Role                  string        `json:"role,omitempty"`
	TargetGroups          []string      `json:"target_groups,omitempty"`
	LoadBalancers         []string      `json:"load_balancers,omitempty"`
}

// Pool is one instance type in one subnet that a fleet may launch.
type Pool struct {
	InstanceType    string   `json:"instance_type"`
	Zone            string   `json:"zone"`
	Subnet          string   `json:"subnet"`
	Image           string   `json:"image"`
	Weight          float64  `json:"weight"`
	Priority        *float64 `json:"priority,omitempty"`
	MaxPrice        float64  `json:"max_price,omitempty"` // per instance
	TemplateID      string   `json:"template_id,omitempty"`
	TemplateVersion int      `json:"template_version,omitempty"`
}

// LaunchTemplate is the record of one launch template.
type LaunchTemplate struct {
	Region         string                  `json:"region"`
	ID             string                  `json:"id"`
	Name           string                  `json:"name"`
	Deleted        bool                    `json:"deleted"`
	DefaultVersion int                     `json:"default_version"`
	Versions       []LaunchTemplateVersion `json:"versions"`
	Tags           map[string]string       `json:"tags"`
}

// LaunchTemplateVersion is one version of a launch template.
type LaunchTemplateVersion struct {
	Number      int    `json:"number"`
	Description string `json:"description,omitempty"`
	Deleted     bool   `json:"deleted"`
	// Data is the LaunchTemplateData that made it, as flat wire parameters without that prefix.
	Data map[string]string `json:"data"`
}

// World returns the record as it stands now.
func (s *Sim) World() World {
	var w World
	s.locked(func() {
		w.At, w.FaultCounts, w.SpotPrices = s.now, maps.Clone(s.fired), slices.Clone(s.prices.changes)
		for _, r := range s.regions {
			volumes := mapSlice(r.volumes.rows, (*volume).snapshot)
			w.Volumes = append(w.Volumes, volumes...)
			w.Addresses = append(w.Addresses, mapSlice(r.addresses.rows, (*address).snapshot)...)
			w.Instances = append(w.Instances, mapSlice(r.instances.rows, func(i *instance) Instance { return i.snapshot(volumes) })...)
			w.Fleets = append(w.Fleets, mapSlice(slices.Concat(r.spotFleets.rows, r.ec2Fleets.rows), (*fleet).snapshot)...)
			w.LaunchTemplates = append(w.LaunchTemplates, mapSlice(r.templates.rows, (*template).snapshot)...)
			for _, q := range r.requests.rows {
				if q.fleet == nil {
					w.SpotRequests = append(w.SpotRequests, q.snapshot())
				}
			}
		}
	})
	return w
}

// Revision rises whenever an instance, a volume, an address, a fleet, a Spot request or a launch template may have changed.
// While it stays the same, so do their descriptions, unless the profile is hostile or a call is made to fail.
func (s *Sim) Revision() (revision uint64) {
	s.locked(func() { revision = s.revision })
	return revision
}
