package sse

import (
	"context"
	"sync"
	"time"
)

// freshFor bounds, in real time, both a beat's wait for its turn and its write. A
// follower that needs longer is dropped, and gets a current beat on its return.
const freshFor = 5 * time.Second

// A batch is the beats of one Send.
type batch struct {
	events []Event
	done   chan<- error // has room for one result from each outbox
}

// An outbox holds what one follower has yet to be sent, so that a slow one
// delays neither the worker nor other followers.
type outbox struct {
	ready chan struct{}

	mu      sync.Mutex
	batches []batch
	since   time.Time // when the first of them came
	closed  bool
}

func newOutbox() *outbox { return &outbox{ready: make(chan struct{}, 1)} }

// put never blocks.
func (o *outbox) put(b batch) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.batches) == 0 {
		o.since = time.Now()
	}
	o.batches = append(o.batches, b)
	o.dropIfStale()
	select {
	case o.ready <- struct{}{}:
	default:
	}
}

// take returns all that is waiting, or false if the follower is to be dropped.
func (o *outbox) take() ([]batch, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dropIfStale()
	batches := o.batches
	o.batches = nil
	return batches, !o.closed
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.dropIfStale()
}

// dropIfStale closes an outbox whose beats have waited too long, and empties a closed one.
func (o *outbox) dropIfStale() {
	if o.closed = o.closed || len(o.batches) > 0 && time.Since(o.since) > freshFor; o.closed {
		report(o.batches, errNoFollower)
		o.batches = nil
	}
}

// drain writes batches to feed as they come, until ctx or the feed ends.
func (o *outbox) drain(ctx context.Context, feed *Writer) {
	for {
		select {
		case <-o.ready:
		case <-feed.Context().Done():
			return
		case <-ctx.Done():
			return
		}
		batches, ok := o.take()
		if !ok {
			return
		}
		var events []Event
		for _, b := range batches {
			events = append(events, b.events...)
		}
		report(batches, feed.Send(events...)) // a failure ends the feed's context
	}
}

func report(batches []batch, err error) {
	for _, b := range batches {
		b.done <- err
	}
}
