package manifest

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/spec"
)

var (
	requestPath = regexp.MustCompile(`^spot_request(?:s\[(\d+)\])?(?:\.|$)`)
	pathStep    = regexp.MustCompile(`^(\w+)(?:\[(\d+)\])?\.?`)
	listIndex   = regexp.MustCompile(`\[\d+\]`)
)

// Locate turns one of the daemon's violations, about a call that carried
// s.Requests, into a fault at the nearest place in the files.
func (s *Set) Locate(field, description string) Fault {
	match := requestPath.FindStringSubmatch(field)
	if match == nil {
		return Fault{Path: field, Message: description}
	}
	i, _ := strconv.Atoi(match[1]) // No index means the only request.
	if i >= len(s.Requests) {
		return Fault{Path: field, Message: description}
	}
	return s.place(i, spec.Fault{Path: field[len(match[0]):], Message: description})
}

// Place gives the faults of s.Requests[i] their places in the files. If the request was read
// only in part, it leaves out those about what the request lacks, which has a fault already.
func (s *Set) Place(i int, faults spec.Faults) (placed Faults) {
	for _, f := range faults {
		if !s.origins[i].partial || holds(s.Requests[i].ProtoReflect(), f.Path) {
			placed = append(placed, s.place(i, f))
		}
	}
	return placed
}

func (s *Set) place(i int, f spec.Fault) Fault {
	at, path := find(s.origins[i].node, s.Requests[i].ProtoReflect(), f.Path)
	return Fault{Position: positionOf(s.origins[i].file, at), Request: clip(s.Requests[i].GetName()), Path: path, Message: s.spill.unquote(at, f.Message)}
}

// holds reports whether a message has a value at a path. Any entry of a list will do, since a fault counts them in another order.
func holds(message protoreflect.Message, path string) bool {
	step := pathStep.FindStringSubmatch(path)
	if step == nil {
		return true
	}
	field, rest := fieldNamed(message.Descriptor(), step[1]), path[len(step[0]):]
	switch {
	case field == nil || !message.Has(field):
		return false
	case !isSection(field):
		return true
	case !field.IsList():
		return holds(message.Get(field).Message(), rest)
	}
	for list, i := message.Get(field).List(), 0; i < list.Len(); i++ {
		if holds(list.Get(i).Message(), rest) {
			return true
		}
	}
	return false
}

// find follows a path through a mapping and the message that was read from it,
// as far as the file goes. It also returns the path, less any index that is not
// the file's.
func find(n *yaml.Node, message protoreflect.Message, path string) (*yaml.Node, string) {
	at, rest := n, path
	for {
		step := pathStep.FindStringSubmatch(rest)
		if step == nil {
			return at, path
		}
		field := fieldNamed(message.Descriptor(), step[1])
		if field == nil {
			return at, path
		}
		e, ok := lookUp(n, step[1], fold)
		if !ok && isUserData(field) {
			e, ok = userDataEntry(n)
		}
		if !ok {
			return at, path
		}
		at, n = e.key, e.value
		switch {
		case field.IsMap():
			if e, ok := lookUp(n, mapKey(rest[len(step[1]):]), verbatim); ok {
				at = e.key
			}
			return at, path
		case field.IsList():
			list, typed := message.Get(field).List(), items(n)
			i, err := strconv.Atoi(step[2])
			if err != nil {
				return at, path
			}
			done := path[:len(path)-len(rest)]
			if i = typedIndex(message, field, i); i < 0 || list.Len() != len(typed) {
				return at, strings.TrimSuffix(done+listIndex.ReplaceAllString(rest, "[]"), "[]")
			}
			path = done + strings.Replace(rest, "["+step[2]+"]", "["+strconv.Itoa(i)+"]", 1)
			if at, n = typed[i], typed[i]; !isSection(field) {
				return at, path
			}
			message = list.Get(i).Message()
		case isSection(field):
			message = message.Get(field).Message()
		default:
			return at, path
		}
		rest = rest[len(step[0]):]
	}
}

func lookUp(n *yaml.Node, key string, identity func(string) string) (entry, bool) {
	if n.Kind == yaml.MappingNode {
		for _, e := range entries(n, identity, func(*yaml.Node, string) {}) {
			if identity(e.key.Value) == identity(key) {
				return e, true
			}
		}
	}
	return entry{}, false
}

// userDataEntry finds user data under any of its keys, since the daemon names
// the one that its canonical form uses.
func userDataEntry(launch *yaml.Node) (entry, bool) {
	for _, key := range []string{userDataFile, "user_data", "user_data_base64"} {
		if e, ok := lookUp(launch, key, fold); ok {
			return e, true
		}
	}
	return entry{}, false
}

// mapKey reads the end of a path such as tags.Name or tags["Name"].
func mapKey(suffix string) string {
	if key, ok := strings.CutPrefix(suffix, "."); ok {
		return key
	}
	key := strings.TrimSuffix(strings.TrimPrefix(suffix, "["), "]")
	if unquoted, err := strconv.Unquote(key); err == nil {
		return unquoted
	}
	return key
}

// typedIndex returns where the entry that the daemon has at an index of a list was typed, or -1 if that is not known.
func typedIndex(message protoreflect.Message, field protoreflect.FieldDescriptor, stored int) int {
	typed := message.Get(field).List()
	if stored >= typed.Len() {
		return -1
	}
	if keepsOrder(field, typed) {
		return stored
	}
	policy, ok := message.Interface().(*spotdv1.Scaling)
	if !ok || typed.Len() > spec.MaxList {
		return -1
	}
	// The canonical form of a window or a metric depends on nothing around it.
	canonical := func(policy *spotdv1.Scaling) protoreflect.List {
		return spec.Canonical(&spotdv1.Spec{Scaling: policy}).Scaling.ProtoReflect().Get(field).List()
	}
	all := canonical(policy)
	for i := 0; i < typed.Len() && stored < all.Len(); i++ {
		alone := &spotdv1.Scaling{}
		alone.ProtoReflect().Mutable(field).List().Append(typed.Get(i))
		if canonical(alone).Get(0).Equal(all.Get(stored)) {
			return i
		}
	}
	return -1
}

// keepsOrder reports whether the daemon, which sorts lists and drops repeats
// before it checks them, is sure to have left this one as typed.
func keepsOrder(field protoreflect.FieldDescriptor, list protoreflect.List) bool {
	sortKey := func(i int) string {
		if !isSection(field) {
			return list.Get(i).String()
		}
		volume, _ := list.Get(i).Message().Interface().(*spotdv1.Volume)
		return volume.GetDevice() // Other entries have no such key, so they all tie.
	}
	for i := 1; i < list.Len(); i++ {
		if sortKey(i-1) >= sortKey(i) {
			return false
		}
	}
	return true
}
