package view

import (
	"cmp"
	"slices"
	"strings"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
)

// Requests shows a row for each request.
func (v View) Requests(requests []*spotdv1.SpotRequest) []screen.Text {
	table := screen.Table{{"NAME", "KIND", "REGION", "PHASE", "READY", "COST/H", "AGE"}}
	withSource := slices.ContainsFunc(requests, func(r *spotdv1.SpotRequest) bool { return Target(r) != "" })
	if withSource {
		table[0] = append(table[0], "TARGET-FROM")
	}
	for _, r := range requests {
		s := r.GetStatus()
		row := []screen.Text{
			screen.Plain(r.GetName()), Enum(r.GetSpec().GetKind()), cell(r.GetSpec().GetRegion()), v.Phase(r),
			Fraction(s), Charge(HourlyCost(s), ""), cmp.Or(v.age(r.GetCreateTime()), "-"),
		}
		if withSource {
			row = append(row, source(s.GetTargetSource()))
		}
		table.Add(append(row, screen.Join("; ", Job(r), Stopped(r), cmp.Or(Note(r), when(Job(r) == "", screen.Plain(s.GetTargetReason())))))...)
	}
	return v.Headed(headLast(table, "NOTE"))
}

// headLast names the last column, unless it is empty throughout.
func headLast(table screen.Table, heading screen.Text) screen.Table {
	if slices.ContainsFunc(table[1:], func(row []screen.Text) bool { return row[len(row)-1] != "" }) {
		table[0] = append(table[0], heading)
	}
	return table
}

// Columns chooses how much [View.Instances] shows.
type Columns struct {
	// Request adds the request's name.
	Request bool
	// Narrow leaves out the private address.
	Narrow bool
	// Wide adds the public address, subnet, image, group and volumes.
	Wide bool
}

// Instances shows a row for each instance.
func (v View) Instances(instances []*spotdv1.Instance, columns Columns) []screen.Text {
	type instance = *spotdv1.Instance
	fact := func(get func(instance) string) func(instance) screen.Text {
		return func(i instance) screen.Text { return cell(get(i)) }
	}
	table := make(screen.Table, 1+len(instances))
	for _, column := range []struct {
		shown   bool
		heading screen.Text
		value   func(instance) screen.Text
	}{
		{columns.Request, "REQUEST", fact(instance.GetRequest)},
		{true, "ID", fact(instance.GetId)},
		{true, "STATE", v.state},
		{true, "TYPE", fact(instance.GetType)},
		{true, "ZONE", fact(instance.GetZone)},
		{!columns.Narrow, "PRIVATE-IP", fact(instance.GetPrivateIp)},
		{columns.Wide, "PUBLIC-IP", fact(instance.GetPublicIp)},
		{columns.Wide, "SUBNET", fact(instance.GetSubnet)},
		{columns.Wide, "IMAGE", fact(instance.GetImage)},
		{columns.Wide, "GROUP", fact(instance.GetGroup)},
		{columns.Wide, "VOLUMES", fact(func(i instance) string { return strings.Join(i.GetVolumes(), ",") })},
		{true, "REV", func(i instance) screen.Text { return screen.Format("%d", i.GetRevision()) }},
		{true, "AGE", func(i instance) screen.Text { return cmp.Or(v.age(i.GetLaunchTime()), "-") }},
		{slices.ContainsFunc(instances, hasEnded), "ENDED", v.endTime},
		{slices.ContainsFunc(instances, func(i instance) bool { return v.instanceNote(i) != "" }), "NOTE", v.instanceNote},
	} {
		if column.shown {
			table[0] = append(table[0], column.heading)
			for row, i := range instances {
				table[row+1] = append(table[row+1], column.value(i))
			}
		}
	}
	return v.Headed(table)
}

func hasEnded(i *spotdv1.Instance) bool { return i.GetEndTime() != nil }

// endTime is one word, so that it keeps the columns that awk sees, and --since takes it.
func (v View) endTime(i *spotdv1.Instance) screen.Text {
	return cmp.Or(when(hasEnded(i), screen.Plain(i.GetEndTime().AsTime().In(v.Now.Location()).Format("2006-01-02T15:04:05"))), "-")
}

func (v View) state(i *spotdv1.Instance) screen.Text {
	if hasEnded(i) {
		return v.Paint(screen.Faint, cell(i.GetState()))
	}
	if i.GetReady() && i.GetDrainCause() == spotdv1.DrainCause_DRAIN_CAUSE_UNSPECIFIED {
		return v.Paint(screen.Green, cell(i.GetState()))
	}
	return v.Paint(screen.Yellow, cell(i.GetState()))
}

func (v View) instanceNote(i *spotdv1.Instance) screen.Text {
	if hasEnded(i) {
		return screen.Join(", ", when(i.GetOnDemand(), "on-demand"), screen.Plain(i.GetEndReason()))
	}
	leaving := around("leaving: ", screen.Join(" ", Enum(i.GetDrainCause()), around("(", Enum(i.GetRetireReason()), ")")), "")
	if i.GetDrainCause() == spotdv1.DrainCause_DRAIN_CAUSE_STOP {
		leaving = when(i.GetState() == "running", "to be stopped")
	}
	awaited := around("awaits the ", Enum(i.GetAwaiting()), " hook")
	return screen.Join(", ",
		when(i.GetState() == "running" && !i.GetReady() && leaving+awaited == "", "not ready"),
		v.protection(i), when(i.GetRetireRequested() && leaving == "", "to be retired"),
		leaving, awaited, around("drain ", Enum(i.GetDrainResult()), ""), when(i.GetOnDemand(), "on-demand"),
		when(i.GetState() != "running" && i.GetState() != "pending", screen.Plain(i.GetStateReason())))
}

// protection writes "protected for 89m more". It is empty if the instance is not protected.
func (v View) protection(i *spotdv1.Instance) screen.Text {
	left := i.GetProtectionEndTime().AsTime().Sub(v.Now)
	return when(left > 0 && i.GetState() != "shutting-down", "protected for "+Span(left)+" more")
}

// Protected has a line for each instance that is protected.
func (v View) Protected(instances []*spotdv1.Instance) (lines []screen.Text) {
	for _, i := range instances {
		if protection := v.protection(i); protection != "" {
			lines = append(lines, screen.Format("%s is %s", i.GetId(), protection))
		}
	}
	return lines
}

// Revisions shows a row for each revision, and its changes below it.
func (v View) Revisions(revisions []*spotdv1.Revision) []screen.Text {
	table := screen.Table{{"REVISION", "AGE", "BY", "INSTANCES", "IMAGES"}}
	for _, r := range revisions {
		table.Add(screen.Format("%d", r.GetNumber()), cmp.Or(v.age(r.GetCreateTime()), "-"), cell(r.GetActor()), screen.Format("%d", r.GetInstances()),
			cmp.Or(list(r.GetImages()), "-"), screen.Join(", ", when(r.GetCurrent(), v.Paint(screen.Green, "current")), when(r.GetFailure() != "", v.Paint(screen.Red, "rolled back"))))
	}
	rows := v.Headed(headLast(table, "NOTE"))
	lines := []screen.Text{rows[0]}
	for i, r := range revisions {
		lines = append(lines, rows[i+1])
		if r.GetNumber() > 1 {
			lines = append(lines, v.changes(&spotdv1.Plan{Action: spotdv1.Action_ACTION_UPDATE, Changes: r.GetChanges()})...)
		}
		if r.GetFailure() != "" {
			lines = append(lines, screen.Format("    failed: %s", r.GetFailure()))
		}
	}
	return lines
}

// Strays shows a row for each EC2 object that no request owns.
func (v View) Strays(strays []*spotdv1.Stray) []screen.Text {
	table := screen.Table{{"ID", "REGION", "STATE", "REQUEST", "TAGGED BY"}}
	for _, s := range strays {
		table.Add(screen.Plain(s.GetId()), cell(s.GetRegion()), cell(s.GetState()), cell(s.GetRequest()),
			cmp.Or(when(s.GetForeign(), "another spotd, or a lost state"), "this spotd"),
			when(IsVolume(s), screen.Format("outlived its instance; to delete it and its data: aws ec2 delete-volume --region %s --volume-id %s", s.GetRegion(), s.GetId())))
	}
	return v.Headed(headLast(table, "NOTE"))
}

// IsVolume reports whether a stray is a volume that has outlived its instance.
func IsVolume(s *spotdv1.Stray) bool { return strings.HasPrefix(s.GetId(), "vol-") }

// KeptVolumes names the volumes that outlive a request: those of the instances
// that end with it, and those among the strays that its earlier instances left. It leaves out the persistent ones.
func KeptVolumes(r *spotdv1.SpotRequest, ending []*spotdv1.Instance, strays []*spotdv1.Stray) []screen.Text {
	var lines []screen.Text
	named := map[string]bool{}
	for _, p := range r.GetStatus().GetVolumes() {
		named[p.GetId()] = true
	}
	for _, i := range ending {
		for _, id := range i.GetKeptVolumes() {
			if !named[id] {
				lines, named[id] = append(lines, screen.Format("%s will outlive %s", id, i.GetId())), true
			}
		}
	}
	for _, s := range strays {
		if IsVolume(s) && s.GetRequest() == r.GetName() && !s.GetForeign() && !named[s.GetId()] {
			lines = append(lines, screen.Format("%s was left by an earlier instance", s.GetId()))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return append(lines, `EC2 charges for a volume until it is deleted; "spotcli strays" says how, once its instance has ended.`)
}

// Server describes the daemon and the caller.
func (v View) Server(info *spotdv1.ServerInfo, addr string) screen.Table {
	table := screen.Table{
		{"spotd", screen.Format("%s at %s", info.GetVersion(), addr)},
		{"account", screen.Format("%s, default region %s", info.GetAccount(), info.GetRegion()) + around(" (sandbox at ", screen.Plain(info.GetSandboxUrl()), ")")},
		{"store", screen.Plain(info.GetStoreId())},
		{"you", screen.Format("%s (%s)", info.GetCaller(), grantsOf(info))},
	}
	if info.GetLeader() != "" {
		table.Add("leader", screen.Plain(info.GetLeader()))
	}
	return table
}

// grantsOf lists the caller's role for every request, if it has one, and then its other grants.
func grantsOf(info *spotdv1.ServerInfo) string {
	var grants []string
	if info.GetRole() != "none" {
		grants = append(grants, info.GetRole())
	}
	for _, g := range info.GetScopedGrants() {
		grants = append(grants, strings.TrimSuffix(g.GetRole()+" of "+g.GetLabelSelector(), " of "))
	}
	return strings.Join(grants, "; ")
}

// Log shows events one at a time, in columns that widen as need be.
type Log struct {
	View
	// Layout is how times are written. Default: [time.DateTime].
	Layout string
	// Unnamed leaves out the request's name.
	Unnamed bool
	// Untyped leaves out the event's type, and colours its message instead.
	Untyped bool

	nameWidth int
}

// Line shows an event.
func (l *Log) Line(e *spotdv1.Event) screen.Text {
	name, message := cell(e.GetName()), screen.Plain(e.GetMessage())
	l.nameWidth = max(l.nameWidth, name.Width())
	if l.Untyped {
		message = l.Paint(eventStyles[e.GetType()], message)
	} else {
		message = l.Paint(eventStyles[e.GetType()], cmp.Or(Enum(e.GetType()), "snapshot")).Pad(len("instance-interrupted")) + "  " + message
	}
	at := e.GetTime().AsTime().In(l.Now.Location()).Format(cmp.Or(l.Layout, time.DateTime))
	return screen.Join("  ", l.Paint(screen.Faint, screen.Plain(at)), when(!l.Unnamed, name.Pad(l.nameWidth)),
		message+around(" (by ", screen.Plain(e.GetActor()), ")"))
}

var eventStyles = map[spotdv1.EventType]screen.Style{
	spotdv1.EventType_EVENT_TYPE_CREATED:                  screen.Cyan,
	spotdv1.EventType_EVENT_TYPE_UPDATED:                  screen.Cyan,
	spotdv1.EventType_EVENT_TYPE_DELETING:                 screen.Cyan,
	spotdv1.EventType_EVENT_TYPE_TARGET_CHANGED:           screen.Cyan,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_MODIFIED:        screen.Cyan,
	spotdv1.EventType_EVENT_TYPE_VOLUME:                   screen.Cyan,
	spotdv1.EventType_EVENT_TYPE_ADDRESS:                  screen.Cyan,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_READY:           screen.Green,
	spotdv1.EventType_EVENT_TYPE_ROLLOUT_FINISHED:         screen.Green,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_INTERRUPTED:     screen.Yellow,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_AT_RISK:         screen.Yellow,
	spotdv1.EventType_EVENT_TYPE_INSTANCE_DRAIN_TIMED_OUT: screen.Yellow,
	spotdv1.EventType_EVENT_TYPE_FALLBACK:                 screen.Yellow,
	spotdv1.EventType_EVENT_TYPE_DRIFT:                    screen.Yellow,
	spotdv1.EventType_EVENT_TYPE_STRAYS_FOUND:             screen.Yellow,
	spotdv1.EventType_EVENT_TYPE_ROLLED_BACK:              screen.Red,
	spotdv1.EventType_EVENT_TYPE_CALL_FAILED:              screen.Red,
}
