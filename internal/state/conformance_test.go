package state

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// conformance is what every backend must do.
var conformance = map[string]func(*testing.T, site){
	"random updates match a model, across restarts": testAgainstModel,
	"only what changed is written":                  testWritesOnlyChanges,
	"a failed update leaves no trace":               testFailedUpdate,
	"concurrent updates are serial":                 testConcurrentUpdates,
	"a failed commit is undone and heals":           testFailedCommit,
	"large updates and values are stored whole":     testLargeUpdates,
	"receipts survive a restart":                    testReceipts,
	"postings and bookings outlive a leader":        testLedger,
	"the first account binds":                       testAccount,
	"subscribers hear of puts and deletes":          testSubscribe,
	"closing ends terms, watches and updates":       testClose,
	"the log pages, filters and tails":              testPaging,
	"the log is selected by labels and time":        testSelecting,
	"a stalled watcher catches up":                  testStalledWatcher,
	"the log is trimmed by size":                    testTrimBySize,
	"the log is trimmed by age":                     testTrimByAge,
	"cursors are checked":                           testCursors,
	"a backup is consistent under writes":           testBackupUnderWrites,
	"a restore pauses and starts a new history":     testRestore,
	"a restore guards existing state":               testRestoreGuards,
}

func runConformance(t *testing.T, newSite func(*testing.T) site) {
	for name, test := range conformance {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t))
		})
	}
}

func TestConformanceOnBolt(t *testing.T) {
	runConformance(t, func(t *testing.T) site { return newFileSite(t) })
}

// mutate makes one random change, in tx and in the model. The names are
// prefixes of each other, to catch keys that run together.
func mutate(rng *rand.Rand, tx *Tx, model map[string]*Record) {
	name := []string{"a", "a-b", "a.b", "ab", "b"}[rng.IntN(5)]
	old := tx.Get(name)
	switch choice := rng.IntN(6); {
	case choice == 0:
		tx.Delete(name)
		delete(model, name)
		return
	case old == nil:
		model[name] = newRecord(name, rng.IntN(200))
	case choice == 1:
		model[name] = bumped(old)
	default:
		next := &Record{Desired: old.Desired, Progress: &statepb.Progress{Status: &spotdv1.Status{ObservedGeneration: rng.Int64()}}}
		for _, m := range append(slices.Clone(old.Members), member(fmt.Sprintf("i-%x", rng.Uint64()))) {
			switch rng.IntN(10) {
			case 0:
			case 1:
				next.Members = append(next.Members, &statepb.Member{Instance: &spotdv1.Instance{Id: memberID(m), Zone: fmt.Sprint(rng.Int())}})
			default:
				next.Members = append(next.Members, m)
			}
		}
		slices.SortFunc(next.Members, func(a, b *statepb.Member) int { return strings.Compare(memberID(a), memberID(b)) })
		model[name] = next
	}
	tx.Put(model[name])
	tx.Emit(event(name, rng.IntN(9000)))
}

func sorted(model map[string]*Record) []*Record {
	return slices.SortedFunc(maps.Values(model), func(a, b *Record) int { return strings.Compare(a.Name(), b.Name()) })
}

func testAgainstModel(t *testing.T, at site) {
	rng, model := rand.New(rand.NewPCG(1, 2)), map[string]*Record{}
	s := leader(t, at, Options{MaxLogBytes: 200 << 10})
	id := s.ID()
	for i := range 120 {
		var seen []*Record
		update(t, s, func(tx *Tx) {
			for range 1 + rng.IntN(4) {
				mutate(rng, tx, model)
			}
			seen = slices.Collect(tx.All())
		})
		wantRecords(t, seen, sorted(model))
		if i%15 == 14 {
			s = reopen(t, s, at)
		}
		wantRecords(t, recordsOf(s), sorted(model))
	}
	wantEqual(t, "id", s.ID(), id)
}

func testWritesOnlyChanges(t *testing.T, at site) {
	s := leader(t, at, Options{})
	old := newRecord("web", 0)
	old.Members = []*statepb.Member{member("a"), member("b"), member("c"), member("d")}
	put(t, s, old)
	spy := spyOn(s)

	update(t, s, func(*Tx) {})
	update(t, s, func(tx *Tx) {
		tx.Put(&Record{Desired: old.Desired, Progress: old.Progress, Members: slices.Clone(old.Members)})
	})
	update(t, s, func(tx *Tx) { tx.Delete("absent") })
	update(t, s, func(tx *Tx) { tx.Put(newRecord("brief", 1)); tx.Delete("brief") })
	s.sweep()
	next := &Record{Desired: old.Desired, Progress: &statepb.Progress{}, Members: []*statepb.Member{old.Members[1], member("c"), member("cc"), old.Members[3]}}
	update(t, s, func(tx *Tx) { tx.Put(next) })

	wantEqual(t, "commits", spy.commits, [][]string{{"_meta", "-members/web/a", "members/web/c", "members/web/cc", "requests/web/progress"}})
	if s.Get("web") != next {
		t.Error("Get does not return the record that was put")
	}
}

func testFailedUpdate(t *testing.T, at site) {
	s := leader(t, at, Options{})
	good := newRecord("web", 0)
	withMembers := func(ids ...string) *Record {
		r := newRecord("bad", 0)
		for _, id := range ids {
			r.Members = append(r.Members, member(id))
		}
		return r
	}
	for want, fn := range map[string]func(*Tx) error{
		"no thanks":            func(*Tx) error { return errors.New("no thanks") },
		`named ""`:             putting(newRecord("", 0)),
		`named "a/b"`:          putting(newRecord("a/b", 0)),
		"without its progress": putting(&Record{Desired: good.Desired}),
		`"a" is out of order`:  putting(withMembers("b", "a")),
		`"b" is out of order`:  putting(withMembers("b", "b")),
		`member named "a\x00"`: putting(withMembers("a\x00")),
		"UTF-8":                func(tx *Tx) error { tx.Emit(&spotdv1.Event{Message: "\xff"}); return nil },
	} {
		err := s.Update(t.Context(), func(tx *Tx) error {
			tx.SaveReceipt("r", nil)
			return errors.Join(putting(good)(tx), fn(tx))
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one that says %s", err, want)
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, s.Update(cancelled, putting(good)), context.Canceled)

	put(t, s, newRecord("next", 0))
	wantRecords(t, recordsOf(s), []*Record{newRecord("next", 0)})
	wantEqual(t, "events", sequences(readAll(t, s, Query{})), []uint64{1})
	wantEqual(t, "receipt", hasReceipt(t, s, "r"), false)
}

// count raises the generation of "counter", with one event for each step.
func count(tx *Tx) error {
	if r := tx.Get("counter"); r != nil {
		return putting(bumped(r))(tx)
	}
	return putting(newRecord("counter", 0))(tx)
}

func wantCount(t testing.TB, s *Store, want int64) {
	t.Helper()
	wantEqual(t, "counter", s.Get("counter").Desired.Request.Generation, want)
	wantEqual(t, "events", int64(len(readAll(t, s, Query{Name: "counter"}))), want)
}

func testConcurrentUpdates(t *testing.T, at site) {
	const writers, each = 32, 20
	s := leader(t, at, Options{})
	start := s.Tail("", 0)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if err := watch(t.Context(), s, start, writers*each); err != nil {
				t.Error(err)
			}
		})
	}
	for range writers {
		wg.Go(func() {
			for range each {
				if err := s.Update(t.Context(), count); err != nil {
					t.Error(err)
				}
				if records, cursor := s.Snapshot(); uint64(records[0].Desired.Request.Generation) != cursor.Sequence() {
					t.Errorf("snapshot %v is not that of %v", records[0].Desired, cursor)
				}
			}
		})
	}
	wg.Wait()
	wantCount(t, reopen(t, s, at), writers*each)
}

func testFailedCommit(t *testing.T, at site) {
	var commits, acknowledged atomic.Int64
	s := leader(t, at, Options{BeforeCommit: func() error {
		if commits.Add(1)%3 == 0 {
			return syscall.ENOSPC
		}
		return nil
	}})
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 20 {
				if err := s.Update(t.Context(), count); err == nil {
					acknowledged.Add(1)
				} else if !errors.Is(err, ErrStorage) || !errors.Is(err, syscall.ENOSPC) {
					t.Errorf("got %v, want ErrStorage with its cause", err)
				}
			}
		})
	}
	wg.Wait()
	if acknowledged.Load() == 8*20 {
		t.Fatal("no commit failed")
	}
	wantCount(t, s, acknowledged.Load())
	wantCount(t, reopen(t, s, at), acknowledged.Load())
}

// bulky is a record whose Desired takes size bytes or so.
func bulky(name string, size int) *Record {
	r := newRecord(name, 0)
	r.Desired.Request.Adopt = []string{strings.Repeat("0123456", size/7)}
	return r
}

func testLargeUpdates(t *testing.T, at site) {
	s := leader(t, at, Options{})
	want := []*Record{bulky("bulky", 3<<20), newRecord("crowded", 2000)}
	for i := range 300 {
		want = append(want, newRecord(fmt.Sprintf("r%04d", i), 0))
	}
	put(t, s, want...)
	emit(t, s, "loud", 1, 2<<20)
	s = reopen(t, s, at)
	wantRecords(t, recordsOf(s), want)
	wantEqual(t, "size of the event", len(readAll(t, s, Query{Name: "loud"})[0].Message), 2<<20)

	want[0] = bulky("bulky", 1<<20)
	put(t, s, want[0])
	want[0] = bulky("bulky", 100)
	put(t, s, want[0])
	wantRecords(t, recordsOf(reopen(t, s, at)), want)
}

func testReceipts(t *testing.T, at site) {
	const id = "any/bytes\x00\xff"
	s := leader(t, at, Options{})
	update(t, s, func(tx *Tx) { tx.SaveReceipt(id, []byte("answer")); tx.SaveReceipt("empty", nil) })
	s = reopen(t, s, at)
	var data []byte
	update(t, s, func(tx *Tx) { data, _ = tx.Receipt(id) })
	wantEqual(t, "receipt", string(data), "answer")
	wantEqual(t, "found", []bool{hasReceipt(t, s, "empty"), hasReceipt(t, s, "other")}, []bool{true, false})
}

func testAccount(t *testing.T, at site) {
	s := follower(t, at, Options{})
	wantEqual(t, "account", s.Account(), "")
	must(t, s.BindAccount(t.Context(), "111111111111"))
	s = reopen(t, s, at)
	wantError(t, s.BindAccount(t.Context(), "222222222222"), ErrWrongAccount, "111111111111", "222222222222")
	must(t, s.BindAccount(t.Context(), "111111111111"))
	wantEqual(t, "account", s.Account(), "111111111111")
}

func testSubscribe(t *testing.T, at site) {
	s := leader(t, at, Options{})
	var heard []string
	cancel := s.Subscribe(func(name string) { heard = append(heard, fmt.Sprint(name, " ", s.Get(name) != nil)) })
	put(t, s, newRecord("a", 0))
	put(t, s, s.Get("a"))
	update(t, s, func(tx *Tx) { tx.Delete("a") })
	cancel()
	put(t, s, newRecord("b", 0))
	wantEqual(t, "calls", heard, []string{"a true", "a false"})
}

func testClose(t *testing.T, at site) {
	s := follower(t, at, Options{})
	term := lead(t, s)
	must(t, s.Vouch(term))
	watched := make(chan error)
	go func() { watched <- watch(t.Context(), s, Cursor{}, 1) }()
	must(t, s.Close())
	<-term.Done()
	_, err := s.Lead(t.Context())
	for _, err := range []error{err, <-watched, s.Vouch(t.Context()), s.Update(t.Context(), count)} {
		wantError(t, err, ErrClosed)
	}
}
