package clocktest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
)

// mockTimers supplies the timers of the clock.Clock interface, which only a
// clock.Mock can make. Every move of a Mock sleeps for a millisecond, so there is
// none until a timer is asked for, and it moves only when one may be due.
type mockTimers struct {
	moving sync.Mutex // held while the Mock moves, which a goroutine that it wakes need not wait for
	mock   atomic.Pointer[clock.Mock]
}

// syncMock brings the Mock, if there is one, to the present.
func (c *Clock) syncMock() {
	if m := c.mock.mock.Load(); m != nil && m.Now().Before(c.Now()) {
		c.fireMock()
	}
}

func (c *Clock) fireMock() {
	c.mock.moving.Lock()
	defer c.mock.moving.Unlock()
	c.mock.mock.Load().Set(c.Now())
}

// mockFor returns the Mock, for a timer that is due after d.
func (c *Clock) mockFor(d time.Duration) *clock.Mock {
	c.mock.mock.CompareAndSwap(nil, clock.NewMock())
	c.syncMock()
	c.Schedule(d, c.fireMock)
	return c.mock.mock.Load()
}

// Timer returns a timer that fires once d has passed. Like every timer but
// Schedule's it wakes another goroutine, which Advance gives a millisecond of real
// time and does not wait for. After a Reset it fires by the end of the Advance in
// which it is due.
func (c *Clock) Timer(d time.Duration) *clock.Timer { return c.mockFor(d).Timer(max(d, 0)) }

// After is Timer(d).C.
func (c *Clock) After(d time.Duration) <-chan time.Time { return c.Timer(d).C }

// AfterFunc calls f in its own goroutine once d has passed. Schedule is the
// deterministic way.
func (c *Clock) AfterFunc(d time.Duration, f func()) *clock.Timer {
	return c.mockFor(d).AfterFunc(max(d, 0), f)
}

// Sleep blocks until another goroutine has advanced the clock by d.
func (c *Clock) Sleep(d time.Duration) {
	if d > 0 {
		<-c.After(d)
	}
}

// Ticker returns a ticker with period d. Each tick costs real time; see Timer.
func (c *Clock) Ticker(d time.Duration) *clock.Ticker {
	if d <= 0 {
		panic("clocktest: non-positive period for Ticker")
	}
	t := c.mockFor(d).Ticker(d)

	// A Mock does not say when a ticker has been stopped. So that a stopped one
	// cannot make a long Advance slow, ticks past the first thousand of an
	// Advance are delivered at its end.
	const most = 1000
	var move uint64
	var ticks int
	var tick func()
	tick = func() {
		if m := c.moves.Load(); m != move {
			move, ticks = m, 0
		}
		if ticks++; ticks <= most {
			c.syncMock()
		}
		c.Schedule(d, tick)
	}
	c.Schedule(d, tick)
	return t
}

// Tick is Ticker(d).C.
func (c *Clock) Tick(d time.Duration) <-chan time.Time { return c.Ticker(d).C }

// WithTimeout is WithDeadline(parent, Now().Add(d)).
func (c *Clock) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return c.WithDeadline(parent, c.Now().Add(d))
}

// WithDeadline returns a context that ends, with context.DeadlineExceeded, when
// the clock reaches t. Its Deadline method does not report t, because network code
// would compare that with real time.
func (c *Clock) WithDeadline(parent context.Context, t time.Time) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	expire := func() { cancel(context.DeadlineExceeded) }
	stop := c.Schedule(c.Until(t), expire)
	if c.Until(t) <= 0 {
		expire()
	}
	return deadlineContext{ctx}, func() {
		stop()
		cancel(nil)
	}
}

// deadlineContext stands in for the Mock's, whose Err has a data race.
type deadlineContext struct{ context.Context }

func (c deadlineContext) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
