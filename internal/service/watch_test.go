package service_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/expect"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/service"
)

type watcher struct {
	grpc.ServerStreamingClient[spotdv1.WatchResponse]
	// snapshot is all that came up to the marker.
	snapshot *spotdv1.WatchResponse
}

func (d daemon) watch(in *spotdv1.WatchRequest) watcher {
	w := watcher{expect.Must(d.Watch(d.t.Context(), in)), &spotdv1.WatchResponse{}}
	for !w.snapshot.Synced {
		proto.Merge(w.snapshot, expect.Must(w.Recv()))
	}
	return w
}

func (w watcher) through(sequence uint64) (events []*spotdv1.Event) {
	for len(events) == 0 || events[len(events)-1].Sequence < sequence {
		events = append(events, expect.Must(w.Recv()).Events...)
	}
	return events
}

func TestWatchSeesEachEventOnceAndResumes(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		d.ready(fleet("web", 2))
		w := d.watch(&spotdv1.WatchRequest{WithInstances: true})
		expect.Equal(t, "snapshot", w.snapshot.Snapshot, []*spotdv1.SpotRequest{d.get("web")})
		listed := d.instances("web")
		for _, instance := range listed {
			instance.Volumes = nil // only a listing has them
		}
		expect.Equal(t, "instances", w.snapshot.Instances, listed)

		d.ready(fleet("web", 3, withImage(image2)))
		logged := expect.Must(d.ListEvents(t.Context(), &spotdv1.ListEventsRequest{PageToken: w.snapshot.Cursor})).Events
		last := logged[len(logged)-1].Sequence
		expect.Equal(t, "events", w.through(last), logged)

		d.Restart()
		w = d.watch(&spotdv1.WatchRequest{Cursor: logged[2].Cursor})
		expect.Equal(t, "marker", w.snapshot, &spotdv1.WatchResponse{Synced: true, Cursor: logged[2].Cursor})
		expect.Equal(t, "resumed events", w.through(last), logged[3:])
	})
}

func TestManyWatchersOfABusyLogWaitForNoTimer(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		d.apply(fleet("web", 0))
		watchers := make([]watcher, 50)
		for i := range watchers {
			watchers[i] = d.watch(&spotdv1.WatchRequest{})
		}
		began := time.Now()
		for capacity := range int32(20) {
			expect.Must(d.update(scaleOf("web", capacity+1)))
			for _, w := range watchers {
				w.through(d.Store.Tail("", 0).Sequence())
			}
		}
		expect.Equal(t, "virtual time", time.Since(began), 0)
	})
}

func TestEachResponseOfABurstCanBeResumed(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		w := d.watch(&spotdv1.WatchRequest{})
		d.apply(manyFleets(400, 0)...)
		responses := 0
		for seen := 0; seen < 400; responses++ {
			response := expect.Must(w.Recv())
			seen += len(response.Events)
			last := response.Events[len(response.Events)-1]
			expect.Equal(t, "sequence", last.Sequence, uint64(seen))
			expect.Equal(t, "cursor", response.Cursor, last.Cursor)
		}
		expect.Equal(t, "split", responses > 1, true)
	})
}

func TestFilteredWatchKeepsItsCursorFresh(t *testing.T) {
	for _, in := range []*spotdv1.WatchRequest{{Names: []string{"web"}}, {LabelSelector: "team=web"}} {
		run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
			d.apply(fleet("other", 1))
			w := d.watch(in)
			expect.Equal(t, "snapshot", w.snapshot.Snapshot, nil)
			expect.Must(d.update(scaleOf("other", 2)))
			expect.Equal(t, "progress", expect.Must(w.Recv()), &spotdv1.WatchResponse{Cursor: d.Store.Tail("", 0).String()})

			web := fleet("web", 1)
			web.Labels = map[string]string{"team": "web"}
			d.apply(fleet("other", 3), web)
			expect.Equal(t, "events", lists.Map(expect.Must(w.Recv()).Events, (*spotdv1.Event).GetName), []string{"web"})
		})
	}
}

func TestWatchersAreLimited(t *testing.T) {
	run(t, options{NoEngine: true}, func(t *testing.T, d daemon) {
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		expect.Must(expect.Must(d.Watch(ctx, &spotdv1.WatchRequest{})).Recv())
		for range service.MaxWatchers - 1 {
			expect.Must(d.Watch(t.Context(), &spotdv1.WatchRequest{}))
		}
		synctest.Wait()
		refused(t, errOf(expect.Must(d.Watch(t.Context(), &spotdv1.WatchRequest{})).Recv()), "LIMIT")
		leave()
		synctest.Wait()
		d.watch(&spotdv1.WatchRequest{})
	})
}

func TestStopEndsWatches(t *testing.T) {
	run(t, options{}, func(t *testing.T, d daemon) {
		health := func() healthpb.HealthCheckResponse_ServingStatus {
			return expect.Must(healthpb.NewHealthClient(d.Conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: "spotd.v1.SpotRequestService"})).Status
		}
		w := d.watch(&spotdv1.WatchRequest{})
		expect.Must(expect.Must(healthpb.NewHealthClient(d.Conn).Watch(t.Context(), &healthpb.HealthCheckRequest{})).Recv())
		expect.Equal(t, "health", health(), healthpb.HealthCheckResponse_SERVING)
		d.Service.Stop()
		refused(t, errOf(w.Recv()), "STOPPING")
		expect.Equal(t, "health", health(), healthpb.HealthCheckResponse_NOT_SERVING)
		d.Server.GracefulStop()
	})
}

// countEvents receives a response without decoding its events, which would be most of a benchmark's work.
func (w watcher) countEvents() (n int) {
	var response emptypb.Empty
	if err := w.RecvMsg(&response); err != nil {
		panic(err)
	}
	for rest := response.ProtoReflect().GetUnknown(); len(rest) > 0; n++ {
		_, _, length := protowire.ConsumeField(rest)
		rest = rest[length:]
	}
	return n - 1 // the cursor
}

// BenchmarkWatch measures what 1,000 watchers receive while 8 clients scale.
func BenchmarkWatch(b *testing.B) {
	const watchers = 1000
	d := start(b, options{NoEngine: true})
	requests := manyFleets(100, 1)
	d.apply(requests...)
	var all sync.WaitGroup
	for range watchers {
		w := d.watch(&spotdv1.WatchRequest{Cursor: d.Store.Tail("", 0).String()})
		all.Go(func() {
			for seen := 0; seen < b.N; {
				seen += w.countEvents()
			}
		})
	}
	b.ResetTimer()
	began := time.Now()
	var next atomic.Int32
	for range 8 {
		all.Go(func() {
			for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
				expect.Must(d.update(scaleOf(requests[i%100].Name, int32(2+i/100%50))))
			}
		})
	}
	all.Wait()
	b.ReportMetric(float64(watchers*b.N)/time.Since(began).Seconds(), "events/s")
}
