package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func TestEventsResumeAfterABreak(t *testing.T) {
	r := newRig(t, engine.Config{})
	r.beat(fleet(0, 3)...)
	for rev := range uint64(3) {
		for ev := range r.sub.Events(t.Context()) {
			testkit.Equal(t, ev.Rev, rev+1)
			r.stream(ev.Stream.ID) // the body may call the engine
			break
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	testkit.Equal(t, slices.Collect(r.sub.Events(ctx)), nil)
}

func TestASubscriptionThatFallsBehindIsCaughtUp(t *testing.T) {
	r := newRig(t, engine.Config{CheckInterval: sec, LedgerSize: 4})
	p, q := r.probed("p"), r.probed("q")
	r.beat(engine.Beat{ID: "told", Goodbye: true, Error: "x"}, run(1, 1), engine.Beat{ID: "steady"})
	r.sub.Drain()

	q.down = true
	p.beat(fleet(0, 20)...)
	r.every(5*sec, 4, func(i uint64) { r.beat(run(2, i), engine.Beat{ID: "steady"}, engine.Beat{ID: "hung", Progress: 1}) })

	var got []string
	for _, ev := range r.sub.Drain() {
		got = append(got, fmt.Sprintf("%v|%v|%d", ev, ev.To, ev.Replaced))
	}
	want := []string{"a: alive (snapshot)||1", "hung: stuck (snapshot)|stuck|0"}
	for _, b := range fleet(0, 20) {
		want = append(want, b.ID+": dead (snapshot) [mass]|dead|0")
	}
	testkit.Equal(t, got[:2], []string{"source q: blind (snapshot): down||0", "source p: mass_silence: 20 of 20 streams are silent||0"})
	testkit.Equal(t, slices.Sorted(slices.Values(got[2:])), want)

	r.beat(engine.Beat{ID: "next"})
	r.want("20s next joined >alive")
}

// churn changes the state of random streams from two goroutines until they are done.
func churn(t *testing.T, eng *engine.Engine, changes int) (done chan struct{}) {
	var wg sync.WaitGroup
	for seed := range uint64(2) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range changes {
				b := engine.Beat{ID: fmt.Sprint(rng.IntN(300)), Goodbye: rng.IntN(2) == 0}
				if rng.IntN(8) == 0 {
					eng.Forget(b.ID)
				} else if err := eng.Observe(b); err != nil {
					t.Error(err)
				}
			}
		})
	}
	done = make(chan struct{})
	go func() {
		wg.Wait()
		eng.Close()
		close(done)
	}()
	return done
}

func TestCatchingUpUnderChurnMissesAndRepeatsNothing(t *testing.T) {
	r := newRig(t, engine.Config{LedgerSize: 8})
	done := churn(t, r.Engine, 3000)
	told := map[string]uint64{} // the revision of each stream's state, as last told
	var last uint64
	for ev := range r.sub.Events(t.Context()) {
		if ev.Rev < last || ev.To != 0 && ev.Stream.Rev <= told[ev.Stream.ID] {
			t.Fatalf("after %d, a repeat: %+v", last, ev)
		}
		last, told[ev.Stream.ID] = ev.Rev, ev.Stream.Rev
	}
	<-done
	for _, s := range r.Streams() {
		testkit.Equal(t, told[s.ID], s.Rev)
	}
}

func TestASnapshotIsTheLedgerUpToItsRevision(t *testing.T) {
	r := newRig(t, engine.Config{})
	done := churn(t, r.Engine, 3000)
	var snapshots []*engine.Snapshot
	for range 10 {
		snapshots = append(snapshots, r.Snapshot())
	}
	<-done

	events, replayed := r.sub.Drain(), map[string]engine.State{}
	for _, snap := range append(snapshots, r.Snapshot()) {
		for ; len(events) > 0 && events[0].Rev <= snap.Rev; events = events[1:] {
			if replayed[events[0].Stream.ID] = events[0].To; events[0].To == 0 {
				delete(replayed, events[0].Stream.ID)
			}
		}
		got := map[string]engine.State{}
		for s := range snap.Streams {
			testkit.Equal(t, got[s.ID], 0)
			got[s.ID] = s.State
		}
		testkit.Equal(t, got, replayed)
	}
}

func TestAReader(t *testing.T) {
	r := newRig(t, engine.Config{LedgerSize: 4})
	r.beat(fleet(0, 6)...)
	reader := r.NewReader(engine.ReaderConfig{SinceRev: new(uint64(2))})
	u, err := reader.Next(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, testkit.Brief(u.Events), []string{"w0002 joined", "w0003 joined", "w0004 joined", "w0005 joined"})
	for rev, behind := range map[uint64]bool{0: true, 1: true, 2: false, 6: false, 7: true} {
		testkit.Equal(t, r.NewReader(engine.ReaderConfig{SinceRev: &rev}).Behind(), behind)
		testkit.Equal(t, r.NewReader(engine.ReaderConfig{Cursor: reader.Cursor(rev)}).Behind(), behind)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err = reader.Next(ctx)
	testkit.ErrorIs(t, err, context.DeadlineExceeded)

	r.beat(fleet(6, 11)...)
	r.Close()
	u, err = reader.Next(ctx)
	testkit.Must(t, err)
	testkit.Equal(t, []int{int(u.Snapshot.Rev), len(slices.Collect(u.Snapshot.Streams))}, []int{11, 11})
	_, err = reader.Next(t.Context())
	testkit.ErrorIs(t, err, engine.ErrClosed)
}

func TestEventTextIsSafeForATerminal(t *testing.T) {
	ev := engine.Event{
		Cause: engine.CauseFailed, From: engine.Alive, To: engine.Dead, Reason: "a\nb",
		Stream: engine.Stream{ID: "a\u202e", Activity: "\x1b[2J", Error: "\r"},
	}
	testkit.Equal(t, ev.String(), `"a\u202e": alive -> dead (failed) "\x1b[2J" error "\r": "a\nb"`)
}

func TestBadNewsOutlastsTheLedger(t *testing.T) {
	r := newRig(t, engine.Config{LedgerSize: 2})
	reader := r.NewReader(engine.ReaderConfig{SinceRev: new(uint64)})
	r.beat(engine.Beat{ID: "retried", Goodbye: true, Error: "oops"}, engine.Beat{ID: "retried"}, engine.Beat{ID: "z", Goodbye: true, Error: "x"})

	events := r.want("0s retried failed", "0s retried snapshot >alive", "0s z snapshot >dead")
	testkit.Equal(t, events[0].Error, "oops")
	u, err := reader.Next(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, u.Snapshot.Missed, events[:1])
}

func TestACursorFromAnEarlierLifeMissesNothingOfThisOne(t *testing.T) {
	cursor := newRig(t, coarse).NewReader(engine.ReaderConfig{}).Cursor(0)
	r := newRig(t, coarse)
	testkit.Must(t, r.Restore([]engine.Stream{{ID: "a", State: engine.Alive}}))
	r.beat(engine.Beat{ID: "a", Goodbye: true, Error: "oops"}, engine.Beat{ID: "a"})

	reader := r.NewReader(engine.ReaderConfig{Cursor: cursor})
	u, err := reader.Next(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, testkit.Brief(u.Events), []string{"engine blind", "a failed", "a revived"})

	// One that is cut off in the middle still gets the rest, and its snapshot.
	reader = r.NewReader(engine.ReaderConfig{Cursor: reader.Cursor(u.Events[1].Rev)})
	u, err = reader.Next(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, testkit.Brief(u.Events), []string{"a revived"})
	u, err = reader.Next(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, r.NewReader(engine.ReaderConfig{Cursor: reader.Cursor(u.Snapshot.Rev)}).Behind(), false)
}

func TestAReaderCanAskForALargeSnapshotInOrder(t *testing.T) {
	eng := testkit.Engine(t, engine.Config{})
	for i := range 10_100 {
		testkit.Must(t, eng.Observe(engine.Beat{ID: fmt.Sprint("w", i)}))
	}
	update, err := eng.NewReader(engine.ReaderConfig{Sorted: true}).Next(t.Context())
	testkit.Must(t, err)
	var ids []string
	for st := range update.Snapshot.Streams {
		ids = append(ids, st.ID)
	}
	testkit.Equal(t, len(ids), 10_100)
	testkit.Equal(t, slices.IsSorted(ids), true)
}
