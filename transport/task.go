package transport

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vitals/vitals/engine"
)

// forever is the end of an allowance that has no limit.
const forever = time.Duration(math.MaxInt64)

// taskIDs numbers the tasks of all emitters, which share one goroutine profile.
var taskIDs atomic.Uint64

// A Task is one piece of work. Each is watched by itself, so one that hangs is
// seen however busy the others are. Its methods are safe for concurrent use, do no
// I/O, and do nothing once it is done.
type Task struct {
	emitter *Emitter
	id      uint64
	parent  *Task // the task that waits for it, if any
	call    *call // the Do that it is, or is a part of, if any

	hung     atomic.Int32 // stalled tasks among itself and those that it waits for
	renewing atomic.Bool  // its OnAlive function is running

	// These are guarded by emitter.mu.
	slot    int    // its place in emitter.tasks, or -1 when it is not open
	stall   *stall // nil unless it is stalled
	onAlive func()

	// Progress takes only this lock, so that tasks do not slow each other down.
	// It is taken after an emitter's, and never with another task's.
	mu sync.Mutex
	pulse
}

// A pulse is how a task is moving. Its times are its emitter's uptime.
type pulse struct {
	activity     string
	steps        uint64
	waitsFor     int // open tasks whose parent it is
	moved        time.Duration
	allowedUntil time.Duration
}

// Begin starts a task. A worker with no open task is idle, and never stuck. A task
// that hangs is reported and left to run; [Emitter.Do] also cancels it.
func (em *Emitter) Begin(activity string) *Task {
	em.mu.Lock()
	defer em.mu.Unlock()
	return em.open(&Task{emitter: em}, activity, 0)
}

// Begin starts a part of t, with what is left of t's allowance. While a part is
// open t is not expected to progress. A part's end is t's progress, but does not end
// t's allowance.
func (t *Task) Begin(activity string) *Task {
	em := t.emitter
	em.mu.Lock()
	defer em.mu.Unlock()
	if t.slot < 0 {
		return t // done, as its part would be
	}
	return em.open(&Task{emitter: em, parent: t, call: t.call}, activity, t.await())
}

// open starts to watch t. The caller holds em.mu.
func (em *Emitter) open(t *Task, activity string, allowance time.Duration) *Task {
	t.id, t.slot = taskIDs.Add(1), len(em.tasks)
	em.tasks = append(em.tasks, t)
	t.advance(activity)
	t.allowedUntil = max(t.allowedUntil, after(t.moved, allowance))
	return t
}

// await has t wait for one more task, and returns what is left of its allowance.
func (t *Task) await() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waitsFor++
	if t.allowedUntil == forever {
		return forever
	}
	return max(0, t.allowedUntil-t.emitter.now())
}

// after returns the end of an allowance that begins now.
func after(now, allowance time.Duration) time.Duration {
	if allowance < 0 || allowance > forever-now {
		return forever
	}
	return now + allowance
}

// Progress says that the task has moved on to a new step, which activity
// describes. An empty activity keeps the last. It is cheap enough for an inner loop.
func (t *Task) Progress(activity string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advance(activity)
}

func (t *Task) advance(activity string) {
	t.steps++
	t.moved = t.emitter.now()
	t.allowedUntil = after(t.moved, t.emitter.allowance)
	if activity != "" {
		t.activity = activity
	}
}

// Allow says that the present step may take d from now without being stuck, or any
// time if d is negative. The allowance lasts until the task's next Progress.
func (t *Task) Allow(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.allowedUntil = after(t.emitter.now(), d)
}

// OnAlive has f called at each interval while the task moves or is allowed not to,
// as for renewing a lease. The calls stop while it, or a task that it waits for, is
// stalled. They do not depend on the monitor. A later OnAlive replaces f.
//
// F runs in a goroutine of its own, one call at a time, and a panic in it is logged.
func (t *Task) OnAlive(f func()) {
	t.emitter.mu.Lock()
	defer t.emitter.mu.Unlock()
	t.onAlive = f
}

// Done ends the task, and any of its parts that are still open.
func (t *Task) Done() {
	t.emitter.mu.Lock()
	defer t.emitter.mu.Unlock()
	t.emitter.finish(t)
}

// finish stops watching t. The caller holds em.mu.
func (em *Emitter) finish(t *Task) {
	if t.slot < 0 {
		return
	}
	last := len(em.tasks) - 1
	em.tasks[t.slot], em.tasks[last].slot = em.tasks[last], t.slot
	em.tasks = slices.Delete(em.tasks, last, last+1)
	t.slot = -1
	em.endStall(t)

	p := t.look()
	em.beat.Progress += p.steps + 1
	if p.waitsFor > 0 {
		for _, part := range slices.Clone(em.tasks) {
			if part.parent == t && !part.isCall() { // a Do is watched until it returns
				em.finish(part)
			}
		}
	}
	if parent := t.parent; parent != nil {
		parent.mu.Lock()
		defer parent.mu.Unlock()
		parent.waitsFor--
		allowedUntil := parent.allowedUntil // the step that it was given for goes on
		parent.advance("")
		parent.allowedUntil = max(parent.allowedUntil, allowedUntil)
	}
}

// look returns t's pulse. Progress that is reported through a context may be that of
// any open part of its Do, so it counts for them all.
func (t *Task) look() pulse {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.pulse
	if t.call != nil {
		if moved := time.Duration(t.call.moved.Load()); moved > p.moved {
			p.moved, p.allowedUntil = moved, max(p.allowedUntil, after(moved, t.emitter.allowance))
		}
	}
	return p
}

func (t *Task) isCall() bool { return t.call != nil && t.call.task == t }

// describe fills in what a beat says of the open tasks. It speaks of the one most
// likely to be in trouble: the longest still of those outside their allowance, or
// failing that, of all. The caller holds em.mu.
func (em *Emitter) describe(b *engine.Beat, now time.Duration) {
	var worst pulse
	for _, t := range em.tasks {
		p := t.look()
		b.Progress += p.steps
		if p.waitsFor > 0 {
			continue
		}
		// A task whose stack is being taken passes as allowed for that moment, so
		// that the monitor's first word of it comes with the stack.
		allowed := now < p.allowedUntil || t.call != nil && t.stall == nil && em.overdue(p, now)
		if !b.Busy || b.Waiting && !allowed || b.Waiting == allowed && p.moved < worst.moved {
			worst, b.Waiting, b.Busy = p, allowed, true
		}
	}
	b.Activity = worst.activity
	if b.Busy && !b.Waiting {
		b.Stalled = max(0, now-worst.moved)
	} else if !b.Busy && len(em.tasks) > 0 { // they all wait for another emitter's tasks
		b.Activity, b.Busy, b.Waiting = em.tasks[0].look().activity, true, true
	}
	em.listStalls(b, now)
	b.Idle = !b.Busy
}
