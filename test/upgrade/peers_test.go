//go:build peers

package upgrade

import (
	"bytes"
	"flag"
	"strings"
	"testing"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/ec2sim/simtest"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/state/boltkv"
	"github.com/spotd-project/spotd/internal/state/etcdkv"
	"github.com/spotd-project/spotd/internal/state/etcdtest"
	"github.com/spotd-project/spotd/internal/state/kv"
	"github.com/spotd-project/spotd/test/internal/harness"
	"github.com/spotd-project/spotd/test/internal/scenario"
)

var update = flag.Bool("update", false, "write what the release leaves to testdata")

// The release is killed at a slightly different point in each run.
func TestTheReleaseReachesEachSituation(t *testing.T) {
	for _, s := range situations {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			r := startRelease(t)
			s.arrange(r)
			f := r.record()
			if *update {
				f.save(t, s.name)
			}
			workGoesOn(t, s, f)
		})
	}
}

func TestEtcdOpensWhole(t *testing.T) {
	etcd := etcdtest.Start(t, 1)
	forEachSituation(t, func(t *testing.T, s situation, f *fixture) {
		at := func(prefix string) state.EtcdConfig {
			return state.EtcdConfig{Endpoints: etcd.Endpoints(), Prefix: prefix + s.name}
		}
		leading := func(config state.EtcdConfig) func() (*state.Store, error) {
			return func() (*state.Store, error) {
				store, err := state.OpenEtcd(t.Context(), config, keepEvents)
				if err == nil {
					_, err = store.Lead(t.Context())
				}
				return store, err
			}
		}
		copyToEtcd(t, f.stateFile(t), at("/copied/"))
		wantWhole(t, serve(t, leading(at("/copied/"))), f)

		scenario.Must(state.RestoreEtcd(t.Context(), f.stateFile(t), at("/restored/"), state.RestoreOptions{}))(t)
		wantRestored(t, serve(t, leading(at("/restored/"))), f)
	})
}

// copyToEtcd stores a file's keys as they are, which a restore would not.
func copyToEtcd(t *testing.T, path string, config state.EtcdConfig) {
	t.Helper()
	var ops []kv.Op
	check(t, boltkv.File(path)(func(key string, value []byte) error {
		ops = append(ops, kv.Op{Key: key, Value: bytes.Clone(value)})
		return nil
	}))
	db := scenario.Must(etcdkv.Connect(t.Context(), config))(t)
	defer db.Close()
	check(t, db.Follow(t.Context(), noMirror{}))
	scenario.Must(db.Lead(t.Context()))(t)
	check(t, db.Commit(ops))
}

type noMirror struct{}

func (noMirror) Load(source kv.Source) error {
	return source(func(string, []byte) error { return nil })
}
func (noMirror) Apply([]kv.Op) error { return nil }

func TestTodaysDaemonTakesOverFromTheRelease(t *testing.T) {
	// Without target groups, nothing waits for minutes of real time.
	rollOut := func(r *release) (start time.Time) {
		r.apply(eachKind("capacity: 3", oneByOne), "--wait")
		start = time.Now()
		r.apply(eachKind("capacity: 3", oneByOne, newImage))
		r.await("a part of the rollout", partlyRolledOut)
		return start
	}
	wantRolledOut := func(r *release, d *harness.Daemon, start time.Time) {
		r.t.Helper()
		d.MustCLI("wait", string(scenario.EC2Fleet), string(scenario.SpotFleet), string(scenario.SpotInstance))
		wantUnchanged(r.t, d.Client().SpotRequestServiceClient, r.spec)
		for _, kind := range scenario.AllKinds {
			rolledOut.check(r.t, kind, spotdv1.Status_Ready, r.sim.World(), start)
		}
	}

	t.Run("on a file", func(t *testing.T) {
		t.Parallel()
		r := startRelease(t)
		start, shown := rollOut(r), r.kill()
		r.BinDir = harness.BinDir(t)
		r.Start()
		wantRolledOut(r, r.Daemon, start)
		wantEventsKept(t, r.Client().SpotRequestServiceClient, shown)

		r.Stop()
		r.BinDir = harness.ReleaseBinDir(t)
		if got := harness.Run(t, r.Command("spotd", r.Flags...)); got.Code == 0 || !strings.Contains(got.Stderr, "it has format 2") {
			t.Errorf("the release does not refuse the upgraded state: %+v", got)
		}
	})
	t.Run("from a backup", func(t *testing.T) {
		t.Parallel()
		r := startRelease(t)
		start := rollOut(r)
		r.freeze()
		r.MustCLI("backup", "backup")
		r.kill()
		d := harness.NewDaemon(t, r.sim.URL)
		harness.MustRun(t, d.Command("spotd", "restore", r.Dir+"/backup", "--config", d.ConfigFile, "--state-dir", d.StateDir))
		d.Start()
		d.MustCLI("resume", "--all")
		wantRolledOut(r, d, start)
	})
	t.Run("as a replica that followed it", func(t *testing.T) {
		t.Parallel()
		flags := []string{"--store", "etcd://" + etcdtest.Start(t, 1).Endpoints()[0], "--etcd-lease", "2s"}
		r := startRelease(t, flags...)
		r.AwaitLog("msg=leading")
		d := harness.StartDaemon(t, r.sim.URL, flags...)
		start, shown := rollOut(r), r.kill()
		d.AwaitLog("msg=leading")
		wantRolledOut(r, d, start)
		wantEventsKept(t, d.Client().SpotRequestServiceClient, shown)
	})
}

func TestTheReleasesSpotcliWorksWithTodaysDaemon(t *testing.T) {
	t.Parallel()
	sim := harness.StartSim(t, ec2sim.Options{})
	d := harness.StartDaemon(t, sim.URL)
	d.BinDir = harness.ReleaseBinDir(t)
	lines := []string{"capacity: 2", "rollout: {ready: signal}", slowDrain}
	d.WriteFile("web.yaml", scenario.File("web", lines...))
	d.WriteFile("new.yaml", scenario.File("web", append(lines, newImage)...))
	d.WriteFile("box.yaml", scenario.File("box", "kind: ec2-fleet", "capacity: 1", stop))
	d.WriteFile("new-box.yaml", scenario.File("box", "kind: ec2-fleet", "capacity: 1", stop, newImage))
	for _, hook := range []string{"ready", "drain"} {
		cmd := d.Command("spotcli", "hook", "web", "--on", hook, "--", "true")
		check(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	}

	for _, step := range []struct {
		args, want string
		code, live int
	}{
		{args: "plan -f web.yaml --detailed-exitcode", want: "+ web", code: 2},
		{args: "apply -f web.yaml --wait", want: "web is Ready: 2 of 2 ready", live: 2},
		{args: "apply -f web.yaml", want: "web unchanged", live: 2},
		{args: "get", want: "2/2", live: 2},
		{args: "get web -o yaml", want: "capacity: 2", live: 2},
		{args: "describe web", want: "Latest events", live: 2},
		{args: "instances -o wide", want: simtest.Image, live: 2},
		{args: "why web", want: "Nothing is wrong", live: 2},
		{args: "apply -f new.yaml --wait", want: "replaces 2 instances", live: 2},
		{args: "rollout status web", want: "runs revision 2", live: 2},
		{args: "rollout history web", want: simtest.OtherImage, live: 2},
		{args: "rollout undo web --wait", want: "web is Ready", live: 2},
		{args: "scale web 1 --wait", want: "1 of 1 ready", live: 1},
		{args: "pause web", want: "web paused", live: 1},
		{args: "wait web", want: "web is paused", code: 3, live: 1},
		{args: "resume --all", want: "web resumed", live: 1},
		{args: "events web", want: "instance-confirmed", live: 1},
		{args: "prices m5.large", want: "m5.large", live: 1},
		{args: "strays", want: "No strays", live: 1},
		{args: "backup copy.db", want: "copy.db", live: 1},
		{args: "version", want: ec2sim.AccountID, live: 1},
		{args: "delete web --yes --wait", want: "web is gone"},
		{args: "apply -f box.yaml --wait", want: "box is Ready", live: 1},
		{args: "plan -f new-box.yaml", want: "needs --discard-disks", live: 1},
		{args: "apply -f new-box.yaml", want: "--discard-disks", code: 1, live: 1},
		{args: "apply -f new-box.yaml --discard-disks --wait", want: "box is Ready", live: 1},
		{args: "release box --wait", want: "box is released", live: 1},
	} {
		got := d.CLI(strings.Fields(step.args)...)
		if live := len(sim.LiveInstances()); got.Code != step.code || !strings.Contains(got.Stdout+got.Stderr, step.want) || live != step.live {
			t.Fatalf("%s: got %+v with %d live instances, want %+v", step.args, got, live, step)
		}
	}
}
