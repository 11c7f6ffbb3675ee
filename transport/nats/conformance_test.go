package vitalsnats_test

import (
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
	"github.com/vitals/vitals/transport/transporttest"
)

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(t *testing.T, eng *engine.Engine) transporttest.Link {
		srv := natstest.Start(t)
		rcv, err := vitalsnats.Receive(srv.Connect(), eng, vitalsnats.Config{})
		testkit.Must(t, err)
		nc := srv.Connect()
		snd, err := vitalsnats.NewSender(nc, vitalsnats.Config{Replies: true})
		testkit.Must(t, err)
		return transporttest.Link{Sender: snd, Cut: srv.Stop, Heal: srv.Restart, CloseSender: nc.Close, CloseReceiver: rcv.Close}
	})
}
