package engine

import "time"

// An ExpectOption tells [Engine.Expect] more about a stream.
type ExpectOption func(*expectation)

type expectation struct {
	interval time.Duration
	labels   map[string]string
	stayLeft bool
}

// WithInterval says how often the stream will beat, as [Beat.Interval] does.
// A nightly job needs it, or it is dead one Timeout from now.
func WithInterval(d time.Duration) ExpectOption { return func(x *expectation) { x.interval = d } }

// WithLabels gives the stream labels until a beat brings its own.
func WithLabels(labels map[string]string) ExpectOption {
	return func(x *expectation) { x.labels = labels }
}

// StayLeft keeps a stream that has left from becoming Pending again. It is for a
// call that is repeated at each start, or passed on late, when the run may be over.
func StayLeft() ExpectOption { return func(x *expectation) { x.stayLeft = true } }

// Expect names a stream that must exist. If it is unknown, or has left, it is
// Pending, and dies unless it beats within its timeout. An expected stream stays
// in the table until Forget.
func (e *Engine) Expect(id string, opts ...ExpectOption) error {
	var x expectation
	for _, opt := range opts {
		opt(&x)
	}
	if err := hasUnit("the interval", x.interval); err != nil {
		return err
	}
	now := e.now()
	s, pos, err := e.admit(&Beat{ID: id, Interval: x.interval, Labels: x.labels}, now)
	if err != nil {
		return err
	}
	defer s.mu.Unlock()

	r := &s.records[pos]
	was, news := standingOf(r), !r.flags.has(flagExpected)
	if r.state == 0 || r.state == Left && !x.stayLeft {
		labels := r.details().labels
		*r = record{id: r.id, state: Pending, source: e.none, last: now, moved: now, declared: r.declared, flags: flagUnheard}
		if news = true; labels != nil {
			r.edit().labels = labels
		}
	}
	r.flags |= flagExpected
	// A sender that is beating knows better how slow it is.
	if beating := r.state == Alive || r.state == Stuck; x.interval > r.declared || x.interval != 0 && x.interval != r.declared && !beating {
		r.declared, news = x.interval, true
	}
	if len(x.labels) > 0 && !samePairs(r.details().labels, x.labels) {
		r.edit().labels, news = toPairs(x.labels), true
	}
	if news {
		e.commit(s, pos, was, change{cause: CauseExpected}, now)
	}
	return nil
}
