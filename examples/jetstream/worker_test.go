package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A bench is a real JetStream server, with a monitor and emitters on the fake clock.
type bench struct {
	t       *testing.T
	srv     *natstest.Server
	nc      *nats.Conn
	ackWait time.Duration // in real time, as the server is
	clk     *clocktest.Clock
	eng     *engine.Engine
	link    *transport.Memory
	steps   chan step
	news    testkit.Buffer
}

// A step is a page that is being rendered, until the test closes finish.
type step struct {
	ctx    context.Context
	name   string
	finish chan struct{}
}

func newBench(t *testing.T, ackWait time.Duration) *bench {
	t.Parallel()
	b := &bench{t: t, srv: natstest.Start(t, natstest.JetStream), ackWait: ackWait, clk: clocktest.New(), steps: make(chan step, 100)}
	b.nc, b.eng = b.srv.Connect(), testkit.Engine(t, engine.Config{Clock: b.clk})
	var err error
	b.link, err = transport.NewMemory(b.eng, transport.MemoryConfig{})
	testkit.Must(t, err)
	return b
}

// start starts a worker whose pages are deaf to their context.
func (b *bench) start(id string) (*worker, *nats.Conn) {
	w, nc := &worker{}, b.srv.Connect()
	w.report = func(format string, args ...any) { fmt.Fprintf(&b.news, format+"\n", args...) }
	w.render = func(ctx context.Context, job string, page int) error {
		s := step{ctx, fmt.Sprint(id, " ", job, " ", page), make(chan struct{})}
		b.steps <- s
		select {
		case <-s.finish:
		case <-b.t.Context().Done():
		}
		return ctx.Err()
	}
	var err error
	w.jobs, w.checkpoints, err = openQueue(b.t.Context(), nc, b.ackWait)
	testkit.Must(b.t, err)
	w.emitter, err = transport.NewEmitter(b.link, transport.EmitterConfig{ID: id, Clock: b.clk})
	testkit.Must(b.t, err)
	var running sync.WaitGroup
	running.Go(func() { w.run(b.t.Context()) })
	b.t.Cleanup(running.Wait)
	return w, nc
}

func (b *bench) submit(job string) { testkit.Must(b.t, b.nc.Publish(subject, []byte(job))) }

func (b *bench) await(prefix string) (s step) {
	b.t.Helper()
	select {
	case s = <-b.steps:
	case <-time.After(testkit.Patience):
	}
	if !strings.HasPrefix(s.name, prefix) {
		b.t.Fatalf("the next step is %q, want %q", s.name, prefix)
	}
	return s
}

func (b *bench) finish(worker string, from int) {
	b.t.Helper()
	for page := from; page <= pages; page++ {
		close(b.await(fmt.Sprint(worker, " a ", page)).finish)
	}
	testkit.Eventually(b.t, "the job is done", func() bool { return strings.Contains(b.news.String(), "a done") })
}

func probe(w *worker) int {
	answer := httptest.NewRecorder()
	w.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/livez", nil))
	return answer.Code
}

func TestAHungJobIsNamedCancelledAndRedelivered(t *testing.T) {
	b := newBench(t, time.Hour)
	w, nc := b.start("w")
	acks, err := nc.SubscribeSync("$JS.ACK.>")
	testkit.Must(t, err)
	// renewals lets d pass, and counts the word that the message is in progress.
	renewals := func(d time.Duration) int {
		before, _, _ := acks.Pending()
		b.clk.Advance(d)
		testkit.Must(t, nc.Flush())
		after, _, _ := acks.Pending()
		return after - before
	}
	b.submit("a")
	for page := 1; page <= 2; page++ {
		s := b.await(fmt.Sprint("w a ", page))
		testkit.Equal(t, renewals(10*time.Second), 2)
		close(s.finish)
	}

	hung := b.await("w a 3")
	testkit.Equal(t, probe(w), http.StatusOK)
	testkit.Equal(t, renewals(time.Minute), 2)
	testkit.ErrorIs(t, context.Cause(hung.ctx), transport.ErrStuck)
	testkit.Equal(t, probe(w), http.StatusServiceUnavailable)
	stall := b.eng.Streams()[0].Stalls[0]
	testkit.Contains(t, stall.Activity+stall.Stack, "a, page 3", "(*worker).resume worker.go:")

	close(hung.finish)
	b.finish("w", 3)
	testkit.Equal(t, probe(w), http.StatusOK)
}

func TestAnotherWorkerResumesAfterACrash(t *testing.T) {
	b := newBench(t, 4*time.Second)
	_, nc := b.start("w1")
	b.submit("a")
	close(b.await("w1 a 1").finish)
	b.await("w1 a 2")
	nc.Close()
	b.start("w2")
	b.finish("w2", 2)
}

func TestThePoolTakesNoMoreThanItCanWorkOn(t *testing.T) {
	b := newBench(t, time.Hour)
	w, _ := b.start("w")
	for i := range poolSize + 1 {
		b.submit(fmt.Sprint(i))
	}
	for range poolSize {
		b.await("w ")
	}
	testkit.Eventually(t, "one job waits", func() bool {
		info, err := w.jobs.Info(t.Context())
		return err == nil && info.NumAckPending == poolSize && info.NumPending == 1
	})
}

func TestTheStory(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	testkit.Must(t, run(t.Context(), &out))
	testkit.Contains(t, out.String(), "fetchLogo main.go:", "w1: invoice-1 handed back: task stuck", "w1: invoice-1 resumed after page 2", "w2: invoice-2 done")
}
