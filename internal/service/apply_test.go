package service_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/state"
)

func TestCreate(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		in := &spotdv1.CreateSpotRequestRequest{SpotRequest: fleet("web", 0, func(s *spotdv1.Spec) { s.Capacity = nil })}
		in.SpotRequest.Generation, in.SpotRequest.Paused = 7, true
		r := expect.Must(d.CreateSpotRequest(t.Context(), in))
		expect.Equal(t, "defaults, and no output-only input", fmt.Sprint(r.Spec.GetRegion(), r.Spec.GetCapacity(), r.Generation, r.Paused), "us-east-11 1 false")
		expect.Equal(t, "undecided status", r.Status, &spotdv1.Status{Phase: spotdv1.Status_Progressing})
		expect.Equal(t, "stored", d.get("web"), r)
		expect.Equal(t, "actor", d.events("web", spotdv1.EventType_EVENT_TYPE_CREATED)[0].Actor, "test-admin")

		refused(t, errOf(d.CreateSpotRequest(t.Context(), in)), "EXISTS")
		refused(t, errOf(d.CreateSpotRequest(t.Context(), &spotdv1.CreateSpotRequestRequest{})), "INVALID", "spot_request")
		in.SpotRequest = &spotdv1.SpotRequest{Name: "no spec"}
		refused(t, errOf(d.CreateSpotRequest(t.Context(), in)), "INVALID", "spot_request.name", "spot_request.spec")
	})
}

func TestApplyListsEveryFaultAndStoresNothing(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		requests := []*spotdv1.SpotRequest{
			fleet("good", 1), fleet("negative", -1), fleet("missing", 1, withImage("ami-00000000000000bad")), fleet("good", 2),
			fleet("nowhere", 1, func(s *spotdv1.Spec) { s.Region = new("the moon") }),
		}
		want := []string{"spot_requests[1].spec.capacity", "spot_requests[2].spec.launch.image", "spot_requests[3].name", "spot_requests[4].spec.region"}
		refused(t, d.tryApply(requests...), "INVALID", want...)
		refused(t, errOf(d.Plan(t.Context(), &spotdv1.PlanRequest{SpotRequests: requests})), "INVALID", want...)
		records, cursor := d.Store.Snapshot()
		expect.Equal(t, "records and events", len(records)+int(cursor.Sequence()), 0)
	})
}

func TestSecondApplyWritesNothing(t *testing.T) {
	var commits atomic.Int32
	run(t, options{NoEngine: true, State: state.Options{BeforeCommit: func() error { commits.Add(1); return nil }}}, func(t *testing.T, d daemon) {
		west := fleet("west", 2, func(s *spotdv1.Spec) { s.Region = new("us-west-2") })
		d.apply(fleet("east", 3), west)
		expect.Equal(t, "commits", commits.Load(), 1)

		west.Spec.Region, west.Spec.Capacity = nil, nil
		results := expect.Must(d.Apply(t.Context(), &spotdv1.ApplyRequest{SpotRequests: []*spotdv1.SpotRequest{d.get("east"), west}, RequestId: "again"})).Results
		for _, result := range results {
			expect.Equal(t, "action", result.Plan.Action, spotdv1.Action_ACTION_NONE)
			expect.Equal(t, "generation", result.SpotRequest.Generation, 1)
		}
		expect.Equal(t, "commits", commits.Load(), 1)
	})
}

func TestPlanSaysWhatApplyDoes(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(fleet("web", 4, withUserData("old secret")))
		next := fleet("web", 6, withImage(image2), withUserData("new secret"))
		before := d.Store.Get("web")
		planned := d.plan(next, fleet("new", 1))
		expect.Equal(t, "generation after a plan", d.get("web").Generation, before.Desired.Request.Generation)
		plan := planned.Plans[0]
		expect.Equal(t, "paths", lists.Map(plan.Changes, (*spotdv1.Change).GetPath), []string{"capacity", "launch.image", "launch.user_data"})
		expect.Equal(t, "replaced and added", fmt.Sprint(plan.Impact.ReplacedInstances, plan.Impact.AddedCapacity), "4 2")
		expect.Equal(t, "costs more", plan.Impact.GetHourlySpotCostAfter() > plan.Impact.HourlySpotCostBefore, true)
		expect.Equal(t, "user data in the plan", strings.Contains(planned.String(), "secret"), false)

		for i, result := range expect.Must(d.Apply(t.Context(), &spotdv1.ApplyRequest{SpotRequests: []*spotdv1.SpotRequest{next, fleet("new", 1)}, PlanEtag: planned.Etag})).Results {
			if want := planned.Plans[i]; want.Action == spotdv1.Action_ACTION_CREATE { // for which Apply reads no prices
				want.Impact.HourlySpotCostAfter, want.Impact.HourlyCostAfter = nil, nil
			}
			expect.Equal(t, "applied plan", result.Plan, planned.Plans[i])
		}
		d.AwaitPhase("web", spotdv1.Status_Ready)
		expect.Equal(t, "instances", len(d.instances("web")), 6)
	})
}

func manyFleets(n int, capacity int32) (requests []*spotdv1.SpotRequest) {
	for i := range n {
		requests = append(requests, fleet(fmt.Sprintf("f%04d", i), capacity))
	}
	return requests
}

func TestPlanOfManyFleetsTakesFewCalls(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		requests := manyFleets(100, 1)
		d.ready(requests...)
		d.Options.NoEngine = true
		d.Restart()
		calls := d.calls(func() {
			for _, plan := range d.plan(requests...).Plans {
				expect.Equal(t, "action", plan.Action, spotdv1.Action_ACTION_NONE)
				expect.Equal(t, "drift", plan.Drift, nil)
			}
		})
		if len(calls) == 0 || len(calls) >= 10 {
			t.Errorf("the plan made %d calls, want 1 to 9", len(calls))
		}
	})
}

func TestWhileAWSIsDown(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(fleet("web", 1), fleet("box", 1, stops))
		d.Sim.AddFault(ec2sim.Fault{Code: "Unavailable"})
		err := errOf(d.Plan(t.Context(), &spotdv1.PlanRequest{SpotRequests: []*spotdv1.SpotRequest{fleet("web", 1)}}))
		refused(t, err, "AWS")
		mentions(t, err, "us-east-1", "Unavailable")
		refused(t, d.tryApply(fleet("web", 1, withImage(image2))), "AWS")
		refused(t, d.tryApply(fleet("box", 0, stops)), "DISKS_AT_RISK")
		d.apply(fleet("web", 2), fleet("box", 2, stops))
	})
}

func TestApplyRevivesACancelledRequest(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(fleet("web", 1))
		d.ec2("Action=DeleteFleets&TerminateInstances=true&FleetId.1=" + d.get("web").Status.Groups[0].Id)
		for _, want := range []spotdv1.Action{spotdv1.Action_ACTION_NONE, spotdv1.Action_ACTION_UPDATE} {
			plan := d.plan(fleet("web", 1)).Plans[0]
			expect.Equal(t, "planned", plan.Action, want)
			expect.Equal(t, "drift", lists.Map(plan.Drift, (*spotdv1.Condition).GetReason), []spotdv1.Reason{spotdv1.Reason_REASON_CANCELLED})
			expect.Equal(t, "applied", d.apply(fleet("web", 1))[0].Plan.Action, want)
			if want == spotdv1.Action_ACTION_NONE {
				d.awaitCondition("web", spotdv1.Reason_REASON_CANCELLED)
			}
		}
		expect.Equal(t, "ready", d.AwaitPhase("web", spotdv1.Status_Ready).ReadyCapacity, 1)
	})
}

func TestRequestID(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		create := &spotdv1.CreateSpotRequestRequest{SpotRequest: fleet("web", 1, withUserData("secret")), RequestId: "create"}
		apply := &spotdv1.ApplyRequest{SpotRequests: []*spotdv1.SpotRequest{fleet("web", 2)}, RequestId: "apply"}
		scale := scaleOf("web", 3)
		scale.RequestId = "scale"
		calls := []func() proto.Message{
			func() proto.Message { return expect.Must(d.CreateSpotRequest(t.Context(), create)) },
			func() proto.Message { return expect.Must(d.Apply(t.Context(), apply)) },
			func() proto.Message { return expect.Must(d.update(scale)) },
			func() proto.Message {
				return expect.Must(d.Pause(t.Context(), &spotdv1.PauseRequest{All: true, RequestId: "pause"}))
			},
			func() proto.Message {
				return expect.Must(d.DeleteSpotRequest(t.Context(), &spotdv1.DeleteSpotRequestRequest{Name: "web", RequestId: "delete"}))
			},
		}
		for _, call := range calls {
			first := call()
			d.Restart()
			expect.Equal(t, "a repeat's reply", call(), first)
		}
		for _, call := range calls {
			call()
		}
		expect.Equal(t, "generation after late repeats", d.get("web").Generation, 5)
		expect.Equal(t, "a late repeat's generation", expect.Must(d.update(scale)).Generation, 3)

		scale.SpotRequest.Spec.Capacity = new(int32(4))
		refused(t, errOf(d.update(scale)), "INVALID", "request_id")
		refused(t, errOf(d.Resume(t.Context(), &spotdv1.ResumeRequest{All: true, RequestId: "pause"})), "INVALID", "request_id")
	})
}

func TestCeilings(t *testing.T) {
	run(t, options{NoEngine: true, Ceilings: admission.Ceilings{PerRequest: 10, Total: 25}}, func(t *testing.T, d daemon) {
		inVCPUs := func(s *spotdv1.Spec) {
			s.CapacityUnit, s.InstanceTypes = spotdv1.CapacityUnit_CAPACITY_UNIT_VCPU, nil
			s.InstanceRequirements = &spotdv1.InstanceRequirements{Vcpus: &spotdv1.Range{Min: new(int32(4))}, MemoryMib: &spotdv1.Range{Min: new(int32(1024))}}
		}
		weighted := func(s *spotdv1.Spec) { s.Pools = []*spotdv1.Pool{{Weight: new(2.0)}} }
		covered := func(s *spotdv1.Spec) { s.Fallback = &spotdv1.Fallback{MaxCapacity: new(int32(3))} }
		for _, r := range []*spotdv1.SpotRequest{fleet("a", 11), fleet("a", 41, inVCPUs), fleet("a", 21, weighted), fleet("a", 8, covered)} {
			err := d.tryApply(r)
			refused(t, err, "LIMIT", "spot_requests[0].spec.capacity")
			mentions(t, err, "11 instances", "max_capacity")
		}
		d.apply(fleet("a", 40, inVCPUs), fleet("b", 20, weighted))
		mentions(t, errOf(d.Plan(t.Context(), &spotdv1.PlanRequest{SpotRequests: []*spotdv1.SpotRequest{fleet("c", 6)}})), "max_total_capacity")

		var accepted atomic.Int32
		var racers sync.WaitGroup
		for _, r := range manyFleets(10, 1) {
			racers.Go(func() {
				if d.tryApply(r) == nil {
					accepted.Add(1)
				}
			})
		}
		racers.Wait()
		expect.Equal(t, "racers under the total", accepted.Load(), 5)
		expect.Must(d.update(scaleOf("b", 10)))
		d.apply(fleet("c", 5))

		d.Options.Ceilings = admission.Ceilings{PerRequest: 2, Total: 2}
		d.Restart()
		d.apply(fleet("c", 4, withImage(image2)))
		refused(t, errOf(d.update(scaleOf("c", 5))), "LIMIT", "spot_request.spec.capacity")
	})
}

func TestFullDisk(t *testing.T) {
	var full atomic.Bool
	commit := func() error {
		if full.Load() {
			return status.Error(codes.ResourceExhausted, "database space exceeded") // as etcd says it
		}
		return nil
	}
	run(t, options{State: state.Options{BeforeCommit: commit}}, func(t *testing.T, d daemon) {
		d.ready(fleet("web", 1))
		full.Store(true)
		refused(t, errOf(d.update(scaleOf("web", 2))), "STORAGE")
		expect.Equal(t, "interruption", d.Sim.Interrupt(d.instances("web")[0].Id, 0), nil)
		time.Sleep(time.Minute)
		synctest.Wait()
		status := d.get("web").Status
		expect.Equal(t, "phase", status.Phase, spotdv1.Status_Holding)
		expect.Equal(t, "condition", status.Conditions[0].Reason, spotdv1.Reason_REASON_STORAGE)
		expect.Equal(t, "stored phase", d.Store.Get("web").Progress.Status.Phase, spotdv1.Status_Ready)

		full.Store(false)
		time.Sleep(time.Minute)
		status = d.get("web").Status
		expect.Equal(t, "phase", status.Phase, spotdv1.Status_Ready)
		expect.Equal(t, "recently observed", time.Since(status.ObserveTime.AsTime()) <= 15*time.Second, true)
	})
}
