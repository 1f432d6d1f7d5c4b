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
	accounts []*account
	// since is the start of the earliest span.
	since time.Time
}

// An account is the usage of one request under one set of labels.
type account struct {
	id, name, region string
	labels           map[string]string
	steps            cost.Steps
	spans            []cost.Span
	days             cost.Days // set by price
}

// unbooked works out the usage up to now. It counts each instance that runs now from the last booking on. A posting
// then corrects that for the time between the booking and its step, which may lie on either side of the booking.
func unbooked(books state.Ledger, now time.Time, wanted Filter) *usage {
	u := &usage{since: now}
	byID := map[string]*account{}
	open := func(name, region string, labels map[string]string) *account {
		id := accountID(name, labels)
		a := byID[region+id]
		if a == nil {
			a = &account{id: id, name: name, region: region, labels: labels}
			byID[region+id], u.accounts = a, append(u.accounts, a)
		}
		return a
	}
	start, booked := books.Start.Unix(), books.Booked.Unix()
	for _, r := range books.Records {
		if request := r.Desired.Request; wanted(request.Name, request.Labels) {
			for kind, count := range r.Running() {
				a := open(request.Name, request.Spec.GetRegion(), request.Labels)
				a.steps.Add(kind, booked, count)
				a.steps.Add(kind, now.Unix(), -count)
			}
		}
	}
	for _, commit := range books.Postings {
		for _, p := range commit.Postings {
			if !wanted(p.Name, p.Labels) {
				continue
			}
			a := open(p.Name, p.Region, p.Labels)
			for _, step := range p.Steps {
				a.steps.Add(cost.KindOf(step), booked, -step.Count)
				a.steps.Add(cost.KindOf(step), max(start, step.Time), step.Count)
			}
		}
	}
	for _, a := range u.accounts {
		if a.spans = slices.Collect(a.steps.Spans()); len(a.spans) > 0 {
			u.since = time.Unix(min(u.since.Unix(), slices.Min(lists.Map(a.spans, func(s cost.Span) int64 { return s.From }))), 0)
		}
	}
	return u
}

// price sets the days of each account, and reports whether AWS gave every price.
func (u *usage) price(ctx context.Context, aws cloud.Account) (whole bool) {
	ctx, cancel := context.WithTimeout(ctx, priceTimeout)
	defer cancel()
	regions := map[string]*priceBook{}
	for _, a := range u.accounts {
		if regions[a.region] == nil {
			regions[a.region] = &priceBook{kinds: map[cost.Kind]bool{}}
		}
		for _, span := range a.spans {
			regions[a.region].kinds[span.Kind] = true
		}
	}
	var reads sync.WaitGroup
	for name, book := range regions {
		reads.Go(func() { book.read(ctx, aws.Region(name), u.since) })
	}
	reads.Wait()

	whole = true
	for _, a := range u.accounts {
		a.days = cost.Days{}
		for _, span := range a.spans {
			a.days.Charge(span, regions[a.region].tariff(span.Kind))
		}
		for _, sum := range a.days {
			whole = whole && sum.Priced()
		}
	}
	return whole
}

// A priceBook has the prices of some kinds of instance in one region.
type priceBook struct {
	kinds    map[cost.Kind]bool
	spot     map[cost.Kind][]*spotdv1.Price
	onDemand map[cloud.Product]float64
}

func (b *priceBook) read(ctx context.Context, region cloud.Region, since time.Time) {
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

func (b *priceBook) tariff(kind cost.Kind) cost.Tariff {
	return cost.Tariff{Spot: b.spot[kind], OnDemand: b.onDemand[productOf(kind)]}
}

func productOf(kind cost.Kind) cloud.Product {
	return cloud.Product{Type: kind.Type, Platform: kind.Platform}
}
