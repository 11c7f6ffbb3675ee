package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Sweep probes each source and reports every death that is due, now. The engine
// does this by itself each CheckInterval; call it after moving a bare clock.Mock.
func (e *Engine) Sweep() {
	if !e.timer.punctual {
		e.coverage.Tick()
	}
	for _, src := range e.probed.list() {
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
	for _, src := range e.probed.list() {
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
	horizon := m.now
	if m.view.Recoveries != e.swept.view.Recoveries || m.start != e.swept.start || m.relayed != e.swept.relayed {
		horizon = never // deadlines that were suspended or far off may have come near
	}
	e.swept = m

	var picked []due
	var dying map[group]bool // with deaths that are not known to be part of a mass silence
	e.table.visitDue(alarmCheck, horizon, func(r *record) instant {
		next := e.rules.nextCheck(r, m)
		if next > m.now {
			// A beat now would end the extra time that an outage has given it, and set no alarm.
			return min(next, r.soonestCheck(m.now, m))
		}
		overdue := e.rules.overdue(r, m)
		if overdue || r.detail != nil {
			picked = append(picked, due{r.id(), r.last})
		}
		if own := groupOf(r); overdue && own.source != nil && !dying[own] && !e.incident.covers(own, m.now) {
			if dying == nil {
				dying = map[group]bool{}
			}
			dying[own] = true
		}
		return next
	})
	if dying != nil {
		e.findMassSilence(slices.Collect(maps.Keys(dying)), m)
	}
	for _, d := range inOrder(picked) {
		e.check(d.id, m)
	}
	for _, d := range e.expired(m.now) {
		e.forgetIfExpired(d, m.now, "")
	}
}

// check judges a stream that a sweep has picked. The lock was let go since, so it may
// have beaten.
func (e *Engine) check(id string, m moment) {
	s, pos := e.table.lock(id)
	defer s.mu.Unlock()
	if pos < 0 {
		return
	}
	r := &s.records[pos]
	was := *r
	news := e.rules.check(r, m)
	if len(news) > 0 && news[0].cause == CauseTimeout {
		news[0].mass = e.incident.covers(groupOf(&was), m.now)
	}
	e.commit(s, pos, &was, m, news...)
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
