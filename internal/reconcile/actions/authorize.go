package actions

import (
	"errors"
	"slices"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
)

// ErrWithdrawn is the answer of [Authorize] to a call that must not be sent.
var ErrWithdrawn = errors.New("the request has changed, and no longer asks for this")

// Withdraw takes an action that is about to be sent out of a draft again, so
// that a new plan judges its instances and groups like any others.
func Withdraw(d *record.Draft, action cloud.Action) {
	for _, id := range action.IDs() {
		if m := d.Member(id); m != nil && m.Retirement == record.Terminating {
			m.Leaving().TerminationNotSent()
		} else if g := d.Group(id); g != nil {
			g.CancelNotSent()
		}
	}
}

// Authorize is the last check on a termination, a cancel, a stop or the deletion of a volume. [Take] proposes
// only what passes it, and the engine asks again, on the latest record, just
// before each attempt is sent.
func Authorize(s Step, action cloud.Action) error {
	if !allows(s, action) {
		return ErrWithdrawn
	}
	return nil
}

func allows(s Step, action cloud.Action) bool {
	switch a := action.(type) {
	case cloud.Stop:
		return !slices.ContainsFunc(a.Instances, func(id string) bool {
			m := s.Draft.Member(id)
			return m == nil || !mayStop(s, m)
		})
	case cloud.DeleteVolume:
		return mayDelete(s.Draft, a.Volume)
	}
	asked := map[string]bool{}
	for _, id := range action.IDs() {
		m, g := s.Draft.Member(id), s.Draft.Group(id)
		if m != nil && !m.Gone() || g != nil && !g.SeenEnded() { // the rest are past harm
			asked[id] = true
		}
	}
	for _, m := range mayTerminate(s, func(id string) bool { return asked[id] }) {
		delete(asked, m.ID())
	}
	for _, g := range mayCancel(s) {
		delete(asked, g.ID())
	}
	return len(asked) == 0
}

// mayTerminate returns those of some instances that may be terminated now. Each
// is unwanted and unprotected, has drained, has handed over its address, and has consent if its disks were meant to last.
// Without them, ready capacity is at the plan's floor, and their groups launch
// nothing unwanted in their place.
func mayTerminate(s Step, among func(id string) bool) (members []*record.Member) {
	d := s.Draft
	if d.Halted() || keepsInstances(d) {
		return nil
	}
	var staying float64
	for i := range s.Plan.Units {
		if s.Plan.Fates[i] != capacity.Leave {
			staying += s.Plan.Units[i].Dependable()
		}
	}
	byGroup, heirs := map[*record.Group][]*capacity.Unit{}, lackingAddress(s)
	for i := range s.Plan.Units {
		u := &s.Plan.Units[i]
		if s.Plan.Fates[i] != capacity.Leave || u.Stage == capacity.Ending || !among(u.ID) {
			continue
		}
		m := d.Member(u.ID)
		if m != nil && !m.Protected() && !m.NeedsConsent() && m.MayEnd() && !owesAddress(s, m, heirs) && (!u.MayServe() || capacity.Covers(staying, s.Plan.Floor)) {
			byGroup[m.Group] = append(byGroup[m.Group], u)
		}
	}
	for _, g := range d.Groups {
		units := byGroup[g]
		if len(units) > 0 && !g.SeenEnded() {
			units = driverOf(g.Shape).safeToEnd(s, g, units)
		}
		for _, u := range units {
			members = append(members, d.Member(u.ID))
		}
	}
	return members
}

// mayCancel returns the groups that may be cancelled now: those that have
// nothing left to do. A cancel ends stopped instances, and running ones when
// they are next interrupted, so it too needs consent for every lasting disk.
func mayCancel(s Step) (groups []*record.Group) {
	d := s.Draft
	if d.Halted() || isRelease(d) {
		return nil
	}
	// The request of an outgoing instance would launch again. It stands until one has been made in its place.
	replaced := !s.Plan.Launches(capacity.Spot) && !s.Goal.Frozen
	needed := s.GroupsInUse(func(i int) bool {
		u := &s.Plan.Units[i]
		return s.Plan.Fates[i] != capacity.Leave && (u.Health != capacity.Outgoing || u.Fleet != "" || !replaced)
	})
	for _, m := range d.Members {
		needed[m.Group] = needed[m.Group] || !m.Gone() && m.NeedsConsent()
	}
	return lists.Filter(d.Groups, func(g *record.Group) bool {
		// Until EC2 lists a group, it may answer a cancel with NotFound and go on launching.
		tooNew := g.Phase == record.GroupCreated && !d.Passed(g.CreateTime, record.MaxStaleness)
		cancelled := g.Phase == record.GroupCancelling || g.Phase == record.GroupCancelled || g.SeenEnded()
		return !needed[g] && !tooNew && !cancelled && s.Plan.Targets[g.ID()].Total() == 0
	})
}
