//go:build peers

package robustness

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/state/etcdkv"
	"github.com/spotd-project/spotd/internal/state/etcdtest"
	"github.com/spotd-project/spotd/test/internal/harness"
)

// These tests run one at a time, since they measure leases in real time.

// shortLease lets a test have several terms, and still outlasts an election in etcd.
const shortLease = 4 * time.Second

// A cluster is a busy world with three replicas on three members of etcd.
type cluster struct {
	*world
	etcd  *etcdtest.Cluster
	lease time.Duration
	// Each replica signs its calls with its key here.
	replicas map[string]*harness.Daemon
}

func storeURL(etcd *etcdtest.Cluster) string { return "etcd://" + strings.Join(etcd.Endpoints(), ",") }

// onEtcd takes the place of a daemon's state directory.
func onEtcd(d *harness.Daemon, etcd *etcdtest.Cluster) *harness.Daemon {
	i := slices.Index(d.Flags, "--state-dir")
	d.Flags = slices.Replace(d.Flags, i, i+2, "--store", storeURL(etcd))
	return d
}

func startCluster(t *testing.T, seed uint64, lease time.Duration) *cluster {
	c := &cluster{etcd: etcdtest.Start(t, 3), world: newWorld(t, *seedFlag+seed), lease: lease, replicas: map[string]*harness.Daemon{}}
	var daemons []*harness.Daemon
	for i := range 3 {
		key, d := fmt.Sprint("replica", i), onEtcd(c.newDaemon("--etcd-lease", lease.String()), c.etcd)
		d.Env = append(d.Env, "AWS_ACCESS_KEY_ID="+key)
		d.Start()
		c.replicas[key], daemons = d, append(daemons, d)
	}
	c.populate(daemons...)
	return c
}

// inMidRollout has a fault strike the caller at the next write of a rollout, and returns that write.
func (c *cluster) inMidRollout(at side, fault func(leader *harness.Daemon) (ended bool)) write {
	struck := make(chan write, 1)
	c.tap.locked(func() {
		c.tap.strike = func(call write, s side) bool {
			if s != at || call.activity != rolling || !slices.Contains(movesCapacity, call.action) {
				return false
			}
			c.tap.strike = nil
			ended := fault(c.replicas[call.caller])
			call.at = time.Now()
			struck <- call
			return ended
		}
	})
	select {
	case call := <-struck:
		return call
	case <-c.done:
	case <-time.After(*patience):
	}
	c.finish()
	c.t.Fatal("no rollout came for the fault to strike")
	return write{}
}

var movesCapacity = []string{
	"CreateFleet", "RequestSpotFleet", "RequestSpotInstances", "ModifyFleet", "ModifySpotFleetRequest",
	"DeleteFleets", "CancelSpotFleetRequests", "CancelSpotInstanceRequests", "TerminateInstances",
}

func (c *cluster) writesSince(at time.Time) (writes []write) {
	c.tap.locked(func() {
		writes = slices.DeleteFunc(slices.Clone(c.tap.writes), func(w write) bool { return w.at.Before(at) })
	})
	return writes
}

// awaitWrite returns the first write since some time by any replica but one.
func (c *cluster) awaitWrite(since time.Time, except string) (first write) {
	harness.Eventually(c.t, "a leader to act", func() bool {
		writes := slices.DeleteFunc(c.writesSince(since), func(w write) bool { return w.caller == except })
		if len(writes) > 0 {
			first = writes[0]
		}
		return len(writes) > 0
	})
	return first
}

func (c *cluster) awaitSuccessor(last write) {
	next := c.awaitWrite(last.at, last.caller)
	took := next.at.Sub(last.at)
	c.t.Logf("%s was struck at a %s; %s acted %v later, with a lease of %v", last.caller, last.action, next.caller, took.Round(time.Millisecond), c.lease)
	if took > 2*c.lease {
		c.t.Errorf("a new leader took %v to act, which is over two leases of %v", took, c.lease)
	}
}

func (c *cluster) finish() {
	c.enough()
	var total totals
	total.add(c.judge())
	c.t.Log(&total)
	demand(c.t, total.missing(25, nil)) // half the traffic of the slice
}

func kill(d *harness.Daemon) bool { d.Kill(); return true }

func nothing(*harness.Daemon) bool { return false }

func TestReplicasOutliveAKilledLeader(t *testing.T) {
	c := startCluster(t, 0, shortLease)
	for _, s := range slices.Concat(sides, sides) {
		last := c.inMidRollout(s, kill)
		c.awaitSuccessor(last)
		c.replicas[last.caller].Start()
	}
	c.finish()
}

func TestReplicasFailOverWithinTwoDefaultLeases(t *testing.T) {
	c := startCluster(t, 1, etcdkv.DefaultLease)
	last := c.inMidRollout(after, kill)
	c.awaitSuccessor(last)
	c.replicas[last.caller].Start()
	c.finish()
}

func TestReplicasOutliveAFrozenLeader(t *testing.T) {
	c := startCluster(t, 2, shortLease)
	for _, s := range slices.Concat(sides, sides) {
		last := c.inMidRollout(s, func(d *harness.Daemon) bool { d.Signal(syscall.SIGSTOP); return false })
		c.awaitSuccessor(last)
		time.Sleep(c.lease / 2) // so that what the sleeper had in mind is out of date
		deposed, woken := c.replicas[last.caller], time.Now()
		logged := len(deposed.Log())
		deposed.Signal(syscall.SIGCONT)
		harness.Eventually(t, "the old leader to stand by", func() bool { return strings.Contains(deposed.Log()[logged:], "no longer leading") })
		t.Logf("it made %d late writes", count(c.writesSince(woken), func(w write) bool { return w.caller == last.caller }))
	}
	c.finish()
}

func TestReplicasOutliveEachMemberOfEtcd(t *testing.T) {
	c := startCluster(t, 3, shortLease)
	for member := range 3 { // One of them is etcd's leader when its turn comes.
		last := c.inMidRollout(sides[member%2], func(*harness.Daemon) bool { c.etcd.Kill(member); return false })
		c.awaitWrite(last.at.Add(c.lease), "")
		c.etcd.Restart(member)
		c.etcd.AwaitHealthy()
	}
	c.finish()
}

func TestReplicasOutliveCompaction(t *testing.T) {
	c := startCluster(t, 4, shortLease)
	for _, s := range sides {
		// A follower that sleeps through it finds the history that it follows gone.
		leader := c.inMidRollout(s, nothing).caller
		sleeper := c.replicas[map[bool]string{true: "replica1", false: "replica0"}[leader == "replica0"]]
		sleeper.Signal(syscall.SIGSTOP)
		for range 5 {
			c.awaitWrite(time.Now(), "")
			c.etcd.Compact()
		}
		sleeper.Signal(syscall.SIGCONT)
	}
	c.finish()
}

func TestReplicasLeaveEC2AloneWithoutAQuorum(t *testing.T) {
	c := startCluster(t, 5, shortLease)
	lost := c.inMidRollout(after, func(*harness.Daemon) bool {
		c.etcd.Kill(0)
		c.etcd.Kill(1)
		return false
	}).at

	// It asks for nothing, so it does no harm if it turns out to have been stored.
	probe := wish{kind: spotInstance, instanceType: "m5.xlarge"}.request("probe")
	var probes sync.WaitGroup
	for key, d := range c.replicas {
		impatient := d.Client(client.WithRetryPeriod(0))
		probes.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
			defer cancel()
			err := apply(ctx, impatient, probe)
			t.Logf("%s answered a write %v after the loss: %v", key, time.Since(lost).Round(time.Millisecond), err)
			if status.Code(err) != codes.Unavailable || client.Reason(err) == spotdv1.ErrorReason_ERROR_REASON_UNSPECIFIED {
				t.Errorf("%s gave %v, want UNAVAILABLE with a reason", key, err)
			}
		})
	}
	probes.Wait()
	time.Sleep(time.Until(lost.Add(3 * c.lease)))
	// Calls that were committed before the loss may go out until the lease runs out.
	t.Logf("%d writes followed the loss", len(c.writesSince(lost)))
	if late := c.writesSince(lost.Add(c.lease)); len(late) > 0 {
		t.Errorf("with no quorum and no lease, spotd wrote to EC2: %+v", late)
	}

	c.etcd.Restart(0)
	c.etcd.Restart(1)
	c.etcd.AwaitHealthy()
	back := time.Now()
	t.Logf("a leader acted %v after the quorum was back", c.awaitWrite(back, "").at.Sub(back).Round(time.Millisecond))
	c.finish()
}

func TestABackupMovesIntoEtcdAndBack(t *testing.T) {
	sim, etcd := harness.StartSim(t, ec2sim.Options{}), etcdtest.Start(t, 3)
	single, replica := harness.StartDaemon(t, sim.URL), onEtcd(harness.NewDaemon(t, sim.URL), etcd)
	oneOfEachKind(t, single)
	writes, want := writesTo(sim.Sim), get(t, single.Client(), ec2Fleet.String())

	move := func(from, to *harness.Daemon, place ...string) {
		backup := filepath.Join(from.Dir, "backup")
		from.MustCLI("backup", backup)
		from.Stop()
		harness.MustRun(t, to.Command("spotd", append([]string{"restore", backup, "--config", to.ConfigFile}, place...)...))
		to.Start()
		to.MustCLI("resume", "--all")
		awaitEachKind(to)
		c := to.Client()
		awaitReads(t, c, ec2Fleet.String(), spotFleet.String(), spotInstance.String())
		if got := get(t, c, want.Name); got.Uid != want.Uid || !proto.Equal(got.Spec, want.Spec) || got.Status.ReadyCapacity != want.Status.ReadyCapacity {
			t.Errorf("in %v the request is %v, want %v", place, got, want)
		}
		if n, found := writesTo(sim.Sim)-writes, strays(t, c); n > 0 || len(found) > 0 {
			t.Errorf("in %v spotd made %d writes to EC2, and found the strays %v", place, n, found)
		}
	}
	move(single, replica, "--store", storeURL(etcd))
	move(replica, single, "--state-dir", single.StateDir, "--force")
}
