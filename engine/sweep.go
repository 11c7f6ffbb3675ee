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
		e.sight.tick()
	}
	for _, src := range e.sight.probed() {
		src.probing.Lock()
		src.runProbe()
		src.probing.Unlock()
	}
	e.sweep()
}

// tick is the timer's callback. No source's probe holds up the others.
func (e *Engine) tick() {
	e.followWallClock()
	e.sight.tick()
	for _, src := range e.sight.probed() {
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
	now, rescan := e.sight.freeze()
	horizon := now
	if rescan {
		horizon = never
	}

	var dying []due
	var bereaved map[*Source]*census
	e.table.ring(alarmDeath, horizon, func(r *record) instant {
		h := r.source.ear().frozen
		deadline := e.rules.deadline(r, h)
		if h.confirmed > deadline {
			dying = append(dying, due{r.id, r.last})
			if src := r.source; now >= src.massUntil && src.live.Load() >= minMass && bereaved[src] == nil {
				if bereaved == nil {
					bereaved = map[*Source]*census{}
				}
				bereaved[src] = &census{timeout: never}
			}
		}
		return deadline
	})
	if bereaved != nil {
		e.takeCensus(bereaved, now)
	}

	for _, d := range inOrder(dying) {
		// The lock was let go since it was picked, so it may have beaten.
		s, pos := e.table.lock(d.id)
		if pos >= 0 {
			if r := &s.records[pos]; e.rules.overdue(r, r.source.ear().frozen) {
				was := standingOf(r)
				e.commit(s, pos, was, e.rules.expire(r), now)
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
func (e *Engine) takeCensus(sources map[*Source]*census, now instant) {
	e.table.ring(alarmQuiet, now, func(r *record) instant {
		if !r.state.live() {
			return never
		}
		after := e.rules.quietAfter(r)
		if now-r.last > after {
			if c := sources[r.source]; c != nil && r.source.ear().frozen.silence(r.last, now) > after {
				c.quiet++
				c.timeout = min(c.timeout, e.rules.timeoutOf(r))
			}
		}
		return r.last + after
	})
	for src, c := range sources {
		if live := src.live.Load(); c.quiet >= minMass && 2*c.quiet > live {
			src.massUntil = now + c.timeout
			e.announce(notice{
				cause:  CauseMassSilence,
				source: cmp.Or(src.name, engineName),
				reason: fmt.Sprintf("%d of %d streams are silent", c.quiet, live),
			}, now)
		}
	}
}
