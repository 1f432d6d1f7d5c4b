package state

import (
	"io"
	"runtime"
	"testing"
)

func TestABackupMakesLittleGarbage(t *testing.T) {
	const events, size = 4000, 4 << 10
	s := leader(t, newFileSite(t), Options{})
	emit(t, s, "web", events, size)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(t, s.Backup(t.Context(), io.Discard))
	runtime.ReadMemStats(&after)
	// bbolt's own pages account for once the size.
	if times := float64(after.TotalAlloc-before.TotalAlloc) / (events * size); times > 2 {
		t.Errorf("it allocated %.1f times the size of the state", times)
	}
}
