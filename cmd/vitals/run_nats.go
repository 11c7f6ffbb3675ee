package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
)

func (l *runLink) openNATS(ctx context.Context, urls []string, interval time.Duration) (transport.Sender, error) {
	if err := l.natsLogin.check(); err != nil {
		return nil, fmt.Errorf("NATS login: %w", err)
	}
	if _, err := vitalsnats.NewSender(new(nats.Conn), l.nats); err != nil { // only to check the prefix
		return nil, fmt.Errorf("--nats-prefix: %w", err)
	}
	options := []nats.Option{
		nats.Token(l.login.token),
		nats.Timeout(runPatience),
		nats.DontRandomize(), // runRace chooses the order
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default writes to stderr
	}
	if l.login.ca != "" {
		cfg, err := l.login.tlsConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, nats.Secure(cfg))
	}
	return &runNATSSender{life: ctx, cfg: l.nats, connect: func() (*nats.Conn, error) {
		return runRace(urls, func(urls []string) (*nats.Conn, error) {
			return l.natsLogin.connect(strings.Join(urls, ","), interval, options...)
		})
	}}, nil
}

// runRace connects to any of the servers. The NATS client tries them in turn, and
// would spend all our patience on one that is silent. So each second another attempt
// joins in, which starts with the next server, and the first to end decides.
func runRace(urls []string, connect func([]string) (*nats.Conn, error)) (*nats.Conn, error) {
	type outcome struct {
		nc  *nats.Conn
		err error
	}
	first, decided := make(chan outcome), make(chan struct{})
	defer close(decided)
	urls = slices.Clone(urls)
	rand.Shuffle(len(urls), func(i, j int) { urls[i], urls[j] = urls[j], urls[i] })
	for i := range urls {
		defer time.AfterFunc(time.Duration(i)*time.Second, func() {
			nc, err := connect(slices.Concat(urls[i:], urls[:i]))
			select {
			case first <- outcome{nc, err}:
			case <-decided:
				nc.Close() // which a nil one allows
			}
		}).Stop()
	}
	o := <-first
	return o.nc, o.err
}

// A runNATSSender connects on the first Send that can. The NATS client makes its
// first attempt before it returns, which would hold up the command.
type runNATSSender struct {
	life      context.Context // its end closes the connections
	cfg       vitalsnats.Config
	connect   func() (*nats.Conn, error)
	reconnect transport.Signal

	mu   sync.Mutex
	last *runNATSDial
}

// A runNATSDial is one attempt to connect. It outlives the Send that began it, so a
// later one need not start afresh. The other fields are set before done is closed.
type runNATSDial struct {
	done   chan struct{}
	nc     *nats.Conn
	sender *vitalsnats.Sender
	err    error
}

func (s *runNATSSender) OnReconnect(f func()) (stop func()) { return s.reconnect.Listen(f) }

func (s *runNATSSender) Send(ctx context.Context, beats []engine.Beat) error {
	d := s.dial(beats[len(beats)-1].Goodbye)
	select {
	case <-d.done:
	case <-ctx.Done():
		return fmt.Errorf("no answer from NATS: %w", ctx.Err())
	}
	if d.err != nil {
		return d.err
	}
	return d.sender.Send(ctx, beats)
}

// dial returns the attempt to wait for. A goodbye does not wait for the client to
// reconnect by itself, since only an attempt of our own tells us of a refusal.
func (s *runNATSSender) dial(goodbye bool) *runNATSDial {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.last; d != nil {
		select {
		case <-d.done:
			if d.err == nil && (!goodbye || d.nc.IsConnected()) {
				return d
			}
		default:
			return d
		}
	}
	d := &runNATSDial{done: make(chan struct{})}
	s.last = d
	go func() {
		defer close(d.done)
		if d.nc, d.err = s.connect(); d.err != nil {
			return
		}
		context.AfterFunc(s.life, d.nc.Close)
		if d.sender, d.err = vitalsnats.NewSender(d.nc, s.cfg); d.err == nil {
			context.AfterFunc(s.life, d.sender.OnReconnect(s.reconnect.Fire))
		}
	}()
	return d
}
