package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/vitals/vitals/engine"
)

const (
	// announceBatch is how many events of a catch-up are announced together.
	announceBatch = 256
	// closeTimeout bounds the announcing that Close waits for.
	closeTimeout = 10 * time.Second
)

// A term is one spell as leader. A change is first noted in the mirror, then
// announced, and only then stored. So a crash can repeat an event but not lose
// it, and the next leader derives the same id from the same stored record.
type term struct {
	*Store
	writer *writer
	first  bool            // the bucket has had no leader before
	start  engine.Snapshot // the table at the takeover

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

	requests, subErr := t.bucket.nc.Subscribe(t.requestSubject(), t.serve)
	err := t.announceLedger(ctx, waiting)
	if subErr == nil {
		_ = requests.Unsubscribe() // fails only on a closed connection
	}
	if err == nil {
		t.leaveSilences()
	}

	stored, unstored := t.writer.close()
	t.rev = max(t.rev, stored)  // a follower passes on what is left
	t.mirror.read = time.Time{} // it may be ahead of the bucket
	t.leading.Store(false)
	return errors.Join(err, unstored)
}

// announceLedger follows the ledger until it is at its end and waiting has ended.
func (t *term) announceLedger(ctx, waiting context.Context) error {
	rev, last := t.start.Rev, uint64(math.MaxUint64)
	err := t.catchUp(ctx, waiting, t.start)
	t.start, t.first = engine.Snapshot{}, false
	for err == nil && rev < last {
		if waiting.Err() != nil { // an engine that is still running must not keep Close waiting
			last = min(last, t.eng.Stats().Rev)
		}
		events, end := t.eng.Changes(waiting, rev)
		if errors.Is(end, engine.ErrRevision) {
			snap := t.eng.Snapshot()
			rev, err = snap.Rev, t.catchUp(ctx, waiting, snap)
			continue
		}
		if end != nil {
			break
		}
		for _, ev := range events {
			t.note(ev)
			rev = ev.Rev
		}
		err = t.settle(ctx, waiting, rev)
	}
	return err
}

// catchUp announces and stores how the table differs from the mirror.
func (t *term) catchUp(ctx, waiting context.Context, snap engine.Snapshot) error {
	settle := func(least int, done uint64) error {
		if len(t.events) < least {
			return nil
		}
		for i := range t.events {
			t.events[i].Rev = snap.Rev
		}
		return t.settle(ctx, waiting, done)
	}
	for _, s := range snap.Sight {
		if s.Blind || !t.first {
			t.note(engine.Event{Rev: snap.Rev, Time: t.now(), Cause: engine.CauseSnapshot, Source: s.Source, Blind: s.Blind, Reason: s.Reason})
		}
	}
	absent := make(map[string]struct{}, len(t.mirror.records))
	for id := range t.mirror.records {
		absent[id] = struct{}{}
	}
	for st := range snap.Streams {
		delete(absent, st.ID)
		if !t.cfg.Keep(st.ID) || t.mirror.agrees(st) {
			continue
		}
		r, _ := t.mirror.get(st.ID)
		t.noteDifference(r, st)
		if err := settle(announceBatch, 0); err != nil {
			return err
		}
	}
	for id := range absent {
		r, _ := t.mirror.get(id)
		t.noteForgotten(r)
		if err := settle(announceBatch, 0); err != nil {
			return err
		}
	}
	return settle(0, snap.Rev)
}

func (t *term) now() time.Time { return t.eng.Config().Clock.Now().UTC() }

// noteDifference notes the event, if any, that leads from r to st.
func (t *term) noteDifference(r record, st engine.Stream) {
	ev := engine.Event{Time: t.now(), Stream: st}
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
		t.note(engine.Event{Rev: st.Rev, Time: st.Since, Cause: engine.CauseMassSilence, Source: cmp.Or(st.Source, "engine"), Reason: "found on catching up"})
	}
	t.note(ev)
}

func (t *term) noteForgotten(r record) {
	t.note(engine.Event{Time: t.now(), Cause: engine.CauseForgotten, From: r.State, Stream: r.stream()})
}

// note gives ev its id and applies it to the mirror.
func (t *term) note(ev engine.Event) {
	st, m := ev.Stream, &t.mirror
	if st.ID == "" {
		if ev.Cause == engine.CauseMassSilence {
			t.mass = ev.Time
		}
		t.events = append(t.events, Event{ev, hash(t.eng.Life(), ev.Cause.String()+" "+ev.Source, ev.Rev)})
		return
	}
	if !t.cfg.Keep(st.ID) {
		return
	}

	r, known := m.get(st.ID)
	if !known {
		r.Verdict = hash(m.lease.Origin, st.ID, *m.lease.era(st.ID))
	}
	var id string
	switch {
	case ev.Cause == engine.CauseForgotten:
		id = hash(r.Verdict, "forgotten", 0)
		*m.lease.era(st.ID)++
		delete(m.records, st.ID)
	case r.sameVerdict(st):
		id = hash(t.eng.Life(), st.ID+" "+ev.Time.String(), ev.Rev)
		m.put(recordOf(st, r.Verdict))
	default:
		id = hash(r.Verdict, st.State.String(), st.Incarnation)
		m.put(recordOf(st, id))
	}
	if t.changes == nil {
		t.changes = map[string][]byte{}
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
			t.speaking.set(err)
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
	t.events, t.changes = nil, nil
	return t.writer.held.Err()
}
