package state

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/state/kv"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Record is what the store keeps of one request. It must not be changed once it is handed to Put.
type Record = record.Record

func memberID(m *statepb.Member) string { return m.GetInstance().GetId() }

// fitsKey reports whether s can be one element of a key.
func fitsKey(s string) bool {
	return s != "" && len(s) <= 255 && !strings.ContainsFunc(s, func(r rune) bool { return r == '/' || r < ' ' })
}

// check refuses a record that could not be read back as it is.
func check(r *Record) error {
	if !fitsKey(r.Name()) {
		return fmt.Errorf("cannot store a request named %q", r.Name())
	}
	if r.Progress == nil {
		return fmt.Errorf("cannot store request %q without its progress", r.Name())
	}
	previous := ""
	for _, member := range r.Members {
		id := memberID(member)
		if id <= previous {
			return fmt.Errorf("cannot store request %q: member %q is out of order, repeated or without an id", r.Name(), id)
		}
		previous = id
	}
	return nil
}

// writes collects the ops of a commit, and the first error in encoding them.
type writes struct {
	ops []kv.Op
	err error
}

func (w *writes) put(key string, m proto.Message) {
	value, err := proto.Marshal(m)
	w.noteError(key, err)
	w.putEncoded(key, value)
}

// putSegment returns the segment's size before compression.
func (w *writes) putSegment(segment *statepb.Segment) int {
	key := segmentKey(lastOf(segment))
	value, size, err := encodeSegment(segment)
	w.noteError(key, err)
	w.putEncoded(key, value)
	return size
}

func (w *writes) noteError(key string, err error) {
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("cannot store %q: %w", key, err)
	}
}

func (w *writes) putEncoded(key string, value []byte) {
	w.ops = append(w.ops, kv.Op{Key: key, Value: value})
}

func (w *writes) delete(key string) { w.ops = append(w.ops, kv.Op{Key: key, Delete: true}) }

// record adds the ops that turn before into after, either of which may be nil.
// Parts are compared by pointer.
func (w *writes) record(name string, before, after *Record) {
	if before == after {
		return
	}
	if before == nil {
		before = &Record{}
	}
	if after == nil {
		w.delete(desiredKey(name))
		w.delete(progressKey(name))
		w.members(name, before.Members, nil)
		return
	}
	if after.Desired != before.Desired {
		w.put(desiredKey(name), after.Desired)
	}
	if after.Progress != before.Progress {
		w.put(progressKey(name), after.Progress)
	}
	w.members(name, before.Members, after.Members)
}

func (w *writes) members(name string, before, after []*statepb.Member) {
	for _, member := range after {
		if len(before) > 0 && before[0] == member {
			before = before[1:]
			continue
		}
		id := memberID(member)
		for ; len(before) > 0 && memberID(before[0]) < id; before = before[1:] {
			w.delete(memberKey(name, memberID(before[0])))
		}
		var old *statepb.Member
		if len(before) > 0 && memberID(before[0]) == id {
			old, before = before[0], before[1:]
		}
		if old != member {
			if !fitsKey(id) {
				w.err = fmt.Errorf("cannot store request %q with a member named %q", name, id)
			}
			w.put(memberKey(name, id), member)
		}
	}
	for _, member := range before {
		w.delete(memberKey(name, memberID(member)))
	}
}
