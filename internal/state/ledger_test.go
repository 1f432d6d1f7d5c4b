package state

import (
	"testing"
	"time"
)

// running returns a record with one instance, which has run since a time.
func running(name string, since int64) *Record {
	r := newRecord(name, 1)
	r.Members[0].RunStart = since
	return r
}

// postedSteps returns the count of each step, by request.
func postedSteps(l Ledger) map[string][]int32 {
	counts := map[string][]int32{}
	for p := range l.Postings {
		for _, step := range p.Steps {
			counts[p.Name] = append(counts[p.Name], step.Count)
		}
	}
	return counts
}

func testLedger(t *testing.T, at site) {
	s := leader(t, at, Options{})
	put(t, s, running("early", 100))
	read, until := s.Ledger(), time.Unix(200, 0)
	put(t, s, running("late", 300))
	update(t, s, func(tx *Tx) { tx.Delete("early") })
	s = reopen(t, s, at)
	wantEqual(t, "the steps", postedSteps(s.Ledger()), map[string][]int32{"early": {1, -1}, "late": {1}})

	sheets := map[string][]byte{"1970-01/early": []byte("\n\x05early")}
	book := func(tx *Tx) error { return tx.Book(read, until, sheets) }
	must(t, s.Update(t.Context(), book))
	s = reopen(t, s, at)
	if s.Update(t.Context(), book) == nil {
		t.Error("the same time was booked twice")
	}
	got := s.Ledger()
	wantEqual(t, "the steps that came after the booking's read", postedSteps(got), map[string][]int32{"early": {-1}, "late": {1}})
	wantEqual(t, "the sheets", got.Sheets, sheets)
	wantEqual(t, "the end of the sheets", got.Booked.Unix(), until.Unix())
	wantEqual(t, "the stored postings", len(storedKeys(t, s, postingsDir)), 2)
}
