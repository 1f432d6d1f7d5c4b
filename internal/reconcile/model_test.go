package reconcile_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/statepb"
)

var (
	histories = flag.Uint64("histories", 2000, "how many histories the model test runs")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first history")
)

const (
	owner    = "store-1"
	tickTime = 10 * time.Second
)

// TestModel runs seeded histories of edits, scales, interruptions, shortages,
// crashes and stale reads against Decide, and checks what EC2 went through.
func TestModel(t *testing.T) {
	lanes := uint64(runtime.GOMAXPROCS(0))
	for lane := range lanes {
		t.Run(fmt.Sprint(lane), func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed + lane; seed < *firstSeed+*histories; seed += lanes {
				newHistory(t, seed).run()
			}
		})
	}
}

// A history is one request's life.
type history struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	ec2    *modelEC2
	record *state.Record
	spec   *spotdv1.Spec
	log    []string

	crashy, stale bool
	// careful users never pass discard_disks.
	careful bool

	// Since the last rest: whether a user or a policy has asked for anything,
	// the bounds that have been in force, and whether spotd may have been misled.
	asked, misled  bool
	floor, ceiling float64
}

func newHistory(t *testing.T, seed uint64) *history {
	random := rand.New(rand.NewPCG(seed, 0))
	h := &history{t: t, seed: seed, random: random, crashy: random.IntN(3) == 0, stale: random.IntN(3) == 0}
	h.ec2 = &modelEC2{
		random: random, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		images: map[int64]string{}, made: map[string]cloud.Created{}, onLaunch: h.checkLaunch, onEnd: h.checkEnd,
	}
	return h
}

func oneOf[T any](h *history, choices ...T) T { return choices[h.random.IntN(len(choices))] }

func (h *history) notef(format string, args ...any) {
	h.log = append(h.log, h.ec2.now.Format("15:04:05 ")+fmt.Sprintf(format, args...))
}

func (h *history) failf(format string, args ...any) {
	h.t.Helper()
	h.t.Fatalf("%s\n\n%v\n\n-seed %d (crashy %t, stale %t): %s", strings.Join(h.log, "\n"),
		h.record.Progress.Status, h.seed, h.crashy, h.stale, fmt.Sprintf(format, args...))
}

func (h *history) run() {
	h.create()
	for range 2 {
		for range h.random.IntN(4) {
			oneOf(h, h.edit, h.edit, h.edit, h.interrupt, h.shortage)()
			for range h.random.IntN(8) {
				h.pass()
			}
		}
		h.rest()
	}
	h.remove()
}

func (h *history) create() {
	s := &spotdv1.Spec{
		Region:        new("us-east-1"),
		Capacity:      new(h.random.Int32N(9)),
		InstanceTypes: []string{"m5.large", "c5.large"},
		Subnets:       []string{"subnet-0000000000000000a"},
		Launch:        &spotdv1.Launch{Image: new("ami-00000000000000001")},
		Rollout:       &spotdv1.Rollout{Surge: new(oneOf(h, "25%", "25%", "1", "4", "100%", "0")), Deadline: durationpb.New(2 * time.Minute)},
		Drain:         &spotdv1.Drain{Timeout: durationpb.New(oneOf(h, 0, 0, 15*time.Second))},
	}
	switch h.random.IntN(5) {
	case 0:
		s.InterruptionBehavior, h.careful = spotdv1.InterruptionBehavior_INTERRUPTION_BEHAVIOR_STOP, h.random.IntN(2) == 0
	case 1:
		s.Fallback = &spotdv1.Fallback{After: durationpb.New(20 * time.Second), MaxCapacity: new(1 + h.random.Int32N(8))}
	}
	h.changeKind(s)
	if s.Kind != spotdv1.Kind_KIND_SPOT_INSTANCE && h.random.IntN(3) == 0 {
		h.changeWeights(s)
	}
	edit, ok := h.resolve(s)
	if !ok {
		h.t.Fatalf("seed %d: the first spec is invalid: %v", h.seed, s)
	}
	h.accept(s, reconcile.Create("web", "uid-1", edit, h.ec2.now))
}

func (h *history) changeKind(s *spotdv1.Spec) {
	s.Kind, s.Fleet = oneOf(h, spec.Kinds()...), nil
	switch s.Kind {
	case spotdv1.Kind_KIND_SPOT_INSTANCE:
		s.OnDemandCapacity, s.Pools = nil, nil
		return
	case spotdv1.Kind_KIND_SPOT_FLEET:
		s.Fleet = &spotdv1.Fleet{IamFleetRole: new("arn:aws:iam::123456789012:role/fleet")}
	}
	s.OnDemandCapacity = new(oneOf[int32](h, 0, 0, 1, 3))
}

func (h *history) changeWeights(s *spotdv1.Spec) {
	s.Pools = []*spotdv1.Pool{{InstanceTypes: []string{"m5.large"}}, {InstanceTypes: []string{"c5.large"}, Weight: new(oneOf(h, 2, 2.5, 4))}}
}

func (h *history) edit() {
	s := proto.CloneOf(h.spec)
	switch h.random.IntN(10) {
	case 0, 1, 2:
		s.Capacity = new(h.random.Int32N(11))
	case 3, 4:
		s.Launch.Image = new(oneOf(h, "ami-00000000000000001", "ami-00000000000000002", "ami-00000000000000003"))
	case 5:
		s.Launch.Image = new(oneOf(h, deadImage, deadImage, diesImage))
	case 6:
		h.changeKind(s)
	case 7:
		s.Subnets = oneOf(h, []string{"subnet-0000000000000000a"}, []string{"subnet-0000000000000000a", "subnet-0000000000000000b"})
	case 8:
		s.OnDemandCapacity = new(h.random.Int32N(6))
	case 9:
		h.changeWeights(s)
	}
	h.apply(s)
}

func (h *history) apply(s *spotdv1.Spec) {
	edit, ok := h.resolve(s)
	if !ok {
		return
	}
	next := reconcile.Revise(h.record, edit, h.ec2.now)
	if next != h.record && (!h.careful || !reconcile.Preview(owner, h.record, next, nil, h.ec2.now).DiscardsDisks) {
		h.accept(s, next)
	}
}

var catalog = func() *spec.Catalog {
	c := &spec.Catalog{
		Images:        map[string]spec.Image{},
		Zones:         map[string]bool{"us-east-1a": true, "us-east-1b": true},
		InstanceTypes: map[string]spec.InstanceType{},
		Subnets: map[string]spec.Subnet{
			"subnet-0000000000000000a": {Zone: "us-east-1a", VPC: "vpc-1"},
			"subnet-0000000000000000b": {Zone: "us-east-1b", VPC: "vpc-1"},
		},
	}
	for _, id := range []string{"ami-00000000000000001", "ami-00000000000000002", "ami-00000000000000003", deadImage, diesImage} {
		c.Images[id] = spec.Image{ID: id, Architecture: "x86_64", RootDevice: "/dev/xvda"}
	}
	for _, name := range []string{"m5.large", "c5.large"} {
		c.InstanceTypes[name] = spec.InstanceType{Architectures: []string{"x86_64"}, Zones: []string{"us-east-1a", "us-east-1b"}}
	}
	return c
}()

func (h *history) resolve(s *spotdv1.Spec) (reconcile.Edit, bool) {
	s = spec.Canonical(s)
	if len(s.Pools) > 0 {
		s.InstanceTypes = nil
	}
	if len(spec.Validate(&spotdv1.SpotRequest{Name: "web", Spec: s}, nil, h.ec2.now)) > 0 {
		return reconcile.Edit{}, false
	}
	resolved, faults := spec.Resolve(s, catalog)
	return reconcile.Edit{Spec: s, Resolved: resolved}, len(faults) == 0
}

func (h *history) accept(s *spotdv1.Spec, next *state.Record) {
	h.notef("APPLY %v", s)
	h.spec, h.record, h.asked = s, next, true
	h.widenBounds()
}

// widenBounds allows for the present spec, besides those since the last rest.
func (h *history) widenBounds() {
	s := h.record.Desired.Request.Spec
	capacity, heaviest, grain := float64(s.GetCapacity()), 1.0, 1.0
	for _, revision := range h.record.Desired.Revisions {
		for _, pool := range revision.Resolved.Pools {
			heaviest = max(heaviest, pool.GetWeight())
			if pool.GetWeight() != math.Trunc(pool.GetWeight()) {
				grain = 0 // targets are whole numbers, and get rounded up
			}
		}
	}
	surge := float64(spec.Surge(s, s.GetCapacity()))
	floor := capacity
	if surge == 0 {
		floor -= heaviest
	}
	// An instance is launched whole, so the surge is at least one, and each of
	// Spot, on-demand and fallback may end in a heavy one.
	overshoot := heaviest - grain
	ceiling := capacity + max(surge, min(overshoot+1, heaviest*surge)) + overshoot
	if onDemand := float64(s.GetOnDemandCapacity()); onDemand > 0 || h.ec2.capacity(func(i *modelInstance) bool { return i.OnDemand && i.live() }) > 0 {
		ceiling += overshoot
	}
	if cover := float64(s.GetFallback().GetMaxCapacity()); cover > 0 {
		ceiling += cover + heaviest - 1 + overshoot
	}
	h.floor, h.ceiling = min(h.floor, floor), max(h.ceiling, ceiling)
}

func (h *history) interrupt() {
	victims := slices.DeleteFunc(slices.Clone(h.ec2.instances), func(i *modelInstance) bool { return i.State != cloud.Running || i.OnDemand })
	for _, i := range victims {
		if h.random.IntN(3) == 0 {
			h.notef("INTERRUPT %s", i.ID)
			h.ec2.interrupt(i)
			h.misled = h.misled || h.stale || h.crashy // it may commit to a termination just before it can know
		}
	}
	h.asked = h.asked || h.spec.Fallback != nil
}

func (h *history) shortage() {
	h.ec2.noSpot = !h.ec2.noSpot
	h.notef("SHORTAGE %t", h.ec2.noSpot)
	h.interrupt()
}

// pass reads, decides and runs steps until there are none, as the engine does, and then lets time go by.
func (h *history) pass() (quiet bool) {
	before, writes := h.record, h.ec2.writes
	news := reconcile.News{Observed: h.ec2.read(h.stale && h.random.IntN(5) == 0)}
	for h.record != nil {
		decision := reconcile.Decide(owner, h.record, news, h.ec2.now)
		for _, event := range decision.Events {
			h.notef("  %s", event.Message)
		}
		if decision.Record == nil {
			h.record = nil
			break
		}
		h.record, news = decision.Record, reconcile.News{}
		if news.Outcomes = h.runSteps(decision.Steps); news.Outcomes == nil {
			quiet = !decision.Changing
			break
		}
	}
	h.ec2.tick(tickTime)
	return quiet && h.record == before && h.ec2.writes == writes
}

func (h *history) passTruly() (quiet bool) {
	defer func(stale bool) { h.stale = stale }(h.stale)
	h.stale, h.misled = false, h.misled || h.stale
	return h.pass()
}

func (h *history) runSteps(steps []reconcile.Step) (outcomes []reconcile.Outcome) {
	crash := h.crashy && len(steps) > 0 && h.random.IntN(5) == 0
	for _, step := range steps {
		if !crash || h.random.IntN(2) == 0 {
			outcomes = append(outcomes, step.Run(h.t.Context(), h.ec2))
		}
	}
	if crash {
		h.notef("CRASH after %d of %d steps", len(outcomes), len(steps))
		return nil
	}
	return outcomes
}

func (h *history) checkLaunch(i *modelInstance) {
	live := h.ec2.capacity((*modelInstance).live)
	// A fleet that revives nothing, and one that stops its instances, go beyond spotd's asking.
	if live > h.ceiling && !h.stale && !h.misled && !i.group.stops {
		h.failf("%s takes live capacity to %v, above the ceiling of %v", i.ID, live, h.ceiling)
	}
}

func (h *history) checkEnd(i *modelInstance) {
	if !h.asked {
		h.failf("%s was ended, though nobody asked for anything", i.ID)
	}
	if h.careful && i.group.stops {
		h.failf("%s was ended without discard_disks", i.ID)
	}
	if left := h.ec2.capacity(h.ec2.ready) - i.weight; h.ec2.ready(i) && left < h.floor && !h.misled && !h.stale {
		h.failf("ending %s leaves %v ready, below the floor of %v", i.ID, left, h.floor)
	}
}

// rest lets the request come to rest, and checks where.
func (h *history) rest() {
	h.ec2.noSpot = false
	h.notef("REST")
	h.settle()
	for range 2 {
		if status := h.record.Progress.Status; status.Phase != spotdv1.Status_Holding && status.ReadyCapacity >= float64(status.TargetCapacity) {
			break
		}
		// A bad image with no good revision behind it, or disks in the way. The user mends it.
		h.careful = false
		s := proto.CloneOf(h.spec)
		s.Launch.Image = new("ami-00000000000000003")
		h.apply(s)
		h.settle()
	}
	status, capacity := h.record.Progress.Status, float64(h.spec.GetCapacity())
	image := h.spec.Launch.GetImage()
	if status.Phase == spotdv1.Status_RolledBack {
		image = h.record.Desired.Revisions[slices.IndexFunc(h.record.Desired.Revisions, func(r *statepb.Revision) bool { return r.Number == status.Revision })].Spec.Launch.GetImage()
	} else if status.Phase != spotdv1.Status_Ready {
		h.failf("it rests in phase %v", status.Phase)
	}
	if ready := h.ec2.capacity(h.ec2.ready); ready < capacity || ready != status.ReadyCapacity {
		h.failf("it rests with %v ready of %v, and says %v", ready, capacity, status.ReadyCapacity)
	}
	for _, i := range h.ec2.instances {
		if i.live() && (i.Image != image || i.group.cancelled || i.group.tags["fallback"] != "") {
			h.failf("%s (%s of %s) is left over", i.ID, i.Image, i.Group)
		}
	}
	var targets int32
	for _, g := range h.ec2.groups {
		if !g.cancelled {
			targets += g.targets.Spot + g.targets.OnDemand
		}
	}
	if targets != h.spec.GetCapacity() {
		h.failf("EC2's targets add up to %d, not %v", targets, capacity)
	}
	weighted := slices.ContainsFunc(h.ec2.instances, func(i *modelInstance) bool { return i.weight != 1 })
	if live := h.ec2.capacity((*modelInstance).live); live != capacity && !weighted {
		h.failf("it rests with %v live, not %v", live, capacity)
	}
	h.asked, h.misled, h.floor, h.ceiling = false, false, capacity, h.ec2.capacity((*modelInstance).live)
	h.widenBounds()
}

func (h *history) settle() {
	for range 300 {
		if h.pass() && h.passTruly() {
			return
		}
		status := h.record.Progress.Status
		if slices.ContainsFunc(status.GetConditions(), func(c *spotdv1.Condition) bool {
			badImage := c.Reason == spotdv1.Reason_REASON_NOT_READY || c.Reason == spotdv1.Reason_REASON_BOOT_FAILURE
			return c.Blocking && !c.WaitingHelps && (badImage && status.Rollout == nil || c.Reason == spotdv1.Reason_REASON_DISKS_AT_RISK)
		}) {
			return // it is up to the user
		}
	}
	if image := h.spec.Launch.GetImage(); image != deadImage && image != diesImage || h.record.Progress.Status.Phase != spotdv1.Status_Holding {
		h.failf("it does not come to rest")
	}
}

func (h *history) remove() {
	if h.random.IntN(2) == 0 {
		h.edit()
		for range h.random.IntN(4) {
			h.pass()
		}
	}
	h.notef("DELETE")
	h.record = reconcile.Delete(h.record, statepb.Deletion_DELETION_TERMINATE, h.ec2.now)
	h.asked, h.careful, h.floor = true, false, 0
	for passes := 0; ; passes++ {
		last := h.record
		if h.pass(); h.record == nil {
			h.record = last
			break
		}
		if passes == 100 {
			h.failf("the delete does not finish")
		}
	}
	if slices.ContainsFunc(h.ec2.instances, func(i *modelInstance) bool { return i.State != cloud.Terminated }) ||
		slices.ContainsFunc(h.ec2.groups, func(g *modelGroup) bool { return !g.cancelled }) || h.ec2.template {
		h.failf("the delete left something behind")
	}
}
