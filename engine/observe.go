package engine

import (
	"fmt"
	"strings"
	"time"
)

// Observe takes one beat that came by no transport. See [Source.Observe].
func (e *Engine) Observe(b Beat) error {
	_, err := e.observe(e.direct, &b, e.now())
	return err
}

func (e *Engine) observe(src *Source, b *Beat, now instant) (State, error) {
	if e.closed.Load() {
		return 0, errEngineClosed
	}
	if src.closed.Load() {
		return 0, fmt.Errorf("source %s: %w", src.name, ErrClosed)
	}

	s, pos := e.table.lock(b.ID)
	if pos >= 0 && e.rules.steady(&s.records[pos], b, src, now, s.tally) {
		s.mu.Unlock()
		return Alive, nil
	}
	// What the table already holds is valid, so a steady beat needs few checks.
	if pos < 0 || !s.records[pos].hasDetail(b) || b.Interval < 0 || b.Interval > MaxInterval || b.Stalled < 0 {
		s.mu.Unlock()
		clean, err := b.Normalize()
		if err == nil {
			s, pos, err = e.admit(b.ID, now)
		}
		if err != nil {
			e.refuse(src, err)
			return 0, err
		}
		b = &clean
	}

	r := &s.records[pos]
	now = max(now, r.last) // the clock was read before the lock was won
	was, before := standingOf(r), paceOf(r)
	c, fresh := e.rules.observe(r, b, src, now)
	s.tally.count(&e.rules, before, r, b, fresh)
	if c.cause != 0 || r.source != was.source {
		e.commit(s, pos, was, c, now)
	}

	state, interval := r.state, e.rules.intervalOf(r)
	warn := interval > e.cfg.Interval && r.declared != 0 && !r.flags.has(flagWarned)
	if warn {
		r.flags |= flagWarned
	}
	s.mu.Unlock()

	if warn {
		e.warnInterval(b.ID, interval)
	}
	return state, nil
}

// admit is table.lock for an id that must have a record. A new one has state
// zero, and the caller must give it a state and commit it before unlocking.
func (e *Engine) admit(id string, now instant) (*shard, int, error) {
	for {
		s, pos := e.table.lock(id)
		if pos >= 0 {
			return s, pos, nil
		}
		if e.table.size.Add(1) <= int64(e.cfg.MaxStreams) {
			return s, s.add(record{id: strings.Clone(id), source: e.none, last: now, moved: now, flags: flagUnheard}), nil
		}
		e.table.size.Add(-1)
		s.mu.Unlock()
		if !e.evict(now) {
			return nil, 0, fmt.Errorf("%w: no room for %q among %d streams", ErrFull, id, e.cfg.MaxStreams)
		}
	}
}

// A standing is the part of a record that the engine's counts depend on.
type standing struct {
	state       State
	source      *Source
	incarnation uint64
}

func standingOf(r *record) standing { return standing{r.state, r.source, r.incarnation} }

// commit brings the counts, alarms and ledger into line with a record that has
// changed. It runs under the shard's lock, so that the table and the ledger agree
// on the order of a stream's changes.
func (e *Engine) commit(s *shard, pos int, was standing, c change, now instant) {
	r := &s.records[pos]
	s.tally.states[was.state]--
	s.tally.states[r.state]++
	if was.state.live() {
		was.source.live.Add(-1)
	}
	if r.state.live() {
		r.source.live.Add(1)
	}

	if c.cause != 0 {
		en := &entry{at: now, change: c}
		moved := r.state != was.state && c.cause != CauseRestored
		if moved {
			en.from, en.to = was.state, r.state
			r.since, r.cause = now, c.cause
			r.flags &^= flagRestored
			r.flags.set(flagMass, c.cause == CauseTimeout && now < r.source.massUntil)
		}
		en.record = *r
		e.ledger.append(en)
		r.rev = en.record.rev
		if rv := r.details().rivalry; rv != nil && r.incarnation != was.incarnation {
			rv.replaced, rv.rev = c.replaced, en.rev
		}
	}

	times := alarms{alarmDeath: never, alarmQuiet: never, alarmExpiry: e.rules.expiry(r)}
	if r.state.live() {
		times[alarmDeath] = r.last + e.rules.timeoutOf(r)
		times[alarmQuiet] = r.last + e.rules.quietAfter(r)
	}
	s.arm(pos, times)
}

func (e *Engine) warnInterval(id string, interval time.Duration) {
	const burst = 10
	if skipped, ok := e.intervalLog.allow(e.now(), burst); ok {
		e.cfg.Logger.Warn("vitals: a stream beats less often than the engine's interval, so its windows are longer",
			"id", id, "declared", interval, "interval", e.cfg.Interval, "not_logged", skipped)
	}
}
