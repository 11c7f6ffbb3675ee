package web_test

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/web"
)

// BenchmarkPageRequests measures what the status page asks of 100,000 streams.
func BenchmarkPageRequests(b *testing.B) {
	eng := testkit.Engine(b, engine.Config{Clock: clocktest.New()})
	for i := range 100_000 {
		testkit.Must(b, eng.Observe(engine.Beat{ID: fmt.Sprint("worker-", i), Activity: "Rendering"}))
	}
	handler, err := web.NewHandler(eng, web.Config{})
	testkit.Must(b, err)
	for name, route := range map[string]string{"counts": "stats", "rows": "streams?state=alive&limit=51", "search": "streams?q=54321&limit=51"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				w := httptest.NewRecorder()
				if handler.ServeHTTP(w, httptest.NewRequest("GET", "http://localhost/v1/"+route, nil)); w.Code != 200 {
					b.Fatal(w.Body)
				}
			}
		})
	}
}
