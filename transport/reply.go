package transport

import (
	"slices"
	"sync"

	"github.com/vitals/vitals/engine"
)

// A Reply is the monitor's answer to a beat for ID.
type Reply struct {
	ID string
	engine.Reply
}

// Replies keeps the listeners of a [Replier]. It holds nothing for an id that
// nobody listens to. The zero value is ready to use.
type Replies struct {
	mu   sync.Mutex
	byID map[string][]*func(Reply) // each slice is replaced, never modified
}

// Listen has Deliver call f with each reply for id, until stop is called.
func (r *Replies) Listen(id string, f func(Reply)) (stop func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil {
		r.byID = map[string][]*func(Reply){}
	}
	r.byID[id] = append(slices.Clip(r.byID[id]), &f)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.byID[id] = slices.DeleteFunc(slices.Clone(r.byID[id]), func(other *func(Reply)) bool { return other == &f })
		if len(r.byID[id]) == 0 {
			delete(r.byID, id)
		}
	}
}

// Deliver calls those that listen to the reply's id. It may be called within Send.
func (r *Replies) Deliver(reply Reply) {
	r.mu.Lock()
	listeners := r.byID[reply.ID]
	r.mu.Unlock()
	for _, f := range listeners {
		(*f)(reply)
	}
}
