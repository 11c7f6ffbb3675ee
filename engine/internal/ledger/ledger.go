// Package ledger is a ring of the latest entries, each with a rising revision.
//
// Readers are not registered and take no lock, so none can hold up a writer. One
// that is too slow finds its place overwritten.
package ledger

import (
	"cmp"
	"context"
	"iter"
	"sort"
	"sync"
	"sync/atomic"
)

// A Place is a point in a ledger: after Pos entries, of which the last had revision Rev.
type Place struct{ Pos, Rev uint64 }

// An Entry is a value and the place just after it. It never changes.
type Entry[T any] struct {
	Place
	Value T
}

// A Ledger is safe for concurrent use. Make one with [New].
type Ledger[T any] struct {
	size   uint64
	pages  []atomic.Pointer[page[T]] // the ring; each is made when it is first written
	latest atomic.Pointer[Entry[T]]
	wake   atomic.Pointer[chan struct{}] // closed at the next append; nil if nobody waits
	closed atomic.Bool

	mu      sync.Mutex // held by writers
	floor   Place      // just before the oldest entry
	nextRev uint64
}

const pageSize = 256

type page[T any] [pageSize]atomic.Pointer[Entry[T]]

// New returns a ledger that holds size entries.
func New[T any](size int) *Ledger[T] {
	return &Ledger[T]{size: uint64(size), pages: make([]atomic.Pointer[page[T]], (size+pageSize-1)/pageSize), nextRev: 1}
}

// load returns the entry that is where the one after pos entries belongs, if any.
func (l *Ledger[T]) load(pos uint64) *Entry[T] {
	pos %= l.size
	if p := l.pages[pos/pageSize].Load(); p != nil {
		return p[pos%pageSize].Load()
	}
	return nil
}

// swap puts en where it belongs, and returns the entry that was there.
func (l *Ledger[T]) swap(en *Entry[T]) *Entry[T] {
	pos := (en.Pos - 1) % l.size
	p := &l.pages[pos/pageSize]
	if p.Load() == nil {
		p.Store(new(page[T]))
	}
	return p.Load()[pos%pageSize].Swap(en)
}

// Head returns the place after the last entry.
func (l *Ledger[T]) Head() Place {
	if last := l.latest.Load(); last != nil {
		return last.Place
	}
	return Place{}
}

// Append adds the value that build makes for the next revision.
func (l *Ledger[T]) Append(build func(rev uint64) T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pos := l.Head().Pos
	en := &Entry[T]{Place{pos + 1, l.nextRev}, build(l.nextRev)}
	if old := l.swap(en); old != nil {
		l.floor = old.Place
	}
	l.latest.Store(en)
	l.nextRev++
	l.wakeReaders()
}

// SkipTo makes later revisions at least rev.
func (l *Ledger[T]) SkipTo(rev uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nextRev = max(l.nextRev, rev)
}

// Close ends every Wait. The entries can still be read.
func (l *Ledger[T]) Close() {
	l.closed.Store(true)
	l.wakeReaders()
}

func (l *Ledger[T]) wakeReaders() {
	if wake := l.wake.Swap(nil); wake != nil {
		close(*wake)
	}
}

// After returns the entry that follows a place, or nil if there is none yet. It
// reports false if that entry has been overwritten.
func (l *Ledger[T]) After(at Place) (*Entry[T], bool) {
	switch en := l.load(at.Pos); {
	case en == nil || en.Pos <= at.Pos:
		return nil, true
	case en.Pos == at.Pos+1:
		return en, true
	}
	return nil, false
}

// Floor returns the place before the oldest entry.
func (l *Ledger[T]) Floor() Place {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.floor
}

// Backward yields the entries from the latest to the oldest.
func (l *Ledger[T]) Backward() iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) {
		for pos := l.Head().Pos; pos > 0; pos-- {
			if en, held := l.After(Place{Pos: pos - 1}); !held || !yield(en) {
				return
			}
		}
	}
}

// Seek returns the place of a revision, if the ledger holds all that follows it.
func (l *Ledger[T]) Seek(rev uint64) (Place, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if rev == l.floor.Rev {
		return l.floor, true
	}
	i, found := sort.Find(int(l.Head().Pos-l.floor.Pos), func(i int) int {
		return cmp.Compare(rev, l.load(l.floor.Pos+uint64(i)).Rev)
	})
	return Place{l.floor.Pos + uint64(i) + 1, rev}, found
}

// Wait reports true once an entry follows the place, and false if ctx ends or the
// ledger is closed first.
func (l *Ledger[T]) Wait(ctx context.Context, at Place) bool {
	for {
		// Wake is loaded first, so that whatever the other two loads miss closes it.
		wake, closed := l.wake.Load(), l.closed.Load()
		switch {
		case l.Head().Pos > at.Pos:
			return true
		case closed:
			return false
		case wake == nil:
			l.wake.CompareAndSwap(nil, new(make(chan struct{})))
			continue
		}
		select {
		case <-*wake:
		case <-ctx.Done():
			return false
		}
	}
}
