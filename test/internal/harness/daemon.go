package harness

import (
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spotd-project/spotd/client"
)

// A Daemon is one installation of spotd, which can be started many times. Its
// fields may be changed between runs. Kill, Signal, Running and Log may be
// called from any goroutine, such as that of a wrapped simulator.
type Daemon struct {
	// Dir is the home of the daemon and its clients, and their working directory.
	Dir string
	// Socket is a path, and Addr is that path as an address.
	Socket, Addr string
	// StateDir is unused by a sandbox, unless its flags say otherwise.
	StateDir string
	// ConfigFile starts out empty.
	ConfigFile string
	// BinDir has the binaries that Command runs. It starts out as the current builds.
	BinDir string
	// Flags are spotd's. Of a flag that is given twice, the last counts.
	Flags []string
	// Env is the whole environment of spotd and spotcli. The last of a name counts.
	Env []string

	t   T
	run atomic.Pointer[run] // the latest
}

// A run is one process.
type run struct {
	cmd       *exec.Cmd
	logOffset int
	exited    chan struct{}
}

// NewDaemon prepares a daemon that takes the loopback URL endpoint for AWS, but does not start it.
func NewDaemon(t T, endpoint string, flags ...string) *Daemon {
	t.Helper()
	if u, err := url.Parse(endpoint); err != nil || !net.ParseIP(u.Hostname()).IsLoopback() {
		t.Fatalf("the endpoint %q is not a loopback address", endpoint)
	}
	d := newDaemon(t)
	d.Flags = slices.Concat(d.Flags, []string{"--state-dir", d.StateDir}, flags)
	d.Env = append(d.Env, "AWS_ENDPOINT_URL="+endpoint, "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test")
	return d
}

// NewSandbox prepares a `spotd --sandbox`, but does not start it.
func NewSandbox(t T, flags ...string) *Daemon {
	t.Helper()
	d := newDaemon(t)
	d.Flags = slices.Concat(d.Flags, []string{"--sandbox"}, flags)
	return d
}

// StartDaemon is NewDaemon and then Start.
func StartDaemon(t T, endpoint string, flags ...string) *Daemon {
	t.Helper()
	d := NewDaemon(t, endpoint, flags...)
	d.Start()
	return d
}

// StartSandbox is NewSandbox and then Start.
func StartSandbox(t T, flags ...string) *Daemon {
	t.Helper()
	d := NewSandbox(t, flags...)
	d.Start()
	return d
}

func newDaemon(t T) *Daemon {
	t.Helper()
	dir := TempDir(t)
	d := &Daemon{t: t, BinDir: BinDir(t), Dir: dir, Socket: filepath.Join(dir, "spotd.sock"), StateDir: filepath.Join(dir, "state")}
	d.Addr, d.ConfigFile = "unix://"+d.Socket, d.WriteFile("config.yaml", "")
	d.Flags = []string{"--config", d.ConfigFile, "--listen", d.Addr, "--poll-interval", "200ms"}
	must(t, os.Mkdir(filepath.Join(dir, "tmp"), 0o700))
	d.Env = []string{
		"PATH=" + d.BinDir + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"HOME=" + dir, "TMPDIR=" + filepath.Join(dir, "tmp"),
		"XDG_RUNTIME_DIR=" + filepath.Join(dir, "run"), "XDG_STATE_HOME=" + filepath.Join(dir, ".local", "state"),
		"AWS_EC2_METADATA_DISABLED=true", client.AddrEnv + "=" + d.Addr,
		"GORACE=atexit_sleep_ms=0", // or each race-enabled process would linger for a second
	}
	d.WriteFile(logName, "")
	t.Cleanup(d.finish)
	return d
}

const logName = "spotd.log"

var crash = regexp.MustCompile(`(?ms)^(WARNING: DATA RACE|panic: |fatal error: ).*`)

func (d *Daemon) finish() {
	d.Kill()
	log := d.Log()
	if report := crash.FindString(log); report != "" {
		d.t.Errorf("spotd crashed or raced:\n%.8000s", report)
	}
	if d.t.Failed() {
		lines := strings.SplitAfter(log, "\n")
		d.t.Logf("the end of the log of spotd at %s:\n%s", d.Addr, strings.Join(lines[max(0, len(lines)-200):], ""))
	}
}

// Start runs spotd and waits until it takes calls.
func (d *Daemon) Start() {
	d.t.Helper()
	d.Launch(d.Command("spotd", d.Flags...))
	Eventually(d.t, "spotd to listen", func() bool {
		d.t.Helper()
		conn, err := net.Dial("unix", d.Socket)
		if err == nil {
			conn.Close()
		} else if !d.Running() {
			// A test may have it killed at its first call to EC2, which can come between two looks.
			if code := d.Wait(); code != -1 || !strings.Contains(d.Log()[d.run.Load().logOffset:], "msg=serving") {
				d.t.Fatalf("spotd ended with exit code %d before it listened", code)
			}
			return true
		}
		return err == nil
	})
}

// Launch starts cmd as the daemon's process, and waits for nothing.
func (d *Daemon) Launch(cmd *exec.Cmd) {
	d.t.Helper()
	if d.Running() {
		d.t.Fatalf("spotd is running already")
	}
	log, err := os.OpenFile(filepath.Join(d.Dir, logName), os.O_WRONLY|os.O_APPEND, 0)
	must(d.t, err)
	defer log.Close()
	r := &run{cmd: cmd, logOffset: len(d.Log()), exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = log, log
	must(d.t, cmd.Start())
	d.run.Store(r)
	go func() {
		_ = cmd.Wait() // Wait reports the exit code.
		close(r.exited)
	}()
}

// Running reports whether there is a process.
func (d *Daemon) Running() bool {
	r := d.run.Load()
	if r == nil {
		return false
	}
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

// PID is the id of the latest process.
func (d *Daemon) PID() int { return d.run.Load().cmd.Process.Pid }

// Signal signals the latest process, unless it has ended.
func (d *Daemon) Signal(signal os.Signal) { _ = d.run.Load().cmd.Process.Signal(signal) }

// Wait waits for the latest process to end, and returns its exit code, which is -1 after a kill.
func (d *Daemon) Wait() int {
	d.t.Helper()
	r := d.run.Load()
	select {
	case <-r.exited:
	case <-time.After(Patience):
		d.t.Fatalf("waited %v for spotd to end", Patience)
	}
	return r.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and fails the test unless spotd ends with exit code 0.
func (d *Daemon) Stop() {
	d.t.Helper()
	d.Signal(syscall.SIGTERM)
	if code := d.Wait(); code != 0 {
		d.t.Fatalf("spotd ended with exit code %d after SIGTERM", code)
	}
}

// Kill is kill -9. It returns when there is no process.
func (d *Daemon) Kill() {
	if r := d.run.Load(); r != nil {
		_ = r.cmd.Process.Kill() // It may have ended by itself.
		<-r.exited
	}
}

// Restart is Stop and then Start.
func (d *Daemon) Restart() {
	d.t.Helper()
	d.Stop()
	d.Start()
}

// Log returns what all runs have written.
func (d *Daemon) Log() string {
	log, err := os.ReadFile(filepath.Join(d.Dir, logName))
	if err != nil {
		d.t.Errorf("%v", err)
	}
	return string(log)
}

// AwaitLog waits until the latest run has logged a match for a regular
// expression, and returns its last group, or all of it if it has none.
func (d *Daemon) AwaitLog(pattern string) string {
	d.t.Helper()
	wanted := regexp.MustCompile(pattern)
	var match []string
	Eventually(d.t, "spotd to log "+pattern, func() bool {
		match = wanted.FindStringSubmatch(d.Log()[d.run.Load().logOffset:])
		return match != nil
	})
	return match[len(match)-1]
}
