package state

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func BenchmarkUpdate(b *testing.B) {
	for _, writers := range []int{1, 64} {
		b.Run(fmt.Sprint(writers, "writers"), func(b *testing.B) { benchmarkUpdate(b, newFileSite(b), writers) })
	}
}

// benchmarkUpdate has each writer change a record of its own, with an event and a receipt.
func benchmarkUpdate(b *testing.B, at site, writers int) {
	s := leader(b, at, Options{})
	var started atomic.Int64
	var wg sync.WaitGroup
	b.ResetTimer()
	for i := range writers {
		wg.Go(func() {
			r := bulky(fmt.Sprint("r", i), 300)
			for n := started.Add(1); n <= int64(b.N); n = started.Add(1) {
				r = bumped(r)
				err := s.Update(b.Context(), func(tx *Tx) error {
					tx.Put(r)
					tx.Emit(event(r.Name(), 300))
					tx.SaveReceipt(fmt.Sprint(n), nil)
					return nil
				})
				if err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "updates/s")
}

func BenchmarkFanOut(b *testing.B) {
	const perCommit = 16
	for _, watchers := range []int{100, 1000} {
		b.Run(fmt.Sprint(watchers, "watchers"), func(b *testing.B) {
			s := leader(b, newFileSite(b), Options{})
			start, events := s.Tail("", 0), b.N*perCommit
			var wg sync.WaitGroup
			b.ResetTimer()
			for range watchers {
				wg.Go(func() {
					if err := watch(b.Context(), s, start, uint64(events)); err != nil {
						b.Error(err)
					}
				})
			}
			for range b.N {
				emit(b, s, "web", perCommit, 200)
			}
			wg.Wait()
			b.ReportMetric(float64(events*watchers)/b.Elapsed().Seconds(), "deliveries/s")
		})
	}
}

// BenchmarkOpen opens 1,000 records with 100,000 members.
func BenchmarkOpen(b *testing.B) {
	at := newFileSite(b)
	s := leader(b, at, Options{})
	for i := range 1000 {
		put(b, s, newRecord(fmt.Sprint("r", i), 100))
	}
	heap := func() float64 {
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		return float64(memory.HeapAlloc) / (1 << 20)
	}
	before := heap() // the first store, which its cleanup holds on to
	for b.Loop() {
		must(b, s.Close())
		var err error
		s, err = Open(string(at), Options{})
		must(b, err)
	}
	b.ReportMetric(heap()-before, "heap-MiB")
	must(b, s.Close())
}

// BenchmarkEventsByName reads one request's 1,000 events among a million.
func BenchmarkEventsByName(b *testing.B) {
	s := leader(b, newFileSite(b), Options{})
	for range 1000 {
		update(b, s, func(tx *Tx) {
			for i := range 1000 {
				tx.Emit(event(fmt.Sprint("r", i), 100))
			}
		})
	}
	for b.Loop() {
		if got := len(readAll(b, s, Query{Name: "r7"})); got != 1000 {
			b.Fatalf("got %d events", got)
		}
	}
}
