package testkit

import (
	"net"
	"net/http"
	"sync"
	"testing"
)

// PipeTo runs srv until the test ends, and returns one connection to it. That is
// in memory, so its timeouts take no time under testing/synctest.
func PipeTo(tb testing.TB, srv *http.Server) net.Conn {
	client, server := net.Pipe()
	l := &pipeListener{addr: server.LocalAddr(), conns: make(chan net.Conn, 1)}
	l.conns <- server
	var wg sync.WaitGroup
	wg.Go(func() { _ = srv.Serve(l) })
	tb.Cleanup(func() {
		_ = client.Close()
		_ = srv.Close()
		wg.Wait()
	})
	return client
}

type pipeListener struct {
	addr  net.Addr
	conns chan net.Conn
}

func (l *pipeListener) Addr() net.Addr { return l.addr }

func (l *pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// Close is called only once by an [http.Server].
func (l *pipeListener) Close() error {
	close(l.conns)
	return nil
}
