package ledger

import (
	"context"
	"slices"
	"sync"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/state"
)

// priceTimeout bounds the reading of prices, which are unknown after that.
const priceTimeout = 20 * time.Second

// A Filter picks requests by their names and by the labels that they had at the time.
type Filter func(name string, labels map[string]string) bool

// usage is the running time that no sheet has yet.
type usage struct {
	lines []*line
	// since is the start of the earliest span.
	since time.Time
}

// A line is the usage of one request under one set of labels.
type line struct {
	id, name, region string
	labels           map[string]string
	steps            cost.Steps
	spans            []cost.Span
	days             cost.Days // set by price
}

// unbooked works out the usage up to now. It first counts each instance that runs now as if it had run since the last booking.
// Each posted step then puts that right. One that started at T gets -1 at the booking and +1 at T. One that stopped at T, and so
// was not counted, gets +1 at the booking and -1 at T. If T is before the booking, the same steps correct days that are booked.
func unbooked(snapshot state.Ledger, now time.Time, wanted Filter) *usage {
	u := &usage{since: now}
	byID := map[string]*line{}
	open := func(name, region string, labels map[string]string) *line {
		id := lineID(name, labels)
		if byID[region+id] == nil {
			byID[region+id] = &line{id: id, name: name, region: region, labels: labels}
			u.lines = append(u.lines, byID[region+id])
		}
		return byID[region+id]
	}
	start, booked := snapshot.Start.Unix(), snapshot.Booked.Unix()
	for _, r := range snapshot.Records {
		if request := r.Desired.Request; wanted(request.Name, request.Labels) {
			for kind, count := range r.Running() {
				line := open(request.Name, request.Spec.GetRegion(), request.Labels)
				line.steps.Add(kind, booked, count)
				line.steps.Add(kind, now.Unix(), -count)
			}
		}
	}
	for p := range snapshot.Postings {
		if !wanted(p.Name, p.Labels) {
			continue
		}
		line := open(p.Name, p.Region, p.Labels)
		for _, step := range p.Steps {
			line.steps.Add(cost.KindOf(step), booked, -step.Count)
			line.steps.Add(cost.KindOf(step), max(start, step.Time), step.Count)
		}
	}
	for _, line := range u.lines {
		if line.spans = slices.Collect(line.steps.Spans()); len(line.spans) > 0 {
			u.since = time.Unix(min(u.since.Unix(), slices.Min(lists.Map(line.spans, func(s cost.Span) int64 { return s.From }))), 0)
		}
	}
	return u
}

// A lack names the most important prices that AWS did not give.
type lack string

const (
	noLack         lack = ""
	onDemandPrices lack = "on-demand prices"
	spotPrices     lack = "Spot prices"
)

// price sets the days of each line.
func (u *usage) price(ctx context.Context, aws cloud.Account) lack {
	ctx, cancel := context.WithTimeout(ctx, priceTimeout)
	defer cancel()
	regions := map[string]*priceTable{}
	for _, line := range u.lines {
		if regions[line.region] == nil {
			regions[line.region] = &priceTable{kinds: map[cost.Kind]bool{}}
		}
		for _, span := range line.spans {
			regions[line.region].kinds[span.Kind] = true
		}
	}
	var reads sync.WaitGroup
	for name, table := range regions {
		reads.Go(func() { table.read(ctx, aws.Region(name), u.since) })
	}
	reads.Wait()

	var spot, onDemand bool
	for _, line := range u.lines {
		line.days = cost.Days{}
		for _, span := range line.spans {
			line.days.AddSpan(span, regions[line.region].tariff(span.Kind))
		}
		for _, sum := range line.days {
			spot, onDemand = spot || sum.Spot.Unpriced != 0, onDemand || sum.Saved.Unpriced != 0 || sum.OnDemand.Unpriced != 0
		}
	}
	switch {
	case spot:
		return spotPrices
	case onDemand:
		return onDemandPrices
	}
	return noLack
}

// A priceTable has the prices of some kinds of instance in one region.
type priceTable struct {
	kinds    map[cost.Kind]bool
	spot     map[cost.Kind][]*spotdv1.Price
	onDemand map[cloud.Product]float64
}

func (b *priceTable) read(ctx context.Context, region cloud.Region, since time.Time) {
	var products []cloud.Product
	spotTypes := map[spotdv1.Platform][]string{}
	for kind := range b.kinds {
		if kind.Type == "" {
			continue
		}
		if products = append(products, productOf(kind)); !kind.OnDemand {
			spotTypes[kind.Platform] = append(spotTypes[kind.Platform], kind.Type)
		}
	}
	var listed sync.WaitGroup
	defer listed.Wait()
	listed.Go(func() { b.onDemand = region.OnDemandPrices(ctx, products) })
	b.spot = map[cost.Kind][]*spotdv1.Price{}
	for platform, types := range spotTypes {
		histories, _ := region.PriceHistory(ctx, platform, lists.Distinct(types), since) // Without them, the time shows as unpriced.
		for _, h := range histories {
			b.spot[cost.Kind{Type: h.InstanceType, Zone: h.Zone, Platform: platform}] = h.Prices
		}
	}
}

func (b *priceTable) tariff(kind cost.Kind) cost.Tariff {
	return cost.Tariff{Spot: b.spot[kind], OnDemand: b.onDemand[productOf(kind)]}
}

func productOf(kind cost.Kind) cloud.Product {
	return cloud.Product{Type: kind.Type, Platform: kind.Platform}
}
