package service_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/service/servicetest"
	"github.com/spotd-project/spotd/internal/state"
)

// callEmpty calls any method with an empty input, and waits for its first answer.
func (d daemon) callEmpty(ctx context.Context, method string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := expect.Must(d.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method))
	_ = stream.SendMsg(&emptypb.Empty{}) // RecvMsg has the reason if it fails.
	return stream.RecvMsg(&emptypb.Empty{})
}

func TestEveryMethodTakesItsRole(t *testing.T) {
	takes := map[string]string{}
	for roles, methods := range map[string]string{
		"viewer":              "GetSpotRequest ListSpotRequests ListRevisions ListInstances ListEvents Watch GetCost ListStrays ListPrices GetServerInfo Check List ServerReflectionInfo",
		"planner":             "Plan",
		"planner or operator": "Diagnose",
		"operator":            "Pause Resume ConfirmInstance HoldTarget ProtectInstances UnprotectInstances RetireInstances",
		"admin":               "CreateSpotRequest UpdateSpotRequest DeleteSpotRequest ReleaseSpotRequest Apply UndoRollout RetryRollout Inspect Backup",
	} {
		for method := range strings.FieldsSeq(methods) {
			takes[method] = roles
		}
	}
	meets := map[access.Role][]string{
		access.Viewer:   {"viewer"},
		access.Planner:  {"viewer", "planner", "planner or operator"},
		access.Operator: {"viewer", "operator", "planner or operator"},
		access.Admin:    {"viewer", "planner", "operator", "planner or operator", "admin"},
	}
	run(t, options{}, func(t *testing.T, d daemon) {
		for name, info := range d.Server.GetServiceInfo() {
			for _, method := range info.Methods {
				for role := access.None; role <= access.Admin; role++ {
					err := d.callEmpty(servicetest.As(t.Context(), role), "/"+name+"/"+method.Name)
					switch code := status.Code(err); {
					case !slices.Contains(meets[role], takes[method.Name]):
						refused(t, err, "DENIED")
						mentions(t, err, "test-"+role.String(), "takes "+takes[method.Name])
					case code == codes.PermissionDenied, code == codes.Internal, code == codes.Unimplemented:
						t.Errorf("%s as %s: %v", method.Name, role, err)
					}
				}
			}
		}
		unknown := metadata.AppendToOutgoingContext(t.Context(), "test-name", "stranger", "test-role", "stranger")
		refused(t, errOf(d.GetServerInfo(unknown, &spotdv1.GetServerInfoRequest{})), "DENIED")
	})
	mentions(t, errOf(access.Admit(access.NewCaller("root", access.Grant{Role: access.Admin}), "/spotd.v1.SpotRequestService/Later")), "no access rule")
}

func TestAnOperatorScalesButDoesNotEdit(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(fleet("web", 1))
		as := func(role access.Role, in *spotdv1.UpdateSpotRequestRequest) error {
			return errOf(d.UpdateSpotRequest(servicetest.As(t.Context(), role), in))
		}
		values := fleet("web", 2, withImage(image2))
		discarding := scaleOf("web", 2)
		discarding.DiscardDisks = true
		for _, in := range []*spotdv1.UpdateSpotRequestRequest{updateOf(values), updateOf(values, "spec"), updateOf(values, "spec.capacity", "labels"), discarding} {
			refused(t, as(access.Operator, in), "DENIED")
		}
		refused(t, as(access.Viewer, scaleOf("web", 2)), "DENIED")
		expect.Equal(t, "a scale", as(access.Operator, updateOf(values, "spec.capacity", "spec.on_demand_capacity")), nil)
		expect.Equal(t, "image", d.get("web").Spec.Launch.GetImage(), image1)
		expect.Equal(t, "actor", d.events("web", spotdv1.EventType_EVENT_TYPE_UPDATED)[0].Actor, "test-operator")
	})
}

func TestAnOperatorStopsAndStarts(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(fleet("desk", 1, stops))
		as := func(role access.Role, state spotdv1.State, paths ...string) error {
			desk := &spotdv1.SpotRequest{Name: "desk", Spec: &spotdv1.Spec{State: state}}
			return errOf(d.UpdateSpotRequest(servicetest.As(t.Context(), role), updateOf(desk, append(paths, "spec.state")...)))
		}
		refused(t, as(access.Viewer, spotdv1.State_STATE_STOPPED), "DENIED")
		refused(t, as(access.Operator, spotdv1.State_STATE_STOPPED, "spec.interruption_behavior"), "DENIED")
		expect.Equal(t, "a stop", as(access.Operator, spotdv1.State_STATE_STOPPED), nil)
		expect.Equal(t, "state", d.get("desk").Spec.State, spotdv1.State_STATE_STOPPED)
		expect.Equal(t, "a start", as(access.Operator, spotdv1.State_STATE_RUNNING), nil)
		expect.Equal(t, "state", d.get("desk").Spec.State, spotdv1.State_STATE_RUNNING)
	})
}

func TestAnOperatorHoldsProtectsAndRetires(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(fleet("web", 2), fleet("desk", 1, stops))
		ctx, hour := servicetest.As(t.Context(), access.Operator), durationpb.New(time.Hour)
		web, desk := []string{d.instances("web")[0].Id}, []string{d.instances("desk")[0].Id}
		expect.Must(d.HoldTarget(ctx, &spotdv1.HoldTargetRequest{Name: "web", Capacity: new(int32(3)), Duration: hour}))
		expect.Must(d.ProtectInstances(ctx, &spotdv1.ProtectInstancesRequest{Name: "web", InstanceIds: web, Duration: hour}))
		expect.Must(d.UnprotectInstances(ctx, &spotdv1.UnprotectInstancesRequest{Name: "web", InstanceIds: web}))
		expect.Must(d.RetireInstances(ctx, &spotdv1.RetireInstancesRequest{Name: "web", InstanceIds: web}))
		for _, kind := range []spotdv1.EventType{
			spotdv1.EventType_EVENT_TYPE_UPDATED, spotdv1.EventType_EVENT_TYPE_INSTANCE_PROTECTED,
			spotdv1.EventType_EVENT_TYPE_INSTANCE_UNPROTECTED, spotdv1.EventType_EVENT_TYPE_INSTANCE_RETIRE_REQUESTED,
		} {
			expect.Equal(t, "the actor of "+kind.String(), d.events("web", kind)[0].Actor, "test-operator")
		}

		retire := &spotdv1.RetireInstancesRequest{Name: "desk", InstanceIds: desk}
		refused(t, errOf(d.RetireInstances(ctx, retire)), "DISKS_AT_RISK")
		retire.DiscardDisks = true
		refused(t, errOf(d.RetireInstances(ctx, retire)), "DENIED")
		expect.Equal(t, "retired by an operator", d.instances("desk")[0].RetireRequested, false)
		expect.Equal(t, "as an admin", errOf(d.RetireInstances(t.Context(), retire)), nil)
	})
}

func TestOnlyAnAdminReadsUserData(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(fleet("web", 1, withUserData("old secret")))
		d.ready(fleet("web", 1, withUserData("new secret")))
		ctx := servicetest.As(t.Context(), access.Operator)
		redacted := expect.Must(d.GetSpotRequest(ctx, &spotdv1.GetSpotRequestRequest{Name: "web"}))
		for _, reply := range []fmt.Stringer{
			redacted,
			expect.Must(d.ListSpotRequests(ctx, &spotdv1.ListSpotRequestsRequest{})),
			expect.Must(d.UpdateSpotRequest(ctx, scaleOf("web", 2))),
			expect.Must(d.ListRevisions(t.Context(), &spotdv1.ListRevisionsRequest{Name: "web"})),
			expect.Must(d.ListEvents(t.Context(), &spotdv1.ListEventsRequest{})),
			d.watch(&spotdv1.WatchRequest{}).snapshot,
		} {
			if text := reply.String(); strings.Contains(text, "secret") || !strings.Contains(text, "user_data") {
				t.Errorf("%T is not redacted: %s", reply, text)
			}
		}
		expect.Equal(t, "for an admin", d.get("web").Spec.Launch.GetUserData(), "new secret")
		refused(t, d.tryApply(redacted), "INVALID", "spot_requests[0].spec.launch.user_data_redacted")
	})
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(fleet("broken", 1))
		expect.Equal(t, "update", d.Store.Update(t.Context(), func(tx *state.Tx) error {
			tx.Get("broken").Desired.Revisions = nil
			return nil
		}), nil)
		refused(t, errOf(d.update(scaleOf("broken", 2))), "INTERNAL")
		expect.Equal(t, "afterwards", d.get("broken").Generation, 1)
	})
}
