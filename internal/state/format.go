package state

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/internal/statepb"
)

// The keys; the package comment draws the tree.
const (
	metaKey     = "_meta"
	accountKey  = "account"
	eventsDir   = "events"
	ledgerDir   = "ledger"
	postingsDir = "postings"
	membersDir  = "members"
	receiptsDir = "receipts"
	requestsDir = "requests"

	desiredLeaf  = "desired"
	progressLeaf = "progress"
)

func segmentKey(last uint64) string    { return fmt.Sprintf("%s/%016x", eventsDir, last) }
func receiptsKey(commit uint64) string { return fmt.Sprintf("%s/%016x", receiptsDir, commit) }
func postingsKey(commit uint64) string { return fmt.Sprintf("%s/%016x", postingsDir, commit) }
func sheetKey(key string) string       { return ledgerDir + "/" + key }
func memberKey(name, id string) string { return membersDir + "/" + name + "/" + id }
func desiredKey(name string) string    { return requestsDir + "/" + name + "/" + desiredLeaf }
func progressKey(name string) string   { return requestsDir + "/" + name + "/" + progressLeaf }

// A migration returns the value of a record's key in the next format. It runs
// as the key is read, and its result is stored by the next commit, which also
// stamps the new format. Events are API messages, and are never migrated.
type migration func(key string, value []byte) ([]byte, error)

// migrations[i] leads from format i+1 to format i+2.
var migrations = []migration{toFormat2}

func currentFormat() uint32 { return uint32(1 + len(migrations)) }

// newMeta returns the encoded Meta of a new store.
func newMeta() ([]byte, error) {
	return proto.Marshal(&statepb.Meta{Format: currentFormat(), Id: randomHex(idBytes), Epoch: randomHex(epochBytes)})
}

func decodeMeta(value []byte) (*statepb.Meta, error) {
	meta := new(statepb.Meta)
	switch err := decode(metaKey, value, meta); {
	case err != nil:
		return nil, err
	case meta.Format > currentFormat():
		return nil, fmt.Errorf("%w: it has format %d, and this one reads up to %d", ErrNewerFormat, meta.Format, currentFormat())
	case meta.Format == 0:
		return nil, damaged("it has no format version")
	}
	return meta, nil
}

func decode(key string, value []byte, into proto.Message) error {
	if err := proto.Unmarshal(value, into); err != nil {
		return damaged("%q does not decode: %v", key, err)
	}
	return nil
}

func randomHex(bytes int) string {
	b := make([]byte, bytes)
	rand.Read(b)
	return hex.EncodeToString(b)
}
