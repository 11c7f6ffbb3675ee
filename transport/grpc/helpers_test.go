package vitalsgrpc

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A monitor is a real gRPC server on a network in memory, so that it can run on the
// virtual time of testing/synctest.
type monitor struct {
	t    *testing.T
	eng  *engine.Engine
	cfg  Config
	opts []grpc.ServerOption
	srv  *grpc.Server
	svc  *Service

	mu       sync.Mutex
	listener *bufconn.Listener
	healed   chan struct{} // not nil while the network is a black hole
	opened   []time.Time   // of each call
	open     int
}

func newMonitor(t *testing.T, ecfg engine.Config, cfg Config, opts ...grpc.ServerOption) *monitor {
	m := &monitor{t: t, eng: testkit.Engine(t, ecfg), cfg: cfg, opts: opts}
	m.start()
	t.Cleanup(m.stop)
	return m
}

func (m *monitor) start() {
	srv, listener := grpc.NewServer(append(m.opts, grpc.ChainStreamInterceptor(m.count))...), bufconn.Listen(4<<10)
	svc, err := Register(srv, m.eng, m.cfg)
	testkit.Must(m.t, err)
	m.srv, m.svc = srv, svc
	m.locked(func() { m.listener = listener })
	go func() { _ = srv.Serve(listener) }()
}

func (m *monitor) stop() {
	m.srv.Stop()
	m.svc.Close()
}

func (m *monitor) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *monitor) count(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	m.locked(func() { m.open, m.opened = m.open+1, append(m.opened, time.Now()) })
	defer m.locked(func() { m.open-- })
	return handler(srv, stream)
}

// calls returns how many calls are open, and how many there have been.
func (m *monitor) calls() (counts [2]int) {
	m.locked(func() { counts = [2]int{m.open, len(m.opened)} })
	return counts
}

// cut holds back all traffic, and tells neither end.
func (m *monitor) cut() { m.locked(func() { m.healed = make(chan struct{}) }) }

func (m *monitor) heal() {
	m.locked(func() {
		if m.healed != nil {
			close(m.healed)
			m.healed = nil
		}
	})
}

type heldConn struct {
	net.Conn
	m *monitor
}

func (c heldConn) hold() {
	var healed chan struct{}
	if c.m.locked(func() { healed = c.m.healed }); healed != nil {
		<-healed
	}
}

func (c heldConn) Read(p []byte) (int, error)  { defer c.hold(); return c.Conn.Read(p) }
func (c heldConn) Write(p []byte) (int, error) { c.hold(); return c.Conn.Write(p) }

// connect returns a connection with gRPC's default backoff and keepalive.
func (m *monitor) connect(opts ...grpc.DialOption) *grpc.ClientConn {
	defer m.t.Cleanup(m.heal) // a held connection cannot close
	return connect(m.t, "passthrough:///monitor", append(opts, grpc.WithContextDialer(m.reach))...)
}

// dial returns a connection from Dial, which reaches the monitor through dialer.
func (m *monitor) dial(dialer func(context.Context, string) (net.Conn, error)) *grpc.ClientConn {
	conn, err := Dial("monitor", grpc.WithContextDialer(dialer), grpc.WithTransportCredentials(insecure.NewCredentials()))
	testkit.Must(m.t, err)
	m.t.Cleanup(func() { _ = conn.Close() })
	m.t.Cleanup(m.heal)
	return conn
}

func (m *monitor) reach(ctx context.Context, _ string) (net.Conn, error) {
	var listener *bufconn.Listener
	m.locked(func() { listener = m.listener })
	conn, err := listener.DialContext(ctx)
	if err != nil {
		return nil, errors.New("connection refused")
	}
	return heldConn{conn, m}, nil
}

func connect(t *testing.T, target string, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(target, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// serveTCP serves eng on loopback, beside any other services.
func serveTCP(t *testing.T, eng *engine.Engine, others ...func(*grpc.Server)) (*Service, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	srv := grpc.NewServer()
	svc, err := Register(srv, eng, Config{})
	testkit.Must(t, err)
	for _, register := range others {
		register(srv)
	}
	go func() { _ = srv.Serve(listener) }()
	t.Cleanup(srv.Stop)
	return svc, listener.Addr().String()
}

func newSender(t *testing.T, conn *grpc.ClientConn) *Sender {
	t.Helper()
	snd, err := NewSender(conn)
	testkit.Must(t, err)
	t.Cleanup(snd.Close)
	return snd
}

func newEmitter(t *testing.T, snd transport.Sender, cfg transport.EmitterConfig) *transport.Emitter {
	t.Helper()
	em, err := transport.NewEmitter(snd, cfg)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = em.Close() })
	return em
}

// A rawCall is a Beat call as a client in another language would make it.
type rawCall struct {
	grpc.ClientStream
	cancel context.CancelFunc
}

func (m *monitor) rawCall() rawCall {
	ctx, cancel := context.WithCancel(m.t.Context())
	stream, err := m.connect().NewStream(ctx, &beatDesc, "/vitals.v1.Vitals/Beat")
	testkit.Must(m.t, err)
	return rawCall{stream, cancel}
}

func (c rawCall) exchange(beats ...*vitalspb.Beat) (*vitalspb.Ack, error) {
	_ = c.SendMsg(&vitalspb.Batch{Beats: beats})
	ack := new(vitalspb.Ack)
	return ack, c.RecvMsg(ack)
}
