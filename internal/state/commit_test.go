package state

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spotd-project/spotd/internal/record"
)

// gated opens a store whose commits each wait for their outcome on the channel.
func gated(t *testing.T) (*Store, chan<- error) {
	gate := make(chan error)
	s := leader(t, newFileSite(t), Options{BeforeCommit: func() error { return <-gate }})
	t.Cleanup(func() { close(gate) })
	return s, gate
}

// begin starts an update, and lets it get as far as it can.
func begin(t *testing.T, s *Store, fn func(*Tx) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- s.Update(t.Context(), fn) }()
	synctest.Wait()
	return result
}

func TestUpdatesThatGatherShareOneCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, gate := gated(t)
		start := time.Now()
		first := begin(t, s, count)
		var rest []<-chan error
		for range 10 {
			rest = append(rest, begin(t, s, count))
		}
		if s.Get("counter") != nil || len(readAll(t, s, Query{})) > 0 {
			t.Fatal("an update is visible before it is durable")
		}
		gate <- nil
		must(t, <-first)
		wantCount(t, s, 1)
		gate <- nil
		for _, result := range rest {
			must(t, <-result)
		}
		wantCount(t, s, 11)
		wantEqual(t, "time spent waiting", time.Since(start), 0)
	})
}

func TestAllThatRestsOnAFailedCommitFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, gate := gated(t)
		results := []<-chan error{
			begin(t, s, func(tx *Tx) error { tx.SaveReceipt("r", nil); return count(tx) }),
			begin(t, s, func(tx *Tx) error {
				_, found := tx.Receipt("r")
				wantEqual(t, "a reader sees what is not durable yet", found && tx.Get("counter") != nil, true)
				return nil
			}),
			begin(t, s, func(*Tx) error { return errors.New("it exists already") }),
			begin(t, s, count),
		}
		for i, result := range results {
			wantEqual(t, fmt.Sprint("early results of update ", i), len(result), 0)
		}
		gate <- syscall.ENOSPC
		for _, result := range results {
			wantError(t, <-result, ErrStorage, "no space left")
		}

		wantEqual(t, "receipt", hasReceipt(t, s, "r"), false)
		again := begin(t, s, count)
		gate <- nil
		must(t, <-again)
		wantCount(t, s, 1)
	})
}

func TestCloseFinishesUpdatesUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, gate := gated(t)
		first, second := begin(t, s, count), begin(t, s, count)
		go s.Close()
		synctest.Wait()
		gate <- nil
		gate <- nil
		must(t, errors.Join(<-first, <-second))
		must(t, s.Close())
	})
}

func TestEtag(t *testing.T) {
	// Clients hold etags across upgrades, so the value is pinned.
	wantEqual(t, "etag", record.Etag("uid", 1), "df59627bb46b6305")
	if record.Etag("uid", 11) == record.Etag("uid1", 1) || record.Etag("uid", 1) == record.Etag("uid", 2) {
		t.Error("etags collide")
	}
}
