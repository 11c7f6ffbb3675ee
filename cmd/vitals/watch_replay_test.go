package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	gosse "github.com/tmaxmax/go-sse"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/web"
)

const watchHeartbeat = "event: heartbeat\ndata: {}\n\n"

// A watchReplay stands between vitals watch and a real monitor, and runs the whole
// story in the watcher's own goroutine, one step for each frame that it reads. So
// nothing waits on luck.
type watchReplay struct {
	t        *testing.T
	eng      *engine.Engine
	clock    *clocktest.Clock // the monitor's
	injected int
	forced   bool
	finish   context.CancelFunc

	cursors []string        // the Last-Event-ID of each connection
	open    int             // bodies
	seen    strings.Builder // every frame that the watcher was given
}

func (r *watchReplay) RoundTrip(req *http.Request) (*http.Response, error) {
	r.cursors = append(r.cursors, req.Header.Get("Last-Event-ID"))
	if len(r.cursors) == 2 {
		r.beat(engine.Beat{ID: "a", Goodbye: true}) // missed, so it must be replayed
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	testkit.Must(r.t, err)
	server := bufio.NewReader(resp.Body)
	frame := func() string { return r.frame(server) }
	inject := func() string { return strings.Repeat(watchHeartbeat, r.injected) }
	event := func(b engine.Beat) func() string {
		return func() string {
			heartbeat := r.forceHeartbeat(server)
			r.beat(b)
			return heartbeat + frame()
		}
	}

	body := &watchReplayBody{replay: r, closer: resp.Body}
	switch len(r.cursors) {
	case 1: // the link drops after the first ledger event
		body.steps = []func() string{frame, inject, event(engine.Beat{ID: "b"}), func() string {
			return r.forceHeartbeat(server) // before the event that is about to be missed
		}}
	case 2:
		body.steps = []func() string{inject, frame, event(engine.Beat{ID: "b", Goodbye: true, Error: "boom"}), func() string {
			r.finish()
			return ""
		}}
	default:
		r.t.Error("a third connection")
		r.finish()
	}
	r.open++
	resp.Body = body
	return resp, nil
}

func (r *watchReplay) beat(b engine.Beat) { testkit.Must(r.t, r.eng.Observe(b)) }

// frame reads the server's next frame.
func (r *watchReplay) frame(server *bufio.Reader) (frame string) {
	for !strings.HasSuffix(frame, "\n\n") {
		line, err := server.ReadString('\n')
		testkit.Must(r.t, err)
		frame += line
	}
	return frame
}

// forceHeartbeat has the server send a heartbeat of its own, if this case wants one.
func (r *watchReplay) forceHeartbeat(server *bufio.Reader) string {
	if !r.forced {
		return ""
	}
	r.clock.Advance(5 * time.Second)
	frame := r.frame(server)
	testkit.Equal(r.t, frame, watchHeartbeat)
	return frame
}

// A watchReplayBody takes its next step only when all before it has been read.
type watchReplayBody struct {
	replay *watchReplay
	closer io.Closer
	steps  []func() string
	unread strings.Reader
}

func (b *watchReplayBody) Read(p []byte) (int, error) {
	for b.unread.Len() == 0 {
		if len(b.steps) == 0 {
			return 0, io.ErrUnexpectedEOF
		}
		text := b.steps[0]()
		b.steps = b.steps[1:]
		b.replay.seen.WriteString(text)
		b.unread.Reset(text)
	}
	return b.unread.Read(p)
}

func (b *watchReplayBody) Close() error {
	b.replay.open--
	return b.closer.Close()
}

func TestWatchReplaysExactlyWhatItMissedAmidHeartbeats(t *testing.T) {
	for _, injected := range []int{1, 3} {
		for _, forced := range []bool{false, true} {
			t.Run(fmt.Sprintf("injected=%d,forced=%t", injected, forced), func(t *testing.T) { watchReplayCase(t, injected, forced) })
		}
	}
}

func watchReplayCase(t *testing.T, injected int, forced bool) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := &watchReplay{t: t, clock: clocktest.New(), injected: injected, forced: forced, finish: cancel}
	r.eng = testkit.Engine(t, engine.Config{Clock: r.clock, Timeout: time.Minute})
	r.beat(engine.Beat{ID: "a"})
	handler, err := web.NewHandler(r.eng, web.Config{})
	testkit.Must(t, err)
	srv := httptest.NewServer(handler)

	var stdout, stderr strings.Builder
	o := watchOptions{client: client{server: srv.URL}, interval: time.Millisecond}
	testkit.Must(t, o.watch(ctx, sse.FollowConfig{Client: &http.Client{Transport: r}}, &stdout, &stderr))
	testkit.Equal(t, r.open, 0)
	srv.Close() // returns only once the server's end of every stream has closed too

	var frames []gosse.Event
	var names []string
	for ev, err := range gosse.Read(strings.NewReader(r.seen.String()), nil) {
		testkit.Must(t, err)
		frames, names = append(frames, ev), append(names, ev.Type)
	}
	heartbeats, seconds := 2*injected, []int{0, 0, 0}
	if forced {
		heartbeats, seconds = heartbeats+3, []int{5, 10, 15}
	}
	testkit.Equal(t, len(names), 4+heartbeats)
	firstLedger, last := frames[slices.Index(names, "ledger")], frames[len(frames)-1]
	testkit.Equal(t, slices.DeleteFunc(names, func(name string) bool { return name == "heartbeat" }),
		[]string{"snapshot", "ledger", "ledger", "ledger"})

	testkit.Equal(t, r.cursors, []string{"", firstLedger.LastEventID})
	testkit.Equal(t, firstLedger.LastEventID != "", true)
	testkit.Equal(t, strings.HasSuffix(r.seen.String(), "\nid: "+last.LastEventID+"\ndata: "+last.Data+"\n\n"), true)
	testkit.Equal(t, stdout.String(), fmt.Sprintf(`2000-01-01T00:00:00Z  rev 1  a: alive (snapshot)
2000-01-01T00:00:%02dZ  rev 2  b: alive (joined)
2000-01-01T00:00:%02dZ  rev 3  a: alive -> left (goodbye)
2000-01-01T00:00:%02dZ  rev 4  b: alive -> dead (failed) error "boom"
`, seconds[0], seconds[1], seconds[2]))
	testkit.Equal(t, stderr.String(), "vitals: watching from revision 1\nvitals: "+srv.Listener.Addr().String()+
		": unexpected EOF; trying again every 1ms\nvitals: connected\n")
}
