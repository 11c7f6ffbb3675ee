package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
)

func fakeEngine(ids []string) (*engine.Engine, *engine.Source, *clocktest.Clock) {
	clk := clocktest.New()
	eng := must(engine.New(engine.Config{Clock: clk, MaxStreams: 20_000_000, MaxBytes: 16 << 30}))
	src := must(eng.NewSource(engine.SourceConfig{Name: "bench"}))
	inBatches(src)(ids, 1)
	return eng, src, clk
}

// checkingCost returns the share of a core that checks take at the default settings.
// On the fake clock they run inline, so they can be timed apart from the beats.
func checkingCost(order []string) float64 {
	const laps, checksPerLap = 8, 50
	eng, src, clk := fakeEngine(order)
	defer eng.Close()
	runtime.GC()
	var busy time.Duration
	lap := inBatches(src)
	for i := range uint64(laps) {
		for ids := range slices.Chunk(order, len(order)/checksPerLap) {
			lap(ids, 2+i)
			busy += timed(func() { clk.Advance(eng.Config().CheckInterval) })
		}
	}
	return float64(busy) / float64(laps*eng.Config().Interval)
}

func fullMap(ids []string) *lockedMap {
	m := &lockedMap{workers: map[string]*worker{}}
	for _, id := range ids {
		m.beat(id, 1, func(*worker) {})
	}
	return m
}

func checks() {
	order := shuffled(makeIDs(*large))
	fmt.Printf("vitals, a check every 100 ms: %.2f%% of a core\n", 100*checkingCost(order))
	m := fullMap(order)
	pass := interleave([]func() float64{func() float64 { return float64(timed(func() { m.scan(forever, nil) })) }})[0]
	fmt.Printf("map + scan: %s under the lock for each check\n", ms(time.Duration(pass)))
}

// whileBeating runs f while another goroutine beats the ids in turn, and returns the
// longest that a beat took and how many there were.
func whileBeating(eng *engine.Engine, ids []string, f func()) (longest time.Duration, beats int) {
	var done atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for ; !done.Load(); beats++ {
			longest = max(longest, timed(func() { check(eng.Observe(engine.Beat{ID: ids[beats%len(ids)]})) }))
			if beats%200 == 0 {
				time.Sleep(time.Millisecond) // leaves the core to f, as a real load would
			}
		}
	})
	f()
	done.Store(true)
	wg.Wait()
	return longest, beats
}

// deaths times how long it takes from a common deadline until a handler has heard
// of every death.
func deaths() {
	ids := makeIDs(*large)
	var waits []time.Duration
	var flowed []float64
	took := interleave([]func() float64{
		func() float64 {
			eng, _, clk := fakeEngine(ids)
			defer eng.Close()
			clk.Advance(eng.Config().Timeout)
			sub, survivors := eng.Subscribe(), shuffled([]string{"a", "b", "c", "d", "e", "f", "g", "h"})
			runtime.GC()
			var d time.Duration
			longest, beats := whileBeating(eng, survivors, func() {
				d = timed(func() {
					var wg sync.WaitGroup
					wg.Go(func() { clk.Advance(eng.Config().CheckInterval) })
					awaitDeaths(sub, len(ids))
					wg.Wait()
				})
			})
			waits, flowed = append(waits, longest), append(flowed, float64(beats))
			return d.Seconds()
		},
		func() float64 {
			m := fullMap(ids)
			runtime.GC()
			return timed(func() { m.scan(0, func(string) {}) }).Seconds()
		},
		func() float64 {
			var wg sync.WaitGroup
			wg.Add(len(ids))
			m := fullMap(ids)
			runtime.GC()
			deadline := time.Now().Add(2 * time.Second / time.Duration(*speed))
			for _, id := range ids {
				time.AfterFunc(time.Until(deadline), func() {
					m.mu.Lock()
					defer m.mu.Unlock()
					delete(m.workers, id)
					wg.Done()
				})
			}
			wg.Wait()
			return time.Since(deadline).Seconds()
		},
	})
	fmt.Printf("%d deaths at once: vitals %.2f s, map + scan %.2f s (no beats meanwhile), AfterFunc %.2f s\n", len(ids), took[0], took[1], took[2])
	fmt.Printf("vitals took %.0f beats meanwhile; the slowest took %s (median of rounds), %s (worst)\n",
		quantile(flowed, 0.5), ms(quantile(waits, 0.5)), ms(quantile(waits, 1)))
}

func awaitDeaths(sub *engine.Subscription, n int) {
	for ev := range sub.Events(context.Background()) {
		if ev.To == engine.Dead {
			if n--; n == 0 {
				return
			}
		}
	}
}

// lateness runs in real time: every stream beats each 5 s, and one in a hundred stops.
func lateness() {
	order := shuffled(makeIDs(*large))
	interval := 5 * time.Second / time.Duration(*speed)
	for _, c := range []contender{vitals, scan, afterFunc, otterV2, ttlCache} {
		var mu sync.Mutex
		lastBeat, late, wrong := map[string]time.Time{}, []time.Duration{0}, 0
		m := c.start(3*interval, func(id string) {
			mu.Lock()
			defer mu.Unlock()
			if last, ok := lastBeat[id]; ok {
				late = append(late, time.Since(last)-3*interval)
			} else {
				wrong++
			}
		})
		var longest time.Duration
		start := time.Now()
		for lap := range 7 {
			for i, id := range order {
				if i%100 == 0 {
					time.Sleep(time.Until(start.Add(time.Duration(lap)*interval + interval*time.Duration(i)/time.Duration(len(order)))))
					if lap > 1 {
						continue
					}
					mu.Lock()
					lastBeat[id] = time.Now()
					mu.Unlock()
				}
				// The first two laps are for the table to grow and the collector to settle.
				if d := timed(func() { m.beat(id, uint64(1+lap)) }); lap > 1 {
					longest = max(longest, d)
				}
			}
		}
		m.close()
		mu.Lock()
		fmt.Printf("%-11s %d of %d deaths, %d false; late by %s (p50), %s (p99); slowest beat %s\n",
			c.name, len(late)-1, len(lastBeat), wrong, ms(quantile(late, 0.5)), ms(quantile(late, 0.99)), ms(longest))
		mu.Unlock()
		runtime.GC()
	}
}
