package service_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/state"
)

func pruningCI(requests ...*spotdv1.SpotRequest) *spotdv1.ApplyRequest {
	return &spotdv1.ApplyRequest{SpotRequests: requests, PruneSelector: "team=ci"}
}

func (d daemon) planOf(ctx context.Context, in *spotdv1.ApplyRequest) *spotdv1.PlanResponse {
	return expect.Must(d.Plan(ctx, &spotdv1.PlanRequest{SpotRequests: in.SpotRequests, PruneSelector: in.PruneSelector}))
}

// deleted lists the requests whose deletion has been stored.
func (d daemon) deleted() []string {
	return lists.Map(d.events("", spotdv1.EventType_EVENT_TYPE_DELETING), (*spotdv1.Event).GetName)
}

func TestPruningNeedsASelectorAndInput(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		web := []*spotdv1.SpotRequest{ofTeam("ci", fleet("web", 1))}
		d.apply(ofTeam("ci", fleet("old", 1)))
		for _, tc := range []struct {
			selector, field string
			requests        []*spotdv1.SpotRequest
		}{{" \t", "prune_selector", web}, {",", "prune_selector", web}, {"team=ci", "spot_requests", nil}} {
			refused(t, errOf(d.Plan(t.Context(), &spotdv1.PlanRequest{SpotRequests: tc.requests, PruneSelector: tc.selector})), "INVALID", tc.field)
			refused(t, errOf(d.Apply(t.Context(), &spotdv1.ApplyRequest{SpotRequests: tc.requests, PruneSelector: tc.selector})), "INVALID", tc.field)
		}
		expect.Equal(t, "deleted", d.deleted(), nil)
	})
}

func TestAnEtagBindsThePrunedRequests(t *testing.T) {
	for name, tc := range map[string]struct {
		meanwhile func(daemon)
		blame     string
	}{
		"one comes to match": {func(d daemon) { d.apply(ofTeam("ci", fleet("other", 1))) }, "are now old, other"},
		"one stops matching": {func(d daemon) { d.apply(ofTeam("data", fleet("old", 1))) }, "now there are none"},
		"one is changed":     {func(d daemon) { d.apply(ofTeam("ci", fleet("old", 1, stops))) }, "old has changed"},
		"one is held": {func(d daemon) {
			expect.Must(d.HoldTarget(d.t.Context(), &spotdv1.HoldTargetRequest{Name: "old", Capacity: new(int32(50)), Duration: durationpb.New(time.Hour)}))
		}, "a hold"},
		"one is made again": {func(d daemon) {
			expect.Equal(d.t, "delete", d.delete(&deletion{Name: "old"}), nil)
			d.AwaitGone("old")
			d.apply(ofTeam("ci", fleet("old", 1)))
		}, "are now old"},
		"another team's is changed": {func(d daemon) { d.apply(ofTeam("data", fleet("other", 2))) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, options{}, func(t *testing.T, d daemon) {
				d.ready(ofTeam("ci", fleet("old", 1)), ofTeam("data", fleet("other", 1)))
				in := pruningCI(ofTeam("ci", fleet("web", 1)))
				in.PlanEtag = d.planOf(t.Context(), in).Etag
				tc.meanwhile(d)
				err := errOf(d.Apply(t.Context(), in))
				if tc.blame == "" {
					expect.Equal(t, "apply", err, nil)
					return
				}
				refused(t, err, "STALE_ETAG")
				mentions(t, err, tc.blame)
				expect.Equal(t, "web is stored or old is deleted", d.Store.Get("web") != nil || d.get("old").DeleteTime != nil, false)
			})
		})
	}
}

func TestPruningGoesByTheLabelsAtItsCommit(t *testing.T) {
	sim := ec2sim.New(ec2sim.Options{})
	between := &interposer{RoundTripper: sim.Client().Transport}
	d := start(t, options{Sim: sim, AWS: &http.Client{Transport: between}})
	web := ofTeam("ci", fleet("web", 1))
	d.ready(web, ofTeam("ci", fleet("leaves", 1, stops)), ofTeam("data", fleet("joins", 1)))
	d.Options.NoEngine = true
	d.Restart()
	// The apply reads EC2 for a request with lasting disks once it has chosen what to prune.
	between.next.Store(new(func() {
		for _, r := range []*spotdv1.SpotRequest{ofTeam("data", fleet("leaves", 1)), ofTeam("ci", fleet("joins", 1))} {
			expect.Equal(t, "relabel", errOf(d.update(updateOf(r, "labels"))), nil)
		}
	}))
	expect.Must(d.Apply(t.Context(), pruningCI(web)))
	expect.Equal(t, "deleted", d.deleted(), []string{"joins"})
}

func TestARepeatedPruneDeletesNothingMore(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(ofTeam("ci", fleet("old", 1)))
		in := pruningCI(ofTeam("ci", fleet("web", 1)))
		in.RequestId, in.PlanEtag = "once", d.planOf(t.Context(), in).Etag
		first := expect.Must(d.Apply(t.Context(), in)).Results[1]
		d.AwaitGone("old")
		d.ready(ofTeam("ci", fleet("old", 1)))

		again := expect.Must(d.Apply(t.Context(), in)).Results[1]
		expect.Equal(t, "plan", again.Plan, first.Plan)
		expect.Equal(t, "uid", again.SpotRequest.Uid, first.SpotRequest.Uid)
		expect.Equal(t, "is deleted", again.SpotRequest.DeleteTime != nil, true)
		expect.Equal(t, "deleted", d.deleted(), []string{"old"})
	})
}

func TestPruningLeavesOtherDeletionsAsTheyAre(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		web := ofTeam("ci", fleet("web", 1))
		d.ready(web, ofTeam("ci", fleet("kept", 2)), ofTeam("ci", fleet("released", 4)))
		d.Options.NoEngine = true
		d.Restart()
		expect.Equal(t, "keep", d.delete(&deletion{Name: "kept", KeepInstances: true}), nil)
		expect.Equal(t, "release", d.release("released"), nil)
		expect.Equal(t, "results", len(expect.Must(d.Apply(t.Context(), pruningCI(web))).Results), 1)

		d.Options.NoEngine = false
		d.Restart()
		d.AwaitGone("kept")
		d.AwaitGone("released")
		expect.Equal(t, "instances", d.liveInstances(), 7)
	})
}

func TestPrunedRequestsMakeRoomUnderTheCeiling(t *testing.T) {
	run(t, options{NoEngine: true, Ceilings: admission.Ceilings{Total: 10}}, func(t *testing.T, d daemon) {
		d.apply(ofTeam("ci", fleet("old", 8)))
		refused(t, errOf(d.Apply(t.Context(), pruningCI(ofTeam("ci", fleet("web", 11))))), "LIMIT")
		expect.Equal(t, "deleted", d.deleted(), nil)
		in := pruningCI(ofTeam("ci", fleet("web", 10)))
		d.planOf(t.Context(), in)
		expect.Must(d.Apply(t.Context(), in))
		refused(t, d.tryApply(fleet("more", 1)), "LIMIT")
	})
}

func TestPruningKeepsToTheCallersScope(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(ofTeam("ci", fleet("ours", 1)), ofTeam("data", fleet("theirs", 1)))
		ctx := d.as(grant(access.Admin, "team=ci"), access.Grant{Role: access.Viewer})
		in := &spotdv1.ApplyRequest{SpotRequests: []*spotdv1.SpotRequest{ofTeam("ci", fleet("web", 1))}, PruneSelector: "team"}
		expect.Equal(t, "plans", lists.Map(d.planOf(ctx, in).Plans, (*spotdv1.Plan).GetName), []string{"web", "ours"})
		expect.Must(d.Apply(ctx, in))
		expect.Equal(t, "deleted", d.deleted(), []string{"ours"})
	})
}

func TestPruningHasALimit(t *testing.T) {
	d := start(t, options{NoEngine: true})
	requests := make([]*spotdv1.SpotRequest, admission.MaxPruned)
	for i := range requests {
		requests[i] = ofTeam("ci", fleet(fmt.Sprint("old-", i), 1))
	}
	web := ofTeam("ci", fleet("web", 1))
	d.apply(requests...)
	d.apply(web)
	refused(t, errOf(d.Apply(t.Context(), pruningCI(ofTeam("ci", fleet("new", 1))))), "LIMIT")
	expect.Equal(t, "results", len(expect.Must(d.Apply(t.Context(), pruningCI(web))).Results), 1+admission.MaxPruned)
}

func TestAPlanToPruneCountsWhatARolloutWouldEndAnyway(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(ofTeam("ci", fleet("old", 2)))
		d.apply(ofTeam("ci", fleet("old", 2, withImage(image2), func(s *spotdv1.Spec) {
			s.Rollout = &spotdv1.Rollout{Ready: spotdv1.Readiness_READINESS_SIGNAL}
		})))
		d.Await("old", func(r *state.Record) bool { return len(r.Instances()) == 3 })
		impact := d.planOf(t.Context(), pruningCI(ofTeam("ci", fleet("web", 1)))).Plans[1].Impact
		expect.Equal(t, "instances that end", int(impact.RemovedInstances), d.liveInstances())
	})
}
