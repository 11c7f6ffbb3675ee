package vitalsnats

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/nats/internal/subjects"
)

// publishEvents publishes events until stop, which first sends those already due.
func publishEvents(nc *nats.Conn, prefix string, events *engine.Subscription, log *slog.Logger) (stop func()) {
	p := newPublisher(nc, prefix+".event.", log, "vitals: cannot publish events")
	publish := func(ev engine.Event) {
		data, err := json.Marshal(ev)
		if p.report(err); err == nil {
			p.publish(subjects.Event(prefix, ev.Stream.ID), data)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ev := range events.Events(ctx) {
			// Events wait in the ledger. The client's buffer would overflow and lose them.
			for nc.IsReconnecting() && ctx.Err() == nil {
				time.Sleep(20 * time.Millisecond)
			}
			publish(ev)
		}
	})
	return func() {
		cancel()
		wg.Wait()
		for _, ev := range events.Drain() {
			publish(ev)
		}
		if nc.IsConnected() {
			p.report(nc.FlushTimeout(2 * time.Second))
		}
	}
}
