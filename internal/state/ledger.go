package state

import (
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/statepb"
)

// A Ledger is the cost ledger as of one commit. Nothing in it may be changed.
type Ledger struct {
	// Start is when it began, and Booked is how far its sheets reach. Both are zero before the first commit.
	Start, Booked time.Time
	// Sheets has encoded [statepb.Sheet] messages, under keys that their writer chose.
	Sheets map[string][]byte
	// Records are where the postings have led.
	Records []*Record

	postings             []posted
	commit, bookedCommit uint64
}

// posted has the postings of one commit. They stay encoded, which takes a fifth of the memory.
type posted struct {
	commit  uint64
	encoded []byte // a statepb.Postings
}

// Postings yields the starts and stops that the sheets do not know of.
func (l Ledger) Postings(yield func(*statepb.Posting) bool) {
	for _, commit := range l.postings {
		var decoded statepb.Postings
		_ = proto.Unmarshal(commit.encoded, &decoded) // The store has encoded it, or checked it on reading.
		for _, p := range decoded.Postings {
			if !yield(p) {
				return
			}
		}
	}
}

// Unbooked counts the commits that have postings.
func (l Ledger) Unbooked() int { return len(l.postings) }

// Ledger returns the committed ledger.
func (s *Store) Ledger() Ledger {
	s.mu.RLock()
	defer s.mu.RUnlock()
	m := s.durable
	l := Ledger{
		Sheets: m.ledger.sheets, postings: slices.Clone(m.ledger.postings), Records: slices.Collect(maps.Values(m.records)),
		commit: m.meta.Commit, bookedCommit: m.meta.BookedCommit,
	}
	if m.meta.LedgerStart != 0 {
		l.Start, l.Booked = time.Unix(m.meta.LedgerStart, 0), time.Unix(m.meta.BookedUntil, 0)
	}
	return l
}

// Post adds starts and stops that no record shows. Those that Put and Delete bring about are posted by the store.
func (tx *Tx) Post(postings ...*statepb.Posting) { tx.postings = append(tx.postings, postings...) }

// A booking moves a ledger's postings into its sheets.
type booking struct {
	commit uint64 // the last whose postings it covers
	until  time.Time
	sheets map[string][]byte
}

// Book drops the postings of a ledger, and stores the sheets that change when all its time up to until is added to them.
// It fails if another booking has been made since the ledger was read.
func (tx *Tx) Book(from Ledger, until time.Time, sheets map[string][]byte) error {
	overtaken := tx.store.durable.meta.BookedCommit != from.bookedCommit
	for layer := range tx.layers {
		overtaken = overtaken || layer.booking != nil
	}
	if overtaken {
		return errors.New("the ledger has been booked since it was read")
	}
	tx.booking = &booking{commit: from.commit, until: until, sheets: sheets}
	return nil
}

// A ledgerPart is the ledger in memory, or what a commit adds to it.
type ledgerPart struct {
	// In memory this is replaced and never changed, so that readers need no copy.
	sheets   map[string][]byte
	postings []posted // oldest first
}

func (l *ledgerPart) apply(added ledgerPart, bookedCommit uint64) {
	if len(added.sheets) > 0 {
		sheets := make(map[string][]byte, len(l.sheets)+len(added.sheets))
		maps.Copy(sheets, l.sheets)
		maps.Copy(sheets, added.sheets)
		l.sheets = sheets
	}
	l.postings = append(slices.Delete(l.postings, 0, l.countUpTo(bookedCommit)), added.postings...)
}

// countUpTo counts the postings of a commit and of earlier ones.
func (l *ledgerPart) countUpTo(commit uint64) (n int) {
	for n < len(l.postings) && l.postings[n].commit <= commit {
		n++
	}
	return n
}

// sizeAfter counts the ledger's keys once something has been added, so that the loss of one shows.
func (l *ledgerPart) sizeAfter(added ledgerPart, bookedCommit uint64) int64 {
	size := len(l.sheets) + len(l.postings) - l.countUpTo(bookedCommit) + len(added.postings)
	for key := range added.sheets {
		if l.sheets[key] == nil {
			size++
		}
	}
	return int64(size)
}

// prepare adds to a change, and to its writes, what a batch does to the ledger.
func (l *ledgerPart) prepare(b *batch, c *change, w *writes, now time.Time) {
	if c.meta.LedgerStart == 0 {
		c.meta.LedgerStart, c.meta.BookedUntil = now.Unix(), now.Unix()
	}
	if len(b.postings) > 0 {
		key := postingsKey(c.meta.Commit)
		encoded, err := proto.Marshal(&statepb.Postings{Commit: c.meta.Commit, Postings: b.postings})
		c.ledger.postings = []posted{{c.meta.Commit, encoded}}
		w.noteError(key, err)
		w.putEncoded(key, encoded)
	}
	if booked := b.booking; booked != nil {
		c.meta.BookedCommit, c.meta.BookedUntil, c.ledger.sheets = booked.commit, booked.until.Unix(), booked.sheets
		for _, old := range l.postings[:l.countUpTo(booked.commit)] {
			w.delete(postingsKey(old.commit))
		}
		for key, sheet := range booked.sheets {
			w.putEncoded(sheetKey(key), sheet)
		}
	}
	c.meta.LedgerSize = l.sizeAfter(c.ledger, c.meta.BookedCommit)
}
