package service

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/state"
)

// This file says what a watch is told when a change of labels takes a request into its caller's scope, or out of it.

// told returns what a watch tells of an event, or nil for nothing.
func (w *watch) told(entry *state.Entry) (*state.Entry, error) {
	covered := w.covers(entry.Name, entry.Labels)
	if !w.caller.HasEverywhere(access.Viewer) && isRelabel(entry.Encoded) {
		event, err := entry.Event()
		if err != nil {
			return nil, err
		}
		switch before := event.Relabel.PreviousLabels; {
		case w.covers(entry.Name, before) && !w.caller.Sees(entry.Labels):
			return departure(event)
		case covered && w.withInstances && !w.caller.Sees(before):
			return nil, refusal.Newf(refusal.CursorExpired, "%s has come into your scope, and only a snapshot has its instances; watch again without a cursor", entry.Name)
		}
	}
	if !covered {
		return nil, nil
	}
	return entry, nil
}

// departure stands in for a change of labels after which the caller no longer sees the request.
// Every other call now finds no such request, so to the watcher it is deleted.
func departure(relabel *spotdv1.Event) (*state.Entry, error) {
	encoded, err := proto.Marshal(&spotdv1.Event{
		Cursor: relabel.Cursor, Sequence: relabel.Sequence, Time: relabel.Time, Name: relabel.Name, Uid: relabel.Uid, Generation: relabel.Generation,
		Type: spotdv1.EventType_EVENT_TYPE_DELETED, Message: "has left your scope, since its labels were changed",
		Labels: relabel.Relabel.PreviousLabels, Relabel: relabel.Relabel,
	})
	return &state.Entry{Sequence: relabel.Sequence, Encoded: encoded}, err
}

var relabelField = (&spotdv1.Event{}).ProtoReflect().Descriptor().Fields().ByName("relabel").Number()

// isRelabel does not decode the event, since each scoped watch asks this of every one.
func isRelabel(event []byte) bool {
	for len(event) > 0 {
		field, _, size := protowire.ConsumeField(event)
		if size < 0 {
			break
		}
		if field == relabelField {
			return true
		}
		event = event[size:]
	}
	return false
}
