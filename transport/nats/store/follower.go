package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
)

// A follower is what a replica keeps while another leads.
type follower struct {
	name    string // see request.From
	given   uint64 // counts its orders
	ledger  *engine.Reader
	orders  map[string]orders // as of the last event read, of the streams that have any
	changed map[string]bool   // streams whose records have changes that are yet to be adopted
	pending []order           // yet to be stored by the leader
	recent  []observation     // what the leader may have missed

	// refused has the leader's refusals of which no call of Sync has been told. An order may
	// be passed on before its caller has begun to wait.
	refused map[string]lateRefusal

	// adopted has the streams as they were just adopted, and zero if they were forgotten.
	// Their events must not go back to the leader as orders.
	adopted map[string]engine.Stream

	failed     time.Time // when the bucket last failed
	blindSince time.Time // since when this replica has heard what the leader cannot
}

// An observation is an event of a follower's engine, and when it was read.
type observation struct {
	engine.Event
	at     time.Time
	passed bool // the leader has been told of it
}

func newFollower(eng *engine.Engine, afterRev uint64) follower {
	return follower{
		name: rand.Text(), ledger: eng.NewReader(engine.ReaderConfig{SinceRev: &afterRev}),
		orders: map[string]orders{}, changed: map[string]bool{}, refused: map[string]lateRefusal{},
	}
}

func (f *follower) add(o order) {
	f.given++
	o.N = f.given
	f.pending = append(f.pending, o)
	delete(f.refused, o.ID)
}

// takeRecent empties the recent events, and returns those up to a revision.
func (f *follower) takeRecent(rev uint64) (events []engine.Event) {
	for _, o := range f.recent {
		if o.Rev <= rev {
			events = append(events, o.Event)
		}
	}
	f.recent = nil
	return events
}

// stepDown makes a follower of a leader that had stored the ledger up to rev. It passes
// on the orders that came after that, and if it stored nothing, those that it began with.
func (s *Store) stepDown(rev uint64) {
	s.follower, s.backend.stale = newFollower(s.eng, max(rev, s.began)), true
	s.backend.repairs = s.backend.lease.Repairs
	if rev < s.began {
		for _, o := range s.inherited {
			s.follower.add(o)
		}
	}
	_ = s.backend.Scan(storecore.Streams, func(id string, _ []byte) error { // a mirror does not fail
		r := s.core.Record(id)
		s.follower.hold(&r.Stream)
		return nil
	})
}

// follow returns a term once it has won the lease, or nil when ctx ends or the engine
// proves to be closed.
func (s *Store) follow(ctx context.Context) (t *storecore.Term) {
	written := make(chan struct{}, 1)
	news, _ := s.nc.Subscribe(s.cfg.subject(), func(msg *nats.Msg) { // both calls fail only on a closed connection
		if msg.Reply == "" && len(written) == 0 {
			written <- struct{}{}
		}
	})
	defer func() { _ = news.Unsubscribe() }()

	for t == nil {
		var waiters []*waiter
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(s.cfg.period()):
		case <-written:
		case w := <-s.syncs:
			waiters = s.gather(w)
		}
		var err error
		t, err = s.step(ctx, waiters)
		if errors.Is(err, storecore.ErrDeposed) || ctx.Err() != nil {
			err = nil // another replica was quicker
		}
		for _, w := range waiters {
			w.answer(cmp.Or(err, errors.New("the lease is passing to another replica")))
		}
		if errors.Is(err, engine.ErrClosed) {
			return nil
		}
		s.core.Storing.Set(err)
	}
	return t
}

// step catches up with the bucket and the ledger. It then takes over if it should, and
// otherwise passes its orders on.
func (s *Store) step(ctx context.Context, waiters []*waiter) (*storecore.Term, error) {
	f, b := &s.follower, s.backend
	err := s.catchUp(ctx)
	if errors.Is(err, nats.ErrNoResponders) || err == nil && b.lapsed() {
		// This finds a bucket that is gone. And a copy can answer reads in an outage, but
		// nobody can renew a lease, so the holder gets its chance afterwards.
		_, _, unreachable := b.bucket.currentLease()
		err = cmp.Or(unreachable, err)
	}
	switch {
	case err != nil:
		f.failed = time.Now()
		return nil, err
	case b.lease.Holder == "", s.hearsMore(),
		b.lapsed() && time.Since(f.failed) > max(s.cfg.Lease, s.cfg.patience()+s.cfg.period()):
		return s.takeOver()
	}
	return nil, s.forward(ctx, s.cfg.Lease/2, waiters) // a leader that is silent must not delay its replacement for long
}

// catchUp reads the bucket and the ledger, and adopts the stored orders of each stream for
// which this replica has none of its own to pass on.
func (s *Store) catchUp(ctx context.Context) error {
	err := s.backend.update(ctx, s.backend.bucket, false, s.follower.changed)
	s.readLedger()
	busy := map[string]bool{}
	for _, o := range s.follower.pending {
		busy[o.ID] = true
	}
	s.adopt(func(id string) bool { return !busy[id] })
	return err
}

// hearsMore reports whether this replica has, for a whole lease, heard through all its
// sources while the leader was blind to one of them. The wait is for an outage that
// they shared, and whose end they see at different times.
func (s *Store) hearsMore() bool {
	f, sight := &s.follower, s.eng.Sight()
	more := !slices.ContainsFunc(sight, func(v engine.Sight) bool { return v.Blind }) &&
		slices.ContainsFunc(sight, func(v engine.Sight) bool { return slices.Contains(s.backend.lease.Blind, v.Source) })
	if !more {
		f.blindSince = time.Time{}
	} else if f.blindSince.IsZero() {
		f.blindSince = time.Now()
	}
	return more && time.Since(f.blindSince) > s.cfg.Lease
}

// adopt repeats here the orders that the leader has stored, for the changed streams that
// are ready.
func (s *Store) adopt(ready func(id string) bool) {
	f := &s.follower
	f.adopted = map[string]engine.Stream{}
	for id := range f.changed {
		if !ready(id) {
			continue
		}
		delete(f.changed, id)
		stored := s.core.Record(id).Stream
		held, known := s.eng.Stream(id)
		// The host may have given another order since the ledger was read. An earlier one
		// of its own, which the leader has stored, must not undo that.
		read := f.orders[id].stream()
		// Expect has a stream beat again, which is right only if the leader's did.
		awaited := held.State == engine.Left && stored.State == engine.Pending && !storecore.Supersedes(held, stored)
		switch {
		case !s.core.Keeps(id), !known && (!stored.Expected || stored.State == engine.Left):
		case stored.State == 0:
			f.adopted[id] = stored
			s.eng.Forget(id)
		case awaited || !storecore.SameOrders(&stored, &read):
			// What a full table refuses now, a takeover tries again.
			if f.adopted[id] = stored; s.eng.AdoptPolicy(stored) == nil && awaited {
				_ = s.eng.Expect(id)
			}
		}
	}
	s.readLedger()
	f.adopted = nil
}

// readLedger takes from the engine's new events what the leader may not know.
func (s *Store) readLedger() {
	f, forgotten := &s.follower, map[string]uint64{}
	for end, rev := s.eng.Rev(), uint64(0); rev < end; {
		update, err := f.ledger.Next(storecore.NoWait)
		if err != nil {
			break
		}
		if snap := update.Snapshot; snap != nil {
			s.readSnapshot(snap)
			rev = snap.Rev
		}
		for _, ev := range update.Events {
			if rev = ev.Rev; ev.Stream.ID != "" && s.core.Keeps(ev.Stream.ID) {
				s.readEvent(ev, forgotten)
			}
		}
	}
	if len(forgotten) > 0 { // in one pass, since a whole fleet can be forgotten at once
		f.recent = slices.DeleteFunc(f.recent, func(o observation) bool { return o.Rev < forgotten[o.Stream.ID] })
	}

	// A leader that had nothing left to store, a lease after an event, has stored it.
	settled := s.backend.caughtUp.Add(-s.cfg.Lease)
	n, _ := slices.BinarySearchFunc(f.recent, settled, func(o observation, t time.Time) int { return o.at.Compare(t) })
	f.recent = slices.Delete(f.recent, 0, max(n, len(f.recent)-s.eng.Config().LedgerSize))
}

// readEvent reads one event, and notes its revision in forgotten if it forgets its stream.
func (s *Store) readEvent(ev engine.Event, forgotten map[string]uint64) {
	f, st := &s.follower, &ev.Stream
	adopted, echo := f.adopted[st.ID]
	switch ev.Cause {
	case engine.CauseForgotten:
		forgotten[st.ID] = ev.Rev
		// What the engine forgets by itself is for the leader's engine to decide.
		if !ev.Evicted && (!echo || adopted.State != 0) {
			f.add(order{ID: st.ID, Forget: true})
		}
		delete(f.orders, st.ID)
		return
	case engine.CauseExpected, engine.CauseMuted, engine.CauseUnmuted, engine.CauseCancelled:
		if echo && ev.Cause == engine.CauseExpected && storecore.SamePolicy(&adopted, st) {
			f.hold(st)
			return
		}
		if o, ok := orderFor(f.orders[st.ID], ev); ok {
			f.add(o)
		}
	}
	if f.hold(st); ev.To != 0 || ev.Cause == engine.CauseRestarted || storecore.IsNews(ev.Cause) {
		f.recent = append(f.recent, observation{Event: ev, at: time.Now()})
	}
}

// readSnapshot finds the orders and bad news in the events that the follower has missed.
func (s *Store) readSnapshot(snap *engine.Snapshot) {
	f := &s.follower
	for _, ev := range snap.Missed {
		if ev.Stream.ID != "" && s.core.Keeps(ev.Stream.ID) {
			ev.Rev = 0 // it has the snapshot's, and came at any time before
			f.recent = append(f.recent, observation{Event: ev, at: time.Now()})
		}
	}
	before := f.orders
	f.orders = map[string]orders{}
	for st := range snap.Streams {
		was := before[st.ID]
		if delete(before, st.ID); !s.core.Keeps(st.ID) {
			continue
		}
		f.hold(&st)
		if o, ok := orderFor(was, engine.Event{Time: s.eng.Config().Clock.Now(), Stream: st}); ok {
			if r := s.core.Record(st.ID); !storecore.SameOrders(&r.Stream, &st) {
				f.add(o)
			}
		}
	}
	for id, was := range before {
		if _, echo := f.adopted[id]; was.expected && !echo { // the engine never forgets such a stream by itself
			f.add(order{ID: id, Forget: true})
		}
	}
}

// hold notes the orders that a stream now has.
func (f *follower) hold(st *engine.Stream) {
	if o := ordersOf(st); o.none() {
		delete(f.orders, st.ID)
	} else {
		f.orders[st.ID] = o
	}
}
