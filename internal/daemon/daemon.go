package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/cloud/aws"
	"github.com/spotd-project/spotd/internal/cloud/aws/inspect"
	"github.com/spotd-project/spotd/internal/cloud/aws/probe"
	"github.com/spotd-project/spotd/internal/daemon/config"
	"github.com/spotd-project/spotd/internal/daemon/identity"
	"github.com/spotd-project/spotd/internal/daemon/listen"
	"github.com/spotd-project/spotd/internal/daemon/metrics"
	"github.com/spotd-project/spotd/internal/doctor"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/engine"
	"github.com/spotd-project/spotd/internal/inventory"
	"github.com/spotd-project/spotd/internal/ledger"
	"github.com/spotd-project/spotd/internal/sampler"
	"github.com/spotd-project/spotd/internal/service"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/version"
)

// stopGrace is how long calls under way may hold up a stop.
const stopGrace = 2 * time.Second

// A daemon is one run of spotd. Its fields are set by start, and not after.
type daemon struct {
	cfg *config.Config
	log *slog.Logger

	store     *state.Store
	cloud     *aws.Account
	engine    *engine.Engine
	inventory *inventory.Inventory
	ledger    *ledger.Ledger
	service   *service.Service
	metrics   *metrics.Metrics
	// eventsQueue is empty if there is none.
	eventsQueue string

	// tasks end with the daemon's context, which the first of them to fail ends.
	tasks *errgroup.Group
}

// run serves until ctx ends, or a part of the daemon fails.
func run(ctx context.Context, cfg *config.Config) error {
	d := &daemon{cfg: cfg, log: newLogger(cfg.LogLevel), metrics: metrics.New(), eventsQueue: cfg.EventsQueue}
	slog.SetDefault(d.log)
	running, abort := context.WithCancel(ctx)
	defer abort()
	d.tasks, running = errgroup.WithContext(running)

	err := d.start(running)
	if err != nil {
		abort()
		if ctx.Err() != nil {
			err = nil // Being told to stop is no failure, however early it comes.
		}
	}
	err = errors.Join(err, d.tasks.Wait())
	if d.store != nil {
		// Last, since this resigns: no call to EC2 may be under way by then.
		err = errors.Join(err, d.store.Close())
	}
	return err
}

func (d *daemon) start(ctx context.Context) error {
	gate, err := identity.NewGate(d.cfg.Grants, d.cfg.TLS, d.log)
	if err != nil {
		return err
	}
	prometheus, err := sampler.NewPrometheus(d.cfg.Prometheus)
	if err != nil {
		return err
	}
	sim, err := d.connect(ctx)
	if err != nil {
		return err
	}
	var place string
	if d.store, place, err = openStore(ctx, d.cfg); err != nil {
		return err
	}
	facts := []any{"version", version.String(), "region", d.cloud.DefaultRegion(), "state", place}

	var sandboxURL string
	if sim == nil {
		err = bindAccount(ctx, d.store, d.cloud, d.log)
	} else if err = bindSandbox(ctx, d.store); err == nil {
		sandboxURL, err = d.serveHTTP(ctx, "the simulator", "127.0.0.1:0", sim)
		facts = append(facts, "simulator", sandboxURL)
	}
	if err != nil {
		return err
	}

	d.assemble(sandboxURL, prometheus)
	if d.cfg.MetricsListen != "" {
		url, err := d.serveHTTP(ctx, "--metrics-listen", d.cfg.MetricsListen, d.metrics.Handler())
		if err != nil {
			return err
		}
		count := d.metrics.Attach(d.store, d.engine.Sweeps)
		d.tasks.Go(func() error { count(ctx); return nil })
		facts = append(facts, "metrics", url+"/metrics")
	}

	// The state is locked by now, so no twin of this daemon can race for its socket.
	listeners, err := openListeners(d.cfg)
	if err != nil {
		return err
	}
	for _, l := range listeners {
		facts = append(facts, "listen", listen.Of(l).String())
	}
	d.serveAPI(ctx, listeners, gate)
	d.log.Info("serving", append(facts, "account", d.store.Account())...)
	notify(d.log, systemd.SdNotifyReady)

	d.tasks.Go(func() error { return d.lead(ctx) })
	d.tasks.Go(func() error { return feedWatchdog(ctx, d.log, d.engine.Stalled) })
	return nil
}

// assemble makes the parts that stand on the store and on AWS. It starts none of them.
func (d *daemon) assemble(sandboxURL string, prometheus *sampler.Prometheus) {
	sources := sampler.Sources{Prometheus: prometheus, Account: d.cloud}
	d.engine = engine.New(d.store, d.cloud, engine.Options{PollInterval: d.cfg.PollInterval, Sources: sources, Logger: d.log})
	d.inventory = &inventory.Inventory{Store: d.store, Account: d.cloud, Inspector: inspect.New(d.cloud), Log: d.log}
	d.ledger = &ledger.Ledger{Store: d.store, Account: d.cloud, Log: d.log}
	admitter := &admission.Admitter{
		Store: d.store, Account: d.cloud, Inventory: d.inventory, Sources: sources, Log: d.log, Ceilings: d.cfg.Ceilings,
		Catalog: func(region string) admission.Catalog { return d.cloud.Client(region) },
	}
	d.service = service.New(service.Options{
		Store: d.store, Admitter: admitter, Inventory: d.inventory, Ledger: d.ledger, Log: d.log, Region: d.cloud.DefaultRegion(), SandboxURL: sandboxURL,
		Doctor: &doctor.Doctor{Store: d.store, Planner: admitter, Account: probe.New(d.cloud), EventsQueue: d.eventsQueue},
		Live:   d.engine.Live,
	})
}

// connect finds AWS. For a sandbox, it returns the simulator that stands for it.
func (d *daemon) connect(ctx context.Context) (sim *ec2sim.Sim, err error) {
	opts := aws.Options{Region: d.cfg.Region, RateFactor: d.cfg.RateFactor, OnCall: d.metrics.ObserveCall}
	if d.cfg.Sandbox {
		// With a fixed seed, new ids would repeat those in a state that was kept.
		sim = ec2sim.New(ec2sim.Options{Profile: d.cfg.SandboxProfile, Seed: rand.Uint64()})
		opts.Sandbox = sim.Client()
	}
	if d.cloud, err = aws.Connect(ctx, opts); err == nil && sim != nil {
		d.eventsQueue = fmt.Sprintf("https://sqs.%s.amazonaws.com/%s/%s", d.cloud.DefaultRegion(), ec2sim.AccountID, ec2sim.EventQueueName)
	}
	return sim, err
}

func (d *daemon) serveAPI(ctx context.Context, listeners []net.Listener, gate *identity.Gate) {
	// A stop waits for handshakes, so a silent connection must not get long.
	server := d.service.NewServer(identity.Identify, grpc.Creds(gate), grpc.ConnectionTimeout(5*time.Second))
	for _, l := range listeners {
		d.tasks.Go(func() error {
			if err := server.Serve(l); ctx.Err() == nil {
				return fmt.Errorf("stopped serving at %s: %w", listen.Of(l), err)
			}
			return nil
		})
	}
	d.tasks.Go(func() error {
		<-ctx.Done()
		d.log.Info("stopping; EC2 keeps the capacity up")
		notify(d.log, systemd.SdNotifyStopping)
		d.service.Stop()
		defer time.AfterFunc(stopGrace, server.Stop).Stop()
		server.GracefulStop()
		return nil
	})
}

// serveHTTP returns the URL at which it serves.
func (d *daemon) serveHTTP(ctx context.Context, purpose, address string, handler http.Handler) (string, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return "", fmt.Errorf("%s: %w", purpose, err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	context.AfterFunc(ctx, func() { server.Close() })
	d.tasks.Go(func() error {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("%s: %w", purpose, err)
		}
		return nil
	})
	return "http://" + l.Addr().String(), nil
}
