package transporttest_test

import (
	"net"
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/transporttest"
)

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(t *testing.T, eng *engine.Engine) transporttest.Link {
		addr, stop := "127.0.0.1:0", func() {}
		start := func() {
			l, err := net.Listen("tcp", addr)
			if err == nil {
				addr = l.Addr().String()
				stop, err = Receive(l, eng)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		start()
		halt := func() { stop() }
		return transporttest.Link{Sender: Sender{addr}, Cut: halt, Heal: start, CloseReceiver: halt}
	})
}
