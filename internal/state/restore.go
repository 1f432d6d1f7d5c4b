package state

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state/boltkv"
	"github.com/spotd-project/spotd/internal/state/etcdkv"
	"github.com/spotd-project/spotd/internal/state/kv"
	"github.com/spotd-project/spotd/internal/statepb"
)

// RestoreOptions tune a restore.
type RestoreOptions struct {
	// Force replaces existing state, of which a copy is kept.
	Force bool
	// Actor is named in the events of the restore.
	Actor string
}

// Restored tells of a restore.
type Restored struct {
	ID       string // the store's, as in the backup
	Requests int    // all of them paused
	Kept     string // the file that has the replaced state, if there was any
}

// Restore makes a backup the state file at path. It checks the backup first,
// and fails with ErrInUse while a daemon holds path, and with ErrExists if path
// exists, unless forced; the old file is then kept beside the new.
//
// The store keeps its id, so it still owns what it made in EC2. All earlier
// cursors expire. Every request is paused, since EC2 may have moved on since
// the backup: spotd only observes until the user resumes.
func Restore(ctx context.Context, backup, path string, opts RestoreOptions) (Restored, error) {
	if err := Verify(backup); err != nil {
		return Restored{}, err
	}
	restored, err := restoreFile(ctx, backup, path, opts)
	if err != nil {
		return Restored{}, refusal("state file "+path, err)
	}
	return restored, nil
}

func restoreFile(ctx context.Context, backup, path string, opts RestoreOptions) (Restored, error) {
	old, err := boltkv.Lock(path)
	switch {
	case err == nil:
		defer old.Close()
		if !opts.Force {
			return Restored{}, ErrExists
		}
	case !errors.Is(err, fs.ErrNotExist):
		return Restored{}, err
	}
	draft, restored, err := revive(ctx, backup, filepath.Dir(path), opts.Actor)
	if err != nil {
		return restored, err
	}
	defer os.Remove(draft)
	if old == nil {
		return restored, boltkv.Place(os.Link, draft, path)
	}
	restored.Kept = keptName(path)
	if err := boltkv.Place(os.Link, path, restored.Kept); err != nil {
		return restored, err
	}
	return restored, boltkv.Place(os.Rename, draft, path)
}

func keptName(beside string) string {
	return beside + ".before-restore-" + time.Now().UTC().Format("20060102T150405.000Z")
}

// RestoreEtcd is Restore into etcd, in one commit. All replicas must have
// stopped. State that it replaces is kept as a file beside the backup.
func RestoreEtcd(ctx context.Context, backup string, config EtcdConfig, opts RestoreOptions) (Restored, error) {
	if err := Verify(backup); err != nil {
		return Restored{}, err
	}
	restored, err := restoreEtcd(ctx, backup, config, opts)
	if err != nil {
		return Restored{}, refusal(config.String(), err)
	}
	return restored, nil
}

func restoreEtcd(ctx context.Context, backup string, config EtcdConfig, opts RestoreOptions) (Restored, error) {
	draft, restored, err := revive(ctx, backup, os.TempDir(), opts.Actor)
	if err != nil {
		return restored, err
	}
	defer os.Remove(draft)

	db, err := etcdkv.Connect(ctx, config)
	if err != nil {
		return restored, err
	}
	defer db.Close()
	if err := leadAlone(ctx, db); err != nil {
		return restored, err
	}

	ops := map[string]kv.Op{}
	old := func(visit kv.Visit) error { return db.Scan(ctx, visit) }
	err = old(func(key string, _ []byte) error {
		if !opts.Force {
			return ErrExists
		}
		ops[key] = kv.Op{Key: key, Delete: true}
		return nil
	})
	if err != nil {
		return restored, err
	}
	if len(ops) > 0 {
		restored.Kept = keptName(filepath.Join(filepath.Dir(backup), "etcd"))
		if err := boltkv.Create(restored.Kept, old); err != nil {
			return restored, fmt.Errorf("cannot keep a copy of its state: %w", err)
		}
	}
	err = boltkv.File(draft)(func(key string, value []byte) error {
		ops[key] = kv.Op{Key: key, Value: bytes.Clone(value)}
		return nil
	})
	if err != nil {
		return restored, err
	}
	return restored, db.CommitRestore(slices.SortedFunc(maps.Values(ops), byKey))
}

// leadAlone takes the lead, unless another replica runs. One that starts later gives way.
func leadAlone(ctx context.Context, db *etcdkv.DB) error {
	if err := db.AnnounceRestore(ctx); err != nil {
		return err
	}
	if err := db.Follow(ctx, blind{}); err != nil {
		return err
	}
	if alone, err := db.Alone(ctx); !alone {
		return cmp.Or(err, ErrInUse)
	}
	// A replica that was cut off may have come back and win, and would not give way.
	ctx, cancel := context.WithTimeoutCause(ctx, etcdkv.DefaultLease, ErrInUse)
	defer cancel()
	_, err := db.Lead(ctx)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// blind is a mirror that decodes nothing, so that damaged state can be replaced.
type blind struct{}

func (blind) Load(source kv.Source) error { return source(func(string, []byte) error { return nil }) }
func (blind) Apply([]kv.Op) error         { return nil }

// revive drafts, in dir, the state file that a restore of backup leads to. The
// caller removes it.
func revive(ctx context.Context, backup, dir, actor string) (draft string, restored Restored, err error) {
	if draft, err = boltkv.Draft(dir, withNewEpoch(boltkv.File(backup))); err != nil {
		return "", restored, err
	}
	s, err := openFile(draft, Options{MaxLogBytes: 1 << 62}) // the daemon's own limit applies later
	if err == nil {
		restored.ID = s.ID()
		err = s.Update(ctx, func(tx *Tx) error {
			for record := range tx.All() {
				pause(tx, record, actor)
				restored.Requests++
			}
			return nil
		})
		err = cmp.Or(err, s.Close())
	}
	if err != nil {
		os.Remove(draft)
	}
	return draft, restored, err
}

func pause(tx *Tx, r *Record, actor string) {
	r = record.Restore(r, time.Now())
	tx.Put(r)
	shown := spec.ShallowCopy(r.Desired.Request)
	shown.Spec, shown.Status = spec.Redact(shown.Spec), r.Progress.Status
	event := r.NewEvent(spotdv1.EventType_EVENT_TYPE_UPDATED, "paused because the state was restored from a backup; check how EC2 differs, then resume")
	event.Actor, event.Subject = actor, &spotdv1.Event_Request{Request: shown}
	tx.Emit(event)
}

// withNewEpoch starts a new history. The events that are kept get cursors in
// it, so that a listing can still be resumed from any of them.
func withNewEpoch(source kv.Source) kv.Source {
	return func(visit kv.Visit) error {
		var meta *statepb.Meta
		return source(func(key string, value []byte) (err error) {
			switch {
			case key == metaKey:
				if meta, err = decodeMeta(value); err == nil {
					meta.Epoch = randomHex(epochBytes)
					value, err = proto.Marshal(meta)
				}
			case strings.HasPrefix(key, eventsDir+"/"):
				value, err = restamp(key, value, meta)
			}
			if err != nil {
				return err
			}
			return visit(key, value)
		})
	}
}

func restamp(key string, value []byte, meta *statepb.Meta) ([]byte, error) {
	segment, _, err := decodeSegment(key, value)
	if err != nil {
		return nil, err
	}
	for i, encoded := range segment.Events {
		var event spotdv1.Event
		if err := decode(key, encoded, &event); err != nil {
			return nil, err
		}
		event.Cursor = cursorAt(meta, event.Sequence).String()
		if segment.Events[i], err = proto.Marshal(&event); err != nil {
			return nil, err
		}
	}
	value, _, err = encodeSegment(segment)
	return value, err
}
