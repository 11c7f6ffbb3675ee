// Package seconds reads durations as people give them on a command line.
package seconds

import (
	"errors"
	"strings"
	"time"
)

// A Value is a duration flag, for package flag or pflag. It takes Go's form, such
// as 1m30s, or plain seconds, such as 5 or 0.5.
type Value time.Duration

// Set parses text.
func (v *Value) Set(text string) error {
	text = strings.TrimSpace(text)
	if strings.Trim(text, "+-.0123456789") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return errors.New("want seconds, such as 5 or 0.5, or a duration, such as 500ms or 1m30s")
	case d < 0:
		return errors.New("must not be negative")
	}
	*v = Value(d)
	return nil
}

// String gives zero as "0", which flag packages take for no default.
func (v *Value) String() string {
	if *v == 0 {
		return "0"
	}
	return time.Duration(*v).String()
}

// Type names the value in pflag's help.
func (*Value) Type() string { return "seconds" }
