package vitalsnats_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const sec = time.Second

// A monitor listens on a real connection, on a fake clock. Its probes are real, so
// after Sweep or Advance it has handled all that had reached the server.
type monitor struct {
	*engine.Engine
	t   *testing.T
	clk *clocktest.Clock
	nc  *nats.Conn
	rcv *vitalsnats.Receiver
	sub *engine.Subscription
}

func listen(t *testing.T, nc *nats.Conn, cfg vitalsnats.Config) *monitor {
	t.Helper()
	return listenWith(t, nc, engine.Config{CheckInterval: sec}, cfg)
}

func listenWith(t *testing.T, nc *nats.Conn, settings engine.Config, cfg vitalsnats.Config) *monitor {
	t.Helper()
	clk := clocktest.New()
	settings.Clock = clk
	eng := testkit.Engine(t, settings)
	rcv, err := vitalsnats.Receive(nc, eng, cfg)
	testkit.Must(t, err)
	t.Cleanup(rcv.Close)
	return &monitor{eng, t, clk, nc, rcv, eng.Subscribe()}
}

func (m *monitor) want(events ...string) {
	m.t.Helper()
	m.Sweep()
	testkit.Equal(m.t, testkit.Brief(m.sub.Drain()), events)
}

func newSender(t *testing.T, nc *nats.Conn) *vitalsnats.Sender {
	t.Helper()
	snd, err := vitalsnats.NewSender(nc, vitalsnats.Config{})
	testkit.Must(t, err)
	return snd
}

// emitter starts a worker on the monitor's clock.
func (m *monitor) emitter(nc *nats.Conn, id string) *transport.Emitter {
	m.t.Helper()
	return m.emitterWith(nc, id, vitalsnats.Config{})
}

func (m *monitor) emitterWith(nc *nats.Conn, id string, cfg vitalsnats.Config) *transport.Emitter {
	m.t.Helper()
	snd, err := vitalsnats.NewSender(nc, cfg)
	testkit.Must(m.t, err)
	em, err := transport.NewEmitter(snd, transport.EmitterConfig{ID: id, Clock: m.clk})
	testkit.Must(m.t, err)
	m.t.Cleanup(func() {
		nc.Close()
		_ = em.Close() // nobody is left to tell
	})
	return em
}

func publish(t *testing.T, nc *nats.Conn, subject, payload string) {
	t.Helper()
	testkit.Must(t, nc.Publish(subject, []byte(payload)))
	testkit.Must(t, nc.Flush())
}

func workers(first, end int) (beats []engine.Beat) {
	for i := first; i < end; i++ {
		beats = append(beats, engine.Beat{ID: fmt.Sprint("w", i)})
	}
	return beats
}

func awaitStatus(t *testing.T, status nats.Status, conns ...*nats.Conn) {
	t.Helper()
	for _, nc := range conns {
		testkit.Eventually(t, "the connection is "+status.String(), func() bool { return nc.Status() == status })
	}
}
