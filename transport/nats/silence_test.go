package vitalsnats_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
)

// connectTwoWays returns a connection with default options that has two addresses,
// and the proxy at the first.
func connectTwoWays(t *testing.T, srv *natstest.Server) (*nats.Conn, *testkit.Proxy) {
	t.Helper()
	first := testkit.NewProxy(t, strings.TrimPrefix(srv.URL(), "nats://"))
	nc, err := nats.Connect(first.Addr()+","+srv.URL(), nats.DontRandomize())
	testkit.Must(t, err)
	t.Cleanup(nc.Close)
	return nc, first
}

func TestAWorkerLeavesASilentServerBeforeItDies(t *testing.T) {
	t.Parallel()
	const interval = 1500 * time.Millisecond
	srv, eng := natstest.Start(t), testkit.Engine(t, engine.Config{Interval: interval})
	sub := eng.Subscribe()
	rcv, err := vitalsnats.Receive(srv.Connect(), eng, vitalsnats.Config{})
	testkit.Must(t, err)
	defer rcv.Close()
	nc, first := connectTwoWays(t, srv)
	em, err := transport.NewEmitter(newSender(t, nc), transport.EmitterConfig{ID: "a", Interval: interval})
	testkit.Must(t, err)
	testkit.Await(t, sub, engine.CauseJoined)
	testkit.Must(t, nc.Flush())

	first.Cut()
	heard := eng.Stats().Beats
	testkit.Eventually(t, "it is heard again", func() bool { return eng.Stats().Beats > heard })
	testkit.Must(t, em.Close())
	for _, ev := range testkit.Await(t, sub, engine.CauseGoodbye) {
		testkit.Equal(t, ev.To == engine.Dead, false)
	}
	testkit.Equal(t, nc.ConnectedUrl(), srv.URL())
}

func TestAGoodbyeSentToASilentServerIsSentAgain(t *testing.T) {
	t.Parallel()
	srv := natstest.Start(t)
	m := listen(t, srv.Connect(), vitalsnats.Config{})
	nc, first := connectTwoWays(t, srv)
	first.Cut()
	testkit.Must(t, newSender(t, nc).Send(t.Context(), []engine.Beat{{ID: "a", Incarnation: 7, Interval: sec, Goodbye: true, Error: "exit status 3"}}))
	m.want("a failed")
}

func TestAMonitorLeavesASilentServer(t *testing.T) {
	t.Parallel()
	srv, eng := natstest.Start(t), testkit.Engine(t, engine.Config{Interval: 500 * time.Millisecond})
	nc, first := connectTwoWays(t, srv)
	rcv, err := vitalsnats.Receive(nc, eng, vitalsnats.Config{})
	testkit.Must(t, err)
	defer rcv.Close()
	sub := eng.Subscribe()
	first.Cut()
	testkit.Await(t, sub, engine.CauseBlind)
	testkit.Eventually(t, "it hears again", func() bool { return nc.ConnectedUrl() == srv.URL() && rcv.Err() == nil })
	publish(t, srv.Connect(), "vitals.beat.a", "")
	testkit.Await(t, sub, engine.CauseJoined)
}

// A slowUplink keeps what is written to it, as a socket's buffer does, while it is held.
type slowUplink struct {
	net.Conn
	mu     sync.Mutex
	held   bool
	queued []byte
}

func (u *slowUplink) Dial(network, address string) (net.Conn, error) {
	if u.Conn != nil {
		return nil, errors.New("the link was given up")
	}
	var err error
	u.Conn, err = net.Dial(network, address)
	return u, err
}

func (u *slowUplink) Write(p []byte) (n int, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.queued = append(u.queued, p...); !u.held {
		_, err = u.Conn.Write(u.queued)
		u.queued = nil
	}
	return len(p), err
}

func (u *slowUplink) hold(held bool) {
	u.mu.Lock()
	u.held = held
	u.mu.Unlock()
	_, _ = u.Write(nil)
}

func TestABusyConnectionIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, work := range []string{"receiving", "uploading"} {
		t.Run(work, func(t *testing.T) {
			t.Parallel()
			srv, uplink := natstest.Start(t), new(slowUplink)
			nc, other := srv.Connect(nats.SetCustomDialer(uplink)), srv.Connect()
			_, err := nc.SubscribeSync("news")
			testkit.Must(t, err)
			snd, beats := newSender(t, nc), []engine.Beat{{ID: "a", Interval: sec}}
			testkit.Must(t, snd.Send(t.Context(), beats))

			uplink.hold(true)
			if work == "uploading" {
				testkit.Must(t, nc.Publish("upload", make([]byte, 500<<10)))
			}
			sent := make(chan error, 1)
			go func() { sent <- snd.Send(context.WithoutCancel(t.Context()), beats) }()
			for range 50 { // two and a half intervals
				if time.Sleep(50 * time.Millisecond); work == "receiving" {
					publish(t, other, "news", "")
				}
			}
			uplink.hold(false)
			testkit.Must(t, <-sent)
			testkit.Equal(t, nc.Status(), nats.CONNECTED)
		})
	}
}
