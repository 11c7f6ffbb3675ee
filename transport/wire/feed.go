package wire

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"strings"

	"github.com/vitals/vitals/engine"
)

// A WatchRequest says where a ledger feed starts and what it carries. The zero
// value asks for a snapshot and every change after it.
type WatchRequest struct {
	// Cursor resumes after the frame that carried it.
	Cursor string
	// SinceRev, if there is no Cursor, starts after that revision.
	SinceRev *uint64
	// Owner keeps only the streams whose label "owner" has this value. News of
	// sources is kept, because it concerns every owner.
	Owner string
}

// A Frame is one message of a ledger feed. One of Snapshot and Event is set.
type Frame struct {
	Snapshot *Snapshot
	Event    *engine.Event
	// Cursor is opaque. Every frame has one but those of a snapshot before its last.
	Cursor string
}

// A Snapshot is part of the table as of one revision. The parts from First to
// Last replace all that the reader knew. In JSON each is under 64 KiB.
type Snapshot struct {
	Rev     uint64          `json:"rev"`
	First   bool            `json:"first"`
	Last    bool            `json:"last"`
	Sources []engine.Sight  `json:"sources,omitempty"`
	Streams []engine.Stream `json:"streams"`
}

// Feed yields eng's ledger until ctx ends or eng is closed, in runs of frames that
// are ready together. It starts with a snapshot unless req names a place that the
// ledger holds, and sends another whenever its reader has fallen behind the ledger.
func Feed(ctx context.Context, eng *engine.Engine, req WatchRequest) iter.Seq[[]Frame] {
	return func(yield func([]Frame) bool) {
		rev, placed := req.start(eng)
		for ctx.Err() == nil {
			if !placed {
				snap := eng.Snapshot()
				if !req.sendSnapshot(eng, snap, yield) {
					return
				}
				rev = snap.Rev
			}
			events, err := eng.Changes(ctx, rev)
			if placed = !errors.Is(err, engine.ErrRevision); placed && err != nil {
				return
			}
			var frames []Frame
			for i := range events {
				ev := &events[i]
				if rev = ev.Rev; ev.Stream.ID == "" || req.wants(&ev.Stream) {
					frames = append(frames, Frame{Event: ev, Cursor: cursor(eng, rev)})
				}
			}
			if frames != nil && !yield(frames) {
				return
			}
		}
	}
}

func cursor(eng *engine.Engine, rev uint64) string {
	return eng.Life() + "-" + strconv.FormatUint(rev, 36)
}

// start returns the revision that req names, if it names one of this life of eng.
func (req WatchRequest) start(eng *engine.Engine) (rev uint64, ok bool) {
	if req.Cursor == "" && req.SinceRev != nil {
		return *req.SinceRev, true
	}
	digits, ours := strings.CutPrefix(req.Cursor, eng.Life()+"-")
	rev, err := strconv.ParseUint(digits, 36, 64)
	return rev, ours && err == nil
}

func (req WatchRequest) wants(s *engine.Stream) bool {
	return req.Owner == "" || s.Labels["owner"] == req.Owner
}

func (req WatchRequest) sendSnapshot(eng *engine.Engine, snap engine.Snapshot, yield func([]Frame) bool) bool {
	const limit = 63 << 10
	part, size := &Snapshot{Rev: snap.Rev, First: true, Sources: snap.Sight, Streams: []engine.Stream{}}, 0
	for _, s := range snap.Sight {
		size += 50 + textBound(s.Source, s.Reason)
	}
	for s := range snap.Streams {
		if !req.wants(&s) {
			continue
		}
		n := streamBound(&s)
		if size += n; size > limit {
			if !yield([]Frame{{Snapshot: part}}) {
				return false
			}
			part, size = &Snapshot{Rev: snap.Rev}, n
		}
		part.Streams = append(part.Streams, s)
	}
	part.Last = true
	return yield([]Frame{{Snapshot: part, Cursor: cursor(eng, snap.Rev)}})
}

// streamBound returns a size that the JSON of s cannot exceed.
func streamBound(s *engine.Stream) int {
	const fixed, perEntry = 700, 32 // field names, numbers and punctuation
	n := fixed + textBound(s.ID, s.Source, s.Activity, s.Error)
	for name, value := range s.Labels {
		n += perEntry + textBound(name, value)
	}
	for name := range s.Gauges {
		n += perEntry + textBound(name)
	}
	return n
}

func textBound(texts ...string) (n int) {
	for _, text := range texts {
		n += len(`\u0000`) * len(text)
	}
	return n
}
