package storecore

import (
	"errors"
	"maps"
	"slices"
)

// makeRoom commits deletions by themselves, and returns the entries that are left. A crash
// can then lose the news that a stream was forgotten, but the store would otherwise stay
// full for good.
func (t *Term) makeRoom(entries []Entry) (left []Entry, freed bool) {
	deleted := t.deletable(entries)
	var deletions []Entry
	for key := range deleted {
		deletions = append(deletions, Entry{Key: key})
	}
	for len(deletions) > 0 {
		n, err := t.commit(deletions, false)
		if err == nil {
			deletions = deletions[n:]
		} else if !errors.Is(err, ErrOverLimit) {
			return entries, false
		}
	}
	if len(deleted) == 0 {
		return entries, false
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open.deleted == nil {
		t.open.deleted = map[Key]bool{}
	}
	maps.Copy(t.open.deleted, deleted)
	t.sealed.head.Streams = 0 // it counts records that are gone
	return slices.DeleteFunc(entries, func(e Entry) bool { return deleted[e.Key] }), true
}

// deletable returns the keys of all deletions that have been noted and not committed. If
// there are none it returns those of the recent changes, which only a status page misses.
func (t *Term) deletable(sealed []Entry) map[Key]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	keys := map[Key]bool{}
	add := func(key Key) {
		if !t.open.deleted[key] {
			keys[key] = true
		}
	}
	for _, e := range sealed {
		if e.Value == nil {
			add(e.Key)
		}
	}
	for key, value := range t.open.entries {
		if value == nil {
			add(key)
		}
	}
	for _, q := range t.queues {
		for _, seq := range q.gone {
			add(noticeKey(q.Name, seq))
		}
	}
	if recent := t.queues[0]; len(keys) == 0 {
		for _, it := range recent.items {
			if it.seq <= recent.sealed {
				add(noticeKey(recentName, it.seq))
			}
		}
	}
	return keys
}
