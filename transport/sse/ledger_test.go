package sse_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/wire"
)

func ledger(eng *engine.Engine, req wire.WatchRequest) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { sse.ServeLedger(w, r, eng, req) }
}

// join has streams w<from> up to w<to-1> beat.
func join(t *testing.T, eng *engine.Engine, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		testkit.Must(t, eng.Observe(engine.Beat{ID: fmt.Sprint("w", i)}))
	}
}

func TestLedgerOnTheWire(t *testing.T) {
	clk := clocktest.New()
	eng := testkit.Engine(t, engine.Config{Clock: clk})
	srv := serve(t, ledger(eng, wire.WatchRequest{}))
	_, body := get(t, srv.Client(), srv.URL)
	next := independently(t, body)

	snapshot := next()
	testkit.Equal(t, snapshot.Name+snapshot.Data,
		`snapshot{"rev":0,"first":true,"last":true,"sources":[{"source":"engine","blind":false}],"streams":[]}`)
	clk.Advance(5 * time.Second)
	testkit.Equal(t, next(), sse.Event{Name: "heartbeat", Data: "{}", ID: snapshot.ID})
	join(t, eng, 0, 1)
	change := next()
	testkit.Contains(t, change.Name+change.Data, `ledger{"rev":1,"time":"2000-01-01T00:00:05Z","cause":"joined","to":"alive","stream":{"id":"w0",`)

	_, resumed := get(t, srv.Client(), srv.URL, "Last-Event-ID", snapshot.ID)
	eng.Close()
	rest, err := io.ReadAll(resumed)
	testkit.Must(t, err)
	testkit.Equal(t, string(rest), "event: ledger\nid: "+change.ID+"\ndata: "+change.Data+"\n\n")
}

// cutAfterOneFrame ends a response as soon as some of its body has gone out.
type cutAfterOneFrame struct {
	http.ResponseWriter
	wrote bool
}

func (c *cutAfterOneFrame) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *cutAfterOneFrame) Write(p []byte) (int, error) {
	if c.wrote {
		return 0, io.ErrClosedPipe
	}
	c.wrote = true
	return c.ResponseWriter.Write(p)
}

func TestLinkThatDropsWithinASnapshotGetsAWholeOne(t *testing.T) {
	for name, req := range map[string]wire.WatchRequest{
		"from the start": {},
		// The engine reaches this revision between the two connections.
		"from a revision that is too new": {SinceRev: new(uint64(505))},
	} {
		t.Run(name, func(t *testing.T) {
			clk := clocktest.New()
			eng := testkit.Engine(t, engine.Config{Clock: clk})
			join(t, eng, 0, 500)
			var requests atomic.Int32
			srv := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) == 1 {
					w = &cutAfterOneFrame{ResponseWriter: w}
				}
				sse.ServeLedger(w, r, eng, req)
			}))
			r := read(t, sse.Watch, srv.URL, sse.FollowConfig{Clock: clk})
			wait := take(t, r.retries).wait
			testkit.Equal(t, len(r.got), 0)
			join(t, eng, 500, 510)
			clk.Advance(wait)

			snap := take(t, r.got).Snapshot
			testkit.Equal(t, snap, &wire.Snapshot{Rev: 510, First: true, Last: true, Sources: eng.Sight(), Streams: eng.Streams()})
			join(t, eng, 510, 511)
			testkit.Equal(t, take(t, r.got).Event.Rev, 511)
		})
	}
}

func TestRevisionIsNotCarriedIntoTheEnginesNextLife(t *testing.T) {
	clk := clocktest.New()
	before, after := testkit.Engine(t, engine.Config{Clock: clk}), testkit.Engine(t, engine.Config{Clock: clk})
	join(t, before, 0, 2)
	join(t, after, 5, 8)
	before.Close()
	lives := make(chan *engine.Engine, 2)
	lives <- before
	lives <- after
	srv := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sse.ServeLedger(w, r, <-lives, wire.WatchRequest{SinceRev: new(uint64(2))})
	}))
	r := read(t, sse.Watch, srv.URL, sse.FollowConfig{Clock: clk})
	clk.Advance(take(t, r.retries).wait)
	for rev := range uint64(3) {
		testkit.Equal(t, take(t, r.got).Event.Rev, rev+1)
	}
	testkit.Equal(t, take(t, r.got).Snapshot.Streams, after.Streams())
}

func TestWatcherThatStopsReadingDelaysNobody(t *testing.T) {
	eng := testkit.Engine(t, engine.Config{Clock: clocktest.New()})
	srv := serve(t, ledger(eng, wire.WatchRequest{}), smallBuffers)
	get(t, smallClient, srv.URL) // and never read
	r := read(t, sse.Watch, srv.URL, sse.FollowConfig{Clock: clocktest.New()})
	take(t, r.got)
	for i := range uint64(500) { // far more than the first one's buffers hold
		testkit.Must(t, eng.Observe(engine.Beat{ID: fmt.Sprint(i), Activity: strings.Repeat("<", 256)}))
		testkit.Equal(t, take(t, r.got).Event.Rev, i+1)
	}
}

func TestWatchRefusesAFeedThatIsNotALedger(t *testing.T) {
	for want, text := range map[string]string{
		"cannot read a ledger event":   "event: other\ndata: skipped\n\nevent: ledger\ndata: [\n\n",
		"cannot read a snapshot event": "event: snapshot\ndata: 7\n\n",
		"first part of revision 7":     "event: snapshot\ndata: {\"rev\":7,\"last\":true}\n\n",
	} {
		r := read(t, sse.Watch, serve(t, fixed(text)).URL, sse.FollowConfig{})
		testkit.ErrorIs(t, take(t, r.ended), sse.ErrRefused, want)
		testkit.Equal(t, len(r.got), 0)
	}
}

func TestLedgerSaysWhenItCannotFlush(t *testing.T) {
	rec := httptest.NewRecorder()
	ledger(testkit.Engine(t, engine.Config{}), wire.WatchRequest{})(struct{ http.ResponseWriter }{rec}, httptest.NewRequest(http.MethodGet, "/", nil))
	testkit.Equal(t, rec.Code, http.StatusInternalServerError)
	testkit.Contains(t, rec.Body.String(), "cannot start a feed")
}

func TestWatchOutlivesALaterMonitorsStatesAndCauses(t *testing.T) {
	text := "event: snapshot\ndata: " + `{"first":true,"last":true,"streams":[{"id":"a","state":"alive"},{"id":"b","state":"dozing","cause":"yawned"}]}` +
		"\n\nevent: ledger\ndata: " + ` {"rev":2,"cause":"woke","from":"dozing","to":"alive","stream":{"id":"b","state":"alive","cause":"woke"}}` + "\n\n"
	r := read(t, sse.Watch, serve(t, fixed(text)).URL, sse.FollowConfig{Clock: clocktest.New()})
	testkit.Equal(t, take(t, r.got).Snapshot.Streams, []engine.Stream{{ID: "a", State: engine.Alive}, {ID: "b"}})
	testkit.Equal(t, take(t, r.got).Event, &engine.Event{Rev: 2, To: engine.Alive, Stream: engine.Stream{ID: "b", State: engine.Alive}})
}

// oneWrite serves a feed that drops after each write, so that every cursor is resumed from.
func oneWrite(eng *engine.Engine) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		sse.ServeLedger(&cutAfterOneFrame{ResponseWriter: w}, r, eng, wire.WatchRequest{})
	}
}

func TestWatcherOfARestartedMonitorSeesAFailureThatWasRetried(t *testing.T) {
	before, after := testkit.Engine(t, engine.Config{}), testkit.Engine(t, engine.Config{})
	join(t, before, 0, 1)
	testkit.Must(t, after.Observe(engine.Beat{ID: "job", Incarnation: 1, Goodbye: true, Error: "disk full"}))
	testkit.Must(t, after.Observe(engine.Beat{ID: "job", Incarnation: 2}))
	old := before.NewReader(engine.ReaderConfig{}).Cursor(before.Rev())

	for _, handler := range []http.Handler{ledger(after, wire.WatchRequest{}), oneWrite(after)} {
		r := read(t, sse.Watch, serve(t, handler).URL, sse.FollowConfig{Cursor: old, Reconnect: time.Millisecond})
		testkit.Equal(t, take(t, r.got).Event.Error, "disk full")
		testkit.Equal(t, take(t, r.got).Event.Stream.State, engine.Alive)
		testkit.Equal(t, len(take(t, r.got).Snapshot.Streams), 1) // which alone says that w0 is gone
	}
}
