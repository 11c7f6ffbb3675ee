package coverage

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Config configures a [Tracker].
type Config struct {
	// Name is the name under which the monitor's own pauses are reported.
	Name string
	// Interval is the time between beats. A probe may take that long, and an
	// outage is over after that long without a failure.
	Interval time.Duration
	// Period is the time between calls of Tick.
	Period time.Duration
	// Timed is false on a clock where being late means nothing.
	Timed bool
	Now   func() Instant
	// Announce is told of each change, under the tracker's lock.
	Announce func(Status, Instant)
}

// A Status says whether one source can hear, and if not, why.
type Status struct {
	Source string
	Blind  bool
	Reason string
}

// A Probe is what a tracker knows of one source that is probed.
type Probe struct {
	Status
	history History
	started Instant // of the probe in flight, or Never
	resumed Instant // while blind: since when no probe has failed, or Never
}

// A Tracker turns ticks and probes into histories. It is safe for concurrent use.
type Tracker struct {
	cfg  Config
	view atomic.Pointer[View] // nil after a change

	mu         sync.Mutex
	timer      Probe    // each tick is a good probe of the monitor itself
	paused     Instant  // when the last pause was noticed
	probes     []*Probe // of the open sources
	unclaimed  History
	recoveries int
	tolerance  time.Duration // how late a tick may be
}

// New returns a tracker with no sources.
func New(cfg Config) *Tracker {
	return &Tracker{cfg: cfg, tolerance: cfg.Interval / 2, timer: Probe{Status: Status{Source: cfg.Name}}}
}

// lock takes the lock for a change, notices what has become overdue, and returns
// the time.
func (t *Tracker) lock() Instant {
	t.mu.Lock()
	t.view.Store(nil)
	now := t.cfg.Now()
	if !t.cfg.Timed {
		return now
	}
	if now > t.tickOverdue() {
		late := now - t.timer.history.Confirmed - t.cfg.Period
		t.pause(now, fmt.Sprintf("the monitor was paused for %v", late.Round(time.Millisecond)))
	}
	for _, p := range t.probes {
		if now > t.probeOverdue(p) {
			t.fail(p, now, fmt.Sprintf("no answer to a probe within %v", t.cfg.Interval))
		}
	}
	return now
}

func (t *Tracker) tickOverdue() Instant {
	return t.timer.history.Confirmed + t.cfg.Period + t.tolerance
}

func (t *Tracker) probeOverdue(p *Probe) Instant {
	if p.started == Never {
		return Never
	}
	return max(p.started, t.paused) + t.cfg.Interval
}

// Tick notes that the monitor's timer has fired.
func (t *Tracker) Tick() {
	now := t.lock()
	defer t.mu.Unlock()
	t.confirm(&t.timer, now, now)
}

// Tolerate makes any tick that is more than d late a pause.
func (t *Tracker) Tolerate(d time.Duration) {
	t.lock()
	defer t.mu.Unlock()
	t.tolerance = min(t.tolerance, d)
}

// Interrupt is a pause that takes no time on the monitor's clock. Slept is its real
// length, if that is known.
func (t *Tracker) Interrupt(reason string, slept time.Duration) {
	now := t.lock()
	defer t.mu.Unlock()
	t.confirm(&t.timer, now, now)
	t.pause(now, reason)
	if slept > 0 {
		t.eachHistory(&t.timer, func(h *History) { h.woke, h.slept = now, slept })
	}
}

// pause makes every source blind from the last tick until now.
func (t *Tracker) pause(now Instant, reason string) {
	t.fail(&t.timer, now, reason)
	t.timer.history.Confirmed, t.timer.resumed, t.paused = now, now, now
}

// Add starts to track a source. It reports false if the name is taken.
func (t *Tracker) Add(name string) (*Probe, bool) {
	now := t.lock()
	defer t.mu.Unlock()
	if name == t.cfg.Name || slices.ContainsFunc(t.probes, func(p *Probe) bool { return p.Source == name }) {
		return nil, false
	}
	p := &Probe{Status: Status{Source: name}, history: t.timer.history, started: Never}
	p.history.Confirmed = now
	t.probes = append(t.probes, p)
	return p, true
}

// Remove stops tracking a source, whose probe must have returned.
func (t *Tracker) Remove(p *Probe) {
	now := t.lock()
	defer t.mu.Unlock()
	if p.Blind {
		t.recover(p, now, "the source was closed")
	}
	t.probes = slices.DeleteFunc(t.probes, func(o *Probe) bool { return o == p })
}

// Begin notes that a probe is starting. End or Abandon must follow.
func (t *Tracker) Begin(p *Probe) {
	now := t.lock()
	defer t.mu.Unlock()
	p.started = now
}

// Abandon notes that a probe was cancelled, and so shows nothing.
func (t *Tracker) Abandon(p *Probe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.started = Never
}

// End notes that a probe has succeeded or, if failure is not empty, failed.
func (t *Tracker) End(p *Probe, failure string) {
	now := t.lock()
	defer t.mu.Unlock()
	started := p.started
	p.started = Never
	switch {
	case started < t.paused:
		// The pause has been reported, and says nothing of this source.
	case failure != "":
		t.fail(p, now, failure)
	case !t.cfg.Timed || now-started <= t.cfg.Interval:
		t.confirm(p, started, now)
	}
}

func (t *Tracker) fail(p *Probe, now Instant, reason string) {
	p.resumed, p.Reason = Never, reason
	if !p.Blind {
		p.Blind = true
		t.eachHistory(p, func(h *History) { h.lose(p.history.Confirmed) })
		t.cfg.Announce(p.Status, now)
	}
}

func (t *Tracker) confirm(p *Probe, upTo, now Instant) {
	p.history.Confirmed = upTo
	if p.Blind {
		p.resumed = min(p.resumed, upTo)
		if upTo-p.resumed >= t.cfg.Interval {
			t.recover(p, now, fmt.Sprintf("heard without a break for %v", t.cfg.Interval))
		}
	}
}

func (t *Tracker) recover(p *Probe, now Instant, reason string) {
	p.Blind, p.Reason = false, ""
	t.recoveries++
	t.eachHistory(p, func(h *History) { h.regain(min(p.resumed, now)) })
	t.cfg.Announce(Status{Source: p.Source, Reason: reason}, now)
}

// eachHistory visits the histories in which a failure of p is an outage.
func (t *Tracker) eachHistory(p *Probe, visit func(*History)) {
	visit(&t.unclaimed)
	visit(&p.history)
	if p == &t.timer {
		for _, p := range t.probes {
			visit(&p.history)
		}
	}
}

// Report lists the monitor and its probed sources, and calls then before any of
// them can change.
func (t *Tracker) Report(then func()) []Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []Status{t.timer.Status}
	for _, p := range t.probes {
		list = append(list, p.Status)
	}
	then()
	return list
}
