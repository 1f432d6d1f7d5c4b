package record

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// The states of a member's way out. docs/architecture.md draws them.
const (
	NoThreat = statepb.Threat_THREAT_NONE
	AtRisk   = statepb.Threat_THREAT_AT_RISK
	Warned   = statepb.Threat_THREAT_WARNED

	NotRetired  = statepb.Retirement_RETIREMENT_NONE
	Retiring    = statepb.Retirement_RETIREMENT_RETIRING
	Terminating = statepb.Retirement_RETIREMENT_TERMINATING
	Unanswered  = statepb.Retirement_RETIREMENT_UNANSWERED
	Terminated  = statepb.Retirement_RETIREMENT_TERMINATED

	NoHook        = statepb.Hook_HOOK_NONE
	HookAwaited   = statepb.Hook_HOOK_AWAITED
	HookConfirmed = statepb.Hook_HOOK_CONFIRMED
	HookTimedOut  = statepb.Hook_HOOK_TIMED_OUT

	Unregistered    = statepb.Registration_REGISTRATION_NONE
	Registered      = statepb.Registration_REGISTRATION_REGISTERED
	TargetsServing  = statepb.Registration_REGISTRATION_SERVING
	Deregistering   = statepb.Registration_REGISTRATION_LEAVING
	TargetsDraining = statepb.Registration_REGISTRATION_DRAINING
	TargetsDrained  = statepb.Registration_REGISTRATION_DRAINED
	TargetsTimedOut = statepb.Registration_REGISTRATION_TIMED_OUT
)

var retireReasons = map[spotdv1.RetireReason]string{
	spotdv1.RetireReason_RETIRE_REASON_SCALE_IN:      " for a scale-in",
	spotdv1.RetireReason_RETIRE_REASON_OUTDATED:      " because it is outdated",
	spotdv1.RetireReason_RETIRE_REASON_ROLLED_BACK:   " because its revision was rolled back",
	spotdv1.RetireReason_RETIRE_REASON_DELETED:       " because its request is being deleted",
	spotdv1.RetireReason_RETIRE_REASON_FALLBACK_OVER: " because the Spot shortage that it covered is over",
	spotdv1.RetireReason_RETIRE_REASON_DRIFT:         " because others changed it",
	spotdv1.RetireReason_RETIRE_REASON_AT_RISK:       " on EC2's rebalance advice",
	spotdv1.RetireReason_RETIRE_REASON_DRAINED:       " because it was drained for an interruption that did not come",
	spotdv1.RetireReason_RETIRE_REASON_ORPHANED:      " because its fleet or Spot request is no longer in use",
	spotdv1.RetireReason_RETIRE_REASON_AVAILABILITY:  " because the availability objective is met for less without it",
	spotdv1.RetireReason_RETIRE_REASON_REQUESTED:     " at a client's request",
	spotdv1.RetireReason_RETIRE_REASON_AGE:           " because it has reached max_instance_age",
	spotdv1.RetireReason_RETIRE_REASON_OVERRUN:       " because it has reached max_runtime",
	spotdv1.RetireReason_RETIRE_REASON_DONE:          " because it had stopped, and its work was over",
	spotdv1.RetireReason_RETIRE_REASON_NO_VOLUME:     " because no persistent volume is left for it in its zone",
}

// Leaving has the transitions by which a member drains, is retired and ends, or stays after all.
type Leaving struct{ *Member }

// Leaving returns the transitions of its way out.
func (m *Member) Leaving() Leaving { return Leaving{m} }

// Warn notes that EC2 will reclaim it at a time.
func (m Leaving) Warn(at time.Time) {
	if !m.Live() || m.Threat == Warned || m.Ending() {
		return
	}
	m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED, "will be reclaimed by EC2")
	stored := m.Edit()
	stored.WasSuperseded, stored.Threat, stored.ReclaimTime = m.Superseded(), Warned, timestamppb.New(at)
	m.draft.Learning().NoteInterruption(m.Member, at.Sub(m.draft.Now))
	m.drain("is draining before its interruption")
}

// NoteRebalanceAdvice notes EC2's advice that it is at risk. It drains only where it
// is to be replaced and ended, since it may well run on for days.
func (m Leaving) NoteRebalanceAdvice() {
	d := m.draft
	if !m.Live() || m.Threat != NoThreat || m.Draining() {
		return
	}
	m.Edit().Threat = AtRisk
	m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_AT_RISK, "is at risk of interruption")
	switch {
	case spec.KeepsSuperseded(m.Group.Shape):
		m.Edit().SupersededGeneration = d.Request.Generation
	case m.Superseded():
		m.drain("is draining on EC2's rebalance advice")
	case m.NeedsDrain() && m.replaceable() && !m.Protected() && !d.Halted() && !d.BreakerOpen():
		m.Retire(spotdv1.RetireReason_RETIRE_REASON_AT_RISK)
	}
}

func (m Leaving) replaceable() bool {
	return !m.Group.KeepsDisks() && !m.draft.Active.LaunchesOnce() && !m.draft.Expired()
}

// WarningLapsed notes that an interruption did not come.
func (m Leaving) WarningLapsed() {
	stored := m.Edit()
	stored.Threat, stored.ReclaimTime, stored.WasSuperseded = NoThreat, nil, false
	switch {
	case m.Retirement != NotRetired:
	case m.Hook != NoHook && m.replaceable():
		m.Retire(spotdv1.RetireReason_RETIRE_REASON_DRAINED)
	default:
		m.Reinstate()
	}
}

// Retire starts its drain, after which spotd means to end it.
func (m Leaving) Retire(reason spotdv1.RetireReason) {
	stored := m.Edit()
	stored.Retirement, stored.Instance.RetireReason = Retiring, reason
	m.drain("is being retired" + retireReasons[reason])
}

func (m Leaving) drain(what string) {
	if !m.Draining() {
		m.Edit().DrainTime = m.draft.Stamp()
	}
	m.updateDrain()
	m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAINING, what)
}

// ContinueDrain keeps a drain in line with the spec and the time. Returned is
// when spotd last started: a wait that ran out while it was down starts again,
// since no client could confirm it.
func (m Leaving) ContinueDrain(returned time.Time) {
	d := m.draft
	if m.Hook == HookAwaited && m.Threat != Warned && m.Instance.DrainDeadline.AsTime().Before(returned) {
		m.Edit().DrainTime = d.Stamp()
	}
	if m.updateDrain() && !d.Passed(m.Instance.DrainDeadline, 0) {
		m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAINING, "has until "+Clocktime(m.Instance.DrainDeadline)+" to drain")
	}
	if m.Hook == HookAwaited && (d.Passed(m.Instance.DrainDeadline, 0) || !m.Live()) {
		m.Edit().Hook = HookTimedOut
		m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAIN_TIMED_OUT, "timed out of its drain: no client confirmed it")
	}
}

// updateDrain starts what a running instance's drain lacks, and reports whether the hook has a new deadline.
func (m Leaving) updateDrain() bool {
	if !m.Running() || m.Ending() {
		return false
	}
	if len(m.Group.TargetGroups()) > 0 && !m.Deregistered() {
		m.Edit().Registration = Deregistering
	}
	timeout := m.draft.Active.Spec.Drain.GetTimeout().AsDuration()
	if m.Hook == NoHook && timeout > 0 {
		stored := m.Edit()
		stored.Hook, stored.DrainTime = HookAwaited, m.draft.Stamp()
	}
	deadline := m.DrainTime.AsTime().Add(timeout)
	if m.Threat == Warned && m.ReclaimTime.AsTime().Before(deadline) {
		deadline = m.ReclaimTime.AsTime()
	}
	if m.Hook != HookAwaited || deadline.Equal(m.Instance.DrainDeadline.AsTime()) {
		return false
	}
	m.Edit().Instance.DrainDeadline = timestamppb.New(deadline)
	return true
}

// DrainEnd returns when its drain is over at the latest, or nil if that is not known.
func (m Leaving) DrainEnd() (end *timestamppb.Timestamp) {
	if m.Threat == Warned {
		return m.ReclaimTime
	}
	if m.Hook == HookAwaited {
		end = m.Instance.DrainDeadline
	}
	if m.Registration == TargetsDraining {
		end = LastOf(end, m.TargetsDeadline)
	}
	return end
}

// ConfirmDrain notes a client's word that it has drained.
func (m Leaving) ConfirmDrain() {
	m.Edit().Hook = HookConfirmed
	m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_CONFIRMED, "was confirmed drained")
}

// Reinstate takes back its retirement. If its drain has had any effect, it earns its readiness anew.
func (m Leaving) Reinstate() {
	stored := m.Edit()
	stored.Retirement, stored.Instance.RetireReason = NotRetired, 0
	if !m.Doomed() {
		if m.Hook != NoHook || m.Deregistered() {
			m.Readying().Reset()
		}
		m.clearDrain()
	}
	m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_REINSTATED, "stays after all")
}

func (m Leaving) clearDrain() {
	stored := m.Edit()
	stored.DrainTime, stored.Hook, stored.Instance.DrainDeadline = nil, NoHook, nil
	if m.Deregistered() {
		stored.Registration, stored.DeregisterTime, stored.TargetsDeadline = Unregistered, nil, nil
	}
}

// Restart notes that it runs again after a stop. What was drained was its last run.
func (m Leaving) Restart() {
	stored := m.Edit()
	stored.Threat, stored.ReclaimTime, stored.WasSuperseded, stored.StoppedByUser = NoThreat, nil, false, false
	stored.StopSentTime, stored.SwitchTime, stored.SeenStoppedTime = nil, nil, nil
	m.Readying().Reset()
	if m.clearDrain(); stored.Retirement != NotRetired {
		stored.DrainTime = m.draft.Stamp()
	}
}

// StartTermination notes that a termination is about to be sent.
func (m Leaving) StartTermination() { m.Edit().Retirement = Terminating }

// TerminationSent notes that EC2 has accepted the call (Terminated), or may have received it (Unanswered).
func (m Leaving) TerminationSent(to statepb.Retirement) {
	stored := m.Edit()
	stored.Retirement, stored.TerminateTime = to, m.draft.Stamp()
	stored.Survival = &statepb.Confirmation{Since: stored.TerminateTime}
}

// TerminationNotSent takes back a termination that had no effect. An earlier one may still have.
func (m Leaving) TerminationNotSent() {
	stored := m.Edit()
	if stored.Retirement = Retiring; stored.Survival != nil {
		stored.Retirement = Unanswered
	}
}

// Survive counts a read that shows it alive after a termination went unanswered.
func (m Leaving) Survive() {
	stored := m.Edit()
	if stored.Survival = m.draft.Count(stored.Survival); m.draft.Confirmed(stored.Survival) {
		stored.Retirement, stored.Survival = Retiring, nil
	}
}

// ShutItselfDown reports whether its own operating system stopped or ended it.
func (m Leaving) ShutItselfDown() bool {
	return strings.Contains(m.Instance.StateReason, "InstanceInitiatedShutdown")
}

// EndedBySpotd reports whether a call of spotd's may be what stopped or ended it.
func (m Leaving) EndedBySpotd() bool {
	d := m.draft
	cancelled := m.Retirement != NotRetired && !m.Group.Open()
	return m.Ending() || cancelled || !d.Passed(m.TerminateTime, CallLife)
}

// End notes that it has been terminated, and says why and what it leaves behind. At is when EC2 says that it ended, or zero.
func (m Leaving) End(at time.Time) {
	i := m.Edit().Instance
	why := i.StateReason
	if m.Retirement != NotRetired && m.EndedBySpotd() {
		why = "it was retired" + retireReasons[i.RetireReason]
	}
	parts := []string{cmp.Or(why, "EC2 gives no reason")}
	if m.Outcome != NoOutcome {
		parts = append(parts, outcomeWords[m.Outcome])
		retryAfterQuota(m.draft)
	}
	if m.Group.KeepsDisks() && !m.Group.IsFleet() && m.WasReady && m.Retirement == NotRetired && m.NeedsConsent() && !replacedBeforeRestore(m.Group) {
		m.draft.Progress.DiskLoss = &statepb.DiskLoss{Instance: i.Id, Time: m.draft.Stamp(), Reason: why}
	}
	i.EndTime, i.EndReason = m.draft.Stamp(), strings.Join(parts, "; ")
	if at.After(m.SeenStoppedTime.AsTime()) && at.Before(m.draft.Now) { // an earlier time is that of its stop
		i.EndTime = timestamppb.New(at)
	}
	switch m.Hook {
	case HookConfirmed:
		parts = append(parts, "its drain was confirmed")
	case HookAwaited, HookTimedOut:
		m.Edit().Hook, parts = HookTimedOut, append(parts, "its drain timed out")
	}
	switch m.Registration {
	case TargetsDrained:
		parts = append(parts, "its target groups had drained")
	case TargetsTimedOut:
		parts = append(parts, "its target groups' deregistration delay had passed")
	}
	if len(i.KeptVolumes) > 0 {
		parts = append(parts, "it leaves behind "+strings.Join(i.KeptVolumes, ", "))
	}
	m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED, "ended: "+strings.Join(parts, "; "))
	// What stays is enough to know it again in a stale read, and to put its running time right. The member's EndTime is when spotd saw the end.
	m.Member.Member, m.copied = &statepb.Member{
		Instance: &spotdv1.Instance{Id: i.Id, Group: i.Group, State: terminated, Type: i.Type, Zone: i.Zone, OnDemand: i.OnDemand},
		EndTime:  m.draft.Stamp(), Platform: m.Platform, RunStart: m.RunStart, RunEnd: m.RunEnd, RunEndGuessed: m.RunEndGuessed,
	}, true
}

// Clocktime writes a time of day for a message.
func Clocktime(t *timestamppb.Timestamp) string { return t.AsTime().Format("15:04 UTC") }

// Timestamp writes a time that may be on another day.
func Timestamp(t *timestamppb.Timestamp) string { return t.AsTime().Format("2006-01-02 15:04:05 UTC") }
