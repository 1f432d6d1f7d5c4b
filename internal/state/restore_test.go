package state

import (
	"io"
	"os"
	"strings"
	"testing"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
)

func testBackupUnderWrites(t *testing.T, at site) {
	s := leader(t, at, Options{})
	must(t, s.Update(t.Context(), count))

	// A client that takes one byte and stalls holds up no write.
	r, w := io.Pipe()
	go func() { w.CloseWithError(s.Backup(t.Context(), w)) }()
	defer r.Close()
	_, err := r.Read(make([]byte, 1))
	must(t, err)
	written := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 50 && err == nil; i++ {
			err = s.Update(t.Context(), count)
		}
		written <- err
	}()

	for range 3 {
		backup := backUp(t, s)
		must(t, Verify(backup))
		copied := leader(t, fileSite(backup), Options{})
		wantCount(t, copied, int64(copied.Tail("", 0).Sequence()))
	}
	must(t, <-written)
}

// backupOfSample returns a closed store's last cursor and a backup from a little earlier.
func backupOfSample(t *testing.T, at site) (backup string, last Cursor) {
	s := leader(t, at, Options{})
	must(t, s.BindAccount(t.Context(), "111111111111"))
	web := newRecord("web", 300)
	web.Desired.Request.Spec = &spotdv1.Spec{Launch: &spotdv1.Launch{UserDataSource: &spotdv1.Launch_UserData{UserData: "secret"}}}
	put(t, s, newRecord("db", 1), web)
	backup = backUp(t, s)
	put(t, s, newRecord("later", 2))
	last = s.Tail("", 0)
	must(t, s.Close())
	return backup, last
}

func wantRestoredSample(t *testing.T, at site, restored Restored, old Cursor) {
	t.Helper()
	s := leader(t, at, Options{})
	wantEqual(t, "identity", []string{restored.ID, s.ID(), s.Account()}, []string{old.store, old.store, "111111111111"})
	wantEqual(t, "requests", []int{restored.Requests, len(recordsOf(s)), len(s.Get("web").Members)}, []int{2, 2, 300})
	_, err := s.ParseCursor(old.String())
	wantError(t, err, ErrCursorExpired, "restored")

	events := readAll(t, s, Query{})
	wantEqual(t, "events", sequences(events), []uint64{1, 2, 3, 4})
	for _, e := range events {
		_, err := s.ParseCursor(e.Cursor)
		must(t, err)
	}
	for i, r := range recordsOf(s) {
		request, e := r.Desired.Request, events[2+i]
		if !request.Paused || request.Generation != 2 || request.Etag != record.Etag(request.Uid, 2) {
			t.Errorf("restored request: %v", request)
		}
		if e.Type != spotdv1.EventType_EVENT_TYPE_UPDATED || e.Name != r.Name() || e.Actor != "root" || !e.GetRequest().Paused ||
			!strings.Contains(e.Message, "restored from a backup") || strings.Contains(e.String(), "secret") {
			t.Errorf("event of the restore: %v", e)
		}
	}
	wantEqual(t, "user data", s.Get("web").Desired.Request.Spec.Launch.GetUserData(), "secret")
	must(t, s.Close())
}

// testRestore moves a state from a file to the site and back.
func testRestore(t *testing.T, at site) {
	backup, last := backupOfSample(t, newFileSite(t))
	restored, err := at.restore(t.Context(), backup, RestoreOptions{Actor: "root"})
	must(t, err)
	wantEqual(t, "kept file", restored.Kept, "")
	wantRestoredSample(t, at, restored, last)

	home := newFileSite(t)
	_, err = home.restore(t.Context(), backUp(t, follower(t, at, Options{})), RestoreOptions{})
	must(t, err)
	s := leader(t, home, Options{})
	wantEqual(t, "id and members", []any{s.ID(), len(s.Get("web").Members)}, []any{last.store, 300})
}

func testRestoreGuards(t *testing.T, at site) {
	backup, last := backupOfSample(t, at)
	force := RestoreOptions{Force: true, Actor: "root"}

	_, err := at.restore(t.Context(), backup, RestoreOptions{})
	wantError(t, err, ErrExists, "--force")

	whole, err := os.ReadFile(backup)
	must(t, err)
	cut := string(newFileSite(t))
	must(t, os.WriteFile(cut, whole[:3*4096], 0o600))
	_, err = at.restore(t.Context(), cut, force)
	wantError(t, err, ErrDamaged, cut, "another backup")

	running := follower(t, at, Options{})
	_, err = at.restore(t.Context(), backup, force)
	wantError(t, err, ErrInUse, "stop")
	wantEqual(t, "cursor after the refusals", running.Tail("", 0), last)
	must(t, running.Close())

	restored, err := at.restore(t.Context(), backup, force)
	must(t, err)
	wantRestoredSample(t, at, restored, last)
	wantEqual(t, "cursor of the kept state", leader(t, fileSite(restored.Kept), Options{}).Tail("", 0), last)
}
