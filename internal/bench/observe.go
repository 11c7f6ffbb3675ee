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

func observe() {
	observeAt(*large / 100)
	observeAt(*large)
}

// fill starts a monitor with n streams, and returns the heap that each takes.
func fill(c contender, n int) (m monitor, perStream float64) {
	before, _ := heap()
	m = c.start(forever, nil)
	for _, id := range makeIDs(n) {
		m.beat(id, 1)
	}
	after, _ := heap()
	return m, (after - before) / float64(n)
}

// A load beats every stream in shuffled order, with rising progress.
type load struct {
	order    []string
	laps     int
	progress uint64
}

func newLoad(n int) *load {
	return &load{order: shuffled(makeIDs(n)), laps: max(1, *large/n), progress: 1}
}

// perBeat returns the nanoseconds that a beat takes when goroutines share the ids.
func (l *load) perBeat(goroutines int, lap func(ids []string, progress uint64)) float64 {
	d := timed(func() {
		var wg sync.WaitGroup
		for ids := range slices.Chunk(l.order, len(l.order)/goroutines) {
			wg.Go(func() {
				for i := range l.laps {
					lap(ids, l.progress+1+uint64(i))
				}
			})
		}
		wg.Wait()
	})
	l.progress += uint64(l.laps)
	return float64(d) / float64(l.laps*len(l.order))
}

func (m monitor) lap(ids []string, progress uint64) {
	for _, id := range ids {
		m.beat(id, progress)
	}
}

func observeAt(n int) {
	contenders := []contender{floor, vitals, scan, afterFunc, otterV2, ttlCache}
	l := newLoad(n)
	var (
		measures      []func() float64
		sizes, allocs []float64
	)
	for _, c := range contenders {
		m, size := fill(c, n)
		defer m.close()
		_, before := heap()
		m.lap(l.order, 0)
		_, after := heap()
		sizes, allocs = append(sizes, size), append(allocs, (after-before)/float64(n))
		measures = append(measures, func() float64 { return l.perBeat(1, m.lap) }, func() float64 { return l.perBeat(2, m.lap) })
	}
	for _, b := range []engine.Beat{{}, {Labels: map[string]string{"owner": "payments", "zone": "eu"}, Gauges: map[string]float64{"queue": 3}}} {
		eng := must(engine.New(engine.Config{Timeout: forever}))
		defer eng.Close()
		lap := inBatches(must(eng.NewSource(engine.SourceConfig{Name: "bench"})), b)
		lap(makeIDs(n), 1)
		measures = append(measures, func() float64 { return l.perBeat(1, lap) })
	}
	runtime.GC()

	ns := interleave(measures)
	fmt.Printf("%d streams:\n", n)
	for i, c := range contenders {
		fmt.Printf("  %-11s %5.0f ns  %.2f × floor  %.2f allocations  %4.0f B/stream  two goroutines %.2f × one\n",
			c.name, ns[2*i], ns[2*i]/ns[0], allocs[i], sizes[i], ns[2*i]/ns[2*i+1])
	}
	for i, name := range []string{"batches of 100", "the same with 2 labels and a gauge"} {
		fmt.Printf("  vitals, %s: %.0f ns  %.2f × floor\n", name, ns[2*len(contenders)+i], ns[2*len(contenders)+i]/ns[0])
	}
}

// inBatches returns a lap that sends beats like the given one, a hundred at a time.
func inBatches(src *engine.Source, like engine.Beat) func(ids []string, progress uint64) {
	batch := slices.Repeat([]engine.Beat{like}, 100)
	return func(ids []string, progress uint64) {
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
		var m monitor
		var size float64
		joining := timed(func() { m, size = fill(vitals, n) })
		l := newLoad(n)
		runtime.GC()
		ns := interleave([]func() float64{func() float64 { return l.perBeat(1, m.lap) }})[0]
		m.close()
		fmt.Printf("%d streams: filled in %.1f s, %.0f B/stream, %.0f ns a beat, checks %.2f%% of a core\n",
			n, joining.Seconds(), size, ns, 100*checkingCost(l.order))
	}
}
