package storecore

import (
	"slices"

	"github.com/vitals/vitals/engine"
)

// Replay notes what a replica saw as a follower and the last leader did not store. The
// table cannot show that: not a stream that has died and come back, nor a failure of a
// run that has been replaced. Forgotten has the streams that the replica was told to
// forget, and seen its latest events, oldest first.
func (t *Term) Replay(forgotten []string, seen []engine.Event) {
	t.scanned = recheck // the last leader may have missed any rare beat
	rev := t.eng.Rev()
	for _, id := range forgotten {
		if r := t.Record(id); r.State != 0 {
			t.note(engine.Event{Rev: rev, Time: t.now(), Cause: engine.CauseForgotten, From: r.State, Stream: r.Stream})
		}
	}

	stored, lastStored := t.findStored(seen)
	for i, ev := range seen {
		r, st := t.Record(ev.Stream.ID), ev.Stream
		if ev.Rev = rev; r.State != 0 && ev.Cause != engine.CauseExpected {
			st = WithOrders(st, r.Stream) // they may have changed since
		}
		later := i >= lastStored[st.ID]
		switch {
		case stored[i]:
		case later && !sameVerdict(&r.Stream, &st) && (r.State == 0 || Supersedes(st, r.Stream)):
			if ev.To != 0 || ev.Cause == engine.CauseRestarted {
				t.noteDifferences(st, rev, nil)
			} else {
				t.noteDifferences(st, rev, &ev)
				t.note(ev)
			}
		case ev.Cause == engine.CauseFailed: // it happened, whatever the store knows of the stream
			ev.From, ev.To = 0, 0
			if !later || !sameVerdict(&r.Stream, &st) {
				st = r.Stream
			}
			t.noteChange(ev, r, st)
		case later && sameVerdict(&r.Stream, &st) && !heardLater(r.Stream, st):
			// What the record shows already is no news.
			if slices.ContainsFunc(differences(r.Stream, st, ev.Time, t.skew()), func(d engine.Event) bool {
				return d.Cause == ev.Cause && d.Task == ev.Task
			}) {
				ev.From, ev.To = 0, 0
				t.noteDifferences(st, rev, &ev)
				t.noteChange(ev, t.Record(st.ID), st)
			}
		}
	}
}

// findStored reports which of the events the store has, and for each stream how many
// events there are up to the last such one.
func (t *Term) findStored(seen []engine.Event) (stored []bool, lastStored map[string]int) {
	stored, lastStored = make([]bool, len(seen)), map[string]int{}
	unmatched := map[string][]engine.Event{}
	for i, ev := range seen {
		r := t.Record(ev.Stream.ID)
		history, ok := unmatched[r.ID]
		if !ok {
			history, _ = t.history(r) // in doubt, bad news is told again
		}
		at := slices.IndexFunc(history, func(old engine.Event) bool { return sameEvent(old, ev, t.skew()) })
		if at >= 0 {
			// A later event cannot be an earlier change, though overlapping runs may fail in any order.
			failures := slices.DeleteFunc(slices.Clone(history[:at]), func(old engine.Event) bool { return old.Cause != engine.CauseFailed })
			history = append(failures, history[at+1:]...)
		}
		unmatched[r.ID] = history
		// The replicas may have reached one verdict by different causes, and format 1 has no history.
		verdict := ev.To != 0 && (r.changes == 0 || ev.Cause != engine.CauseFailed) &&
			sameVerdict(&r.Stream, &ev.Stream) && r.Since.Sub(ev.Stream.Since).Abs() < t.skew()
		if stored[i] = at >= 0 || verdict; stored[i] {
			lastStored[r.ID] = i + 1
		}
	}
	return stored, lastStored
}
