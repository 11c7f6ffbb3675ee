package transport_test

import (
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/transporttest"
)

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(t *testing.T, eng *engine.Engine) transporttest.Link {
		m, err := transport.NewMemory(eng, transport.MemoryConfig{})
		testkit.Must(t, err)
		return transporttest.Link{Sender: m, Cut: m.Cut, Heal: m.Heal, CloseReceiver: m.Close}
	})
}
