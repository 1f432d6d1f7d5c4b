package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/statepb"
)

// stateOrder is the order in which an instance passes through states between two starts.
var stateOrder = []cloud.InstanceState{cloud.Pending, cloud.Running, cloud.Stopping, cloud.Stopped, cloud.ShuttingDown, cloud.Terminated}

func (p *pass) observeMembers() {
	p.admitMembers()
	origins := origins{pass: p, pools: map[*statepb.Group]poolSet{}}
	p.members = slices.DeleteFunc(p.members, func(m *member) bool {
		seen := p.observed.Instances[m.id()]
		switch {
		case m.ended():
			return seen == nil && p.mustShow(m.EndTime) && !p.named(m)
		case seen == nil:
			return p.observeMissing(m)
		case !p.isStale(m, seen):
			p.observeMember(m, seen, &origins)
		}
		return false
	})
}

// named reports whether a member's Spot Instance request still names it.
func (p *pass) named(m *member) bool {
	g := p.observed.Groups[m.Instance.Group]
	return g != nil && g.InstanceID == m.id()
}

// admitMembers adds the instances that EC2 ties to our groups, with no facts yet.
func (p *pass) admitMembers() {
	joined := map[string]*statepb.Group{}
	admit := func(id, group string) {
		if g := p.groups[group]; g != nil && id != "" && p.member(id) == nil {
			joined[id] = g
		}
	}
	for id, seen := range p.observed.Instances {
		admit(id, seen.Group)
	}
	// A request may name its instance before DescribeInstances lists it.
	for id, seen := range p.observed.Groups {
		admit(seen.InstanceID, id)
	}
	for id, g := range joined {
		g.Launched = true
		instance := &spotdv1.Instance{Id: id, Request: p.request.Name, Group: g.Public.Id, State: string(cloud.Pending), Weight: 1}
		p.members = append(p.members, &member{copied: true, Member: &statepb.Member{Instance: instance, Since: p.stamp()}})
	}
	if len(joined) > 0 {
		slices.SortFunc(p.members, func(a, b *member) int { return strings.Compare(a.id(), b.id()) })
	}
}

// observeMissing reports whether to forget an instance that a read lacks. Unless
// spotd has ended it, that leaves no trace, so a later read can bring it back.
func (p *pass) observeMissing(m *member) (forget bool) {
	p.doubtMember(m, true)
	p.changing = true
	if !p.believed(m.Doubt) {
		return false
	}
	if !m.Vanished && p.mustShow(m.Since) {
		m.edit().Vanished = true
	}
	told := m.TerminateTime != nil || m.over()
	if !told && !p.mustShow(m.Doubt.Since) {
		return false
	}
	instance := m.edit().Instance
	instance.State, instance.StateReason = string(cloud.Terminated), "EC2 no longer lists it"
	p.noteEnd(m)
	return !told
}

// doubtMember counts a read that lacks an instance, or else shows it in an earlier state.
func (p *pass) doubtMember(m *member, missing bool) {
	doubt := m.Doubt
	if m.Missing != missing {
		doubt = nil
	}
	if doubt = p.sighted(doubt); doubt != m.Doubt {
		stored := m.edit()
		stored.Doubt, stored.Missing = doubt, missing
	}
}

// isStale reports whether a read shows an instance as it was before the last one.
func (p *pass) isStale(m *member, seen *cloud.Instance) bool {
	if m.Instance.LaunchTime == nil {
		return false
	}
	started := seen.LaunchTime.Compare(m.Instance.LaunchTime.AsTime())
	backwards := slices.Index(stateOrder, seen.State) < slices.Index(stateOrder, m.state())
	switch {
	case started < 0 || backwards && m.over():
		return true
	case started > 0 || !backwards:
		return false
	}
	// Launch times are whole seconds, so a quick stop and start can look the same.
	p.doubtMember(m, false)
	return !p.believed(m.Doubt)
}

func (p *pass) observeMember(m *member, seen *cloud.Instance, origins *origins) {
	if m.Doubt != nil {
		stored := m.edit()
		stored.Doubt, stored.Missing, stored.Vanished = nil, false, false
	}
	first, was := m.Instance.LaunchTime == nil, m.state()
	restarted := !first && (seen.LaunchTime.After(m.Instance.LaunchTime.AsTime()) ||
		!m.live() && (seen.State == cloud.Pending || seen.State == cloud.Running))
	copyFacts(m, seen)
	if m.Blueprint == 0 {
		origins.trace(m, seen)
	}
	if first {
		p.welcome(m, seen)
	}
	if restarted {
		p.noteRestart(m)
	}
	if m.state() != was || restarted {
		p.noteState(m, seen, was)
	}
	if m.over() {
		return
	}
	p.observeVolumes(m, seen)
	if !m.Checked && m.state() == cloud.Running && p.passesChecks(m, seen) {
		m.edit().Checked = true
	}
	if seen.Warned {
		p.noteWarning(m)
	}
}

func copyFacts(m *member, seen *cloud.Instance) {
	i := m.Instance
	if m.state() == seen.State && i.StateReason == seen.StateReason && i.LaunchTime.AsTime().Equal(seen.LaunchTime) &&
		i.Type == seen.Type && i.PrivateIp == seen.PrivateIP && i.PublicIp == seen.PublicIP && slices.Equal(i.Ipv6Addresses, seen.IPv6) &&
		(i.HourlySpotPrice != 0 || seen.SpotPrice == 0) {
		return
	}
	i = m.edit().Instance
	i.State, i.StateReason, i.LaunchTime = string(seen.State), seen.StateReason, timestamppb.New(seen.LaunchTime)
	i.Zone, i.Type, i.Image, i.OnDemand = seen.Zone, seen.Type, seen.Image, seen.OnDemand
	i.Subnet = cmp.Or(seen.Subnet, i.Subnet) // EC2 drops it when the instance ends
	i.PrivateIp, i.PublicIp, i.Ipv6Addresses = seen.PrivateIP, seen.PublicIP, seen.IPv6
	i.HourlySpotPrice = cmp.Or(i.HourlySpotPrice, seen.SpotPrice)
}

// welcome notes what a new instance came with, and so what it still needs.
func (p *pass) welcome(m *member, seen *cloud.Instance) {
	g, stored := p.groupOf(m), m.edit()
	epoch := p.tagEpoch()
	if v := p.ownVersion(seen.Template); v != nil {
		epoch = v.TagEpoch
	}
	stored.Tagging = &statepb.Tagging{Epoch: epoch, Lacking: !hasTags(seen.Tags, p.progress.Tags.GetTags())}
	stored.VolumeTagging = &statepb.Tagging{Epoch: epoch}
	stored.VolumesDue = seen.RootDevice != ""
	inherited := p.inherited(m)
	stored.CpuCreditsSet = inherited || isFleet(g)
	stored.Registered = g.Public.Kind == spotdv1.Kind_KIND_SPOT_FLEET
	if want := p.sourceDestCheck(m); want != nil && *want == seen.SourceDestCheck {
		stored.SourceDestCheck = want
	}
	if p.goal.oneTime() {
		p.progress.LaunchedCapacity += m.Instance.Weight
	}
	verb := "launched"
	if inherited {
		verb = "adopted"
	}
	p.emitMember(spotdv1.EventType_EVENT_TYPE_INSTANCE_LAUNCHED, m, fmt.Sprintf("%s: %s in %s", verb, seen.Type, seen.Zone))
}

// noteRestart makes an instance that was stopped earn its readiness again.
func (p *pass) noteRestart(m *member) {
	stored := m.edit()
	stored.Since, stored.Checked, stored.HealthyTime, stored.AtRisk, stored.StoppedByUser = p.stamp(), false, nil, false, false
	if m.warned() {
		undrain(stored)
	}
}

func (p *pass) noteState(m *member, seen *cloud.Instance, was cloud.InstanceState) {
	if wasLive := was == cloud.Pending || was == cloud.Running; wasLive && !m.live() && !m.Ending {
		if seen.Cause == cloud.CauseInterruption && !m.warned() {
			p.emitMember(spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED, m, "was reclaimed by EC2")
		}
		p.noteDeath(m, seen.Cause)
	}
	switch m.state() {
	case cloud.Running:
		p.emitMember(spotdv1.EventType_EVENT_TYPE_INSTANCE_RUNNING, m, "is running")
	case cloud.Stopping, cloud.Stopped:
		stored := m.edit()
		stored.Checked, stored.HealthyTime, stored.StoppedByUser = false, nil, seen.Cause != cloud.CauseInterruption && !m.warned()
		if m.state() == cloud.Stopped {
			p.emitMember(spotdv1.EventType_EVENT_TYPE_INSTANCE_STOPPED, m, withReason("stopped", m))
		}
	case cloud.Terminated:
		p.noteEnd(m)
	}
}

func (p *pass) noteEnd(m *member) {
	p.emitMember(spotdv1.EventType_EVENT_TYPE_INSTANCE_TERMINATED, m, withReason("ended", m))
	i := m.Instance
	m.Member = &statepb.Member{EndTime: p.stamp(), Instance: &spotdv1.Instance{Id: i.Id, Group: i.Group, State: i.State}}
}

func withReason(what string, m *member) string {
	if m.Ending || m.Instance.StateReason == "" {
		return what
	}
	return what + ": " + m.Instance.StateReason
}

func (p *pass) passesChecks(m *member, seen *cloud.Instance) bool {
	if p.goal.spec.Rollout.GetReady() != spotdv1.Readiness_READINESS_STATUS_CHECKS || seen.Checks != cloud.ChecksPassed {
		return false
	}
	return !slices.ContainsFunc(targetGroups(p.groupOf(m)), func(arn string) bool {
		return p.observed.TargetGroups[arn].Targets[seen.ID] != cloud.TargetServing
	})
}

// observeVolumes notes the volumes that came with an instance. Those that
// others attach later are not spotd's to tag.
func (p *pass) observeVolumes(m *member, seen *cloud.Instance) {
	for _, v := range seen.Volumes {
		if slices.Contains(m.Volumes, v.ID) {
			continue
		}
		launch := p.blueprint(m.Blueprint).GetBlueprint().GetLaunch()
		declared := slices.ContainsFunc(launch.GetVolumes(), func(d *spotdv1.Volume) bool { return d.GetDevice() == v.Device })
		if v.Device == seen.RootDevice || v.DeleteOnTermination || declared || launch == nil && !m.healthy() {
			stored := m.edit()
			stored.Volumes, stored.VolumeTagging.Lacking = append(stored.Volumes, v.ID), true
		}
	}
	if m.VolumesDue && len(seen.Volumes) > 0 {
		m.edit().VolumesDue = false
	}
	if len(m.Volumes) > len(seen.Volumes) && m.healthy() && p.mustShow(m.Since) {
		// A volume that was detached and deleted would fail every call that names it.
		m.edit().Volumes = slices.DeleteFunc(slices.Clone(m.Volumes), func(id string) bool {
			return !slices.ContainsFunc(seen.Volumes, func(v cloud.Volume) bool { return v.ID == id })
		})
	}
}
