package state

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/spotd-project/spotd/internal/statepb"
)

const (
	idBytes    = 8
	epochBytes = 4
	// catchUpTimeout is how long a replica may take to reach a cursor from another.
	catchUpTimeout = 5 * time.Second
)

var cursorSyntax = regexp.MustCompile(fmt.Sprintf(`^([0-9a-f]{%d})-([0-9a-f]{%d})-(0|[1-9][0-9]{0,19})$`, 2*idBytes, 2*epochBytes))

// Cursor is a place between two events of one history of one store. The zero
// Cursor stands before the oldest event that is kept.
type Cursor struct {
	store, epoch string
	sequence     uint64
}

func cursorAt(meta *statepb.Meta, sequence uint64) Cursor {
	return Cursor{meta.Id, meta.Epoch, sequence}
}

func (m *memory) cursor(sequence uint64) Cursor { return cursorAt(m.meta, sequence) }

// Sequence is that of the event before the cursor.
func (c Cursor) Sequence() uint64 { return c.sequence }

// After returns the cursor just after an entry of the history that c is in.
func (c Cursor) After(e *Entry) Cursor { return Cursor{c.store, c.epoch, e.Sequence} }

// String returns the cursor as opaque text, which is empty for the zero Cursor.
func (c Cursor) String() string {
	if c == (Cursor{}) {
		return ""
	}
	return c.store + "-" + c.epoch + "-" + strconv.FormatUint(c.sequence, 10)
}

// ParseCursor reads the text of a cursor from any replica. It fails with
// ErrBadCursor if that is malformed or empty, and with ErrCursorExpired if the
// cursor is of another store, from before a restore, trimmed or ahead of the log.
func (s *Store) ParseCursor(text string) (Cursor, error) {
	parts := cursorSyntax.FindStringSubmatch(text)
	if parts == nil {
		return Cursor{}, fmt.Errorf("%w %.64q; pass one that an event or a watch gave you", ErrBadCursor, text)
	}
	sequence, err := strconv.ParseUint(parts[3], 10, 64)
	if err != nil {
		return Cursor{}, fmt.Errorf("%w %q: its number is too large", ErrBadCursor, text)
	}
	c := Cursor{parts[1], parts[2], sequence}

	if end := s.Tail("", 0); c.store == end.store && c.epoch == end.epoch && c.sequence > end.sequence {
		// The replica that gave it out may be ahead of this one.
		ctx, cancel := context.WithTimeout(context.Background(), catchUpTimeout)
		defer cancel()
		if err := s.Sync(ctx); err != nil {
			if ctx.Err() != nil {
				err = fmt.Errorf("%w: this replica has fallen behind; try again", ErrStorage)
			}
			return Cursor{}, err
		}
	}
	if err := s.check(c); err != nil {
		return Cursor{}, err
	}
	return c, nil
}

func (s *Store) check(c Cursor) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.durable.check(c)
}

// check fails unless the log can be resumed from c.
func (m *memory) check(c Cursor) error {
	switch {
	case c.store != m.meta.Id:
		return expired("it is from another store")
	case c.epoch != m.meta.Epoch:
		return expired("the state has since been restored from a backup")
	case c.sequence < m.meta.TrimmedSequence:
		return errTrimmed
	case c.sequence > m.meta.LastSequence:
		return expired("it is ahead of the log")
	}
	return nil
}

var errTrimmed = expired("the events after it are no longer kept")

func expired(why string) error {
	return fmt.Errorf("%w: %s; start again without one", ErrCursorExpired, why)
}
