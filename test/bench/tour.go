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
	// again is set if another run of the same step follows.
	again bool
}

func medianStep(runs []step) step {
	return step{
		what:   runs[0].what,
		took:   medianOf(runs, func(s step) time.Duration { return s.took }),
		memory: medianOf(runs, func(s step) mebibytes { return s.memory }),
	}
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

// inTurns yields the median of each step at each of some sizes. The tours take turns at every run, so that all meet the same machine.
func (r route) inTurns(b *bench, sizes ...int) iter.Seq[[]step] {
	return func(yield func([]step) bool) {
		tours := make([]func() (step, bool), len(sizes))
		for i, size := range sizes {
			next, stop := iter.Pull(r.steps(b, size))
			defer stop()
			tours[i] = next
		}
		for runs := make([][]step, len(sizes)); ; {
			var run step
			for i, next := range tours {
				run, _ = next()
				runs[i] = append(runs[i], run)
			}
			if run.again {
				continue
			}
			if !yield(each(runs, medianStep)) || run.what == daemonStep {
				return
			}
			clear(runs)
		}
	}
}

// alone makes a row that reports each step.
func (r route) alone(size int) func(*bench) {
	return func(b *bench) {
		for steps := range r.inTurns(b, size) {
			if s := steps[0]; s.what == daemonStep {
				note("memory of "+s.what, s.memory)
			} else {
				note(s.what, s.took)
			}
		}
	}
}

// besideATenth makes a row that holds each step to twelve times what it takes at a tenth of the size.
// Of the commands' memory it reports the steepest growth, and any other that misses.
func (r route) besideATenth(size int) func(*bench) {
	const peer, times = "a tenth", 12
	return func(b *bench) {
		var commands [][]step
		for pair := range r.inTurns(b, size, size/10) {
			whole, tenth := pair[0], pair[1]
			if whole.what == daemonStep {
				wantWithin("memory of "+whole.what, whole.memory, peer, tenth.memory, times)
				continue
			}
			if wantWithin(whole.what, whole.took, peer, tenth.took, times); whole.memory > 0 {
				commands = append(commands, pair)
			}
		}
		growth := func(pair []step) mebibytes { return pair[0].memory / pair[1].memory }
		slices.SortFunc(commands, func(a, b []step) int { return cmp.Compare(growth(b), growth(a)) })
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

// record yields a run, once the daemon has done what that left it to do.
func (t *tour) record(what string, run step) {
	t.until("the daemon to idle", 0, func() bool {
		if !t.daemon.Running() {
			return true
		}
		before := t.cpuTime()
		time.Sleep(30 * time.Millisecond)
		return t.cpuTime() == before
	})
	t.sim.TakeCalls() // or they would fill this process, whose collector shares the cores
	run.what = what
	t.yield(run)
}

func (t *tour) recordRepeated(what string, runs int, measure func() step) {
	for i := range runs {
		run := measure()
		run.again = i < runs-1
		t.record(what, run)
	}
}

// timeAs times spotcli under a name, for arguments that are long or say too little.
func (t *tour) timeAs(what, args string) { t.record(what, t.measure(t.command(args), nil)) }

// timeOnce times spotcli with each of some lines of arguments.
func (t *tour) timeOnce(lines ...string) {
	for _, args := range lines {
		t.timeAs(args, args)
	}
}

// timeRepeatedAs is timeAs for a command that can be repeated.
func (t *tour) timeRepeatedAs(what, args string) {
	t.recordRepeated(what, t.runs, func() step { return t.measure(t.command(args), nil) })
}

// timeRepeated is timeOnce for commands that can be repeated.
func (t *tour) timeRepeated(lines ...string) {
	for _, args := range lines {
		t.timeRepeatedAs(args, args)
	}
}

// untilShown times a command that never ends by itself, until a text is on its terminal.
func (t *tour) untilShown(args, text string) {
	t.recordRepeated(args+", until it shows "+text, t.runs, func() step {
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
	})
}

// call times calls through the Go client.
func (t *tour) call(what string, do func()) {
	t.recordRepeated(what, t.quickRuns(), func() step { return step{took: timed(do)} })
}
