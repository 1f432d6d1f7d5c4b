package state

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/state/boltkv"
	"github.com/spotd-project/spotd/internal/state/kv"
	"github.com/spotd-project/spotd/internal/statepb"
)

func (f fileSite) bytes(t testing.TB) []byte {
	t.Helper()
	data, err := os.ReadFile(string(f))
	must(t, err)
	return data
}

// sampleFile is a closed state file with a few commits in it.
func sampleFile(t *testing.T) fileSite {
	at := newFileSite(t)
	s := leader(t, at, Options{})
	must(t, s.BindAccount(t.Context(), "111111111111"))
	for i := range 3 {
		put(t, s, newRecord(fmt.Sprint("r", i), 60))
		emit(t, s, "r0", 3, 2000)
	}
	must(t, s.Close())
	return at
}

// rewritten copies a state file, checksums and all, with some values changed or, if nil, dropped.
func rewritten(t *testing.T, from fileSite, edit func(key string, value []byte) []byte) fileSite {
	to := newFileSite(t)
	must(t, boltkv.Create(string(to), func(visit kv.Visit) error {
		return boltkv.File(string(from))(func(key string, value []byte) error {
			if value = edit(key, value); value == nil {
				return nil
			}
			return visit(key, value)
		})
	}))
	return to
}

func wantRefused(t *testing.T, at fileSite, target error, words ...string) {
	t.Helper()
	before := at.bytes(t)
	_, err := Open(string(at), Options{})
	wantError(t, err, target, append(words, string(at))...)
	if !bytes.Equal(at.bytes(t), before) {
		t.Error("the file was written to")
	}
}

func TestNewFileIsPrivateAndAlone(t *testing.T) {
	at := newFileSite(t)
	leader(t, at, Options{})
	entries, err := os.ReadDir(filepath.Dir(string(at)))
	must(t, err)
	info, err := os.Stat(string(at))
	must(t, err)
	if len(entries) != 1 || info.Mode() != 0o600 {
		t.Errorf("got files %v, mode %v", entries, info.Mode())
	}
}

func TestSecondDaemonAndOtherAccountLeaveTheFileAlone(t *testing.T) {
	at := sampleFile(t)
	before := at.bytes(t)
	s := leader(t, at, Options{})
	wantRefused(t, at, ErrInUse)
	wantError(t, s.BindAccount(t.Context(), "222222222222"), ErrWrongAccount)
	must(t, s.Close())
	if !bytes.Equal(at.bytes(t), before) {
		t.Error("the file was written to")
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	newer, err := proto.Marshal(&statepb.Meta{Format: currentFormat() + 1})
	must(t, err)
	at := rewritten(t, sampleFile(t), func(key string, _ []byte) []byte {
		if key == metaKey {
			return newer
		}
		return []byte("something new")
	})
	wantRefused(t, at, ErrNewerFormat, "upgrade")
}

func TestLostKeysAreNoticed(t *testing.T) {
	sample := sampleFile(t)
	for _, lost := range []string{metaKey, "requests/r1/desired", "requests/r1/progress", "members/r1/i-00000000000000007", "/r1/", segmentKey(1), segmentKey(12)} {
		wantRefused(t, rewritten(t, sample, func(key string, value []byte) []byte {
			if strings.Contains(key, lost) {
				return nil
			}
			return value
		}), ErrDamaged)
	}
}

// Damage to a free page or to padding is harmless. Any other must be refused.
func TestDamageIsRefusedOrHarmless(t *testing.T) {
	const page = 4096
	sample := sampleFile(t)
	good := sample.bytes(t)
	good = good[:(len(bytes.TrimRight(good, "\x00"))+page-1)/page*page]
	contents := func(at fileSite) (all []string, err error) {
		err = boltkv.File(string(at))(func(key string, value []byte) error {
			all = append(all, key, string(value))
			return nil
		})
		return all, err
	}
	want, err := contents(sample)
	must(t, err)

	at, rng := newFileSite(t), rand.New(rand.NewPCG(3, 4))
	for _, data := range [][]byte{nil, []byte("hello"), bytes.Repeat([]byte("garbage!"), page), good[:2*page], good[:len(good)/2], good[:len(good)-1]} {
		must(t, os.WriteFile(string(at), data, 0o600))
		wantRefused(t, at, ErrDamaged, "restore")
	}

	must(t, os.WriteFile(string(at), good, 0o600))
	file, err := os.OpenFile(string(at), os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	refused := 0
	try := func(offset int, damage []byte) {
		_, err := file.WriteAt(damage, int64(offset))
		must(t, err)
		if s, err := Open(string(at), Options{}); errors.Is(err, ErrDamaged) {
			refused++
		} else {
			must(t, err)
			must(t, s.Close())
			if got, err := contents(at); err != nil || !slices.Equal(got, want) {
				t.Fatalf("damage at byte %d went unnoticed (%v)", offset, err)
			}
		}
		_, err = file.WriteAt(good[offset:][:len(damage)], int64(offset))
		must(t, err)
	}
	for start := 0; start < len(good); start += page {
		try(start, make([]byte, page))
		try(start, good[rng.IntN(len(good)/page)*page:][:page])
		for i := range 12 {
			offset := start + rng.IntN([]int{16, 96, page}[i%3]) // mostly in the page's structure
			try(offset, []byte{good[offset] ^ 1<<rng.IntN(8)})
		}
	}
	if refused < 50 || !bytes.Equal(at.bytes(t), good) {
		t.Errorf("only %d were refused, or the file was written to", refused)
	}
}

func TestForcedRestoreReplacesADamagedFile(t *testing.T) {
	backup, last := backupOfSample(t, newFileSite(t))
	at := newFileSite(t)
	must(t, os.WriteFile(string(at), []byte("wreck"), 0o600))
	restored, err := at.restore(t.Context(), backup, RestoreOptions{Force: true, Actor: "root"})
	must(t, err)
	wantRestoredSample(t, at, restored, last)
	wantEqual(t, "kept file", string(fileSite(restored.Kept).bytes(t)), "wreck")
}

func TestFileThatCannotGrowFailsAndHeals(t *testing.T) {
	at := newFileSite(t)
	s := leader(t, at, Options{})
	must(t, s.Update(t.Context(), count))
	large := func(tx *Tx) error {
		tx.Put(bulky("bulky", 9<<20))
		return count(tx)
	}

	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 8 << 20, Max: limit.Max}))
	err := s.Update(t.Context(), large)
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	wantError(t, err, ErrStorage, "file too large")
	wantCount(t, s, 1)

	must(t, s.Update(t.Context(), large))
	wantCount(t, reopen(t, s, at), 2)
}

func TestFileStopsGrowingUnderChurn(t *testing.T) {
	at := newFileSite(t)
	s := leader(t, at, Options{MaxLogBytes: 1 << 20})
	rng, round := rand.New(rand.NewPCG(5, 6)), 0
	churn := func(rounds int) int {
		for range rounds {
			round++
			update(t, s, func(tx *Tx) {
				tx.Delete(fmt.Sprint("r", round-20))
				tx.Put(newRecord(fmt.Sprint("r", round), 10))
				for range 1 + rng.IntN(10) {
					tx.Emit(event(fmt.Sprint("r", round), rng.IntN(10000)))
				}
			})
		}
		return len(at.bytes(t))
	}
	if warm, later := churn(150), churn(450); later > warm || warm > 4<<20 {
		t.Errorf("the file grew from %d to %d bytes", warm, later)
	}
	reopen(t, s, at)
}

func TestALogOfLikeEventsTakesLittleSpace(t *testing.T) {
	const count, size = 20_000, 500
	at := newFileSite(t)
	s := leader(t, at, Options{})
	emit(t, s, "web", count, size)
	s = reopen(t, s, at)
	wantEqual(t, "events", len(readAll(t, s, Query{})), count)
	if stored := len(at.bytes(t)); stored > count*size/4 {
		t.Errorf("%d bytes of events take %d bytes", count*size, stored)
	}
}

func TestTheFileDoesNotStayResidentOnceItIsRead(t *testing.T) {
	const size = 64 << 20
	self, err := procfs.Self()
	if err != nil {
		t.Skip("it needs /proc")
	}
	mapped := func() int {
		status, err := self.NewStatus()
		must(t, err)
		return int(status.RssFile + status.RssShmem)
	}
	at := newFileSite(t)
	s := leader(t, at, Options{})
	update(t, s, func(tx *Tx) {
		for i := range size / 1024 {
			r := newRecord(fmt.Sprint("r", i), 0)
			r.Progress.TemplateId = strings.Repeat("x", 1024)
			tx.Put(r)
		}
	})
	before := mapped()
	reopen(t, s, at) // which has bbolt read every page
	if grown := mapped() - before; grown > size/2 {
		t.Errorf("%d MiB of the file are resident", grown>>20)
	}
}

func TestMigrationsRunOnceAndInOrder(t *testing.T) {
	at := sampleFile(t)
	appending := func(suffix string) migration {
		return func(key string, value []byte) ([]byte, error) {
			if !strings.HasSuffix(key, desiredLeaf) {
				return value, nil
			}
			var desired statepb.Desired
			must(t, proto.Unmarshal(value, &desired))
			desired.Request.Etag += suffix
			return proto.Marshal(&desired)
		}
	}
	released := migrations
	migrations = append(slices.Clip(released), appending("a"), appending("b"))
	defer func() { migrations = released }()

	s := leader(t, at, Options{})
	for range 3 {
		wantEqual(t, "migrated", []string{s.Get("r0").Desired.Request.Etag, s.Get("r1").Desired.Request.Etag}, []string{"ab", "ab"})
		s = reopen(t, s, at)
		put(t, s, bumped(s.Get("r0")))
	}
	must(t, s.Close())
	migrations = released
	wantRefused(t, at, ErrNewerFormat)
}

// Every later release must open this file whole. It is never regenerated.
func TestFormat1Opens(t *testing.T) {
	at := newFileSite(t)
	must(t, os.WriteFile(string(at), fileSite("testdata/format1.db").bytes(t), 0o600))
	s := leader(t, at, Options{})
	wantRecords(t, recordsOf(s), []*Record{newRecord("db", 0), newRecord("web", 3)})
	wantEqual(t, "events", sequences(readAll(t, s, Query{Name: "web"})), []uint64{2})
	wantEqual(t, "account", s.Account(), "123456789012")
	wantEqual(t, "receipt", hasReceipt(t, s, "first"), true)
	put(t, s, newRecord("new", 1))
	reopen(t, s, at)
}
