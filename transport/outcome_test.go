package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/web"
)

// A sendFunc is a Sender and nothing more.
type sendFunc func(context.Context, []engine.Beat) error

func (f sendFunc) Send(ctx context.Context, beats []engine.Beat) error { return f(ctx, beats) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// links join a worker to a monitor by each transport.
var links = map[string]func(*testing.T, *engine.Engine) transport.Sender{
	"memory": func(_ *testing.T, eng *engine.Engine) transport.Sender {
		return must(transport.NewMemory(eng, transport.MemoryConfig{}))
	},
	"wrapped": func(_ *testing.T, eng *engine.Engine) transport.Sender {
		link := must(transport.NewMemory(eng, transport.MemoryConfig{}))
		return sendFunc(func(ctx context.Context, beats []engine.Beat) error {
			if err := link.Send(ctx, beats); err != nil {
				return errors.Join(fmt.Errorf("sending: %w", err))
			}
			return nil
		})
	},
	"grpc": func(t *testing.T, eng *engine.Engine) transport.Sender {
		srv, listener := grpc.NewServer(), must(net.Listen("tcp", "127.0.0.1:0"))
		must(vitalsgrpc.Register(srv, eng, vitalsgrpc.Config{}))
		go func() { _ = srv.Serve(listener) }()
		conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
		snd := must(vitalsgrpc.NewSender(conn))
		t.Cleanup(func() { snd.Close(); _ = conn.Close(); srv.Stop() })
		return snd
	},
	"http": func(t *testing.T, eng *engine.Engine) transport.Sender {
		srv := httptest.NewServer(must(web.NewHandler(eng, web.Config{})))
		t.Cleanup(srv.Close)
		return must(web.NewSender(srv.URL, srv.Client()))
	},
	"nats": func(t *testing.T, eng *engine.Engine) transport.Sender {
		srv := natstest.Start(t)
		t.Cleanup(must(vitalsnats.Receive(srv.Connect(), eng, vitalsnats.Config{})).Close)
		return must(vitalsnats.NewSender(srv.Connect(), vitalsnats.Config{Replies: true}))
	},
	"sse": func(t *testing.T, eng *engine.Engine) transport.Sender {
		snd := sse.NewSender(sse.SenderConfig{})
		srv := httptest.NewServer(snd)
		rcv := must(sse.Receive(srv.URL, eng, sse.ReceiverConfig{}))
		t.Cleanup(func() { rcv.Close(); snd.Close(); srv.Close() })
		testkit.Eventually(t, "the monitor follows", func() bool { return rcv.Err() == nil })
		return snd
	},
}

func TestEachEmitterOfAGroupSeesItsOwnOutcome(t *testing.T) {
	for name, link := range links {
		t.Run(name, func(t *testing.T) {
			eng, clk := testkit.Engine(t, engine.Config{MaxStreams: 1, Interval: time.Hour}), clocktest.New()
			g := must(transport.NewGroup(link(t, eng), transport.GroupConfig{Clock: clk, Interval: time.Minute}))
			defer g.Close() //nolint:errcheck // b's goodbye is refused too
			a := must(g.NewEmitter(transport.EmitterConfig{ID: "a"}))
			testkit.Eventually(t, "a has the only place", func() bool { return len(eng.Streams()) == 1 })
			b := must(g.NewEmitter(transport.EmitterConfig{ID: "b"}))
			clk.Advance(time.Minute)
			testkit.Must(t, a.Status().Err)
			if name == "sse" { // nothing comes back
				testkit.Must(t, b.Status().Err)
			} else {
				testkit.Eventually(t, "b has its reply", func() bool { return b.Status().Err != nil })
				testkit.ErrorIs(t, b.Status().Err, engine.ErrFull, "no room")
			}
		})
	}
}

func TestARefusalUnderAnotherIDIsNotLost(t *testing.T) {
	renaming := sendFunc(func(context.Context, []engine.Beat) error { return transport.Refusals{"eu/a": engine.ErrFull} })
	em := must(transport.NewEmitter(renaming, transport.EmitterConfig{ID: "a", Clock: clocktest.New()}))
	testkit.ErrorIs(t, em.Status().Err, engine.ErrFull)
}

func TestAnEmitterHearsOnlyTheRepliesToItsOwnRun(t *testing.T) {
	s := newScene(t)
	old := s.emitter(transport.EmitterConfig{})
	old.Begin("hung")
	s.clk.Advance(20 * sec)
	successor := must(transport.NewEmitter(s, transport.EmitterConfig{ID: "a", Clock: s.clk}))
	testkit.Equal(t, []engine.State{old.Status().Verdict, successor.Status().Verdict}, []engine.State{engine.Stuck, engine.Alive})
}

func TestClosingAGroupWaitsForAGoodbyeOnItsWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		eng := testkit.Engine(t, engine.Config{})
		g := must(transport.NewGroup(farLink{eng}, transport.GroupConfig{}))
		em := must(g.NewEmitter(transport.EmitterConfig{ID: "a"}))
		time.Sleep(sec)
		go func() { _ = em.Close() }()
		synctest.Wait()
		testkit.Must(t, g.Close())
		testkit.Equal(t, eng.Streams()[0].State, engine.Left)
	})
}

// A quietLink replies only when its test does, as NATS does only with news.
type quietLink struct {
	sendFunc
	transport.Replies
}

func (l *quietLink) OnReply(id string, f func(transport.Reply)) (func(), bool) {
	return l.Listen(id, f), true
}

func TestNewsThatIsNoLongerRepeatedIsOver(t *testing.T) {
	link, clk := &quietLink{sendFunc: func(context.Context, []engine.Beat) error { return nil }}, clocktest.New()
	em := must(transport.NewEmitter(link, transport.EmitterConfig{ID: "a", Clock: clk}))
	link.Deliver(transport.Reply{ID: "a", Reply: engine.Reply{Incarnation: em.Incarnation(), Seq: 1, Err: engine.ErrFull, WasDead: true}})
	clk.Advance(5 * sec)
	testkit.ErrorIs(t, em.Status().Err, engine.ErrFull)
	clk.Advance(5 * sec)
	testkit.Equal(t, em.Status(), transport.Status{WasDead: true})
	testkit.Must(t, em.Close())
}
