package reconcile_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

var (
	histories = flag.Uint64("histories", 2000, "how many histories the model test runs")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first history")
)

const (
	tickTime = 10 * time.Second
	owner    = "store-1"
)

// TestModel runs seeded histories against the reconciler. Users edit, scale, hold,
// protect, retire, pause, restore, delete and release; a metric moves and fails; others change EC2;
// EC2 warns, reclaims,
// runs short, denies calls and gives stale reads; and spotd stops or crashes. A judge
// checks every launch, drain, cancel and termination as it happens.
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

// TestModelHistoriesThatHaveFoundFaults runs seeds from beyond the default range.
func TestModelHistoriesThatHaveFoundFaults(t *testing.T) {
	for _, seed := range []uint64{2896, 9367} {
		newHistory(t, seed).run()
	}
}

// A history is one request's life. It plays the engine's part.
type history struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	ec2    *modelEC2
	judge  *judge
	log    []note

	record *record.Record
	// spec is the user's. The backup is of the last rest.
	spec, backupSpec  *spotdv1.Spec
	backup            *record.Record
	started, lastRead time.Time
	demand            demand
	lastStatus        string

	// lostTotals has the targets of the modifies whose outcomes a crash has lost.
	lostTotals []int32

	crashy, stale, stopping bool
	// eventful is set while the user and EC2 may act between a commit and its calls.
	eventful bool
	// drifted is set while EC2 may differ from the spec in ways that only the user can mend.
	drifted, deleting bool
}

// A note is formatted only if the history fails.
type note struct {
	at     time.Time
	format string
	args   []any
}

func newHistory(t *testing.T, seed uint64) *history {
	random := rand.New(rand.NewPCG(seed, 0))
	h := &history{t: t, seed: seed, random: random, crashy: random.IntN(3) == 0, stale: random.IntN(3) == 0, started: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	h.judge = &judge{history: h}
	h.ec2 = &modelEC2{
		random: random, now: h.started, judge: h.judge, slowModifies: random.IntN(8) == 0,
		templates: map[string][]string{}, made: map[string]cloud.Created{}, denied: map[string]bool{},
	}
	return h
}

func oneOf[T any](h *history, choices ...T) T { return choices[h.random.IntN(len(choices))] }

func (h *history) env() reconcile.Env {
	return reconcile.Env{Owner: owner, DaemonStart: h.started, Now: h.ec2.now, Stopping: h.stopping, Samples: h.samples()}
}

func (h *history) notef(format string, args ...any) {
	h.log = append(h.log, note{h.ec2.now, format, args})
}

func (h *history) failf(format string, args ...any) {
	h.t.Helper()
	var story strings.Builder
	for _, n := range h.log {
		fmt.Fprintf(&story, "%s %s\n", n.at.Format(time.TimeOnly), fmt.Sprintf(n.format, n.args...))
	}
	for _, g := range h.ec2.groups {
		fmt.Fprintf(&story, "%s has %v, and is cancelled: %t\n", g.id, g.targets, g.cancelled)
	}
	h.t.Fatalf("%s\n%v\n\n-seed %d (crashy %t, stale %t): %s", &story, h.record.Progress.Status, h.seed, h.crashy, h.stale, fmt.Sprintf(format, args...))
}

func (h *history) run() {
	h.create()
	for range 2 {
		h.eventful = true
		for range h.random.IntN(6) {
			oneOf(h, h.edit, h.edit, h.edit, h.edit, h.scale, h.scale, h.scaleStorm, h.interrupt, h.interrupt, h.toggleShortage,
				h.adviseRebalance, h.toggleDenial, h.togglePause, h.drift, h.restore, h.emptyOnePool, h.shutDown,
				h.changeJobs, h.changeJobs, h.changeJobs, h.hold, h.work, h.work, h.work, h.retire)()
			for range h.random.IntN(8) {
				h.pass()
			}
		}
		if h.rest(); h.random.IntN(4) == 0 && !h.ec2.slowModifies {
			h.shutDown()
			h.checkHandedOver()
			h.rest()
		}
	}
	h.remove()
}

func (h *history) commit(next *record.Record, events []*spotdv1.Event) {
	h.record = next
	for _, e := range events {
		if h.judge.event(e); e.GetStatus() == nil {
			continue
		}
		if e.Message == h.lastStatus {
			h.failf("the status event is the same as the last")
		}
		h.lastStatus = e.Message
	}
}

// pass reads, and decides and acts until there is nothing to do, as the engine does. Then it lets time go by.
func (h *history) pass() (quiet bool) {
	before, writes := h.record, h.ec2.writes
	news := reconcile.News{ReadExpires: h.ec2.now.Add(5 * time.Second)}
	news.Observed, news.LastRead = h.ec2.read(h.stale && h.random.IntN(5) == 0), h.lastRead
	if sweep := h.random.IntN(4) == 0; h.record != nil {
		news.Observed = answer(reconcile.Query(h.record, reconcile.Extras{Terminated: sweep || h.ec2.now.Sub(h.lastRead) > time.Minute}, h.ec2.now), news.Observed)
	}
	h.lastRead = h.ec2.now
	h.judge.read(news.Observed)
	for {
		h.noteSample()
		decision := reconcile.Decide(h.env(), h.record, news)
		if decision.Record == nil {
			h.deleting = false
			return false
		}
		h.commit(decision.Record, decision.Events)
		if h.record.Desired.Request.Paused && len(decision.Actions) > 0 {
			h.failf("it acts while paused: %v", decision.Actions)
		}
		outcomes := h.perform(decision.Actions, news.ReadExpires)
		if news = (reconcile.News{}); len(outcomes) == 0 {
			quiet = !decision.Changing && (decision.Wake.IsZero() || decision.Wake.Sub(h.ec2.now) > time.Hour) // tomorrow's window
			break
		}
		news.Outcomes, news.LastRead = outcomes, h.lastRead
	}
	h.confirmDrains()
	h.ec2.tick(tickTime)
	return quiet && h.record == before && h.ec2.writes == writes
}

// perform makes a decision's calls. It returns no outcomes if spotd crashes.
func (h *history) perform(actions []cloud.Action, readExpires time.Time) (outcomes []cloud.Outcome) {
	if len(actions) == 0 {
		return nil
	}
	if h.eventful && h.random.IntN(12) == 0 {
		oneOf(h, h.scale, h.scale, h.edit, h.interrupt, h.changeJobs, h.work)()
	}
	crash := h.crashy && h.random.IntN(5) == 0
	for _, action := range actions {
		if !crash || h.random.IntN(2) == 0 {
			permit := cloud.Permit{Until: readExpires, Check: func() error { return new(reconcile.Authorizer).Authorize(h.env(), h.record, action) }}
			outcomes = append(outcomes, cloud.Perform(h.t.Context(), h.ec2, action, permit))
			h.notef("    %T %v: %v", action, action.IDs(), outcomes[len(outcomes)-1].Err)
		}
	}
	if !crash {
		return outcomes
	}
	for _, action := range actions {
		if modify, ok := action.(cloud.Modify); ok && modify.Total != nil {
			h.lostTotals = append(h.lostTotals, *modify.Total)
		}
	}
	h.notef("CRASH after %d of %d calls", len(outcomes), len(actions))
	if h.eventful && h.random.IntN(3) == 0 { // It stays down while EC2 goes on.
		for _, i := range h.someRunning() {
			h.ec2.reclaim(i)
			h.judge.asked = h.judge.asked || h.spec.Fallback != nil
		}
		h.ec2.tick(time.Duration(h.random.IntN(60)) * time.Second)
	}
	h.started, h.lastRead = h.ec2.now.Add(time.Second), time.Time{}
	return nil
}

// calm ends all trouble.
func (h *history) calm() {
	h.eventful, h.ec2.noSpot, h.ec2.emptyType = false, false, ""
	h.calmScaling()
	if clear(h.ec2.denied); h.record.Desired.Request.Paused {
		h.togglePause()
	}
}

// rest lets the request come to rest, with its user's help where spotd says that it needs that, and checks where.
func (h *history) rest() {
	h.notef("REST")
	h.calm()
	h.settle()
	for attempt := 0; attempt < 4 && h.needsUser(); attempt++ {
		h.notef("MEND")
		s := proto.CloneOf(h.spec)
		if !slices.Contains(goodImages, s.Launch.GetImage()) || h.drifted && attempt == 0 {
			inUse := []string{s.Launch.GetImage(), h.record.Revision(h.record.Progress.Status.Revision).Spec.Launch.GetImage()}
			s.Launch.Image = new(oneOf(h, slices.DeleteFunc(slices.Clone(goodImages), func(id string) bool { return slices.Contains(inUse, id) })...))
		}
		if h.drifted = false; attempt > 0 {
			s.OnDrift = spotdv1.DriftPolicy_DRIFT_POLICY_REPAIR
		}
		h.change(s, false, true)
		h.change(s, true, true)
		h.settle()
	}
	h.checkRest()
	h.judge.atRest()
	h.backup, h.backupSpec = h.record, h.spec
}

// needsUser reports whether others have meddled, or spotd says that only the user can go on.
func (h *history) needsUser() bool {
	status := h.record.Progress.Status
	return h.drifted || status.Phase == spotdv1.Status_Holding || status.ReadyCapacity < float64(status.TargetCapacity) ||
		slices.ContainsFunc(status.Conditions, func(c *spotdv1.Condition) bool {
			return c.Reason == spotdv1.Reason_REASON_DISKS_AT_RISK || c.Reason == spotdv1.Reason_REASON_OVERSHOOT && h.spec.InterruptionBehavior == stop
		})
}

// settle makes passes until nothing moves, or spotd has long said that only the user can go on.
func (h *history) settle() {
	defer func(stale bool) { h.stale = stale }(h.stale)
	stale, waited := h.stale, 0
	for range 400 {
		still, launches := h.ec2.isStill(), h.judge.launches
		quiet := h.pass() && still && h.judge.launches == launches
		if quiet && !h.stale {
			return
		}
		h.stale = stale && !quiet // only a true read shows that it is at rest
		if waited++; !slices.ContainsFunc(h.record.Progress.Status.GetConditions(), isForTheUser) {
			waited = 0
		} else if waited > 12 {
			return
		}
	}
	h.failf("it does not come to rest")
}

func isForTheUser(c *spotdv1.Condition) bool {
	switch c.Reason {
	case spotdv1.Reason_REASON_PERMISSION, spotdv1.Reason_REASON_ROLLED_BACK:
		return false
	case spotdv1.Reason_REASON_BOOT_FAILURE:
		return true
	case spotdv1.Reason_REASON_DRIFT:
		return !c.WaitingHelps && strings.Contains(c.Message, "was deleted")
	}
	return c.Blocking && !c.WaitingHelps
}

func (h *history) checkRest() {
	status, capacity, image := h.record.Progress.Status, float64(h.target()), h.spec.Launch.GetImage()
	if status.Phase == spotdv1.Status_RolledBack {
		image = h.record.Revision(status.Revision).Spec.Launch.GetImage()
	} else if status.Phase != spotdv1.Status_Ready {
		h.failf("it rests in phase %v", status.Phase)
	}
	if ready := h.ec2.capacity(h.ec2.works); ready < capacity || ready != status.ReadyCapacity {
		h.failf("it rests with %v ready of %v, and says %v", ready, capacity, status.ReadyCapacity)
	}
	hedged := h.spec.Availability != nil
	for _, i := range h.ec2.instances {
		if i.live() && (i.Image != image || i.group.cancelled || i.group.fallback && !hedged || !i.history.hookStart.IsZero() || i.history.named) {
			h.failf("%s (%s of %s) is left over", i.ID, i.Image, i.Group)
		}
	}
	var targets int32
	for _, g := range h.ec2.groups {
		if !g.cancelled {
			targets += g.targets.Spot + g.targets.OnDemand
		}
	}
	if hedged {
		h.checkHedgedRest(float64(targets))
		return
	}
	if targets != h.target() {
		h.failf("EC2's targets add up to %d, not %v", targets, capacity)
	}
	if live := h.ec2.capacity((*modelInstance).live); live != capacity && h.judge.heaviest == 1 {
		h.failf("it rests with %v live, not %v", live, capacity)
	}
}

// checkHedgedRest holds spares and on-demand capacity to their bounds, and to what the status says of them.
func (h *history) checkHedgedRest(targets float64) {
	capacity, spares, whole := float64(h.target()), 0.0, 3*(h.judge.heaviest-1)
	for _, hedge := range h.record.Progress.Status.Hedges {
		if hedge.Cause == spotdv1.HedgeCause_HEDGE_CAUSE_SPARE {
			spares = hedge.Capacity
		}
	}
	live, onDemand := h.ec2.capacity((*modelInstance).live), h.ec2.capacity(func(i *modelInstance) bool { return i.live() && i.group.fallback })
	if spares > capacity+whole || targets < capacity || targets > capacity+spares || live > capacity+spares+whole {
		h.failf("it rests with targets of %v and %v live, for a capacity of %v and %v spare", targets, live, capacity, spares)
	}
	if most := h.judge.mostOnDemand(); onDemand > most+whole {
		h.failf("it rests with %v on-demand, and %v is allowed", onDemand, most)
	}
	for _, g := range h.ec2.groups {
		if pools := h.record.InForce().Resolved.Pools; g.fleet && !g.cancelled && len(g.overrides) != len(pools) {
			h.failf("%s rests with %d of %d pools", g.id, len(g.overrides), len(pools))
		}
	}
}

// remove deletes or releases the request, perhaps in the middle of a change.
func (h *history) remove() {
	atRest := h.random.IntN(2) == 0
	if h.eventful = true; !atRest {
		oneOf(h, h.edit, h.scale)()
		for range h.random.IntN(4) {
			h.pass()
		}
	}
	h.calm()
	how := statepb.Deletion_DELETION_TERMINATE
	if h.random.IntN(3) == 0 && !reconcile.InRollout(h.env(), h.record) {
		how = statepb.Deletion_DELETION_RELEASE
	}
	h.notef("%v", how)
	releasing := how == statepb.Deletion_DELETION_RELEASE
	h.record, h.deleting = record.Delete(h.record, how, !releasing, h.ec2.now), true
	h.judge.asked, h.judge.consentToAll = !releasing, !releasing
	for passes := 0; h.deleting; passes++ {
		if h.pass(); passes == 100 {
			h.failf("the removal does not finish")
		}
	}
	if h.ec2.tick(tickTime); releasing && atRest && !h.ec2.slowModifies {
		h.checkHandedOver()
	}
	for _, g := range h.ec2.groups {
		if !g.cancelled && (!releasing || g.tags[cloud.TagOwner] != "") {
			h.failf("the removal left %s behind as spotd's", g.id)
		}
	}
	if !releasing && slices.ContainsFunc(h.ec2.instances, func(i *modelInstance) bool { return i.State != cloud.Terminated }) {
		h.failf("the delete left an instance behind")
	}
	for id, versions := range h.ec2.templates {
		if !releasing && versions != nil {
			h.failf("the delete left %s behind", id)
		}
	}
}
