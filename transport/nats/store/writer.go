package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

const (
	// linger lets changes gather, since a batch costs far more than an entry in it.
	linger = 20 * time.Millisecond
	// maxBatchBytes keeps a batch quick on a slow link.
	maxBatchBytes = 512 << 10
)

var errDeposed = errors.New("another replica holds the lease")

// A writer commits a leader's changes and renews its lease. It has its own
// goroutine, so that a slow or failing store holds up no announcement.
type writer struct {
	store *Store
	seq   uint64          // of the lease; only run uses it
	held  context.Context // ends once the lease is known to be lost
	stop  context.CancelFunc
	wake  chan struct{}
	done  chan error

	mu          sync.Mutex
	queue       map[string][]byte // by id, so an outage cannot grow it past the table
	lease       lease
	added       uint64        // the ledger is covered up to here once the queue is stored
	stored      uint64        // and up to here already
	expiry      time.Time     // until then nobody else can have the lease
	unreachable bool          // the lease has run out, and the store has failed since
	attempt     chan struct{} // closed when the next commit has ended
}

// startWriter keeps the lease that a commit begun at the given time has won.
func startWriter(s *Store, l lease, seq uint64, began time.Time) *writer {
	held, lose := context.WithCancel(context.Background())
	running, stop := context.WithCancel(held)
	w := &writer{
		store: s, seq: seq, held: held, stop: stop, wake: make(chan struct{}, 1), done: make(chan error, 1),
		queue: map[string][]byte{}, lease: l,
		expiry: began.Add(s.cfg.Lease), attempt: make(chan struct{}),
	}
	go func() {
		defer lose()
		w.done <- w.run(running)
	}()
	return w
}

// lag marks the lease as behind, until an add covers the ledger again.
func (w *writer) lag() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lease.Behind = true
}

// add queues records, with nil for a deletion, and takes the counts of l.
func (w *writer) add(records map[string][]byte, l lease, rev uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.Copy(w.queue, records)
	w.lease.Streams, w.lease.Eras, w.added = l.Streams, l.Eras, max(w.added, rev)
	w.lease.Behind = w.lease.Behind && rev == 0
	if len(records) > 0 {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

// close stores the queue, gives up the lease, and returns the revision up to which
// the ledger is stored.
func (w *writer) close() (rev uint64, err error) {
	w.stop()
	err = <-w.done
	return w.stored, err
}

// awaitLease waits while the lease is in doubt, as it is when the process has been
// frozen. A leader that cannot reach the store to find out goes on: at worst its
// events are repeats, whereas its silence could leave nobody to announce them.
func (w *writer) awaitLease(ctx context.Context) error {
	for ctx.Err() == nil {
		w.mu.Lock()
		ok, attempt := w.unreachable || time.Now().Before(w.expiry), w.attempt
		w.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-attempt:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (w *writer) run(running context.Context) error {
	period := w.store.cfg.period()
	for more := false; ; {
		if !more {
			select {
			case <-w.wake:
				sleep(running, linger)
			case <-time.After(period):
			case <-running.Done():
			}
		}
		closing := running.Err() != nil
		var err error
		if more, err = w.commit(closing); errors.Is(err, errDeposed) {
			return err
		}
		w.store.storing.set(err)
		switch {
		case err != nil && closing:
			return fmt.Errorf("%d changes were not stored, and the lease is left to run out: %w", len(w.queue), err)
		case err != nil:
			sleep(running, min(period, retryDelay))
		case closing && !more:
			return nil
		}
	}
}

// commit writes one batch, and reports whether the queue has more.
func (w *writer) commit(closing bool) (more bool, err error) {
	w.mu.Lock()
	batch, size := map[string][]byte{}, 0
	var entries []entry
	for id, value := range w.queue {
		if size += len(value); len(batch) == maxBatch || size > maxBatchBytes {
			break
		}
		batch[id], entries = value, append(entries, entry{streamKey(id), value})
		delete(w.queue, id)
	}
	l, rev, all := w.lease, w.added, len(w.queue) == 0
	if all {
		w.queue = map[string][]byte{} // a map never shrinks
	}
	w.mu.Unlock()
	if !all {
		l.Streams, l.Behind = 0, true
	} else if closing {
		l.Holder = ""
	}

	began := time.Now()
	if err = w.write(entries, l); errors.Is(err, errDeposed) {
		return false, err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.attempt)
	w.attempt = make(chan struct{})
	if err != nil {
		w.unreachable = began.After(w.expiry)
		for id, value := range batch {
			if _, newer := w.queue[id]; !newer {
				w.queue[id] = value
			}
		}
		return true, err
	}
	// A store so slow that a lease runs out before it is confirmed is failing too.
	late := began.After(w.expiry)
	w.expiry = began.Add(w.store.cfg.Lease)
	w.unreachable = late && time.Now().After(w.expiry)
	if all {
		w.stored = rev
	}
	return !all, nil
}

// write commits, and on a refusal finds out why: a commit of its own that got no
// answer may have moved the lease.
func (w *writer) write(entries []entry, l lease) error {
	b := w.store.bucket
	seq, err := b.commit(context.Background(), entries, l, w.seq)
	if errors.Is(err, errLeaseChanged) {
		var current lease
		if current, seq, err = b.currentLease(); err != nil {
			return err
		}
		if current.Term != l.Term {
			return errDeposed
		}
		seq, err = b.commit(context.Background(), entries, l, seq)
	}
	if err == nil {
		w.seq = seq
	}
	return err
}
