package main

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/state/etcdtest"
)

const (
	stampPrefix = "at-"
	stampDigits = 19
	// timedShare is how many watchers there are for each that notes the age of every event.
	timedShare = 20
	// quietGap lets the last round's work end before the next is timed.
	quietGap = 500 * time.Millisecond
)

var stampPattern = regexp.MustCompile(fmt.Sprintf(`%s\d{%d}`, stampPrefix, stampDigits))

func stamp() string { return fmt.Sprintf("%s%0*d", stampPrefix, stampDigits, time.Now().UnixNano()) }

func stampOf(event []byte) (nanos int64) {
	nanos, _ = strconv.ParseInt(string(stampPattern.Find(event)[len(stampPrefix):]), 10, 64)
	return nanos
}

// ages are those of events on arrival, from just before the client's write. That write's own event is the
// first with its stamp. A later one is a new status, which takes spotd a second commit and has no like in etcd.
type ages struct{ own, later []time.Duration }

// A duel is spotd and one etcd member on the same disk, each with a connection for every writer.
type duel struct {
	*busySite
	etcd  string
	peers []etcdserverpb.KVClient
}

func startDuel(b *bench) *duel {
	d := &duel{busySite: startSite(b, ec2sim.Instant).withWriters(specs("ec2-fleet", writers, 1)), etcd: etcdtest.Start(b, 1).Endpoints()[0]}
	d.peers = repeat(writers, func() etcdserverpb.KVClient { return etcdserverpb.NewKVClient(b.dial(d.etcd)) })
	return d
}

func (d *duel) put(writer int, value []byte) {
	_, err := d.peers[writer].Put(d.Context(), &etcdserverpb.PutRequest{Key: fmt.Append(nil, nameOf(writer)), Value: value})
	d.must(err)
}

// A feed says how to watch all that a server has. Both sides are read by the
// same code, which finds each event and decodes none.
type feed struct {
	target, method string
	request        proto.Message
	// events is the field of a response that has them, and open that of the response that starts them.
	events, open protowire.Number
}

func fieldOf(m proto.Message, name string) protowire.Number {
	return m.ProtoReflect().Descriptor().Fields().ByTextName(name).Number()
}

func (d *duel) feeds() (ours, theirs feed) {
	response, peerResponse := &spotdv1.WatchResponse{}, &etcdserverpb.WatchResponse{}
	everything := &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: &etcdserverpb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}}}
	return feed{d.daemon.Addr, spotdv1.SpotRequestService_Watch_FullMethodName, &spotdv1.WatchRequest{}, fieldOf(response, "events"), fieldOf(response, "synced")},
		feed{d.etcd, "/etcdserverpb.Watch/Watch", &etcdserverpb.WatchRequest{RequestUnion: everything}, fieldOf(peerResponse, "events"), fieldOf(peerResponse, "created")}
}

// An audience is watchers, each on its own connection.
type audience struct {
	*bench
	size int

	mu       sync.Mutex
	received int
	last     time.Time
	ages     ages
}

func gather(b *bench, f feed, size int) *audience {
	a := &audience{bench: b, size: size}
	for i := range size {
		stream, err := b.dial(f.target).NewStream(b.Context(), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, f.method,
			grpc.MaxCallRecvMsgSize(client.MaxMessageSize), grpc.ForceCodecV2(visitingCodec{encoding.GetCodecV2(protocodec.Name)}))
		b.must(err)
		b.must(stream.SendMsg(f.request))
		b.must(stream.CloseSend())
		for open := false; !open; {
			b.must(stream.RecvMsg(visitor(func(field protowire.Number, _ []byte) { open = open || field == f.open })))
		}
		go a.listen(stream, f, i%timedShare == 0)
	}
	return a
}

// A visitor is called for each field of a response. The bytes are valid until it returns.
type visitor func(protowire.Number, []byte)

// A visitingCodec receives into a visitor, and keeps nothing. All the watchers share the
// server's cores, so it would be charged for the copying and collecting of their garbage.
type visitingCodec struct{ encoding.CodecV2 }

func (visitingCodec) Unmarshal(data mem.BufferSlice, into any) error {
	response := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer response.Free()
	for rest := response.ReadOnlyData(); len(rest) > 0; {
		field, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return protowire.ParseError(size)
		}
		into.(visitor)(field, rest[:size])
		rest = rest[size:]
	}
	return nil
}

func (a *audience) listen(stream grpc.ClientStream, f feed, isTimed bool) {
	var events int
	var found ages
	seen := map[int64]bool{}
	count := visitor(func(field protowire.Number, event []byte) {
		if field != f.events {
			return
		}
		if events++; !isTimed {
			return
		}
		sent, kind := stampOf(event), &found.own
		if seen[sent] {
			kind = &found.later
		}
		seen[sent], *kind = true, append(*kind, time.Since(time.Unix(0, sent)))
	})
	for {
		events, found = 0, ages{}
		err := stream.RecvMsg(count)
		if a.Context().Err() != nil {
			return
		}
		a.must(err)
		if events > 0 {
			a.mu.Lock()
			a.received, a.last = a.received+events, time.Now()
			a.ages = ages{append(a.ages.own, found.own...), append(a.ages.later, found.later...)}
			a.mu.Unlock()
		}
	}
}

// A delivery is how some events reached all of an audience.
type delivery struct {
	rate perSecond
	ages
}

// deliver runs write, which says how many events it made, and waits until every watcher has them.
func (a *audience) deliver(write func() int) (d delivery) {
	time.Sleep(quietGap)
	start := time.Now()
	due := a.size * write()
	a.until("every watcher to get every event", 5*time.Millisecond, func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.received > due {
			a.Fatalf("watchers got %d events, of %d", a.received, due)
		}
		if a.received < due {
			return false
		}
		d = delivery{rateOf(due, a.last.Sub(start)), a.ages}
		a.received, a.ages = 0, ages{}
		return true
	})
	return d
}

// tail returns the last n events of the log.
func (s *site) tail(n int) []*spotdv1.Event {
	events, err := client.Collect(s.api.Events(s.Context(), "", int32(n)))
	s.must(err)
	return events
}

// emit makes n updates, and returns how many events they have made once they have taken effect.
func (d *duel) emit(n int) int {
	before := d.tail(1)[0].Sequence
	share(n, func(writer, _ int) { d.relabel(writer) })
	d.until("the updates to take effect", 10*time.Millisecond, func() bool {
		return !slices.ContainsFunc(d.list(), func(r *spotdv1.SpotRequest) bool {
			return r.Status.ObservedGeneration != r.Generation || r.Status.Phase != spotdv1.Status_Ready
		})
	})
	return int(d.tail(1)[0].Sequence - before)
}

// replay puts the payloads into etcd, each with a new time.
func (d *duel) replay(payloads [][]byte) int {
	share(len(payloads), func(writer, i int) {
		d.put(writer, bytes.ReplaceAll(payloads[i], stampPattern.Find(payloads[i]), []byte(stamp())))
	})
	return len(payloads)
}

// payloads returns the last n events of the log, encoded.
func (d *duel) payloads(n int) [][]byte {
	return each(d.tail(n), func(event *spotdv1.Event) []byte {
		payload, err := proto.Marshal(event)
		d.must(err)
		return payload
	})
}

func watch(b *bench) {
	d := startDuel(b)
	b.within(func(b *bench) { watchWith(b, d, 100, 4000) })
	b.within(func(b *bench) { watchWith(b, d, 1000, 1000) })
}

func watchWith(b *bench, d *duel, watchers, updates int) {
	ourFeed, theirFeed := d.feeds()
	ourAudience, theirAudience := gather(b, ourFeed, watchers), gather(b, theirFeed, watchers)
	// The sides take turns, so that both meet the same machine. etcd gets the events that spotd made.
	rounds := func(updates int) (ours, theirs []delivery) {
		for range b.runs {
			var made int
			ours = append(ours, ourAudience.deliver(func() int { made = d.emit(updates); return made }))
			payloads := d.payloads(made)
			theirs = append(theirs, theirAudience.deliver(func() int { return d.replay(payloads) }))
		}
		return ours, theirs
	}
	rate := func(d delivery) perSecond { return d.rate }
	medianAge := func(d delivery) time.Duration { return median(d.own) }
	lateAge := func(d delivery) time.Duration { return quantile(d.own, 0.99) }

	ours, theirs := rounds(updates)
	wantMore(fmt.Sprintf("events delivered to %d watchers", watchers), medianOf(ours, rate), "etcd", medianOf(theirs, rate), 1)
	wantWithin("  median age of a write's event on arrival", medianOf(ours, medianAge), "etcd", medianOf(theirs, medianAge), 1)
	wantWithin("  p99", medianOf(ours, lateAge), "etcd", medianOf(theirs, lateAge), 1)
	note("  median age of the status that follows it", medianOf(ours, func(d delivery) time.Duration { return median(d.later) }))
	ours, theirs = rounds(1)
	noteBeside("  p99 of one update on a quiet log", medianOf(ours, lateAge), "etcd", medianOf(theirs, lateAge))
}
