package engine

import (
	"context"
	"iter"
	"sync"

	"github.com/vitals/vitals/engine/internal/ledger"
)

// A Subscription reads the engine's events in order. It is only a place in the
// ledger: it needs no closing, and cannot slow the engine.
//
// One that falls more than LedgerSize events behind is caught up from the table.
// It gets one event with [CauseSnapshot] for each stream whose state or
// incarnation changed meanwhile, and for each source whose sight did, after the
// latest mass silence that it missed. So it hears of every stream that is now
// dead or stuck, and not twice. Before those it gets each stream's latest failure,
// miss, error or crash loop that the state does not show. It does not hear of streams
// forgotten meanwhile.
type Subscription struct {
	mu     sync.Mutex
	reader Reader

	// A catch-up has yet to deliver these.
	missed  uint64 // it covers the revisions after this one
	news    []entry
	trouble []Event
	records [][]record
}

// Subscribe returns a subscription to every change from now on.
func (e *Engine) Subscribe() *Subscription {
	s := &Subscription{reader: Reader{engine: e, at: e.ledger.Head(), placed: true}}
	s.reader.keep = func(r *record) bool { return s.missedState(r) || s.missedTakeover(r) || r.missedNews(s.missed) != nil }
	return s
}

// Events yields events as they happen, until ctx ends or the engine is closed
// and the last has been read. The loop's body may call the engine. After a break,
// another call goes on from the next event.
func (s *Subscription) Events(ctx context.Context) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		for ctx.Err() == nil {
			ev, at := s.next()
			if ev.Cause != 0 && !yield(ev) || ev.Cause == 0 && !s.reader.engine.ledger.Wait(ctx, at) {
				return
			}
		}
	}
}

// Drain returns the events not yet read, without waiting.
func (s *Subscription) Drain() []Event {
	var events []Event
	for ev, _ := s.next(); ev.Cause != 0; ev, _ = s.next() {
		events = append(events, ev)
	}
	return events
}

// next returns the next event, or else the zero Event and the place to wait at.
func (s *Subscription) next() (Event, ledger.Place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := &s.reader; ; {
		if ev, ok := s.nextMissed(); ok {
			return ev, r.at
		}
		if en := r.step(); en != nil {
			return r.engine.eventOf(en.Rev, &en.Value), r.at
		}
		if !r.behind {
			return Event{}, r.at
		}
		s.missed = r.at.Rev
		c := r.catchUp()
		s.records, s.trouble, s.news = c.parts, c.missed, *r.engine.sourceNews.Load()
	}
}

func (s *Subscription) missedState(r *record) bool {
	return r.rev > s.missed && !r.flags.has(flagRestored)
}

func (s *Subscription) missedTakeover(r *record) bool { return r.details().takeover.rev > s.missed }

// nextMissed returns the next event of a catch-up: news of sources, bad news, then states.
func (s *Subscription) nextMissed() (Event, bool) {
	e, upTo := s.reader.engine, s.reader.at.Rev
	for len(s.news) > 0 {
		en := &s.news[0]
		if s.news = s.news[1:]; s.missed < en.about.rev && en.about.rev <= upTo {
			ev := e.eventOf(upTo, en)
			if ev.Cause != CauseMassSilence {
				ev.Cause = CauseSnapshot
			}
			return ev, true
		}
	}
	if len(s.trouble) > 0 {
		ev := s.trouble[0]
		s.trouble = s.trouble[1:]
		return ev, true
	}
	for ; len(s.records) > 0; s.records[0], s.records = nil, s.records[1:] {
		for len(s.records[0]) > 0 {
			r := &s.records[0][0]
			s.records[0] = s.records[0][1:]
			en := entry{at: r.since, change: change{cause: CauseSnapshot}, record: *r}
			if s.missedState(r) {
				en.to = r.state
			}
			if s.missedTakeover(r) {
				en.replaced = r.detail.takeover.replaced
			} else if en.to == 0 {
				continue
			}
			return e.eventOf(upTo, &en), true
		}
	}
	return Event{}, false
}
