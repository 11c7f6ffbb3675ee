package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/engine/filestore"
	"github.com/vitals/vitals/transport/web"
)

var release = flag.String("release", "", "a checkout of c0df8ce, whose store is the baseline at 10,000 or 1,000,000 streams")

// fileStore measures the file store, with the ids and beats of the release's own benchmark.
func fileStore() {
	dir := must(os.MkdirTemp("", "vitals-bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "vitals.db")
	row := func(name, burst, start, heap string) { fmt.Printf("%-12s %22s %22s %14s\n", name, burst, start, heap) }
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

	before, _ := heap()
	perStream := func() float64 {
		runtime.GC() // the first only ages what is pooled
		now, _ := heap()
		return (now - before) / float64(*large)
	}
	eng, stop := openStored(path)
	burst := timed(func() {
		for i := range *large {
			check(eng.Observe(joining(i)))
		}
		// A Sync gives up after ten seconds, and then nothing is wrong but the wait.
		for eng.Sync(context.Background(), joining(0).ID) != nil {
			if fault := eng.Stores()[0].Error; fault != "" {
				log.Panic(fault)
			}
		}
	})
	afterBurst := perStream()
	stop()

	start := timed(func() {
		eng, stop = openStored(path)
		check(eng.Observe(joining(0)))
	})
	defer stop()
	if restored := eng.Stats().Streams[engine.Alive]; restored != *large {
		log.Panicf("%d of %d streams came back", restored, *large)
	}
	afterStart, size := perStream(), must(os.Stat(path)).Size()
	rates := interleave([]func() float64{func() float64 { return putRate(eng, 1) }, func() float64 { return putRate(eng, 64) }})
	stop()
	eng = nil

	row(fmt.Sprint(*large), "burst until stored", "start until hearing", "heap a stream")
	row("file", seconds(burst), seconds(start), fmt.Sprintf("%.0f B", afterBurst))
	if *release != "" {
		old := releaseFigures()
		row("c0df8ce", old["s/store"]+" s", old["s/open"]+" s", old["B/stream"]+" B")
	}
	fmt.Printf("after the start: %.0f B of heap and %d B of file a stream\n", afterStart, size/int64(*large))
	fmt.Printf("acknowledged PUTs a second: %.0f from 1 client, %.0f from 64 (%.1f times)\n", rates[0], rates[1], rates[1]/rates[0])
}

func joining(i int) engine.Beat {
	return engine.Beat{ID: fmt.Sprint("worker-", i), Incarnation: 1 << 52, Seq: 1, Interval: time.Second}
}

// openStored returns an engine with a store. Stop can be called again.
func openStored(path string) (eng *engine.Engine, stop func()) {
	eng = must(engine.New(engine.Config{Interval: time.Hour, Logger: slog.New(slog.DiscardHandler)}))
	st := must(filestore.Open(context.Background(), path, eng, filestore.Config{}))
	return eng, sync.OnceFunc(func() {
		eng.Close()
		check(st.Close())
	})
}

// puts numbers the PUTs, so that each changes its stream.
var puts atomic.Int64

// putRate returns how many PUTs a second are answered, when each client makes one at a
// time to a stream picked at random.
func putRate(eng *engine.Engine, clients int) float64 {
	api := must(web.NewHandler(eng, web.Config{}))
	defer api.Close()
	srv := httptest.NewServer(api)
	defer srv.Close()
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
	defer client.CloseIdleConnections()

	first, began := puts.Load(), time.Now()
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for time.Since(began) < time.Second/time.Duration(*speed) {
				url := srv.URL + "/v1/streams/" + joining(rand.IntN(*large)).ID
				req := must(http.NewRequest(http.MethodPut, url, strings.NewReader(fmt.Sprintf(`{"grace_ms":%d}`, 1e7+puts.Add(1)))))
				req.Header.Set("Content-Type", "application/json")
				resp := must(client.Do(req)) //nolint:bodyclose // it is closed below, which must hides from the linter
				answer := must(io.ReadAll(resp.Body))
				if check(resp.Body.Close()); resp.StatusCode != http.StatusOK {
					log.Panicf("%s: %s", resp.Status, answer)
				}
			}
		})
	}
	running.Wait()
	return float64(puts.Load()-first) / time.Since(began).Seconds()
}

// releaseFigures runs the release's benchmark of its store, and returns its figures by unit.
func releaseFigures() map[string]string {
	debug.FreeOSMemory()
	cmd := exec.Command("go", "test", "-C", *release, "-run", "^$", "-benchtime", "1x", "-timeout", "30m",
		"-bench", fmt.Sprintf("Burst/servers=1/streams=%d$", *large), "./transport/nats/store")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	figures := map[string]string{}
	for _, match := range regexp.MustCompile(`(\S+) (s/store|s/open|B/stream)`).FindAllStringSubmatch(string(out), -1) {
		figures[match[2]] = match[1]
	}
	if err != nil || len(figures) != 3 {
		log.Panicf("the release gave no figures for %d streams: %v\n%s", *large, err, out)
	}
	return figures
}
