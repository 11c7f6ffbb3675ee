package vitalsgrpc

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
)

func TestDialsKeepaliveDoesNotOffendADefaultServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor(t, engine.Config{Interval: time.Minute, CheckInterval: time.Minute}, Config{}) // so idle calls are tested seldom
		newSender(t, m.dial(m.reach))
		settle(20 * time.Minute)
		testkit.Equal(t, m.calls(), [2]int{1, 1})
	})
}

// A lossyConn loses all that is written to it once lost is set, as behind a NAT
// that has forgotten it.
type lossyConn struct {
	net.Conn
	lost *atomic.Bool
}

func (c lossyConn) Write(p []byte) (int, error) {
	if c.lost.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestDialReplacesALinkThatIsLostForGoodBeforeAnyDeath(t *testing.T) {
	for phase := range time.Duration(10) {
		synctest.Test(t, func(t *testing.T) {
			m := newMonitor(t, engine.Config{}, Config{})
			sub := m.eng.Subscribe()
			var lost atomic.Bool
			conn := m.dial(func(ctx context.Context, addr string) (net.Conn, error) {
				c, err := m.reach(ctx, addr)
				if err != nil || lost.Load() {
					return c, err
				}
				return lossyConn{c, &lost}, nil
			})
			em := newEmitter(t, newSender(t, conn), transport.EmitterConfig{ID: "a"})
			settle(time.Minute + phase*time.Second/2)
			lost.Store(true)
			settle(time.Minute)
			testkit.Must(t, em.Status().Err)
			testkit.Equal(t, testkit.Brief(sub.Drain()), []string{"a joined"})
		})
	}
}

func TestAGoodbyeWaitsForAConnectionThatIsSlowToOpen(t *testing.T) {
	for _, restart := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			m := newMonitor(t, engine.Config{}, Config{})
			snd := newSender(t, m.dial(func(ctx context.Context, addr string) (net.Conn, error) {
				time.Sleep(9 * time.Second)
				return m.reach(ctx, addr)
			}))
			if restart {
				settle(time.Minute)
				m.stop()
				m.start()
			}
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			testkit.Must(t, snd.Send(ctx, []engine.Beat{{ID: "a", Goodbye: true, Error: "exit status 3"}}))
			testkit.Equal(t, m.eng.Streams()[0].Error, "exit status 3")
		})
	}
}
