package reconcile

import (
	"slices"

	"github.com/spotd-project/spotd/internal/reconcile/actions"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// forget drops what can no longer matter, so that a record does not grow with its age.
func forget(s actions.Step) {
	d := s.Draft
	// While reads search by tag, a stale one would bring a forgotten group back.
	if !d.Recovering() && slices.ContainsFunc(d.Groups, func(g *record.Group) bool { return g.Phase == record.GroupClosed }) {
		occupied, surplus := d.Occupied(), map[string]bool{}
		for i, u := range s.Plan.Units {
			surplus[u.ID] = s.Plan.Fates[i] == capacity.Leave
		}
		for _, m := range d.Members {
			occupied[m.Group] = occupied[m.Group] || d.HasEdited(m) // it stays for one more commit, so that the ledger sees its end
		}
		d.ForgetGroups(func(g *record.Group) bool {
			return g.Phase == record.GroupClosed && !occupied[g] && g.Launches.GetAwaited() == 0 && g.GapTime == nil && (!s.Goal.Keeps(g) || surplus[g.ID()])
		})
	}

	// An intent, or an instance that EC2 has yet to list, may stem from any recent blueprint.
	p := d.Progress
	if len(p.Intents) > 0 || len(p.Blueprints) <= actions.KeptVersions {
		return
	}
	used, pools := map[int32]bool{}, d.Active.Allowed.List
	for _, g := range d.Groups {
		pools = slices.Concat(pools, record.PoolsOf(g.Config), record.PoolsOf(g.Sent()))
	}
	for _, pool := range pools {
		used[pool.Blueprint], used[pool.GetAmended()] = true, true
	}
	for _, m := range d.Members {
		used[m.Blueprint], used[m.GroupsFrom] = true, true
	}
	for _, v := range p.Versions {
		used[v.Blueprint], used[v.Amended] = true, true
	}
	if len(p.Blueprints) > len(used)+actions.KeptVersions {
		oldest := slices.IndexFunc(p.Blueprints, func(b *statepb.KnownBlueprint) bool { return !used[b.Id] })
		p.Blueprints = slices.Delete(p.Blueprints, oldest, oldest+1)
	}
}
