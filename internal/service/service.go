// Package service serves the spotd.v1 API over gRPC.
//
// Callers can rely on this:
//
//   - A mutation commits together with its events and its receipt, or not at
//     all. One that changes nothing writes nothing. None writes to EC2.
//   - Every change of a spec takes one path: draft (edit.go), look up
//     (lookup.go), judge (judge.go) and commit (batch.go). Plan stops short of
//     the last.
//   - Handlers return plain errors, and errors.go alone makes status codes of them.
//   - User data leaves only in replies to an admin.
package service

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/health"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud/aws"
	"github.com/spotd-project/spotd/internal/cloud/aws/inspect"
	"github.com/spotd-project/spotd/internal/engine"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/version"
)

// The stated limits of the API.
const (
	MaxApplyRequests = 2000 // in one Apply or Plan
	MaxWatchers      = 5000 // at a time
	MaxWatchNames    = 5000 // in one Watch
	MaxRequestID     = 128  // bytes
	MaxMaskPaths     = 1000 // in one update_mask
	MaxPriceTypes    = 300  // in one ListPrices
)

// Options are what a service stands on.
type Options struct {
	Store  *state.Store
	Cloud  *aws.Account
	Engine *engine.Engine
	Logger *slog.Logger
	// Ceilings that are 0 take those of DefaultCeilings.
	Ceilings Ceilings
	// SandboxURL is the simulator's, if the daemon runs one.
	SandboxURL string
}

// A Service implements [spotdv1.SpotRequestServiceServer]. Serve it with
// [Service.NewServer], which checks access and translates errors.
type Service struct {
	spotdv1.UnimplementedSpotRequestServiceServer

	store      *state.Store
	cloud      *aws.Account
	inspector  *inspect.Inspector
	engine     *engine.Engine
	log        *slog.Logger
	ceilings   Ceilings
	sandboxURL string

	health   *health.Server
	serving  context.Context // ends at Stop
	stop     context.CancelFunc
	watchers atomic.Int32
	tally    tally
	regions  namedRegions
	// orphaned has the names of requests that this store has forgotten, as by a restore, while EC2 has not.
	orphaned sync.Map
}

// New returns a service. It starts nothing.
func New(opts Options) *Service {
	s := &Service{
		store:      opts.Store,
		cloud:      opts.Cloud,
		inspector:  inspect.New(opts.Cloud),
		engine:     opts.Engine,
		log:        cmp.Or(opts.Logger, slog.Default()),
		sandboxURL: opts.SandboxURL,
		health:     health.NewServer(),
		ceilings: Ceilings{
			PerRequest: cmp.Or(opts.Ceilings.PerRequest, DefaultCeilings.PerRequest),
			Total:      cmp.Or(opts.Ceilings.Total, DefaultCeilings.Total),
		},
	}
	s.serving, s.stop = context.WithCancel(context.Background())
	return s
}

// Stop marks health as not serving and ends every stream with UNAVAILABLE, so
// that a graceful stop of the server need not wait for them. A stream whose
// client has stopped reading ends only with its connection.
func (s *Service) Stop() {
	s.health.Shutdown()
	s.stop()
}

func (s *Service) GetServerInfo(ctx context.Context, _ *spotdv1.GetServerInfoRequest) (*spotdv1.ServerInfo, error) {
	caller := callerOf(ctx)
	return &spotdv1.ServerInfo{
		Version:    version.String(),
		StoreId:    s.store.ID(),
		Account:    s.store.Account(),
		Region:     s.cloud.DefaultRegion(),
		SandboxUrl: s.sandboxURL,
		Caller:     caller.Name,
		Role:       caller.Role.String(),
		Leader:     s.store.Leader(),
	}, nil
}
