package engine

import (
	"bytes"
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
	return s.records[pos].exportAt(m), true
}

// Streams returns every stream, in order of id.
func (e *Engine) Streams() []Stream { return e.Find(Query{}) }

// A Query picks streams for [Engine.Find]. The zero Query picks all.
type Query struct {
	// States, if any, are the states to pick.
	States []State
	// Labels must all be on a stream, with these values.
	Labels map[string]string
	// Text must be part of the id, the activity, the error or a label written as
	// name=value, in any case.
	Text string
	// Late picks the streams that are awaited and past due, or silent for an interval
	// and a half.
	Late bool
	// RareSince, unless zero, picks the streams whose timeout is longer than the
	// engine's, and that have beaten after this time.
	RareSince time.Time
	// After picks ids that sort after it: give the last id of the page before.
	After string
	// Limit, if positive, is the most streams to return.
	Limit int
}

// Find returns the streams that q picks, in order of id. It reads the whole
// table, a little at a time, while beats go on.
func (e *Engine) Find(q Query) []Stream {
	f := e.newFilter(q)
	var found []record
	trim := func() {
		slices.SortFunc(found, byID)
		if q.Limit > 0 && len(found) > q.Limit {
			f.before, found = found[q.Limit].id(), found[:q.Limit]
		}
	}
	for i := range e.table.shards {
		if found = append(found, e.table.shards[i].pick(f.picks)...); q.Limit > 0 && len(found)/2 > q.Limit {
			trim()
		}
	}
	trim()

	streams := make([]Stream, len(found))
	for i := range found {
		streams[i] = found[i].exportAt(f.moment)
	}
	return streams
}

// Count returns how many streams q picks in each state, whatever its Limit.
func (e *Engine) Count(q Query) map[State]int {
	f := e.newFilter(q)
	var counts stateCounts
	e.table.each(func(s *shard) {
		for i := range s.records {
			if r := &s.records[i]; f.picks(r) {
				counts[r.state]++
			}
		}
	})
	return counts.toMap()
}

// A filter is a query in progress.
type filter struct {
	Query
	moment  moment
	timeout time.Duration // the engine's
	before  string        // once a page is full, no id from this one on can be on it
	text    []byte        // the query's, in lower case
	scratch []byte
}

func (e *Engine) newFilter(q Query) *filter {
	return &filter{Query: q, moment: e.moment(), timeout: e.cfg.Timeout, text: []byte(strings.ToLower(q.Text))}
}

// picks makes the cheap tests first: the id and the text are not in the record itself.
func (f *filter) picks(r *record) bool {
	switch {
	case len(f.States) > 0 && !slices.Contains(f.States, r.state),
		f.Late && !f.late(r),
		!f.RareSince.IsZero() && !f.rare(r),
		f.before != "" && string(r.body.id()) >= f.before,
		f.After != "" && string(r.body.id()) <= f.After:
		return false
	}
	for name, want := range f.Labels {
		if value, ok := r.label(name); !ok || value != want {
			return false
		}
	}
	return f.Text == "" || f.mentions(r)
}

func (f *filter) late(r *record) bool {
	m, interval := f.moment, r.interval()
	if r.byPolicy() && !r.flags.has(flagStarted) {
		return r.awaited() && m.wall(m.now) > r.due(m)
	}
	after := interval + interval/2
	if m.now-r.last <= interval || !r.awaited() {
		return false
	}
	return m.history(r.source).Silence(r.last, m.now) > min(after, r.timeout(m))
}

func (f *filter) rare(r *record) bool {
	return !r.flags.has(flagUnheard) && r.timeout(f.moment) > f.timeout && f.moment.time(r.last).After(f.RareSince)
}

func (r *record) label(name string) (string, bool) {
	if p := r.details().policy; p != nil {
		if value, ok := p.labels.get(name); ok {
			return value, true
		}
	}
	return r.description.traits().labels.get(name)
}

func (f *filter) mentions(r *record) bool {
	all := append(append(f.scratch[:0], r.body.id()...), 0)
	all = append(append(all, r.body.activity()...), 0)
	all = append(all, r.details().err...)
	hosts := r.details().policy.orZero().labels
	for i, list := range [...]labels{hosts, r.description.traits().labels} {
		for name, value := range list.all() {
			if _, hidden := hosts.get(name); i == 0 || !hidden {
				all = append(append(append(append(all, 0), name...), '='), value...)
			}
		}
	}
	f.scratch = all
	return bytes.Contains(bytes.ToLower(all), f.text)
}
