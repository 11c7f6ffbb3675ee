package engine

import (
	"fmt"
	"slices"
	"time"
)

const (
	// maxRivals is how many replaced runs a stream remembers.
	maxRivals = 8

	// A crash loop is this many restarts in a row with no goodbye, each after a run
	// shorter than settledRun.
	crashLoopRestarts = 5
	settledRun        = 10 * time.Minute
)

// A rivalry is a stream's memory of the runs that it replaced. Without it, two
// processes that share an id would take turns to restart each other.
type rivalry struct {
	rivals  []rival // oldest first
	overlap instant // when one of them last beat

	crashes               int // restarts in a row with no goodbye
	firstCrash, lastCrash instant
}

// A run is one incarnation of a stream, as far as it has been heard.
type run struct {
	incarnation uint64
	seq         uint64
	flags       flags // flagEnded, flagWasDead and flagReplies
}

// A rival is a run that does not own its stream.
type rival struct {
	run
	since, last instant // its present overlap with the owner

	// shadow is the stream as this run would have it. It exists only if the rival
	// has beaten since it was replaced, and has not left.
	shadow *record
}

// editRivalry gives r its own copy of its rivalry, for writing.
func (r *record) editRivalry() *rivalry {
	rv := new(rivalry)
	if old := r.details().rivalry; old != nil {
		*rv = *old
		rv.rivals = slices.Clone(old.rivals)
	}
	r.edit().rivalry = rv
	return rv
}

// rival returns the place of a replaced run among r's rivals, or -1.
func (r *record) rival(incarnation uint64) int {
	if rv := r.details().rivalry; rv != nil {
		return slices.IndexFunc(rv.rivals, func(o rival) bool { return o.incarnation == incarnation })
	}
	return -1
}

// owner returns r's present run.
func (r *record) owner() run {
	return run{r.incarnation, r.seq, r.flags & (flagEnded | flagWasDead | flagReplies)}
}

// run returns what r knows of one of its runs; incarnation zero is the present one.
func (r *record) run(incarnation uint64) (run, bool) {
	if incarnation == 0 || incarnation == r.incarnation {
		return r.owner(), true
	}
	if i := r.rival(incarnation); i >= 0 {
		return r.detail.rivalry.rivals[i].run, true
	}
	return run{}, false
}

// route gives a beat to the run that it belongs to.
func (u *rules) route(r *record, b *Beat, rd *reading, m moment) (news []change, fresh bool) {
	run, known := r.run(b.Incarnation)
	switch {
	case b.Incarnation == 0:
		if r.flags.has(flagEnded) && (r.state != Left || !b.Goodbye || b.failure()) {
			u.depose(r, m.now, m) // the run that it would speak for is over, so this is another
			r.incarnation, r.seq = 0, 0
		}
	case run.flags.has(flagEnded):
		if !b.Goodbye && m.now-r.last > u.timeout { // too late to be a beat that was overtaken
			r.noteRefusal(fmt.Sprintf("incarnation %d has said goodbye, and each run needs a new one", b.Incarnation))
		}
		return nil, false
	case b.Seq != 0 && b.Seq <= run.seq:
		return nil, false
	case b.Incarnation == r.incarnation:
	case !known && r.incarnation == 0 && r.flags.has(flagUnheard):
		r.incarnation = b.Incarnation
	default:
		return u.hearOther(r, b, rd, m), true
	}

	var hint string
	if r.state == Dead && !b.Goodbye {
		hint = r.seldomHint(b, m)
	}
	cause := u.hear(r, b, rd, m)
	if !b.Goodbye {
		if cause == 0 {
			return nil, true
		}
		return []change{{cause: cause, reason: hint}}, true
	}
	c := change{cause: cause}
	if b.failure() {
		c = failureOf(b, r.incarnation)
	}
	if back, ok := u.handBack(r, m); ok {
		if news = append(news, back); !b.failure() {
			return news, true
		}
	}
	return append(news, listOf(c)...), true
}

// hearOther applies a beat from a run that does not own r.
func (u *rules) hearOther(r *record, b *Beat, rd *reading, m moment) []change {
	i, rv := r.rival(b.Incarnation), r.editRivalry()
	switch {
	case b.Goodbye && (i >= 0 || r.state.beating() && !r.byPolicy()):
		// The end of another run is no reason to end the owner's. But a job that only
		// reports once a run has no owner to speak of, and this is its next report.
		ended := rival{run: run{b.Incarnation, b.Seq, flagEnded}, since: m.now, last: m.now}
		if i >= 0 {
			rv.rivals[i], rv.crashes = ended, 0 // it was replaced, but had not crashed
		} else {
			u.remember(rv, ended, m)
		}
		if b.failure() {
			c := failureOf(b, b.Incarnation)
			c.reason = fmt.Sprintf("incarnation %d does not own the stream", b.Incarnation)
			return []change{c}
		}
		return nil

	case i >= 0 && r.state.beating():
		return u.overlap(r, &rv.rivals[i], b, rd, m)

	case r.state.beating() && u.beating(rv, m) >= maxRivals/2:
		// So many share this id that letting more take over could push them out
		// of memory, and then they would take turns for ever.
		return nil
	}
	return u.takeOver(r, i, b, rd, m)
}

// takeOver makes b's run the owner of r. It is r's rival i, or if i is negative, new.
func (u *rules) takeOver(r *record, i int, b *Beat, rd *reading, m moment) []change {
	var wasDead flags
	if rv := r.detail.rivalry; i >= 0 {
		wasDead = rv.rivals[i].flags & flagWasDead
		rv.rivals = slices.Delete(rv.rivals, i, i+1)
	}
	// A recurring job that declares nothing beats once a run, and needs no goodbye.
	crashed := i < 0 && r.incarnation != 0 && !r.flags.has(flagEnded) && (r.declared() != 0 || !r.detail.policy.recurring())
	pending, replaced := r.state == Pending, u.depose(r, m.now, m)
	r.incarnation, r.seq, r.flags = b.Incarnation, 0, r.flags|wasDead
	if r.state.beating() {
		r.state = Left // so that hear takes this for the first beat of a run
	}
	r.progress, r.moved, r.stuckCount = 0, m.now, 0

	c := change{cause: u.hear(r, b, rd, m)}
	switch {
	case b.failure():
		c = failureOf(b, b.Incarnation)
	case !pending && c.cause != CauseGoodbye:
		c.cause = CauseRestarted
	}
	if !pending {
		c.replaced = replaced
	}
	return append([]change{c}, listOf(u.countCrash(r, crashed && !b.Goodbye, m))...)
}

// countCrash notes whether the run that r's owner has just replaced was lost, and
// reports a crash loop when it begins.
func (u *rules) countCrash(r *record, crashed bool, m moment) change {
	rv := r.editRivalry()
	if !crashed || u.beating(rv, m) > 0 { // or else processes that share the id would pass for one
		rv.crashes = 0
		return change{}
	}
	if rv.crashes == 0 || m.now-rv.lastCrash > settledRun {
		rv.crashes, rv.firstCrash = 0, m.now
	}
	rv.crashes, rv.lastCrash = rv.crashes+1, m.now
	span := m.now - rv.firstCrash
	if r.flags.has(flagCrashLoop) || rv.crashes < crashLoopRestarts || span <= u.timeout {
		return change{}
	}
	r.flags |= flagCrashLoop
	return change{cause: CauseCrashLoop, reason: fmt.Sprintf("%d restarts in %v, with no goodbye", rv.crashes, span.Round(time.Second))}
}

// overlap follows a rival that beats while the owner does.
func (u *rules) overlap(r *record, o *rival, b *Beat, rd *reading, m moment) []change {
	timeout := r.timeout(m)
	if m.now-o.last > timeout && !u.beats(*o, m) {
		o.since = m.now
	}
	if o.shadow == nil {
		o.shadow = &record{body: newBody(b.ID), incarnation: o.incarnation, flags: o.flags, last: m.now, source: rd.source}
	} else {
		o.shadow = new(o.shadow.clone())
	}
	u.hear(o.shadow, b, rd, m)
	o.run, o.last = o.shadow.owner(), m.now
	r.detail.rivalry.overlap = m.now

	// Both must have beaten that long: an owner that has crashed is no conflict.
	if r.flags.has(flagConflict) || r.last-o.since <= timeout {
		return nil
	}
	r.flags |= flagConflict
	return []change{{cause: CauseConflict, reason: fmt.Sprintf("incarnations %d and %d share this id", r.incarnation, o.incarnation)}}
}

// endedTrouble adds an event for a crash loop or conflict that is over.
func (u *rules) endedTrouble(news []change, r *record, m moment) []change {
	rv := r.details().rivalry
	if r.flags.has(flagCrashLoop) && m.now-rv.lastCrash > settledRun {
		r.flags &^= flagCrashLoop
		news = append(news, change{cause: CauseCleared, reason: "the crash loop is over"})
	}
	if r.flags.has(flagConflict) && m.now-rv.overlap > u.timeout && u.beating(rv, m) == 0 {
		r.flags &^= flagConflict
		news = append(news, change{cause: CauseCleared, reason: "the conflict is over"})
	}
	return news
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
	heir := rv.rivals[best].shadow.clone()
	rv = r.editRivalry()
	rv.rivals = slices.Delete(rv.rivals, best, best+1)
	replaced := u.depose(r, r.last, m)

	r.detail.runDetail = heir.details().runDetail
	heir.detail, heir.since, heir.rev, heir.cause = r.detail, r.since, r.rev, r.cause
	heir.flags |= r.flags & streamFlags
	*r = heir
	return change{cause: CauseRestarted, replaced: replaced}, true
}

// depose makes a rival of r's owner as of the given instant, and returns its incarnation.
func (u *rules) depose(r *record, at instant, m moment) uint64 {
	if r.incarnation != 0 {
		u.remember(r.editRivalry(), rival{run: r.owner(), since: at, last: at}, m)
	}
	r.flags &^= runFlags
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

func (u *rules) beats(o rival, m moment) bool { return o.shadow != nil && !u.overdue(o.shadow, m) }

func (u *rules) beating(rv *rivalry, m moment) (n int) {
	for _, o := range rv.rivals {
		if u.beats(o, m) {
			n++
		}
	}
	return n
}
