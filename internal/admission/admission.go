// Package admission drafts, resolves, checks and commits users' changes.
//
// Callers can rely on this:
//
//   - A change commits together with its events and its receipt, or not at all.
//     One that changes nothing writes nothing. None writes to EC2.
//   - Every change of a spec takes one path: draft (edit.go), look up (lookup.go),
//     evaluate (evaluate.go) and commit (batch.go). Plan stops short of the last.
//     The deletions of an apply that prunes (prune.go) commit with it.
//   - A call acts only on the requests that its permit allows, and tells nothing of
//     those that its caller does not see (scope.go).
//   - An error that is the caller's fault is a [*refusal.Error].
package admission

import (
	"context"
	"log/slog"
	"time"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/inventory"
	"github.com/spotd-project/spotd/internal/reconcile"
	"github.com/spotd-project/spotd/internal/sampler"
	"github.com/spotd-project/spotd/internal/service/access"
	"github.com/spotd-project/spotd/internal/spec"
	"github.com/spotd-project/spotd/internal/state"
)

// The stated limits of a change.
const (
	MaxApplyRequests  = 2000                // in one Apply or Plan
	MaxRequestID      = 128                 // bytes
	MaxFaults         = 20_000              // after which the other requests of a call are not checked
	MaxWriteBytes     = 128 << 20           // of the requests that one Apply changes
	MaxMaskPaths      = 1000                // in one update_mask
	MaxNamedInstances = 1000                // in one protect, unprotect or retire
	MaxDuration       = 30 * 24 * time.Hour // of a protection or a hold
)

// A Catalog looks up what specs name in one region.
type Catalog interface {
	Lookup(ctx context.Context, needs spec.Needs) (*spec.Catalog, error)
}

// Callers knows who makes the call that a context belongs to.
type Callers interface {
	// Permit says who the caller is, and with [access.Permit.Allows], whether
	// the call may plan or change a request with some labels.
	Permit(ctx context.Context) access.Permit
	// Show returns a request as the caller may see it.
	Show(ctx context.Context, r *state.Record) *spotdv1.SpotRequest
}

// An Admitter takes changes for one store. Its methods are those of the API's
// calls that change something. It is safe for concurrent use.
type Admitter struct {
	Store     *state.Store
	Account   cloud.Account
	Catalog   func(region string) Catalog
	Inventory *inventory.Inventory
	Sources   sampler.Sources
	Log       *slog.Logger
	Ceilings  Ceilings
	// Callers is set by whoever serves the calls.
	Callers Callers

	total instanceCount
}

func (a *Admitter) env(now time.Time) reconcile.Env {
	return reconcile.Env{Owner: a.Store.ID(), Now: now}
}
