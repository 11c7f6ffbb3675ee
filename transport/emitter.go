package transport

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/internal/setting"
)

// EmitterConfig configures an [Emitter]. Only ID is required.
type EmitterConfig struct {
	// ID names the worker's stream; see [engine.Beat].
	ID string

	// Labels describe the worker; see [engine.Beat].
	Labels map[string]string

	// Interval is the time between beats. The monitor learns it from them. Zero
	// means 5 s.
	Interval time.Duration

	// Allowance is how long every step of every task may take before it can
	// count as stuck; see [Task.Allow]. Set it if steps are normally longer than
	// the monitor's stuck window, 15 s by default.
	Allowance time.Duration

	// Clock is the emitter's source of time. Nil means the real clock.
	Clock clock.Clock
}

// An Emitter beats for one worker: at once, on each reconnection, and at a fixed
// rate. It is safe for concurrent use. Only Close and Fail wait on the network.
type Emitter struct {
	group     *Group
	alone     bool // the group is its own
	slot      int  // its place among the members; guarded by group.mu
	epoch     time.Time
	allowance time.Duration
	reached   atomic.Bool // a beat has been sent without error
	unlisten  func()      // stops the replies; nil if the Sender gives none

	mu      sync.Mutex
	beat    engine.Beat // the fields that do not come from tasks
	shared  bool        // beat.Gauges has gone out in a beat, so it must not be modified
	tasks   []*Task     // the open ones
	ended   bool
	sendErr error
	sentSeq uint64 // the beat that sendErr is about
	reply   Reply  // the latest
}

// Status says how an emitter's beats are faring.
type Status struct {
	// Err is why the last beat was not sent or was refused, or nil.
	Err error
	// Verdict is the monitor's last verdict, if the Sender is a [Replier] or a
	// [Verdicter].
	Verdict engine.State
}

// NewEmitter starts an emitter. It does not wait for the monitor, and an
// unreachable one is no error; see [Emitter.Status].
func NewEmitter(s Sender, cfg EmitterConfig) (*Emitter, error) {
	g, err := NewGroup(s, GroupConfig{Interval: cfg.Interval, Clock: cfg.Clock})
	if err != nil {
		return nil, err
	}
	cfg.Clock = nil
	em, err := g.NewEmitter(cfg)
	if err != nil {
		_ = g.close("") // it is empty, so there is nothing to fail
		return nil, err
	}
	em.alone = true
	return em, nil
}

func newEmitter(g *Group, cfg EmitterConfig) (*Emitter, error) {
	if err := setting.Duration("Allowance", cfg.Allowance); err != nil {
		return nil, err
	}
	beat, err := engine.Beat{
		ID:          cfg.ID,
		Incarnation: 1 + rand.Uint64N(1<<53-1), // exact as a JavaScript number
		Interval:    g.interval,
		Labels:      maps.Clone(cfg.Labels),
	}.Normalize()
	if err != nil {
		return nil, err
	}
	em := &Emitter{group: g, epoch: g.clock.Now(), allowance: cfg.Allowance, beat: beat}
	if r, ok := g.sender.(Replier); ok {
		if stop, ok := r.OnReply(beat.ID, em.hear); ok {
			em.unlisten = sync.OnceFunc(stop)
		}
	}
	return em, nil
}

// Incarnation returns the random number that tells this run of the worker from
// others. Stamp work with it, and a restart names the work that was lost.
func (em *Emitter) Incarnation() uint64 { return em.beat.Incarnation }

// SetGauge sets a reading that goes out with every later beat. A value that is
// NaN or infinite removes it. A bad name or a seventeenth gauge is refused, and
// the beats go on without it.
func (em *Emitter) SetGauge(name string, value float64) error {
	em.mu.Lock()
	defer em.mu.Unlock()
	if _, known := em.beat.Gauges[name]; known && !em.shared && math.Abs(value) <= math.MaxFloat64 {
		em.beat.Gauges[name] = value
		return nil
	}
	b := engine.Beat{ID: em.beat.ID, Gauges: map[string]float64{}}
	maps.Copy(b.Gauges, em.beat.Gauges)
	b.Gauges[name] = value
	b, err := b.Normalize()
	if err == nil {
		em.beat.Gauges, em.shared = b.Gauges, false
	}
	return err
}

// Status reports on the last beat.
func (em *Emitter) Status() Status {
	em.mu.Lock()
	st := Status{Err: cmp.Or(em.sendErr, em.reply.Err), Verdict: em.reply.State}
	em.mu.Unlock()
	if v, ok := em.group.sender.(Verdicter); ok && em.unlisten == nil {
		var refusal error
		st.Verdict, refusal = v.Verdict(em.beat.ID)
		st.Err = cmp.Or(st.Err, refusal)
	}
	return st
}

// Close stops the emitter and says goodbye, so that its stream has left. Called
// during a panic, as a deferred Close is, it reports a failure instead and lets
// the panic go on; that includes the deferred function that recovers. It waits
// about two seconds at most for the network, and returns the Sender's error.
// After the first Close or Fail, others do nothing.
func (em *Emitter) Close() error { return em.end(panicking()) }

// Fail is Close for a worker that has failed: its stream is dead at once, with
// err's text.
func (em *Emitter) Fail(err error) error {
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	return em.end(cmp.Or(failure, "failed"))
}

func (em *Emitter) end(failure string) error {
	if em.alone {
		return em.group.close(failure)
	}
	return em.group.leave(em, failure)
}

// panicking describes the panic that its goroutine is in, or returns "". Unlike
// recover, it works at any depth below a deferred call and disturbs nothing.
func panicking() string {
	pcs := make([]uintptr, 128)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs)])
	failure := ""
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if f.Function == "runtime.gopanic" {
			failure = "panic"
		} else if failure != "" && !strings.HasPrefix(f.Function, "runtime.") {
			return "panic in " + f.Function
		}
	}
	return failure
}

func (em *Emitter) now() time.Duration { return em.group.clock.Since(em.epoch) }

// next makes the next beat, unless the emitter has said goodbye.
func (em *Emitter) next(goodbye bool, failure string) (engine.Beat, bool) {
	em.mu.Lock()
	defer em.mu.Unlock()
	if em.ended {
		return engine.Beat{}, false
	}
	em.beat.Seq++
	em.ended, em.shared = goodbye, true

	b := em.beat
	b.Goodbye, b.Error = goodbye, failure
	describe(&b, em.tasks, em.now())
	b, err := b.Normalize() // only cuts text: the rest was checked when it was set
	return b, err == nil
}

// sent records the outcome of sending a beat.
func (em *Emitter) sent(seq uint64, err error) {
	em.mu.Lock()
	defer em.mu.Unlock()
	if err == nil {
		em.reached.Store(true)
	}
	if seq > em.sentSeq {
		em.sentSeq, em.sendErr = seq, err
	}
}

// hear keeps a reply, unless it is for another run of this id or has been overtaken.
func (em *Emitter) hear(r Reply) {
	em.mu.Lock()
	defer em.mu.Unlock()
	if r.Incarnation == em.beat.Incarnation && r.Seq >= em.reply.Seq {
		em.reply = r
	}
}

func (em *Emitter) stopListening() {
	if em.unlisten != nil {
		em.unlisten()
	}
}
