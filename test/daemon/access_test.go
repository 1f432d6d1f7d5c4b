package daemon

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/daemon/identity"
	"github.com/spotd-project/spotd/internal/daemon/identity/certtest"
	"github.com/spotd-project/spotd/test/internal/harness"
)

// stranger is a uid and gid that has no name.
const stranger = 61000

// Only root can call as other users. Anyone else checks their own role.
func TestRolesOnTheSocket(t *testing.T) {
	t.Parallel()
	const socketGroup, oncall, deployer, scoped = 62000, 62001, 61001, 61002
	type caller struct {
		name string
		as   *syscall.Credential
		may  string
	}
	callers := []caller{{"the daemon's user", nil, "get scale backup"}}
	d := harness.NewSandbox(t)
	if os.Geteuid() == 0 {
		d.Flags = append(d.Flags, "--socket-group", fmt.Sprint(socketGroup))
		var many []uint32
		for gid := range uint32(100) {
			many = append(many, 50000+gid)
		}
		callers = append(callers,
			caller{"a stranger", &syscall.Credential{Uid: stranger, Gid: stranger}, ""},
			caller{"the socket's group", &syscall.Credential{Uid: stranger, Gid: socketGroup}, "get"},
			caller{"a granted group among many", &syscall.Credential{Uid: stranger, Gid: stranger, Groups: append(many, socketGroup, oncall)}, "get scale"},
			caller{"a granted user", &syscall.Credential{Uid: deployer, Gid: socketGroup}, "get scale backup"},
			caller{"an admin of other requests", &syscall.Credential{Uid: scoped, Gid: socketGroup}, ""},
		)
	}
	d.WriteFile("config.yaml", fmt.Sprintf("grants: {users: {%d: admin, %d: {role: admin, selector: team=ci}}, groups: {%d: operator}}", deployer, scoped, oncall))
	d.Start()
	d.Apply(web)

	// The repository may be where other users cannot reach.
	spotcli, backups := filepath.Join(d.Dir, "spotcli"), filepath.Join(d.Dir, "backups")
	harness.MustRun(t, exec.Command("cp", d.Command("spotcli").Path, spotcli))
	must(t, os.Mkdir(backups, 0))
	for path, mode := range map[string]os.FileMode{d.Dir: 0o755, spotcli: 0o755, backups: 0o777} {
		must(t, os.Chmod(path, mode))
	}

	for i, c := range callers {
		var allowed []string
		for _, args := range [][]string{{"get", "web"}, {"scale", "web", fmt.Sprint(3 + i)}, {"backup", "backups/" + fmt.Sprint(i)}} {
			cmd := d.Command("spotcli", args...)
			if cmd.SysProcAttr.Credential = c.as; c.as != nil {
				cmd.Path = spotcli
			}
			if got := harness.Run(t, cmd); got.Code == 0 {
				allowed = append(allowed, args[0])
			} else if !regexp.MustCompile("permission denied|you may not open|no request named").MatchString(got.Stderr) {
				t.Errorf("%s, %s: %+v", c.name, args[0], got)
			}
		}
		if got := strings.Join(allowed, " "); got != c.may {
			t.Errorf("%s may %q, want %q", c.name, got, c.may)
		}
		uid := uint32(os.Geteuid())
		if c.as != nil {
			uid = c.as.Uid
		}
		if got, want := lastActor(t, d), identity.UserName(uid); strings.Contains(c.may, "scale") && got != want {
			t.Errorf("the change by %s names %q, want %q", c.name, got, want)
		}
	}
}

func lastActor(t *testing.T, d *harness.Daemon) (actor string) {
	t.Helper()
	for event, err := range d.Client().Events(t.Context(), "web", 0) {
		must(t, err)
		actor = cmp.Or(event.GetActor(), actor)
	}
	return actor
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	old, renewed := certtest.NewAuthority(t), certtest.NewAuthority(t)
	d := harness.NewSandbox(t, "--listen", "tcp://127.0.0.1:0", "--server-cert", "cert.pem", "--server-key", "key.pem", "--client-ca", "ca.pem")
	install := func(authority *certtest.Certificate) {
		server := authority.Issue(t, "spotd")
		for name, from := range map[string]string{"cert.pem": server.CertFile, "key.pem": server.KeyFile, "ca.pem": authority.CertFile} {
			d.WriteFile(name, readFile(t, from))
		}
	}
	install(old)
	d.WriteFile("config.yaml", "grants: {certificates: {ci: viewer, deploy.example.com: admin}}")
	d.Start()
	addr := d.AwaitLog(`listen=(tcp://\S+)`)

	// want connects anew. A caller of "" has to be turned away.
	want := func(caller string, cert, trusted *certtest.Certificate) {
		t.Helper()
		config, err := client.LoadTLS(cmp.Or(cert, trusted).CertFile, cmp.Or(cert, trusted).KeyFile, trusted.CertFile)
		must(t, err)
		if cert == nil {
			config.Certificates, config.GetClientCertificate = nil, nil
		}
		c, err := client.Dial(addr, client.WithTLS(config), client.WithRetryPeriod(0))
		must(t, err)
		defer c.Close()
		info, err := c.GetServerInfo(t.Context(), &spotdv1.GetServerInfoRequest{})
		if got := strings.TrimSpace(info.GetCaller() + " " + info.GetRole()); got != caller {
			t.Errorf("got %q, %v; want %q", got, err, caller)
		}
	}
	want("cert:ci viewer", old.Issue(t, "ci"), old)
	want("cert:deploy.example.com admin", old.Issue(t, "host", "deploy.example.com"), old)
	want("", old.Issue(t, "root"), old)
	want("", renewed.Issue(t, "ci"), old)
	want("", nil, old)

	d.WriteFile("key.pem", "half written")
	want("cert:ci viewer", old.Issue(t, "ci"), old)
	d.AwaitLog("keeping the TLS files")

	install(renewed)
	want("cert:ci viewer", renewed.Issue(t, "ci"), renewed)
	want("", old.Issue(t, "ci"), renewed)
}

func TestScopedCertificates(t *testing.T) {
	t.Parallel()
	authority := certtest.NewAuthority(t)
	server := authority.Issue(t, "spotd")
	d := harness.NewSandbox(t, "--listen", "tcp://127.0.0.1:0",
		"--server-cert", server.CertFile, "--server-key", server.KeyFile, "--client-ca", authority.CertFile)
	d.WriteFile("config.yaml", `
grants:
  certificates:
    deploy: admin
    pull-request: planner
    scaler: {role: operator, selector: team=ci}
    ci-team: [{role: admin, selector: team=ci}, {role: viewer, selector: team=web}]
`)
	d.Start()
	addr := d.AwaitLog(`listen=(tcp://\S+)`)
	d.WriteFile("web.yaml", web+"labels: {team: web}\n")
	d.WriteFile("ci.yaml", strings.Replace(web, "web", "runners", 1)+"labels: {team: ci}\n")
	d.WriteFile("grab.yaml", web+"labels: {team: ci}\n")

	for _, step := range []struct {
		caller, command string
		code            int
		says, omits     string
	}{
		{"deploy", "apply -f web.yaml --wait", 0, "web", ""},
		{"pull-request", "plan -f ci.yaml", 0, "runners", ""},
		{"pull-request", "apply -f ci.yaml", 1, "Apply takes admin", ""},
		{"ci-team", "apply -f ci.yaml --wait", 0, "runners", ""},
		{"ci-team", "apply -f grab.yaml", 1, "takes admin for the request web", ""},
		{"ci-team", "version", 0, "cert:ci-team (admin of team=ci; viewer of team=web)", ""},
		{"ci-team", "strays", 1, "takes viewer with no selector", ""},
		{"ci-team", "doctor", 1, "takes planner or operator with no selector", ""},
		{"ci-team", "backup copy", 1, "takes admin with no selector", ""},
		{"scaler", "scale web 0", 1, `there is no request named "web"`, ""},
		{"scaler", "scale runners 3 --wait", 0, "runners", ""},
		{"scaler", "get", 0, "runners", "web"},
		{"scaler", "events", 0, "cert:scaler", "web"},
		{"scaler", "pause --all", 0, "runners", "web"},
		{"deploy", "get web", 0, "2/2", "Paused"},
	} {
		cert := authority.Issue(t, step.caller)
		got := d.CLI(append(strings.Fields(step.command), "--addr", addr, "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile, "--tls-ca", authority.CertFile)...)
		if said := got.Stdout + got.Stderr; got.Code != step.code || !strings.Contains(said, step.says) || step.omits != "" && strings.Contains(said, step.omits) {
			t.Errorf("%+v: got %+v", step, got)
		}
	}
}
