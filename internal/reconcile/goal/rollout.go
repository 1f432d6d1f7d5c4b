package goal

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

func ofActiveRevision(d *record.Draft, m *record.Member) bool {
	return m.Instance.Revision == d.Active.Revision
}

// proves reports whether an instance shows that the active revision works.
func proves(m *record.Member) bool { return m.Readiness == record.Ready && m.Running() && m.Current() }

// updateRollout announces a rollout, and rolls it back if it has failed.
func updateRollout(d *record.Draft) {
	rollout, revision := d.Progress.Rollout, d.Active.Revision
	maps.DeleteFunc(rollout.Failures, func(number int64, _ *spotdv1.Condition) bool { return d.Revision(number) == nil })
	if d.Active.Job() { // it replaces no instance, so there is nothing to try or to go back to
		rollout.Good = revision
	}
	if rollout.Good == 0 { // a request that never settled still goes back to a revision that had a ready instance
		for _, m := range d.Members {
			if number := m.Instance.Revision; m.Readiness == record.Ready && number < revision && d.Revision(number) != nil {
				rollout.Good = max(rollout.Good, number)
			}
		}
	}
	if !d.OnTrial() || d.Halted() {
		return
	}
	if rollout.Started != revision {
		rollout.Started, rollout.Refusal = revision, nil
		for _, m := range d.Members {
			if !m.Gone() && m.Instance.Revision != rollout.Good && m.Current() {
				m.Edit().Instance.Revision = revision // an earlier try of the same thing
			}
		}
		d.Emit(spotdv1.EventType_EVENT_TYPE_ROLLOUT_STARTED, "rolling out revision %d", revision)
	}
	canSee := d.HasRead() && d.Progress.ChecksFailure == nil
	if cause := failureOfTrial(d); cause != nil && canSee && mayRollBack(d) {
		d.RollBack(&spotdv1.Condition{
			Reason:   spotdv1.Reason_REASON_ROLLED_BACK,
			Code:     cause.Code,
			Message:  fmt.Sprintf("revision %d was rolled back to %d: %s", revision, rollout.Good, cause.Message),
			Detail:   cause.Detail,
			Fix:      fmt.Sprintf("apply a corrected spec, or run \"spotcli rollout retry %[1]s\" or \"spotcli rollout undo %[1]s\"", d.Name()),
			Blocking: true,
			Since:    d.Stamp(),
		})
	}
}

// RollbackWithheld reports whether the revision on trial has failed, and stays only for want of consent.
func RollbackWithheld(d *record.Draft) bool {
	return d.OnTrial() && !mayRollBack(d) && failureOfTrial(d) != nil
}

// mayRollBack reports whether the user has agreed to what a rollback would do to disks that were meant to last.
func mayRollBack(d *record.Draft) bool {
	return !d.Active.KeepsDisks() || d.Desired.DiskConsent.GetTrialRevision() == d.Active.Revision ||
		!slices.ContainsFunc(d.Members, func(m *record.Member) bool { return !m.Gone() && ofActiveRevision(d, m) })
}

// failureOfTrial returns why the revision on trial has failed, or nil. A shortage or a quota only holds it.
func failureOfTrial(d *record.Draft) *spotdv1.Condition {
	if b := d.Progress.Breaker; b.GetTrips() > 0 && b.Failure != nil {
		return record.Refusal(b.Failure)
	}
	if late := LateMembers(d, func(m *record.Member) bool { return ofActiveRevision(d, m) && !mayHaveLostSignal(d, m) }); late != nil {
		return late
	}
	for _, refusal := range Refusals(d) {
		if overdue(d, record.LastOf(refusal.Since, d.Latest().CreateTime)) {
			return record.Refusal(refusal)
		}
	}
	return nil
}

// mayHaveLostSignal reports whether an instance waits for a signal that it may have been given before a restore.
func mayHaveLostSignal(d *record.Draft, m *record.Member) bool {
	return m.AwaitedHook() == spotdv1.Hook_HOOK_READY && m.Checks != record.ChecksImpaired && d.BeforeRestore(m.Instance.LaunchTime.AsTime())
}

// Refusals returns what EC2 holds against the active revision.
func Refusals(d *record.Draft) []*statepb.Failure {
	failures := append(d.FailedCalls(statepb.Operation_OPERATION_CREATE, statepb.Operation_OPERATION_CREATE_TEMPLATE, statepb.Operation_OPERATION_SET_POOLS),
		d.Progress.Rollout.Refusal)
	for _, g := range d.Groups {
		if g.Trouble != nil && g.Current() && (!g.IsFleet() || d.Active.Allowed.Equals(record.PoolsOf(g.Config))) {
			failures = append(failures, g.Trouble)
		}
	}
	return lists.Filter(failures, record.IsRefusal)
}

// overdue reports whether the deadline has passed for something that began then. Time spent paused does not count.
func overdue(d *record.Draft, since *timestamppb.Timestamp) bool {
	return d.Passed(record.LastOf(since, d.Desired.ResumeTime), d.Deadline())
}

// isLate reports whether an instance has missed the deadline. Where it needs spotd
// in order to get ready, time that spotd was away does not count.
func isLate(d *record.Draft, m *record.Member) bool {
	if !m.Live() || m.Readiness != record.Unready || m.Presence == record.Missing || m.Draining() || !overdue(d, m.StartTime) ||
		m.Asleep || record.StorageOf(d).Queued(m) {
		return false
	}
	needsSpotd := m.Checks == record.ChecksPassed || len(m.Group.TargetGroups()) > 0 || !d.Active.AwaitsChecks()
	return m.Checks == record.ChecksImpaired || !needsSpotd || overdue(d, d.Progress.Rollout.ReturnTime)
}

// LateMembers returns a condition if any of some instances have missed the deadline.
func LateMembers(d *record.Draft, among func(*record.Member) bool) *spotdv1.Condition {
	late := lists.Filter(d.Members, func(m *record.Member) bool { return isLate(d, m) && among(m) })
	if len(late) == 0 {
		return nil
	}
	first := late[0]
	what, fix := "passed status checks", "look at the console output; the image or the user data may be at fault"
	switch {
	case !first.Running():
		what = "started"
	case first.Checks == record.ChecksImpaired || d.Active.AwaitsChecks() && first.Checks != record.ChecksPassed:
	case record.StorageOf(d).Lacks(first):
		what, fix = "been given its persistent volumes", "see the other conditions"
	case first.AwaitedHook() == spotdv1.Hook_HOOK_READY:
		what, fix = "been confirmed ready", ReadyHookFix(d)
	case d.Active.AwaitsChecks() && first.Registration == record.Registered:
		what, fix = "passed target health checks", "look at its target health; its zone must be enabled on the load balancer"
	default:
		what, fix = "been given after-launch settings", "see the other conditions"
	}
	return &spotdv1.Condition{
		Reason:   spotdv1.Reason_REASON_NOT_READY,
		Message:  fmt.Sprintf("%s from %s had not %s within %v", record.Several(first.ID(), len(late)), first.Instance.Image, what, d.Deadline()),
		Fix:      fix,
		Blocking: true,
		Since:    timestamppb.New(first.StartTime.AsTime().Add(d.Deadline())),
	}
}

// ReadyHookFix tells a user how to confirm that instances are ready.
func ReadyHookFix(d *record.Draft) string {
	return fmt.Sprintf("run \"spotcli hook %s --on ready -- COMMAND\", unless it runs already", d.Name())
}

// FinishRollout makes the active revision the good one once nothing else runs
// and all of it is ready. With no instance at all, it stays unproven.
func (g Goal) FinishRollout() {
	d := g.d
	booting := func(m *record.Member) bool {
		return m.Live() && m.Readiness != record.Ready && !m.Draining() && ofActiveRevision(d, m)
	}
	if d.Progress.Rollout.Good == d.Active.Revision || d.Deleting() ||
		!slices.ContainsFunc(d.Members, proves) || slices.ContainsFunc(d.Members, booting) || g.Replacing() {
		return
	}
	if d.OnTrial() {
		d.Emit(spotdv1.EventType_EVENT_TYPE_ROLLOUT_FINISHED, "revision %d is rolled out", d.Active.Revision)
	}
	d.Progress.Rollout.Good = d.Active.Revision
	for _, m := range d.Members {
		if !m.Gone() && !ofActiveRevision(d, m) && g.Unwanted(m) == 0 {
			m.Edit().Instance.Revision = d.Active.Revision // the change did not concern its pool
		}
	}
}
