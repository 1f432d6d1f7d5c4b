package observe

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// stateOrder is the order in which an instance passes through states between two starts.
var stateOrder = []cloud.InstanceState{cloud.Pending, cloud.Running, cloud.Stopping, cloud.Stopped, cloud.ShuttingDown, cloud.Terminated}

func stateOf(m *record.Member) cloud.InstanceState { return cloud.InstanceState(m.Instance.State) }

func observeMembers(d *record.Draft, o *cloud.Observation, gap *gap) {
	admitMembers(d, o)
	sources := launchSources{d, o.Groups, map[*record.Group]record.PoolSet{}}
	d.Members = slices.DeleteFunc(d.Members, func(m *record.Member) (forget bool) {
		seen, group := o.Instances[m.ID()], o.Groups[m.Instance.Group]
		switch {
		case m.Ended():
			named := group != nil && group.InstanceID == m.ID()
			forgottenByEC2 := seen == nil && !o.MayLackTerminated && !named
			// A job must not count it again if a stale read brings it back.
			forget = forgottenByEC2 && !d.Active.Job() && d.OlderThanStaleness(m.EndTime)
		case seen == nil:
			forget = observeMissing(d, m, group)
		case isStale(m, seen):
		case seen.LaunchTime.Equal(m.Instance.LaunchTime.AsTime()) && goesBackwards(m, seen) && (m.Presence != record.Regressed || !d.Confirmed(d.Count(m.Confirmation))):
			m.Readying().Suspect(record.Regressed) // launch times are whole seconds, so a quick stop and start can look like this
		default:
			observeMember(d, m, seen, sources, gap)
			observeTargets(d, m, o.TargetGroups)
		}
		if forget {
			forgetRun(m)
		}
		return forget
	})
}

// admitMembers adds the instances that EC2 ties to the request's groups.
func admitMembers(d *record.Draft, o *cloud.Observation) {
	joined := map[string]*record.Group{}
	admit := func(id, group string) {
		if g := d.Group(group); g != nil && id != "" && d.Member(id) == nil {
			joined[id] = g
		}
	}
	for id, seen := range o.Instances {
		if !isAccountedFor(d, seen) {
			admit(id, seen.Group)
		}
	}
	// A request may name its instance before DescribeInstances lists it.
	for id, seen := range o.Groups {
		admit(seen.InstanceID, id)
	}
	d.AddMembers(joined)
}

// isAccountedFor reports whether an ended instance of a Spot Instance request was launched before the request's adoption, or
// before the end of a member that spotd has forgotten. Few reads list such an instance, so spotd forgets it before EC2 does.
func isAccountedFor(d *record.Draft, seen *cloud.Instance) bool {
	if !seen.Ended() {
		return false
	}
	g := d.Group(seen.Group)
	return g != nil && !g.IsFleet() && (seen.LaunchTime.Unix() <= g.CountedUntil || g.Adopted && seen.LaunchTime.Before(g.CreateTime.AsTime()))
}

// observeMissing counts a read that lacks an instance, and in time writes it off. Unless
// its end is certain, it is then to be forgotten, so that a later read can bring it back.
func observeMissing(d *record.Draft, m *record.Member, group *cloud.Group) (forget bool) {
	m.Readying().Suspect(record.Missing)
	closed := group != nil && group.StateName == "closed" // a Spot Instance request whose instance has ended
	certain := m.TerminateTime != nil || m.Gone() || closed
	if !d.Confirmed(m.Confirmation) || !certain && !d.OlderThanStaleness(m.Confirmation.Since) {
		return false
	}
	switch {
	case d.Active.Job():
		concludeUnseen(m, closed && group.Reclaimed)
		certain = true
	case !d.Active.OneTime() || m.Gone():
	case m.Threat == record.Warned || closed && group.Reclaimed:
		d.Progress.OneTime.Interrupted++
	default:
		d.Progress.OneTime.Unknown = true
	}
	endMissingRun(m, m.Confirmation.Since.AsTime())
	instance := m.Edit().Instance
	instance.State, instance.StateReason = string(cloud.Terminated), "EC2 no longer lists it"
	m.Leaving().End(time.Time{})
	return !certain
}

// isStale reports whether a read shows an earlier run of an instance, or one that has ended as if it had not.
func isStale(m *record.Member, seen *cloud.Instance) bool {
	return m.Instance.LaunchTime != nil && (seen.LaunchTime.Before(m.Instance.LaunchTime.AsTime()) || m.Gone() && goesBackwards(m, seen))
}

// goesBackwards reports whether a read shows an instance in an earlier state than before.
func goesBackwards(m *record.Member, seen *cloud.Instance) bool {
	return slices.Index(stateOrder, seen.State) < slices.Index(stateOrder, stateOf(m))
}

func observeMember(d *record.Draft, m *record.Member, seen *cloud.Instance, sources launchSources, gap *gap) {
	m.Readying().See()
	first, was, wasLive := m.Instance.LaunchTime == nil, stateOf(m), m.Live()
	restarted := !first && (seen.LaunchTime.After(m.Instance.LaunchTime.AsTime()) || !wasLive && (seen.State == cloud.Pending || seen.State == cloud.Running))
	observeRun(d, m, seen)
	copyMemberFacts(m, seen)
	if m.Blueprint == 0 {
		sources.trace(m, seen)
	}
	if first {
		welcome(d, m, seen, sources)
	}
	observeVolumes(d, m, seen)
	if restarted {
		m.Leaving().Restart()
	}
	if wasLive && !m.Live() && !m.Leaving().EndedBySpotd() {
		noteLoss(d, m, seen.Cause, gap)
	}
	conclude(d, m, seen)
	if stateOf(m) != was || restarted {
		noteState(d, m, seen)
	} else if m.Running() {
		record.SleeperOf(m).SeeRunning()
	}
	if m.Gone() {
		return
	}
	if seen.Checks != statepb.Checks_CHECKS_UNKNOWN && seen.Checks != m.Checks {
		m.Edit().Checks = seen.Checks
	}
	observeWarning(d, m, seen)
	if m.Retirement == record.Unanswered {
		m.Leaving().Survive()
	} else if m.Retirement == record.Terminated && d.Passed(m.TerminateTime, record.CallPatience) {
		m.Leaving().TerminationSent(record.Unanswered)
	}
}

func copyMemberFacts(m *record.Member, seen *cloud.Instance) {
	i := m.Instance
	if stateOf(m) == seen.State && i.StateReason == seen.StateReason && i.LaunchTime.AsTime().Equal(seen.LaunchTime) &&
		i.Type == seen.Type && i.PrivateIp == seen.PrivateIP && i.PublicIp == seen.PublicIP && slices.Equal(i.Ipv6Addresses, seen.IPv6) &&
		(i.HourlySpotPrice != 0 || seen.SpotPrice == 0) && (i.HourlyOnDemandPrice == seen.OnDemandPrice || seen.OnDemandPrice == 0) {
		return
	}
	i = m.Edit().Instance
	i.State, i.StateReason, i.LaunchTime = string(seen.State), seen.StateReason, timestamppb.New(seen.LaunchTime)
	i.Zone, i.Type, i.Image, i.OnDemand = seen.Zone, seen.Type, seen.Image, seen.OnDemand
	i.Subnet = cmp.Or(seen.Subnet, i.Subnet) // EC2 drops it when the instance ends
	i.PrivateIp, i.PublicIp, i.Ipv6Addresses = seen.PrivateIP, seen.PublicIP, seen.IPv6
	i.HourlySpotPrice, i.HourlyOnDemandPrice = cmp.Or(i.HourlySpotPrice, seen.SpotPrice), cmp.Or(seen.OnDemandPrice, i.HourlyOnDemandPrice)
}

// welcome notes what a new instance came with, and so what it still needs.
func welcome(d *record.Draft, m *record.Member, seen *cloud.Instance, sources launchSources) {
	stored, want := m.Edit(), m.WantedTags()
	epoch, poolTags := d.TagEpoch(), want.Extra
	version := d.OwnVersion(seen.Template)
	if stored.GroupsFrom = groupsAtLaunch(m, seen, version); version != nil {
		epoch, poolTags = version.TagEpoch, version.PoolTags
	} else if m.Group.Adopted && m.Group.PoolsTime == nil { // its fleet still gives out the tags that it was adopted with
		poolTags = sources.pools[m.Group].For(m.Instance).GetTags()
	}
	stored.Tagging = &statepb.Tagging{Epoch: epoch, Extra: poolTags, Lacking: len(want.Missing(seen.Tags)) > 0}
	stored.VolumeTagging, stored.VolumesDue = &statepb.Tagging{Epoch: epoch, Extra: poolTags}, seen.RootDevice != ""
	stored.CpuCreditsSet = m.Inherited() || m.Group.IsFleet()
	if m.Group.Public.Kind == spotdv1.Kind_KIND_SPOT_FLEET && len(m.Group.TargetGroups()) > 0 && m.Group.UnmatchedFingerprint == nil {
		stored.Registration = record.Registered // by the fleet itself
	}
	if want := m.WantedSourceDestCheck(); want != nil && *want == seen.SourceDestCheck {
		stored.SourceDestCheck = want
	}
	if d.Active.OneTime() {
		d.Progress.OneTime.LaunchedCapacity += m.Instance.Weight
	}
	verb := "launched"
	if m.Inherited() {
		verb = "adopted"
	}
	m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_LAUNCHED, fmt.Sprintf("%s: %s in %s", verb, seen.Type, seen.Zone))
}

// groupsAtLaunch returns a new member's groups_from. Version is nil unless it stems from the request's own template.
func groupsAtLaunch(m *record.Member, seen *cloud.Instance, version *statepb.TemplateVersion) int32 {
	if version != nil || m.Group.IsFleet() {
		return version.GetAmended()
	}
	if groups := m.Launch().GetSecurityGroups(); record.HasOriginalLaunch(m) && len(groups) > 0 && !slices.Equal(groups, seen.SecurityGroups) {
		return record.GroupsInDoubt
	}
	return m.Group.Config.Overrides[0].Pool.GetAmended()
}

func noteState(d *record.Draft, m *record.Member, seen *cloud.Instance) {
	switch seen.State {
	case cloud.Running:
		m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_RUNNING, "is running")
	case cloud.Stopping, cloud.Stopped:
		m.Readying().Reset()
		stored := m.Edit()
		stored.StoppedByUser = seen.Cause == cloud.CauseUser || seen.Cause != cloud.CauseInterruption && m.Threat != record.Warned
		stored.SwitchTime, stored.SeenStoppedTime = nil, cmp.Or(m.SeenStoppedTime, d.Stamp())
		if seen.State == cloud.Stopped {
			m.Emit(spotdv1.EventType_EVENT_TYPE_INSTANCE_STOPPED, "stopped: "+cmp.Or(seen.StateReason, "EC2 gives no reason"))
		}
	case cloud.Terminated:
		m.Leaving().End(seen.StopTime)
	}
}

// observeVolumes notes the volumes that came with an instance. Those that
// others attach later are not spotd's to tag.
func observeVolumes(d *record.Draft, m *record.Member, seen *cloud.Instance) {
	for _, v := range seen.Volumes {
		if !slices.Contains(m.Volumes, v.ID) {
			launch := m.Launch()
			declared := slices.ContainsFunc(launch.GetVolumes(), func(own *spotdv1.Volume) bool { return own.GetDevice() == v.Device })
			if v.Device != seen.RootDevice && !v.DeleteOnTermination && !declared && (launch != nil || m.Readiness != record.Unready) {
				continue
			}
			stored := m.Edit()
			stored.Volumes, stored.VolumeTagging.Lacking = append(stored.Volumes, v.ID), true
		}
		switch i := slices.Index(m.Instance.KeptVolumes, v.ID); {
		case i < 0 && !v.DeleteOnTermination:
			stored := m.Edit()
			stored.Instance.KeptVolumes, stored.KeptVolumesTagged = append(stored.Instance.KeptVolumes, v.ID), false
		case i >= 0 && v.DeleteOnTermination:
			instance := m.Edit().Instance
			instance.KeptVolumes = slices.Delete(instance.KeptVolumes, i, i+1)
		}
	}
	if m.VolumesDue && len(seen.Volumes) > 0 {
		m.Edit().VolumesDue = false
	}
	if len(m.Volumes) > len(seen.Volumes) && m.Ready() && d.OlderThanStaleness(m.JoinTime) {
		// A volume that was detached and deleted would fail every call that names it.
		detached := func(id string) bool {
			return !slices.ContainsFunc(seen.Volumes, func(v cloud.Volume) bool { return v.ID == id })
		}
		stored := m.Edit()
		stored.Volumes, stored.Instance.KeptVolumes = slices.DeleteFunc(stored.Volumes, detached), slices.DeleteFunc(stored.Instance.KeptVolumes, detached)
	}
}

// defaultDrainDelay is ELB's own, for where a target group's cannot be read.
const defaultDrainDelay = 300 * time.Second

// observeTargets follows an instance into and out of its target groups.
func observeTargets(d *record.Draft, m *record.Member, groups map[string]cloud.TargetGroup) {
	everywhere := func(state cloud.TargetState) bool {
		return !slices.ContainsFunc(m.Group.TargetGroups(), func(arn string) bool {
			group, read := groups[arn]
			return !read || group.Targets[m.ID()] != state
		})
	}
	if m.Registration == record.Registered && everywhere(cloud.TargetServing) {
		m.Edit().Registration = record.TargetsServing
	}
	if m.Registration != record.TargetsDraining {
		return
	}
	after := func(delay time.Duration) *timestamppb.Timestamp {
		return timestamppb.New(m.DeregisterTime.AsTime().Add(delay))
	}
	deadline := record.LastOf(lists.Map(m.Group.TargetGroups(), func(arn string) *timestamppb.Timestamp {
		if delay := groups[arn].DrainDelay; delay != nil {
			return after(*delay)
		}
		return cmp.Or(m.TargetsDeadline, after(defaultDrainDelay))
	})...)
	switch {
	case everywhere(cloud.TargetAbsent):
		m.Edit().Registration = record.TargetsDrained
	case d.Passed(deadline, 0):
		m.Edit().Registration = record.TargetsTimedOut
	case !deadline.AsTime().Equal(m.TargetsDeadline.AsTime()):
		m.Edit().TargetsDeadline = deadline
	}
}
