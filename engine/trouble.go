package engine

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Trouble reports whether the event is bad news that a person should hear of. The end
// of a mute is, if the stream is then in trouble.
func (ev Event) Trouble() bool {
	switch ev.Cause {
	case CauseStuck, CauseFailed, CauseMissed, CauseError, CauseCrashLoop, CauseConflict, CauseMassSilence:
		return true
	case CauseUnmuted:
		return ev.Stream.Trouble() != 0
	}
	return ev.To == Dead || ev.To == Stuck || ev.Blind
}

// Trouble returns the worst of what is wrong with the stream, or zero if nothing is.
func (s Stream) Trouble() Cause {
	switch {
	case s.State == Dead && (s.Cause == CauseFailed || s.Cause == CauseMissed):
		return s.Cause
	case s.State == Dead:
		return CauseTimeout
	case s.State == Stuck:
		return CauseStuck
	case s.CrashLoop:
		return CauseCrashLoop
	case s.Conflict:
		return CauseConflict
	case s.State == Alive && s.Error != "":
		return CauseError
	}
	return 0
}

// fleeting reports whether c is trouble that a later look at the stream might not show.
func (c Cause) fleeting() bool {
	return c == CauseFailed || c == CauseMissed || c == CauseError || c == CauseCrashLoop
}

func failureOf(b *Beat, incarnation uint64) change {
	return change{cause: CauseFailed, incarnation: incarnation, err: ownText(b.Error)}
}

// countingStalls returns the engine's own copy of the stalls that make a stream stuck.
func countingStalls(stalls []Stall, window time.Duration) (counting []Stall) {
	for _, s := range stalls {
		if s.GivenUp || s.For >= window {
			s.Activity, s.Stack = strings.Clone(s.Activity), strings.Clone(s.Stack)
			counting = append(counting, s)
		}
	}
	return counting
}

// stallNews adds an event for each of r's stalls that is not among those it had. The
// first is the event that makes the stream stuck, if there is such an event.
func stallNews(news []change, had []Stall, r *record, newRun bool) []change {
	for _, s := range r.details().stalls {
		if !newRun && slices.ContainsFunc(had, func(old Stall) bool { return old.Task == s.Task }) {
			continue
		}
		task := "the task" // which the stream's activity names already
		if s.Activity != string(r.body.activity()) {
			task = fmt.Sprintf("%q", s.Activity)
		}
		c := change{cause: CauseStuck, task: s.Task, reason: fmt.Sprintf("%s has stood still for %v", task, s.For.Round(time.Millisecond))}
		if len(news) > 0 && news[0] == (change{cause: CauseStuck}) {
			news[0] = c
		} else {
			news = append(news, c)
		}
	}
	return news
}

// errorNews adds an event if the error of r, which has not failed, differs from the one it had.
func errorNews(news []change, had *runDetail, r *record) []change {
	old := had.err
	if had.failed {
		old = "" // that was the end of an earlier run
	}
	switch r.details().err {
	case old:
		return news
	case "":
		return append(news, change{cause: CauseCleared, reason: fmt.Sprintf("the error %q is over", old)})
	}
	return append(news, change{cause: CauseError})
}
