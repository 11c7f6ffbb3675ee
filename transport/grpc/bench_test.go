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
	for _, size := range []int{1, 100} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			_, _, addr := serveTCP(b, testkit.Engine(b, engine.Config{}), "127.0.0.1:0")
			snd := newSender(b, connect(b, addr))
			var workers atomic.Int32
			b.SetParallelism(8)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				beats, worker := make([]engine.Beat, size), workers.Add(1)
				for i := range beats {
					beats[i] = engine.Beat{ID: fmt.Sprint("worker-", worker, "/", i), Incarnation: 1 << 50, Interval: engine.DefaultInterval, Activity: "rendering"}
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
			b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "beats/s")
		})
	}
}
