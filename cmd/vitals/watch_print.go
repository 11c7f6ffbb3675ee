package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

// A watchPrinter prints a ledger feed. It remembers what it has said, so that a
// later snapshot prints only what is news.
type watchPrinter struct {
	stdout, stderr io.Writer
	asJSON         bool

	last    *uint64 // the revision reached, if any
	streams map[string]watchVerdict
	blind   map[string]bool
}

// A watchVerdict is what is worth a line when it differs.
type watchVerdict struct {
	state       engine.State
	incarnation uint64
}

func (p *watchPrinter) print(frame wire.Frame) error {
	if frame.Event != nil {
		p.last = &frame.Event.Rev
		return p.line(*frame.Event)
	}

	snap := frame.Snapshot
	if p.last == nil {
		fmt.Fprintf(p.stderr, "vitals: watching from revision %d\n", snap.Rev)
	} else {
		fmt.Fprintf(p.stderr, "vitals: the monitor cannot replay the changes after revision %d; starting from a fresh snapshot at revision %d\n",
			*p.last, snap.Rev)
	}
	p.last = new(snap.Rev)
	for _, ev := range p.news(snap) {
		if err := p.line(ev); err != nil {
			return err
		}
	}
	return nil
}

// news returns the events that lead from what has been printed to snap.
func (p *watchPrinter) news(snap *wire.Snapshot) []engine.Event {
	var events []engine.Event
	now := time.Now().UTC() // for what a snapshot does not date
	add := func(ev engine.Event) {
		if ev.Rev = snap.Rev; ev.Time.IsZero() {
			ev.Time = now
		}
		events = append(events, ev)
	}
	for _, s := range snap.Sources {
		if s.Blind != p.blind[s.Source] {
			add(engine.Event{Cause: engine.CauseSnapshot, Source: s.Source, Blind: s.Blind, Reason: s.Reason})
		}
	}
	gone := maps.Clone(p.streams)
	for _, s := range snap.Streams {
		delete(gone, s.ID)
		if p.streams[s.ID] != (watchVerdict{s.State, s.Incarnation}) {
			add(engine.Event{Time: s.Since, Cause: engine.CauseSnapshot, To: s.State, Stream: s})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(gone)) {
		add(engine.Event{Cause: engine.CauseForgotten, From: gone[id].state, Stream: engine.Stream{ID: id, State: gone[id].state}})
	}
	return events
}

func (p *watchPrinter) line(ev engine.Event) error {
	switch s := ev.Stream; {
	case ev.Cause == engine.CauseMassSilence:
	case s.ID == "":
		p.blind[ev.Source] = ev.Blind
	case ev.Cause == engine.CauseForgotten:
		delete(p.streams, s.ID)
	default:
		p.streams[s.ID] = watchVerdict{s.State, s.Incarnation}
	}
	if p.asJSON {
		return json.NewEncoder(p.stdout).Encode(ev)
	}
	_, err := fmt.Fprintf(p.stdout, "%s  rev %d  %v\n", ev.Time.Format(time.RFC3339), ev.Rev, ev)
	return err
}
