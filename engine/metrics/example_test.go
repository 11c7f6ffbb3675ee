package metrics_test

import (
	"fmt"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/engine/metrics"
)

func ExampleNewCollector() {
	eng, err := engine.New(engine.Config{})
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	registry := prometheus.NewRegistry() // or the host's own
	registry.MustRegister(metrics.NewCollector(eng))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // fits web.Config.Metrics

	if err := eng.Observe(engine.Beat{ID: "billing-7"}); err != nil {
		panic(err)
	}
	scrape := httptest.NewRecorder()
	handler.ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "vitals_streams") {
			fmt.Print(line)
		}
	}
	// Output:
	// vitals_streams{state="alive"} 1
	// vitals_streams{state="dead"} 0
	// vitals_streams{state="left"} 0
	// vitals_streams{state="pending"} 0
	// vitals_streams{state="stuck"} 0
}
