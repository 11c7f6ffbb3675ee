package store

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
)

// takeOver claims the lease, and gives the term what this replica knew as a follower.
func (s *Store) takeOver() (*storecore.Term, error) {
	t, err := s.core.NewTerm(s.backend.Head())
	if err != nil {
		return nil, err
	}
	if err := s.backend.claim(t.Head()); err != nil {
		s.backend.stale = s.backend.stale || errors.Is(err, storecore.ErrDeposed)
		return nil, err
	}
	t.Start()

	// The store's orders come first, and this replica's own are carried out over them.
	f := &s.follower
	s.readLedger()
	var forgotten []string
	early := len(f.pending)
	for _, o := range f.pending {
		if o.Forget {
			forgotten = append(forgotten, o.ID)
			delete(f.changed, o.ID)
		}
	}
	s.adopt(func(string) bool { return true })
	t.Replay(forgotten, f.takeRecent(math.MaxUint64))
	streams, err := s.core.Restore(context.Background())
	if errors.Is(err, engine.ErrClosed) {
		_ = errors.Join(t.Abandon(), s.backend.release()) // at worst the lease runs out
		return nil, err
	} else if err != nil {
		s.log.Error("vitals: some stored streams cannot be watched", "error", err)
	}
	s.readLedger()
	lastForget := map[string]int{}
	for i, o := range f.pending {
		if o.Forget {
			lastForget[o.ID] = i
		}
	}
	for i, o := range f.pending {
		// This engine has heard each goodbye. Restore has skipped the streams that were
		// forgotten early, but may have brought back one that was forgotten meanwhile.
		if i >= lastForget[o.ID] && o.Goodbye == nil && (!o.Forget || i >= early) {
			s.logRefusal(s.withProgress(o).carryOut(s.eng))
		}
	}
	s.inherited = slices.Clone(f.pending)
	rev := t.Begin()
	s.readLedger()
	t.Replay(nil, f.takeRecent(rev)) // what has happened meanwhile
	s.follower, s.began = follower{}, rev
	s.log.Info("vitals: leading", "name", s.cfg.Name, "streams", streams)
	return t, nil
}

// lead runs a term, and meanwhile serves the followers.
func (s *Store) lead(open context.Context, t *storecore.Term) error {
	var serving sync.RWMutex
	desk := &desk{Store: s, term: t, followers: map[string]*progress{}}
	requests, _ := s.nc.Subscribe(s.cfg.subject(), func(msg *nats.Msg) { // both calls fail only on a closed connection
		if msg.Reply != "" && serving.TryRLock() {
			go func() {
				defer serving.RUnlock()
				desk.serve(msg)
			}()
		}
	})
	err := t.Run(open)
	_ = requests.Unsubscribe()
	serving.Lock() // waits for the requests that have begun, and lets no other begin
	if err != nil {
		return err
	}
	if err := s.backend.release(); err != nil && !errors.Is(err, storecore.ErrDeposed) {
		s.log.Warn("vitals: cannot give up the lease, so it is left to run out", "error", err)
	}
	s.backend.tellFollowers()
	return nil
}
