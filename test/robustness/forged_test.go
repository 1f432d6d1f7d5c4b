package robustness

import (
	"errors"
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

func (e *evidence) put(i ec2sim.Instance) *ec2sim.Instance {
	e.world.Instances = append(slices.DeleteFunc(e.world.Instances, func(o ec2sim.Instance) bool { return o.ID == i.ID }), i)
	return &e.world.Instances[len(e.world.Instances)-1]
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
