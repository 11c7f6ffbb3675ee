package vitalsnats

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
)

// sourceToken is the token for events about sources. No id encodes to it.
const sourceToken = "$source"

// EventMsg returns the message in which an event is published: its JSON, on
// Prefix.event.<token>, or on Prefix.event.$source if it is not about a stream.
func (c Config) EventMsg(ev engine.Event) (*nats.Msg, error) {
	prefix, err := c.prefix()
	if err != nil {
		return nil, err
	}
	token := sourceToken
	if ev.Stream.ID != "" {
		// An id that an engine would not hold could make too long a subject.
		if _, err := (engine.Beat{ID: ev.Stream.ID}).Normalize(); err != nil {
			return nil, err
		}
		token = Token(ev.Stream.ID)
	}
	data, err := json.Marshal(ev)
	if err != nil {
		return nil, err
	}
	return &nats.Msg{Subject: prefix + ".event." + token, Data: data}, nil
}

// publishEvents publishes events until stop, which first sends those already due.
func publishEvents(nc *nats.Conn, cfg Config, events *engine.Subscription, log *slog.Logger) (stop func()) {
	p := &publisher{nc: nc, cfg: cfg, log: log, old: violation(nc)}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ev := range events.Events(ctx) {
			p.awaitConnection(ctx)
			p.publish(ev)
		}
	})
	return func() {
		cancel()
		wg.Wait()
		for _, ev := range events.Drain() {
			p.publish(ev)
		}
		if nc.IsConnected() {
			p.report(nc.FlushTimeout(2 * time.Second))
		}
	}
}

type publisher struct {
	nc     *nats.Conn
	cfg    Config
	log    *slog.Logger
	old    error
	logged time.Time
}

// awaitConnection leaves events in the ledger while the connection is down. There
// they can be caught up on; the client's buffer would overflow and lose them.
func (p *publisher) awaitConnection(ctx context.Context) {
	for p.nc.IsReconnecting() && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (p *publisher) publish(ev engine.Event) {
	msg, err := p.cfg.EventMsg(ev)
	if err == nil {
		err = p.nc.PublishMsg(msg)
	}
	// A denial comes back later, so this one is of an earlier event.
	denial := denied(p.nc, p.old, ".event.")
	if denial != nil {
		p.old = denial
	}
	p.report(errors.Join(err, denial))
}

func (p *publisher) report(err error) {
	if err != nil && time.Since(p.logged) > time.Minute {
		p.logged = time.Now()
		p.log.Warn("vitals: cannot publish events", "error", err)
	}
}
