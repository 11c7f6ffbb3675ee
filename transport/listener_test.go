package transport_test

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
)

// A scriptedListener gives each Accept the next result.
type scriptedListener struct {
	net.Listener
	results chan error
}

func (l scriptedListener) Accept() (net.Conn, error) { return nil, <-l.results }

func TestListenerProbeFailsWhileAcceptDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results, full := make(chan error), errors.New("too many open files")
		l := transport.NewListener(scriptedListener{results: results})
		accept := func() {
			go func() { _, _ = l.Accept() }()
			synctest.Wait()
		}
		answer := func(err error) {
			results <- err
			synctest.Wait()
		}

		accept()
		testkit.Must(t, l.Probe(t.Context()))
		answer(full)
		for range 2 { // the server is backing off
			testkit.ErrorIs(t, l.Probe(t.Context()), full, "cannot accept")
		}
		accept()
		testkit.Must(t, l.Probe(t.Context())) // though no client has come

		answer(full)
		accept()
		testkit.ErrorIs(t, l.Probe(t.Context()), full) // a failure between two probes
		testkit.Must(t, l.Probe(t.Context()))
		answer(nil)
		testkit.Must(t, l.Probe(t.Context()))
	})
}

func TestClosedListenerCannotHear(t *testing.T) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	l := transport.NewListener(tcp)
	testkit.Must(t, l.Close())
	_, err = l.Accept()
	testkit.ErrorIs(t, err, net.ErrClosed)
	testkit.ErrorIs(t, l.Probe(t.Context()), net.ErrClosed)
}
