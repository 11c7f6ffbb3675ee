package sse_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/transporttest"
)

// A gate answers with a status, if it has one, in place of its handler.
type gate struct {
	http.Handler
	status atomic.Int32
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status := g.status.Load(); status != 0 {
		w.WriteHeader(int(status))
	} else {
		g.Handler.ServeHTTP(w, r)
	}
}

func receive(t *testing.T, url string, eng *engine.Engine, cfg sse.ReceiverConfig) *sse.Receiver {
	t.Helper()
	rcv, err := sse.Receive(url, eng, cfg)
	testkit.Must(t, err)
	t.Cleanup(rcv.Close)
	return rcv
}

// emit starts worker "w", whose clock stands still: it beats only for a new follower.
func emit(t *testing.T, snd *sse.Sender) *transport.Emitter {
	t.Helper()
	em, err := transport.NewEmitter(snd, transport.EmitterConfig{ID: "w", Clock: clocktest.New()})
	testkit.Must(t, err)
	t.Cleanup(func() {
		snd.Close()
		_ = em.Close() // there is nobody left to say goodbye to
	})
	return em
}

func awaitErr(t *testing.T, rcv *sse.Receiver, target error) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint("the receiver's error is ", target), func() bool { return errors.Is(rcv.Err(), target) })
}

func awaitBeats(t *testing.T, eng *engine.Engine, n uint64) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprint(n, " beats have come"), func() bool { return eng.Stats().Beats >= n })
}

func TestConformance(t *testing.T) {
	transporttest.Run(t, func(t *testing.T, eng *engine.Engine) transporttest.Link {
		snd := sse.NewSender(sse.SenderConfig{})
		g := &gate{Handler: snd}
		srv := serve(t, g)
		rcv := receive(t, srv.URL, eng, sse.ReceiverConfig{Reconnect: 20 * time.Millisecond})
		return transporttest.Link{
			Sender: snd,
			Cut: func() {
				g.status.Store(http.StatusBadGateway)
				srv.CloseClientConnections()
			},
			Heal:          func() { g.status.Store(0) },
			CloseSender:   snd.Close,
			CloseReceiver: rcv.Close,
		}
	})
}

func TestNewFollowerGetsACurrentBeatAndNoOldOnes(t *testing.T) {
	clk, snd := clocktest.New(), sse.NewSender(sse.SenderConfig{})
	em, err := transport.NewEmitter(snd, transport.EmitterConfig{ID: "w", Clock: clk})
	testkit.Must(t, err)
	clk.Advance(time.Minute)
	testkit.ErrorIs(t, em.Status().Err, transport.ErrDisconnected, "no monitor is following")
	em.Begin("current work")

	srv := serve(t, snd)
	_, body := get(t, srv.Client(), srv.URL)
	next := independently(t, body)
	first := next()
	testkit.Contains(t, first.Name+first.Data, `beat{"id":"w",`, `"seq":14,`, "current work")
	testkit.Eventually(t, "the emitter knows that it went out", func() bool { return em.Status().Err == nil })
	testkit.Must(t, em.Close())
	testkit.Contains(t, next().Data, `"seq":15,`, `"goodbye":true`)
}

func TestOldConnectionClosingAfterItsReplacementOpenedChangesNothing(t *testing.T) {
	clk := clocktest.New()
	eng := testkit.Engine(t, engine.Config{Clock: clk})
	sub := eng.Subscribe()
	snd := sse.NewSender(sse.SenderConfig{Clock: clocktest.New()})
	emit(t, snd)
	ended := make(chan struct{}, 2)
	srv := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		snd.ServeHTTP(w, r)
		ended <- struct{}{}
	}))
	// The first connection goes through a proxy, which will hold it open in silence.
	proxy := testkit.NewProxy(t, srv.Listener.Addr().String())
	var requests atomic.Int32
	rcv := receive(t, srv.URL, eng, sse.ReceiverConfig{Client: &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if r = r.Clone(r.Context()); requests.Add(1) == 1 {
			r.URL.Host = proxy.Addr()
		}
		return http.DefaultTransport.RoundTrip(r)
	})}})
	awaitBeats(t, eng, 1)

	proxy.Cut()
	clk.Advance(7500 * time.Millisecond)
	awaitErr(t, rcv, sse.ErrSilent)
	clk.Advance(time.Second)
	awaitBeats(t, eng, 2) // well within the timeout
	testkit.Equal(t, len(ended), 0)

	proxy.Heal()
	take(t, ended)
	clk.Advance(7 * time.Second) // past the timeout of the old connection's last beat
	testkit.Must(t, snd.Send(t.Context(), []engine.Beat{{ID: "w"}}))
	awaitBeats(t, eng, 3)
	testkit.Equal(t, testkit.Brief(sub.Drain()), []string{"w joined"})
	testkit.Equal(t, requests.Load(), 2)
}

func TestUnreachableWorkerDiesAndIsFollowedAgainEvenAfterA404(t *testing.T) {
	var log testkit.Buffer
	clk := clocktest.New()
	eng := testkit.Engine(t, engine.Config{Clock: clk, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	sub := eng.Subscribe()
	snd := sse.NewSender(sse.SenderConfig{})
	emit(t, snd)
	g := &gate{Handler: snd}
	srv := serve(t, g)
	rcv := receive(t, strings.Replace(srv.URL, "//", "//u:hunter2@", 1)+"/?key=hunter2", eng, sse.ReceiverConfig{})
	testkit.Equal(t, testkit.Await(t, sub, engine.CauseJoined)[0].Stream.Source, "sse "+srv.Listener.Addr().String())

	g.status.Store(http.StatusNotFound)
	srv.CloseClientConnections()
	testkit.Eventually(t, "the link is down", func() bool { return rcv.Err() != nil })
	clk.Advance(time.Second)
	awaitErr(t, rcv, sse.ErrRefused)
	clk.Advance(15 * time.Second)
	testkit.Equal(t, testkit.Brief(sub.Drain()), []string{"w timeout"})

	g.status.Store(0)
	testkit.Eventually(t, "the link is up", func() bool {
		clk.Advance(100 * time.Millisecond)
		return rcv.Err() == nil
	})
	testkit.Await(t, sub, engine.CauseRevived)
	rcv.Close()
	testkit.ErrorIs(t, rcv.Err(), engine.ErrClosed)
	testkit.Contains(t, log.String(), "reached a worker")
	testkit.Equal(t, strings.Count(log.String(), "answered 404"), 1)
	testkit.Equal(t, strings.Contains(log.String(), "hunter2"), false)
}

func TestSilentLinkIsReplacedBeforeTheWorkerIsBlamed(t *testing.T) {
	for _, c := range []struct {
		engine time.Duration
		beat   string
		want   time.Duration // from one connection to the next, at most
	}{
		{5 * time.Second, `{"id": "w"}`, 8750 * time.Millisecond},
		{time.Second, `{"id": "w"}`, 2750 * time.Millisecond},
		{time.Second, `{"id": "w", "interval_ms": 2000}`, 3750 * time.Millisecond},
		{time.Second, `{"id": "w", "interval_ms": 60000}`, 8250 * time.Millisecond},
		{time.Second, `{"id": "w", "goodbye": true}`, 8250 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			eng := testkit.Engine(t, engine.Config{Interval: c.engine})
			sub, connected := eng.Subscribe(), make(chan time.Time, 3)
			receive(t, pipeURL, eng, sse.ReceiverConfig{Client: pipeClient(func() bool { return false }, func(ctx context.Context, w io.Writer) {
				connected <- time.Now()
				fmt.Fprintf(w, "event: beat\ndata: %s\n\n", c.beat)
				<-ctx.Done()
			})})
			first := <-connected
			if gap := (<-connected).Sub(first); gap > c.want || gap < c.want-250*time.Millisecond {
				t.Errorf("after %s the link was replaced in %v, want just under %v", c.beat, gap, c.want)
			}
			testkit.Equal(t, len(sub.Drain()), 1)
		})
	}
}

func TestGoodbyeWaitsForAFollower(t *testing.T) {
	snd := sse.NewSender(sse.SenderConfig{})
	sent := make(chan error, 1)
	go func() {
		defer snd.Close() // as the worker exits
		sent <- snd.Send(t.Context(), []engine.Beat{{ID: "w", Goodbye: true, Error: "out of disk"}})
	}()
	time.Sleep(20 * time.Millisecond)
	testkit.Equal(t, len(sent), 0)

	eng := testkit.Engine(t, engine.Config{})
	sub := eng.Subscribe()
	receive(t, serve(t, snd).URL, eng, sse.ReceiverConfig{})
	testkit.Must(t, take(t, sent))
	testkit.Equal(t, testkit.Await(t, sub, engine.CauseFailed)[0].Stream.Error, "out of disk")
	testkit.ErrorIs(t, snd.Send(t.Context(), []engine.Beat{{ID: "w"}}), engine.ErrClosed)
}

func TestRunThatEndsBeforeItIsHeardStillReplacesItsKilledPredecessor(t *testing.T) {
	for away, want := range map[time.Duration]engine.State{
		time.Second:      engine.Dead,
		30 * time.Second: engine.Alive, // by now the stream may be a successor's
	} {
		clk := clocktest.New()
		snd := sse.NewSender(sse.SenderConfig{Clock: clk})
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		testkit.ErrorIs(t, snd.Send(ctx, []engine.Beat{ // as an emitter ends that has reached nobody
			{ID: "w", Incarnation: 2, Seq: 1},
			{ID: "w", Incarnation: 2, Seq: 2, Goodbye: true, Error: "out of disk"},
			{ID: "last", Goodbye: true},
		}), transport.ErrDisconnected)
		clk.Advance(away)

		eng := testkit.Engine(t, engine.Config{Clock: clocktest.New()})
		testkit.Must(t, eng.Observe(engine.Beat{ID: "w", Incarnation: 1}))
		sub := eng.Subscribe()
		receive(t, serve(t, snd).URL, eng, sse.ReceiverConfig{})
		testkit.Await(t, sub, engine.CauseGoodbye)
		s, _ := eng.Stream("w")
		testkit.Equal(t, s.State, want)
	}
}

func TestGoodbyesAreRepeatedToFollowersThatMissedThem(t *testing.T) {
	clk := clocktest.New()
	snd := sse.NewSender(sse.SenderConfig{Clock: clk})
	srv := serve(t, snd)
	// follow returns the ids that a follower is sent before a new beat, and the first's cursor.
	follow := func(cursor string) (ids, first string) {
		_, body := get(t, srv.Client(), srv.URL, "Last-Event-ID", cursor)
		testkit.Must(t, snd.Send(t.Context(), []engine.Beat{{ID: "new"}}))
		next := independently(t, body)
		for ev := next(); ev.Data != `{"id":"new"}`; ev = next() {
			if ids += strings.Split(ev.Data, `"`)[3]; first == "" {
				first = ev.ID
			}
		}
		return ids, first
	}
	follow("") // takes all that follows, as a dead link does
	testkit.Must(t, snd.Send(t.Context(), []engine.Beat{{ID: "a", Goodbye: true}, {ID: "plain"}, {ID: "b", Goodbye: true}}))

	ids, afterA := follow("another process's")
	testkit.Equal(t, ids, "ab")
	ids, _ = follow(afterA)
	testkit.Equal(t, ids, "b")
	clk.Advance(61 * time.Second)
	ids, _ = follow("")
	testkit.Equal(t, ids, "")
}

// A stalledResponse has no deadlines, and takes no body until it is released.
type stalledResponse struct {
	*httptest.ResponseRecorder
	release chan struct{}
}

func (s stalledResponse) Write(p []byte) (int, error) {
	<-s.release
	return s.ResponseRecorder.Write(p)
}

func TestStalledFollowerDelaysNobodyAndGetsNoBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snd := sse.NewSender(sse.SenderConfig{Clock: clocktest.New()})
		defer snd.Close()
		quick, stalled := httptest.NewRecorder(), stalledResponse{httptest.NewRecorder(), make(chan struct{})}
		var dropped atomic.Bool
		go snd.ServeHTTP(quick, httptest.NewRequest(http.MethodGet, "/", nil))
		go func() {
			snd.ServeHTTP(stalled, httptest.NewRequest(http.MethodGet, "/", nil))
			dropped.Store(true)
		}()
		for i := range 12 {
			time.Sleep(5 * time.Second)
			start := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			testkit.Must(t, snd.Send(ctx, []engine.Beat{{ID: fmt.Sprint(i)}}))
			cancel()
			testkit.Equal(t, time.Since(start), 0)
		}
		close(stalled.release)
		synctest.Wait()
		testkit.Equal(t, strings.Count(quick.Body.String(), "event: beat"), 12)
		testkit.Equal(t, strings.Count(stalled.Body.String(), "event: beat"), 1)
		testkit.Equal(t, dropped.Load(), true)
	})
}

func TestReceiverReadsAnyServersBeatsWithinItsID(t *testing.T) {
	eng := testkit.Engine(t, engine.Config{Clock: clocktest.New()})
	beat := func(data string) string { return "event: beat\r\ndata: " + data + "\r\n\r\n" }
	srv := serve(t, fixed(heartbeatFrame+"data: the application's own\n\n"+
		beat("")+beat(`{"id": "other"}`)+beat("{broken")+beat(`{"id": "w/job", "progressCounter": "7"}`)+beat(strings.Repeat("x", 2<<20))))
	rcv := receive(t, srv.URL, eng, sse.ReceiverConfig{ID: "w", Interval: time.Minute, Name: "billing"})
	awaitErr(t, rcv, engine.ErrTooLarge)

	var got []string
	for _, s := range eng.Streams() {
		got = append(got, fmt.Sprintf("%s %d %v %s", s.ID, s.Progress, s.Interval, s.Source))
	}
	testkit.Equal(t, got, []string{"w 0 1m0s billing", "w/job 7 1m0s billing"})
	stats := eng.Stats()
	testkit.Equal(t, []uint64{stats.Beats, stats.Refused["forbidden"], stats.Refused["malformed"], stats.Refused["too_large"]}, []uint64{2, 1, 1, 1})

	_, err := sse.Receive(srv.URL, eng, sse.ReceiverConfig{ID: "a\nb"})
	testkit.ErrorIs(t, err, engine.ErrConfig, "control character")
}

func TestSenderRefusesWhatItCannotServe(t *testing.T) {
	snd := sse.NewSender(sse.SenderConfig{})
	snd.Close()
	for method, want := range map[string]int{http.MethodPost: 405, http.MethodGet: 503} {
		rec := httptest.NewRecorder()
		snd.ServeHTTP(rec, httptest.NewRequest(method, "/", nil))
		testkit.Equal(t, rec.Code, want)
	}
}

func TestReceiverHasItsOwnWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		eng, connected := testkit.Engine(t, engine.Config{}), make(chan time.Time, 3)
		client := pipeClient(func() bool { return false }, func(ctx context.Context, w io.Writer) {
			connected <- time.Now()
			fmt.Fprint(w, "event: beat\ndata: [{\"id\":\"w\",\"progress_counter\":1},{\"id\":\"w\",\"progress_counter\":1}]\n\n")
			<-ctx.Done()
		})
		receive(t, pipeURL, eng, sse.ReceiverConfig{Client: client, Interval: time.Second, Timeout: 4 * time.Second, StuckBeats: 5})
		first := <-connected
		gap := (<-connected).Sub(first)
		synctest.Wait()
		s, _ := eng.Stream("w")
		testkit.Equal(t, gap > 2500*time.Millisecond && gap < s.Timeout, true)
		testkit.Equal(t, fmt.Sprint(s.State, s.StuckCount, s.Timeout), "alive 3 4s")
	})
}
