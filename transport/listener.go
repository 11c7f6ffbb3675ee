package transport

import (
	"context"
	"fmt"
	"net"
	"sync"
)

// A Listener is a [net.Listener] that knows when it cannot accept, as when the
// process has run out of file descriptors. Workers that need a new connection
// then cannot be heard, through no fault of theirs. Serve on it, and give its
// Probe to the HTTP handler or gRPC service that the server carries.
type Listener struct {
	net.Listener

	mu       sync.Mutex
	failure  error // of Accept, until it is called again
	unprobed error // the latest failure, until a probe has reported it
}

// NewListener wraps l. Closing either closes both.
func NewListener(l net.Listener) *Listener { return &Listener{Listener: l} }

// Accept waits for the next connection.
func (l *Listener) Accept() (net.Conn, error) {
	// A failure ends with the next attempt, and not with the next connection,
	// since an attempt that works may wait for ever for a client.
	l.mu.Lock()
	l.failure = nil
	l.mu.Unlock()

	conn, err := l.Listener.Accept()
	if err != nil {
		failure := fmt.Errorf("cannot accept connections: %w", err)
		l.mu.Lock()
		l.failure, l.unprobed = failure, failure
		l.mu.Unlock()
	}
	return conn, err
}

// Probe fails if Accept has failed since the last call, or if its last call failed
// and the server has yet to try again. So it fails for good once the server has
// found the listener closed. It fits the Probe of an engine.SourceConfig.
func (l *Listener) Probe(context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.unprobed; err != nil {
		l.unprobed = nil
		return err
	}
	return l.failure
}
