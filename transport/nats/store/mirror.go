package store

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/vitals/vitals/engine"
)

// A mirror is a replica's copy of the bucket. A follower keeps it current, so that
// a takeover has nothing to load. The leader's runs ahead of the bucket.
type mirror struct {
	records map[string][]byte // by id, and encoded, which takes less memory
	lease   lease

	seq      uint64    // of the last entry read
	leaseSeq uint64    // of the lease
	renewed  time.Time // when the lease was last seen to change
	read     time.Time // when the last read ended; zero to start afresh
}

// get returns the record of id, which is zero if there is none.
func (m *mirror) get(id string) (r record, ok bool) {
	data, ok := m.records[id]
	if ok {
		r, _ = decode[record](data) // it was checked on its way in
	}
	return r, ok
}

// lapsed reports whether the lease has run out. Only this replica's clock counts.
func (m *mirror) lapsed() bool {
	return m.read.Sub(m.renewed) > time.Duration(m.lease.DurationMS)*time.Millisecond
}

// update reads what is new in b, and marks in touched the streams that were
// deleted or are expected.
func (m *mirror) update(ctx context.Context, b *bucket, touched map[string]bool) error {
	began := time.Now()
	// Deletions that have expired unseen show only in a complete reading.
	afresh := began.Sub(m.read) > b.markers/2
	next := *m
	if afresh {
		next = mirror{records: map[string][]byte{}}
	}
	err := b.read(ctx, next.seq, func(e entry, seq uint64) error {
		if err := next.apply(e, seq, touched); err != nil {
			return fmt.Errorf("%w: key %.400q: %w", ErrUnreadable, e.key, err)
		}
		next.seq = seq
		return nil
	})
	if err == nil && afresh {
		err = next.checkWhole()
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
			if next.records[id] == nil {
				touched[id] = true
			}
		}
	}
	if next.read, next.renewed = time.Now(), m.renewed; next.leaseSeq != m.leaseSeq {
		next.renewed = next.read
	}
	*m = next
	return nil
}

// checkWhole notices damage to a server's files, whose entries it skips in silence.
// An entry after the lease, such as an operator's deletion, waives the check.
func (m *mirror) checkWhole() error {
	switch n := len(m.records); {
	case m.leaseSeq == 0 && n > 0:
		return fmt.Errorf("%w: it is damaged: it has %d streams, but the key %q is missing", ErrUnreadable, n, leaseKey)
	case m.leaseSeq == m.seq && n < m.lease.Streams:
		return fmt.Errorf("%w: it is damaged: %d of its %d streams are missing", ErrUnreadable, m.lease.Streams-n, m.lease.Streams)
	}
	return nil
}

func (m *mirror) apply(e entry, seq uint64, touched map[string]bool) (err error) {
	if e.key == leaseKey {
		if m.leaseSeq, m.lease = seq, (lease{}); e.value != nil {
			m.lease, err = decode[lease](e.value)
		}
		return err
	}
	name, ours := strings.CutPrefix(e.key, streamPrefix)
	id, err := base64.RawURLEncoding.DecodeString(name)
	if e.value == nil {
		if m.records[string(id)] != nil {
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
	if m.records[r.ID] = e.value; r.Expected {
		touched[r.ID] = true
	}
	return nil
}
