package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
)

// An observation is a verdict that a follower reached, and when it read of it.
type observation struct {
	stream engine.Stream
	at     time.Time
}

// A request passes an Expect or a Forget from a follower to the leader.
type request struct {
	record
	Forget bool `json:"forget,omitzero"`
}

func (s *Store) requestSubject() string { return "_VITALS." + s.cfg.Bucket }

// follow returns a term once it has won the lease, or nil when ctx ends or the
// engine proves to be closed.
func (s *Store) follow(ctx context.Context) (t *term) {
	var outage time.Time // when the store last failed
	for t == nil && sleep(ctx, s.cfg.period()) {
		err := s.refresh(ctx)
		switch {
		case err != nil:
			outage = time.Now()
		case s.mirror.lease.Holder == "":
			t, err = s.takeOver(ctx)
		case s.mirror.lapsed():
			// A copy can answer reads in an outage, but nobody can renew a lease.
			// So the holder gets its chance afterwards.
			if _, _, err = s.bucket.currentLease(); err != nil {
				outage = time.Now()
			} else if time.Since(outage) > max(s.cfg.Lease, s.cfg.patience()+s.cfg.period()) {
				t, err = s.takeOver(ctx)
			}
		default:
			err = s.forward(ctx, s.cfg.period()) // a leader that is silent must not delay its replacement
		}
		if errors.Is(err, engine.ErrClosed) {
			break
		}
		if !errors.Is(err, errLeaseChanged) && ctx.Err() == nil {
			s.storing.set(err)
		}
	}
	return t
}

// refresh catches up with the bucket and the ledger, and repeats here the calls
// of Expect and Forget that the leader has stored.
func (s *Store) refresh(ctx context.Context) error {
	first, touched := s.mirror.records == nil, map[string]bool{}
	err := s.mirror.update(ctx, s.bucket, s.cfg.markerLife(), touched)
	s.readLedger(nil)
	if first {
		return err // restore is about to bring all of it
	}
	for _, req := range s.pending {
		delete(touched, req.ID)
	}
	repeated := map[string]bool{}
	for id := range touched {
		r := s.mirror.get(id)
		held, _ := s.eng.Stream(id)
		switch {
		case !s.cfg.Keep(id):
		case !s.mirror.has(id):
			s.eng.Forget(id)
		case held.State == engine.Left:
			// Expect would have it beat again, which is right only if the leader's did.
			if r.State == engine.Pending && !supersedes(held, r.stream()) {
				repeated[id] = s.expect(r) == nil
			}
		case r.Expected && r.State != engine.Left && !r.sameSettings(held):
			repeated[id] = s.expect(r, engine.StayLeft()) == nil // what a full table refuses now, a takeover tries again
		}
	}
	s.readLedger(repeated) // now, while those calls agree with the mirror, so that none is sent back
	return err
}

func (s *Store) expect(r record, opts ...engine.ExpectOption) error {
	return s.eng.Expect(r.ID, append(opts, engine.WithInterval(r.Declared), engine.WithLabels(r.Labels))...)
}

// readLedger takes from the engine's new events what the leader may not know.
// Repeated has the streams whose Expect came from the leader.
func (s *Store) readLedger(repeated map[string]bool) {
	for update, err := s.ledger.Next(noWait); err == nil; update, err = s.ledger.Next(noWait) {
		if update.Snapshot != nil {
			for st := range update.Snapshot.Streams {
				if st.Expected {
					s.remember(engine.Event{Cause: engine.CauseExpected, Stream: st}, false)
				}
			}
		}
		for _, ev := range update.Events {
			s.remember(ev, repeated[ev.Stream.ID])
		}
	}

	// A leader that had nothing left to store, a lease after a verdict, has stored it.
	settled := s.mirror.caughtUp.Add(-s.cfg.Lease)
	n, _ := slices.BinarySearchFunc(s.recent, settled, func(o observation, t time.Time) int { return o.at.Compare(t) })
	s.recent = slices.Delete(s.recent, 0, max(n, len(s.recent)-s.eng.Config().LedgerSize))
}

func (s *Store) remember(ev engine.Event, repeated bool) {
	st := ev.Stream
	if st.ID == "" || !s.cfg.Keep(st.ID) {
		return
	}
	queued := func() bool { return slices.ContainsFunc(s.pending, func(r request) bool { return r.ID == st.ID }) }
	switch {
	case ev.Cause == engine.CauseExpected:
		// The mirror cannot tell whether the leader awaits this run or the one before.
		awaited := ev.To == engine.Pending && !repeated
		if awaited || !s.mirror.get(st.ID).sameSettings(st) || queued() {
			s.pending = append(s.pending, request{record: recordOf(st, "")})
		}
		if awaited {
			s.recent = append(s.recent, observation{st, time.Now()})
		}
	case ev.Cause == engine.CauseForgotten:
		s.recent = slices.DeleteFunc(s.recent, func(o observation) bool { return o.stream.ID == st.ID })
		// What the engine forgets by itself is for the leader's engine to decide.
		if !ev.Evicted && (s.mirror.has(st.ID) || queued()) {
			s.pending = append(s.pending, request{recordOf(st, ""), true})
		}
	case ev.To != 0 || ev.Cause == engine.CauseRestarted:
		s.recent = append(s.recent, observation{st, time.Now()})
	}
}

// forward hands pending requests to the leader, as many as it can within limit.
func (s *Store) forward(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for sent := 0; len(s.pending) > 0; sent++ {
		req := s.pending[0]
		held, _ := s.eng.Stream(req.ID)
		req.LastBeat = held.LastBeat
		if _, err := s.nc.RequestWithContext(ctx, s.requestSubject(), encode(req)); err != nil {
			if sent > 0 {
				return nil
			}
			return fmt.Errorf("pass %q on to the leader: %w", req.ID, explain(s.nc, err))
		}
		s.pending = s.pending[1:]
	}
	return nil
}

// forwardLast hands over what is left when a follower closes.
func (s *Store) forwardLast() error {
	for s.readLedger(nil); len(s.pending) > 0; {
		if err := s.forward(context.Background(), s.cfg.patience()); err != nil {
			return fmt.Errorf("%d changes were not stored: %w", len(s.pending), err)
		}
	}
	return nil
}

// serve carries out a follower's request on the leader.
func (s *Store) serve(msg *nats.Msg) {
	req, err := decode[request](msg.Data)
	held, _ := s.eng.Stream(req.ID)
	switch {
	case err != nil:
	case req.Forget:
		s.eng.Forget(req.ID)
	case !req.LastBeat.IsZero() || held.Since.Sub(req.Since) > s.eng.Config().Interval:
		// The awaited run has begun, as the follower has heard or as the clocks
		// show beyond their error. If it is over, it must not be awaited again.
		err = s.expect(req.record, engine.StayLeft())
	default:
		err = s.expect(req.record)
	}
	if errors.Is(err, engine.ErrClosed) {
		return // the follower will ask the next leader
	}
	if err != nil {
		s.log.Warn("vitals: refused a follower's request", "error", err)
	}
	_ = msg.Respond(nil) // without an answer the follower asks again
}
