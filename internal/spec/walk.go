package spec

import (
	"fmt"
	"reflect"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A location names a field twice: path as users see it, with list indexes, and
// key as the table does, without them.
type location struct {
	path, key string
}

func (l location) field(fd protoreflect.FieldDescriptor) location {
	return location{join(l.path, string(fd.Name())), join(l.key, string(fd.Name()))}
}

func (l location) index(i int) location {
	return location{fmt.Sprintf("%s[%d]", l.path, i), l.key}
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// isLeaf reports whether a file spells fd as a value, a list of values or a
// map, and not as further fields.
func isLeaf(fd protoreflect.FieldDescriptor) bool {
	return fd.Message() == nil || fd.IsMap() || fd.Message().ParentFile().Package() == "google.protobuf"
}

// fieldsOf lists md's fields as they are declared. Message.Range has no order.
func fieldsOf(md protoreflect.MessageDescriptor) func(func(protoreflect.FieldDescriptor) bool) {
	return func(yield func(protoreflect.FieldDescriptor) bool) {
		fields := md.Fields()
		for i := 0; i < fields.Len() && yield(fields.Get(i)); i++ {
		}
	}
}

// walk visits each field that is set in m or below it, parents first, and skips
// what lies below a field for which visit returns false.
func walk(m protoreflect.Message, at location, visit func(location, protoreflect.FieldDescriptor, protoreflect.Value) bool) {
	for fd := range fieldsOf(m.Descriptor()) {
		if !m.Has(fd) {
			continue
		}
		here, v := at.field(fd), m.Get(fd)
		switch {
		case !visit(here, fd, v) || isLeaf(fd):
		case fd.IsList():
			for i := range v.List().Len() {
				walk(v.List().Get(i).Message(), here.index(i), visit)
			}
		default:
			walk(v.Message(), here, visit)
		}
	}
}

// items returns the elements of a list, or else v alone.
func items(fd protoreflect.FieldDescriptor, v protoreflect.Value) []protoreflect.Value {
	if !fd.IsList() {
		return []protoreflect.Value{v}
	}
	all := make([]protoreflect.Value, v.List().Len())
	for i := range all {
		all[i] = v.List().Get(i)
	}
	return all
}

// shortName is a field's name with its message's, as in "Volume.iops".
func shortName(fd protoreflect.FieldDescriptor) string {
	return strings.TrimPrefix(string(fd.FullName()), "spotd.v1.")
}

func isEmpty(m protoreflect.Message) bool {
	return proto.Size(m.Interface()) == 0
}

// fingerprint is equal for equal messages, for use as a map key or a sort key.
func fingerprint(m proto.Message) string {
	// The only error is for invalid UTF-8, which no decoded message holds.
	b, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	return string(b)
}

// ShallowCopy returns a message that shares the messages, lists and maps of m's fields.
// It copies the generated struct, which is faster than going through protoreflect.
func ShallowCopy[M proto.Message](m M) M {
	from, to := reflect.ValueOf(m).Elem(), reflect.New(reflect.TypeOf(m).Elem())
	if !from.IsValid() {
		return to.Interface().(M)
	}
	for i := range from.NumField() {
		value := from.Field(i)
		if !value.CanSet() || value.IsZero() {
			continue
		}
		// Protoreflect sets a oneof or an optional scalar in place, so the copy needs its own.
		if value.Kind() == reflect.Interface {
			value = pointerToCopy(value.Elem().Elem())
		} else if value.Kind() == reflect.Pointer && value.Elem().Kind() != reflect.Struct {
			value = pointerToCopy(value.Elem())
		}
		to.Elem().Field(i).Set(value)
	}
	return to.Interface().(M)
}

func pointerToCopy(value reflect.Value) reflect.Value {
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	return pointer
}
