// Package service serves the spotd.v1 API over gRPC. It checks access, shows
// and pages what is stored, and streams events. Changes go to package admission,
// and questions about EC2 to package inventory.
//
// Callers can rely on this:
//
//   - A caller's role, and then the size of the input, are checked before it is decoded.
//   - Handlers return plain errors, and errors.go alone makes status codes of them.
//   - Handlers read requests through record and snapshot, which have only those that the caller sees.
//   - A request's user data leaves only in replies to an admin of that request.
package service

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/health"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/admission"
	"github.com/spotd-project/spotd/internal/doctor"
	"github.com/spotd-project/spotd/internal/inventory"
	"github.com/spotd-project/spotd/internal/ledger"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/state"
	"github.com/spotd-project/spotd/internal/version"
)

// The stated limits of Watch.
const (
	MaxWatchers   = 5000 // at a time
	MaxWatchNames = 5000 // in one Watch
)

// Options are what a service stands on.
type Options struct {
	// The Admitter serves the calls that change something, and the Inventory those that ask about EC2.
	// The Doctor serves Diagnose.
	*admission.Admitter
	*doctor.Doctor
	*inventory.Inventory

	Store  *state.Store
	Ledger *ledger.Ledger
	// Live is what the engine knows of a request beyond what is stored: when EC2 was
	// last read for it, if ever, and a condition while its decisions cannot be committed.
	Live func(name string) (observed time.Time, storage *spotdv1.Condition)
	Log  *slog.Logger
	// Region is that of requests that name none.
	Region string
	// SandboxURL is the simulator's, if the daemon runs one.
	SandboxURL string
}

// A Service implements [spotdv1.SpotRequestServiceServer]. Serve it with
// [Service.NewServer], which checks access and translates errors.
type Service struct {
	// The "unsafe" base has no stubs, so a call that nothing serves fails to compile.
	spotdv1.UnsafeSpotRequestServiceServer
	Options

	health   *health.Server
	serving  context.Context // ends at Stop
	stop     context.CancelFunc
	watchers atomic.Int32
	regions  namedRegions
}

// New returns a service, and sets it as the Admitter's Callers. It starts nothing.
func New(opts Options) *Service {
	s := &Service{Options: opts, health: health.NewServer(), regions: namedRegions{names: map[string]bool{"": true}}}
	s.Callers = s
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
	info := &spotdv1.ServerInfo{
		Version:    version.String(),
		StoreId:    s.Store.ID(),
		Account:    s.Store.Account(),
		Region:     s.Region,
		SandboxUrl: s.SandboxURL,
		Caller:     caller.Name,
		Role:       access.None.String(),
		Leader:     s.Store.Leader(),
	}
	others := slices.Clone(caller.Grants)
	if i := slices.IndexFunc(others, func(g access.Grant) bool { return g.Scope.IsAll() }); i >= 0 {
		info.Role = others[i].Role.String()
		others = slices.Delete(others, i, i+1)
	}
	for _, g := range others {
		info.ScopedGrants = append(info.ScopedGrants, &spotdv1.ScopedGrant{Role: g.Role.String(), LabelSelector: g.Scope.String()})
	}
	return info, nil
}
