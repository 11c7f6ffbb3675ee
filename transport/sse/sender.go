package sse

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/tick"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/wire"
)

const beatEvent = "beat"

var (
	errNoFollower   = fmt.Errorf("%w: no monitor is following", transport.ErrDisconnected)
	errSenderClosed = fmt.Errorf("sender: %w", engine.ErrClosed)
)

// SenderConfig configures a [Sender]. The zero value works.
type SenderConfig struct {
	// Clock times heartbeats, and how long goodbyes are kept. Nil means the real clock.
	Clock clock.Clock
}

// A Sender serves beats, as an [http.Handler], to the monitors that follow it.
// Anyone who can reach it can read them, so guard it as the host's other routes are.
type Sender struct {
	clock     clock.Clock
	closed    context.Context
	close     context.CancelFunc
	reconnect transport.Signal

	mu       sync.Mutex
	outboxes []*outbox     // one for each follower
	arrival  chan struct{} // closed when the next follower comes
	goodbyes goodbyes
}

var _ transport.Reconnector = (*Sender)(nil)

// NewSender returns a sender for the host to mount on its server.
func NewSender(cfg SenderConfig) *Sender {
	s := &Sender{clock: tick.OrReal(cfg.Clock), arrival: make(chan struct{}), goodbyes: goodbyes{prefix: rand.Uint64()}}
	s.closed, s.close = context.WithCancel(context.Background())
	return s
}

// Send gives beats to every follower, and returns once they have gone out to one.
// With no follower they are dropped, with [transport.ErrDisconnected].
//
// Goodbyes are the exception, since they never go out of date. Send waits until
// they have gone out to all followers, or for one to come, and for a minute they
// are repeated to any that missed them.
func (s *Sender) Send(ctx context.Context, beats []engine.Beat) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var refused transport.Refusals
	var good []engine.Beat
	var events []Event
	for _, b := range beats {
		data, err := wire.EncodeJSON(b)
		if refused.Add(b.ID, err); err == nil {
			good, events = append(good, b), append(events, Event{Name: beatEvent, Data: string(data)})
		}
	}
	if events == nil {
		return refused.Err()
	}
	return errors.Join(refused.Err(), s.deliver(ctx, good, events))
}

func (s *Sender) deliver(ctx context.Context, beats []engine.Beat, events []Event) error {
	final := slices.ContainsFunc(beats, func(b engine.Beat) bool { return b.Goodbye })
	for s.closed.Err() == nil {
		results, followers, arrival := s.post(beats, events)
		if awaitWrites(ctx, results, followers, final) {
			return nil
		}
		if !final {
			return errors.Join(errNoFollower, ctx.Err())
		}
		select {
		case <-arrival:
			// The newcomer's outbox starts with the goodbyes, so once it has
			// written an empty batch they have gone out.
			beats, events = nil, nil
		case <-s.closed.Done():
		case <-ctx.Done():
			return errors.Join(errNoFollower, ctx.Err())
		}
	}
	return errSenderClosed
}

// post puts events in every outbox, each of which reports once on results.
func (s *Sender) post(beats []engine.Beat, events []Event) (results <-chan error, followers int, arrival <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.goodbyes.keep(beats, events, s.clock.Now())
	done := make(chan error, len(s.outboxes))
	for _, o := range s.outboxes {
		o.put(batch{events, done})
	}
	return done, len(s.outboxes), s.arrival
}

// awaitWrites waits for the first success, or for all results, and reports
// whether there was a success.
func awaitWrites(ctx context.Context, results <-chan error, n int, all bool) (written bool) {
	for ; n > 0 && (all || !written); n-- {
		select {
		case err := <-results:
			written = written || err == nil
		case <-ctx.Done():
			return written
		}
	}
	return written
}

// OnReconnect has f called for each new follower, so that it gets a current beat.
func (s *Sender) OnReconnect(f func()) (stop func()) { return s.reconnect.Listen(f) }

// ServeHTTP serves beats until the follower leaves or the sender is closed.
func (s *Sender) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		w.Header().Set("Allow", http.MethodGet)
		http.Error(w, "beats are followed with GET", http.StatusMethodNotAllowed)
		return
	}
	if s.closed.Err() != nil {
		http.Error(w, errSenderClosed.Error(), http.StatusServiceUnavailable)
		return
	}
	var greeting sync.WaitGroup
	defer greeting.Wait()
	// The outbox comes before the headers, so that no beat sent after those is missed.
	o := s.join(r.Header.Get("Last-Event-ID"))
	defer s.leave(o)
	feed, err := NewWriter(w, r, WriterConfig{WriteTimeout: freshFor, Clock: s.clock})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer feed.Close()
	greeting.Go(s.reconnect.Fire) // its Send may wait for this goroutine
	o.drain(s.closed, feed)
}

func (s *Sender) join(cursor string) *outbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := newOutbox()
	o.put(batch{s.goodbyes.after(cursor, s.clock.Now()), make(chan error, 1)})
	s.outboxes = append(s.outboxes, o)
	close(s.arrival)
	s.arrival = make(chan struct{})
	return o
}

func (s *Sender) leave(o *outbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outboxes = slices.DeleteFunc(s.outboxes, func(other *outbox) bool { return other == o })
	o.close()
}

// Close ends the feeds, which a server's Shutdown would otherwise wait for. Close
// the emitters first, so that their goodbyes go out.
func (s *Sender) Close() { s.close() }
