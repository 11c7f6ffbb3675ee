package transport

import (
	"slices"
	"time"

	"github.com/vitals/vitals/engine"
)

// A Task is one piece of work. Each is watched by itself, so one that hangs is
// seen however busy the others are. Its methods are safe for concurrent use, do no
// I/O, and do nothing once it is done.
type Task struct {
	emitter *Emitter
	parent  *Task

	// The rest is guarded by emitter.mu.
	slot      int // its place in emitter.tasks, or -1 once done
	children  int // open ones
	activity  string
	moved     time.Duration // its last progress
	allowedAt time.Duration // when its present allowance began
	allowance time.Duration
}

// Begin starts a task. A worker with no open task is idle, and never stuck.
func (em *Emitter) Begin(activity string) *Task { return em.begin(nil, activity) }

// Begin starts a part of t. While a part is open t is not expected to progress,
// and a part's end is t's progress.
func (t *Task) Begin(activity string) *Task { return t.emitter.begin(t, activity) }

func (em *Emitter) begin(parent *Task, activity string) *Task {
	em.mu.Lock()
	defer em.mu.Unlock()
	t := &Task{emitter: em, parent: parent, slot: len(em.tasks)}
	em.tasks = append(em.tasks, t)
	if parent != nil {
		parent.children++
	}
	t.advance(activity)
	return t
}

// Progress says that the task has moved on to a new step, which activity
// describes. An empty activity keeps the last. It is cheap enough for an inner loop.
func (t *Task) Progress(activity string) {
	t.emitter.mu.Lock()
	defer t.emitter.mu.Unlock()
	if t.slot >= 0 {
		t.advance(activity)
	}
}

func (t *Task) advance(activity string) {
	em := t.emitter
	em.beat.Progress++
	t.moved = em.now()
	t.allowedAt, t.allowance = t.moved, em.allowance
	if activity != "" {
		t.activity = activity
	}
}

// Allow says that the present step may take d from now without being stuck. The
// allowance lasts until the task's next Progress.
func (t *Task) Allow(d time.Duration) {
	t.emitter.mu.Lock()
	defer t.emitter.mu.Unlock()
	t.allowedAt, t.allowance = t.emitter.now(), d
}

// Done ends the task.
func (t *Task) Done() {
	em := t.emitter
	em.mu.Lock()
	defer em.mu.Unlock()
	if t.slot < 0 {
		return
	}
	last := len(em.tasks) - 1
	em.tasks[t.slot], em.tasks[last].slot = em.tasks[last], t.slot
	em.tasks = slices.Delete(em.tasks, last, last+1)
	t.slot = -1

	if t.parent == nil {
		em.beat.Progress++
		return
	}
	t.parent.children--
	t.parent.advance("")
}

// describe fills in what a beat says of the open tasks. It speaks of the one most
// likely to be in trouble: the longest still of those outside their allowance, or
// failing that, of all.
func describe(b *engine.Beat, tasks []*Task, now time.Duration) {
	var worst *Task
	for _, t := range tasks {
		if t.children > 0 {
			continue
		}
		allowed := now-t.allowedAt < t.allowance
		if worst == nil || b.Waiting && !allowed || b.Waiting == allowed && t.moved < worst.moved {
			worst, b.Waiting = t, allowed
		}
	}
	if b.Idle = worst == nil; b.Idle {
		return
	}
	b.Activity = worst.activity
	if !b.Waiting {
		b.Stalled = max(0, now-worst.moved)
	}
}
