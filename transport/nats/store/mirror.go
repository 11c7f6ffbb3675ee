package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/vitals/vitals/internal/storecore"
)

// contents is what a bucket held at one sequence number.
type contents struct {
	values   map[storecore.Kind]map[string][]byte
	lease    lease
	seq      uint64 // of the last entry
	leaseSeq uint64
}

func newContents() contents {
	c := contents{values: map[storecore.Kind]map[string][]byte{}}
	for _, kind := range storecore.Kinds {
		c.values[kind] = map[string][]byte{}
	}
	return c
}

func (c *contents) set(e storecore.Entry) {
	if e.Value == nil {
		delete(c.values[e.Kind], e.Name)
	} else {
		c.values[e.Kind][e.Name] = e.Value
	}
}

// apply checks an entry that has been read from the bucket, and adds it.
func (c *contents) apply(e entry, seq uint64) (err error) {
	var key storecore.Key
	if e.key == leaseKey {
		var l lease
		if e.value != nil {
			l, err = storecore.Decode[lease](e.value)
		}
		if err == nil {
			c.lease, c.leaseSeq = l, seq
		}
	} else if key, err = parseKey(e.key); e.value == nil {
		err = nil // whatever it was, it is gone
	} else if key.Kind == storecore.Streams {
		_, err = storecore.DecodeRecord(key.Name, e.value)
	}
	if err != nil {
		return fmt.Errorf("%w: key %.400q: %w", ErrUnreadable, e.key, err)
	}
	if key.Kind != "" {
		c.set(storecore.Entry{Key: key, Value: e.value})
	}
	c.seq = seq
	return nil
}

// A mirror is a replica's copy of the bucket, and does the reading for its backend. A
// follower keeps it current, so that a takeover has nothing to load. A leader adds its
// commits, so that it can write all again.
type mirror struct {
	// One goroutine at a time changes the contents, and needs mu only to do that.
	mu sync.RWMutex
	contents

	// These belong to the follower.
	loaded   bool
	stale    bool      // only a complete reading will make it current
	repairs  uint64    // the lease's count when it last read all, or led
	deleted  time.Time // the server's time of the latest deletion that has been read
	read     time.Time // when the bucket was last read
	renewed  time.Time // when the lease was last seen to change
	caughtUp time.Time // the same, for a leader that heard all and had stored it
}

func (m *mirror) Head() storecore.Head {
	m.mu.RLock()
	defer m.mu.RUnlock()
	head := m.lease.Head
	head.Streams = len(m.values[storecore.Streams])
	return head
}

func (m *mirror) Get(key storecore.Key) ([]byte, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.values[key.Kind][key.Name], nil
}

func (m *mirror) Scan(kind storecore.Kind, visit func(name string, value []byte) error) error {
	m.mu.RLock()
	values := maps.Clone(m.values[kind]) // a long scan must not hold up the renewal of the lease
	m.mu.RUnlock()
	for name, value := range values {
		if err := visit(name, value); err != nil {
			return err
		}
	}
	return nil
}

// lapsed reports whether the lease has run out. Only this replica's clock counts.
func (m *mirror) lapsed() bool {
	return m.read.Sub(m.renewed) > time.Duration(m.lease.DurationMS)*time.Millisecond
}

// update reads what is new in b, and marks in changed the streams that have been deleted,
// or whose verdict or settings are not what they were. Used says that b has been
// written to.
func (m *mirror) update(ctx context.Context, b *bucket, used bool, changed map[string]bool) (err error) {
	was, wasSeq := m.lease, m.leaseSeq
	// Deletions that have expired unseen show only in a complete reading.
	if m.stale = m.stale || time.Since(m.read) > b.cfg.markerLife()/2; m.stale {
		err = m.readAll(ctx, b, used, changed)
	} else {
		err = b.load(ctx, m.seq, func(e entry, seq uint64) error {
			m.mu.Lock()
			defer m.mu.Unlock()
			key, _ := parseKey(e.key)
			old := m.values[key.Kind][key.Name]
			if err := m.apply(e, seq); err != nil {
				return err
			}
			if key.Kind == storecore.Streams && (!e.deleted.IsZero() || differ(old, e.value)) {
				changed[key.Name] = true
			}
			m.noteDeletion(e)
			return nil
		})
		m.stale = m.lease.Repairs != was.Repairs // the numbers have gone back, so entries may have been skipped
	}
	if m.leaseSeq != wasSeq || m.lease.Commit != was.Commit {
		if m.renewed = time.Now(); !m.lease.Behind && m.lease.Blind == nil {
			m.caughtUp = m.renewed
		}
	}
	if err == nil {
		m.read = time.Now()
	}
	return err
}

// differ reports whether two values of a stream may have different verdicts or settings.
func differ(a, b []byte) bool {
	if gist := storecore.Gist(a); gist != "" {
		return gist != storecore.Gist(b)
	}
	return string(a) != string(b)
}

// readAll replaces the contents with the bucket's, unless it has less to tell than they.
func (m *mirror) readAll(ctx context.Context, b *bucket, used bool, changed map[string]bool) error {
	next := newContents()
	deletions := map[uint64]entry{} // by sequence number
	err := b.load(ctx, 0, func(e entry, seq uint64) error {
		if !e.deleted.IsZero() {
			deletions[seq] = e
		}
		return next.apply(e, seq)
	})
	if err != nil || m.loaded && m.follows(next.lease, next.leaseSeq) { // a copy that lags, or a bucket that has lost writes
		return err
	}
	if err := next.checkWhole(b, used); err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stale = next.lease.Repairing; m.stale && m.loaded {
		m.lease, m.leaseSeq = next.lease, next.leaseSeq // if this replica takes over, it finishes the repair
		return nil
	}
	if m.loaded {
		m.markDeleted(deletions, next.lease.Repairs != m.repairs, changed)
		before, after := m.values[storecore.Streams], next.values[storecore.Streams]
		for _, values := range []map[string][]byte{before, after} {
			for id := range values {
				if differ(before[id], after[id]) {
					changed[id] = true
				}
			}
		}
	}
	for _, e := range deletions {
		m.noteDeletion(e)
	}
	m.contents, m.loaded, m.repairs = next, true, next.lease.Repairs
	return nil
}

// markDeleted marks in changed the streams whose deletions are new, since some never had a
// value to compare. A new one has a higher number or, if a repair has taken the numbers
// back, a later time. Time alone would not do: a replica has not read the deletions that
// it wrote while it led.
func (m *mirror) markDeleted(deletions map[uint64]entry, repaired bool, changed map[string]bool) {
	for seq, e := range deletions {
		isNew := seq > m.seq || repaired && e.deleted.After(m.deleted)
		if key, _ := parseKey(e.key); isNew && key.Kind == storecore.Streams {
			changed[key.Name] = true
		}
	}
}

// noteDeletion keeps the time of e, if it is the latest deletion yet.
func (m *mirror) noteDeletion(e entry) {
	if e.deleted.After(m.deleted) {
		m.deleted = e.deleted
	}
}

// follows reports whether the contents have commits that came after the lease l, which a
// bucket has at sequence number seq. Format 1 does not count its commits.
func (c *contents) follows(l lease, seq uint64) bool {
	return l.Commit < c.lease.Commit || l.Commit == 0 && seq < c.leaseSeq
}

// checkWhole notices damage to a server's files, whose entries it skips in silence.
// An entry after the lease, such as an operator's deletion, waives the check.
func (c *contents) checkWhole(b *bucket, used bool) error {
	var missing string
	switch n := len(c.values[storecore.Streams]); {
	case c.seq == 0 && used:
		missing = "all that was written to it"
	case c.leaseSeq == 0 && n > 0:
		missing = fmt.Sprintf("the key %q", leaseKey)
	case c.leaseSeq == c.seq && n < c.lease.Streams:
		missing = fmt.Sprintf("%d of its %d streams", c.lease.Streams-n, c.lease.Streams)
	default:
		return nil
	}
	if _, seq, err := b.currentLease(); err != nil || seq > c.seq {
		return cmp.Or(err, errLagging)
	}
	return fmt.Errorf("%w: it is damaged, and lacks %s", ErrUnreadable, missing)
}
