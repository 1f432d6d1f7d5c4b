package service

import (
	"context"
	"sync"

	"github.com/spotd-project/spotd/internal/cloud/aws"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
)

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

// region returns the region that a call's field of that name asks for. The name
// becomes part of a host's, so its shape is checked first.
func (s *Service) region(ctx context.Context, name string) (*aws.Region, error) {
	if name != "" && !spec.IsRegion(name) {
		return nil, invalidf("region", "%.80q is not valid; use a region, such as us-east-1", name)
	}
	if callerOf(ctx).Role != access.Admin && !s.regions.admit(name) {
		return nil, refusef(overLimit, "more than %d regions have been asked about since spotd started; ask as an admin", maxNamedRegions)
	}
	return s.cloud.Client(name), nil
}
