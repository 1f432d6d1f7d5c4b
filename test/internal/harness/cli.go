package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spotd-project/spotd/client"
)

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Command prepares spotd, spotcli or ec2sim, to run in the daemon's directory and environment.
func (d *Daemon) Command(binary string, args ...string) *exec.Cmd {
	d.t.Helper()
	cmd := exec.Command(filepath.Join(d.BinDir, binary), args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = d.Dir, slices.Clone(d.Env), diesWithParent()
	return cmd
}

// Run runs a command to its end, and fails the test if that takes longer than Patience.
func Run(t T, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	must(t, cmd.Start())
	timeout := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait() // The result has the exit code.
	if !timeout.Stop() {
		t.Fatalf("waited %v for %s\n%s%s", Patience, cmd, &stdout, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// MustRun is Run for a command that has to succeed. It returns the standard output.
func MustRun(t T, cmd *exec.Cmd) string {
	t.Helper()
	result := Run(t, cmd)
	if result.Code != 0 {
		t.Fatalf("%s: exit code %d\n%s%s", cmd, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// CLI runs spotcli against the daemon.
func (d *Daemon) CLI(args ...string) Result {
	d.t.Helper()
	return Run(d.t, d.Command("spotcli", args...))
}

// MustCLI is CLI for a command that has to succeed. It returns the standard output.
func (d *Daemon) MustCLI(args ...string) string {
	d.t.Helper()
	return MustRun(d.t, d.Command("spotcli", args...))
}

// Apply has spotcli apply the text of a spec file, which has to succeed.
func (d *Daemon) Apply(spec string, flags ...string) {
	d.t.Helper()
	cmd := d.Command("spotcli", append([]string{"apply", "-f", "-"}, flags...)...)
	cmd.Stdin = strings.NewReader(spec)
	MustRun(d.t, cmd)
}

// Client returns a client of the daemon, which is closed when the test ends.
func (d *Daemon) Client(options ...client.Option) *client.Client {
	d.t.Helper()
	c, err := client.Dial(d.Addr, options...)
	must(d.t, err)
	d.t.Cleanup(func() { c.Close() })
	return c
}

// WriteFile puts a file in the daemon's directory, and returns its path.
func (d *Daemon) WriteFile(name, content string) string {
	d.t.Helper()
	path := filepath.Join(d.Dir, name)
	must(d.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
