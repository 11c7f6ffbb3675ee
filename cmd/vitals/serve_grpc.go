package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/secret"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
	"github.com/vitals/vitals/transport/wire"
)

// grpcHandshake is how long a new connection may take to speak gRPC.
const grpcHandshake = 10 * time.Second

type grpcOptions struct {
	addr string
}

func (o *grpcOptions) register(f *pflag.FlagSet) {
	f.StringVar(&o.addr, "grpc", "", "`address` on which to serve gRPC, such as 127.0.0.1:7481 (default: none)")
}

func (m *monitor) startGRPC(o *grpcOptions) error {
	if o.addr == "" {
		return nil
	}
	scheme, options := "grpc://", []grpc.ServerOption{
		grpc.MaxRecvMsgSize(wire.MaxMessage),
		grpc.MaxHeaderListSize(64 << 10),
		grpc.ConnectionTimeout(grpcHandshake),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute}), // idle is having no call
	}
	if m.access.tls != nil {
		scheme, options = "grpcs://", append(options, grpc.Creds(credentials.NewTLS(m.access.tls)))
	}
	if m.access.token != "" {
		refusals, err := m.eng.NewSource(engine.SourceConfig{Name: "grpc"})
		if err != nil {
			return err
		}
		options = append(options, grpc.StreamInterceptor(grpcGuard(m.access.token, refusals)))
	}
	srv := grpc.NewServer(options...)
	service, err := vitalsgrpc.Register(srv, m.eng, vitalsgrpc.Config{})
	if err != nil {
		return err
	}
	listener, err := m.access.listen(o.addr)
	if err != nil {
		return fmt.Errorf("--grpc: %w", err)
	}

	serving, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := srv.Serve(grpcListener{listener, serving}); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			m.fail(fmt.Errorf("gRPC: %w", err))
		}
	})
	m.onStop(func() {
		service.Close()
		stop()
		srv.Stop() // with the engine closed, no call has anything to finish
		wg.Wait()
	})
	m.log.Info("serving gRPC", "url", scheme+listener.Addr().String())
	return nil
}

// grpcGuard admits the calls that bear the token, and counts the others on refusals.
// The service has only streams.
func grpcGuard(token string, refusals *engine.Source) grpc.StreamServerInterceptor {
	want := secret.Of(token)
	return func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if slices.ContainsFunc(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), want.Admits) {
			return handler(srv, stream)
		}
		const fault = "the bearer token is missing or wrong"
		refusals.Refuse(fmt.Errorf("%w: %s", engine.ErrForbidden, fault))
		return status.Error(codes.Unauthenticated, fault)
	}
}

// A grpcListener closes its newest connections when serving ends. Server.Stop would
// wait out the handshake of one that says nothing.
type grpcListener struct {
	net.Listener
	serving context.Context
}

func (l grpcListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		release := context.AfterFunc(l.serving, func() { _ = conn.Close() })
		time.AfterFunc(grpcHandshake, func() { release() })
	}
	return conn, err
}
