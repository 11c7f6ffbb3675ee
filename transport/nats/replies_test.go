package vitalsnats_test

import (
	"fmt"
	"log/slog"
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

var withReplies = vitalsnats.Config{Replies: true}

func TestAHealthyFleetSendsNoMoreMessagesWithReplies(t *testing.T) {
	const workers, rounds = 20, 12
	for _, cfg := range []vitalsnats.Config{{}, withReplies} {
		srv := natstest.Start(t)
		spy := srv.Connect()
		_, err := spy.SubscribeSync(">")
		testkit.Must(t, err)
		testkit.Must(t, spy.Flush())
		m, nc := listen(t, srv.Connect(), vitalsnats.Config{}), srv.Connect()
		for i := range workers {
			m.emitterWith(nc, fmt.Sprint("w", i), cfg)
		}
		m.clk.Advance(rounds * 5 * sec)
		m.Sweep()
		m.Sweep() // its ping follows whatever the monitor has published
		testkit.Must(t, spy.Flush())

		s, _ := m.Stream("w0")
		testkit.Equal(t, s.Replies, cfg.Replies)
		testkit.Equal(t, m.Stats().Beats, workers*(rounds+1))
		testkit.Equal(t, spy.Stats().InMsgs, m.Stats().Beats)
	}
}

func TestAWorkerThatWasCutOffLearnsOfItsDeathAndCancellation(t *testing.T) {
	srv := natstest.Start(t)
	m, nc := listen(t, srv.Connect(), vitalsnats.Config{}), srv.Connect()
	cutOff, neighbour := m.emitterWith(nc, "a", withReplies), m.emitterWith(srv.Connect(), "b", withReplies)
	m.want("a joined", "b joined")
	srv.Cut(nc)
	m.clk.Advance(time.Minute)
	m.want("a timeout")
	testkit.Must(t, m.Cancel("a", 0, "requeued"))

	srv.Heal(nc)
	testkit.Eventually(t, "it has heard", func() bool { return cutOff.Status().Cancellation.Reason == "requeued" })
	testkit.Equal(t, cutOff.Status().WasDead, true)
	testkit.Equal(t, neighbour.Status(), transport.Status{})
}

func TestAWorkerHearsOnlyItsOwnReplies(t *testing.T) {
	srv := natstest.Start(t, func(o *server.Options) {
		o.Users = []*server.User{
			user("monitor", "vitals.reply.>", "vitals.beat.>"), user("admin", ">", ">"),
			user("w1", "vitals.beat.w1", "vitals.reply.w1"), user("deaf", "vitals.beat.deaf", ""),
		}
	})
	m := listenWith(t, srv.Connect(as("monitor")), engine.Config{CheckInterval: sec, MaxStreams: 2}, vitalsnats.Config{})
	admin, nc := srv.Connect(as("admin")), srv.Connect(as("w1"))
	elsewhere, err := admin.SubscribeSync("*.*.w2")
	testkit.Must(t, err)
	testkit.Must(t, admin.Flush())

	deaf := m.emitterWith(srv.Connect(as("deaf")), "deaf", withReplies)
	testkit.ErrorIs(t, deaf.Status().Err, nats.ErrPermissionViolation, "no reply can be heard on vitals.reply.deaf")
	m.emitterWith(nc, "w1", withReplies)
	refused := m.emitterWith(nc, "w1/job", withReplies)
	m.want("deaf joined", "w1 joined")
	testkit.Eventually(t, "it has heard", func() bool { return refused.Status().Err != nil })
	testkit.ErrorIs(t, refused.Status().Err, engine.ErrFull)

	// Neither an id nor a reply subject in a message sends the answer to another worker.
	testkit.Must(t, nc.PublishRequest("vitals.beat.w1", "vitals.reply.w2", []byte(`{"id":"w2","replies":true}`)))
	testkit.Must(t, nc.Flush())
	m.Sweep()
	m.Sweep()
	testkit.Must(t, admin.Flush())
	heard, _, _ := elsewhere.Pending()
	testkit.Equal(t, heard, 0)
	testkit.Must(t, m.nc.LastError())
}

func TestAMonitorThatMayNotReplySaysSoAndGoesOnJudging(t *testing.T) {
	srv := natstest.Start(t, func(o *server.Options) {
		o.Users = []*server.User{user("monitor", "", "vitals.beat.>"), user("w", ">", "")}
	})
	log := new(testkit.Buffer)
	m := listenWith(t, srv.Connect(as("monitor")), engine.Config{CheckInterval: sec, Logger: slog.New(slog.NewTextHandler(log, nil))}, vitalsnats.Config{})
	publish(t, srv.Connect(as("w")), "vitals.beat.a", `{"replies":true,"stalled_ms":60000}`)
	m.Sweep()
	m.clk.Advance(16 * sec)
	awaitLog(t, log, "cannot publish replies")
	testkit.Contains(t, log.String(), "vitals.reply.a")
	s, _ := m.Stream("a")
	testkit.Equal(t, s.State, engine.Dead)
}

func TestTheLastEmitterOfATokenEndsItsSubscription(t *testing.T) {
	nc := natstest.Start(t).Connect()
	snd, err := vitalsnats.NewSender(nc, withReplies)
	testkit.Must(t, err)
	first, _ := snd.OnReply("a/1", func(transport.Reply) {})
	second, _ := snd.OnReply("a/2", func(transport.Reply) {})
	first()
	testkit.Equal(t, nc.NumSubscriptions(), 1)
	second()
	testkit.Equal(t, nc.NumSubscriptions(), 0)
}
