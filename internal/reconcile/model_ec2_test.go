package reconcile_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	bootTime    = 20 * time.Second
	drainDelay  = 30 * time.Second
	deadImage   = "ami-0000000000000dead" // fails its status checks
	diesImage   = "ami-0000000000000d1ed" // ends at boot
	targetGroup = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/0000000000000001"
)

// modelEC2 is just enough of EC2 for thousands of histories to run in seconds.
// It moves only when ticked, and tells its judge of what it is made to do.
type modelEC2 struct {
	// Its histories have no stops, volumes or addresses, which test/machines draws against the simulator.
	cloud.Writer

	random *rand.Rand
	now    time.Time
	judge  *judge

	groups    []*modelGroup
	instances []*modelInstance
	templates map[string][]string // the image of each version; nil once deleted
	made      map[string]cloud.Created

	noSpot bool
	// emptyType is an instance type that has no Spot capacity.
	emptyType string
	denied    map[string]bool // by the name of a method
	// slowModifies makes some modifies time out, and land later.
	slowModifies bool
	late         []cloud.FleetChange
	// past has earlier states, newest last, for stale reads.
	past   []*cloud.Observation
	writes int
}

type modelGroup struct {
	id                               string
	fleet, fallback, stops, balanced bool
	targets                          *statepb.Targets
	overrides                        []*statepb.Override
	image                            string // of a Spot Instance request
	pending                          *cloud.FleetChange
	cancelled                        bool
	instance                         *modelInstance // the latest
	tags                             map[string]string
}

type modelInstance struct {
	cloud.Instance
	group  *modelGroup
	weight float64
	// registered is whether it is in its target group. It drains from deregistered on.
	registered   bool
	deregistered time.Time
	history      instanceHistory
}

func (i *modelInstance) live() bool { return i.State == cloud.Pending || i.State == cloud.Running }

func (i *modelInstance) exists() bool { return i.live() || i.State == cloud.Stopped }

func (e *modelEC2) booted(i *modelInstance) bool {
	return i.State == cloud.Running && e.now.Sub(i.LaunchTime) >= bootTime
}

// works reports whether an instance could do the work that it is there for.
func (e *modelEC2) works(i *modelInstance) bool {
	return e.booted(i) && i.Image != deadImage && (i.registered || !i.group.balanced)
}

func (e *modelEC2) capacity(matches func(*modelInstance) bool) (sum float64) {
	for _, i := range e.instances {
		if matches(i) {
			sum += i.weight
		}
	}
	return sum
}

// isStill reports whether nothing is under way that a tick would carry on.
func (e *modelEC2) isStill() bool {
	return len(e.late) == 0 && !slices.ContainsFunc(e.instances, func(i *modelInstance) bool { return i.Warned }) &&
		!slices.ContainsFunc(e.groups, func(g *modelGroup) bool { return g.pending != nil })
}

func (e *modelEC2) tick(d time.Duration) {
	e.now = e.now.Add(d)
	for _, i := range e.instances {
		switch {
		case i.live() && i.Warned && !e.now.Before(i.ReclaimAt):
			e.reclaim(i)
		case i.State == cloud.Pending && i.Image == diesImage:
			i.State, i.Cause, i.StateReason = cloud.Terminated, cloud.CauseFailure, "Client.InternalError: no key"
			e.judge.replacedUnplanned(i)
		case i.State == cloud.Pending:
			i.State = cloud.Running
		case i.State == cloud.ShuttingDown:
			i.State = cloud.Terminated
		}
	}
	for _, g := range e.groups {
		if change := g.pending; change != nil {
			if g.pending = nil; change.Overrides != nil {
				g.overrides = change.Overrides
			}
			if change.Total != nil {
				onDemand := min(*cmp.Or(change.OnDemand, &g.targets.OnDemand), *change.Total)
				if g.fallback {
					onDemand = *change.Total
				}
				g.targets = &statepb.Targets{Spot: *change.Total - onDemand, OnDemand: onDemand}
			}
		}
		e.fill(g)
	}
	if len(e.late) > 0 && e.random.IntN(4) == 0 {
		if g := e.group(e.late[0].ID); g != nil && g.pending == nil && !g.cancelled {
			g.pending = &e.late[0]
			e.judge.lateCallLands(e.late[0])
		}
		e.late = e.late[1:]
	}
}

func (e *modelEC2) fill(g *modelGroup) {
	if g.cancelled {
		return
	}
	for _, onDemand := range []bool{true, false} {
		missing := float64(g.targets.Spot)
		if onDemand {
			missing = float64(g.targets.OnDemand)
		} else if len(e.openPools(g, false)) == 0 {
			return
		}
		missing -= e.capacity(func(i *modelInstance) bool { return i.group == g && i.live() && i.OnDemand == onDemand })
		// A request starts its stopped instance again. A fleet may, or may launch another.
		for _, i := range e.instances {
			if missing > 0 && !onDemand && i.group == g && i.State == cloud.Stopped && (!g.fleet || e.random.IntN(2) == 0) {
				i.State, i.LaunchTime, missing = cloud.Pending, e.now, missing-i.weight
				e.judge.launched(i)
			}
		}
		for missing > 0 && !e.lacksTemplate(g) {
			missing -= e.launch(g, onDemand).weight
		}
	}
}

func (e *modelEC2) lacksTemplate(g *modelGroup) bool {
	return g.fleet && e.templates[g.overrides[0].Template.Id] == nil
}

func (e *modelEC2) openPools(g *modelGroup, onDemand bool) []*statepb.Override {
	return slices.DeleteFunc(slices.Clone(g.overrides), func(o *statepb.Override) bool {
		return !onDemand && (e.noSpot || o.Pool.InstanceType == e.emptyType)
	})
}

func (e *modelEC2) launch(g *modelGroup, onDemand bool) *modelInstance {
	pools := e.openPools(g, onDemand)
	o := pools[e.random.IntN(len(pools))]
	i := &modelInstance{group: g, weight: cmp.Or(o.Pool.GetWeight(), 1), Instance: cloud.Instance{
		ID: fmt.Sprintf("i-%04d", e.judge.launches), Group: g.id, State: cloud.Pending, LaunchTime: e.now, OnDemand: onDemand,
		Type: o.Pool.InstanceType, Subnet: o.Pool.Subnet, Zone: o.Pool.Zone, Template: o.Template, Image: g.image,
	}}
	if g.fleet {
		i.Image, i.Tags = e.templates[o.Template.Id][o.Template.Version-1], g.tags
		i.registered = g.balanced && g.id[0] == 's' // a Spot Fleet does that itself
	}
	e.instances, g.instance = append(e.instances, i), i
	e.judge.launched(i)
	return i
}

func (e *modelEC2) reclaim(i *modelInstance) {
	e.judge.lost(i)
	i.State, i.Cause, i.Warned = cloud.ShuttingDown, cloud.CauseInterruption, false
	if i.group.stops && !i.group.cancelled {
		i.State = cloud.Stopped
	}
}

// observe returns the present, whole.
func (e *modelEC2) observe() *cloud.Observation {
	targets := map[string]cloud.TargetState{}
	o := &cloud.Observation{
		At: e.now, Groups: make(map[string]*cloud.Group, len(e.groups)), Instances: make(map[string]*cloud.Instance, len(e.instances)),
		TargetGroups: map[string]cloud.TargetGroup{targetGroup: {Targets: targets, DrainDelay: new(drainDelay)}}, TemplatesRead: true,
		Found: &cloud.Found{},
	}
	for _, id := range slices.Sorted(maps.Keys(e.templates)) {
		if e.templates[id] == nil {
			o.MissingTemplates = append(o.MissingTemplates, &statepb.TemplateRef{Id: id})
		} else {
			o.Found.Templates = append(o.Found.Templates, cloud.Tagged{ID: id, Owner: owner})
		}
	}
	for _, g := range e.groups {
		seen := &cloud.Group{ID: g.id, State: cloud.GroupActive, Tags: g.tags, Empty: g.cancelled, TroubleRead: true}
		if o.Groups[g.id] = seen; g.fleet {
			seen.Targets, seen.Overrides = g.targets, g.overrides
		} else if g.instance != nil && g.instance.exists() {
			seen.InstanceID = g.instance.ID
		}
		if g.fallback {
			seen.DefaultType = statepb.CapacityType_CAPACITY_TYPE_ON_DEMAND
		}
		if g.stops {
			seen.Interruption = spotdv1.InterruptionBehavior_INTERRUPTION_BEHAVIOR_STOP
		}
	}
	for _, i := range e.instances {
		g, seen := o.Groups[i.Group], i.Instance
		if i.live() {
			g.Fulfilled += i.weight
		}
		g.Empty, o.Instances[i.ID] = g.Empty && i.State == cloud.Terminated, &seen
		if e.booted(i) && i.Image == deadImage {
			seen.Checks = statepb.Checks_CHECKS_IMPAIRED
		} else if e.booted(i) {
			seen.Checks = statepb.Checks_CHECKS_PASSED
		}
		switch {
		case e.works(i) && i.registered:
			targets[i.ID] = cloud.TargetServing
		case i.registered:
			targets[i.ID] = cloud.TargetUnready
		case e.now.Sub(i.deregistered) < drainDelay:
			targets[i.ID] = cloud.TargetDraining
		}
	}
	for _, g := range e.groups {
		switch seen := o.Groups[g.id]; {
		case g.cancelled:
			seen.State = cloud.GroupEnded
		case g.pending != nil:
			seen.State = cloud.GroupModifying
		case seen.Fulfilled >= float64(g.targets.Spot+g.targets.OnDemand):
		case len(e.openPools(g, g.fallback)) == 0:
			seen.Troubles = []cloud.Trouble{{Error: &cloud.Error{Class: cloud.NoCapacity, Code: "capacity-not-available"}, At: e.now}}
		}
	}
	return o
}

// read answers from now, or if stale from up to four reads ago.
func (e *modelEC2) read(stale bool) *cloud.Observation {
	e.past = append(e.past[max(0, len(e.past)-4):], e.observe())
	o := *e.past[len(e.past)-1]
	if old := e.past[e.random.IntN(len(e.past))]; stale && e.now.Sub(old.At) < 5*time.Minute {
		o, o.At = *old, e.now
		o.TargetGroups = e.past[len(e.past)-1].TargetGroups // they are not EC2's
	}
	return &o
}

// answer returns a read without the terminated instances that its query lets it leave out.
func answer(q cloud.Query, whole *cloud.Observation) *cloud.Observation {
	if !q.SkipTerminated {
		return whole
	}
	o := *whole
	o.MayLackTerminated, o.Instances = true, maps.Clone(o.Instances)
	maps.DeleteFunc(o.Instances, func(id string, i *cloud.Instance) bool {
		g := o.Groups[i.Group]
		steady := g.State == cloud.GroupActive && g.Targets != nil && g.Fulfilled >= float64(g.Targets.Spot+g.Targets.OnDemand)
		return steady && i.State == cloud.Terminated && !slices.Contains(q.Instances, cloud.InstanceRef{ID: id, Group: i.Group})
	})
	return &o
}

func (e *modelEC2) group(id string) *modelGroup {
	if i := slices.IndexFunc(e.groups, func(g *modelGroup) bool { return g.id == id }); i >= 0 {
		return e.groups[i]
	}
	return nil
}

func (e *modelEC2) each(ids []string, do func(*modelInstance)) {
	for _, i := range e.instances {
		if slices.Contains(ids, i.ID) {
			do(i)
		}
	}
}

// write counts a call, and fails it if the permit or the account's policy says so.
func (e *modelEC2) write(method string, permit cloud.Permit) error {
	if permit.Check != nil && (!e.now.Before(permit.Until) || permit.Check() != nil) {
		return &cloud.Error{Class: cloud.Withheld}
	}
	if e.writes++; e.denied[method] {
		return &cloud.Error{Class: cloud.Permission, Action: method, Code: "UnauthorizedOperation"}
	}
	return nil
}

func (e *modelEC2) Create(_ context.Context, intent *statepb.Intent) (cloud.Created, error) {
	if err := e.write("Create", cloud.Permit{}); err != nil {
		return cloud.Created{}, err
	}
	created, repeated := e.made[intent.Token]
	add := func(g *modelGroup, shape *spotdv1.Spec) {
		g.id = fmt.Sprintf("%s-%03d", map[spotdv1.Kind]string{1: "fleet", 2: "sfr", 3: "sir"}[shape.Kind], len(e.made)*100+len(created.Groups))
		g.stops, g.balanced = shape.InterruptionBehavior == spotdv1.InterruptionBehavior_INTERRUPTION_BEHAVIOR_STOP, len(shape.Fleet.GetTargetGroups()) > 0
		e.groups, created.Groups = append(e.groups, g), append(created.Groups, g.id)
	}
	switch template, fleet, instances := intent.GetTemplate(), intent.GetFleet(), intent.GetInstances(); {
	case repeated:
	case template != nil:
		id := cmp.Or(template.TemplateId, fmt.Sprint("lt-", len(e.templates)))
		if template.TemplateId != "" && e.templates[id] == nil {
			return created, &cloud.Error{Class: cloud.NotFound, Code: "InvalidLaunchTemplateId.NotFound"}
		}
		e.templates[id] = append(e.templates[id], template.Blueprint.Launch.GetImage())
		created.Template = &statepb.TemplateRef{Id: id, Version: int64(len(e.templates[id]))}
	case fleet != nil:
		add(&modelGroup{fleet: true, fallback: fleet.Fallback, targets: fleet.Targets, overrides: fleet.Overrides, tags: fleet.Tags}, fleet.Shape)
	default:
		for range instances.Count {
			add(&modelGroup{
				targets: &statepb.Targets{Spot: 1}, overrides: []*statepb.Override{{Pool: instances.Pool}},
				image: instances.Blueprint.Launch.GetImage(), tags: instances.Tags,
			}, instances.Shape)
		}
	}
	e.made[intent.Token] = created
	return created, nil
}

func (e *modelEC2) Find(_ context.Context, intent *statepb.Intent) (cloud.Created, bool, error) {
	created, found := e.made[intent.Token]
	if !found || e.random.IntN(2) == 0 && !intent.Refused {
		return cloud.Created{}, false, nil // too new to show
	}
	return created, true, nil
}

func (e *modelEC2) Modify(_ context.Context, change cloud.FleetChange) error {
	switch g, err := e.group(change.ID), e.write("Modify", cloud.Permit{}); {
	case err != nil:
		return err
	case g.pending != nil || g.cancelled:
		return &cloud.Error{Class: cloud.Busy, Code: "FleetNotInModifiableState"}
	case e.slowModifies && len(e.late) == 0 && e.random.IntN(6) == 0:
		e.late = append(e.late, change)
		return &cloud.Error{Class: cloud.Unavailable, Code: "Timeout", Ambiguous: true}
	default:
		g.pending = &change
	}
	return nil
}

func (e *modelEC2) Cancel(_ context.Context, groups []string, permit cloud.Permit) error {
	if err := e.write("Cancel", permit); err != nil {
		return err
	}
	for _, ref := range groups {
		e.judge.cancelled(e.group(ref))
		e.cancel(e.group(ref))
	}
	return nil
}

func (e *modelEC2) cancel(g *modelGroup) {
	g.cancelled, g.pending = true, nil
	for _, i := range e.instances {
		if i.group == g && i.State == cloud.Stopped {
			i.State, i.Cause = cloud.ShuttingDown, cloud.CauseUser
		}
	}
}

func (e *modelEC2) Terminate(_ context.Context, ids []string, permit cloud.Permit) error {
	if err := e.write("Terminate", permit); err != nil {
		return err
	}
	e.each(ids, func(i *modelInstance) {
		if i.exists() {
			e.judge.terminated(i)
			i.State, i.Cause, i.Warned = cloud.ShuttingDown, cloud.CauseUser, false
		}
	})
	return nil
}

func (e *modelEC2) Tag(_ context.Context, ids []string, set map[string]string, remove []string) error {
	retag := func(tags map[string]string) map[string]string {
		next := maps.Collect(maps.All(tags))
		maps.DeleteFunc(next, func(key, _ string) bool { return slices.Contains(remove, key) })
		maps.Copy(next, set)
		return next
	}
	e.each(ids, func(i *modelInstance) { i.Tags = retag(i.Tags) })
	for _, g := range e.groups {
		if slices.Contains(ids, g.id) {
			g.tags = retag(g.tags)
		}
	}
	return e.write("Tag", cloud.Permit{})
}

func (e *modelEC2) Register(_ context.Context, _, ids []string) error {
	e.each(ids, func(i *modelInstance) { i.registered, i.deregistered = true, time.Time{} })
	return e.write("Register", cloud.Permit{})
}

func (e *modelEC2) Deregister(_ context.Context, _, ids []string) error {
	if err := e.write("Deregister", cloud.Permit{}); err != nil {
		return err
	}
	e.each(ids, func(i *modelInstance) {
		if i.registered {
			i.registered, i.deregistered = false, e.now
		}
	})
	return nil
}

func (e *modelEC2) DeleteTemplate(_ context.Context, id string) error {
	e.templates[id] = nil
	return e.write("DeleteTemplate", cloud.Permit{})
}

func (*modelEC2) DeleteTemplateVersions(context.Context, string, []int64) error     { return nil }
func (*modelEC2) SetSourceDestCheck(context.Context, string, bool) error            { return nil }
func (*modelEC2) SetCPUCredits(context.Context, []string, spotdv1.CpuCredits) error { return nil }
