package engine

import "fmt"

// Forget drops a stream, in any state, and reports whether there was one. If it
// beats again it joins as new.
func (e *Engine) Forget(id string) bool {
	s, pos := e.table.lock(id)
	defer s.mu.Unlock()
	if pos < 0 || e.closed.Load() {
		return false
	}
	e.forget(s, pos, e.now(), change{cause: CauseForgotten})
	return true
}

func (e *Engine) forget(s *shard, pos int, now instant, c change) {
	r := &s.records[pos]
	e.recount(s, r, &record{}, now)
	if conn := r.details().conn; conn != nil {
		conn.end(fmt.Errorf("the stream was forgotten, so its connection is %w", ErrClosed))
	}
	e.publish(c.cause, func(uint64) entry { return entry{at: now, change: c, from: r.state, record: r.clone()} })
	s.remove(pos)
	e.table.size.Add(-1)
}

// expired lists the ended streams that are to be forgotten by the given instant.
func (e *Engine) expired(by instant) (list []due) {
	e.table.visitDue(alarmExpiry, by, func(r *record) instant {
		at := e.rules.expiry(r)
		if at <= by {
			list = append(list, due{r.id(), at})
		}
		return at
	})
	return inOrder(list)
}

// forgetIfExpired forgets a stream that expired picked, unless it has since
// come back.
func (e *Engine) forgetIfExpired(d due, now instant, reason string) bool {
	s, pos := e.table.lock(d.id)
	defer s.mu.Unlock()
	if pos < 0 || e.rules.expiry(&s.records[pos]) != d.at {
		return false
	}
	e.forget(s, pos, now, change{cause: CauseForgotten, evicted: true, reason: reason})
	return true
}

// evict makes room by forgetting the ended stream that was to go next. If many
// tie it takes a sixteenth of them, so that not every new id pays for a pass over
// them all.
func (e *Engine) evict(now instant) bool {
	for {
		next := e.table.soonest(alarmExpiry)
		if next == never {
			return false
		}
		list, evicted := e.expired(next), false
		for _, d := range list[:(len(list)+15)/16] {
			evicted = e.forgetIfExpired(d, now, "the table is full") || evicted
		}
		if evicted {
			return true
		}
	}
}
