package actions

import (
	"slices"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/record"
)

// drain starts the drains of the instances that the plan lets go, and takes
// back those that it no longer does. An instance with nothing to drain stays
// untouched until the moment that it ends.
func drain(s Step) {
	// A stale read that lacks a replacement is no reason to start a long drain all over again.
	unsure := slices.ContainsFunc(s.Draft.Members, func(m *record.Member) bool { return m.Presence == record.Missing && !s.Draft.Confirmed(m.Confirmation) })
	for i, u := range s.Input.Units {
		leaves := s.Plan.Fates[i] == capacity.Leave
		if leaves == (u.Stage != capacity.Staying) {
			continue
		}
		switch m := s.Draft.Member(u.ID); {
		case m == nil:
		case leaves && m.Retirement == record.NotRetired && m.NeedsDrain():
			retire(s, m)
		case !leaves && m.Retirement == record.Retiring && !m.Spent() && !unsure:
			m.Leaving().Reinstate()
		}
	}
}

func startsDrains(s Step) bool {
	for i, u := range s.Input.Units {
		if s.Plan.Fates[i] == capacity.Leave && u.Stage == capacity.Staying && !u.Drained {
			return true
		}
	}
	return false
}

func retire(s Step, m *record.Member) {
	reason := s.Goal.Unwanted(m)
	if reason == 0 && m.Group.Public.Fallback {
		reason = spotdv1.RetireReason_RETIRE_REASON_FALLBACK_OVER
	} else if reason == 0 {
		reason = spotdv1.RetireReason_RETIRE_REASON_SCALE_IN
	}
	m.Leaving().Retire(reason)
}

// cancelGroups never terminates with the cancel, so that instances can drain.
// They are retired first, while it is still known why.
func cancelGroups(s Step, q *queue) {
	cancelled := map[*record.Group]bool{}
	for groups := range slices.Chunk(mayCancel(s), cloud.MaxCancellations) {
		var action cloud.Cancel
		for _, g := range groups {
			action.Groups = append(action.Groups, cloud.GroupRef{ID: g.ID(), Kind: g.Public.Kind})
		}
		if q.try(action) {
			for _, g := range groups {
				cancelled[g] = true
			}
		}
	}
	for _, m := range s.Draft.Members {
		if cancelled[m.Group] && !m.Gone() && m.Retirement == record.NotRetired && !keepsInstances(s.Draft) {
			retire(s, m)
		}
	}
	for g := range cancelled {
		g.StartCancel()
	}
}

func terminate(s Step, q *queue) {
	for members := range slices.Chunk(mayTerminate(s, func(string) bool { return true }), cloud.MaxTerminations) {
		if !q.try(cloud.Terminate{Instances: idsOf(members)}) {
			return
		}
		for _, m := range members {
			if m.Retirement == record.NotRetired {
				retire(s, m)
			}
			m.Leaving().StartTermination()
		}
	}
}

func idsOf(members []*record.Member) []string {
	ids := make([]string, len(members))
	for i, m := range members {
		ids[i] = m.ID()
	}
	return ids
}
