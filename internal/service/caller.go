package service

import (
	"context"

	"github.com/spotd-project/spotd/internal/service/access"
)

type permitKey struct{}

// Admit returns the context for a caller's call of a gRPC method, or denies the call. The server does
// this for each call. A handler that is called with any other context finds no request within its reach.
func Admit(ctx context.Context, caller access.Caller, method string) (context.Context, error) {
	permit, err := access.Admit(caller, method)
	return context.WithValue(ctx, permitKey{}, &permit), err
}

// permitOf returns a pointer because gRPC fixes a call's context before it decodes the input, which may narrow the permit.
func permitOf(ctx context.Context) *access.Permit {
	if permit, ok := ctx.Value(permitKey{}).(*access.Permit); ok {
		return permit
	}
	return &access.Permit{}
}

func callerOf(ctx context.Context) access.Caller { return permitOf(ctx).Caller }

// Permit says who makes a call, and which requests it may act on.
func (s *Service) Permit(ctx context.Context) access.Permit { return *permitOf(ctx) }
