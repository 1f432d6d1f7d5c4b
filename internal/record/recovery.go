package record

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A restored record lacks the groups that were made since its backup. observe/restore.go finds them by their
// tags. Each has a fingerprint of its fixed settings in its client token, which tells what spec it was made from.

// fingerprintLength is in hexadecimal digits.
const fingerprintLength = 12

// Recovering reports whether reads are to search for the groups that were made since a backup.
func (r *Record) Recovering() bool { return r.JustRestored() || r.Progress.Recovery != nil }

// JustRestored reports whether no decision has been made since a restore.
func (r *Record) JustRestored() bool {
	return !proto.Equal(r.Progress.RestoreTime, r.Desired.RestoreTime)
}

// CatchingUp reports whether it has been restored, and no read has searched since it was resumed. spotd does not act until one has.
func (r *Record) CatchingUp() bool {
	return r.JustRestored() || r.Progress.Recovery != nil && r.Progress.Recovery.CaughtUpTime == nil
}

// ScaledSinceRestore reports whether a user has set or held the capacity since the last restore. It is meant for a recovering record.
func (r *Record) ScaledSinceRestore() bool {
	return r.Desired.CapacityGeneration > r.Desired.RestoreGeneration
}

// BeforeRestore reports whether t is before the last restore. It is false if there has been none.
func (r *Record) BeforeRestore(t time.Time) bool { return t.Before(r.Desired.RestoreTime.AsTime()) }

// replacedBeforeRestore reports whether to assume that spotd itself cancelled a group after the backup. It replaces no one-time group.
func replacedBeforeRestore(g *Group) bool {
	r := g.draft.Progress.Recovery
	return (r.GetFound() || slices.Contains(r.GetScaledIn(), g.ID())) && !spec.LaunchesOnce(g.Shape) && (g.draft.CatchingUp() || g.Public.State == Purged)
}

// GuessShape returns the active revision's shape, with what a read shows of a recovered group's.
func (a *Active) GuessShape(kind spotdv1.Kind, interruption spotdv1.InterruptionBehavior) *spotdv1.Spec {
	shape := proto.CloneOf(a.Shape)
	if shape.Kind = kind; spec.KeepsDisks(&spotdv1.Spec{InterruptionBehavior: interruption}) != a.KeepsDisks() {
		shape.InterruptionBehavior = interruption
	}
	return shape
}

// GuessUnitSize works out a recovered fleet's unit size from the weight that it gives one of the request's instance types.
func (a *Active) GuessUnitSize(seen []*statepb.Override) spec.UnitSize {
	if !a.WeighsInMiB() {
		return 0
	}
	for _, o := range seen {
		if same := lists.Find(a.Allowed.List, func(p *statepb.Pool) bool { return p.InstanceType == o.Pool.InstanceType }); same != nil {
			return spec.UnitSize(math.Round(WeightOf(same) / WeightOf(o.Pool)))
		}
	}
	return a.UnitSizeFor(a.Spec.GetCapacity())
}

// Fingerprint returns the fingerprint of the groups that an intent makes. It is empty if it makes none.
func Fingerprint(intent *statepb.Intent) string {
	switch call := intent.Call.(type) {
	case *statepb.Intent_Fleet:
		return fleetFingerprint(call.Fleet.Shape)
	case *statepb.Intent_Instances:
		return requestFingerprint(call.Instances.Shape, call.Instances.Pool, call.Instances.Blueprint)
	}
	return ""
}

// FingerprintIn returns the part of a group's client token that has its fingerprint.
func FingerprintIn(token string) string { return token[max(0, len(token)-fingerprintLength):] }

// fleetFingerprint leaves out the pools, which a read shows.
func fleetFingerprint(shape *spotdv1.Spec) string { return digest(shape) }

func requestFingerprint(shape *spotdv1.Spec, pool *statepb.Pool, blueprint *statepb.Blueprint) string {
	terms := &statepb.Pool{InstanceType: pool.InstanceType, Subnet: pool.Subnet, Zone: pool.Zone, MaxPrice: pool.MaxPrice}
	return digest(&statepb.RequestInstances{Shape: shape, Pool: terms, Blueprint: blueprint})
}

// digest may give another result in another build. A group then merely goes unmatched.
func digest(m proto.Message) string {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m) // it has been stored, so it can be encoded
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:fingerprintLength/2])
}

// MatchFingerprints gives their true shape and pool to the recovered groups that the active revision turns out to describe.
func MatchFingerprints(d *Draft) {
	if !slices.ContainsFunc(d.Groups, func(g *Group) bool { return g.UnmatchedFingerprint != nil }) {
		return
	}
	type settings struct {
		shape *spotdv1.Spec
		pool  *statepb.Pool // nil for a fleet
	}
	a := d.Active
	known := map[string]settings{fleetFingerprint(a.FallbackShape()): {shape: a.FallbackShape()}}
	if a.UsesFleet() {
		known[fleetFingerprint(a.Shape)] = settings{shape: a.Shape}
	} else {
		for _, pool := range a.Allowed.List {
			known[requestFingerprint(a.Shape, pool, d.Blueprint(LaunchedFrom(pool)).Blueprint)] = settings{a.Shape, pool}
		}
	}
	poolOf := map[*Group]*statepb.Pool{}
	for _, g := range d.Groups {
		match, found := known[g.GetUnmatchedFingerprint()]
		if !found {
			continue
		}
		if g.Shape, g.Revision, g.UnmatchedFingerprint = match.shape, a.Revision, nil; match.pool != nil {
			g.Config.Overrides, poolOf[g] = []*statepb.Override{{Pool: match.pool}}, match.pool
		}
		g.described = d.describes(g)
	}
	for _, m := range d.Members {
		if pool := poolOf[m.Group]; pool != nil && m.Blueprint != 0 {
			stored := m.Edit()
			stored.Blueprint, stored.GroupsFrom, stored.Instance.Revision = pool.Blueprint, pool.GetAmended(), a.Revision
		}
	}
}
