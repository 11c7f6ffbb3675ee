package sse

import (
	"io"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/internal/tick"
)

// lastLook is how long, in real time, an overdue link gets to hand over what has
// already arrived. Bytes can be waiting because the caller was slow, the process
// was frozen or a test's clock has run ahead of the network; none of that is silence.
const lastLook = 250 * time.Millisecond

// A watchdog gives up on a connection that has been silent for too long. It is
// waiting from the start, so that it also covers the dial and the headers.
type watchdog struct {
	clock clock.Clock
	body  io.Reader

	mu        sync.Mutex
	limit     time.Duration
	heard     time.Time
	waiting   bool
	stopTimer func() bool
	giveUp    *time.Timer // runs only while waiting and overdue
}

func newWatchdog(clk clock.Clock, limit time.Duration, giveUp func()) *watchdog {
	d := &watchdog{clock: clk, limit: limit, heard: clk.Now(), giveUp: time.AfterFunc(time.Hour, giveUp)}
	d.change(func() {
		d.waiting = true
		d.arm()
	})
	return d
}

// watch returns body, whose every byte is a sign of life, as its headers were.
func (d *watchdog) watch(body io.Reader) io.Reader {
	d.body = body
	d.change(d.hear)
	return d
}

func (d *watchdog) Read(p []byte) (int, error) {
	d.change(func() { d.waiting = true })
	defer d.change(d.hear)
	return d.body.Read(p)
}

func (d *watchdog) stop() {
	d.change(func() {
		d.waiting = false
		d.stopTimer()
	})
}

func (d *watchdog) setLimit(limit time.Duration) {
	d.change(func() {
		if limit != d.limit {
			d.limit = limit
			d.arm()
		}
	})
}

func (d *watchdog) hear() {
	d.heard, d.waiting = d.clock.Now(), false
	d.arm()
}

func (d *watchdog) arm() {
	if d.stopTimer != nil {
		d.stopTimer()
	}
	d.stopTimer = tick.After(d.clock, d.limit-d.clock.Since(d.heard), func() { d.change(func() {}) })
}

// change runs f under the lock, and then judges the link.
func (d *watchdog) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	if d.waiting && d.clock.Since(d.heard) >= d.limit {
		d.giveUp.Reset(lastLook)
	} else {
		d.giveUp.Stop()
	}
}
