package tune_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/internal/tick"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/tune"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A trial is a real engine on the fake clock, with workers that beat through the
// real codec. It knows none of the package's arithmetic.
type trial struct {
	t      *testing.T
	clk    *clocktest.Clock
	eng    *engine.Engine
	events *engine.Subscription
	source *engine.Source
}

func newTrial(t *testing.T, cfg engine.Config) *trial {
	t.Helper()
	clk := clocktest.New()
	cfg.Clock = clk
	eng := testkit.Engine(t, cfg)
	source, err := eng.NewSource(engine.SourceConfig{Name: "broker", Probe: func(context.Context) error { return nil }})
	testkit.Must(t, err)
	return &trial{t, clk, eng, eng.Subscribe(), source}
}

type worker struct {
	source   *engine.Source
	progress func()
	crashed  bool
	transport.Signal
}

func (w *worker) OnReconnect(f func()) func() { return w.Listen(f) }

func (w *worker) Send(_ context.Context, beats []engine.Beat) error {
	if w.crashed {
		return nil
	}
	data, err := wire.EncodeJSON(beats[0])
	if err != nil {
		return err
	}
	return wire.Deliver(w.source, beats[0].ID, data)
}

// A kind starts a worker that beats now and at each interval.
type kind func(tr *trial, id string, interval time.Duration) *worker

var kinds = map[string]kind{"emitter": emitter, "one task among busy ones": busyEmitter, "plain sender": plainSender}

func (tr *trial) emit(cfg transport.EmitterConfig) (*worker, *transport.Emitter) {
	w := &worker{source: tr.source}
	cfg.Clock = tr.clk
	em, err := transport.NewEmitter(w, cfg)
	testkit.Must(tr.t, err)
	tr.t.Cleanup(func() { testkit.Must(tr.t, em.Close()) })
	task := em.Begin("work")
	w.progress = func() { task.Progress("") }
	return w, em
}

func emitter(tr *trial, id string, interval time.Duration) *worker {
	w, _ := tr.emit(transport.EmitterConfig{ID: id, Interval: interval})
	return w
}

func busyEmitter(tr *trial, id string, interval time.Duration) *worker {
	w, em := tr.emit(transport.EmitterConfig{ID: id, Interval: interval})
	tick.Every(tr.clk, interval, func() { em.Begin("other work").Done() })
	return w
}

// plainSender sends only an id and a counter.
func plainSender(tr *trial, id string, interval time.Duration) *worker {
	b := engine.Beat{ID: id, Progress: 1}
	w := &worker{source: tr.source, progress: func() { b.Progress++ }}
	beat := func() { testkit.Must(tr.t, w.Send(context.Background(), []engine.Beat{b})) }
	beat()
	tick.Every(tr.clk, interval, beat)
	return w
}

// observe hangs or crashes workers at many phases of the beat and the check, the
// extremes included, and returns when the first and the last verdict came, to the
// microsecond. Any other verdict within patience fails the test.
func observe(t *testing.T, cfg engine.Config, start kind, interval time.Duration, want engine.State, patience time.Duration) tune.Window {
	t.Helper()
	tr := newTrial(t, cfg)
	check := tr.eng.Config().CheckInterval
	onCheck := 2*check - tr.eng.Config().Timeout%check // so that a timeout ends just at a check

	troubled := map[string]time.Time{}
	for _, offset := range []time.Duration{onCheck - 1, onCheck, onCheck + check/3} {
		for _, phase := range []time.Duration{0, 1, interval / 3, interval - 1} {
			tr.clk.Schedule(offset, func() {
				id := fmt.Sprint("w", int64(offset), "-", int64(phase))
				w := start(tr, id, interval)
				stopWork := tick.Every(tr.clk, interval/2, w.progress)
				tr.clk.Schedule(2*interval+phase, func() {
					w.progress()
					stopWork()
					w.crashed, troubled[id] = want == engine.Dead, tr.clk.Now()
				})
			})
		}
	}
	tr.clk.Advance(3*check + 3*interval + patience)

	seen := tune.Window{Earliest: math.MaxInt64}
	for _, ev := range tr.events.Drain() {
		if ev.Cause == engine.CauseJoined || ev.Cause == engine.CauseMassSilence || ev.Cause == engine.CauseForgotten {
			continue
		}
		at, ok := troubled[ev.Stream.ID]
		if !ok || ev.To != want {
			t.Fatalf("unexpected event: %v", ev)
		}
		delete(troubled, ev.Stream.ID)
		after := ev.Time.Sub(at).Round(time.Microsecond)
		seen = tune.Window{Earliest: min(seen.Earliest, after), Latest: max(seen.Latest, after)}
	}
	if len(troubled) > 0 {
		t.Fatalf("%d workers were not %v within %v", len(troubled), want, patience)
	}
	return seen
}

// verify requires that the engine's verdicts span exactly the given windows.
func verify(t *testing.T, cfg engine.Config, start kind, interval time.Duration, stuck, dead tune.Window) {
	t.Helper()
	testkit.Equal(t, observe(t, cfg, start, interval, engine.Stuck, stuck.Latest+interval), stuck)
	testkit.Equal(t, observe(t, cfg, start, interval, engine.Dead, dead.Latest+interval), dead)
}
