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
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/throttle"
)

// ErrUnreadable is a bucket that holds something which this release cannot read.
// The bucket is left as it is.
var ErrUnreadable = errors.New("unreadable store")

// noWait is a context that has ended, with which a reader gives only what is ready.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

const (
	// electionTime is how long Open waits for a cluster that is electing a leader.
	electionTime = 15 * time.Second
	retryDelay   = 250 * time.Millisecond
)

// Config configures a [Store]. The zero value works.
type Config struct {
	// Bucket names the key-value bucket, which is created if need be. Monitors
	// that share one are replicas, and must all hear the same beats. Empty means
	// "vitals".
	Bucket string

	// Copies is how many servers hold a bucket that Open creates. Zero means 3 in
	// a cluster, and otherwise 1.
	Copies int

	// Name tells this replica from the others. A monitor that starts and finds
	// the lease in its own name takes it without waiting. Empty means the host's
	// name.
	Name string

	// Lease is how long the leader may be silent before another takes over, in
	// real time. Zero means a third of the engine's Timeout, but from 0.5 to 30 s.
	Lease time.Duration

	// Announce is given the engine's events, in order, on the leader alone. They
	// are stored once it returns nil. After an error they are given again, here or
	// on the next leader. It must return when ctx ends. See [Publish].
	Announce func(ctx context.Context, events []Event) error

	// Keep, if set, picks the streams that belong in this bucket, such as those of
	// one partition. Others are neither stored nor announced.
	Keep func(id string) bool
}

// An Event is an engine's event as the leader announces it.
type Event struct {
	engine.Event

	// ID names the event. If two leaders both announce that a stream changed its
	// state or incarnation, or was forgotten, they give the same ID.
	ID string `json:"id"`
}

func (c Config) resolve(timeout time.Duration) (Config, error) {
	if c.Copies < 0 || c.Copies > 5 {
		return c, fmt.Errorf("%w: Copies %d must be from 1 to 5", engine.ErrConfig, c.Copies)
	}
	if c.Lease != 0 && (c.Lease < 50*time.Millisecond || c.Lease > time.Hour) {
		return c, fmt.Errorf("%w: Lease %v must be from 50ms to 1h", engine.ErrConfig, c.Lease)
	}
	host, _ := os.Hostname() // a name only shortens a wait, so any will do
	c.Name = cmp.Or(c.Name, host, "vitals")
	c.Bucket = cmp.Or(c.Bucket, "vitals")
	c.Lease = cmp.Or(c.Lease, min(max(timeout/3, 500*time.Millisecond), 30*time.Second))
	if c.Keep == nil {
		c.Keep = func(string) bool { return true }
	}
	return c, nil
}

// period is the time between a leader's renewals, and between a follower's reads.
func (c Config) period() time.Duration { return c.Lease / 5 }

// patience is how long to wait for one answer from a server.
func (c Config) patience() time.Duration { return max(c.Lease/2, 2*time.Second) }

// markerLife is how long a deletion stays visible to followers.
func (c Config) markerLife() time.Duration { return (10 * c.Lease).Truncate(time.Second) + time.Second }

// A backend holds the entries and the lease. See [bucket] for each method.
type backend interface {
	load(ctx context.Context, after uint64, visit func(e entry, seq uint64) error) error
	commit(ctx context.Context, entries []entry, l lease, held uint64) (uint64, error)
	currentLease() (l lease, seq uint64, err error)
}

// A Store ties one engine to a bucket.
type Store struct {
	eng    *engine.Engine
	cfg    Config
	nc     *nats.Conn
	bucket backend
	log    *slog.Logger

	// These belong to Open, and then to the goroutine in run.
	mirror  mirror
	ledger  *engine.Reader
	recent  []observation // a follower's verdicts that the leader may have missed
	pending []request     // what a follower has yet to pass on to the leader

	leading             atomic.Bool
	storing, announcing fault
	close               func() error
}

// Open restores the bucket's streams to eng, and from then on stores eng's changes
// whenever this replica leads. Call it just before eng starts to take their beats,
// since their silence counts from now. Ctx bounds only the opening, and nc stays
// the host's to close.
func Open(ctx context.Context, nc *nats.Conn, eng *engine.Engine, cfg Config) (*Store, error) {
	cfg, err := cfg.resolve(eng.Config().Timeout)
	if err != nil {
		return nil, err
	}
	s := &Store{eng: eng, cfg: cfg, nc: nc, log: eng.Config().Logger.With("bucket", cfg.Bucket)}
	s.ledger = s.readerAfter(0)
	s.storing = fault{log: s.log, what: "use the store"}
	s.announcing = fault{log: s.log, what: "announce events"}
	t, err := s.open(ctx)
	for began := time.Now(); electing(err) && time.Since(began) < electionTime && sleep(ctx, retryDelay); {
		t, err = s.open(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("bucket %s: %w", cfg.Bucket, err)
	}

	running, stop := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- s.run(running, t) }()
	s.close = sync.OnceValue(func() error {
		stop()
		return <-done
	})
	return s, nil
}

// open returns the first term, or nil if another replica leads.
func (s *Store) open(ctx context.Context) (t *term, err error) {
	b, err := openBucket(ctx, s.nc, s.cfg)
	if err != nil {
		return nil, err
	}
	s.bucket, s.mirror.used = b, b.used
	if err := s.refresh(ctx); err != nil {
		return nil, err
	}
	if err := b.enableBatches(ctx); err != nil {
		return nil, err
	}
	if err := s.restore(); err != nil {
		return nil, err
	}
	s.ledger = s.readerAfter(s.eng.Rev()) // restoring is not news for the leader
	if holder := s.mirror.lease.Holder; holder == "" || holder == s.cfg.Name {
		if t, err = s.takeOver(ctx); !errors.Is(err, errLeaseChanged) {
			return t, err
		}
	}
	s.log.Info("vitals: following", "leader", s.mirror.lease.Holder, "streams", len(s.mirror.records))
	return nil, nil
}

// run leads and follows in turn.
func (s *Store) run(ctx context.Context, t *term) error {
	for ; ; t = nil {
		if t == nil {
			if t = s.follow(ctx); t == nil {
				return s.forwardLast()
			}
		}
		if err := t.lead(ctx); !errors.Is(err, errDeposed) {
			return err
		}
		s.log.Warn("vitals: another replica has taken over")
	}
}

// Leading reports whether this replica leads, as far as it knows. To act on
// events use [Config.Announce], which misses none in a takeover.
func (s *Store) Leading() bool { return s.leading.Load() }

// Err returns why changes are not being announced or stored, or why a follower
// cannot read the bucket, or nil. The store keeps trying, and logs these too.
func (s *Store) Err() error { return errors.Join(s.storing.get(), s.announcing.get()) }

// Close announces and stores the last changes, and gives up the lease so that
// another replica takes over at once. It returns an error if it could not. To
// shut down, close the engine first.
func (s *Store) Close() error { return s.close() }

// A fault is the latest outcome of something that is tried again and again.
type fault struct {
	log  *slog.Logger
	what string

	mu   sync.Mutex
	err  error
	logs throttle.Throttle
}

func (f *fault) set(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.err != nil {
		f.logs.Reset()
		f.log.Info("vitals: can " + f.what + " again")
	} else if err != nil {
		if _, ok := f.logs.Allow(time.Now()); ok {
			f.log.Error("vitals: cannot "+f.what+"; still judging, and trying again", "error", err)
		}
	}
	f.err = err
}

func (f *fault) get() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

func (s *Store) readerAfter(rev uint64) *engine.Reader {
	return s.eng.NewReader(engine.ReaderConfig{SinceRev: &rev})
}

func (s *Store) snapshot() *engine.Snapshot {
	first, _ := s.eng.NewReader(engine.ReaderConfig{}).Next(noWait) // a new reader always has one
	return first.Snapshot
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
