package vitalsgrpc

import (
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/transporttest"
)

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(t *testing.T, eng *engine.Engine) transporttest.Link {
		svc, addr := serveTCP(t, eng)
		proxy := testkit.NewProxy(t, addr)
		snd := newSender(t, connect(t, proxy.Addr()))
		return transporttest.Link{
			Sender: snd, CloseSender: snd.Close, CloseReceiver: svc.Close,
			Cut:  func() { proxy.Cut(); proxy.Drop() },
			Heal: func() { proxy.Drop(); proxy.Heal() },
		}
	})
}
