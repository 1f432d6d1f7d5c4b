package aws

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Parts of the simulator's fixed world.
const (
	image     = "ami-00000000000000001"
	armImage  = "ami-000000000000000a1"
	subnetA   = "subnet-0000000000000000a"
	subnetB   = "subnet-0000000000000000b"
	subnetC   = "subnet-0000000000000000c"
	demoGroup = "sg-00000000000000002"
	fleetRole = "arn:aws:iam::123456789012:role/fleet"
	unknownID = "i-0fffffffffffffff0"
	targetARN = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/demo/0000000000000001"

	ec2Fleet     = spotdv1.Kind_KIND_EC2_FLEET
	spotFleet    = spotdv1.Kind_KIND_SPOT_FLEET
	spotInstance = spotdv1.Kind_KIND_SPOT_INSTANCE
)

// A rig is a region of a simulator, reached through the real SDK.
type rig struct {
	*Region
	t       *testing.T
	account *Account
	sim     *ec2sim.Sim
	tokens  int
	// intercept answers in the simulator's place if it returns a reply or an error.
	intercept func(action string, req *http.Request) (*http.Response, error)
}

// simulate runs a test in virtual time.
func simulate(t *testing.T, profile ec2sim.Profile, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, sim: ec2sim.New(ec2sim.Options{Profile: profile})}
		r.account = must(Connect(t.Context(), Options{Sandbox: &http.Client{Transport: r}}))
		r.Region = r.account.Client("")
		test(t, r)
	})
}

func eachKind(t *testing.T, profile ec2sim.Profile, kinds []spotdv1.Kind, test func(*testing.T, *rig, spotdv1.Kind)) {
	for _, kind := range kinds {
		t.Run(conv.Word[string](kind), func(t *testing.T) {
			simulate(t, profile, func(t *testing.T, r *rig) { test(t, r, kind) })
		})
	}
}

var fleetKinds = []spotdv1.Kind{ec2Fleet, spotFleet}

func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	if r.intercept != nil {
		body := string(must(io.ReadAll(req.Body)))
		req.Body = io.NopCloser(strings.NewReader(body))
		action, _, _ := strings.Cut(strings.TrimPrefix(body, "Action="), "&")
		if reply, err := r.intercept(action, req); reply != nil || err != nil {
			return reply, err
		}
	}
	return r.sim.Client().Transport.RoundTrip(req)
}

// answer makes one action reply with a fixed body.
func (r *rig) answer(action, body string) {
	r.intercept = func(called string, _ *http.Request) (*http.Response, error) {
		if called != action {
			return nil, nil
		}
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
	}
}

// hang makes one action never reply.
func (r *rig) hang(action string) {
	r.intercept = func(called string, req *http.Request) (*http.Response, error) {
		if called != action {
			return nil, nil
		}
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform(), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// failure insists on a bare *Error of a class.
func failure(t *testing.T, err error, class cloud.Class) *cloud.Error {
	t.Helper()
	e, isOurs := err.(*cloud.Error) //nolint:errorlint // it must not be wrapped
	if !isOurs || e == nil || e.Class != class {
		t.Fatalf("got error %#v, want class %v", err, class)
	}
	return e
}

func parse(text string) *spotdv1.Spec {
	s := &spotdv1.Spec{}
	if err := prototext.Unmarshal([]byte(text), s); err != nil {
		panic(err)
	}
	return s
}

func simple(kind spotdv1.Kind, capacity int32) *spotdv1.Spec {
	s := parse(`instance_types: "m5.large" subnets: "` + subnetA + `" launch {image: "` + image + `"}`)
	s.Kind, s.Capacity, s.Region = kind, &capacity, new("us-east-1")
	if kind == spotFleet {
		s.Fleet = &spotdv1.Fleet{IamFleetRole: new(fleetRole)}
	}
	return s
}

// calls returns the calls that reach the simulator during do.
func (r *rig) calls(do func()) []ec2sim.Call {
	before := len(r.sim.Calls())
	do()
	return r.sim.Calls()[before:]
}

func (r *rig) actions(do func()) []string {
	return slices.Sorted(slices.Values(conv.Map(r.calls(do), func(c ec2sim.Call) string { return c.Action })))
}

// sent returns the parameters of the latest call of an action.
func (r *rig) sent(action string) map[string]string {
	for _, c := range slices.Backward(r.sim.Calls()) {
		if c.Action == action {
			params := map[string]string{}
			for key, value := range c.Params {
				if key != "Action" && key != "Version" {
					params[key] = value
				}
			}
			return params
		}
	}
	return nil
}

// intent returns a new intent with spotd's tags added to tags.
func (r *rig) intent(tags map[string]string) (*statepb.Intent, map[string]string) {
	r.tokens++
	token := fmt.Sprint("token-", r.tokens)
	all := map[string]string{cloud.TagOwner: "store", cloud.TagRequest: "web", cloud.TagIntent: token}
	for key, value := range tags {
		all[key] = value
	}
	return &statepb.Intent{Token: token}, all
}

// create repeats an intent through passing faults, as the reconciler does.
func (r *rig) create(intent *statepb.Intent) cloud.Created {
	r.t.Helper()
	for attempt := 0; ; attempt++ {
		created, err := r.Create(r.t.Context(), intent)
		if e := asError(err); e == nil || attempt == 50 || e.Class != cloud.Unavailable && e.Class != cloud.NotFound {
			ok(r.t, err)
			return created
		}
		time.Sleep(10 * time.Second)
	}
}

// intents makes a spec's templates and returns the intents for its groups.
func (r *rig) intents(s *spotdv1.Spec) (intents []*statepb.Intent) {
	r.t.Helper()
	s = spec.Canonical(s)
	resolved, faults := spec.Resolve(s, must(r.Lookup(r.t.Context(), spec.NeedsOf(s))))
	if len(faults) > 0 {
		r.t.Fatal(faults)
	}
	if s.Kind == spotInstance {
		for i := range int(s.GetCapacity()) {
			pool := resolved.Pools[i%len(resolved.Pools)]
			intent, tags := r.intent(s.Tags)
			intent.Call = &statepb.Intent_Instances{Instances: &statepb.RequestInstances{
				Shape: spec.Shape(s), Count: 1, Pool: pool, Blueprint: resolved.Blueprints[pool.Blueprint], Tags: tags,
			}}
			intents = append(intents, intent)
		}
		return intents
	}
	var templateID string
	templates := conv.Map(resolved.Blueprints, func(b *statepb.Blueprint) *statepb.TemplateRef {
		if b.Template != nil {
			return b.Template
		}
		intent, tags := r.intent(nil)
		intent.Call = &statepb.Intent_Template{Template: &statepb.CreateTemplate{
			TemplateId: templateID, Name: "spotd-" + intent.Token, Blueprint: b, Tags: tags, InstanceTags: s.Tags, VolumeTags: s.VolumeTags,
		}}
		ref := r.create(intent).Template
		templateID = ref.Id
		return ref
	})
	intent, tags := r.intent(s.Tags)
	intent.Call = &statepb.Intent_Fleet{Fleet: &statepb.CreateFleet{
		Shape:   spec.Shape(s),
		Targets: &statepb.Targets{Spot: s.GetCapacity() - s.GetOnDemandCapacity(), OnDemand: s.GetOnDemandCapacity()},
		Tags:    tags,
		Overrides: conv.Map(resolved.Pools, func(p *statepb.Pool) *statepb.Override {
			return &statepb.Override{Pool: p, Template: templates[p.Blueprint], Requirements: resolved.Blueprints[p.Blueprint].Requirements}
		}),
	}}
	return []*statepb.Intent{intent}
}

func (r *rig) launch(s *spotdv1.Spec) (groups []cloud.GroupRef) {
	r.t.Helper()
	for _, intent := range r.intents(s) {
		groups = append(groups, cloud.GroupRef{ID: r.create(intent).Groups[0], Kind: s.Kind})
	}
	return groups
}

func (r *rig) read(q cloud.Query) cloud.Observation {
	r.t.Helper()
	o := r.Read(r.t.Context(), []cloud.Query{q})[0]
	if o.Err != nil {
		r.t.Fatal(o.Err)
	}
	return o
}

// live returns the instances that the simulator itself says are pending or running.
func (r *rig) live() (ids []string) {
	for _, i := range r.sim.World().Instances {
		if i.Live() {
			ids = append(ids, i.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func noneReady(string) bool { return false }
