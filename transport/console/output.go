package console

import (
	"context"
	"io"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/internal/tick"
)

// writeTimeout bounds a wait for a blocked writer. It is in real time, as the
// writer is.
const writeTimeout = time.Second

// An output writes a line at each interval. Lines that fall due during a write are
// skipped, never queued.
type output struct {
	stopTimer func()
	writing   chan struct{} // full during a write
}

func startOutput(clk clock.Clock, interval time.Duration, w io.Writer, line func() []byte) *output {
	o := &output{writing: make(chan struct{}, 1)}
	o.stopTimer = tick.Every(clk, interval, func() {
		select {
		case o.writing <- struct{}{}:
		default:
			return
		}
		go func() {
			defer func() { <-o.writing }()
			if writable(w) {
				_, _ = w.Write(line()) // a lost heartbeat is no reason to fail the command
			}
		}()
		if tick.Fake(clk) {
			awaitWrites(o)
		}
	})
	return o
}

// awaitWrites waits for the writes that have begun.
func awaitWrites(outputs ...*output) {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	for _, o := range outputs {
		select {
		case o.writing <- struct{}{}:
			<-o.writing
		case <-ctx.Done():
		}
	}
}
