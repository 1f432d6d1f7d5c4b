package reconcile_test

import (
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// This file has what users, other people and EC2 do to a request.

const (
	subnetA, subnetB = "subnet-0000000000000000a", "subnet-0000000000000000b"
	stop             = spotdv1.InterruptionBehavior_INTERRUPTION_BEHAVIOR_STOP
)

var goodImages = []string{"ami-00000000000000001", "ami-00000000000000002", "ami-00000000000000003", "ami-00000000000000004"}

var catalog = func() *spec.Catalog {
	c := &spec.Catalog{
		Images:        map[string]spec.Image{},
		Zones:         map[string]bool{"us-east-1a": true, "us-east-1b": true},
		InstanceTypes: map[string]spec.InstanceType{},
		Subnets:       map[string]spec.Subnet{subnetA: {Zone: "us-east-1a", VPC: "vpc-1"}, subnetB: {Zone: "us-east-1b", VPC: "vpc-1"}},
	}
	for _, id := range append([]string{deadImage, diesImage}, goodImages...) {
		c.Images[id] = spec.Image{ID: id, Architecture: "x86_64", RootDevice: "/dev/xvda"}
	}
	for _, name := range []string{"m5.large", "c5.large"} {
		c.InstanceTypes[name] = spec.InstanceType{Architectures: []string{"x86_64"}, Zones: []string{"us-east-1a", "us-east-1b"}}
	}
	return c
}()

// resolve checks a spec as admission does. The catalog has no target groups, so it leaves them out of that.
func (h *history) resolve(s *spotdv1.Spec) (record.Edit, bool) {
	s = spec.Canonical(s)
	if len(s.Pools) > 0 {
		s.InstanceTypes = nil
	}
	if sleeps := spec.KeepsDisks(s) && s.Scaling != nil; sleeps || len(spec.Validate(&spotdv1.SpotRequest{Name: "web", Spec: s}, nil, h.ec2.now)) > 0 {
		return record.Edit{}, false
	}
	plain := spec.ShallowCopy(s)
	plain.Fleet = nil
	r := spec.Resolve(plain, catalog, nil)
	return record.Edit{Spec: s, Resolved: r.Resolved}, len(r.Faults) == 0
}

func (h *history) create() {
	s := &spotdv1.Spec{
		Region:        new("us-east-1"),
		Capacity:      new(h.random.Int32N(9)),
		InstanceTypes: []string{"m5.large", "c5.large"},
		Subnets:       []string{subnetA},
		Launch:        &spotdv1.Launch{Image: &goodImages[0]},
		Rollout:       &spotdv1.Rollout{Surge: new(oneOf(h, "25%", "25%", "1", "4", "100%", "0")), Deadline: durationpb.New(2 * time.Minute)},
		Drain:         &spotdv1.Drain{Timeout: durationpb.New(oneOf(h, 0, 0, 0, 15*time.Second, time.Minute))},
		OnDrift:       oneOf(h, 0, 0, spotdv1.DriftPolicy_DRIFT_POLICY_REPORT, spotdv1.DriftPolicy_DRIFT_POLICY_ENFORCE),
	}
	switch h.random.IntN(5) {
	case 0:
		s.InterruptionBehavior, s.OnDrift = stop, oneOf(h, 0, spotdv1.DriftPolicy_DRIFT_POLICY_REPORT)
	case 1:
		s.Fallback = &spotdv1.Fallback{After: durationpb.New(20 * time.Second), MaxCapacity: new(1 + h.random.Int32N(8))}
	case 2:
		s.OnDrift, s.Rollout.Surge = oneOf(h, 0, spotdv1.DriftPolicy_DRIFT_POLICY_ENFORCE), new(oneOf(h, "25%", "1", "100%"))
		h.changeObjective(s)
	}
	if s.InterruptionBehavior != stop && s.OnDrift != spotdv1.DriftPolicy_DRIFT_POLICY_REPORT && h.random.IntN(2) == 0 {
		h.changeScaling(s)
	}
	h.changeKind(s)
	if s.Kind != spotdv1.Kind_KIND_SPOT_INSTANCE && h.random.IntN(3) == 0 {
		h.changeWeights(s)
	}
	h.declare(s)
}

func (h *history) declare(s *spotdv1.Spec) {
	edit, ok := h.resolve(s)
	if !ok {
		h.t.Fatalf("seed %d: the first spec is invalid: %v", h.seed, s)
	}
	h.notef("CREATE %v", s)
	h.spec, h.record = s, record.Create("web", "uid-1", edit, h.ec2.now)
	h.noteSpec()
	h.judge.allow()
}

func (h *history) changeKind(s *spotdv1.Spec) {
	s.Kind, s.Fleet = oneOf(h, spec.Kinds()...), &spotdv1.Fleet{}
	if s.Kind == spotdv1.Kind_KIND_SPOT_INSTANCE {
		s.OnDemandCapacity, s.OnDemandPercent, s.Pools, s.Fleet = nil, nil, nil, nil
		return
	}
	if s.Kind == spotdv1.Kind_KIND_SPOT_FLEET {
		s.Fleet.IamFleetRole = new("arn:aws:iam::123456789012:role/fleet")
	}
	if h.random.IntN(4) == 0 {
		s.Fleet.TargetGroups = []string{targetGroup}
	}
	s.OnDemandCapacity = new(oneOf[int32](h, 0, 0, 1, 3))
}

func (h *history) changeWeights(s *spotdv1.Spec) {
	s.Pools = []*spotdv1.Pool{{InstanceTypes: []string{"m5.large"}}, {InstanceTypes: []string{"c5.large"}, Weight: new(oneOf(h, 2, 2.5, 4))}}
}

func (h *history) changeObjective(s *spotdv1.Spec) {
	s.Availability = oneOf(h, nil, new("99%"), new("99.9%"), new("99.95%"), new("99.95%"))
	if s.Fallback = nil; s.Availability != nil && h.random.IntN(3) == 0 {
		s.Fallback = &spotdv1.Fallback{MaxCapacity: new(h.random.Int32N(4))}
	}
}

func (h *history) edit() {
	s := proto.CloneOf(h.spec)
	switch h.random.IntN(12) {
	case 11:
		s.Rollout.MaxInstanceAge = durationpb.New(oneOf(h, 2*time.Minute, 5*time.Minute))
	case 10:
		h.changeScaling(s)
	case 9:
		h.changeObjective(s)
	case 0:
		s.Capacity = new(h.random.Int32N(11))
	case 1, 2:
		s.Launch.Image = new(oneOf(h, goodImages[:3]...))
	case 3:
		s.Launch.Image = new(oneOf(h, deadImage, deadImage, diesImage))
	case 4:
		h.changeKind(s)
	case 5:
		s.Subnets = oneOf(h, []string{subnetA}, []string{subnetB}, []string{subnetA, subnetB})
	case 6:
		s.OnDemandCapacity, s.OnDemandPercent = new(h.random.Int32N(6)), oneOf(h, nil, nil, new(int32(30)))
	case 7:
		h.changeWeights(s)
	case 8:
		s.Tags = map[string]string{"team": oneOf(h, "a", "b")}
		if len(s.Pools) > 0 {
			s.Pools[0].Tags = map[string]string{s.Tags["team"]: "pool"}
		}
		if s.Fleet != nil {
			s.Fleet.Tags = map[string]string{s.Tags["team"]: "fleet"}
		}
	}
	h.change(s, false, h.random.IntN(2) == 0)
}

func (h *history) scale() {
	s := proto.CloneOf(h.spec)
	s.Capacity = new(h.random.Int32N(11))
	h.change(s, true, h.random.IntN(3) == 0)
}

func (h *history) scaleStorm() {
	for range 3 + h.random.IntN(6) {
		h.scale()
		if h.random.IntN(3) > 0 {
			h.pass()
		}
	}
}

// change makes an apply or a scale, as admission does, unless that would refuse it.
func (h *history) change(s *spotdv1.Spec, isScale, discardDisks bool) {
	edit, ok := h.resolve(s)
	if !ok {
		return
	}
	edit.SetsCapacity = isScale
	var reads []*cloud.Observation
	if !isScale {
		reads = append(reads, h.ec2.observe())
	}
	next, before := record.Revise(h.record, edit, h.ec2.now), reconcile.Refresh(h.env(), h.record, reads).Record
	after := before
	if next != h.record {
		after = &record.Record{Desired: next.Desired, Progress: before.Progress, Members: before.Members}
	}
	forecast := reconcile.Preview(h.env(), before, after, nil)
	consent := forecast.ConsentWithoutFlag
	if discardDisks {
		consent = forecast.ConsentWithFlag
	} else if forecast.Impact.DiscardsDisks {
		return
	}
	if next = record.WithConsent(h.record, next, consent, h.ec2.now); next != h.record {
		h.notef("CHANGE (scale %t, discard disks %t) %v\n\tplan: %v", isScale, discardDisks, s, forecast.Impact)
		if h.spec, h.record = s, next; isScale {
			h.demand.holdEnd = time.Time{}
		}
		h.noteSpec()
		h.judge.accepted(forecast.Impact, isScale, discardDisks && (forecast.Impact.DiscardsDisks || len(forecast.Impact.DiscardedInstances) > 0))
	}
}

func (h *history) togglePause() {
	h.notef("PAUSE %t", !h.record.Desired.Request.Paused)
	h.record = record.SetPaused(h.record, !h.record.Desired.Request.Paused, h.ec2.now)
}

// someRunning returns about a third of the running Spot instances.
func (h *history) someRunning() []*modelInstance {
	return slices.DeleteFunc(slices.Clone(h.ec2.instances), func(i *modelInstance) bool {
		return i.State != cloud.Running || i.OnDemand || i.Warned || h.random.IntN(3) > 0
	})
}

func (h *history) interrupt() {
	for _, i := range h.someRunning() {
		if h.random.IntN(2) == 0 {
			h.ec2.reclaim(i)
			continue
		}
		h.notef("WARN %s", i.ID)
		i.Warned, i.ReclaimAt = true, h.ec2.now.Add(2*time.Minute)
		h.judge.warned(i)
		if h.random.IntN(2) == 0 {
			i.history.warningShown = i.history.shown
			h.notify(cloud.Notice{InstanceID: i.ID, Kind: cloud.NoticeInterruption, At: h.ec2.now})
		}
	}
	h.judge.asked = h.judge.asked || h.spec.Fallback != nil
}

func (h *history) emptyOnePool() {
	h.ec2.emptyType = oneOf(h, "", "m5.large", "c5.large")
	h.notef("NO CAPACITY for %q", h.ec2.emptyType)
	h.interrupt()
}

func (h *history) adviseRebalance() {
	for _, i := range h.someRunning() {
		h.judge.asked = h.judge.asked || !i.group.stops && (i.group.balanced || h.spec.Drain.GetTimeout().AsDuration() > 0)
		h.notify(cloud.Notice{InstanceID: i.ID, Kind: cloud.NoticeRebalance, At: h.ec2.now})
	}
}

func (h *history) notify(notice cloud.Notice) {
	next, events := reconcile.ApplyNotices(h.env(), h.record, []cloud.Notice{notice})
	h.commit(next, events)
}

func (h *history) toggleShortage() {
	h.ec2.noSpot = !h.ec2.noSpot
	h.notef("SHORTAGE %t", h.ec2.noSpot)
	h.interrupt()
}

func (h *history) toggleDenial() {
	method := oneOf(h, "Terminate", "Terminate", "Cancel", "Modify", "Create", "Deregister")
	h.ec2.denied[method] = !h.ec2.denied[method]
	h.notef("DENY %s %t", method, h.ec2.denied[method])
}

// drift has someone change EC2 behind spotd's back.
func (h *history) drift() {
	open := slices.DeleteFunc(slices.Clone(h.ec2.groups), func(g *modelGroup) bool { return g.cancelled || g.pending != nil })
	if len(open) == 0 {
		return
	}
	g, j := oneOf(h, open...), h.judge
	j.planned, h.drifted = math.Inf(1), true
	j.asked = j.asked || h.spec.OnDrift == spotdv1.DriftPolicy_DRIFT_POLICY_ENFORCE || h.spec.Fallback != nil
	switch choice := h.random.IntN(4); {
	case choice == 0 && !g.stops:
		h.notef("OUTSIDER cancels %s", g.id)
		h.ec2.cancel(g)
	case choice == 1 && g.fleet:
		h.notef("OUTSIDER deletes the template of %s", g.id)
		h.ec2.templates[g.overrides[0].Template.Id] = nil
	case g.fleet && !g.fallback:
		by := max(h.random.Int32N(7)-3, -g.targets.Spot)
		h.notef("OUTSIDER changes the target of %s by %d", g.id, by)
		g.targets = &statepb.Targets{Spot: g.targets.Spot + by, OnDemand: g.targets.OnDemand}
		j.asked = j.asked || slices.Contains(h.lostTotals, g.targets.Spot+g.targets.OnDemand) // nothing tells that from a call of spotd's that lands late
		// The surge is a share of the target, whoever set that, and a lowered fleet keeps what it has.
		j.extra += float64(max(2*by, -by)) + float64(max(0, g.targets.Spot+g.targets.OnDemand-h.target()))
		j.lowered += float64(max(0, -by))
	}
}

// restore goes back to the state as it was at the last rest.
func (h *history) restore() {
	if h.backup == nil {
		return
	}
	h.notef("RESTORE")
	h.record, h.spec, h.started, h.drifted, h.ec2.late = record.Restore(h.backup, h.ec2.now), h.backupSpec, h.ec2.now, true, nil
	h.ec2.past, h.lastStatus, h.lastRead = nil, "", time.Time{}

	j := h.judge
	h.demand = demand{jobs: h.demand.jobs}
	h.noteSpec()
	for _, i := range h.ec2.instances { // What spotd had done since is lost with its state.
		i.history = instanceHistory{shown: h.record.Member(i.ID) != nil, consented: i.history.consented, everDrained: i.history.everDrained, early: i.history.early}
	}
	j.planned, j.lowered, j.extra = math.Inf(1), float64(spec.MostCapacity(h.spec)), j.extra+2*j.ceiling
	j.asked = h.spec.OnDrift == spotdv1.DriftPolicy_DRIFT_POLICY_ENFORCE || h.spec.Fallback != nil || h.spec.Availability != nil
	if h.spec.Scaling != nil {
		j.allow()
	}
	h.allowForNewGroups()
	for range 7 {
		h.pass()
	}
	h.togglePause()
}

// allowForNewGroups has the manual's exceptions for the groups that were made since the backup. A replacement
// that was under way is finished, as is one that the backup's spec calls for, and target groups that it lacks are not drained.
func (h *history) allowForNewGroups() {
	isNew := func(g *modelGroup) bool {
		return !slices.ContainsFunc(h.record.Progress.Groups, func(known *statepb.Group) bool { return known.Public.Id == g.id })
	}
	if !slices.ContainsFunc(h.ec2.groups, isNew) {
		return
	}
	openFleets := 0
	for _, g := range h.ec2.groups {
		if g.fleet && !g.cancelled {
			openFleets++
		}
	}
	weights := func(pools []*statepb.Pool) []float64 { return lists.Map(pools, record.WeightOf) }
	for _, i := range h.ec2.instances {
		g := i.group
		differs := g.fallback || cloud.KindOf(g.id) != h.spec.Kind || g.stops != (h.spec.InterruptionBehavior == stop) ||
			g.fleet && !slices.Equal(weights(record.PoolsOf(&statepb.Config{Overrides: g.overrides})), weights(h.record.InForce().Resolved.Pools))
		h.judge.asked = h.judge.asked || i.exists() && (g.cancelled || openFleets > 1 || differs)
		i.history.unknownTargets = isNew(g) && len(h.spec.Fleet.GetTargetGroups()) == 0
	}
}

// shutDown stops spotd in good order, which must leave the fleet fit to do without it, and starts it again.
func (h *history) shutDown() {
	h.notef("SHUTDOWN")
	crashy, eventful := h.crashy, h.eventful
	h.stopping, h.crashy, h.eventful = true, false, false
	for passes := 0; reconcile.CanHandOver(h.record); passes++ {
		if h.pass(); passes == 40 {
			h.failf("the handover does not finish")
		}
	}
	h.stopping, h.crashy, h.eventful = false, crashy, eventful
	h.ec2.tick(tickTime)
	h.started, h.lastRead = h.ec2.now, time.Time{}
}

// checkHandedOver holds a request that was at rest to what a shutdown or a release must leave: all its pools and its own target.
func (h *history) checkHandedOver() {
	pools := h.record.InForce().Resolved.Pools
	for _, g := range h.ec2.groups {
		if g.fleet && !g.cancelled && !g.fallback && (len(g.overrides) != len(pools) || g.targets.Spot+g.targets.OnDemand != h.target()) {
			h.failf("%s is left with %d of %d pools and the target %v", g.id, len(g.overrides), len(pools), g.targets)
		}
	}
}

// confirmDrains is a hook that sometimes answers.
func (h *history) confirmDrains() {
	for _, instance := range h.record.Instances() {
		if instance.Awaiting == spotdv1.Hook_HOOK_DRAIN && h.random.IntN(4) == 0 {
			next, events, err := reconcile.Confirm(h.env(), h.record, instance.Id, spotdv1.Hook_HOOK_DRAIN)
			if err != nil {
				h.failf("%s awaits its hook, and cannot be confirmed: %v", instance.Id, err)
			}
			h.ec2.each([]string{instance.Id}, func(i *modelInstance) { i.history.confirmed = true })
			h.commit(next, events)
		}
	}
}
