package vitalsgrpc

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// BenchmarkSend runs both ends in one process, over loopback. An operation is one
// batch, from Send to its acknowledgement.
func BenchmarkSend(b *testing.B) {
	for _, c := range []struct {
		size   int
		labels map[string]string
	}{{1, nil}, {100, nil}, {100, map[string]string{"owner": "payments", "zone": "a"}}} {
		b.Run(fmt.Sprintf("batch=%d/labels=%d", c.size, len(c.labels)), func(b *testing.B) {
			_, addr := serveTCP(b, testkit.Engine(b, engine.Config{}))
			snd := newSender(b, connect(b, addr))
			var workers atomic.Int32
			b.SetParallelism(8)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				beats, worker := make([]engine.Beat, c.size), workers.Add(1)
				for i := range beats {
					beats[i] = engine.Beat{
						ID: fmt.Sprint("worker-", worker, "/", i), Incarnation: 1 << 50,
						Interval: engine.DefaultInterval, Activity: "rendering", Labels: c.labels,
					}
				}
				for pb.Next() {
					for i := range beats {
						beats[i].Seq++
						beats[i].Progress++
					}
					if err := snd.Send(b.Context(), beats); err != nil {
						b.Error(err)
						return
					}
				}
			})
			b.ReportMetric(float64(b.N*c.size)/b.Elapsed().Seconds(), "beats/s")
		})
	}
}
