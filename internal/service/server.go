package service

import (
	"context"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/protobuf/proto"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/refusal"
	"github.com/spotd-project/spotd/internal/service/access"
)

// warmHandlers is how many goroutines are kept for calls, which spares those calls the growing of a stack.
const warmHandlers = 128

// NewServer returns a server for the service, health and reflection. Identify
// says who makes a call; if it fails, the call is denied. Interceptors among
// extra run outside the service's own, so they see final status codes.
func (s *Service) NewServer(identify func(context.Context) (access.Caller, error), extra ...grpc.ServerOption) *grpc.Server {
	g := gate{s, identify}
	options := append([]grpc.ServerOption{
		grpc.MaxRecvMsgSize(client.MaxMessageSize),
		grpc.MaxSendMsgSize(client.MaxMessageSize),
		grpc.StaticStreamWindowSize(client.WindowSize), grpc.StaticConnWindowSize(client.WindowSize),
		grpc.NumStreamWorkers(warmHandlers),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: client.KeepaliveInterval / 2, PermitWithoutStream: true}),
	}, extra...)
	server := grpc.NewServer(append(options, grpc.ChainUnaryInterceptor(g.unary), grpc.ChainStreamInterceptor(g.stream))...)
	spotdv1.RegisterSpotRequestServiceServer(server, s)
	healthpb.RegisterHealthServer(server, s.health)
	s.health.SetServingStatus(spotdv1.SpotRequestService_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	reflection.Register(server)
	return server
}

// A gate is what every call passes on its way in and out.
type gate struct {
	*Service
	identify func(context.Context) (access.Caller, error)
}

func (g gate) unary(ctx context.Context, input any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
	err = g.pass(ctx, info.FullMethod, input.(proto.Message), func(ctx context.Context) (err error) {
		reply, err = handle(ctx, input)
		return err
	})
	return reply, err
}

func (g gate) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return g.pass(stream.Context(), info.FullMethod, nil, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.serving, cancel)()
		err := handle(server, streamWithContext{stream, ctx})
		if err != nil && g.serving.Err() != nil {
			return refusal.ErrStopping
		}
		return err
	})
}

func (g gate) pass(ctx context.Context, method string, input proto.Message, handle func(context.Context) error) (err error) {
	defer func() {
		if err != nil {
			err = g.statusOf(ctx, method, err).Err()
		}
	}()
	defer refusal.Recover(&err)
	caller, err := g.identify(ctx)
	if err != nil {
		return refusal.Newf(refusal.Denied, "%v: cannot tell who you are: %v", access.ErrDenied, err)
	}
	if err := access.Check(caller, method, input); err != nil {
		return refusal.Newf(refusal.Denied, "%v", err)
	}
	return handle(context.WithValue(ctx, callerKey{}, caller))
}

type callerKey struct{}

func callerOf(ctx context.Context) access.Caller {
	caller, _ := ctx.Value(callerKey{}).(access.Caller)
	return caller
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }
