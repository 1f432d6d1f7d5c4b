package admission

import (
	"cmp"
	"iter"
	"math"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// Ceilings bound the instances that requests may ask for, to stop a mistyped
// number. They refuse only a rise, so a request above them can still be changed.
// One that is 0 takes its default.
type Ceilings struct {
	PerRequest, Total int32
}

// DefaultCeilings are those of a daemon that sets none.
var DefaultCeilings = Ceilings{PerRequest: 1000, Total: 10_000}

// countLifetime is shorter than any other replica's term as leader.
const countLifetime = time.Second

// An instanceCount spares most rises a count of all requests. It adds rises and
// ignores falls, so it errs high, and nothing is refused without a new count. The
// Admitter's own is used only inside transactions, which run one at a time.
type instanceCount struct {
	atMost  int64
	counted time.Time
}

func (c Ceilings) check(edits []*edit, records iter.Seq[*state.Record], t *instanceCount) error {
	c = Ceilings{cmp.Or(c.PerRequest, DefaultCeilings.PerRequest), cmp.Or(c.Total, DefaultCeilings.Total)}
	var faults spec.Faults
	var rise int64
	var cause string
	for _, e := range edits {
		if e.after == e.stored {
			continue
		}
		faults = append(faults, lists.Map(e.overCap, e.locate)...)
		before, after := mostInstances(e.stored), mostInstances(e.after)
		if rise += after - before; after <= before {
			continue
		}
		cause = cmp.Or(cause, causeOfCount(e.after))
		if after > int64(c.PerRequest) {
			faults = append(faults, e.locate(spec.Faultf("spec."+spec.MostCapacityField(specOf(e.after)),
				"%s could run %d instances%s, and the ceiling for one request is %d; ask for less, or raise the daemon's max_capacity", e.name, after, causeOfCount(e.after), c.PerRequest)))
		}
	}
	if len(faults) > 0 || rise <= 0 {
		return refusal.ForFaults(refusal.Limit, faults...)
	}
	if t.atMost+rise > int64(c.Total) || time.Since(t.counted) > countLifetime {
		*t = instanceCount{counted: time.Now()}
		for r := range records {
			t.atMost += mostInstances(r)
		}
	}
	if t.atMost+rise > int64(c.Total) {
		return refusal.Newf(refusal.Limit, "all requests together could run %d instances%s, and the ceiling is %d; ask for less, or raise the daemon's max_total_capacity", t.atMost+rise, cause, c.Total)
	}
	t.atMost += rise
	return nil
}

// causeOfCount explains a count that is far above the capacity that the user typed.
func causeOfCount(r *state.Record) (cause string) {
	s := specOf(r)
	if spec.MostCapacity(s) > s.GetCapacity() {
		cause = " at scaling.max"
	}
	if _, ok := spec.Objective(s); ok {
		cause += ", since availability may double a request's capacity with spares and on-demand instances"
	}
	return cause
}

// mostInstances is how many a request would run from its lightest pool, spares and fallback included.
func mostInstances(r *state.Record) int64 {
	if r == nil || r.Deleting() {
		return 0
	}
	s, resolved := specOf(r), r.Latest().Resolved
	lightest := math.Inf(1)
	for _, pool := range resolved.Pools {
		var least int32
		switch requirements := resolved.Blueprints[pool.Blueprint].Requirements; s.CapacityUnit {
		case spotdv1.CapacityUnit_CAPACITY_UNIT_VCPU:
			least = requirements.GetVcpus().GetMin()
		case spotdv1.CapacityUnit_CAPACITY_UNIT_MEMORY_MIB:
			least = max(requirements.GetMemoryMib().GetMin(), smallestMemoryMiB)
		}
		lightest = min(lightest, cmp.Or(pool.GetWeight(), float64(least), 1))
	}
	target, extra := max(spec.MostCapacity(s), r.Hold(time.Now()).GetCapacity()), s.Fallback.GetMaxCapacity()
	if _, ok := spec.Objective(s); ok {
		extra = max(extra, target)
	}
	capacity := float64(target) + float64(extra)
	return int64(math.Ceil(min(capacity/lightest, math.MaxInt32)))
}

// smallestMemoryMiB is that of EC2's nano types.
const smallestMemoryMiB = 512
