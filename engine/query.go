package engine

import (
	"slices"
	"strings"
	"time"
)

// Stream returns the stream with the given id.
func (e *Engine) Stream(id string) (Stream, bool) {
	m := e.moment()
	s, pos := e.table.lock(id)
	defer s.mu.Unlock()
	if pos < 0 {
		return Stream{}, false
	}
	return e.streamAt(&s.records[pos], m), true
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
	m := e.moment()
	var found []record
	before := "" // once a page is full, no id from this one on can be on it
	trim := func() {
		slices.SortFunc(found, byID)
		if q.Limit > 0 && len(found) > q.Limit {
			before, found = found[q.Limit].id, found[:q.Limit]
		}
	}
	for i := range e.table.shards {
		found = append(found, e.table.shards[i].pick(func(r *record) bool { return q.picks(r, before) })...)
		if q.Limit > 0 && len(found)/2 > q.Limit {
			trim()
		}
	}
	trim()

	streams := make([]Stream, len(found))
	for i := range found {
		streams[i] = e.streamAt(&found[i], m)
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

// streamAt is streamOf with the silence filled in.
func (e *Engine) streamAt(r *record, m moment) Stream {
	st := e.streamOf(r)
	if r.state.live() {
		st.Silence = m.history(r.source).Silence(r.last, m.now).Truncate(time.Millisecond)
	}
	return st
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
