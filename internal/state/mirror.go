package state

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/state/kv"
	"github.com/spotd-project/spotd/internal/statepb"
)

// mirror is the side of a Store that its backend feeds: with everything on
// opening, and then with the commits of other replicas.
type mirror struct{ *Store }

func (s mirror) Load(source kv.Source) error {
	d := newDecoder(newMemory())
	if err := d.read(source); err != nil {
		return err
	}
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	for name := range s.durable.records {
		if _, kept := d.records[name]; !kept {
			d.records[name] = nil // so that subscribers hear of it
		}
	}
	return s.accept(d)
}

func (s mirror) Apply(ops []kv.Op) error {
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	d := newDecoder(s.durable)
	for _, op := range ops {
		if err := d.add(op); err != nil {
			return err
		}
	}
	return s.accept(d)
}

func (s mirror) accept(d *decoder) error {
	if err := d.finish(); err != nil {
		return err
	}
	if d.account != "" {
		s.mu.Lock()
		s.account = d.account
		s.mu.Unlock()
	}
	// Updates left over from a term of ours did not see this change.
	s.publish(d.base, &d.change, func() { s.abandon(&NotLeaderError{}) })
	return nil
}

// A decoder turns ops, in the order of their keys, into a change to base.
type decoder struct {
	change
	base    *memory
	account string
	last    uint64 // the sequence of the latest event
}

func newDecoder(base *memory) *decoder {
	return &decoder{
		change: change{meta: base.meta, records: map[string]*Record{}, ledger: ledgerPart{sheets: map[string][]byte{}}, migrated: maps.Clone(base.migrated)},
		base:   base,
		last:   base.meta.LastSequence,
	}
}

func (d *decoder) loading() bool { return d.base.meta.Format == 0 }

func (d *decoder) read(source kv.Source) error {
	return source(func(key string, value []byte) error { return d.add(kv.Op{Key: key, Value: value}) })
}

func (d *decoder) add(op kv.Op) error {
	if op.Key == metaKey {
		return d.addMeta(op.Value)
	}
	if d.meta.Format == 0 {
		return damaged("it has no format version")
	}
	switch dir, rest, _ := strings.Cut(op.Key, "/"); {
	case op.Key == accountKey:
		d.account = string(op.Value)
		return nil
	case dir == requestsDir || dir == membersDir:
		return d.addPart(op, dir, rest)
	case op.Delete: // Meta says what was trimmed
		return nil
	case dir == eventsDir:
		return d.addSegment(op)
	case dir == ledgerDir:
		d.ledger.sheets[rest] = bytes.Clone(op.Value)
		return nil
	case dir == postingsDir:
		var postings statepb.Postings
		err := decode(op.Key, op.Value, &postings)
		d.ledger.postings = append(d.ledger.postings, posted{postings.Commit, bytes.Clone(op.Value)})
		return err
	case dir == receiptsDir:
		saved := new(statepb.Receipts)
		d.receipts = append(d.receipts, saved)
		return decode(op.Key, op.Value, saved)
	}
	return damaged("key %q is unknown", op.Key)
}

func (d *decoder) addMeta(value []byte) (err error) {
	if d.meta, err = decodeMeta(value); err != nil {
		return err
	}
	if d.loading() {
		d.last = d.meta.TrimmedSequence
	} else if d.meta.Epoch != d.base.meta.Epoch || d.meta.Commit != d.base.meta.Commit+1 {
		return errors.New("the commit does not follow the state in memory")
	}
	if d.meta.Format == currentFormat() {
		d.migrated = nil
	} else if d.migrated == nil {
		d.migrated = map[string][]byte{}
	}
	return nil
}

func (d *decoder) addSegment(op kv.Op) error {
	segment, size, err := decodeSegment(op.Key, op.Value)
	if err != nil {
		return err
	}
	if segment.FirstSequence != d.last+1 {
		return damaged("event %d is missing", d.last+1)
	}
	d.last = lastOf(segment)
	d.log.index(segment, size)
	if d.loading() {
		return nil
	}
	for sequence := segment.FirstSequence; sequence <= d.last; sequence++ {
		entry, err := entryOf(segment, sequence)
		if err != nil {
			return err
		}
		d.log.remember([]*Entry{entry})
	}
	return nil
}

// addPart changes one part of a record; path is its key below dir.
func (d *decoder) addPart(op kv.Op, dir, path string) (err error) {
	if op.Value, err = d.migrate(op); err != nil {
		return err
	}
	name, leaf, _ := strings.Cut(path, "/")
	r := d.records[name]
	if r == nil {
		r = new(Record)
		if old := d.base.records[name]; old != nil {
			*r = Record{Desired: old.Desired, Progress: old.Progress, Members: slices.Clone(old.Members)}
		}
		d.records[name] = r
	}
	switch {
	case dir == membersDir:
		return setMember(r, leaf, op)
	case leaf == desiredLeaf:
		if r.Desired = nil; op.Delete {
			return nil
		}
		r.Desired = new(statepb.Desired)
		return decode(op.Key, op.Value, r.Desired)
	case leaf == progressLeaf:
		if r.Progress = nil; op.Delete {
			return nil
		}
		r.Progress = new(statepb.Progress)
		return decode(op.Key, op.Value, r.Progress)
	}
	return damaged("key %q is unknown", op.Key)
}

func setMember(r *Record, id string, op kv.Op) error {
	i, found := slices.BinarySearchFunc(r.Members, id, func(m *statepb.Member, id string) int {
		return strings.Compare(memberID(m), id)
	})
	end := i
	if found {
		end++
	}
	if op.Delete {
		r.Members = slices.Delete(r.Members, i, end)
		return nil
	}
	member := new(statepb.Member)
	r.Members = slices.Replace(r.Members, i, end, member)
	err := decode(op.Key, op.Value, member)
	if i > 0 {
		record.Share(member, r.Members[i-1])
	}
	return err
}

// migrate returns op's value in the current format.
func (d *decoder) migrate(op kv.Op) (value []byte, err error) {
	delete(d.migrated, op.Key)
	if op.Delete || d.meta.Format == currentFormat() {
		return op.Value, nil
	}
	value = bytes.Clone(op.Value)
	for _, step := range migrations[d.meta.Format-1:] {
		if value, err = step(op.Key, value); err != nil {
			return nil, err
		}
	}
	if !bytes.Equal(value, op.Value) {
		d.migrated[op.Key] = value
	}
	return value, nil
}

// finish checks that the change leaves a whole state.
func (d *decoder) finish() error {
	if d.meta.Format == 0 {
		return damaged("it has no format version")
	}
	if d.last != d.meta.LastSequence {
		return damaged("its log ends at event %d and should end at %d", d.last, d.meta.LastSequence)
	}
	for name, r := range d.records {
		switch {
		case r == nil || r.Desired == nil && r.Progress == nil && len(r.Members) == 0:
			d.records[name] = nil
		case r.Name() != name || r.Progress == nil:
			return damaged("a part of request %q is missing", name)
		}
	}
	if census := d.base.censusAfter(d.records); census != d.meta.Census {
		return damaged("it has %d requests and members and should have %d", census, d.meta.Census)
	}
	if size := d.base.ledger.sizeAfter(d.ledger, d.meta.BookedCommit); size != d.meta.LedgerSize {
		return damaged("its ledger has %d parts and should have %d", size, d.meta.LedgerSize)
	}
	return nil
}
