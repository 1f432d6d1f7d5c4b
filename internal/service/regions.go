package service

import (
	"strings"
	"sync"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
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

// check checks the regions that a call's input names, each of which becomes part of a host's name.
func (r *namedRegions) check(caller access.Caller, input any) error {
	var requests []*spotdv1.SpotRequest
	switch in := input.(type) {
	case interface{ GetRegion() string }:
		if name := in.GetRegion(); name != "" && !spec.IsRegion(name) {
			return refusal.Invalidf("region", "%.80q is not valid; use a region, such as us-east-1", name)
		}
		return r.add(caller, in.GetRegion())
	case interface{ GetSpotRequests() []*spotdv1.SpotRequest }:
		requests = in.GetSpotRequests()
	case *spotdv1.CreateSpotRequestRequest:
		requests = append(requests, in.SpotRequest)
	}
	for _, request := range requests {
		// Admission refuses one that is not valid, together with the spec's other faults.
		if name := strings.TrimSpace(request.GetSpec().GetRegion()); spec.IsRegion(name) {
			if err := r.add(caller, name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *namedRegions) add(caller access.Caller, name string) error {
	if caller.HasEverywhere(access.Admin) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.names[name] && len(r.names) >= maxNamedRegions {
		return refusal.Newf(refusal.Limit, "more than %d regions have been asked about since spotd started; ask as an admin with no selector", maxNamedRegions)
	}
	r.names[name] = true
	return nil
}
