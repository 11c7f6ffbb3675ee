package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
)

func TestFirstStartIsNotBlindAndCountsFromOne(t *testing.T) {
	a := newRig(t).start("a")
	beat(engine.Beat{ID: "w"}, a)
	testkit.Equal(t, a.announced("w joined")[0].Rev, 1)
	testkit.Equal(t, a.Sight(), []engine.Sight{{Source: "engine"}})
}

func TestWorkerThatDiesDuringARestartIsReportedOnce(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "long dead"}, a)
	r.clock.Advance(16 * time.Second)
	beat(engine.Beat{ID: "dies"}, a)
	beat(engine.Beat{ID: "lives"}, a)
	before := a.announced("long dead joined", "long dead timeout", "dies joined", "lives joined")
	a.stop()

	r.clock.Advance(time.Minute)
	a = r.start("a")
	for range 8 {
		beat(engine.Beat{ID: "lives"}, a)
		r.clock.Advance(5 * time.Second)
	}
	death := a.announced("dies timeout")[0]
	testkit.Equal(t, death.Rev > before[3].Rev, true)
	a.stop()

	a = r.start("a")
	r.clock.Advance(time.Minute)
	a.announced("lives timeout")
}

func TestRestartBringsBackWhatBeatsDoNotRepeat(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	labels := map[string]string{"owner": "päy"}
	testkit.Must(t, a.Expect("nightly/é *.>", engine.WithInterval(24*time.Hour), engine.WithLabels(labels)))
	beat(engine.Beat{ID: "failed", Goodbye: true, Error: "disk", Incarnation: 1<<64 - 1, Seq: 3}, a)
	beat(engine.Beat{ID: "hung", Stalled: time.Minute, Progress: 4, Activity: "lock"}, a)
	want := a.Streams()
	a.stop() // at once, so that the last changes are stored by Close

	a = r.start("a")
	want[1].StuckCount = 3
	testkit.Equal(t, a.Streams(), want)
	a.announced()
}

func TestKilledMonitorDoesNotWaitForItsOwnLease(t *testing.T) {
	r := newRig(t)
	cfg := Config{Name: "a", Lease: time.Hour}
	r.startOn(r.srv.Connect(), r.engine(engine.Config{}), cfg).kill()
	testkit.Equal(t, r.startOn(r.srv.Connect(), r.engine(engine.Config{}), cfg).store.Leading(), true)
}

func TestRevisionsAreNotReusedThoughTheTableIsEmpty(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "w"}, a)
	a.Forget("w")
	old := a.announced("w joined", "w forgotten")
	a.stop()

	a = r.start("a")
	beat(engine.Beat{ID: "w"}, a)
	again := a.announced("w joined")[0]
	testkit.Equal(t, again.Rev > old[1].Rev, true)
	testkit.Equal(t, again.ID == old[0].ID, false)
}

func TestBeatsAreNotStored(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "w", Progress: 1}, a)
	r.stored("w", engine.Alive)
	first, err := r.kv().Get(t.Context(), streamKey("w"))
	testkit.Must(t, err)
	for i := range uint64(100) {
		beat(engine.Beat{ID: "w", Progress: 2 + i, Activity: fmt.Sprint(i)}, a)
	}
	a.stop()
	last, err := r.kv().Get(t.Context(), streamKey("w"))
	testkit.Must(t, err)
	testkit.Equal(t, last.Revision(), first.Revision())
}

func TestForgottenStreamsLeaveTheBucketEvenPastTheLedger(t *testing.T) {
	const n = 1500
	r := newRig(t)
	a := r.startOn(r.srv.Connect(), r.engine(engine.Config{LedgerSize: 16}), Config{Lease: 90 * time.Millisecond})
	each := func(f func(id string)) {
		a.mu.Lock() // holds up Announce, so that the ledger overflows
		defer a.mu.Unlock()
		for i := range n {
			f(fmt.Sprint("w", i))
		}
	}
	each(func(id string) { beat(engine.Beat{ID: id}, a) })
	testkit.Equal(t, len(a.news()), n)
	r.stored("w0", engine.Alive)
	testkit.Eventually(t, "all are stored", func() bool { return r.size() == n+1 })
	each(func(id string) { a.Forget(id) })
	testkit.Equal(t, len(a.news()), n)
	testkit.Eventually(t, "only the lease is left", func() bool { return r.size() == 1 })
}

func TestFailingStoreStopsNoVerdict(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "w"}, a)
	r.stored("w", engine.Alive)

	r.srv.Stop()
	testkit.Eventually(t, "the store fails", func() bool { return a.store.Err() != nil })
	failed := time.Now()
	testkit.Eventually(t, "the lease has run out, which is the hard case", func() bool { return time.Since(failed) > a.store.cfg.Lease })
	r.clock.Advance(16 * time.Second)
	a.announced("w joined", "w timeout")

	r.srv.Restart()
	testkit.Eventually(t, "the store works", func() bool { return a.store.Err() == nil && r.nc.IsConnected() })
	r.stored("w", engine.Dead)
	a.announced()
}

func TestFullStoreSaysSoAndCatchesUpOnceThereIsRoom(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	limit := func(bytes int64) {
		cfg := a.store.bucket.(*bucket).stream
		cfg.MaxBytes = bytes
		_, err := a.store.bucket.(*bucket).js.UpdateStream(t.Context(), cfg)
		testkit.Must(t, err)
	}
	limit(2000)
	for i := range 20 {
		beat(engine.Beat{ID: fmt.Sprint("w", i)}, a)
	}
	testkit.Equal(t, len(a.news()), 20)
	testkit.Eventually(t, "the store fails", func() bool { return a.store.Err() != nil })
	testkit.Contains(t, a.store.Err().Error(), "maximum bytes exceeded")
	limit(-1)
	a.stop()
	testkit.Equal(t, len(r.start("a").Streams()), 20)
}

func TestEventsAreStoredOnlyOnceAnnounced(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	a.mu.Lock()
	a.refuse = errors.New("pager is down")
	a.mu.Unlock()
	beat(engine.Beat{ID: "w"}, a)
	testkit.Eventually(t, "it is tried again", func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return len(a.events) > 1
	})
	testkit.ErrorIs(t, a.store.Err(), a.refuse)
	testkit.ErrorIs(t, a.store.Close(), a.refuse, "not stored")
	testkit.Equal(t, a.events[0], a.events[1])
	testkit.Equal(t, r.size(), 1)
}

func TestTableTooSmallForTheStoreDestroysNothing(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "1"}, a)
	beat(engine.Beat{ID: "2"}, a)
	a.stop()
	_, err := Open(t.Context(), r.nc, r.engine(engine.Config{MaxStreams: 1}), Config{})
	testkit.ErrorIs(t, err, engine.ErrFull)
	testkit.Equal(t, len(r.start("a").Streams()), 2)
}

func TestRestartsDoNotHideALongSilence(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "slow", Interval: time.Minute}, a)
	for range 2 {
		r.clock.Advance(70 * time.Second)
		a.stop()
		a = r.start("a")
		a.announced()
	}
	r.clock.Advance(70 * time.Second)
	a.announced("slow timeout")
}

func TestCrashDoesNotBringBackASilenceThatHasEnded(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "slow", Interval: time.Minute}, a)
	r.clock.Advance(170 * time.Second)
	a.stop()

	a = r.start("a")
	beat(engine.Beat{ID: "slow"}, a)
	beat(engine.Beat{ID: "later", Goodbye: true}, a)
	r.stored("later", engine.Left)
	a.kill()

	a = r.start("a")
	r.clock.Advance(time.Minute)
	a.announced()
}
