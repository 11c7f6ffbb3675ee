// Package natstest starts real NATS servers inside a test, on loopback.
package natstest

import (
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// patience bounds each wait for a server. It is reached only if the test is to fail.
const patience = 30 * time.Second

// An Option edits a server's options before it first starts.
type Option func(*server.Options)

// JetStream turns on JetStream, with its store in a temporary folder.
func JetStream(o *server.Options) { o.JetStream = true }

// A Server is a NATS server that is shut down when its test ends. Call its methods
// from the test's goroutine.
type Server struct {
	tb      testing.TB
	opts    *server.Options
	running *server.Server
}

// Start starts a server on a free port, and returns once it takes connections.
func Start(tb testing.TB, options ...Option) *Server {
	tb.Helper()
	s := &Server{tb: tb, opts: &server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, StoreDir: tb.TempDir(),
	}}
	for _, option := range options {
		option(s.opts)
	}
	tb.Cleanup(s.Stop)
	s.Restart()
	return s
}

// URL returns the address for clients. It stays the same across restarts.
func (s *Server) URL() string {
	return "nats://" + s.addr()
}

func (s *Server) addr() string { return net.JoinHostPort(s.opts.Host, strconv.Itoa(s.opts.Port)) }

// Connect returns a connection that reconnects quickly and for ever, unless options
// say otherwise, and that is closed when the test ends.
func (s *Server) Connect(options ...nats.Option) *nats.Conn {
	s.tb.Helper()
	return connect(s.tb, s.URL(), options)
}

func connect(tb testing.TB, url string, options []nats.Option) *nats.Conn {
	tb.Helper()
	nc, err := nats.Connect(url, append([]nats.Option{
		nats.Timeout(patience),
		nats.SetCustomDialer(new(gate)),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(10 * time.Millisecond),
		nats.ReconnectJitter(10*time.Millisecond, 10*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default prints
	}, options...)...)
	if err != nil {
		tb.Fatalf("natstest: connect: %v", err)
	}
	tb.Cleanup(nc.Close)
	return nc
}

// Stop shuts the server down, if it is running.
func (s *Server) Stop() {
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Restart starts the server again, with the same ports and store.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Stop()
	srv, err := server.NewServer(s.opts.Clone())
	if err != nil {
		s.tb.Fatalf("natstest: %v", err)
	}
	s.running = srv
	srv.Start()
	if !srv.ReadyForConnections(patience) {
		s.tb.Fatal("natstest: the server did not start")
	}
	if addr, ok := srv.Addr().(*net.TCPAddr); ok {
		s.opts.Port = addr.Port
	}
	if addr := srv.ClusterAddr(); addr != nil {
		s.opts.Cluster.Port = addr.Port
	}
}

// Reload applies options to the running server, as a reload of its configuration
// would, and to later restarts.
func (s *Server) Reload(options ...Option) {
	s.tb.Helper()
	for _, option := range options {
		option(s.opts)
	}
	if err := s.running.ReloadOptions(s.opts.Clone()); err != nil {
		s.tb.Fatalf("natstest: reload: %v", err)
	}
}
