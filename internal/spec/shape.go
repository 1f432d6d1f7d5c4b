package spec

import (
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
)

// Shape returns only the fields of s that are fixed for the life of a group of
// its kind, outside pools and launch. Two specs can share an EC2 object only if
// their shapes are proto.Equal. A value that EC2 cannot tell from an unset field
// is left out, and no message is left empty, so a stored shape stays equal when
// a later release adds a field.
func Shape(s *spotdv1.Spec) *spotdv1.Spec {
	shape := &spotdv1.Spec{}
	for _, f := range shapeFields()[s.GetKind()] {
		from, leaf := s.ProtoReflect(), f.Steps[len(f.Steps)-1]
		parents := f.Steps[:len(f.Steps)-1]
		for _, fd := range parents {
			from = from.Get(fd).Message()
		}
		if !from.Has(leaf) || f.implied != "" && spell(leaf, from.Get(leaf)) == f.implied {
			continue
		}
		to := shape.ProtoReflect()
		for _, fd := range parents {
			to = to.Mutable(fd).Message()
		}
		to.Set(leaf, from.Get(leaf))
	}
	return proto.CloneOf(shape)
}

// shapeFields has the fields of a [Shape], by kind.
var shapeFields = sync.OnceValue(func() map[spotdv1.Kind][]Field {
	byKind := map[spotdv1.Kind][]Field{}
	for number := range spotdv1.Kind_name {
		kind := spotdv1.Kind(number)
		byKind[kind] = lists.Filter(leaves, func(f Field) bool {
			top := f.Steps[0].Name()
			return f.Rule(kind).Effect == newGroup && top != "pools" && top != "launch"
		})
	}
	return byKind
})

// WithRevision returns the spec that an undo or a rollback aims at: earlier's
// launch, template, types, places, pools and shape, with current's capacity,
// tags and policies, as far as earlier's kind can carry them. If the two count
// capacity in different units, the amounts are earlier's too: 64 vCPUs must not
// come back as 64 instances.
func WithRevision(current, earlier *spotdv1.Spec) *spotdv1.Spec {
	merged := proto.CloneOf(earlier)
	to, from := merged.ProtoReflect(), proto.CloneOf(current).ProtoReflect()
	for _, f := range leaves {
		effect, top := f.Rule(earlier.Kind).Effect, f.Steps[0]
		switch {
		case !f.standing || effect != local && effect != modify:
		case current.CapacityUnit != earlier.CapacityUnit && holdsAmount(top):
		case from.Has(top):
			to.Set(top, from.Get(top))
		default:
			to.Clear(top)
		}
	}
	carryTags(merged, current)
	return merged
}

func holdsAmount(fd protoreflect.FieldDescriptor) bool {
	switch fd.Name() {
	case "capacity", "on_demand_capacity", "fallback", "rollout", "scaling":
		return true
	}
	return false
}
