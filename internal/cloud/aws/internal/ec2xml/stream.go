package ec2xml

import (
	"context"
	"reflect"
)

// A stream takes the items of one type out of a reply's lists. The zero value takes none.
type stream struct {
	item reflect.Type
	each func(pointer reflect.Value)
}

type streamKey struct{}

// Stream returns a context whose calls pass each listed T to a function as soon as it is decoded, and leave it out of
// their results. The function gets whole items only, but it gets some of them again if a call is retried.
func Stream[T any](ctx context.Context, each func(*T)) context.Context {
	return context.WithValue(ctx, streamKey{}, stream{reflect.TypeFor[T](), func(v reflect.Value) { each(v.Interface().(*T)) }})
}

func streamOf(ctx context.Context) stream {
	s, _ := ctx.Value(streamKey{}).(stream)
	return s
}
