package storetest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/testkit"
)

// seed puts a fixture in the place. The fixtures stand for users' stores: never edit one
// to make a test pass.
func (r *Rig) seed(name string) {
	root, err := os.Getwd()
	for ; err == nil && root != filepath.Dir(root); root = filepath.Dir(root) {
		if _, missing := os.Stat(filepath.Join(root, "go.mod")); missing == nil {
			break
		}
	}
	fixture, err := os.ReadFile(filepath.Join(root, "transport/nats/store/testdata", name))
	testkit.Must(r, err)
	var entries []storecore.Entry
	var head []byte
	for line := range bytes.Lines(fixture) {
		var e struct {
			Key   string
			Value json.RawMessage
		}
		testkit.Must(r, json.Unmarshal(line, &e))
		if kind, encoded, ok := strings.Cut(e.Key, "."); ok {
			name, err := base64.RawURLEncoding.DecodeString(encoded)
			testkit.Must(r, err)
			entries = append(entries, storecore.Entry{Key: storecore.Key{Kind: storecore.Kind(kind), Name: string(name)}, Value: e.Value})
		} else {
			head = e.Value
		}
	}
	r.Place.Seed(entries, head)
}

func readsFormat1(r *Rig) {
	r.seed("v1.jsonl")
	at := time.Date(1999, 12, 31, 23, 0, 0, 0, time.UTC)
	want := []engine.Stream{{
		ID: "billing-7/é", State: engine.Stuck, Cause: engine.CauseStuck, Since: at, Rev: 7, Stale: true,
		Interval: time.Minute, Declared: time.Minute, Timeout: 3 * time.Minute, Labels: map[string]string{"owner": "payments"},
		LastBeat: at, LastProgress: at.Add(-4 * time.Minute), Incarnation: 1<<64 - 1, Seq: 12,
		Progress: 40, StuckCount: 4, Activity: "rendering", Waiting: true, Stalled: 4 * time.Minute, Silence: 50 * time.Second,
	}, {
		ID: "mailer", State: engine.Dead, Cause: engine.CauseTimeout, Since: at.Add(30 * time.Minute), Rev: 9,
		Mass: true, Expected: true, Interval: 5 * time.Second, Timeout: 15 * time.Second,
		LastBeat: at.Add(30*time.Minute - 15*time.Second), Idle: true, Error: "disk full",
	}}
	var m *Monitor
	for range 2 {
		if m != nil {
			m.Stop()
		}
		m = r.Start()
		got := m.Streams()
		got[1].LastProgress = time.Time{} // the fixture has none
		testkit.Equal(r, got, want)
	}
	// Replicas of two releases must agree on ids, too.
	Beat(engine.Beat{ID: "mailer"}, m)
	testkit.Equal(r, m.Announced("mailer revived", "mailer cleared")[0].ID, "b46479a137221bf8a20a27de")
}

func readsFormat2(r *Rig) {
	r.seed("v2.jsonl")
	r.Clock.Advance(3 * time.Minute)
	var p pager
	m := r.Start(p.notifier("pager", 0))
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

	job, _ := m.Stream("nightly/é")
	testkit.Equal(r, job.Policy, engine.Policy{Cron: "30 2 * * *", TZ: "Europe/Paris", Grace: time.Minute, Labels: map[string]string{"owner": "payments"}})
	testkit.Equal(r, []any{job.State, job.Error, job.Due, job.MutedUntil}, []any{engine.Dead, "disk full", start.Add(90 * time.Minute), start.Add(time.Hour)})
	testkit.Equal(r, testkit.Brief(m.history(job.ID)), []string{"nightly/é expected", "nightly/é failed", "nightly/é failed", "nightly/é muted"})

	w, _ := m.Stream("billing-7")
	testkit.Equal(r, []any{w.State, w.Incarnation, w.Silence, w.Gauges["queue"]}, []any{engine.Stuck, uint64(1<<64 - 1), 2 * time.Minute, 3.0})
	testkit.Equal(r, w.Stalls, []engine.Stall{{Task: 2, Activity: "rendering", For: time.Hour, Stack: "main.render render.go:12"}})
	testkit.Equal(r, w.Cancels, []engine.Cancellation{{Incarnation: 1<<64 - 1, Seq: 12, Reason: "requeued"}})

	testkit.Equal(r, len(m.history("")), 7)
	p.paged(r, 1, "1 dropped in 0s", "nightly/é")
	Beat(engine.Beat{ID: job.ID, Incarnation: 3}, m)
	testkit.Equal(r, m.Announced("nightly/é restarted")[0].ID, "aecad52772f6a28bdad3caf0")
}

func newerFormat(r *Rig) {
	r.Place.Seed([]storecore.Entry{{
		Key: storecore.Key{Kind: storecore.Streams, Name: "w"}, Value: []byte(`{"v":3,"stream":7}`),
	}}, []byte(`{"v":2,"origin":"A"}`))
	_, _, err := r.Place.Open(r.Engine(engine.Config{}), storecore.Config{})
	testkit.ErrorIs(r, err, storecore.ErrUnreadable, "format 3", "upgrade vitals")
}
