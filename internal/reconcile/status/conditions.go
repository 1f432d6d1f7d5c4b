package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/reconcile/capacity"
	"github.com/spotd-project/spotd/internal/reconcile/goal"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// conditions lists what is wrong or worth knowing: first what blocks, and within
// that first what waiting will not mend.
func conditions(v View, s *spotdv1.Status, settled bool) (list []*spotdv1.Condition) {
	add := func(blocking bool, conditions ...*spotdv1.Condition) {
		for _, c := range conditions {
			if c != nil && !slices.ContainsFunc(list, func(o *spotdv1.Condition) bool { return o.Reason == c.Reason && o.Message == c.Message }) {
				c = proto.CloneOf(c)
				c.Blocking, list = blocking, append(list, c)
			}
		}
	}
	d := v.Draft
	add(true, paused(d), secondDaemon(d), unreachable(d))
	first := len(list) // these explain why nothing else is known to move
	add(true, lacksConsent(v), rollbackWithheld(d))
	if !d.Deleting() {
		add(true, d.Active.RolledBack, cancelled(d, v.Goal))
		finishing := d.Active.Job() && d.Expired() && !isJobOver(v)
		add((!settled || d.Expired()) && !finishing, validity(d, s))
		add(!settled || d.Active.OneTime() && s.ReadyCapacity == 0, bootFailure(d))
		add(true, oneTimeOutcome(d))
		add(d.Active.Job() && isJobOver(v), jobOutcome(d)...)
		holding, asides := volumeTroubles(d)
		add(true, holding...)
		add(false, asides...)
		troubles, lacking := addressTroubles(d)
		add(lacking, troubles...)
		add(!settled, goal.LateMembers(d, (*record.Member).Current))
		add(!capacity.Covers(s.ReadyCapacity, v.Plan.Target()) && !hasLaunchedAll(d), stoppedByUser(v))
	}
	inTheWay, ofSomePools := obstacles(v, settled)
	add(!settled, inTheWay...)
	add(false, ofSomePools...)
	add(false, costCap(d, v.Goal.Budget))
	add(false, noSamples(d)...)
	add(false, protected(v), draining(v), awaitsSignal(d), fallback(d, s), noOnDemand(d), diskRisks(d), blankReplacement(d), diskLoss(d), outdatedWhileStopped(v))
	add(false, Drift(d, v.Goal)...)
	if f := d.Progress.VolumeTagsFailure; isWorthTelling(d, f) && !d.Deleting() {
		add(false, UnreadVolumeTags(d, f))
	}
	add(false, overshoot(v))

	rank := func(c *spotdv1.Condition) int {
		switch {
		case !c.Blocking:
			return 2
		case c.WaitingHelps:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(list[first:], func(a, b *spotdv1.Condition) int { return cmp.Compare(rank(a), rank(b)) })
	return list
}

// lasting returns a condition that waiting will not mend.
func lasting(reason spotdv1.Reason, message, fix string) *spotdv1.Condition {
	return &spotdv1.Condition{Reason: reason, Message: message, Fix: fix}
}

// passing returns a condition that waiting may mend.
func passing(reason spotdv1.Reason, message, fix string) *spotdv1.Condition {
	return &spotdv1.Condition{Reason: reason, Message: message, Fix: fix, WaitingHelps: true}
}

// byEditing words a fix that takes a change of the spec, which a one-time request does not allow.
func byEditing(d *record.Draft, fix string) string {
	if d.Active.OneTime() {
		return "delete the request and create it again, since a one-time request cannot be changed; this time, " + fix
	}
	return fix
}

// byReplacing is byEditing for a change that also replaces instances.
func byReplacing(d *record.Draft, fix string) string {
	if d.Active.KeepsDisks() && slices.ContainsFunc(d.Members, func(m *record.Member) bool { return !m.Gone() }) {
		return fix + " (that replaces its instances, so it needs --discard-disks)"
	}
	return byEditing(d, fix)
}

func paused(d *record.Draft) *spotdv1.Condition {
	if !d.Request.Paused {
		return nil
	}
	message := "the request is paused, so spotd changes nothing in EC2"
	if d.Deleting() {
		message = "the request was paused while it was being deleted, so the delete waits"
	}
	return lasting(spotdv1.Reason_REASON_PAUSED, message, fmt.Sprintf("run \"spotcli resume %s\"", d.Name()))
}

func secondDaemon(d *record.Draft) *spotdv1.Condition {
	if !d.HasSecondDaemon() {
		return nil
	}
	return &spotdv1.Condition{
		Reason:  spotdv1.Reason_REASON_SECOND_DAEMON,
		Message: "another spotd, running from a copy of this one's state, also changes this request in EC2, so this one has stopped writing",
		Fix:     fmt.Sprintf("stop one of the two daemons for good, and run \"spotcli resume %s\" on the other", d.Name()),
		Since:   d.Progress.Claim.ConflictTime,
	}
}

func validity(d *record.Draft, s *spotdv1.Status) *spotdv1.Condition {
	switch spec := d.Active.Spec; {
	case d.Expired():
		message := "valid_until has passed, so EC2 launches nothing more"
		if live := lists.Filter(d.Members, (*record.Member).Live); len(live) > 0 {
			message += fmt.Sprintf("; %s still running, at %s", plural(len(live), "instance"), anHour(s.HourlyCost))
		}
		fix := "delete the request, which ends its instances"
		if !d.Active.OneTime() {
			fix = byReplacing(d, fix+", or move or remove valid_until")
		}
		if d.Active.Job() {
			fix = "the instances that run may finish; to run the rest of the work, move or remove valid_until"
		}
		return &spotdv1.Condition{Reason: spotdv1.Reason_REASON_EXPIRED, Message: message, Fix: fix, Since: spec.ValidUntil}
	case !d.Started():
		return passing(spotdv1.Reason_REASON_NOT_YET_VALID,
			"EC2 launches nothing before valid_from, "+spec.ValidFrom.AsTime().Format("2006-01-02T15:04:05Z"),
			"wait, or "+byEditing(d, "remove valid_from"))
	}
	return nil
}

func cancelled(d *record.Draft, goal goal.Goal) *spotdv1.Condition {
	lost := lists.Filter(d.Groups, func(g *record.Group) bool { return g.EndReason == record.EndedByOthers && goal.Keeps(g) })
	if len(lost) == 0 || d.Expired() {
		return nil
	}
	return &spotdv1.Condition{
		Reason:   spotdv1.Reason_REASON_CANCELLED,
		Code:     cmp.Or(lost[0].Public.StatusCode, lost[0].Public.State),
		Message:  "someone cancelled " + record.Several(lost[0].ID(), len(lost)) + " outside spotd",
		Fix:      byReplacing(d, "apply the request again to create it anew, or delete it"),
		Since:    lost[0].EndTime,
		Blocking: true,
	}
}

// lacksConsent tells of unwanted instances that stay because their disks were meant to last.
func lacksConsent(v View) *spotdv1.Condition {
	d := v.Draft
	kept := lists.Filter(d.Members, func(m *record.Member) bool {
		return !m.Gone() && m.NeedsConsent() && (m.Spent() || v.Goal.Unwanted(m) != 0)
	})
	if len(kept) == 0 || d.Desired.Deletion == statepb.Deletion_DELETION_RELEASE { // a release ends nothing
		return nil
	}
	fix := "save what you need of their disks, and apply the request again with --discard-disks=" + d.Name()
	if d.Deleting() {
		fix = fmt.Sprintf("save what you need of their disks, and run \"spotcli delete %s --discard-disks\"", d.Name())
	}
	return lasting(spotdv1.Reason_REASON_DISKS_AT_RISK,
		"spotd keeps "+record.Several(kept[0].ID(), len(kept))+", which the request no longer wants, because nobody has agreed to lose disks that were meant to last",
		fix)
}

func rollbackWithheld(d *record.Draft) *spotdv1.Condition {
	if !goal.RollbackWithheld(d) {
		return nil
	}
	return lasting(spotdv1.Reason_REASON_DISKS_AT_RISK,
		fmt.Sprintf("revision %d has failed, and is not rolled back, because nobody has agreed to lose its disks", d.Active.Revision),
		fmt.Sprintf("mend its instances, or run \"spotcli rollout undo %s --discard-disks\"", d.Name()))
}

func diskRisks(d *record.Draft) *spotdv1.Condition {
	fields := strings.ReplaceAll(strings.Join(d.Active.DiskRisks(), " and "), "spec.", "")
	if fields == "" || d.Deleting() {
		return nil
	}
	return lasting(spotdv1.Reason_REASON_DISKS_AT_RISK,
		"with "+fields+", EC2 itself may end an instance whose disks were meant to last",
		byReplacing(d, "save what you need of the disks, and remove "+fields))
}

func bootFailure(d *record.Draft) *spotdv1.Condition {
	b := d.Progress.Breaker
	if b.GetFailure() == nil {
		return nil
	}
	c := record.Refusal(b.Failure)
	c.Fix, c.WaitingHelps = "check the image, the user data, and that EC2's Spot role may use the volumes' KMS key", b.Trips == 0 && !d.Active.OneTime()
	return c
}

// oneTimeOutcome tells of work that a one-time request may not have finished.
func oneTimeOutcome(d *record.Draft) *spotdv1.Condition {
	if !d.Active.OneTime() {
		return nil
	}
	const rerun = "delete the request and create it again to run that work again"
	outcome := d.Progress.OneTime
	if outcome.Interrupted > 0 {
		return lasting(spotdv1.Reason_REASON_INTERRUPTED,
			"EC2 reclaimed "+plural(int(outcome.Interrupted), "instance")+", and a one-time request replaces none",
			rerun)
	}
	forgotten := slices.ContainsFunc(d.Groups, func(g *record.Group) bool { return g.Public.State == record.Purged && !g.Launched })
	if hasRunItsCourse(d) && (outcome.Unknown || forgotten || slices.ContainsFunc(d.Members, func(m *record.Member) bool { return !m.Gone() })) {
		return lasting(spotdv1.Reason_REASON_OUTCOME_UNKNOWN,
			"the outcome is unknown: instances have ended, and EC2 has forgotten how, or gives a reason that spotd does not know",
			"check the work's own results; if any are missing, "+rerun)
	}
	return nil
}

func stoppedByUser(v View) *spotdv1.Condition {
	stopped := lists.Filter(v.Draft.Members, func(m *record.Member) bool {
		return m.StoppedByUser && !m.Gone() && v.Goal.Unwanted(m) == 0 && !m.Asleep && !record.SleeperOf(m).NeedsStart()
	})
	if len(stopped) == 0 {
		return nil
	}
	m := stopped[0]
	c := &spotdv1.Condition{
		Reason:  spotdv1.Reason_REASON_STOPPED_BY_USER,
		Code:    m.Group.Public.StatusCode,
		Message: "a user stopped " + record.Several(m.ID(), len(stopped)),
		Detail:  m.Instance.StateReason,
		Fix:     fmt.Sprintf("start it again with \"aws ec2 start-instances --region %s --instance-ids %s\"", v.Draft.Active.Spec.GetRegion(), m.ID()),
	}
	if record.SleeperOf(m).CanSleep() {
		c.Fix = fmt.Sprintf("run \"spotcli start %s\"", v.Draft.Name())
	}
	c.WaitingHelps = m.Group.IsFleet() // the fleet launches another
	return c
}

// draining tells of the instances that are finishing their work, or have, and are kept for now.
func draining(v View) *spotdv1.Condition {
	d := v.Draft
	c := &spotdv1.Condition{Reason: spotdv1.Reason_REASON_DRAINING, Fix: "none needed", WaitingHelps: true}
	if members := lists.Filter(d.Members, func(m *record.Member) bool {
		return m.Live() && m.Draining() && (!m.Drained() || m.Threat == record.Warned)
	}); len(members) > 0 {
		var until *timestamppb.Timestamp
		for _, m := range members {
			until = record.LastOf(until, m.Leaving().DrainEnd())
			if m.Hook == record.HookAwaited {
				c.Fix = fmt.Sprintf("wait, or confirm drains with \"spotcli hook %s --on drain -- COMMAND\"", d.Name())
			}
		}
		if c.Message = fmt.Sprintf("%d draining", len(members)); until != nil {
			c.Message += ", until " + record.Clocktime(until)
		}
		return c
	}
	kept := v.Plan.Count(func(u *capacity.Unit, fate capacity.Fate) bool {
		return u.Stage == capacity.Spent && fate == capacity.Wait && !u.MustStay
	})
	if c.Message = fmt.Sprintf("%d drained, and kept until the target is ready again", kept); kept == 0 {
		return nil
	}
	return c
}

func noSamples(d *record.Draft) []*spotdv1.Condition {
	return lists.Map(d.Progress.Scaling.GetFailures(), func(f *statepb.MetricFailure) *spotdv1.Condition {
		c := passing(spotdv1.Reason_REASON_NO_SAMPLE, fmt.Sprintf("the metric %s %s, so the target does not fall", f.Metric, f.Cause), f.Fix)
		c.Detail = f.Detail
		return c
	})
}

func awaitsSignal(d *record.Draft) *spotdv1.Condition {
	if !slices.ContainsFunc(d.Members, func(m *record.Member) bool { return m.AwaitedHook() == spotdv1.Hook_HOOK_READY }) {
		return nil
	}
	return passing(spotdv1.Reason_REASON_NOT_READY,
		"instances wait for a client to confirm that they are ready",
		goal.ReadyHookFix(d))
}

func fallback(d *record.Draft, s *spotdv1.Status) *spotdv1.Condition {
	if d.Progress.Fallback.GetCapacity() == 0 || d.Progress.Placement != nil { // under an objective, nothing is wrong, and a hedge tells of it
		return nil
	}
	fix := "none needed: it is given back when Spot returns"
	if d.Active.Job() {
		fix = "none needed: it runs until its work is over"
	}
	return &spotdv1.Condition{
		Reason:       spotdv1.Reason_REASON_FALLBACK,
		Message:      fmt.Sprintf("%s of on-demand capacity covers for Spot", number(s.FallbackCapacity)),
		Fix:          fix,
		WaitingHelps: true,
		Since:        d.Progress.Fallback.StartTime,
	}
}

// Drift returns what others have changed in EC2.
func Drift(d *record.Draft, goal goal.Goal) (list []*spotdv1.Condition) {
	if c := cancelled(d, goal); c != nil {
		list = append(list, c)
	}
	if target := d.Progress.Target; target.Source == record.FromOutside {
		declared, how := d.Active.Spec.GetCapacity(), "the fleet's target was set to %s outside spotd"
		if !d.Active.UsesFleet() {
			how = "the target is %s, since that many instances ran at the restore"
		}
		list = append(list, &spotdv1.Condition{
			Reason:  spotdv1.Reason_REASON_DRIFT,
			Message: fmt.Sprintf(how+"; the spec says %d", record.DescribeTargets(target.Value), declared),
			Fix:     fmt.Sprintf("run \"spotcli scale %s %d\" to put it back", d.Name(), declared),
			Since:   target.Time,
		})
	}
	for _, drift := range d.Progress.Drift {
		if drift.Condition != nil && !d.Deleting() {
			list = append(list, drift.Condition)
		}
	}
	return list
}

func overshoot(v View) *spotdv1.Condition {
	var running capacity.Amount
	for i, u := range v.Plan.Units {
		if v.Plan.Fates[i] == capacity.Stay && u.Health >= capacity.Superseded && u.Health != capacity.Outgoing && !u.Unsure {
			running[u.Type] += u.Weight
		}
	}
	excess := running.Less(v.Plan.Want)
	over := slices.Max(excess[:])
	if over <= 0 || v.Goal.Job != nil || v.Draft.Halted() && spec.CanSleep(v.Draft.Active.Spec) || !capacity.Covers(over, v.Plan.Heaviest()) || v.Goal.Replacing() || len(awaitedInstances(v)) > 0 {
		return nil
	}
	named := v.Draft.Active.Spec.GetCapacity()
	if v.Draft.Progress.Target.Source == record.FromOutside {
		named = record.Total(v.Goal.Target)
	}
	scale := fmt.Sprintf("spotcli scale %s %d", v.Draft.Name(), named)
	why, fix := "no change of yours asks spotd to end it", "none needed after a rebalance; else run \""+scale+"\""
	if spec.KeepsSuperseded(v.Draft.Active.Spec) {
		why = "with rebalance_strategy launch, an instance that EC2 has replaced runs on"
		fix = "terminate the replaced instance in EC2; only with an events queue can spotd tell which it is"
		if slices.ContainsFunc(v.Draft.Members, (*record.Member).Lingers) {
			fix = "to end it, run \"" + scale + "\""
		}
	}
	if v.Draft.Active.KeepsDisks() {
		why, fix = "nobody has agreed to lose its disks", "to end it, run \""+scale+" --discard-disks\""
	}
	return passing(spotdv1.Reason_REASON_OVERSHOOT,
		fmt.Sprintf("%s more runs than was asked for, and %s", number(over), why),
		fix)
}
