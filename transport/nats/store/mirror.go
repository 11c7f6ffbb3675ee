package store

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"time"

	"github.com/vitals/vitals/engine"
)

// A mirror is a replica's copy of the bucket. A follower keeps it current, so that
// a takeover has nothing to load. The leader's runs ahead of the bucket.
type mirror struct {
	records map[string]packed // by id
	lease   lease
	used    bool // the bucket had been written to when it was opened

	seq      uint64    // of the last entry read
	leaseSeq uint64    // of the lease
	renewed  time.Time // when the lease was last seen to change
	caughtUp time.Time // the same, for a lease that was not behind
	read     time.Time // when the last read ended; zero to start afresh
}

// A packed record takes less memory, and can be compared without being decoded.
type packed struct {
	value  []byte
	gist   uint64
	silent bool // it has a Silence
}

func pack(r record, value []byte) packed { return packed{value, gist(r.stream()), r.Silence > 0} }

var gistSeed = maphash.MakeSeed()

// gist hashes what sameVerdict and sameSettings compare.
func gist(s engine.Stream) uint64 {
	sum := maphash.Comparable(gistSeed, [3]uint64{uint64(s.State), s.Incarnation, uint64(s.Declared)})
	sum += maphash.Comparable(gistSeed, s.Expected)
	for name, value := range s.Labels {
		sum += maphash.Comparable(gistSeed, [2]string{name, value})
	}
	return sum
}

func (m *mirror) has(id string) bool { return m.records[id].value != nil }

// agrees reports whether the mirror has s with the same verdict and settings.
func (m *mirror) agrees(s engine.Stream) bool { return m.records[s.ID].gist == gist(s) }

// put sets a record, and returns the value to store.
func (m *mirror) put(r record) []byte {
	value := encode(r)
	m.records[r.ID] = pack(r, value)
	return value
}

// get returns the record of id, which is zero if there is none.
func (m *mirror) get(id string) record {
	r, _ := decode[record](m.records[id].value) // it was checked on its way in
	return r
}

// lapsed reports whether the lease has run out. Only this replica's clock counts.
func (m *mirror) lapsed() bool {
	return m.read.Sub(m.renewed) > time.Duration(m.lease.DurationMS)*time.Millisecond
}

// update reads what is new in b, and marks in touched the streams that were
// deleted or are expected.
func (m *mirror) update(ctx context.Context, b backend, markerLife time.Duration, touched map[string]bool) error {
	began := time.Now()
	// Deletions that have expired unseen show only in a complete reading.
	afresh := began.Sub(m.read) > markerLife/2
	next := *m
	if afresh {
		next = mirror{records: map[string]packed{}, used: m.used}
	}
	err := b.load(ctx, next.seq, func(e entry, seq uint64) error {
		if err := next.apply(e, seq, touched); err != nil {
			return fmt.Errorf("%w: key %.400q: %w", ErrUnreadable, e.key, err)
		}
		next.seq = seq
		return nil
	})
	if err == nil && afresh {
		err = next.checkWhole(b)
	}
	if err != nil {
		if afresh {
			clear(touched) // none of it has reached m
		}
		return err
	}
	// Absence means nothing in a new bucket, or in a copy that lags.
	if afresh && next.lease.Origin == m.lease.Origin && next.leaseSeq >= m.leaseSeq {
		for id := range m.records {
			if !next.has(id) {
				touched[id] = true
			}
		}
	}
	next.read, next.renewed, next.caughtUp = time.Now(), m.renewed, m.caughtUp
	if next.leaseSeq != m.leaseSeq {
		next.renewed = next.read
		if !next.lease.Behind {
			next.caughtUp = next.read
		}
	}
	*m = next
	return nil
}

// checkWhole notices damage to a server's files, whose entries it skips in silence.
// An entry after the lease, such as an operator's deletion, waives the check.
func (m *mirror) checkWhole(b backend) error {
	var missing string
	switch n := len(m.records); {
	case m.seq == 0 && m.used:
		missing = "all that was written to it"
	case m.leaseSeq == 0 && n > 0:
		missing = fmt.Sprintf("the key %q", leaseKey)
	case m.leaseSeq == m.seq && n < m.lease.Streams:
		missing = fmt.Sprintf("%d of its %d streams", m.lease.Streams-n, m.lease.Streams)
	default:
		return nil
	}
	if _, seq, err := b.currentLease(); err != nil || seq > m.seq {
		return cmp.Or(err, errLagging)
	}
	return fmt.Errorf("%w: it is damaged, and lacks %s", ErrUnreadable, missing)
}

func (m *mirror) apply(e entry, seq uint64, touched map[string]bool) (err error) {
	if e.key == leaseKey {
		if m.leaseSeq, m.lease = seq, (lease{}); e.value != nil {
			m.lease, err = decode[lease](e.value)
		}
		return err
	}
	name, ours := strings.CutPrefix(e.key, "stream.")
	id, err := base64.RawURLEncoding.DecodeString(name)
	if e.value == nil {
		if m.has(string(id)) {
			touched[string(id)] = true
			delete(m.records, string(id))
		}
		return nil
	}
	if !ours || err != nil {
		return errors.New("vitals writes no such key")
	}
	r, err := decode[record](e.value)
	if err != nil {
		return err
	}
	if r.ID != string(id) || r.State == 0 {
		return fmt.Errorf("it is not a record of %.64q", id)
	}
	if _, err := (engine.Beat{ID: r.ID, Interval: r.Declared, Labels: r.Labels}).Normalize(); err != nil {
		return err
	}
	m.records[r.ID] = pack(r, e.value)
	if r.Expected {
		touched[r.ID] = true
	}
	return nil
}
