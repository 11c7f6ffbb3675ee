package engine

import (
	"hash/maphash"
	"runtime"
)

const (
	// prefetchRun is about how many loads a core can have in flight.
	prefetchRun = 16
	// A table under prefetchFrom streams is in the cache already.
	prefetchFrom = 1 << 16
)

// prefetch brings into the cache what observing up to prefetchRun beats will read.
//
// In a large table a beat spends most of its time on three cache misses, each of which
// needs the last: index slot, record, id. Taking each step for all the beats in turn
// lets their misses overlap. It changes nothing, and so can skip whatever is awkward.
func (t *table) prefetch(beats []Beat) {
	if len(beats) < 4 || t.size.Load() < prefetchFrom {
		return
	}
	var (
		shards  [prefetchRun]*shard
		hashes  [prefetchRun]uint32
		records [prefetchRun]*record
		n       int
		sum     uint64 // of what is read, so that the compiler must read it
	)
	for i := range beats {
		// Waiting for one shard while holding others could deadlock.
		hash := maphash.String(t.seed, beats[i].ID)
		if s := t.shardOf(hash); s.mu.TryLock() {
			shards[n], hashes[n] = s, uint32(hash)
			n++
		}
	}
	for i, s := range shards[:n] {
		sum += uint64(s.index.home(hashes[i]))
	}
	for i, s := range shards[:n] {
		if pos := s.index.guess(hashes[i]); pos >= 0 {
			records[i] = &s.records[pos]
		}
	}
	for _, r := range records[:n] {
		if r != nil {
			sum += uint64(r.body[0]) + uint64(r.state) // a record spans two cache lines
		}
	}
	for _, s := range shards[:n] {
		s.mu.Unlock()
	}
	runtime.KeepAlive(sum)
}
