package storecore

import (
	"cmp"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/vitals/vitals/engine"
)

// The functions in this file are pure. Skew is the error allowed for between the times
// at which two replicas see one thing.

// A decision says what the engine takes from a stored stream.
type decision int

const (
	merge decision = iota // what it lacks
	adopt                 // all of it, in place of what it holds
)

// decide weighs a stored stream against the one that this replica holds, which is zero
// if there is none.
func decide(stored, held engine.Stream, skew time.Duration) decision {
	switch {
	case held.State == 0:
		return merge
	case !sameVerdict(&stored, &held):
		if stored.State == engine.Pending {
			// A job is often expected again as it ends, and this replica may have heard
			// that end a moment later. One that the leader missed has been replayed.
			stored.Since = stored.Since.Add(skew)
		}
		if !Supersedes(held, stored) {
			return adopt
		}
	case missedSince(&held, &stored, skew), stored.LastBeat.Sub(held.LastBeat) > skew && heardLater(stored, held):
		return adopt
	case !sameNews(&stored, &held) && heardLater(stored, held):
		return adopt // or the next beat would be announced again
	}
	return merge
}

// Supersedes reports whether this replica's verdict on a stream rests on more than the
// stored one. It need not: the replica may have been blind, or not yet running.
func Supersedes(held, stored engine.Stream) bool {
	switch {
	case held.State == engine.Pending:
		return stored.State == engine.Left && (!stored.Expected || held.Since.After(stored.Since))
	case bySilence(held.Cause):
		awaited := stored.State != engine.Dead && (stored.State != engine.Left || held.Cause == engine.CauseMissed)
		return awaited && !heardLater(stored, held) && held.Since.After(stored.Since)
	case held.State == engine.Alive && stored.State == engine.Stuck && held.Incarnation == stored.Incarnation &&
		held.Progress == stored.Progress && (held.Progress != 0 || held.Busy) && !held.Idle && !held.Waiting && len(stored.Stalls) == 0:
		return false // it has not recovered; this replica has only counted fewer beats
	case bySilence(stored.Cause) || stored.State == engine.Pending:
		stored.LastBeat = stored.Since // no beat came until then, which leaves room for clock error
	}
	return heardLater(held, stored)
}

func bySilence(c engine.Cause) bool { return c == engine.CauseTimeout || c == engine.CauseMissed }

// heardLater reports whether a reflects a later beat than b. The replicas' clocks decide
// only where the sender's numbering cannot.
func heardLater(a, b engine.Stream) bool {
	if a.Incarnation == b.Incarnation && a.Seq != 0 && b.Seq != 0 {
		return a.Seq > b.Seq
	}
	return a.LastBeat.After(b.LastBeat)
}

// missedSince reports whether a job that was dead already has since missed a run.
func missedSince(was, now *engine.Stream, skew time.Duration) bool {
	if was.State != engine.Dead || now.State != engine.Dead || now.Cause != engine.CauseMissed {
		return false
	}
	ran := now.LastBeat.Sub(was.LastBeat)
	return was.Cause != engine.CauseMissed && ran > -skew || ran > skew
}

func sameVerdict(a, b *engine.Stream) bool {
	return a.State == b.State && a.Incarnation == b.Incarnation
}

// sameNews compares the bad news that leaves the state as it is.
func sameNews(a, b *engine.Stream) bool {
	return a.Error == b.Error && a.CrashLoop == b.CrashLoop &&
		slices.EqualFunc(a.Stalls, b.Stalls, func(a, b engine.Stall) bool { return a.Task == b.Task })
}

// SamePolicy compares what Expect sets.
func SamePolicy(a, b *engine.Stream) bool {
	p, q := &a.Policy, &b.Policy
	return a.Expected == b.Expected && SameDuration(p.Interval, q.Interval) && SameDuration(p.Grace, q.Grace) &&
		p.Cron == q.Cron && p.TZ == q.TZ && maps.Equal(p.Labels, q.Labels)
}

// SameDuration compares durations as exactly as they are stored.
func SameDuration(a, b time.Duration) bool { return a.Milliseconds() == b.Milliseconds() }

// SameMute compares the mutes of two streams. An engine may show one time in slightly
// different ways, as it follows the system's clock.
func SameMute(a, b *engine.Stream) bool {
	return a.Muted == b.Muted && a.MutedUntil.Sub(b.MutedUntil).Abs() < 200*time.Millisecond
}

// SameOrders compares all that the host has set: policy, mute and cancellations.
func SameOrders(a, b *engine.Stream) bool {
	return SamePolicy(a, b) && SameMute(a, b) && slices.Equal(a.Cancels, b.Cancels)
}

// WithOrders returns st with the policy, mute and cancellations of from.
func WithOrders(st, from engine.Stream) engine.Stream {
	st.Expected, st.Policy, st.Muted, st.MutedUntil, st.Cancels = from.Expected, from.Policy, from.Muted, from.MutedUntil, from.Cancels
	return st
}

// stallOf returns the index of a task among a stream's stalls, or -1.
func stallOf(st *engine.Stream, task uint64) int {
	return slices.IndexFunc(st.Stalls, func(s engine.Stall) bool { return s.Task == task })
}

// sameEvent reports whether a and b are one event of a stream, as two replicas saw it.
func sameEvent(a, b engine.Event, skew time.Duration) bool {
	near := a.Time.Sub(b.Time).Abs() < skew
	if a.Cause == engine.CauseFailed && b.Cause == engine.CauseFailed {
		return a.Incarnation == b.Incarnation && (a.Incarnation != 0 || near && a.Error == b.Error) // a run fails once
	}
	if a.To == engine.Pending && a.From != b.From { // the first Expect, and one for the next run
		return false
	}
	return near && a.Cause == b.Cause && a.Task == b.Task && sameVerdict(&a.Stream, &b.Stream) && a.Stream.Error == b.Stream.Error
}

// differences returns the events that lead from was, which is zero for a new stream,
// to st. Now dates those that st does not.
func differences(was, st engine.Stream, now time.Time, skew time.Duration) (events []engine.Event) {
	add := func(cause engine.Cause, at time.Time) *engine.Event {
		events = append(events, engine.Event{Time: at, Cause: cause, Stream: st})
		ev := &events[len(events)-1]
		if cause == engine.CauseFailed {
			ev.Incarnation, ev.Error = st.Incarnation, st.Error
		}
		return ev
	}
	var stalls []uint64
	for _, s := range st.Stalls {
		if st.State == engine.Stuck && (stallOf(&was, s.Task) < 0 || !sameVerdict(&was, &st)) {
			stalls = append(stalls, s.Task)
		}
	}

	newRun, failed := was.Incarnation != st.Incarnation, st.State == engine.Dead && st.Ended && st.Error != ""
	switch {
	case was.State != st.State:
		ev := add(cmp.Or(st.Cause, engine.CauseSnapshot), st.Since)
		ev.From, ev.To = was.State, st.State
		if st.Cause == engine.CauseStuck && len(stalls) > 0 {
			ev.Task, stalls = stalls[0], stalls[1:]
		}
	case failed && (newRun || !was.Ended || st.Incarnation == 0 && st.LastBeat.Sub(was.LastBeat) > skew):
		add(engine.CauseFailed, st.LastBeat)
	case newRun:
		add(engine.CauseRestarted, now)
	}
	if missedSince(&was, &st, skew) {
		add(engine.CauseMissed, now)
	}
	if len(events) > 0 && newRun {
		events[0].Replaced = was.Incarnation
	}

	for _, task := range stalls {
		add(engine.CauseStuck, now).Task = task
	}
	beating := st.State == engine.Alive || st.State == engine.Stuck
	if beating && st.Error != "" && st.Error != was.Error {
		add(engine.CauseError, now)
	}
	if st.CrashLoop && !was.CrashLoop {
		add(engine.CauseCrashLoop, now)
	}
	if len(events) == 0 && beating && (was.Error != "" && st.Error == "" || was.CrashLoop && !st.CrashLoop) {
		add(engine.CauseCleared, now)
	}

	switch {
	case was.State != 0 && was.Muted != st.Muted && !st.Muted:
		add(engine.CauseUnmuted, now)
	case len(events) > 0:
	case !SameOrders(&was, &st):
		add(orderBetween(&was, &st), now)
	case !SameDuration(was.Declared, st.Declared) || !maps.Equal(was.Labels, st.Labels):
		add(engine.CauseUpdated, now)
	}
	return events
}

// orderBetween names what the host has changed between two forms of a stream.
func orderBetween(was, st *engine.Stream) engine.Cause {
	switch {
	case !SamePolicy(was, st) || SameOrders(was, st):
		return engine.CauseExpected
	case !SameMute(was, st) && st.Muted:
		return engine.CauseMuted
	case !SameMute(was, st):
		return engine.CauseUnmuted
	case len(st.Cancels) < len(was.Cancels):
		return engine.CauseAcknowledged
	}
	return engine.CauseCancelled
}

// gist hashes all that differences looks at. A record holds its own, so a million of
// them can be compared with the table without being decoded. Where two gists differ
// the streams are compared in full, so this function may change between releases.
func gist(st *engine.Stream) string {
	text := make([]byte, 0, 256)
	number := func(numbers ...int64) {
		for _, n := range numbers {
			text = append(strconv.AppendInt(text, n, 16), 0)
		}
	}
	words := func(words ...string) {
		for _, w := range words {
			text = append(append(text, w...), 0)
		}
	}
	number(int64(st.State), int64(st.Incarnation), st.Declared.Milliseconds(), st.MutedUntil.Unix())
	number(st.Policy.Interval.Milliseconds(), st.Policy.Grace.Milliseconds())
	words(st.Policy.Cron, st.Policy.TZ, st.Error, strconv.FormatBool(st.Expected), strconv.FormatBool(st.CrashLoop))
	switch st.State {
	case engine.Dead:
		number(st.LastBeat.Unix(), int64(st.Cause))
	case engine.Pending: // a job can run and be expected again between two readings
		number(st.Since.UnixMilli())
	}
	for _, s := range st.Stalls {
		number(int64(s.Task))
	}
	for _, c := range st.Cancels {
		number(int64(c.Incarnation), int64(c.Seq))
	}
	for _, labels := range []map[string]string{st.Labels, st.Policy.Labels} {
		if words(""); len(labels) > 0 {
			for _, name := range slices.Sorted(maps.Keys(labels)) {
				words(name, labels[name])
			}
		}
	}
	sum := fnv.New64a()
	_, _ = sum.Write(text) // a hash does not fail
	return strconv.FormatUint(sum.Sum64(), 36)
}
