package transport_test

import (
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
)

func TestAWorkerWithNothingToDoIsNeverStuck(t *testing.T) {
	s := newScene(t)
	s.emitter(transport.EmitterConfig{}).Begin("x").Done()
	s.clk.Advance(time.Hour)
	s.want()
}

func TestADeadlockIsReportedOnceAndClearedByProgress(t *testing.T) {
	s := newScene(t)
	task := s.emitter(transport.EmitterConfig{}).Begin("locking")
	s.clk.Advance(time.Minute)
	task.Progress("")
	s.clk.Advance(5 * sec)
	s.want("15s stuck locking", "1m5s recovered locking")
}

func TestOneHungTaskAmongBusyOnes(t *testing.T) {
	s := newScene(t)
	em := s.emitter(transport.EmitterConfig{})
	busy, slow := em.Begin("busy"), em.Begin("slow")
	slow.Allow(time.Hour)
	s.clk.Advance(sec)
	em.Begin("hung")
	for range 30 {
		busy.Progress("busy")
		s.clk.Advance(sec)
	}
	s.want("20s stuck hung")
}

func TestOnlyAStepPastItsAllowanceIsStuck(t *testing.T) {
	s := newScene(t)
	task := s.emitter(transport.EmitterConfig{}).Begin("first")
	task.Allow(2 * time.Minute)
	s.clk.Advance(110 * sec)
	task.Progress("second")
	task.Allow(2 * time.Minute)
	s.clk.Advance(150 * sec)
	task.Progress("third") // has no allowance
	s.clk.Advance(20 * sec)
	s.want("3m50s stuck second", "4m25s recovered third", "4m35s stuck third")
}

func TestTheDefaultAllowanceCoversEveryStep(t *testing.T) {
	s := newScene(t)
	task := s.emitter(transport.EmitterConfig{Allowance: 30 * sec}).Begin("asking the model")
	for range 5 {
		s.clk.Advance(20 * sec)
		task.Progress("")
	}
	s.clk.Advance(time.Minute)
	s.want("2m10s stuck asking the model")
}

func TestTasksThatKeepStartingCannotHideAHang(t *testing.T) {
	s := newScene(t)
	em := s.emitter(transport.EmitterConfig{})
	for range 30 {
		s.clk.Schedule(time.Minute, em.Begin("hung").Done)
		s.clk.Advance(10 * sec)
	}
	testkit.Equal(t, testkit.Brief(s.sub.Drain()), slices.Repeat([]string{"a stuck"}, 29)) // one for each, and no recovery
}

func TestAParentWaitsOnItsChild(t *testing.T) {
	s := newScene(t)
	parent := s.emitter(transport.EmitterConfig{}).Begin("parent")
	child := parent.Begin("child")
	child.Allow(2 * time.Minute)
	s.clk.Advance(time.Minute)
	child.Done()
	child.Done()
	s.clk.Advance(10 * sec)
	child.Progress("too late")
	s.clk.Advance(10 * sec)
	s.want("1m15s stuck parent")

	parent.Begin("left open").Begin("and its part")
	parent.Done()
	parent.Begin("too late").Progress("")
	s.clk.Advance(time.Minute)
	s.want("1m25s recovered")
}

func TestAPartStartsWithWhatIsLeftOfTheAllowance(t *testing.T) {
	s := newScene(t)
	task := s.emitter(transport.EmitterConfig{}).Begin("parent")
	task.Allow(10 * time.Minute)
	s.clk.Advance(time.Minute)
	task.Begin("part")
	s.clk.Advance(10 * time.Minute)
	s.want("10m0s stuck part")
}

func TestAnAllowanceOutlastsThePartsWithinIt(t *testing.T) {
	s := newScene(t)
	task := s.emitter(transport.EmitterConfig{}).Begin("parent")
	task.Allow(10 * time.Minute)
	for range 3 {
		part := task.Begin("part")
		s.clk.Advance(time.Minute)
		part.Done()
	}
	s.clk.Advance(10 * time.Minute)
	s.want("10m0s stuck parent")
}

func TestAnAllowanceCanBeEndless(t *testing.T) {
	for _, d := range []time.Duration{-1, math.MaxInt64} {
		s := newScene(t)
		task := s.emitter(transport.EmitterConfig{}).Begin("parent")
		s.clk.Advance(sec)
		task.Allow(d)
		s.clk.Advance(5 * time.Minute)
		task.Begin("part")
		s.clk.Advance(5 * time.Minute)
		s.want()
	}
}

func TestEachTaskThatHangsIsOneEvent(t *testing.T) {
	s := newScene(t)
	em := s.emitter(transport.EmitterConfig{})
	a := em.Begin("a")
	s.clk.Advance(20 * sec)
	em.Begin("b")
	s.clk.Advance(20 * sec)
	a.Done()
	s.clk.Advance(time.Minute)
	testkit.Equal(t, activities(s.stalls()), []string{"a", "b"})
}

func TestCheckNamesTheTaskThatIsStalled(t *testing.T) {
	s := newScene(t)
	em := s.emitter(transport.EmitterConfig{})
	s.Cut()
	em.Begin("slow").Allow(time.Hour)
	hung := em.Begin("locking")
	s.clk.Advance(14 * sec)
	testkit.Must(t, em.Check())
	s.clk.Advance(sec)
	testkit.ErrorIs(t, em.Check(), transport.ErrStuck, `"locking" has not moved for 15s`)
	hung.Progress("")
	testkit.Must(t, em.Check())
}

func TestOnAliveRunsWhileTheTaskMovesOrIsAllowedNotTo(t *testing.T) {
	s := newScene(t)
	task := s.emitter(transport.EmitterConfig{}).Begin("x")
	var calls []time.Duration
	task.OnAlive(func() { calls = append(calls, s.clk.Since(s.start)/sec) })
	s.Cut()
	task.Allow(22 * sec)
	s.clk.Advance(41 * sec)
	task.Progress("")
	part := task.Begin("hangs")
	s.clk.Advance(30 * sec)
	part.Done()
	s.clk.Advance(5 * sec)
	task.Done()
	s.clk.Advance(time.Minute)
	testkit.Equal(t, calls, []time.Duration{5, 10, 15, 20, 45, 50, 55, 75})
}

func TestASlowOrPanickingOnAliveHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testkit.Buffer
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		eng := testkit.Engine(t, engine.Config{})
		em := must(transport.NewEmitter(must(transport.NewMemory(eng, transport.MemoryConfig{})), transport.EmitterConfig{ID: "a", Allowance: time.Hour}))
		var slow, panics atomic.Int32
		em.Begin("slow").OnAlive(func() { slow.Add(1); <-t.Context().Done() })
		em.Begin("panics").OnAlive(func() { panics.Add(1); panic("oops") })
		time.Sleep(51 * sec)
		testkit.Equal(t, eng.Streams()[0].Seq, 11)
		testkit.Equal(t, []int32{slow.Load(), panics.Load()}, []int32{1, 10})
		testkit.Equal(t, strings.Count(log.String(), "panic=oops"), 1)
		testkit.Must(t, em.Close())
	})
}

func TestProgressDoesNotAllocate(t *testing.T) {
	task := newScene(t).emitter(transport.EmitterConfig{}).Begin("x")
	testkit.Equal(t, testing.AllocsPerRun(100, func() { task.Progress("step") }), 0)
}
