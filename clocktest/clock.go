// Package clocktest is deterministic time for tests of vitals and of the code
// around it. Give one [Clock] to the engine, the emitters and your own code.
// When Advance returns, every check, probe and beat that was due has happened,
// so a test needs no sleep and no polling.
package clocktest

import (
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
)

// start is the time on a new Clock.
var start = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// A Clock is a [clock.Clock] that moves only when told to. It is safe for
// concurrent use.
type Clock struct {
	elapsed atomic.Int64 // since start; written under mu

	mu    sync.Mutex
	queue []*call // latest first; of equals, the newest first

	moves atomic.Uint64 // calls of Advance so far
	mock  mockTimers
}

var _ clock.Clock = (*Clock)(nil)

type call struct {
	at time.Duration
	f  func()
}

// New returns a clock that stands at midnight UTC on 1 January 2000.
func New() *Clock { return new(Clock) }

// Now returns the clock's time. In a scheduled function that is the time for
// which it was scheduled, unless Pause made it late.
func (c *Clock) Now() time.Time { return start.Add(c.now()) }

// Since returns the time that has passed since t.
func (c *Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Until returns the time left until t.
func (c *Clock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

func (c *Clock) now() time.Duration { return time.Duration(c.elapsed.Load()) }

// Schedule has Advance call f, inline, once d has passed. Calls run in order of
// time and then of scheduling. Stop cancels the call and reports whether it was
// still to come. All timers in vitals use this method when their clock has it.
func (c *Clock) Schedule(d time.Duration, f func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := &call{c.after(d), f}
	c.queue = slices.Insert(c.queue, c.search(k.at), k)
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for i := c.search(k.at); i < len(c.queue) && c.queue[i].at == k.at; i++ {
			if c.queue[i] == k {
				c.queue = slices.Delete(c.queue, i, i+1)
				return true
			}
		}
		return false
	}
}

// after returns now plus d, neither in the past nor wrapped around.
func (c *Clock) after(d time.Duration) time.Duration {
	now := c.now()
	return now + min(max(d, 0), math.MaxInt64-now)
}

// search returns the position of the first call that is due by at.
func (c *Clock) search(at time.Duration) int {
	return sort.Search(len(c.queue), func(i int) bool { return c.queue[i].at <= at })
}

// Advance moves time forward by d, and on the way runs everything that falls due,
// including what those calls schedule.
func (c *Clock) Advance(d time.Duration) {
	c.moves.Add(1)
	c.mu.Lock()
	target := c.after(d)

	for n := len(c.queue); n > 0 && c.queue[n-1].at <= target; n = len(c.queue) {
		k := c.queue[n-1]
		c.queue = slices.Delete(c.queue, n-1, n)
		c.elapsed.Store(int64(max(c.now(), k.at)))
		c.mu.Unlock()
		k.f()
		c.mu.Lock()
	}
	c.elapsed.Store(int64(max(c.now(), target)))
	c.mu.Unlock()
	c.syncMock()
}

// Pause imitates a frozen process: time jumps by d, and only then does all that
// fell due run, late.
func (c *Clock) Pause(d time.Duration) {
	c.mu.Lock()
	c.elapsed.Store(int64(c.after(d)))
	c.mu.Unlock()
	c.Advance(0)
}
