package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// toFormat2 turns the flags and times of format 1 into lifecycles. Fields that
// both formats have keep their numbers, so they decode as they are.
func toFormat2(key string, value []byte) ([]byte, error) {
	switch {
	case strings.HasPrefix(key, membersDir+"/"):
		return convert(key, value, &statepb.Format1_Member{}, &statepb.Member{}, memberToFormat2)
	case strings.HasSuffix(key, "/"+progressLeaf):
		return convert(key, value, &statepb.Format1_Progress{}, &statepb.Progress{}, progressToFormat2)
	}
	return convert(key, value, &statepb.Desired{}, &statepb.Desired{}, func(_, d *statepb.Desired) { desiredToFormat2(d) })
}

func convert[Old, New proto.Message](key string, value []byte, old Old, next New, fill func(Old, New)) ([]byte, error) {
	options := proto.UnmarshalOptions{DiscardUnknown: true}
	if err := cmp.Or(options.Unmarshal(value, old), options.Unmarshal(value, next)); err != nil {
		return nil, damaged("%q does not decode: %v", key, err)
	}
	fill(old, next)
	return proto.Marshal(next)
}

func desiredToFormat2(d *statepb.Desired) {
	if d.RestoreTime != nil {
		d.RestoreGeneration = d.Request.GetGeneration()
	}
	// Format 1 accepted no rollout or delete of lasting disks without consent.
	if !slices.ContainsFunc(d.Revisions, func(v *statepb.Revision) bool { return spec.KeepsDisks(v.Spec) }) {
		return
	}
	if d.Deletion != statepb.Deletion_DELETION_UNSPECIFIED {
		d.DiskConsent = &statepb.DiskConsent{All: true}
	} else if latest := d.Revisions[len(d.Revisions)-1].Number; latest > 1 {
		d.DiskConsent = &statepb.DiskConsent{Revision: latest, TrialRevision: latest, EarlierRevisions: true}
	}
}

func progressToFormat2(old *statepb.Format1_Progress, p *statepb.Progress) {
	if sent := p.Status.GetObservedGeneration(); old.Outside != nil {
		p.Target = &statepb.Target{SentGeneration: sent, Value: old.Outside.Targets, Source: record.FromOutside, Time: old.Outside.Time}
	} else if sent != 0 {
		p.Target = &statepb.Target{SentGeneration: sent}
	}
	if p.Target != nil {
		p.Target.Lowered = true // format 1 trimmed down to the last light instance, and may have been about to
	}
	if old.LaunchedCapacity > 0 {
		p.OneTime = &statepb.OneTime{LaunchedCapacity: old.LaunchedCapacity}
	}
	if p.Rollout != nil {
		p.Rollout.Refusal = failureOf(old.Rollout.GetRefusal())
	}
	if p.Breaker != nil {
		p.Breaker.Failure = failureOf(old.Breaker.GetCondition())
	}
	for _, s := range old.Setbacks {
		p.Retries = append(p.Retries, &statepb.Retry{Operation: s.Operation, Subject: s.Subject, Failure: failureOf(s.Condition), Attempts: s.Attempts, RetryTime: s.RetryTime})
	}
	for i, g := range p.Groups {
		groupToFormat2(old.Groups[i], g)
	}
}

func groupToFormat2(old *statepb.Format1_Group, g *statepb.Group) {
	g.Trouble, g.OnDemandTrimTime = failureOf(old.Trouble), g.TrimTime
	switch {
	case old.Closed:
		g.Phase = record.GroupClosed
	case g.EndTime != nil && !old.Purged:
		g.Phase = record.GroupEnded
	case old.Cancellation == statepb.Format1_CANCELLATION_ACKNOWLEDGED:
		g.Phase = record.GroupCancelled
	case old.Cancellation == statepb.Format1_CANCELLATION_DECIDED:
		g.Phase = record.GroupCancelling // with no call in flight, it is found to be unanswered
	case old.Purged:
		g.Phase = record.GroupMissing
	case old.Seen:
		g.Phase = record.GroupOpen
	}
	switch {
	case g.EndTime == nil:
	case old.Cancellation != statepb.Format1_CANCELLATION_UNSPECIFIED:
		g.EndReason = record.EndedByCancel
	case old.Failed:
		g.EndReason = record.EndedByFailure
	case g.EndGeneration != 0:
		g.EndReason = record.EndedByOthers
	default:
		g.EndReason = record.EndedByFinish
	}
}

var classOfReason = map[spotdv1.Reason]statepb.ErrorClass{
	spotdv1.Reason_REASON_NO_CAPACITY:   statepb.ErrorClass_ERROR_CLASS_NO_CAPACITY,
	spotdv1.Reason_REASON_PRICE_TOO_LOW: statepb.ErrorClass_ERROR_CLASS_PRICE_TOO_LOW,
	spotdv1.Reason_REASON_QUOTA:         statepb.ErrorClass_ERROR_CLASS_QUOTA,
	spotdv1.Reason_REASON_BAD_ROLE:      statepb.ErrorClass_ERROR_CLASS_BAD_ROLE,
	spotdv1.Reason_REASON_PERMISSION:    statepb.ErrorClass_ERROR_CLASS_PERMISSION,
	spotdv1.Reason_REASON_CREDENTIALS:   statepb.ErrorClass_ERROR_CLASS_CREDENTIALS,
	spotdv1.Reason_REASON_REFUSED:       statepb.ErrorClass_ERROR_CLASS_REFUSED,
	spotdv1.Reason_REASON_UNREACHABLE:   statepb.ErrorClass_ERROR_CLASS_UNAVAILABLE,
}

func failureOf(c *spotdv1.Condition) *statepb.Failure {
	if c == nil {
		return nil
	}
	return &statepb.Failure{Class: classOfReason[c.Reason], Code: c.Code, Message: c.Detail, Since: c.Since}
}

func memberToFormat2(old *statepb.Format1_Member, m *statepb.Member) {
	i := m.GetInstance()
	m.JoinTime = m.StartTime
	switch {
	case old.Vanished:
		m.Presence = record.Vanished
	case old.Missing:
		m.Presence = record.Missing
	case m.Confirmation != nil:
		m.Presence = record.Regressed
	}
	if old.Checked { // by a client or by status checks, which are read again
		m.Commands = &statepb.Commands{ReadyTime: m.StartTime}
	}
	if old.Registered {
		m.Registration = record.Registered
	}
	if m.ReadyTime != nil {
		m.Readiness, m.WasReady = record.Ready, true
	}
	if old.AtRisk {
		m.Threat = record.AtRisk
	}

	switch i.GetDrainCause() {
	case spotdv1.DrainCause_DRAIN_CAUSE_UNSPECIFIED:
		return
	case spotdv1.DrainCause_DRAIN_CAUSE_INTERRUPTION:
		m.Threat, m.ReclaimTime = record.Warned, timestamppb.New(m.DrainTime.AsTime().Add(2*time.Minute))
	case spotdv1.DrainCause_DRAIN_CAUSE_RETIRED:
		m.Retirement = record.Retiring
	}
	if old.Deregistered {
		m.Registration, m.DeregisterTime = record.TargetsDraining, m.DrainTime
	}
	switch {
	case old.DrainConfirmed:
		m.Hook = record.HookConfirmed
	case i.Awaiting == spotdv1.Hook_HOOK_DRAIN:
		m.Hook = record.HookAwaited
	case i.DrainDeadline != nil:
		m.Hook = record.HookTimedOut
	}
	if old.Ending && m.TerminateTime != nil {
		m.Retirement = record.Terminated
	} else if old.Ending {
		m.Retirement = record.Terminating // with no call in flight, it is found to be unanswered
	}
}
