package boltkv

import (
	"errors"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/spotd-project/spotd/internal/state/kv"
)

// fillBytes bounds the memory that filling a new file takes.
const fillBytes = 1 << 20

// Lock opens a state file and holds it until the file is closed. It does not
// wait: if a process holds it already, it fails with kv.ErrInUse.
func Lock(path string) (*os.File, error) {
	return openLocked(path, os.O_RDWR, unix.LOCK_EX)
}

func openLocked(path string, flag, lock int) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), lock|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && replaced(file) {
		err = kv.ErrInUse
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// replaced reports whether a restore has given file's name to another since it was opened.
func replaced(file *os.File) bool {
	opened, _ := file.Stat()
	named, _ := os.Stat(file.Name())
	return !os.SameFile(opened, named)
}

// File is a kv.Source of the state file at path, which it checks and never writes.
func File(path string) kv.Source {
	return func(visit kv.Visit) error {
		file, err := openLocked(path, os.O_RDONLY, unix.LOCK_SH)
		if err != nil {
			return err
		}
		defer file.Close()
		return walk(file, visit)
	}
}

// Fill makes an empty file a state file that holds source. It does not sync.
func Fill(file *os.File, source kv.Source) error {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	db, err := openBolt(os.NewFile(uintptr(fd), file.Name()))
	if err != nil {
		return err
	}
	defer db.Close()
	db.NoSync, db.NoGrowSync = true, true

	f := &filler{db: db}
	defer f.abandon()
	if err := f.begin(); err != nil {
		return err
	}
	if err := source(f.add); err != nil {
		return err
	}
	return f.tx.Commit()
}

// A filler writes a new file in commits of about fillBytes. It makes little garbage, because
// a goroutine that has to help the collector then queues behind all else that a busy daemon does.
type filler struct {
	db     *bolt.DB
	tx     *bolt.Tx
	bucket *bolt.Bucket
	values []byte // which bbolt needs only until the commit
}

func (f *filler) begin() error {
	tx, err := f.db.Begin(true)
	if err != nil {
		return err
	}
	f.tx, f.values = tx, f.values[:0]
	f.bucket, err = bucketOf(tx)
	return err
}

// abandon ends a transaction that is still open, which closing would wait for.
func (f *filler) abandon() {
	if f.tx != nil {
		_ = f.tx.Rollback() // It fails only for one that has ended.
	}
}

func (f *filler) add(name string, value []byte) error {
	key, start := []byte(name), len(f.values)
	f.values = appendSealed(f.values, key, value)
	if err := set(f.bucket, key, f.values[start:]); err != nil || len(f.values) < fillBytes {
		return err
	}
	if err := f.tx.Commit(); err != nil {
		return err
	}
	return f.begin()
}

// Draft writes source to a durable state file in dir, with mode 0600 and a
// temporary name, which it returns. The caller removes it.
func Draft(dir string, source kv.Source) (string, error) {
	file, err := os.CreateTemp(dir, ".spotd-draft-*")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if err = Fill(file, source); err == nil {
		err = file.Sync()
	}
	if err != nil {
		os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

// Create writes source to a new state file, which appears whole or not at all.
// It fails with fs.ErrExist if path is taken.
func Create(path string, source kv.Source) error {
	draft, err := Draft(filepath.Dir(path), source)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	return Place(os.Link, draft, path)
}

// Place gives a file the name path, by os.Link or os.Rename, and makes that durable.
func Place(name func(from, to string) error, from, path string) error {
	if err := name(from, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
