package observe

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

func (c *comparison) compareGroup(g *record.Group, seen *cloud.Group) {
	d := c.d
	c.compareTags("group-tags", g.ID(), seen.Tags, g.Tagging, g.WantedTags(), func() { g.Tagging.Lacking = true })
	if g.UnmatchedFingerprint != nil && g.Current() && !d.Active.Job() {
		c.addUnmatched(g)
	}
	if !g.IsFleet() || d.Active.Job() || g.Change != nil || g.Resend != nil || seen.State != cloud.GroupActive {
		return
	}
	sameTargets, samePools := hasTargets(g, seen, g.Config.Targets), hasPools(seen, appliedPools(g))

	// A call of spotd's own that landed late is no drift.
	if late := lists.Find(g.Unanswered, func(change *statepb.Change) bool {
		return change.Total && !sameTargets && record.Total(seen.Targets) == record.Total(change.Config.Targets) ||
			change.Pools && !samePools && hasPools(seen, change.Config.Overrides)
	}); late != nil {
		g.NeedsResend(late)
		g.NeedsResend(&statepb.Change{Config: &statepb.Config{Targets: seen.Targets}})
		return
	}
	// A rollout, an early replacement or an objective leaves a trail of past targets for stale reads to show, and builds on what is believed.
	surging := !sameTargets && !d.OlderThanStaleness(d.Progress.WriteTime) && !proto.Equal(g.Config.Targets, d.Progress.Target.Value) &&
		(g.TrueTargets != nil || d.InRollout())
	if !sameTargets && !surging {
		// The value is part of the key, so that stale reads of several past targets do not add up.
		from, to := record.DescribeTargets(g.Config.Targets), record.DescribeTargets(seen.Targets)
		description := fmt.Sprintf("the target of %s was changed from %s to %s", g.ID(), from, to)
		c.add(g.TargetDriftKey()+" "+to, description, "", false, nil).accept = func() { acceptTargets(d, g, seen.Targets) }
	}
	if !samePools && g.Current() && !d.Active.LaunchesOnce() { // nobody can modify a one-time fleet
		c.add(record.PoolsDrift, "the pools or launch template of "+g.ID()+" were changed", fixByRepair, d.Active.Repairs(), func() { resendPools(g) })
	}
}

// addUnmatched reports a group that was made from a spec that a restore has lost.
func (c *comparison) addUnmatched(g *record.Group) {
	fix := "apply the spec that it was made from"
	if c.mayReplace(g) {
		fix += ", or " + fixByEnforce
	}
	c.add(unmatchedDrift, g.ID()+" was made after the backup, from another spec", fix, c.d.Active.Enforces() && c.mayReplace(g), g.Outgrow)
}

// mayReplace reports whether on_drift: enforce would replace a group's instances.
func (c *comparison) mayReplace(g *record.Group) bool {
	return !g.KeepsDisks() && !c.d.Active.LaunchesOnce()
}

// appliedPools returns the pools that EC2 should show for a fleet.
func appliedPools(g *record.Group) []*statepb.Override {
	if g.Adopted && g.PoolsTime == nil {
		return g.AdoptedOverrides
	}
	return g.Config.Overrides
}

// compareAliases finds an adopted fleet that EC2 launches from another version than it did. Sending its pools pins it.
func (c *comparison) compareAliases(g *record.Group, seen *cloud.Group, versions map[cloud.TemplateAlias]int64) {
	d := c.d
	if !g.FollowsAlias() || !g.Current() || g.Change.GetPools() || g.Resend.GetPools() || d.Active.LaunchesOnce() {
		return
	}
	for _, alias := range seen.Aliases {
		if now := versions[alias]; now != 0 && !wasAdoptedWith(d, g, &statepb.TemplateRef{Id: alias.Template, Version: now}) {
			description := fmt.Sprintf("%s follows %s of %s, which has moved to version %d", g.ID(), alias.Name, alias.Template, now)
			c.add(aliasDrift, description, "put that version in the spec, or "+fixByRepair, d.Active.Repairs(), func() { resendPools(g) })
		}
	}
}

func resendPools(g *record.Group) { g.NeedsResend(&statepb.Change{Pools: true}) }

// acceptTargets notes the target that others gave a fleet. Whether it stands is for the goal to say.
func acceptTargets(d *record.Draft, g *record.Group, seen *statepb.Targets) {
	was, target := g.Config.Targets, d.Progress.Target
	if g.Config.Targets = seen; g.Public.Fallback {
		g.Config.Targets = &statepb.Targets{OnDemand: record.Total(seen)}
	}
	if g.Public.Fallback || !g.Current() || d.CapacityUnsent() {
		return
	}
	theirs := func(wanted, was, seen int32) int32 {
		switch {
		case (d.InRollout() || g.TrueTargets != nil) && d.Progress.WriteTime != nil: // the fleet's target includes a surge or spares, so only the difference is theirs
			return max(0, wanted+seen-was)
		case seen <= was: // what they have not raised may be what spotd was about to lower
			return min(wanted, seen)
		}
		return seen
	}
	seen = &statepb.Targets{
		Spot:     theirs(target.Value.GetSpot(), was.GetSpot(), seen.GetSpot()),
		OnDemand: theirs(target.Value.GetOnDemand(), was.GetOnDemand(), seen.GetOnDemand()),
	}
	target.Value, target.Source, target.Time = seen, record.FromOutside, d.Stamp()
	g.TrimTime, g.OnDemandTrimTime, g.TrimDue = nil, nil, false // what runs now is their doing
}

// hasPools reports whether EC2's account of a fleet's pools matches what it was
// given, allowing for the ways in which EC2 respells them.
func hasPools(seen *cloud.Group, sent []*statepb.Override) bool {
	if seen.Overrides == nil {
		return true // launch specifications cannot be compared, nor changed
	}
	byKey := make(map[record.PoolKey][]*statepb.Override, len(seen.Overrides))
	for _, o := range seen.Overrides {
		byKey[record.KeyOf(o.Pool)] = append(byKey[record.KeyOf(o.Pool)], o)
	}
	return len(seen.Overrides) == len(sent) && !slices.ContainsFunc(sent, func(want *statepb.Override) bool {
		return !slices.ContainsFunc(byKey[record.KeyOf(want.Pool)], func(got *statepb.Override) bool { return sameOverride(got, want) })
	})
}

func sameOverride(got, want *statepb.Override) bool {
	price := func(o *statepb.Override) float64 {
		dollars, _ := strconv.ParseFloat(o.Pool.MaxPrice, 64) // none is 0
		return dollars
	}
	// A price goes to EC2 for one unit of weight, in millionths of a dollar.
	rounding := 1e-6 * max(record.WeightOf(want.Pool), 1)
	return got.Template.GetId() == want.Template.GetId() && got.Template.GetVersion() == want.Template.GetVersion() &&
		record.WeightOf(got.Pool) == record.WeightOf(want.Pool) && got.Pool.GetPriority() == want.Pool.GetPriority() &&
		(want.Pool.MaxPrice == "" || math.Abs(price(got)-price(want)) <= rounding)
}

// compareTemplate deals with a launch template, or one version of it, that EC2 says does not exist.
func (c *comparison) compareTemplate(missing *statepb.TemplateRef) {
	d := c.d
	isMissing := func(t *statepb.TemplateRef) bool {
		return t.GetId() == missing.Id && (missing.Version == 0 || t.GetVersion() == missing.Version)
	}
	description := "the launch template " + missing.Id + " was deleted"
	if missing.Version != 0 {
		description = fmt.Sprintf("version %d of %s", missing.Version, description)
	}
	if slices.ContainsFunc(d.Active.Allowed.List, func(p *statepb.Pool) bool { return isMissing(d.Blueprint(p.Blueprint).Blueprint.Template) }) {
		c.add(templateDrift, description+", so EC2 cannot replace what it reclaims", "apply a spec with a launch_template that exists", false, nil)
		return
	}
	fleets := lists.Filter(d.Groups, func(g *record.Group) bool {
		uses := slices.ContainsFunc(slices.Concat(g.Sent().Overrides, g.AdoptedOverrides), func(o *statepb.Override) bool { return isMissing(o.Template) })
		return uses && g.Open() && g.Current() && !d.Active.LaunchesOnce() && !g.Resend.GetPools()
	})
	own := missing.Id == d.Progress.TemplateId && (missing.Version == 0 || d.OwnVersion(missing) != nil)
	if !own && len(fleets) == 0 {
		return
	}
	// Under any policy, a change that the user has asked for needs its template.
	repairing := d.Active.Repairs() || d.OnTrial() || len(d.FailedCalls(cloud.OpCreate, cloud.OpCreateFallback, cloud.OpCreateTemplate, cloud.OpSetPools)) > 0
	c.add(templateDrift, description, fixByRepair, repairing, func() {
		p := d.Progress
		p.Versions = slices.DeleteFunc(p.Versions, func(v *statepb.TemplateVersion) bool {
			return isMissing(&statepb.TemplateRef{Id: p.TemplateId, Version: v.Version})
		})
		if own && missing.Version == 0 {
			p.TemplateId = ""
		}
		for _, g := range fleets {
			resendPools(g)
		}
		p.Retries = slices.DeleteFunc(p.Retries, blamesTemplate)
	})
}

func (c *comparison) compareMember(m *record.Member, seen *cloud.Instance, volumeTags map[string]map[string]string) {
	d := c.d
	c.compareTags(record.InstanceTagsDrift, m.ID(), seen.Tags, m.Tagging, m.WantedTags(), func() { m.Edit().Tagging.Lacking = true })
	for _, v := range seen.Volumes {
		if tags, read := volumeTags[v.ID]; read && slices.Contains(m.Volumes, v.ID) {
			c.compareTags(volumeTagsDrift, v.ID, tags, m.VolumeTagging, m.WantedVolumeTags(), func() { m.Edit().VolumeTagging.Lacking = true })
		}
	}
	if applied := m.SourceDestCheck; applied != nil && *applied != seen.SourceDestCheck && m.WantedSourceDestCheck() != nil {
		c.add("source-dest-check", "launch.source_dest_check was changed on "+m.ID(), fixByRepair, d.Active.Repairs(), func() { m.Edit().SourceDestCheck = nil })
	}

	if !m.Foreign && followedAlias(d, m, seen.Template) {
		m.Edit().Foreign = true
	}

	// An instance that never matched, such as an adopted one, has not drifted.
	field, fix := changedSetting(record.AmendmentOf(m).AppliedLaunch(), seen), fixByEnforce
	if !c.mayReplace(m.Group) {
		fix = "put it back by hand, since spotd replaces no such instance for drift"
	}
	switch {
	case field == "" && !m.MatchedBlueprint && m.Blueprint != 0:
		m.Edit().MatchedBlueprint = true
	case field != "" && m.MatchedBlueprint:
		c.add("settings", field+" was changed on "+m.ID(), fix, d.Active.Enforces() && c.mayReplace(m.Group), func() { m.Edit().Foreign = true })
	case m.Foreign && d.BeforeRestore(seen.LaunchTime):
		c.add("foreign", m.ID()+" was launched before the restore, from settings that the backup lacks", fix, false, nil)
	case m.Foreign:
		c.add("foreign", m.ID()+" was launched from a template or in a pool that spotd did not set", fix, false, nil)
	}
}

func (c *comparison) comparePersistentVolumes(seen cloud.Attachments) {
	storage := record.StorageOf(c.d)
	if storage.Storage == nil || seen.Err != nil {
		return
	}
	for _, v := range storage.Volumes {
		if details := seen.Volumes[v.Id]; details != nil && v.Tagging != nil && v.State != record.VolumeLost {
			want := record.WantedTags{Shared: c.d.Progress.VolumeTags, Extra: v.Tagging.Extra}
			c.compareTags(persistentTagsDrift, v.Id, details.Tags, v.Tagging, want, func() { v.Tagging.Lacking = true })
		}
	}
}

// followedAlias reports whether an instance stems from another version of its blueprint's template, because an alias has moved.
func followedAlias(d *record.Draft, m *record.Member, from *statepb.TemplateRef) bool {
	if from == nil || !m.Group.FollowsAlias() || m.Inherited() {
		return false
	}
	want := d.Blueprint(m.Blueprint).GetBlueprint().GetTemplate()
	return want.GetId() == from.Id && want.GetVersion() != from.Version && !wasAdoptedWith(d, m.Group, from)
}

func (c *comparison) compareTags(key, id string, have map[string]string, tagging *statepb.Tagging, want record.WantedTags, repair func()) {
	if missing := want.Missing(have); len(missing) > 0 && !want.Due(tagging) {
		c.add(key, fmt.Sprintf("tags were changed or removed on %s: %s", id, strings.Join(missing, ", ")), fixByRepair, c.d.Active.Repairs(), repair)
	}
}

// changedSetting returns the path of a launch field that an instance no longer has, or "".
func changedSetting(launch *spotdv1.Launch, seen *cloud.Instance) string {
	profile := launch.GetInstanceProfile()
	tokens := launch.GetMetadata().GetTokens()
	switch {
	case launch == nil:
	case len(launch.SecurityGroups) > 0 && !slices.Equal(launch.SecurityGroups, seen.SecurityGroups):
		return "launch.security_groups"
	case profile != "" && seen.InstanceProfile != profile && !strings.HasSuffix(seen.InstanceProfile, "/"+profile):
		return "launch.instance_profile"
	case launch.Monitoring != nil && *launch.Monitoring != seen.Monitoring:
		return "launch.monitoring"
	case tokens != spotdv1.MetadataTokens_METADATA_TOKENS_UNSPECIFIED && tokens != seen.MetadataTokens:
		return "launch.metadata.tokens"
	case launch.PrivateIp != nil && *launch.PrivateIp != seen.PrivateIP:
		return "launch.private_ip"
	}
	return ""
}
