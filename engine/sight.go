package engine

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// engineName is the source name under which the engine reports on itself.
const engineName = "engine"

// Sight says whether the engine can hear through one source.
type Sight struct {
	// Source is a source's name, or "engine" for the engine's own pauses.
	Source string `json:"source"`
	Blind  bool   `json:"blind"`
	// Reason is the latest failure of a blind source.
	Reason string `json:"reason,omitzero"`
}

// An ear is a hearing that some streams are judged by.
type ear struct {
	hearing hearing // guarded by sight.mu

	// frozen is the hearing as the present sweep began, so that the sweep's
	// passes agree with each other. It is guarded by Engine.sweeping.
	frozen hearing
}

// A lookout follows one thing that can blind the engine: a source's probe, or
// the engine's own timer.
type lookout struct {
	name      string
	own       *ear    // nil for the timer, whose lateness deafens every ear
	confirmed instant // the start of the last good probe, or the last tick
	probing   instant // the start of the probe in flight, or never
	blind     bool
	reason    string
	resumed   instant // while blind: the start of the present unbroken run, or never
}

// sight tracks when the engine could hear. Its lock is taken after a shard's and
// before the ledger's.
type sight struct {
	interval, period time.Duration // period is the time between ticks
	now              func() instant
	timed            bool // false on a clock where lateness means nothing
	announce         func(notice, instant)

	mu      sync.Mutex
	timer   lookout
	paused  instant   // when the last pause was noticed
	sources []*Source // open ones with a probe
	direct  ear       // sources without a probe: deaf only in pauses
	orphans ear       // streams without an open source: deaf whenever any source is
	rescan  bool      // deadlines that blindness had suspended are running again
}

// hearing returns the present hearing of a source.
func (s *sight) hearing(src *Source) hearing {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current(src.ear(), s.update())
}

// freeze starts a sweep, and reports whether it must look at every stream.
func (s *sight) freeze() (now instant, rescan bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now = s.update()
	s.eachEar(&s.timer, func(e *ear) { e.frozen = s.current(e, now) })
	rescan, s.rescan = s.rescan, false
	return now, rescan
}

func (s *sight) current(e *ear, now instant) hearing {
	h := e.hearing
	if e == &s.direct || e == &s.orphans {
		h.confirmed = now
	}
	if e == &s.orphans {
		for _, src := range s.sources {
			h.confirmed = min(h.confirmed, src.lookout.confirmed)
		}
	}
	return h
}

// update reads the clock and notices what has become overdue. Every path that
// judges silence starts here, because after a pause it may run before the timer.
func (s *sight) update() instant {
	now := s.now()
	if !s.timed {
		return now
	}
	if late := now - s.timer.confirmed - s.period; late > s.interval/2 {
		s.pause(now, fmt.Sprintf("the monitor was paused for %v", late.Round(time.Millisecond)))
	}
	for _, src := range s.sources {
		if l := &src.lookout; now-max(l.probing, s.paused) > s.interval {
			s.fail(l, now, fmt.Sprintf("no answer to a probe within %v", s.interval))
		}
	}
	return now
}

// pause blinds every ear from the last tick until now.
func (s *sight) pause(now instant, reason string) {
	s.fail(&s.timer, now, reason)
	s.timer.confirmed, s.timer.resumed, s.paused = now, now, now
}

// tick notes that the engine's timer has fired.
func (s *sight) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.update()
	s.confirm(&s.timer, now, now)
}

// interrupt is a pause that takes no time.
func (s *sight) interrupt(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.update()
	s.confirm(&s.timer, now, now)
	s.pause(now, reason)
}

func (s *sight) beginProbe(l *lookout) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.probing = s.update()
}

func (s *sight) abandonProbe(l *lookout) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.probing = never
}

func (s *sight) endProbe(l *lookout, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.update()
	start := l.probing
	l.probing = never
	switch {
	case start < s.paused:
		// The pause has been reported, and says nothing of this source.
	case err != nil:
		s.fail(l, now, keepText(l.reason, err.Error()))
	case !s.timed || now-start <= s.interval:
		s.confirm(l, start, now)
	}
}

func (s *sight) fail(l *lookout, now instant, reason string) {
	l.resumed, l.reason = never, reason
	if !l.blind {
		l.blind = true
		s.eachEar(l, func(e *ear) { e.hearing.lose(l.confirmed) })
		s.announce(notice{cause: CauseBlind, source: l.name, reason: reason}, now)
	}
}

func (s *sight) confirm(l *lookout, upTo, now instant) {
	l.confirmed = upTo
	if l.own != nil {
		l.own.hearing.confirmed = upTo
	}
	if l.blind {
		l.resumed = min(l.resumed, upTo)
		if upTo-l.resumed >= s.interval {
			s.recover(l, now, fmt.Sprintf("heard without a break for %v", s.interval))
		}
	}
}

func (s *sight) recover(l *lookout, now instant, reason string) {
	l.blind, l.reason, s.rescan = false, "", true
	s.eachEar(l, func(e *ear) { e.hearing.regain(min(l.resumed, now)) })
	s.announce(notice{cause: CauseSighted, source: l.name, reason: reason}, now)
}

// add starts to follow a source with a probe.
func (s *sight) add(src *Source) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Readers of the ledger know sources only by name.
	if src.name == engineName || slices.ContainsFunc(s.sources, func(o *Source) bool { return o.name == src.name }) {
		return fmt.Errorf("%w: source name %q is taken", ErrConfig, src.name)
	}
	h := s.current(&s.direct, s.update())
	src.lookout = lookout{name: src.name, own: &ear{hearing: h}, confirmed: h.confirmed, probing: never}
	s.sources = append(slices.Clip(s.sources), src)
	return nil
}

// remove stops following a source, whose probe must have returned.
func (s *sight) remove(src *Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if src.lookout.blind {
		s.recover(&src.lookout, s.update(), "the source was closed")
	}
	s.sources = slices.DeleteFunc(slices.Clone(s.sources), func(o *Source) bool { return o == src })
}

// probed returns the open sources with a probe. The slice is never written to.
func (s *sight) probed() []*Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sources
}

// report lists the engine and its probed sources, and calls then before any of
// them can change.
func (s *sight) report(then func()) []Sight {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []Sight{{engineName, s.timer.blind, s.timer.reason}}
	for _, src := range s.sources {
		list = append(list, Sight{src.name, src.lookout.blind, src.lookout.reason})
	}
	then()
	return list
}

// eachEar visits the ears that l can deafen.
func (s *sight) eachEar(l *lookout, visit func(*ear)) {
	visit(&s.orphans)
	if l.own != nil {
		visit(l.own)
		return
	}
	visit(&s.direct)
	for _, src := range s.sources {
		visit(src.lookout.own)
	}
}
