package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A mask is the parts of a request that an update replaces.
type mask []maskPath

// A maskPath leads from a SpotRequest to a field, or to one key of a map.
type maskPath struct {
	text   string
	fields []protoreflect.FieldDescriptor
	key    *string
}

// parseMask reads an update's paths. With none, it takes those that are set in values.
func parseMask(paths []string, values *spotdv1.SpotRequest) (mask, error) {
	if err := refusal.CheckLength("update_mask.paths", len(paths), MaxMaskPaths); err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		paths = setPaths("", (&spotdv1.SpotRequest{Labels: values.Labels, Spec: values.Spec}).ProtoReflect())
	} else if slices.Equal(paths, []string{"*"}) {
		paths = []string{"labels", "spec"}
	}
	var m mask
	var faults spec.Faults
	for i, text := range paths {
		path, err := parseMaskPath(text)
		if err != nil {
			faults = append(faults, spec.Fault{Path: fmt.Sprintf("update_mask.paths[%d]", i), Message: err.Error()})
		}
		m = append(m, path)
	}
	return m, refusal.ForFaults(refusal.Invalid, faults...)
}

func parseMaskPath(text string) (maskPath, error) {
	path := maskPath{text: text}
	if top, _, _ := strings.Cut(text, "."); top != "spec" && top != "labels" {
		return path, fmt.Errorf(`%.80q cannot be updated; use paths under spec or labels, such as spec.capacity, or "*" alone`, text)
	}
	message := (*spotdv1.SpotRequest)(nil).ProtoReflect().Descriptor()
	for {
		name, rest, deeper := strings.Cut(text, ".")
		fd := message.Fields().ByName(protoreflect.Name(name))
		if fd == nil {
			return path, fmt.Errorf("%.80q names no field: there is no %.80q in %s", path.text, name, message.Name())
		}
		path.fields = append(path.fields, fd)
		switch {
		case !deeper:
			return path, nil
		case fd.IsMap():
			path.key = new(strings.TrimSuffix(strings.TrimPrefix(rest, "`"), "`"))
			return path, nil
		case !isSection(fd):
			return path, fmt.Errorf("%.80q leads inside %s, which is replaced whole; end the path there", path.text, name)
		}
		text, message = rest, fd.Message()
	}
}

// isSection reports whether a field holds further fields, as against a value, a list or a map.
func isSection(fd protoreflect.FieldDescriptor) bool {
	return fd.Message() != nil && !fd.IsList() && !fd.IsMap() && fd.Message().ParentFile().Package() == fd.ParentFile().Package()
}

func setPaths(prefix string, m protoreflect.Message) (paths []string) {
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		// A section with an unknown field is taken whole, so that it is refused and not dropped.
		if path := prefix + string(fd.Name()); isSection(fd) && len(v.Message().GetUnknown()) == 0 {
			paths = append(paths, setPaths(path+".", v.Message())...)
		} else {
			paths = append(paths, path)
		}
		return true
	})
	return paths
}

// apply copies the masked parts of values into request, and clears those that values lacks.
func (m mask) apply(request, values *spotdv1.SpotRequest) {
	source := proto.CloneOf(values).ProtoReflect()
	for _, path := range m {
		path.apply(request.ProtoReflect(), source)
	}
}

func (p maskPath) apply(to, from protoreflect.Message) {
	parents, leaf := p.fields[:len(p.fields)-1], p.fields[len(p.fields)-1]
	for _, fd := range parents {
		if !from.Has(fd) && !to.Has(fd) {
			return
		}
		to, from = to.Mutable(fd).Message(), from.Get(fd).Message()
	}
	if p.key != nil {
		key := protoreflect.ValueOfString(*p.key).MapKey()
		if value := from.Get(leaf).Map().Get(key); value.IsValid() {
			to.Mutable(leaf).Map().Set(key, value)
		} else {
			to.Mutable(leaf).Map().Clear(key)
		}
		return
	}
	// The members of a oneof are spellings of one value.
	if oneof := leaf.ContainingOneof(); oneof != nil {
		if set := from.WhichOneof(oneof); set != nil {
			leaf = set
		} else if set := to.WhichOneof(oneof); set != nil {
			leaf = set
		}
	}
	if from.Has(leaf) {
		to.Set(leaf, from.Get(leaf))
	} else {
		to.Clear(leaf)
	}
}

// touches reports whether the mask names a path, or something above or below it.
func (m mask) touches(path string) bool {
	return slices.ContainsFunc(m, func(p maskPath) bool {
		return strings.HasPrefix(path+".", p.text+".") || strings.HasPrefix(p.text, path+".")
	})
}

func (m mask) setsCapacity() bool {
	return slices.ContainsFunc(m, func(p maskPath) bool { return p.text == "spec.capacity" || p.text == "spec.on_demand_capacity" })
}

// pins returns last, less the aliases that the mask covers in s, the spec with the mask applied.
func (m mask) pins(s *spotdv1.Spec, last *statepb.Revision) *statepb.Revision {
	kept := &statepb.Resolved{ImageAliases: maps.Clone(last.Resolved.ImageAliases)}
	if !m.touches("spec.launch_template") {
		kept.Blueprints = last.Resolved.Blueprints
	}
	maps.DeleteFunc(kept.ImageAliases, func(alias, _ string) bool {
		inPools := slices.ContainsFunc(s.GetPools(), func(p *spotdv1.Pool) bool { return strings.TrimSpace(p.Launch.GetImage()) == alias })
		onTop := strings.TrimSpace(s.GetLaunch().GetImage()) == alias
		return onTop && m.touches("spec.launch.image") || inPools && m.touches("spec.pools")
	})
	return &statepb.Revision{Spec: last.Spec, Resolved: kept}
}
