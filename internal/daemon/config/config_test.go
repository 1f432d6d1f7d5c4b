package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/spotd-project/spotd/internal/daemon/identity"
	"github.com/spotd-project/spotd/internal/service/access"
)

// sources is what a daemon is started with. The user's home is /home/u.
type sources struct {
	flags, env, file string
	root             bool
}

func (s sources) load(t *testing.T) (*Config, error) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name := regexp.MustCompile(`^(SPOTD_\w+|XDG_\w+|\w+_DIRECTORY)`).FindString(variable); name != "" {
			t.Setenv(name, "")
		}
	}
	for variable := range strings.FieldsSeq("HOME=/home/u " + s.env) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	h := host{root: s.root, configFile: filepath.Join(t.TempDir(), "config.yaml")}
	if s.file != "" {
		if err := os.WriteFile(h.configFile, []byte(s.file), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c := New()
	if err := c.Flags().Parse(strings.Fields(s.flags)); err != nil {
		return nil, err
	}
	return c, c.load(h)
}

func (s sources) mustLoad(t *testing.T) *Config {
	t.Helper()
	c, err := s.load(t)
	if err != nil {
		t.Fatalf("%+v: %v", s, err)
	}
	return c
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	const file, env = "region: file\nlisten: [unix:///f1, unix:///f2]", "SPOTD_REGION=env SPOTD_LISTEN=unix:///e1,unix:///e2"
	for s, want := range map[sources]string{
		{}:                     " []",
		{file: file}:           "file [unix:///f1 unix:///f2]",
		{file: file, env: env}: "env [unix:///e1 unix:///e2]",
		{file: file, env: env, flags: "--region flag --listen unix:///a --listen unix:///b"}: "flag [unix:///a unix:///b]",
		{file: "listen: unix:///one"}:           " [unix:///one]",
		{file: file, flags: "--sandbox"}:        " []",
		{file: file, env: "SPOTD_SANDBOX=true"}: " []",
	} {
		c := s.mustLoad(t)
		if got := fmt.Sprint(c.Region, " ", c.Listen); got != want {
			t.Errorf("%+v: got %q, want %q", s, got, want)
		}
	}
}

func TestAFileHoldsTypedValuesAndGrants(t *testing.T) {
	c := sources{file: "poll_interval: 1m\nmax_capacity: 7\ngrants:\n  users: {1001: admin}\n  groups: {ops: operator}\n  certificates: {ci.example.com: viewer}"}.mustLoad(t)
	if c.PollInterval != time.Minute || c.Ceilings.PerRequest != 7 {
		t.Errorf("got %+v", c)
	}
	want := identity.Grants{
		Users:        map[string]identity.GrantList{"1001": {{Role: access.Admin}}},
		Groups:       map[string]identity.GrantList{"ops": {{Role: access.Operator}}},
		Certificates: map[string]identity.GrantList{"ci.example.com": {{Role: access.Viewer}}},
	}
	if diff := cmp.Diff(want, c.Grants, cmp.Transformer("text", access.Grant.String)); diff != "" {
		t.Error(diff)
	}
}

func TestGrantsWithSelectors(t *testing.T) {
	for text, want := range map[string]string{
		"Planner":                             "[planner]",
		"{role: operator, selector: team=ci}": "[operator of team=ci]",
		`[viewer, {role: admin, selector: "team=ci,env=dev"}]`:                "[viewer admin of team=ci,env=dev]",
		"\n      - role: admin\n        selector: team=ci, env=dev":           "[admin of team=ci, env=dev]",
		"[{role: planner, selector: &s a=b}, {role: operator, selector: *s}]": "[planner of a=b operator of a=b]",
	} {
		if got := fmt.Sprint(sources{file: "grants:\n  users:\n    ci: " + text}.mustLoad(t).Grants.Users["ci"]); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestNoSlipWidensAGrant(t *testing.T) {
	const block = "\n      role: admin\n      selector: "
	for text, want := range map[string]string{
		"{role: admin}":                             "line 3: it has no selector",
		"[{role: admin}, {selector: team=ci}]":      "it has no selector",
		"{selector: team=ci}":                       "it has no role",
		"{role: boss, selector: team=ci}":           `unknown role "boss"`,
		"{role: admin, selecter: team=ci}":          `unknown key "selecter"`,
		"{role: admin, selector: team=ci,env=dev}":  "needs quotes",
		"{role: admin, selector: a=b, selector: c}": "selector",
		"{role: admin, selector: [team=ci]}":        "selector takes one value",
		"{role: admin, selector: {team: ci}}":       "selector takes one value",
		"[[admin]]":                                 "write a role",
		"admin team=ci":                             "unknown role",
		block:                                       "the selector is empty",
		block + `" "`:                               "the selector is empty",
		block + "null":                              "the selector is empty",
		block + `","`:                               "only key=value",
		block + "team=ci,":                          "only key=value",
		block + "team in (ci)":                      "only key=value",
		block + "team":                              "only key=value",
		block + "env!=prdo":                         "only key=value",
		block + "!prod":                             "only key=value",
		block + "!prod team=ci":                     "only key=value",
		block + "! prod":                            "only key=value",
	} {
		if _, err := (sources{file: "grants:\n  users:\n    ci: " + text}).load(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestDefaultPlaces(t *testing.T) {
	const systemd = "STATE_DIRECTORY=/var/lib/spotd RUNTIME_DIRECTORY=/run/spotd"
	const home, system = "/home/u/.local/state/spotd", "/run/spotd/spotd.sock"
	for s, want := range map[sources][2]string{
		{root: true}:   {"/var/lib/spotd", system},
		{env: systemd}: {"/var/lib/spotd", system},
		{}:             {home, home + "/spotd.sock"},
		{env: "XDG_STATE_HOME=/s XDG_RUNTIME_DIR=/r"}:                  {"/s/spotd", "/r/spotd/spotd.sock"},
		{env: "STATE_DIRECTORY=/var/lib/ci RUNTIME_DIRECTORY=/run/ci"}: {home, home + "/spotd.sock"},
		{root: true, env: systemd, flags: "--sandbox"}:                 {"", home + "/spotd.sock"},
		{flags: "--sandbox --state-dir /kept"}:                         {"/kept", home + "/spotd.sock"},
		{root: true, flags: "--store etcd://a:1"}:                      {"", system},
	} {
		c := s.mustLoad(t)
		if got := [2]string{c.StateDir, c.DefaultSocket}; got != want {
			t.Errorf("%+v: got %q, want %q", s, got, want)
		}
	}
}

func TestEtcd(t *testing.T) {
	const store, tls = "--store etcd://a:1,b:2/prod ", " --server-cert c --server-key k --client-ca a"
	hostname, _ := os.Hostname()
	for flags, advertise := range map[string]string{
		"--listen unix:///s": "unix:///s",
		"--listen unix:///s --listen tcp://10.0.0.1:7" + tls: "tcp://10.0.0.1:7",
		"--listen tcp://0.0.0.0:7" + tls:                     "tcp://" + hostname + ":7",
		"--listen tcp://:7 --advertise tcp://lb:443" + tls:   "tcp://lb:443",
	} {
		got, err := sources{flags: store + flags}.mustLoad(t).EtcdConfig()
		if err != nil || got.Advertise != advertise || got.TLS != nil || got.String() != "etcd at a:1,b:2 (prefix /prod/)" {
			t.Errorf("%s: got %v advertising %s, %v; want %s", flags, got, got.Advertise, err, advertise)
		}
	}
}

func TestRefusals(t *testing.T) {
	for s, want := range map[sources]string{
		{file: "region: a\nregoin: b"}:                       "config.yaml: line 2: regoin: unknown key",
		{file: "state-dir: /a"}:                              "write state_dir",
		{file: "sandbox: true"}:                              "use --sandbox",
		{file: "region: [a, b]"}:                             "region: it needs one value",
		{file: "state_dir:"}:                                 "state_dir: it needs one value",
		{file: "region: a\nregion: b"}:                       "already defined",
		{file: "region: a\n---\nregion: b"}:                  "more than one YAML document",
		{file: "poll_interval: 15"}:                          "missing unit",
		{file: "grants: {user: {a: admin}}"}:                 "field user not found",
		{file: "grants: {users: {a: boss}}"}:                 `unknown role "boss"`,
		{env: "SPOTD_LOG_LEVEL=loud"}:                        `SPOTD_LOG_LEVEL: invalid value "loud": use debug`,
		{env: "HOME="}:                                       "give --state-dir",
		{flags: "--config /no/such/file"}:                    "cannot read the config file",
		{flags: "--listen tcp://:7443"}:                      "only with mutual TLS",
		{flags: "--server-cert c --server-key k"}:            "--server-key needs --client-ca",
		{flags: "--store etcd://a:1,b"}:                      "use etcd://HOST:PORT",
		{flags: "--store a:1"}:                               "use etcd://HOST:PORT",
		{flags: "--state-dir /a", file: "store: etcd://a:1"}: "leave one of them out",
		{flags: "--etcd-lease 5s"}:                           "--etcd-lease needs --store",
		{flags: "--api-rate-factor 0"}:                       "--api-rate-factor must be from 0.1 to 1000",
		{flags: "--api-rate-factor NaN"}:                     "--api-rate-factor must be from 0.1 to 1000",
		{flags: "--poll-interval 0s"}:                        "--poll-interval must be above 0",
		{flags: "--max-capacity -1"}:                         "--max-capacity must be above 0",
		{flags: "--events-queue spotd-events"}:               "use the queue's URL",
		{flags: "--sandbox-profile hostile"}:                 "needs --sandbox",
		{flags: "--sandbox --sandbox-profile kind"}:          "realistic",
		{flags: "--sandbox --store etcd://a:1"}:              "cannot share a store",
		{flags: "--sandbox --events-queue http://q/a"}:       "the simulator's own queue",
	} {
		if _, err := s.load(t); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %v, want %q", s, err, want)
		}
	}
}

func readRepoFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("../../..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestThePackagedFileLoadsWithOrWithoutItsExamples(t *testing.T) {
	file := readRepoFile(t, "deploy/config.yaml")
	sources{file: file}.mustLoad(t)
	if c := (sources{file: regexp.MustCompile(`(?m)^#(\w|  )`).ReplaceAllString(file, "$1")}).mustLoad(t); len(c.Grants.Groups) == 0 {
		t.Error("the examples were not read")
	}
}

func TestTheManualHasEverySetting(t *testing.T) {
	manual := readRepoFile(t, "docs/operating.md")
	New().Flags().VisitAll(func(f *pflag.Flag) {
		if !strings.Contains(manual, "`--"+f.Name+"`") {
			t.Errorf("docs/operating.md lacks --%s", f.Name)
		}
	})
}
