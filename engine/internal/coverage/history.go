// Package coverage records when a monitor could hear, so that silence counts only
// then. A [Tracker] follows the probes and the monitor's own timer, and a [History]
// does the arithmetic on the outages that they reveal.
package coverage

import (
	"math"
	"slices"
	"time"
)

// An Instant is a time on the monitor's monotonic clock, counted from its start. It
// is a Duration so that instants and windows add without conversions.
type Instant = time.Duration

// Never is later than every other instant.
const Never Instant = math.MaxInt64

// maxOutages bounds a history's memory.
const maxOutages = 256

// A History says when one source could hear. It is a value: its methods never write
// to memory that a copy shares.
type History struct {
	// Confirmed is the instant up to which every beat has been delivered.
	Confirmed Instant

	// outages are in order and do not touch. While the source is blind the last
	// one is open, and its end is the earliest that hearing can have resumed.
	outages []outage
	causes  int // of blindness, that still hold

	woke  Instant // from the last suspension
	slept time.Duration
}

type outage struct{ from, to Instant }

func (h History) blind() bool { return h.causes > 0 }

// lose records that one more cause has kept the source from hearing since from.
func (h *History) lose(from Instant) {
	o, keep := outage{from, from}, len(h.outages)
	for ; keep > 0 && (h.outages[keep-1].to >= from || h.blind() && keep == len(h.outages)); keep-- {
		o = outage{min(o.from, h.outages[keep-1].from), max(o.to, h.outages[keep-1].to)}
	}
	list := append(slices.Clone(h.outages[:keep]), o)

	if len(list) > maxOutages {
		// Joining the two that are closest forgives the least silence.
		best := 0
		for i := range maxOutages / 2 {
			if list[i+1].from-list[i].to < list[best+1].from-list[best].to {
				best = i
			}
		}
		list[best+1].from = list[best].from
		list = slices.Delete(list, best, best+1)
	}
	h.outages = list
	h.causes++
}

// regain records that one cause of blindness ended at the given instant.
func (h *History) regain(at Instant) {
	h.outages = slices.Clone(h.outages)
	last := &h.outages[len(h.outages)-1]
	last.to = max(last.to, at)
	h.causes--
}

// Lost returns the blind time between from and to.
func (h History) Lost(from, to Instant) (d time.Duration) {
	for i, o := range slices.Backward(h.outages) {
		if h.blind() && i == len(h.outages)-1 {
			o.to = to
		}
		if o.to <= from {
			break
		}
		d += max(0, min(o.to, to)-max(o.from, from))
	}
	return d
}

// Silence returns how much of the time from last to now is known to have been heard.
func (h History) Silence(last, now Instant) time.Duration {
	now = min(now, h.Confirmed)
	return max(0, now-last-h.Lost(last, now))
}

// Unseen is Lost together with the time for which the machine was last suspended, which
// the monotonic clock leaves out.
func (h History) Unseen(from, to Instant) time.Duration {
	if from <= h.woke && h.woke <= to {
		return h.Lost(from, to) + h.slept
	}
	return h.Lost(from, to)
}

// HeardSince reports whether the source has heard without a break since the given instant.
func (h History) HeardSince(t Instant) bool {
	return !h.blind() && (len(h.outages) == 0 || h.outages[len(h.outages)-1].to < t)
}

// Deadline returns the instant after which the silence since last is over timeout. It is
// put off until reconnect has passed since the latest outage, but only for as long as
// the silence is under limit.
func (h History) Deadline(last Instant, timeout, reconnect, limit time.Duration) Instant {
	if h.blind() {
		return Never
	}
	if len(h.outages) == 0 {
		return last + timeout
	}
	resumed := h.outages[len(h.outages)-1].to
	start := last + h.Lost(last, resumed)
	return max(start+timeout, min(resumed+reconnect, start+limit))
}
