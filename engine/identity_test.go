package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// run is a beat of one incarnation of stream "a", which makes progress of its own.
func run(incarnation, seq uint64) engine.Beat {
	return engine.Beat{ID: "a", Incarnation: incarnation, Seq: seq, Progress: 1000*incarnation + seq}
}

func goodbye(b engine.Beat, failure string) engine.Beat {
	b.Goodbye, b.Error = true, failure
	return b
}

func TestRepeatedAndOvertakenBeatsAreIgnored(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(run(1, 5))
	r.every(5*sec, 4, func(i uint64) { r.beat(run(1, 6-i)) })
	r.beat(run(1, 5))
	r.want("0s a joined >alive", "16s a timeout alive>dead")
	testkit.Equal(t, r.stream("a").Progress, 1005)
	testkit.Equal(t, r.Stats().Ignored, 5)
}

func TestSeqAndIncarnationAreEachOptional(t *testing.T) {
	r := newRig(t, coarse)
	r.every(5*sec, 10, func(uint64) { r.beat(engine.Beat{ID: "a", Seq: 1}, engine.Beat{ID: "b", Incarnation: 1}) })
	r.beat(engine.Beat{ID: "b", Goodbye: true})
	r.want("0s a joined >alive", "0s b joined >alive", "50s b goodbye alive>left")
}

func TestAQuickRestartNamesTheLostIncarnation(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(run(1, 9))
	r.clk.Advance(2 * sec)
	r.beat(run(2, 1), run(1, 10), goodbye(run(1, 11), "killed")) // the old run's last words arrive late
	r.every(5*sec, 10, func(i uint64) { r.beat(run(2, 1+i)) })
	r.clk.Advance(time.Minute)
	r.beat(run(3, 1))
	r.want("0s a joined >alive", "2s a restarted 1>2", "1m3s a timeout alive>dead", "1m52s a restarted dead>alive 2>3")
}

func TestARestartClearsStuck(t *testing.T) {
	r := newRig(t, coarse)
	r.every(5*sec, 4, func(i uint64) { r.beat(engine.Beat{ID: "a", Incarnation: 1, Seq: i, Progress: 7}) })
	r.beat(engine.Beat{ID: "a", Incarnation: 2, Seq: 1, Progress: 7})
	r.want("0s a joined >alive", "15s a stuck alive>stuck", "20s a restarted stuck>alive 1>2")
}

func TestProcessesThatShareAnID(t *testing.T) {
	for _, n := range []uint64{2, 3, 9, 40} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			r := newRig(t, coarse)
			round := func(seq uint64) {
				for incarnation := range n {
					r.beat(run(incarnation+1, seq))
				}
			}
			r.every(5*sec, 2, round)
			testkit.Equal(t, countCauses(r.sub.Drain())["timeout"], 0)

			owner := r.stream("a").Incarnation
			r.every(5*sec, 50, func(i uint64) {
				round(2 + i)
				testkit.Equal(t, r.stream("a").Progress, 1000*owner+2+i)
			})
			testkit.Equal(t, countCauses(r.sub.Drain()), map[string]int{"conflict": 1})
		})
	}
}

func TestARivalTakesTheStreamBack(t *testing.T) {
	for name, tc := range map[string]struct {
		last engine.Beat
		want string
	}{
		"when the owner leaves":       {goodbye(run(2, 2), ""), "5s a restarted 2>1"},
		"when the owner fails":        {goodbye(run(2, 2), "oops"), "5s a restarted 2>1"},
		"when the owner falls silent": {run(2, 2), "21s a restarted 2>1"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, coarse)
			r.beat(run(1, 1), run(2, 1))
			r.clk.Advance(5 * sec)
			r.beat(run(1, 2), tc.last)
			r.every(5*sec, 10, func(i uint64) { r.beat(run(1, 2+i)) })
			testkit.Equal(t, r.stream("a").Progress, 1012)
			r.clk.Advance(time.Minute)
			r.want("0s a joined >alive", "0s a restarted 1>2", tc.want, "1m6s a timeout alive>dead")
		})
	}
}

func TestRivalsThatAllFallSilentDie(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(run(1, 1), run(2, 1), run(1, 2))
	r.clk.Advance(time.Minute)
	r.beat(run(1, 3))
	r.want("0s a joined >alive", "0s a restarted 1>2", "16s a timeout alive>dead", "1m0s a restarted dead>alive 2>1")
}

func TestACrashLoopIsNeverTakenForRivalry(t *testing.T) {
	r := newRig(t, coarse)
	r.every(sec, 100, func(i uint64) { r.beat(run(i, 1)) })
	testkit.Equal(t, countCauses(r.sub.Drain()), map[string]int{"joined": 1, "restarted": 99})
}

func TestAStrangersGoodbye(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(run(1, 1), goodbye(run(2, 2), "oops"), run(2, 1))
	r.want("0s a joined >alive")
	r.beat(goodbye(run(1, 2), ""), goodbye(run(3, 2), "oops"))
	r.want("0s a goodbye alive>left", "0s a failed left>dead 1>3")
}

func TestASlowRivalIsAConflictToo(t *testing.T) {
	r := newRig(t, coarse)
	r.every(5*sec, 20, func(i uint64) {
		if slow := run(1, i); i%4 == 1 {
			slow.Interval = 20 * sec
			r.beat(slow)
		}
		r.beat(run(2, i))
	})
	testkit.Equal(t, countCauses(r.sub.Drain()), map[string]int{"joined": 1, "restarted": 1, "conflict": 1})
}
