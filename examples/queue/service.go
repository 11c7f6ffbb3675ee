package main

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	vitalsnats "github.com/vitals/vitals/transport/nats"
)

// A site is what the queue and its workers agree on.
type site struct {
	prefix   string // of every subject, the beats' too
	interval time.Duration
}

// serve runs q on nc until stop is called. The connection stays the caller's.
func (s site) serve(nc *nats.Conn, eng *engine.Engine, q *queue) (stop func(), err error) {
	requests, err := nc.Subscribe(s.prefix+".job.*", func(msg *nats.Msg) {
		// A worker that gets no answer asks again, so a lost one needs no care.
		var l lease
		if json.Unmarshal(msg.Data, &l) != nil {
			return
		}
		switch msg.Subject {
		case s.prefix + ".job.take":
			_ = msg.Respond([]byte(q.take(l.Holder)))
		case s.prefix + ".job.finish":
			q.finish(l)
			_ = msg.Respond(nil)
		}
	})
	if err != nil {
		return nil, err
	}
	receiver, err := vitalsnats.Receive(nc, eng, vitalsnats.Config{Prefix: s.prefix})
	if err != nil {
		_ = requests.Unsubscribe()
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { q.watch(ctx) })
	return func() {
		cancel()
		watching.Wait()
		receiver.Close()
		_ = requests.Unsubscribe() // fails only if nc has closed
	}, nil
}
