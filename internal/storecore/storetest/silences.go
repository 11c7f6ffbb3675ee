package storetest

import (
	"fmt"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/testkit"
)

// looked waits until the store has looked for beats and silences, which it does by
// itself in real time, and has committed what it found.
func (m *Monitor) looked() {
	m.rig.Helper()
	// The store asks whether the marker is its own at each look, since its beat is rare and new.
	Beat(engine.Beat{ID: lookMarker, Interval: time.Hour}, m)
	m.Stored("nothing")
	before := m.looks.Load()
	testkit.Eventually(m.rig, "the store has looked", func() bool { return m.looks.Load() > before })
	m.Stored("nothing")
}

const lookMarker = "elsewhere, and rare"

func restartsKeepSilence(r *Rig) { keepsSilence(r, (*Monitor).Stop) }

func killsKeepSilence(r *Rig) { keepsSilence(r, func(m *Monitor) { m.looked(); m.Kill() }) }

func keepsSilence(r *Rig, end func(*Monitor)) {
	m := r.Start()
	Beat(engine.Beat{ID: "slow", Interval: time.Minute}, m)
	m.Announced("slow joined")
	for range 2 {
		r.Clock.Advance(70 * time.Second)
		end(m)
		m = r.Start()
		m.Announced()
	}
	r.Clock.Advance(70 * time.Second)
	m.Announced("slow timeout")
}

func killsKeepGrace(r *Rig) {
	m := r.Start()
	testkit.Must(r, m.Expect("job", engine.WithInterval(time.Hour), engine.WithGrace(100*time.Second)))
	Beat(engine.Beat{ID: "job", Goodbye: true}, m)
	m.Announced("job expected", "job goodbye")
	m.Stop()
	r.Clock.Advance(time.Hour) // it falls due while no monitor runs

	for range 2 {
		m = r.Start()
		r.Clock.Advance(40 * time.Second)
		m.looked()
		m.Announced()
		m.Kill()
	}
	m = r.Start()
	r.Clock.Advance(40 * time.Second)
	m.Announced("job missed")
}

func frequentKills(r *Rig) {
	m := r.Start()
	Beat(engine.Beat{ID: "dies"}, m)
	var news []storecore.Event
	for range 5 { // three timeouts, and never one without a restart
		for range 2 {
			Beat(engine.Beat{ID: "lives"}, m)
			r.Clock.Advance(5 * time.Second)
		}
		m.looked()
		news = append(news, m.News()...)
		m.Kill()
		m = r.Start()
	}
	testkit.Equal(r, Brief(news), []string{"dies joined", "lives joined", "dies timeout"})
}

func endedSilence(r *Rig) {
	m := r.Start()
	Beat(engine.Beat{ID: "slow", Interval: time.Minute}, m)
	r.Clock.Advance(160 * time.Second)
	Beat(engine.Beat{ID: "late"}, m)
	r.Clock.Advance(14 * time.Second)
	m.Stop()

	m = r.Start()
	Beat(engine.Beat{ID: "slow"}, m)
	Beat(engine.Beat{ID: "late"}, m)
	m.looked()
	m.Kill()

	m = r.Start()
	for _, st := range m.Streams() {
		testkit.Equal(r, st.Silence, 0)
	}
}

func loweredTimeout(r *Rig) { lowersTimeout(r, 1) }

func loweredTimeoutPastTheLedger(r *Rig) { lowersTimeout(r, 200) }

func lowersTimeout(r *Rig, streams int) {
	m := r.StartIn(r.Place, r.Engine(engine.Config{Interval: 5 * time.Second, Timeout: time.Minute}))
	beatAll := func() {
		for i := range streams {
			Beat(engine.Beat{ID: fmt.Sprint("w", i)}, m)
		}
	}
	beatAll()
	r.Clock.Advance(30 * time.Second)
	m.Stop()

	m = r.StartIn(r.Place, r.Engine(engine.Config{LedgerSize: 64}))
	m.looked()
	m.Held(beatAll)
	m.looked()
	m.looked() // the first look may have come before the store caught up
	m.Kill()

	restored := r.Start().Find(engine.Query{Text: "w"})
	testkit.Equal(r, len(restored), streams)
	for _, st := range restored {
		testkit.Equal(r, []time.Duration{st.Silence, st.Timeout}, []time.Duration{0, 15 * time.Second})
	}
}

func startWithShortGrace(r *Rig) {
	m := r.Start()
	testkit.Must(r, m.Expect("job", engine.WithInterval(time.Minute), engine.WithGrace(10*time.Second)))
	Beat(engine.Beat{ID: "job"}, m)
	r.Clock.Advance(time.Minute)
	m.looked()
	Beat(engine.Beat{ID: "job", Started: true}, m)
	m.looked()
	m.Kill()

	st, _ := r.Start().Stream("job")
	testkit.Equal(r, []any{st.Started, st.Silence}, []any{true, time.Duration(0)})
}

func shutdownStoresBeats(r *Rig) {
	m := r.Start()
	Beat(engine.Beat{ID: "w", Activity: "starting up"}, m)
	r.Clock.Advance(time.Second)
	Beat(engine.Beat{ID: "w", Activity: "rendering", Progress: 40}, m)
	last := r.Clock.Now()
	m.Stop()

	m = r.Start()
	st, _ := m.Stream("w")
	testkit.Equal(r, st.Stale, true)
	r.Clock.Advance(time.Minute)
	st = m.Announced("w timeout")[0].Stream
	testkit.Equal(r, []any{st.Activity, st.Progress, st.LastBeat}, []any{"rendering", uint64(40), last})
}

func killKeepsRecentBeats(r *Rig) {
	const n = 1200 // at the pace of 10,000 a minute, these need under 10 s
	m := r.Start()
	beatAll := func(activity string) {
		for i := range n {
			Beat(engine.Beat{ID: fmt.Sprint("w", i), Activity: activity}, m)
		}
	}
	beatAll("starting up")
	for range 2 {
		r.Clock.Advance(time.Second)
		beatAll("rendering")
		r.Clock.Advance(4 * time.Second)
		m.looked()
	}
	m.Kill()
	testkit.Equal(r, len(r.Start().Find(engine.Query{Text: "rendering"})), n)
}
