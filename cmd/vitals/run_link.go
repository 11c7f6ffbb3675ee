package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/vitals/vitals/transport"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/web"
)

// runLink is how vitals run reaches a monitor.
type runLink struct {
	to        string
	login     login
	natsLogin natsLogin
	nats      vitalsnats.Config
}

func (l *runLink) register(f *pflag.FlagSet) {
	f.StringVar(&l.to, "to", "", "`URL` of a monitor to report to: nats, tls (NATS over TLS), grpc, grpcs, http or https")
	f.StringVar(&l.nats.Prefix, "nats-prefix", "vitals", "first tokens of the subject for beats")
	l.login.register(f)
	l.natsLogin.register(f)
}

// open returns a sender that lasts until ctx ends. It waits for no network, so its
// errors are faults in the settings. They never quote the URL, which may hold a
// password.
func (l *runLink) open(ctx context.Context, interval time.Duration) (transport.Sender, error) {
	if err := checkToken(l.login.token); err != nil {
		return nil, err
	}
	var u *url.URL
	list := strings.Split(strings.Trim(l.to, ", "), ",")
	for _, text := range list {
		var err error
		u, err = url.Parse(strings.TrimSpace(text))
		if err != nil || u.Host == "" || u.User == nil && strings.Contains(text, "@") {
			return nil, errors.New("--to must be a URL such as nats://127.0.0.1:4222 or http://" + defaultHTTP +
				", with a password's special characters percent-encoded")
		}
		if len(list) > 1 && u.Scheme != "nats" && u.Scheme != "tls" {
			return nil, errors.New("--to is a list, which only NATS can take")
		}
	}
	if flag := cmp.Or(l.login.tlsFlag(), l.natsLogin.tlsFlag()); flag != "" && (u.Scheme == "http" || u.Scheme == "grpc") {
		return nil, clearTextError(flag, u.Scheme)
	}
	switch u.Scheme {
	case "nats", "tls":
		return l.openNATS(ctx, list, interval)
	case "grpc", "grpcs":
		return l.openGRPC(ctx, u)
	case "http", "https":
		client, err := l.login.httpClient()
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, client.CloseIdleConnections)
		return web.NewSender(l.to, client)
	}
	return nil, errors.New("--to must start with nats://, tls://, grpc://, grpcs://, http:// or https://")
}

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
	// Looking up a service config would spend the time that a short command has.
	conn, err := grpc.NewClient("dns:///"+u.Host, grpc.WithTransportCredentials(security),
		grpc.WithPerRPCCredentials(runBearer(l.login.token)), grpc.WithDisableServiceConfig(),
		// On Linux the timeout also ends a connection whose packets are all being lost.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 5 * time.Minute, Timeout: 5 * time.Second}))
	if err != nil {
		return nil, fmt.Errorf("--to: %w", err)
	}
	sender, err := vitalsgrpc.NewSender(conn)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	context.AfterFunc(ctx, func() {
		sender.Close()
		_ = conn.Close()
	})
	return sender, nil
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
