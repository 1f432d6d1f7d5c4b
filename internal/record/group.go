package record

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// The phases of a group, and the reasons for its end. docs/architecture.md draws them.
const (
	GroupCreated    = statepb.GroupPhase_GROUP_PHASE_CREATED
	GroupOpen       = statepb.GroupPhase_GROUP_PHASE_OPEN
	GroupMissing    = statepb.GroupPhase_GROUP_PHASE_MISSING
	GroupCancelling = statepb.GroupPhase_GROUP_PHASE_CANCELLING
	GroupUnanswered = statepb.GroupPhase_GROUP_PHASE_UNANSWERED
	GroupCancelled  = statepb.GroupPhase_GROUP_PHASE_CANCELLED
	GroupEnded      = statepb.GroupPhase_GROUP_PHASE_ENDED
	GroupClosed     = statepb.GroupPhase_GROUP_PHASE_CLOSED

	EndedByCancel  = statepb.EndReason_END_REASON_CANCELLED
	EndedByOthers  = statepb.EndReason_END_REASON_OUTSIDE
	EndedByFinish  = statepb.EndReason_END_REASON_FINISHED
	EndedByFailure = statepb.EndReason_END_REASON_FAILED
)

// Purged is the state that users see for a group that EC2 no longer lists.
const Purged = "purged"

// CallLife is how long after spotd has sent a call its effect may first show. AWS
// refuses a signature that is 15 minutes old, and a read may be stale on top of that.
const CallLife = 15*time.Minute + MaxStaleness

// A Group is a fleet or a Spot Instance request in a draft.
type Group struct {
	*statepb.Group
	draft *Draft
	// described is whether the active revision describes it. That is asked for each instance.
	described bool
}

// ID is EC2's id.
func (g *Group) ID() string { return g.Public.Id }

// IsFleet tells a fleet from a Spot Instance request.
func (g *Group) IsFleet() bool { return g.Public.Kind != spotdv1.Kind_KIND_SPOT_INSTANCE }

// KeepsDisks reports whether the disks of its instances are meant to last.
func (g *Group) KeepsDisks() bool { return spec.KeepsDisks(g.Shape) }

// TargetGroups returns the ARNs of the target groups that its instances join.
func (g *Group) TargetGroups() []string { return g.Shape.GetFleet().GetTargetGroups() }

// Open reports whether it launches instances, and spotd means it to.
func (g *Group) Open() bool { return g.Phase == GroupCreated || g.Phase == GroupOpen }

// Ended reports whether it is seen, or taken, to launch nothing more.
func (g *Group) Ended() bool { return g.EndTime != nil }

// SeenEnded reports whether a read has shown that it launches nothing more.
func (g *Group) SeenEnded() bool { return g.Phase == GroupEnded || g.Phase == GroupClosed }

// Current reports whether it can serve the active revision, at most after a
// modify. One that has ended keeps its place, so that it is not made again, if
// its time was up or if others cancelled it and the user has not spoken since.
func (g *Group) Current() bool {
	d := g.draft
	switch {
	case !g.described, d.Deleting(), g.Public.Fallback && d.Progress.Fallback.GetCapacity() == 0:
		return false
	case g.Phase == GroupCancelling, g.Phase == GroupCancelled, g.EndReason == EndedByCancel, g.EndReason == EndedByFailure:
		return false
	}
	return g.EndReason != EndedByOthers || !d.Active.Enforces() && g.EndGeneration >= d.Desired.EditGeneration
}

// Described reports whether the active revision describes it, whatever has become of it or of the request.
func (g *Group) Described() bool { return g.described }

// FollowsAlias reports whether it was adopted with a template's $Latest or $Default, and has not been given pools since.
func (g *Group) FollowsAlias() bool { return FollowsAlias(g.Group) }

// FollowsAlias is [Group.FollowsAlias] for a stored group.
func FollowsAlias(g *statepb.Group) bool {
	return slices.ContainsFunc(g.AdoptedOverrides, func(o *statepb.Override) bool { return o.Template.GetVersion() == 0 })
}

// LaunchesOnce reports whether a stored group is a one-time one, in which EC2 replaces nothing.
func LaunchesOnce(g *statepb.Group) bool { return spec.LaunchesOnce(g.Shape) }

// UnitSize returns how much of the request's capacity it counts as one unit.
func (g *Group) UnitSize() spec.UnitSize { return spec.UnitSize(g.CapacityPerUnit) }

// Outgrow notes that it cannot serve the active revision, whatever its shape, so that another group takes its place.
func (g *Group) Outgrow() { g.OutgrownRevision, g.described = g.draft.Active.Revision, false }

// Sent returns what it has, or will have once EC2 has caught up.
func (g *Group) Sent() *statepb.Config { return SentTo(g.Group) }

// SentTo is [Group.Sent] for a group outside a draft.
func SentTo(g *statepb.Group) *statepb.Config {
	if g.Change != nil {
		return g.Change.Config
	}
	return g.Config
}

// Highest returns the most that a fleet may be launching towards.
func (g *Group) Highest() *statepb.Targets {
	return Higher(Higher(g.Config.Targets, g.Sent().Targets), g.Resend.GetHighest())
}

// RefusedByPool reports whether a Spot Instance request's trouble is about a launch that
// EC2 has tried. Just after an interruption, its status speaks only of the last instance.
func (g *Group) RefusedByPool() bool {
	return g.Trouble != nil && !strings.HasPrefix(g.Trouble.Code, "instance-")
}

// TargetDriftKey starts the key of any drift in a fleet's target.
func (g *Group) TargetDriftKey() string { return "target " + g.ID() }

// Contested reports whether the last read showed a target that others may have set.
func (g *Group) Contested() bool {
	return slices.ContainsFunc(g.draft.Progress.Drift, func(f *statepb.Drift) bool { return strings.HasPrefix(f.Key, g.TargetDriftKey()) })
}

// Emit adds an event about it.
func (g *Group) Emit(kind spotdv1.EventType, what string) {
	g.draft.Emit(kind, "%s %s", g.ID(), what).Subject = &spotdv1.Event_Group{Group: proto.CloneOf(g.Public)}
}

// SeeOpen notes a read that shows it still launching. It must not have been seen to end.
func (g *Group) SeeOpen() {
	if g.Ended() { // it was only missing
		g.EndReason, g.EndTime, g.EndGeneration, g.Confirmation = 0, nil, 0, nil
	}
	switch g.Phase {
	case GroupCancelling, GroupCancelled:
		g.Confirmation = nil
	case GroupUnanswered:
		if g.Confirmation = g.draft.Count(g.Confirmation); g.draft.Confirmed(g.Confirmation) {
			g.Phase, g.Confirmation = GroupOpen, nil
		}
	default:
		g.Phase, g.Confirmation = GroupOpen, nil
	}
}

// SeeAbsent notes a read that lacks it. Absence alone proves nothing for good,
// so a missing group is still looked for, and is cancelled before it is forgotten.
func (g *Group) SeeAbsent() {
	d := g.draft
	if g.Phase == GroupUnanswered { // its count is of the reads that show it open
		g.CancelNotSent()
	}
	g.Confirmation = d.Count(g.Confirmation)
	// Nothing is launched in the place of a one-time group, so a mistake costs nothing.
	oneTime := d.Active.OneTime() && (g.Phase == GroupOpen || d.OlderThanStaleness(g.CreateTime))
	phase := GroupMissing
	switch {
	case !d.Confirmed(g.Confirmation), g.Phase == GroupCancelling:
		return
	case g.Phase == GroupCancelled, g.Phase == GroupEnded:
		phase = GroupClosed
	case !oneTime && !d.OlderThanStaleness(g.Confirmation.Since):
		return
	}
	g.Public.State, g.Public.StatusCode = Purged, ""
	g.end(false)
	g.Phase = phase
}

// SeeEnded notes a read that shows it launching nothing more. Failed says that EC2 gave up on it.
func (g *Group) SeeEnded(failed bool) {
	if g.end(failed); !g.SeenEnded() {
		g.Phase, g.Confirmation = GroupEnded, nil
	}
}

func (g *Group) end(failed bool) {
	if g.Ended() {
		return
	}
	d, until := g.draft, g.Shape.ValidUntil
	g.EndTime, g.EndGeneration = d.Stamp(), d.Request.Generation
	g.Change, g.Resend, g.Unanswered, g.Trouble, g.OtherTroubles = nil, nil, nil, nil, nil
	switch {
	case !g.Open() || d.Deleting() || !d.Passed(g.CancelTime, CallLife) || replacedBeforeRestore(g):
		g.EndReason = EndedByCancel
	case failed:
		g.EndReason = EndedByFailure
	case spec.LaunchesOnce(g.Shape) || until != nil && d.Passed(until, -LaunchSlack):
		g.EndReason = EndedByFinish
	default:
		g.EndReason = EndedByOthers
		g.Emit(spotdv1.EventType_EVENT_TYPE_DRIFT, "was cancelled outside spotd")
	}
}

// ForgetTrouble drops what EC2 has said so far, which was about another shortfall or other pools.
func (g *Group) ForgetTrouble() {
	g.Trouble, g.OtherTroubles, g.TroubleAfter = nil, nil, timestamppb.New(g.draft.Now.Truncate(time.Second))
}

// StartCancel notes that a cancel is about to be sent.
func (g *Group) StartCancel() { g.Phase = GroupCancelling }

// CancelAccepted notes that EC2 has accepted the cancel.
func (g *Group) CancelAccepted() {
	if g.CancelTime = g.draft.Stamp(); g.Phase == GroupCancelling {
		g.Phase = GroupCancelled
	}
	g.Emit(spotdv1.EventType_EVENT_TYPE_GROUP_CANCELLED, "cancelled")
}

// CancelUnanswered notes that EC2 may or may not have received the cancel.
func (g *Group) CancelUnanswered() {
	if g.CancelTime = g.draft.Stamp(); !g.SeenEnded() {
		g.Phase, g.Confirmation = GroupUnanswered, nil
	}
}

// CancelNotSent takes back a cancel that had no effect.
func (g *Group) CancelNotSent() {
	switch {
	case g.SeenEnded():
	case g.Ended():
		g.Phase = GroupMissing
	default:
		g.Phase, g.Confirmation = GroupOpen, nil
	}
}

// ChangeAccepted notes that EC2 has accepted the modify.
func (g *Group) ChangeAccepted(what string) {
	g.Change.Time = g.draft.Stamp()
	g.Emit(spotdv1.EventType_EVENT_TYPE_GROUP_MODIFIED, what)
}

// ChangeDone notes that a read shows the change carried out.
func (g *Group) ChangeDone() {
	change := g.Change
	// A lower goal, or a modify that may have landed late, makes either type surplus. Any other fall, as after an early replacement, concerns only its own.
	if from, to := g.Highest(), change.Config.Targets; Lowers(from, to) && !change.Holding {
		either := g.draft.Progress.Target.Lowered || len(g.Unanswered) > 0
		if either || to.GetSpot() < from.Spot {
			g.TrimTime = g.draft.Stamp()
		}
		if either || to.GetOnDemand() < from.OnDemand {
			g.OnDemandTrimTime = g.draft.Stamp()
		}
	}
	if change.Pools {
		g.PoolsTime, g.AdoptedOverrides = g.draft.Stamp(), nil
	}
	resendPools := g.Resend.GetPools() && !change.Pools
	if g.Config, g.Change, g.Resend = change.Config, nil, nil; resendPools {
		g.Resend = &statepb.Resend{Pools: true}
	}
}

// ChangeUnanswered gives up on a modify that EC2 may have received, or may yet receive.
func (g *Group) ChangeUnanswered() {
	const remembered = 8
	change := g.Change
	g.Change, change.Time = nil, g.draft.Stamp()
	g.Unanswered = append(slices.Delete(g.Unanswered, 0, max(0, len(g.Unanswered)-remembered)), change)
	g.NeedsResend(change)
}

// NeedsResend notes that EC2 may have carried out a change that is not in its
// config. A modify is never replayed: the next one is worked out afresh, and
// covers the same ground.
func (g *Group) NeedsResend(change *statepb.Change) {
	g.Resend = &statepb.Resend{
		Total:   g.Resend.GetTotal() || change.Total,
		Pools:   g.Resend.GetPools() || change.Pools,
		Highest: Higher(g.Highest(), change.Config.GetTargets()),
	}
}
