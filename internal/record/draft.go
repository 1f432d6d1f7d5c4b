package record

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Draft is the next version of a record, while one decision works on it. Its
// Progress is its own copy. It copies a member only when that changes, so a
// decision about thousands of unchanged instances copies and stores none.
type Draft struct {
	Record
	Clock
	Request *spotdv1.SpotRequest
	Active  *Active
	// Groups are oldest first, and Members are in order of id. They take the place of those of the Record.
	Groups  []*Group
	Members []*Member
	Events  []*spotdv1.Event
	// UnseenRuns has the starts and stops of instances that came and went without ever being members.
	UnseenRuns cost.Steps

	before *Record
	groups map[string]*Group
	slots  map[string]*statepb.Slot // by holder
}

// Open starts a draft. Own has the tags that mark what belongs to the request.
func Open(r *Record, own map[string]string, clock Clock) *Draft {
	d := &Draft{
		Record:  *r.WithOwnProgress(),
		Clock:   clock,
		Request: r.Desired.Request,
		Members: make([]*Member, len(r.Members)),
		before:  r,
		groups:  make(map[string]*Group, len(r.Progress.Groups)),
	}
	d.Progress.Rollout = cmp.Or(d.Progress.Rollout, &statepb.Rollout{})
	d.Progress.Target = cmp.Or(d.Progress.Target, &statepb.Target{})
	d.Active = activate(&d.Record)
	if d.Active.OneTime() && d.Progress.OneTime == nil {
		d.Progress.OneTime = &statepb.OneTime{}
	}
	if d.Active.Job() && d.Progress.Job == nil {
		d.Progress.Job = &statepb.Job{Outcomes: &spotdv1.JobStatus{}}
	}
	if d.HasVolumes() && d.Progress.Storage == nil {
		d.Progress.Storage = &statepb.Storage{}
	}
	d.slots = slotsByHolder(d.Progress.Storage)
	updateTags(d.Progress, d.Request.Spec, own)
	for _, g := range d.Progress.Groups {
		d.wrap(g)
	}
	members := make([]Member, len(r.Members))
	for i, m := range r.Members {
		members[i] = Member{Member: m, Group: d.groups[m.Instance.Group], draft: d}
		d.Members[i] = &members[i]
	}
	MatchFingerprints(d)
	AddressesOf(d).update()
	return d
}

// Close returns what the draft has made of the record, sharing all that it
// left alone. If that is everything, it is the record that was opened.
func (d *Draft) Close() *Record {
	for i, m := range d.Members {
		if m.publish(); m.copied && i > 0 {
			Share(m.Member, d.Members[i-1].Member)
		}
		m.copied = false
	}
	next := Record{Desired: d.Desired, Progress: d.before.Progress, Members: d.before.Members}
	sameMembers := slices.EqualFunc(d.Members, next.Members, func(m *Member, stored *statepb.Member) bool { return m.Member == stored })
	if !sameMembers {
		next.Members = lists.Map(d.Members, func(m *Member) *statepb.Member { return m.Member })
	}
	if !proto.Equal(d.Progress, next.Progress) {
		next.Progress = d.Progress
	} else if sameMembers {
		return d.before
	}
	return &next
}

// Emit adds an event.
func (d *Draft) Emit(kind spotdv1.EventType, format string, args ...any) *spotdv1.Event {
	event := d.NewEvent(kind, fmt.Sprintf(format, args...))
	d.Events = append(d.Events, event)
	return event
}

// Group returns nil for a group that is not the request's.
func (d *Draft) Group(id string) *Group { return d.groups[id] }

// AddGroup records a group that spotd has created or adopted.
func (d *Draft) AddGroup(stored *statepb.Group, what string) {
	stored.CreateTime, stored.Revision = d.Stamp(), d.Active.Revision
	d.Progress.Groups = append(d.Progress.Groups, stored)
	d.wrap(stored).Emit(spotdv1.EventType_EVENT_TYPE_GROUP_CREATED, what)
}

func (d *Draft) wrap(stored *statepb.Group) *Group {
	g := &Group{Group: stored, draft: d}
	g.described = d.describes(g)
	d.Groups, d.groups[g.ID()] = append(d.Groups, g), g
	return g
}

// describes also minds the pools that a fleet is kept from for now, since it may have instances there.
func (d *Draft) describes(g *Group) bool {
	own := d.Revision(g.Revision)
	return d.Active.describes(g) && (g.TrueTargets == nil || own == nil || g.Revision == d.Active.Revision || !d.Active.Allowed.reweighs(own.Resolved.Pools))
}

// ForgetGroups drops the groups that match, with their members.
func (d *Draft) ForgetGroups(matches func(*Group) bool) {
	maps.DeleteFunc(d.groups, func(_ string, g *Group) bool { return matches(g) })
	d.Groups = slices.DeleteFunc(d.Groups, func(g *Group) bool { return d.groups[g.ID()] == nil })
	d.Progress.Groups = slices.DeleteFunc(d.Progress.Groups, func(g *statepb.Group) bool { return d.groups[g.Public.Id] == nil })
	d.Members = slices.DeleteFunc(d.Members, func(m *Member) bool { return d.groups[m.Instance.Group] == nil })
}

// Member returns nil for an instance that is not the request's.
func (d *Draft) Member(id string) *Member {
	i, found := slices.BinarySearchFunc(d.Members, id, func(m *Member, id string) int { return strings.Compare(m.ID(), id) })
	if !found {
		return nil
	}
	return d.Members[i]
}

// HasEdited reports whether the draft has changed a member.
func (d *Draft) HasEdited(m *Member) bool { return m.copied }

// AddMembers records instances that EC2 ties to groups, with no facts yet.
func (d *Draft) AddMembers(groupOf map[string]*Group) {
	for id, g := range groupOf {
		g.Launched = true
		g.noteLaunch()
		instance := &spotdv1.Instance{Id: id, Request: d.Name(), Group: g.ID(), State: pending, Weight: 1}
		stored := &statepb.Member{Instance: instance, JoinTime: d.Stamp(), StartTime: d.Stamp(), Restored: g.Launches.GetRestored()}
		d.Members = append(d.Members, &Member{Member: stored, Group: g, draft: d, copied: true})
	}
	if len(groupOf) > 0 {
		slices.SortFunc(d.Members, func(a, b *Member) int { return strings.Compare(a.ID(), b.ID()) })
	}
}

// Occupied has the groups with an instance that has not ended.
func (d *Draft) Occupied() map[*Group]bool {
	occupied := map[*Group]bool{}
	for _, m := range d.Members {
		if !m.Ended() {
			occupied[m.Group] = true
		}
	}
	return occupied
}

// Blueprint returns nil for an unknown id.
func (d *Draft) Blueprint(id int32) *statepb.KnownBlueprint {
	return lists.Find(d.Progress.Blueprints, func(b *statepb.KnownBlueprint) bool { return b.Id == id })
}

// OwnVersion returns nil unless spotd made this template version for this request.
func (d *Draft) OwnVersion(template *statepb.TemplateRef) *statepb.TemplateVersion {
	if template.GetId() != d.Progress.TemplateId {
		return nil
	}
	return lists.Find(d.Progress.Versions, func(v *statepb.TemplateVersion) bool { return v.Version == template.GetVersion() })
}

// TagEpoch rises with each change to the tags that anything should have.
func (d *Draft) TagEpoch() int64 { return tagEpoch(d.Progress) }

// CapacityUnsent reports whether a user has named a capacity that EC2 has yet to be given.
func (d *Draft) CapacityUnsent() bool {
	return d.Desired.CapacityGeneration > d.Progress.Target.SentGeneration
}

// Expired reports whether valid_until has passed.
func (d *Draft) Expired() bool {
	return d.Active.Spec.ValidUntil != nil && d.Passed(d.Active.Spec.ValidUntil, 0)
}

// Aged reports whether an instance has reached max_instance_age, and another can be launched in its place.
func (d *Draft) Aged(m *Member) bool {
	age := spec.MaxInstanceAge(d.Active.Spec)
	return age > 0 && m.Instance.LaunchTime != nil && d.Passed(m.Instance.LaunchTime, age) && !d.Expired()
}

// Started reports whether valid_from has come.
func (d *Draft) Started() bool { return d.Passed(d.Active.Spec.ValidFrom, 0) }

// Deadline is how long a new instance has to become ready.
func (d *Draft) Deadline() time.Duration { return d.Active.Spec.Rollout.GetDeadline().AsDuration() }

// OnTrial reports whether the active revision has yet to prove itself against one that worked.
func (d *Draft) OnTrial() bool {
	good := d.Progress.Rollout.Good
	return good != 0 && good != d.Active.Revision && !d.Deleting()
}

// InRollout reports whether instances are being replaced with those of another revision or other pools.
func (d *Draft) InRollout() bool {
	return !d.Deleting() && (d.OnTrial() && Total(d.Progress.Target.Value) > 0 ||
		slices.ContainsFunc(d.Members, func(m *Member) bool {
			// The Spot Instance request of a surplus or warned instance is cancelled, though nothing about it is outdated.
			reason := m.Instance.RetireReason
			surplus := reason == spotdv1.RetireReason_RETIRE_REASON_SCALE_IN || reason == spotdv1.RetireReason_RETIRE_REASON_AVAILABILITY
			return !m.Gone() && !m.Asleep && !m.Current() && !m.Group.Public.Fallback && !surplus && (m.Threat != Warned || !m.UpToDate())
		}))
}

// RollBack puts the last good revision in force.
func (d *Draft) RollBack(failure *spotdv1.Condition) {
	rollout := d.Progress.Rollout
	if rollout.Failures == nil {
		rollout.Failures = map[int64]*spotdv1.Condition{}
	}
	rollout.Failures[d.Active.Revision] = failure
	d.Emit(spotdv1.EventType_EVENT_TYPE_ROLLED_BACK, "%s", failure.Message)
	// What went wrong belonged to the failed revision, and must not hold up the return.
	d.Progress.Breaker, d.Progress.Retries, d.Progress.Cooldowns = nil, nil, nil
	d.Active = activate(&d.Record)
	if d.Active.Spec.GetMaxHourlyCost() != "" {
		d.Progress.Prices, d.Progress.Target.Reprice = d.InForce().PriceBasis.GetPrices(), true
	}
	for _, g := range d.Groups {
		g.described = d.describes(g)
	}
}

// The sources of a target.
const (
	FromSpec     = spotdv1.TargetSource_TARGET_SOURCE_UNSPECIFIED
	FromOutside  = spotdv1.TargetSource_TARGET_SOURCE_OUTSIDE
	FromSchedule = spotdv1.TargetSource_TARGET_SOURCE_SCHEDULE
	FromMetric   = spotdv1.TargetSource_TARGET_SOURCE_METRIC
	FromHold     = spotdv1.TargetSource_TARGET_SOURCE_HOLD
	FromState    = spotdv1.TargetSource_TARGET_SOURCE_STATE
	FromJob      = spotdv1.TargetSource_TARGET_SOURCE_JOB
)

// Total returns a fleet's whole target.
func Total(t *statepb.Targets) int32 { return t.GetSpot() + t.GetOnDemand() }

// DescribeTargets writes a fleet's targets for a message.
func DescribeTargets(t *statepb.Targets) string {
	if t.GetOnDemand() == 0 {
		return fmt.Sprint(Total(t))
	}
	return fmt.Sprintf("%d (%d on-demand)", Total(t), t.OnDemand)
}

// Higher returns the higher of two targets for each type of capacity.
func Higher(a, b *statepb.Targets) *statepb.Targets {
	return &statepb.Targets{Spot: max(a.GetSpot(), b.GetSpot()), OnDemand: max(a.GetOnDemand(), b.GetOnDemand())}
}

// Lowers reports whether either target falls.
func Lowers(from, to *statepb.Targets) bool {
	return to.GetSpot() < from.GetSpot() || to.GetOnDemand() < from.GetOnDemand()
}

// LastOf returns the latest of some times. An unset one is the earliest.
func LastOf(times ...*timestamppb.Timestamp) *timestamppb.Timestamp {
	return slices.MaxFunc(times, func(a, b *timestamppb.Timestamp) int { return a.AsTime().Compare(b.AsTime()) })
}
