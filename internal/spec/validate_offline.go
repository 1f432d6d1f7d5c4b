package spec

import (
	"slices"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// anyRegion stands in for a daemon's default. No check turns on which it is.
const anyRegion = "us-east-1"

// ValidateOffline checks a request as it was typed, with no knowledge of what is stored or what EC2 runs.
// The tolerable faults are those that refuse a new request, and not one that is stored or adopted with them.
func ValidateOffline(given *spotdv1.SpotRequest, now time.Time) (faults, tolerable Faults) {
	r := ShallowCopy(given)
	r.Spec = Complete(given.Spec, nil, anyRegion)
	s := r.Spec
	stored := s // With the same spec stored, only the name, the labels and the ids to adopt are checked.
	if faults = Validate(r, stored, now); s == nil {
		return faults, nil
	}
	var adopted *spotdv1.Spec
	asNew := CheckKind(given.Spec)
	if len(r.Adopt) > 0 {
		adopted, asNew = asInEC2(given.Spec), Validate(r, nil, now)
	}
	// Only a spec within the limits on size is safe to check further.
	if exceedsSizes(s, &spotdv1.Spec{}) {
		if adopted == nil {
			return append(faults, faultsBeyond(s, nil, s, now)...), nil
		}
		return faults, faultsBeyond(s, nil, s, now)
	}
	faults = append(faults, faultsBeyond(s, adopted, s, now)...)
	for _, f := range slices.Concat(asNew, allFaults(s, nil, now)).Without(faults) {
		if !slices.Contains(tolerable, f) {
			tolerable = append(tolerable, f)
		}
	}
	return faults, tolerable
}

// asInEC2 returns as much of a spec as an adoption could find in EC2, which knows nothing of spotd's policies.
func asInEC2(given *spotdv1.Spec) *spotdv1.Spec {
	s := ShallowCopy(given)
	s.Rollout, s.Drain, s.Fallback, s.Scaling, s.Availability = nil, nil, nil, nil, nil
	if s.GetCapacity() < 0 {
		s.Capacity = nil
	}
	if !IsRegion(s.GetRegion()) {
		s.Region = nil
	}
	return Complete(s, nil, anyRegion)
}
