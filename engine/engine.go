package engine

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

var errEngineClosed = fmt.Errorf("engine: %w", ErrClosed)

// An Engine judges streams by their beats. Make one with [New].
type Engine struct {
	table  table // first, so that its shards line up with cache lines
	cfg    Config
	rules  rules
	sight  sight
	ledger ledger
	closed atomic.Bool

	epoch time.Time    // instant zero
	skew  atomic.Int64 // how far the wall clock has since been moved

	direct *Source // of beats given to Observe
	none   *Source // of streams not yet heard

	timer    timer
	sweeping sync.Mutex   // held during a sweep; taken before any shard's lock
	wanted   atomic.Int64 // sweeps that the timer has asked for and not yet had

	refusals    [len(refusalReasons)]refusals
	probeLog    throttle
	intervalLog throttle
}

// New starts an engine. It checks its streams on its clock until Close.
func New(cfg Config) (*Engine, error) {
	cfg, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	e := &Engine{cfg: cfg, epoch: cfg.Clock.Now()}
	e.table.init()
	e.ledger.init(cfg.LedgerSize)
	e.timer.init(cfg.Clock)
	e.sight = sight{
		interval: cfg.Interval,
		period:   min(cfg.CheckInterval, cfg.Interval/4),
		now:      e.now,
		timed:    e.timer.punctual,
		announce: e.announce,
		timer:    lookout{name: engineName},
	}
	e.rules = rules{
		interval:   cfg.Interval,
		timeout:    cfg.Timeout,
		keepDead:   cfg.KeepDead,
		keepLeft:   cfg.KeepLeft,
		stuckBeats: uint32(cfg.StuckBeats),
		hearing:    e.sight.hearing,
	}
	e.direct, e.none = &Source{engine: e}, &Source{engine: e}
	e.none.closed.Store(true)
	if e.sight.period < cfg.CheckInterval {
		// Checks are so far apart that a pause could hide between them.
		e.timer.start(e.sight.period, e.sight.tick)
	}
	e.timer.start(cfg.CheckInterval, e.tick)
	return e, nil
}

// Config returns the settings in force, with their defaults filled in.
func (e *Engine) Config() Config { return e.cfg }

// Close stops the checks, closes the sources and ends each subscription after
// its last event. Beats are then refused; the table can still be read. Close
// returns once the engine's goroutines have ended, and may be called again.
func (e *Engine) Close() {
	e.closed.Store(true)
	e.timer.stop()
	for _, src := range e.sight.probed() {
		src.stopProbing()
	}
	e.timer.running.Wait()
	e.sweeping.Lock()
	defer e.sweeping.Unlock()
	e.ledger.close()
}

func (e *Engine) now() instant { return e.cfg.Clock.Since(e.epoch) }

// wall converts an instant for display.
func (e *Engine) wall(t instant) time.Time {
	return e.epoch.Add(t + time.Duration(e.skew.Load())).UTC()
}

// followWallClock keeps displayed times right after the system clock is set or
// the machine is suspended. Small differences are ignored so that they hold still.
func (e *Engine) followWallClock() {
	now := e.cfg.Clock.Now()
	skew := now.Round(0).Sub(e.epoch.Round(0)) - now.Sub(e.epoch)
	if (skew - time.Duration(e.skew.Load())).Abs() > 100*time.Millisecond {
		e.skew.Store(int64(skew))
	}
}
