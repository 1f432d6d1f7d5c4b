package spec

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// Complete returns a spec in canonical form, with its region, capacity and state. If
// that equals previous it is previous, which spares all later steps their work.
func Complete(given, previous *spotdv1.Spec, defaultRegion string) *spotdv1.Spec {
	if given == nil || given == previous {
		return given
	}
	s := Canonical(given)
	s.Region = new(cmp.Or(s.GetRegion(), previous.GetRegion(), defaultRegion))
	if previous != nil {
		s.Capacity = cmp.Or(s.Capacity, previous.Capacity)
	}
	if s.Capacity = cmp.Or(s.Capacity, new(int32(1))); CanSleep(s) {
		s.State = cmp.Or(s.State, previous.GetState())
	}
	if proto.Equal(s, previous) {
		return previous
	}
	return s
}
