package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/vitals/vitals/engine"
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
	switch u.Scheme {
	case "nats", "tls":
		return l.openNATS(ctx, interval)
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

func (l *runLink) openNATS(ctx context.Context, interval time.Duration) (transport.Sender, error) {
	if err := l.natsLogin.check(); err != nil {
		return nil, fmt.Errorf("NATS login: %w", err)
	}
	if _, err := vitalsnats.NewSender(new(nats.Conn), l.nats); err != nil { // only to check the prefix
		return nil, fmt.Errorf("--nats-prefix: %w", err)
	}
	options := []nats.Option{
		nats.Token(l.login.token),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default writes to stderr
	}
	if l.login.ca != "" {
		cfg, err := l.login.tlsConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, nats.Secure(cfg))
	}
	s := &runNATSSender{turn: make(chan struct{}, 1)}
	s.dial = func() (*vitalsnats.Sender, error) {
		nc, err := l.natsLogin.connect(l.to, interval, options...)
		if err != nil {
			return nil, err
		}
		sender, err := vitalsnats.NewSender(nc, l.nats)
		if err != nil {
			nc.Close()
			return nil, err
		}
		unlisten := sender.OnReconnect(s.reconnect.Fire)
		context.AfterFunc(ctx, func() {
			unlisten()
			nc.Close()
		})
		return sender, nil
	}
	return s, nil
}

// A runNATSSender connects on the first Send that can. The NATS client makes its
// first attempt before it returns, which would hold up the command.
type runNATSSender struct {
	dial      func() (*vitalsnats.Sender, error)
	reconnect transport.Signal

	turn   chan struct{} // a lock on sender, held while dialling
	sender *vitalsnats.Sender
}

func (s *runNATSSender) OnReconnect(f func()) (stop func()) { return s.reconnect.Listen(f) }

func (s *runNATSSender) Send(ctx context.Context, beats []engine.Beat) error {
	noAnswer := func() error { return fmt.Errorf("no answer from NATS: %w", ctx.Err()) }
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return noAnswer()
	}
	// The dial outlives a cancelled Send, so the goodbye need not start afresh.
	dialled := make(chan error, 1)
	go func() {
		defer func() { <-s.turn }()
		var err error
		if s.sender == nil {
			s.sender, err = s.dial()
		}
		dialled <- err
	}()
	select {
	case err := <-dialled:
		if err != nil {
			return err
		}
		return s.sender.Send(ctx, beats) // once set, it is never written again
	case <-ctx.Done():
		return noAnswer()
	}
}
