package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore/storetest"
	"github.com/vitals/vitals/internal/testkit"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestNewLeaderAnnouncesWhatTheOldOneMissed(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "long dead"}, a, b)
	r.Clock.Advance(16 * time.Second)
	for _, id := range []string{"dies", "comes back", "restarts"} {
		beat(engine.Beat{ID: id, Incarnation: 1}, a, b)
		r.stored(id, engine.Alive)
		r.Clock.Advance(time.Second)
	}
	old := a.News()
	testkit.Equal(t, len(b.Attempts()), 0)

	a.Kill()
	beat(engine.Beat{ID: "restarts", Incarnation: 2}, b)
	r.Clock.Advance(9 * time.Second)
	beat(engine.Beat{ID: "restarts", Incarnation: 2}, b) // or all three would be a mass silence
	r.Clock.Advance(5500 * time.Millisecond)
	beat(engine.Beat{ID: "comes back", Incarnation: 1}, b)
	beat(engine.Beat{ID: "new"}, b)
	events := b.Announced("restarts restarted", "dies timeout", "comes back timeout", "comes back revived", "new joined")
	testkit.Equal(t, events[0].Replaced, 1)
	testkit.Equal(t, events[1].String(), "dies: alive -> dead (timeout)")
	testkit.Equal(t, events[0].Rev > old[len(old)-1].Rev, true)
}

func TestRepeatedEventHasTheSameID(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "w"}, a, b)
	r.stored("w", engine.Alive)
	joined := a.Announced("w joined")[0]

	a.Stored("w")
	a.nc.Close()
	r.Clock.Advance(16 * time.Second)
	testkit.Eventually(t, "the death is announced", func() bool { return slices.Contains(storetest.Brief(a.Attempts()), "w timeout") })
	a.Kill()
	attempts := a.Attempts()
	first := attempts[len(attempts)-1]
	testkit.Equal(t, b.Announced("w timeout")[0].ID, first.ID)

	beat(engine.Beat{ID: "w"}, b)
	r.Clock.Advance(time.Minute)
	ids := map[string]bool{joined.ID: true, first.ID: true}
	for _, ev := range b.Announced("w revived", "w timeout") {
		ids[ev.ID] = true
	}
	testkit.Equal(t, len(ids), 4)
}

func TestFollowerThatMissedBeatsAnnouncesNothingFalse(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	for _, id := range []string{"left", "revived", "hung", "restarted"} {
		beat(engine.Beat{ID: id, Incarnation: 1, Seq: 1, Progress: 1}, a, b)
	}
	// Only the leader hears these.
	r.Clock.Advance(time.Second)
	beat(engine.Beat{ID: "left", Incarnation: 1, Seq: 2, Goodbye: true}, a)
	beat(engine.Beat{ID: "restarted", Incarnation: 2, Seq: 1}, a)
	for seq := range uint64(4) {
		beat(engine.Beat{ID: "hung", Incarnation: 1, Seq: 2 + seq, Progress: 2}, a)
		beat(engine.Beat{ID: "restarted", Incarnation: 2, Seq: 2 + seq}, a)
		if seq == 2 {
			beat(engine.Beat{ID: "hung", Incarnation: 1, Seq: 2 + seq, Progress: 2}, b)
		}
		r.Clock.Advance(5 * time.Second)
	}
	beat(engine.Beat{ID: "revived", Incarnation: 1, Seq: 9}, a)
	beat(engine.Beat{ID: "never heard"}, a)
	// The follower has counted too few beats to call this one stuck.
	beat(engine.Beat{ID: "hung", Incarnation: 1, Seq: 9, Progress: 2}, a, b)
	a.Stop()

	b.Announced()
	for id, state := range map[string]engine.State{
		"left": engine.Left, "revived": engine.Alive, "hung": engine.Stuck, "restarted": engine.Alive, "never heard": engine.Alive,
	} {
		st, _ := b.Stream(id)
		testkit.Equal(t, id+" "+st.State.String(), id+" "+state.String())
	}
	r.Clock.Advance(time.Minute)
	deaths := b.News()[1:] // after the mass silence
	testkit.Equal(t, len(deaths), 4)
	for _, ev := range deaths {
		testkit.Equal(t, ev.To, engine.Dead)
	}
}

func TestFollowerThatHasJustStartedLosesNoDeath(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "before"}, a)
	r.Clock.Advance(10 * time.Second)
	beat(engine.Beat{ID: "after"}, a)
	r.stored("after", engine.Alive)
	b := r.start("b")
	r.Clock.Advance(6 * time.Second)
	r.stored("before", engine.Dead)
	a.Kill()

	b.Announced()
	r.Clock.Advance(time.Minute)
	b.Announced("after timeout")
}

func TestMassSilenceInTheGapComesBeforeItsDeaths(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	want := []string{"engine mass_silence"}
	for i := range 10 {
		id := fmt.Sprint("w", i)
		beat(engine.Beat{ID: id}, a, b)
		r.stored(id, engine.Alive)
		want = append(want, id+" timeout")
	}
	a.Kill()
	r.Clock.Advance(16 * time.Second)
	b.Announced(want...)
}

func TestExpectAndForgetOnEitherReplicaReachBoth(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	for _, pair := range [][2]*replica{{a, b}, {b, a}} {
		here, there := pair[0], pair[1]
		testkit.Must(t, here.Expect("job", engine.WithInterval(time.Hour)))
		testkit.Eventually(t, "both expect it", func() bool {
			st, _ := there.Stream("job")
			return st.Expected && st.Policy.Interval == time.Hour
		})
		r.stored("job", engine.Pending)
		here.Forget("job")
		testkit.Eventually(t, "both forget it", func() bool { return len(there.Streams()) == 0 })
		r.stored("job", 0)
		a.Announced("job expected", "job forgotten")
	}

	// With no leader to tell, they wait for the takeover.
	testkit.Must(t, a.Expect("retired"))
	testkit.Eventually(t, "both expect it", func() bool { _, ok := b.Stream("retired"); return ok })
	a.Kill()
	b.Forget("retired")
	testkit.Must(t, b.Expect("hired"))
	b.Announced("retired forgotten", "hired expected")
}

func TestStreamThatIsForgottenBeforeItIsStoredStaysForgotten(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	a.Announced()
	a.Held(func() { // so that both changes are in one commit
		beat(engine.Beat{ID: "job", Incarnation: 1, Goodbye: true, Error: "disk full"}, a, b)
		a.Forget("job")
	})
	a.Stored("job")
	a.Announced("job failed", "job forgotten")
	a.Kill()
	b.Announced()
	testkit.Equal(t, ids(b), nil)
}

func TestDeposedLeaderCannotWrite(t *testing.T) {
	r := newRig(t)
	a, proxy := r.startBehind("a")
	b := r.start("b")
	beat(engine.Beat{ID: "w"}, a, b)
	r.stored("w", engine.Alive)

	proxy.Cut()
	beat(engine.Beat{ID: "w", Goodbye: true}, a)
	testkit.Must(t, a.Expect("job"))
	b.Lead()
	proxy.Heal() // delivers the writes that were held back
	testkit.Eventually(t, "the old leader follows", func() bool { return !a.store.Leading() })
	r.stored("job", engine.Pending) // passed on, since it could not be stored
	r.stored("w", engine.Alive)
	b.Announced("job expected")
}

func TestReplicasThatStartTogetherElectOneLeader(t *testing.T) {
	r := newRig(t)
	stores, errs := make([]*Store, 4), make([]error, 4)
	var wg sync.WaitGroup
	for i := range stores {
		nc, eng := r.srv.Connect(), r.Engine(engine.Config{})
		wg.Go(func() {
			stores[i], errs[i] = Open(t.Context(), nc, eng, Config{Name: fmt.Sprint(i), Lease: time.Minute})
		})
	}
	wg.Wait()
	testkit.Must(t, errors.Join(errs...))
	leaders := 0
	for _, st := range stores {
		if st.Leading() {
			leaders++
		}
		testkit.Must(t, st.Close())
	}
	testkit.Equal(t, leaders, 1)
}

func TestFailoverOnACluster(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t, 3, natstest.JetStream)
	r := rigOn(t, cluster[0], cluster.Connect())
	cfg := Config{Name: "a", Lease: time.Minute}
	a := r.startOn(cluster[1].Connect(), r.Engine(engine.Config{}), cfg)
	cfg.Name = "b"
	b := r.startOn(cluster[2].Connect(), r.Engine(engine.Config{}), cfg)
	testkit.Equal(t, r.stream().CachedInfo().Config.Replicas, 3)

	const n = maxBatch + 100
	for i := range n {
		beat(engine.Beat{ID: fmt.Sprint("w", i)}, a)
	}
	a.Stop()
	b.Announced()
	testkit.Equal(t, len(b.Streams()), n)
	_, err := a.store.backend.bucket.commit([]entry{{key: streamKey("w0")}}, lease{}, a.store.backend.leaseSeq)
	testkit.ErrorIs(t, err, errLeaseChanged)
	r.stored("w0", engine.Alive)
}

func TestPublishSendsIDsAndNewsOfASourceOnce(t *testing.T) {
	r := newRig(t)
	sub, err := r.nc.SubscribeSync("vitals.event.>")
	testkit.Must(t, err)
	publish := Publish(r.nc, vitalsnats.Config{})
	blind := Event{Event: engine.Event{Cause: engine.CauseBlind, Source: "nats"}, ID: "1"}
	death := Event{Event: engine.Event{To: engine.Dead, Stream: engine.Stream{ID: "a.b/c", State: engine.Dead}}, ID: "2"}
	testkit.Must(t, publish(t.Context(), []Event{blind}))
	testkit.Must(t, publish(t.Context(), []Event{blind, death}))

	for i, subject := range []string{"vitals.event.$source", "vitals.event.a%2Eb"} {
		msg, err := sub.NextMsg(testkit.Patience)
		testkit.Must(t, err)
		var got Event
		testkit.Must(t, json.Unmarshal(msg.Data, &got))
		testkit.Equal(t, got, []Event{blind, death}[i])
		testkit.Equal(t, []string{msg.Subject, msg.Header.Get("Nats-Msg-Id")}, []string{subject, got.ID})
	}
	r.nc.Close()
	testkit.ErrorIs(t, publish(t.Context(), []Event{death}), nats.ErrDisconnected)
}

func TestRollingRestartDoesNotHideALongSilence(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "dies", Interval: time.Minute}, a)
	beat(engine.Beat{ID: "lives", Interval: time.Minute}, a)
	r.stored("lives", engine.Alive)
	r.Clock.Advance(150 * time.Second)
	b := r.start("b")
	beat(engine.Beat{ID: "lives"}, b) // too late for a to hear
	a.Stop()
	b.Announced()
	r.Clock.Advance(time.Minute)
	b.Announced("dies timeout")
}

func TestStreamThatLeftCanBeExpectedAgainOnEitherReplica(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	testkit.Must(t, a.Expect("job"))
	a.Announced("job expected")
	for _, here := range []*replica{a, b} {
		testkit.Eventually(t, "both wait for it", func() bool {
			onA, _ := a.Stream("job")
			onB, _ := b.Stream("job")
			return onA.State == engine.Pending && onB.State == engine.Pending
		})
		r.Clock.Advance(time.Second)
		beat(engine.Beat{ID: "job", Goodbye: true}, a, b)
		r.stored("job", engine.Left)
		r.Clock.Advance(time.Second)
		testkit.Must(t, here.Expect("job"))
		r.stored("job", engine.Pending)
		a.Announced("job goodbye", "job expected")
	}
	a.Kill()
	b.Announced()
	r.Clock.Advance(time.Minute)
	b.Announced("job timeout")
}

func TestDeathAndReturnThatTheLeaderCouldNotAnnounceAreNotLost(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	beat(engine.Beat{ID: "w"}, a, b)
	r.stored("w", engine.Alive)
	a.Refuse(errors.New("pager is down"))

	r.Clock.Advance(16 * time.Second)
	beat(engine.Beat{ID: "w"}, a, b)
	r.renewed(10) // it goes on leading for two leases
	a.Monitor.Kill()
	b.Announced("w timeout", "w revived")
}

func TestTakeoverThatCannotAnnounceLeavesItsEventsToTheNext(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	b.Refuse(errors.New("pager is down"))
	beat(engine.Beat{ID: "new"}, b)
	a.Stop()
	b.Lead()
	b.Stop()
	r.start("c").Announced("new joined")
}
