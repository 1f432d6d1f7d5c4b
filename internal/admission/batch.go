package admission

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// maxAttempts bounds how often a call starts again because others changed its requests.
const maxAttempts = 5

var errOvertaken = refusal.Newf(refusal.StaleEtag, "other calls keep changing the same requests; try again")

// A batch is the mutations of one call, which are made together or not at all.
type batch struct {
	*Admitter
	mutations []mutation
	pruning   pruning
	consent   diskConsent
	takeOver  bool
	planEtag  string
	// wantsPlans asks for a whole plan of each edit.
	wantsPlans bool

	permit access.Permit
	now    time.Time
	edits  []*edit
	// pruned has an edit for each request that pruning deletes, in order of name.
	pruned []*edit
	// regions has what is known of each region's pools, if a plan is for an availability objective.
	regions    map[string]record.Histories
	faultCount atomic.Int64
}

// prepare drafts and resolves every edit, and fails with all of their faults.
func (b *batch) prepare(ctx context.Context) error {
	b.permit, b.now, b.edits, b.pruned = b.Callers.Permit(ctx), time.Now(), nil, nil
	first := make(map[string]int, len(b.mutations))
	var size spec.Size
	for i, m := range b.mutations {
		e, err := b.draft(m, b.Store.Get(m.name))
		if err != nil {
			return err
		}
		if j, repeated := first[m.name]; !repeated {
			first[m.name] = i
		} else if m.name != "" {
			e.faults = append(e.faults, spec.Faultf("name", "%.80q is given twice, first in spot_requests[%d]; rename or remove one", m.name, j))
		}
		b.edits = append(b.edits, e)
		if len(b.mutations) > 1 { // One request alone is bounded by the limits of a spec.
			size += e.size()
		}
		if size > spec.MaxCallSize || b.tooManyFaults(e) {
			return cmp.Or(b.faults(), refusal.ErrTooLarge)
		}
	}
	if err := b.checkAdoptedOnce(); err != nil {
		return err
	}
	err := cmp.Or(b.checkOrphans(ctx), b.checkLeftVolumes(ctx), b.resolve(ctx))
	return cmp.Or(b.faults(), err, b.checkAdoptedOnce(), b.choosePruned(b.storedRecords))
}

// tooManyFaults counts an edit's faults, and reports whether it is time to stop looking for more.
func (b *batch) tooManyFaults(e *edit) bool {
	return b.faultCount.Add(int64(len(e.faults))) > MaxFaults
}

func (b *batch) faults() error {
	var faults spec.Faults
	for _, e := range b.edits {
		faults = append(faults, lists.Map(e.faults, e.locate)...)
	}
	return refusal.ForFaults(refusal.Invalid, faults...)
}

func (b *batch) evaluateAll() error {
	b.now = time.Now()
	b.evaluatePruned()
	return onAllCores(b.edits, b.evaluate)
}

// onAllCores does work that concerns each edit alone. It fails only if that panics.
func onAllCores(edits []*edit, do func(*edit)) error {
	if len(edits) == 1 {
		do(edits[0])
		return nil
	}
	shares := slices.Collect(slices.Chunk(edits, 1+len(edits)/runtime.GOMAXPROCS(0)))
	return refusal.Concurrently(shares, func(share []*edit) error {
		for _, e := range share {
			do(e)
		}
		return nil
	})
}

// plan does all that commit would, from a fresh read, but for writing.
func (b *batch) plan(ctx context.Context) (*spotdv1.PlanResponse, error) {
	b.Store.CatchUp(ctx)
	if err := b.prepare(ctx); err != nil {
		return nil, err
	}
	reads := []func() error{
		func() error { return b.observe(ctx, func(*state.Record) bool { return true }) },
		func() error { b.readPrices(ctx, func(*edit) bool { return true }); b.readHistories(); return nil },
		func() error { b.readSamples(ctx); return nil },
	}
	if err := refusal.Concurrently(reads, func(read func() error) error { return read() }); err != nil {
		return nil, err
	}
	for _, e := range b.edits {
		if len(e.samples) > 0 {
			e.refreshed = nil // It was worked out before they came.
		}
	}
	if err := b.evaluateAll(); err != nil {
		return nil, err
	}
	records, _ := b.Store.Snapshot()
	if err := b.check(slices.Values(records), &instanceCount{}); err != nil {
		return nil, err
	}
	etag, err := b.etag()
	plans := lists.Map(b.all(), func(e *edit) *spotdv1.Plan { return e.plan })
	return &spotdv1.PlanResponse{Etag: etag, Plans: plans}, err
}

// check makes the checks that depend on the other requests.
func (b *batch) check(records iter.Seq[*state.Record], total *instanceCount) error {
	b.checkAddresses(b.afterPruning(records))
	b.checkBorrowing(records)
	if err := cmp.Or(b.checkOwners(records), b.faults(), b.checkWriteSize()); err != nil {
		return err
	}
	return withoutTotals(b.permit, b.Ceilings.check(b.all(), records, total))
}

// checkWriteSize bounds a commit, which writes each changed request with all its kept revisions.
func (b *batch) checkWriteSize() error {
	size := 0
	for _, e := range b.all() {
		if e.after != e.stored && len(b.edits)+len(b.pruned) > 1 {
			size += proto.Size(e.after.Desired)
		}
	}
	if size > MaxWriteBytes {
		return refusal.Newf(refusal.Limit, "with their kept revisions, the changed requests are larger than the limit of %d MiB for one call; split it", MaxWriteBytes>>20)
	}
	return nil
}

func (b *batch) commitOne(ctx context.Context, in input, m mutation) (*spotdv1.SpotRequest, error) {
	b.mutations = []mutation{m}
	response, err := b.commit(ctx, in)
	if err != nil {
		return nil, err
	}
	return response.Results[0].SpotRequest, nil
}

// commit makes the mutations in one transaction.
func (b *batch) commit(ctx context.Context, in input) (*spotdv1.ApplyResponse, error) {
	if err := b.checkWritable(ctx, in); err != nil {
		return nil, err
	}
	for range maxAttempts {
		if response, err := b.attempt(ctx, in); !errors.Is(err, errOvertaken) {
			return response, err
		}
	}
	return nil, errOvertaken
}

// attempt does its work before the transaction, where it holds up nobody.
func (b *batch) attempt(ctx context.Context, in input) (*spotdv1.ApplyResponse, error) {
	refused := b.prepare(ctx)
	if refused == nil {
		if b.wantsPlans {
			// Whether disks are at risk turns on what runs now. Without an answer, the record has to do.
			readCtx, cancel := context.WithTimeout(ctx, optionalReadTimeout)
			_ = b.observe(readCtx, (*record.Record).MayLoseDisks)
			cancel()
		}
		b.readPrices(ctx, b.needsPrices)
		refused = b.evaluateAll()
	}
	receipt, repeated := &spotdv1.ApplyResponse{}, true
	err := b.once(ctx, in, receipt, func(tx *txn) error {
		// A refusal waits until here, since a repeat must get its first answer.
		if repeated = false; refused != nil {
			return refused
		}
		return b.write(tx, receipt)
	})
	if err != nil {
		return nil, err
	}
	// The reply is the receipt, with whole requests in place of their summaries.
	edits := b.all()
	for i, result := range receipt.Results {
		if repeated {
			result.SpotRequest = b.recall(ctx, result.SpotRequest)
		} else {
			result.SpotRequest = b.Callers.Show(ctx, edits[i].after)
		}
	}
	return receipt, nil
}

func (b *batch) write(tx *txn, receipt *spotdv1.ApplyResponse) (err error) {
	for i, e := range b.edits {
		if current := tx.Get(e.name); current != e.stored {
			if b.edits[i], err = b.rebase(e, current); err != nil {
				return err
			}
		}
	}
	if err := b.choosePruned(tx.All()); err != nil {
		return err
	}
	b.evaluatePruned()
	if err := cmp.Or(b.checkPlanEtag(), b.checkPrunedProtection()); err != nil {
		return err
	}
	if err := b.check(tx.All(), &b.total); err != nil {
		return err
	}
	if err := b.storeConsent(); err != nil {
		return err
	}
	for _, e := range b.all() {
		if e.after != e.stored {
			tx.put(e.after, e.events...)
		}
		result := &spotdv1.ApplyResult{SpotRequest: summaryOf(e.after)}
		if b.wantsPlans {
			result.Plan = e.plan
		}
		receipt.Results = append(receipt.Results, result)
	}
	return nil
}

// rebase makes an edit again, on a record that changed while it was prepared.
// It fails with errOvertaken if that takes another look-up.
func (b *batch) rebase(old *edit, current *state.Record) (*edit, error) {
	b.now = time.Now()
	e, err := b.redraft(old, current)
	switch {
	case err != nil:
		return nil, err
	case len(e.faults) > 0:
		return nil, refusal.ForFaults(refusal.Invalid, lists.Map(e.faults, e.locate)...)
	case e.resolved == nil && (e.adoption != nil || !spec.ResolveAlike(e.pinned, old.pinned)):
		return nil, errOvertaken
	case e.resolved == nil:
		e.tolerated, e.notes = old.tolerated, old.notes
		e.setResolved(old.resolved)
	}
	// A read says nothing of groups that were made after it.
	if current != nil && old.stored != nil && current.Progress == old.stored.Progress {
		e.reads = old.reads
	}
	e.prices, e.priceBasis = old.prices, old.priceBasis
	b.evaluate(e)
	return e, nil
}
