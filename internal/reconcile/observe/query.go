package observe

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// troubleDelay is how long a new fleet is given to fill before its history is worth a call.
const troubleDelay = time.Second

// Extras are the parts of a read that are too costly for every time.
type Extras struct {
	VolumeTags, Templates, TemplateVersions bool
	// Aliases is Templates, but only if a fleet follows an alias.
	Aliases bool
	// Terminated asks for every terminated instance that EC2 lists. Only that finds one which
	// came and went between two reads, so the first read after a gap needs it.
	Terminated bool
}

// Query says what to read for a request's next decision. It adds the extras that are under suspicion.
func Query(r *record.Record, extras Extras, now time.Time) cloud.Query {
	clock := record.Clock{Now: now}
	q := cloud.Query{Size: expectedSize(r), StatusChecks: true, TemplateVersions: extras.TemplateVersions, Ready: readyAmong(r.Members, clock)}
	unlisted := map[string]bool{} // groups that no longer lead to their instances
	occupied := map[string]bool{}
	present := lists.Filter(r.Members, func(m *statepb.Member) bool { return m.EndTime == nil })
	for _, m := range present {
		occupied[m.Instance.Group] = true
		q.Draining = q.Draining || m.Registration == record.TargetsDraining
		q.Volumes = append(q.Volumes, lists.Map(m.Amending, (*statepb.Volume).GetId)...)
	}
	for _, g := range r.Progress.Groups {
		closed, request := g.Phase == record.GroupClosed, g.Public.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE
		unlisted[g.Public.Id] = closed || request
		if g.GapTime != nil {
			q.Runs = append(q.Runs, g.Public.Id)
		}
		if q.Draining || r.AwaitsChecks() {
			q.TargetGroups = append(q.TargetGroups, g.Shape.GetFleet().GetTargetGroups()...)
		}
		if !closed || request && occupied[g.Public.Id] { // even a cancelled request shows its instance's warning
			q.Groups = append(q.Groups, g.Public.Id)
			q.Trouble = q.Trouble || g.CancelTime == nil && (g.Launches == nil || g.Launches.Awaited > 0) && clock.Passed(record.LastOf(g.CreateTime, g.TroubleAfter), troubleDelay)
			q.TemplateVersions = q.TemplateVersions || record.IsRefusal(g.Trouble)
		}
	}
	if r.Recovering() {
		q.Search = r.Name()
	}
	q.TargetGroups = lists.Distinct(q.TargetGroups)
	q.Prices, q.Listings = typesToPrice(r), listingsOf(r)
	// If no member has ended, there is little to leave out. If all have, only they show which platform to price.
	partlyEnded := len(present) > 0 && len(present) < len(r.Members)
	q.SkipTerminated = !extras.Terminated && partlyEnded && !needsTerminated(r)
	for _, m := range present {
		if unlisted[m.Instance.Group] || q.SkipTerminated {
			q.Instances = append(q.Instances, cloud.InstanceRef{ID: m.Instance.Id, Group: m.Instance.Group})
		}
	}

	if r.HasVolumes() {
		q.VolumesOf = r.Name()
	}
	for _, slot := range r.Progress.Storage.GetSlots() {
		q.Volumes = append(q.Volumes, lists.Map(slot.Volumes, (*statepb.Volume).GetId)...)
	}
	q.Addresses = lists.Distinct(slices.Concat(r.Desired.Request.Spec.ElasticIps, lists.Map(r.Progress.Addresses, (*statepb.Address).GetId)))
	// Only whole reads try again after a failure, so that a call which hangs does not hold up each step of a change.
	retryVolumeTags := extras.Terminated && r.Progress.VolumeTagsFailure != nil
	if extras.VolumeTags || retryVolumeTags || findByKey(r.Progress.Drift, volumeTagsDrift) != nil {
		q.VolumeTags = taggedVolumesOf(r)
	}
	q.TemplateVersions = q.TemplateVersions || findByKey(r.Progress.Drift, templateDrift) != nil ||
		slices.ContainsFunc(r.Progress.Retries, blamesTemplate)
	aliases := (extras.Aliases || findByKey(r.Progress.Drift, aliasDrift) != nil) && slices.ContainsFunc(r.Progress.Groups, record.FollowsAlias)
	if extras.Templates || q.TemplateVersions || aliases {
		q.Templates = templatesOf(r)
	}
	return q
}

// needsTerminated reports whether the next decision may depend on an instance that ended before any read showed it.
func needsTerminated(r *record.Record) bool {
	return r.Recovering() || slices.ContainsFunc(r.Progress.Groups, func(g *statepb.Group) bool { return record.LaunchesOnce(g) || g.GapTime != nil })
}

func blamesTemplate(r *statepb.Retry) bool { return strings.Contains(r.Failure.Code, "LaunchTemplate") }

// expectedSize counts the members, or the instances that fleets have been asked for if those are more.
func expectedSize(r *record.Record) int {
	if r.Desired.Request.Spec.CapacityUnit != spotdv1.CapacityUnit_CAPACITY_UNIT_UNITS { // EC2 may be the one to weigh them
		return len(r.Members)
	}
	var asked float64
	for _, g := range r.Progress.Groups {
		if sent := record.SentTo(g); g.EndTime == nil {
			asked += float64(record.Total(sent.Targets)) / record.WeightOf(sent.Overrides[0].Pool)
		}
	}
	return max(len(r.Members), int(asked))
}

// readyAmong keeps only ids, so that a long read does not hold on to members that have changed since.
func readyAmong(members []*statepb.Member, clock record.Clock) func(id string) bool {
	ready := make([]string, 0, len(members))
	for _, m := range members {
		if needsNoDetails(m, clock) {
			ready = append(ready, m.Instance.Id)
		}
	}
	return func(id string) bool {
		_, found := slices.BinarySearch(ready, id)
		return found
	}
}

// needsNoDetails reports whether an instance's health, size and price are known, or no longer matter.
func needsNoDetails(m *statepb.Member, clock record.Clock) bool {
	priced := m.Instance.HourlySpotPrice != 0 || m.Instance.OnDemand || clock.Passed(m.JoinTime, record.MaxStaleness)
	known := m.Readiness == record.Ready && m.Checks == record.ChecksPassed && m.Blueprint != 0 && priced
	return known || m.Retirement != record.NotRetired || m.EndTime != nil
}

// taggedVolumesOf returns the volumes of a request's instances, if they should have tags.
func taggedVolumesOf(r *record.Record) (ids []string) {
	if r.TagsVolumes() {
		for _, m := range r.Members {
			ids = append(ids, m.Volumes...)
		}
	}
	return ids
}

// templatesOf returns the launch templates that a request's fleets use, or would.
func templatesOf(r *record.Record) (templates []*statepb.TemplateRef) {
	add := func(t *statepb.TemplateRef) {
		if t.GetId() != "" && !slices.ContainsFunc(templates, func(other *statepb.TemplateRef) bool { return proto.Equal(t, other) }) {
			templates = append(templates, t)
		}
	}
	if p := r.Progress; len(p.Versions) > 0 {
		add(&statepb.TemplateRef{Id: p.TemplateId, Version: p.Versions[len(p.Versions)-1].Version})
	}
	for _, g := range r.Progress.Groups {
		if g.EndTime == nil {
			for _, o := range slices.Concat(g.Config.Overrides, g.AdoptedOverrides) {
				add(o.Template)
			}
		}
	}
	return templates
}
