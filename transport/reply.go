package transport

import (
	"slices"
	"sync"

	"github.com/vitals/vitals/engine"
)

// A Reply is the monitor's answer, and names the beat that it answers.
type Reply struct {
	ID               string
	Incarnation, Seq uint64
	engine.Reply
}

// Replies keeps the listeners of a [Replier]. It holds nothing for an id that
// nobody listens to. The zero value is ready to use.
type Replies struct {
	mu   sync.Mutex
	byID map[string][]*listener // each slice is replaced, never modified
}

type listener struct {
	hear func(Reply)
	last engine.Reply // guarded by Replies.mu
}

// Listen has Deliver call f with each reply for id, until stop is called.
func (r *Replies) Listen(id string, f func(Reply)) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil {
		r.byID = map[string][]*listener{}
	}
	l := &listener{hear: f}
	r.byID[id] = append(slices.Clip(r.byID[id]), l)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.byID[id] = slices.DeleteFunc(slices.Clone(r.byID[id]), func(other *listener) bool { return other == l })
		if len(r.byID[id]) == 0 {
			delete(r.byID, id)
		}
	}
}

// Deliver calls those that listen to the reply's id. It may be called within Send.
func (r *Replies) Deliver(reply Reply) {
	r.mu.Lock()
	listeners := r.byID[reply.ID]
	for _, l := range listeners {
		l.last = reply.Reply
	}
	r.mu.Unlock()
	for _, l := range listeners {
		l.hear(reply)
	}
}

// Verdict is [Verdicter.Verdict] for the ids that have a listener.
func (r *Replies) Verdict(id string) (engine.State, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if listeners := r.byID[id]; listeners != nil {
		return listeners[0].last.State, listeners[0].last.Err
	}
	return 0, nil
}
