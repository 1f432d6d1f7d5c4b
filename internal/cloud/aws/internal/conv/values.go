// Package conv converts plain values between spotd's API and the forms that EC2
// uses. It is shared by the adapter and by inspect, and makes no calls.
package conv

import (
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/lists"
)

// Distinct returns the sorted set of the values that are not empty.
func Distinct(values []string) []string {
	return slices.DeleteFunc(lists.Distinct(values), func(v string) bool { return v == "" })
}

// Retype converts between lists of strings and of the SDK's enums.
func Retype[To, From ~string](from []From) []To {
	return lists.Map(from, func(v From) To { return To(v) })
}

// Put sets a key in a map that may still be nil.
func Put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// OrZero returns the zero value for a nil pointer, which any part of a reply may be.
func OrZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// OrNil returns nil for a zero value, so that it is not sent.
func OrNil[T any](value T) *T {
	if reflect.ValueOf(&value).Elem().IsZero() {
		return nil
	}
	return &value
}

// OmitDefault returns the zero value in place of the default one.
func OmitDefault[T comparable](value, byDefault T) (unset T) {
	if value == byDefault {
		return unset
	}
	return value
}

// NonEmpty returns nil for a message with nothing set.
func NonEmpty[M proto.Message](m M) (none M) {
	if proto.Size(m) == 0 {
		return none
	}
	return m
}

// GetOrCreate returns the value that was first made for key.
func GetOrCreate[K comparable, V any](values *map[K]V, key K, build func() V) V {
	value, ok := (*values)[key]
	if !ok {
		value = build()
		Put(values, key, value)
	}
	return value
}
