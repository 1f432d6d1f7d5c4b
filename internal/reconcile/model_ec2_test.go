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
	bootTime  = 20 * time.Second
	deadImage = "ami-0000000000000dead" // never passes its checks
	diesImage = "ami-0000000000000d1ed" // ends at boot
)

// modelEC2 is just enough of EC2 for thousands of histories to run in seconds.
// It moves only when ticked.
type modelEC2 struct {
	random *rand.Rand
	now    time.Time

	groups    []*modelGroup
	instances []*modelInstance
	images    map[int64]string // by template version
	template  bool
	made      map[string]cloud.Created // by token

	noSpot bool
	// past has earlier states, newest last, for stale reads.
	past []*cloud.Observation

	writes   int
	onLaunch func(*modelInstance)
	onEnd    func(*modelInstance) // by spotd's doing
}

type modelGroup struct {
	id        string
	fleet     bool
	stops     bool
	targets   *statepb.Targets
	overrides []*statepb.Override
	image     string // of a Spot Instance request
	pending   *cloud.FleetChange
	cancelled bool
	instance  *modelInstance
	tags      map[string]string
}

type modelInstance struct {
	cloud.Instance
	group  *modelGroup
	weight float64
}

func (i *modelInstance) live() bool { return i.State == cloud.Pending || i.State == cloud.Running }

func (e *modelEC2) ready(i *modelInstance) bool {
	return i.State == cloud.Running && i.Image != deadImage && e.now.Sub(i.LaunchTime) >= bootTime
}

func (e *modelEC2) capacity(matches func(*modelInstance) bool) (sum float64) {
	for _, i := range e.instances {
		if matches(i) {
			sum += i.weight
		}
	}
	return sum
}

func (e *modelEC2) tick(d time.Duration) {
	e.now = e.now.Add(d)
	for _, i := range e.instances {
		switch {
		case i.State == cloud.Pending && i.Image == diesImage:
			i.State, i.Cause, i.StateReason = cloud.Terminated, cloud.CauseFailure, "Client.InternalError: no key"
		case i.State == cloud.Pending:
			i.State = cloud.Running
		case i.State == cloud.ShuttingDown:
			i.State = cloud.Terminated
		}
	}
	for _, g := range e.groups {
		if change := g.pending; change != nil {
			g.pending = nil
			if change.Overrides != nil {
				g.overrides = change.Overrides
			}
			if change.Total != nil {
				onDemand := *cmp.Or(change.OnDemand, &g.targets.OnDemand)
				if g.tags["fallback"] != "" {
					onDemand = *change.Total
				}
				g.targets = &statepb.Targets{Spot: *change.Total - onDemand, OnDemand: onDemand}
			}
		}
		e.fill(g)
	}
}

func (e *modelEC2) fill(g *modelGroup) {
	has := func(onDemand bool) float64 {
		return e.capacity(func(i *modelInstance) bool { return i.group == g && i.live() && i.OnDemand == onDemand })
	}
	switch {
	case g.cancelled:
	case g.fleet:
		for has(true) < float64(g.targets.OnDemand) {
			e.launch(g, true)
		}
		for !e.noSpot && has(false) < float64(g.targets.Spot) {
			e.launch(g, false)
		}
	case e.noSpot || has(false) > 0:
	case g.instance != nil && g.instance.State == cloud.Stopped:
		g.instance.State, g.instance.LaunchTime = cloud.Pending, e.now
	default:
		e.launch(g, false)
	}
}

func (e *modelEC2) launch(g *modelGroup, onDemand bool) {
	o := g.overrides[e.random.IntN(len(g.overrides))]
	i := &modelInstance{group: g, weight: cmp.Or(o.Pool.GetWeight(), 1), Instance: cloud.Instance{
		ID: fmt.Sprintf("i-%04d", len(e.instances)), Group: g.id, State: cloud.Pending, LaunchTime: e.now, OnDemand: onDemand,
		Type: o.Pool.InstanceType, Subnet: o.Pool.Subnet, Zone: o.Pool.Zone, Template: o.Template,
		Image: cmp.Or(g.image, e.images[o.Template.GetVersion()]),
	}}
	if g.fleet {
		i.Tags = g.tags
	}
	e.instances, g.instance = append(e.instances, i), i
	e.onLaunch(i)
}

func (e *modelEC2) interrupt(i *modelInstance) {
	i.State, i.Cause = cloud.ShuttingDown, cloud.CauseInterruption
	if i.group.stops {
		i.State = cloud.Stopped
	}
}

func (e *modelEC2) observe() *cloud.Observation {
	o := &cloud.Observation{At: e.now, Groups: map[string]*cloud.Group{}, Instances: map[string]*cloud.Instance{}}
	for _, g := range e.groups {
		o.Groups[g.id] = &cloud.Group{ID: g.id, State: cloud.GroupActive, Tags: g.tags, Empty: g.cancelled, TroubleRead: true}
		if seen := o.Groups[g.id]; g.fleet {
			seen.Targets, seen.Overrides = g.targets, g.overrides
		} else if g.instance != nil && (g.instance.live() || g.instance.State == cloud.Stopped) {
			seen.InstanceID = g.instance.ID
		}
	}
	for _, i := range e.instances {
		g := o.Groups[i.Group]
		if i.live() {
			g.Fulfilled += i.weight
		}
		g.Empty = g.Empty && i.State == cloud.Terminated
		seen := i.Instance
		if e.ready(i) {
			seen.Checks = cloud.ChecksPassed
		}
		o.Instances[i.ID] = &seen
	}
	for _, g := range e.groups {
		switch seen := o.Groups[g.id]; {
		case g.cancelled:
			seen.State = cloud.GroupEnded
		case g.pending != nil:
			seen.State = cloud.GroupModifying
		case e.noSpot && seen.Fulfilled < float64(g.targets.Spot+g.targets.OnDemand):
			seen.Trouble = &cloud.Error{Class: cloud.NoCapacity, Code: "capacity-not-available"}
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
	}
	return &o
}

func (e *modelEC2) group(id string) *modelGroup {
	return e.groups[slices.IndexFunc(e.groups, func(g *modelGroup) bool { return g.id == id })]
}

func (e *modelEC2) Create(_ context.Context, intent *statepb.Intent) (cloud.Created, error) {
	e.writes++
	created, repeated := e.made[intent.Token]
	add := func(g *modelGroup, shape *spotdv1.Spec) {
		g.id = fmt.Sprintf("g-%03d", len(e.groups))
		g.stops = shape.InterruptionBehavior == spotdv1.InterruptionBehavior_INTERRUPTION_BEHAVIOR_STOP
		e.groups, created.Groups = append(e.groups, g), append(created.Groups, g.id)
	}
	switch template, fleet, instances := intent.GetTemplate(), intent.GetFleet(), intent.GetInstances(); {
	case repeated:
	case template != nil:
		created.Template = &statepb.TemplateRef{Id: "lt-1", Version: int64(len(e.images) + 1)}
		e.template, e.images[created.Template.Version] = true, template.Blueprint.Launch.GetImage()
	case fleet != nil:
		tags := maps.Clone(fleet.Tags)
		if fleet.Fallback {
			tags["fallback"] = "yes"
		}
		add(&modelGroup{fleet: true, targets: fleet.Targets, overrides: fleet.Overrides, tags: tags}, fleet.Shape)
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
	if !found || e.random.IntN(2) == 0 {
		return cloud.Created{}, false, nil // too new to show
	}
	return created, true, nil
}

func (e *modelEC2) Modify(_ context.Context, change cloud.FleetChange) error {
	e.writes++
	switch g := e.group(change.ID); {
	case g.pending != nil || g.cancelled:
		return &cloud.Error{Class: cloud.Busy, Code: "FleetNotInModifiableState"}
	default:
		g.pending = &change
	}
	return nil
}

func (e *modelEC2) Cancel(_ context.Context, groups []cloud.GroupRef, _ cloud.Permit) error {
	e.writes++
	for _, ref := range groups {
		g := e.group(ref.ID)
		g.cancelled, g.pending = true, nil
		for _, i := range e.instances {
			if i.group == g && i.State == cloud.Stopped {
				e.end(i)
			}
		}
	}
	return nil
}

func (e *modelEC2) Terminate(_ context.Context, ids []string, _ cloud.Permit) error {
	e.writes++
	for _, i := range e.instances {
		if slices.Contains(ids, i.ID) && (i.live() || i.State == cloud.Stopped) {
			e.end(i)
		}
	}
	return nil
}

func (e *modelEC2) end(i *modelInstance) {
	e.onEnd(i)
	i.State, i.Cause = cloud.ShuttingDown, cloud.CauseUser
}

func (e *modelEC2) Tag(_ context.Context, ids []string, set map[string]string, _ []string) error {
	e.writes++
	for _, i := range e.instances {
		if slices.Contains(ids, i.ID) {
			i.Tags = set
		}
	}
	return nil
}

func (e *modelEC2) DeleteTemplate(context.Context, string) error {
	e.writes++
	e.template = false
	return nil
}

func (*modelEC2) DeleteTemplateVersions(context.Context, string, []int64) error     { return nil }
func (*modelEC2) SetSourceDestCheck(context.Context, string, bool) error            { return nil }
func (*modelEC2) SetCPUCredits(context.Context, []string, spotdv1.CpuCredits) error { return nil }
func (*modelEC2) Register(context.Context, string, []string) error                  { return nil }
func (*modelEC2) Deregister(context.Context, string, []string) error                { return nil }
