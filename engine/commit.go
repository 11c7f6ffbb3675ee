package engine

import "slices"

// An entry is an event as the ledger holds it.
type entry struct {
	at instant
	change
	from, to State
	record   record // of a stream; in news of a source, only id, which names the source
}

func (en *entry) aboutSource() bool { return en.record.source == nil }

// A standing is the part of a record that the engine's counts depend on.
type standing struct {
	state       State
	source      *Source
	incarnation uint64
}

func standingOf(r *record) standing { return standing{r.state, r.source, r.incarnation} }

// commit brings the counts, alarms and ledger into line with a record that has
// changed. It runs under the shard's lock, so that the table and the ledger agree
// on the order of a stream's changes.
func (e *Engine) commit(s *shard, pos int, was standing, c change, now instant) {
	r := &s.records[pos]
	s.recount(was, standingOf(r))
	if c.cause != 0 {
		en := entry{at: now, change: c}
		if r.state != was.state && c.cause != CauseRestored {
			en.from, en.to = was.state, r.state
			r.since, r.cause = now, c.cause
			r.flags &^= flagRestored
			r.flags.set(flagMass, c.cause == CauseTimeout && now < r.source.massUntil)
		}
		e.publish(c.cause, func(rev uint64) entry {
			if en.to != 0 {
				r.rev = rev
			}
			if r.details().rivalry != nil && r.incarnation != was.incarnation {
				r.edit().takeover = takeover{c.replaced, rev}
			}
			en.record = *r
			return en
		})
	}

	times := alarms{alarmDeath: never, alarmQuiet: never, alarmExpiry: e.rules.expiry(r)}
	if r.state.live() {
		times[alarmDeath] = r.last + e.rules.timeoutOf(r)
		times[alarmQuiet] = r.last + e.rules.quietAfter(r)
	}
	s.arm(pos, times)
}

func (s *shard) recount(was, is standing) {
	s.tally.states[was.state]--
	s.tally.states[is.state]++
	if was.state.live() {
		was.source.live.Add(-1)
	}
	if is.state.live() {
		is.source.live.Add(1)
	}
}

func (e *Engine) publish(cause Cause, build func(rev uint64) entry) {
	e.changes[cause].Add(1)
	e.ledger.Append(build)
}

// announce publishes news of a source, and keeps it for subscriptions that miss it.
func (e *Engine) announce(source string, c change, now instant) {
	e.publish(c.cause, func(rev uint64) entry {
		en := entry{at: now, change: c, record: record{id: source, rev: rev}}
		// The latest word on its sight is kept, and the latest mass silence.
		news := slices.DeleteFunc(slices.Clone(*e.sourceNews.Load()), func(old entry) bool {
			return old.record.id == source && (old.cause == CauseMassSilence) == (c.cause == CauseMassSilence)
		})
		e.sourceNews.Store(new(append(news, en)))
		return en
	})
}

func (e *Engine) eventOf(rev uint64, en *entry) Event {
	ev := Event{
		Rev: rev, Time: e.wall(en.at), Cause: en.cause,
		From: en.from, To: en.to, Replaced: en.replaced, Evicted: en.evicted, Reason: en.reason,
	}
	if en.aboutSource() {
		ev.Source, ev.Blind = en.record.id, en.cause == CauseBlind
	} else {
		ev.Stream = e.streamOf(&en.record)
	}
	return ev
}
