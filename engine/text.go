package engine

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A fault is what is wrong with a name or value. The zero fault is none.
type fault struct {
	cause error
	text  string
}

func checkID(id string) error {
	if f := nameFault(id, MaxText); f.cause != nil {
		return fmt.Errorf("%w: %.64q %s", ErrBadID, id, f.text)
	}
	return nil
}

func nameFault(name string, limit int) fault {
	switch {
	case name == "":
		return fault{ErrMalformed, "is empty"}
	case len(name) <= limit && printableASCII(name):
		return fault{}
	case len(name) <= limit && strings.ContainsFunc(name, unicode.IsControl):
		return fault{ErrMalformed, "has a control character"}
	}
	return textFault(name, limit)
}

// printableASCII passes most names without decoding them.
func printableASCII(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

func textFault(text string, limit int) fault {
	switch {
	case len(text) > limit:
		return fault{ErrTooLarge, fmt.Sprintf("has %d bytes; the limit is %d", len(text), limit)}
	case !utf8.ValidString(text):
		return fault{ErrMalformed, "is not UTF-8"}
	}
	return fault{}
}

func labelFault(value string) fault { return textFault(value, MaxText) }

func gaugeFault(value float64) fault {
	if !finite(value) {
		return fault{ErrMalformed, "is not a finite number"}
	}
	return fault{}
}

func finite(v float64) bool { return math.Abs(v) <= math.MaxFloat64 }

// keepEntries returns the labels or gauges that can be kept, and why the first of the
// others cannot. If there are too many it keeps the first by name, so that it keeps
// the same ones at each beat.
func keepEntries[V string | float64](id, kind string, m map[string]V, valueFault func(V) fault) (map[string]V, error) {
	check := func(name string, value V) error {
		if f := nameFault(name, maxName); f.cause != nil {
			return fmt.Errorf("%w: %s name %.64q of %q %s", f.cause, kind, name, id, f.text)
		}
		if f := valueFault(value); f.cause != nil {
			return fmt.Errorf("%w: %s %q of %q %s", f.cause, kind, name, id, f.text)
		}
		return nil
	}
	good := len(m) <= maxEntries
	for name, value := range m {
		good = good && check(name, value) == nil
	}
	if good {
		return m, nil
	}

	var first error
	kept := map[string]V{}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if len(kept) == maxEntries {
			return kept, cmp.Or(first, fmt.Errorf("%w: %q has %d %ss; the limit is %d", ErrTooLarge, id, len(m), kind, maxEntries))
		}
		err := check(name, m[name])
		if first = cmp.Or(first, err); err == nil {
			kept[name] = m[name]
		}
	}
	return kept, first
}

// cleanText returns s as valid UTF-8 of at most limit bytes. The result may share
// memory with s.
func cleanText(s string, limit int) string {
	if s = cutText(s, limit); utf8.ValidString(s) {
		return s
	}
	return cutText(strings.ToValidUTF8(s, "\uFFFD"), limit)
}

func cutText(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	n := limit
	for n > limit-utf8.UTFMax && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}

// ownText returns a clean copy of s, which holds on to no caller's buffer.
func ownText(s string) string { return strings.Clone(cleanText(s, MaxText)) }
