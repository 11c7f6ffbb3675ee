package main

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/jellydator/ttlcache/v3"
	"github.com/maypok86/otter/v2"

	"github.com/vitals/vitals/engine"
)

// A monitor calls back when an id has been silent for a timeout.
type monitor struct {
	beat  func(id string, progress uint64)
	work  func(b *engine.Beat) // keeps every field of a working beat
	close func()
}

type contender struct {
	name  string
	start func(timeout time.Duration, died func(id string)) monitor
}

var (
	floor     = contender{"floor", startFloor}
	vitals    = contender{"vitals", startVitals}
	scan      = contender{"map + scan", startScan}
	afterFunc = contender{"AfterFunc", startAfterFunc}
	ttlCache  = contender{"ttlcache", startTTLCache}
	otterV2   = contender{"otter", startOtter}
)

// startFloor is less than any monitor can do: an unlocked lookup, a clock reading
// and a store.
func startFloor(time.Duration, func(string)) monitor {
	last := map[string]*time.Duration{}
	return monitor{close: func() {}, beat: func(id string, _ uint64) {
		p := last[id]
		if p == nil {
			p = new(time.Duration)
			last[id] = p
		}
		*p = time.Since(epoch)
	}}
}

func startVitals(timeout time.Duration, died func(string)) monitor {
	eng := must(engine.New(engine.Config{Timeout: timeout, CheckInterval: min(timeout/150, 100*time.Millisecond), MaxStreams: 20_000_000, MaxBytes: 16 << 30}))
	var wg sync.WaitGroup
	sub := eng.Subscribe()
	if died != nil {
		wg.Go(func() {
			for ev := range sub.Events(context.Background()) {
				if ev.To == engine.Dead {
					died(ev.Stream.ID)
				}
			}
		})
	}
	return monitor{
		beat: func(id string, progress uint64) { check(eng.Observe(engine.Beat{ID: id, Progress: progress})) },
		work: func(b *engine.Beat) { check(eng.Observe(*b)) },
		close: func() {
			eng.Close()
			wg.Wait()
		},
	}
}

// epoch lets a peer keep time as the floor and vitals do. time.Now reads two clocks.
var epoch = time.Now()

// A worker is the least that a home-made monitor keeps to tell stuck from alive.
type worker struct {
	last     time.Duration // unset in a cache, which reads the clock itself
	progress uint64
	stuck    int
	activity string
	timer    *time.Timer
	*report  // nil for beats that have only a counter
}

type report struct {
	incarnation, seq uint64
	interval         time.Duration
	labels           map[string]string
	gauges           map[string]float64
}

// keep stores the rest of a working beat. The maps are the sender's, so they are copied.
// The activity is not, which saves a peer the allocation that reading one would cost it.
func (w *worker) keep(b *engine.Beat) {
	if w.report == nil {
		w.report = &report{gauges: map[string]float64{}}
	}
	w.incarnation, w.seq, w.interval, w.activity = b.Incarnation, b.Seq, b.Interval, b.Activity
	if !maps.Equal(w.labels, b.Labels) {
		w.labels = maps.Clone(b.Labels)
	}
	maps.Copy(w.gauges, b.Gauges)
}

func (w *worker) beat(progress uint64) {
	if w.stuck++; progress != w.progress {
		w.progress, w.stuck = progress, 0
	}
}

type lockedMap struct {
	mu      sync.Mutex
	workers map[string]*worker
}

// beat updates a worker, and calls then under the lock.
func (m *lockedMap) beat(id string, progress uint64, then func(*worker)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.workers[id]
	if w == nil {
		w = &worker{activity: "starting"}
		m.workers[id] = w
	}
	w.beat(progress)
	w.last = time.Since(epoch)
	then(w)
}

func (m *lockedMap) scan(timeout time.Duration, died func(string)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Since(epoch)
	for id, w := range m.workers {
		if now-w.last > timeout {
			delete(m.workers, id)
			died(id)
		}
	}
}

// startScan sweeps once an interval, which is a third of the timeout.
func startScan(timeout time.Duration, died func(string)) monitor {
	m, stop := &lockedMap{workers: map[string]*worker{}}, make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(timeout / 3); ; {
			select {
			case <-tick:
				m.scan(timeout, died)
			case <-stop:
				return
			}
		}
	})
	return monitor{
		beat: func(id string, progress uint64) { m.beat(id, progress, func(*worker) {}) },
		work: func(b *engine.Beat) { m.beat(b.ID, b.Progress, func(w *worker) { w.keep(b) }) },
		close: func() {
			close(stop)
			wg.Wait()
		},
	}
}

func startAfterFunc(timeout time.Duration, died func(string)) monitor {
	m := &lockedMap{workers: map[string]*worker{}}
	rearm := func(w *worker, id string) {
		if w.timer == nil {
			w.timer = time.AfterFunc(timeout, func() { died(id) })
		} else {
			w.timer.Reset(timeout)
		}
	}
	return monitor{
		beat: func(id string, progress uint64) { m.beat(id, progress, func(w *worker) { rearm(w, id) }) },
		work: func(b *engine.Beat) {
			m.beat(b.ID, b.Progress, func(w *worker) {
				w.keep(b)
				rearm(w, b.ID)
			})
		},
		close: func() {
			for _, w := range m.workers {
				w.timer.Stop()
			}
		},
	}
}

// The caches are given the least work that keeps a key alive: a read that renews it.
func startTTLCache(timeout time.Duration, died func(string)) monitor {
	cache := ttlcache.New(ttlcache.WithTTL[string, *worker](timeout))
	stop := cache.OnEviction(func(_ context.Context, _ ttlcache.EvictionReason, item *ttlcache.Item[string, *worker]) {
		died(item.Key())
	})
	go cache.Start()
	return cached(func(id string) *worker {
		item := cache.Get(id)
		if item == nil {
			item = cache.Set(id, new(worker), ttlcache.DefaultTTL)
		}
		return item.Value()
	}, func() {
		cache.Stop()
		stop()
	})
}

func startOtter(timeout time.Duration, died func(string)) monitor {
	cache := otter.Must(&otter.Options[string, *worker]{
		ExpiryCalculator: otter.ExpiryAccessing[string, *worker](timeout),
		OnDeletion:       func(e otter.DeletionEvent[string, *worker]) { died(e.Key) },
	})
	return cached(func(id string) *worker {
		w, ok := cache.GetIfPresent(id)
		if !ok {
			w = new(worker)
			cache.Set(id, w)
		}
		return w
	}, func() { cache.StopAllGoroutines() })
}

func cached(renew func(id string) *worker, stop func()) monitor {
	return monitor{
		beat: func(id string, progress uint64) { renew(id).beat(progress) },
		work: func(b *engine.Beat) {
			w := renew(b.ID)
			w.beat(b.Progress)
			w.keep(b)
		},
		close: stop,
	}
}
