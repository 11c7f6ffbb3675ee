package vitalsnats

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/nats-io/nats.go"
)

// A subscription finds out whether the server has refused it, and then tries again.
// The client shows a refusal only as the connection's last error, which the next
// error replaces. Its methods are not safe for concurrent use.
type subscription struct {
	nc      *nats.Conn
	subject string
	handler nats.MsgHandler
	clock   clock.Clock
	retry   time.Duration // the wait after a refusal

	handled atomic.Uint64
	lost    atomic.Uint64 // messages that the client has dropped

	sub        *nats.Subscription
	opened     time.Time
	refusal    error
	unrelated  error  // a violation on the connection that is known not to be of this subscription
	examined   bool   // the server's answer to it has been looked at,
	examinedAt uint64 // after this many reconnects
	rechecked  time.Time
	heard      uint64 // handled, as of the last check

	dropped    int    // by sub, as of the last confirmation
	reconnects uint64 // likewise
}

// open subscribes, and does not wait for the server's answer.
func (s *subscription) open() error {
	unrelated := violation(s.nc)
	sub, err := s.nc.Subscribe(s.subject, func(msg *nats.Msg) {
		defer s.handled.Add(1)
		s.handler(msg)
	})
	if err != nil {
		return err
	}
	if s.sub == nil {
		s.reconnects = s.nc.Stats().Reconnects
	}
	s.sub, s.opened, s.refusal, s.unrelated, s.examined, s.dropped = sub, s.clock.Now(), nil, unrelated, false, 0
	return nil
}

func (s *subscription) close() {
	_ = s.sub.Unsubscribe() // fails only if it has ended, or never began
}

// check returns the server's refusal, if there is one. Call it after a ping. It sends
// nothing while the connection has no error.
func (s *subscription) check(ctx context.Context) error {
	if s.sub == nil {
		return nats.ErrBadSubscription
	}
	heard, reconnects := s.handled.Load(), s.nc.Stats().Reconnects
	delivering, justAsked := heard != s.heard, !s.examined || reconnects != s.examinedAt
	s.heard, s.examined, s.examinedAt = heard, true, reconnects

	if n, _ := s.sub.Delivered(); n > 0 && isFull(s.refusal) { // the error was another subscription's
		s.refusal = nil
	}
	if s.refusal == nil {
		s.refusal = s.denial()
	}
	switch last := s.nc.LastError(); {
	case s.refusal != nil && s.clock.Since(s.opened) <= s.retry:
		return s.refusal
	case s.refusal != nil: // a server that would take it now does not revive it
		return s.renew(ctx)
	case last == nil || errors.Is(last, s.unrelated):
		return nil
	case justAsked:
		return s.renew(ctx)
	case delivering || s.clock.Since(s.rechecked) < s.retry/2:
		return nil
	}
	return s.recheck(ctx)
}

func (s *subscription) denial() error {
	return denied(s.nc, s.unrelated, fmt.Sprintf("Subscription to %q", s.subject))
}

func isFull(err error) bool { return errors.Is(err, nats.ErrMaxSubscriptionsExceeded) }

// isRefusal tells the server's refusal from trouble with the link.
func isRefusal(err error) bool { return isFull(err) || errors.Is(err, nats.ErrPermissionViolation) }

// renew subscribes again, to get an answer that cannot be mistaken for an older one.
func (s *subscription) renew(ctx context.Context) error {
	s.examined = false
	if err := s.queue().await(ctx); err != nil {
		return err
	}
	s.close()
	hadRoom := isFull(s.nc.LastError()) && hasRoom(ctx, s.nc)
	if err := errors.Join(s.open(), ping(ctx, s.nc)); err != nil {
		return err
	}
	s.examined, s.refusal = true, s.denial()
	if last := s.nc.LastError(); isFull(last) && !hadRoom {
		s.refusal = last
	}
	return s.refusal
}

// hasRoom reports whether the server takes one more subscription. The error for one
// too many is always the same value, so an old one looks like a new one. A message to
// an inbox settles that either way: it arrives, or its denial replaces the old error.
func hasRoom(ctx context.Context, nc *nats.Conn) bool {
	inbox, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return false
	}
	defer func() { _ = inbox.Unsubscribe() }()
	if nc.Publish(inbox.Subject, nil) != nil || ping(ctx, nc) != nil {
		return false
	}
	arrived, _, _ := inbox.Pending()
	return arrived > 0
}

// recheck asks whether the permission still stands, since some other error may have
// replaced its withdrawal. It uses a second subscription, so that no message is missed.
func (s *subscription) recheck(ctx context.Context) error {
	s.unrelated, s.rechecked = violation(s.nc), s.clock.Now()
	trial, err := s.nc.SubscribeSync(s.subject)
	if err != nil {
		return err
	}
	if err := errors.Join(trial.Unsubscribe(), ping(ctx, s.nc)); err != nil {
		return err
	}
	s.refusal = s.denial()
	return s.refusal
}

// confirm returns nil once every message that had reached the server has been
// handled, and none has been lost since the last call. Call it after a ping: the server
// answers that in order with its messages, so they are then all in the client's queue.
func (s *subscription) confirm(ctx context.Context) error {
	if err := s.check(ctx); err != nil {
		return err
	}
	dropped, err := s.sub.Dropped()
	if err != nil {
		return err
	}
	lost, reconnects := dropped-s.dropped, s.nc.Stats().Reconnects
	wasDown := reconnects != s.reconnects
	s.dropped, s.reconnects = dropped, reconnects
	switch {
	case lost > 0:
		s.lost.Add(uint64(lost))
		return fmt.Errorf("%w: %d lost", nats.ErrSlowConsumer, lost)
	case wasDown:
		return errors.New("the link to NATS was down since the last probe")
	}
	return s.queue().await(ctx)
}

// A queue is the messages of a subscription that wait in the client. It is safe for
// concurrent use.
type queue struct {
	sub     *nats.Subscription
	handled *atomic.Uint64
}

func (s *subscription) queue() queue { return queue{s.sub, &s.handled} }

// await waits until the messages now queued have been handled. The client's
// Barrier would do, but it also waits for the host's own subscriptions.
func (q queue) await(ctx context.Context) error {
	// A message handled between these two reads is counted twice. The target may
	// then be out of reach, so an empty queue also ends the wait.
	queued, _, _ := q.sub.Pending() // -1 once it has ended
	target := q.handled.Load() + uint64(max(queued, 0))
	for queued > 0 && q.handled.Load() < target {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%d messages are waiting to be handled: %w", queued, ctx.Err())
		case <-time.After(time.Millisecond):
		}
		queued, _, _ = q.sub.Pending()
	}
	return nil
}
