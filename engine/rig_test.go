package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const sec = time.Second

// A rig is an engine on a fake clock, with a transcript of its events.
type rig struct {
	*engine.Engine
	t     *testing.T
	clk   *clocktest.Clock
	start time.Time
	sub   *engine.Subscription
}

func newRig(t *testing.T, cfg engine.Config) *rig {
	t.Helper()
	clk := clocktest.New()
	cfg.Clock = clk
	eng := testkit.Engine(t, cfg)
	return &rig{eng, t, clk, clk.Now(), eng.Subscribe()}
}

// coarse is the default settings with a tenth of the checks, for long tests.
var coarse = engine.Config{CheckInterval: sec}

func (r *rig) beat(beats ...engine.Beat) {
	r.t.Helper()
	for _, b := range beats {
		testkit.Must(r.t, r.Observe(b))
	}
}

// every calls f now and then each step, n times in all, and advances after each.
func (r *rig) every(step time.Duration, n int, f func(i uint64)) {
	for i := range n {
		f(uint64(i + 1))
		r.clk.Advance(step)
	}
}

// want checks the events since the last call, written as "15s a stuck alive>stuck".
func (r *rig) want(lines ...string) []engine.Event {
	r.t.Helper()
	events := r.sub.Drain()
	got := make([]string, len(events))
	for i, ev := range events {
		got[i] = fmt.Sprintf("%v %s%s %v", ev.Time.Sub(r.start), ev.Stream.ID, ev.Source, ev.Cause)
		if ev.From != 0 || ev.To != 0 {
			got[i] += fmt.Sprintf(" %v>%v", ev.From, ev.To)
		}
		if ev.Replaced != 0 {
			got[i] += fmt.Sprintf(" %d>%d", ev.Replaced, ev.Stream.Incarnation)
		}
	}
	testkit.Equal(r.t, strings.Join(got, "\n"), strings.Join(lines, "\n"))
	return events
}

func (r *rig) stream(id string) engine.Stream {
	r.t.Helper()
	s, ok := r.Stream(id)
	if !ok {
		r.t.Fatalf("no stream %q", id)
	}
	return s
}

// A probed is a source whose probe fails while it is down.
type probed struct {
	*engine.Source
	t    *testing.T
	down bool
}

func (r *rig) probed(name string) *probed { return r.source(engine.SourceConfig{Name: name}) }

func (r *rig) source(cfg engine.SourceConfig) *probed {
	r.t.Helper()
	p := &probed{t: r.t}
	cfg.Probe = func(context.Context) error {
		if p.down {
			return errors.New("down")
		}
		return nil
	}
	var err error
	p.Source, err = r.NewSource(cfg)
	testkit.Must(r.t, err)
	return p
}

func (p *probed) beat(beats ...engine.Beat) {
	p.t.Helper()
	testkit.Must(p.t, p.ObserveBatch(beats))
}

// fleet returns a bare beat for each of the workers from first up to end.
func fleet(first, end int) []engine.Beat {
	beats := make([]engine.Beat, 0, end-first)
	for i := first; i < end; i++ {
		beats = append(beats, engine.Beat{ID: fmt.Sprintf("w%04d", i)})
	}
	return beats
}

func countCauses(events []engine.Event) map[string]int {
	n := map[string]int{}
	for _, ev := range events {
		n[ev.Cause.String()]++
	}
	return n
}
