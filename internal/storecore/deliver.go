package storecore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/vitals/vitals/engine"
)

// startNotifiers delivers the queues' events until stop, which first lets each notifier
// that works take what is left.
func (t *Term) startNotifiers() (stop func()) {
	ctx, cancel := context.WithCancel(t.held)
	running, wind := context.WithCancel(ctx)
	var wg sync.WaitGroup
	for _, q := range t.queues[1:] {
		wg.Go(func() { t.deliver(ctx, running, q) })
		if q.Lead != nil {
			wg.Go(func() { q.Lead(running, t.cfg.Keep) })
		}
	}
	return func() {
		defer cancel()
		defer time.AfterFunc(closeTimeout, cancel).Stop()
		wind()
		wg.Wait()
	}
}

// deliver empties a queue. Once running has ended it neither waits nor tries again.
func (t *Term) deliver(ctx, running context.Context, q *queue) {
	limit := maxDelivery
	if q.Name == announceName {
		limit = announceBatch
	}
	for ctx.Err() == nil {
		d := Delivery{Closing: running.Err() != nil}
		t.mu.Lock()
		items := slices.Clone(q.items[:min(len(q.items), limit)])
		d.Dropped = q.dropped
		t.mu.Unlock()
		if len(items) == 0 && d.Dropped.Count == 0 {
			if d.Closing {
				return
			}
			select {
			case <-q.wake:
			case <-running.Done():
			}
			continue
		}

		d.Events = make([]Event, len(items))
		for i, it := range items {
			d.Events[i] = *it.event
		}
		if t.cfg.AwaitLease != nil && t.cfg.AwaitLease(ctx) != nil {
			return
		}
		done, err := q.Notify(ctx, d)
		if done = min(max(done, 0), len(items)); done > 0 || err == nil && d.Dropped.Count > 0 {
			t.change(func() { q.take(items[:done], d.Dropped) })
		}
		if ctx.Err() == nil {
			q.fault.Set(err)
		}
		if err != nil || done == 0 && d.Dropped.Count == 0 {
			if d.Closing {
				return
			}
			Sleep(running, RetryDelay)
		}
	}
}

// announceBatch is how many events Config.Announce is given at once.
const announceBatch = 256

// announce is the Notify of Config.Announce, which cannot be told what was dropped. In
// place of that it gets each stream that entered its present state in that time.
func (s *Store) announce(ctx context.Context, d Delivery) (done int, err error) {
	if d.Dropped.Count > 0 {
		if err := s.announceTable(ctx, d.Dropped); err != nil {
			return 0, err
		}
		s.log.Warn("vitals: too many events waited to be announced, so the oldest were replaced by their streams' states", "events", d.Dropped.Count)
	}
	if len(d.Events) > 0 {
		if err := s.cfg.Announce(ctx, d.Events); err != nil {
			return 0, err
		}
	}
	return len(d.Events), nil
}

func (s *Store) announceTable(ctx context.Context, dropped Dropped) error {
	table := s.eng.Snapshot()
	var batch []Event
	for st := range table.Streams {
		if !s.Keeps(st.ID) || st.Since.Before(dropped.From) || st.Since.After(dropped.To) {
			continue
		}
		ev := engine.Event{Rev: table.Rev, Time: st.Since, Cause: engine.CauseSnapshot, To: st.State, Stream: st}
		if batch = append(batch, Event{ev, hash(st.ID, st.Since.String(), uint64(st.State))}); len(batch) == announceBatch {
			if err := s.cfg.Announce(ctx, batch); err != nil {
				return err
			}
			batch = nil
		}
	}
	if len(batch) == 0 {
		return nil
	}
	return s.cfg.Announce(ctx, batch)
}
