package top

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
)

func (m *model) View() tea.View {
	v := view.View{Palette: m.palette, Now: m.now()}
	lines := append([]screen.Text{m.title(v)}, m.list(v)...)
	if r := m.selected(); r != nil {
		lines = append(lines, m.detail(v, r, m.height-len(lines)-1)...)
	}
	lines = append(fit(lines, m.height-1), m.footer(v))
	clipped := make([]string, len(lines))
	for i, line := range lines {
		clipped[i] = string(line.Clip(m.width))
	}
	frame := tea.NewView(strings.Join(clipped, "\n"))
	frame.AltScreen = true
	return frame
}

// fit cuts or pads lines to a height.
func fit(lines []screen.Text, height int) []screen.Text {
	fitted := make([]screen.Text, max(height, 0))
	copy(fitted, lines)
	return fitted
}

// narrow reports whether the screen has room for only the main columns.
func (m *model) narrow() bool { return m.width < 110 }

// listHeight is how many requests are on screen.
func (m *model) listHeight() int {
	if m.pane != paneBoth {
		return 1
	}
	return max(1, min(len(m.rows), (m.height-3)*2/5))
}

func (m *model) title(v view.View) screen.Text {
	cost := &spotdv1.Charge{}
	var instances, troubled int
	for name, r := range m.mirror.Requests {
		cost = view.Plus(cost, view.HourlyCost(r.GetStatus()))
		instances += len(m.mirror.Instances[name])
		if view.PhaseStyle(r.GetStatus().GetPhase()) == screen.Red {
			troubled++
		}
	}
	where := screen.Plain(m.info.GetAccount())
	if m.info.GetSandboxUrl() != "" {
		where = "sandbox"
	}
	totals := screen.Join(", ", view.Count(len(m.mirror.Requests), "request"), view.Count(instances, "instance"), view.Charge(cost, "/h"))
	if troubled > 0 {
		totals += ", " + v.Paint(screen.Red, screen.Format("%d in trouble", troubled))
	}
	return v.Paint(screen.Bold, "spotd "+where) + "  " + totals
}

func (m *model) list(v view.View) []screen.Text {
	switch {
	case m.mirror.Requests == nil:
		return []screen.Text{"", "Reading the requests…"}
	case len(m.mirror.Requests) == 0:
		return []screen.Text{"", "No requests yet. They appear here as they are applied."}
	case len(m.rows) == 0:
		return []screen.Text{"", screen.Format("No request's name contains %s.", m.filter)}
	}
	// Widths that do not depend on the rows in view keep still while scrolling.
	nameWidth, otherColumns := 0, 64
	if !m.narrow() {
		otherColumns += len(uptimeHeading + "  ")
	}
	for _, r := range m.rows {
		nameWidth = max(nameWidth, len(r.GetName()))
	}
	nameWidth = min(nameWidth, max(m.width-otherColumns, 8))
	table := screen.Table{{"  " + screen.Text("NAME").Pad(nameWidth), "READY", screen.Text("PHASE").Pad(len("Progressing")), "COST/H ", uptimeHeading, "ROLLOUT", "ZONES"}}
	for i, r := range m.visibleRows() {
		s, name := r.GetStatus(), shorten(r.GetName(), nameWidth)
		if m.firstRow+i == m.cursor {
			name = v.Paint(screen.Bold, "> "+name)
		} else {
			name = "  " + name
		}
		bar := v.Paint(view.PhaseStyle(s.GetPhase()), view.Bar(s.GetReadyCapacity(), float64(s.GetTargetCapacity()), 8))
		table.Add(name, bar+" "+view.Fraction(s).Pad(len("100/100")), v.Phase(r), view.Charge(view.HourlyCost(s), ""), m.uptimeCell(r), rolloutCell(s), screen.Join("  ", view.Zones(r), view.Draining(s), view.Stopped(r)))
	}
	if m.narrow() {
		column := slices.Index(table[0], uptimeHeading)
		for i, row := range table {
			table[i] = slices.Delete(row, column, column+1)
		}
	}
	return v.Headed(table)
}

const uptimeHeading = "AVAIL/24H"

func (m *model) uptimeCell(r *spotdv1.SpotRequest) screen.Text {
	if uptime, _ := m.uptimes.of(r); uptime != nil {
		return view.Percent(uptime.GetDay())
	}
	return "-"
}

// shorten keeps both ends of a name, since long ones tend to differ at the end.
func shorten(name string, width int) screen.Text {
	if len(name) <= width {
		return screen.Plain(name)
	}
	head := (width - 1) / 2
	return screen.Format("%s…%s", name[:head], name[len(name)-(width-1-head):])
}

func rolloutCell(s *spotdv1.Status) screen.Text {
	switch r := s.GetRollout(); {
	case r == nil:
		return "-"
	case r.GetCanary():
		return "canary"
	default:
		return screen.Format("%d%%", int(100*r.GetUpdatedCapacity()/max(r.GetUpdatedCapacity(), float64(s.GetTargetCapacity()), 1)))
	}
}

func (m *model) detail(v view.View, r *spotdv1.SpotRequest, height int) []screen.Text {
	lines := []screen.Text{m.rule(v, screen.Format("%s: %s in %s, revision %d", r.GetName(), view.Enum(r.GetSpec().GetKind()), r.GetSpec().GetRegion(), r.GetStatus().GetRevision()))}
	if note := view.Note(r); note != "" {
		lines = append(lines, v.Paint(screen.Yellow, note))
	}
	for _, fact := range [][2]screen.Text{{"job", view.Job(r)}, {"target", view.Target(r)}, {"volumes", view.VolumeSummary(r)}} {
		if name, value := fact[0], fact[1]; value != "" {
			lines = append(lines, v.Paint(screen.Bold, name)+" "+value)
		}
	}
	// The line is there before its figures are, so that what follows keeps still.
	achieved := screen.Text("…")
	if uptime, ok := m.uptimes.of(r); ok {
		achieved = cmp.Or(v.Availability(r.GetSpec(), uptime), "-")
	}
	lines = append(lines, v.Paint(screen.Bold, "availability")+" "+achieved)
	if m.pane == paneBoth {
		lines = append(lines, v.Hedges(r).Lines()...)
	}
	room := height - len(lines)
	switch m.pane {
	case paneBoth:
		lines = append(lines, m.instances(v, r, room/2)...)
	case paneInstances:
		return append(lines, m.instances(v, r, room)...)
	}
	lines = append(lines, m.rule(v, "events"))
	events, log := m.events[r.GetName()], view.Log{View: v, Layout: time.TimeOnly, Unnamed: true, Untyped: m.narrow()}
	for _, e := range events[max(0, len(events)-max(0, height-len(lines))):] {
		lines = append(lines, log.Line(e))
	}
	return lines
}

// instances puts those that are not ready first, since few may fit.
func (m *model) instances(v view.View, r *spotdv1.SpotRequest, height int) []screen.Text {
	settled := func(i *spotdv1.Instance) int {
		if i.GetReady() && i.GetDrainCause() == spotdv1.DrainCause_DRAIN_CAUSE_UNSPECIFIED {
			return 1
		}
		return 0
	}
	all := slices.SortedFunc(maps.Values(m.mirror.Instances[r.GetName()]), func(a, b *spotdv1.Instance) int {
		return cmp.Or(settled(a)-settled(b), strings.Compare(a.GetId(), b.GetId()))
	})
	switch {
	case len(all) == 0:
		return []screen.Text{"No instances."}
	case len(all) < height:
		return v.Instances(all, view.Columns{Narrow: m.narrow()})
	}
	count := max(height-2, 0)
	first := min(m.firstInstance, len(all)-count)
	return append(v.Instances(all[first:first+count], view.Columns{Narrow: m.narrow()}),
		v.Paint(screen.Faint, screen.Format("%d to %d of %d instances", first+1, first+count, len(all))))
}

func (m *model) rule(v view.View, label screen.Text) screen.Text {
	return v.Paint(screen.Faint, "── ") + label + v.Paint(screen.Faint, screen.Plain(" "+strings.Repeat("─", max(0, m.width-label.Width()-4))))
}

func (m *model) footer(v view.View) screen.Text {
	switch {
	case m.typing:
		return screen.Format("/%s█", m.filter)
	case m.outage != nil:
		return v.Paint(screen.Red, screen.Format("Out of date; reconnecting: %s", m.outage))
	}
	keys := screen.Format("%d/%d  ↑↓ move  tab %s  / filter  s %s  q quit", min(m.cursor+1, len(m.rows)), len(m.rows),
		[paneCount]string{"instances", "events", "overview"}[m.pane], map[bool]string{false: "trouble first", true: "by name"}[m.troubleFirst])
	if m.filter != "" {
		keys = screen.Format("/%s (esc)  ", m.filter) + keys
	}
	return v.Paint(screen.Faint, keys)
}
