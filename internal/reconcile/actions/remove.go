package actions

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

func isRelease(d *record.Draft) bool { return d.Desired.Deletion == statepb.Deletion_DELETION_RELEASE }

func keepsInstances(d *record.Draft) bool {
	return isRelease(d) || d.Desired.Deletion == statepb.Deletion_DELETION_KEEP_INSTANCES
}

// finishRemoval takes the last steps of a delete or a release, once all that
// was to end has, and reports whether nothing is left.
func finishRemoval(q *queue) bool {
	d := q.d
	if !keepsInstances(d) {
		tagKeptVolumes(q)
	}
	groupLeft := func(g *record.Group) bool {
		switch {
		case isRelease(d):
			return g.Phase != record.GroupOpen && !g.Ended()
		case keepsInstances(d):
			return !g.Ended()
		}
		return g.Phase != record.GroupClosed
	}
	memberLeft := func(m *record.Member) bool {
		if m.Ended() {
			// It stays for one more commit, so that the ledger sees its end. A release does not wait for an end that is
			// under a minute old, or a fleet that keeps losing instances would never be released.
			return d.HasEdited(m) && (!isRelease(d) || d.Now.Sub(time.Unix(m.RunEnd, 0)) > time.Minute)
		}
		return !keepsInstances(d) || !m.Gone() && (m.Ending() || m.Retirement == record.Unanswered)
	}
	if len(d.Progress.Intents)+len(q.actions)+len(q.InFlight) > 0 || slices.ContainsFunc(d.Groups, groupLeft) || slices.ContainsFunc(d.Members, memberLeft) {
		return false
	}
	if isRelease(d) && !prepareRelease(q) {
		return false
	}
	if call := disown(d); len(call.Holders) > 0 {
		q.tryAfterRead(call)
		return false
	}
	if d.Progress.TemplateId != "" {
		q.try(cloud.DeleteTemplate{ID: d.Progress.TemplateId})
		return false
	}
	for _, m := range d.Members {
		if !m.Gone() {
			m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_KEPT, "is left running")
		}
	}
	storage := record.StorageOf(d)
	for _, v := range storage.Volumes {
		if v.State != record.VolumeLost {
			storage.Emit(v, "is kept, and a new request of this name would use it")
		}
	}
	what := "deleted"
	if isRelease(d) {
		what = "released"
	}
	d.Emit(spotdv1.EventType_EVENT_TYPE_DELETED, "%s", what)
	return true
}

// prepareRelease has the fleets of a release launch from template versions without spotd's tags, in all
// their pools and up to their true targets, and reports whether they do. It gives up where EC2 refuses,
// and leaves pools that others have set.
func prepareRelease(q *queue) (done bool) {
	d := q.d
	if CannotModify(&d.Record) || d.Active.LaunchesOnce() {
		return true
	}
	tags := func(o *statepb.Override) bool {
		return o.Template.GetId() != "" && o.Template.Id == d.Progress.TemplateId && d.OwnVersion(o.Template).GetTagEpoch() != d.TagEpoch()
	}
	done = true
	for _, g := range lists.Filter(d.Groups, (*record.Group).Open) {
		pools, targets, restores := record.PoolsOf(g.Config), g.Config.Targets, g.TrueTargets != nil && g.Described()
		needsPools := slices.ContainsFunc(slices.Concat(g.Config.Overrides, g.AdoptedOverrides), tags)
		if restores {
			needsPools, pools, targets = needsPools || !d.Active.Allowed.Equals(pools) || g.Resend.GetPools(), d.Active.Allowed.List, wholeTarget(g)
		}
		var overrides []*statepb.Override
		switch needsPools = needsPools && !d.HasDrift(record.PoolsDrift); {
		case needsPools:
			var lacking []*statepb.Pool
			overrides, lacking = overridesFor(d, pools)
			createVersions(q, lacking)
		case !restores || g.Change == nil && !g.Resend.GetTotal() && proto.Equal(targets, g.Config.Targets):
			continue
		}
		if done = false; g.Change == nil && (overrides != nil || !needsPools) {
			send(q, g, targets, overrides)
		}
	}
	return done
}

// wholeTarget returns a fleet's true total. Nothing will end its Spot Instances any more, so a move to on-demand goes no further.
func wholeTarget(g *record.Group) *statepb.Targets {
	onDemand := min(g.Config.Targets.GetOnDemand(), g.TrueTargets.OnDemand)
	return &statepb.Targets{Spot: record.Total(g.TrueTargets) - onDemand, OnDemand: onDemand}
}

// disown returns the call that takes spotd's tags off what is left behind.
func disown(d *record.Draft) cloud.Tag {
	call := cloud.Tag{Purpose: cloud.TagToDisown, Remove: []string{cloud.TagOwner, cloud.TagRequest, cloud.TagIntent, cloud.TagClaim}}
	for _, m := range d.Members {
		if m.Configurable() && m.Tagging != nil {
			if call.Holders = append(call.Holders, m.ID()); len(m.Instance.KeptVolumes) > 0 {
				call.Resources = append(call.Resources, m.Volumes...)
			}
		}
	}
	for _, g := range d.Groups {
		if isRelease(d) && !g.Ended() && g.Tagging != nil {
			call.Holders = append(call.Holders, g.ID())
		}
	}
	if isRelease(d) && d.Progress.TemplateId != "" {
		call.Holders = append(call.Holders, d.Progress.TemplateId) // the fleet still launches from it
	}
	call.Resources = append(call.Resources, call.Holders...)
	return call
}
