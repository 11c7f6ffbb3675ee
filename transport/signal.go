package transport

import (
	"slices"
	"sync"
)

// A Signal keeps the callbacks of a [Reconnector]. The zero Signal is ready to use.
type Signal struct {
	mu        sync.Mutex
	listeners []*func()
}

// Listen has Fire call f until stop is called.
func (s *Signal) Listen(f func()) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, &f)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.listeners = slices.DeleteFunc(s.listeners, func(l *func()) bool { return l == &f })
	}
}

// Fire calls the listeners in turn. They may call Send, so hold no lock that it needs.
func (s *Signal) Fire() {
	s.mu.Lock()
	listeners := slices.Clone(s.listeners)
	s.mu.Unlock()
	for _, f := range listeners {
		(*f)()
	}
}
