package sse_test

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	gosse "github.com/tmaxmax/go-sse"
	"go.uber.org/goleak"

	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/sse"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve starts a server on loopback. Options may change it before it starts.
func serve(t *testing.T, h http.Handler, options ...func(*httptest.Server)) *httptest.Server {
	t.Helper()
	srv := httptest.NewUnstartedServer(h)
	for _, option := range options {
		option(srv)
	}
	if srv.EnableHTTP2 {
		srv.StartTLS()
	} else {
		srv.Start()
	}
	t.Cleanup(func() {
		srv.CloseClientConnections()
		srv.Close()
	})
	return srv
}

// overBothProtocols runs a test on HTTP/1.1 and on HTTP/2.
func overBothProtocols(t *testing.T, test func(t *testing.T, protocol func(*httptest.Server))) {
	for name, h2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(srv *httptest.Server) { srv.EnableHTTP2 = h2 })
		})
	}
}

// A feed is one request, held open for the test to write to.
type feed struct {
	*sse.Writer
	cursor string
}

// feeds returns a handler that hands each of its requests to the test.
func feeds(t *testing.T, cfg sse.WriterConfig) (http.Handler, <-chan feed) {
	opened := make(chan feed, 16)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sw, err := sse.NewWriter(w, r, cfg)
		if err != nil {
			t.Error(err)
			return
		}
		defer sw.Close()
		opened <- feed{sw, r.Header.Get("Last-Event-ID")}
		<-sw.Context().Done()
	}), opened
}

// take receives from c, and gives the zero value if it is closed.
func take[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(testkit.Patience):
		t.Fatalf("gave up waiting on a %T", c)
		panic("unreachable")
	}
}

// get opens url until the test ends. Header is names and values in turn.
func get(t *testing.T, client *http.Client, url string, header ...string) (http.Header, io.Reader) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	testkit.Must(t, err)
	req.Close = true
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := client.Do(req)
	testkit.Must(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	testkit.Equal(t, resp.StatusCode, http.StatusOK)
	return resp.Header, resp.Body
}

// independently reads body with another project's parser, one event a call.
func independently(t *testing.T, body io.Reader) func() sse.Event {
	next, stop := iter.Pull2(gosse.Read(body, nil))
	t.Cleanup(stop)
	return func() sse.Event {
		t.Helper()
		ev, err, ok := next()
		testkit.Must(t, err)
		testkit.Equal(t, ok, true)
		return sse.Event{Name: ev.Type, Data: ev.Data, ID: ev.LastEventID}
	}
}

// A retry is one call of OnRetry.
type retry struct {
	err  error
	wait time.Duration
}

// A reader runs Follow or Watch in the background until the test ends.
type reader[T any] struct {
	got      chan T
	connects chan struct{}
	retries  chan retry
	ended    chan error // gets the last error, or nil
}

func read[T any](t *testing.T, follow func(context.Context, string, sse.FollowConfig) iter.Seq2[T, error], url string, cfg sse.FollowConfig) reader[T] {
	r := reader[T]{make(chan T, 100), make(chan struct{}, 100), make(chan retry, 100), make(chan error, 1)}
	cfg.OnConnect = func() { r.connects <- struct{}{} }
	cfg.OnRetry = func(err error, wait time.Duration) { r.retries <- retry{err, wait} }
	go func() {
		defer close(r.ended)
		for v, err := range follow(t.Context(), url, cfg) {
			if err != nil {
				r.ended <- err
			} else {
				r.got <- v
			}
		}
	}()
	t.Cleanup(func() { _ = take(t, r.ended) })
	return r
}

// fixed serves text as a whole feed.
func fixed(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		fmt.Fprint(w, text)
	}
}

// smallBuffers and smallClient make a client that stops reading felt at once.
func smallBuffers(srv *httptest.Server) {
	srv.Config.ConnState = func(c net.Conn, state http.ConnState) {
		if tcp, ok := c.(*net.TCPConn); ok && state == http.StateNew {
			_ = tcp.SetWriteBuffer(32 << 10)
		}
	}
}

var smallClient = &http.Client{Transport: &http.Transport{
	DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			err = c.(*net.TCPConn).SetReadBuffer(32 << 10)
		}
		return c, err
	},
}}

// countConns has srv count the connections that it accepts.
func countConns(srv *httptest.Server, n *atomic.Int32) {
	srv.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			n.Add(1)
		}
	}
}
