package main

import (
	"fmt"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
)

const writers = 64

// A busySite has a connection for every writer, and at least as many requests.
type busySite struct {
	*site
	clients []*client.Client
}

func (s *site) withWriters(file string) *busySite {
	s.apply(file)
	return &busySite{s, repeat(writers, func() *client.Client { return s.daemon.Client() })}
}

// relabel gives a writer's request a new label, which has the time.
func (s *busySite) relabel(writer int) {
	s.update(s.clients[writer], &spotdv1.SpotRequest{Name: nameOf(writer), Labels: map[string]string{"sent": stamp()}}, "labels")
}

// share has the writers make n writes between them, each waiting for its last.
func share(n int, write func(writer, i int)) {
	var next atomic.Int64
	together(writers, func(writer int) {
		for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
			write(writer, i-1)
		}
	})
}

// updates has the two builds take turns, since the rate alone says more of the machine than of spotd.
func updates(b *bench) {
	const writes = 4000
	file := specs("ec2-fleet", writers, 1)
	current, released := startSite(b, ec2sim.Instant).withWriters(file), startReleaseSite(b).withWriters(file)
	rate := func(s *busySite) perSecond {
		defer s.awaitReady()
		return rateOf(writes, timed(func() { share(writes, func(writer, _ int) { s.relabel(writer) }) }))
	}
	var ours, theirs []perSecond
	for range b.quickRuns() {
		ours, theirs = append(ours, rate(current)), append(theirs, rate(released))
	}
	wantMore(fmt.Sprintf("updates of a %d-byte request", proto.Size(current.get(nameOf(0)))), median(ours), harness.ReleaseCommit, median(theirs), 1)
}
