package engine

import (
	"context"
	"iter"
	"sync"
)

// A Subscription reads the engine's events in order. It is only a place in the
// ledger: it needs no closing, and cannot slow the engine.
//
// One that falls more than LedgerSize events behind is caught up from the table.
// It gets one event with [CauseSnapshot] for each stream whose state or
// incarnation changed meanwhile, and for each source whose sight did, after the
// latest mass silence that it missed. So it hears of every stream that is now
// dead or stuck, and not twice. It does not hear of streams forgotten meanwhile.
type Subscription struct {
	engine *Engine

	mu      sync.Mutex
	at      cursor
	missed  uint64   // in a catch-up, the revisions after this one and up to at
	shards  []shard  // and the shards still to be searched for them
	pending []*entry // found, and not yet delivered
}

// Subscribe returns a subscription to every change from now on.
func (e *Engine) Subscribe() *Subscription {
	at, _ := e.ledger.end()
	return &Subscription{engine: e, at: at}
}

// Events yields events as they happen, until ctx ends or the engine is closed
// and the last has been read. The loop's body may call the engine. After a break,
// another call goes on from the next event.
func (s *Subscription) Events(ctx context.Context) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		for ctx.Err() == nil {
			en, pos := s.next()
			if en == nil {
				if s.engine.ledger.wait(ctx, pos) != nil {
					return
				}
			} else if !yield(s.engine.eventOf(en)) {
				return
			}
		}
	}
}

// Drain returns the events not yet read, without waiting.
func (s *Subscription) Drain() []Event {
	var events []Event
	for en, _ := s.next(); en != nil; en, _ = s.next() {
		events = append(events, s.engine.eventOf(en))
	}
	return events
}

// next returns the next entry, or nil and the position to wait for.
func (s *Subscription) next() (*entry, uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.pending) == 0 {
		s.pending = nil
		if len(s.shards) > 0 {
			s.shards[0].locked(s.findMissed)
			s.shards = s.shards[1:]
			continue
		}
		en, ok := s.engine.ledger.read(s.at.pos)
		if !ok {
			s.beginCatchUp()
			continue
		}
		if en != nil {
			s.at = cursor{en.pos + 1, en.rev}
		}
		return en, s.at.pos
	}
	en := s.pending[0]
	s.pending = s.pending[1:]
	return en, s.at.pos
}

// beginCatchUp skips to the ledger's end. Changes past that end are left for the
// ledger or the next catch-up to deliver, which is why none comes twice.
func (s *Subscription) beginCatchUp() {
	end, notices := s.engine.ledger.end()
	s.missed, s.at, s.shards = s.at.rev, end, s.engine.table.shards[:]
	for _, n := range notices {
		if s.wasMissed(n.rev) {
			en := *n
			en.rev, en.replayed = end.rev, en.cause != CauseMassSilence
			s.pending = append(s.pending, &en)
		}
	}
}

func (s *Subscription) wasMissed(rev uint64) bool { return s.missed < rev && rev <= s.at.rev }

func (s *Subscription) findMissed(sh *shard) {
	for i := range sh.records {
		r := &sh.records[i]
		rv := r.details().rivalry
		moved := s.wasMissed(r.rev) && !r.flags.has(flagRestored)
		restarted := rv != nil && s.wasMissed(rv.rev)
		if !moved && !restarted {
			continue
		}
		en := &entry{rev: s.at.rev, at: r.since, replayed: true, record: *r}
		if moved {
			en.to = r.state
		}
		if restarted {
			en.replaced = rv.replaced
		}
		s.pending = append(s.pending, en)
	}
}
