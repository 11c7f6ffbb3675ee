package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// SourceConfig describes a [Source].
type SourceConfig struct {
	// Name identifies the source in streams, events and logs. Sources with a
	// probe need distinct names.
	Name string

	// Interval stands in for senders that declare none.
	Interval time.Duration

	// Probe is for a path that many workers share, such as a broker, whose
	// failure must not be taken for theirs. It is called once every
	// CheckInterval, never concurrently. It returns nil once it has confirmed
	// that every beat that reached the path before the call has been
	// delivered, and that none was lost since the last call. It must return
	// when ctx ends. Silence counts only between confirmations.
	//
	// A source without a probe is never blind.
	Probe func(ctx context.Context) error
}

// A Source is one way for beats to reach an engine: the monitor's half of a
// transport. A stream belongs to the source of its last beat.
type Source struct {
	engine   *Engine
	name     string
	interval time.Duration
	closed   atomic.Bool

	probe   func(context.Context) error
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	probing sync.Mutex // held during a probe
	lookout lookout    // guarded by sight.mu

	live      atomic.Int64 // its streams that silence can kill
	massUntil instant      // guarded by Engine.sweeping
}

// NewSource opens a source. Close it when its transport stops.
func (e *Engine) NewSource(cfg SourceConfig) (*Source, error) {
	if fault := nameFault(cfg.Name, MaxText); fault != "" {
		return nil, fmt.Errorf("%w: source name %.64q %s", ErrConfig, cfg.Name, fault)
	}
	if err := cmp.Or(inRange("source Interval", cfg.Interval, MaxInterval), hasUnit("source Interval", cfg.Interval)); err != nil {
		return nil, err
	}
	if e.closed.Load() {
		return nil, errEngineClosed
	}
	s := &Source{engine: e, name: cfg.Name, interval: cfg.Interval, probe: cfg.Probe}
	if s.probe != nil {
		s.ctx, s.cancel = context.WithCancel(context.Background())
		if err := e.sight.add(s); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Observe takes one beat. A beat that it refuses is counted and logged, and
// changes nothing. The engine keeps none of the beat's maps.
func (s *Source) Observe(b Beat) error {
	_, err := s.engine.observe(s, &b, s.engine.now())
	return err
}

// ObserveBatch takes beats that arrived together, in order. It returns the
// errors of those that it refused, and takes the others all the same.
func (s *Source) ObserveBatch(beats []Beat) error {
	const mostErrors = 10 // one message can hold 100,000 bad beats
	var errs []error
	s.ObserveEach(beats, func(_ int, _ State, err error) {
		if err != nil && len(errs) < mostErrors {
			errs = append(errs, err)
		}
	})
	return errors.Join(errs...)
}

// ObserveEach is ObserveBatch for transports that answer each beat. It calls
// verdict for each in turn, with the state of its stream or why it was refused.
func (s *Source) ObserveEach(beats []Beat, verdict func(i int, state State, err error)) {
	now := s.engine.now()
	for i := range beats {
		if i%prefetchRun == 0 {
			s.engine.table.prefetch(beats[i:min(i+prefetchRun, len(beats))])
		}
		state, err := s.engine.observe(s, &beats[i], now)
		verdict(i, state, err)
	}
}

// Refuse counts and logs input that the transport could not make a beat of. The
// reason is the one of [ErrBadID], [ErrTooLarge] and [ErrForbidden] that err
// wraps, or else [ErrMalformed].
func (s *Source) Refuse(err error) { s.engine.refuse(s, err) }

// Close stops the source and waits for its probe, which must not call Close
// itself. Its streams stay, and their silence goes on counting.
func (s *Source) Close() {
	if first := !s.closed.Swap(true); s.probe != nil {
		s.stopProbing()
		if first {
			s.engine.sight.remove(s)
		}
	}
}

// stopProbing ends the probe in flight, waits for it, and prevents any other.
func (s *Source) stopProbing() {
	s.cancel()
	s.probing.Lock()
	defer s.probing.Unlock()
	s.engine.sight.abandonProbe(&s.lookout)
}

// ear returns the hearing that the source's streams are judged by.
func (s *Source) ear() *ear {
	switch {
	case s.closed.Load():
		return &s.engine.sight.orphans
	case s.probe == nil:
		return &s.engine.sight.direct
	}
	return s.lookout.own
}

// runProbe probes once. The caller holds s.probing.
func (s *Source) runProbe() {
	if s.ctx.Err() != nil {
		return
	}
	e := s.engine
	// The limit is in real time, so that it also ends a probe that runs inline
	// on a fake clock.
	ctx, cancel := context.WithTimeout(s.ctx, e.cfg.Interval)
	defer cancel()

	e.sight.beginProbe(&s.lookout)
	err := s.probe(ctx)
	if s.ctx.Err() != nil {
		return
	}
	e.sight.endProbe(&s.lookout, err)
	if err != nil {
		e.probeLog.warn(e, "vitals: a source cannot hear", s, err)
	}
}
