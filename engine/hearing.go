package engine

import (
	"slices"
	"time"
)

// maxGaps bounds a hearing's memory of blindness.
const maxGaps = 256

// A hearing is the history of when one path could be heard. It is a value: its
// methods never write to memory that a copy shares.
type hearing struct {
	// gaps are the blind times, in order and apart. While the path is blind
	// the last one is open, and its end is the earliest that hearing can have
	// resumed.
	gaps []gap

	// blinders counts the causes of blindness that still hold.
	blinders int

	// confirmed is the instant up to which every beat has been delivered.
	confirmed instant
}

type gap struct{ from, to instant }

func (h hearing) blind() bool { return h.blinders > 0 }

// lose records that one more cause has kept the path from being heard since from.
func (h *hearing) lose(from instant) {
	g, keep := gap{from, from}, len(h.gaps)
	for ; keep > 0 && (h.gaps[keep-1].to >= from || h.blind() && keep == len(h.gaps)); keep-- {
		g = gap{min(g.from, h.gaps[keep-1].from), max(g.to, h.gaps[keep-1].to)}
	}
	gaps := append(slices.Clone(h.gaps[:keep]), g)

	if len(gaps) > maxGaps {
		// Join the two that are closest, which forgives the least silence.
		best := 0
		for i := range maxGaps / 2 {
			if gaps[i+1].from-gaps[i].to < gaps[best+1].from-gaps[best].to {
				best = i
			}
		}
		gaps[best+1].from = gaps[best].from
		gaps = slices.Delete(gaps, best, best+1)
	}
	h.gaps = gaps
	h.blinders++
}

// regain records that one cause of blindness ended at the given instant.
func (h *hearing) regain(at instant) {
	h.gaps = slices.Clone(h.gaps)
	last := &h.gaps[len(h.gaps)-1]
	last.to = max(last.to, at)
	h.blinders--
}

// lost returns the blind time between from and to.
func (h hearing) lost(from, to instant) (d time.Duration) {
	for i, g := range slices.Backward(h.gaps) {
		if h.blind() && i == len(h.gaps)-1 {
			g.to = to
		}
		if g.to <= from {
			break
		}
		d += max(0, min(g.to, to)-max(g.from, from))
	}
	return d
}

// silence returns the time from last to now that is known to have been heard.
func (h hearing) silence(last, now instant) time.Duration {
	now = min(now, h.confirmed)
	return max(0, now-last-h.lost(last, now))
}

// deadline returns the instant after which a stream last heard at last is dead.
// Once hearing resumes, workers get grace to reconnect; but three timeouts of
// counted silence end the grace, so that a flapping path cannot hide a death.
func (h hearing) deadline(last instant, timeout, grace time.Duration) instant {
	if h.blind() {
		return never
	}
	if len(h.gaps) == 0 {
		return last + timeout
	}
	resumed := h.gaps[len(h.gaps)-1].to
	start := last + h.lost(last, resumed)
	return max(start+timeout, min(resumed+grace, start+3*timeout))
}
