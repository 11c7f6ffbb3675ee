package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vitals/vitals/internal/refusal"
)

// A Reply is the engine's answer to one beat.
type Reply struct {
	// State is the stream's state after the beat, unless it was refused.
	State State
	// Err is why the beat was refused, or nil.
	Err error
}

// Observe takes one beat that came by no transport. See [Source.Observe].
func (e *Engine) Observe(b Beat) error { return e.direct.Observe(b) }

func (e *Engine) observe(src *Source, b *Beat, m moment) Reply {
	if e.closed.Load() {
		return Reply{Err: errEngineClosed}
	}
	if src.closed.Load() {
		return Reply{Err: fmt.Errorf("source %s: %w", src.name, ErrClosed)}
	}

	s, pos := e.table.lock(b.ID)
	// What the table already holds is valid, so a beat that repeats it needs few checks.
	if pos < 0 || !s.records[pos].hasDetail(b) || b.checkDurations() != nil {
		s.mu.Unlock()
		clean := *b
		b = &clean
		var err error
		if s, pos, err = e.admit(b, m.now); err != nil {
			src.Refuse(err)
			return Reply{Err: err}
		}
	}

	r := &s.records[pos]
	m.now = max(m.now, r.last) // the clock was read before the lock was won
	was, before := standingOf(r), markOf(r)
	c, fresh := e.rules.observe(r, b, src, m)
	s.tally.count(&e.rules, before, r, b, fresh, m)
	if c.cause != 0 || r.source != was.source {
		e.commit(s, pos, was, c, m.now)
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
	return Reply{State: state}
}

// admit normalizes b, and is then table.lock for an id that must have a record. A new
// one has state zero, and the caller must give it a state and commit it before unlocking.
func (e *Engine) admit(b *Beat, now instant) (*shard, int, error) {
	if e.closed.Load() {
		return nil, 0, errEngineClosed
	}
	clean, err := b.Normalize()
	if err != nil {
		return nil, 0, err
	}
	for *b = clean; ; {
		s, pos := e.table.lock(b.ID)
		if pos >= 0 {
			return s, pos, nil
		}
		if e.table.size.Add(1) <= int64(e.cfg.MaxStreams) {
			return s, s.add(record{id: strings.Clone(b.ID), source: e.none, last: now, moved: now, flags: flagUnheard}), nil
		}
		e.table.size.Add(-1)
		s.mu.Unlock()
		if !e.evict(now) {
			return nil, 0, fmt.Errorf("%w: no room for %q among %d streams", ErrFull, b.ID, e.cfg.MaxStreams)
		}
	}
}

// Refuse counts and logs input that the transport could not make a beat of. The
// reason is the one of [ErrBadID], [ErrTooLarge] and [ErrForbidden] that err
// wraps, or else [ErrMalformed].
func (s *Source) Refuse(err error) {
	e := s.engine
	r := &e.refusals[slices.Index(refusal.Names[:], cmp.Or(refusal.Name(err), refusal.Name(ErrMalformed)))]
	r.count.Add(1)
	if skipped, ok := r.log.Allow(e.cfg.Clock.Now()); ok {
		e.cfg.Logger.Warn("vitals: refused a beat", "source", s.name, "error", err, "not_logged", skipped)
	}
}

func (e *Engine) warnInterval(id string, interval time.Duration) {
	if skipped, ok := e.intervalLog.Allow(e.cfg.Clock.Now()); ok {
		e.cfg.Logger.Warn("vitals: a stream beats less often than the engine's interval, so its windows are longer",
			"id", id, "declared", interval, "interval", e.cfg.Interval, "not_logged", skipped)
	}
}
