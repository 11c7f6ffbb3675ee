package testkit

import (
	"net"
	"sync"
	"testing"
)

// A Proxy forwards TCP connections on loopback, and can fail as networks do.
type Proxy struct {
	listener net.Listener
	target   string
	wg       sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	conns   map[net.Conn]bool
	cut     bool
	closed  bool
}

// NewProxy forwards to target, a host and port, until the test ends.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	Must(tb, err)
	p := &Proxy{listener: l, target: target, conns: map[net.Conn]bool{}}
	p.changed.L = &p.mu
	p.wg.Go(p.accept)
	tb.Cleanup(func() {
		_ = l.Close()
		p.change(func() { p.closed = true })
		p.Drop()
		p.wg.Wait()
	})
	return p
}

// Addr returns the host and port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut holds back all traffic, closes included, so that neither end is told.
func (p *Proxy) Cut() { p.change(func() { p.cut = true }) }

// Heal lets traffic through again, starting with what was held back.
func (p *Proxy) Heal() { p.change(func() { p.cut = false }) }

// Drop closes the present connections at both ends.
func (p *Proxy) Drop() {
	p.change(func() {
		for c := range p.conns {
			_ = c.Close()
		}
		clear(p.conns)
	})
}

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", p.target)
		if err != nil {
			_ = client.Close()
			continue
		}
		p.change(func() { p.conns[client], p.conns[server] = !p.closed, !p.closed })
		p.wg.Go(func() { p.pipe(client, server) })
		p.wg.Go(func() { p.pipe(server, client) })
	}
}

func (p *Proxy) pipe(from, to net.Conn) {
	defer p.change(func() {
		delete(p.conns, to)
		_ = to.Close()
	})
	buf := make([]byte, 32<<10)
	for p.await(from) {
		n, err := from.Read(buf)
		if !p.await(from) || err != nil {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}

// await waits out a cut, and reports whether c is still to be forwarded.
func (p *Proxy) await(c net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.cut && p.conns[c] {
		p.changed.Wait()
	}
	return p.conns[c]
}
