package main

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/vitals/vitals/transport"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
)

// An agent stands in for a process that calls a model.
type agent struct {
	name    string
	files   int           // how many it reads first
	think   time.Duration // how long its model call takes
	allow   time.Duration // how long it says that may take
	crashes bool
}

func (a agent) run(ctx context.Context, monitor string, dial []grpc.DialOption) error {
	conn, err := vitalsgrpc.Dial(monitor, dial...)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	snd, err := vitalsgrpc.NewSender(conn)
	if err != nil {
		return err
	}
	defer snd.Close()
	em, err := transport.NewEmitter(snd, transport.EmitterConfig{ID: a.name, Interval: interval})
	if err != nil {
		return err
	}
	defer func() { _ = em.Close() }() // says goodbye

	time.Sleep(interval / 4) // waits for work: idle, and never stuck
	if err := em.Do(ctx, "reading the repository", func(context.Context, *transport.Task) error { return read(em, a.files) }); err != nil {
		return err
	}
	err = em.Do(ctx, "calling the model", a.callModel)
	if errors.Is(err, transport.ErrStuck) {
		err = em.Do(ctx, "calling a smaller model", func(context.Context, *transport.Task) error {
			time.Sleep(interval)
			return nil
		})
	}
	if a.crashes {
		snd.Close() // like a killed process, it gets no goodbye out
	}
	return err
}

// read takes in files. Each adds to the context, and makes an event for a viewer
// who has stopped reading.
func read(em *transport.Emitter, files int) error {
	events, dropped := make(chan int, 24), 0
	for file := range files {
		select {
		case events <- file:
		default:
			dropped++
		}
	}
	return errors.Join(
		em.SetGauge("context_tokens", float64(1500*files)),
		em.SetGauge("buffered_events", float64(len(events))),
		em.SetGauge("dropped_events", float64(dropped)),
	)
}

// callModel waits for the model. If that hangs, Do ends ctx.
func (a agent) callModel(ctx context.Context, task *transport.Task) error {
	task.Allow(a.allow) // the call is silent, and may outlast the stuck window
	select {
	case <-time.After(a.think):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
