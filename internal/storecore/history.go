package storecore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/vitals/vitals/engine"
)

// historyLength is how many changes a stream keeps.
const historyLength = 50

// A change is an event as a stream's history has it.
type change struct {
	Version int `json:"v"`
	// N counts the stream's changes from one.
	N     int          `json:"n"`
	Rev   uint64       `json:"rev"`
	Time  time.Time    `json:"time"`
	Cause engine.Cause `json:"cause"`
	From  engine.State `json:"from,omitzero"`
	// Moved says that the stream entered State with this change.
	Moved       bool         `json:"moved,omitzero"`
	State       engine.State `json:"state"`
	Mass        bool         `json:"mass,omitzero"`
	Incarnation uint64       `json:"incarnation,omitzero"`
	Replaced    uint64       `json:"replaced,omitzero"`
	Activity    string       `json:"activity,omitzero"`
	Error       string       `json:"error,omitzero"`
	Reason      string       `json:"reason,omitzero"`
	MutedUntil  time.Time    `json:"muted_until,omitzero"`

	// Run is the incarnation that failed or was cancelled, and Failure its error. Stalls
	// has the one stall that the change is about.
	Run     uint64         `json:"run,omitzero"`
	Failure string         `json:"failure,omitzero"`
	Task    uint64         `json:"task,omitzero"`
	Stalls  []engine.Stall `json:"stalls,omitempty"`
}

func changeOf(ev engine.Event, n int) change {
	st := &ev.Stream
	c := change{
		Version: Version, N: n, Rev: ev.Rev, Time: ev.Time, Cause: ev.Cause, From: ev.From, Moved: ev.To != 0,
		State: st.State, Mass: st.Mass, Incarnation: st.Incarnation, Replaced: ev.Replaced, Activity: st.Activity,
		Error: st.Error, Reason: ev.Reason, MutedUntil: st.MutedUntil, Run: ev.Incarnation, Failure: ev.Error, Task: ev.Task,
	}
	if i := stallOf(st, ev.Task); i >= 0 && ev.Cause == engine.CauseStuck {
		c.Stalls = st.Stalls[i : i+1]
	}
	return c
}

func (c change) event(id string) engine.Event {
	ev := engine.Event{
		Rev: c.Rev, Time: c.Time, Cause: c.Cause, From: c.From, Replaced: c.Replaced, Reason: c.Reason,
		Incarnation: c.Run, Error: c.Failure, Task: c.Task,
		Stream: engine.Stream{
			ID: id, State: c.State, Mass: c.Mass, Incarnation: c.Incarnation, Activity: c.Activity, Error: c.Error,
			Muted: !c.MutedUntil.IsZero(), MutedUntil: c.MutedUntil, Stalls: c.Stalls,
		},
	}
	if c.Moved {
		ev.To = c.State
	}
	return ev
}

// changeKey returns the key of a stream's nth change. The keys form a ring, so a change
// overwrites the one that it pushes out of the history.
func changeKey(id string, n int) Key {
	return Key{Changes, id + "/" + strconv.Itoa(n%(historyLength-1))}
}

// firstChange returns the number of the oldest change that r still has.
func (r Record) firstChange() int { return max(1, r.changes-historyLength+1) }

// History returns a stream's last changes, oldest first, or those of all streams and
// sources if id is empty.
func (s *Store) History(ctx context.Context, id string) ([]engine.Event, error) {
	t := s.term.Load()
	if t != nil && t.do(ctx, t.readLedger) != nil {
		t = nil // the backend has all but the very latest
	}
	switch {
	case id != "":
		return s.history(s.Record(id))
	case t != nil:
		return t.recentEvents(), nil
	}
	queues, err := loadQueues(s.backend, func(name string) bool { return name == recentName })
	if err != nil || queues[recentName] == nil {
		return nil, err
	}
	return queues[recentName].events(), nil
}

func (s *Store) history(r Record) (events []engine.Event, err error) {
	for n := r.firstChange(); n <= r.changes; n++ {
		value := r.last
		if n < r.changes {
			if value, err = s.get(changeKey(r.ID, n)); err != nil {
				return nil, err
			}
		}
		if value == nil {
			continue
		}
		c, err := Decode[change](value)
		if err != nil {
			return nil, fmt.Errorf("%w: change %d of %.64q: %w", ErrUnreadable, n, r.ID, err)
		}
		if c.N == n { // the ring can be ahead of the record
			events = append(events, c.event(r.ID))
		}
	}
	return events, nil
}

// Has reports whether the stream's history has ev, as this or another replica saw it.
func (s *Store) Has(ev engine.Event) bool {
	history, _ := s.history(s.Record(ev.Stream.ID)) // in doubt, bad news is told again
	return slices.ContainsFunc(history, func(old engine.Event) bool { return sameEvent(old, ev, s.skew()) })
}
