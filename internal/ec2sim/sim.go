// Package ec2sim simulates the parts of EC2 that Spot capacity depends on,
// along with the few calls of other services that go with them.
//
// It speaks the services' own wire protocols, refuses what they refuse, and
// treats an unknown action, parameter or filter as an error. It shares no code
// with its clients, so that [Sim.World] can judge them.
//
// A Sim starts no goroutine. It keeps a queue of what is to happen, and each
// call first runs whatever has come due, at the time it was due. It therefore
// needs no closing, and runs in virtual time inside a testing/synctest bubble.
package ec2sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// AccountID is the account that owns everything in the simulator.
const AccountID = "123456789012"

const defaultRegion = "us-east-1"

// Options configures a simulator. The zero value is an instant one.
type Options struct {
	Profile Profile
	// Seed decides ids and which calls the hostile profile disturbs.
	Seed uint64
	// Speed divides every delay, staleness and refill period. Zero means 1.
	Speed float64
	// Quirks replaces the profile's own choice of them.
	Quirks *Quirks
	// Boot is the time from a launch until its status checks pass. Zero means the profile's.
	Boot   time.Duration
	Prices Prices
}

// Sim is a simulated AWS account. It is safe for concurrent use.
type Sim struct {
	profile Profile
	delays  Delays
	quirks  Quirks
	prices  *market
	speed   float64
	started time.Time

	mu       sync.Mutex
	now      time.Time // when the running call arrived, or the running happening was due
	agenda   agenda
	changed  chan struct{} // closed by the next change; nil while no long poll waits
	ids      *rand.Rand
	chance   *rand.Rand
	regions  []*region
	fired    map[FaultKind]int
	calls    callLog
	revision uint64

	// What the controls have set. In each of the first four, the last entry that matches decides.
	shortages      []Capacity
	quotas         []Quota
	imageSetups    []ImageSetup
	encryption     []EBSEncryption
	faults         []Fault
	launchFailures []LaunchFailure
	metrics        map[string]map[string]Metric // by key, then by region
	modifyTime     time.Duration                // how long a fleet stays in modifying
	denied         func(lowerCaseAction string) bool
	missingRoles   map[ServiceRole]bool
	envelope       Envelope
}

// New returns a simulator in which nothing has been launched.
func New(opts Options) *Sim {
	s := &Sim{
		profile: cmp.Or(opts.Profile, Instant),
		prices:  &market{Prices: opts.Prices, latest: map[[2]string]float64{}},
		speed:   1,
		started: time.Now(),
		ids:     rand.New(rand.NewPCG(opts.Seed, 1)),
		chance:  rand.New(rand.NewPCG(opts.Seed, 2)),
		fired:   map[FaultKind]int{},

		denied:       func(string) bool { return false },
		missingRoles: map[ServiceRole]bool{},
	}
	s.delays = s.profile.Delays()
	if opts.Boot > 0 {
		s.delays.Boot = min(s.delays.Boot, opts.Boot)
		s.delays.StatusChecks = opts.Boot - s.delays.Boot
	}
	s.modifyTime = s.delays.Modify
	s.quirks = valueOr(opts.Quirks, s.profile.Quirks())
	if opts.Speed > 0 {
		s.speed = opts.Speed
	}
	return s
}

func (s *Sim) newID(prefix string) string {
	return fmt.Sprintf("%s-0%016x", prefix, s.ids.Uint64())
}

func (s *Sim) newUUID() string {
	a, b := s.ids.Uint64(), s.ids.Uint64()
	return fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", a>>32, a>>16&0xffff, a&0xffff, b>>48, b&(1<<48-1))
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}

func value[T any](p *T) T {
	var zero T
	return valueOr(p, zero)
}

func mapSlice[From, To any](from []From, convert func(From) To) []To {
	if len(from) == 0 {
		return nil
	}
	to := make([]To, len(from))
	for i, f := range from {
		to[i] = convert(f)
	}
	return to
}
