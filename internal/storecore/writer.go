package storecore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// linger lets changes gather while nobody waits for them, since a commit costs far more
// than an entry in it. A burst gets longer, or it would write each page of a file many times.
func linger(entries int) time.Duration {
	return min(20*time.Millisecond+time.Duration(entries)*30*time.Microsecond, 700*time.Millisecond)
}

// In a burst, which is a generation of more than burstEntries, the recent changes are stored
// only once in recentPeriod. Nearly all would be pushed out at once, and writing and
// deleting them would triple the work.
const burstEntries, recentPeriod = 100, 5 * time.Second

// maxForFollowers bounds a generation's deletions of streams that were never stored. Each
// takes room in the store for a while, and after an outage they all come at once.
const maxForFollowers = 1000

// A generation is the changes that are noted between two seals. It has one value for
// each key, so an outage cannot grow it much past the table. It may take several commits.
type generation struct {
	entries    map[Key][]byte
	waiters    []chan<- error
	since      time.Time    // of its first change; zero if it has none
	rev        uint64       // how far it covers the ledger
	catchingUp bool         // the table has changes that are yet to be noted
	deleted    map[Key]bool // its deletions that makeRoom has committed early

	forFollowers map[string]bool // the streams that it deletes though they were never stored

	// These are set when it is sealed.
	sealed time.Time
	head   Head
}

// change makes a change that is to be committed.
func (t *Term) change(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	waiters, idle := len(t.open.waiters), t.open.since.IsZero()
	if f(); idle {
		t.open.since = time.Now()
	}
	if idle || len(t.open.waiters) > waiters {
		signal(t.wake)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// set notes an entry. A stream that comes and goes between two seals leaves nothing, or
// short jobs would fill the memory during an outage. But a store with a lease may have
// followers, which have heard the stream too, so it keeps the deletion of the record.
// The caller holds the lock.
func (t *Term) set(e Entry) {
	if _, sealed := t.sealed.entries[e.Key]; e.Value == nil && !sealed && t.open.entries[e.Key] != nil {
		if stored, err := t.backend.Get(e.Key); stored == nil && err == nil {
			if t.cfg.Renew == 0 || e.Kind != Streams || !t.open.deleteForFollowers(e.Name) {
				delete(t.open.entries, e.Key)
				return
			}
		}
	}
	t.open.entries[e.Key] = e.Value
}

// deleteForFollowers notes that g deletes a stream that was never stored, and reports
// whether there is room for that.
func (g *generation) deleteForFollowers(id string) bool {
	if g.forFollowers == nil {
		g.forFollowers = map[string]bool{}
	}
	if len(g.forFollowers) < maxForFollowers {
		g.forFollowers[id] = true
	}
	return g.forFollowers[id]
}

// unstored returns a key's value if it has been noted and may not be in the backend.
func (t *Term) unstored(key Key) ([]byte, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	value, ok := t.open.entries[key]
	if !ok {
		value, ok = t.sealed.entries[key]
	}
	return value, ok
}

func (t *Term) unstoredIDs() (ids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entries := range []map[Key][]byte{t.open.entries, t.sealed.entries} {
		for key := range entries {
			if key.Kind == Streams {
				ids = append(ids, key.Name)
			}
		}
	}
	return ids
}

// lag returns the age of the oldest change that is not stored.
func (t *Term) lag() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if since := cmp.Or(t.sealed.since, t.open.since); !since.IsZero() {
		return time.Since(since)
	}
	return 0
}

// write commits until running ends, and then what is left.
func (t *Term) write(running context.Context) error {
	for {
		t.awaitWork(running)
		last := running.Err() != nil
		notices := t.seal(last)
		var entries []Entry
		t.renewDuring(func() { entries = t.sealedEntries(notices) })
		if err := t.commitAll(running, entries); err != nil || last {
			return err
		}
	}
}

// awaitWork returns when a commit is due.
func (t *Term) awaitWork(running context.Context) {
	renew := time.Now().Add(cmp.Or(t.cfg.Renew, time.Hour))
	for running.Err() == nil {
		t.mu.Lock()
		due := renew
		if gathered := t.open.since.Add(linger(len(t.open.entries))); !t.open.since.IsZero() && gathered.Before(due) {
			due = gathered
		}
		awaited := len(t.open.waiters) > 0
		t.mu.Unlock()
		if awaited || !time.Now().Before(due) {
			return
		}
		select {
		case <-t.wake:
		case <-time.After(time.Until(due)):
		case <-running.Done():
		}
	}
}

// seal closes the open generation, and returns what has changed in the queues.
func (t *Term) seal(last bool) (notices []namedNotice) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealed, t.open = t.open, generation{entries: map[Key][]byte{}, rev: t.open.rev, catchingUp: t.open.catchingUp}
	t.sealed.sealed, t.sealed.head = time.Now(), t.head
	queues := t.queues
	if !last && len(t.sealed.entries) > burstEntries && time.Since(t.recentSealed) < recentPeriod {
		queues, t.open.since = queues[1:], time.Now() // so that another generation follows
	} else {
		t.recentSealed = time.Now()
	}
	for _, q := range queues {
		notices = q.seal(notices)
	}
	return notices
}

// renewDuring keeps the lease, if there is one, while f runs.
func (t *Term) renewDuring(f func()) {
	if t.cfg.Renew == 0 {
		f()
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	for {
		select {
		case <-done:
			return
		case <-time.After(t.cfg.Renew):
			_, _ = t.commit(nil, false) // the generation's own commit reports a failure
		}
	}
}

// sealedEntries returns the sealed generation in the order of storing. After a burst that
// can take longer than a lease.
func (t *Term) sealedEntries(notices []namedNotice) []Entry {
	entries := make([]Entry, 0, len(notices)+len(t.sealed.entries))
	for _, n := range notices {
		entries = append(entries, n.entry(t.backend.Limits().Value))
	}
	for key, value := range t.sealed.entries {
		entries = append(entries, Entry{key, value})
	}
	// A record comes after the events that led to it, and after its history.
	slices.SortFunc(entries, func(a, b Entry) int {
		if a.Kind != b.Kind {
			return slices.Index(Kinds, b.Kind) - slices.Index(Kinds, a.Kind)
		}
		return strings.Compare(a.Name, b.Name)
	})
	return entries
}

// commitAll stores the sealed generation, trying again until running ends.
func (t *Term) commitAll(running context.Context, entries []Entry) error {
	for patience, failed := 2, false; ; {
		closing := running.Err() != nil
		if !failed { // a commit that failed may have been stored, and only its repeat tells the backend so
			entries = t.skipDelivered(entries)
		}
		n, err := t.commit(entries, true)
		failed = failed || err != nil && !errors.Is(err, ErrOverLimit)
		if errors.Is(err, ErrNoRoom) {
			var freed bool
			if entries, freed = t.makeRoom(entries); freed {
				continue
			}
		}
		switch {
		case errors.Is(err, ErrOverLimit):
		case errors.Is(err, ErrDeposed):
			return err
		case err != nil:
			t.Storing.Set(err)
			t.fail(err)
			if closing && errors.Is(err, context.DeadlineExceeded) && patience > 0 {
				patience-- // the store may only be slow
			} else if closing {
				return fmt.Errorf("the last changes were not stored: %w", err)
			}
			Sleep(running, min(RetryDelay, cmp.Or(t.cfg.Renew, RetryDelay)))
		case n < len(entries):
			t.Storing.Set(nil)
			entries = entries[n:]
		default:
			t.Storing.Set(nil)
			t.complete()
			return nil
		}
	}
}

// commit stores as many of the first entries as the backend takes at once. Rest says that
// they are all that is left of the sealed generation.
func (t *Term) commit(entries []Entry, rest bool) (n int, err error) {
	n = t.backend.Limits().Fit(entries)
	head := t.sealed.head
	head.Behind = t.sealed.catchingUp || t.cfg.Renew > 0 && time.Since(t.sealed.sealed) > t.cfg.Renew
	if n < len(entries) || !rest {
		head.Streams, head.Behind, head.Counted = 0, true, t.backend.Head().Counted
	}
	defer t.watchForHang()()
	return n, t.backend.Commit(entries[:n], head)
}

// watchForHang reports the store as failing unless stop is called in time. A disk that
// hangs returns no error, and yet callers of Sync are being turned away.
func (t *Term) watchForHang() (stop func()) {
	reported := make(chan struct{})
	timer := time.AfterFunc(SyncTimeout, func() {
		defer close(reported)
		t.Storing.Set(fmt.Errorf("a commit has taken over %v", SyncTimeout))
	})
	return func() {
		if !timer.Stop() {
			<-reported // or the report could overwrite the commit's outcome
		}
	}
}

// fail answers all who wait. Their changes stay noted, and are stored if the backend recovers.
func (t *Term) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range slices.Concat(t.sealed.waiters, t.open.waiters) {
		w <- err
	}
	t.sealed.waiters, t.open.waiters = nil, nil
}

// complete drops the sealed generation, which the backend has.
func (t *Term) complete() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.sealed.waiters {
		w <- nil
	}
	t.storedRev, t.sealed = max(t.storedRev, t.sealed.rev), generation{}
}
