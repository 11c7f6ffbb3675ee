package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func ids(streams []engine.Stream) (list []string) {
	for _, s := range streams {
		list = append(list, s.ID)
	}
	return list
}

func TestFind(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.beat(
		engine.Beat{ID: "a", Labels: map[string]string{"owner": "ops", "zone": "1"}},
		engine.Beat{ID: "b", Labels: map[string]string{"owner": "ops"}, Goodbye: true},
		engine.Beat{ID: "C", Activity: "Rendering", Error: "db down"},
	)
	for _, tc := range []struct {
		q    engine.Query
		want []string
	}{
		{engine.Query{}, []string{"C", "a", "b"}},
		{engine.Query{States: []engine.State{engine.Left, engine.Dead}}, []string{"b"}},
		{engine.Query{Labels: map[string]string{"owner": "ops", "zone": "1"}}, []string{"a"}},
		{engine.Query{Text: "RENDER"}, []string{"C"}},
		{engine.Query{Text: "c"}, []string{"C"}},
		{engine.Query{Text: "DB d"}, []string{"C"}},
		{engine.Query{Text: "zone=1"}, []string{"a"}},
		{engine.Query{After: "C", Limit: 1}, []string{"a"}},
	} {
		testkit.Equal(t, ids(r.Find(tc.q)), tc.want)
	}
}

func TestCountsAndTheStoresQueries(t *testing.T) {
	r := newRig(t, coarse)
	r.beat(engine.Beat{ID: "late"}, engine.Beat{ID: "early", Interval: time.Hour}, engine.Beat{ID: "left", Goodbye: true})
	r.clk.Advance(8 * sec)
	r.beat(engine.Beat{ID: "fresh"}, engine.Beat{ID: "rare", Interval: time.Hour})
	testkit.Equal(t, ids(r.Find(engine.Query{Late: true})), []string{"late"})
	testkit.Equal(t, ids(r.Find(engine.Query{RareSince: r.start})), []string{"rare"})
	counts := r.Count(engine.Query{Text: "l", Limit: 1})
	testkit.Equal(t, []int{counts[engine.Alive], counts[engine.Left]}, []int{2, 1})
}

func TestPagesCoverTheTable(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.beat(fleet(0, 1000)...)
	var got []string
	for q := (engine.Query{Limit: 37}); len(got) < 1000; q.After = got[len(got)-1] {
		got = append(got, ids(r.Find(q))...)
	}
	testkit.Equal(t, got, ids(r.Streams()))
}

func TestGapsAreCounted(t *testing.T) {
	r := newRig(t, coarse)
	p := r.probed("p")
	r.every(5*sec, 6, func(i uint64) {
		p.beat(engine.Beat{ID: "a", Progress: 1 + i/2}, engine.Beat{ID: "slow", Progress: i, Interval: time.Hour})
	})
	p.down = true
	r.clk.Advance(time.Minute)
	p.beat(engine.Beat{ID: "a"})

	at := func(h engine.Histogram, bound time.Duration) uint64 { return h.Counts[slices.Index(h.Bounds, bound)] }
	st := r.Stats()
	testkit.Equal(t, at(st.BeatGaps, 5*sec), 6) // the outage is left out
	testkit.Equal(t, st.BeatGaps.Seconds, 30)
	testkit.Equal(t, []uint64{at(st.ProgressGaps, 5*sec), at(st.ProgressGaps, 10*sec)}, []uint64{2, 2})
	testkit.Equal(t, st.Beats, 13)
	testkit.Equal(t, st.Streams[engine.Alive], 2)
	testkit.Equal(t, st.Changes[engine.CauseBlind], 1)
}
