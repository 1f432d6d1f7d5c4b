// Package cost does the sums of money: what instances have cost, and what capacity would. It is pure.
//
// The ledger never looks at single instances. It is told of [Steps], each of which says that from some
// time on, so many more or fewer instances of one [Kind] ran. Cost is linear in them, so a step that is
// learnt late, or taken back, is just one more step, and corrects the days that it reaches into.
//
// Times are whole seconds since 1970, and days are in UTC.
package cost

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Kind is all that the price of an instance depends on, within a region.
type Kind struct {
	Type, Zone string
	Platform   spotdv1.Platform
	OnDemand   bool
}

// KindOf returns the kind of the instances that a step counts.
func KindOf(s *statepb.Step) Kind {
	return Kind{Type: s.InstanceType, Zone: s.Zone, Platform: s.Platform, OnDemand: s.OnDemand}
}

// Steps are changes in the number of running instances. Those that cancel out are dropped.
type Steps map[moment]int32

type moment struct {
	Kind
	time int64
}

// Add notes that from a time on, count more instances ran.
func (s *Steps) Add(kind Kind, time int64, count int32) {
	if *s == nil {
		*s = Steps{}
	}
	at := moment{kind, time}
	if (*s)[at] += count; (*s)[at] == 0 {
		delete(*s, at)
	}
}

// Split returns the steps that make up the running time before a moment, and those that make up the rest.
func (s Steps) Split(time int64) (before, after Steps) {
	for at, count := range s {
		if at.time < time {
			before.Add(at.Kind, at.time, count)
			before.Add(at.Kind, time, -count)
		}
		after.Add(at.Kind, max(at.time, time), count)
	}
	return before, after
}

// List returns the steps for storing, in no order.
func (s Steps) List() (list []*statepb.Step) {
	for at, count := range s {
		list = append(list, &statepb.Step{InstanceType: at.Type, Zone: at.Zone, Platform: at.Platform, OnDemand: at.OnDemand, Time: at.time, Count: count})
	}
	return list
}

// A Span is a time for which a number of instances ran. A negative number takes back what was counted before.
type Span struct {
	Kind
	From, Until int64
	Count       int64
}

// Spans yields the times in which the steps so far add up to anything but 0.
func (s Steps) Spans() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		open := map[Kind]Span{}
		for _, at := range slices.SortedFunc(maps.Keys(s), func(a, b moment) int { return cmp.Compare(a.time, b.time) }) {
			span := open[at.Kind]
			if span.Until = at.time; span.Count != 0 && !yield(span) {
				return
			}
			open[at.Kind] = Span{Kind: at.Kind, From: at.time, Count: span.Count + int64(s[at])}
		}
	}
}
