package cli

import (
	"slices"
	"sync"
	"time"

	"github.com/spotd-project/spotd/client"
	"github.com/spotd-project/spotd/internal/cli/screen"
	"github.com/spotd-project/spotd/internal/cli/view"
)

// progress shows a wait: as rows that are redrawn on a terminal, and elsewhere
// as a line for each change.
type progress struct {
	screen  *screen.Screen
	start   time.Time
	done    chan struct{}
	drawing sync.WaitGroup

	mu     sync.Mutex
	rows   []progressRow
	outage error
}

type progressRow struct {
	name, bar, state screen.Text
	done             bool
}

func startProgress(s *screen.Screen) *progress {
	p := &progress{screen: s, start: time.Now(), done: make(chan struct{})}
	if s.IsTerminal() {
		p.drawing.Go(p.draw)
	}
	return p
}

// stop leaves the terminal as it was.
func (p *progress) stop() {
	close(p.done)
	p.drawing.Wait()
}

func (p *progress) update(now client.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rows == nil {
		p.rows = make([]progressRow, len(now.Outcomes))
	}
	for _, i := range now.Changed {
		row := p.row(now.Outcomes[i])
		if !p.screen.IsTerminal() && row.state != p.rows[i].state {
			p.screen.Printf("%s: %s", row.name, row.state)
		}
		p.rows[i] = row
	}
	if !p.screen.IsTerminal() && now.Outage != nil {
		p.screen.Print(reconnecting(now.Outage))
	}
	p.outage = now.Outage
}

func reconnecting(outage error) screen.Text { return screen.Format("%s; reconnecting", outage) }

func (p *progress) row(o client.Outcome) progressRow {
	row := progressRow{name: screen.Plain(o.Name), done: o.Done}
	switch s := o.Request.GetStatus(); {
	case o.Done && o.Err != nil:
		row.state = p.screen.Paint(screen.Red, screen.Plain(o.Err.Verdict))
	case o.Done && o.Deletion:
		row.state = "gone"
	case o.Request != nil:
		part, whole := s.GetReadyCapacity(), s.GetTargetCapacity()
		if o.Finish && s.GetJob() != nil {
			part, whole = float64(s.GetJob().GetCompleted()), o.Request.GetSpec().GetCapacity()
		} else if s.GetRollout() != nil {
			part = s.GetRollout().GetUpdatedCapacity()
		}
		row.bar = p.screen.Paint(view.PhaseStyle(s.GetPhase()), view.Bar(part, float64(whole), 10))
		row.state = view.View{Palette: p.screen.Palette}.Progress(o.Request)
	}
	return row
}

func (p *progress) draw() {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	var shown []screen.Text
	for {
		select {
		case <-p.done:
			p.screen.Replace(len(shown))
			return
		case <-ticker.C:
			if frame := p.frame(p.screen.Size()); !slices.Equal(frame, shown) {
				p.screen.Replace(len(shown), frame...)
				shown = frame
			}
		}
	}
}

// frame fits the terminal, since a line that wrapped or scrolled away could not
// be drawn over. When not all rows fit, those that are done give way.
func (p *progress) frame(width, height int) []screen.Text {
	p.mu.Lock()
	defer p.mu.Unlock()
	room, done := max(height-3, 1), 0
	var table screen.Table
	for _, row := range p.rows {
		if row.done {
			done++
		}
		if len(table) < room && (!row.done || len(p.rows) <= room) {
			table.Add(row.name, row.bar, row.state)
		}
	}
	footer := "waiting for " + view.Span(time.Since(p.start))
	if len(p.rows) > 1 {
		footer += screen.Format(", %d of %d done", done, len(p.rows))
	}
	footer = p.screen.Paint(screen.Faint, footer+"; Ctrl-C ends the waiting, not the change")
	if p.outage != nil {
		footer = p.screen.Paint(screen.Yellow, reconnecting(p.outage))
	}
	lines := append(table.Lines(), footer)
	for i, line := range lines {
		lines[i] = line.Clip(width - 1)
	}
	return lines
}
