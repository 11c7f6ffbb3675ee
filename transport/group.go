package transport

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/tick"
)

// goodbyeTimeout bounds how long an unreachable monitor can delay a Close.
const goodbyeTimeout = 2 * time.Second

// GroupConfig configures a [Group]. The zero value works.
type GroupConfig struct {
	// Interval is the time between beats. Zero means 5 s.
	Interval time.Duration
	// Clock is the group's source of time. Nil means the real clock.
	Clock clock.Clock
}

// A Group lets many emitters in one process share a timer and a message.
type Group struct {
	sender   Sender
	clock    clock.Clock
	interval time.Duration

	ctx       context.Context // ends at Close, and with it any Send
	cancel    context.CancelFunc
	stopTimer func()
	unlisten  func()
	closing   sync.Once
	closed    chan struct{} // closed when Close has done all that it will

	mu      sync.Mutex // taken before an emitter's
	members []*Emitter
	joiners []*Emitter // members whose first beat is due
	allDue  bool
	sending bool // a goroutine is in flush
	flusher sync.WaitGroup
	leavers sync.WaitGroup // members whose own goodbyes are on their way
}

// NewGroup returns an empty group that beats through s.
func NewGroup(s Sender, cfg GroupConfig) (*Group, error) {
	if s == nil {
		return nil, fmt.Errorf("%w: the Sender is nil", engine.ErrConfig)
	}
	interval := cmp.Or(cfg.Interval, engine.DefaultInterval)
	if interval < time.Millisecond || interval > engine.MaxInterval {
		return nil, fmt.Errorf("%w: Interval %v must be between 1ms and 32 days", engine.ErrConfig, interval)
	}
	g := &Group{sender: s, clock: tick.OrReal(cfg.Clock), interval: interval, unlisten: func() {}, closed: make(chan struct{})}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.stopTimer = tick.Every(g.clock, interval, g.beatAll)
	if r, ok := s.(Reconnector); ok {
		g.unlisten = r.OnReconnect(g.beatAll)
	}
	return g, nil
}

// NewEmitter adds an emitter, which beats at once and then with the group. The
// Interval and Clock of cfg must be unset or the group's.
func (g *Group) NewEmitter(cfg EmitterConfig) (*Emitter, error) {
	if cmp.Or(cfg.Interval, g.interval) != g.interval || cfg.Clock != nil && cfg.Clock != g.clock {
		return nil, fmt.Errorf("%w: emitter %.64q has its own Interval or Clock; set them on its group", engine.ErrConfig, cfg.ID)
	}
	em, err := newEmitter(g, cfg)
	if err != nil {
		return nil, err
	}
	g.mu.Lock()
	if g.ctx.Err() != nil {
		g.mu.Unlock()
		em.stopListening()
		return nil, fmt.Errorf("group: %w", engine.ErrClosed)
	}
	em.slot = len(g.members)
	g.members, g.joiners = append(g.members, em), append(g.joiners, em)
	g.mu.Unlock()
	g.wake()
	return em, nil
}

func (g *Group) beatAll() {
	g.mu.Lock()
	g.allDue = true
	g.mu.Unlock()
	g.wake()
}

// wake sees to it that what is due gets sent. Being due is only a mark: beats are
// made as they go out, so a slow link gets fewer beats and never old ones.
func (g *Group) wake() {
	g.mu.Lock()
	if g.sending || g.ctx.Err() != nil {
		g.mu.Unlock()
		return
	}
	g.sending = true
	g.flusher.Add(1)
	g.mu.Unlock()

	if tick.Fake(g.clock) {
		g.flush()
	} else {
		go g.flush()
	}
}

func (g *Group) flush() {
	defer g.flusher.Done()
	for emitters := g.takeDue(); len(emitters) > 0; emitters = g.takeDue() {
		beats := make([]engine.Beat, 0, len(emitters))
		emitters = slices.DeleteFunc(emitters, func(em *Emitter) bool {
			b, ok := em.next(false, "")
			if ok {
				beats = append(beats, b)
			}
			return !ok
		})
		// With under a second, a handshake on a slow link might never get to finish.
		_ = g.send(g.ctx, min(max(g.interval, time.Second), time.Minute), emitters, beats) // shown by Status
	}
}

// takeDue returns the emitters that are due. If there are none, flush must end.
func (g *Group) takeDue() []*Emitter {
	g.mu.Lock()
	defer g.mu.Unlock()
	due := g.joiners
	if g.allDue {
		due = slices.Clone(g.members)
	}
	if g.ctx.Err() != nil {
		due = nil
	}
	g.joiners, g.allDue, g.sending = nil, false, len(due) > 0
	return due
}

// send sends one beat of each emitter. Its limit is in real time, as the link is.
func (g *Group) send(ctx context.Context, limit time.Duration, emitters []*Emitter, beats []engine.Beat) error {
	if len(beats) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := g.sender.Send(ctx, beats)
	var refused Refusals
	failure := refused.take(err)
	if !slices.ContainsFunc(beats, func(b engine.Beat) bool { return refused[b.ID] != nil }) {
		failure = err // a wrapping Sender may have changed the ids
	}
	for i, em := range emitters {
		em.sent(beats[i].Seq, cmp.Or(refused[beats[i].ID], failure))
	}
	return err
}

// sayGoodbye sends the last beat of each of emitters that has not yet ended. A
// beat still on its way has a lower Seq, so it cannot undo the goodbye.
func (g *Group) sayGoodbye(emitters []*Emitter, failure string) error {
	var leaving []*Emitter
	var beats []engine.Beat
	add := func(em *Emitter, goodbye bool, failure string) {
		if b, ok := em.next(goodbye, failure); ok {
			leaving, beats = append(leaving, em), append(beats, b)
		}
	}
	for _, em := range emitters {
		defer em.stopListening()
		if !em.reached.Load() { // package farewell says why
			add(em, false, "")
		}
		add(em, true, failure)
	}
	return g.send(context.Background(), goodbyeTimeout, leaving, beats)
}

// leave ends one member.
func (g *Group) leave(em *Emitter, failure string) error {
	g.mu.Lock()
	if g.ctx.Err() != nil { // the group's Close speaks for it
		g.mu.Unlock()
		<-g.closed
		return nil
	}
	g.leavers.Add(1)
	if last := len(g.members) - 1; em.slot <= last && g.members[em.slot] == em {
		g.members[em.slot], g.members[last].slot = g.members[last], em.slot
		g.members = slices.Delete(g.members, last, last+1)
	}
	g.mu.Unlock()
	return g.briefly(func() error {
		defer g.leavers.Done()
		return g.sayGoodbye([]*Emitter{em}, failure)
	})
}

// Close closes every emitter in the group, with one message, as [Emitter.Close]
// does, and waits for the goodbyes of those already closing. It leaves the Sender open.
func (g *Group) Close() error { return g.close(panicking()) }

func (g *Group) close(failure string) (err error) {
	g.closing.Do(func() {
		defer close(g.closed)
		g.mu.Lock()
		g.cancel()
		members := g.members
		g.members, g.joiners = nil, nil
		g.mu.Unlock()

		err = g.briefly(func() error {
			defer g.leavers.Wait()
			g.stopTimer()
			g.unlisten()
			g.flusher.Wait()
			return g.sayGoodbye(members, failure)
		})
	})
	return err
}

// briefly waits for f only a little longer than a goodbye may take. A NATS client
// ignores its context while it dials; f then ends in the background.
func (g *Group) briefly(f func() error) error {
	if tick.Fake(g.clock) {
		return f()
	}
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-time.After(goodbyeTimeout + goodbyeTimeout/8):
		return fmt.Errorf("saying goodbye: %w", context.DeadlineExceeded)
	}
}
