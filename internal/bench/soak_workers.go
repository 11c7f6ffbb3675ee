package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
	vitalsnats "github.com/vitals/vitals/transport/nats"
)

const groupSize, groupsPerConn = 100, 100

// errCrash marks the goodbye of a worker that is to crash. Its group sends that as a
// plain beat, so the monitor hears a last beat, at a known time, and then nothing.
var errCrash = errors.New("crash")

// A workforce is the soak's emitters.
type workforce struct {
	url      string
	interval time.Duration
	conns    []*nats.Conn
	sender   *vitalsnats.Sender // on the last of conns
	groups   []*workGroup
	closing  atomic.Bool

	mu   sync.Mutex
	sent sendTally
}

// A sendTally says what the workers did, so that their faults are not taken for the monitor's.
type sendTally struct {
	crashes      map[string]time.Time // the last beat of each worker that crashed
	longestGap   time.Duration
	failures     int
	firstFailure error
}

func newWorkforce(url string, interval time.Duration) *workforce {
	return &workforce{url: url, interval: interval, sent: sendTally{crashes: map[string]time.Time{}}}
}

func (w *workforce) note(change func(*sendTally)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.sent)
}

func (w *workforce) tally() (t sendTally) {
	w.note(func(sent *sendTally) {
		t = *sent
		t.crashes = maps.Clone(t.crashes)
	})
	return t
}

func (w *workforce) addGroup(i int) {
	if i%groupsPerConn == 0 {
		nc := must(nats.Connect(w.url, nats.Timeout(time.Minute)))
		w.conns, w.sender = append(w.conns, nc), must(vitalsnats.NewSender(nc, vitalsnats.Config{}))
	}
	g := &workGroup{force: w, sender: w.sender, name: fmt.Sprintf("p%07d", i), worked: time.Now()}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.group = must(transport.NewGroup(g, transport.GroupConfig{Interval: w.interval}))
	for slot := range g.members {
		g.hire(slot)
	}
	w.groups = append(w.groups, g)
}

// close ends the emitters without a word to the monitor.
func (w *workforce) close() {
	w.closing.Store(true)
	for _, nc := range w.conns {
		nc.Close()
	}
	for _, g := range w.groups {
		check(g.group.Close())
	}
}

// A workGroup is the workers of one process. It is their Sender too, so that it can
// crash one, and can have them work as they beat with no timer of its own. So
// while a Send is held up they really do stand still, and may be found stuck.
type workGroup struct {
	force  *workforce
	sender *vitalsnats.Sender
	group  *transport.Group
	name   string

	mu      sync.Mutex
	members [groupSize]member
	hired   int
	steps   int
	worked  time.Time
}

type member struct {
	emitter *transport.Emitter
	task    *transport.Task
}

// hire puts a worker with a new id of 16 bytes in slot. The caller holds g.mu.
func (g *workGroup) hire(slot int) {
	g.hired++
	b := workingBeat()
	em := must(g.group.NewEmitter(transport.EmitterConfig{ID: fmt.Sprintf("%s/%07d", g.name, g.hired), Labels: b.Labels}))
	for name, value := range b.Gauges {
		check(em.SetGauge(name, value))
	}
	g.members[slot] = member{em, em.Begin(activities[:activitySize])}
}

// replace hires a worker in place of one that leaves or crashes. Send counts their errors.
func (g *workGroup) replace(slot int, crash bool) {
	g.mu.Lock()
	old := g.members[slot].emitter
	g.hire(slot)
	g.mu.Unlock()
	if crash {
		_ = old.Fail(errCrash)
	} else {
		_ = old.Close()
	}
}

// work has each member take a step, unless it has lately.
func (g *workGroup) work() {
	g.mu.Lock()
	defer g.mu.Unlock()
	gap := time.Since(g.worked)
	if gap < g.force.interval/2 {
		return
	}
	g.force.note(func(t *sendTally) { t.longestGap = max(t.longestGap, gap) })
	g.worked = time.Now()
	g.steps++
	for i, m := range g.members {
		at := (i + g.steps) % 1024
		m.task.Progress(activities[at : at+activitySize])
		check(m.emitter.SetGauge("done", float64(g.steps)))
	}
}

func (g *workGroup) Send(ctx context.Context, beats []engine.Beat) error {
	if g.force.closing.Load() {
		return nil
	}
	if len(beats) > groupSize/2 { // the whole group's turn, and not one member's hello or goodbye
		g.work()
	}
	if last := len(beats) - 1; beats[last].Error == errCrash.Error() {
		beats = slices.Clone(beats)
		beats[last].Goodbye, beats[last].Error = false, ""
		g.force.note(func(t *sendTally) { t.crashes[beats[last].ID] = time.Now() })
	}
	err := g.sender.Send(ctx, beats)
	if err != nil {
		g.force.note(func(t *sendTally) { t.failures, t.firstFailure = t.failures+1, cmp.Or(t.firstFailure, err) })
	}
	return err
}
