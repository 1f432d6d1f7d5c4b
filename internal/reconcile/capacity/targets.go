package capacity

import "slices"

func staying(_ *Unit, fate Fate) bool { return fate == Stay }
func waiting(u *Unit, fate Fate) bool { return fate == Wait && u.Stage != Spent }
func leaving(u *Unit, fate Fate) bool { return fate == Leave || u.Stage == Spent }
func ready(u *Unit, _ Fate) bool      { return u.Health >= AtRisk }

// lingering selects leaving units that will not end just yet.
func lingering(u *Unit, fate Fate) bool {
	return leaving(u, fate) && u.Stage != Ending && (!u.Drained || fate == Wait)
}

func inFleet(id string) Filter { return func(u *Unit, _ Fate) bool { return u.Fleet == id } }

// windDown lowers the target of each outdated fleet to what it keeps. It returns
// the capacity that those fleets may launch beyond what they have.
func (p *Result) windDown() (promised Amount) {
	going, short := p.Sum(leaving), p.Want.Less(p.Sum(staying, ready)).Less(p.Sum(waiting))
	// What one type has too much of is not short in the other.
	short[OnDemand], short[Spot] = short[OnDemand]+min(0, short[Spot]), short[Spot]+min(0, short[OnDemand])

	live := p.Sum(func(u *Unit, fate Fate) bool { return u.Type != Fallback && (staying(u, fate) || waiting(u, fate)) })
	room := p.Want[OnDemand] + p.Want[Spot] + max(0, p.Surge-going[OnDemand]-going[Spot]) - live.Total()

	for _, f := range p.Fleets {
		if f.Role == Main || f.Role == MainFallback {
			continue
		}
		keeps, all := p.Sum(inFleet(f.ID), waiting), p.Sum(inFleet(f.ID))
		if f.Role == Failing {
			keeps = p.Sum(inFleet(f.ID), waiting, ready)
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
		p.Targets[f.ID] = keeps
	}
	return promised
}

// fleetFor returns the fleet that launches up-to-date capacity of a type, or "".
func (p *Result) fleetFor(t Type) string {
	for _, f := range p.Fleets {
		if f.Role == Main && t != Fallback || f.Role == MainFallback && t == Fallback {
			return f.ID
		}
	}
	return ""
}

// setCurrentTargets gives the up-to-date fleets what is asked for, on top of
// the old and outgoing units that they still count towards their targets.
func (p *Result) setCurrentTargets(needed Amount) {
	ask, kept, keptReady := p.Ask, p.Sum(staying), p.Sum(staying, ready)
	for _, f := range p.Fleets {
		if f.Role != Main && f.Role != MainFallback {
			continue
		}
		old, draining := p.Sum(inFleet(f.ID), waiting), p.Sum(inFleet(f.ID), lingering)
		var target, outgoing Amount
		for i, u := range p.Units {
			if u.Fleet == f.ID && u.Health == Outgoing && p.Fates[i] != Leave {
				outgoing[u.Type] += u.Weight
			}
		}
		for t := range target {
			switch {
			case p.fleetFor(Type(t)) != f.ID:
			case Covers(kept[t], ask[t]):
				// There is nothing to launch. The target may still rise to what the fleet has,
				// so that it replaces a loss, but not for an overshoot that may die at boot.
				worthKeeping := min(p.Want[t], old[t]+max(keptReady[t], needed[t]))
				target[t] = roundDown(min(old[t]+ask[t], max(f.Sent[t], worthKeeping)))
			case Covers(kept[t], needed[t]):
				// Only surge is to be launched, which the fleet does as its draining units end.
				target[t] = float64(RoundUp(old[t] + outgoing[t] + ask[t]))
			default:
				// The request is short, and that cannot wait for drains.
				target[t] = float64(RoundUp(old[t] + outgoing[t] + max(ask[t], needed[t]+draining[t])))
			}
			if p.HandingOver {
				target[t] = min(max(target[t], p.leastToHandOver(f, Type(t))), p.Want[t])
			}
		}
		p.Targets[f.ID] = target
	}
}

// leastToHandOver returns the least target of one type that a weighted fleet is left with. A plan holds a type
// back for a while if the other's heavy instances overshoot, but after a handover no later plan would make up for it.
// So only what goes beyond the overshoot and the surge that the bounds allow is taken off.
func (p *Result) leastToHandOver(f Fleet, t Type) float64 {
	heaviest := p.Heaviest()
	elsewhere := slices.ContainsFunc(p.Fleets, func(other Fleet) bool { return other.ID != f.ID && other.Highest[OnDemand]+other.Highest[Spot] > 0 }) ||
		p.Sum(func(u *Unit, _ Fate) bool { return u.Type != Fallback && u.Fleet != f.ID }).Total() > 0
	if f.Role != Main || t == Fallback || heaviest <= 1 || p.Surge == 0 || p.Frozen || elsewhere {
		return 0
	}
	other := OnDemand
	if t == OnDemand {
		other = Spot
	}
	has, allowed := max(p.Sum(inFleet(f.ID))[other], f.Highest[other]), p.Want[other]+heaviest-1+max(p.Surge, heaviest)
	return roundDown(max(0, p.Want[t]-max(0, has-allowed)))
}
