package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/vitals/vitals/engine"
)

// takeOver claims the lease that the mirror has. Every commit ends with the lease,
// so if the claim succeeds the mirror lacks nothing.
func (s *Store) takeOver(ctx context.Context) (*term, error) {
	m := &s.mirror
	l := m.lease
	l.Version, l.Origin, l.Term = version, cmp.Or(l.Origin, rand.Text()), rand.Text()
	l.Holder, l.DurationMS = s.cfg.Name, s.cfg.Lease.Milliseconds()
	l.Streams = len(m.records)
	began := time.Now()
	seq, err := s.bucket.commit(ctx, nil, l, m.leaseSeq)
	if errors.Is(err, errOutrun) {
		m.read = time.Time{} // the bucket may even be a new one
	}
	if err != nil {
		return nil, err
	}
	t := &term{Store: s, writer: startWriter(s, l, seq, began), first: m.leaseSeq == 0}
	s.readLedger(nil)
	m.lease.Origin = l.Origin
	t.replay()
	if err := s.restore(); errors.Is(err, engine.ErrClosed) {
		_, _ = t.writer.close() // at worst the lease runs out
		return nil, err
	} else if err != nil {
		s.log.Error("vitals: some stored streams cannot be watched", "error", err)
	}
	t.clearSilences(l)
	t.start = s.eng.Snapshot()
	s.rev = t.start.Rev
	s.leading.Store(true)
	s.log.Info("vitals: leading", "name", s.cfg.Name, "streams", len(m.records))
	return t, nil
}

// replay notes what this replica saw as a follower and the last leader did not
// store, since the table does not show a stream that has died and come back.
func (t *term) replay() {
	for _, req := range t.pending {
		if r, ok := t.mirror.get(req.ID); ok && req.Forget {
			t.noteForgotten(r)
		}
	}
	// All up to the verdict that is stored has been announced.
	announced := map[string]int{}
	for i, o := range t.recent {
		r, _ := t.mirror.get(o.stream.ID)
		if r.sameVerdict(o.stream) && r.Since.Sub(o.stream.Since).Abs() < t.eng.Config().Interval {
			announced[r.ID] = i + 1
		}
	}
	for i, o := range t.recent {
		if r, ok := t.mirror.get(o.stream.ID); i >= announced[o.stream.ID] && (!ok || supersedes(o.stream, r.stream())) {
			t.noteDifference(r, o.stream)
		}
	}
	t.pending, t.recent = nil, nil
}

// restore gives the engine each stored stream that it lacks or knows less well.
func (s *Store) restore() error {
	if s.mirror.leaseSeq == 0 {
		return nil // nobody came before, so there is no gap and no revision to avoid
	}
	var streams []engine.Stream
	for id, p := range s.mirror.records {
		if !s.cfg.Keep(id) {
			delete(s.mirror.records, id) // so it is left alone
			continue
		}
		held, ok := s.eng.Stream(id)
		if ok && s.mirror.agrees(held) && !p.silent {
			continue
		}
		r, _ := s.mirror.get(id)
		stored := r.stream()
		if r.State == engine.Pending {
			// A job is often expected again as it ends, and this replica may have heard
			// that end a moment later. One that the leader missed has been replayed.
			stored.Since = r.Since.Add(s.eng.Config().Interval)
		}
		if ok && !r.sameVerdict(held) && !supersedes(held, stored) {
			ok = !s.eng.Forget(id) // Restore does not overrule the table
		}
		if !ok || !r.sameSettings(held) || p.silent {
			streams = append(streams, r.stream())
		}
	}
	err := s.eng.Restore(streams)
	if err == nil {
		return nil
	}
	for _, st := range streams {
		if _, ok := s.eng.Stream(st.ID); !ok {
			delete(s.mirror.records, st.ID) // or it would be taken for forgotten
		}
	}
	if all, ok := err.(interface{ Unwrap() []error }); ok {
		return all.Unwrap()[0] // there can be a million
	}
	return err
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
