package engine

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Limits on a beat.
const (
	// MaxInterval is the longest interval that a sender may declare.
	MaxInterval = 32 * 24 * time.Hour
	// MaxText is the size in bytes of an id, activity, error or label value.
	MaxText = 256

	maxName    = 64 // bytes in the name of a label or gauge
	maxEntries = 16 // labels, and gauges
)

// A Beat is a worker's report on itself. Only ID is required. It carries no
// timestamp, because a sender's clock never counts.
type Beat struct {
	// ID names the stream: 1 to 256 bytes of UTF-8 with no control characters.
	ID string

	// Incarnation tells one run of a worker from the next. A beat without one
	// speaks for the current run.
	Incarnation uint64

	// Seq numbers the beats of an incarnation, so that a repeated or overtaken
	// one is ignored. Zero means not numbered.
	Seq uint64

	// Progress is a counter that changes whenever work gets done. Zero means
	// not reported.
	Progress uint64

	// Interval is how often the sender beats. It can lengthen the stream's
	// windows but never shorten them, and holds until another is declared.
	Interval time.Duration

	// Activity says what the worker is doing. It is cut to 256 bytes.
	Activity string

	// Idle means that there is no work, so no progress is due.
	Idle bool

	// Waiting means that all work is in steps declared to be slow.
	Waiting bool

	// Stalled is the longest that any one task has gone without progress.
	Stalled time.Duration

	// Goodbye ends the stream: it has left or, with an Error, is dead at once.
	Goodbye bool

	// Error says what went wrong. It is cut to 256 bytes.
	Error string

	// Labels describe the stream: at most 16, with names of 1 to 64 bytes and
	// values of up to 256. A beat with none keeps the stream's labels.
	Labels map[string]string

	// Gauges are current readings: at most 16, with names of 1 to 64 bytes.
	// One that is NaN or infinite is left out.
	Gauges map[string]float64
}

// Normalize returns b as an engine would keep it, with text cut and made valid
// UTF-8, or the error with which an engine would refuse it. Senders call it so
// that one bad beat cannot spoil a message. It does not modify b's maps.
func (b Beat) Normalize() (Beat, error) {
	if err := checkID(b.ID); err != nil {
		return Beat{}, err
	}
	if err := b.checkDurations(); err != nil {
		return Beat{}, err
	}
	if err := checkLabels(b.ID, b.Labels); err != nil {
		return Beat{}, err
	}
	if err := checkNames(b.ID, "gauge", b.Gauges); err != nil {
		return Beat{}, err
	}
	b.Activity, b.Error = cleanText(b.Activity), cleanText(b.Error)
	for _, v := range b.Gauges {
		if !finite(v) {
			b.Gauges = finiteGauges(b.Gauges)
			break
		}
	}
	return b, nil
}

func checkID(id string) error {
	if fault := nameFault(id, MaxText); fault != "" {
		return fmt.Errorf("%w: %.64q %s", ErrBadID, id, fault)
	}
	return nil
}

func (b *Beat) checkDurations() error {
	switch {
	case b.Interval < 0 || b.Stalled < 0:
		return fmt.Errorf("%w: %.64q has a negative interval or stall", ErrMalformed, b.ID)
	case b.Interval > MaxInterval:
		return fmt.Errorf("%w: %.64q declares an interval of %v; the limit is 32 days", ErrTooLarge, b.ID, b.Interval)
	}
	return nil
}

func checkLabels(id string, labels map[string]string) error {
	if err := checkNames(id, "label", labels); err != nil {
		return err
	}
	for name, v := range labels {
		if len(v) > MaxText {
			return fmt.Errorf("%w: label %q of %q has %d bytes; the limit is %d", ErrTooLarge, name, id, len(v), MaxText)
		}
		if !utf8.ValidString(v) {
			return fmt.Errorf("%w: label %q of %q is not UTF-8", ErrMalformed, name, id)
		}
	}
	return nil
}

func checkNames[V string | float64](id, kind string, m map[string]V) error {
	if len(m) > maxEntries {
		return fmt.Errorf("%w: %q has %d %ss; the limit is %d", ErrTooLarge, id, len(m), kind, maxEntries)
	}
	for name := range m {
		if fault := nameFault(name, maxName); fault != "" {
			sentinel := ErrMalformed
			if len(name) > maxName {
				sentinel = ErrTooLarge
			}
			return fmt.Errorf("%w: %s name %.64q of %q %s", sentinel, kind, name, id, fault)
		}
	}
	return nil
}

// nameFault says what is wrong with a name, or returns "".
func nameFault(name string, limit int) string {
	switch {
	case name == "":
		return "is empty"
	case len(name) > limit:
		return fmt.Sprintf("has %d bytes; the limit is %d", len(name), limit)
	case !utf8.ValidString(name):
		return "is not UTF-8"
	case strings.ContainsFunc(name, unicode.IsControl):
		return "has a control character"
	}
	return ""
}

// cleanText returns s as valid UTF-8 of at most MaxText bytes. The result may
// share memory with s.
func cleanText(s string) string {
	return cutText(strings.ToValidUTF8(cutText(s), "\uFFFD"))
}

func cutText(s string) string {
	if len(s) <= MaxText {
		return s
	}
	n := MaxText
	for n > MaxText-utf8.UTFMax && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}

// keepText returns the form of s to store in place of old. It allocates only
// when the text has changed, so as not to hold on to a caller's buffer.
func keepText(old, s string) string {
	if s == old {
		return old
	}
	if s = cleanText(s); s == old {
		return old
	}
	return strings.Clone(s)
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func finiteGauges(gauges map[string]float64) map[string]float64 {
	gauges = maps.Clone(gauges)
	maps.DeleteFunc(gauges, func(_ string, v float64) bool { return !finite(v) })
	return gauges
}
