package engine_test

import (
	"fmt"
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

// cutOff has every worker beat out of step through the source that route gives it, until
// those that it calls silent stop. It returns the mass silences and the counts of deaths.
func cutOff(r *rig, total int, route func(i int) (src *probed, path string, silent bool)) (masses []string, marked, unmarked int) {
	for round := range 6 {
		r.every(sec, 5, func(phase uint64) {
			for i, b := range fleet(0, total) {
				if src, path, silent := route(i); i%5 == int(phase-1) && (round == 0 || !silent) {
					b.Path = path
					src.beat(b)
				}
			}
		})
	}
	for _, ev := range r.sub.Drain() {
		switch {
		case ev.Cause == engine.CauseMassSilence:
			masses = append(masses, ev.Source+"|"+ev.Path+"|"+ev.Reason)
		case ev.To == engine.Dead && ev.Stream.Mass:
			marked++
		case ev.To == engine.Dead:
			unmarked++
		}
	}
	return masses, marked, unmarked
}

func TestTheNarrowestGroupThatExplainsASilenceIsNamed(t *testing.T) {
	for name, tc := range map[string]struct {
		total, sources, paths int
		silent                func(i int) bool
		want                  []string
		marked, unmarked      int
	}{
		"one path of three":       {300, 1, 3, func(i int) bool { return i%3 == 1 }, []string{`s0|n1|100 of 100 streams on path "n1" are silent`}, 100, 0},
		"and a death beside it":   {300, 1, 3, func(i int) bool { return i%3 == 1 || i == 0 }, []string{`s0|n1|100 of 100 streams on path "n1" are silent`}, 100, 1},
		"two paths of seven":      {70, 1, 7, func(i int) bool { return i%7 < 2 }, []string{"s0||20 of 70 streams are silent"}, 20, 0},
		"all three of a path":     {21, 1, 7, func(i int) bool { return i%7 == 0 }, []string{`s0|n0|3 of 3 streams on path "n0" are silent`}, 3, 0},
		"two of a path's three":   {21, 1, 7, func(i int) bool { return i == 0 || i == 7 }, nil, 0, 2},
		"one source of four":      {48, 4, 0, func(i int) bool { return i%4 == 2 }, []string{"s2||12 of 12 streams are silent"}, 12, 0},
		"a source for each":       {20, 20, 0, func(int) bool { return true }, []string{"engine||20 of 20 streams are silent"}, 20, 0},
		"five on each of four":    {20, 4, 0, func(int) bool { return true }, []string{"engine||20 of 20 streams are silent"}, 20, 0},
		"all three of the engine": {3, 3, 0, func(int) bool { return true }, []string{"engine||3 of 3 streams are silent"}, 3, 0},
		"all five, on one source": {5, 1, 0, func(int) bool { return true }, []string{"s0||5 of 5 streams are silent"}, 5, 0},
		"both of the engine":      {2, 1, 0, func(int) bool { return true }, nil, 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, coarse)
			testkit.Must(t, r.Expect("nightly", engine.WithInterval(24*time.Hour))) // it belongs to no group
			var sources []*probed
			for i := range tc.sources {
				sources = append(sources, r.probed(fmt.Sprint("s", i)))
			}
			masses, marked, unmarked := cutOff(r, tc.total, func(i int) (*probed, string, bool) {
				path := ""
				if tc.paths > 0 {
					path = fmt.Sprint("n", i%tc.paths)
				}
				return sources[i%tc.sources], path, tc.silent(i)
			})
			testkit.Equal(t, masses, tc.want)
			testkit.Equal(t, []int{marked, unmarked}, []int{tc.marked, tc.unmarked})
		})
	}
}

func TestOneIncidentIsOneEventThoughTimeoutsDiffer(t *testing.T) {
	r := newRig(t, coarse)
	sources := []*probed{r.source(engine.SourceConfig{Name: "strict", Interval: 5 * sec, Timeout: 10 * sec}), r.source(engine.SourceConfig{Name: "lax", Timeout: 20 * sec})}
	masses, marked, unmarked := cutOff(r, 40, func(i int) (*probed, string, bool) { return sources[i%2], "", true })
	testkit.Equal(t, []int{len(masses), marked, unmarked}, []int{1, 40, 0})

	masses, _, _ = cutOff(r, 40, func(i int) (*probed, string, bool) { return sources[i%2], "", true })
	testkit.Equal(t, len(masses), 1) // a later incident is another
}

func TestTheDeadThatTheLivingLeaveBehindAreNoMassSilence(t *testing.T) {
	for name, restart := range map[string]bool{"on another path": false, "after a restart": true} {
		t.Run(name, func(t *testing.T) {
			r, beats := newRig(t, coarse), fleet(0, 100)
			onPath := func(path string, beats []engine.Beat) []engine.Beat {
				for i := range beats {
					beats[i].Path = path
				}
				return beats
			}
			r.beat(onPath("n0", beats)...)
			if restart {
				saved := r.Streams()
				r = newRig(t, coarse)
				testkit.Must(t, r.Restore(saved))
			}
			p := r.probed("p")
			r.every(5*sec, 6, func(uint64) { p.beat(onPath("n1", beats[18:])...) })
			counts := countCauses(r.sub.Drain())
			testkit.Equal(t, []int{counts["timeout"], counts["mass_silence"]}, []int{18, 0})
		})
	}
}
