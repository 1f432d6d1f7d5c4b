//go:build peers

package state

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spotd-project/spotd/internal/state/etcdtest"
	"github.com/spotd-project/spotd/internal/statepb"
)

const testLease = 3 * time.Second

type etcdSite EtcdConfig

func newEtcdSite(cluster *etcdtest.Cluster) etcdSite {
	return etcdSite{Endpoints: cluster.Endpoints(), Prefix: "/" + randomHex(4), Advertise: "a"}
}

func (e etcdSite) open(ctx context.Context, opts Options) (*Store, error) {
	return OpenEtcd(ctx, EtcdConfig(e), opts)
}

func (e etcdSite) restore(ctx context.Context, backup string, opts RestoreOptions) (Restored, error) {
	return RestoreEtcd(ctx, backup, EtcdConfig(e), opts)
}

// as is the site for another replica, with a short lease.
func (e etcdSite) as(name string) etcdSite {
	e.Advertise, e.Lease = name, testLease
	return e
}

func (e etcdSite) proxied(t *testing.T) (etcdSite, *proxy) {
	p := startProxy(t, e.Endpoints[0], nil)
	e.Endpoints = []string{p.address}
	return e, p
}

func wantNotLeader(t *testing.T, err error) (leader string) {
	t.Helper()
	refusal, ok := errors.AsType[*NotLeaderError](err)
	if !ok {
		t.Fatalf("got %v, want a NotLeaderError", err)
	}
	return refusal.Leader
}

func wantSame(t *testing.T, replica, leader *Store) {
	t.Helper()
	eventually(t, "the replica has caught up", func() bool { return replica.Sync(t.Context()) == nil })
	wantRecords(t, recordsOf(replica), recordsOf(leader))
	wantEqual(t, "events", sequences(readAll(t, replica, Query{})), sequences(readAll(t, leader, Query{})))
}

func TestConformanceOnEtcd(t *testing.T) {
	cluster := etcdtest.Start(t, 1)
	runConformance(t, func(*testing.T) site { return newEtcdSite(cluster) })
}

func BenchmarkUpdateOnEtcd(b *testing.B) { benchmarkUpdate(b, newEtcdSite(etcdtest.Start(b, 1)), 64) }

func TestFollowersServeReadsAndTakeOver(t *testing.T) {
	at := newEtcdSite(etcdtest.Start(t, 1))
	opts := Options{MaxLogBytes: 200 << 10}
	a, b := leader(t, at, opts), follower(t, at.as("b"), opts)
	wantEqual(t, "leaders", []string{a.Leader(), b.Leader(), wantNotLeader(t, b.Update(t.Context(), count)), wantNotLeader(t, b.Vouch(t.Context()))},
		[]string{"a", "a", "a", "a"})
	must(t, b.BindAccount(t.Context(), "111111111111"))
	wantError(t, a.BindAccount(t.Context(), "222222222222"), ErrWrongAccount)

	heard := make(chan string, 1)
	cancel := b.Subscribe(func(name string) { heard <- name })
	put(t, a, bulky("a", 2<<20))
	wantEqual(t, "change heard of", <-heard, "a")
	cancel()

	rng, model := rand.New(rand.NewPCG(7, 8)), map[string]*Record{}
	for range 60 {
		update(t, a, func(tx *Tx) { mutate(rng, tx, model); tx.SaveReceipt("r", nil) })
		_, err := b.ParseCursor(a.Tail("", 0).String())
		must(t, err)
	}
	put(t, a, bulky("bulky", 2<<20))
	wantSame(t, b, a)

	// A campaign that is given up must not stand in anyone's way.
	brief, stop := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer stop()
	_, err := follower(t, at.as("c"), opts).Lead(brief)
	wantError(t, err, context.DeadlineExceeded)

	must(t, a.Close())
	start := time.Now()
	lead(t, b)
	if took := time.Since(start); took > testLease {
		t.Errorf("a clean handover took %v", took)
	}
	wantEqual(t, "receipt", hasReceipt(t, b, "r"), true)
	put(t, b, bulky("bulky", 10))
	wantSame(t, follower(t, at, opts), b)
}

func TestLeaderThatIsCutOffStopsBeforeTheNextStarts(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, 1)
	at := newEtcdSite(cluster)
	via, proxy := at.as("a").proxied(t)
	a, b := follower(t, via, Options{}), follower(t, at.as("b"), Options{})
	term := lead(t, a)
	put(t, a, newRecord("doomed", 2))
	from := a.Tail("", 0)

	proxy.with(func() { proxy.cut = true })
	start := time.Now()
	lead(t, b)
	if took := time.Since(start); took > 2*testLease || term.Err() == nil {
		t.Errorf("the next leader came after %v, with the old term's error %v", took, term.Err())
	}
	wantNotLeader(t, a.Vouch(t.Context()))
	wantNotLeader(t, a.Update(t.Context(), count))

	// What it missed is compacted away, and yet its watchers see no gap.
	update(t, b, func(tx *Tx) { tx.Delete("doomed") })
	for range 5 {
		must(t, b.Update(t.Context(), count))
	}
	cluster.Compact()
	heard := make(chan string, 10)
	defer a.Subscribe(func(name string) { heard <- name })()
	proxy.heal()
	must(t, watch(t.Context(), a, from, 6))
	wantSame(t, a, b)
	wantEqual(t, "changes heard of", map[string]bool{<-heard: true, <-heard: true}, map[string]bool{"doomed": true, "counter": true})
	eventually(t, "it knows the leader", func() bool { return a.Leader() == "b" })

	must(t, b.Close())
	lead(t, a)
	must(t, a.Update(t.Context(), count))
	wantCount(t, a, 6)
}

func TestDeposedLeaderCannotWrite(t *testing.T) {
	cluster := etcdtest.Start(t, 1)
	for _, r := range []*Record{newRecord("small", 0), newRecord("large", 500), bulky("huge", 3<<20)} {
		at := newEtcdSite(cluster)
		a := follower(t, at, Options{})
		term := lead(t, a)
		// The lease stays, so only the fence can tell.
		_, err := cluster.Client().Delete(t.Context(), at.Prefix+"/election/", clientv3.WithPrefix())
		must(t, err)
		wantNotLeader(t, a.Update(t.Context(), putting(r)))
		<-term.Done()
		wantRecords(t, recordsOf(leader(t, at.as("b"), Options{})), nil)
	}
}

func TestReplicaThatCannotReadTheStateDoesNotLead(t *testing.T) {
	at := newEtcdSite(etcdtest.Start(t, 1))
	a, b := leader(t, at, Options{}), follower(t, at.as("b"), Options{})
	var newer writes
	newer.put(metaKey, &statepb.Meta{Format: currentFormat() + 1})
	must(t, a.backend.Commit(newer.ops))
	must(t, a.Close())

	_, err := b.Lead(t.Context())
	wantError(t, err, ErrNewerFormat)
	_, err = at.open(t.Context(), Options{})
	wantError(t, err, ErrNewerFormat, at.Prefix, "upgrade")
}

func TestLostReplyIsReadBack(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, 1)
	for _, deposed := range []bool{false, true} {
		at := newEtcdSite(cluster)
		via, proxy := at.proxied(t)
		a, b := leader(t, via, Options{}), follower(t, at.as("b"), Options{})
		proxy.with(func() { proxy.dropReplies = true })
		result := make(chan error)
		go func() { result <- a.Update(t.Context(), count) }()
		must(t, watch(t.Context(), b, Cursor{}, 1))
		next := a
		if deposed {
			_, err := cluster.Client().Delete(t.Context(), at.Prefix+"/election/", clientv3.WithPrefix())
			must(t, err)
			lead(t, b)
			next = b
		}
		proxy.heal()
		must(t, <-result)
		must(t, next.Update(t.Context(), count))
		wantCount(t, next, 2)
	}
}

func TestLargeUpdateIsNeverHalfVisible(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, 1)
	large := []*Record{bulky("bulky", 2<<20), newRecord("crowded", 8000)}
	for i := range 1000 {
		large = append(large, newRecord(fmt.Sprintf("r%04d", i), 0))
	}
	for _, tc := range []struct {
		name, trigger string
		skip          int
		want          []*Record
	}{
		{"while it writes the journal", "/journal/", 1, nil},
		{"before it copies", "/data/_meta", 0, large},
		{"while it copies", "/data/members/", 20, large},
	} {
		t.Run("the leader goes "+tc.name, func(t *testing.T) {
			t.Parallel()
			at := newEtcdSite(cluster)
			via, proxy := at.as("a").proxied(t)
			a, b := leader(t, via, Options{}), follower(t, at.as("b"), Options{})
			proxy.with(func() { proxy.trigger, proxy.skip = []byte(tc.trigger), tc.skip })
			result := make(chan error)
			go func() { result <- a.Update(t.Context(), putting(large...)) }()
			eventually(t, "the leader is cut off", proxy.isCut)

			wantRecords(t, recordsOf(b), nil)
			if tc.skip > 1 { // or else the next leader finishes the copy
				wantRecords(t, recordsOf(follower(t, at.as("c"), Options{})), tc.want)
			}
			lead(t, b)
			wantRecords(t, recordsOf(b), tc.want)
			if err := <-result; (err == nil) != (tc.want != nil) {
				t.Errorf("the update returned %v", err)
			}
			left, err := cluster.Client().Get(t.Context(), at.Prefix+"/journal/", clientv3.WithPrefix(), clientv3.WithCountOnly())
			must(t, err)
			wantEqual(t, "journal keys", left.Count, 0)

			must(t, b.Update(t.Context(), count))
			proxy.heal()
			wantSame(t, a, b)
		})
	}
}

func TestMemberLossAndQuorumLoss(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, 3)
	at := newEtcdSite(cluster)
	a, b := follower(t, at, Options{}), follower(t, at.as("b"), Options{})
	term := lead(t, a)
	for i := range 3 { // one of them leads etcd
		cluster.Kill(i)
		for range 3 {
			must(t, a.Update(t.Context(), count))
		}
		cluster.Restart(i)
		cluster.AwaitHealthy()
	}
	must(t, term.Err())
	wantSame(t, b, a)

	cluster.Kill(0)
	cluster.Kill(1)
	start := time.Now()
	wantError(t, a.Update(t.Context(), count), ErrStorage, "quorum")
	if took := time.Since(start); took > 7*time.Second {
		t.Errorf("the write took %v to fail", took)
	}
	<-term.Done()
	wantEqual(t, "leader", wantNotLeader(t, a.Update(t.Context(), count)), "")
	wantEqual(t, "read without quorum", b.Get("counter").Desired.Request.Generation, 9)

	cluster.Restart(0)
	lead(t, a)
	must(t, a.Update(t.Context(), count))
	total := a.Tail("", 0).Sequence() // the write in doubt may have landed
	wantCount(t, a, int64(total))
	must(t, watch(t.Context(), b, Cursor{}, total))
}

func TestFullEtcdFailsClearly(t *testing.T) {
	t.Parallel()
	at := newEtcdSite(etcdtest.Start(t, 1, "--quota-backend-bytes", "2000000"))
	a, b := leader(t, at, Options{}), follower(t, at.as("b"), Options{})
	var err error
	stored := -1
	for ; err == nil; stored++ {
		err = a.Update(t.Context(), putting(bulky(fmt.Sprint("r", stored), 200<<10)))
	}
	wantError(t, err, ErrStorage, "space exceeded")
	wantEqual(t, "records", len(recordsOf(a)), stored)
	wantSame(t, b, a)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil) // for its certificate
	issuer.Close()
	at := newEtcdSite(etcdtest.Start(t, 1))
	proxy := startProxy(t, at.Endpoints[0], &tls.Config{Certificates: issuer.TLS.Certificates, NextProtos: []string{"h2"}})
	at.Endpoints, at.TLS = []string{proxy.address}, &tls.Config{RootCAs: x509.NewCertPool()}
	if _, err := at.open(t.Context(), Options{}); err == nil || !strings.Contains(err.Error(), "unknown authority") {
		t.Errorf("got %v, want the certificate's fault", err)
	}
	at.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	at.TLS.RootCAs.AddCert(issuer.Certificate())
	put(t, leader(t, at, Options{}), newRecord("web", 1))
}
