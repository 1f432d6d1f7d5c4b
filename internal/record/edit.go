package record

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// keptRevisions is how many revisions a request remembers.
const keptRevisions = 10

// An Edit is what a user wants a request to be. It has been validated and resolved.
type Edit struct {
	Labels   map[string]string
	Spec     *spotdv1.Spec // canonical, with its region and capacity
	Resolved *statepb.Resolved
	// PriceBasis may be nil. The stored one is then kept, unless the pools have changed.
	PriceBasis *statepb.PriceBasis
	// SetsCapacity says that the user named the capacity on its own, as in a scale.
	// That ends a hold, overrules a target set by others, and trims an overshoot, even if the number is the same.
	SetsCapacity bool
	// SetsState says that the user named the state on its own, as in a start.
	SetsState bool
	// NewRevision makes it one even if nothing differs, as in a retry.
	NewRevision bool
	Actor       string
}

// Create returns the record of a new request.
func Create(name, uid string, edit Edit, now time.Time) *Record {
	first := &statepb.Desired{Request: &spotdv1.SpotRequest{Name: name, Uid: uid, CreateTime: timestamppb.New(now)}}
	r := nextGeneration(&Record{Desired: first, Progress: &statepb.Progress{}}, now)
	r.Desired.CapacityGeneration, r.Desired.EditGeneration, edit.NewRevision = 1, 1, true
	r.setSpec(edit, now)
	return r
}

// Revise returns a record with an edit made, or the same record if the edit asks for nothing.
func Revise(r *Record, edit Edit, now time.Time) *Record {
	old, latest := r.Desired.Request, r.Latest()
	resized := old.Spec.GetCapacity() != edit.Spec.GetCapacity() || old.Spec.GetOnDemandCapacity() != edit.Spec.GetOnDemandCapacity() ||
		old.Spec.GetOnDemandPercent() != edit.Spec.GetOnDemandPercent()
	newSpec := edit.NewRevision || !proto.Equal(latest.Resolved, edit.Resolved) || !sameButForCapacity(old.Spec, edit.Spec)
	changed := newSpec || !maps.Equal(old.Labels, edit.Labels)
	isScale := edit.SetsCapacity && !changed
	overrules := isScale && (r.isOffTarget() || r.CatchingUp() || r.Hold(now) != nil) || !isScale && r.hasLostGroup()
	starts := edit.Spec.State == spotdv1.State_STATE_RUNNING && (edit.SetsState || old.Spec.State == spotdv1.State_STATE_STOPPED)
	if !changed && !resized && !overrules && !starts {
		return r
	}

	next := nextGeneration(r, now)
	d, generation := next.Desired, next.Desired.Request.Generation
	edit.NewRevision = edit.NewRevision || newSpec && takesNewInstances(latest, edit)
	if resized || edit.SetsCapacity {
		d.CapacityGeneration = generation
	}
	if edit.SetsCapacity || starts {
		d.Hold = nil
	}
	if starts {
		d.StartAskedTime = timestamppb.New(now)
	}
	if !isScale {
		d.EditGeneration = generation
	}
	if newSpec {
		d.SpecGeneration = generation
	}
	if edit.NewRevision || !spec.LaunchAlike(latest.Resolved, edit.Resolved) {
		d.LaunchGeneration = generation
	}
	next.setSpec(edit, now)
	return next
}

// Shrink returns the next generation of a record, with so much less capacity, which may be none.
func Shrink(r *Record, less *statepb.Targets, now time.Time) *Record {
	next := nextGeneration(r, now)
	if Total(less) == 0 {
		return next
	}
	s := spec.ShallowCopy(r.Desired.Request.Spec)
	onDemand := max(0, spec.Targets(s).OnDemand-less.OnDemand)
	s.Capacity = new(max(0, s.GetCapacity()-Total(less)))
	// Otherwise another on-demand instance would be launched, and a Spot Instance ended for it.
	if s.GetOnDemandPercent() == 0 && spec.Targets(s).OnDemand > onDemand {
		s.OnDemandCapacity = &onDemand
	}
	next.Desired.CapacityGeneration = next.Desired.Request.Generation
	next.setSpec(Edit{Labels: r.Desired.Request.Labels, Spec: s, Resolved: r.Latest().Resolved}, now)
	return next
}

func sameButForCapacity(a, b *spotdv1.Spec) bool {
	if a == b {
		return true
	}
	a = spec.ShallowCopy(a)
	a.Capacity, a.OnDemandCapacity = b.Capacity, b.OnDemandCapacity
	return proto.Equal(a, b)
}

// isOffTarget reports whether others have set the target, an instance lingers, or a whole instance more runs than it asks for.
func (r *Record) isOffTarget() bool {
	var running, heaviest float64
	for _, m := range r.Members {
		if isLive(m) && lingers(m) && !r.dismisses(m) {
			return true
		}
		if isLive(m) && m.DrainTime == nil && m.Instance.Revision == r.Progress.Rollout.GetGood() {
			running, heaviest = running+m.Instance.Weight, max(heaviest, m.Instance.Weight)
		}
	}
	target := r.Progress.Target
	return target.GetSource() == FromOutside ||
		running > 0 && running-heaviest >= float64(Total(target.GetValue())+r.Progress.Fallback.GetCapacity())
}

// hasLostGroup reports whether others have cancelled a group since the last edit.
func (r *Record) hasLostGroup() bool {
	return slices.ContainsFunc(r.Progress.Groups, func(g *statepb.Group) bool {
		return g.EndReason == EndedByOthers && g.EndGeneration >= r.Desired.EditGeneration
	})
}

// setSpec stores an edit in a record that nextGeneration has just made.
func (r *Record) setSpec(edit Edit, now time.Time) {
	d := r.Desired
	if d.Request.Spec != nil && !maps.Equal(d.Request.Labels, edit.Labels) {
		d.Relabel = &statepb.Relabel{Time: now.Unix(), EarlierLabels: d.Request.Labels}
	}
	d.Request.Labels, d.Request.Spec = edit.Labels, edit.Spec
	revision := &statepb.Revision{Number: 1, Spec: edit.Spec, Resolved: edit.Resolved, PriceBasis: edit.PriceBasis, CreateTime: timestamppb.New(now), Actor: edit.Actor}
	if last := len(d.Revisions) - 1; last >= 0 {
		old := d.Revisions[last]
		if edit.PriceBasis == nil && old.PriceBasis != nil && proto.Equal(old.Resolved, edit.Resolved) {
			revision.PriceBasis = old.PriceBasis
		}
		if revision.Number = old.Number + 1; !edit.NewRevision {
			revision.Number, revision.CreateTime, revision.Actor = old.Number, old.CreateTime, old.Actor
			d.Revisions = d.Revisions[:last]
		}
	}
	d.Revisions = append(slices.Clip(d.Revisions), revision)
	if len(d.Revisions) > keptRevisions {
		oldest := slices.IndexFunc(d.Revisions, func(old *statepb.Revision) bool { return old.Number != r.Progress.Rollout.GetGood() })
		d.Revisions = slices.Delete(d.Revisions, oldest, oldest+1)
	}
}

// takesNewInstances tells a new revision from pools that are merely added or removed.
func takesNewInstances(old *statepb.Revision, edit Edit) bool {
	if !proto.Equal(spec.Shape(old.Spec), spec.Shape(edit.Spec)) {
		return true
	}
	before, shared := NewPoolSet(old.Resolved.Pools), false
	for _, pool := range edit.Resolved.Pools {
		same := before.byKey[KeyOf(pool)]
		if len(same) == 0 {
			continue
		}
		shared = true
		if !slices.ContainsFunc(same, func(was *statepb.Pool) bool {
			repriced := edit.Spec.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE && was.MaxPrice != pool.MaxPrice
			return !repriced && WeightOf(was) == WeightOf(pool) &&
				proto.Equal(old.Resolved.Blueprints[was.Blueprint], edit.Resolved.Blueprints[pool.Blueprint])
		}) {
			return true
		}
	}
	return !shared
}

// SetPaused returns a record that is paused or not, or the same record if it
// already is so. A resume also ends the halt that a second daemon has caused.
func SetPaused(r *Record, paused bool, now time.Time) *Record {
	if paused && r.Desired.Request.Paused || !paused && !r.Halted() {
		return r
	}
	next := nextGeneration(r, now)
	if next.Desired.Request.Paused = paused; !paused {
		next.Desired.ResumeTime = timestamppb.New(now)
	}
	return next
}

// Halted reports whether spotd must change nothing in EC2 for the request.
func (r *Record) Halted() bool { return r.Desired.Request.Paused || r.HasSecondDaemon() }

// HasSecondDaemon reports whether another daemon's claim has been seen since the last resume.
func (r *Record) HasSecondDaemon() bool {
	seen := r.Progress.Claim.GetConflictTime()
	return seen != nil && seen.AsTime().After(r.Desired.ResumeTime.AsTime())
}

// Restore returns a record as a restore from a backup leaves it: paused, since EC2 may have moved on.
func Restore(r *Record, now time.Time) *Record {
	next := nextGeneration(r, now)
	d := next.Desired
	d.Request.Paused, d.RestoreTime, d.RestoreGeneration = true, timestamppb.New(now), d.Request.Generation
	return next
}

// Delete returns a record that is being deleted. That ends a pause, though a later pause halts it.
func Delete(r *Record, how statepb.Deletion, discardDisks bool, now time.Time) *Record {
	next := nextGeneration(r, now)
	d := next.Desired
	if r.Halted() {
		d.Request.Paused, d.ResumeTime = false, timestamppb.New(now)
	}
	d.Deletion, d.Request.DeleteTime, d.SpecGeneration = how, timestamppb.New(now), d.Request.Generation
	if discardDisks && r.MayLoseDisks() {
		d.DiskConsent = &statepb.DiskConsent{All: true}
	}
	return next
}

// nextGeneration copies the top levels of what users have asked, and shares the large parts.
func nextGeneration(r *Record, now time.Time) *Record {
	desired, request := spec.ShallowCopy(r.Desired), spec.ShallowCopy(r.Desired.Request)
	request.Generation++
	request.Etag, request.UpdateTime = Etag(request.Uid, request.Generation), timestamppb.New(now)
	desired.Request = request
	return &Record{Desired: desired, Progress: r.Progress, Members: r.Members}
}
