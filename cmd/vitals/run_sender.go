package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
)

// A runSender connects on the first Send that can, so that the command need not wait.
// Because it makes its own attempts, it can tell a monitor that refuses from one
// that is slow.
type runSender struct {
	life      context.Context
	connect   func() (runConn, error) // what it opens lasts until life ends
	reconnect transport.Signal

	mu   sync.Mutex
	last *runAttempt
}

// A runConn is a connection that has opened, and from then on reconnects by itself.
type runConn struct {
	sender transport.Reconnector
	up     func() bool
}

// A runAttempt is one call of connect. It outlives the Send that began it, so that a
// later one need not start afresh. Its outcome is set before done is closed.
type runAttempt struct {
	done chan struct{}
	conn runConn
	err  error
}

func (s *runSender) OnReconnect(f func()) (stop func()) { return s.reconnect.Listen(f) }

func (s *runSender) Send(ctx context.Context, beats []engine.Beat) error {
	a := s.attempt(beats[len(beats)-1].Goodbye)
	select {
	case <-a.done:
	case <-ctx.Done():
		return fmt.Errorf("no answer: %w", ctx.Err())
	}
	if a.err != nil {
		return a.err
	}
	return a.conn.sender.Send(ctx, beats)
}

// attempt returns the attempt to wait for. A goodbye does not wait for a connection
// to come back by itself, since it would wait just as long for a monitor that refuses.
func (s *runSender) attempt(goodbye bool) *runAttempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.last; a != nil {
		select {
		case <-a.done:
			if a.err == nil && (!goodbye || a.conn.up()) {
				return a
			}
		default:
			return a
		}
	}
	a := &runAttempt{done: make(chan struct{})}
	s.last = a
	go func() {
		defer close(a.done)
		if a.conn, a.err = s.connect(); a.err == nil {
			context.AfterFunc(s.life, a.conn.sender.OnReconnect(s.reconnect.Fire))
		}
	}()
	return a
}
