package manifest

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"google.golang.org/protobuf/reflect/protoreflect"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
)

// userDataFile is the one key that is no field: the daemon never reads files.
const userDataFile = "user_data_file"

var (
	requestType = (*spotdv1.SpotRequest)(nil).ProtoReflect().Descriptor()
	launchType  = (*spotdv1.Launch)(nil).ProtoReflect().Descriptor()
)

// declared reports whether a field is the user's to set, and not output only.
func declared(field protoreflect.FieldDescriptor) bool {
	return field.ContainingMessage() != requestType || slices.Contains([]protoreflect.Name{"name", "labels", "adopt", "spec"}, field.Name())
}

var joiners = strings.NewReplacer("_", "", "-", "")

// fold makes snake_case, kebab-case, camelCase and CAPITALS all the same.
func fold(name string) string { return strings.ToLower(joiners.Replace(name)) }

func verbatim(name string) string { return name }

// fieldsByKey holds each message's fields by their folded names.
var fieldsByKey = sync.OnceValue(func() map[protoreflect.MessageDescriptor]map[string]protoreflect.FieldDescriptor {
	index := map[protoreflect.MessageDescriptor]map[string]protoreflect.FieldDescriptor{}
	for _, p := range places() {
		parent := p.field.ContainingMessage()
		if index[parent] == nil {
			index[parent] = map[string]protoreflect.FieldDescriptor{}
		}
		index[parent][fold(string(p.field.Name()))] = p.field
	}
	return index
})

func fieldNamed(message protoreflect.MessageDescriptor, key string) protoreflect.FieldDescriptor {
	return fieldsByKey()[message][fold(key)]
}

// place is somewhere that a field can be written.
type place struct {
	path  string
	field protoreflect.FieldDescriptor
}

// places lists every place in a request, shallowest first.
var places = sync.OnceValue(func() []place {
	all := placesIn("", requestType)
	for i := 0; i < len(all); i++ {
		if p := all[i]; declared(p.field) && isSection(p.field) {
			all = append(all, placesIn(p.path, p.field.Message())...)
		}
	}
	return all
})

func placesIn(path string, message protoreflect.MessageDescriptor) []place {
	var list []place
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		list = append(list, place{join(path, string(field.Name())), field})
	}
	return list
}

// isSection reports whether a field is written as a mapping of further fields.
func isSection(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && !field.IsMap() && field.Message().ParentFile().Package() == requestType.ParentFile().Package()
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// isFieldName reports whether a key names a field anywhere in a request.
func isFieldName(key string) bool { return slices.Contains(fieldNames(), fold(key)) }

// isSlip reports whether a key is so like the name of a field that it gives nothing away.
func isSlip(key string) bool {
	key = fold(clip(key))
	return slices.ContainsFunc(fieldNames(), func(name string) bool {
		return levenshtein.ComputeDistance(key, name) <= min(len(name)/3, 2)
	})
}

var fieldNames = sync.OnceValue(func() []string {
	names := []string{fold(userDataFile)}
	for _, p := range places() {
		names = append(names, fold(string(p.field.Name())))
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
})

// unknownKey says what a key that the message lacks was probably meant to be.
func unknownKey(message protoreflect.MessageDescriptor, key string) string {
	if strings.Contains(key, noBreakSpace) {
		return "this key " + noBreakSpaceHint
	}
	if strings.HasPrefix(key, "//") {
		return "this key " + slashesHint
	}
	var known []string
	for _, p := range placesIn("", message) {
		if declared(p.field) && p.path != "user_data_redacted" {
			known = append(known, p.path)
		}
	}
	if message == launchType {
		known = append(known, userDataFile)
	}
	name, near := nearest(key, known)
	if i := slices.IndexFunc(places(), func(p place) bool {
		return declared(p.field) && fold(string(p.field.Name())) == fold(key)
	}); i >= 0 && !near {
		return fmt.Sprintf("unknown field here; did you mean %s?", places()[i].path)
	}
	if near {
		return fmt.Sprintf("unknown field; did you mean %s?", name)
	}
	// Among names that are all far off, a word in common says more than the number of letters that differ.
	if related := lists.Filter(known, func(name string) bool { return sharesWord(key, name) }); len(related) > 0 {
		name, _ = nearest(key, related)
	}
	return "unknown field; the nearest is " + name
}

// sharesWord reports whether typed contains a word of the last part of a path. Words as short as "on" and "max" do not count.
func sharesWord(typed, path string) bool {
	words := strings.Split(path[strings.LastIndex(path, ".")+1:], "_")
	return slices.ContainsFunc(words, func(word string) bool { return len(word) > 3 && strings.Contains(fold(clip(typed)), word) })
}

// nearest returns the known name that is most like typed, and whether it is
// like enough to be a slip.
func nearest(typed string, known []string) (name string, near bool) {
	typed = fold(clip(typed))
	distance := func(name string) int {
		name = fold(name)
		d := levenshtein.ComputeDistance(typed, name)
		if min(len(typed), len(name)) >= 4 && (strings.Contains(typed, name) || strings.Contains(name, typed)) {
			// Such as target_capacity for capacity.
			return min(d, 2)
		}
		return d
	}
	name = slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
	return name, distance(name) <= max(1, min(len(typed)/2, 2), len(typed)/3)
}
