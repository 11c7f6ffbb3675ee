// Package transporttest checks that a transport keeps the promises that engines
// and emitters rely on. Every transport of vitals passes it, and so should yours:
//
//	func TestConformance(t *testing.T) {
//		transporttest.Run(t, func(t *testing.T, eng *engine.Engine) transporttest.Link {
//			m, err := transport.NewMemory(eng, transport.MemoryConfig{})
//			if err != nil {
//				t.Fatal(err)
//			}
//			return transporttest.Link{Sender: m, Cut: m.Cut, Heal: m.Heal, CloseReceiver: m.Close}
//		})
//	}
//
// docs/transports.md lists the rules.
package transporttest

import (
	"log/slog"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
)

// A Link is both halves of a transport, joined to one engine. Sender and
// CloseReceiver are required. Each function is called at most once, from the
// test's goroutine.
type Link struct {
	// Sender is the worker's half. It need not be connected yet.
	Sender transport.Sender

	// Cut breaks the path as a crash of the broker or server would: connections
	// close, what is sent is lost, and new ones fail until Heal. Without both,
	// the rules on outages are skipped.
	Cut, Heal func()

	// CloseSender closes the worker's half, as the worker does before it exits.
	CloseSender func()

	// CloseReceiver closes the monitor's half.
	CloseReceiver func()
}

// Run checks each rule in a subtest of its name, with a new engine and a new link
// from connect, which should hand its servers and connections to t.Cleanup.
//
// A goroutine that outlives its subtest fails it, so do not call Run while other
// tests run in parallel.
func Run(t *testing.T, connect func(t *testing.T, eng *engine.Engine) Link) {
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			before := goleak.IgnoreCurrent()
			t.Cleanup(func() { // the first, so that it runs last
				if t.Failed() {
					t.Errorf("broken rule %s: %s", r.name, r.promise)
				} else if err := goleak.Find(before); err != nil {
					t.Errorf("broken rule NoLeaks: closing both halves ends their goroutines: %v", err)
				}
			})
			r.check(newTrial(t, r, connect))
		})
	}
}

func newTrial(t *testing.T, r rule, connect func(*testing.T, *engine.Engine) Link) *trial {
	tr := &trial{T: t}
	cfg := engine.Config{Timeout: time.Hour, Interval: engine.DefaultInterval} // no deaths on a slow machine
	if r.fakeTime {
		tr.clock = clocktest.New()
		cfg = engine.Config{Clock: tr.clock, CheckInterval: time.Second}
	}
	cfg.MaxStreams = r.room
	tr.eng = newEngine(t, cfg)
	tr.Link = connect(t, tr.eng)
	if tr.Sender == nil || tr.CloseReceiver == nil {
		t.Fatal("the Link needs a Sender and a CloseReceiver")
	}
	tr.CloseSender, tr.CloseReceiver = once(tr.CloseSender), once(tr.CloseReceiver)
	t.Cleanup(tr.CloseReceiver)
	t.Cleanup(tr.CloseSender)
	tr.insist("first")
	return tr
}

func newEngine(t *testing.T, cfg engine.Config) *engine.Engine {
	cfg.Logger = slog.New(slog.DiscardHandler)
	eng, err := engine.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(eng.Close)
	return eng
}

func once(f func()) func() {
	if f == nil {
		return func() {}
	}
	return sync.OnceFunc(f)
}
