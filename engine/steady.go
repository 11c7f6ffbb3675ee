package engine

// steady is a short cut through rules.observe and tally.count for the commonest beat:
// on time, from a worker that is not standing still, and with nothing else to tell. It
// reports false, and changes nothing, for any other. A test holds it to the long way.
func (u *rules) steady(r *record, b *Beat, src *Source, now instant, t *tally) bool {
	gap, progressed := now-r.last, b.Progress != r.progress
	switch {
	case r.state != Alive || r.flags.has(flagWaiting|flagStill|flagDelayed|flagUnheard) || r.source != src || r.stuckCount != 0,
		!progressed && b.Progress != 0 && !b.Idle,
		b.Idle != r.flags.has(flagIdle) || b.Waiting || b.Goodbye,
		b.Incarnation != r.incarnation || b.Incarnation != 0 && b.Seq <= r.seq,
		b.Interval != r.declared || b.Interval > u.interval || src.interval > u.interval,
		b.Stalled < 0 || b.Stalled >= u.interval,
		gap < 0 || gap > u.interval+u.interval/2 || u.delayed(r, gap),
		b.Activity != r.activity || !r.hasDetail(b):
		return false
	}
	t.beats++
	t.gaps.add(beatGap, gap)
	if progressed && r.progress != 0 && !b.Idle {
		t.gaps.add(progressGap, gap)
	}
	r.last, r.moved, r.progress, r.stalled = now, now, b.Progress, b.Stalled
	if b.Incarnation != 0 {
		r.seq = b.Seq
	}
	return true
}
