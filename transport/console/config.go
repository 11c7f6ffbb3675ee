package console

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/internal/seconds"
	"github.com/vitals/vitals/transport"
)

// Config configures a [Heartbeat]. The zero value writes nothing.
type Config struct {
	// Interval is the time between lines of text on Stderr. Zero means none.
	Interval time.Duration

	// Quiet suppresses the lines of text. It leaves the JSON lines alone, since
	// a program that asked for them is waiting for them.
	Quiet bool

	// JSONInterval is the time between JSON lines on Stdout. Zero means none.
	JSONInterval time.Duration

	// Task, if set, gets each Progress too, so that a monitor hears of it. Ending
	// it is up to the caller.
	Task *transport.Task

	// Stderr and Stdout get each line in one Write, from another goroutine. Nil
	// means os.Stderr and os.Stdout.
	Stderr, Stdout io.Writer

	// Clock is the heartbeat's source of time. Nil means the real clock.
	Clock clock.Clock
}

// A FlagSet is a *flag.FlagSet, or a *pflag.FlagSet such as cobra's.
type FlagSet interface {
	Func(name, usage string, set func(string) error)
	BoolVar(p *bool, name string, value bool, usage string)
}

// AddFlags defines --heartbeat-interval, --heartbeat-ms and --quiet, which set
// Interval, JSONInterval and Quiet. What those hold now are the defaults.
func (c *Config) AddFlags(flags FlagSet) {
	c.AddIntervalFlags(flags)
	flags.BoolVar(&c.Quiet, "quiet", c.Quiet, "write no status lines to stderr")
}

// AddIntervalFlags is AddFlags for a program that has a --quiet of its own, and
// sets Quiet from that.
func (c *Config) AddIntervalFlags(flags FlagSet) {
	flags.Func("heartbeat-interval", "write the status to stderr every so many `seconds`, such as 5 or 0.5",
		(*seconds.Value)(&c.Interval).Set)
	flags.Func("heartbeat-ms", "write the status to stdout as JSON every so many `milliseconds`", func(text string) error {
		ms, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
		if err != nil {
			return errors.New("want a whole number of milliseconds, such as 500")
		}
		c.JSONInterval = time.Duration(ms) * time.Millisecond
		return nil
	})
}
