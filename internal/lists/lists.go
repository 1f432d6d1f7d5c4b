// Package lists has the few operations on slices and maps that the standard library lacks.
package lists

import (
	"maps"
	"slices"
)

// Find returns the first element that matches, or nil.
func Find[T any](list []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i]
	}
	return nil
}

// Filter returns the elements that match.
func Filter[T any](list []T, matches func(T) bool) (matching []T) {
	for _, v := range list {
		if matches(v) {
			matching = append(matching, v)
		}
	}
	return matching
}

// Map converts each element. It returns nil for an empty list, which the AWS SDK would send as an empty parameter.
func Map[From, To any](list []From, convert func(From) To) []To {
	converted := slices.Grow([]To(nil), len(list))
	for _, v := range list {
		converted = append(converted, convert(v))
	}
	return converted
}

// Distinct returns words in order, each once.
func Distinct(words []string) []string {
	sorted := append([]string(nil), words...) // in one allocation, where slices.Sorted takes many
	slices.Sort(sorted)
	return slices.Compact(sorted)
}

// Merge returns a new map, in which each layer wins over those before it.
func Merge[K comparable, V any](layers ...map[K]V) map[K]V {
	var size int
	for _, layer := range layers {
		size += len(layer)
	}
	merged := make(map[K]V, size)
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// SortedKeys returns a map's keys in an order.
func SortedKeys[K comparable, V any](m map[K]V, compare func(a, b K) int) []K {
	return slices.SortedFunc(maps.Keys(m), compare)
}

// Mean returns the average of some numbers, or 0 if there are none.
func Mean(numbers []float64) (mean float64) {
	for _, n := range numbers {
		mean += n / float64(len(numbers))
	}
	return mean
}
