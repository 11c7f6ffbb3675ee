package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
)

// A desk serves the followers during one term.
type desk struct {
	*Store
	term *storecore.Term

	mu        sync.Mutex
	followers map[string]*progress
}

// progress is how far a follower's orders have been carried out.
type progress struct {
	sync.Mutex
	done    uint64
	refused map[uint64]string // of those that it may send again
}

// serve carries out a follower's request, and answers once that is stored. Without an
// answer the follower asks again, here or of the next leader.
func (d *desk) serve(msg *nats.Msg) {
	req, err := storecore.Decode[request](msg.Data)
	if err != nil || req.Version != storecore.Version {
		d.logRefusal(errors.Join(errors.New("it is from another release"), err))
		return
	}
	ans := answer{Version: storecore.Version}
	if ans.Refused, err = d.carryOut(req); err != nil {
		return
	}
	ids := make([]string, len(req.Orders))
	for i, o := range req.Orders {
		ids[i] = o.ID
	}
	if err := d.term.Sync(context.Background(), ids...); errors.Is(err, storecore.ErrNotLeading) {
		return
	} else if unfit, ok := errors.AsType[storecore.UnfitError](err); ok {
		ans.Refused[unfit.ID] = err.Error()
	} else if err != nil {
		ans.Error = fmt.Sprintf("%.256s", err)
	}
	_ = msg.Respond(storecore.Encode(ans))
	d.backend.tellFollowers() // the client may send its next write to any of them
}

// carryOut carries out the orders that are new, and returns why any of them was refused,
// by its stream. It fails only if the engine is closed.
func (d *desk) carryOut(req request) (map[string]string, error) {
	d.mu.Lock()
	p := d.followers[req.From]
	if p == nil {
		p = &progress{}
		d.followers[req.From] = p
	}
	d.mu.Unlock()

	p.Lock()
	defer p.Unlock()
	byID, byNumber := map[string]string{}, map[uint64]string{}
	deadline := time.Now().Add(min(d.cfg.period(), time.Second))
	for _, o := range req.Orders {
		why := p.refused[o.N]
		if o.N > p.done && (o.Goodbye == nil || !d.awaitGoodbye(o, deadline)) {
			if err := o.carryOut(d.eng); errors.Is(err, engine.ErrClosed) {
				return nil, err
			} else if d.logRefusal(err); err != nil {
				why = err.Error()
			}
		}
		if p.done = max(p.done, o.N); why != "" {
			byID[o.ID], byNumber[o.N] = why, why
		}
	}
	p.refused = byNumber
	return byID, nil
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
