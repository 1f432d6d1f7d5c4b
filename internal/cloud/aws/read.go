package aws

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/ec2xml"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A batchRead is one Read under way. It reads the groups and the warnings of all its queries at once.
type batchRead struct {
	reader    *reader
	at        time.Time
	interner  interner
	search    search
	allChecks func() (map[string]statepb.Checks, error) // of the whole region, which it lists once at most
	reclaims  map[string]time.Time                      // by warned instance, which may be a member of any fleet in the region
	taken     map[string]bool                           // the instances that EC2 has ended or marked for termination

	mu     sync.Mutex // guards the maps, those of a part included, while calls run
	groups map[string]*Group
	failed map[string]*cloud.Error // by the id of a group or an instance
}

// A partRead reads the instances and the details of some of a batchRead's queries.
type partRead struct {
	*batchRead
	queries   []cloud.Query
	instances map[string]*cloud.Instance
	// former has instances that have ended, by the id of their Spot Instance request.
	former map[string][]*cloud.Instance
	// volumeTags are by the volume's id.
	volumeTags    map[string]map[string]string
	volumeTagsErr error
}

// FleetTags has the tag by which EC2 marks the members of each kind of fleet.
var FleetTags = map[spotdv1.Kind]string{
	spotdv1.Kind_KIND_EC2_FLEET:  tagEC2Fleet,
	spotdv1.Kind_KIND_SPOT_FLEET: tagSpotFleet,
}

func (s *batchRead) fail(ids []string, err error) {
	if e := asError(err); e != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, id := range ids {
			s.failed[id] = e
		}
	}
}

func (s *batchRead) readGroups(ctx context.Context, byKind map[spotdv1.Kind][]string) {
	var kinds sync.WaitGroup
	for kind, ids := range byKind {
		kinds.Go(func() {
			groups, err := s.reader.groups.readGroups(ctx, kind, ids)
			s.fail(ids, err)
			s.mu.Lock()
			defer s.mu.Unlock()
			maps.Copy(s.groups, groups)
		})
	}
	kinds.Wait()
}

// readInstances reads fleets' members first: most instances that the queries
// name are among them, and need no call of their own.
func (s *partRead) readInstances(ctx context.Context) {
	var former sync.WaitGroup
	former.Go(func() { s.readFormerInstances(ctx) })
	defer former.Wait()
	_ = forEach(s.memberListings(), func(l *listing) error { return s.list(ctx, l) })

	var rest []string
	for _, q := range s.queries {
		if s.failure(q) != nil {
			continue
		}
		for _, ref := range s.named(q) {
			if s.instances[ref.ID] == nil {
				rest = append(rest, ref.ID)
			}
		}
	}
	_ = s.list(ctx, &listing{filter: "instance-id", values: rest, size: len(rest)})
}

// readFormerInstances looks for instances that came and went between two reads. A Spot Instance request names only its
// latest instance, so this lists the ended instances of each request whose latest is new to the query. No read fails for want of them.
func (s *partRead) readFormerInstances(ctx context.Context) {
	var requests []string
	for _, q := range s.queries {
		latest := s.latestOfRequests(q)
		if len(latest) == 0 {
			continue
		}
		known := map[cloud.InstanceRef]bool{}
		for _, ref := range q.Instances {
			known[ref] = true
		}
		for _, ref := range latest {
			if !known[ref] {
				requests = append(requests, ref.Group)
			}
		}
	}
	ended := filter("instance-state-name", string(cloud.ShuttingDown), string(cloud.Terminated))
	_ = inChunks(requests, maxFilterValues-len(ended.Values), func(ids []string) error {
		return s.reader.describeInstances(observedFields.In(ctx), func(in *types.Instance) {
			instance := s.interner.instance(in)
			instance.Group = conv.OrZero(in.SpotInstanceRequestId)
			s.mu.Lock()
			defer s.mu.Unlock()
			conv.Put(&s.former, instance.Group, append(s.former[instance.Group], instance))
		}, filter("spot-instance-request-id", ids...), ended)
	})
}

// A listing asks for the instances that match any of a filter's values, and are in any of some states.
type listing struct {
	filter string
	values []string
	states []string // all, if it is empty
	size   int      // about how many instances match
}

var notTerminated = []string{string(cloud.Pending), string(cloud.Running), string(cloud.Stopping), string(cloud.Stopped), string(cloud.ShuttingDown)}

// memberListings returns the listings that have the members of the queries' fleets.
func (s *partRead) memberListings() []*listing {
	type key struct {
		tag            string
		skipTerminated bool
	}
	listings := map[key]*listing{}
	for _, q := range s.queries {
		unplaced := q.Size // The query does not say how its instances are spread, so they all count for its first fleet.
		for _, id := range q.Groups {
			tag, isFleet := FleetTags[cloud.KindOf(id)]
			if !isFleet || s.failed[id] != nil {
				continue
			}
			k := key{tag, q.SkipTerminated && s.groups[id] != nil && s.groups[id].isSteady()}
			l := conv.GetOrCreate(&listings, k, func() *listing { return &listing{filter: "tag:" + tag} })
			l.values, l.size, unplaced = append(l.values, id), l.size+unplaced, 0
			if k.skipTerminated {
				l.states = notTerminated
			}
		}
	}
	return slices.Collect(maps.Values(listings))
}

// chunkSize returns how many of the values go in one call. The pages of a call's
// result come one after another, so a long one is split, at the cost of a few more calls.
func (l *listing) chunkSize() int {
	const fewInstances, enoughChunks = 2 * pageSize, 4
	dividedUp := func(n, by int) int { return max(1, (n+by-1)/by) }
	chunks := max(dividedUp(len(l.values), maxFilterValues-len(l.states)), min(dividedUp(l.size, fewInstances), enoughChunks))
	return dividedUp(len(l.values), chunks)
}

func (s *partRead) list(ctx context.Context, l *listing) error {
	return inChunks(l.values, l.chunkSize(), func(values []string) error {
		filters := []types.Filter{filter(l.filter, values...)}
		if len(l.states) > 0 {
			filters = append(filters, filter("instance-state-name", l.states...))
		}
		s.fail(values, s.reader.describeInstances(observedFields.In(ctx), func(in *types.Instance) {
			instance := s.interner.instance(in)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.instances[instance.ID] = instance
		}, filters...))
		return nil // Only the queries that need these instances fail.
	})
}

// readVolumeTags needs nothing from the other calls, and so can run beside them.
func (s *partRead) readVolumeTags(ctx context.Context) {
	var ids []string
	for _, q := range s.queries {
		ids = append(ids, q.VolumeTags...)
	}
	s.volumeTags, s.volumeTagsErr = describeVolumesAs(observedFields.In(optional(ctx)), s.reader.api, ids, s.interner.volumeTags)
}

// named returns the instances that a query or its Spot Instance requests name.
func (s *batchRead) named(q cloud.Query) []cloud.InstanceRef {
	return append(slices.Clip(q.Instances), s.latestOfRequests(q)...)
}

// latestOfRequests returns the instance that each of a query's Spot Instance requests names.
func (s *batchRead) latestOfRequests(q cloud.Query) (refs []cloud.InstanceRef) {
	for _, id := range q.Groups {
		if g := s.groups[id]; g != nil && g.InstanceID != "" {
			refs = append(refs, cloud.InstanceRef{ID: g.InstanceID, Group: g.ID})
		}
	}
	return refs
}

func (s *batchRead) failure(q cloud.Query) (failure *cloud.Error) {
	for _, id := range q.Groups {
		failure = cmp.Or(failure, s.failed[id])
	}
	for _, ref := range s.named(q) {
		failure = cmp.Or(failure, s.failed[ref.ID])
	}
	return failure
}

func (s *partRead) observations() []cloud.Observation {
	members := map[string][]*cloud.Instance{}
	for _, instance := range s.instances {
		members[instance.Group] = append(members[instance.Group], instance)
	}
	return lists.Map(s.queries, func(q cloud.Query) cloud.Observation {
		if e := s.failure(q); e != nil {
			return cloud.Observation{At: s.at, Err: e}
		}
		o := cloud.Observation{
			At: s.at, Found: s.search.answer(q), MayLackTerminated: q.SkipTerminated,
			Groups: map[string]*cloud.Group{}, Instances: make(map[string]*cloud.Instance, len(q.Instances)),
		}
		for _, id := range q.Groups {
			if g := s.groups[id]; g != nil {
				o.Groups[id] = g.Group
			}
			for _, instance := range members[id] {
				o.Instances[instance.ID] = instance
			}
			for _, instance := range s.former[id] {
				o.Instances[instance.ID] = instance
			}
		}
		for _, ref := range s.named(q) {
			if instance := s.instances[ref.ID]; instance != nil {
				if instance.Group == "" {
					instance.Group = ref.Group
				}
				o.Instances[ref.ID] = instance
			}
		}
		return o
	})
}

// warningFields are all that [batchRead.readWarnings] uses of its reply, which has every request that the region lost in the last hours.
var warningFields = ec2xml.Select(map[reflect.Type][]string{reflect.TypeFor[types.SpotInstanceRequest](): {"InstanceId", "Status"}})

// readWarnings asks which fleet members EC2 is about to reclaim. Without an
// answer, an interruption still shows once it has happened.
func (s *batchRead) readWarnings(ctx context.Context, groups map[spotdv1.Kind][]string) {
	if len(groups[spotdv1.Kind_KIND_EC2_FLEET])+len(groups[spotdv1.Kind_KIND_SPOT_FLEET]) > 0 {
		_ = s.reader.groups.rawSpotRequests(warningFields.In(optional(ctx)), func(request *types.SpotInstanceRequest) {
			status := conv.OrZero(request.Status)
			s.noteWarning(conv.OrZero(request.InstanceId), conv.OrZero(status.Code), conv.OrZero(status.UpdateTime))
		}, filter("status-code", threatCodes...))
	}
}

func (s *batchRead) noteWarning(instanceID, statusCode string, statusTime time.Time) {
	if slices.Contains(warningCodes, statusCode) {
		conv.Put(&s.reclaims, instanceID, cmp.Or(statusTime, s.at).Add(warningPeriod))
	}
	if statusCode == "marked-for-termination" || reclaimedCode.MatchString(statusCode) && strings.HasPrefix(statusCode, "instance-terminated-") {
		conv.Put(&s.taken, instanceID, true)
	}
}

func (s *partRead) markWarned() {
	for _, id := range groupsOf(s.queries)[spotdv1.Kind_KIND_SPOT_INSTANCE] {
		if g := s.groups[id]; g != nil {
			s.noteWarning(g.InstanceID, g.StatusCode, g.StatusTime)
		}
	}
	for id, at := range s.reclaims {
		if instance := s.instances[id]; instance != nil && (instance.State == cloud.Pending || instance.State == cloud.Running) {
			instance.Warned, instance.ReclaimAt = true, at
		}
	}
	// One that shuts down on its warning, or is ended on it, has been interrupted all the same.
	for id := range s.taken {
		if instance := s.instances[id]; instance != nil && instance.Ended() && mayHaveMadeWay(instance) {
			instance.Cause = cloud.CauseInterruption
		}
	}
}
