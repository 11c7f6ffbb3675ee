package store

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/natstest"
)

// BenchmarkBurst times a burst of joins from the first beat until all are stored,
// and then a restart. The servers run in the same process, and count in B/stream.
func BenchmarkBurst(b *testing.B) {
	for _, c := range []struct{ servers, streams int }{{1, 1}, {1, 10_000}, {3, 10_000}, {1, 1_000_000}} {
		b.Run(fmt.Sprintf("servers=%d/streams=%d", c.servers, c.streams), func(b *testing.B) {
			var nc *nats.Conn
			if c.servers == 1 {
				nc = natstest.Start(b, natstest.JetStream).Connect()
			} else {
				nc = natstest.StartCluster(b, c.servers, natstest.JetStream).Connect()
			}
			var storing, opening time.Duration
			var heap int64
			for i := 0; b.Loop(); i++ {
				stored, opened, bytes := burst(b, nc, Config{Bucket: fmt.Sprint("b", i), Lease: 5 * time.Second}, c.streams)
				storing, opening, heap = storing+stored, opening+opened, heap+bytes
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(storing.Seconds()/float64(b.N), "s/store")
			b.ReportMetric(opening.Seconds()/float64(b.N), "s/open")
			b.ReportMetric(float64(heap)/float64(b.N*c.streams), "B/stream")
		})
	}
}

func burst(b *testing.B, nc *nats.Conn, cfg Config, n int) (storing, opening time.Duration, heap int64) {
	before := liveHeap()
	eng := testkit.Engine(b, engine.Config{Interval: time.Hour})
	st, err := Open(b.Context(), nc, eng, cfg)
	testkit.Must(b, err)
	began := time.Now()
	for i := range n {
		testkit.Must(b, eng.Observe(engine.Beat{ID: fmt.Sprint("worker-", i), Incarnation: 1 << 52, Seq: 1, Interval: time.Second}))
	}
	for eng.Sync(b.Context(), "worker-0") != nil { // a million take longer than one call waits
		testkit.Must(b, st.Err())
	}
	storing = time.Since(began)
	if n > 100_000 {
		time.Sleep(15 * time.Second) // the server's write caches expire
	}
	heap = liveHeap() - before
	eng.Close()
	testkit.Must(b, st.Close())

	eng = testkit.Engine(b, engine.Config{Interval: time.Hour})
	began = time.Now()
	st, err = Open(b.Context(), nc, eng, cfg)
	opening = time.Since(began)
	testkit.Must(b, err)
	testkit.Equal(b, eng.Stats().Streams[engine.Alive], n)
	testkit.Must(b, st.Close())
	return storing, opening, heap
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the first only ages what is pooled
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
