package admission

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

// deletions says what each deletion does, for events and errors.
var deletions = map[statepb.Deletion]string{
	statepb.Deletion_DELETION_TERMINATE:      "being deleted with its instances",
	statepb.Deletion_DELETION_KEEP_INSTANCES: "being deleted, leaving its instances running",
	statepb.Deletion_DELETION_RELEASE:        "being released, leaving its EC2 objects as they are",
}

// DeleteSpotRequest starts to remove a request, with or without its instances.
func (a *Admitter) DeleteSpotRequest(ctx context.Context, in *spotdv1.DeleteSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	how := statepb.Deletion_DELETION_TERMINATE
	if in.KeepInstances {
		how = statepb.Deletion_DELETION_KEEP_INSTANCES
	}
	return a.remove(ctx, in, in.Name, how, in.DiscardDisks && !in.KeepInstances, func(r *state.Record) error {
		switch err, protected := checkEtag(r, in.Etag), checkUnprotected(time.Now(), r); {
		case err != nil:
			return err
		case protected != nil && !in.KeepInstances && !in.EndProtected:
			return protected
		case in.KeepInstances && r.KeepsDisks():
			return refusal.Newf(refusal.WrongState, "the instances of %s cannot be kept without their request: their disks are meant to last, and EC2 would terminate "+
				"any that is stopped or interrupted; use `spotcli release %[1]s` (ReleaseSpotRequest), which leaves the request running in EC2", in.Name)
		case !in.DiscardDisks && r.MayLoseDisks():
			if impactOfDeleting(a.env(time.Now()), reconcile.Refreshed{Record: r}, how).DiscardsDisks {
				if r.HasVolumes() {
					return refusal.Newf(refusal.DisksAtRisk, "deleting %s would end instances whose disks were meant to last; --discard-disks (discard_disks) allows that, and also deletes its persistent volumes; "+
						"to keep those, first apply it with capacity 0, no scaling and that flag, and then delete it without", in.Name)
				}
				return diskConsent{}.check("deleting", in.Name)
			}
		}
		return nil
	})
}

// checkUnprotected refuses to delete requests that have protected instances.
func checkUnprotected(now time.Time, records ...*state.Record) error {
	var names, instances []string
	for _, r := range records {
		if protected := r.ProtectedInstances(now); len(protected) > 0 {
			names, instances = append(names, r.Name()), append(instances, protected...)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return refusal.Newf(refusal.Protected, "deleting %s would end protected instances: %s; wait for them, or pass --end-protected (end_protected) to allow that",
		refusal.FirstFew(names), refusal.FirstFew(instances))
}

// impactOfDeleting previews a deletion. No instance can wait it out, so each whose disks last needs consent now.
func impactOfDeleting(env reconcile.Env, r reconcile.Refreshed, how statepb.Deletion) *spotdv1.Impact {
	impact := r.Preview(env, record.Delete(r.Record, how, false, env.Now), nil).Impact
	impact.DiscardsDisks = impact.DiscardsDisks || len(impact.DiscardedInstances) > 0
	return impact
}

// ReleaseSpotRequest starts to forget a request, and leaves its EC2 objects as they are.
func (a *Admitter) ReleaseSpotRequest(ctx context.Context, in *spotdv1.ReleaseSpotRequestRequest) (*spotdv1.SpotRequest, error) {
	return a.remove(ctx, in, in.Name, statepb.Deletion_DELETION_RELEASE, false, func(r *state.Record) error {
		if reconcile.InRollout(a.env(time.Now()), r) {
			return refusal.Newf(refusal.WrongState, "%s is in mid-rollout, and would be left with a surge and two revisions; wait for the rollout or undo it, then release", in.Name)
		}
		return nil
	})
}

// remove starts a deletion, if check does not object to it. Asking for it again only ends a pause, or adds consent for disks.
func (a *Admitter) remove(ctx context.Context, in input, name string, how statepb.Deletion, discardDisks bool, check func(*state.Record) error) (*spotdv1.SpotRequest, error) {
	return a.change(ctx, in, name, func(tx *txn, r *state.Record) (*state.Record, error) {
		deleting := record.Delete(r, how, discardDisks, time.Now())
		if r.Desired.Deletion != how {
			if err := cmp.Or(checkNotDeleting(r), check(r)); err != nil {
				return nil, err
			}
		} else if !r.Halted() && proto.Equal(r.Desired.DiskConsent, deleting.Desired.DiskConsent) {
			return r, nil
		}
		tx.put(deleting, changeEvent(deleting, spotdv1.EventType_EVENT_TYPE_DELETING, deletions[how]))
		return deleting, nil
	})
}

func checkNotDeleting(r *state.Record) error {
	if r == nil || !r.Deleting() {
		return nil
	}
	return refusal.Newf(refusal.WrongState, "%s is %s, which cannot be changed; wait until it is gone", r.Name(), deletions[r.Desired.Deletion])
}

// Pause stops spotd from changing EC2 for one request, or for all that the caller may pause.
func (a *Admitter) Pause(ctx context.Context, in *spotdv1.PauseRequest) (*spotdv1.PauseResponse, error) {
	response := &spotdv1.PauseResponse{}
	return response, a.once(ctx, in, response, func(tx *txn) (err error) {
		response.Names, err = setPaused(tx, in.Name, in.All, true)
		return err
	})
}

// Resume ends a pause.
func (a *Admitter) Resume(ctx context.Context, in *spotdv1.ResumeRequest) (*spotdv1.ResumeResponse, error) {
	response := &spotdv1.ResumeResponse{}
	return response, a.once(ctx, in, response, func(tx *txn) (err error) {
		response.Names, err = setPaused(tx, in.Name, in.All, false)
		return err
	})
}

// setPaused returns the names of the requests that it changed.
func setPaused(tx *txn, name string, all, paused bool) (changed []string, err error) {
	if all == (name != "") {
		return nil, refusal.Invalidf("name", "give either a name or all")
	}
	records := tx.allowed
	if !all {
		r, err := tx.find(name)
		if err != nil {
			return nil, err
		}
		records = slices.Values([]*state.Record{r})
	}
	message := "resumed"
	if paused {
		message = "paused"
	}
	now := time.Now()
	for r := range records {
		if next := record.SetPaused(r, paused, now); next != r {
			tx.put(next, changeEvent(next, spotdv1.EventType_EVENT_TYPE_UPDATED, message))
			changed = append(changed, r.Name())
		}
	}
	return changed, nil
}
