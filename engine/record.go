package engine

import (
	"strings"
	"time"

	"github.com/vitals/vitals/engine/internal/coverage"
)

// An instant is a time on the engine's monotonic clock, counted from New.
type instant = coverage.Instant

const never = coverage.Never

// A record is a stream as the table holds it. Millions exist, so it is kept to
// two cache lines, with all that most streams lack behind detail. A copy by
// value is a snapshot: nothing it points to changes, rivalry aside.
type record struct {
	id          string
	last        instant // the last beat; for an unheard stream, when it was added
	moved       instant // the last beat that reset stuckCount
	progress    uint64
	incarnation uint64
	seq         uint64
	source      *Source // never nil

	activity   string
	declared   time.Duration
	stalled    time.Duration
	detail     *detail
	stuckCount uint32
	state      State
	cause      Cause
	flags      flags

	// A steady beat reads neither of these, so they come last.
	since instant // the last change of state
	rev   uint64  // and its revision
}

func byID(a, b record) int { return strings.Compare(a.id, b.id) }

type flags uint16

const (
	flagIdle     flags = 1 << iota
	flagWaiting        // as in Beat
	flagStill          // progress has stood still for the stuck window
	flagDelayed        // the last beat seems to have been held up on its way
	flagUnheard        // no beat in this engine's life
	flagExpected       // never evicted
	flagMass           // died in a mass silence
	flagRestored       // the state is the one that Restore brought back
	flagWarned         // its long interval has been logged
)

func (f flags) has(bits flags) bool { return f&bits != 0 }

func (f *flags) set(bits flags, on bool) {
	*f &^= bits
	if on {
		*f |= bits
	}
}

// A detail holds a record's rare fields. It is replaced, never modified, so
// that events and snapshots can share it.
type detail struct {
	labels   []pair[string]
	gauges   []pair[float64]
	err      string
	past     *past
	takeover takeover
	rivalry  *rivalry // mutable: only for the record in the table, under its lock
}

// A takeover is a stream's last change of incarnation, for subscriptions that missed it.
type takeover struct{ replaced, rev uint64 }

// past is what Restore knew of a stream. It holds until the next beat.
type past struct {
	lastBeat, lastProgress time.Time
	interval               time.Duration
}

var noDetail detail

// details returns the record's rare fields, for reading.
func (r *record) details() *detail {
	if r.detail == nil {
		return &noDetail
	}
	return r.detail
}

// edit gives the record its own copy of its rare fields, for writing.
func (r *record) edit() *detail {
	r.detail = new(*r.details())
	return r.detail
}

// hasDetail reports whether the record already has the labels, gauges and error
// of b, which is the steady case.
func (r *record) hasDetail(b *Beat) bool {
	if r.detail == nil {
		return len(b.Labels) == 0 && len(b.Gauges) == 0 && b.Error == ""
	}
	d := r.detail
	return d.past == nil && d.err == b.Error && samePairs(d.gauges, b.Gauges) &&
		(len(b.Labels) == 0 || samePairs(d.labels, b.Labels))
}

// setDetail stores the labels, gauges and error of b, which must be normalized,
// and reports whether the labels changed.
func (r *record) setDetail(b *Beat) (relabelled bool) {
	d := r.edit()
	d.past = nil
	d.err = keepText(d.err, b.Error)
	if !samePairs(d.gauges, b.Gauges) {
		d.gauges = toPairs(b.Gauges)
	}
	if relabelled = len(b.Labels) > 0 && !samePairs(d.labels, b.Labels); relabelled {
		d.labels = toPairs(b.Labels)
	}
	if d.labels == nil && d.gauges == nil && d.err == "" && d.rivalry == nil {
		r.detail = nil
	}
	return relabelled
}

// A pair is a map entry. A few pairs take a fraction of a small map's memory,
// and compare faster.
type pair[V string | float64] struct {
	name  string
	value V
}

// toPairs copies the text too, which may be part of a larger buffer.
func toPairs[V string | float64](m map[string]V) []pair[V] {
	if len(m) == 0 {
		return nil
	}
	pairs := make([]pair[V], 0, len(m))
	for name, value := range m {
		if text, ok := any(&value).(*string); ok {
			*text = strings.Clone(*text)
		}
		pairs = append(pairs, pair[V]{strings.Clone(name), value})
	}
	return pairs
}

func toMap[V string | float64](pairs []pair[V]) map[string]V {
	if len(pairs) == 0 {
		return nil
	}
	m := make(map[string]V, len(pairs))
	for _, p := range pairs {
		m[p.name] = p.value
	}
	return m
}

func samePairs[V string | float64](pairs []pair[V], m map[string]V) bool {
	if len(pairs) != len(m) {
		return false
	}
	for _, p := range pairs {
		if v, ok := m[p.name]; !ok || v != p.value {
			return false
		}
	}
	return true
}
