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

	// A booking makes an unknown price final. So it is put off for up to a week, while AWS is asked again each hour.
	patience      = 7 * bookingInterval
	retryInterval = time.Hour
	// It waits no longer once EC2 is about to forget the Spot prices, or the postings take much memory.
	longestWait  = 80 * bookingInterval
	mostPostings = 10 * manyPostings
)

// A Ledger is the account of one store's requests.
type Ledger struct {
	Store   *state.Store
	Account cloud.Account
	Log     *slog.Logger
}

// Keep books the ledger whenever that is due, until ctx ends. Only the leader may call it.
func (l *Ledger) Keep(ctx context.Context) {
	k := &keeper{Ledger: l}
	for {
		pause := checkInterval
		if k.lacking != noLack {
			pause = retryInterval
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if err := k.book(ctx); err != nil && ctx.Err() == nil {
			l.Log.Warn("cannot book the cost ledger; nothing is lost, and it will be tried again", "error", err)
		}
	}
}

// A keeper remembers which prices its attempts at a booking have lacked, and since when.
type keeper struct {
	*Ledger
	lacking lack
	since   time.Time
}

// book makes a booking if one is due, and no price is worth waiting for.
func (k *keeper) book(ctx context.Context) error {
	snapshot, now := k.Store.Ledger(), time.Now()
	if now.Sub(snapshot.Booked) < bookingInterval && snapshot.Unbooked() < manyPostings {
		return nil
	}
	open := unbooked(snapshot, now, func(string, map[string]string) bool { return true })
	if len(open.lines) == 0 {
		return nil
	}
	lacking := open.price(ctx, k.Account)
	if err := ctx.Err(); err != nil {
		return err
	}
	if lacking != k.lacking {
		if k.lacking, k.since = lacking, now; lacking != noLack {
			k.Log.Warn("AWS does not give every price for the cost ledger, which keeps asking for a week; run spotcli doctor", "lacking", lacking)
		}
	}
	if lacking != noLack && now.Sub(k.since) < patience && now.Sub(open.since) < longestWait && snapshot.Unbooked() < mostPostings {
		return nil
	}
	if lacking != noLack {
		k.Log.Warn("the cost ledger stores some hours without a price", "lacking", lacking)
	}
	k.lacking = noLack // the next lack gets a week of its own
	sheets, err := open.addTo(snapshot.Sheets)
	if err != nil {
		return err
	}
	return k.Store.Update(ctx, func(tx *state.Tx) error { return tx.Book(snapshot, now, sheets) })
}

// monthLayout starts the key of a sheet.
const monthLayout = "2006-01"

// lineID names a request under one set of labels.
func lineID(name string, labels map[string]string) string {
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
	for _, line := range u.lines {
		months := map[string]cost.Days{}
		for day, sum := range line.days {
			key := day.Start().Format(monthLayout) + "/" + line.id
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
			sheet = &statepb.Sheet{Name: line.name, Labels: line.labels}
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
