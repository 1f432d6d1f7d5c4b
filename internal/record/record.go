// Package record is what spotd stores of one request, and every way in which
// that may change.
//
// A [Record] is immutable. Users' edits ([Create], [Revise], [SetPaused],
// [Delete]) return a new one. The reconciler opens a [Draft], which it changes
// through the named transitions of its [Group] and [Member] lifecycles, and
// which collects the events that tell of them. A method that reads like a
// question changes nothing.
package record

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/lists"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/statepb"
)

// A Record is all that is stored of one request. Whoever changes one copies the
// parts that change and shares the rest, so parts are compared by pointer.
type Record struct {
	Desired  *statepb.Desired
	Progress *statepb.Progress // never nil
	Members  []*statepb.Member // sorted by Instance.Id
}

// WithOwnProgress returns a record whose Progress is a copy, and so may be changed.
func (r *Record) WithOwnProgress() *Record {
	return &Record{Desired: r.Desired, Progress: proto.CloneOf(r.Progress), Members: r.Members}
}

// Name is the request's name.
func (r *Record) Name() string { return r.Desired.GetRequest().GetName() }

// Latest returns the revision of the request's spec.
func (r *Record) Latest() *statepb.Revision { return r.Desired.Revisions[len(r.Desired.Revisions)-1] }

// Revision returns nil if no revision with that number is kept.
func (r *Record) Revision(number int64) *statepb.Revision {
	return lists.Find(r.Desired.Revisions, func(v *statepb.Revision) bool { return v.Number == number })
}

// Failure returns why a revision was rolled back, or nil.
func (r *Record) Failure(revision *statepb.Revision) *spotdv1.Condition {
	return r.Progress.Rollout.GetFailures()[revision.Number]
}

// InForce returns the revision that new instances are launched from: the latest, unless that was rolled back.
func (r *Record) InForce() *statepb.Revision {
	if r.Failure(r.Latest()) != nil {
		return r.Revision(r.Progress.Rollout.Good)
	}
	return r.Latest()
}

// Deleting reports whether the request is being deleted or released.
func (r *Record) Deleting() bool { return r.Desired.Deletion != statepb.Deletion_DELETION_UNSPECIFIED }

// AwaitsChecks reports whether the spec has instances pass their status checks and health checks to be ready.
func (r *Record) AwaitsChecks() bool { return spec.AwaitsChecks(r.Desired.Request.Spec) }

// NeedsHandover reports whether a fleet may lack some of its pools or its true target.
func (r *Record) NeedsHandover() bool {
	return slices.ContainsFunc(r.Progress.Groups, func(g *statepb.Group) bool { return g.TrueTargets != nil && g.EndTime == nil }) ||
		slices.ContainsFunc(r.Progress.Intents, func(i *statepb.Intent) bool { return i.GetFleet().GetTrueTargets() != nil && !i.Refused })
}

// Member returns nil for an instance that is not the request's.
func (r *Record) Member(id string) *statepb.Member {
	i, found := slices.BinarySearchFunc(r.Members, id, func(m *statepb.Member, id string) int { return strings.Compare(m.Instance.Id, id) })
	if !found {
		return nil
	}
	return r.Members[i]
}

// Instances returns the instances that EC2 has listed and that have not ended, in order of id.
func (r *Record) Instances() []*spotdv1.Instance {
	listed := lists.Filter(r.Members, func(m *statepb.Member) bool {
		return m.EndTime == nil && m.Instance.LaunchTime != nil && m.Presence != Vanished
	})
	return lists.Map(listed, (*statepb.Member).GetInstance)
}

// NewEvent returns an event about the request, with no subject yet.
func (r *Record) NewEvent(kind spotdv1.EventType, message string) *spotdv1.Event {
	q := r.Desired.Request
	return &spotdv1.Event{Type: kind, Name: q.Name, Uid: q.Uid, Labels: q.Labels, Generation: q.Generation, Message: message}
}

// Etag is the etag of the request with this uid at this generation.
func Etag(uid string, generation int64) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", uid, generation))
	return hex.EncodeToString(sum[:8])
}

// Several names the first of some things and counts the rest.
func Several(first string, count int) string {
	if count == 1 {
		return first
	}
	return fmt.Sprintf("%s and %d more", first, count-1)
}
