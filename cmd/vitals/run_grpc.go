package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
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

// runConnectGRPC waits for a connection to open or be refused. It lasts until ctx ends.
func runConnectGRPC(ctx context.Context, target string, options []grpc.DialOption) (runConn, error) {
	conn, err := vitalsgrpc.Dial(target, options...)
	if err != nil {
		return runConn{}, err
	}
	// Any call will do, even one that the server lacks: it keeps the connection from
	// going idle while that opens, and tells why if it does not.
	opening, cancel := context.WithTimeout(ctx, runPatience)
	defer cancel()
	if _, err := grpc_health_v1.NewHealthClient(conn).Check(opening, nil); status.Code(err) == codes.Unavailable {
		_ = conn.Close()
		return runConn{}, fmt.Errorf("%w: %s", transport.ErrDisconnected, status.Convert(err).Message())
	}
	sender, err := vitalsgrpc.NewSender(conn)
	if err != nil {
		return runConn{}, errors.Join(err, conn.Close())
	}
	context.AfterFunc(ctx, func() {
		sender.Close()
		_ = conn.Close()
	})
	return runConn{sender, func() bool { return conn.GetState() == connectivity.Ready }}, nil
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
