package engine

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestShortCutAgreesWithTheLongWay(t *testing.T) {
	const sec = time.Second
	blindOnce := hearing{gaps: []gap{{20 * sec, 200 * sec}}, confirmed: never}
	u := rules{interval: 5 * sec, timeout: 15 * sec, stuckBeats: 1, hearing: func(*Source) hearing { return blindOnce }}
	sources := []*Source{{}, {}, {interval: sec}, {interval: time.Minute}}
	taken := 0
	for seed := range uint64(2000) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		src, b, now := sources[0], Beat{Incarnation: seed % 2}, instant(0)
		r, counts := record{source: src, flags: flagUnheard}, tally{}
		for range 100 {
			vary(rnd, &b.Incarnation, 0, 1, 2)
			vary(rnd, &b.Interval, 0, sec, 5*sec, time.Minute)
			vary(rnd, &b.Stalled, 0, sec, 5*sec)
			vary(rnd, &b.Idle, false, true)
			vary(rnd, &b.Waiting, false, false, true)
			vary(rnd, &b.Goodbye, false, false, false, true)
			vary(rnd, &b.Activity, "", "a")
			vary(rnd, &b.Labels, nil, map[string]string{"a": "b"})
			vary(rnd, &src, sources...)
			b.Seq++
			b.Progress++
			step := sec
			vary(rnd, &b.Seq, 0, b.Seq-1)
			vary(rnd, &b.Progress, 0, b.Progress-1)
			vary(rnd, &step, 0, 6*sec, 20*sec)
			now += step

			short, shortCounts := r, counts
			ok := u.steady(&short, &b, src, now, &shortCounts)
			if !ok && (short != r || shortCounts != counts) {
				t.Fatalf("seed %d: a beat that was passed over changed %+v to %+v", seed, r, short)
			}
			was := paceOf(&r)
			c, fresh := u.observe(&r, &b, src, now)
			counts.count(&u, was, &r, &b, fresh)
			if ok {
				taken++
			}
			if ok && (short != r || shortCounts != counts || c != change{}) {
				t.Fatalf("seed %d: for %+v, got\n%+v\nwant\n%+v and %+v, with the same counts", seed, b, short, r, c)
			}
		}
	}
	if taken < 10_000 {
		t.Fatalf("only %d beats took the short cut", taken)
	}
}

// vary now and then sets a field to one of the values.
func vary[T any](rnd *rand.Rand, field *T, values ...T) {
	if rnd.IntN(20) == 0 {
		*field = values[rnd.IntN(len(values))]
	}
}
