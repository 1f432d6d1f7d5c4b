package service_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/durationpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/inventory"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/service/servicetest"
	"github.com/spotd-project/spotd/internal/state"
)

// A target is what a call of the walk is aimed at.
type target struct {
	name, team, fleet string
	// instance is protected.
	instance string
	// start is a cursor from before there was any request.
	start string
}

// request has other user data and capacity than the stored one.
func (a target) request(team string) *spotdv1.SpotRequest {
	return ofTeam(team, fleet(a.name, 3, withUserData("given")))
}

func (a target) adoption() *spotdv1.SpotRequest {
	r := ofTeam("ci", fleet("taker", 1))
	r.Adopt = []string{a.fleet}
	return r
}

// An answer is what a caller who is scoped to the team ci has to be told of another team's request.
type answer int

const (
	// asIfAbsent is word for word what a name that no request has would get.
	asIfAbsent answer = iota
	// nameTaken is a refusal that says so.
	nameTaken
	// denied is PERMISSION_DENIED, whatever the call is aimed at.
	denied
	// public is for a call that has nothing to do with requests.
	public
)

// A probe is one input of an RPC.
type probe struct {
	answer answer
	input  proto.Message
}

func requests(r ...*spotdv1.SpotRequest) []*spotdv1.SpotRequest { return r }

// probes has inputs for each RPC. Each but a public one must, for an admin with no selector, show or change something of its target.
func probes(a target) map[protoreflect.Name][]probe {
	hour, ids, selector := durationpb.New(time.Hour), []string{a.instance}, "team="+a.team
	stale := a.request(a.team)
	stale.Etag = "stale"
	kept := requests(ofTeam("ci", fleet("build", 2, withUserData("second")))) // as it is stored
	return map[protoreflect.Name][]probe{
		"GetSpotRequest": {{asIfAbsent, &spotdv1.GetSpotRequestRequest{Name: a.name}}},
		"ListSpotRequests": {
			{asIfAbsent, &spotdv1.ListSpotRequestsRequest{}},
			{asIfAbsent, &spotdv1.ListSpotRequestsRequest{PageSize: 1}},
			{asIfAbsent, &spotdv1.ListSpotRequestsRequest{LabelSelector: selector}},
		},
		"ListRevisions": {{asIfAbsent, &spotdv1.ListRevisionsRequest{Name: a.name}}},
		"ListInstances": {
			{asIfAbsent, &spotdv1.ListInstancesRequest{WithEnded: true}},
			{asIfAbsent, &spotdv1.ListInstancesRequest{PageSize: 2}},
			{asIfAbsent, &spotdv1.ListInstancesRequest{Name: a.name}},
			{asIfAbsent, &spotdv1.ListInstancesRequest{LabelSelector: selector}},
		},
		"ListEvents": {
			{asIfAbsent, &spotdv1.ListEventsRequest{}},
			{asIfAbsent, &spotdv1.ListEventsRequest{Tail: new(int32(3))}},
			{asIfAbsent, &spotdv1.ListEventsRequest{Name: a.name, PageSize: 1}},
			{asIfAbsent, &spotdv1.ListEventsRequest{LabelSelector: selector, PageToken: a.start}},
		},
		"GetCost": {
			{asIfAbsent, &spotdv1.GetCostRequest{}},
			{asIfAbsent, &spotdv1.GetCostRequest{PageSize: 1}},
			{asIfAbsent, &spotdv1.GetCostRequest{Name: a.name}},
			{asIfAbsent, &spotdv1.GetCostRequest{LabelSelector: selector, Grouping: spotdv1.CostGrouping_COST_GROUPING_DAY}},
			{asIfAbsent, &spotdv1.GetCostRequest{Grouping: spotdv1.CostGrouping_COST_GROUPING_LABEL, LabelKey: "team"}},
		},
		"Watch": {
			{asIfAbsent, &spotdv1.WatchRequest{WithInstances: true}},
			{asIfAbsent, &spotdv1.WatchRequest{Cursor: a.start}},
			{asIfAbsent, &spotdv1.WatchRequest{Names: []string{a.name}}},
			{asIfAbsent, &spotdv1.WatchRequest{LabelSelector: selector, Cursor: a.start}},
		},

		"CreateSpotRequest": {
			{nameTaken, &spotdv1.CreateSpotRequestRequest{SpotRequest: a.request("ci")}},
			{denied, &spotdv1.CreateSpotRequestRequest{SpotRequest: ofTeam("finance", fleet("planted", 1))}},
			{denied, &spotdv1.CreateSpotRequestRequest{SpotRequest: a.adoption(), TakeOver: true}},
		},
		"Plan": {
			{nameTaken, &spotdv1.PlanRequest{SpotRequests: requests(a.request("ci"))}},
			{denied, &spotdv1.PlanRequest{SpotRequests: requests(a.request("finance"))}},
			{denied, &spotdv1.PlanRequest{SpotRequests: requests(a.adoption())}},
			{asIfAbsent, &spotdv1.PlanRequest{SpotRequests: kept, PruneSelector: "!keep"}},
		},
		"Apply": {
			{nameTaken, &spotdv1.ApplyRequest{SpotRequests: requests(a.request("ci"))}},
			{nameTaken, &spotdv1.ApplyRequest{SpotRequests: requests(a.request("ci")), PlanEtag: "stale"}},
			{denied, &spotdv1.ApplyRequest{SpotRequests: requests(a.request("finance"))}},
			{denied, &spotdv1.ApplyRequest{SpotRequests: requests(fleet("unlabelled", 1))}},
			{denied, &spotdv1.ApplyRequest{SpotRequests: requests(a.adoption()), TakeOver: true}},
			{asIfAbsent, &spotdv1.ApplyRequest{SpotRequests: kept, PruneSelector: "!keep", EndProtected: true, DiscardDisksOf: []string{a.name}}},
		},
		"UpdateSpotRequest": {
			{asIfAbsent, scaleOf(a.name, 0)},
			{asIfAbsent, updateOf(a.request("ci"), "labels")},
			{asIfAbsent, updateOf(stale, "spec")},
			{denied, updateOf(ofTeam("finance", fleet("build", 1)), "labels.team")},
		},
		"HoldTarget": {{asIfAbsent, &spotdv1.HoldTargetRequest{Name: a.name, Capacity: new(int32(0)), Duration: hour}}},
		"DeleteSpotRequest": {
			{asIfAbsent, &spotdv1.DeleteSpotRequestRequest{Name: a.name}},
			{asIfAbsent, &spotdv1.DeleteSpotRequestRequest{Name: a.name, EndProtected: true}},
		},
		"ReleaseSpotRequest": {{asIfAbsent, &spotdv1.ReleaseSpotRequestRequest{Name: a.name}}},
		"Pause":              {{asIfAbsent, &spotdv1.PauseRequest{Name: a.name}}, {asIfAbsent, &spotdv1.PauseRequest{All: true}}},
		"Resume":             {{asIfAbsent, &spotdv1.ResumeRequest{Name: a.name}}, {asIfAbsent, &spotdv1.ResumeRequest{All: true}}},
		"UndoRollout":        {{asIfAbsent, &spotdv1.UndoRolloutRequest{Name: a.name}}},
		"RetryRollout":       {{asIfAbsent, &spotdv1.RetryRolloutRequest{Name: a.name}}},
		"ConfirmInstance":    {{asIfAbsent, &spotdv1.ConfirmInstanceRequest{Name: a.name, InstanceId: a.instance, Hook: spotdv1.Hook_HOOK_READY}}},
		"ProtectInstances":   {{asIfAbsent, &spotdv1.ProtectInstancesRequest{Name: a.name, InstanceIds: ids, Duration: durationpb.New(9 * time.Hour)}}},
		"UnprotectInstances": {{asIfAbsent, &spotdv1.UnprotectInstancesRequest{Name: a.name, InstanceIds: ids}}},
		"RetireInstances":    {{asIfAbsent, &spotdv1.RetireInstancesRequest{Name: a.name, InstanceIds: ids}}},

		"Inspect":    {{denied, &spotdv1.InspectRequest{Ids: []string{a.fleet}}}},
		"ListStrays": {{denied, &spotdv1.ListStraysRequest{}}},
		"Backup":     {{denied, &spotdv1.BackupRequest{}}},
		"Diagnose":   {{denied, &spotdv1.DiagnoseRequest{}}, {denied, &spotdv1.DiagnoseRequest{SpotRequests: requests(a.request("ci"))}}},

		"ListPrices":    {{public, &spotdv1.ListPricesRequest{InstanceTypes: []string{"m5.large"}}}},
		"GetServerInfo": {{public, &spotdv1.GetServerInfoRequest{}}},
	}
}

// A world is a daemon with requests inside and outside the scope team=ci. Its engine is stopped, so only calls change it.
type world struct {
	daemon
	ours, theirs target
	// secrets are words that belong to what is outside the scope.
	secrets []string
}

func newWorld(d daemon) *world {
	start := d.watch(&spotdv1.WatchRequest{}).snapshot.Cursor
	for _, text := range []string{"first", "second"} { // for a revision to return to, and instances that have ended
		d.ready(ofTeam("ci", fleet("build", 2, withUserData(text))), ofTeam("finance", fleet("payroll", 2, withUserData("secret "+text), withImage(image2))))
	}
	d.ready(ofTeam("finance", fleet("ledger", 0)), fleet("no-team", 0))
	d.ec2("Action=CreateLaunchTemplate&LaunchTemplateName=lost&LaunchTemplateData.ImageId=" + image1 + "&TagSpecification.1.ResourceType=launch-template" +
		"&TagSpecification.1.Tag.1.Key=spotd:owner&TagSpecification.1.Tag.1.Value=other&TagSpecification.1.Tag.2.Key=spotd:request&TagSpecification.1.Tag.2.Value=forgotten")
	time.Sleep(10 * time.Minute)
	d.Options.NoEngine = true
	d.Restart()
	d.Inventory.ReportStrays(d.t.Context())
	expect.Must(d.Pause(d.t.Context(), &spotdv1.PauseRequest{Name: "ledger"}))

	targetOf := func(name, team string) target {
		a := target{name: name, team: team, fleet: d.get(name).Status.Groups[0].Id, instance: d.instances(name)[0].Id, start: start}
		expect.Must(d.ProtectInstances(d.t.Context(), &spotdv1.ProtectInstancesRequest{Name: name, InstanceIds: []string{a.instance}, Duration: durationpb.New(5 * time.Hour)}))
		return a
	}
	w := &world{daemon: d, ours: targetOf("build", "ci"), theirs: targetOf("payroll", "finance"), secrets: []string{"finance", "secret", "forgotten", "no request here owns", image2}}
	for _, r := range w.outside() {
		// The second is the name as it starts a page token.
		w.secrets = append(w.secrets, r.Name(), base64.RawURLEncoding.EncodeToString([]byte(r.Name()[:6])), r.Desired.Request.Uid)
		for id := range inventory.OwnersOf(slices.Values([]*state.Record{r})) {
			w.secrets = append(w.secrets, id)
		}
	}
	return w
}

func (w *world) outside() []*state.Record {
	records, _ := w.Store.Snapshot()
	return lists.Filter(records, func(r *state.Record) bool { return r.Desired.Request.Labels["team"] != "ci" })
}

// An outcome is all that came of a call.
type outcome struct {
	code codes.Code
	// text has every reply, and the error with its details.
	text string
	// shown has the secrets in the text that the input lacked.
	shown []string
	// changed is set if anything outside the scope was, in the store or in EC2.
	changed bool
}

// call reads a stream until it has been quiet for a time.
func (w *world) call(caller access.Caller, method protoreflect.MethodDescriptor, input proto.Message) (o outcome) {
	ctx, cancel := context.WithTimeout(servicetest.AsCaller(w.t.Context(), caller), time.Minute)
	defer cancel()
	before := w.outside()
	calls := w.calls(func() {
		stream := expect.Must(w.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name())))
		_ = stream.SendMsg(input) // RecvMsg has the reason if it fails.
		for {
			reply := expect.Must(protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())).New().Interface()
			if err := stream.RecvMsg(reply); errors.Is(err, io.EOF) || status.Code(err) == codes.DeadlineExceeded && method.IsStreamingServer() {
				return
			} else if err != nil {
				o.code, o.text = status.Code(err), o.text+fmt.Sprint(err, status.Convert(err).Details())
				return
			}
			o.text += fmt.Sprint(reply)
		}
	})
	o.shown = lists.Filter(w.secrets, func(s string) bool { return strings.Contains(o.text, s) && !strings.Contains(fmt.Sprint(input), s) })
	o.changed = !slices.Equal(before, w.outside()) || slices.ContainsFunc(calls, func(c ec2sim.Call) bool { return c.IsWrite() })
	return o
}

func TestEveryRPCKeepsToTheCallersScope(t *testing.T) {
	methods := spotdv1.File_spotd_v1_service_proto.Services().ByName("SpotRequestService").Methods()
	for i := range methods.Len() {
		method := methods.Get(i)
		count := len(probes(target{})[method.Name()])
		if count == 0 {
			t.Errorf("%s has no probe; give it a rule in package access, keep its handler to the caller's scope, and add inputs for it here", method.Name())
		}
		for n := range count {
			t.Run(fmt.Sprint(method.Name(), "/", n), func(t *testing.T) {
				t.Parallel()
				run(t, options{}, func(t *testing.T, d daemon) {
					newWorld(d).walk(t, method, func(a target) probe { return probes(a)[method.Name()][n] })
				})
			})
		}
	}
}

func (w *world) walk(t *testing.T, method protoreflect.MethodDescriptor, aim func(target) probe) {
	p, nobodys := aim(w.theirs), w.theirs
	nobodys.name = "nobody"
	expect.Equal(t, "the input's type", proto.MessageName(p.input), method.Input().FullName())
	// try fails if a call shows or changes what is outside the scope.
	try := func(caller access.Caller, a target) outcome {
		t.Helper()
		o := w.call(caller, method, aim(a).input)
		if len(o.shown) > 0 && !caller.HasEverywhere(access.Viewer) || o.changed || strings.Contains(o.text, "secret") {
			t.Errorf("%v, aiming at %s, was shown %q; changed: %v\n%.2000s", caller, a.name, o.shown, o.changed, o.text)
		}
		return o
	}
	for _, role := range []access.Role{access.Viewer, access.Planner, access.Operator} {
		try(ciCaller(role), w.theirs)
	}
	// One who sees every request must still change none outside the scope, nor read its user data.
	try(access.NewCaller("ci", grant(access.Admin, "team=ci"), grant(access.Viewer, "")), w.theirs)

	admin := ciCaller(access.Admin)
	got := try(admin, w.theirs)
	switch p.answer {
	case asIfAbsent:
		expect.Equal(t, "the answer, beside that for an absent name", strings.ReplaceAll(got.text, w.theirs.name, nobodys.name), try(admin, nobodys).text)
	case nameTaken:
		expect.Equal(t, "the code for a taken name", got.code, codes.AlreadyExists)
	case denied:
		expect.Equal(t, "the code", got.code, codes.PermissionDenied)
	case public:
		expect.Equal(t, "the code", got.code, codes.OK)
		return
	}

	// The rest shows that the probe is a real one: it works within the scope, and with no selector it reaches the other team.
	own := try(admin, w.ours)
	unscoped := w.call(access.NewCaller("root", grant(access.Admin, "")), method, p.input)
	if p.answer == denied {
		expect.Equal(t, "the code within the scope", own.code, codes.PermissionDenied)
	} else {
		expect.Equal(t, "the code within the scope", own.code, unscoped.code)
	}
	if unscoped.code == codes.PermissionDenied || len(unscoped.shown) == 0 && !unscoped.changed && unscoped.text == got.text {
		t.Errorf("the probe proves nothing, since an admin with no selector gets no further: %.2000s", unscoped.text)
	}
}
