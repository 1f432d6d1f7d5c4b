package state

import (
	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	// segmentBytes is where a segment ends. Reading one old event reads its whole segment.
	segmentBytes = 16 << 10
	// compressBytes is the size from which a segment is worth compressing.
	compressBytes = 1 << 10
)

func lastOf(s *statepb.Segment) uint64 { return s.FirstSequence + uint64(len(s.Events)) - 1 }

// encodeSegment returns the value that stores a segment, and its size before compression.
func encodeSegment(segment *statepb.Segment) (value []byte, size int, err error) {
	plain, err := proto.Marshal(segment)
	if err != nil || len(plain) < compressBytes {
		return plain, len(plain), err
	}
	value, err = proto.Marshal(&statepb.Segment{Compressed: s2.Encode(nil, plain)})
	return value, len(plain), err
}

// decodeSegment undoes encodeSegment.
func decodeSegment(key string, value []byte) (segment *statepb.Segment, size int, err error) {
	segment = new(statepb.Segment)
	if err := decode(key, value, segment); err != nil {
		return nil, 0, err
	}
	if segment.Compressed != nil {
		if value, err = s2.Decode(nil, segment.Compressed); err != nil {
			return nil, 0, damaged("%q does not decompress: %v", key, err)
		}
		if err := decode(key, value, segment); err != nil {
			return nil, 0, err
		}
	}
	if len(segment.Events) == 0 || len(segment.Events) != len(segment.Names) {
		return nil, 0, damaged("%q has %d events and %d names", key, len(segment.Events), len(segment.Names))
	}
	return segment, len(value), nil
}

func entryOf(segment *statepb.Segment, sequence uint64) (*Entry, error) {
	i := sequence - segment.FirstSequence
	var event statepb.EventHeader
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(segment.Events[i], &event); err != nil {
		return nil, damaged("event %d does not decode: %v", sequence, err)
	}
	return &Entry{Name: segment.Names[i], Labels: event.Labels, Time: event.Time.AsTime(), Sequence: sequence, Encoded: segment.Events[i]}, nil
}
