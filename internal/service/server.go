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
// says who makes a call; if it fails, the call is denied.
func (s *Service) NewServer(identify func(context.Context) (access.Caller, error), extra ...grpc.ServerOption) *grpc.Server {
	g := &gate{service: s, identify: identify}
	g.Server = grpc.NewServer(append([]grpc.ServerOption{
		grpc.MaxRecvMsgSize(client.MaxMessageSize),
		grpc.MaxSendMsgSize(client.MaxMessageSize),
		grpc.ForceServerCodecV2(newCodec()),
		grpc.StaticStreamWindowSize(client.WindowSize), grpc.StaticConnWindowSize(client.WindowSize),
		grpc.ChainStreamInterceptor(g.stream),
		grpc.NumStreamWorkers(warmHandlers),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: client.KeepaliveInterval / 2, PermitWithoutStream: true}),
	}, extra...)...)
	spotdv1.RegisterSpotRequestServiceServer(g, s)
	healthpb.RegisterHealthServer(g, s.health)
	s.health.SetServingStatus(spotdv1.SpotRequestService_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	reflection.Register(g)
	return g.Server
}

// A gate is what every call passes on its way in and out. It intercepts streams, but wraps
// unary handlers, since an interceptor would see such a call only once its input is decoded.
type gate struct {
	*grpc.Server
	service  *Service
	identify func(context.Context) (access.Caller, error)
}

func (g *gate) RegisterService(plain *grpc.ServiceDesc, implementation any) {
	gated := *plain
	gated.Methods = nil
	for _, m := range plain.Methods {
		m.Handler = g.unary("/"+plain.ServiceName+"/"+m.MethodName, m.Handler)
		gated.Methods = append(gated.Methods, m)
	}
	g.Server.RegisterService(&gated, implementation)
}

func (g *gate) unary(method string, handle grpc.MethodHandler) grpc.MethodHandler {
	return func(server any, ctx context.Context, receive func(any) error, interceptor grpc.UnaryServerInterceptor) (reply any, err error) {
		err = g.pass(ctx, method, func(ctx context.Context) (err error) {
			reply, err = handle(server, ctx, func(input any) error { return g.receive(permitOf(ctx), receive, input) }, interceptor)
			return err
		})
		return reply, err
	}
}

// receive decodes the input of a unary call, and narrows the call's permit to it.
func (g *gate) receive(permit *access.Permit, decode func(any) error, input any) (err error) {
	if err := receiveMeasured(decode, input); err != nil {
		return err
	}
	if *permit, err = permit.ForInput(input.(proto.Message)); err != nil {
		return err
	}
	return g.service.regions.check(permit.Caller, input)
}

func (g *gate) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return g.pass(stream.Context(), info.FullMethod, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.service.serving, cancel)()
		err := handle(server, gatedStream{stream, ctx})
		if err != nil && g.service.serving.Err() != nil {
			return refusal.ErrStopping
		}
		return err
	})
}

func (g *gate) pass(ctx context.Context, method string, handle func(context.Context) error) (err error) {
	defer func() {
		if err != nil {
			err = g.service.statusOf(ctx, method, err).Err()
		}
	}()
	defer refusal.Recover(&err)
	caller, err := g.identify(ctx)
	if err != nil {
		return refusal.Newf(refusal.Denied, "permission denied: cannot tell who you are: %v", err)
	}
	admitted, err := Admit(ctx, caller, method)
	if err != nil {
		return err
	}
	return handle(admitted)
}

type gatedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s gatedStream) Context() context.Context { return s.ctx }

func (s gatedStream) RecvMsg(input any) error { return receiveMeasured(s.ServerStream.RecvMsg, input) }
