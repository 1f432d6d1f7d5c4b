package safety

import (
	"fmt"
	"strings"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// Events say why an instance ends, and do not repeat themselves.

// wordsOf returns an event's message without the id of its instance.
func wordsOf(event *spotdv1.Event) string {
	return strings.ReplaceAll(event.Message, event.GetInstance().GetId(), "")
}

// retireForEachReason takes a request from its creation to its deletion, and
// returns why each of its instances was retired.
func retireForEachReason(s *scenario.Scenario, kind scenario.Kind) map[string]spotdv1.RetireReason {
	s.T.Helper()
	reasons := map[string]spotdv1.RetireReason{}
	note := func(reason spotdv1.RetireReason) {
		s.T.Helper()
		s.Pass(10 * time.Second)
		known := len(reasons)
		for _, i := range s.Terminated() {
			if reasons[i.ID] == 0 {
				reasons[i.ID] = reason
			}
		}
		if len(reasons) == known {
			s.T.Fatalf("no instance was ended for %v", reason)
		}
	}
	spec := func(more ...string) []string {
		return append([]string{kind.Lines(), "drain: {timeout: 10s}", "rollout: {deadline: 1m}", "fallback: {after: 20s, max_capacity: 2}"}, more...)
	}
	s.Reach(spec(capacity(3))...)
	s.Reach(spec(capacity(2))...)
	note(spotdv1.RetireReason_RETIRE_REASON_SCALE_IN)

	s.Reach(spec(scenario.Image(newImage))...)
	note(spotdv1.RetireReason_RETIRE_REASON_OUTDATED)

	startShortage(s)
	s.Reclaim(s.Live()...)
	s.Await("on-demand to cover", func(status *spotdv1.Status) bool { return status.FallbackCapacity == 2 && status.ReadyCapacity == 2 })
	endShortage(s)
	s.Await("on-demand to go", func(status *spotdv1.Status) bool { return status.OnDemandCapacity == 0 })
	note(spotdv1.RetireReason_RETIRE_REASON_FALLBACK_OVER)

	s.Apply(spec(scenario.Image(ec2sim.UnhealthyImage))...)
	s.AwaitRollback()
	s.Pass(time.Minute)
	note(spotdv1.RetireReason_RETIRE_REASON_ROLLED_BACK)

	s.Delete()
	note(spotdv1.RetireReason_RETIRE_REASON_DELETED)
	return reasons
}

func TestAnEventThatRetiresOrEndsAnInstanceSaysWhy(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		reasons := retireForEachReason(s, kind)
		for _, eventType := range []spotdv1.EventType{spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAINING, spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED} {
			meanings := map[string]spotdv1.RetireReason{}
			for id, reason := range reasons {
				words := wordsOf(lastEvent(s, eventType, id))
				if other, said := meanings[words]; said && other != reason {
					s.T.Fatalf("%q is said for both %v and %v", words, reason, other)
				}
				meanings[words] = reason
			}
			for id, reason := range reasons {
				expect.Equal(s.T, fmt.Sprint("the reason in ", eventType), lastEvent(s, eventType, id).GetInstance().RetireReason, reason)
			}
		}
	})
}

func TestAStatusEventNeverRepeatsTheOneBefore(t *testing.T) {
	forKinds(t, scenario.AllKinds, func(s *scenario.Scenario, kind scenario.Kind) {
		for _, team := range []string{"a", "b"} {
			s.Reach(kind.Lines(), capacity(3), "tags: {team: "+team+"}")
			s.Restart()
		}
		retireForEachReason(s, kind)
		events := s.Events(spotdv1.EventType_EVENT_TYPE_STATUS)
		for n, event := range events[1:] {
			if event.Message == events[n].Message {
				s.T.Fatalf("events %d and %d both say %q", events[n].Sequence, event.Sequence, event.Message)
			}
		}
	})
}
