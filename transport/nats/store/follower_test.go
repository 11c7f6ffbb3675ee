package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/engine/cron"
	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/storecore/storetest"
	"github.com/vitals/vitals/internal/testkit"
)

// record returns the stream as the bucket has it now.
func (r *rig) record(id string) engine.Stream {
	r.Helper()
	e, err := r.kv().Get(r.Context(), streamKey(id))
	if err != nil {
		return engine.Stream{}
	}
	record, err := storecore.DecodeRecord(id, e.Value())
	testkit.Must(r, err)
	return record.Stream
}

func TestWhatAFollowerAcknowledgesIsStored(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "w", Incarnation: 1, Seq: 1, Replies: true}, a, b)
	beat(engine.Beat{ID: "w", Incarnation: 1, Seq: 2, Replies: true}, a) // it has begun more work
	nightly, err := cron.Parse("30 2 * * *", "Europe/Paris")
	testkit.Must(t, err)
	acknowledged := func(err error) engine.Stream {
		t.Helper()
		testkit.Must(t, err)
		b.Stored("w")
		return r.record("w")
	}

	testkit.Equal(t, acknowledged(b.Expect("w", engine.WithSchedule(nightly))).Policy, engine.Policy{Cron: "30 2 * * *", TZ: "Europe/Paris"})
	testkit.Equal(t, acknowledged(b.Expect("w", engine.WithInterval(time.Hour))).Policy, engine.Policy{Interval: time.Hour})
	testkit.Equal(t, acknowledged(b.Mute("w", time.Hour)).MutedUntil, r.Clock.Now().Add(time.Hour))
	testkit.Equal(t, acknowledged(b.Mute("w", 0)).Muted, false)
	testkit.Equal(t, acknowledged(b.Cancel("w", 0, "requeued")).Cancels, []engine.Cancellation{{Incarnation: 1, Seq: 1, Reason: "requeued"}})

	failure := engine.Beat{ID: "w", Incarnation: 1, Seq: 3, Goodbye: true, Error: "disk"}
	testkit.Equal(t, acknowledged(b.Observe(failure)).Error, "disk") // though the leader never heard it
	failure = engine.Beat{ID: "w", Goodbye: true, Error: "a ping, which both hear"}
	beat(failure, a)
	testkit.Equal(t, acknowledged(b.Observe(failure)).Error, failure.Error)

	b.Forget("w")
	testkit.Equal(t, acknowledged(nil).State, 0)
	a.Announced("w joined", "w expected", "w expected", "w muted", "w unmuted", "w cancelled", "w failed", "w acknowledged", "w failed", "w forgotten")
}

func TestFollowerStoresManyGoodbyesInOneCall(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	var ids []string
	for i := range maxRequest + 20 {
		ids = append(ids, fmt.Sprint("job", i))
		beat(engine.Beat{ID: ids[i], Incarnation: 1, Goodbye: true}, a, b)
	}
	b.Stored(ids...)
	testkit.Equal(t, r.record(ids[len(ids)-1]).State, engine.Left)
	testkit.Equal(t, len(a.News()), len(ids))
}

func TestFollowerAdoptsTheLeadersOrdersAndHistory(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "w", Incarnation: 1, Seq: 1, Replies: true}, a, b)
	testkit.Must(t, errors.Join(a.Expect("w", engine.WithGrace(time.Minute)), a.Mute("w", time.Hour), a.Cancel("w", 0, "requeued")))
	want, _ := a.Stream("w")
	testkit.Eventually(t, "the follower has the orders", func() bool {
		got, _ := b.Stream("w")
		return storecore.SameOrders(&got, &want)
	})
	b.settled(a)
	for _, id := range []string{"w", ""} {
		history, err := b.History(t.Context(), id)
		testkit.Must(t, err)
		testkit.Equal(t, testkit.Brief(history)[:4], []string{"w joined", "w expected", "w muted", "w cancelled"})
	}
	a.Announced() // nothing has come back
	testkit.Equal(t, b.Stores(), []engine.StoreStatus{{Name: "vitals", Shared: true}})
}

func TestOrdersOnTwoReplicasDoNotUndoEachOther(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "w"}, a, b)
	labels := map[string]string{"owner": "payments"}
	a.Held(func() { // so that the follower cannot know of the leader's
		testkit.Must(t, errors.Join(a.Expect("w", engine.WithInterval(time.Hour)), a.Mute("w", time.Hour)))
		testkit.Must(t, b.Expect("w", engine.WithLabels(labels)))
	})
	b.Stored("w")
	for _, p := range []*replica{a, b} {
		testkit.Eventually(t, "both have all", func() bool {
			st, _ := p.Stream("w")
			return st.Muted && st.Policy.Interval == time.Hour && st.Policy.Labels["owner"] == "payments"
		})
	}
}

func TestWriteOnAFollowerWaitsForTheTakeover(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "w"}, a, b)
	a.Stored("w")
	a.Kill()
	testkit.Must(t, b.Mute("w", time.Hour))
	b.Stored("w")
	testkit.Equal(t, r.record("w").Muted, true)
}

func TestLeaderOfFormatOneAcknowledgesNothing(t *testing.T) {
	r := newRig(t)
	r.put(leaseKey, []byte(`{"v":1,"origin":"A","term":"B","holder":"old","duration_ms":3600000}`))
	_, err := r.nc.Subscribe("_VITALS.vitals", func(msg *nats.Msg) { _ = msg.Respond(nil) }) // as it does to what it cannot read
	testkit.Must(t, errors.Join(err, r.nc.Flush()))
	b := r.start("b")
	testkit.Must(t, b.Expect("job"))
	testkit.Eventually(t, "the follower says why", func() bool { return b.store.Err() != nil })
	testkit.Contains(t, b.store.Err().Error(), "another release")
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	testkit.ErrorIs(t, b.Sync(ctx, "job"), engine.ErrUnavailable)

	r.put(leaseKey, []byte(`{"v":1,"origin":"A","term":"B","holder":"","duration_ms":3600000}`))
	b.Announced("job expected")
	r.stored("job", engine.Pending)
}

// badNews has the replicas hear one of each kind of bad news that changes no state. Each
// round has the same kinds, and returns what it should be announced as.
func (r *rig) badNews(round uint64, replicas ...*replica) []string {
	seq := 10 * round
	beat(engine.Beat{ID: "overlaps", Incarnation: round, Seq: 2, Goodbye: true, Error: "late"}, replicas...)
	beat(engine.Beat{ID: "dead", Goodbye: true, Error: "again"}, replicas...)
	beat(engine.Beat{ID: "errs", Incarnation: 1, Seq: seq, Error: "disk"}, replicas...)
	beat(engine.Beat{ID: "errs", Incarnation: 1, Seq: seq + 1}, replicas...)
	beat(engine.Beat{ID: "hung", Incarnation: 1, Seq: seq, Stalled: time.Hour, Stalls: []engine.Stall{{Task: round + 1, For: time.Hour}}}, replicas...)
	beat(engine.Beat{ID: "job", Incarnation: round, Goodbye: true, Error: "disk"}, replicas...)
	r.Clock.Advance(3 * time.Second)
	return []string{"overlaps failed", "dead failed", "errs error", "errs cleared", "hung stuck", "job failed", "job missed"}
}

func TestBadNewsIsAnnouncedOnceAcrossATakeover(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	r.Clock.Advance(time.Minute) // the follower's start is a pause
	for _, p := range []*replica{a, b} {
		testkit.Must(t, p.Expect("job", engine.WithInterval(2*time.Second), engine.WithGrace(time.Millisecond)))
	}
	beat(engine.Beat{ID: "overlaps", Incarnation: 100, Seq: 1}, a, b)
	beat(engine.Beat{ID: "dead", Goodbye: true, Error: "first"}, a, b)
	beat(engine.Beat{ID: "errs", Incarnation: 1, Seq: 1}, a, b)
	beat(engine.Beat{ID: "hung", Incarnation: 1, Seq: 1, Stalled: time.Hour, Stalls: []engine.Stall{{Task: 1, For: time.Hour}}}, a, b)
	b.Stored("job")
	r.Clock.Advance(3 * time.Second)
	a.News()

	a.Announced(r.badNews(1, a, b)...)
	a.Stored("job")
	a.nc.Close() // from here it announces, and cannot store
	want := r.badNews(2, a, b)
	testkit.Eventually(t, "the old leader has told all", func() bool {
		told := storetest.Brief(a.Attempts())
		return len(told) > len(want) && slices.Equal(told[len(told)-len(want):], want)
	})
	a.Kill()

	got := b.Announced(want...)
	for _, ev := range got {
		if !slices.ContainsFunc(a.Attempts(), func(old Event) bool { return old.ID == ev.ID && old.Cause == ev.Cause }) {
			t.Errorf("%v is repeated under a new id", ev)
		}
	}
}

func TestCrashLoopIsAnnouncedOnceAcrossATakeover(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	var loops []string
	count := func(events []Event) {
		for _, ev := range events {
			if ev.Cause == engine.CauseCrashLoop {
				loops = append(loops, ev.Stream.ID)
			}
		}
	}
	run := uint64(0)
	crash := func(ids ...string) {
		for range 8 {
			run++
			for _, id := range ids {
				beat(engine.Beat{ID: id, Incarnation: run, Seq: 1}, b)
				_ = a.Observe(engine.Beat{ID: id, Incarnation: run, Seq: 1}) // until it is killed
			}
			r.Clock.Advance(6 * time.Second)
		}
	}
	crash("before")
	count(a.News())
	a.Stored("before")
	a.Kill()
	crash("before", "in the gap")
	count(b.News())
	crash("before", "in the gap")
	count(b.News())
	testkit.Equal(t, loops, []string{"before", "in the gap"})
}

func TestBadNewsThatAFollowerHearsLateIsNotAnnouncedAgain(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "w", Incarnation: 2, Seq: 1}, a, b)
	late := func(seq uint64, p *replica) {
		beat(engine.Beat{ID: "w", Incarnation: 1, Seq: 9, Goodbye: true, Error: "late"}, p)
		beat(engine.Beat{ID: "w", Incarnation: 2, Seq: seq, Error: "disk"}, p)
	}
	late(2, a)
	a.Announced("w joined", "w failed", "w error")
	a.Stop()
	b.Announced()
	late(3, b)
	b.Announced()
}

func TestBlindLeaderHandsOverToAFollowerThatHears(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	var cut atomic.Bool
	for _, p := range []*replica{a, b} {
		src, err := p.NewSource(engine.SourceConfig{Name: "nats", Probe: func(context.Context) error {
			if p == a && cut.Load() {
				return errors.New("cut off")
			}
			return nil
		}})
		testkit.Must(t, err)
		testkit.Must(t, src.Observe(engine.Beat{ID: "w"}))
	}
	a.Announced("w joined")
	cut.Store(true)
	r.Clock.Advance(time.Minute)

	b.Announced("w timeout")
	testkit.Eventually(t, "the old leader follows", func() bool { return !a.store.Leading() })
	r.renewed(10)
	testkit.Equal(t, b.store.Leading(), true)
}
