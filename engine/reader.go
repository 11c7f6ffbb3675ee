package engine

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"

	"github.com/vitals/vitals/engine/internal/ledger"
)

// ReaderConfig says where a [Reader] starts. With the zero value, or a place that the
// ledger does not hold, it starts with a snapshot.
type ReaderConfig struct {
	// Cursor starts after the place that [Reader.Cursor] named.
	Cursor string
	// SinceRev, if there is no Cursor, starts after that revision. Zero is the
	// engine's start.
	SinceRev *uint64
	// OmitStreams leaves the streams out of every snapshot.
	OmitStreams bool
}

// A Reader follows the ledger for something that keeps a copy of the table, such as a
// feed or a store, with no gap and no repeat. Code that acts on changes is better
// served by [Engine.Subscribe]. A Reader needs no closing, cannot slow the engine, and
// is for one goroutine at a time.
type Reader struct {
	engine *Engine
	at     ledger.Place
	behind bool               // what follows at is lost, so a snapshot comes next
	keep   func(*record) bool // picks the streams of a snapshot; nil for none
}

// An Update is a run of events or, for a reader that has fallen behind the ledger, a
// snapshot that replaces all that it knew.
type Update struct {
	Events   []Event
	Snapshot *Snapshot
}

// Rev returns the revision of the latest event.
func (e *Engine) Rev() uint64 { return e.ledger.Head().Rev }

// NewReader returns a reader of the ledger.
func (e *Engine) NewReader(cfg ReaderConfig) *Reader {
	r := &Reader{engine: e}
	if !cfg.OmitStreams {
		r.keep = func(*record) bool { return true }
	}
	digits, _, _ := strings.Cut(cfg.Cursor, "-")
	rev, err := strconv.ParseUint(digits, 16, 64)
	placed := err == nil && cfg.Cursor == r.Cursor(rev)
	if cfg.Cursor == "" && cfg.SinceRev != nil {
		rev, placed = *cfg.SinceRev, true
	}
	if placed {
		r.at, placed = e.ledger.Seek(rev)
	}
	r.behind = !placed
	return r
}

// Cursor names the place after a revision, for a later reader to start at. No other
// engine takes it for one of its own, even if it is damaged.
func (r *Reader) Cursor(rev uint64) string {
	seal := fnv.New64a()
	fmt.Fprint(seal, r.engine.life, rev)
	return fmt.Sprintf("%x-%016x", rev, seal.Sum64())
}

// Behind reports whether the reader is known to need a snapshot.
func (r *Reader) Behind() bool { return r.behind }

// Next returns the next update, of at most 256 events, and waits if there is none yet.
// Only when nothing is ready does it return ctx's error, or [ErrClosed].
func (r *Reader) Next(ctx context.Context) (Update, error) {
	for {
		var u Update
		for len(u.Events) < 256 {
			en := r.step()
			if en == nil {
				break
			}
			u.Events = append(u.Events, r.engine.eventOf(en.Rev, &en.Value))
		}
		switch {
		case u.Events != nil:
			return u, nil
		case r.behind:
			return Update{Snapshot: r.catchUp().snapshot(r.engine)}, nil
		case !r.engine.ledger.Wait(ctx, r.at):
			return u, cmp.Or(ctx.Err(), errEngineClosed)
		}
	}
}

// step returns the next entry, or nil if there is none yet or the reader is behind.
func (r *Reader) step() *ledger.Entry[entry] {
	if r.behind {
		return nil
	}
	en, held := r.engine.ledger.After(r.at)
	if r.behind = !held; en != nil {
		r.at = en.Place
	}
	return en
}

// catchUp copies the table, and moves the reader to the place of that copy.
func (r *Reader) catchUp() tableCopy {
	c := r.engine.copyTable(r.keep)
	r.at, r.behind = c.at, false
	return c
}
