package engine

import (
	"hash/maphash"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// With 256 shards, a pass over one holds its lock for about a millisecond
	// at most in a table of a million.
	shardBits = 8
	numShards = 1 << shardBits

	// blockSize records share one set of alarms.
	blockSize = 16
)

// An alarm is a reason to look at a record at some instant.
//
// There is no timer per stream. Each block of records instead has, for each
// alarm, a time before which none of them is due, and so has each shard. A
// steady beat only moves its record's times later, so it leaves the bounds
// alone; a check that finds a bound passed reads that block and raises it. A
// healthy record is thus read about once per timeout, however often checks run.
type alarm int

const (
	alarmCheck  alarm = iota // time may have brought a verdict, or ended a mute
	alarmQuiet               // it may count towards a mass silence
	alarmExpiry              // it is to be forgotten
	numAlarms
)

// alarms holds one time for each alarm.
type alarms [numAlarms]instant

// A table holds the records, in shards that are locked one at a time.
type table struct {
	shards [numShards]shard  // first, so that each starts a cache line
	due    [numShards]bounds // side by side, so that an idle check reads little
	size   atomic.Int64
	bytes  atomic.Int64 // the sum of the records' sizes
}

// Bounds are a shard's alarms, which can be read without its lock.
type bounds [numAlarms]atomic.Int64

// A shard takes two cache lines, so that no two share one.
type shard struct {
	mu      sync.Mutex
	records []record // dense, in no order
	tally   *tally   // nil until the first record
	index   index
	shelf   shelf
	blocks  []alarms
	due     *bounds
}

func (t *table) init() {
	for i := range t.shards {
		t.shards[i].index, t.shards[i].due = index{noSlots}, &t.due[i]
		for a := range numAlarms {
			t.due[i][a].Store(int64(never))
		}
	}
}

func (t *table) shardOf(hash uint64) *shard { return &t.shards[hash>>(64-shardBits)] }

// lock locks the shard of id, and returns it with the position of id or -1.
func (t *table) lock(id string) (*shard, int) {
	hash := maphash.String(seed, id)
	s := t.shardOf(hash)
	s.mu.Lock()
	runtime.KeepAlive(s.touch(s.index.guess(uint32(hash)))) // find would fetch record and body one after the other
	return s, s.index.find(s.records, uint32(hash), id)
}

// each visits every shard in turn, locked.
func (t *table) each(visit func(*shard)) {
	for i := range t.shards {
		t.shards[i].locked(visit)
	}
}

func (s *shard) locked(f func(*shard)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f(s)
}

// pick returns copies of the records that keep picks. A nil keep picks none.
func (s *shard) pick(keep func(*record) bool) []record {
	s.mu.Lock()
	defer s.mu.Unlock()
	var places []int32
	size := 0
	for i := 0; keep != nil && i < len(s.records); i++ {
		if keep(&s.records[i]) {
			places, size = append(places, int32(i)), size+len(s.records[i].body)
		}
	}
	picked, bodies := make([]record, len(places)), make(body, 0, size) // one allocation for all
	for n, i := range places {
		start := len(bodies)
		bodies = append(bodies, s.records[i].body...)
		picked[n] = s.records[i]
		picked[n].body = slices.Clip(bodies[start:])
	}
	return picked
}

// visitDue visits every record whose alarm may be due by now, and some near it.
// Visit returns the record's next time for that alarm.
func (t *table) visitDue(a alarm, now instant, visit func(*record) instant) {
	for i := range t.shards {
		if instant(t.due[i][a].Load()) <= now {
			t.shards[i].locked(func(s *shard) { s.visitDue(a, now, visit) })
		}
	}
}

func (s *shard) visitDue(a alarm, now instant, visit func(*record) instant) {
	soonest := never
	for b := range s.blocks {
		due := &s.blocks[b][a]
		if *due <= now {
			*due = never
			for i := b * blockSize; i < min((b+1)*blockSize, len(s.records)); i++ {
				*due = min(*due, visit(&s.records[i]))
			}
		}
		soonest = min(soonest, *due)
	}
	s.due[a].Store(int64(soonest))
}

// soonest returns a time before which no record's alarm is due.
func (t *table) soonest(a alarm) instant {
	due := never
	for i := range t.shards {
		due = min(due, instant(t.due[i][a].Load()))
	}
	return due
}

// arm makes sure that the record at pos is visited by the given times.
func (s *shard) arm(pos int, times alarms) {
	for a, at := range times {
		if due := &s.blocks[pos/blockSize][a]; at < *due {
			*due = at
			if at < instant(s.due[a].Load()) {
				s.due[a].Store(int64(at))
			}
		}
	}
}

// add appends r and returns its position. The caller arms it.
func (s *shard) add(r record) int {
	if s.tally == nil {
		s.tally = new(tally)
	}
	pos := len(s.records)
	grown := pos == cap(s.records)
	if grown {
		// Append would leave up to a quarter of the table's memory unused.
		s.records = append(make([]record, 0, pos+pos/8+min(pos+1, blockSize)), s.records...)
	}
	if s.records = append(s.records, r); grown {
		s.shelf.fit(s.records)
	}
	s.index.add(s.records)
	if pos%blockSize == 0 {
		s.blocks = append(s.blocks, alarms{never, never, never})
	}
	return pos
}

// remove drops the record at pos, and moves the last one into its place.
func (s *shard) remove(pos int) {
	last := len(s.records) - 1
	s.index.remove(s.records, pos)
	if pos != last {
		s.index.remove(s.records, last)
		s.records[pos] = s.records[last]
		s.shelf.put(&s.records[pos], pos) // its old place is for the next stream
		s.index.insert(s.records, pos)
		s.arm(pos, s.blocks[last/blockSize])
	}
	s.records[last] = record{}
	s.records = s.records[:last]
	s.blocks = s.blocks[:(last+blockSize-1)/blockSize]

	if last <= cap(s.records)/4 {
		s.records = append([]record(nil), s.records...)
		s.blocks = append([]alarms(nil), s.blocks...)
		s.index.rebuild(s.records)
		s.shelf.fit(s.records)
	}
}
