package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// optionalReadTimeout bounds a read of EC2 that a call can do without.
const optionalReadTimeout = 5 * time.Second

// eachRegion calls do for the valid edits of each region that wanted picks.
func (b *batch) eachRegion(wanted func(*edit) bool, do func(region string, edits []*edit) error) error {
	return eachRegionOf(b.edits, wanted, do)
}

func eachRegionOf(edits []*edit, wanted func(*edit) bool, do func(region string, edits []*edit) error) error {
	byRegion := map[string][]*edit{}
	for _, e := range edits {
		if len(e.faults) == 0 && wanted(e) {
			byRegion[e.region()] = append(byRegion[e.region()], e)
		}
	}
	return refusal.Concurrently(slices.Collect(maps.Keys(byRegion)), func(name string) error {
		if err := do(name, byRegion[name]); err != nil {
			return fmt.Errorf("cannot read AWS in %s, so nothing was changed: %w", name, err)
		}
		return nil
	})
}

// resolve checks against EC2 the edits that need it, with one look-up for each region.
func (b *batch) resolve(ctx context.Context) error {
	return b.eachRegion(func(e *edit) bool { return e.resolved == nil }, func(region string, edits []*edit) error {
		adoptions := lists.Filter(edits, func(e *edit) bool { return e.adoption != nil })
		if err := refusal.Concurrently(adoptions, func(e *edit) error { return e.inspect(ctx, b.Inventory.Inspector, b.now) }); err != nil {
			return err
		}
		edits = slices.DeleteFunc(edits, func(e *edit) bool { return len(e.faults) > 0 })
		var specs []*spotdv1.Spec
		for _, e := range edits {
			if specs = append(specs, e.pinned); e.adoption != nil {
				specs = append(specs, e.adoption.spec)
			}
		}
		needs := spec.NeedsOf(specs...)
		for _, e := range edits {
			if !e.leavesPriceToEC2() {
				needs.AddMatches(e.pinned)
			}
		}
		found, err := b.Catalog(region).Lookup(ctx, needs)
		if err != nil {
			return err
		}
		for _, e := range edits {
			catalog := found
			if e.leavesPriceToEC2() {
				catalog = found.WithoutMatches()
			}
			if e.adoption != nil {
				e.resolveAdoption(catalog, b.now)
			} else if err := b.resolveEdit(ctx, e, catalog); err != nil {
				return err
			}
			if b.tooManyFaults(e) {
				break
			}
		}
		return nil
	})
}

// leavesPriceToEC2 reports whether an edit's fleet already runs on requirements with an
// ambiguous price. Naming its types would replace its instances, so it stays as it is.
func (e *edit) leavesPriceToEC2() bool {
	if e.adoption != nil {
		return spec.HasAmbiguousPrice(e.adoption.spec)
	}
	return e.stored != nil && spec.LeavesPriceToEC2(specOf(e.stored), e.stored.Latest().Resolved.Pools)
}

// resolveEdit looks up the stored spec too if the new one has faults, to learn which of them it brings.
func (b *batch) resolveEdit(ctx context.Context, e *edit, catalog *spec.Catalog) error {
	if e.stored == nil {
		e.accept(spec.Resolve(e.pinned, catalog, nil), nil)
		return nil
	}
	earlier := e.stored.Latest().Resolved
	resolution := spec.Amend(e.pinned, spec.Resolve(e.pinned, catalog, earlier), holdingsOf(e.stored))
	var existing spec.Faults
	if len(resolution.Faults) > 0 {
		previous := spec.Pinned(specOf(e.stored), earlier)
		catalog, err := b.Catalog(e.region()).Lookup(ctx, spec.NeedsOf(previous))
		if err != nil {
			return err
		}
		existing = spec.Resolve(previous, catalog, earlier).Faults
	}
	e.accept(resolution, existing)
	return nil
}

func holdingsOf(r *state.Record) spec.Holdings {
	have := spec.Holdings{Revisions: []*statepb.Revision{r.Latest()}, Instances: len(r.Instances()) > 0}
	if good := r.Revision(r.Progress.Rollout.GetGood()); good != nil && good != r.Latest() {
		have.Revisions = append(have.Revisions, good)
	}
	for _, slot := range r.Progress.Storage.GetSlots() {
		have.Devices = append(have.Devices, lists.Map(slot.Volumes, (*statepb.Volume).GetDevice)...)
	}
	return have
}

// observe reads afresh the stored requests that wanted picks, with one read for each region.
// New drift may be only a stale view of spotd's own writes, so it reads until the reconciler has made up its mind.
func (b *batch) observe(ctx context.Context, wanted func(*state.Record) bool) error {
	return eachRegionOf(b.all(), func(e *edit) bool { return e.stored != nil && wanted(e.stored) }, func(region string, edits []*edit) (err error) {
		for len(edits) > 0 && err == nil {
			queries := lists.Map(edits, func(e *edit) cloud.Query {
				return reconcile.Query(e.stored, reconcile.Extras{VolumeTags: true, Aliases: true, Terminated: true}, time.Now())
			})
			for i, observed := range b.Account.Region(region).Read(ctx, queries) {
				if observed.Err != nil {
					err = observed.Err
				} else {
					observed.Attachments.Asked = queries[i]
					edits[i].reads = append(edits[i].reads, &observed)
				}
			}
			if fault := onAllCores(edits, func(e *edit) { e.refreshed = new(reconcile.Refresh(b.env(time.Now()), e.stored, e.reads)) }); fault != nil {
				return fault
			}
			edits = slices.DeleteFunc(edits, func(e *edit) bool { return !e.refreshed.NeedsRead })
		}
		return err
	})
}
