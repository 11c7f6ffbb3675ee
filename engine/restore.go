package engine

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Restore brings back streams that an earlier engine's Streams or events gave.
// It announces no verdict again: each stream gets an event with [CauseRestored]
// that changes no state. A stream that this engine already knows keeps what the
// engine has heard.
//
// What happened in between is unknown, so Restore counts as a pause, and a
// stream's silence goes on from its [Stream.Silence]. Revisions continue above
// those of the earlier engine.
//
// Restore skips the streams that it cannot take, and returns their errors.
func (e *Engine) Restore(streams []Stream) error { return e.restoreAll(streams, false) }

// Adopt is Restore for streams that another engine knows better, as after a
// failover. They replace what this engine has heard.
func (e *Engine) Adopt(streams []Stream) error { return e.restoreAll(streams, true) }

func (e *Engine) restoreAll(streams []Stream, overrule bool) error {
	if e.closed.Load() {
		return errEngineClosed
	}
	// Revisions rise more slowly than the clock's microseconds, so those are
	// above every one issued before. The margin is for a clock that was set back.
	const margin = 1 << 20
	floor := uint64(max(margin, e.cfg.Clock.Now().UnixMicro()))
	for i := range streams {
		floor = max(floor, min(streams[i].Rev, math.MaxInt64)+margin)
	}
	e.ledger.SkipTo(floor)
	e.coverage.Interrupt("the table was restored")

	var errs []error
	for i := range streams {
		if err := e.restore(&streams[i], overrule); err != nil {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (e *Engine) restore(st *Stream, overrule bool) error {
	if st.State < Pending || st.State > Left || st.Interval < 0 || st.Interval > MaxInterval {
		return fmt.Errorf("%w: stream %.64q has state %q and interval %v", ErrMalformed, st.ID, st.State, st.Interval)
	}
	b := Beat{
		ID: st.ID, Interval: st.Declared, Stalled: st.Stalled,
		Activity: st.Activity, Error: st.Error, Labels: st.Labels, Gauges: st.Gauges,
	}
	now := e.now()
	s, pos, err := e.admit(&b, now)
	if err != nil {
		return err
	}
	defer s.mu.Unlock()

	r := &s.records[pos]
	was, stored, c := standingOf(r), e.recordOf(st, &b, now), change{cause: CauseRestored}
	if r.state == 0 || overrule {
		stored.id = r.id
		*r = stored
	} else {
		c = r.complete(&stored)
	}
	e.commit(s, pos, was, c, now)
	return nil
}

// recordOf returns the record of a stored stream, whose text b has in checked form.
func (e *Engine) recordOf(st *Stream, b *Beat, now instant) record {
	instantOf := func(t time.Time) instant {
		if t.IsZero() {
			return now
		}
		return now - min(max(e.wall(now).Sub(t), 0), century)
	}
	r := record{
		state: st.State, cause: st.Cause, rev: st.Rev, since: instantOf(st.Since), source: e.none,
		last: now - min(max(st.Silence, 0), 3*MaxInterval), moved: now,
		incarnation: st.Incarnation, seq: st.Seq, progress: st.Progress,
		stuckCount: uint32(min(max(st.StuckCount, 0), math.MaxInt32)),
		declared:   b.Interval, stalled: b.Stalled, activity: keepText("", b.Activity),
		flags: flagUnheard | flagRestored,
	}
	r.flags.set(flagIdle, st.Idle)
	r.flags.set(flagWaiting, st.Waiting)
	r.flags.set(flagExpected, st.Expected)
	r.flags.set(flagMass, st.Mass)
	if st.State == Stuck {
		// It must not seem to recover just because the engine has forgotten why.
		r.flags |= flagStill
		r.moved = instantOf(st.LastProgress)
		r.stuckCount = max(r.stuckCount, e.rules.stuckBeats)
	}
	r.setDetail(b)
	r.edit().past = &past{st.LastBeat, st.LastProgress, st.Interval}
	return r
}

// complete adds to r what stored knows and beats cannot be relied on to say again.
func (r *record) complete(stored *record) (c change) {
	before := *r
	r.flags |= stored.flags & flagExpected
	if r.declared == 0 {
		r.declared = stored.declared
	}
	if r.details().labels == nil && stored.details().labels != nil {
		r.edit().labels = stored.detail.labels
	}
	if *r != before {
		c.cause = CauseUpdated
	}
	if r.flags.has(flagUnheard) {
		r.last = min(r.last, stored.last)
	}
	return c
}
