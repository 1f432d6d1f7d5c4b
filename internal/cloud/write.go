package cloud

import (
	"time"

	"github.com/spotd-project/spotd/internal/statepb"
)

// A FleetChange is one modify call. It carries only what is set.
type FleetChange struct {
	ID string
	// Total is the whole target, on-demand included.
	Total *int32
	// OnDemand and Spot are sent only together with Total. Only an EC2 Fleet takes Spot.
	OnDemand, Spot *int32
	// CapacityPerUnit is what the targets and the weights are divided by on the wire; 0 means 1.
	CapacityPerUnit int32
	// Overrides replaces the fleet's pools.
	Overrides []*statepb.Override
}

// Created is what a call has made.
type Created struct {
	// Groups has the id of the fleet, or those of the Spot Instance requests.
	Groups []string
	// Template is the template version that was made.
	Template *statepb.TemplateRef
	// Volume is the id of the volume that was made.
	Volume string
	// Association is the id of an address's new association.
	Association string
}

// The most ids that go in one call. Longer lists are split.
const (
	MaxTerminations  = 500 // half of what EC2 allows, which fits its bucket of terminated instances
	MaxCancellations = 100 // of one kind of group
)

// MaxStopsOrStarts is the most instances that one call stops or starts.
const MaxStopsOrStarts = 100

// A Permit authorises calls that can end instances. It is consulted for every
// attempt, and one that it does not allow is not sent and fails as Withheld. The
// zero Permit allows everything.
type Permit struct {
	// Until is the last time at which an attempt may be sent, and so bounds the
	// wait for the rate limit.
	Until time.Time
	// Check is called immediately before an attempt is sent, and its error says
	// why it must not be. The parts of a split call check concurrently.
	Check func() error
}
