package vitalsnats_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestABrokerOutageBlamesOnlyTheWorkerThatDied(t *testing.T) {
	srv := natstest.Start(t)
	m, nc := listen(t, srv.Connect(), vitalsnats.Config{}), srv.Connect()
	snd := newSender(t, nc)
	testkit.Must(t, snd.Send(t.Context(), workers(0, 100)))
	m.Sweep()
	testkit.Equal(t, len(m.sub.Drain()), 100)

	srv.Stop()
	awaitStatus(t, nats.RECONNECTING, m.nc, nc)
	m.clk.Advance(time.Minute)
	m.want("nats blind")

	srv.Restart()
	awaitStatus(t, nats.CONNECTED, m.nc, nc)
	for range 6 {
		m.clk.Advance(5 * sec)
		testkit.Must(t, snd.Send(t.Context(), workers(1, 100)))
	}
	m.want("nats sighted", "w0 timeout")
}

func TestAnOutageBetweenTwoProbesIsNoticed(t *testing.T) {
	srv := natstest.Start(t)
	m := listen(t, srv.Connect(), vitalsnats.Config{})
	srv.Restart()
	testkit.Eventually(t, "it is back", func() bool { return m.nc.Stats().Reconnects > 0 && m.nc.IsConnected() })
	m.want("nats blind")
}

func TestASilentCutIsBlindnessBeforeAnyDeath(t *testing.T) {
	proxy := testkit.NewProxy(t, strings.TrimPrefix(natstest.Start(t).URL(), "nats://"))
	nc, err := nats.Connect(proxy.Addr(), nats.NoReconnect(), nats.Timeout(testkit.Patience))
	testkit.Must(t, err)
	defer nc.Close()
	m := listenWith(t, nc, engine.Config{Interval: 300 * time.Millisecond, CheckInterval: 300 * time.Millisecond}, vitalsnats.Config{})
	publish(t, nc, "vitals.beat.a", "")
	testkit.Await(t, m.sub, engine.CauseJoined)

	proxy.Cut()
	m.clk.Advance(1200 * time.Millisecond) // each probe waits out its interval
	testkit.Equal(t, testkit.Brief(m.sub.Drain()), []string{"nats blind"})
	testkit.ErrorIs(t, m.rcv.Err(), context.DeadlineExceeded, "no answer")
	testkit.Equal(t, nc.Status(), nats.CONNECTED)
}

func TestAConnectionThatGivesUpIsAVisibleError(t *testing.T) {
	srv := natstest.Start(t)
	nc := srv.Connect(nats.MaxReconnects(1))
	m := listen(t, nc, vitalsnats.Config{})
	em := m.emitter(nc, "a")
	m.want("a joined")

	srv.Stop()
	awaitStatus(t, nats.CLOSED, nc)
	m.clk.Advance(time.Minute)
	m.want("nats blind")
	testkit.Contains(t, m.Sight()[1].Reason, "connection closed for good")
	_, err := vitalsnats.Receive(nc, m.Engine, vitalsnats.Config{})
	for _, err := range []error{err, m.rcv.Err(), em.Status().Err} {
		testkit.ErrorIs(t, err, nats.ErrConnectionClosed)
	}
}

func TestAnOfflineWorkerSendsOneCurrentBeatOnReturn(t *testing.T) {
	srv := natstest.Start(t)
	m, nc := listen(t, srv.Connect(), vitalsnats.Config{}), srv.Connect()
	em := m.emitter(nc, "a")
	srv.Cut(nc)
	m.clk.Advance(time.Minute)
	m.want("a joined", "a timeout")

	em.Begin("current")
	srv.Heal(nc)
	testkit.Equal(t, testkit.Await(t, m.sub, engine.CauseRevived)[0].Stream.Activity, "current")
	testkit.Must(t, nc.Flush())
	m.Sweep()
	testkit.Equal(t, m.Stats().Beats+m.Stats().Ignored, 2)
}

func TestAGoodbyeOutlastsAnOutage(t *testing.T) {
	srv := natstest.Start(t)
	m, nc := listen(t, srv.Connect(), vitalsnats.Config{}), srv.Connect()
	srv.Cut(nc)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := newSender(t, nc).Send(ctx, []engine.Beat{{ID: "a"}, {ID: "b", Goodbye: true}})
	testkit.ErrorIs(t, err, transport.ErrDisconnected)
	srv.Heal(nc)
	testkit.Equal(t, testkit.Brief(testkit.Await(t, m.sub, engine.CauseGoodbye)), []string{"b goodbye"})
}

func TestDroppedMessagesAreCountedAndKillNobody(t *testing.T) {
	nc, release := natstest.Start(t).Connect(), make(chan struct{})
	m := listen(t, nc, vitalsnats.Config{Decode: func(*nats.Msg) (engine.Beat, error) {
		<-release
		return engine.Beat{}, nil
	}})
	big := strings.Repeat("x", 1<<20)
	for range 70 { // the client queues 64 MiB
		publish(t, nc, "vitals.beat.a", big)
	}
	m.want("nats blind")
	testkit.Equal(t, m.rcv.Dropped(), 6)
	testkit.ErrorIs(t, m.rcv.Err(), nats.ErrSlowConsumer)

	close(release)
	m.clk.Advance(15 * sec)
	m.want("a joined", "nats sighted")
}

func TestAProbeWaitsForTheBacklog(t *testing.T) {
	nc := natstest.Start(t).Connect()
	m := listen(t, nc, vitalsnats.Config{Decode: func(*nats.Msg) (engine.Beat, error) {
		time.Sleep(100 * time.Microsecond)
		return engine.Beat{}, nil
	}})
	testkit.Must(t, newSender(t, nc).Send(t.Context(), workers(0, 300)))
	m.Sweep()
	testkit.Equal(t, m.Stats().Beats, 300)
}

func TestAMonitorThatStartsBeforeItsBroker(t *testing.T) {
	srv := natstest.Start(t)
	srv.Stop()
	nc := srv.Connect(nats.RetryOnFailedConnect(true))
	m := listen(t, nc, vitalsnats.Config{})
	testkit.ErrorIs(t, m.rcv.Err(), transport.ErrDisconnected)
	m.want("nats blind")

	srv.Restart()
	awaitStatus(t, nats.CONNECTED, nc)
	m.clk.Advance(10 * sec)
	publish(t, nc, "vitals.beat.a", "")
	m.want("nats sighted", "a joined")
}

func TestBeatsCrossACluster(t *testing.T) {
	cluster := natstest.StartCluster(t, 3)
	m, snd := listen(t, cluster[0].Connect(), vitalsnats.Config{}), newSender(t, cluster[2].Connect())
	testkit.Eventually(t, "the subscription has spread", func() bool {
		testkit.Must(t, snd.Send(t.Context(), workers(0, 1)))
		return m.Stats().Beats > 0
	})
	m.want("w0 joined")
}

func TestASplitLeafIsOneMassSilenceThatNamesIt(t *testing.T) {
	leaves := netip.MustParseAddrPort(testkit.SpareAddr(t))
	hub := natstest.Start(t, func(o *server.Options) {
		o.ServerName, o.LeafNode.Host, o.LeafNode.Port = "hub", "127.0.0.1", int(leaves.Port())
	})
	link := testkit.NewProxy(t, leaves.String())
	leaf := natstest.Start(t, func(o *server.Options) {
		o.ServerName, o.LeafNode.Remotes = "leaf-7", []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: link.Addr()}}}}
	})
	m, near, far := listen(t, hub.Connect(), vitalsnats.Config{}), newSender(t, hub.Connect()), newSender(t, leaf.Connect())
	testkit.Eventually(t, "the subscription has spread", func() bool {
		testkit.Must(t, far.Send(t.Context(), workers(0, 1)))
		return m.Stats().Beats > 0
	})
	beat := func() {
		testkit.Must(t, errors.Join(far.Send(t.Context(), workers(0, 100)), near.Send(t.Context(), workers(100, 300))))
	}
	beat()
	testkit.Eventually(t, "all have joined", func() bool { return m.Stats().Streams[engine.Alive] == 300 })
	m.sub.Drain()

	link.Cut()
	for range 5 {
		m.clk.Advance(5 * sec)
		beat()
	}
	got := map[string]int{}
	for _, ev := range m.sub.Drain() {
		got[fmt.Sprint(ev.Cause, " ", ev.Path+ev.Stream.Path, " ", ev.Stream.Mass)]++
	}
	testkit.Equal(t, got, map[string]int{"mass_silence leaf-7 false": 1, "timeout leaf-7 true": 100})
}

func TestTheHostsProbeBlindsTheReceiver(t *testing.T) {
	nc := natstest.Start(t).Connect()
	m := listen(t, nc, vitalsnats.Config{Probe: func(context.Context) error { return net.ErrClosed }})
	publish(t, nc, "vitals.beat.a", "")
	m.clk.Advance(time.Minute)
	m.want("a joined", "nats blind")
	testkit.ErrorIs(t, m.rcv.Err(), net.ErrClosed)
}
