package vitalsnats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// A link is the subscription, and what the last probe knew of it.
type link struct {
	sub        *nats.Subscription
	since      time.Time
	reconnects uint64
	dropped    int
	unrelated  error // a violation on the connection that is known not to be of this subscription
	denial     error // the server's refusal of this subscription
	rechecked  time.Time
}

func (r *Receiver) subscribe() error {
	unrelated := violation(r.nc)
	sub, err := r.nc.Subscribe(r.subject, r.handle)
	if err == nil {
		r.link = link{sub: sub, since: r.settings.Clock.Now(), reconnects: r.link.reconnects, unrelated: unrelated}
	}
	return err
}

func (r *Receiver) unsubscribe() {
	if r.link.sub != nil {
		_ = r.link.sub.Unsubscribe() // fails only if it has already ended
	}
}

// checkPermission remembers a denial, since the connection's next error will hide it.
func (r *Receiver) checkPermission() error {
	if r.link.denial == nil {
		r.link.denial = denied(r.nc, r.link.unrelated, fmt.Sprintf("Subscription to %q", r.subject))
	}
	return r.link.denial
}

// recheckPermission asks the server again if some other error is on the connection:
// it has room for one, so that may have overwritten a denial.
func (r *Receiver) recheckPermission(ctx context.Context) error {
	err, clk := r.nc.LastError(), r.settings.Clock
	if err == nil || errors.Is(err, r.link.unrelated) || clk.Since(r.link.rechecked) < r.settings.Interval/2 {
		return nil
	}
	r.link.unrelated, r.link.rechecked = violation(r.nc), clk.Now()
	trial, err := r.nc.SubscribeSync(r.subject)
	if err != nil {
		return err
	}
	if err := errors.Join(trial.Unsubscribe(), ping(ctx, r.nc)); err != nil {
		return err
	}
	return r.checkPermission()
}

func (r *Receiver) probe(ctx context.Context) error {
	r.probing.Lock()
	defer r.probing.Unlock()
	err := r.confirm(ctx)
	r.fault.Store(&err)
	return err
}

// confirm returns nil once every beat that had reached the server has been handled,
// and none has been lost since the last call. The server answers a ping in order
// with its messages, so after the answer they are all in the client's queue.
func (r *Receiver) confirm(ctx context.Context) error {
	if err := connError(r.nc); err != nil {
		return err
	}
	if r.link.sub == nil {
		return nats.ErrBadSubscription
	}
	// A server that is granted the permission later does not revive the subscription.
	if r.link.denial != nil && r.settings.Clock.Since(r.link.since) > r.settings.Interval {
		r.unsubscribe()
		if err := r.subscribe(); err != nil {
			return err
		}
	}
	if err := ping(ctx, r.nc); err != nil {
		return err
	}
	if err := r.checkPermission(); err != nil {
		return err
	}
	if err := r.recheckPermission(ctx); err != nil {
		return err
	}
	if err := r.checkLosses(); err != nil {
		return err
	}
	return r.awaitQueue(ctx)
}

func (r *Receiver) checkLosses() error {
	dropped, err := r.link.sub.Dropped()
	if err != nil {
		return err
	}
	was, reconnects := r.link, r.nc.Stats().Reconnects
	r.link.dropped, r.link.reconnects = dropped, reconnects
	if n := dropped - was.dropped; n > 0 {
		r.dropped.Add(uint64(n))
		return fmt.Errorf("%w: %d lost", nats.ErrSlowConsumer, n)
	}
	if reconnects != was.reconnects {
		return errors.New("the link to NATS was down since the last probe")
	}
	return nil
}

// awaitQueue waits until the messages now queued have been handled. The client's
// Barrier would do, but it also waits for the host's own subscriptions.
func (r *Receiver) awaitQueue(ctx context.Context) error {
	// A message handled between these two reads is counted twice. The target may
	// then be out of reach, so an empty queue also ends the wait.
	queued, _, err := r.link.sub.Pending()
	target := r.handled.Load() + uint64(max(queued, 0))
	for err == nil && queued > 0 && r.handled.Load() < target {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%d messages are waiting to be handled: %w", queued, ctx.Err())
		case <-time.After(time.Millisecond):
		}
		queued, _, err = r.link.sub.Pending()
	}
	return err
}
