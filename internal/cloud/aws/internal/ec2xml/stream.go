package ec2xml

import (
	"context"
	"reflect"
)

// A stream takes the items of one type out of a reply. The zero value takes none.
type stream struct {
	of   reflect.Type
	each func(pointer reflect.Value)
}

type streamKey struct{}

// Stream returns a context whose calls hand each Item to a function as it is decoded, and leave it out of
// their output. The function must not keep the pointer. If a call is retried, it may get an item twice.
func Stream[Item any](ctx context.Context, each func(*Item)) context.Context {
	return context.WithValue(ctx, streamKey{}, stream{reflect.TypeFor[Item](), func(v reflect.Value) { each(v.Interface().(*Item)) }})
}

func streamOf(ctx context.Context) stream {
	s, _ := ctx.Value(streamKey{}).(stream)
	return s
}
