package engine

import "slices"

// An entry is an event as the ledger holds it.
type entry struct {
	at instant
	change
	from, to State
	record   record      // of a stream
	about    *sourceNews // or else this
}

// SourceNews names what an entry that is not about a stream is about.
type sourceNews struct {
	source, path string
	rev          uint64
}

// commit brings the counts, alarms and ledger into line with a record that has changed
// from was. It runs under the shard's lock, so that the table and the ledger agree on
// the order of a stream's changes.
func (e *Engine) commit(s *shard, pos int, was *record, m moment, news ...change) {
	r := &s.records[pos]
	for i, c := range news {
		en := entry{at: m.now, change: c}
		if i == 0 && r.state != was.state && c.cause != CauseRestored {
			en.from, en.to = was.state, r.state
			r.since, r.cause = m.now, c.cause
			r.flags = r.flags&^(flagRestored|flagMass) | flagMass.when(c.mass)
		}
		if r.state == Dead && r.cause != CauseTimeout {
			r.flags &^= flagMass
		}
		ev := Event{Cause: c.cause, To: en.to}
		if c.cause == CauseUnmuted {
			ev.Stream = r.export(m)
		}
		if ev.Trouble() && r.details().mutedUntil == 0 {
			e.troubles[c.cause].Add(1)
		}
		e.publish(c.cause, func(rev uint64) entry {
			if en.to != 0 {
				r.rev = rev
			}
			if c.cause == CauseRestarted || c.replaced != 0 {
				r.edit().takeover = takeover{c.replaced, rev}
			}
			if c.cause.fleeting() {
				r.edit().badNews = &badNews{c, m.now, rev}
			}
			en.record = r.clone()
			return en
		})
	}
	if was.state == 0 || &r.body[0] != &was.body[0] {
		s.shelf.keep(s.records, pos)
	}
	e.recount(s, was, r, m.now)
	endConn(was.details().conn, r.details().conn)

	times := alarms{alarmCheck: r.soonestCheck(-never, m), alarmQuiet: never, alarmExpiry: e.rules.expiry(r)}
	if r.bySilence() {
		times[alarmQuiet] = r.last + r.quietAfter(m)
	}
	s.arm(pos, times)
}

// recount moves a stream in the counts from was to is. State zero is no stream.
func (e *Engine) recount(s *shard, was, is *record, now instant) {
	s.tally.add(was, -1)
	s.tally.add(is, 1)
	if grown := is.size() - was.size(); grown != 0 {
		e.table.bytes.Add(grown)
	}
	if from, to := groupOf(was), groupOf(is); from != to {
		e.population.move(from, to, now)
	}
}

func (e *Engine) publish(cause Cause, build func(rev uint64) entry) {
	e.changes[cause].Add(1)
	e.ledger.Append(build)
}

// announce publishes news of a source, and keeps it for subscriptions that miss it.
func (e *Engine) announce(source, path string, c change, now instant) {
	if c.cause != CauseSighted {
		e.troubles[c.cause].Add(1)
	}
	e.publish(c.cause, func(rev uint64) entry {
		en := entry{at: now, change: c, about: &sourceNews{source, path, rev}}
		// The latest word on its sight is kept, and the latest mass silence.
		news := slices.DeleteFunc(slices.Clone(*e.sourceNews.Load()), func(old entry) bool {
			return old.about.source == source && (old.cause == CauseMassSilence) == (c.cause == CauseMassSilence)
		})
		e.sourceNews.Store(new(append(news, en)))
		return en
	})
}

func (e *Engine) eventOf(rev uint64, en *entry) Event {
	m := moment{start: e.start()}
	ev := Event{
		Rev: rev, Time: m.time(en.at), Cause: en.cause, From: en.from, To: en.to,
		Replaced: en.replaced, Incarnation: en.incarnation, Error: en.err, Task: en.task, Evicted: en.evicted, Reason: en.reason,
	}
	if en.about != nil {
		ev.Source, ev.Path, ev.Blind = en.about.source, en.about.path, en.cause == CauseBlind
	} else {
		ev.Stream = en.record.export(m)
	}
	return ev
}
