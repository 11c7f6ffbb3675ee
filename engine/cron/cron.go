// Package cron reads cron expressions, for [engine.WithSchedule]. It carries the time
// zone database, so that a schedule means the same in a container that has none.
package cron

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // see the package's comment

	gocron "github.com/netresearch/go-cron"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/cronlink"
)

func init() { cronlink.Parse = parse }

// Parse reads a crontab's five fields, such as "30 2 * * mon-fri", or a word such as
// "@daily". Tz is the time zone that they are in, such as "Europe/Berlin"; empty means
// UTC. As in cron, a time that the clocks skip is due as they change, and a time that
// they repeat is due once. Errors wrap [engine.ErrConfig].
func Parse(expr, tz string) (engine.Schedule, error) { return parse(expr, tz) }

type schedule struct {
	expr, tz string
	zone     *time.Location
	times    gocron.Schedule // in a time that has no changes of the clocks
}

func parse(expr, tz string) (cronlink.Schedule, error) {
	fields := strings.Fields(expr)
	s := &schedule{expr: strings.Join(fields, " "), tz: strings.TrimSpace(tz)}
	refuse := func(fault string) (cronlink.Schedule, error) {
		return nil, fmt.Errorf("%w: cron %.64q %s", engine.ErrConfig, expr, fault)
	}
	switch {
	case len(s.expr) > engine.MaxText:
		return refuse(fmt.Sprintf("has over %d bytes", engine.MaxText))
	case strings.Contains(s.expr, "TZ="):
		return refuse("names a time zone; give that separately")
	case strings.HasPrefix(s.expr, "@every"):
		return refuse("is an interval; give it as one")
	case len(fields) != 5 && (len(fields) != 1 || fields[0][0] != '@'):
		return refuse("must have five fields: minute, hour, day of the month, month and day of the week")
	}

	// Cron runs a job on the days that match either of the two day fields, unless one starts with a star.
	options := gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow | gocron.Descriptor
	if len(fields) == 5 && fields[2][0] != '*' && fields[4][0] != '*' {
		options |= gocron.DowOrDom
	}
	var err error
	if s.times, err = gocron.MustNewParser(options).Parse("CRON_TZ=UTC " + s.expr); err != nil {
		return refuse(fmt.Sprintf("cannot be read: %.200q", err.Error()))
	}
	if s.zone, err = loadZone(cmp.Or(s.tz, "UTC")); err != nil {
		return nil, fmt.Errorf("%w: unknown time zone %.64q: want a name such as Europe/Berlin", engine.ErrConfig, tz)
	}
	if s.Next(time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return refuse("never fires")
	}
	return s, nil
}

// zones saves reading and keeping a zone again for each of many schedules.
var zones sync.Map

func loadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if name == "Local" || strings.Contains(name, "//") || strings.Contains(name, "./") {
		return nil, engine.ErrConfig // the first differs between machines, and the others have endless spellings
	}
	zone, err := time.LoadLocation(name)
	if err == nil {
		zones.Store(name, zone)
	}
	return zone, err
}

func (s *schedule) Cron() (expr, tz string) { return s.expr, s.tz }

// Next finds the next match on the zone's wall clock, and then the moment at which the
// clock shows it. The library can do both, but it makes a time that the clocks repeat
// due twice, and the second would be reported as missed.
func (s *schedule) Next(after time.Time) time.Time {
	_, offset := after.In(s.zone).Zone()
	for wall := after.UTC().Add(time.Duration(offset) * time.Second); ; {
		if wall = s.times.Next(wall); wall.IsZero() {
			return wall
		}
		if t := s.firstShowing(wall); t.After(after) {
			return t
		}
	}
}

// firstShowing returns the first moment at which the zone's clocks show wall or later.
func (s *schedule) firstShowing(wall time.Time) time.Time {
	const beyondAnyOffset = 24 * time.Hour
	for from := wall.Add(-beyondAnyOffset).In(s.zone); ; {
		_, offset := from.Zone()
		_, end := from.ZoneBounds()
		switch t := wall.Add(-time.Duration(offset) * time.Second); {
		case t.Before(from):
			return from.UTC()
		case end.IsZero() || t.Before(end) || !end.After(from):
			return t
		}
		from = end
	}
}
