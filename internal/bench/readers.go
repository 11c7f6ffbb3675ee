package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/web"
)

// readers measures what reading a large table over HTTP and gRPC costs, and what it does to beats.
func readers() {
	ids := shuffled(makeIDs(*large))
	eng := must(engine.New(engine.Config{Timeout: forever, CheckInterval: 100 * time.Millisecond}))
	defer eng.Close()
	inBatches(must(eng.NewSource(engine.SourceConfig{Name: "bench"})))(ids, 1)
	handler := must(web.NewHandler(eng, web.Config{}))
	srv := httptest.NewServer(handler)
	defer srv.Close()
	defer handler.Close()

	open := func(path string) io.ReadCloser {
		resp := must(srv.Client().Get(srv.URL + path)) //nolint:bodyclose // the caller does
		if resp.StatusCode != http.StatusOK {
			log.Panicf("%s: %s", path, resp.Status)
		}
		return resp.Body
	}
	report := func(what string, f func()) {
		var d time.Duration
		runtime.GC()
		longest, beats := whileBeating(eng, ids, func() { d = timed(f) })
		fmt.Printf("%-46s %10s; %d beats meanwhile, the slowest %s\n", what, ms(d), beats, ms(longest))
	}
	for _, path := range []string{"/v1/streams", "/v1/streams?state=dead,stuck", "/v1/streams?q=nothing", "/v1/stats"} {
		report(path, func() {
			body := open(path)
			defer body.Close()
			must(io.Copy(io.Discard, body))
		})
	}
	report("a snapshot in the process", func() { must(eng.NewReader(engine.ReaderConfig{}).Next(context.Background())) })
	report("a snapshot over /v1/watch", func() { skipPast(open("/v1/watch"), `"last":true`, 1) })

	const changes = 1000
	burst := func(prefix string) {
		for i := range changes {
			check(eng.Observe(engine.Beat{ID: fmt.Sprint(prefix, i)}))
		}
	}
	feeds := make([]io.ReadCloser, *large/1000)
	for i := range feeds {
		feeds[i] = open("/v1/watch?snapshot=false")
	}
	report(fmt.Sprintf("%d changes to each of %d HTTP watchers", changes, len(feeds)), func() {
		var wg sync.WaitGroup
		for _, feed := range feeds {
			wg.Go(func() { skipPast(feed, "event: ledger", changes) })
		}
		burst("http-")
		wg.Wait()
	})

	conn, closeGRPC := serveGRPC(eng)
	defer closeGRPC()
	report("a snapshot over gRPC", func() { readSnapshot(conn) })
	await := watchGRPC(eng, conn.Target(), len(feeds), changes)
	report(fmt.Sprintf("%d changes to each of %d gRPC watchers", changes, len(feeds)), func() {
		burst("grpc-")
		await()
	})
}

// skipPast reads a feed until n of its lines have had the text, and closes it.
func skipPast(feed io.ReadCloser, text string, n int) {
	defer feed.Close()
	lines := bufio.NewScanner(feed)
	for n > 0 && lines.Scan() {
		if bytes.Contains(lines.Bytes(), []byte(text)) {
			n--
		}
	}
	if n > 0 {
		log.Panicf("the feed ended early: %v", lines.Err())
	}
}
