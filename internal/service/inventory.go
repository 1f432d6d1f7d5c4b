package service

import (
	"context"
	"sync"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
)

func (s *Service) Inspect(ctx context.Context, in *spotdv1.InspectRequest) (*spotdv1.InspectResponse, error) {
	if err := s.checkRegion(ctx, in.Region); err != nil {
		return nil, err
	}
	return s.Inventory.Inspect(ctx, in.Region, in.Ids)
}

func (s *Service) ListStrays(ctx context.Context, in *spotdv1.ListStraysRequest) (*spotdv1.ListStraysResponse, error) {
	if err := s.checkRegion(ctx, in.Region); err != nil {
		return nil, err
	}
	strays, err := s.Inventory.Strays(ctx, in.Region)
	return &spotdv1.ListStraysResponse{Strays: strays}, err
}

func (s *Service) ListPrices(ctx context.Context, in *spotdv1.ListPricesRequest) (*spotdv1.ListPricesResponse, error) {
	if err := s.checkRegion(ctx, in.Region); err != nil {
		return nil, err
	}
	return s.Inventory.Prices(ctx, in)
}

// maxNamedRegions is well above the number that AWS has. Each costs clients and
// metrics for good, so those who may only read must not be able to invent them.
const maxNamedRegions = 100

// namedRegions are those that callers below admin have asked about.
type namedRegions struct {
	mu    sync.Mutex
	names map[string]bool
}

func (r *namedRegions) admit(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names == nil {
		r.names = map[string]bool{"": true}
	}
	if len(r.names) < maxNamedRegions {
		r.names[name] = true
	}
	return r.names[name]
}

// checkRegion checks the region that a call asks about, whose name becomes part of a host's.
func (s *Service) checkRegion(ctx context.Context, name string) error {
	if name != "" && !spec.IsRegion(name) {
		return refusal.Invalidf("region", "%.80q is not valid; use a region, such as us-east-1", name)
	}
	if callerOf(ctx).Role != access.Admin && !s.regions.admit(name) {
		return refusal.Newf(refusal.Limit, "more than %d regions have been asked about since spotd started; ask as an admin", maxNamedRegions)
	}
	return nil
}
