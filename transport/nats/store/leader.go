package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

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
	lastForget := map[string]int{}
	for i, o := range f.pending {
		if o.Forget {
			forgotten, lastForget[o.ID] = append(forgotten, o.ID), i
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
	for i, o := range f.pending {
		if i >= lastForget[o.ID] && !o.Forget && o.Goodbye == nil { // this engine has heard the goodbye
			s.logRefusal(s.withProgress(o).carryOut(s.eng))
		}
	}
	rev := t.Begin()
	s.readLedger()
	t.Replay(nil, f.takeRecent(rev)) // what has happened meanwhile
	s.follower = follower{}
	s.log.Info("vitals: leading", "name", s.cfg.Name, "streams", streams)
	return t, nil
}

// lead runs a term, and meanwhile serves the followers.
func (s *Store) lead(open context.Context, t *storecore.Term) error {
	var serving sync.RWMutex
	requests, _ := s.nc.Subscribe(s.cfg.subject(), func(msg *nats.Msg) { // both calls fail only on a closed connection
		if msg.Reply != "" && serving.TryRLock() {
			go func() {
				defer serving.RUnlock()
				s.serve(t, msg)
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
	s.tellFollowers()
	return nil
}

// tellFollowers has them read the bucket now. A client that has had a write acknowledged
// may send its next to any of them.
func (s *Store) tellFollowers() {
	_ = s.nc.Publish(s.cfg.subject(), nil) // they read it soon in any case
}

// serve carries out a follower's request, and answers once that is stored. Without an
// answer the follower asks again, here or of the next leader.
func (s *Store) serve(t *storecore.Term, msg *nats.Msg) {
	req, err := storecore.Decode[request](msg.Data)
	if err != nil || req.Version != storecore.Version {
		s.logRefusal(errors.Join(errors.New("it is from another release"), err))
		return
	}
	ans := answer{Version: storecore.Version, Refused: map[string]string{}}
	ids, deadline := make([]string, len(req.Orders)), time.Now().Add(min(s.cfg.period(), time.Second))
	for i, o := range req.Orders {
		ids[i] = o.ID
		if o.Goodbye != nil && s.awaitGoodbye(o, deadline) {
			continue
		}
		if err := o.carryOut(s.eng); errors.Is(err, engine.ErrClosed) {
			return
		} else if err != nil {
			s.logRefusal(err)
			ans.Refused[o.ID] = err.Error()
		}
	}
	if err := t.Sync(context.Background(), ids...); errors.Is(err, storecore.ErrNotLeading) {
		return
	} else if unfit, ok := errors.AsType[storecore.UnfitError](err); ok {
		ans.Refused[unfit.ID] = err.Error()
	} else if err != nil {
		ans.Error = fmt.Sprintf("%.256s", err)
	}
	_ = msg.Respond(storecore.Encode(ans))
	s.tellFollowers()
}

// awaitGoodbye reports whether this replica hears by itself, before the deadline, the
// goodbye that a follower has heard. It should, and a failure must not count twice.
func (s *Store) awaitGoodbye(o order, deadline time.Time) bool {
	for ev := o.Goodbye.event(o.ID); ; time.Sleep(2 * time.Millisecond) {
		st, _ := s.eng.Stream(o.ID)
		if ev.Cause == engine.CauseGoodbye && st.State == engine.Left || s.core.Has(ev) {
			return true
		}
		if time.Now().After(deadline) {
			return false
		}
	}
}

func (s *Store) logRefusal(err error) {
	if err != nil {
		s.log.Warn("vitals: refused a follower's request", "error", err)
	}
}
