package main

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"iter"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/creack/pty"

	"github.com/spotd-project/spotd/internal/ec2sim"
)

// A tour times commands and calls on a site of its own.
type tour struct {
	*site
	yield func(step) bool
	// leastMemory is that of an idle spotcli. A command that ends between two looks counts as that.
	leastMemory, daemonMemory mebibytes
}

// A step is what one command or call took. A call has no memory of its own.
type step struct {
	what   string
	took   time.Duration
	memory mebibytes
}

// A route is the steps of a tour, on inputs of a size.
type route func(t *tour, size int)

// daemonStep names the last step of every tour, which takes no time.
const daemonStep = "the daemon"

func (r route) steps(b *bench, size int) iter.Seq[step] {
	return func(yield func(step) bool) {
		t := &tour{site: startSite(b, ec2sim.Instant), yield: yield}
		t.leastMemory = t.measure(t.command("watch --timeout 100ms"), nil).memory
		r(t, size)
		t.stopDaemon()
		yield(step{what: daemonStep, memory: t.daemonMemory})
	}
}

// alone makes a row that reports each step.
func (r route) alone(size int) func(*bench) {
	return func(b *bench) {
		for s := range r.steps(b, size) {
			if s.what == daemonStep {
				note("memory of "+s.what, s.memory)
			} else {
				note(s.what, s.took)
			}
		}
	}
}

// besideATenth makes a row that holds each step to twelve times what it takes at a tenth of the size.
// The two tours take turns, so that both meet the same machine. Of the commands' memory
// it reports the steepest growth, and any other that misses.
func (r route) besideATenth(size int) func(*bench) {
	const peer, times = "a tenth", 12
	return func(b *bench) {
		next, stop := iter.Pull(r.steps(b, size/10))
		defer stop()
		var commands [][2]step
		for whole := range r.steps(b, size) {
			tenth, _ := next()
			if whole.what == daemonStep {
				wantWithin("memory of "+whole.what, whole.memory, peer, tenth.memory, times)
				continue
			}
			if wantWithin(whole.what, whole.took, peer, tenth.took, times); whole.memory > 0 {
				commands = append(commands, [2]step{whole, tenth})
			}
		}
		growth := func(pair [2]step) mebibytes { return pair[0].memory / pair[1].memory }
		slices.SortFunc(commands, func(a, b [2]step) int { return cmp.Compare(growth(b), growth(a)) })
		for i, pair := range commands {
			if i == 0 || growth(pair) > times {
				wantWithin("memory of "+pair[0].what, pair[0].memory, peer, pair[1].memory, times)
			}
		}
	}
}

func (t *tour) stopDaemon() {
	t.daemonMemory = max(t.daemonMemory, peakMemory(t.daemon.PID()))
	t.daemon.Stop()
}

func (t *tour) command(args string) *exec.Cmd {
	return t.daemon.Command("spotcli", strings.Fields(args)...)
}

// measure runs a command to its end, or else interrupts it once done has returned.
// It looks at the memory all along, since Linux's own account of a child starts at its parent's peak.
func (t *tour) measure(cmd *exec.Cmd, done func()) step {
	start := time.Now()
	wait := t.start(cmd)
	s := step{memory: t.leastMemory}
	running, stop := context.WithCancel(t.Context())
	var looker sync.WaitGroup
	looker.Go(func() {
		for looks := time.Tick(5 * time.Millisecond); ; {
			select {
			case <-looks:
				s.memory = max(s.memory, peakMemory(cmd.Process.Pid))
			case <-running.Done():
				return
			}
		}
	})
	if done == nil {
		wait()
		s.took = time.Since(start)
	} else {
		done()
		s.took = time.Since(start)
		t.must(cmd.Process.Signal(os.Interrupt))
		wait()
	}
	stop()
	looker.Wait()
	return s
}

// record yields the median of some runs, once the daemon has done what they left it to do.
func (t *tour) record(what string, runs ...step) {
	t.until("the daemon to idle", 0, func() bool {
		if !t.daemon.Running() {
			return true
		}
		before := t.cpuTime()
		time.Sleep(30 * time.Millisecond)
		return t.cpuTime() == before
	})
	t.sim.TakeCalls() // or they would fill this process, whose collector shares the cores
	t.yield(step{what, medianOf(runs, func(s step) time.Duration { return s.took }), medianOf(runs, func(s step) mebibytes { return s.memory })})
}

// timeAs times spotcli under a name, for arguments that are long or say too little.
func (t *tour) timeAs(what, args string) { t.record(what, t.measure(t.command(args), nil)) }

// timeOnce times spotcli with each of some lines of arguments.
func (t *tour) timeOnce(lines ...string) {
	for _, args := range lines {
		t.timeAs(args, args)
	}
}

// timeRepeated is timeOnce for commands that can be repeated.
func (t *tour) timeRepeated(lines ...string) {
	for _, args := range lines {
		t.record(args, repeat(t.runs, func() step { return t.measure(t.command(args), nil) })...)
	}
}

// untilShown times a command that never ends by itself, until a text is on its terminal.
func (t *tour) untilShown(args, text string) {
	t.record(args+", until it shows "+text, repeat(t.runs, func() step {
		screen, terminal, err := pty.Open()
		t.must(err)
		defer screen.Close()
		defer terminal.Close()
		t.must(pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 160}))
		cmd := t.command(args)
		cmd.Stdin, cmd.Stdout, cmd.Env = terminal, terminal, append(cmd.Env, "TERM=xterm")
		return t.measure(cmd, func() {
			defer time.AfterFunc(patience, func() { t.Fatalf("spotcli %s never showed %s", args, text) }).Stop()
			for shown, piece := []byte{}, make([]byte, 64<<10); !bytes.Contains(shown, []byte(text)); {
				n, err := screen.Read(piece)
				t.must(err)
				shown = append(shown[max(0, len(shown)-len(text)):], piece[:n]...)
			}
			go io.Copy(io.Discard, screen) //nolint:errcheck // It ends when the screen is closed.
		})
	})...)
}

// call times calls through the Go client.
func (t *tour) call(what string, do func()) {
	t.record(what, repeat(t.runs, func() step { return step{took: timed(do)} })...)
}
