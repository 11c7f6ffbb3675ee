package coverage

// A View is every source's history as a [Tracker] had it at one time. It never
// changes, so it can be read without a lock.
type View struct {
	// Recoveries counts the outages that have ended. Deadlines that an outage had
	// suspended are running again when it has changed.
	Recoveries int

	direct, unclaimed History
	probed            map[*Probe]History
	goodUntil         Instant // after this a tick or a probe is overdue
}

// Of returns the history of an open source, given its probe or nil.
func (v *View) Of(p *Probe, now Instant) History {
	h, ok := v.probed[p]
	if !ok {
		h = v.direct
		h.Confirmed = now
	}
	return h
}

// Unclaimed returns the history for streams that have no open source. Their beats
// could come through any, so it has the outages of all.
func (v *View) Unclaimed(now Instant) History {
	h := v.unclaimed
	h.Confirmed = min(h.Confirmed, now)
	return h
}

// View returns the coverage at now, which is a recent reading of the clock. It
// first notices any pause or unanswered probe, because after a pause its caller may
// run before the timer does. Most calls take no lock.
func (t *Tracker) View(now Instant) *View {
	if v := t.view.Load(); v != nil && now <= v.goodUntil {
		return v
	}
	now = t.lock()
	defer t.mu.Unlock()
	v := &View{Recoveries: t.recoveries, direct: t.timer.history, unclaimed: t.unclaimed, goodUntil: Never}
	v.unclaimed.Confirmed = Never
	if t.cfg.Timed {
		v.goodUntil = t.tickOverdue()
	}
	if len(t.probes) > 0 {
		v.probed = make(map[*Probe]History, len(t.probes))
	}
	for _, p := range t.probes {
		v.probed[p] = p.history
		v.unclaimed.Confirmed = min(v.unclaimed.Confirmed, p.history.Confirmed)
		if overdue := t.probeOverdue(p); overdue >= now {
			v.goodUntil = min(v.goodUntil, overdue)
		}
	}
	t.view.Store(v)
	return v
}
