package engine

import (
	"time"

	"github.com/vitals/vitals/internal/refusal"
)

// Stats are an engine's counts. All but Streams run from its start, and each map
// has every key, even at zero.
type Stats struct {
	// Rev is the revision of the latest event.
	Rev uint64 `json:"rev"`
	// Streams counts the table by state.
	Streams map[State]int `json:"streams"`
	// Beats counts the beats taken, and Ignored those that were repeated or overtaken.
	Beats   uint64 `json:"beats"`
	Ignored uint64 `json:"ignored"`
	// Refused counts refusals by reason: bad_id, malformed, too_large,
	// forbidden and table_full.
	Refused map[string]uint64 `json:"refused"`
	// Changes counts events by cause.
	Changes map[Cause]uint64 `json:"changes"`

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
	states         [len(stateNames)]int
}

// A mark is what the gaps are measured from: a record's times before a beat.
type mark struct {
	last, moved instant
	incarnation uint64
	progress    uint64
	flags       flags
	ended       bool
}

func markOf(r *record) mark {
	return mark{r.last, r.moved, r.incarnation, r.progress, r.flags, r.cause == CauseGoodbye || r.cause == CauseFailed}
}

// count takes note of a beat that has been applied to r.
func (t *tally) count(u *rules, was mark, r *record, b *Beat, fresh bool, m moment) {
	if !fresh {
		t.ignored++
		return
	}
	t.beats++
	sameRun := was.incarnation == r.incarnation && (b.Incarnation == 0 || b.Incarnation == r.incarnation)
	if !sameRun || was.ended || was.flags.has(flagUnheard) || u.intervalOf(r) > u.interval {
		return
	}
	t.gaps.add(beatGap, u.heardSince(r, was.last, m))
	if r.progress != was.progress && was.progress != 0 && !was.flags.has(flagIdle|flagWaiting) {
		t.gaps.add(progressGap, u.heardSince(r, was.moved, m))
	}
}

// heardSince returns the time from an instant to r's last beat, less blind time.
// That is looked up only for a gap long enough to hold any that matters.
func (u *rules) heardSince(r *record, from instant, m moment) time.Duration {
	gap := r.last - from
	if gap > u.interval+u.interval/2 {
		gap -= m.history(r.source).Lost(from, r.last)
	}
	return gap
}

// Stats returns the engine's counts. Its cost does not grow with the table.
func (e *Engine) Stats() Stats {
	st := Stats{
		Streams: map[State]int{}, Refused: map[string]uint64{}, Changes: map[Cause]uint64{},
		BeatGaps: newHistogram(), ProgressGaps: newHistogram(),
	}
	var states [len(stateNames)]int
	e.table.each(func(s *shard) {
		if t := s.tally; t != nil {
			st.Beats += t.beats
			st.Ignored += t.ignored
			for state, n := range t.states {
				states[state] += n
			}
			t.gaps.addTo(&st.BeatGaps, beatGap)
			t.gaps.addTo(&st.ProgressGaps, progressGap)
		}
	})
	for state := Pending; state <= Left; state++ {
		st.Streams[state] = states[state]
	}
	for i, name := range refusal.Names {
		st.Refused[name] = e.refusals[i].count.Load()
	}
	st.Rev = e.Rev()
	for cause := CauseJoined; cause < CauseSnapshot; cause++ {
		st.Changes[cause] = e.changes[cause].Load()
	}
	return st
}
