package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/web"
)

// A report is what vitals status shows.
type report struct {
	Time    time.Time       `json:"time"`
	Sources []engine.Sight  `json:"sources"`
	Streams []engine.Stream `json:"streams"`
}

func statusCommand() *cobra.Command {
	var (
		c      client
		states []string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List a monitor's streams, trouble first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := fetchReport(cmd.Context(), &c, states)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(r)
			}
			return r.print(cmd.OutOrStdout())
		},
	}
	c.register(cmd.Flags(), "http://"+defaultHTTP)
	cmd.Flags().StringArrayVar(&states, "state", nil, "list only these `states`, such as dead,stuck")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func fetchReport(ctx context.Context, c *client, states []string) (report, error) {
	streams := []engine.Stream{}
	for query := (url.Values{"limit": {"10000"}, "state": states}); ; {
		page, err := get[web.Page](ctx, c, "v1/streams", query)
		if err != nil {
			return report{}, err
		}
		if streams = append(streams, page.Streams...); page.Next == "" {
			break
		}
		query.Set("after", page.Next)
	}
	summary, err := get[web.Summary](ctx, c, "v1/stats", nil)
	return report{summary.Time, summary.Sources, streams}, err
}

var troubleFirst = []engine.State{engine.Dead, engine.Stuck, engine.Pending, engine.Alive, engine.Left}

func (r report) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, s := range r.Sources {
		if s.Blind {
			fmt.Fprintf(table, "BLIND: source %s cannot hear, so deaths are held back: %s\n\n", plain(s.Source), plain(s.Reason))
		}
	}
	if len(r.Streams) == 0 {
		fmt.Fprintln(table, "no streams")
		return table.Flush()
	}
	slices.SortStableFunc(r.Streams, func(a, b engine.Stream) int {
		return cmp.Compare(slices.Index(troubleFirst, a.State), slices.Index(troubleFirst, b.State))
	})
	fmt.Fprintln(table, "ID\tSTATE\tLAST BEAT\tPROGRESS\tSTUCK COUNT\tACTIVITY")
	for _, s := range r.Streams {
		age := "never"
		if !s.LastBeat.IsZero() {
			age = max(0, r.Time.Sub(s.LastBeat)).Round(100*time.Millisecond).String() + " ago"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\n", plain(s.ID), s.State, age, s.Progress, s.StuckCount, activity(s))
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
