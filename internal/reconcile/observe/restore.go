package observe

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file catches a restored record up with what spotd did between the backup and the restore.

// recoveryTime is how long a recovery lasts once the request runs again. A new group
// can take MaxStaleness to show, and the one that it replaced as long to be written off.
const recoveryTime = 2 * record.MaxStaleness

// AllowForRestore starts a recovery if there has been a restore. Until the request has caught up, it counts a job's unplaced work as unknown.
func AllowForRestore(d *record.Draft) {
	if d.JustRestored() {
		startRecovery(d)
	}
	if d.CatchingUp() && d.Active.Job() && d.Started() {
		doubtUnplacedWork(d)
	}
}

// startRecovery drops what a restored record believed to be under way, so that
// whatever has happened since shows as drift and is not undone unasked.
func startRecovery(d *record.Draft) {
	p := d.Progress
	p.RestoreTime, p.WriteTime, p.Recovery = d.Desired.RestoreTime, nil, &statepb.Recovery{}
	if !d.ScaledSinceRestore() {
		p.Target.SentGeneration = d.Desired.CapacityGeneration
	}
	for _, g := range d.Groups {
		g.Config, g.Change, g.Resend, g.Unanswered = g.Sent(), nil, nil, nil
		g.TrimTime, g.OnDemandTrimTime, g.TrimDue = nil, nil, false
	}
	if d.Active.Job() && d.Started() {
		doubtPlacedWork(d)
	}
	for _, m := range d.Members {
		if m.Registration == record.Registered || m.Registration == record.TargetsServing {
			m.Edit().Registration = record.Unregistered // it may have been deregistered since
		}
	}
}

// takeBack adds the tagged groups and template that the record lacks, and reports whether there was any such group.
func takeBack(d *record.Draft, o *cloud.Observation) bool {
	if d.Progress.Recovery == nil || o.Found == nil || o.Found.Err != nil {
		return false
	}
	if d.CatchingUp() {
		d.Progress.Recovery.ScaledIn = scaledIn(d, o)
	}
	known := len(d.Groups)
	takeBackTemplate(d, o.Found.Templates)
	takeBackGroups(d, o)
	record.MatchFingerprints(d)
	return len(d.Groups) > known
}

// scaledIn returns the Spot Instance requests that a read shows neither open nor with an instance. If none of
// the others is open it returns none, since a user may have deleted everything. It never returns one with lasting disks.
func scaledIn(d *record.Draft, o *cloud.Observation) (ids []string) {
	occupied := map[string]bool{}
	for _, i := range o.Instances {
		occupied[i.Group] = occupied[i.Group] || !i.Ended()
	}
	someStand := false
	for _, g := range d.Groups {
		switch seen := o.Groups[g.ID()]; {
		case g.IsFleet() || g.KeepsDisks():
		case seen != nil && !seen.Ended():
			someStand = true
		case !occupied[g.ID()]:
			ids = append(ids, g.ID())
		}
	}
	if !someStand {
		return nil
	}
	return ids
}

// isUnrecorded reports whether something with these values of spotd's tags is this store's, and has no intent that will find it.
func isUnrecorded(d *record.Draft, owner, token string) bool {
	return isOwner(d, owner) && !slices.ContainsFunc(d.Progress.Intents, func(i *statepb.Intent) bool { return i.Token == token })
}

func isOwner(d *record.Draft, owner string) bool {
	return owner != "" && owner == d.Progress.Tags.GetTags()[cloud.TagOwner] // a release has none
}

// takeBackTemplate takes a template back only before spotd's first write. After that, a read may lack a new template or show a deleted one.
func takeBackTemplate(d *record.Draft, found []cloud.Tagged) {
	p := d.Progress
	if !d.CatchingUp() || slices.ContainsFunc(found, func(t cloud.Tagged) bool { return t.ID == p.TemplateId }) {
		return
	}
	if i := slices.IndexFunc(found, func(t cloud.Tagged) bool { return isUnrecorded(d, t.Owner, t.Intent) }); i >= 0 {
		p.TemplateId, p.Versions = found[i].ID, nil
	}
}

func takeBackGroups(d *record.Draft, o *cloud.Observation) {
	// A delete that keeps instances takes spotd's tags off them, but not off their groups.
	occupant := map[string]*cloud.Instance{}
	for _, i := range o.Instances {
		if g := o.Groups[i.Group]; g != nil && !i.Ended() && (!g.Ended() || isOwner(d, i.Tags[cloud.TagOwner]) && i.Tags[cloud.TagRequest] == d.Name()) {
			occupant[i.Group] = i
		}
	}
	for _, id := range slices.Sorted(maps.Keys(o.Groups)) {
		seen := o.Groups[id]
		if d.Group(id) != nil || !isUnrecorded(d, seen.Tags[cloud.TagOwner], seen.Tags[cloud.TagIntent]) || seen.Ended() && occupant[id] == nil {
			continue
		}
		if seen.OneTime != d.Active.LaunchesOnce() { // Its instances could not be counted or steered as the spec asks.
			continue
		}
		stored := guessGroup(d, seen, occupant[id])
		makeWayFor(d, stored, o)
		d.AddGroup(stored, "was made after the backup, and is taken back")
	}
}

// guessGroup builds a group from the active revision, corrected by what the read shows. The instance may be nil.
func guessGroup(d *record.Draft, seen *cloud.Group, instance *cloud.Instance) *statepb.Group {
	a, kind := d.Active, cloud.KindOf(seen.ID)
	g := &statepb.Group{
		Public:               &spotdv1.Group{Id: seen.ID, Kind: kind, Fallback: seen.DefaultType == statepb.CapacityType_CAPACITY_TYPE_ON_DEMAND},
		Shape:                a.GuessShape(kind, seen.Interruption),
		Tagging:              &statepb.Tagging{Epoch: d.TagEpoch()},
		Recovered:            true,
		Claim:                seen.Tags[cloud.TagClaim],
		UnmatchedFingerprint: new(record.FingerprintIn(seen.Tags[cloud.TagIntent])),
	}
	if g.Public.Fallback {
		g.Shape = a.FallbackShape()
	}
	if kind == spotdv1.Kind_KIND_SPOT_INSTANCE {
		g.Config = &statepb.Config{Overrides: []*statepb.Override{{Pool: likeliestPool(d, instance)}}}
	} else {
		size := a.GuessUnitSize(seen.Overrides)
		// Like any fleet of a restored record, it shows as drift where it differs from the backup.
		g.Config = &statepb.Config{Targets: cmp.Or(d.Progress.Target.Value, a.Targets()), Overrides: overridesOf(d, size.WeightsFromEC2(seen.Overrides))}
		g.Tagging.Extra, g.Inline, g.CapacityPerUnit = d.FleetTags().Extra, seen.Overrides == nil, int32(size)
		if g.Public.Fallback || a.Job() {
			g.Config.Targets = &statepb.Targets{Spot: size.FromEC2(seen.Targets.Spot), OnDemand: size.FromEC2(seen.Targets.OnDemand)}
		}
	}
	if a.Job() {
		g.Launches = &statepb.Launches{Awaited: max(1, record.Total(g.Config.Targets)), Unwatched: true, Restored: true}
	}
	return g
}

// likeliestPool returns the pool of a Spot Instance request whose instance may be nil.
func likeliestPool(d *record.Draft, i *cloud.Instance) *statepb.Pool {
	var pool *statepb.Pool
	if i != nil {
		pool = d.Active.Allowed.For(&spotdv1.Instance{Type: i.Type, Subnet: i.Subnet, Zone: i.Zone})
	}
	return cmp.Or(pool, d.Active.Allowed.List[0])
}

// overridesOf returns the allowed pools with the weights that a fleet gives them,
// and with its templates where those launch what the pools should.
func overridesOf(d *record.Draft, seen []*statepb.Override) []*statepb.Override {
	return lists.Map(d.Active.Allowed.List, func(pool *statepb.Pool) *statepb.Override {
		guess := &statepb.Override{Pool: proto.CloneOf(pool)}
		for _, o := range lists.Filter(seen, func(o *statepb.Override) bool { return record.KeyOf(o.Pool) == record.KeyOf(pool) }) {
			if record.WeightOf(o.Pool) != record.WeightOf(pool) {
				guess.Pool.Weight = o.Pool.Weight
			}
			if v := d.OwnVersion(o.Template); v != nil && d.Serves(v, pool) || proto.Equal(o.Template, d.Blueprint(pool.Blueprint).Blueprint.Template) {
				guess.Template, guess.Requirements = o.Template, o.Requirements
			}
		}
		return guess
	})
}

// makeWayFor marks as replaced the groups that a recovered one has taken over from, and restores the fallback's state.
func makeWayFor(d *record.Draft, made *statepb.Group, o *cloud.Observation) {
	d.Progress.Recovery.Found = true
	open := !o.Groups[made.Public.Id].Ended() && !d.Active.Job()
	for _, g := range d.Groups {
		// An earlier read may have shown it ended, but not yet what had replaced it.
		if g.EndReason == record.EndedByOthers && !d.BeforeRestore(g.EndTime.AsTime()) {
			g.EndReason = record.EndedByCancel
		}
		// A fleet that EC2 has forgotten would otherwise keep its place until it is written off.
		sameRole := g.IsFleet() && made.Public.Kind != spotdv1.Kind_KIND_SPOT_INSTANCE && g.Public.Fallback == made.Public.Fallback
		if open && sameRole && o.Groups[g.ID()] == nil && madeBeforeRestore(d, g) {
			g.Outgrow()
		}
	}
	if open && made.Public.Fallback {
		d.Progress.Fallback = &statepb.Fallback{Capacity: record.Total(made.Config.Targets), StartTime: d.Stamp()}
	}
}

// madeBeforeRestore reports whether a group is in the backup or was taken back, as against one that spotd has created since.
func madeBeforeRestore(d *record.Draft, g *record.Group) bool {
	return g.Recovered || !g.CreateTime.AsTime().After(d.Desired.RestoreTime.AsTime())
}

// advanceRecovery updates the target or a job's counts after a search, and in time ends the recovery. Recovered is the result of [takeBack].
func advanceRecovery(d *record.Draft, o *cloud.Observation, recovered bool) {
	r := d.Progress.Recovery
	if r == nil || o.Found == nil {
		return
	}
	switch {
	case !r.Found:
	case d.Active.Job():
		creditRecoveredWork(d)
	case !d.Active.UsesFleet() && (d.CatchingUp() || recovered) && !d.ScaledSinceRestore():
		acceptRunningRequests(d, o)
	}
	switch {
	case d.Halted():
	case r.CaughtUpTime == nil:
		r.CaughtUpTime = d.Stamp()
	case d.Passed(r.CaughtUpTime, recoveryTime):
		d.Progress.Recovery = nil
	}
}

// acceptRunningRequests is acceptTargets for Spot Instance requests. If more of them run
// than the backup's target, it may have been raised, so none is surplus. Those that are due for replacement do not count.
func acceptRunningRequests(d *record.Draft, o *cloud.Observation) {
	var running int32
	for _, m := range d.Members {
		stays := m.Group.Open() && m.Group.Current() && m.Threat != record.Warned && !d.Aged(m)
		if stays && m.Live() && o.Instances[m.ID()] != nil && !m.Group.IsFleet() && madeBeforeRestore(d, m.Group) {
			running++
		}
	}
	target := d.Progress.Target
	if raised := running > record.Total(cmp.Or(target.Value, d.Active.Targets())); raised || target.Source == record.FromOutside && d.CatchingUp() {
		target.Value, target.Source, target.Time = &statepb.Targets{Spot: running}, record.FromOutside, cmp.Or(target.Time, d.Stamp())
	}
}
