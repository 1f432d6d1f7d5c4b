// Package refusal says why a call fails, in the API's reasons. It knows nothing of gRPC.
package refusal

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"golang.org/x/sync/errgroup"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// The reasons, which [spotdv1.ErrorReason] explains.
const (
	Invalid       = spotdv1.ErrorReason_ERROR_REASON_INVALID
	NotFound      = spotdv1.ErrorReason_ERROR_REASON_NOT_FOUND
	Exists        = spotdv1.ErrorReason_ERROR_REASON_EXISTS
	StaleEtag     = spotdv1.ErrorReason_ERROR_REASON_STALE_ETAG
	DisksAtRisk   = spotdv1.ErrorReason_ERROR_REASON_DISKS_AT_RISK
	Protected     = spotdv1.ErrorReason_ERROR_REASON_PROTECTED
	WrongState    = spotdv1.ErrorReason_ERROR_REASON_WRONG_STATE
	Owned         = spotdv1.ErrorReason_ERROR_REASON_OWNED
	Limit         = spotdv1.ErrorReason_ERROR_REASON_LIMIT
	CursorExpired = spotdv1.ErrorReason_ERROR_REASON_CURSOR_EXPIRED
	Denied        = spotdv1.ErrorReason_ERROR_REASON_DENIED
	AWS           = spotdv1.ErrorReason_ERROR_REASON_AWS
	Storage       = spotdv1.ErrorReason_ERROR_REASON_STORAGE
	NotLeader     = spotdv1.ErrorReason_ERROR_REASON_NOT_LEADER
	Stopping      = spotdv1.ErrorReason_ERROR_REASON_STOPPING
	Internal      = spotdv1.ErrorReason_ERROR_REASON_INTERNAL
)

// An Error is a failure with its reason. The paths of its faults lead from the call's input.
type Error struct {
	Reason   spotdv1.ErrorReason
	Message  string
	Faults   spec.Faults
	Metadata map[string]string
}

func (e *Error) Error() string { return e.Message }

// ErrStopping ends the calls of a daemon that is stopping.
var ErrStopping = Newf(Stopping, "spotd is stopping; try again when it is back")

// ErrTooLarge refuses a call that would take too much memory.
var ErrTooLarge = Newf(Limit, "with its lists and pools written out, this call is larger than the limit of %d MiB; split it", spec.MaxCallSize>>20)

// Newf returns an error that lists no faults.
func Newf(reason spotdv1.ErrorReason, format string, args ...any) error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// ForFaults returns an error that lists faults, or nil if there are none.
func ForFaults(reason spotdv1.ErrorReason, faults ...spec.Fault) error {
	if len(faults) == 0 {
		return nil
	}
	message := spec.Faults(faults[:1]).Error()
	if len(faults) > 1 {
		message = fmt.Sprintf("%d faults, starting with %s", len(faults), message)
	}
	return &Error{Reason: reason, Message: message, Faults: faults}
}

// Invalidf refuses one field of the input.
func Invalidf(path, format string, args ...any) error {
	return ForFaults(Invalid, spec.Faultf(path, format, args...))
}

// CheckLength refuses a list that is longer than a stated limit.
func CheckLength(path string, n, limit int) error {
	if n <= limit {
		return nil
	}
	return ForFaults(Limit, spec.Faultf(path, "has %d entries, and the limit is %d; split the call", n, limit))
}

// NoSuchRequest refuses a name that no request has.
func NoSuchRequest(name string) error {
	if name == "" {
		return Invalidf("name", "is required")
	}
	return Newf(NotFound, "there is no request named %.80q", name)
}

// FirstFew lists some words and counts the rest, to keep a message short.
func FirstFew(words []string) string {
	const few = 5
	if len(words) <= few {
		return strings.Join(words, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(words[:few], ", "), len(words)-few)
}

// Recover turns a panic into an error, which fails one call in place of the daemon. Defer it.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}

// maxConcurrent bounds the regions, or the adoptions, that one call reads at a time.
// Adoptions that are read together share their calls.
const maxConcurrent = 100

// Concurrently calls do for each item, and returns the first error or panic once all have ended.
func Concurrently[T any](items []T, do func(T) error) error {
	if len(items) == 0 { // as for most steps of an edit, which has nothing to look up
		return nil
	}
	var group errgroup.Group
	group.SetLimit(maxConcurrent)
	for _, item := range items {
		group.Go(func() (err error) {
			defer Recover(&err)
			return do(item)
		})
	}
	return group.Wait()
}

// Of gives any error its reason. One that it does not know is Internal, and its text is withheld.
func Of(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	e := &Error{Message: err.Error()}
	follower, isFollower := errors.AsType[*state.NotLeaderError](err)
	aws, isAWS := errors.AsType[*cloud.Error](err)
	switch {
	case isFollower:
		if e.Reason = NotLeader; follower.Leader != "" {
			e.Metadata = map[string]string{"leader": follower.Leader}
		}
	case isAWS:
		if e.Reason = AWS; aws.Code != "" {
			e.Metadata = map[string]string{"code": aws.Code}
		}
	case errors.Is(err, state.ErrClosed):
		return Of(ErrStopping)
	case errors.Is(err, state.ErrCursorExpired):
		e.Reason = CursorExpired
	case errors.Is(err, state.ErrStorage):
		e.Reason = Storage
	default:
		e.Reason, e.Message = Internal, "spotd failed by a fault of its own; its log has the cause"
	}
	return e
}
