package engine

import (
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/internal/tick"
)

// A timer drives the engine's checks on whichever kind of clock it was given.
type timer struct {
	after    func(time.Duration, func()) (stop func() bool)
	inline   bool // work must be done before the callback returns
	punctual bool // a late callback means that the process was paused

	mu      sync.Mutex
	cancels []func() bool // one for each start
	stopped bool
	running sync.WaitGroup // callbacks, and the goroutines that they start
}

func (t *timer) init(clk clock.Clock) {
	t.inline = tick.Inline(clk)
	t.punctual = t.inline || !tick.Fake(clk)
	t.after = func(d time.Duration, f func()) func() bool {
		if t.punctual {
			return tick.After(clk, d, f)
		}
		// A clock.Mock sleeps a millisecond for each timer that it fires. Rearming
		// a little later than that makes a long Add cost one check, not thousands.
		return tick.After(clk, d, func() { time.AfterFunc(3*time.Millisecond, f) })
	}
}

// start calls f every period. The next call is armed first, so that a long check
// is not taken for a pause; calls can therefore overlap.
func (t *timer) start(period time.Duration, f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slot := len(t.cancels)
	var fire func()
	fire = func() {
		t.mu.Lock()
		if t.stopped {
			t.mu.Unlock()
			return
		}
		t.cancels[slot] = t.after(period, fire)
		t.running.Add(1)
		t.mu.Unlock()
		defer t.running.Done()
		f()
	}
	t.cancels = append(t.cancels, t.after(period, fire))
}

// spawn runs f, which may block, on behalf of a callback.
func (t *timer) spawn(f func()) {
	if t.inline {
		f()
		return
	}
	t.running.Go(f)
}

func (t *timer) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	for _, cancel := range t.cancels {
		cancel()
	}
}
