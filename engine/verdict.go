package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/vitals/vitals/engine/internal/coverage"
)

// rules is the per-stream state machine, here and in identity.go. It owns no
// clock, lock or storage: the time and the coverage come in as a moment, one record changes, and
// what happened goes out as a value.
type rules struct {
	interval, timeout  time.Duration
	keepDead, keepLeft time.Duration
	stuckBeats         uint32
}

// A change is a decision of the state machine. The zero change is no news.
type change struct {
	cause    Cause
	evicted  bool
	replaced uint64
	reason   string
}

// intervalOf returns the interval in force. A sender can only lengthen it, so
// tuning one side alone raises no false alarm.
func (u *rules) intervalOf(r *record) time.Duration {
	if r.detail != nil && r.detail.past != nil {
		return max(u.interval, cmp.Or(r.declared, r.detail.past.interval))
	}
	return max(u.interval, cmp.Or(r.declared, r.source.interval))
}

func (u *rules) timeoutOf(r *record) time.Duration {
	if interval := u.intervalOf(r); interval > u.interval {
		return max(u.timeout, 3*interval)
	}
	return u.timeout
}

// deadline returns the instant after which silence kills r, given h.
func (u *rules) deadline(r *record, h coverage.History) instant {
	if !r.state.live() {
		return never
	}
	return h.Deadline(r.last, u.timeoutOf(r), u.timeout)
}

func (u *rules) overdue(r *record, m moment) bool {
	h := m.history(r.source)
	return h.Confirmed > u.deadline(r, h)
}

// quietAfter returns the silence after which r counts towards a mass silence.
// It is never under an interval: until then a healthy stream is silent too.
func (u *rules) quietAfter(r *record) time.Duration {
	interval := u.intervalOf(r)
	return max(u.timeoutOf(r)-interval, interval)
}

// expiry returns when r is to be forgotten.
func (u *rules) expiry(r *record) instant {
	switch {
	case r.state.live() || r.flags.has(flagExpected):
		return never
	case r.state == Left:
		return r.since + u.keepLeft
	}
	return r.since + u.keepDead
}

// hear applies a beat of r's own incarnation.
func (u *rules) hear(r *record, b *Beat, src *Source, m moment) change {
	now, from, interval := m.now, r.state, u.intervalOf(r)

	relabelled := !r.hasDetail(b) && r.setDetail(b)
	r.declared = cmp.Or(b.Interval, r.declared)
	r.flags.set(flagDelayed, u.delayed(r, now-r.last))
	r.source, r.last, r.stalled = src, now, b.Stalled
	r.activity = keepText(r.activity, b.Activity)
	if b.Incarnation != 0 {
		r.seq = max(r.seq, b.Seq)
	}
	r.flags &^= flagUnheard
	r.flags.set(flagIdle, b.Idle)
	r.flags.set(flagWaiting, b.Waiting)

	if b.Progress != r.progress || b.Progress == 0 || b.Idle || from == Left {
		r.progress, r.moved, r.stuckCount = b.Progress, now, 0
		r.flags &^= flagStill
	} else if r.stuckCount < math.MaxInt32 {
		r.stuckCount++
	}
	retimed := interval != u.intervalOf(r)
	if u.intervalOf(r) > interval {
		r.flags &^= flagStill
	}
	if !b.Goodbye && u.stoodStill(r, m) {
		r.flags |= flagStill
	}

	cause := CauseRecovered
	switch {
	case b.Goodbye && b.Error != "":
		r.state, cause = Dead, CauseFailed
	case b.Goodbye:
		r.state, cause = Left, CauseGoodbye
	case u.stuck(r):
		r.state, cause = Stuck, CauseStuck
	default:
		r.state = Alive
	}

	switch {
	case r.state == from && cause == CauseFailed && r.cause != CauseFailed:
		r.cause = CauseFailed // already reported dead, but now we know why
		return change{cause: CauseFailed}
	case r.state == from && (relabelled || retimed):
		return change{cause: CauseUpdated}
	case r.state == from:
		return change{}
	case b.Goodbye:
		return change{cause: cause}
	case from == 0 || from == Pending:
		return change{cause: CauseJoined}
	case !from.live():
		return change{cause: CauseRevived}
	}
	return change{cause: cause}
}

// delayed reports whether a beat that comes after the given gap is one of a burst
// that was held up on its way. That matters for a sender faster than the engine's
// interval: three of its beats are a short time, and the delay would pass for the rest.
func (u *rules) delayed(r *record, gap time.Duration) bool {
	if r.flags.has(flagDelayed) {
		return gap < r.declared/2
	}
	return gap > u.interval && r.declared != 0 && r.declared < u.interval
}

func (u *rules) stuckWindow(r *record) time.Duration {
	return time.Duration(u.stuckBeats) * u.intervalOf(r)
}

// repeating reports whether enough beats in a row have shown no progress.
func (u *rules) repeating(r *record) bool {
	return r.stuckCount >= u.stuckBeats && !r.flags.has(flagWaiting)
}

// stoodStill reports whether those beats also span the stuck window, less half a beat
// for jitter. By their count alone, a burst of delayed beats would look like a stall.
func (u *rules) stoodStill(r *record, m moment) bool {
	if !u.repeating(r) || r.flags.has(flagDelayed) || r.stalled >= u.stuckWindow(r) {
		return false
	}
	still := r.last - r.moved - m.history(r.source).Lost(r.moved, r.last)
	return still >= u.stuckWindow(r)-cmp.Or(r.declared, u.intervalOf(r))/2
}

// stuck judges r as of its last beat.
func (u *rules) stuck(r *record) bool {
	return r.stalled >= u.stuckWindow(r) || u.repeating(r) && r.flags.has(flagStill)
}

// expire ends the silence of an overdue record.
func (u *rules) expire(r *record, m moment) change {
	if c, ok := u.handBack(r, m); ok {
		return c
	}
	r.state = Dead
	return change{cause: CauseTimeout}
}
