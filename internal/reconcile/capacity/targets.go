package capacity

import "slices"

// A planner works out what to ask for, once the fates are known.
type planner struct {
	Input
	fates []Fate
}

// A filter selects units.
type filter func(u *Unit, fate Fate) bool

// sum adds up the units that count and that pass all of some filters.
func (p planner) sum(filters ...filter) (sum Amount) {
	for i := range p.Units {
		u := &p.Units[i]
		if u.Counts() && !slices.ContainsFunc(filters, func(f filter) bool { return !f(u, p.fates[i]) }) {
			sum[u.Type] += u.Weight
		}
	}
	return sum
}

func staying(_ *Unit, fate Fate) bool { return fate == Stay }
func waiting(u *Unit, fate Fate) bool { return fate == Wait && u.Stage != Spent }
func leaving(u *Unit, fate Fate) bool { return fate == Leave || u.Stage == Spent }
func ready(u *Unit, _ Fate) bool      { return u.Health >= AtRisk }

// lingering selects leaving units that will not end just yet.
func lingering(u *Unit, fate Fate) bool {
	return leaving(u, fate) && u.Stage != Ending && (!u.Drained || fate == Wait)
}

func inFleet(id string) filter { return func(u *Unit, _ Fate) bool { return u.Fleet == id } }

// windDown lowers each outdated fleet to what it keeps. It returns those
// targets, and the capacity that the fleets may launch beyond what they have.
func (p planner) windDown() (targets map[string]Amount, promised Amount) {
	targets = make(map[string]Amount, len(p.Fleets))
	have, old, going := p.sum(staying, ready), p.sum(waiting), p.sum(leaving)
	var short Amount
	for t := range short {
		short[t] = p.Want[t] - have[t] - old[t]
	}
	// What one type has too much of is not short in the other.
	short[OnDemand], short[Spot] = short[OnDemand]+min(0, short[Spot]), short[Spot]+min(0, short[OnDemand])

	live := p.sum(func(u *Unit, fate Fate) bool { return u.Type != Fallback && (staying(u, fate) || waiting(u, fate)) })
	room := p.Target() + max(0, p.Surge-going[OnDemand]-going[Spot]) - live.Total()

	for _, f := range p.Fleets {
		if f.Role == Main || f.Role == Cover {
			continue
		}
		keeps, all := p.sum(inFleet(f.ID), waiting), p.sum(inFleet(f.ID))
		if f.Role == Failing {
			keeps = p.sum(inFleet(f.ID), waiting, ready)
		}
		for t := range keeps {
			var refill float64
			if f.Role == Standby && p.Surge > 0 && going[t] == 0 {
				refill = max(0, min(short[t], f.Sent[t]-keeps[t], room))
			}
			short[t], room = short[t]-refill, room-refill
			// Until a lower target is seen to hold, the fleet may launch up to the higher one.
			promised[t] += max(refill, f.Highest[t]-all[t])
			// A target just above what a fleet has would make it launch.
			keeps[t] = roundDown(min(keeps[t]+refill, f.Sent[t]))
		}
		targets[f.ID] = keeps
	}
	return targets, promised
}

// share returns how much up-to-date capacity to ask for. Of that, lack is
// needed to reach the target, and the rest comes out of the surge.
func (p planner) share(promised Amount) (ask, lack Amount) {
	if p.Frozen {
		for t, have := range p.sum(staying, ready) {
			ask[t] = min(p.Want[t], have)
		}
		return ask, ask
	}
	b := budget{planner: p, kept: p.sum(staying), old: p.sum(waiting)}
	for t := range b.old {
		b.old[t] += promised[t]
	}
	b.share(p.Surge, OnDemand, Spot)
	b.share(min(p.Surge, max(0, p.MaxFallback-p.Want[Fallback])), Fallback)
	return b.ask, b.lack
}

// A budget shares one surge among types of capacity.
type budget struct {
	planner
	// kept is up to date and stays. Old is to be replaced, or may yet be launched by an outdated fleet.
	kept, old Amount
	ask, lack Amount
}

// share gives the surge to the types in order.
func (b *budget) share(surge float64, types ...Type) {
	for _, t := range types {
		// Until its turn, a type is taken to ask only for what it lacks.
		b.ask[t] = max(min(b.kept[t], b.Want[t]), b.Want[t]-b.old[t])
	}
	for _, t := range types {
		room, _ := b.room(t, types)
		b.lack[t] = room - b.heldPlace(t, surge, types, "")
	}
	for n, t := range types {
		room, overshoot := b.room(t, types)
		slow, quick := b.leavingBeside(t, surge, types)
		free := room + max(0, surge-slow) - quick
		// A heavy instance can take the other type past what it asked for. That
		// uses up surge, but does not stop this type from replacing what it loses.
		b.ask[t] = min(b.Want[t], max(b.kept[t], min(b.Want[t]-b.old[t], max(free, min(b.lack[t], room+surge-quick))), free-overshoot))
		b.lack[t] = min(b.lack[t], b.ask[t])
	}
	if surge > 0 {
		b.unstick(types)
	}
}

// surgeHeld returns what some types' fleets have been asked for beyond their lack. It
// uses up surge, since a fleet may launch it before it hears of a lower target.
func (b *budget) surgeHeld(types []Type) (held float64) {
	for _, t := range types {
		for _, f := range b.Fleets {
			if f.ID == b.fleetFor(t) {
				held += max(0, roundDown(f.Highest[t]-b.sum(inFleet(f.ID), waiting)[t]-b.ask[t]))
			}
		}
	}
	return held
}

// room returns what one type may have without any surge, given what the others
// ask for, and how much more than that they have.
func (b *budget) room(t Type, types []Type) (room, overshoot float64) {
	room = b.Want[t] - b.old[t]
	for _, other := range types {
		if other != t {
			room += b.Want[other] - b.old[other] - b.ask[other]
			overshoot += max(0, b.kept[other]-b.ask[other])
		}
	}
	return room, overshoot
}

// leavingBeside returns the leaving capacity that a launch of one type would add
// to. What is slow to drain can use up the surge, but no more. What is gone in a
// moment is waited for. Units of the type's own fleet are neither, since the
// fleet replaces them only once they are gone.
func (b *budget) leavingBeside(t Type, surge float64, types []Type) (slow, quick float64) {
	own := b.fleetFor(t)
	elsewhere := func(u *Unit, _ Fate) bool {
		return slices.Contains(types, u.Type) && (u.Type != t || own == "" || u.Fleet != own)
	}
	slow = b.sum(leaving, elsewhere, func(u *Unit, fate Fate) bool { return lingering(u, fate) || u.Stage == Spent }).Total()
	return slow, max(b.sum(leaving, elsewhere).Total()-slow, b.heldPlace(t, surge, types, own))
}

// heldPlace returns the capacity that, with no surge, must be gone before it is
// launched again as one type: that of the one unit that is being replaced.
func (b *budget) heldPlace(t Type, surge float64, types []Type, exceptFleet string) (weight float64) {
	for i, u := range b.Units {
		holds := surge == 0 && leaving(&u, b.fates[i]) && u.Health != Empty && (u.Version != Current || b.FixedAddress)
		successor := u.Type == t || Covers(b.kept[u.Type]+b.old[u.Type], b.Want[u.Type])
		if holds && successor && slices.Contains(types, u.Type) && (exceptFleet == "" || u.Fleet != exceptFleet) {
			weight = max(weight, u.Weight)
		}
	}
	return weight
}

// unstick asks for one more instance when an overshoot has used up the surge and yet none can be spared.
func (b *budget) unstick(types []Type) {
	moving := b.sum(func(u *Unit, fate Fate) bool { return leaving(u, fate) || fate == Stay && u.Dependable() == 0 })
	replaceable := b.sum(waiting, func(u *Unit, _ Fate) bool { return !u.Protected && slices.Contains(types, u.Type) })
	var heaviest float64
	for _, u := range b.Units {
		heaviest = max(heaviest, u.Weight)
	}
	waits := b.sum(waiting)
	underWay := func(t Type) bool { return moving[t] > 0 || !Covers(b.kept[t], b.ask[t]) || b.old[t] > waits[t] }
	if replaceable.Total() == 0 || slices.ContainsFunc(types, underWay) {
		return
	}
	stuck := func(t Type) bool {
		return !Covers(b.kept[t], b.Want[t]) && !Covers(b.kept[t]+b.old[t]-heaviest, b.Want[t])
	}
	if i := slices.IndexFunc(types, stuck); i >= 0 {
		b.ask[types[i]] = min(b.Want[types[i]], b.kept[types[i]]+100*epsilon)
	}
}

// fleetFor returns the fleet that launches up-to-date capacity of a type, or "".
func (p planner) fleetFor(t Type) string {
	for _, f := range p.Fleets {
		if f.Role == Main && t != Fallback || f.Role == Cover && t == Fallback {
			return f.ID
		}
	}
	return ""
}

// setCurrentTargets gives the up-to-date fleets what is asked for, on top of
// the unwanted units that they still count.
func (p planner) setCurrentTargets(targets map[string]Amount, ask, lack Amount) {
	kept, proven := p.sum(staying), p.sum(staying, ready)
	for _, f := range p.Fleets {
		if f.Role != Main && f.Role != Cover {
			continue
		}
		old, lingers := p.sum(inFleet(f.ID), waiting), p.sum(inFleet(f.ID), lingering)
		var target Amount
		for t := range target {
			switch {
			case p.fleetFor(Type(t)) != f.ID:
			case Covers(kept[t], ask[t]): // an overshoot is kept up only once it is ready, and only as far as the target
				target[t] = roundDown(min(old[t]+ask[t], max(f.Sent[t], min(p.Want[t], old[t]+max(proven[t], lack[t])))))
			case Covers(kept[t], lack[t]):
				target[t] = float64(RoundUp(old[t] + ask[t]))
			default: // what is lacking cannot wait for units to drain
				target[t] = float64(RoundUp(old[t] + max(ask[t], lack[t]+lingers[t])))
			}
		}
		targets[f.ID] = target
	}
}
