package engine

import (
	"bytes"
	"iter"
	"slices"

	"github.com/vitals/vitals/engine/internal/ledger"
)

// A Snapshot is the table as of one revision.
type Snapshot struct {
	// Rev is the revision of the last event that the snapshot reflects.
	Rev uint64
	// Sight is as [Engine.Sight] gave it at Rev.
	Sight []Sight
	// Missed is for a reader that fell behind. It has each stream's latest failure,
	// miss, error or crash loop that the reader skipped and the state does not show.
	Missed []Event
	// Streams yields the streams, in order of id if there are at most 10,000, or if
	// [ReaderConfig.Sorted] is set.
	Streams iter.Seq[Stream]
}

// Snapshot copies the table while beats go on.
func (e *Engine) Snapshot() *Snapshot { return e.NewReader(ReaderConfig{}).catchUp().snapshot(e) }

// A tableCopy is records as of one place in the ledger.
type tableCopy struct {
	at     ledger.Place
	sight  []Sight
	parts  [][]record
	missed []Event
	sorted bool // its streams are to be given in order
}

// copyTable copies the records that keep picks, while beats go on. The shards are
// copied one by one, so the events that happen meanwhile are laid over the copy to
// bring all of it to one revision.
func (e *Engine) copyTable(keep func(*record) bool) (c tableCopy) {
	latest := map[string]*entry{}
	for at := e.ledger.Head(); len(c.parts) < numShards; {
		c.parts = append(c.parts, e.table.shards[len(c.parts)].pick(keep))
		c.sight = e.sightThen(func() { c.at = e.ledger.Head() })
		for at != c.at {
			en, held := e.ledger.After(at)
			if !held { // a whole ledger of events came during one shard: start again
				c.parts, at = nil, c.at
				clear(latest)
			} else if at = en.Place; en.Value.about == nil {
				latest[en.Value.record.id()] = &en.Value
			}
		}
	}

	var changed []record
	for _, en := range latest {
		if en.cause != CauseForgotten && keep != nil && keep(&en.record) {
			changed = append(changed, en.record)
		}
	}
	size := len(changed)
	for i := range c.parts {
		if len(latest) > 0 {
			c.parts[i] = slices.DeleteFunc(c.parts[i], func(r record) bool { return latest[string(r.body.id())] != nil })
		}
		size += len(c.parts[i])
	}
	if c.parts = append(c.parts, changed); size <= maxSorted {
		c.parts = [][]record{slices.Concat(c.parts...)}
		slices.SortFunc(c.parts[0], byID)
	}
	return c
}

// missedNews returns r's bad news, if that came after rev and is not the event that gave
// r its state.
func (r *record) missedNews(rev uint64) *badNews {
	if news := r.details().badNews; news != nil && news.rev > rev && news.rev != r.rev {
		return news
	}
	return nil
}

// findMissed lists the bad news in c that came after rev.
func (c *tableCopy) findMissed(e *Engine, rev uint64) {
	for _, part := range c.parts {
		for i := range part {
			if news := part[i].missedNews(rev); news != nil {
				c.missed = append(c.missed, e.eventOf(c.at.Rev, &entry{at: news.at, change: news.change, record: part[i]}))
			}
		}
	}
}

func (c tableCopy) snapshot(e *Engine) *Snapshot {
	m := e.moment()
	return &Snapshot{Rev: c.at.Rev, Sight: c.sight, Missed: c.missed, Streams: func(yield func(Stream) bool) {
		records := c.records
		if c.sorted {
			records = c.recordsInOrder
		}
		for r := range records {
			if !yield(r.exportAt(m)) {
				return
			}
		}
	}}
}

func (c tableCopy) records(yield func(*record) bool) {
	for _, part := range c.parts {
		for i := range part {
			if !yield(&part[i]) {
				return
			}
		}
	}
}

func (c tableCopy) recordsInOrder(yield func(*record) bool) {
	type named struct {
		id     []byte // kept here, so that a comparison need not visit the record
		record *record
	}
	var list []named
	for r := range c.records {
		list = append(list, named{r.body.id(), r})
	}
	slices.SortFunc(list, func(a, b named) int { return bytes.Compare(a.id, b.id) })
	for _, n := range list {
		if !yield(n.record) {
			return
		}
	}
}
