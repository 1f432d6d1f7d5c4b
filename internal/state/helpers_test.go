package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/state/kv"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A site is a place where a store can be, on either backend.
type site interface {
	open(ctx context.Context, opts Options) (*Store, error)
	restore(ctx context.Context, backup string, opts RestoreOptions) (Restored, error)
}

type fileSite string

func newFileSite(t testing.TB) fileSite { return fileSite(filepath.Join(t.TempDir(), "state.db")) }

func (f fileSite) open(_ context.Context, opts Options) (*Store, error) { return Open(string(f), opts) }

func (f fileSite) restore(ctx context.Context, backup string, opts RestoreOptions) (Restored, error) {
	return Restore(ctx, backup, string(f), opts)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks for an error of one line that is target and says the words.
func wantError(t testing.TB, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got error %q, want one line that is %q", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("error %q does not say %q", err, word)
		}
	}
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform(), cmpopts.EquateEmpty(), cmpopts.EquateComparable(Cursor{})); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// wantRecords is wantEqual for states too large to diff quickly.
func wantRecords(t testing.TB, got, want []*Record) {
	t.Helper()
	wantEqual(t, "number of records", len(got), len(want))
	for i, w := range want {
		g := got[i]
		same := proto.Equal(g.Desired, w.Desired) && proto.Equal(g.Progress, w.Progress) && len(g.Members) == len(w.Members)
		for j := 0; same && j < len(w.Members); j++ {
			same = proto.Equal(g.Members[j], w.Members[j])
		}
		if !same {
			wantEqual(t, "record", g, w)
		}
	}
}

func eventually(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !met(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

func follower(t testing.TB, at site, opts Options) *Store {
	t.Helper()
	s, err := at.open(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func lead(t testing.TB, s *Store) context.Context {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	defer time.AfterFunc(30*time.Second, cancel).Stop()
	term, err := s.Lead(ctx)
	must(t, err)
	return term
}

func leader(t testing.TB, at site, opts Options) *Store {
	t.Helper()
	s := follower(t, at, opts)
	lead(t, s)
	return s
}

func reopen(t testing.TB, s *Store, at site) *Store {
	t.Helper()
	must(t, s.Close())
	return leader(t, at, s.opts)
}

func member(id string) *statepb.Member { return &statepb.Member{Instance: &spotdv1.Instance{Id: id}} }

func newRecord(name string, members int) *Record {
	r := &Record{
		Desired:  &statepb.Desired{Request: &spotdv1.SpotRequest{Name: name, Uid: "uid-" + name, Generation: 1}},
		Progress: &statepb.Progress{},
	}
	for i := range members {
		r.Members = append(r.Members, member(fmt.Sprintf("i-%017x", i)))
	}
	return r
}

// bumped is r at its next generation.
func bumped(r *Record) *Record {
	next := *r
	next.Desired = proto.CloneOf(r.Desired)
	next.Desired.Request.Generation++
	return &next
}

func event(name string, size int) *spotdv1.Event {
	return &spotdv1.Event{Name: name, Labels: map[string]string{"of": name}, Message: strings.Repeat("x", size)}
}

// putting stores records, each with an event.
func putting(records ...*Record) func(*Tx) error {
	return func(tx *Tx) error {
		for _, r := range records {
			tx.Put(r)
			tx.Emit(event(r.Name(), 10))
		}
		return nil
	}
}

func put(t testing.TB, s *Store, records ...*Record) {
	t.Helper()
	must(t, s.Update(t.Context(), putting(records...)))
}

func update(t testing.TB, s *Store, fn func(*Tx)) {
	t.Helper()
	must(t, s.Update(t.Context(), func(tx *Tx) error {
		fn(tx)
		return nil
	}))
}

func emit(t testing.TB, s *Store, name string, count, size int) {
	t.Helper()
	update(t, s, func(tx *Tx) {
		for range count {
			tx.Emit(event(name, size))
		}
	})
}

func recordsOf(s *Store) []*Record {
	records, _ := s.Snapshot()
	return records
}

func hasReceipt(t testing.TB, s *Store, id string) (found bool) {
	t.Helper()
	update(t, s, func(tx *Tx) { _, found = tx.Receipt(id) })
	return found
}

// readAll pages through the log, and checks each entry against its event.
func readAll(t testing.TB, s *Store, q Query) (events []*spotdv1.Event) {
	t.Helper()
	for more := true; more; {
		page, err := s.Events(t.Context(), q)
		must(t, err)
		for _, entry := range page.Entries {
			e, err := entry.Event()
			must(t, err)
			if e.Name != entry.Name || e.Sequence != entry.Sequence || e.Labels["of"] != entry.Labels["of"] {
				t.Fatalf("entry %+v does not describe %v", entry, e)
			}
			events = append(events, e)
		}
		q.After, more = page.Next, page.More
	}
	return events
}

func sequences(events []*spotdv1.Event) (all []uint64) {
	for _, e := range events {
		all = append(all, e.Sequence)
	}
	return all
}

// watch follows the log up to a sequence, and fails on a gap or a repeat.
func watch(ctx context.Context, s *Store, from Cursor, last uint64) error {
	for next := from.Sequence() + 1; next <= last; {
		page, err := s.Follow(ctx, from)
		if err != nil {
			return err
		}
		for _, entry := range page.Entries {
			if entry.Sequence != next {
				return fmt.Errorf("got event %d, want %d", entry.Sequence, next)
			}
			next++
		}
		from = page.Next
	}
	return nil
}

func backUp(t testing.TB, s *Store) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "backup.db"))
	must(t, err)
	defer file.Close()
	must(t, s.Backup(t.Context(), file))
	return file.Name()
}

func storedKeys(t testing.TB, s *Store, dir string) (keys []string) {
	t.Helper()
	must(t, s.backend.Scan(t.Context(), func(key string, _ []byte) error {
		if strings.HasPrefix(key, dir) {
			keys = append(keys, key)
		}
		return nil
	}))
	return keys
}

// spy notes the keys of each commit, deleted ones with a minus.
type spy struct {
	kv.Backend
	commits [][]string
}

func spyOn(s *Store) *spy {
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	s.updateMu.Lock()
	defer s.updateMu.Unlock()
	spy := &spy{Backend: s.backend}
	s.backend = spy
	return spy
}

func (s *spy) Commit(ops []kv.Op) error {
	var keys []string
	for _, op := range ops {
		if op.Delete {
			op.Key = "-" + op.Key
		}
		keys = append(keys, op.Key)
	}
	s.commits = append(s.commits, keys)
	return s.Backend.Commit(ops)
}
