package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/transport"
)

const (
	poolSize = 8
	pages    = 5 // in each job
)

// A worker renders invoices, page by page, from a JetStream consumer.
type worker struct {
	emitter     *transport.Emitter
	jobs        jetstream.Consumer
	checkpoints jetstream.KeyValue // by job, the pages that are done
	render      func(ctx context.Context, job string, page int) error
	report      func(format string, args ...any)
}

// run works until ctx ends. Each of the pool fetches a message only when it is free,
// so that none waits in a buffer while its time runs out.
func (w *worker) run(ctx context.Context) {
	var pool sync.WaitGroup
	for range poolSize {
		pool.Go(func() {
			for ctx.Err() == nil {
				if msg, err := w.jobs.Next(jetstream.FetchContext(ctx)); err == nil {
					w.handle(ctx, msg)
				} else {
					sleep(ctx, time.Second) // there is no job, or no server
				}
			}
		})
	}
	pool.Wait()
}

// handle is where vitals comes in. An acknowledgement that is lost needs no care:
// the job comes again, and its checkpoint says that it is done.
func (w *worker) handle(ctx context.Context, msg jetstream.Msg) {
	job := string(msg.Data())
	err := w.emitter.Do(ctx, job, func(ctx context.Context, task *transport.Task) error {
		task.OnAlive(func() { _ = msg.InProgress() }) // only while the job moves
		return w.resume(ctx, job)
	})
	if err != nil {
		w.report("%s handed back: %v", job, err)
		_ = msg.Nak()
		return
	}
	_ = msg.Ack()
	w.report("%s done", job)
}

// resume renders the pages that no worker has done yet.
func (w *worker) resume(ctx context.Context, job string) error {
	done := 0
	entry, err := w.checkpoints.Get(ctx, job)
	if err == nil {
		done, err = strconv.Atoi(string(entry.Value()))
		w.report("%s resumed after page %d", job, done)
	}
	if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
		return err
	}
	for page := done + 1; page <= pages; page++ {
		transport.Progress(ctx, fmt.Sprintf("%s, page %d", job, page))
		if err := w.render(ctx, job, page); err != nil {
			return err
		}
		if _, err := w.checkpoints.PutString(ctx, job, strconv.Itoa(page)); err != nil {
			return err
		}
	}
	return nil
}

// ServeHTTP is the liveness probe. It fails while a job that has hung is deaf to its
// context, which only a restart can mend.
func (w *worker) ServeHTTP(rw http.ResponseWriter, _ *http.Request) {
	if err := w.emitter.Check(); err != nil {
		http.Error(rw, err.Error(), http.StatusServiceUnavailable)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
