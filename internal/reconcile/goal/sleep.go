package goal

import (
	"cmp"
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/scaling"
	"github.com/spotd-project/spotd/internal/spec"
)

// This file stops and starts instances whose disks last. Their request's target is
// how many run, and its capacity, or else scaling.max, is how many it may have.

// longestSchedule is a time within which every schedule closes a window.
const longestSchedule = 8 * 24 * time.Hour

// followState returns what a request's state makes of the demand of its capacity and its schedule.
// A start overrules a schedule that has everything stopped, until a window next closes.
func followState(d *record.Draft, asked demand) demand {
	s, started := d.Active.Spec, d.Desired.StartAskedTime
	switch {
	case !spec.CanSleep(s):
	case s.State == spotdv1.State_STATE_STOPPED:
		return demand{0, record.FromState, "its state is stopped"}
	case asked.capacity == 0 && asked.source != record.FromHold && !d.Passed(started, longestSchedule):
		windows := s.Scaling.GetSchedule()
		closed := func(o scaling.Opening) bool { return o.End.After(started.AsTime()) && !o.End.After(d.Now) }
		if len(windows) > 0 && !slices.ContainsFunc(scaling.Openings(windows, started.AsTime(), d.Now), closed) {
			return demand{slices.Max(lists.Map(windows, (*spotdv1.Window).GetCapacity)), record.FromState, "it was started, and runs until a window next closes"}
		}
	}
	return asked
}

// updateSleep chooses which instances sleep. It returns those that are beyond what the request may have, and may be ended.
func updateSleep(d *record.Draft, surge int32) (surplus map[*record.Member]bool) {
	var machines []*record.Member
	for _, m := range d.Members {
		if sleeper := record.SleeperOf(m); spec.CanSleep(d.Active.Spec) && !d.Deleting() && sleeper.CanSleep() {
			machines = append(machines, m)
		} else {
			sleeper.Wake()
		}
	}
	if !spec.CanSleep(d.Active.Spec) {
		return nil
	}
	stored := d.Progress.Target
	target, most := int(record.Total(stored.Value)), int(spec.MostCapacity(d.Active.Spec))
	rise := target - int(stored.Awake)
	stored.Awake = record.Total(stored.Value)
	surplus = surplusMachines(d, machines, most)
	machines = slices.DeleteFunc(machines, func(m *record.Member) bool { return surplus[m] })
	// Those that are missed least sleep first, and wake last.
	slices.SortStableFunc(machines, func(a, b *record.Member) int { return cmp.Compare(worthAwake(d, a), worthAwake(d, b)) })
	asleep := lists.Filter(machines, func(m *record.Member) bool { return m.Asleep })
	awake := lists.Filter(machines, func(m *record.Member) bool { return !m.Asleep })

	// A stop reaches every instance. Otherwise neither a rollout's extra instance nor an overshoot is a reason to stop one.
	excess := len(awake) - target
	if stopsAll := target == 0 && most > 0; !stopsAll {
		outdated := len(lists.Filter(awake, func(m *record.Member) bool { return Outdated(d, m) }))
		replacing, roomToSleep := min(outdated, len(awake)-outdated, int(surge)), most-target-len(asleep)
		excess = min(excess-replacing, roomToSleep)
	}
	wereAsleep := len(asleep)
	for _, m := range awake {
		if excess > 0 && !m.Protected() {
			asleep, excess = append(asleep, m), excess-1
		}
	}
	toWake := target - len(awake)
	// A rollout has one instance more or fewer awake at times, which is no reason to wake one, or to leave one asleep.
	if slices.ContainsFunc(machines, func(m *record.Member) bool { return Outdated(d, m) }) && len(asleep) == wereAsleep {
		toWake = rise
	}
	for i, m := range asleep {
		if i >= len(asleep)-toWake {
			record.SleeperOf(m).Wake()
		} else {
			record.SleeperOf(m).Sleep()
		}
	}
	return surplus
}

// surplusMachines returns those whose end a user has agreed to, as far as the request has more than it may.
func surplusMachines(d *record.Draft, machines []*record.Member, most int) map[*record.Member]bool {
	over := len(machines) - most
	if slices.ContainsFunc(machines, func(m *record.Member) bool { return Outdated(d, m) }) { // a replacement counts once it has worked
		over -= len(lists.Filter(machines, func(m *record.Member) bool { return !m.WasReady && !Outdated(d, m) }))
	}
	surplus := map[*record.Member]bool{}
	for _, among := range []func(*record.Member) bool{
		func(m *record.Member) bool { return m.ShrunkFor },
		func(m *record.Member) bool { return !m.Asleep }, // a rollout replaces only what is awake
		func(*record.Member) bool { return true },
	} {
		for _, m := range machines {
			if len(surplus) < over && among(m) && !m.NeedsConsent() {
				surplus[m] = true
			}
		}
	}
	return surplus
}

func worthAwake(d *record.Draft, m *record.Member) int {
	switch {
	case !m.Live() && m.StopSentTime == nil: // spotd may not be able to start it
		return 0
	case Outdated(d, m):
		return 1
	case !m.Ready():
		return 2
	}
	return 3
}

// Sleeps reports whether an instance sleeps, and so is neither replaced nor ended for now.
func (g Goal) Sleeps(m *record.Member) bool { return m.Asleep && !m.Gone() && !g.surplus[m] }
