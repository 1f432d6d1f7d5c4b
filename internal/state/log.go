package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/spotd-project/spotd/internal/statepb"
)

// entryOverhead is about what an Entry and its labels take beside the event.
const entryOverhead = 256

// eventLog is what memory knows of the log: where each event is stored, and the
// newest events themselves. Its index is rebuilt on opening, so that a commit
// pays for none.
type eventLog struct {
	segments []segmentInfo       // oldest first
	bytes    int64               // of segments
	byName   map[string][]uint64 // the sequences of each request's events, and of its endings

	recent      []*Entry // the end of the log, without gaps
	recentBytes int
}

type segmentInfo struct {
	last  uint64
	unix  int64 // when it was committed, or if the clock has gone back, the latest such time so far
	bytes int64
}

// index notes a segment that takes size bytes before compression.
func (l *eventLog) index(segment *statepb.Segment, size int) {
	const keyOverhead = 48
	info := segmentInfo{last: lastOf(segment), unix: segment.Time.GetSeconds(), bytes: int64(size) + keyOverhead}
	l.add(info)
	for i, name := range segment.Names {
		sequence := segment.FirstSequence + uint64(i)
		if l.note(name, sequence); isEnding(segment.Events[i]) {
			l.note(endingsOf(name), sequence)
		}
	}
}

// add keeps the segments in order of time too, so that they can be searched by it.
func (l *eventLog) add(info segmentInfo) {
	if n := len(l.segments); n > 0 {
		info.unix = max(info.unix, l.segments[n-1].unix)
	}
	l.segments = append(l.segments, info)
	l.bytes += info.bytes
}

func (l *eventLog) note(name string, sequences ...uint64) {
	if l.byName == nil {
		l.byName = map[string][]uint64{}
	}
	l.byName[name] = append(l.byName[name], sequences...)
}

func (l *eventLog) remember(entries []*Entry) {
	l.recent = append(l.recent, entries...)
	for _, entry := range entries {
		l.recentBytes += len(entry.Encoded) + entryOverhead
	}
}

// extend appends the log that follows l.
func (l *eventLog) extend(next *eventLog) {
	for _, info := range next.segments {
		l.add(info)
	}
	for name, sequences := range next.byName {
		l.note(name, sequences...)
	}
	l.remember(next.recent)
}

// trim forgets the events up to a sequence, and keeps at most recentBytes in memory.
func (l *eventLog) trim(through uint64, recentBytes int) {
	for len(l.recent) > 0 && (l.recentBytes > recentBytes || l.recent[0].Sequence <= through) {
		l.recentBytes -= len(l.recent[0].Encoded) + entryOverhead
		l.recent[0], l.recent = nil, l.recent[1:]
	}
	gone := l.locate(through + 1)
	if gone == 0 {
		return
	}
	for _, segment := range l.segments[:gone] {
		l.bytes -= segment.bytes
	}
	l.segments = l.segments[gone:]
	for name, sequences := range l.byName {
		if l.byName[name] = above(sequences, through); len(l.byName[name]) == 0 {
			delete(l.byName, name)
		}
	}
}

// surplus returns the oldest segments that must go: those committed before
// cutoff, and enough to stay under maxBytes once added bytes have come.
func (l *eventLog) surplus(added, maxBytes int64, cutoff time.Time) []segmentInfo {
	size := l.bytes + added
	if size > maxBytes {
		maxBytes -= maxBytes / 256 // leave room, so that the next commits need not trim
	}
	n := 0
	for ; n < len(l.segments) && (size > maxBytes || l.segments[n].unix < cutoff.Unix()); n++ {
		// The bound yields to a large commit, which must make room for itself.
		if n >= maxSweep && l.bytes+added-size >= added {
			break
		}
		size -= l.segments[n].bytes
	}
	return l.segments[:n]
}

// locate returns the index of the segment that holds a sequence.
func (l *eventLog) locate(sequence uint64) int {
	i, _ := slices.BinarySearchFunc(l.segments, sequence, func(s segmentInfo, sequence uint64) int {
		return cmp.Compare(s.last, sequence)
	})
	return i
}

// olderThan returns a sequence up to which every event is from before a time, or 0.
func (l *eventLog) olderThan(t time.Time) uint64 {
	i, _ := slices.BinarySearchFunc(l.segments, t.Unix(), func(s segmentInfo, unix int64) int { return cmp.Compare(s.unix, unix) })
	if i == 0 {
		return 0
	}
	return l.segments[i-1].last
}

// above returns the sorted sequences that are greater than n.
func above(sequences []uint64, n uint64) []uint64 {
	i, _ := slices.BinarySearch(sequences, n+1)
	return sequences[i:]
}
