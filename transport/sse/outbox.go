package sse

import (
	"context"
	"sync"
	"time"
)

// freshFor bounds, in real time, both a beat's wait for its turn and its write. A
// follower that needs longer is dropped, and gets a current beat on its return.
const freshFor = 5 * time.Second

// A parcel is the beats of one Send.
type parcel struct {
	events []Event
	done   chan<- error // has room for one result from each outbox
}

// An outbox holds what one follower has yet to be sent, so that a slow one
// delays neither the worker nor other followers.
type outbox struct {
	ready chan struct{}

	mu      sync.Mutex
	parcels []parcel
	since   time.Time // when the first of them came
	closed  bool
}

func newOutbox() *outbox { return &outbox{ready: make(chan struct{}, 1)} }

// put never blocks.
func (o *outbox) put(p parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.parcels) == 0 {
		o.since = time.Now()
	}
	o.parcels = append(o.parcels, p)
	o.discardIfUseless()
	select {
	case o.ready <- struct{}{}:
	default:
	}
}

// take returns all that is waiting, or false if the follower is to be dropped.
func (o *outbox) take() ([]parcel, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.discardIfUseless()
	parcels := o.parcels
	o.parcels = nil
	return parcels, !o.closed
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.discardIfUseless()
}

func (o *outbox) discardIfUseless() {
	if o.closed = o.closed || len(o.parcels) > 0 && time.Since(o.since) > freshFor; o.closed {
		report(o.parcels, errNoFollower)
		o.parcels = nil
	}
}

// drain writes parcels to feed as they come, until ctx or the feed ends.
func (o *outbox) drain(ctx context.Context, feed *Writer) {
	for {
		select {
		case <-o.ready:
		case <-feed.Context().Done():
			return
		case <-ctx.Done():
			return
		}
		parcels, ok := o.take()
		if !ok {
			return
		}
		var events []Event
		for _, p := range parcels {
			events = append(events, p.events...)
		}
		report(parcels, feed.Send(events...)) // a failure ends the feed's context
	}
}

func report(parcels []parcel, err error) {
	for _, p := range parcels {
		p.done <- err
	}
}
