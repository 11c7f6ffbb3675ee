package natstest

import (
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// A gate is the dialer of one connection.
type gate struct{ shut atomic.Bool }

func (g *gate) Dial(network, address string) (net.Conn, error) {
	if g.shut.Load() {
		return nil, errors.New("natstest: the connection is cut off")
	}
	return net.DialTimeout(network, address, patience)
}

// Cut cuts off one connection, as a fault in its own network would, and leaves the
// others alone. It stays down until [Server.Heal]. It must come from Connect, with no
// dialer of its own.
func (s *Server) Cut(nc *nats.Conn) {
	s.tb.Helper()
	s.gateOf(nc).shut.Store(true)
	if err := nc.ForceReconnect(); err != nil {
		s.tb.Fatalf("natstest: cut: %v", err)
	}
}

// Heal undoes [Server.Cut]. It returns once the server has the connection's
// subscriptions again.
func (s *Server) Heal(nc *nats.Conn) {
	s.tb.Helper()
	s.gateOf(nc).shut.Store(false)
	for deadline := time.Now().Add(patience); !nc.IsConnected() || nc.Flush() != nil; time.Sleep(time.Millisecond) {
		if nc.IsClosed() || time.Now().After(deadline) {
			s.tb.Fatal("natstest: the connection did not come back")
		}
	}
}

func (s *Server) gateOf(nc *nats.Conn) *gate {
	s.tb.Helper()
	g, ok := nc.Opts.CustomDialer.(*gate)
	if !ok {
		s.tb.Fatal("natstest: the connection is not from Connect, or has a dialer of its own")
	}
	return g
}
