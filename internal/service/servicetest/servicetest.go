// Package servicetest runs a whole spotd inside a test: the real service, store,
// engine and AWS adapter, over gRPC and against the simulator. It opens no
// socket, so it also runs in virtual time inside a testing/synctest bubble.
package servicetest

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/cloud/aws"
	"github.com/spotd-project/spotd/internal/cloud/aws/inspect"
	"github.com/spotd-project/spotd/internal/cloud/aws/probe"
	"github.com/spotd-project/spotd/internal/doctor"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/engine"
	"github.com/spotd-project/spotd/internal/inventory"
	"github.com/spotd-project/spotd/internal/ledger"
	"github.com/spotd-project/spotd/internal/sampler"
	"github.com/spotd-project/spotd/internal/service"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/state"
)

// patience is how long Await waits. In virtual time it passes in a moment.
const patience = time.Hour

const queueURL = "http://sandbox.invalid/" + ec2sim.AccountID + "/" + ec2sim.EventQueueName

// Options describe a daemon. The zero value has an instant simulator of its own.
type Options struct {
	Sim      *ec2sim.Sim
	State    state.Options
	Ceilings admission.Ceilings
	// PollInterval defaults to 15 seconds.
	PollInterval time.Duration
	// Logger defaults to one that discards.
	Logger *slog.Logger
	// NoEngine leaves the engine stopped, so that nothing is decided.
	NoEngine bool
	// AWS replaces the simulator's own client, so that a test can come between the two.
	AWS *http.Client
	// Middleware comes between the adapter and the SDK.
	Middleware []aws.Middleware
	// EventsQueue has the daemon read the simulator's queue.
	EventsQueue bool
	// Prometheus has no URL for a daemon without one.
	Prometheus sampler.PrometheusOptions
	// OpenStore replaces the opening of a state file.
	OpenStore func() (*state.Store, error)
}

// A Daemon is spotd with an admin's client. Its fields other than Sim and
// Options are replaced by each Start, and its clients end with Stop.
type Daemon struct {
	spotdv1.SpotRequestServiceClient
	Conn      *grpc.ClientConn
	Server    *grpc.Server
	Service   *service.Service
	Inventory *inventory.Inventory
	Store     *state.Store
	Cloud     *aws.Account
	Sim       *ec2sim.Sim
	// Options may be changed between Stop and Start.
	Options Options

	t    testing.TB
	path string
	stop func()
}

// Start starts a daemon on new state. It stops when the test ends.
func Start(t testing.TB, opts Options) *Daemon {
	t.Helper()
	d := &Daemon{Sim: opts.Sim, Options: opts, t: t, path: filepath.Join(t.TempDir(), "state.db"), stop: func() {}}
	if d.Sim == nil {
		d.Sim = ec2sim.New(ec2sim.Options{})
	}
	t.Cleanup(d.Stop)
	d.Start()
	return d
}

// Start starts a stopped daemon again, on the same state and simulator.
func (d *Daemon) Start() {
	d.t.Helper()
	opts, logger := d.Options, cmp.Or(d.Options.Logger, slog.New(slog.DiscardHandler))
	if opts.OpenStore == nil {
		opts.OpenStore = func() (*state.Store, error) { return state.Open(d.path, opts.State) }
	}
	ctx, cancel := context.WithCancel(context.Background())
	d.stop = cancel
	var err error
	d.Cloud, err = aws.Connect(ctx, aws.Options{Sandbox: cmp.Or(opts.AWS, d.Sim.Client()), Middleware: opts.Middleware})
	d.must(err)
	d.Store, err = opts.OpenStore()
	d.must(err)
	d.must(d.Store.BindAccount(ctx, ec2sim.AccountID))
	sources := sampler.Sources{Account: d.Cloud}
	sources.Prometheus, err = sampler.NewPrometheus(opts.Prometheus)
	d.must(err)
	e := engine.New(d.Store, d.Cloud, engine.Options{PollInterval: cmp.Or(opts.PollInterval, 15*time.Second), Sources: sources, Logger: logger})
	d.Inventory = &inventory.Inventory{Store: d.Store, Account: d.Cloud, Inspector: inspect.New(d.Cloud), Log: logger}
	admitter := &admission.Admitter{
		Store: d.Store, Account: d.Cloud, Inventory: d.Inventory, Sources: sources, Log: logger, Ceilings: opts.Ceilings,
		Catalog: func(region string) admission.Catalog { return d.Cloud.Client(region) },
	}
	books := &ledger.Ledger{Store: d.Store, Account: d.Cloud, Log: logger}
	examiner := &doctor.Doctor{Store: d.Store, Planner: admitter, Account: probe.New(d.Cloud)}
	if opts.EventsQueue {
		examiner.EventsQueue = queueURL
	}
	d.Service = service.New(service.Options{
		Store: d.Store, Admitter: admitter, Inventory: d.Inventory, Log: logger, Region: d.Cloud.DefaultRegion(),
		Doctor: examiner, Ledger: books, Live: e.Live,
	})
	d.Server = d.Service.NewServer(identify)

	listener := bufconn.Listen(1 << 20)
	d.Conn, err = grpc.NewClient("passthrough:///spotd",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	d.must(err)
	d.SpotRequestServiceClient = spotdv1.NewSpotRequestServiceClient(d.Conn)

	var running sync.WaitGroup
	running.Go(func() { _ = d.Server.Serve(listener) }) // It fails only if Stop came first.
	if !opts.NoEngine {
		running.Go(func() { e.Run(ctx) })
		running.Go(func() { books.Keep(ctx) })
	}
	if opts.EventsQueue {
		running.Go(func() { _ = d.Cloud.Notices(ctx, queueURL, e.Notify) }) // It fails only for a malformed URL.
	}
	d.stop = sync.OnceFunc(func() {
		d.Service.Stop()
		d.must(d.Conn.Close())
		d.Server.GracefulStop()
		e.HandOver()
		cancel()
		running.Wait()
		d.must(d.Store.Close())
	})
}

// Stop stops the daemon, if it runs, and leaves the simulator as it is.
func (d *Daemon) Stop() { d.stop() }

// Restart is Stop and then Start.
func (d *Daemon) Restart() {
	d.t.Helper()
	d.Stop()
	d.Start()
}

func (d *Daemon) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// The headers in which a test says who calls.
const (
	nameKey     = "test-name"
	roleKey     = "test-role"
	selectorKey = "test-selector"
)

// As returns a context whose calls are made in a role, by a caller named after
// it, such as "test-viewer". Other calls are those of "test-admin".
func As(ctx context.Context, role access.Role) context.Context {
	return AsCaller(ctx, access.Caller{Name: "test-" + role.String(), Grants: []access.Grant{{Role: role}}})
}

// AsCaller returns a context whose calls are made by a caller.
func AsCaller(ctx context.Context, caller access.Caller) context.Context {
	ctx = metadata.AppendToOutgoingContext(ctx, nameKey, caller.Name)
	for _, g := range caller.Grants {
		ctx = metadata.AppendToOutgoingContext(ctx, roleKey, g.Role.String(), selectorKey, g.Scope.String())
	}
	return ctx
}

func identify(ctx context.Context) (_ access.Caller, err error) {
	headers, _ := metadata.FromIncomingContext(ctx)
	if len(headers[nameKey]) == 0 {
		return access.NewCaller("test-admin", access.Grant{Role: access.Admin}), nil
	}
	grants := make([]access.Grant, len(headers[roleKey]))
	for i, role := range headers[roleKey] {
		if grants[i].Role, err = access.ParseRole(role); err == nil && headers[selectorKey][i] != "" {
			grants[i].Scope, err = access.ParseScope(headers[selectorKey][i])
		}
		if err != nil {
			return access.Caller{}, err
		}
	}
	return access.NewCaller(headers[nameKey][0], grants...), nil
}

// Await waits until a request's stored record, which is nil while there is
// none, meets a condition. It fails the test after an hour.
func (d *Daemon) Await(name string, met func(*state.Record) bool) *state.Record {
	d.t.Helper()
	changed := make(chan struct{}, 1)
	defer d.Store.Subscribe(func(string) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})()
	for deadline := time.After(patience); ; {
		r := d.Store.Get(name)
		if met(r) {
			return r
		}
		select {
		case <-changed:
		case <-deadline:
			if r == nil {
				d.t.Fatalf("waited in vain for %s, which does not exist", name)
			}
			d.t.Fatalf("waited in vain for %s; its status is %v", name, r.Progress.Status)
		}
	}
}

// AwaitPhase waits until a request is in a phase at its latest generation.
func (d *Daemon) AwaitPhase(name string, phase spotdv1.Status_Phase) *spotdv1.Status {
	d.t.Helper()
	return d.Await(name, func(r *state.Record) bool {
		return r != nil && r.Progress.Status.GetPhase() == phase && r.Progress.Status.ObservedGeneration == r.Desired.Request.Generation
	}).Progress.Status
}

// AwaitGone waits until there is no request of a name.
func (d *Daemon) AwaitGone(name string) {
	d.t.Helper()
	d.Await(name, func(r *state.Record) bool { return r == nil })
}
