package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/statepb"
)

// Grace is how long something that usually passes by itself is given to do so
// before users are told that it stands in the way.
const Grace = 30 * time.Second

// isWorthTelling reports whether there is a failure that is permanent, or has lasted longer than Grace.
func isWorthTelling(d *record.Draft, f *statepb.Failure) bool {
	return f != nil && (!record.IsTransient(f) || d.Passed(f.Since, Grace))
}

// obstacles returns what EC2 has said against the calls and groups that the goal
// still needs: what holds the request up, and asides about single pools.
func obstacles(v View, settled bool) (holding, asides []*spotdv1.Condition) {
	d := v.Draft
	main, minor := failuresOf(v, settled)
	told := map[statepb.ErrorClass]bool{}
	for _, f := range main {
		// Trouble in some pools holds nothing up while the others may be about to launch.
		if f.OnlyIn == nil || d.Passed(f.Since, Grace) {
			holding, told[f.Class] = append(holding, explainShortfall(v, f)), true
		}
	}
	for _, f := range slices.Concat(main, minor) {
		if !told[f.Class] {
			c := explainShortfall(v, f)
			asides, c.WaitingHelps, told[f.Class] = append(asides, c), true, true
		}
	}
	return append(slowModifies(d), holding...), asides
}

// failuresOf returns the failures that speak for a call or a group, and those of single pools beside them.
func failuresOf(v View, settled bool) (main, minor []*statepb.Failure) {
	d := v.Draft
	main = lists.Filter(append(d.FailedCalls(), d.Progress.ChecksFailure, d.Progress.AttachmentsFailure), func(f *statepb.Failure) bool {
		return isWorthTelling(d, f)
	})
	ofCooldowns := record.Verdict(d.Active.Allowed.List, d.PoolFailures())
	for _, g := range lists.Filter(d.Groups, func(g *record.Group) bool { return troubleMatters(v, g) }) {
		if !g.IsFleet() && ofCooldowns != nil && !record.IsRefusal(g.Trouble) && d.Cooling(g.Config.Overrides[0].Pool) != nil {
			main = append(main, ofCooldowns) // the request moves on as each pool's turn comes
		} else {
			main, minor = append(main, g.Trouble), append(minor, g.OtherTroubles...)
		}
	}
	if settled && v.Goal.Fallback == 0 {
		return main, nil
	}
	if ofCooldowns != nil && ofCooldowns.OnlyIn == nil && d.Passed(ofCooldowns.Since, Grace) {
		main = append(main, ofCooldowns)
	}
	return main, append(d.PoolFailures(), minor...)
}

// troubleMatters reports whether a group has trouble that stands in the goal's way.
// What a fleet said of its old settings must not end a wait for the new ones.
func troubleMatters(v View, g *record.Group) bool {
	if g.Trouble == nil || !v.Goal.Keeps(g) || v.Goal.Abandons(g, nil) || !v.Draft.Started() {
		return false
	}
	shrinks := v.Plan.Targets[g.ID()].Total() < float64(record.Total(g.Highest()))
	return !g.IsFleet() || !v.Goal.NeedsPools(g) && !g.Change.GetPools() && !shrinks
}

func slowModifies(d *record.Draft) (list []*spotdv1.Condition) {
	for _, g := range d.Groups {
		if g.Change.GetTime() != nil && !g.Change.Creation && d.Passed(g.Change.Time, Grace) {
			c := passing(spotdv1.Reason_REASON_MODIFYING,
				fmt.Sprintf("EC2 is still modifying %s, and takes no other change to it meanwhile", g.ID()),
				"none needed: spotd carries on once EC2 has finished")
			c.Code, c.Detail, c.Since = cmp.Or(g.Trouble.GetCode(), g.Public.State), g.Trouble.GetMessage(), g.Change.Time
			list = append(list, c)
		}
	}
	return list
}
