package engine

import (
	"time"

	"github.com/vitals/vitals/internal/refusal"
)

// Stats are an engine's counts. All but Streams, Muted and Bytes run from its start,
// and each map has every key, even at zero.
type Stats struct {
	// Rev is the revision of the latest event.
	Rev uint64 `json:"rev"`
	// Streams counts the table by state.
	Streams map[State]int `json:"streams"`
	// Muted counts those of them that are muted.
	Muted map[State]int `json:"muted"`
	// Bytes is the table's size as it counts towards MaxBytes.
	Bytes int64 `json:"bytes"`
	// Beats counts the beats taken, and Ignored those that were repeated or overtaken.
	Beats   uint64 `json:"beats"`
	Ignored uint64 `json:"ignored"`
	// Refused counts refusals by reason: bad_id, malformed, too_large,
	// forbidden and table_full.
	Refused map[string]uint64 `json:"refused"`
	// Omitted counts the beats that were taken without one of their readings.
	Omitted uint64 `json:"omitted"`
	// Changes counts events by cause. Troubles counts those of them for which
	// [Event.Trouble] holds, unless the stream was muted.
	Changes  map[Cause]uint64 `json:"changes"`
	Troubles map[Cause]uint64 `json:"troubles"`
	// LogsDropped counts the lines that the log was too slow for, or failed to write.
	LogsDropped uint64 `json:"logs_dropped"`

	// BeatGaps are the times between a worker's beats, and ProgressGaps those
	// between the beats that showed progress while it was working. They are what
	// Timeout and the stuck window must exceed. Blind time is left out, as are
	// streams that have lengthened their own windows.
	BeatGaps     Histogram `json:"beat_gaps"`
	ProgressGaps Histogram `json:"progress_gaps"`
}

// A tally is one shard's part of the Stats, guarded by its lock.
type tally struct {
	beats, ignored uint64
	gaps           gaps
	states, muted  stateCounts
}

type stateCounts [len(stateNames)]int32

func (c *stateCounts) toMap() map[State]int {
	m := map[State]int{}
	for state := Pending; state <= Left; state++ {
		m[state] = int(c[state])
	}
	return m
}

func (t *tally) add(r *record, n int32) {
	if t.states[r.state] += n; r.details().mutedUntil != 0 {
		t.muted[r.state] += n
	}
}

// count takes note of a beat that has made r of was.
func (t *tally) count(was, r *record, b *Beat, fresh bool, m moment) {
	if !fresh {
		t.ignored++
		return
	}
	t.beats++
	sameRun := was.incarnation == r.incarnation && (b.Incarnation == 0 || b.Incarnation == r.incarnation)
	ended := was.cause == CauseGoodbye || was.cause == CauseFailed
	if !sameRun || ended || was.flags.has(flagUnheard) || r.byPolicy() || r.interval() > r.source.engine.cfg.Interval {
		return
	}
	gap := r.heardSince(was.last, m)
	bucket := bucketOf(gap)
	t.gaps.add(beatGap, bucket, gap)
	if r.progress == was.progress || was.progress == 0 || was.flags.has(flagIdle|flagWaiting) {
		return
	}
	if was.moved != was.last {
		gap = r.heardSince(was.moved, m)
		bucket = bucketOf(gap)
	}
	t.gaps.add(progressGap, bucket, gap)
}

// heardSince returns the time from an instant to r's last beat, less blind time.
// That is looked up only for a gap long enough to hold any that matters.
func (r *record) heardSince(from instant, m moment) time.Duration {
	gap, interval := max(r.last-from, 0), r.source.class.interval
	if gap > interval+interval/2 {
		gap -= m.history(r.source).Lost(from, r.last)
	}
	return gap
}

// Stats returns the engine's counts. Its cost does not grow with the table.
func (e *Engine) Stats() Stats {
	st := Stats{
		Bytes: e.table.bytes.Load(), Omitted: e.omissions.count.Load(), LogsDropped: e.log.Dropped(),
		Refused: map[string]uint64{}, Changes: map[Cause]uint64{}, Troubles: map[Cause]uint64{},
		BeatGaps: newHistogram(), ProgressGaps: newHistogram(),
	}
	var states, muted stateCounts
	e.table.each(func(s *shard) {
		if t := s.tally; t != nil {
			st.Beats += t.beats
			st.Ignored += t.ignored
			for state := range states {
				states[state] += t.states[state]
				muted[state] += t.muted[state]
			}
			t.gaps.addTo(&st.BeatGaps, beatGap)
			t.gaps.addTo(&st.ProgressGaps, progressGap)
		}
	})
	st.Streams, st.Muted, st.Rev = states.toMap(), muted.toMap(), e.Rev()
	for i, name := range refusal.Names {
		st.Refused[name] = e.refusals[i].count.Load()
	}
	for cause := CauseJoined; int(cause) < len(causeNames); cause++ {
		if cause != CauseSnapshot {
			st.Changes[cause], st.Troubles[cause] = e.changes[cause].Load(), e.troubles[cause].Load()
		}
	}
	return st
}
