package main

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/vitals/vitals/engine"
)

// forever is a timeout that no measure of the hot path reaches.
const forever = 24 * time.Hour

// A load beats every stream in shuffled order, with rising progress.
type load struct {
	order    []string
	laps     int
	progress uint64
}

func newLoad(n int) *load {
	return &load{order: shuffled(makeIDs(n)), laps: max(1, *large/n), progress: 1}
}

// A lap beats once for each id.
type lap func(ids []string, progress uint64)

// perBeat returns the nanoseconds that a beat takes when goroutines share the ids.
func (l *load) perBeat(goroutines int, run lap) float64 {
	d := timed(func() {
		var wg sync.WaitGroup
		for ids := range slices.Chunk(l.order, len(l.order)/goroutines) {
			wg.Go(func() {
				for i := range l.laps {
					run(ids, l.progress+1+uint64(i))
				}
			})
		}
		wg.Wait()
	})
	l.progress += uint64(l.laps)
	return float64(d) / float64(l.laps*len(l.order))
}

// A row is one way to take beats, with the heap and allocations that it was found to need.
type row struct {
	name         string
	run          lap
	size, allocs float64
}

// fill has start make a table, and beats for all the load's streams until it has settled.
func (l *load) fill(name string, start func() lap) row {
	n := float64(len(l.order))
	empty, _ := heap()
	run := start()
	run(makeIDs(len(l.order)), 0)
	run(l.order, 1)
	_, before := heap()
	l.perBeat(1, run)
	full, after := heap()
	return row{name, run, (full - empty) / n, (after - before) / n / float64(l.laps)}
}

// compare prints the rows beside the first, which is the floor.
func (l *load) compare(rows []row) {
	var measures []func() float64
	for _, r := range rows {
		measures = append(measures, func() float64 { return l.perBeat(1, r.run) }, func() float64 { return l.perBeat(2, r.run) })
	}
	runtime.GC()
	ns := interleave(measures)
	fmt.Printf("%d streams:\n", len(l.order))
	for i, r := range rows {
		fmt.Printf("  %-32s %5.0f ns  %.2f × floor  %.2f allocations  %4.0f B/stream  two goroutines %.2f × one\n",
			r.name, ns[2*i], ns[2*i]/ns[0], r.allocs, r.size, ns[2*i]/ns[2*i+1])
	}
}

// closers closes what a part has opened.
type closers []func()

func (c *closers) close() {
	for _, f := range *c {
		f()
	}
}

func (c *closers) monitor(of contender) monitor {
	m := of.start(forever, nil)
	*c = append(*c, m.close)
	return m
}

func (c *closers) source() *engine.Source {
	eng := must(engine.New(engine.Config{Timeout: forever, CheckInterval: 100 * time.Millisecond}))
	*c = append(*c, eng.Close)
	return must(eng.NewSource(engine.SourceConfig{Name: "bench"}))
}

// counter measures the least that a beat can be: an id and a counter.
func counter() {
	for _, n := range []int{*large / 100, *large} {
		var open closers
		var rows []row
		l := newLoad(n)
		for _, c := range []contender{floor, vitals, scan, afterFunc, otterV2, ttlCache} {
			rows = append(rows, l.fill(c.name, func() lap { return open.monitor(c).lap }))
		}
		l.compare(append(rows, l.fill("vitals, batches of 100", func() lap { return inBatches(open.source()) })))
		open.close()
	}
}

func (m monitor) lap(ids []string, progress uint64) {
	for _, id := range ids {
		m.beat(id, progress)
	}
}

// inBatches returns a lap that sends beats with only a counter, a hundred at a time.
func inBatches(src *engine.Source) lap {
	return func(ids []string, progress uint64) {
		batch := make([]engine.Beat, 100)
		for chunk := range slices.Chunk(ids, len(batch)) {
			for i, id := range chunk {
				batch[i].ID, batch[i].Progress = id, progress
			}
			check(src.ObserveBatch(batch[:len(chunk)]))
		}
	}
}

func scale() {
	for _, n := range []int{*large, 10 * *large} {
		var open closers
		var r row
		l := newLoad(n)
		filling := timed(func() { r = l.fill("", func() lap { return open.monitor(vitals).working(shared) }) })
		ns := interleave([]func() float64{func() float64 { return l.perBeat(1, r.run) }})[0]
		open.close()
		fmt.Printf("%d streams: filled in %.1f s, %.0f B/stream, %.0f ns a beat\n", n, filling.Seconds(), r.size, ns)
		r, open = row{}, nil
		fmt.Printf("  checks take %.2f%% of a core\n", 100*checkingCost(l.order))
	}
}
