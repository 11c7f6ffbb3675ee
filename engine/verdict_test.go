package engine_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func TestSilenceKillsOnceAndABeatRevives(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.beat(engine.Beat{ID: "a"})
	r.clk.Advance(15 * sec)
	r.want("0s a joined >alive")
	r.clk.Advance(45 * sec)
	r.want("15.1s a timeout alive>dead")
	r.beat(engine.Beat{ID: "a"})
	r.clk.Advance(16 * sec)
	r.want("1m0s a revived dead>alive", "1m15.1s a timeout alive>dead")
}

func TestDeadlockBehindALiveBeatLoop(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.every(5*sec, 12, func(uint64) { r.beat(engine.Beat{ID: "a", Progress: 7}) })
	testkit.Equal(t, r.stream("a").StuckCount, 11)
	r.beat(engine.Beat{ID: "a", Progress: 8})
	r.want("0s a joined >alive", "15s a stuck alive>stuck", "1m0s a recovered stuck>alive")
	testkit.Equal(t, r.stream("a").StuckCount, 0)
}

func TestTightTuningFindsStuckInFiveSeconds(t *testing.T) {
	r := newRig(t, engine.Config{Interval: sec, StuckBeats: 5, Timeout: 5 * sec, CheckInterval: sec})
	p := r.path("p")
	r.every(sec, 7, func(uint64) { p.beat(engine.Beat{ID: "a", Progress: 7}) })
	r.want("0s a joined >alive", "5s a stuck alive>stuck")
}

func TestNeverStuck(t *testing.T) {
	for name, b := range map[string]engine.Beat{
		"with nothing to do":      {ID: "a", Progress: 7, Idle: true},
		"with no progress told":   {ID: "a"},
		"in a step declared slow": {ID: "a", Progress: 7, Waiting: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, coarse)
			r.every(5*sec, 720, func(uint64) { r.beat(b) })
			r.want("0s a joined >alive")
		})
	}
}

func TestABurstOfBeatsIsNotAStall(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.every(time.Millisecond, 100, func(uint64) { r.beat(engine.Beat{ID: "a", Progress: 7}) })
	r.want("0s a joined >alive")
}

func TestAStalledTaskIsStuckWhileOthersProgress(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.every(5*sec, 5, func(i uint64) {
		r.beat(engine.Beat{ID: "a", Progress: i, Stalled: time.Duration(i-1) * 5 * sec})
	})
	r.want("0s a joined >alive", "15s a stuck alive>stuck")
}

func TestAFasterSenderChangesNothing(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.every(sec, 17, func(uint64) { r.beat(engine.Beat{ID: "a", Progress: 7, Interval: sec}) })
	r.clk.Advance(time.Minute)
	r.want("0s a joined >alive", "15s a stuck alive>stuck", "31.1s a timeout stuck>dead")
}

func TestASlowerSenderLengthensItsWindows(t *testing.T) {
	var log testkit.Buffer
	r := newRig(t, engine.Config{CheckInterval: sec, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	r.beat(engine.Beat{ID: "a", Progress: 7, Interval: time.Minute})
	r.clk.Advance(time.Minute)
	r.every(time.Minute, 3, func(uint64) { r.beat(engine.Beat{ID: "a", Progress: 7}) })
	testkit.Equal(t, r.stream("a").Timeout, 3*time.Minute)
	r.clk.Advance(3 * time.Minute)
	r.want("0s a joined >alive", "3m0s a stuck alive>stuck", "6m1s a timeout stuck>dead")
	testkit.Equal(t, strings.Count(log.String(), "id=a declared=1m0s interval=5s"), 1)
}

func TestAShorterIntervalTakesEffectAtOnce(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(engine.Beat{ID: "a", Interval: time.Hour})
	r.clk.Advance(time.Minute)
	r.beat(engine.Beat{ID: "a", Interval: sec})
	r.clk.Advance(time.Minute)
	r.want("0s a joined >alive", "1m0s a updated", "1m16s a timeout alive>dead")
}

func TestASourceCanStandInForTheInterval(t *testing.T) {
	r := newRig(t, coarse)
	src, err := r.NewSource(engine.SourceConfig{Name: "cron", Interval: time.Minute})
	testkit.Must(t, err)
	testkit.Must(t, src.ObserveBatch([]engine.Beat{{ID: "a"}, {ID: "b", Interval: sec}}))
	r.clk.Advance(4 * time.Minute)
	r.want("0s a joined >alive", "0s b joined >alive", "16s b timeout alive>dead", "3m1s a timeout alive>dead")
}

func TestEndings(t *testing.T) {
	r := newRig(t, engine.Config{CheckInterval: sec, KeepLeft: time.Minute, KeepDead: 2 * time.Minute})
	r.beat(engine.Beat{ID: "left"}, engine.Beat{ID: "left", Goodbye: true}, engine.Beat{ID: "left", Goodbye: true})
	r.beat(engine.Beat{ID: "failed", Goodbye: true, Error: "disk full"}, engine.Beat{ID: "slow", Error: "retrying"})
	r.clk.Advance(20 * sec)
	r.beat(engine.Beat{ID: "slow", Goodbye: true, Error: "gave up"})
	testkit.Equal(t, r.stream("slow").Error, "gave up")
	r.clk.Advance(3 * time.Minute)
	r.want(
		"0s left joined >alive", "0s left goodbye alive>left", "0s failed failed >dead", "0s slow joined >alive",
		"16s slow timeout alive>dead", "20s slow failed",
		"1m0s left forgotten left>", "2m0s failed forgotten dead>", "2m16s slow forgotten dead>",
	)
	testkit.Equal(t, len(r.Streams()), 0)
}

func TestExpect(t *testing.T) {
	r := newRig(t, engine.Config{CheckInterval: sec, KeepDead: time.Minute})
	r.beat(engine.Beat{ID: "left", Goodbye: true})
	for _, id := range []string{"absent", "absent", "comes", "left"} {
		testkit.Must(t, r.Expect(id, engine.WithLabels(map[string]string{"owner": "ops"})))
	}
	r.clk.Advance(10 * sec)
	r.beat(engine.Beat{ID: "comes", Incarnation: 4})
	r.clk.Advance(5 * time.Minute)
	r.want(
		"0s left goodbye >left", "0s absent expected >pending", "0s comes expected >pending", "0s left expected left>pending",
		"10s comes joined pending>alive",
		"16s absent timeout pending>dead", "16s left timeout pending>dead", "26s comes timeout alive>dead",
	)
	testkit.Equal(t, r.stream("absent").LastBeat.IsZero(), true)
	testkit.Equal(t, r.stream("comes").Labels["owner"], "ops")
	testkit.Equal(t, []bool{r.Forget("absent"), r.Forget("absent")}, []bool{true, false})
	r.want("5m10s absent forgotten dead>")
	testkit.ErrorIs(t, r.Expect(""), engine.ErrBadID)
}

func TestBeatsHeldUpOnTheWayAreNotAStall(t *testing.T) {
	r := newRig(t, coarse)
	b := engine.Beat{ID: "a", Progress: 7, Interval: sec}
	r.every(sec, 3, func(uint64) { r.beat(b) })
	r.clk.Advance(12 * sec)
	r.beat(b, b, b)
	b.Progress++
	r.beat(b)
	r.every(6*sec, 5, func(uint64) { r.beat(b) }) // always late, and really stuck
	r.want("0s a joined >alive", "33s a stuck alive>stuck")
}

func TestExpectingTheNextRun(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(engine.Beat{ID: "a", Interval: time.Minute, Labels: map[string]string{"owner": "ops"}})
	testkit.Must(t, r.Expect("a", engine.WithInterval(sec)))
	r.clk.Advance(time.Minute)
	r.beat(engine.Beat{ID: "a", Goodbye: true})
	testkit.Must(t, r.Expect("a"))
	r.clk.Advance(4 * time.Minute)
	r.want("0s a joined >alive", "0s a expected", "1m0s a goodbye alive>left", "1m0s a expected left>pending", "4m1s a timeout pending>dead")
	testkit.Equal(t, r.stream("a").Labels["owner"], "ops")
	testkit.ErrorIs(t, r.Expect("b", engine.WithInterval(3600)), engine.ErrConfig, "unit")
}
