// Package ledger keeps account of what each request's instances have cost, and reports on it.
//
// The store posts each start and stop in the commit that records it. About once a day, the leader
// prices the time since the last booking, and books it on sheets: one for each request, set of labels and month.
// A report adds to the sheets what is still unbooked, so it is up to date on any replica, and writes nothing.
package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cost"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	// checkInterval is how often the leader sees whether a booking is due.
	checkInterval = 10 * time.Minute
	// One is due after this time, or this many commits with postings, which are held in memory.
	bookingInterval = 24 * time.Hour
	manyPostings    = 5000
	// While a price is unknown, a booking waits for up to this many times as long, since it would make that final.
	patience = 7
	// retryInterval is how often AWS is asked for that price meanwhile.
	retryInterval = time.Hour
)

// A Ledger is the account of one store's requests.
type Ledger struct {
	Store   *state.Store
	Account cloud.Account
	Log     *slog.Logger
}

// Keep books the ledger whenever that is due, until ctx ends. Only the leader may call it.
func (l *Ledger) Keep(ctx context.Context) {
	for pause := checkInterval; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		pause = checkInterval
		switch waits, err := l.book(ctx); {
		case waits:
			pause = retryInterval
		case err != nil && ctx.Err() == nil:
			l.Log.Warn("cannot book the cost ledger; nothing is lost, and it will be tried again", "error", err)
		}
	}
}

// book makes a booking if one is due, or reports that it waits for a price.
func (l *Ledger) book(ctx context.Context) (waits bool, err error) {
	books, now := l.Store.Ledger(), time.Now()
	overdue := func(since time.Time, times int) bool {
		return now.Sub(since) >= time.Duration(times)*bookingInterval || len(books.Postings) >= times*manyPostings
	}
	if !overdue(books.Booked, 1) {
		return false, nil
	}
	open := unbooked(books, now, func(string, map[string]string) bool { return true })
	if len(open.accounts) == 0 {
		return false, nil
	}
	priced := open.price(ctx, l.Account)
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if !priced && !overdue(open.since, patience) {
		return true, nil
	}
	sheets, err := open.addTo(books.Sheets)
	if err != nil {
		return false, err
	}
	return false, l.Store.Update(ctx, func(tx *state.Tx) error { return tx.Book(books, now, sheets) })
}

// monthLayout starts the key of a sheet.
const monthLayout = "2006-01"

// accountID names a request under one set of labels.
func accountID(name string, labels map[string]string) string {
	digest := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		fmt.Fprintf(digest, "%q=%q,", key, labels[key])
	}
	return fmt.Sprintf("%s/%x", name, digest.Sum(nil)[:12])
}

func decodeSheet(key string, encoded []byte) (*statepb.Sheet, error) {
	sheet := new(statepb.Sheet)
	if err := proto.Unmarshal(encoded, sheet); err != nil {
		return nil, fmt.Errorf("the ledger's sheet %s does not decode: %w", key, err)
	}
	return sheet, nil
}

// addTo returns the sheets that change when the priced time is added to them.
func (u *usage) addTo(stored map[string][]byte) (map[string][]byte, error) {
	changed := map[string][]byte{}
	for _, a := range u.accounts {
		months := map[string]cost.Days{}
		for day, sum := range a.days {
			key := day.Start().Format(monthLayout) + "/" + a.id
			if months[key] == nil {
				months[key] = cost.Days{}
			}
			months[key][day] = sum
		}
		for key, days := range months {
			// A name that is used again, in another region, shares its sheet.
			old := changed[key]
			if old == nil {
				old = stored[key]
			}
			sheet, err := decodeSheet(key, old)
			if err != nil {
				return nil, err
			}
			for day, sum := range cost.DaysOf(sheet) {
				days[day] = days[day].Plus(sum)
			}
			sheet = &statepb.Sheet{Name: a.name, Labels: a.labels}
			for _, day := range slices.SortedFunc(maps.Keys(days), cmp.Compare) {
				sheet.Days = append(sheet.Days, days[day].Stored(day))
			}
			if changed[key], err = proto.Marshal(sheet); err != nil {
				return nil, err
			}
		}
	}
	return changed, nil
}
