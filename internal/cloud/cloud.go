// Package cloud says what spotd needs of AWS: plain data for what it reads and
// writes, and the interfaces that package aws implements. It has no SDK.
//
// Callers can rely on this:
//   - Every error is an [*Error], with a class and AWS's own words.
//   - Passing faults are retried a few times. Backing off beyond that is the caller's job.
//   - Lists are read to their end, or the read fails.
//   - Only [Writer.Terminate] ends a running instance.
//
// Everything is safe for concurrent use. Results share memory with each other
// and with caches, so they must not be changed.
package cloud

import (
	"context"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// An Account is one AWS account.
type Account interface {
	// Region returns the named region, the same one every time. An empty name means the default.
	Region(name string) Region
	// DefaultRegion is the region of requests that name none.
	DefaultRegion() string
}

// A Region is one region of an account.
type Region interface {
	Reader
	Writer
	// Tagged lists, by id, the live fleets, Spot Instance requests, instances, launch
	// templates and unattached volumes that any spotd has tagged, and that keep accepts.
	Tagged(ctx context.Context, keep func(Tagged) bool) ([]Tagged, error)
	// SpotPrices returns the current prices by zone, in dollars an hour. They may be a
	// few minutes old.
	SpotPrices(ctx context.Context, products []Product) (map[Product]map[string]float64, error)
	// OnDemandPrices returns those prices, in dollars an hour, that AWS's price list
	// gives before ctx ends or has given before. They may be hours old.
	OnDemandPrices(ctx context.Context, products []Product) map[Product]float64
	// PriceHistory returns the prices of each pool, sorted by type and zone, from the
	// one that held at since.
	PriceHistory(ctx context.Context, platform spotdv1.Platform, instanceTypes []string, since time.Time) ([]*spotdv1.PriceHistory, error)
	// Metrics returns a series for each of some canonical metrics, from the period that
	// holds since. They share their calls, and one that is at fault fails no other.
	Metrics(ctx context.Context, metrics []*spotdv1.CloudWatchMetric, since time.Time) []Series
}

// A Reader observes the groups and instances of a region.
type Reader interface {
	// Read answers each query. They share their calls, whose number grows with the
	// pages of the answer and not with the queries. Query.Ready is called only from
	// the calling goroutine.
	Read(ctx context.Context, queries []Query) []Observation
	// Poll is Read for a whole region. It hands over the answers in order, part by
	// part, and so never holds all the instances at once. It gives up sooner on calls that hang.
	Poll(ctx context.Context, queries []Query, each func(query int, o Observation))
	// Follow is Poll for requests that are changing. A caller that does not follow
	// again before next leaves half of each rate limit to the rest of the account.
	Follow(ctx context.Context, queries []Query, each func(query int, o Observation)) (next time.Time)
	// RestInterval returns the shortest interval at which the largest recent read
	// would use at most a quarter of any rate limit. Calls that are not made in
	// every read, such as those for history and prices, do not count.
	RestInterval() time.Duration
}

// A Writer changes a region. If some of the ids of a call are unknown, it acts on
// the rest and then returns NotFound, with those ids in [Error.Unknown].
type Writer interface {
	// Create makes the call that an intent describes. The same intent always gives
	// the same parameters, so EC2 answers a repeat with the first result.
	Create(ctx context.Context, intent *statepb.Intent) (Created, error)
	// Find looks for what an intent made, even if that has ended since. It reports
	// true once it has found all of it, and returns a part as far as it shows.
	Find(ctx context.Context, intent *statepb.Intent) (Created, bool, error)
	// Modify changes a fleet, never letting EC2 end instances for it. A change that
	// sets nothing makes no call. An attempt that may have taken effect is never
	// repeated, so that the caller learns from an Ambiguous error that it may still land.
	Modify(ctx context.Context, change FleetChange) error
	// Cancel stops groups from launching and leaves their running instances, but
	// may end stopped ones. A group that has ended already counts as done.
	Cancel(ctx context.Context, groups []string, permit Permit) error
	// Terminate ends instances.
	Terminate(ctx context.Context, ids []string, permit Permit) error
	// Tag sets and removes tags on resources of any type.
	Tag(ctx context.Context, ids []string, set map[string]string, remove []string) error
	// SetSourceDestCheck says whether an instance drops traffic that is not its own.
	SetSourceDestCheck(ctx context.Context, id string, on bool) error
	// SetCPUCredits says how burstable instances pay for CPU. Unspecified changes nothing.
	SetCPUCredits(ctx context.Context, ids []string, credits spotdv1.CpuCredits) error
	// Register adds instances to target groups. One that does not run counts as unknown.
	Register(ctx context.Context, targetGroups, ids []string) error
	// Deregister takes those of the instances that are in target groups out of them.
	Deregister(ctx context.Context, targetGroups, ids []string) error
	// DeleteTemplate deletes a launch template with all its versions.
	DeleteTemplate(ctx context.Context, id string) error
	// DeleteTemplateVersions deletes those of the versions that exist.
	DeleteTemplateVersions(ctx context.Context, id string, versions []int64) error

	// Stop stops up to MaxStopsOrStarts instances, without force and without hibernating them.
	// One that is unknown or cannot be stopped fails the call for all.
	Stop(ctx context.Context, ids []string, permit Permit) error
	// Start is the same for starting instances that a user has stopped.
	Start(ctx context.Context, ids []string) error
	// SetSecurityGroups replaces those of an instance.
	SetSecurityGroups(ctx context.Context, id string, groups []string) error

	// AttachVolume attaches a volume that is available. One that is in use fails as Busy.
	AttachVolume(ctx context.Context, id, instance, device string) error
	// ModifyVolume gives a volume the size, type, IOPS and throughput that are set.
	// An attempt that may have taken effect is never repeated, since EC2 limits how often that may be done.
	ModifyVolume(ctx context.Context, id string, to *spotdv1.Volume) error
	// DeleteVolume deletes a volume that is available. One that is in use fails as Busy.
	DeleteVolume(ctx context.Context, id string, permit Permit) error

	// Associate gives an instance an Elastic IP that is free, and returns the association's id.
	// It never takes one from anything else: an address that is in use fails as Busy.
	Associate(ctx context.Context, address, instance string) (association string, err error)
	// Disassociate ends one association of an Elastic IP. One that has ended already counts as done.
	Disassociate(ctx context.Context, association string) error
}
