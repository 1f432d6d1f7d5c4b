package boltkv

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/spotd-project/spotd/internal/state/kv"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

func appendSealed(buffer, key, value []byte) []byte {
	buffer = slices.Grow(buffer, crc32.Size+len(value))
	return append(binary.BigEndian.AppendUint32(buffer, checksum(key, value)), value...)
}

func unseal(key, sealed []byte) ([]byte, error) {
	if len(sealed) < crc32.Size || binary.BigEndian.Uint32(sealed) != checksum(key, sealed[crc32.Size:]) {
		return nil, damaged("the checksum of %.80q is wrong", key)
	}
	return sealed[crc32.Size:], nil
}

// weight is a value's share of the digest, which is their sum: so the digest
// can be kept up without reading other keys, and it counts them too.
func weight(sealed []byte) uint64 {
	return uint64(binary.BigEndian.Uint32(sealed))<<32 | 1
}

// checker passes on the keys of a whole bucket as it verifies them.
type checker struct {
	visit  kv.Visit
	digest uint64
}

func (c *checker) add(key, sealed []byte) error {
	value, err := unseal(key, sealed)
	if err != nil {
		return err
	}
	c.digest += weight(sealed)
	return c.visit(string(key), value)
}

func (c *checker) finish(digest uint64) error {
	if c.digest != digest {
		return damaged("its %d keys do not match the digest of the %d that were written", uint32(c.digest), uint32(digest))
	}
	return nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", kv.ErrDamaged, fmt.Sprintf(format, args...))
}
