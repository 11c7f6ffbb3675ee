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
	"github.com/vitals/vitals/internal/throttle"
	"github.com/vitals/vitals/transport/nats/internal/subjects"
)

// publishEvents publishes events until stop, which first sends those already due.
func publishEvents(nc *nats.Conn, cfg Config, events *engine.Subscription, log *slog.Logger) (stop func()) {
	prefix, _ := cfg.prefix() // Receive has checked it
	p := &publisher{nc: nc, prefix: prefix, log: log, old: violation(nc)}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ev := range events.Events(ctx) {
			// Events wait in the ledger. The client's buffer would overflow and lose them.
			for nc.IsReconnecting() && ctx.Err() == nil {
				time.Sleep(20 * time.Millisecond)
			}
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
	prefix string
	log    *slog.Logger
	old    error // the last denial seen
	logs   throttle.Throttle
}

func (p *publisher) publish(ev engine.Event) {
	data, err := json.Marshal(ev)
	if err == nil {
		err = p.nc.Publish(subjects.Event(p.prefix, ev.Stream.ID), data)
	}
	// A denial comes back later, so this one is of an earlier event.
	denial := denied(p.nc, p.old, ".event.")
	if denial != nil {
		p.old = denial
	}
	p.report(errors.Join(err, denial))
}

func (p *publisher) report(err error) {
	if err == nil {
		return
	}
	if skipped, ok := p.logs.Allow(time.Now()); ok {
		p.log.Warn("vitals: cannot publish events", "error", err, "not_logged", skipped)
	}
}
