package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vitals/vitals/engine/internal/coverage"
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
	tracked *coverage.Probe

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
	if s.probe == nil {
		return s, nil
	}
	var unique bool // readers of the ledger know sources only by name
	if s.tracked, unique = e.coverage.Add(s.name); !unique {
		return nil, fmt.Errorf("%w: source name %q is taken", ErrConfig, s.name)
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	e.probedMu.Lock()
	defer e.probedMu.Unlock()
	e.probed = append(slices.Clip(e.probed), s)
	return s, nil
}

func (e *Engine) probedSources() []*Source {
	e.probedMu.Lock()
	defer e.probedMu.Unlock()
	return e.probed
}

// Observe takes one beat. A beat that it refuses is counted and logged, and
// changes nothing. The engine keeps none of the beat's maps.
func (s *Source) Observe(b Beat) error { return s.engine.observe(s, &b, s.engine.moment()).Err }

// ObserveBatch takes beats that arrived together, in order. It returns the
// errors of those that it refused, and takes the others all the same.
func (s *Source) ObserveBatch(beats []Beat) error {
	const mostErrors = 10 // one message can hold 100,000 bad beats
	var errs []error
	s.observeEach(beats, func(r Reply) {
		if r.Err != nil && len(errs) < mostErrors {
			errs = append(errs, r.Err)
		}
	})
	return errors.Join(errs...)
}

// Answer is ObserveBatch for transports that answer each beat. It appends one reply
// for each to replies, and returns the result.
func (s *Source) Answer(beats []Beat, replies []Reply) []Reply {
	s.observeEach(beats, func(r Reply) { replies = append(replies, r) })
	return replies
}

func (s *Source) observeEach(beats []Beat, reply func(Reply)) {
	m := s.engine.moment()
	for i := range beats {
		if i%prefetchRun == 0 {
			s.engine.table.prefetch(beats[i:min(i+prefetchRun, len(beats))])
		}
		reply(s.engine.observe(s, &beats[i], m))
	}
}

// Close stops the source and waits for its probe, which must not call Close
// itself. Its streams stay, and their silence goes on counting.
func (s *Source) Close() {
	if first := !s.closed.Swap(true); s.probe != nil {
		s.stopProbing()
		if e := s.engine; first {
			e.coverage.Remove(s.tracked)
			e.probedMu.Lock()
			defer e.probedMu.Unlock()
			e.probed = slices.DeleteFunc(slices.Clone(e.probed), func(o *Source) bool { return o == s })
		}
	}
}

// stopProbing ends the probe in flight, waits for it, and prevents any other.
func (s *Source) stopProbing() {
	s.cancel()
	s.probing.Lock()
	defer s.probing.Unlock()
	s.engine.coverage.Abandon(s.tracked)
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

	e.coverage.Begin(s.tracked)
	err := s.probe(ctx)
	if s.ctx.Err() != nil {
		return
	}
	if err == nil {
		e.coverage.End(s.tracked, "")
		return
	}
	e.coverage.End(s.tracked, cmp.Or(keepText("", err.Error()), "the probe failed"))
	if skipped, ok := e.probeLog.Allow(e.cfg.Clock.Now()); ok {
		e.cfg.Logger.Warn("vitals: a source cannot hear", "source", s.name, "error", err, "not_logged", skipped)
	}
}
