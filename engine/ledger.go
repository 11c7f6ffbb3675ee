package engine

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
)

// An entry is an event as the ledger holds it. It never changes once appended.
type entry struct {
	pos, rev uint64
	at       instant
	change
	from, to State
	replayed bool   // part of a catch-up
	record   record // of a stream; for a notice, only id, which names the source
}

func (en *entry) isNotice() bool { return en.record.source == nil }

// A notice is news of a source.
type notice struct {
	cause          Cause
	source, reason string
}

// A cursor is a place in the ledger: after pos entries, the last with revision rev.
type cursor struct{ pos, rev uint64 }

// A ledger is a ring of the latest entries. Readers are not registered and read
// entries without the lock, so none can hold up a writer; one that is too slow
// finds its place overwritten.
type ledger struct {
	life string
	ring []atomic.Pointer[entry]

	latest atomic.Pointer[entry]
	wake   atomic.Pointer[chan struct{}] // closed at the next append; nil if nobody waits
	closed atomic.Bool

	mu      sync.Mutex
	floor   cursor // just before the oldest entry
	nextRev uint64
	counts  [len(causeNames)]uint64
	notices []*entry // each source's last word on sight, and on mass silence
}

func (l *ledger) init(size int) {
	l.life = fmt.Sprintf("%016x", rand.Uint64())
	l.ring = make([]atomic.Pointer[entry], size)
	l.nextRev = 1
}

func (l *ledger) slot(pos uint64) *atomic.Pointer[entry] { return &l.ring[pos%uint64(len(l.ring))] }

// head returns the place after the last entry.
func (l *ledger) head() cursor {
	if last := l.latest.Load(); last != nil {
		return cursor{last.pos + 1, last.rev}
	}
	return cursor{}
}

// append gives en its revision and publishes it.
func (l *ledger) append(en *entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	en.pos, en.rev = l.head().pos, l.nextRev
	if en.to != 0 {
		en.record.rev = en.rev
	}
	if old := l.slot(en.pos).Swap(en); old != nil {
		l.floor = cursor{old.pos + 1, old.rev}
	}
	l.latest.Store(en)
	l.nextRev++
	l.counts[en.cause]++
	if en.isNotice() {
		l.notices = append(slices.DeleteFunc(slices.Clone(l.notices), func(o *entry) bool {
			return o.record.id == en.record.id && (o.cause == CauseMassSilence) == (en.cause == CauseMassSilence)
		}), en)
	}
	l.wakeReaders()
}

func (e *Engine) announce(n notice, now instant) {
	e.ledger.append(&entry{at: now, change: change{cause: n.cause, reason: n.reason}, record: record{id: n.source}})
}

// skipTo makes later revisions at least rev.
func (l *ledger) skipTo(rev uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nextRev = max(l.nextRev, rev)
}

func (l *ledger) close() {
	l.closed.Store(true)
	l.wakeReaders()
}

func (l *ledger) wakeReaders() {
	if wake := l.wake.Swap(nil); wake != nil {
		close(*wake)
	}
}

// end returns the place after the last entry, and the notices in force there.
func (l *ledger) end() (cursor, []*entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.head(), l.notices
}

// read returns the entry at pos, or nil if there is none yet. It reports false
// if the entry has been overwritten.
func (l *ledger) read(pos uint64) (*entry, bool) {
	en := l.slot(pos).Load()
	if en == nil || en.pos < pos {
		return nil, true
	}
	return en, en.pos == pos
}

// seek returns the position that follows a revision of this ledger.
func (l *ledger) seek(rev uint64) (pos uint64, ok bool) {
	// Revisions rise by one except at a Restore, so counting back nearly always works.
	if head := l.head(); rev <= head.rev && head.rev-rev < head.pos {
		if en, ok := l.read(head.pos - 1 - (head.rev - rev)); ok && en.rev == rev {
			return en.pos + 1, true
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if rev == l.floor.rev {
		return l.floor.pos, true
	}
	i, found := sort.Find(int(l.head().pos-l.floor.pos), func(i int) int {
		return cmp.Compare(rev, l.slot(l.floor.pos+uint64(i)).Load().rev)
	})
	return l.floor.pos + uint64(i) + 1, found
}

// wait returns nil once the ledger has reached past pos.
func (l *ledger) wait(ctx context.Context, pos uint64) error {
	for {
		// Wake is loaded first, so that whatever the other two loads miss closes it.
		wake, closed := l.wake.Load(), l.closed.Load()
		switch {
		case l.head().pos > pos:
			return nil
		case closed:
			return errEngineClosed
		case wake == nil:
			l.wake.CompareAndSwap(nil, new(make(chan struct{})))
			continue
		}
		select {
		case <-*wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
