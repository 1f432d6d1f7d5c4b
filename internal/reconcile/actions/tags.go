package actions

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// ownTags returns those that mark something as the request's.
func ownTags(d *record.Draft) map[string]string {
	tags := d.Progress.Tags.Tags
	return map[string]string{cloud.TagOwner: tags[cloud.TagOwner], cloud.TagRequest: tags[cloud.TagRequest]}
}

// retag brings tags up to date, with one call for each sort of resource and epoch.
func retag(q *queue) {
	type batch struct {
		purpose cloud.TagPurpose
		epoch   int64
	}
	d := q.d
	var calls []*cloud.Tag
	byBatch := map[batch]*cloud.Tag{}
	add := func(purpose cloud.TagPurpose, have *statepb.Tagging, want *statepb.TagSet, holder string, ids ...string) {
		if len(ids) == 0 || !record.NeedsTags(have, want) {
			return
		}
		call := byBatch[batch{purpose, have.Epoch}]
		if call == nil {
			call = &cloud.Tag{Purpose: purpose, Set: want.Tags, Epoch: d.TagEpoch()}
			call.Remove = slices.DeleteFunc(slices.Sorted(maps.Keys(want.Dropped)), func(key string) bool { return want.Dropped[key] <= have.Epoch })
			if purpose == cloud.TagGroups && !hasRoomToClaim(d) {
				call.Remove = append(call.Remove, cloud.TagClaim)
			}
			byBatch[batch{purpose, have.Epoch}], calls = call, append(calls, call)
		}
		call.Holders, call.Resources = append(call.Holders, holder), append(call.Resources, ids...)
	}
	for _, g := range d.Groups {
		if g.Phase == record.GroupOpen {
			add(cloud.TagGroups, g.Tagging, d.Progress.Tags, g.ID(), g.ID())
		}
	}
	for _, m := range d.Members {
		if m.Configurable() {
			add(cloud.TagInstances, m.Tagging, d.Progress.Tags, m.ID(), m.ID())
			add(cloud.TagVolumes, m.VolumeTagging, d.Progress.VolumeTags, m.ID(), m.Volumes...)
		}
	}
	for _, call := range calls {
		q.tryAfterRead(*call)
	}
	tagKeptVolumes(q)
}

// tagKeptVolumes marks the volumes that outlive their instances, so that they can be found as strays.
func tagKeptVolumes(q *queue) {
	call := cloud.Tag{Purpose: cloud.TagKeptVolumes}
	for _, m := range q.d.Members {
		if len(m.Instance.KeptVolumes) > 0 && !m.KeptVolumesTagged {
			call.Holders, call.Resources = append(call.Holders, m.ID()), append(call.Resources, m.Instance.KeptVolumes...)
		}
	}
	if len(call.Holders) > 0 {
		call.Set = ownTags(q.d)
		q.tryAfterRead(call)
	}
}

// hasRoomToClaim reports whether EC2's limit of 50 tags leaves one for a claim, beside that of the intent.
func hasRoomToClaim(d *record.Draft) bool { return len(d.Progress.Tags.Tags)+2 <= 50 }

// claimTime returns the claim that goes with this decision's writes: a new one if they are this daemon's first.
func claimTime(q *queue) *timestamppb.Timestamp {
	c := q.d.Progress.Claim
	if c.GetTime() == nil || c.ConflictTime != nil || c.Time.AsTime().Before(q.DaemonStart) {
		return q.d.Stamp()
	}
	return c.Time
}

func claimTag(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.RFC3339Nano) }

// claim marks the request's groups as written by this daemon. See [statepb.Claim].
func claim(q *queue) {
	d := q.d
	if d.Deleting() {
		return
	}
	if len(q.actions) > 0 {
		d.Progress.Claim = &statepb.Claim{Time: claimTime(q)}
	}
	if d.Progress.Claim.GetConflictTime() == nil {
		tagClaim(q, func(g *record.Group) bool { return g.Phase == record.GroupOpen })
	}
}

// answerClaim lets a second daemon know of this one, even through a group that it has cancelled.
func answerClaim(q *queue) {
	if q.d.HasSecondDaemon() && !q.d.Request.Paused {
		tagClaim(q, func(g *record.Group) bool { return g.Phase != record.GroupCreated && g.Phase != record.GroupMissing })
	}
}

func tagClaim(q *queue, among func(*record.Group) bool) {
	d := q.d
	if d.Progress.Claim == nil || !hasRoomToClaim(d) {
		return
	}
	value := claimTag(d.Progress.Claim.Time)
	var ids []string
	for _, g := range d.Groups {
		if g.Claim != value && among(g) && !q.InFlight.Has(g.ID(), cloud.OpClaim) {
			ids = append(ids, g.ID())
		}
	}
	if len(ids) > 0 {
		tags := ownTags(d) // an IAM policy may allow a group that is not yet tagged nothing else
		tags[cloud.TagClaim] = value
		q.try(cloud.Tag{Purpose: cloud.TagToClaim, Holders: ids, Resources: ids, Set: tags})
	}
}
