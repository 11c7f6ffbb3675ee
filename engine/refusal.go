package engine

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// refusalReasons names the refusals for Stats. The last takes in all others.
var refusalReasons = [...]struct {
	name string
	err  error
}{
	{"bad_id", ErrBadID},
	{"too_large", ErrTooLarge},
	{"forbidden", ErrForbidden},
	{"table_full", ErrFull},
	{"malformed", ErrMalformed},
}

type refusals struct {
	count atomic.Uint64
	log   throttle
}

func (e *Engine) refuse(src *Source, err error) {
	i := 0
	for i < len(refusalReasons)-1 && !errors.Is(err, refusalReasons[i].err) {
		i++
	}
	e.refusals[i].count.Add(1)
	e.refusals[i].log.warn(e, "vitals: refused a beat", src, err)
}

// A throttle keeps one kind of log line from flooding the log.
type throttle struct {
	mu      sync.Mutex
	until   instant
	used    int
	skipped int
}

// allow lets burst lines through a minute. With a yes it gives the number of
// lines skipped since the last.
func (t *throttle) allow(now instant, burst int) (skipped int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now >= t.until {
		t.until, t.used = now+time.Minute, 0
	}
	if t.used == burst {
		t.skipped++
		return 0, false
	}
	t.used++
	skipped, t.skipped = t.skipped, 0
	return skipped, true
}

func (t *throttle) warn(e *Engine, msg string, src *Source, err error) {
	if skipped, ok := t.allow(e.now(), 1); ok {
		e.cfg.Logger.Warn(msg, "source", src.name, "error", err, "not_logged", skipped)
	}
}
