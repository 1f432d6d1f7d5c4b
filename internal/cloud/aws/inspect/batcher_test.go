package inspect

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spotd-project/spotd/internal/expect"
)

func TestBatcher(t *testing.T) {
	errBad := errors.New("bad id")
	for _, tc := range []struct {
		name  string
		ids   []string
		calls int32
	}{
		{"those who wait share the next call", []string{"a", "b", "c", "d"}, 2},
		{"one id twice gets two answers", []string{"a", "b", "b"}, 3},
		{"a bad id fails only its own look-up", []string{"a", "bad", "c"}, 4},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var c batcher[string]
				var calls atomic.Int32
				load := func(ids []string) (map[string]string, error) {
					calls.Add(1)
					time.Sleep(time.Second)
					if slices.Contains(ids, "bad") {
						return nil, errBad
					}
					found := map[string]string{}
					for _, id := range ids {
						found[id] = "value of " + id
					}
					return found, nil
				}
				var all sync.WaitGroup
				for _, id := range tc.ids {
					all.Go(func() {
						value, err := c.get(t.Context(), id, load)
						if bad := id == "bad"; bad != errors.Is(err, errBad) || !bad && value != "value of "+id {
							t.Errorf("%s: got %q, %v", id, value, err)
						}
					})
					synctest.Wait()
				}
				all.Wait()
				expect.Equal(t, "calls", calls.Load(), tc.calls)
			})
		})
	}
}
