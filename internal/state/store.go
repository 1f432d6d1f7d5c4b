package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/spotd-project/spotd/internal/state/boltkv"
	"github.com/spotd-project/spotd/internal/state/kv"
)

// The defaults of Options.
const (
	DefaultMaxLogAge   = 7 * 24 * time.Hour
	DefaultMaxLogBytes = 256 << 20
)

// Options tune a store. The zero value is right for a daemon.
type Options struct {
	// MaxLogAge is how long events are kept.
	MaxLogAge time.Duration
	// MaxLogBytes bounds the log as it is before compression; the oldest events go first.
	MaxLogBytes int64
	// BeforeCommit lets tests count, delay or fail commits. If it returns an
	// error, the commit fails with that as its cause.
	BeforeCommit func() error

	recentBytes int // of the newest events, kept in memory
}

// Store is the state. It is safe for concurrent use.
type Store struct {
	opts    Options
	backend kv.Backend

	// Locks are taken in the order of these fields. Changing durable takes all
	// three, so any one of them is enough to read it.
	commitMu sync.Mutex   // held from taking a batch until it is published
	updateMu sync.Mutex   // held while an Update function runs
	mu       sync.RWMutex // held by readers
	durable  *memory

	// Under updateMu. Either batch may be nil.
	gathering *batch // takes the updates that arrive
	syncing   *batch // is being committed

	// Under mu.
	account     string
	published   chan struct{}   // closed and replaced when durable changes
	subscribers []*func(string) // copied on write

	wake      chan struct{} // tells the committer of a new batch
	closed    chan struct{} // closed under updateMu
	committer sync.WaitGroup
	close     func() error
}

// Open opens the state file at path, creating it if there is none.
func Open(path string, opts Options) (*Store, error) {
	s, err := openFile(path, opts)
	if err != nil {
		return nil, refusal("state file "+path, err)
	}
	return s, nil
}

func openFile(path string, opts Options) (*Store, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		meta, err := newMeta()
		if err != nil {
			return nil, err
		}
		err = boltkv.Create(path, func(visit kv.Visit) error { return visit(metaKey, meta) })
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	return open(opts, func(m kv.Mirror) (kv.Backend, error) { return boltkv.Open(path, m) })
}

// open starts a store on the backend that connect returns, having loaded it.
func open(opts Options, connect func(kv.Mirror) (kv.Backend, error)) (*Store, error) {
	if opts.MaxLogAge < 0 || opts.MaxLogBytes < 0 {
		return nil, errors.New("the event log's age and size limits must not be negative")
	}
	opts.MaxLogAge = cmp.Or(opts.MaxLogAge, DefaultMaxLogAge)
	opts.MaxLogBytes = cmp.Or(opts.MaxLogBytes, DefaultMaxLogBytes)
	opts.recentBytes = cmp.Or(opts.recentBytes, 8<<20)
	s := &Store{
		opts:      opts,
		durable:   newMemory(),
		published: make(chan struct{}),
		wake:      make(chan struct{}, 1),
		closed:    make(chan struct{}),
	}
	var err error
	if s.backend, err = connect(mirror{s}); err != nil {
		return nil, err
	}
	s.close = sync.OnceValue(func() error {
		s.updateMu.Lock()
		close(s.closed)
		s.updateMu.Unlock()
		s.committer.Wait()
		return s.backend.Close()
	})
	s.committer.Go(s.commitLoop)
	return s, nil
}

// Close finishes the updates under way, gives up leadership and stops all of
// the store's goroutines. It may be called more than once.
func (s *Store) Close() error { return s.close() }

func (s *Store) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

// ID names the store for good. It is the value of the spotd:owner tag.
func (s *Store) ID() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.durable.meta.Id
}

// Account is the AWS account that the store is bound to, or empty.
func (s *Store) Account() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.account
}

// BindAccount remembers the first account that it is given, and refuses any
// other with ErrWrongAccount. It works on any replica.
func (s *Store) BindAccount(ctx context.Context, account string) error {
	if account == "" {
		return errors.New("cannot bind the state to an empty AWS account id")
	}
	bound := s.Account()
	if bound == "" {
		value, err := s.backend.Claim(ctx, accountKey, []byte(account))
		if err != nil {
			return storageError(err)
		}
		bound = string(value)
		s.mu.Lock()
		s.account = bound
		s.mu.Unlock()
	}
	if bound != account {
		return fmt.Errorf("%w: the state belongs to %s, but the credentials are for %s; use the right credentials, or separate state for each account",
			ErrWrongAccount, bound, account)
	}
	return nil
}

// Get returns the committed record of that name, or nil.
func (s *Store) Get(name string) *Record {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.durable.records[name]
}

// Snapshot returns the committed records, sorted by name, and the cursor from
// which the log tells of every later change. The slice is the caller's.
func (s *Store) Snapshot() ([]*Record, Cursor) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	m := s.durable
	records := make([]*Record, len(m.names))
	for i, name := range m.names {
		records[i] = m.records[name]
	}
	return records, m.cursor(m.meta.LastSequence)
}

// Subscribe calls changed after each commit, on any replica, with the name of
// each record that was put or deleted. Get shows the change by then. Commits
// wait for changed, so it must not block, nor call Update. A call that is under
// way may outlast cancel.
func (s *Store) Subscribe(changed func(name string)) (cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(slices.Clip(s.subscribers), &changed)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribers = slices.DeleteFunc(slices.Clone(s.subscribers), func(f *func(string)) bool { return f == &changed })
	}
}

// Sync waits until this replica shows all that was committed before the call.
func (s *Store) Sync(ctx context.Context) error {
	values, err := s.backend.Read(ctx, metaKey)
	if err != nil {
		return storageError(err)
	}
	latest, err := decodeMeta(values[0])
	if err != nil {
		return storageError(err)
	}
	return s.await(ctx, func(m *memory) bool { return m.meta.Epoch == latest.Epoch && m.meta.Commit >= latest.Commit })
}

// CatchUp lets a replica show what the leader has acknowledged. One that is cut
// off from the others gives up after a second, and shows what it has.
func (s *Store) CatchUp(ctx context.Context) {
	if s.Vouch(ctx) == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = s.Sync(ctx)
}

// await waits until the durable state meets a condition.
func (s *Store) await(ctx context.Context, met func(*memory) bool) error {
	for {
		s.mu.RLock()
		done, published := met(s.durable), s.published
		s.mu.RUnlock()
		if done {
			return nil
		}
		select {
		case <-published:
		case <-s.closed:
			return ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Lead waits until this replica leads and is caught up; on a state file, that
// is at once. The term ends with ctx, or when leadership is lost or can no
// longer be vouched for, and Lead may then be called again. Ending ctx does not
// resign, so work under way can still be committed; Close does. Lead rides out
// etcd's outages, and fails if this replica cannot read the state.
func (s *Store) Lead(ctx context.Context) (term context.Context, err error) {
	held, err := s.backend.Lead(ctx)
	if s.isClosed() {
		return nil, ErrClosed
	}
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	term, end := context.WithCancelCause(held)
	stop := context.AfterFunc(ctx, func() { end(context.Cause(ctx)) })
	context.AfterFunc(term, func() { stop() })
	return term, nil
}

// Leader is the address that the leading replica advertises. It is empty on a
// state file, and while no replica leads.
func (s *Store) Leader() string { return s.backend.Leader() }

// Vouch fails unless ctx is live and this replica can be sure that it still
// leads. It does no I/O. Call it with the term's context just before acting on
// the outside world, which the store cannot fence.
func (s *Store) Vouch(ctx context.Context) error {
	if s.isClosed() {
		return ErrClosed
	}
	if err := s.backend.Vouch(); err != nil {
		return err
	}
	return ctx.Err()
}
