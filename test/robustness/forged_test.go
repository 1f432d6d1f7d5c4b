package robustness

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/ec2sim"
)

func second(n float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(n * float64(time.Second)))
}

func forgedInstance(id string, launched, ended float64, by ec2sim.EndCause) ec2sim.Instance {
	run := ec2sim.Run{LaunchedAt: second(launched), ReadyAt: second(launched + 0.4), EndedAt: second(ended), EndedBy: by}
	return ec2sim.Instance{
		ID: id, GroupID: "fleet-1", Lifecycle: ec2sim.Spot, State: ec2sim.Terminated, LaunchFacts: ec2sim.LaunchFacts{UserData: wish{}.userData()},
		Weight: 1, LaunchedAt: run.LaunchedAt, EndedAt: run.EndedAt, EndedBy: by, Runs: []ec2sim.Run{run},
	}
}

// terminate puts in the record an instance that spotd called ready and then ended, in place of any with its id.
func (e *evidence) terminate(id string, launched, ended float64) *ec2sim.Instance {
	e.terminations[id] = termination{arrived: second(ended), groupLive: true, target: 1, spared: 1}
	e.tell(&spotdv1.Event{
		Type: spotdv1.EventType_EVENT_TYPE_INSTANCE_READY, Time: timestamppb.New(second(launched + 0.5)),
		Subject: &spotdv1.Event_Instance{Instance: &spotdv1.Instance{Id: id, Ready: true}},
	})
	return e.put(forgedInstance(id, launched, ended, ec2sim.EndedByTerminateInstances))
}

// cancelAndTerminate is terminate for the instance of a Spot Instance request.
func (e *evidence) cancelAndTerminate(request, id string, launched, ended float64) {
	e.terminate(id, launched, ended).GroupID = request
	e.terminations[id] = termination{arrived: second(ended)}
}

func (e *evidence) put(i ec2sim.Instance) *ec2sim.Instance {
	e.world.Instances = append(slices.DeleteFunc(e.world.Instances, func(o ec2sim.Instance) bool { return o.ID == i.ID }), i)
	return &e.world.Instances[len(e.world.Instances)-1]
}

// request puts in the record a Spot Instance request that spotd made and has cancelled.
func (e *evidence) request(id, instanceType string, created float64) {
	q := ec2sim.SpotRequest{ID: id, ClientToken: id, CreatedAt: second(created), Tags: e.world.Fleets[0].Tags}
	q.Launch.InstanceType = instanceType
	e.world.SpotRequests = append(e.world.SpotRequests, q)
	e.calls = append(e.calls, ec2sim.Call{Action: "RequestSpotInstances", Params: map[string]string{"ClientToken": id}})
	e.tell(&spotdv1.Event{Type: spotdv1.EventType_EVENT_TYPE_GROUP_CREATED, Subject: &spotdv1.Event_Group{Group: &spotdv1.Group{Id: id}}})
}

func (e *evidence) tell(event *spotdv1.Event) {
	event.Name, event.Sequence = "web", uint64(len(e.log)+1)
	e.log, e.watches[0].events = append(e.log, event), append(e.watches[0].events, event)
}

// read puts in the record a read of the fleet, which shows it as it was at an earlier or the same second.
func (e *evidence) read(at, asOf float64) {
	e.calls = append(e.calls, ec2sim.Call{At: second(at), AsOf: second(asOf), Action: "DescribeInstances", Params: map[string]string{"Filter.1.Value.1": "fleet-1"}})
}

func (e *evidence) rewish(edit func(*change)) {
	for n := range e.lives["web"] {
		edit(&e.lives["web"][n])
	}
}

// blameless is a fleet of 2 that rests at second 5, is scaled to 1 at 10, and is deleted at 20.
func blameless() *evidence {
	e := &evidence{
		lives: map[string]life{"web": {
			{wish: wish{capacity: 2, surge: 1}, activity: creating, sent: second(0), generation: 1, rested: second(5)},
			{wish: wish{capacity: 1, surge: 1}, activity: scaling, sent: second(10), generation: 2, rested: second(15)},
			{wish: wish{surge: 1}, activity: deleting, sent: second(20), generation: 3},
		}},
		stuck: map[string]error{},
		world: ec2sim.World{
			Fleets: []ec2sim.Fleet{{ID: "fleet-1", FleetTerms: ec2sim.FleetTerms{ClientToken: "t"}, Tags: map[string]string{"spotd:request": "web"}}},
		},
		calls:        []ec2sim.Call{{Action: "CreateFleet", Params: map[string]string{"ClientToken": "t"}}},
		terminations: map[string]termination{},
		watches:      []watch{{name: "steady"}},
	}
	for n, c := range e.lives["web"] {
		e.lives["web"][n].acknowledged = c.sent.Add(100 * time.Millisecond)
		r := c.request("web")
		if r.Generation = int64(n + 1); c.activity == deleting {
			r.DeleteTime = timestamppb.New(c.sent)
		}
		e.tell(&spotdv1.Event{Subject: &spotdv1.Event_Request{Request: r}})
	}
	e.tell(&spotdv1.Event{Type: spotdv1.EventType_EVENT_TYPE_GROUP_CREATED, Subject: &spotdv1.Event_Group{Group: &spotdv1.Group{Id: "fleet-1"}}})
	e.terminate("i-1", 1, 11)
	e.terminate("i-2", 1, 21)
	e.tell(&spotdv1.Event{Type: spotdv1.EventType_EVENT_TYPE_DELETED})
	return e
}

// takeBack follows the scale-in with a return to 2, before it has come to rest.
func takeBack(e *evidence, at float64) {
	l := e.lives["web"]
	l[1].rested, l[2].generation = time.Time{}, 4
	back := change{wish: l[0].wish, activity: scaling, sent: second(at), acknowledged: second(at), generation: 3}
	e.lives["web"] = slices.Insert(l, 2, back)
	deletion := proto.CloneOf(e.log[2])
	deletion.GetRequest().Generation = 4
	e.log[2].GetRequest().Spec = back.request("web").Spec
	e.tell(deletion)
}

func TestEachGuaranteeCatchesItsFault(t *testing.T) {
	t.Parallel()
	twin := func(e *evidence) *ec2sim.Fleet {
		e.world.Fleets = append(e.world.Fleets, e.world.Fleets[0])
		return &e.world.Fleets[1]
	}
	// reclaimed has EC2 take the instance that the scale-in keeps, at second 10.5.
	reclaimed := func(e *evidence) { e.put(forgedInstance("i-2", 1, 10.5, ec2sim.EndedByInterruption)) }
	weighted := func(e *evidence, thirdWeight float64) {
		e.rewish(func(c *change) { c.heavyWeight = 3 })
		e.terminate("i-3", 2, 21).Weight = thirdWeight
		e.terminate("i-4", 2, 21).Weight = 3
	}
	// shift has the scale-in move to on-demand, and two instances launch for that beside a Spot one.
	shift := func(e *evidence, spotLaunched float64) {
		e.lives["web"][1].onDemand, e.lives["web"][2].onDemand = 1, 1
		e.terminate("i-2", spotLaunched, 21)
		e.terminate("i-3", 10.2, 21).Lifecycle = ec2sim.OnDemand
		e.terminate("i-4", 10.2, 21).Lifecycle = ec2sim.OnDemand
	}
	drained := func(i *ec2sim.Instance, deregistered float64) {
		i.Registrations = []ec2sim.Registration{{RegisteredAt: i.LaunchedAt, DeregisteredAt: second(deregistered)}}
	}
	// lasting gives the scale-in consent for an instance, and the delete consent for all.
	lasting := func(e *evidence, named string) life {
		e.rewish(func(c *change) { c.lasting = true })
		l := e.lives["web"]
		l[1].consent, l[2].consent = &consent{given: l[1].sent, instances: []string{named}}, &consent{given: l[2].sent}
		return l
	}
	// warned has EC2 warn i-1 at second 6 and take it at 8. Its replacement is the one that the scale-in ends.
	warned := func(e *evidence) {
		e.put(forgedInstance("i-1", 1, 8, ec2sim.EndedByInterruption)).Runs[0].WarnedAt = second(6)
		e.terminate("i-3", 6.5, 11)
	}
	set := func(e *evidence, at float64, target, pools int) {
		f := &e.world.Fleets[0]
		f.Settings = append(f.Settings, ec2sim.FleetSetting{AcceptedAt: second(at), AppliedAt: second(at), Target: target, PoolCount: pools})
	}
	// extra has the fleet replace the warned instance again, and spotd trim that.
	extra := func(e *evidence, lowered float64) {
		warned(e)
		set(e, 6.2, 3, 2)
		set(e, lowered, 2, 2)
		e.terminate("i-4", 8.2, 9)
	}
	// relaunched has a warned instance's Spot request launch again beside its replacement, and spotd trim that at second 9.
	relaunched := func(e *evidence) {
		lost := e.put(forgedInstance("i-1", 1, 7, ec2sim.EndedByInterruption))
		lost.GroupID, lost.Runs[0].WarnedAt = "sir-1", second(6)
		e.cancelAndTerminate("sir-3", "i-3", 6.5, 11)
		e.cancelAndTerminate("sir-1", "i-4", 7.2, 9)
		e.request("sir-1", "t3.micro", 0.5)
		e.request("sir-3", "t3.micro", 6.2)
	}
	// raced has a request in an empty pool launch just as spotd gives up on it.
	raced := func(e *evidence, ended float64) {
		e.shortages = []shortage{{ec2sim.Capacity{InstanceType: "t3.small"}, second(7.5), second(8)}}
		e.request("sir-5", "t3.small", 7.6)
		e.cancelAndTerminate("sir-5", "i-5", 8.1, ended)
	}
	toldOfWarning := func(e *evidence, i *ec2sim.Instance, at float64) {
		i.Runs[0].WarnedAt = second(at)
		e.tell(&spotdv1.Event{
			Type: spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED, Time: timestamppb.New(second(at)),
			Subject: &spotdv1.Event_Instance{Instance: &spotdv1.Instance{Id: i.ID}},
		})
	}
	// spares gives the request an objective, and some more instances from second 2 to 9.
	spares := func(e *evidence, n int) {
		e.rewish(func(c *change) { c.objective, c.fallback = true, 1 })
		for i := range n {
			e.terminate(fmt.Sprint("i-spare-", i), 2, 9)
		}
	}
	stopped := func(e *evidence, target, pools int) {
		e.rewish(func(c *change) { c.kind = ec2Fleet })
		set(e, 6.5, target, pools)
		e.downtimes = []downtime{{signalled: second(6), from: second(7), to: second(8)}}
	}
	for _, tc := range []struct {
		name  string
		forge func(*evidence)
		want  error
	}{
		{"nothing wrong", func(*evidence) {}, nil},
		{"a create with no token", func(e *evidence) { e.calls = append(e.calls, ec2sim.Call{Action: "CreateFleet"}) }, errDoubleLaunch},
		{"two fleets for a token", func(e *evidence) { twin(e) }, errDoubleLaunch},
		{"a fleet that spotd never heard of", func(e *evidence) {
			twin(e).ID, e.world.Fleets[1].ClientToken = "fleet-2", "u"
			e.calls = append(e.calls, ec2sim.Call{Params: map[string]string{"ClientToken": "u"}})
		}, errDoubleLaunch},
		{"more than capacity and surge", func(e *evidence) {
			e.terminate("i-3", 2, 11)
			e.terminate("i-4", 2, 11)
		}, errDoubleLaunch},
		{"more only with one that drains", func(e *evidence) {
			drained(e.terminate("i-3", 2, 12), 10.2)
			e.terminate("i-4", 10.3, 11)
		}, nil},
		{"a shift to on-demand that raced Spot's launches", func(e *evidence) { shift(e, 10.1) }, nil},
		{"a shift to on-demand that went beyond the surge", func(e *evidence) { shift(e, 2) }, errDoubleLaunch},
		{"all that weights allow", func(e *evidence) { weighted(e, 2) }, nil},
		{"more than weights allow", func(e *evidence) { weighted(e, 3) }, errDoubleLaunch},
		{"a restart beyond capacity and surge", func(e *evidence) {
			e.terminate("i-3", 2, 11)
			i := e.terminate("i-4", 3, 11)
			i.LaunchedAt, i.Runs = second(0.1), append([]ec2sim.Run{{LaunchedAt: second(0.1), EndedAt: second(0.2), EndedBy: ec2sim.EndedByInterruption}}, i.Runs...)
		}, errDoubleLaunch},
		{"a fleet that outlives its request", func(e *evidence) { e.world.Fleets[0].Live = true }, errLeak},
		{"an instance that outlives its request", func(e *evidence) {
			e.put(ec2sim.Instance{ID: "i-2", GroupID: "fleet-1", Weight: 1, Runs: []ec2sim.Run{{ReadyAt: second(1)}}})
		}, errLeak},
		{"a stopped instance that outlives its request", func(e *evidence) {
			i := e.put(forgedInstance("i-3", 2, 3, ec2sim.EndedByInterruption))
			i.State, i.EndedAt, i.EndedBy = ec2sim.Stopped, time.Time{}, ""
		}, errLeak},
		{"a request that is stuck", func(e *evidence) { e.stuck["web"] = errors.New("not Ready") }, errNoRest},
		{"an instance ended at rest", func(e *evidence) { e.terminate("i-3", 2, 7) }, errUnasked},
		{"an on-demand member ended for a lower Spot target", func(e *evidence) {
			e.rewish(func(c *change) { c.onDemand = 1 })
			e.terminate("i-1", 1, 11).Lifecycle = ec2sim.OnDemand
		}, errUnasked},
		{"an instance ended for a scale-in that was taken back", func(e *evidence) {
			takeBack(e, 10.5)
			e.terminate("i-1", 1, 21)
			e.terminate("i-3", 2, 12)
		}, errUnasked},
		{"a running instance ended by a cancel", func(e *evidence) { e.put(forgedInstance("i-1", 1, 11, ec2sim.EndedByCancel)) }, errUnasked},
		{"an instance left for EC2 to pick", func(e *evidence) { e.put(forgedInstance("i-1", 1, 11, ec2sim.EndedByScaleIn)) }, errUnasked},
		{"a scale-in that goes too far", func(e *evidence) { e.terminate("i-2", 1, 12) }, errDip},
		{"a scale-in that deregisters too many", func(e *evidence) { drained(e.terminate("i-2", 1, 21), 12) }, errDip},
		{"a scale-in that counts on one that drains", func(e *evidence) { drained(e.terminate("i-2", 1, 21), 10.5) }, errDip},
		{"a termination that a new spec has only just overtaken", func(e *evidence) { takeBack(e, 10.5) }, nil},
		{"a termination under a spec that is long replaced", func(e *evidence) {
			takeBack(e, 10.5)
			e.terminate("i-1", 1, 12).UserData = "outdated"
		}, errDip},
		{"a reclaim after the last read", func(e *evidence) { reclaimed(e); e.read(10.4, 10.4) }, nil},
		{"a reclaim that a stale read hid", func(e *evidence) { reclaimed(e); e.read(10.8, 9) }, nil},
		{"a reclaim that every read showed", func(e *evidence) { reclaimed(e); e.read(10.8, 10.8) }, errDip},
		{"a reclaim that only an expired read hid", func(e *evidence) { reclaimed(e); e.read(5.5, 5.5); e.read(10.8, 10.8) }, errDip},
		{"a reclaim while spotd was down", func(e *evidence) {
			reclaimed(e)
			e.read(10.2, 10.2)
			e.downtimes = []downtime{{from: second(10.3), to: second(10.7)}}
		}, errDip},
		{"disks lost as the plan said", func(e *evidence) { lasting(e, "i-1") }, nil},
		{"a disk that the plan did not name", func(e *evidence) { lasting(e, "i-2") }, errLostDisk},
		{"a disk lost before its consent", func(e *evidence) { lasting(e, "i-1")[1].consent.given = second(12) }, errLostDisk},
		{"a delete with no consent", func(e *evidence) { lasting(e, "i-1")[2].consent = nil }, errLostDisk},
		{"a disk that a cancel left to an interruption", func(e *evidence) {
			lasting(e, "i-1")
			e.put(forgedInstance("i-3", 2, 3, ec2sim.EndedByInterruption))
		}, errLostDisk},
		{"a termination before the lowered target", func(e *evidence) {
			e.terminations["i-1"] = termination{arrived: second(11), groupLive: true, target: 2, spared: 1}
			e.terminate("i-3", 11.55, 13)
		}, errRespawn},
		{"a termination before the cancel", func(e *evidence) {
			e.world.SpotRequests = []ec2sim.SpotRequest{{ID: "fleet-1", ClientToken: "t", Tags: e.world.Fleets[0].Tags}}
			e.world.Fleets = nil
		}, errRespawn},
		{"a surge beside a warned instance and its replacement", func(e *evidence) { warned(e); e.terminate("i-4", 7, 11) }, nil},
		{"two replacements beyond the surge", func(e *evidence) {
			warned(e)
			e.terminate("i-4", 7, 11)
			e.terminate("i-5", 7, 11)
		}, errDoubleLaunch},
		{"a trim after a reclaim under a raised target", func(e *evidence) { extra(e, 8.5) }, nil},
		{"a trim after a reclaim under the true target", func(e *evidence) { extra(e, 7) }, errUnasked},
		{"two trims for one reclaim", func(e *evidence) { extra(e, 8.5); e.terminate("i-5", 8.2, 9.5) }, errUnasked},
		{"a trim of what a warned request launched", relaunched, nil},
		{"that trim in one call with another, for a raced move", func(e *evidence) { relaunched(e); raced(e, 9) }, nil},
		{"that trim after another, for a raced move", func(e *evidence) { relaunched(e); raced(e, 8.8) }, nil},
		{"that trim in one call with another, for nothing", func(e *evidence) { relaunched(e); raced(e, 9); e.shortages = nil }, errUnasked},
		{"both trims within one shortage", func(e *evidence) { relaunched(e); raced(e, 9); e.shortages[0].from = second(7) }, nil},
		{"a third end after both trims", func(e *evidence) {
			relaunched(e)
			raced(e, 8.8)
			e.shortages[0].from = second(7)
			e.rewish(func(c *change) { c.surge = 2 })
			e.terminate("i-6", 1.5, 9.5)
		}, errUnasked},
		{"a warned instance ended for a scale-in", func(e *evidence) { toldOfWarning(e, e.terminate("i-1", 1, 11), 6) }, nil},
		{"a scale-in that counts on a warned instance", func(e *evidence) { toldOfWarning(e, e.terminate("i-2", 1, 21), 6) }, errDip},
		{"a warned spare that is given back", func(e *evidence) { spares(e, 0); toldOfWarning(e, e.terminate("i-3", 2, 9), 6) }, errWarnedEnd},
		{"all that an objective allows", func(e *evidence) { spares(e, 5) }, nil},
		{"more than an objective allows", func(e *evidence) { spares(e, 6) }, errDoubleLaunch},
		{"a fleet with no pool", func(e *evidence) { set(e, 6, 2, 0) }, errStranded},
		{"a stop that hands over", func(e *evidence) { stopped(e, 2, 2) }, nil},
		{"a stop that leaves a pool resting", func(e *evidence) { stopped(e, 2, 1) }, errStranded},
		{"a stop that leaves the target raised", func(e *evidence) { stopped(e, 3, 2) }, errStranded},
		{"a change that was not stored", func(e *evidence) { e.log[1].Subject = nil }, errLostChange},
		{"a change with a second effect", func(e *evidence) { e.lives["web"][1].generation++ }, errLostChange},
		{"a gap in the log", func(e *evidence) { e.log[5].Sequence++ }, errBrokenWatch},
		{"a missed event", func(e *evidence) { e.watches[0].events = slices.Delete(e.watches[0].events, 2, 3) }, errBrokenWatch},
		{"a repeated event", func(e *evidence) { e.watches[0].events = append(e.watches[0].events, e.log[5]) }, errBrokenWatch},
		{"a snapshot that the events do not follow", func(e *evidence) { e.watches[0] = watch{late: true, events: e.log[1:]} }, errBrokenWatch},
	} {
		t.Run(tc.name, func(t *testing.T) {
			e := blameless()
			tc.forge(e)
			found := e.violations()
			if (len(found) == 0) != (tc.want == nil) || slices.ContainsFunc(found, func(v violation) bool { return !errors.Is(v.guarantee, tc.want) }) {
				t.Errorf("found %v, want only: %v", found, tc.want)
			}
		})
	}
}

func TestARestNeedsAllPoolsAndKeepsToTheCaps(t *testing.T) {
	t.Parallel()
	w := wish{kind: ec2Fleet, capacity: 2, objective: true, fallback: 1}
	for name, tc := range map[string]struct {
		spot, cover, pools int
		rests              bool
	}{
		"as many spares as the capacity": {3, 1, 2, true},
		"a spare too many":               {4, 1, 2, false},
		"on-demand beyond its cap":       {1, 2, 2, false},
		"less than the capacity":         {1, 0, 2, false},
		"a pool left out":                {2, 0, 1, false},
	} {
		h := holding{fleets: []ec2sim.Fleet{
			{ID: "spot", Live: true, Target: tc.spot, Pools: make([]ec2sim.Pool, tc.pools)},
			{ID: "on-demand", Live: true, Target: tc.cover, OnDemandTarget: tc.cover, DefaultType: ec2sim.OnDemand, Pools: make([]ec2sim.Pool, 2)},
		}}
		for _, f := range h.fleets {
			h.instances = append(h.instances, slices.Repeat([]ec2sim.Instance{{
				GroupID: f.ID, Lifecycle: ec2sim.Lifecycle(f.ID), State: ec2sim.Running, Weight: 1, Runs: []ec2sim.Run{{ReadyAt: second(1)}},
				Tags: map[string]string{"tagging-0": "yes"}, LaunchFacts: ec2sim.LaunchFacts{UserData: w.userData(), SourceDestCheck: true},
			}}, f.Target)...)
		}
		if err := h.differs(w); (err == nil) != tc.rests {
			t.Errorf("%s: got %v, want a rest: %t", name, err, tc.rests)
		}
	}
}
