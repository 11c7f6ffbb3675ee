package engine_test

import (
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// fallSilent has total workers beat out of step, until the first silent of them stop.
func fallSilent(t *testing.T, cfg engine.Config, silent, total int) []engine.Event {
	t.Helper()
	r := newRig(t, cfg)
	p, beats := r.probed("p"), fleet(0, total)
	round := func(from int) {
		r.every(sec, 5, func(phase uint64) {
			for i := from; i < total; i++ {
				if i%5 == int(phase-1) {
					p.beat(beats[i])
				}
			}
		})
	}
	round(0)
	r.sub.Drain()
	for range 5 {
		round(silent)
	}
	return r.sub.Drain()
}

func TestMostWorkersFallSilentTogether(t *testing.T) {
	events := fallSilent(t, engine.Config{}, 800, 1000)
	testkit.Equal(t, events[0].String(), "source p: mass_silence: 800 of 1000 streams are silent")
	testkit.Equal(t, countCauses(events), map[string]int{"mass_silence": 1, "timeout": 800})
	for _, ev := range events[1:] {
		testkit.Equal(t, ev.Stream.Mass, true)
	}
}

func TestOrdinaryDeathsAreNotMarked(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg           engine.Config
		silent, total int
	}{
		"only half":       {coarse, 20, 40},
		"fewer than ten":  {coarse, 9, 12},
		"a tight timeout": {engine.Config{Interval: 5 * sec, Timeout: 7500 * time.Millisecond}, 1, 100},
	} {
		t.Run(name, func(t *testing.T) {
			events := fallSilent(t, tc.cfg, tc.silent, tc.total)
			testkit.Equal(t, countCauses(events), map[string]int{"timeout": tc.silent})
			testkit.Equal(t, events[0].Stream.Mass, false)
		})
	}
}

func TestTheMarkLastsOneTimeout(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(fleet(0, 20)...)
	r.every(5*sec, 5, func(uint64) { r.beat(engine.Beat{ID: "later"}) })
	r.clk.Advance(time.Minute)
	r.beat(engine.Beat{ID: "w0000"})
	testkit.Equal(t, []bool{r.stream("w0000").Mass, r.stream("w0001").Mass, r.stream("later").Mass}, []bool{false, true, false})
}
