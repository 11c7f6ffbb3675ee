// Package seconds reads and writes durations as people give them on a command line.
package seconds

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

const day = 24 * time.Hour

var errSyntax = errors.New("want seconds, such as 5 or 0.5, or a duration, such as 500ms, 1m30s or 1d12h")

// A Value is a duration flag, for package flag or pflag. It takes Go's form, such
// as 1m30s, with days of 24 hours in front, such as 1d12h, or plain seconds, such as
// 5 or 0.5.
type Value time.Duration

// Set parses text.
func (v *Value) Set(text string) error {
	text, negative := strings.CutPrefix(strings.TrimSpace(text), "-")
	if isNumber(text) {
		text += "s"
	}
	d, ok := parse(text)
	switch {
	case !ok:
		return errSyntax
	case negative && d != 0:
		return errors.New("must not be negative")
	}
	*v = Value(d)
	return nil
}

func isNumber(text string) bool { return strings.Trim(text, "+.0123456789") == "" }

func parse(text string) (d time.Duration, ok bool) {
	days, rest, found := strings.Cut(text, "d")
	if !found {
		days, rest = "0", text
	}
	// Go has no unit above the hour, so the days are read as hours and multiplied.
	hours, daysErr := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(cmp.Or(rest, "0"))
	if !isNumber(days) || daysErr != nil || err != nil || d < 0 || hours > (math.MaxInt64-d)/24 {
		return 0, false
	}
	return 24*hours + d, true
}

// String gives zero as "0", which flag packages take for no default.
func (v *Value) String() string {
	if *v == 0 {
		return "0"
	}
	return Format(time.Duration(*v))
}

// Type names the value in pflag's help.
func (*Value) Type() string { return "seconds" }

// Format writes d as Set reads it, with days, and with no zero units at its end:
// 1d2h, 10m or 1.5s.
func Format(d time.Duration) string {
	switch {
	case d >= day && d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d >= day:
		return fmt.Sprintf("%dd%s", d/day, Format(d%day))
	case d > 0 && d%time.Hour == 0:
		return strings.TrimSuffix(d.String(), "0m0s")
	case d > 0 && d%time.Minute == 0:
		return strings.TrimSuffix(d.String(), "0s")
	}
	return d.String()
}
