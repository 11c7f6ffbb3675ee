package engine

import (
	"context"
	"errors"
	"fmt"
)

// ErrRevision is a revision that the ledger does not hold.
var ErrRevision = errors.New("revision not in the ledger")

// Life is replaced by [Reader.Cursor].
func (e *Engine) Life() string { return fmt.Sprint(e.life) }

// Snapshot is replaced by [Reader].
func (e *Engine) Snapshot() Snapshot { return *e.NewReader(ReaderConfig{}).catchUp().snapshot(e) }

// Changes is replaced by [Reader].
func (e *Engine) Changes(ctx context.Context, rev uint64) ([]Event, error) {
	r := e.NewReader(ReaderConfig{SinceRev: &rev, OmitStreams: true})
	u, err := r.Next(ctx)
	if u.Snapshot != nil {
		return nil, ErrRevision
	}
	return u.Events, err
}

// ObserveEach is replaced by [Source.Answer].
func (s *Source) ObserveEach(beats []Beat, verdict func(i int, state State, err error)) {
	for i, r := range s.Answer(beats, nil) {
		verdict(i, r.State, r.Err)
	}
}
