package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/vitals/vitals/transport"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
)

func (l *runLink) openGRPC(ctx context.Context, u *url.URL) (transport.Sender, error) {
	if u.User != nil || u.Port() == "" && u.Scheme == "grpc" {
		return nil, errors.New("--to for gRPC is grpc://HOST:PORT or grpcs://HOST:PORT, with any secret in --token")
	}
	security := insecure.NewCredentials()
	if u.Scheme == "grpcs" {
		cfg, err := l.login.tlsConfig()
		if err != nil {
			return nil, err
		}
		security = credentials.NewTLS(cfg)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(security),
		grpc.WithPerRPCCredentials(runBearer(l.login.token)),
		grpc.WithDisableServiceConfig(), // looking one up would spend the time that a short command has
	}
	return &runSender{life: ctx, connect: func() (runConn, error) { return runConnectGRPC(ctx, u.Host, options) }}, nil
}

// runConnectGRPC returns a connection that is open, and lasts until ctx ends.
func runConnectGRPC(ctx context.Context, target string, options []grpc.DialOption) (runConn, error) {
	conn, err := vitalsgrpc.Dial(target, options...)
	if err != nil {
		return runConn{}, err
	}
	ready := func() bool { return conn.GetState() == connectivity.Ready }
	conn.Connect()
	conn.WaitForStateChange(ctx, connectivity.Idle)
	conn.WaitForStateChange(ctx, connectivity.Connecting)
	if !ready() { // only a call tells why, and any will do
		if _, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, nil); err != nil {
			_ = conn.Close()
			return runConn{}, fmt.Errorf("%w: %s", transport.ErrDisconnected, status.Convert(err).Message())
		}
	}
	sender, err := vitalsgrpc.NewSender(conn)
	if err != nil {
		return runConn{}, errors.Join(err, conn.Close())
	}
	context.AfterFunc(ctx, func() {
		sender.Close()
		_ = conn.Close()
	})
	return runConn{sender, ready}, nil
}

// A runBearer is a token for gRPC calls.
type runBearer string

func (runBearer) RequireTransportSecurity() bool { return false } // the scheme decides

func (b runBearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if b == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}
