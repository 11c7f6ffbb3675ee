package vitalsgrpc

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
)

func TestAWrapperThatPassesOnOnlyVerdictsGivesThemToItsEmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wrapper := struct{ transport.Verdicter }{newSender(t, newMonitor(t, engine.Config{}, Config{}).connect())}
		em, err := transport.NewEmitter(wrapper, transport.EmitterConfig{ID: "a"})
		testkit.Must(t, err)
		defer em.Close() //nolint:errcheck // its goodbye is not under test
		em.Begin("hung")
		settle(time.Minute)
		testkit.Equal(t, em.Status(), transport.Status{Verdict: engine.Stuck})
	})
}

func TestVerdictsAreKeptOnlyForIDsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snd := newSender(t, newMonitor(t, engine.Config{}, Config{}).connect())
		testkit.Must(t, snd.Send(t.Context(), []engine.Beat{{ID: "steady", Interval: time.Hour}}))
		for round := range 10 {
			beats := make([]engine.Beat, fewVerdicts)
			for i := range beats {
				beats[i] = engine.Beat{ID: fmt.Sprint(round, "/", i), Goodbye: i%2 == 0}
			}
			testkit.Must(t, snd.Send(t.Context(), beats))
			settle(2 * timeout)
		}
		testkit.Equal(t, len(snd.verdicts.byID) <= 3*fewVerdicts, true)
		state, err := snd.Verdict("steady")
		testkit.Must(t, err)
		testkit.Equal(t, state, engine.Alive)
	})
}
