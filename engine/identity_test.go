package engine_test

import (
	"fmt"
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// run is a beat of one incarnation of stream "a", which makes progress of its own.
func run(incarnation, seq uint64) engine.Beat {
	return engine.Beat{ID: "a", Incarnation: incarnation, Seq: seq, Progress: 1000*incarnation + seq}
}

func TestIgnoredBeatsAreCounted(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(run(1, 5), run(1, 5), run(1, 4))
	testkit.Equal(t, r.Stats().Ignored, 2)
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

func TestACrashLoopIsNeverTakenForRivalry(t *testing.T) {
	r := newRig(t, coarse)
	r.every(sec, 100, func(i uint64) { r.beat(run(i, 1)) })
	testkit.Equal(t, countCauses(r.sub.Drain()), map[string]int{"joined": 1, "restarted": 99, "crash_loop": 1})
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
