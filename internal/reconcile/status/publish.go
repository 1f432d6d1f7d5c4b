package status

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
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
)

// Publish stores a status in a record's own Progress, and returns the event that
// tells of it, or nil if it is the same as before. The last status serves only
// to carry over how long the phase and the conditions have lasted.
func Publish(r *record.Record, next *spotdv1.Status, now time.Time) *spotdv1.Event {
	last := r.Progress.Status
	if next.PhaseTime = last.GetPhaseTime(); next.Phase != last.GetPhase() {
		next.PhaseTime = timestamppb.New(now)
	}
	for _, c := range next.Conditions {
		same := lists.Find(last.GetConditions(), func(old *spotdv1.Condition) bool { return old.Reason == c.Reason })
		c.Since = cmp.Or(c.Since, same.GetSince(), timestamppb.New(now))
	}
	if proto.Equal(next, last) {
		return nil
	}
	message := summary(next)
	if r.Progress.Status = next; last != nil && message == summary(last) {
		message += " (" + news(last, next) + ")"
	}
	event := r.NewEvent(spotdv1.EventType_EVENT_TYPE_STATUS, message)
	event.Subject = &spotdv1.Event_Status{Status: next}
	return event
}

// Fault returns the status of a request on which spotd itself has failed: the last counts, and the cause.
func Fault(r *record.Record, cause string) *spotdv1.Status {
	s := &spotdv1.Status{}
	proto.Merge(s, r.Progress.Status)
	s.Phase, s.ObservedGeneration = spotdv1.Status_Holding, r.Desired.Request.Generation
	s.Conditions = []*spotdv1.Condition{{
		Reason:   spotdv1.Reason_REASON_INTERNAL,
		Message:  "spotd failed on this request by a fault of its own, so it changes nothing for it and these figures may be out of date",
		Detail:   cause,
		Fix:      "report this with the daemon's log; EC2 keeps capacity up meanwhile",
		Blocking: true,
	}}
	return s
}

func summary(s *spotdv1.Status) string {
	text := fmt.Sprintf("%v: %s of %d ready", s.Phase, number(s.ReadyCapacity), s.TargetCapacity)
	if job := s.Job; job != nil {
		text += fmt.Sprintf(", %d completed", job.Completed)
	}
	if s.StoppedCapacity > 0 {
		text += fmt.Sprintf(", %s stopped", number(s.StoppedCapacity))
	}
	if starting := s.RunningCapacity - s.ReadyCapacity - s.DrainingCapacity; number(starting) != "0" {
		text += fmt.Sprintf(", %s starting", number(starting))
	}
	if outdated := s.Rollout.GetOutdatedCapacity(); outdated > 0 {
		text += fmt.Sprintf(", %s outdated", number(outdated))
	}
	if len(s.Conditions) > 0 {
		text += "; " + s.Conditions[0].Message
	}
	return text
}

// news says what has changed between two statuses that have the same summary.
func news(last, next *spotdv1.Status) string {
	if next.ObservedGeneration != last.ObservedGeneration {
		return fmt.Sprintf("at generation %d", next.ObservedGeneration)
	}
	before, after := details(last), details(next)
	if added := without(after, before); len(added) > 0 {
		return added[0]
	} else if gone := without(before, after); len(gone) > 0 {
		return "no longer: " + gone[0]
	}
	return "details changed"
}

func without(list, other []string) []string {
	other = lists.Distinct(append(other, ""))
	return slices.DeleteFunc(slices.Clone(list), func(text string) bool { _, found := slices.BinarySearch(other, text); return found })
}

// details puts into words what a summary leaves out.
func details(s *spotdv1.Status) []string {
	list := []string{fmt.Sprintf("at revision %d", s.Revision)}
	for _, g := range s.Groups {
		list = append(list, strings.TrimSuffix(fmt.Sprintf("%s is %s with target %d: %s", g.Id, cmp.Or(g.State, "accepted"), g.TargetCapacity, g.StatusCode), ": "))
	}
	for _, c := range s.Conditions {
		list = append(list, c.Message, c.Detail, "fix: "+c.Fix, fmt.Sprintf("%s, since %s", c.Message, c.Since.AsTime().Format(time.TimeOnly)))
		if c.Blocking {
			list = append(list, "held up: "+c.Message)
		}
		if c.WaitingHelps {
			list = append(list, "waiting helps: "+c.Message)
		}
	}
	if s.TargetReason != "" {
		list = append(list, "the target: "+s.TargetReason)
	}
	for _, h := range s.Hedges {
		list = append(list, fmt.Sprintf("hedging with %s: %s", number(h.Capacity), h.Message))
	}
	if job := s.Job; job != nil {
		list = append(list, fmt.Sprintf("%d interrupted", job.Interrupted))
	}
	for _, v := range s.Volumes {
		list = append(list, v.Id+" is on "+cmp.Or(v.Instance, "no instance"), fmt.Sprintf("%s has %d GiB", v.Id, v.SizeGib))
	}
	if s.Outlook != nil {
		list = append(list, fmt.Sprintf("instances take %d s to get ready", s.Outlook.BootSeconds))
	}
	if s.Rollout != nil {
		list = append(list, number(s.Rollout.UpdatedCapacity)+" up to date")
	}
	list = append(list, number(s.DrainingCapacity)+" draining", number(s.OnDemandCapacity)+" on-demand", anHour(s.HourlyCost))
	for _, zone := range slices.Sorted(maps.Keys(s.Zones)) {
		list = append(list, fmt.Sprintf("%d in %s", s.Zones[zone], zone))
	}
	return list
}
