package engine

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vitals/vitals/engine/internal/coverage"
	"github.com/vitals/vitals/engine/internal/ledger"
	"github.com/vitals/vitals/internal/refusal"
	"github.com/vitals/vitals/internal/throttle"
)

var errEngineClosed = fmt.Errorf("engine: %w", ErrClosed)

// An Engine judges streams by their beats. Make one with [New].
type Engine struct {
	table    table // first, so that its shards line up with cache lines
	cfg      Config
	rules    rules
	coverage *coverage.Tracker
	closed   atomic.Bool

	ledger     *ledger.Ledger[entry]
	life       uint64                  // random, to tell its revisions from another engine's
	sourceNews atomic.Pointer[[]entry] // replaced only while appending to the ledger

	epoch time.Time    // instant zero
	skew  atomic.Int64 // how far the wall clock has since been moved

	direct *Source // of beats given to Observe
	none   *Source // of streams not yet heard

	probedMu sync.Mutex
	probed   []*Source // the open sources with a probe; replaced, never modified

	timer      timer
	wanted     atomic.Int64 // sweeps that the timer has asked for and not yet had
	sweeping   sync.Mutex   // held during a sweep; taken before any shard's lock
	recoveries int          // of the coverage, as of the last sweep

	changes  [len(causeNames)]atomic.Uint64
	refusals [len(refusal.Names)]struct {
		count atomic.Uint64
		log   throttle.Throttle
	}
	probeLog, intervalLog throttle.Throttle
}

// New starts an engine. It checks its streams on its clock until Close.
func New(cfg Config) (*Engine, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	e := &Engine{cfg: cfg, epoch: cfg.Clock.Now(), ledger: ledger.New[entry](cfg.LedgerSize), life: rand.Uint64()}
	e.table.init()
	e.timer.init(cfg.Clock)
	e.sourceNews.Store(new([]entry))
	e.intervalLog.PerMinute = 10
	period := min(cfg.CheckInterval, cfg.Interval/4)
	e.coverage = coverage.New(coverage.Config{
		Name: engineName, Interval: cfg.Interval, Period: period, Timed: e.timer.punctual, Now: e.now, Announce: e.announceSight,
	})
	e.rules = rules{
		interval:   cfg.Interval,
		timeout:    cfg.Timeout,
		keepDead:   cfg.KeepDead,
		keepLeft:   cfg.KeepLeft,
		stuckBeats: uint32(cfg.StuckBeats),
	}
	e.direct, e.none = &Source{engine: e}, &Source{engine: e}
	e.none.closed.Store(true)
	if period < cfg.CheckInterval {
		// Checks are so far apart that a pause could hide between them.
		e.timer.start(period, e.coverage.Tick)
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
	for _, src := range e.probedSources() {
		src.stopProbing()
	}
	e.timer.running.Wait()
	e.sweeping.Lock()
	defer e.sweeping.Unlock()
	e.ledger.Close()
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
