package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/catchup"
)

const (
	// announceBatch is how many events of a catch-up are announced together.
	announceBatch = 256
	// closeTimeout bounds the announcing that Close waits for.
	closeTimeout = 10 * time.Second
)

// A term is one period as leader. A change is first noted in the mirror, then
// announced, and only then stored. So a crash can repeat an event but not lose
// it, and the next leader derives the same id from the same stored record.
type term struct {
	*Store
	writer *writer
	first  bool          // the bucket has had no leader before
	next   engine.Update // read from the ledger; at first, the table at the takeover

	events  []Event           // noted, and not yet announced
	changes map[string][]byte // their records
	mass    time.Time         // of the last mass silence noted
}

// lead runs the term until stop ends, the engine closes or it is deposed.
func (t *term) lead(stop context.Context) error {
	// What is already due when stop ends gets some time to go out.
	ctx, cancel := context.WithCancel(t.writer.held)
	defer cancel()
	defer context.AfterFunc(stop, func() {
		sleep(ctx, closeTimeout)
		cancel()
	})()
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	defer context.AfterFunc(stop, stopWaiting)()

	from := t.next.Snapshot.Rev
	requests, _ := t.nc.Subscribe(t.requestSubject(), t.serve) // both fail only on a closed connection
	err := t.announceLedger(ctx, waiting)
	_ = requests.Unsubscribe()
	if err == nil {
		t.storeSilences()
	}

	stored, unstored := t.writer.close()
	t.ledger = t.readerAfter(max(from, stored)) // a follower passes on what is left
	t.mirror.read = time.Time{}                 // it may be ahead of the bucket
	t.leading.Store(false)
	return errors.Join(err, unstored)
}

// announceLedger follows the ledger until it is at its end and waiting has ended.
func (t *term) announceLedger(ctx, waiting context.Context) error {
	for last := uint64(math.MaxUint64); ; {
		var rev uint64
		if snap := t.next.Snapshot; snap != nil {
			if err := t.catchUp(ctx, waiting, *snap); err != nil {
				return err
			}
			rev, t.first = snap.Rev, false
		}
		for _, ev := range t.next.Events {
			t.note(ev)
			rev = ev.Rev
		}
		if waiting.Err() != nil { // an engine that is still running must not keep Close waiting
			last = min(last, t.eng.Rev())
		}
		err := t.settle(ctx, waiting, rev)
		if err != nil || rev >= last {
			return err
		}
		if t.next, err = t.ledger.Next(waiting); err != nil {
			return nil //nolint:nilerr // the ledger has been read to its end
		}
	}
}

// catchUp notes how the table differs from the mirror, and announces it in batches.
func (t *term) catchUp(ctx, waiting context.Context, snap engine.Snapshot) error {
	stored := catchup.Known{
		Source: func(s engine.Sight) bool { return t.first && !s.Blind }, // what earlier leaders said is not stored
		Stream: func(st engine.Stream) bool { return !t.cfg.Keep(st.ID) || t.mirror.agrees(st) },
		IDs:    maps.Keys(t.mirror.records),
		Last:   func(id string) engine.Stream { return t.mirror.get(id).stream() },
	}
	for ev := range stored.Events(snap, t.now()) {
		if ev.To == 0 {
			t.note(ev)
		} else {
			t.noteDifference(ev.Stream, snap.Rev)
		}
		if len(t.events) >= announceBatch {
			if err := t.settle(ctx, waiting, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *term) now() time.Time { return t.eng.Config().Clock.Now().UTC() }

// noteDifference notes the event, if any, that leads from the mirror to st.
func (t *term) noteDifference(st engine.Stream, rev uint64) {
	r, ev := t.mirror.get(st.ID), engine.Event{Rev: rev, Time: t.now(), Stream: st}
	if r.Incarnation != st.Incarnation {
		ev.Replaced = r.Incarnation
	}
	switch {
	case r.State != st.State:
		ev.Time, ev.Cause, ev.From, ev.To = st.Since, cmp.Or(st.Cause, engine.CauseSnapshot), r.State, st.State
	case r.Incarnation != st.Incarnation:
		ev.Cause = engine.CauseRestarted
	case !r.sameSettings(st):
		ev.Cause = engine.CauseUpdated
	default:
		return
	}
	// Whoever pages once for a mass silence ignores the deaths that it marks.
	if ev.To == engine.Dead && st.Mass && st.Since.Sub(t.mass) > st.Timeout {
		t.note(engine.Event{Rev: rev, Time: st.Since, Cause: engine.CauseMassSilence, Source: cmp.Or(st.Source, "engine"), Reason: "found on catching up"})
	}
	t.note(ev)
}

// note gives ev its id and applies it to the mirror.
func (t *term) note(ev engine.Event) {
	st, m := ev.Stream, &t.mirror
	if st.ID == "" {
		if ev.Cause == engine.CauseMassSilence {
			t.mass = ev.Time
		}
		t.events = append(t.events, Event{ev, hash(t.ledger.Cursor(ev.Rev), ev.Cause.String()+" "+ev.Source, 0)})
		return
	}
	if !t.cfg.Keep(st.ID) {
		return
	}

	r := m.get(st.ID)
	if !m.has(st.ID) {
		r.Verdict = hash(m.lease.Origin, st.ID, *m.lease.era(st.ID))
	}
	var id string
	switch {
	case ev.Cause == engine.CauseForgotten:
		id = hash(r.Verdict, "forgotten", 0)
		*m.lease.era(st.ID)++
		delete(m.records, st.ID)
	case r.sameVerdict(st):
		id = hash(t.ledger.Cursor(ev.Rev), st.ID+" "+ev.Time.String(), 0)
		m.put(recordOf(st, r.Verdict))
	default:
		id = hash(r.Verdict, st.State.String(), st.Incarnation)
		m.put(recordOf(st, id))
	}
	t.events, t.changes[st.ID] = append(t.events, Event{ev, id}), m.records[st.ID].value
}

func hash(base, what string, n uint64) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d", base, what, n))
	return hex.EncodeToString(sum[:12])
}

// settle announces what has been noted, trying again until waiting ends, and
// hands it to the writer. Rev, unless zero, is how far that covers the ledger.
func (t *term) settle(ctx, waiting context.Context, rev uint64) error {
	if len(t.events) > 0 {
		t.writer.lag()
	}
	for t.cfg.Announce != nil && len(t.events) > 0 {
		err := t.writer.awaitLease(ctx)
		if err == nil {
			err = t.cfg.Announce(ctx, t.events)
		}
		if ctx.Err() == nil {
			t.announcing.set(err)
		}
		if err == nil {
			break
		}
		if !sleep(waiting, min(t.cfg.period(), retryDelay)) {
			return fmt.Errorf("the last changes were not announced, and so not stored: %w", err)
		}
	}
	t.mirror.lease.Streams = len(t.mirror.records)
	t.writer.add(t.changes, t.mirror.lease, rev)
	t.events, t.changes = nil, map[string][]byte{}
	return t.writer.held.Err()
}
