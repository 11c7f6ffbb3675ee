package engine

import (
	"fmt"
	"slices"
)

// maxRivals is how many replaced incarnations a stream remembers.
const maxRivals = 8

// A rivalry is a stream's memory of the incarnations that it replaced. Without
// it, two processes that share an id would take turns to restart each other.
type rivalry struct {
	rivals    []rival // oldest first
	announced bool    // the present overlap has had its conflict event
}

type rival struct {
	incarnation uint64
	seq         uint64
	since, last instant // its present overlap with the owner

	// shadow is the stream as this incarnation would have it. It exists only
	// if the rival has beaten since it was replaced, and has not left.
	shadow *record
}

// observe applies b, which is valid, to r; a new stream has state zero. It
// reports false if it ignored the beat as a repeat or as overtaken.
func (u *rules) observe(r *record, b *Beat, src *Source, m moment) (c change, fresh bool) {
	switch {
	case b.Incarnation == 0 || b.Incarnation == r.incarnation:
		if b.Incarnation != 0 && stale(b, r.seq) {
			return change{}, false
		}
	case r.incarnation == 0 && (r.state == 0 || r.flags.has(flagUnheard)):
		r.incarnation = b.Incarnation
	default:
		return u.observeOther(r, b, src, m)
	}

	c = u.hear(r, b, src, m)
	if b.Goodbye {
		failure := r.details().err
		if back, ok := u.handBack(r, m); ok {
			if failure != "" {
				back.reason = fmt.Sprintf("the replaced incarnation failed: %q", failure)
			}
			return back, true
		}
	}
	return c, true
}

func stale(b *Beat, seq uint64) bool { return b.Seq != 0 && b.Seq <= seq }

// observeOther applies a beat from an incarnation that does not own r.
func (u *rules) observeOther(r *record, b *Beat, src *Source, m moment) (change, bool) {
	if r.details().rivalry == nil {
		r.edit().rivalry = new(rivalry)
	}
	rv := r.detail.rivalry
	i := slices.IndexFunc(rv.rivals, func(o rival) bool { return o.incarnation == b.Incarnation })

	switch {
	case i >= 0 && stale(b, rv.rivals[i].seq):
		return change{}, false

	case i >= 0 && b.Goodbye:
		rv.rivals[i].seq, rv.rivals[i].shadow = b.Seq, nil
		return change{}, true

	case i >= 0 && r.state.live():
		return u.overlap(r, &rv.rivals[i], b, src, m), true

	case r.state.live() && b.Goodbye:
		// A run that we first hear of as it ends is no reason to end the owner.
		u.remember(rv, rival{incarnation: b.Incarnation, seq: b.Seq, since: m.now, last: m.now}, m)
		return change{}, true

	case r.state.live() && u.beating(rv, m) >= maxRivals/2:
		// So many share this id that letting more take over could push them out
		// of memory, and then they would take turns for ever.
		return change{}, true
	}

	if i >= 0 {
		rv.rivals = slices.Delete(rv.rivals, i, i+1)
	}
	replaced := u.depose(r, m.now, m)
	r.incarnation, r.seq, r.progress = b.Incarnation, 0, 0
	c := u.hear(r, b, src, m)
	if !b.Goodbye || c.cause == 0 {
		c.cause = CauseRestarted
	}
	c.replaced = replaced
	return c, true
}

// overlap follows a rival that beats while the owner is live.
func (u *rules) overlap(r *record, o *rival, b *Beat, src *Source, m moment) change {
	now, rv, timeout := m.now, r.detail.rivalry, u.timeoutOf(r)
	if u.beating(rv, m) == 0 {
		rv.announced = false
	}
	if now-o.last > timeout && !u.beats(*o, m) {
		o.since = now
	}
	if o.shadow == nil {
		o.shadow = &record{incarnation: o.incarnation, last: now, source: src, declared: r.declared}
	}
	u.hear(o.shadow, b, src, m)
	o.seq, o.last = o.shadow.seq, now

	// Both must have beaten that long: an owner that has crashed is no conflict.
	if rv.announced || r.last-o.since <= timeout {
		return change{}
	}
	rv.announced = true
	return change{
		cause:  CauseConflict,
		reason: fmt.Sprintf("incarnations %d and %d share this id", r.incarnation, o.incarnation),
	}
}

// handBack gives r, whose owner has gone, to the rival that beat last, if any
// still beats.
func (u *rules) handBack(r *record, m moment) (change, bool) {
	rv := r.details().rivalry
	if rv == nil {
		return change{}, false
	}
	best := -1
	for i, o := range rv.rivals {
		if u.beats(o, m) && (best < 0 || o.last > rv.rivals[best].last) {
			best = i
		}
	}
	if best < 0 {
		return change{}, false
	}
	heir := *rv.rivals[best].shadow
	rv.rivals = slices.Delete(rv.rivals, best, best+1)
	replaced := u.depose(r, r.last, m)

	d := heir.edit()
	d.rivalry = rv
	if d.labels == nil {
		d.labels = r.detail.labels
	}
	heir.id, heir.since, heir.rev, heir.cause = r.id, r.since, r.rev, r.cause
	heir.flags |= r.flags & (flagExpected | flagRestored | flagWarned)
	*r = heir
	return change{cause: CauseRestarted, replaced: replaced}, true
}

// depose makes a rival of r's owner as of the given instant, and returns its incarnation.
func (u *rules) depose(r *record, at instant, m moment) uint64 {
	if r.incarnation != 0 {
		u.remember(r.detail.rivalry, rival{incarnation: r.incarnation, seq: r.seq, since: at, last: at}, m)
	}
	return r.incarnation
}

// remember adds a rival. To make room it drops one that has long been silent or,
// if all are recent, the newest that is not known to beat: the older ones are
// the first that will prove to be beating.
func (u *rules) remember(rv *rivalry, o rival, m moment) {
	if len(rv.rivals) == maxRivals {
		drop := 0
		for i, old := range rv.rivals {
			if u.beats(old, m) {
				continue
			}
			if drop = i; o.last-old.last > u.timeout {
				break
			}
		}
		rv.rivals = slices.Delete(rv.rivals, drop, drop+1)
	}
	rv.rivals = append(rv.rivals, o)
}

func (u *rules) beats(o rival, m moment) bool {
	return o.shadow != nil && !u.overdue(o.shadow, m)
}

func (u *rules) beating(rv *rivalry, m moment) (n int) {
	for _, o := range rv.rivals {
		if u.beats(o, m) {
			n++
		}
	}
	return n
}
