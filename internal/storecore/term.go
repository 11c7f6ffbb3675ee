package storecore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vitals/vitals/engine"
)

// closeTimeout bounds each of the things that can be left undone at a shutdown: the
// last deliveries, and the storing of last beats.
const closeTimeout = 3 * time.Second

// A Term is one period in which a store leads. Call Start, Begin and Run. Before Run, a
// replica that takes over also calls Replay and [Store.Restore].
type Term struct {
	*Store
	held   context.Context // ends when the term does, or the lease is known to be lost
	lose   context.CancelFunc
	calls  chan func()   // run on the goroutine that notes
	wake   chan struct{} // tells the writer that there is work
	finish context.CancelFunc
	begun  atomic.Bool
	result chan error // of the writer

	// These belong to the goroutine that notes.
	notes
	upkeep

	// queues has that of the recent changes, and then one for each notifier.
	queues []*queue

	// mu guards what has been noted and is not yet stored, the queues' contents included.
	mu   sync.Mutex
	head Head
	open generation // takes what is noted
	// sealed is being committed, and only the writer changes it.
	sealed generation
	// storedRev is how far the ledger is stored. It is zero until the table at Begin is.
	storedRev    uint64
	recentSealed time.Time
}

// NewTerm prepares a term on a store with the given head. It only reads the backend.
func (s *Store) NewTerm(head Head) (*Term, error) {
	t := &Term{Store: s, head: head, calls: make(chan func()), wake: make(chan struct{}, 1), result: make(chan error, 1)}
	t.head.Version, t.head.Origin, t.head.Behind = Version, cmp.Or(head.Origin, rand.Text()), false
	t.open.entries = map[Key][]byte{}
	t.notes = notes{first: head.Origin == "", blind: map[string]bool{}, unwatched: map[string]bool{}, unlabeled: map[string]bool{}}
	t.ledger = s.eng.NewReader(engine.ReaderConfig{OmitStreams: true}) // until Begin, only for its cursors
	t.upkeep = upkeep{offset: head.Counted - s.eng.Counted(), scanned: s.opened, rotated: s.now()}
	return t, t.openQueues()
}

// Head returns the head with which the term begins. Call it before Start.
func (t *Term) Head() Head { return t.head }

// Start begins to commit, which renews a lease.
func (t *Term) Start() {
	t.held, t.lose = context.WithCancel(context.Background())
	var writing context.Context
	writing, t.finish = context.WithCancel(t.held)
	t.open.catchingUp = true
	t.term.Store(t)
	go func() {
		defer t.lose()
		t.result <- t.write(writing)
	}()
}

// Abandon ends a term that has started and will not run.
func (t *Term) Abandon() error {
	t.finish()
	defer t.term.Store(nil)
	return <-t.result
}

// Run notes, announces and stores the engine's changes until stop ends or the engine
// closes, and then the last of them. It returns [ErrDeposed] if another replica leads.
func (t *Term) Run(stop context.Context) error {
	stopNotifiers := t.startNotifiers() // what waits already must not wait for the catching up
	t.catchUp(*t.start, !t.restoredOnly)
	t.start = nil
	listening, stopListening := context.WithCancel(t.held)
	defer context.AfterFunc(stop, stopListening)()
	news := make(chan struct{})
	go t.listen(listening, news)

	ticker := time.NewTicker(min(time.Second, max(t.eng.Config().Interval/4, 50*time.Millisecond)))
	defer ticker.Stop()
	for open := true; open; {
		select {
		case _, open = <-news:
			t.readLedger()
		case call := <-t.calls:
			call()
		case <-ticker.C:
			t.keepUp()
		}
	}
	stopListening()
	if t.held.Err() == nil {
		t.storeLastBeats()
	}
	stopNotifiers()
	return t.Abandon()
}

// listen signals whenever the ledger may have grown, and closes news when ctx ends or
// the engine closes.
func (t *Term) listen(ctx context.Context, news chan<- struct{}) {
	defer close(news)
	for ctx.Err() == nil {
		rev := t.eng.Rev()
		news <- struct{}{}
		if _, err := t.eng.NewReader(engine.ReaderConfig{SinceRev: &rev, OmitStreams: true}).Next(ctx); err != nil {
			return
		}
	}
}

// do runs f on the goroutine that notes. After an error f may still be running.
func (t *Term) do(ctx context.Context, f func()) error {
	calls, done := t.calls, make(chan struct{})
	for {
		select {
		case calls <- func() { f(); close(done) }:
			calls = nil
		case <-done:
			return nil
		case <-t.held.Done():
			return ErrNotLeading
		case <-ctx.Done():
			return fmt.Errorf("the store is busy: %w", ctx.Err())
		}
	}
}

// Sync returns once what the engine now holds of the streams is committed.
func (t *Term) Sync(ctx context.Context, ids ...string) error {
	ctx, cancel := context.WithTimeout(ctx, SyncTimeout)
	defer cancel()
	var unfit error
	stored := make(chan error, 1)
	err := t.do(ctx, func() {
		t.refresh(t.streamsOf(ids))
		for _, id := range ids {
			if t.unlabeled[id] {
				unfit = UnfitError{id}
			}
		}
		t.change(func() { t.open.waiters = append(t.open.waiters, stored) })
	})
	if err != nil {
		return err
	}
	select {
	case err = <-stored:
	case <-t.held.Done():
		err = ErrNotLeading
	case <-ctx.Done():
		return fmt.Errorf("the store has not answered: %w", ctx.Err())
	}
	if errors.Is(err, ErrNotLeading) && len(stored) > 0 { // the last commit ends the term
		err = <-stored
	}
	return cmp.Or(err, unfit)
}

// An UnfitError is a stream that is stored, but without the labels of its policy.
type UnfitError struct{ ID string }

func (e UnfitError) Error() string {
	return fmt.Sprintf("the labels of %.64q are too large for one value of the store", e.ID)
}

// StoredRev returns how far a term that has ended stored the ledger, or zero if it did
// not store even the table with which it began.
func (t *Term) StoredRev() uint64 { return t.storedRev }
