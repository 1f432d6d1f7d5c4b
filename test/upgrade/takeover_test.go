package upgrade

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

// downtime is how long the upgrade takes.
const downtime = 30 * time.Second

// A takeover is today's daemon in the world that the release left.
type takeover struct {
	*scenario.Scenario
	situation situation
	fixture   *fixture
	start     time.Time
	before    ec2sim.World
	// calls is how many the simulator had before the daemon started.
	calls int
	// restored is set once it has been resumed after a restore. It then registers its targets again, and marks its fleets.
	restored bool
}

func forEachSituation(t *testing.T, test func(*testing.T, situation, *fixture)) {
	for _, s := range situations {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			test(t, s, load(t, s.name))
		})
	}
}

// takeOver runs a test in virtual time, on a daemon that has yet to start.
func takeOver(t *testing.T, s situation, f *fixture, test func(*takeover)) {
	synctest.Test(t, func(t *testing.T) {
		sim := f.replay(t)
		time.Sleep(downtime)
		test(&takeover{Scenario: &scenario.Scenario{T: t, Sim: sim}, situation: s, fixture: f, start: time.Now(), before: sim.World(), calls: len(sim.Calls())})
	})
}

func (u *takeover) startOn(stateFile []byte, opts state.Options) {
	u.Scenario = scenario.StartOn(u.T, u.Sim, scenario.Options{State: opts}, stateFile)
}

func TestWorkGoesOnToItsEnd(t *testing.T) { forEachSituation(t, workGoesOn) }

func workGoesOn(t *testing.T, s situation, f *fixture) {
	takeOver(t, s, f, func(u *takeover) {
		u.startOn(f.State, state.Options{})
		u.wantOutcome()
		u.wantEventsKept()
	})
}

func TestWorkGoesOnFromABackup(t *testing.T) {
	forEachSituation(t, func(t *testing.T, s situation, f *fixture) {
		takeOver(t, s, f, func(u *takeover) {
			path := filepath.Join(u.T.TempDir(), "state.db")
			scenario.Must(state.Restore(u.T.Context(), f.stateFile(u.T), path, state.RestoreOptions{}))(u.T)
			u.startOn(scenario.Must(os.ReadFile(path))(u.T), state.Options{})
			u.Pass(time.Minute)
			u.wantNoWrite()
			u.restored = true
			for _, r := range f.shown(u.T).Snapshot {
				if !r.Paused {
					u.Of(r.Name).Resume()
				}
			}
			u.wantOutcome()
		})
	})
}

// The first commit is the one that stores the new format.
func TestTheUpgradeCanBeKilledAtAnyCommit(t *testing.T) {
	const commits = 5
	forEachSituation(t, func(t *testing.T, s situation, f *fixture) {
		for survived := range int32(commits) {
			for _, lastCalls := range []moment{unsent, sent} {
				t.Run(fmt.Sprintf("%d commits, their calls %s", survived, lastCalls), func(t *testing.T) {
					takeOver(t, s, f, func(u *takeover) {
						if u.runUntilKilled(survived, lastCalls) {
							u.Start()
							u.wantOutcome()
							u.wantEventsKept()
						}
					})
				})
			}
		}
	})
}

// runUntilKilled starts a daemon that stores only so many commits, and stops it.
// It reports whether the daemon had that many to make.
func (u *takeover) runUntilKilled(commits int32, lastCalls moment) bool {
	var attempts atomic.Int32
	var over atomic.Bool
	killed := errors.New("the daemon was killed")
	u.startOn(u.fixture.State, state.Options{BeforeCommit: func() error {
		if !over.Load() && attempts.Add(1) > commits {
			return killed
		}
		return nil
	}})
	u.Link.Intercept(func(call *simtest.Call) (*http.Response, error) {
		if n := attempts.Load(); n > commits || n == commits && lastCalls == unsent {
			return call.Hang()
		}
		return call.Send()
	})
	u.Pass(20 * time.Second)
	u.Stop()
	over.Store(true)
	u.Link.Restore()
	return attempts.Load() >= commits
}

func (u *takeover) wantNoWrite() {
	u.T.Helper()
	for _, call := range u.Sim.Calls()[u.calls:] {
		if again := call.Action == "RegisterTargets" || call.Params["Tag.1.Key"] == "spotd:claim"; call.IsWrite() && (!u.restored || !again) {
			u.T.Errorf("the upgrade called %s with %v", call.Action, call.Params)
		}
	}
}

func (u *takeover) wantOutcome() {
	u.T.Helper()
	if u.Pass(5 * time.Minute); u.situation.idle {
		u.wantNoWrite()
	}
	requests, want := u.fixture.shown(u.T).Snapshot, u.situation.want
	for _, r := range requests {
		if u.situation.then != nil {
			u.situation.then(u.Of(r.Name), u.fixture)
		}
	}
	// Every timer that the release had set runs out in this time.
	u.Pass(30 * time.Minute)
	if want == nil {
		u.wantNoWrite()
		expect.Equal(u.T, "the instances", instanceStates(u.Sim.World()), instanceStates(u.before))
	}
	for _, r := range requests {
		if want == nil {
			expect.Equal(u.T, r.Name+"'s phase", u.Of(r.Name).Status().Phase, spotdv1.Status_Ready)
		} else {
			want.check(u.T, scenario.Kind(r.Name), u.Of(r.Name).Get().GetStatus().GetPhase(), u.Sim.World(), u.start)
		}
	}
	expect.Equal(u.T, "the number of strays", len(u.Strays()), 0)
	if want == nil || want.phase != gone {
		writes := u.WatchWrites()
		wantUnchanged(u.T, u.API(), u.fixture.Spec)
		u.Pass(2 * time.Minute)
		expect.Equal(u.T, "the writes after an apply of the same file", writes(), nil)
	}
}

func (want *outcome) check(t *testing.T, kind scenario.Kind, phase spotdv1.Status_Phase, world ec2sim.World, since time.Time) {
	t.Helper()
	world.Instances = slices.DeleteFunc(world.Instances, func(i ec2sim.Instance) bool { return i.InstanceType != instanceTypes[kind] })
	lowest := world.CapacityRange(since, world.At, nil).LowestReady
	got := outcome{phase: phase, image: want.image, launched: len(world.Instances), floor: min(lowest, want.floor)}
	for _, i := range world.Instances {
		switch {
		case !i.EndedAt.IsZero():
		case i.Image == want.image && i.State == ec2sim.Running && i.Lifecycle == ec2sim.Spot:
			got.live++
		default:
			t.Errorf("%s has %s, which is %s, %s and from %s", kind, i.ID, i.State, i.Lifecycle, i.Image)
		}
	}
	if got != *want {
		t.Errorf("%s: got %+v, want %+v", kind, got, *want)
	}
}

func wantUnchanged(t *testing.T, api spotdv1.SpotRequestServiceClient, file string) {
	t.Helper()
	for _, result := range scenario.Must(api.Apply(t.Context(), &spotdv1.ApplyRequest{SpotRequests: scenario.Parse(t, file)}))(t).Results {
		if result.Plan.Action != spotdv1.Action_ACTION_NONE {
			t.Errorf("the same file is now a change: %v", result.Plan)
		}
	}
}

func (u *takeover) wantEventsKept() { wantEventsKept(u.T, u.API(), u.fixture.shown(u.T)) }

// wantEventsKept checks that the log goes on from the release's with no gap,
// and that a watch resumes from the release's cursors.
func wantEventsKept(t *testing.T, api spotdv1.SpotRequestServiceClient, before *spotdv1.WatchResponse) {
	t.Helper()
	all := show(t, api).Events
	wantSame(t, "the release's events", all[:min(len(all), len(before.Events))], before.Events)
	for i, e := range all {
		if e.Sequence != uint64(i+1) {
			t.Fatalf("event %d has the sequence number %d", i+1, e.Sequence)
		}
	}
	for _, from := range []int{0, len(before.Events) - 1} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		stream := scenario.Must(api.Watch(ctx, &spotdv1.WatchRequest{Cursor: before.Events[from].Cursor}))(t)
		watched, want := scenario.Must(stream.Recv())(t).Events, all[from+1:]
		for len(watched) < len(want) {
			watched = append(watched, scenario.Must(stream.Recv())(t).Events...)
		}
		cancel()
		wantSame(t, "the events after one of the release's cursors", watched[:len(want)], want)
	}
}
