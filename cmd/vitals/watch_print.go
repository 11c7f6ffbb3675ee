package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/catchup"
	"github.com/vitals/vitals/transport/wire"
)

// A watchPrinter prints a ledger feed. It remembers what it has said, so that a
// later snapshot prints only what is news.
type watchPrinter struct {
	stdout, stderr io.Writer
	asJSON         bool

	begun   bool // it has a place in the ledger, so a snapshot stands for missed changes
	streams map[string]watchVerdict
	blind   map[string]bool
}

// A watchVerdict is what is worth a line when it differs.
type watchVerdict struct {
	state       engine.State
	incarnation uint64
}

func (p *watchPrinter) print(frame wire.Frame) error {
	resumed := p.begun
	p.begun = true
	if ev := frame.Event; ev != nil {
		if ev.Cause == engine.CauseRestored && p.knows(ev.Stream) {
			return nil // a restarted monitor has read back what was printed before
		}
		return p.line(*ev)
	}

	snap := frame.Snapshot
	if resumed {
		fmt.Fprintf(p.stderr, "vitals: the monitor cannot replay every change; catching up from a snapshot at revision %d\n", snap.Rev)
	} else {
		fmt.Fprintf(p.stderr, "vitals: watching from revision %d\n", snap.Rev)
	}
	table := engine.Snapshot{Rev: snap.Rev, Sight: snap.Sources, Streams: slices.Values(snap.Streams)}
	printed := catchup.Known{
		Source: func(s engine.Sight) bool { return p.blind[s.Source] == s.Blind },
		Stream: p.knows,
		IDs:    maps.Keys(p.streams),
		Last:   func(id string) engine.Stream { return engine.Stream{ID: id, State: p.streams[id].state} },
	}
	for ev := range printed.Events(table, time.Now().UTC()) {
		if err := p.line(ev); err != nil {
			return err
		}
	}
	return nil
}

func (p *watchPrinter) knows(s engine.Stream) bool {
	return p.streams[s.ID] == watchVerdict{s.State, s.Incarnation}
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
