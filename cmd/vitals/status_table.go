package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/printable"
)

var troubleFirst = []engine.State{engine.Dead, engine.Stuck, engine.Pending, engine.Alive, engine.Left}

func (r report) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if n := len(r.Unreached); n > 0 {
		fmt.Fprintf(table, "INCOMPLETE: %d of the monitors did not answer, so streams may be missing\n\n", n)
	}
	for _, s := range r.Sources {
		name := printable.Text(s.Source)
		if r.fleet {
			name += " of " + s.Monitor
		}
		if s.Blind {
			fmt.Fprintf(table, "BLIND: source %s cannot hear, so deaths are held back: %s\n\n", name, printable.Text(s.Reason))
		}
	}
	if len(r.Streams) == 0 {
		fmt.Fprintln(table, "no streams")
		return table.Flush()
	}
	slices.SortStableFunc(r.Streams, func(a, b reportStream) int {
		return cmp.Compare(slices.Index(troubleFirst, a.State), slices.Index(troubleFirst, b.State))
	})
	fmt.Fprintln(table, "ID\tSTATE\tLAST BEAT\tPROGRESS\tSTUCK COUNT\tACTIVITY")
	for _, s := range r.Streams {
		age := "never"
		if !s.LastBeat.IsZero() {
			age = max(0, s.now.Sub(s.LastBeat)).Round(100*time.Millisecond).String() + " ago"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\n", printable.Text(s.ID), s.State, age, s.Progress, s.StuckCount, activity(s.Stream))
	}
	return table.Flush()
}

func activity(s engine.Stream) string {
	switch {
	case s.Error != "":
		return "error: " + printable.Text(s.Error)
	case s.Idle && s.State == engine.Alive:
		return cmp.Or(printable.Text(s.Activity), "(idle)")
	}
	return cmp.Or(printable.Text(s.Activity), "-")
}
