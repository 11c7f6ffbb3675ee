package transport

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/internal/stacks"
)

// maxStalls bounds the stalls of ended tasks that wait for a link.
const maxStalls = 64

// A stall is one time that a task has stood still for too long.
type stall struct {
	engine.Stall
	since    time.Duration // when the task last moved
	ended    bool
	listed   uint64 // the Seq of the first beat that listed it
	reported bool   // such a beat has been sent
}

func (em *Emitter) overdue(p pulse, now time.Duration) bool {
	return p.waitsFor == 0 && now >= p.allowedUntil && now-p.moved >= em.stuckAfter
}

// Check returns an error that wraps [ErrStuck] and names the task that has been
// stalled the longest, or nil if none is. It asks no monitor, so it suits a
// liveness probe.
func (em *Emitter) Check() error {
	em.mu.Lock()
	defer em.mu.Unlock()
	now := em.now()
	worst := pulse{moved: now}
	for _, t := range em.tasks {
		if p := t.look(); em.overdue(p, now) && p.moved < worst.moved {
			worst = p
		}
	}
	if worst.moved == now {
		return nil
	}
	return fmt.Errorf("%w: %.256q has not moved for %v", ErrStuck, worst.activity, (now - worst.moved).Round(time.Millisecond))
}

// review brings the stalls up to date, and returns the overdue tasks of calls, whose
// stalls begin only when their stacks are at hand. The caller holds em.mu.
func (em *Emitter) review(now time.Duration) (needStacks []*Task) {
	for _, t := range em.tasks {
		p := t.look()
		overdue := em.overdue(p, now)
		if t.stall != nil && (!overdue || t.stall.since != p.moved) {
			em.endStall(t)
		}
		switch {
		case !overdue || t.stall != nil:
		case t.call != nil:
			needStacks = append(needStacks, t)
		default:
			em.beginStall(t)
		}
	}
	return needStacks
}

// inspect reviews the tasks, and reports whether a hung call waits for its stacks. No task
// can be overdue before calmUntil, not even one that begins after now, which is when the
// group's look began.
func (em *Emitter) inspect(now time.Duration) (needsStacks bool, calmUntil time.Duration) {
	em.mu.Lock()
	defer em.mu.Unlock()
	oldest := now
	for _, t := range em.tasks {
		oldest = min(oldest, t.look().moved)
	}
	return len(em.review(em.now())) > 0, after(max(oldest, 0), em.stuckAfter) // a mock clock can be set back
}

// giveUp begins the stalls that were waiting for a profile, and returns the calls
// that are to be cancelled.
func (em *Emitter) giveUp(profile stacks.Profile) (hung []*call) {
	em.mu.Lock()
	defer em.mu.Unlock()
	for _, t := range em.review(em.now()) {
		em.beginStall(t)
		t.stall.GivenUp, t.stall.Stack = true, profile.Of(t.call.task.id)
		hung = append(hung, t.call)
	}
	return hung
}

func (em *Emitter) beginStall(t *Task) {
	p := t.look()
	t.stall = &stall{Stall: engine.Stall{Task: t.id, Activity: p.activity}, since: p.moved}
	em.stalls = append(em.stalls, t.stall)
	t.countHung(1)
}

// endStall forgets t's stall, unless it led to a cancellation that the monitor has
// yet to hear of: a cancelled task often ends before the next beat is made.
func (em *Emitter) endStall(t *Task) {
	s := t.stall
	if s == nil {
		return
	}
	t.stall, s.ended, s.For = nil, true, em.now()-s.since
	t.countHung(-1)
	if !s.GivenUp || s.reported || len(em.stalls) > maxStalls {
		em.stalls = slices.DeleteFunc(em.stalls, func(other *stall) bool { return other == s })
	}
}

func (t *Task) countHung(n int32) {
	for ; t != nil; t = t.parent {
		t.hung.Add(n)
	}
}

// listStalls puts the oldest stalls in b.
func (em *Emitter) listStalls(b *engine.Beat, now time.Duration) {
	for _, s := range em.stalls[:min(len(em.stalls), engine.MaxStalls)] {
		if !s.ended {
			s.For = now - s.since
		}
		if s.GivenUp && !s.reported { // this is the news, though the task may have ended
			b.Activity, b.Busy, b.Waiting = s.Activity, true, false
		}
		s.listed = cmp.Or(s.listed, b.Seq)
		b.Stalls = append(b.Stalls, s.Stall)
	}
}

// stallsSent notes that the beat seq has gone out. It drops the stalls that have been
// reported and are over, and then as many more as stand in the way of newer ones.
// Those never return to the list, since the monitor would take them for new.
func (em *Emitter) stallsSent(seq uint64) {
	em.stalls = slices.DeleteFunc(em.stalls, func(s *stall) bool {
		s.reported = s.reported || s.listed != 0 && s.listed <= seq
		return s.reported && s.ended
	})
	excess := len(em.stalls) - engine.MaxStalls
	em.stalls = slices.DeleteFunc(em.stalls, func(s *stall) bool {
		excess--
		return s.reported && excess >= 0
	})
}
