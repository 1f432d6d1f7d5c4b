package service

import (
	"cmp"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/spec"
)

// A codec is gRPC's own, but measures an input before it decodes it.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(protocodec.Name)} }

// A measuredInput carries a refusal past gRPC, which makes INTERNAL of any error from a codec.
type measuredInput struct {
	message proto.Message
	refusal error
}

func (codec) Unmarshal(data mem.BufferSlice, into any) error {
	in, encoded := into.(*measuredInput), data.Materialize()
	if spec.EncodedSize(in.message.ProtoReflect().Descriptor(), encoded) > spec.MaxCallSize {
		in.refusal = refusal.ErrTooLarge
		return nil
	}
	return proto.Unmarshal(encoded, in.message)
}

func receiveMeasured(receive func(any) error, message any) error {
	in := &measuredInput{message: message.(proto.Message)}
	err := receive(in)
	return cmp.Or(err, in.refusal)
}
