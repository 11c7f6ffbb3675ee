package engine

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// A Snapshot is the table as of one revision. With [Engine.Changes] it lets a
// remote reader mirror the engine with no gap and no repeat. Code in the same
// process is better served by [Engine.Subscribe].
type Snapshot struct {
	// Rev is the revision of the last event that the snapshot reflects.
	Rev uint64
	// Sight is as [Engine.Sight] gave it at Rev.
	Sight []Sight
	// Streams yields the streams, in order of id if there are at most 10,000.
	// Use it from one goroutine at a time.
	Streams iter.Seq[Stream]
}

// Life returns a random name for this engine, so that a reader can tell its
// revisions from another engine's.
func (e *Engine) Life() string { return e.ledger.life }

// Snapshot copies the table while beats go on.
func (e *Engine) Snapshot() Snapshot {
	// The shards are copied one by one, so the events that happen meanwhile are
	// laid over the copy to bring all of it to one revision.
	var (
		parts  [][]record
		latest = map[string]*entry{}
		end    cursor
		sight  []Sight
	)
	read := e.reader()
	at, _ := e.ledger.end()
	for len(parts) < numShards {
		e.table.shards[len(parts)].locked(func(s *shard) { parts = append(parts, slices.Clone(s.records)) })
		sight = e.sight.report(func() { end, _ = e.ledger.end() })
		for ; at.pos < end.pos; at.pos++ {
			en, ok := e.ledger.read(at.pos)
			if !ok { // a whole ledger of events during one shard: start again
				parts, at = nil, end
				clear(latest)
				break
			}
			if !en.isNotice() {
				latest[en.record.id] = en
			}
		}
	}

	var changed []record
	for _, en := range latest {
		if en.cause != CauseForgotten {
			changed = append(changed, en.record)
		}
	}
	size := len(changed)
	for i := range parts {
		if len(latest) > 0 {
			parts[i] = slices.DeleteFunc(parts[i], func(r record) bool { return latest[r.id] != nil })
		}
		size += len(parts[i])
	}
	parts = append(parts, changed)
	if size <= maxSorted {
		parts = [][]record{slices.Concat(parts...)}
		slices.SortFunc(parts[0], func(a, b record) int { return strings.Compare(a.id, b.id) })
	}

	return Snapshot{Rev: end.rev, Sight: sight, Streams: func(yield func(Stream) bool) {
		for _, part := range parts {
			for i := range part {
				if !yield(read(&part[i])) {
					return
				}
			}
		}
	}}
}

// Changes returns the next events after revision rev, at most 256, and waits if
// there are none yet. Revision zero is the engine's start.
//
// It returns [ErrRevision] at once if rev is not this engine's or the events after
// it have left the ledger; take a Snapshot then. With nothing more to give it
// returns ctx's error or [ErrClosed].
func (e *Engine) Changes(ctx context.Context, rev uint64) ([]Event, error) {
	const most = 256
	var events []Event
	if pos, ok := e.ledger.seek(rev); ok {
		if err := e.ledger.wait(ctx, pos); err != nil {
			return nil, err
		}
		for ; len(events) < most; pos++ {
			en, ok := e.ledger.read(pos)
			if en == nil || !ok {
				break
			}
			events = append(events, e.eventOf(en))
		}
	}
	if events == nil {
		return nil, fmt.Errorf("%w: %d", ErrRevision, rev)
	}
	return events, nil
}
