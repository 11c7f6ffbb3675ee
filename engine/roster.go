package engine

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// An ExpectOption tells [Engine.Expect] more about a stream.
type ExpectOption func(*Beat)

// WithInterval says how often the stream will beat, as [Beat.Interval] does.
// A nightly job needs it, or it is dead one Timeout from now.
func WithInterval(d time.Duration) ExpectOption { return func(b *Beat) { b.Interval = d } }

// WithLabels gives the stream labels until a beat brings its own.
func WithLabels(labels map[string]string) ExpectOption { return func(b *Beat) { b.Labels = labels } }

// StayLeft keeps a stream that has left from becoming Pending again. It is for a
// call that is repeated at each start, or passed on late, when the run may be over.
func StayLeft() ExpectOption { return func(b *Beat) { b.Goodbye = true } }

// Expect names a stream that must exist. If it is unknown, or has left, it is
// Pending, and dies unless it beats within its timeout. An expected stream stays
// in the table until Forget.
func (e *Engine) Expect(id string, opts ...ExpectOption) error {
	b := Beat{ID: id}
	for _, opt := range opts {
		opt(&b)
	}
	if err := hasUnit("the interval", b.Interval); err != nil {
		return err
	}
	now := e.now()
	s, pos, err := e.enrol(&b, now)
	if err != nil {
		return err
	}
	defer s.mu.Unlock()

	r := &s.records[pos]
	was, news := standingOf(r), !r.flags.has(flagExpected)
	if r.state == 0 || r.state == Left && !b.Goodbye {
		labels := r.details().labels
		*r = record{id: r.id, state: Pending, source: e.none, last: now, moved: now, declared: r.declared, flags: flagUnheard}
		if news = true; labels != nil {
			r.edit().labels = labels
		}
	}
	r.flags |= flagExpected
	// A sender that is beating knows better how slow it is.
	if beating := r.state == Alive || r.state == Stuck; b.Interval > r.declared || b.Interval != 0 && b.Interval != r.declared && !beating {
		r.declared, news = b.Interval, true
	}
	if len(b.Labels) > 0 && !samePairs(r.details().labels, b.Labels) {
		r.edit().labels, news = toPairs(b.Labels), true
	}
	if news {
		e.commit(s, pos, was, change{cause: CauseExpected}, now)
	}
	return nil
}

// enrol normalizes b, which the host has made, and admits its id.
func (e *Engine) enrol(b *Beat, now instant) (*shard, int, error) {
	if e.closed.Load() {
		return nil, 0, errEngineClosed
	}
	clean, err := b.Normalize()
	if err != nil {
		return nil, 0, err
	}
	*b = clean
	return e.admit(b.ID, now)
}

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
func (e *Engine) Restore(streams []Stream) error {
	if e.closed.Load() {
		return errEngineClosed
	}
	// Revisions rise more slowly than the clock's microseconds, so those are
	// above every one issued before. The margin is for a clock that was set back.
	const margin = 1 << 20
	floor := uint64(max(margin, e.cfg.Clock.Now().UnixMicro()))
	for _, st := range streams {
		floor = max(floor, min(st.Rev, math.MaxInt64)+margin)
	}
	e.ledger.skipTo(floor)
	e.sight.interrupt("the table was restored")

	var errs []error
	for _, st := range streams {
		if err := e.restore(st); err != nil {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (e *Engine) restore(st Stream) error {
	if st.State < Pending || st.State > Left || st.Interval < 0 || st.Interval > MaxInterval {
		return fmt.Errorf("%w: stream %.64q has state %q and interval %v", ErrMalformed, st.ID, st.State, st.Interval)
	}
	b := Beat{
		ID: st.ID, Interval: st.Declared, Stalled: st.Stalled,
		Activity: st.Activity, Error: st.Error, Labels: st.Labels, Gauges: st.Gauges,
	}
	now := e.now()
	s, pos, err := e.enrol(&b, now)
	if err != nil {
		return err
	}
	defer s.mu.Unlock()

	r := &s.records[pos]
	was, silentSince := standingOf(r), now-min(max(st.Silence, 0), 3*MaxInterval)
	if r.state != 0 {
		// Add only what beats cannot be relied on to say again.
		before := *r
		r.flags.set(flagExpected, st.Expected || r.flags.has(flagExpected))
		if r.declared == 0 {
			r.declared = st.Declared
		}
		if r.details().labels == nil && len(b.Labels) > 0 {
			r.edit().labels = toPairs(b.Labels)
		}
		var c change
		if *r != before {
			c.cause = CauseUpdated
		}
		if r.flags.has(flagUnheard) {
			r.last = min(r.last, silentSince)
		}
		e.commit(s, pos, was, c, now)
		return nil
	}

	instantOf := func(t time.Time) instant {
		const longAgo = 100 * 365 * 24 * time.Hour
		if t.IsZero() {
			return now
		}
		return now - min(max(e.wall(now).Sub(t), 0), longAgo)
	}
	r.state, r.cause, r.rev, r.since = st.State, st.Cause, st.Rev, instantOf(st.Since)
	r.last = silentSince
	r.incarnation, r.seq, r.progress = st.Incarnation, st.Seq, st.Progress
	r.stuckCount = uint32(min(max(st.StuckCount, 0), math.MaxInt32))
	r.declared, r.stalled, r.activity = b.Interval, b.Stalled, keepText("", b.Activity)
	r.flags |= flagRestored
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
	r.setDetail(&b)
	r.edit().past = &past{st.LastBeat, st.LastProgress, st.Interval}
	e.commit(s, pos, was, change{cause: CauseRestored}, now)
	return nil
}
