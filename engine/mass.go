package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// A mass silence is most of a group and at least minMass streams. For a path or the
// whole engine, minWhole are enough if they are all that it has.
const minMass, minWhole = 10, 3

// A group is streams that could fall silent for one reason: those of a path, of a
// source, or with neither set, all. A stream's own group has both.
type group struct {
	source *Source
	path   string
}

// groupOf returns r's own group, or the zero group if a timeout cannot kill it.
func groupOf(r *record) group {
	if !r.bySilence() {
		return group{}
	}
	return group{r.source, r.description.traits().path}
}

// within returns the groups that a stream's own group is part of, narrowest first.
func (g group) within() []group {
	groups := make([]group, 0, 3)
	if g.path != "" {
		groups = append(groups, group{path: g.path})
	}
	if g.source.name != "" { // streams that have no source do not share one
		groups = append(groups, group{source: g.source})
	}
	return append(groups, group{})
}

func (g group) contains(own group) bool { return slices.Contains(own.within(), g) }

// A population counts the streams in each group.
type population struct {
	memory time.Duration // how long a peak lasts

	mu    sync.Mutex
	sizes map[group]int
	// peaks are the sizes of groups before streams moved out of them. When a server stops
	// and its living workers go to another, the dead that stay behind are not all of it.
	peaks  map[group]peak
	pruned instant
}

type peak struct {
	size  int
	until instant
}

func (p *population) move(from, to group, now instant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now-p.pruned > p.memory {
		p.pruned = now
		maps.DeleteFunc(p.peaks, func(_ group, old peak) bool { return old.until <= now })
	}
	if from.source != nil && to.source != nil {
		for _, g := range from.within() {
			if old := p.peaks[g]; !g.contains(to) && (p.sizes[g] >= old.size || old.until <= now) {
				p.peaks[g] = peak{p.sizes[g], now + p.memory}
			}
		}
	}
	p.add(from, -1)
	p.add(to, 1)
}

func (p *population) add(own group, n int) {
	if own.source == nil {
		return
	}
	for _, g := range own.within() {
		if size := p.sizes[g] + n; size != 0 {
			p.sizes[g] = size
		} else {
			delete(p.sizes, g)
		}
	}
}

func (p *population) size(g group, now instant) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if peak := p.peaks[g]; now < peak.until {
		return max(peak.size, p.sizes[g])
	}
	return p.sizes[g]
}

// An incident is the latest mass silence. It is guarded by Engine.sweeping.
type incident struct {
	began instant           // the earliest last beat of its streams
	marks map[group]instant // until when deaths are part of it, by the streams' own group
}

func (in *incident) covers(own group, now instant) bool {
	return now < in.marks[own]
}

// A census counts the streams of a group that are about to die.
type census struct {
	quiet, heard int           // heard leaves out those that have never beaten
	timeout      time.Duration // the shortest
	began        instant       // the earliest last beat
}

func (c census) plus(o census) census {
	if c.quiet == 0 {
		return o
	}
	return census{c.quiet + o.quiet, c.heard + o.heard, min(c.timeout, o.timeout), min(c.began, o.began)}
}

// takeCensus counts, by their own group, the quiet streams that no incident covers.
func (e *Engine) takeCensus(m moment) map[group]census {
	quiet := map[group]census{}
	e.table.visitDue(alarmQuiet, m.now, func(r *record) instant {
		if !r.bySilence() {
			return never
		}
		after := r.quietAfter(m)
		if m.now-r.last <= after {
			return r.last + after
		}
		// A worker that still has long to reconnect after an outage is not about to die.
		own, timeout := groupOf(r), r.timeout(m)
		if m.history(r.source).Silence(r.last, m.now) > after && e.rules.deadline(r, m)-m.now <= timeout-after && !e.incident.covers(own, m.now) {
			c := census{quiet: 1, timeout: timeout, began: r.last}
			if r.state != Pending {
				c.heard = 1
			}
			quiet[own] = quiet[own].plus(c)
		}
		return r.last + after
	})
	return quiet
}

// findMassSilence announces a mass silence if the given groups, which have deaths due,
// are part of one, and has their deaths marked.
func (e *Engine) findMassSilence(dying []group, m moment) {
	quiet, totals := e.takeCensus(m), map[group]census{}
	for own, c := range quiet {
		for _, g := range own.within() {
			totals[g] = totals[g].plus(c)
		}
	}
	silent := maps.Clone(totals)
	maps.DeleteFunc(silent, func(g group, c census) bool {
		size := e.population.size(g, m.now)
		most, all := c.quiet >= minMass && 2*c.quiet > size, g.source == nil && c.heard >= minWhole && c.quiet >= size
		return !most && !all
	})
	involved := func(own group) bool {
		return slices.ContainsFunc(own.within(), func(g group) bool { return silent[g].quiet > 0 })
	}
	if !slices.ContainsFunc(dying, involved) {
		return
	}

	maps.DeleteFunc(quiet, func(own group, _ census) bool { return !involved(own) })
	named := narrowest(quiet)
	in, c := &e.incident, totals[named]
	maps.DeleteFunc(in.marks, func(_ group, until instant) bool { return until <= m.now })
	for own, c := range quiet {
		if named.contains(own) {
			in.marks[own] = m.now + c.timeout
		}
	}
	// Streams with a longer timeout come to notice later, though they fell silent with the rest.
	if in.began != never && (c.began-in.began).Abs() <= 2*e.cfg.Interval {
		return
	}
	in.began = c.began
	reason, source := fmt.Sprintf("%d of %d streams are silent", c.quiet, e.population.size(named, m.now)), named.source
	if named.path != "" {
		reason = fmt.Sprintf("%d of %d streams on path %q are silent", c.quiet, e.population.size(named, m.now), named.path)
		source = explaining(quiet, sourceOf).source
	}
	e.announce(cmp.Or(cmp.Or(source, e.none).name, engineName), named.path, change{cause: CauseMassSilence, reason: reason}, m.now)
}

// narrowest returns the path that explains the quiet streams, or else the source, or else
// the whole engine.
func narrowest(quiet map[group]census) group {
	return cmp.Or(explaining(quiet, func(own group) group { return group{path: own.path} }), explaining(quiet, sourceOf))
}

func sourceOf(own group) group {
	if own.source.name == "" {
		return group{}
	}
	return group{source: own.source}
}

// explaining returns the group of one kind that holds nine in ten of the quiet streams,
// if any does. The rest may have died of something else.
func explaining(quiet map[group]census, kind func(own group) group) group {
	all, counts := 0, map[group]int{}
	for own, c := range quiet {
		all += c.quiet
		counts[kind(own)] += c.quiet
	}
	for g, n := range counts {
		if 10*n >= 9*all {
			return g
		}
	}
	return group{}
}
