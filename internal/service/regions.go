package service

import (
	"sync"

	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
)

// maxNamedRegions is well above the number that AWS has. Each costs clients and
// metrics for good, so those who may only read must not be able to invent them.
const maxNamedRegions = 100

// namedRegions are those that callers other than an admin of every request have asked about.
type namedRegions struct {
	mu    sync.Mutex
	names map[string]bool
}

// check checks the region that a call asks about, whose name becomes part of a host's.
func (r *namedRegions) check(caller access.Caller, name string) error {
	if name != "" && !spec.IsRegion(name) {
		return refusal.Invalidf("region", "%.80q is not valid; use a region, such as us-east-1", name)
	}
	if caller.HasEverywhere(access.Admin) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.names[name] && len(r.names) >= maxNamedRegions {
		return refusal.Newf(refusal.Limit, "more than %d regions have been asked about since spotd started; ask as an admin", maxNamedRegions)
	}
	r.names[name] = true
	return nil
}
