package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	vitalsnats "github.com/vitals/vitals/transport/nats"
)

// A monitor is an engine that hears beats over NATS, and prints what it reports.
type monitor struct {
	conn     *nats.Conn
	engine   *engine.Engine
	events   *engine.Subscription
	receiver *vitalsnats.Receiver

	out   io.Writer
	start time.Time
}

func startMonitor(url string, out io.Writer) (*monitor, error) {
	conn, err := connect(url)
	if err != nil {
		return nil, err
	}
	eng, err := engine.New(engine.Config{
		Interval: interval,
		Timeout:  timeout,
		Logger:   slog.New(slog.DiscardHandler), // the events tell this story
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	events := eng.Subscribe() // before the first beat, so as to miss nothing
	receiver, err := vitalsnats.Receive(conn, eng, vitalsnats.Config{})
	if err != nil {
		eng.Close()
		conn.Close()
		return nil, err
	}
	return &monitor{conn, eng, events, receiver, out, time.Now()}, nil
}

func (m *monitor) close() {
	m.engine.Close()
	m.receiver.Close()
	m.conn.Close()
}

// printUntil prints events, up to the one with this cause for a worker or source.
func (m *monitor) printUntil(ctx context.Context, name string, cause engine.Cause) {
	for ev := range m.events.Events(ctx) {
		m.print(ev) // yours would page when ev.To is engine.Dead or engine.Stuck
		if ev.Cause == cause && (ev.Stream.ID == name || ev.Source == name) {
			return
		}
	}
}

// printFor prints events for a while.
func (m *monitor) printFor(ctx context.Context, d time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	for ev := range m.events.Events(ctx) {
		m.print(ev)
	}
}

func (m *monitor) print(ev engine.Event) {
	fmt.Fprintf(m.out, "  %4.1fs  %v\n", ev.Time.Sub(m.start).Seconds(), ev)
}

func (m *monitor) printStreams() {
	for _, s := range m.engine.Streams() {
		idle := ""
		if s.Idle && s.State == engine.Alive {
			idle = " (idle, which is not stuck)"
		}
		fmt.Fprintf(m.out, "  %-8s %v%s\n", s.ID, s.State, idle)
	}
}
