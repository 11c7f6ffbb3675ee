package engine

import (
	"slices"
	"sync"
)

// A registry is a short list of things that come and go. The zero registry is empty.
type registry[T any] struct {
	mu    sync.Mutex
	items []T    // replaced, never modified
	keys  []*int // one for each item, which need not be comparable
}

func (r *registry[T]) add(item T) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := new(int)
	r.items, r.keys = append(slices.Clip(r.items), item), append(r.keys, key)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if i := slices.Index(r.keys, key); i >= 0 {
			r.items, r.keys = slices.Delete(slices.Clone(r.items), i, i+1), slices.Delete(r.keys, i, i+1)
		}
	}
}

func (r *registry[T]) list() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.items
}
