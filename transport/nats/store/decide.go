package store

import (
	"time"

	"github.com/vitals/vitals/engine"
)

// A decision says what the engine takes from a stored record.
type decision int

const (
	keep  decision = iota // nothing
	merge                 // what it lacks
	adopt                 // all of it, in place of what it holds
)

// decide weighs a stored record against the stream that this replica holds, which
// is zero if there is none. Skew is the error allowed for between replicas' clocks.
func decide(r record, held engine.Stream, skew time.Duration) decision {
	stored := r.stream()
	if r.State == engine.Pending {
		// A job is often expected again as it ends, and this replica may have heard
		// that end a moment later. One that the leader missed has been replayed.
		stored.Since = r.Since.Add(skew)
	}
	switch {
	case held.State != 0 && !r.sameVerdict(held) && !supersedes(held, stored):
		return adopt
	case held.State == 0 || !r.sameSettings(held) || r.Silence > 0:
		return merge
	}
	return keep
}

// supersedes reports whether this replica's verdict on a stream rests on more than
// the stored one. It need not: the replica may have been blind, or not yet running.
func supersedes(held, stored engine.Stream) bool {
	switch {
	case held.State == engine.Pending:
		return stored.State == engine.Left && (!stored.Expected || held.Since.After(stored.Since))
	case held.Cause == engine.CauseTimeout:
		ended := stored.State == engine.Dead || stored.State == engine.Left
		return !ended && !heardLater(stored, held) && held.Since.After(stored.Since)
	case held.State == engine.Alive && stored.State == engine.Stuck && held.Incarnation == stored.Incarnation &&
		held.Progress == stored.Progress && held.Progress != 0 && !held.Idle && !held.Waiting:
		return false // it has not recovered; this replica has only counted fewer beats
	case stored.Cause == engine.CauseTimeout || stored.State == engine.Pending:
		stored.LastBeat = stored.Since // no beat came until then, which leaves room for clock error
	}
	return heardLater(held, stored)
}

// heardLater reports whether a reflects a later beat than b. The replicas' clocks
// decide only where the sender's numbering cannot.
func heardLater(a, b engine.Stream) bool {
	if a.Incarnation == b.Incarnation && a.Seq != 0 && b.Seq != 0 {
		return a.Seq > b.Seq
	}
	return a.LastBeat.After(b.LastBeat)
}
