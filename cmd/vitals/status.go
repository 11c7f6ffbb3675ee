package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/web"
)

// A report is what vitals status shows: one monitor's table, or a fleet's.
type report struct {
	Time    time.Time      `json:"time"`
	Sources []reportSource `json:"sources"`
	Streams []reportStream `json:"streams"`
	// Unreached has an error for each monitor whose streams are missing.
	Unreached []string `json:"unreached,omitempty"`

	fleet bool
}

type reportSource struct {
	engine.Sight
	Monitor string `json:"monitor"`
}

// A reportStream has the JSON of its Stream.
type reportStream struct {
	engine.Stream
	now time.Time // on its monitor's clock
}

// age returns the time since the monitor last learnt anything of the stream.
func (s reportStream) age() time.Duration { return min(s.now.Sub(s.Since), s.now.Sub(s.LastBeat)) }

func statusCommand() *cobra.Command {
	var (
		l               login
		servers, states []string
		asJSON          bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List the streams of a monitor or a fleet of them, trouble first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, unreached := fetchFleet(cmd.Context(), servers, l, states)
			switch {
			case r.Time.IsZero():
				return unreached
			case asJSON:
				return errors.Join(json.NewEncoder(cmd.OutOrStdout()).Encode(r), unreached)
			}
			return errors.Join(r.print(cmd.OutOrStdout()), unreached)
		},
	}
	cmd.Flags().StringArrayVar(&servers, "server", nil, "`URL` of a monitor; may be repeated (default http://"+defaultHTTP+")")
	l.register(cmd.Flags())
	cmd.Flags().StringArrayVar(&states, "state", nil, "list only these `states`, such as dead,stuck")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// fetchFleet merges the reports of the monitors that answer, and returns the errors
// of the rest. Of a stream on several replicas it keeps the latest word.
func fetchFleet(ctx context.Context, servers []string, l login, states []string) (report, error) {
	if servers == nil {
		servers = []string{"http://" + defaultHTTP}
	}
	servers = strings.Split(strings.Join(servers, ","), ",")
	reports, errs := make([]report, len(servers)), make([]error, len(servers))
	var wg sync.WaitGroup
	for i, server := range servers {
		wg.Go(func() {
			reports[i], errs[i] = fetchReport(ctx, &client{server: strings.TrimSpace(server), login: l}, states)
		})
	}
	wg.Wait()

	all := report{Streams: []reportStream{}, fleet: len(servers) > 1}
	for i, r := range reports {
		if errs[i] != nil {
			all.Unreached = append(all.Unreached, errs[i].Error())
			continue
		}
		all.Time, all.Sources, all.Streams = r.Time, append(all.Sources, r.Sources...), append(all.Streams, r.Streams...)
	}
	slices.SortFunc(all.Streams, func(a, b reportStream) int {
		if order := strings.Compare(a.ID, b.ID); order != 0 {
			return order
		}
		return cmp.Compare(a.age(), b.age())
	})
	all.Streams = slices.CompactFunc(all.Streams, func(a, b reportStream) bool { return a.ID == b.ID })
	return all, errors.Join(errs...)
}

func fetchReport(ctx context.Context, c *client, states []string) (r report, err error) {
	monitor, err := c.url("", nil)
	if err != nil {
		return r, err
	}
	var streams []engine.Stream
	for query := (url.Values{"limit": {"10000"}, "state": states}); ; {
		page, err := get[web.Page](ctx, c, "v1/streams", query)
		if err != nil {
			return r, err
		}
		if streams = append(streams, page.Streams...); page.Next == "" {
			break
		}
		query.Set("after", page.Next)
	}
	summary, err := get[web.Summary](ctx, c, "v1/stats", nil)
	if r.Time = summary.Time; err == nil && r.Time.IsZero() {
		err = fmt.Errorf("%s did not answer as a monitor does", monitor.Host)
	}
	for _, s := range summary.Sources {
		r.Sources = append(r.Sources, reportSource{s, monitor.Host})
	}
	for _, s := range streams {
		r.Streams = append(r.Streams, reportStream{s, r.Time})
	}
	return r, err
}

var troubleFirst = []engine.State{engine.Dead, engine.Stuck, engine.Pending, engine.Alive, engine.Left}

func (r report) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if n := len(r.Unreached); n > 0 {
		fmt.Fprintf(table, "INCOMPLETE: %d of the monitors did not answer, so streams may be missing\n\n", n)
	}
	for _, s := range r.Sources {
		name := plain(s.Source)
		if r.fleet {
			name += " of " + s.Monitor
		}
		if s.Blind {
			fmt.Fprintf(table, "BLIND: source %s cannot hear, so deaths are held back: %s\n\n", name, plain(s.Reason))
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
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\n", plain(s.ID), s.State, age, s.Progress, s.StuckCount, activity(s.Stream))
	}
	return table.Flush()
}

func activity(s engine.Stream) string {
	switch {
	case s.Error != "":
		return "error: " + plain(s.Error)
	case s.Idle && s.State == engine.Alive:
		return cmp.Or(plain(s.Activity), "(idle)")
	}
	return cmp.Or(plain(s.Activity), "-")
}

// plain quotes text that a terminal might act on.
func plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
