package upgrade

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/test/internal/harness"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// A release is the last release's spotd and spotcli, on a simulator, in real time.
type release struct {
	*harness.Daemon
	t   *testing.T
	sim *harness.Sim
	api *client.Client

	spec     string
	controls []step
	trap     atomic.Pointer[trap]
	trapped  atomic.Int32
}

// A moment is when the release is killed, relative to a call of its own.
type moment string

const (
	unsent moment = "unsent" // before EC2 has seen the call
	sent   moment = "sent"   // after EC2 has acted on it, and before the reply
)

// A trap keeps calls in flight for as long as their caller lives.
type trap struct {
	catches func(action string) bool
	moment  moment
}

func startRelease(t *testing.T, flags ...string) *release {
	t.Helper()
	r := &release{t: t}
	r.sim = harness.StartSim(t, simOptions, r.trapCalls)
	r.Daemon = harness.NewDaemon(t, r.sim.URL, flags...)
	r.BinDir = harness.ReleaseBinDir(t)
	r.Start()
	r.api = r.Client()
	return r
}

func (r *release) trapCalls(sim http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
		body, _ := io.ReadAll(call.Body) // The simulator refuses a call that was cut short.
		call.Body = io.NopCloser(bytes.NewReader(body))
		form, _ := url.ParseQuery(string(body))
		trap := r.trap.Load()
		if trap == nil || !trap.catches(form.Get("Action")) {
			sim.ServeHTTP(w, call)
			return
		}
		if trap.moment == sent {
			sim.ServeHTTP(httptest.NewRecorder(), call)
		}
		r.trapped.Add(1)
		<-call.Context().Done()
	})
}

// inFlight makes a change, and waits until as many calls are in flight as there are actions.
func (r *release) inFlight(m moment, change func(), actions ...string) {
	r.t.Helper()
	r.trap.Store(&trap{func(action string) bool { return slices.Contains(actions, action) }, m})
	change()
	harness.Eventually(r.t, "the calls", func() bool { return int(r.trapped.Load()) >= len(actions) })
}

func (r *release) apply(spec string, flags ...string) {
	r.t.Helper()
	r.spec = spec
	r.Apply(spec, flags...)
}

// control sends one of the simulator's control requests.
func (r *release) control(path, body string) {
	r.t.Helper()
	s := step{time.Now(), path, body}
	s.send(r.t, r.sim.Sim)
	r.controls = append(r.controls, s)
}

// await waits until every request's status meets a condition at once.
func (r *release) await(what string, met func(*spotdv1.Status) bool) {
	r.t.Helper()
	harness.Eventually(r.t, what, func() bool {
		return !slices.ContainsFunc(scenario.Must(client.Collect(r.api.Requests(r.t.Context(), "")))(r.t), func(request *spotdv1.SpotRequest) bool {
			return request.Status.GetObservedGeneration() < request.Generation || !met(request.Status)
		})
	})
}

// awaitInstances waits until a number of instances meet a condition.
func (r *release) awaitInstances(count int, met func(*spotdv1.Instance) bool) {
	r.t.Helper()
	harness.Eventually(r.t, "the instances", func() bool {
		all := scenario.Must(client.Collect(r.api.Instances(r.t.Context(), "")))(r.t)
		return len(slices.DeleteFunc(all, func(i *spotdv1.Instance) bool { return !met(i) })) == count
	})
}

// freeze cuts the release off from AWS, and returns what it shows once its state has come to rest.
func (r *release) freeze() (shown *spotdv1.WatchResponse) {
	r.t.Helper()
	r.trap.Store(&trap{func(string) bool { return true }, unsent})
	harness.Eventually(r.t, "the state to rest", func() bool {
		cutOff, before := r.trapped.Load() > 0, shown
		shown = show(r.t, r.api.SpotRequestServiceClient)
		return cutOff && proto.Equal(before, shown)
	})
	return shown
}

// kill returns what the release last showed.
func (r *release) kill() *spotdv1.WatchResponse {
	r.t.Helper()
	shown := r.freeze()
	r.Kill()
	r.trap.Store(nil)
	return shown
}

// record kills the release, and returns what it leaves.
func (r *release) record() *fixture {
	r.t.Helper()
	shown, world := r.kill(), r.sim.World()
	f := &fixture{
		State: scenario.Must(os.ReadFile(filepath.Join(r.StateDir, "state.db")))(r.t),
		Spec:  r.spec, Steps: r.controls, KillTime: world.At, Instances: instanceStates(world),
		Shown: scenario.Must(protojson.Marshal(shown))(r.t),
	}
	for _, call := range r.sim.Calls() {
		if call.IsWrite() && call.Status == http.StatusOK {
			form := url.Values{}
			for name, value := range call.Params {
				form.Set(name, value)
			}
			f.Steps = append(f.Steps, step{call.At, "/", form.Encode()})
		}
	}
	slices.SortStableFunc(f.Steps, func(a, b step) int { return a.At.Compare(b.At) })
	return f
}
