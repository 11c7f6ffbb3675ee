package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
)

// maxRequest bounds the orders of one request, so that the leader answers it in time.
const maxRequest = 500

// A waiter is a call of Sync on a follower.
type waiter struct {
	ids  []string   // nil once it has its answer
	done chan error // has room for one answer
}

// answer ends the wait, unless it has been ended.
func (w *waiter) answer(err error) {
	if w.ids != nil {
		w.ids = nil
		w.done <- err
	}
}

// A lateRefusal is kept for as long as a call of Sync can take to ask for it.
type lateRefusal struct {
	why string
	at  time.Time
}

// tellRefusals answers each waiter that has a stream whose order was refused.
func (f *follower) tellRefusals(waiters []*waiter) {
	maps.DeleteFunc(f.refused, func(_ string, r lateRefusal) bool { return time.Since(r.at) > storecore.SyncTimeout })
	var told []string
	for _, w := range waiters {
		for _, id := range w.ids {
			if r, ok := f.refused[id]; ok {
				w.answer(refusal("the leader refused it: " + r.why))
				told = append(told, id)
			}
		}
	}
	for _, id := range told {
		delete(f.refused, id)
	}
}

// gather returns w and all who wait behind it, so that they share one request.
func (s *Store) gather(w *waiter) []*waiter {
	for waiters := []*waiter{w}; ; {
		select {
		case w := <-s.syncs:
			waiters = append(waiters, w)
		default:
			return waiters
		}
	}
}

// forward has the leader store the pending orders and the waiters' streams, as many as it
// can within limit. It answers the waiters if that is all of them.
func (s *Store) forward(ctx context.Context, limit time.Duration, waiters []*waiter) error {
	f := &s.follower
	f.tellRefusals(waiters)
	awaited := map[string]bool{}
	for _, w := range waiters {
		for _, id := range w.ids {
			awaited[id] = true
		}
	}
	for i := range f.recent {
		if o := &f.recent[i]; awaited[o.Stream.ID] && !o.passed && (o.Cause == engine.CauseGoodbye || o.Cause == engine.CauseFailed) {
			o.passed = true
			f.add(order{ID: o.Stream.ID, Goodbye: goodbyeOf(o.Event)})
		}
	}
	orders := slices.Clone(f.pending)
	for id := range awaited {
		orders = append(orders, order{ID: id})
	}

	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for progress := false; len(orders) > 0; progress = true {
		n, ans, err := s.request(ctx, orders)
		if err != nil && progress {
			return nil
		} else if err != nil {
			return fmt.Errorf("pass %.64q on to the leader: %w", orders[0].ID, err)
		}
		for id, why := range ans.Refused {
			f.refused[id] = lateRefusal{why, time.Now()}
			f.changed[id] = true // so that this replica goes back to what is stored
		}
		f.tellRefusals(waiters)
		orders, f.pending = orders[n:], f.pending[min(n, len(f.pending)):]
	}
	if len(waiters) > 0 {
		_ = s.catchUp(ctx) // so that the caller reads what is stored; the next step reports a failure
	}
	for _, w := range waiters {
		w.answer(nil)
	}
	return nil
}

// request sends the first n orders, which are as many as fit in a message.
func (s *Store) request(ctx context.Context, orders []order) (n int, ans answer, err error) {
	req := request{Version: storecore.Version, From: s.follower.name}
	for size := 0; n < min(len(orders), maxRequest); n++ {
		o := s.withProgress(orders[n])
		if size += len(storecore.Encode(o)) + 1; size > int(s.nc.MaxPayload())-headerRoom {
			if n == 0 {
				return 1, answer{Refused: map[string]string{o.ID: "it is larger than the server's max_payload"}}, nil
			}
			break
		}
		req.Orders = append(req.Orders, o)
	}
	msg, err := s.nc.RequestWithContext(ctx, s.cfg.subject(), storecore.Encode(req))
	if err != nil {
		return 0, ans, fmt.Errorf("no answer: %w", cmp.Or(denial(s.nc), err))
	}
	if ans, err = storecore.Decode[answer](msg.Data); err != nil {
		return 0, ans, errors.New("it runs another release; this waits until one of this release leads")
	} else if ans.Error != "" {
		return 0, ans, errors.New(ans.Error)
	}
	return n, ans, nil
}

// withProgress returns an order as it stands now. A run that it awaited may have begun.
func (s *Store) withProgress(o order) order {
	if st, _ := s.eng.Stream(o.ID); st.State != engine.Pending && !st.LastBeat.Before(o.Awaited) {
		o.Awaited = time.Time{}
	}
	return o
}

// forwardLast hands over what is left when a follower closes.
func (s *Store) forwardLast() error {
	for s.readLedger(); len(s.follower.pending) > 0; {
		if err := s.forward(context.Background(), min(s.cfg.patience(), storecore.SyncTimeout), nil); err != nil {
			return fmt.Errorf("%d changes were not stored: %w", len(s.follower.pending), err)
		}
	}
	return nil
}
