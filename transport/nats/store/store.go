// Package store keeps an engine's streams in a JetStream key-value bucket, so that
// verdicts survive a restart, and elects a leader among the monitors that share
// the bucket. It needs NATS 2.12 or later.
//
// Every replica hears the beats and judges them. The leader alone announces and
// stores changes. A restart and a takeover are the same thing: the engine gets
// back what only the store knows, and what only the engine knows is announced.
// docs/reliability.md states the promises.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
)

// ErrUnreadable is a bucket that holds something which this release cannot read.
// The bucket is left as it is.
var ErrUnreadable = storecore.ErrUnreadable

// electionTime is how long Open waits for a cluster that is electing a leader.
const electionTime = 15 * time.Second

// A Store ties one engine to a bucket. It attaches itself to the engine, whose Sync,
// History and Stores then reach it.
type Store struct {
	eng     *engine.Engine
	nc      *nats.Conn
	cfg     Config
	log     *slog.Logger
	backend *backend
	core    *storecore.Store

	// These belong to Open, and then to the goroutine in run.
	follower  follower
	inherited []order // what the follower had yet to pass on when the last term began
	began     uint64  // the revision at which that term began

	syncs   chan *waiter    // calls of Sync on a follower
	running context.Context // ends when run has returned
	close   func() error
}

// Open restores the bucket's streams to eng, and from then on stores eng's changes
// whenever this replica leads. Call it just before eng starts to take their beats,
// since their silence counts from now. Ctx bounds only the opening, and nc stays
// the host's to close.
func Open(ctx context.Context, nc *nats.Conn, eng *engine.Engine, cfg Config) (*Store, error) {
	s, err := newStore(nc, eng, cfg)
	if err != nil {
		return nil, err
	}
	t, err := s.open(ctx)
	for began := time.Now(); temporary(err) && time.Since(began) < electionTime && storecore.Sleep(ctx, storecore.RetryDelay); {
		t, err = s.open(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", s.cfg.Bucket, err)
	}

	open, stop := context.WithCancel(context.Background())
	running, ended := context.WithCancel(context.Background())
	s.running = running
	detach := eng.Attach(attached{s})
	var result error
	go func() {
		result = s.run(open, t)
		ended()
	}()
	s.close = sync.OnceValue(func() error {
		defer detach()
		stop()
		<-running.Done()
		return result
	})
	return s, nil
}

func newStore(nc *nats.Conn, eng *engine.Engine, cfg Config) (*Store, error) {
	cfg, err := cfg.resolve(eng.Config().Timeout)
	if err != nil {
		return nil, err
	}
	if nc == nil {
		return nil, fmt.Errorf("%w: the NATS connection is nil", engine.ErrConfig)
	}
	b, err := newBucket(nc, cfg)
	if err != nil {
		return nil, err
	}
	s := &Store{eng: eng, nc: nc, cfg: cfg, log: eng.Config().Logger.With("bucket", cfg.Bucket), syncs: make(chan *waiter)}
	s.backend = &backend{bucket: b, eng: eng, log: s.log}
	s.backend.contents = newContents()
	s.follower = newFollower(eng, 0)
	s.core, err = storecore.New(eng, s.backend, storecore.Config{
		Name: cfg.Bucket, Keep: cfg.Keep, Announce: cfg.Announce, Notifiers: cfg.Notifiers,
		Renew: cfg.period(), AwaitLease: s.backend.tenure.await,
	})
	return s, err
}

// open returns the first term, or nil if another replica leads.
func (s *Store) open(ctx context.Context) (*storecore.Term, error) {
	b := s.backend
	info, err := b.bucket.open(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.update(ctx, b.bucket, info.State.LastSeq > 0, s.follower.changed); err != nil {
		return nil, err
	}
	if err := b.bucket.enableBatches(ctx, info.Config); err != nil {
		return nil, err
	}
	s.readLedger()
	streams, err := s.core.Restore(ctx)
	if err != nil {
		return nil, err
	}
	if holder := b.lease.Holder; holder == "" || holder == s.cfg.Name {
		if t, err := s.takeOver(); !errors.Is(err, storecore.ErrDeposed) {
			return t, err
		}
	}
	s.log.Info("vitals: following", "leader", b.lease.Holder, "streams", streams)
	return nil, nil
}

// run leads and follows in turn.
func (s *Store) run(open context.Context, t *storecore.Term) error {
	for ; ; t = nil {
		if t == nil {
			if t = s.follow(open); t == nil {
				return s.forwardLast()
			}
		}
		if err := s.lead(open, t); !errors.Is(err, storecore.ErrDeposed) {
			return err
		}
		s.log.Warn("vitals: another replica has taken over")
		s.stepDown(t.StoredRev())
	}
}

// Leading reports whether this replica leads, as far as it knows. To act on
// events use [Config.Announce], which misses none in a takeover.
func (s *Store) Leading() bool { return s.core.Leading() }

// Err returns why changes are not being announced or stored, or why a follower
// cannot read the bucket, or nil. The store keeps trying, and logs these too.
func (s *Store) Err() error { return s.core.Err() }

// Close announces and stores the last changes, and gives up the lease so that
// another replica takes over at once. It returns an error if it could not store
// them. Events that it could not announce wait for the next leader. To shut down,
// close the engine first.
func (s *Store) Close() error { return s.close() }

// attached is the store as the engine sees it.
type attached struct{ *Store }

func (s attached) History(ctx context.Context, id string) ([]engine.Event, error) {
	return s.core.History(ctx, id)
}

func (s attached) Status() engine.StoreStatus {
	status := s.core.Status()
	status.Shared = true
	return status
}

// Sync waits for the leader's commit. If the lease is passing, it waits for the next leader's.
func (s attached) Sync(ctx context.Context, ids ...string) error {
	if ids = s.core.Kept(ids); len(ids) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storecore.SyncTimeout)
	defer cancel()
	for why := errors.New("no leader has answered"); ; {
		err := s.core.Sync(ctx, ids...)
		if !errors.Is(err, storecore.ErrNotLeading) {
			if err == nil {
				s.backend.tellFollowers()
			}
			return err
		}
		w := &waiter{ids: ids, done: make(chan error, 1)}
		select {
		case s.syncs <- w:
			select {
			case why = <-w.done:
			case <-ctx.Done():
			}
			if _, refused := errors.AsType[refusal](why); why == nil || refused {
				return why
			}
		case <-s.running.Done():
			return errors.New("the store is closed")
		case <-time.After(storecore.RetryDelay): // it may have become the leader
		}
		if !storecore.Sleep(ctx, storecore.RetryDelay/5) {
			return why
		}
	}
}
