package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
)

// A backend is the bucket as the store's core sees it. It reads from the mirror, and
// each of its commits renews the lease.
type backend struct {
	mirror
	bucket *bucket
	eng    *engine.Engine
	log    *slog.Logger

	// These belong to whoever commits.
	term   string
	holder string
	doubt  bool // the last commit got no answer, so the bucket may have what the mirror lacks

	tenure tenure
}

func (b *backend) Limits() storecore.Limits { return b.bucket.limits() }

// claim takes the lease that the mirror has. Every commit ends with the lease, so if the
// claim succeeds the mirror lacks nothing. It returns ErrDeposed if the lease has changed.
func (b *backend) claim(head storecore.Head) error {
	b.term, b.holder = rand.Text(), b.bucket.cfg.Name
	return b.Commit(nil, head)
}

// release gives the lease up, so that another replica takes over at once.
func (b *backend) release() error {
	b.holder = ""
	return b.Commit(nil, b.Head())
}

func (b *backend) Commit(entries []storecore.Entry, head storecore.Head) (err error) {
	defer func(began time.Time) { b.tenure.record(began, b.bucket.cfg.Lease, err) }(time.Now())
	// A stream's deletion is written even if it has no record: it tells followers to forget it.
	entries = slices.DeleteFunc(slices.Clone(entries), func(e storecore.Entry) bool {
		return e.Kind != storecore.Streams && b.deletesNothing(e)
	})
	err = b.write(entries, head)
	if errors.Is(err, errLeaseChanged) || errors.Is(err, jetstream.ErrNoStreamResponse) {
		if err = b.findLease(); err == nil {
			err = b.write(entries, head)
		}
	}
	if errors.Is(err, storecore.ErrNoRoom) {
		err = b.commitWhenFull(entries, err)
	}
	// A follower that read a deletion late would forget the id's next run along with it.
	if err == nil && slices.ContainsFunc(entries, func(e storecore.Entry) bool { return e.Kind == storecore.Streams && e.Value == nil }) {
		b.tellFollowers()
	}
	return err
}

// tellFollowers has them read the bucket now.
func (b *backend) tellFollowers() {
	_ = b.bucket.nc.Publish(b.bucket.cfg.subject(), nil) // they read it soon in any case
}

// deletesNothing reports whether e deletes a key that the bucket is known to lack.
func (b *backend) deletesNothing(e storecore.Entry) bool {
	return e.Value == nil && !b.doubt && b.values[e.Kind][e.Name] == nil
}

// write makes one attempt at a commit, after any repair that is due.
func (b *backend) write(entries []storecore.Entry, head storecore.Head) error {
	if b.lease.Repairing {
		if err := b.repair(); err != nil {
			return err
		}
	}
	return b.put(entries, head, false)
}

// put stores one batch, and adds it to the mirror.
func (b *backend) put(entries []storecore.Entry, head storecore.Head, repairing bool) error {
	l := lease{
		Head: head, Term: b.term, Holder: b.holder, DurationMS: b.bucket.cfg.Lease.Milliseconds(), Blind: blindSources(b.eng),
		Commit: b.lease.Commit + 1, Repairs: b.lease.Repairs, Repairing: repairing,
	}
	batch := make([]entry, len(entries))
	for i, e := range entries {
		batch[i] = entry{key: bucketKey(e.Key), value: e.Value}
	}
	seq, err := b.bucket.commit(batch, l, b.leaseSeq)
	if err != nil {
		b.doubt = b.doubt || codeOf(err) == 0
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range entries {
		b.set(e)
	}
	b.lease, b.leaseSeq, b.seq, b.doubt = l, seq, seq, false
	return nil
}

// findLease finds out why the lease is not where the mirror has it.
func (b *backend) findLease() error {
	current, seq, err := b.bucket.currentLease()
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.follows(current, seq):
		b.log.Warn("vitals: JetStream has lost writes that it had acknowledged; writing them again")
		b.lease.Repairs, b.lease.Repairing = b.lease.Repairs+1, true
	case current.Term != b.term:
		return storecore.ErrDeposed
	}
	b.leaseSeq = seq // in its own term, a commit that got no answer has moved it
	return nil
}

// unfinished returns the head of a commit that is only part of a change.
func (b *backend) unfinished() storecore.Head {
	head := b.lease.Head
	head.Version, head.Streams, head.Behind = storecore.Version, 0, true
	return head
}

// repair makes the bucket hold what the mirror does.
func (b *backend) repair() error {
	if err := b.bucket.reopen(); err != nil {
		return err
	}
	if err := b.put(nil, b.unfinished(), true); err != nil {
		return err
	}
	claimed, renewed, found := b.leaseSeq, time.Now(), newContents()
	err := b.bucket.load(context.Background(), 0, func(e entry, seq uint64) error {
		if err := found.apply(e, seq); err != nil || time.Since(renewed) < b.bucket.cfg.period() {
			return err
		}
		renewed = time.Now()
		return b.put(nil, b.unfinished(), true)
	})
	if err != nil {
		return err
	} else if found.seq < claimed {
		return errLagging
	}

	var entries []storecore.Entry
	for _, kind := range slices.Backward(storecore.Kinds) { // records last, as always
		for name, value := range b.values[kind] {
			if !bytes.Equal(value, found.values[kind][name]) {
				entries = append(entries, storecore.Entry{Key: storecore.Key{Kind: kind, Name: name}, Value: value})
			}
		}
		for name := range found.values[kind] {
			if b.values[kind][name] == nil {
				entries = append(entries, storecore.Entry{Key: storecore.Key{Kind: kind, Name: name}})
			}
		}
	}
	for len(entries) > 0 {
		n := b.Limits().Fit(entries)
		if err := b.put(entries[:n], b.unfinished(), true); err == nil {
			entries = entries[n:]
		} else if !errors.Is(err, storecore.ErrOverLimit) {
			return err
		}
	}
	return b.put(nil, b.unfinished(), false)
}

// commitWhenFull does what a full bucket still allows. It renews the lease, since another
// leader would do no better, and it makes deletions one by one.
func (b *backend) commitWhenFull(entries []storecore.Entry, full error) error {
	if b.lease.Repairing {
		return full
	}
	_ = b.put(nil, b.unfinished(), false) // if even that does not fit, it will after a deletion
	if len(entries) == 0 || slices.ContainsFunc(entries, func(e storecore.Entry) bool { return e.Value != nil }) {
		return full
	}
	for _, e := range entries {
		if b.deletesNothing(e) {
			continue // its marker would need room
		}
		if err := b.bucket.remove(bucketKey(e.Key), b.leaseSeq); err != nil {
			return err
		}
		b.mu.Lock()
		b.set(e)
		b.mu.Unlock()
		if b.lease.Streams != 0 { // the count must not stay higher than the truth
			_ = b.put(nil, b.unfinished(), false)
		}
	}
	return nil
}

// blindSources names a few of the sources through which the engine cannot hear. Its own
// pauses are left out: they end by themselves, and each takeover is one.
func blindSources(eng *engine.Engine) (names []string) {
	for _, s := range eng.Sight()[1:] {
		if s.Blind && len(names) < 4 {
			names = append(names, s.Source)
		}
	}
	return names
}

// A tenure is what a leader knows of its hold on the lease.
type tenure struct {
	mu          sync.Mutex
	expiry      time.Time     // until then nobody else can have the lease
	unreachable bool          // the lease has run out, and the store has failed since
	attempt     chan struct{} // closed when the next commit has ended; nil if nobody waits
}

// record takes the outcome of a commit.
func (t *tenure) record(began time.Time, lease time.Duration, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	late := began.After(t.expiry)
	switch {
	case errors.Is(err, storecore.ErrDeposed):
		t.expiry, t.unreachable = time.Time{}, false
	case err != nil:
		t.unreachable = late
	default:
		// A store so slow that a lease runs out before it is confirmed is failing too.
		t.expiry = began.Add(lease)
		t.unreachable = late && time.Now().After(t.expiry)
	}
	if t.attempt != nil {
		close(t.attempt)
		t.attempt = nil
	}
}

// await waits while the lease is in doubt, as it is when the process has been frozen. A
// leader that cannot reach the store to find out goes on: at worst its events are
// repeats, whereas its silence could leave nobody to announce them.
func (t *tenure) await(ctx context.Context) error {
	for ctx.Err() == nil {
		t.mu.Lock()
		if t.attempt == nil {
			t.attempt = make(chan struct{})
		}
		ok, attempt := t.unreachable || time.Now().Before(t.expiry), t.attempt
		t.mu.Unlock()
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
