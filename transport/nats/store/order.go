package store

import (
	"maps"
	"slices"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/engine/cron"
	"github.com/vitals/vitals/internal/storecore"
)

// A request passes orders from a follower to the leader.
type request struct {
	Version int `json:"v"`
	// From is drawn at random each time that a replica begins to follow.
	From   string  `json:"from"`
	Orders []order `json:"orders"`
}

// An answer says that a request is stored, but for the orders of the streams in Refused,
// or why it is not.
type answer struct {
	Version int               `json:"v"`
	Error   string            `json:"error,omitzero"`
	Refused map[string]string `json:"refused,omitempty"`
}

// A refusal is an answer that asking again would not change.
type refusal string

func (r refusal) Error() string { return string(r) }

// An order is a call that the host has made on a follower. It has only what the call
// changed, so that it cannot undo what another replica was told a moment before. With
// nothing but an id, it asks that the stream be stored as the leader has it.
type order struct {
	// N counts a follower's orders from one, so that a request which is sent again is
	// not carried out again.
	N      uint64 `json:"n,omitzero"`
	ID     string `json:"id"`
	Forget bool   `json:"forget,omitzero"`

	Expect bool `json:"expect,omitzero"`
	// Awaited is when Expect made the stream pending, unless the follower has heard it since.
	Awaited  time.Time          `json:"awaited,omitzero"`
	Interval *time.Duration     `json:"interval_ns,omitzero"`
	Cron     *[2]string         `json:"cron,omitzero"` // with its zone
	Grace    *time.Duration     `json:"grace_ns,omitzero"`
	Labels   *map[string]string `json:"labels,omitzero"`

	// MutedUntil is the zero time to end a mute.
	MutedUntil *time.Time            `json:"muted_until,omitempty"`
	Cancels    []engine.Cancellation `json:"cancels,omitempty"`
	Goodbye    *goodbye              `json:"goodbye,omitzero"`
}

// A goodbye is the end of a run, for which a follower's sender awaits an answer.
type goodbye struct {
	Time        time.Time `json:"time"`
	Incarnation uint64    `json:"incarnation,omitzero"`
	Error       string    `json:"error,omitzero"`
}

func goodbyeOf(ev engine.Event) *goodbye {
	if ev.Cause == engine.CauseFailed {
		return &goodbye{ev.Time, ev.Incarnation, ev.Error}
	}
	return &goodbye{Time: ev.Time, Incarnation: ev.Stream.Incarnation}
}

// event returns the goodbye's event, as far as a history is searched by it.
func (g goodbye) event(id string) engine.Event {
	if g.Error != "" {
		return engine.Event{Time: g.Time, Cause: engine.CauseFailed, Incarnation: g.Incarnation, Error: g.Error, Stream: engine.Stream{ID: id}}
	}
	return engine.Event{Time: g.Time, Cause: engine.CauseGoodbye, Stream: engine.Stream{ID: id, State: engine.Left, Incarnation: g.Incarnation}}
}

// orders is all that the host has set on a stream.
type orders struct {
	expected   bool
	policy     engine.Policy
	mutedUntil time.Time
	cancels    []engine.Cancellation
}

func ordersOf(st *engine.Stream) orders {
	return orders{st.Expected, st.Policy, st.MutedUntil, st.Cancels}
}

func (o orders) stream() engine.Stream {
	return engine.Stream{Expected: o.expected, Policy: o.policy, Muted: !o.mutedUntil.IsZero(), MutedUntil: o.mutedUntil, Cancels: o.cancels}
}

func (o orders) none() bool { return !o.expected && o.mutedUntil.IsZero() && len(o.cancels) == 0 }

// orderFor returns the order that leads from was to the stream of ev, if there is one.
func orderFor(was orders, ev engine.Event) (o order, ok bool) {
	st, p, q := &ev.Stream, &was.policy, &ev.Stream.Policy
	o.ID = st.ID
	if q.Cron != p.Cron || q.TZ != p.TZ {
		o.Cron = &[2]string{q.Cron, q.TZ}
	}
	if !storecore.SameDuration(p.Interval, q.Interval) {
		o.Interval = &q.Interval
	}
	if !storecore.SameDuration(p.Grace, q.Grace) {
		o.Grace = &q.Grace
	}
	if !maps.Equal(p.Labels, q.Labels) {
		o.Labels = new(map[string]string{})
		maps.Copy(*o.Labels, q.Labels)
	}
	if ev.To == engine.Pending {
		o.Awaited = ev.Time
	}
	o.Expect = st.Expected && (!was.expected || ev.To == engine.Pending || o.Cron != nil || o.Interval != nil || o.Grace != nil || o.Labels != nil)

	// A mute runs out on each replica by itself, and the leader's may have been extended.
	ranOut := !st.Muted && !ev.Time.Before(was.mutedUntil)
	if !ranOut && !storecore.SameMute(new(was.stream()), st) {
		o.MutedUntil = &st.MutedUntil
	}
	o.Cancels = slices.DeleteFunc(slices.Clone(st.Cancels), func(c engine.Cancellation) bool { return slices.Contains(was.cancels, c) })
	return o, o.Expect || o.MutedUntil != nil || len(o.Cancels) > 0
}

// carryOut repeats the call on the leader's engine.
func (o order) carryOut(eng *engine.Engine) error {
	if o.Forget {
		eng.Forget(o.ID)
	}
	if o.Goodbye != nil {
		return eng.Observe(engine.Beat{ID: o.ID, Goodbye: true, Incarnation: o.Goodbye.Incarnation, Error: o.Goodbye.Error})
	}
	if o.Expect {
		if err := o.expect(eng); err != nil {
			return err
		}
	}
	if st, _ := eng.Stream(o.ID); o.MutedUntil != nil && !storecore.SameMute(&st, new(orders{mutedUntil: *o.MutedUntil}.stream())) {
		if err := eng.Mute(o.ID, max(0, o.MutedUntil.Sub(eng.Config().Clock.Now()))); err != nil {
			return err
		}
	}
	if len(o.Cancels) == 0 {
		return nil
	}
	// Cancel would name the last beat that the leader has heard, and so end later work too.
	st, ok := eng.Stream(o.ID)
	if !ok {
		return engine.ErrNoStream
	}
	for _, c := range o.Cancels {
		same := func(old engine.Cancellation) bool { return old.Incarnation == c.Incarnation }
		if i := slices.IndexFunc(st.Cancels, same); i < 0 {
			st.Cancels = append(st.Cancels, c)
		} else if c.Seq >= st.Cancels[i].Seq {
			st.Cancels[i] = c
		}
	}
	return eng.AdoptPolicy(st)
}

func (o order) expect(eng *engine.Engine) error {
	var opts []engine.ExpectOption
	// If the awaited run has begun, as the follower has heard or as the clocks show beyond
	// their error, it may be over, and must not be awaited again.
	if held, _ := eng.Stream(o.ID); o.Awaited.IsZero() || held.Since.Sub(o.Awaited) > eng.Config().Interval {
		opts = append(opts, engine.StayLeft())
	}
	switch {
	case o.Cron != nil && o.Cron[0] != "":
		schedule, err := cron.Parse(o.Cron[0], o.Cron[1])
		if err != nil {
			return err
		}
		opts = append(opts, engine.WithSchedule(schedule))
	case o.Interval != nil:
		opts = append(opts, engine.WithInterval(*o.Interval))
	case o.Cron != nil:
		opts = append(opts, engine.WithSchedule(nil))
	}
	if o.Grace != nil {
		opts = append(opts, engine.WithGrace(*o.Grace))
	}
	if o.Labels != nil {
		opts = append(opts, engine.WithLabels(*o.Labels))
	}
	return eng.Expect(o.ID, opts...)
}
