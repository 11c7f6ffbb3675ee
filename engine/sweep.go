package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Sweep probes each source and reports every death that is due, now. The engine
// does this by itself each CheckInterval; call it after moving a bare clock.Mock.
func (e *Engine) Sweep() {
	if !e.timer.punctual {
		e.coverage.Tick()
	}
	for _, src := range e.probedSources() {
		src.probing.Lock()
		src.runProbe()
		src.probing.Unlock()
	}
	e.sweep()
}

// tick is the timer's callback. No source's probe holds up the others.
func (e *Engine) tick() {
	e.followWallClock()
	e.coverage.Tick()
	for _, src := range e.probedSources() {
		if src.probing.TryLock() {
			e.timer.spawn(func() {
				src.runProbe()
				src.probing.Unlock()
				e.trySweep()
			})
		}
	}
	e.trySweep()
}

// trySweep sweeps or, if a sweep is under way, has that one go round again.
func (e *Engine) trySweep() {
	if e.wanted.Add(1) > 1 {
		return
	}
	for n := int64(1); n > 0; n = e.wanted.Add(-n) {
		e.sweep()
	}
}

// A due is a record that a pass over the table has picked out.
type due struct {
	id string
	at instant
}

func (e *Engine) sweep() {
	e.sweeping.Lock()
	defer e.sweeping.Unlock()
	if e.closed.Load() {
		return
	}
	m := e.moment()
	now, horizon := m.now, m.now
	if m.view.Recoveries != e.recoveries {
		e.recoveries, horizon = m.view.Recoveries, never
	}

	var dying []due
	var censuses map[*Source]*census
	e.table.visitDue(alarmDeath, horizon, func(r *record) instant {
		h := m.history(r.source)
		deadline := e.rules.deadline(r, h)
		if h.Confirmed > deadline {
			dying = append(dying, due{r.id, r.last})
			if src := r.source; now >= src.massUntil && src.live.Load() >= minMass && censuses[src] == nil {
				if censuses == nil {
					censuses = map[*Source]*census{}
				}
				censuses[src] = &census{timeout: never}
			}
		}
		return deadline
	})
	if censuses != nil {
		e.takeCensus(censuses, m)
	}

	for _, d := range inOrder(dying) {
		// The lock was let go since it was picked, so it may have beaten.
		s, pos := e.table.lock(d.id)
		if pos >= 0 {
			if r := &s.records[pos]; e.rules.overdue(r, m) {
				was := standingOf(r)
				e.commit(s, pos, was, e.rules.expire(r, m), now)
			}
		}
		s.mu.Unlock()
	}
	for _, d := range e.expired(now) {
		e.forgetIfExpired(d, now, "")
	}
}

// Lists of up to maxSorted streams are sorted, so that what users see does not
// depend on the table's random layout. Past that, speed matters more.
const maxSorted = 10_000

func inOrder(list []due) []due {
	if len(list) <= maxSorted {
		slices.SortFunc(list, func(a, b due) int { return cmp.Or(cmp.Compare(a.at, b.at), strings.Compare(a.id, b.id)) })
	}
	return list
}

// minMass is the fewest silent streams that make a mass silence.
const minMass = 10

// A census counts the silent streams of a source that has a death due.
type census struct {
	quiet   int64
	timeout time.Duration // the shortest among them
}

// takeCensus announces a mass silence for each source that has one.
func (e *Engine) takeCensus(sources map[*Source]*census, m moment) {
	now := m.now
	e.table.visitDue(alarmQuiet, now, func(r *record) instant {
		if !r.state.live() {
			return never
		}
		after := e.rules.quietAfter(r)
		if now-r.last > after {
			if c := sources[r.source]; c != nil && m.history(r.source).Silence(r.last, now) > after {
				c.quiet++
				c.timeout = min(c.timeout, e.rules.timeoutOf(r))
			}
		}
		return r.last + after
	})
	for src, c := range sources {
		if live := src.live.Load(); c.quiet >= minMass && 2*c.quiet > live {
			src.massUntil = now + c.timeout
			reason := fmt.Sprintf("%d of %d streams are silent", c.quiet, live)
			e.announce(cmp.Or(src.name, engineName), change{cause: CauseMassSilence, reason: reason}, now)
		}
	}
}
