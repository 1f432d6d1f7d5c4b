package main

import (
	"math/rand/v2"
	"os"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

const daysInYear = 365

// bookAYear gives each of a stopped daemon's requests a year of costs. Like the daemon, it rewrites each request's sheet once a day.
func (s *site) bookAYear() {
	store, err := state.Open(config.StateFile(s.daemon.StateDir), state.Options{})
	s.must(err)
	random, today, sheets := rand.New(rand.NewPCG(1, 1)), cost.DayOf(time.Now()), map[string]*statepb.Sheet{} //nolint:gosec // no secret
	for day := today - daysInYear; day < today; day++ {
		books, encoded := store.Ledger(), map[string][]byte{}
		for _, r := range books.Records {
			key := day.Start().Format("2006-01/") + r.Name()
			if sheets[key] == nil {
				sheets[key] = &statepb.Sheet{Name: r.Name(), Labels: r.Desired.Request.Labels}
			}
			charge := func() cost.Charge { return cost.Charge{Dollars: 500 * random.Float64()} }
			sum := cost.Sum{SpotSeconds: random.Int64N(1e7), OnDemandSeconds: random.Int64N(1e6), Spot: charge(), OnDemand: charge(), Saved: charge()}
			sheets[key].Days = append(sheets[key].Days, sum.Stored(day))
			encoded[key], err = proto.Marshal(sheets[key])
			s.must(err)
		}
		s.must(store.Update(s.Context(), func(tx *state.Tx) error { return tx.Book(books, books.Booked, encoded) }))
	}
	s.must(store.Close())
}

func costReports(b *bench) {
	s := startSite(b, ec2sim.Instant)
	s.apply(specs("ec2-fleet", regionalFleets, 10))
	s.daemon.Stop()
	s.bookAYear()
	s.daemon.Start()

	days, err := s.api.Cost(b.Context(), &spotdv1.GetCostRequest{StartTime: timestamppb.New(time.Now().AddDate(-2, 0, 0)), Grouping: spotdv1.CostGrouping_COST_GROUPING_DAY})
	if b.must(err); len(days.Rows) < daysInYear {
		b.Fatalf("the report has %d days", len(days.Rows))
	}
	for _, by := range []string{"request", "day", "label:team"} {
		took := median(repeat(b.quickRuns(), func() time.Duration { return s.cli("cost", "--since", "366d", "--by", by) }))
		wantAtMost("spotcli cost for the year, by "+by, took, time.Second)
	}
	info, err := os.Stat(config.StateFile(s.daemon.StateDir))
	b.must(err)
	wantAtMost("the whole state file", mebibytes(info.Size())/(1<<20), 100)

	began, _ := s.awaitRead(time.Now())
	written, writes := s.lastWrite(), count(0)
	if s.awaitRead(began); s.lastWrite().After(written) {
		writes++
	}
	wantAtMost("sweeps at rest that wrote to the state", writes, 0)
}
