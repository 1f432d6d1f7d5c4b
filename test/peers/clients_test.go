//go:build peers

package peers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spotd-project/spotd/client"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/test/internal/harness"
)

func TestExampleClients(t *testing.T) {
	sim := harness.StartSim(t, ec2sim.Options{})
	d := harness.StartDaemon(t, sim.URL)
	examples := startExamples(t, d)

	for _, e := range examples {
		e.await("scale to 0 twice", func() bool { return len(e.printed("ready: ")) == 3 })
		e.awaitEvents()
		e.checkFleet(sim, 0, 2)
	}

	for i, stop := range []func(){d.Stop, d.Kill} {
		for _, e := range examples {
			e.outages = e.countOutages()
		}
		stop()
		// Freeze the clients, so that the next events happen while none is connected.
		for _, e := range examples {
			e.await("notice the outage", func() bool { return e.countOutages() > e.outages })
			e.signal(syscall.SIGSTOP)
		}
		d.Start()
		for _, e := range examples {
			d.MustCLI("scale", e.request, fmt.Sprint(i+1), "--wait")
			e.signal(syscall.SIGCONT)
		}
		for _, e := range examples {
			e.awaitEvents()
			e.checkFleet(sim, i+1, i+3)
		}
	}

	for _, e := range examples {
		d.MustCLI("delete", e.request, "--yes", "--wait")
	}
	for _, e := range examples {
		e.checkEnd()
	}
	if live := sim.LiveInstances(); len(live) > 0 {
		t.Errorf("%d instances still run", len(live))
	}
}

// An example is one running client.
type example struct {
	t              *testing.T
	daemon         *harness.Daemon
	request        string
	cmd            *exec.Cmd
	stdout, stderr string // paths
	exited         chan struct{}
	outages        int
}

// startExamples builds and starts the clients as their README says.
func startExamples(t *testing.T, d *harness.Daemon) []*example {
	root, built := harness.Root(t), t.TempDir()
	source := filepath.Join(root, "examples", "clients")
	tools := filepath.Join(root, ".tools", "peers", "bin")
	python := filepath.Join(tools, "python")

	protos, _ := filepath.Glob(filepath.Join(root, "proto", "spotd", "v1", "*.proto"))
	harness.MustRun(t, exec.Command(python, append([]string{
		"-m", "grpc_tools.protoc", "-I", filepath.Join(root, "proto"), "--python_out", built, "--grpc_python_out", built,
	}, protos...)...))
	if err := harness.Build(built, "./examples/clients/go"); err != nil {
		t.Fatal(err)
	}

	env := append(slices.Clone(d.Env), "SPOTD_ADDR="+d.Addr, "PYTHONPATH="+built, "PATH="+tools+":"+os.Getenv("PATH"))
	start := func(language string, command ...string) *example {
		e := &example{t: t, daemon: d, request: "example-" + language, exited: make(chan struct{})}
		e.cmd = exec.Command(command[0], command[1:]...)
		e.cmd.Dir, e.cmd.Env = filepath.Join(source, language), env
		e.start()
		return e
	}
	return []*example{
		start("python", python, "client.py"),
		start("node", "node", "client.js"),
		start("go", filepath.Join(built, "go")),
		start("grpcurl", "./client.sh"),
	}
}

func (e *example) start() {
	create := func() *os.File {
		file, err := os.Create(filepath.Join(e.t.TempDir(), "output"))
		e.must(err)
		e.t.Cleanup(func() { file.Close() })
		return file
	}
	stdout, stderr := create(), create()
	e.stdout, e.stderr = stdout.Name(), stderr.Name()
	e.cmd.Stdout, e.cmd.Stderr = stdout, stderr
	e.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	e.must(e.cmd.Start())
	go func() {
		_ = e.cmd.Wait() // checkEnd reads the exit code.
		close(e.exited)
	}()
	e.t.Cleanup(func() {
		if e.running() {
			e.signal(syscall.SIGKILL)
			<-e.exited
		}
		if e.t.Failed() {
			e.t.Logf("%s printed:\n%s\nand on stderr:\n%s", e.request, e.read(e.stdout), e.read(e.stderr))
		}
	})
}

// signal reaches the client's children too.
func (e *example) signal(signal syscall.Signal) { e.must(syscall.Kill(-e.cmd.Process.Pid, signal)) }

func (e *example) running() bool {
	select {
	case <-e.exited:
		return false
	default:
		return true
	}
}

func (e *example) await(what string, met func() bool) {
	e.t.Helper()
	harness.Eventually(e.t, e.request+" to "+what, func() bool {
		if !e.running() {
			e.t.Fatalf("%s ended before it could %s: %v", e.request, what, e.cmd.ProcessState)
		}
		return met()
	})
}

// awaitEvents waits until the client has caught up with the daemon's log.
func (e *example) awaitEvents() {
	e.t.Helper()
	logged := e.loggedEvents()
	e.await("print the latest event", func() bool { return slices.Contains(e.printed("event "), logged[len(logged)-1]) })
}

func (e *example) loggedEvents() (lines []string) {
	events, err := client.Collect(e.daemon.Client().Events(e.t.Context(), e.request, 0))
	e.must(err)
	for _, event := range events {
		lines = append(lines, fmt.Sprint(event.GetSequence(), " ", event.GetMessage()))
	}
	return lines
}

// printed returns the rest of each line of output that starts with prefix.
func (e *example) printed(prefix string) (lines []string) {
	for _, match := range regexp.MustCompile("(?m)^"+prefix+"(.*)\n").FindAllStringSubmatch(e.read(e.stdout), -1) {
		lines = append(lines, match[1])
	}
	return lines
}

func (e *example) countOutages() int { return strings.Count(e.read(e.stderr), "spotd is away") }

// checkFleet compares the simulator's record with what the request should have come to.
func (e *example) checkFleet(sim *harness.Sim, target, everLaunched int) {
	e.t.Helper()
	world := sim.World()
	fleets := slices.DeleteFunc(world.Fleets, func(f ec2sim.Fleet) bool { return f.Tags["spotd:request"] != e.request })
	if len(fleets) != 1 {
		e.t.Fatalf("%s has %d fleets, want 1", e.request, len(fleets))
	}
	foreign := func(i ec2sim.Instance) bool { return i.GroupID != fleets[0].ID }
	type counts struct{ Target, Live, EverLaunched int }
	e.same("fleet", counts{target, target, everLaunched}, counts{
		fleets[0].Target, len(slices.DeleteFunc(sim.LiveInstances(), foreign)), len(slices.DeleteFunc(world.Instances, foreign)),
	})
}

func (e *example) checkEnd() {
	e.t.Helper()
	harness.Eventually(e.t, e.request+" to end", func() bool { return !e.running() })
	e.same("exit code", 0, e.cmd.ProcessState.ExitCode())
	e.same("ready capacity", []string{"2", "0", "0"}, e.printed("ready: "))
	e.same("events", e.loggedEvents(), e.printed("event "))
	e.same("faults", []string{"spot_request.spec.capacity: -1 is out of range; use 0 or more"}, e.printed("refused: "))
}

func (e *example) same(what string, want, got any) {
	e.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		e.t.Errorf("%s: %s (-want +got):\n%s", e.request, what, diff)
	}
}

func (e *example) read(path string) string {
	content, err := os.ReadFile(path)
	e.must(err)
	return string(content)
}

func (e *example) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("%s: %v", e.request, err)
	}
}
