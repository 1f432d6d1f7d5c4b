package upgrade

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

var simOptions = ec2sim.Options{Profile: ec2sim.Realistic, Seed: 1}

// A fixture is what the release left when it was killed.
type fixture struct {
	// State is the state file. It is kept in a file of its own.
	State []byte `json:"-"`
	// Spec is the spec file that was last applied.
	Spec string
	// Steps lead from a new simulator to the one at KillTime, which had Instances.
	Steps     []step
	KillTime  time.Time
	Instances map[string]ec2sim.InstanceState
	// Shown is what the release's API showed, as a WatchResponse.
	Shown json.RawMessage
}

// A step is a POST that changed the simulator: an AWS call, or a control request.
type step struct {
	At         time.Time
	Path, Body string
}

func (s step) send(t *testing.T, sim *ec2sim.Sim) {
	t.Helper()
	response, err := sim.Client().Post("http://127.0.0.1"+s.Path, "", strings.NewReader(s.Body))
	check(t, err)
	defer response.Body.Close()
	if reply, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		t.Fatalf("the simulator refuses %s %s: %s", s.Path, s.Body, reply)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, name string) *fixture {
	t.Helper()
	unpack := func(suffix string) []byte {
		packed := scenario.Must(os.ReadFile(filepath.Join("testdata", name+suffix)))(t)
		return scenario.Must(io.ReadAll(scenario.Must(gzip.NewReader(bytes.NewReader(packed)))(t)))(t)
	}
	f := &fixture{State: unpack(".db.gz")}
	check(t, json.Unmarshal(unpack(".json.gz"), f))
	return f
}

func (f *fixture) save(t *testing.T, name string) {
	t.Helper()
	for suffix, content := range map[string][]byte{".db.gz": f.State, ".json.gz": scenario.Must(json.Marshal(f))(t)} {
		var packed bytes.Buffer
		w := scenario.Must(gzip.NewWriterLevel(&packed, gzip.BestCompression))(t)
		scenario.Must(w.Write(content))(t)
		check(t, w.Close())
		check(t, os.WriteFile(filepath.Join("testdata", name+suffix), packed.Bytes(), 0o644))
	}
}

// stateFile returns the path of a new copy of the state file.
func (f *fixture) stateFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state.db")
	check(t, os.WriteFile(path, f.State, 0o600))
	return path
}

func (f *fixture) shown(t *testing.T) *spotdv1.WatchResponse {
	t.Helper()
	shown := &spotdv1.WatchResponse{}
	check(t, protojson.Unmarshal(f.Shown, shown))
	return shown
}

// replay returns the simulator as the release left it. It needs a synctest
// bubble, whose clock it brings to the time of the kill.
func (f *fixture) replay(t *testing.T) *ec2sim.Sim {
	t.Helper()
	time.Sleep(time.Until(f.Steps[0].At))
	sim := ec2sim.New(simOptions)
	for _, s := range f.Steps {
		time.Sleep(time.Until(s.At))
		s.send(t, sim)
	}
	time.Sleep(time.Until(f.KillTime))
	if expect.Equal(t, "the replayed instances", instanceStates(sim.World()), f.Instances); t.Failed() {
		t.Fatal("if the simulator was meant to change, run: go generate ./test/upgrade")
	}
	return sim
}

func instanceStates(world ec2sim.World) map[string]ec2sim.InstanceState {
	states := map[string]ec2sim.InstanceState{}
	for _, i := range world.Instances {
		states[i.ID] = i.State
	}
	return states
}

// show returns a daemon's requests, instances and events.
func show(t *testing.T, api spotdv1.SpotRequestServiceClient) *spotdv1.WatchResponse {
	t.Helper()
	shown := &spotdv1.WatchResponse{
		Snapshot:  scenario.Must(api.ListSpotRequests(t.Context(), &spotdv1.ListSpotRequestsRequest{}))(t).SpotRequests,
		Instances: scenario.Must(api.ListInstances(t.Context(), &spotdv1.ListInstancesRequest{}))(t).Instances,
	}
	for page := (&spotdv1.ListEventsResponse{}); ; {
		page = scenario.Must(api.ListEvents(t.Context(), &spotdv1.ListEventsRequest{PageToken: page.NextPageToken}))(t)
		if shown.Events = append(shown.Events, page.Events...); page.NextPageToken == "" {
			return shown
		}
	}
}
