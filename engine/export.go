package engine

import (
	"slices"
	"time"
)

// A flagField pairs a record's flag with the field of a Stream that shows it.
type flagField struct {
	flag  flags
	field *bool
}

func (s *Stream) flagFields() [14]flagField {
	return [...]flagField{
		{flagIdle, &s.Idle}, {flagBusy, &s.Busy}, {flagWaiting, &s.Waiting}, {flagStarted, &s.Started},
		{flagReplies, &s.Replies}, {flagBacksOff, &s.BacksOff}, {flagEnded, &s.Ended}, {flagWasDead, &s.WasDead},
		{flagExpected, &s.Expected}, {flagMass, &s.Mass}, {flagCrashLoop, &s.CrashLoop}, {flagConflict, &s.Conflict},
		{flagStale, &s.Stale}, {flagSaysBusy, &s.SaysBusy},
	}
}

// exportAt is export with the silence filled in.
func (r *record) exportAt(m moment) Stream {
	st := r.export(m)
	if r.awaited() {
		st.Silence = r.silence(m).Truncate(time.Millisecond)
	}
	return st
}

// export returns the caller's own copy of r. Of m it reads only the start.
func (r *record) export(m moment) Stream {
	d, t := r.details(), r.description.traits()
	st := Stream{
		ID: r.id(), State: r.state, Cause: r.cause, Since: m.time(r.since), Rev: r.rev, Source: r.source.name,
		Policy: d.policy.export(), Cancels: slices.Clone(d.cancels), StuckCount: int(r.stuckCount),
		Interval: r.interval(), Timeout: r.timeout(m), Declared: t.declared,
		Incarnation: r.incarnation, Seq: r.seq, Progress: r.progress, Activity: string(r.body.activity()),
		Stalled: r.stalled, Stalls: slices.Clone(d.stalls), Path: t.path, Error: d.err,
		Labels: t.labels.toMap(d.policy.orZero().labels),
	}
	for _, f := range st.flagFields() {
		*f.field = r.flags.has(f.flag)
	}
	if r.flags.has(flagPast) {
		st.LastBeat, st.LastProgress = m.time(r.pastBeat), m.time(r.moved)
	} else if !r.flags.has(flagUnheard) {
		st.LastBeat, st.LastProgress = m.time(r.last), m.time(r.moved)
	}
	if d.policy.recurring() {
		if due := r.due(m); due < farFuture {
			st.Due = due.time()
		}
	}
	if st.Muted = d.mutedUntil != 0; st.Muted {
		st.MutedUntil = d.mutedUntil.time()
	}
	if t.gauges != "" {
		st.Gauges = map[string]float64{}
	}
	for i, names := 0, t.gauges; names != ""; i++ {
		var name string
		name, names = names.cut()
		st.Gauges[name] = r.body.gauge(i)
	}
	return st
}
