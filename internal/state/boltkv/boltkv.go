// Package boltkv keeps the state in one bbolt file, which one process holds.
//
// All keys are in the bucket "spotd". Each value starts with a CRC-32C of its
// key and the rest of it, and the bucket's sequence number is a digest of those
// checksums, so a key that is changed, lost or brought back shows. The whole
// file is checked before bbolt sees it, and a file that fails is not written to.
package boltkv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/spotd-project/spotd/internal/state/kv"
)

const (
	// A writer that outgrows the mapping waits for readers, such as a backup, and copies all that it has changed.
	// The mapping costs only address space.
	mmapBytes = 1 << 30
	growBytes = 1 << 20
	// shedInterval is the least time between two calls to the kernel by shedPages.
	shedInterval = 50 * time.Millisecond
)

// DB is a kv.Backend.
type DB struct {
	bolt *bolt.DB
	term context.Context
	end  context.CancelFunc

	shedding rate.Sometimes

	mu      sync.Mutex // serialises writes
	inDoubt error      // set for good by a commit that failed yet shows in the file
}

// Open locks the file at path, checks it and loads it into mirror.
func Open(path string, mirror kv.Mirror) (*DB, error) {
	file, err := Lock(path)
	if err != nil {
		return nil, err
	}
	if err := mirror.Load(func(visit kv.Visit) error { return walk(file, visit) }); err != nil {
		file.Close()
		return nil, err
	}
	db := &DB{shedding: rate.Sometimes{Interval: shedInterval}}
	if db.bolt, err = openBolt(file); err != nil {
		return nil, err
	}
	db.term, db.end = context.WithCancel(context.Background())
	return db, db.bolt.View(func(tx *bolt.Tx) error { db.shedPages(tx); return nil })
}

// shedPages now and then takes the pages that have been read out of the process's resident size. They stay in
// the kernel's cache. Otherwise the whole file would come to count against spotd, as when the kernel picks a process to kill.
// The transaction keeps the mapping from moving.
func (db *DB) shedPages(tx *bolt.Tx) {
	db.shedding.Do(func() {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, db.bolt.Info().Data, uintptr(tx.Size()), unix.MADV_DONTNEED) //nolint:gosec // A size is not negative.
	})
}

// openBolt hands file over to bbolt, which closes it.
func openBolt(file *os.File) (*bolt.DB, error) {
	db, err := bolt.Open(file.Name(), 0, &bolt.Options{
		OpenFile:        func(string, int, os.FileMode) (*os.File, error) { return file, nil },
		InitialMmapSize: mmapBytes,
		PageSize:        pageSize,
		FreelistType:    bolt.FreelistMapType,
		NoFreelistSync:  true, // it is rebuilt from the tree on opening
		NoStatistics:    true,
	})
	if err != nil {
		return nil, err
	}
	db.AllocSize = growBytes
	return db, nil
}

func (db *DB) Commit(ops []kv.Op) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.commit(ops)
}

func (db *DB) commit(ops []kv.Op) error {
	if db.inDoubt != nil {
		return db.inDoubt
	}
	var id int
	err := db.bolt.Update(func(tx *bolt.Tx) error {
		id = tx.ID()
		db.shedPages(tx)
		return write(tx, ops)
	})
	if err == nil {
		return nil
	}
	// If only the last sync failed, the kernel shows a commit that the disk may
	// not have, and nothing can safely be built on either state.
	_ = db.bolt.View(func(tx *bolt.Tx) error {
		if tx.ID() == id {
			db.inDoubt = fmt.Errorf("the disk may or may not hold the last change; check it and restart spotd: %w", err)
			err = db.inDoubt
		}
		return nil
	})
	return err
}

func write(tx *bolt.Tx, ops []kv.Op) error {
	bucket, err := bucketOf(tx)
	if err != nil {
		return err
	}
	for i, op := range ops {
		key := []byte(op.Key)
		var sealed []byte
		if !op.Delete {
			sealed = appendSealed(nil, key, op.Value)
			ops[i].Value = sealed[crc32.Size:] // The same bytes, so that a large commit does not hold them twice.
		}
		if err := set(bucket, key, sealed); err != nil {
			return err
		}
	}
	return nil
}

func bucketOf(tx *bolt.Tx) (*bolt.Bucket, error) {
	bucket, err := tx.CreateBucketIfNotExists(bucketName)
	if err == nil {
		bucket.FillPercent = 0.9 // most bytes are appended to the log
	}
	return bucket, err
}

// set stores a sealed value, or deletes the key if that is nil, and keeps up the digest.
func set(bucket *bolt.Bucket, key, sealed []byte) error {
	digest := bucket.Sequence()
	if old := bucket.Get(key); old != nil {
		digest -= weight(old)
	}
	if sealed == nil {
		return errors.Join(bucket.Delete(key), bucket.SetSequence(digest))
	}
	return errors.Join(bucket.Put(key, sealed), bucket.SetSequence(digest+weight(sealed)))
}

func (db *DB) Claim(ctx context.Context, key string, value []byte) ([]byte, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	values, err := db.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	if values[0] != nil {
		return values[0], nil
	}
	return value, db.commit([]kv.Op{{Key: key, Value: value}})
}

func (db *DB) Read(_ context.Context, keys ...string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	err := db.bolt.View(func(tx *bolt.Tx) error {
		defer db.shedPages(tx)
		bucket := tx.Bucket(bucketName)
		for i, key := range keys {
			sealed := bucket.Get([]byte(key))
			if sealed == nil {
				continue
			}
			value, err := unseal([]byte(key), sealed)
			if err != nil {
				return err
			}
			values[i] = bytes.Clone(value)
		}
		return nil
	})
	return values, err
}

func (db *DB) Scan(ctx context.Context, visit kv.Visit) error {
	return db.bolt.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(bucketName)
		check := checker{visit: visit}
		err := bucket.ForEach(func(key, sealed []byte) error {
			db.shedPages(tx)
			return errors.Join(ctx.Err(), check.add(key, sealed))
		})
		if err != nil {
			return err
		}
		return check.finish(bucket.Sequence())
	})
}

func (db *DB) Lead(context.Context) (context.Context, error) { return db.term, nil }

func (db *DB) Vouch() error { return nil }

func (db *DB) Leader() string { return "" }

func (db *DB) Close() error {
	db.end()
	return db.bolt.Close()
}
