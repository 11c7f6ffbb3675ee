package tune_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/tune"
)

// statsOf returns the stats of a default engine that saw beats, each with new
// progress, these gaps apart.
func statsOf(t *testing.T, gaps ...time.Duration) engine.Stats {
	t.Helper()
	tr := newTrial(t, engine.Config{})
	for i, gap := range append(gaps, 0) {
		testkit.Must(t, tr.source.Observe(engine.Beat{ID: "w", Progress: uint64(i + 1)}))
		tr.clk.Advance(gap)
	}
	return tr.eng.Stats()
}

func TestAThresholdInsideABucketGivesARange(t *testing.T) {
	// The timeout of 4.9 s is inside the bucket from 4 s to 5 s.
	alarms := propose(t, 20*sec, 5*sec).FalseAlarms(statsOf(t, sec, sec, sec, sec, 4*sec, 4100*ms, 4950*ms, 5100*ms))
	testkit.Equal(t, alarms, tune.FalseAlarms{Dead: tune.Count{Least: 1, Most: 3, Of: 8}, Stuck: tune.Count{Of: 8}})
}

func TestBeatsSlowerThanThePlanAreFlagged(t *testing.T) {
	plan := propose(t, 5*sec, 5*sec)
	testkit.Equal(t, plan.FalseAlarms(statsOf(t, 1001*ms, 1002*ms, 1090*ms)).SlowBeats, false)
	testkit.Equal(t, plan.FalseAlarms(statsOf(t, 2*sec, 2*sec, sec)).SlowBeats, true)
}

func TestOddStatsAreCountedWithoutPanic(t *testing.T) {
	plan := propose(t, 5*sec, 5*sec)
	testkit.Equal(t, plan.FalseAlarms(engine.Stats{}), tune.FalseAlarms{})
	unbounded := engine.Stats{BeatGaps: engine.Histogram{Counts: []uint64{1, 2}}}
	testkit.Equal(t, plan.FalseAlarms(unbounded).Dead, tune.Count{Most: 3, Of: 3})
}

// The same workers beat to a lenient engine, whose gaps give the forecast, and to
// one that follows the plan.
func TestTheForecastHoldsTheAlarmsThatThePlanRaises(t *testing.T) {
	for _, goal := range []time.Duration{5 * sec, 7 * sec, 13 * sec, 45 * sec} {
		plan := propose(t, goal, goal)
		interval := plan.Config.Interval
		replay := func(cfg engine.Config) engine.Stats {
			tr, rng := newTrial(t, cfg), rand.New(rand.NewPCG(5, 6))
			slow := plainSender(tr, "slow steps", interval)
			for range 100 {
				slow.progress()
				testkit.Must(t, tr.source.Observe(engine.Beat{ID: "late beats"}))
				tr.clk.Advance(between(rng, interval, 2*goal))
			}
			slow.progress()
			testkit.Must(t, tr.source.Observe(engine.Beat{ID: "late beats"}))
			tr.clk.Advance(interval)
			return tr.eng.Stats()
		}
		forecast := plan.FalseAlarms(replay(engine.Config{Interval: time.Minute}))
		raised := replay(plan.Config).Changes

		for cause, c := range map[engine.Cause]tune.Count{engine.CauseStuck: forecast.Stuck, engine.CauseTimeout: forecast.Dead} {
			if n := raised[cause]; c.Least == 0 || n < c.Least || n > c.Most || c.Most-c.Least > 30 {
				t.Errorf("goal %v: %d %v events, against a forecast of %+v", goal, n, cause, c)
			}
		}
	}
}
