package reconcile

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/statepb"
)

// callPatience is how long a group or an instance may live on after EC2 agreed to end it, before it is asked again.
const callPatience = time.Minute

// retire takes leaving units one step further: drain, stop the group from
// replacing them, see that take effect, and only then terminate.
func (p *pass) retire(l *layout) {
	if p.observed == nil {
		return
	}
	if p.desired.Deletion != statepb.Deletion_DELETION_RELEASE {
		p.cancelGroups(l)
	}
	if !p.keepingInstances() {
		released := map[*statepb.Group]bool{}
		for _, g := range p.progress.Groups {
			released[g] = p.letsGo(l, g)
		}
		for _, u := range l.units {
			if u.leaving && !u.doomed() && u.member != nil {
				p.retireMember(u.member, released[u.group] && !u.pinned)
			}
		}
	}
	p.terminate()
}

func (p *pass) retireMember(m *member, free bool) {
	// With nothing to drain, a pick stays open to second thoughts until the last moment.
	if !m.draining() && (free || p.hasDrainPolicy(m)) {
		p.startDrain(m, spotdv1.DrainCause_DRAIN_CAUSE_RETIRED, "is being retired")
	}
	if free && p.drained(m) {
		m.edit().Ending = true
		p.publish(m)
	}
}

// cancelGroups cancels the groups that have nothing left to do. It never
// terminates with the cancel, so that instances can be drained.
func (p *pass) cancelGroups(l *layout) {
	needed := map[*statepb.Group]bool{l.main: true, l.cover: true}
	for _, u := range l.units {
		needed[u.group] = needed[u.group] || !u.leaving
	}
	var step cancelStep
	for _, g := range p.progress.Groups {
		// Until EC2 lists a group, it may answer a cancel with NotFound and go on launching.
		known := g.Seen || p.mustShow(g.CreateTime)
		if hasEnded(g) && !g.Purged {
			continue
		}
		unheeded := g.CancelTime != nil && p.observed.Groups[g.Public.Id] != nil && p.passed(g.CancelTime, callPatience)
		if unheeded || !isCancelled(g) && known && !needed[g] && total(l.targets[g]) == 0 {
			g.Cancellation = statepb.Cancellation_CANCELLATION_DECIDED
		}
		if g.Cancellation == statepb.Cancellation_CANCELLATION_DECIDED {
			step.groups = append(step.groups, ref(g))
		}
	}
	if len(step.groups) > 0 {
		p.try(step)
	}
}

// letsGo reports whether this very read shows that a group will launch only
// what the layout wants when its leaving instances end.
func (p *pass) letsGo(l *layout, g *statepb.Group) bool {
	if hasEnded(g) {
		return !g.Purged
	}
	seen, want := p.observed.Groups[g.Public.Id], l.targets[g]
	if !isFleet(g) || isCancelled(g) || seen == nil || seen.State != cloud.GroupActive || g.Change != nil || g.Unsure != nil {
		return false
	}
	if !proto.Equal(p.reachable(g, want), g.Config.Targets) || !hasTargets(g, seen, g.Config.Targets) {
		return false
	}
	if !l.current[g] || p.goal.pools.equals(poolsOf(g.Config)) {
		return true
	}
	staying := l.sum(func(u *unit) bool { return u.group == g && u.fills && !u.leaving })
	return covers(staying.total(), float64(total(want))) // it would refill from the wrong pools
}

func (p *pass) terminate() {
	var step terminateStep
	for _, m := range p.members {
		if m.Ending && !m.over() && (m.TerminateTime == nil || p.passed(m.TerminateTime, callPatience)) {
			step.ids = append(step.ids, m.id())
		}
	}
	if len(step.ids) > 0 {
		p.try(step)
	}
}

type cancelStep struct{ groups []cloud.GroupRef }

func (cancelStep) attempt() attempt { return attempt{operation: statepb.Operation_OPERATION_CANCEL} }

func (s cancelStep) Run(ctx context.Context, ec2 EC2) Outcome {
	return outcome(s, ec2.Cancel(ctx, s.groups, cloud.Permit{}))
}

func (s cancelStep) settle(p *pass, o Outcome) {
	for _, cancelled := range s.groups {
		if g := p.groups[cancelled.ID]; p.ended(o, cancelled.ID, g.CreateTime) {
			g.Cancellation, g.CancelTime = statepb.Cancellation_CANCELLATION_ACKNOWLEDGED, p.stamp()
			p.emitGroup(spotdv1.EventType_EVENT_TYPE_GROUP_CANCELLED, g, "cancelled")
		}
	}
}

type terminateStep struct{ ids []string }

func (terminateStep) attempt() attempt {
	return attempt{operation: statepb.Operation_OPERATION_TERMINATE}
}

func (s terminateStep) Run(ctx context.Context, ec2 EC2) Outcome {
	return outcome(s, ec2.Terminate(ctx, s.ids, cloud.Permit{}))
}

func (s terminateStep) settle(p *pass, o Outcome) {
	for _, id := range s.ids {
		if m := p.member(id); p.ended(o, id, m.Since) {
			m.edit().TerminateTime = p.stamp()
		}
	}
}

// ended reports whether a call ended something, or found it gone although it is too old not to show.
func (p *pass) ended(o Outcome, id string, since *timestamppb.Timestamp) bool {
	return !o.missed(id) || o.Err.Class == cloud.NotFound && p.age(since) > maxStaleness
}
