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
	if errors.Is(err, errLeaseChanged) {
		m.read = time.Time{} // the bucket may even be a new one
	}
	if err != nil {
		return nil, err
	}
	t := &term{Store: s, writer: startWriter(s, l, seq, began), first: m.leaseSeq == 0, changes: map[string][]byte{}}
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
	t.next.Snapshot = s.snapshot()
	s.ledger = s.readerAfter(t.next.Snapshot.Rev)
	for i := range t.events {
		t.events[i].Rev = t.next.Snapshot.Rev // replayed events are part of the catch-up
	}
	s.leading.Store(true)
	s.log.Info("vitals: leading", "name", s.cfg.Name, "streams", len(m.records))
	return t, nil
}

// replay notes what this replica saw as a follower and the last leader did not
// store, since the table does not show a stream that has died and come back.
func (t *term) replay() {
	for _, req := range t.pending {
		if r := t.mirror.get(req.ID); r.State != 0 && req.Forget {
			t.note(engine.Event{Time: t.now(), Cause: engine.CauseForgotten, From: r.State, Stream: r.stream()})
		}
	}
	// All up to the verdict that is stored has been announced.
	announced := map[string]int{}
	for i, o := range t.recent {
		if r := t.mirror.get(o.stream.ID); r.sameVerdict(o.stream) && r.Since.Sub(o.stream.Since).Abs() < t.eng.Config().Interval {
			announced[r.ID] = i + 1
		}
	}
	for i, o := range t.recent {
		if r := t.mirror.get(o.stream.ID); i >= announced[o.stream.ID] && (r.State == 0 || supersedes(o.stream, r.stream())) {
			t.noteDifference(o.stream, 0)
		}
	}
	t.pending, t.recent = nil, nil
}

// restore gives the engine each stored stream that it lacks or knows less well.
func (s *Store) restore() error {
	if s.mirror.leaseSeq == 0 {
		return nil // nobody came before, so there is no gap and no revision to avoid
	}
	streams := map[decision][]engine.Stream{}
	for id, p := range s.mirror.records {
		if !s.cfg.Keep(id) {
			delete(s.mirror.records, id) // so it is left alone
			continue
		}
		if held, _ := s.eng.Stream(id); !s.mirror.agrees(held) || p.silent {
			r := s.mirror.get(id)
			d := decide(r, held, s.eng.Config().Interval)
			streams[d] = append(streams[d], r.stream())
		}
	}
	err := cmp.Or(s.eng.Restore(streams[merge]), s.eng.Adopt(streams[adopt]))
	for _, st := range streams[merge] {
		if _, ok := s.eng.Stream(st.ID); !ok {
			delete(s.mirror.records, st.ID) // or it would be taken for forgotten
		}
	}
	if all, ok := err.(interface{ Unwrap() []error }); ok {
		return all.Unwrap()[0] // there can be a million
	}
	return err
}
