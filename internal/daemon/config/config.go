// Package config defines spotd's settings, once, as flags. The setting
// --state-dir is also SPOTD_STATE_DIR in the environment and state_dir in the
// config file, and the first of the three that is given wins.
package config

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/daemon/identity"
	"github.com/spotd-project/spotd/internal/daemon/listen"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/sampler"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/state/etcdkv"
)

// The bounds of --api-rate-factor. The upper one is as good as no limit.
const (
	minRateFactor = 0.1
	MaxRateFactor = 1000
)

// Config is all that a daemon is told.
type Config struct {
	File string

	// Listen is empty unless the user named addresses; see DefaultSocket.
	Listen      []listen.Address
	SocketGroup string
	TLS         identity.Files
	Grants      identity.Grants

	// StateDir is empty for etcd, and for a sandbox whose state is thrown away.
	StateDir string
	Etcd     Etcd
	EventAge time.Duration
	EventMiB int32

	Region       string
	PollInterval time.Duration
	RateFactor   float64
	EventsQueue  string
	Ceilings     admission.Ceilings
	Prometheus   sampler.PrometheusOptions

	MetricsListen string
	LogLevel      slog.Level

	Sandbox        bool
	SandboxProfile ec2sim.Profile

	// DefaultSocket is where to listen if neither the user nor systemd says.
	// It is empty for a user with no home.
	DefaultSocket string

	flags *pflag.FlagSet
}

// New returns the default settings. Parse Flags, then call Load.
func New() *Config {
	c := &Config{SandboxProfile: ec2sim.Instant, flags: pflag.NewFlagSet("spotd", pflag.ContinueOnError)}
	f := c.flags
	f.SortFlags = false
	f.StringVar(&c.File, "config", "", "read settings and grants from `FILE` (default "+systemFile+", if it exists)")

	f.Var(list(&c.Listen, listen.Parse), "listen", "serve at `ADDRESS`, unix:///PATH or tcp://HOST:PORT; may be repeated (default: the system's socket for root, else the user's)")
	f.StringVar(&c.SocketGroup, "socket-group", "", "let `GROUP` open the unix sockets, as viewers if they have no grant (default: the daemon's group)")
	f.StringVar(&c.TLS.Cert, "server-cert", "", "PEM `FILE` with the daemon's certificate, for tcp://")
	f.StringVar(&c.TLS.Key, "server-key", "", "PEM `FILE` with that certificate's key")
	f.StringVar(&c.TLS.CA, "client-ca", "", "PEM `FILE` with the authorities that sign clients' certificates")

	f.StringVar(&c.StateDir, "state-dir", "", "keep the state in `DIR` (default "+systemStateDir+" for root, else ~/.local/state/spotd)")
	f.Var(one(&c.Etcd.cluster, parseCluster), "store", "keep the state at `URL`, etcd://HOST:PORT,...[/PREFIX], to run several replicas")
	f.StringVar(&c.Etcd.tls.TrustedCAFile, "etcd-ca", "", "PEM `FILE` with the authority that signs etcd's certificates; turns on TLS")
	f.StringVar(&c.Etcd.tls.CertFile, "etcd-cert", "", "PEM `FILE` with the certificate to show etcd; turns on TLS")
	f.StringVar(&c.Etcd.tls.KeyFile, "etcd-key", "", "PEM `FILE` with that certificate's key")
	f.DurationVar(&c.Etcd.lease, "etcd-lease", etcdkv.DefaultLease, "how long replicas wait for a leader that has died")
	f.Var(one(&c.Etcd.advertise, listen.Parse), "advertise", "the `ADDRESS` that clients are sent to while this replica leads (default: from --listen)")
	f.DurationVar(&c.EventAge, "event-retention", state.DefaultMaxLogAge, "how long events are kept")
	f.Int32Var(&c.EventMiB, "event-retention-mib", state.DefaultMaxLogBytes>>20, "the most `MIB` of events to keep; the oldest go first")

	f.StringVar(&c.Region, "region", "", "the `REGION` of requests that name none (default: from the AWS configuration)")
	f.DurationVar(&c.PollInterval, "poll-interval", 15*time.Second, "how often to read EC2 for requests that are at rest, and to sample the metrics that they scale on")
	f.Float64Var(&c.RateFactor, "api-rate-factor", 1, "call EC2 at up to `N` times its documented rate limits: above 1 if the account's were raised, below 1 to leave more to other tools")
	f.Var(one(&c.EventsQueue, parseQueue), "events-queue", "hear of interruptions at once from the SQS queue at `URL`")
	// The URL is checked later, since an error in a flag quotes its value, and this one may have a password.
	f.StringVar(&c.Prometheus.URL, "prometheus-url", "", "run the PromQL queries that requests scale on at `URL`")
	f.StringVar(&c.Prometheus.TokenFile, "prometheus-token-file", "", "`FILE` with a bearer token for --prometheus-url; it may be replaced at any time")
	f.Int32Var(&c.Ceilings.PerRequest, "max-capacity", admission.DefaultCeilings.PerRequest, "refuse to grow a request past `N` instances")
	f.Int32Var(&c.Ceilings.Total, "max-total-capacity", admission.DefaultCeilings.Total, "refuse to grow all requests together past `N` instances")

	f.StringVar(&c.MetricsListen, "metrics-listen", "", "serve Prometheus metrics at http://`HOST:PORT`/metrics")
	f.Var(one(&c.LogLevel, parseLevel), "log-level", "log at `LEVEL` and above: debug, info, warn or error")

	f.BoolVar(&c.Sandbox, "sandbox", false, "run against a built-in simulator, on throw-away state, and never reach AWS")
	f.Var(one(&c.SandboxProfile, ec2sim.ParseProfile), "sandbox-profile", "the simulator's `PROFILE`: instant, realistic or hostile")
	return c
}

// Flags has every setting but the grants.
func (c *Config) Flags() *pflag.FlagSet { return c.flags }

// Load fills in what the flags left out from the environment, the config file
// and the defaults, and checks the whole.
func (c *Config) Load() error { return c.load(thisHost()) }

func (c *Config) load(h host) error {
	for _, read := range []func() error{c.readEnvironment, func() error { return c.readFile(h) }} {
		choseFile := c.StateDir != "" && !c.Etcd.Given()
		if err := read(); err != nil {
			return err
		}
		if choseFile && c.Etcd.Given() {
			return errors.New("a state directory is given, but the environment or the config file puts the state in etcd; leave one of them out")
		}
	}
	if err := c.check(); err != nil {
		return err
	}
	if c.Sandbox && c.SandboxProfile == ec2sim.Instant && !c.flags.Changed("api-rate-factor") {
		c.RateFactor = MaxRateFactor
	}
	return c.placeDefaults(h)
}

// companions lists the settings that mean nothing without another.
var companions = [][2]string{
	{"server-cert", "server-key"}, {"server-key", "client-ca"}, {"client-ca", "server-cert"},
	{"etcd-cert", "etcd-key"}, {"etcd-key", "etcd-cert"},
	{"etcd-cert", "store"}, {"etcd-ca", "store"}, {"etcd-lease", "store"}, {"advertise", "store"},
	{"prometheus-token-file", "prometheus-url"},
}

func (c *Config) check() error {
	for _, pair := range companions {
		if c.flags.Changed(pair[0]) && !c.flags.Changed(pair[1]) {
			return fmt.Errorf("--%s needs --%s", pair[0], pair[1])
		}
	}
	for name, positive := range map[string]bool{
		"poll-interval":       c.PollInterval > 0,
		"etcd-lease":          c.Etcd.lease > 0,
		"event-retention":     c.EventAge > 0,
		"event-retention-mib": c.EventMiB > 0,
		"max-capacity":        c.Ceilings.PerRequest > 0,
		"max-total-capacity":  c.Ceilings.Total > 0,
	} {
		if !positive {
			return fmt.Errorf("--%s must be above 0", name)
		}
	}
	switch {
	case !(c.RateFactor >= minRateFactor && c.RateFactor <= MaxRateFactor): // NaN is neither
		return fmt.Errorf("--api-rate-factor must be from %v to %v", minRateFactor, MaxRateFactor)
	case slices.ContainsFunc(c.Listen, listen.Address.IsTCP) && !c.TLS.Given():
		return identity.ErrNeedsTLS
	case !c.Sandbox && c.flags.Changed("sandbox-profile"):
		return errors.New("--sandbox-profile needs --sandbox")
	case c.Sandbox && c.Etcd.Given():
		return errors.New("a sandbox has a simulator to itself, so it cannot share a store; leave out --store or --sandbox")
	case c.Sandbox && c.EventsQueue != "":
		return errors.New("a sandbox reads the simulator's own queue; leave out --events-queue or --sandbox")
	}
	return nil
}
