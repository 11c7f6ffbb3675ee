package console

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"
)

// A format makes one line, with its newline, from a clean status.
type format func(elapsed time.Duration, status string) []byte

// textLine gives the time no more finely than the interval does, so that a timer's
// small delays do not show.
func textLine(interval time.Duration) format {
	unit := interval
	if interval%time.Second == 0 {
		unit = time.Second
	}
	return func(elapsed time.Duration, status string) []byte {
		seconds := float64(elapsed.Truncate(unit).Milliseconds()) / 1000
		return fmt.Appendf(nil, "[%ss] %s\n", strconv.FormatFloat(seconds, 'f', -1, 64), status)
	}
}

func jsonLine(elapsed time.Duration, status string) []byte {
	step, _ := json.Marshal(status) // a string cannot fail
	return fmt.Appendf(nil, `{"status":"running","heartbeat":true,"elapsed_ms":%d,"step":%s}`+"\n", elapsed.Milliseconds(), step)
}
