package store

import (
	"fmt"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

// settled waits until p, a follower, has read the ledger and the bucket as they are now.
func (p *replica) settled(leader *replica) {
	p.rig.Helper()
	leader.News()
	for _, from := range [][2]*replica{{leader, p}, {p, leader}} {
		id := fmt.Sprint("marker ", time.Now().UnixNano())
		testkit.Must(p.rig, from[0].Expect(id, engine.WithInterval(time.Hour)))
		testkit.Eventually(p.rig, "the marker gets across", func() bool { _, ok := from[1].Stream(id); return ok })
	}
}

func TestJobThatEndsBeforeItsExpectIsPassedOnDoesNotDie(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	testkit.Must(t, b.Expect("job", engine.WithGrace(time.Minute)))
	beat(engine.Beat{ID: "job", Goodbye: true}, b, a)
	b.settled(a)
	r.Clock.Advance(time.Hour / 2)
	a.Announced("job expected")
	st, _ := a.Stream("job")
	testkit.Equal(t, []any{st.State, st.Expected, st.Policy.Grace}, []any{engine.Left, true, time.Minute})
}

func TestJobThatEndsWhileItsExpectIsCutOffDoesNotDie(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	b, proxy := r.startBehind("b")

	proxy.Cut()
	testkit.Must(t, b.Expect("job"))
	r.Clock.Advance(10 * time.Second)
	beat(engine.Beat{ID: "job", Goodbye: true}, a)
	proxy.Heal()
	b.settled(a)
	r.Clock.Advance(time.Minute)
	a.Announced("job expected")
}

func TestExpectIsPassedOnThoughTheLastGoodbyeIsNotYetStored(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	testkit.Must(t, a.Expect("job"))
	b.settled(a)

	a.Held(func() {
		r.Clock.Advance(time.Second)
		beat(engine.Beat{ID: "job", Goodbye: true}, a, b)
		testkit.Must(t, b.Expect("job"))
		testkit.Must(t, b.Expect("marker last"))
		testkit.Eventually(t, "the calls are passed on", func() bool { _, ok := a.Stream("marker last"); return ok })
	})
	r.Clock.Advance(time.Minute)
	a.Announced("job goodbye", "job expected", "job timeout")
}

func TestExpectDuringAGapIsNotLostIfTheJobNeverComes(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	testkit.Must(t, a.Expect("job"))
	beat(engine.Beat{ID: "job", Goodbye: true}, a, b)
	b.settled(a)
	r.stored("job", engine.Left)
	a.Kill()
	r.Clock.Advance(time.Second)
	testkit.Must(t, b.Expect("job"))
	r.Clock.Advance(20 * time.Second)
	b.Announced("job expected", "job timeout")
}

func TestTakeoverKeepsAJobThatWasExpectedAgain(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "failed", Goodbye: true, Error: "disk"}, a, b)
	beat(engine.Beat{ID: "left", Goodbye: true}, a)
	testkit.Must(t, a.Expect("left"))
	r.Clock.Advance(time.Millisecond) // the follower hears the same goodbye a little later
	beat(engine.Beat{ID: "left", Goodbye: true}, b)
	a.News()
	r.stored("failed", engine.Dead)

	a.Held(func() { // so that the follower never sees the deletion
		a.Forget("failed")
		testkit.Must(t, a.Expect("failed"))
	})
	b.settled(a)
	r.renewed(10) // the leader has had time to store all that it heard
	a.Stop()

	b.Announced()
	r.Clock.Advance(time.Minute)
	testkit.Equal(t, len(b.News()), 2)
}

func TestFollowerPassesOnItsLastCallsAsItCloses(t *testing.T) {
	r := newRig(t)
	a := r.startOn(r.srv.Connect(), r.Engine(engine.Config{}), Config{Name: "a", Lease: time.Hour})
	b := r.start("b")
	testkit.Must(t, b.Expect("job"))
	b.Stop()
	a.Announced("job expected")
	r.stored("job", engine.Pending)

	b = r.start("b")
	a.Kill()
	b.Forget("job")
	testkit.Contains(t, fmt.Sprint(b.store.Close()), "not stored")
}
