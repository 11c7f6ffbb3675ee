package store

import (
	"sync/atomic"
	"time"
)

// minBatch is the least to which slowness shrinks a batch. Below it the round trip costs
// more than the entries.
const minBatch = 64

// A pace sizes batches so that each takes about one period at most. A batch renews the
// lease only as it ends, so on a slow server a full one would let the lease run out, or
// time out and be sent again for ever.
type pace struct {
	period time.Duration
	size   atomic.Int64
}

func newPace(period time.Duration) *pace {
	p := &pace{period: period}
	p.size.Store(2 * minBatch)
	return p
}

// entries returns the most that the next batch should hold.
func (p *pace) entries() int { return int(p.size.Load()) }

// record takes how long a batch took, whatever its outcome.
func (p *pace) record(entries int, took time.Duration) {
	switch {
	case took > p.period && entries > minBatch:
		p.size.Store(int64(max(entries/2, minBatch)))
	case took < p.period/2 && 2*entries > p.entries():
		p.size.Store(int64(min(2*entries, maxBatch)))
	}
}
