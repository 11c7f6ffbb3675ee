package engine

import (
	"slices"
	"strings"
	"time"
)

// Stream returns the stream with the given id.
func (e *Engine) Stream(id string) (Stream, bool) {
	s, pos := e.table.lock(id)
	defer s.mu.Unlock()
	if pos < 0 {
		return Stream{}, false
	}
	return e.reader()(&s.records[pos]), true
}

// Streams returns every stream, in order of id.
func (e *Engine) Streams() []Stream { return e.Find(Query{}) }

// A Query picks streams for [Engine.Find]. The zero Query picks all.
type Query struct {
	// States, if any, are the states to pick.
	States []State
	// Labels must all be on a stream, with these values.
	Labels map[string]string
	// Text must be part of the id or activity, in any case.
	Text string
	// After picks ids that sort after it: give the last id of the page before.
	After string
	// Limit, if positive, is the most streams to return.
	Limit int
}

// Find returns the streams that q picks, in order of id. It reads the whole
// table, a little at a time, while beats go on.
func (e *Engine) Find(q Query) []Stream {
	q.Text = strings.ToLower(q.Text)
	read := e.reader()
	var found []record
	before := "" // once a page is full, no id from this one on can be on it
	trim := func() {
		slices.SortFunc(found, func(a, b record) int { return strings.Compare(a.id, b.id) })
		if q.Limit > 0 && len(found) > q.Limit {
			before, found = found[q.Limit].id, found[:q.Limit]
		}
	}
	for i := range e.table.shards {
		var part []record
		e.table.shards[i].locked(func(s *shard) {
			for i := range s.records {
				if r := &s.records[i]; q.picks(r, before) {
					part = append(part, *r)
				}
			}
		})
		if found = append(found, part...); q.Limit > 0 && len(found)/2 > q.Limit {
			trim()
		}
	}
	trim()

	streams := make([]Stream, len(found))
	for i := range found {
		streams[i] = read(&found[i])
	}
	return streams
}

func (q *Query) picks(r *record, before string) bool {
	if len(q.States) > 0 && !slices.Contains(q.States, r.state) || before != "" && r.id >= before || r.id <= q.After {
		return false
	}
	if len(q.Labels) > 0 {
		matched := 0
		for _, p := range r.details().labels {
			if v, ok := q.Labels[p.name]; ok && v == p.value {
				matched++
			}
		}
		if matched < len(q.Labels) {
			return false
		}
	}
	return q.Text == "" ||
		strings.Contains(strings.ToLower(r.id), q.Text) || strings.Contains(strings.ToLower(r.activity), q.Text)
}

// Sight reports on the engine itself and on each open source with a probe. While
// one is blind, its streams cannot die. A closed engine is blind.
func (e *Engine) Sight() []Sight {
	if e.closed.Load() {
		return []Sight{{Source: engineName, Blind: true, Reason: "it is closed"}}
	}
	return e.sight.report(func() {})
}

// reader returns streamOf with the silence filled in, up to now.
func (e *Engine) reader() func(*record) Stream {
	now, hearings := e.now(), map[*Source]hearing{}
	return func(r *record) Stream {
		st := e.streamOf(r)
		if r.state.live() {
			h, ok := hearings[r.source]
			if !ok {
				h = e.sight.hearing(r.source)
				hearings[r.source] = h
			}
			st.Silence = h.silence(r.last, now).Truncate(time.Millisecond)
		}
		return st
	}
}

func (e *Engine) streamOf(r *record) Stream {
	d := r.details()
	st := Stream{
		ID: r.id, State: r.state, Cause: r.cause, Since: e.wall(r.since), Rev: r.rev,
		Mass: r.flags.has(flagMass), Expected: r.flags.has(flagExpected), Source: r.source.name,
		StuckCount: int(r.stuckCount),
		Interval:   e.rules.intervalOf(r), Timeout: e.rules.timeoutOf(r), Declared: r.declared,
		Incarnation: r.incarnation, Seq: r.seq, Progress: r.progress, Activity: r.activity,
		Idle: r.flags.has(flagIdle), Waiting: r.flags.has(flagWaiting), Stalled: r.stalled,
		Error: d.err, Labels: toMap(d.labels), Gauges: toMap(d.gauges),
	}
	if d.past != nil {
		st.LastBeat, st.LastProgress = d.past.lastBeat, d.past.lastProgress
	} else if !r.flags.has(flagUnheard) {
		st.LastBeat, st.LastProgress = e.wall(r.last), e.wall(r.moved)
	}
	return st
}

func (e *Engine) eventOf(en *entry) Event {
	ev := Event{
		Rev: en.rev, Time: e.wall(en.at), Cause: en.cause,
		From: en.from, To: en.to, Replaced: en.replaced, Reason: en.reason,
	}
	if en.isNotice() {
		ev.Source, ev.Blind = en.record.id, en.cause == CauseBlind
	} else {
		ev.Stream = e.streamOf(&en.record)
	}
	if en.replayed {
		ev.Cause = CauseSnapshot
	}
	return ev
}
