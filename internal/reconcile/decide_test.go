package reconcile_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// declared returns the history of a request for three instances, before its first decision.
func declared(t *testing.T, kind spotdv1.Kind) *history {
	h := newHistory(t, 0)
	h.crashy, h.stale, h.ec2.slowModifies = false, false, false
	s := &spotdv1.Spec{
		Kind: kind, Region: new("us-east-1"), Capacity: new(int32(3)), InstanceTypes: []string{"m5.large"},
		Rollout: &spotdv1.Rollout{Surge: new("1")},
		Subnets: []string{"subnet-0000000000000000a"}, Launch: &spotdv1.Launch{Image: new("ami-00000000000000001")},
	}
	h.declare(s)
	return h
}

func eachKind(t *testing.T, test func(*testing.T, *history)) {
	for _, kind := range []spotdv1.Kind{spotdv1.Kind_KIND_EC2_FLEET, spotdv1.Kind_KIND_SPOT_INSTANCE} {
		t.Run(kind.String(), func(t *testing.T) { test(t, declared(t, kind)) })
	}
}

func (h *history) decide(observed *cloud.Observation) reconcile.Decision {
	news := reconcile.News{ReadExpires: h.ec2.now.Add(time.Second)}
	news.Observed = observed
	return reconcile.Decide(h.env(), h.record, news)
}

func TestARequestAtRestCostsNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, h *history) {
		h.rest()
		if d := h.decide(h.ec2.observe()); d.Record != h.record || len(d.Events)+len(d.Actions) > 0 || d.Changing || !d.Wake.IsZero() {
			t.Errorf("the decision is %+v", d)
		}
	})
}

func TestAnIntentIsInTheRecordThatItsActionComesWith(t *testing.T) {
	eachKind(t, func(t *testing.T, h *history) {
		d := h.decide(nil)
		if len(d.Actions) != 1 || len(d.Record.Progress.Intents) != 1 {
			t.Fatalf("%d actions come with %d intents", len(d.Actions), len(d.Record.Progress.Intents))
		}
		cloud.Perform(t.Context(), h.ec2, d.Actions[0], cloud.Permit{})
		if _, made := h.ec2.made[d.Record.Progress.Intents[0].Token]; !made {
			t.Error("the call had another token than the one that was stored")
		}
	})
}

func TestEmptyRepliesLaunchAndEndNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, h *history) {
		h.rest()
		for range 100 {
			h.ec2.tick(time.Minute)
			d := h.decide(&cloud.Observation{At: h.ec2.now})
			if h.record = d.Record; len(d.Actions) > 0 {
				t.Fatalf("it takes the actions %v", d.Actions)
			}
		}
		if status := h.record.Progress.Status; status.ReadyCapacity != 0 || status.Conditions[0].Reason != spotdv1.Reason_REASON_CANCELLED {
			t.Errorf("status is %v", status)
		}
	})
}

func TestAStaleReadDoesNotBringAnInstanceBack(t *testing.T) {
	eachKind(t, func(t *testing.T, h *history) {
		h.rest()
		stale := h.ec2.observe()
		h.ec2.reclaim(h.ec2.instances[0])
		h.rest()
		stale.At = h.ec2.now
		h.record = h.decide(stale).Record
		if slices.ContainsFunc(h.record.Instances(), func(i *spotdv1.Instance) bool { return i.Id == h.ec2.instances[0].ID }) {
			t.Error("the ended instance is listed again")
		}
	})
}

// Records are shared with readers and compared by pointer, so a change in place would be a race and never be stored.
func TestDecideLeavesItsInputAlone(t *testing.T) {
	for seed := range uint64(30) {
		h := newHistory(t, seed)
		h.create()
		for range 30 {
			oneOf(h, h.edit, h.interrupt, func() {}, func() {}, func() {})()
			given := h.record
			copied := record.Record{Desired: proto.CloneOf(given.Desired), Progress: proto.CloneOf(given.Progress)}
			for _, m := range given.Members {
				copied.Members = append(copied.Members, proto.CloneOf(m))
			}
			h.pass()
			if !proto.Equal(given.Desired, copied.Desired) || !proto.Equal(given.Progress, copied.Progress) ||
				!slices.EqualFunc(given.Members, copied.Members, func(a, b *statepb.Member) bool { return proto.Equal(a, b) }) {
				h.failf("the record was changed in place")
			}
		}
	}
}

func TestAScaleBeforeTheFirstDecisionAfterARestoreStands(t *testing.T) {
	for _, capacity := range []int32{1, 3} { // The backup has 3.
		eachKind(t, func(t *testing.T, h *history) {
			scale := func(capacity int32) {
				s := proto.CloneOf(h.spec)
				s.Capacity = &capacity
				h.change(s, true, false)
			}
			h.rest()
			backup := h.record
			scale(5)
			h.rest()

			h.record = record.Restore(backup, h.ec2.now)
			scale(capacity)
			h.togglePause()
			if status := h.decide(h.ec2.observe()).Record.Progress.Status; status.TargetCapacity != capacity {
				t.Errorf("the status is %v, want a target of %d", status, capacity)
			}
		})
	}
}
