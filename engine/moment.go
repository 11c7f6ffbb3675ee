package engine

import (
	"fmt"
	"time"

	"github.com/vitals/vitals/engine/internal/coverage"
)

// A moment is all that the rules know of the world: the time, and when each source
// could hear.
type moment struct {
	now     instant
	start   wallTime // of instant zero
	view    *coverage.View
	relayed bool // beats of balanced sources are passed between monitors
}

func (e *Engine) moment() moment {
	now := e.now()
	return moment{now, e.start(), e.coverage.View(now), e.relaying.Load() != nil}
}

// history returns when the streams of src could be heard. The next beat of a relayed
// stream can come by any source, as can that of a stream whose source is closed.
func (m moment) history(src *Source) coverage.History {
	if src.closed.Load() || src.cfg.Relayed || m.relayed && src.cfg.Balanced {
		return m.view.Unclaimed(m.now)
	}
	return m.view.Of(src.tracked, m.now)
}

// A wallTime is a time of day, in nanoseconds since 1970. Due times and mutes are wall
// times, so that they stay right when the machine is suspended or its clock is set.
type wallTime int64

// farFuture is in the year 2200. It stands for never, and leaves room to add a grace.
const farFuture wallTime = 7258118400 * wallTime(time.Second)

func wallTimeOf(t time.Time) wallTime {
	const early = -farFuture / 8
	return min(max(wallTime(t.Sub(time.Unix(0, 0))), early), farFuture)
}

func (t wallTime) time() time.Time { return time.Unix(0, int64(t)).UTC() }

func (m moment) wall(t instant) wallTime    { return m.start + wallTime(t) }
func (m moment) instant(t wallTime) instant { return instant(t - m.start) }
func (m moment) time(t instant) time.Time   { return m.wall(t).time() }

func (e *Engine) now() instant    { return e.cfg.Clock.Since(e.epoch) }
func (e *Engine) start() wallTime { return wallTime(e.wallStart.Load()) }

// followWallClock notices that the system's clock has been set, or that the machine was
// suspended, which stops the monotonic clock. Small differences are ignored so that the
// times on display hold still.
func (e *Engine) followWallClock() {
	const small = 100 * time.Millisecond
	before, wall := e.now(), wallTimeOf(e.cfg.Clock.Now())
	old, start := e.start(), wall-wallTime(before)
	jump := time.Duration(start - old)
	if jump.Abs() <= small || e.now()-before > small/10 { // if so, the two readings were not of one time
		return
	}
	if jump > e.cfg.Interval/2 {
		e.coverage.Interrupt(fmt.Sprintf("the machine was suspended for %v", jump.Round(time.Millisecond)), jump)
	}
	e.wallStart.Store(int64(start))
}
