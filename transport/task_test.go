package transport_test

import (
	"testing"
	"time"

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
	s.want("15s stuck hung")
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

	orphan := parent.Begin("orphan")
	parent.Done()
	s.clk.Advance(20 * sec)
	orphan.Done()
	s.clk.Advance(time.Minute)
	s.want("1m25s recovered orphan", "1m35s stuck orphan", "1m45s recovered")
}

func TestProgressDoesNotAllocate(t *testing.T) {
	task := newScene(t).emitter(transport.EmitterConfig{}).Begin("x")
	testkit.Equal(t, testing.AllocsPerRun(100, func() { task.Progress("step") }), 0)
}
