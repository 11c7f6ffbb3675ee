// Package storecore decides what a store keeps, restores and announces. It stands on a
// [Backend], and holds no copy of the table.
//
// While a store leads it runs a [Term], which has three kinds of goroutine. One reads
// the ledger and notes each event in memory: in the stream's record, in its history,
// and in the queue of each notifier. One commits what has been noted. One for each
// notifier empties its queue. Neither of the last two ever holds up the first.
//
// An event reaches the backend no later than the record that it changed. So after a
// crash either the event is still in its queues, or the next leader finds it again by
// comparing its table with the record, and derives the same id.
package storecore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vitals/vitals/engine"
)

// SyncTimeout bounds the wait for a commit.
const SyncTimeout = 10 * time.Second

// ErrNotLeading is a call that needs a term, when there is none.
var ErrNotLeading = errors.New("the store is closed, or does not lead")

// Config configures a [Store].
type Config struct {
	// Name names the store in logs and in its status.
	Name string
	// Keep picks the streams that belong in the store. Nil picks all.
	Keep func(id string) bool
	// Announce is a notifier of all events in a simpler form.
	Announce  func(ctx context.Context, events []Event) error
	Notifiers []Notifier

	// Renew, for a backend with a lease, is the longest time between commits.
	Renew time.Duration
	// AwaitLease, if set, is called before each delivery.
	AwaitLease func(context.Context) error
}

// A Store ties an engine to a backend. It is an [engine.Store].
type Store struct {
	// Storing is the latest outcome of using the backend.
	Storing *Fault

	eng     *engine.Engine
	backend Backend
	cfg     Config
	log     *slog.Logger
	opened  time.Time // on the engine's clock

	term  atomic.Pointer[Term]
	close func() error

	// silent has the streams that Restore found with a silence which a beat may end
	// without being stored. The next term takes them over.
	silent map[string]time.Time
}

// New returns a store that has not yet touched the engine or the backend.
func New(eng *engine.Engine, backend Backend, cfg Config) (*Store, error) {
	s := &Store{eng: eng, backend: backend, log: eng.Config().Logger.With("store", cfg.Name), silent: map[string]time.Time{}}
	s.Storing, s.opened = &Fault{log: s.log, what: "use the store"}, s.now()
	if cfg.Keep == nil {
		cfg.Keep = func(string) bool { return true }
	}
	if cfg.Announce != nil {
		cfg.Notifiers = append([]Notifier{{Name: announceName, Notify: s.announce}}, cfg.Notifiers...)
	}
	s.cfg = cfg
	return s, checkNotifiers(cfg.Notifiers)
}

// Open restores the streams of a backend that no other replica shares, attaches the
// store to eng, and stores eng's changes until Close. Ctx bounds only the opening. It
// writes nothing to a store that it cannot read.
func Open(ctx context.Context, eng *engine.Engine, backend Backend, cfg Config) (*Store, error) {
	s, err := New(eng, backend, cfg)
	if err != nil {
		return nil, err
	}
	before, head := eng.Rev(), backend.Head()
	found, err := s.Restore(ctx)
	if err != nil {
		return nil, err
	}
	if found < head.Streams {
		return nil, fmt.Errorf("%w: it is damaged, and lacks %d of its %d streams", ErrUnreadable, head.Streams-found, head.Streams)
	}
	head.Streams = found
	t, err := s.NewTerm(head)
	if err != nil {
		return nil, err
	}
	if err := backend.Commit(nil, t.Head()); err != nil {
		return nil, err
	}
	t.restoredOnly = before == 0
	t.Start()
	t.Begin()

	running, stop := context.WithCancel(context.Background())
	done, detach := make(chan error, 1), eng.Attach(s)
	go func() { done <- t.Run(running) }()
	s.close = sync.OnceValue(func() error {
		defer detach()
		stop()
		return <-done
	})
	return s, nil
}

// Close ends a store that [Open] returned. It announces and stores the last changes,
// and returns an error if it could not store them.
func (s *Store) Close() error { return s.close() }

// Keeps reports whether the stream belongs in this store.
func (s *Store) Keeps(id string) bool { return s.cfg.Keep(id) }

// Leading reports whether a term has begun, and so the table has all that is stored.
func (s *Store) Leading() bool {
	t := s.term.Load()
	return t != nil && t.begun.Load()
}

// Kept returns those of the ids that belong in this store.
func (s *Store) Kept(ids []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !s.Keeps(id) })
}

// Sync returns once what the engine now holds of the streams is committed.
func (s *Store) Sync(ctx context.Context, ids ...string) error {
	if ids = s.Kept(ids); len(ids) == 0 {
		return nil
	}
	if t := s.term.Load(); t != nil {
		return t.Sync(ctx, ids...)
	}
	return ErrNotLeading
}

// Err returns why changes are not being stored or announced, or nil.
func (s *Store) Err() error {
	errs := []error{s.Storing.Err()}
	if t := s.term.Load(); t != nil {
		for _, q := range t.queues {
			errs = append(errs, q.fault.Err())
		}
	}
	return errors.Join(errs...)
}

// Status reports on the backend. A failing notifier is not part of it: its events are
// safe, and restarting the monitor would not mend it.
func (s *Store) Status() engine.StoreStatus {
	status := engine.StoreStatus{Name: s.cfg.Name}
	if t := s.term.Load(); t != nil {
		status.Leading, status.Lag = t.begun.Load(), t.lag()
	}
	if err := s.Storing.Err(); err != nil {
		status.Error = err.Error()
	}
	return status
}

// get returns a key's value as last noted, which may be ahead of the backend.
func (s *Store) get(key Key) ([]byte, error) {
	if t := s.term.Load(); t != nil {
		if value, ok := t.unstored(key); ok {
			return value, nil
		}
	}
	return s.backend.Get(key)
}

// Record returns the record of a stream, which is zero if there is none.
func (s *Store) Record(id string) Record {
	value, err := s.get(Key{Streams, id})
	var r Record
	if value != nil {
		r, err = DecodeRecord(id, value)
	}
	if err != nil { // it was readable at the start
		s.Storing.Set(fmt.Errorf("read the record of %.64q: %w", id, err))
		return Record{}
	}
	return r
}

func (s *Store) now() time.Time { return s.eng.Config().Clock.Now().UTC() }

// skew is the error allowed for between the times at which replicas see one thing.
func (s *Store) skew() time.Duration { return s.eng.Config().Interval }
