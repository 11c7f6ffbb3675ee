package engine

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/vitals/vitals/clocktest"
)

// The ids go into one shard, so that its index grows, wraps and shrinks.
func TestAShardAgreesWithAMap(t *testing.T) {
	tbl, rng := new(table), rand.New(rand.NewPCG(1, 2))
	tbl.init()
	s, want := &tbl.shards[0], map[string]instant{}
	find := func(id string) int { return s.index.find(s.records, s.index.hash(&record{body: newBody(id)}), id) }

	for step := range 20_000 {
		id, growing := fmt.Sprint(rng.IntN(500)), step/4000%2 == 0
		pos := find(id)
		if due, ok := want[id]; ok != (pos >= 0) || ok && s.records[pos].last != due {
			t.Fatalf("step %d: %s is at %d; in the map: %v", step, id, pos, ok)
		}
		switch rare := rng.IntN(20) == 0; {
		case pos < 0 && growing != rare:
			due := instant(rng.IntN(1000))
			s.arm(s.add(record{body: newBody(id), last: due}), alarms{due, never, never})
			want[id] = due
		case pos >= 0 && growing == rare:
			s.remove(pos)
			delete(want, id)
		}

		if step%100 == 0 {
			now, missed := instant(rng.IntN(100)), 0
			for _, due := range want {
				if due <= now {
					missed++
				}
			}
			tbl.visitDue(alarmCheck, now, func(r *record) instant {
				if r.last <= now {
					missed--
				}
				return r.last
			})
			if missed != 0 {
				t.Fatalf("step %d: %d due records were not visited", step, missed)
			}
		}
	}
}

func TestChecksDoNotScanAHealthyTable(t *testing.T) {
	const records, checks, beatEvery, timeout = 5000, 1000, 50, 150
	tbl := new(table)
	tbl.init()
	for i := range records {
		s, _ := tbl.lock(fmt.Sprint(i))
		s.arm(s.add(record{body: newBody(fmt.Sprint(i)), progress: uint64(i)}), alarms{timeout, never, never})
		s.mu.Unlock()
	}
	visits := 0
	for now := range instant(checks) {
		tbl.visitDue(alarmCheck, now, func(r *record) instant {
			visits++
			return now - (now+instant(r.progress))%beatEvery + timeout
		})
	}
	if most := records * checks / (timeout - beatEvery); visits == 0 || visits > most {
		t.Fatalf("%d checks read %d records; want at most %d", checks, visits, most)
	}
}

// Bodies of all sizes come, grow and go in one shard, so that its shelf keeps changing.
func TestAShelfKeepsEachBodyApart(t *testing.T) {
	tbl, rng := new(table), rand.New(rand.NewPCG(3, 4))
	tbl.init()
	s, want := &tbl.shards[0], map[string]string{}
	for step := range 10_000 {
		id, growing := fmt.Sprint(rng.IntN(200)), step/2000%2 == 0
		pos := s.index.find(s.records, s.index.hash(&record{body: newBody(id)}), id)
		switch {
		case pos >= 0 && (!growing || rng.IntN(10) == 0):
			s.remove(pos)
			delete(want, id)
		case growing:
			if pos < 0 {
				pos = s.add(record{body: newBody(id)})
			}
			want[id] = strings.Repeat(string(rune('a'+step%26)), rng.IntN(1+rng.IntN(MaxText)))
			r := &s.records[pos]
			before := &r.body[0]
			if r.body = r.body.with(nil, want[id]); before != &r.body[0] {
				s.shelf.keep(s.records, pos)
			}
		}
		for i := range s.records {
			if r := &s.records[i]; string(r.body.activity()) != want[r.id()] {
				t.Fatalf("step %d: %s has the activity %q, want %q", step, r.id(), r.body.activity(), want[r.id()])
			}
		}
	}
}

func TestShelvesSuitTheirStreams(t *testing.T) {
	const streams = 20_000
	eng, err := New(Config{Clock: clocktest.New()})
	if err != nil {
		t.Fatal(err)
	}
	defer eng.Close()
	for _, step := range []struct {
		name    string
		rejoin  bool
		busy    int // one stream in this many has a long activity
		shelved bool
	}{
		{name: "bare", busy: streams, shelved: true},
		{name: "one in six has grown", busy: 6},
		{name: "half have grown", busy: 2},
		{name: "all have grown", busy: 1, shelved: true},
		{name: "bare again", rejoin: true, busy: streams, shelved: true},
	} {
		for i := range streams {
			b := Beat{ID: fmt.Sprintf("w%05d", i)}
			if i%step.busy == 0 {
				b.Activity = strings.Repeat("x", MaxText)
			}
			if step.rejoin {
				eng.Forget(b.ID)
			}
			if err := eng.Observe(b); err != nil {
				t.Fatal(err)
			}
		}
		astray, counted, unused := 0, 0, 0
		eng.table.each(func(s *shard) {
			for pos, r := range s.records {
				counted, unused = counted+int(r.size()), unused+int(s.shelf.width)
				if s.shelf.width > 0 && &r.body[0] == &s.shelf.places[pos*int(s.shelf.width)] {
					unused -= cap(r.body)
				} else {
					astray++
				}
			}
		})
		if step.shelved && astray > streams/20 || unused > counted/5 {
			t.Errorf("%s: %d bodies are not in their places, and %d bytes are unused beside %d that count", step.name, astray, unused, counted)
		}
	}
}
