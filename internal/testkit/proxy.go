package testkit

import (
	"net"
	"sync"
	"testing"
)

// A Proxy forwards TCP connections on loopback, and can fail as networks do.
type Proxy struct {
	listener net.Listener
	targets  []string
	wg       sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	conns   map[net.Conn]string // each end of each connection, and its target
	shunned map[string]bool
	cut     bool
	closed  bool
}

// NewProxy forwards to targets, each a host and port, until the test ends. As a
// load balancer does, it gives each connection to the next target that takes it.
func NewProxy(tb testing.TB, targets ...string) *Proxy {
	tb.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	Must(tb, err)
	p := &Proxy{listener: l, targets: targets, conns: map[net.Conn]string{}, shunned: map[string]bool{}}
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

// Shun takes a target out of turn and closes its connections, or puts it back.
func (p *Proxy) Shun(target string, shunned bool) {
	p.change(func() {
		p.shunned[target] = shunned
		for c, to := range p.conns {
			if shunned && to == target {
				_ = c.Close()
				delete(p.conns, c)
			}
		}
	})
}

// InUse reports whether a connection is open.
func (p *Proxy) InUse() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns) > 0
}

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for turn := 0; ; turn++ {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		forwarded := false
		for i := 0; i < len(p.targets) && !forwarded; i++ {
			forwarded = p.forward(client, p.targets[(turn+i)%len(p.targets)])
		}
		if !forwarded {
			_ = client.Close()
		}
	}
}

// forward reports whether target has taken client.
func (p *Proxy) forward(client net.Conn, target string) bool {
	open := func() bool { return !p.closed && !p.shunned[target] }
	p.mu.Lock()
	wanted := open()
	p.mu.Unlock()
	if !wanted {
		return false
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !open() {
		_ = server.Close()
		return false
	}
	p.conns[client], p.conns[server] = target, target
	p.wg.Go(func() { p.pipe(client, server) })
	p.wg.Go(func() { p.pipe(server, client) })
	return true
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
	for p.cut && p.conns[c] != "" {
		p.changed.Wait()
	}
	return p.conns[c] != ""
}
