package store

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/internal/subjects"
)

// Publish returns a [Config.Announce] that publishes events on nc, on the subjects
// of [vitalsnats.Config.PublishEvents], which it replaces. An event's ID
// is in its JSON and in the header Nats-Msg-Id, by which a JetStream stream that
// captures the events drops repeats.
//
// The stores of one engine can share it; news of a source then goes out once.
func Publish(nc *nats.Conn, cfg vitalsnats.Config) func(context.Context, []Event) error {
	return (&publisher{nc: nc, cfg: cfg, sent: map[topic]string{}}).publish
}

// A topic is one kind of news of one source.
type topic struct {
	source string
	cause  engine.Cause
}

type publisher struct {
	nc  *nats.Conn
	cfg vitalsnats.Config

	mu   sync.Mutex
	sent map[topic]string // the id of the last event
}

func (p *publisher) publish(ctx context.Context, events []Event) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	prefix, err := subjects.Prefix(p.cfg.Prefix)
	if err != nil {
		return err
	}
	if !p.nc.IsConnected() {
		return nats.ErrDisconnected // the client would queue them, and send them when out of date
	}
	sent := maps.Clone(p.sent)
	for _, ev := range events {
		if about := (topic{ev.Source, ev.Cause}); ev.Stream.ID == "" {
			if sent[about] == ev.ID {
				continue
			}
			sent[about] = ev.ID
		}
		msg := &nats.Msg{Subject: subjects.Event(prefix, ev.Stream.ID), Data: encode(ev), Header: nats.Header{jetstream.MsgIDHeader: {ev.ID}}}
		if err := p.nc.PublishMsg(msg); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err = p.nc.FlushWithContext(ctx)
	if err == nil {
		p.sent = sent
	}
	return err
}
