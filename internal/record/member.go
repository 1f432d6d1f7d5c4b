package record

import (
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// EC2's words for the states of an instance.
const (
	pending      = "pending"
	running      = "running"
	stopped      = "stopped"
	shuttingDown = "shutting-down"
	terminated   = "terminated"
)

// A Member is an instance in a draft. Its lifecycles change through the
// transitions of [Member.Readying] and [Member.Leaving].
type Member struct {
	*statepb.Member
	Group  *Group
	draft  *Draft
	copied bool
}

// Edit returns the stored member for changing.
func (m *Member) Edit() *statepb.Member {
	if !m.copied {
		m.Member, m.copied = proto.CloneOf(m.Member), true
	}
	return m.Member
}

// ID is EC2's id.
func (m *Member) ID() string { return m.Instance.Id }

func isLive(m *statepb.Member) bool {
	return (m.Instance.State == pending || m.Instance.State == running) && m.Presence != Vanished
}

// Live reports whether it is pending or running, which is what a fleet counts towards its target.
func (m *Member) Live() bool { return isLive(m.Member) }

// Running reports whether it has started, and not stopped.
func (m *Member) Running() bool { return m.Instance.State == running && m.Presence != Vanished }

// Gone reports whether it can never run again.
func (m *Member) Gone() bool { return m.Instance.State == shuttingDown || m.Ended() }

// Ended reports whether it has finished shutting down.
func (m *Member) Ended() bool { return m.Instance.State == terminated }

// Listed reports whether the last read had it.
func (m *Member) Listed() bool {
	return m.Instance.LaunchTime != nil && m.Presence != Missing && m.Presence != Vanished
}

// Ending reports whether a termination is on its way or has been accepted.
func (m *Member) Ending() bool { return m.Retirement == Terminating || m.Retirement == Terminated }

// Configurable reports whether it can still be given tags and settings.
func (m *Member) Configurable() bool { return m.Listed() && !m.Gone() && !m.Ending() }

// Draining reports whether it is on its way out, by spotd's doing or EC2's.
func (m *Member) Draining() bool { return m.DrainTime != nil }

// Serving reports whether it is ready and, if it drains, nothing has yet taken its work away.
func (m *Member) Serving() bool {
	return m.Running() && m.Readiness != Unready && m.Hook == NoHook && !m.Deregistered()
}

// Ready reports whether it counts towards ready capacity.
func (m *Member) Ready() bool { return m.Serving() && !m.Draining() }

// Deregistered reports whether it has left its target groups, or is leaving them.
func (m *Member) Deregistered() bool { return m.Registration >= Deregistering }

// Drained reports whether nothing is left of its drain to wait for.
func (m *Member) Drained() bool {
	return m.Draining() && m.Hook != HookAwaited && (!m.Running() || m.Registration != Deregistering && m.Registration != TargetsDraining)
}

// NeedsDrain reports whether there is a hook or a target group to wait for before it ends.
func (m *Member) NeedsDrain() bool {
	return m.Running() && (m.draft.Active.Spec.Drain.GetTimeout().AsDuration() > 0 || len(m.Group.TargetGroups()) > 0)
}

// MayEnd reports whether it has drained, or has no drain to start.
func (m *Member) MayEnd() bool { return m.Drained() || !m.Draining() && !m.NeedsDrain() }

// Spent reports whether it is retired for good: its owner has been told to stop
// its work, or EC2 has advised against it.
func (m *Member) Spent() bool {
	return m.Retirement != NotRetired && (m.Hook != NoHook || m.Instance.RetireReason == spotdv1.RetireReason_RETIRE_REASON_AT_RISK)
}

// Superseded reports whether its fleet has stopped counting it, and replaces it by rebalancing.
func (m *Member) Superseded() bool {
	return m.Threat == AtRisk && m.Group.Shape.GetFleet().GetCapacityRebalance() || m.WasSuperseded
}

// Lingers reports whether it is superseded in a fleet that leaves such instances running.
func (m *Member) Lingers() bool { return lingers(m.Member) }

func lingers(m *statepb.Member) bool { return m.Threat == AtRisk && m.SupersededGeneration != 0 }

// Doomed reports whether EC2 is about to end it, by an interruption or a rebalance.
func (m *Member) Doomed() bool { return m.Threat == Warned || m.Superseded() && !m.Lingers() }

// Dismissed reports whether it lingers, and a user has since named a capacity that was no increase.
func (m *Member) Dismissed() bool { return m.draft.dismisses(m.Member) }

func (r *Record) dismisses(m *statepb.Member) bool {
	return lingers(m) && r.Desired.CapacityGeneration > max(m.SupersededGeneration, r.Progress.Target.GetRaisedGeneration())
}

// Inherited reports whether it was running before its group was adopted.
// Its launch time alone does not tell, since that is EC2's, and moves with each restart.
func (m *Member) Inherited() bool {
	adopted := m.Group.CreateTime.AsTime()
	return m.Group.Adopted && (m.Instance.LaunchTime.AsTime().Before(adopted) || m.JoinTime.AsTime().Equal(adopted))
}

// Launch returns what it was launched with. It is nil for a user's own template, or if that is not known.
func (m *Member) Launch() *spotdv1.Launch {
	return m.draft.Blueprint(m.Blueprint).GetBlueprint().GetLaunch()
}

// Current reports whether it is up to date, in a group that can serve the active revision. A job outdates no instance.
func (m *Member) Current() bool {
	if m.draft.Active.Job() {
		return !m.draft.Deleting()
	}
	return m.Group.Current() && m.UpToDate()
}

// UpToDate reports whether the active revision would launch an instance like it, whatever has become of its group.
func (m *Member) UpToDate() bool {
	allowed := m.draft.Active.Allowed
	switch {
	case !m.Group.described:
		return false
	case m.Blueprint == 0 || !m.Group.IsFleet():
		return true // a guess could end a good instance, and a Spot Instance request is judged as a whole
	case m.OutsidePools:
		return allowed.UsesBlueprint(m.Blueprint)
	}
	return allowed.Matching(m.Instance, withBlueprint(m.Blueprint)) != nil
}

// WantedSourceDestCheck returns what the spec says of its source/dest check; nil if nothing.
func (m *Member) WantedSourceDestCheck() *bool {
	allowed := m.draft.Active.Allowed
	switch pool := allowed.For(m.Instance); {
	case pool != nil:
		return pool.SourceDestCheck
	case m.OutsidePools || !m.Group.IsFleet():
		return allowed.List[0].SourceDestCheck
	}
	return m.SourceDestCheck // its pool is gone, and it soon will be
}

// Emit adds an event about it.
func (m *Member) Emit(kind spotdv1.EventType, what string) {
	m.publish()
	m.draft.Emit(kind, "%s %s", m.ID(), what).Subject = &spotdv1.Event_Instance{Instance: proto.CloneOf(m.Instance)}
}

// AwaitedHook returns the confirmation that spotd waits for.
func (m *Member) AwaitedHook() spotdv1.Hook {
	switch {
	case !m.Running():
	case m.Hook == HookAwaited:
		return spotdv1.Hook_HOOK_DRAIN
	case !m.Draining() && m.Readiness == Unready && m.Commands.GetReadyTime() == nil && m.draft.Active.AwaitsSignal() && !m.Asleep && !StorageOf(m.draft).Lacks(m):
		return spotdv1.Hook_HOOK_READY
	}
	return spotdv1.Hook_HOOK_UNSPECIFIED
}

var drainResults = map[statepb.Hook]spotdv1.DrainResult{
	HookConfirmed: spotdv1.DrainResult_DRAIN_RESULT_CONFIRMED,
	HookTimedOut:  spotdv1.DrainResult_DRAIN_RESULT_TIMED_OUT,
}

// publish brings what clients see of it into line with its lifecycles.
func (m *Member) publish() {
	var cause spotdv1.DrainCause
	switch {
	case !m.Draining():
	case m.Threat == Warned:
		cause = spotdv1.DrainCause_DRAIN_CAUSE_INTERRUPTION
	case m.Asleep:
		cause = spotdv1.DrainCause_DRAIN_CAUSE_STOP
	case m.Retirement == NotRetired, m.Instance.RetireReason == spotdv1.RetireReason_RETIRE_REASON_AT_RISK:
		cause = spotdv1.DrainCause_DRAIN_CAUSE_REBALANCE
	default:
		cause = spotdv1.DrainCause_DRAIN_CAUSE_RETIRED
	}
	ready, awaiting, result := m.Ready(), m.AwaitedHook(), drainResults[m.Hook]
	if i := m.Instance; i.Ready != ready || i.Awaiting != awaiting || i.DrainCause != cause || i.DrainResult != result {
		i = m.Edit().Instance
		i.Ready, i.Awaiting, i.DrainCause, i.DrainResult = ready, awaiting, cause, result
	}
}
