package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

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
	return &runSender{life: ctx, connect: func() (runConn, error) {
		nc, err := runRace(urls, func(urls []string) (*nats.Conn, error) {
			return l.natsLogin.connect(strings.Join(urls, ","), interval, options...)
		})
		if err != nil {
			return runConn{}, fmt.Errorf("%w to NATS: %w", transport.ErrDisconnected, err)
		}
		context.AfterFunc(ctx, nc.Close)
		sender, err := vitalsnats.NewSender(nc, l.nats)
		return runConn{sender, nc.IsConnected}, err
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
