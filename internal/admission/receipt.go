package admission

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"

	"google.golang.org/protobuf/proto"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/record"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/state"
)

// An input is that of a call which its request_id makes safe to repeat.
type input interface {
	proto.Message
	GetRequestId() string
}

// A txn is a transaction that notes what a call writes.
type txn struct {
	*state.Tx
	permit access.Permit
	events []*spotdv1.Event
}

// put stores a record with the events that tell of its change, and names the caller in them.
func (tx *txn) put(r *state.Record, events ...*spotdv1.Event) {
	for _, event := range events {
		event.Actor = tx.permit.Caller.Name
	}
	if before := tx.Get(r.Name()); len(events) > 0 && (before == nil || before.Desired.Request.Generation != r.Desired.Request.Generation) {
		noteChange(before, r, events[0])
		if before != nil && !maps.Equal(labelsOf(before), labelsOf(r)) {
			events[0].Relabel = &spotdv1.Relabel{PreviousLabels: labelsOf(before)}
		}
	}
	tx.Put(r)
	tx.Emit(events...)
	tx.events = append(tx.events, events...)
}

// transact runs change in a transaction, and logs the changes that it commits.
func (a *Admitter) transact(ctx context.Context, change func(*txn) error) error {
	tx := &txn{permit: a.Callers.Permit(ctx)}
	err := a.Store.Update(ctx, func(inner *state.Tx) error {
		tx.Tx = inner
		return change(tx)
	})
	if err != nil {
		return err
	}
	for _, event := range tx.events {
		if event.GetRequest() != nil {
			a.Log.LogAttrs(ctx, slog.LevelInfo, event.Message, slog.String("request", event.Name), slog.String("actor", event.Actor))
		}
	}
	return nil
}

// checkWritable refuses a call that cannot succeed here, before any work is spent on it.
func (a *Admitter) checkWritable(ctx context.Context, in input) error {
	if n := len(in.GetRequestId()); n > MaxRequestID {
		return refusal.Invalidf("request_id", "is %d bytes long, and the limit is %d; use a shorter one, such as a UUID", n, MaxRequestID)
	}
	return a.Store.Vouch(ctx)
}

// once is transact for a call that may be repeated. Change fills in outcome, which is saved as
// the receipt if anything was written. A repeat gets it back, and change does not run.
func (a *Admitter) once(ctx context.Context, in input, outcome proto.Message, change func(*txn) error) error {
	if err := a.checkWritable(ctx, in); err != nil {
		return err
	}
	id := in.GetRequestId()
	if id == "" {
		return a.transact(ctx, change)
	}
	call, err := fingerprint(in)
	if err != nil {
		return err
	}
	return a.transact(ctx, func(tx *txn) error {
		key := receiptKey(tx.permit, id)
		if receipt, repeated := tx.Receipt(key); repeated {
			saved, same := bytes.CutPrefix(receipt, call)
			if !same {
				return refusal.Invalidf("request_id", "%q was used for a different call within the last hour; give each call its own", id)
			}
			return proto.Unmarshal(saved, outcome)
		}
		if err := change(tx); err != nil || len(tx.events) == 0 {
			return err
		}
		receipt, err := proto.MarshalOptions{}.MarshalAppend(call, outcome)
		tx.SaveReceipt(key, receipt)
		return err
	})
}

// receiptKey gives each scoped caller ids of its own, so that it can neither replay nor detect another's call.
// The others share theirs, since a retry may reach another replica under another name.
func receiptKey(permit access.Permit, id string) string {
	if permit.AllowsAll() {
		return id
	}
	return fmt.Sprintf("%q %s", permit.Caller.Name, id)
}

// change is once for a call about one request that exists. Do returns that request's record as the call leaves it.
func (a *Admitter) change(ctx context.Context, in input, name string, do func(*txn, *state.Record) (*state.Record, error)) (*spotdv1.SpotRequest, error) {
	var r *state.Record
	receipt := &spotdv1.SpotRequest{}
	err := a.once(ctx, in, receipt, func(tx *txn) (err error) {
		if r, err = tx.find(name); err != nil {
			return err
		}
		if r, err = do(tx, r); err == nil {
			proto.Merge(receipt, summaryOf(r))
		}
		return err
	})
	if err != nil {
		return nil, err
	} else if r == nil {
		return a.recall(ctx, receipt), nil
	}
	return a.Callers.Show(ctx, r), nil
}

// fingerprint is a digest of messages, their types included.
func fingerprint(messages ...proto.Message) ([]byte, error) {
	digest := sha256.New()
	var encoded []byte
	for _, m := range messages {
		var err error
		encoded = append(encoded[:0], proto.MessageName(m)...)
		if encoded, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(encoded, m); err != nil {
			return nil, err
		}
		sum := sha256.Sum256(encoded)
		digest.Write(sum[:])
	}
	return digest.Sum(nil)[:16], nil
}

// summaryOf is the little that a receipt keeps of a request.
func summaryOf(r *state.Record) *spotdv1.SpotRequest {
	request := r.Desired.Request
	return &spotdv1.SpotRequest{Name: request.Name, Uid: request.Uid, Generation: request.Generation, DeleteTime: request.DeleteTime}
}

// recall answers a repeated call from its receipt. If the request has changed since, or the caller no longer sees it, the summary stands in for it.
func (a *Admitter) recall(ctx context.Context, summary *spotdv1.SpotRequest) *spotdv1.SpotRequest {
	summary.Etag = record.Etag(summary.Uid, summary.Generation)
	if r := a.Store.Get(summary.Name); r != nil && r.Desired.Request.Etag == summary.Etag && a.Callers.Permit(ctx).Caller.Sees(labelsOf(r)) {
		return a.Callers.Show(ctx, r)
	}
	return summary
}
