package store

import (
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/testkit"
)

// The tests in this file are of writes that come at a bad moment.

// byHand opens a follower that does nothing unless the test calls its methods. It calls
// asked with each id that it is about to handle.
func (r *rig) byHand(asked func(id string)) *Store {
	r.Helper()
	s, err := newStore(r.srv.Connect(), r.Engine(engine.Config{}), Config{Name: "by hand", Lease: time.Hour, Keep: func(id string) bool {
		asked(id)
		return true
	}})
	testkit.Must(r, err)
	_, err = s.open(r.Context())
	testkit.Must(r, err)
	return s
}

func (r *rig) startSteady(name string) *replica {
	r.Helper()
	return r.startOn(r.srv.Connect(), r.Engine(engine.Config{}), Config{Name: name, Lease: time.Hour})
}

func TestForgetDuringATakeoverIsNotUndone(t *testing.T) {
	r := newRig(t)
	a := r.startSteady("a")
	testkit.Must(t, errors.Join(a.Expect("retired"), a.Expect("kept")))
	a.Stored("retired")
	var b *Store
	var armed atomic.Bool
	b = r.byHand(func(id string) {
		if id == "kept" && armed.CompareAndSwap(true, false) { // the takeover has begun to restore
			b.eng.Forget("retired")
		}
	})
	a.Stop()
	testkit.Must(t, b.catchUp(t.Context()))

	armed.Store(true)
	term, err := b.takeOver()
	testkit.Must(t, err)
	testkit.Must(t, b.lead(storecore.NoWait, term))
	testkit.Equal(t, r.record("retired").State, 0)
	testkit.Equal(t, r.record("kept").State, engine.Pending)
}

func TestCompleteReadingFindsTheDeletionOfAStreamThatWasNeverStored(t *testing.T) {
	r := newRig(t)
	a, b := r.startSteady("a"), r.byHand(func(string) {})
	rereadAfterABeat := func() int {
		testkit.Must(t, b.eng.Observe(engine.Beat{ID: "job"}))
		b.backend.stale = true
		testkit.Must(t, b.catchUp(t.Context()))
		return len(b.eng.Streams())
	}
	a.Held(func() {
		beat(engine.Beat{ID: "job"}, a)
		a.Forget("job")
	})
	a.Stored("job")
	testkit.Equal(t, rereadAfterABeat(), 0)
	testkit.Equal(t, rereadAfterABeat(), 1) // a deletion acts once
}

func TestCompleteReadingFindsADeletionAfterTheBucketWasLost(t *testing.T) {
	var dir string
	r := newRig(t, func(o *server.Options) { dir = o.StoreDir })
	a := r.startSteady("a")
	for range 100 { // so that the new bucket's sequence numbers are lower
		a.Stored("x")
	}
	b := r.byHand(func(string) {})
	r.srv.Stop()
	testkit.Must(t, os.RemoveAll(dir))
	testkit.Must(t, b.eng.Observe(engine.Beat{ID: "job"}))
	a.Held(func() {
		beat(engine.Beat{ID: "job"}, a)
		a.Forget("job")
	})
	r.srv.Restart()
	a.Stored("job")
	testkit.Eventually(t, "b is connected", b.nc.IsConnected)
	b.backend.stale = true
	testkit.Must(t, b.catchUp(t.Context()))
	testkit.Equal(t, len(b.eng.Streams()), 0)
}

func TestDeletionThatSurvivesARollbackDoesNotActAgain(t *testing.T) {
	var dir string
	r := newRig(t, func(o *server.Options) { dir = o.StoreDir })
	a, b := r.startSteady("a"), r.byHand(func(string) {})
	commitAndRead := func() {
		for range 5 {
			a.Stored("x")
		}
		testkit.Eventually(t, "b has read all", func() bool {
			return b.catchUp(t.Context()) == nil && !b.backend.stale
		})
	}
	beat(engine.Beat{ID: "job"}, a)
	a.Stored("job")
	a.Forget("job")
	commitAndRead()

	backup := t.TempDir()
	r.srv.Stop()
	testkit.Must(t, os.CopyFS(backup, os.DirFS(dir)))
	r.srv.Restart()
	commitAndRead()
	r.srv.Stop()
	testkit.Must(t, errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(backup))))
	testkit.Must(t, b.eng.Observe(engine.Beat{ID: "job"})) // the next run, which only b hears
	r.srv.Restart()
	commitAndRead()
	testkit.Equal(t, b.backend.repairs, 1)
	testkit.Equal(t, len(b.eng.Streams()), 1)
}

func TestFollowerReadsADeletionAtOnce(t *testing.T) {
	r := newRig(t)
	a, b := r.startSteady("a"), r.startSteady("b") // by itself, b reads the bucket every 12 minutes
	testkit.Eventually(t, "b has heard of a deletion", func() bool {
		beat(engine.Beat{ID: "job"}, a, b)
		a.Forget("job")
		time.Sleep(100 * time.Millisecond) // a Sync would tell the followers too
		return len(ids(b)) == 0
	})
}

func TestServersMarkerIsNotADeletion(t *testing.T) {
	r := newRig(t)
	r.startSteady("a")
	b := r.byHand(func(string) {})
	testkit.Must(t, b.eng.Observe(engine.Beat{ID: "job"}))

	// This is what a bucket with LimitMarkerTTL gets when an old deletion of the id expires.
	_, err := r.js().PublishMsg(t.Context(), &nats.Msg{
		Subject: "$KV.vitals." + streamKey("job"), Header: nats.Header{jetstream.MarkerReasonHeader: {"MaxAge"}},
	})
	testkit.Must(t, err)
	testkit.Must(t, b.catchUp(t.Context()))
	testkit.Equal(t, len(b.eng.Streams()), 1)
}

func TestOrdersOutliveATermThatStoresNothing(t *testing.T) {
	r := newRig(t)
	a := r.startSteady("a")
	testkit.Must(t, a.Expect("job"))
	a.Stored("job")
	b := r.byHand(func(string) {})
	testkit.Must(t, b.eng.Mute("job", time.Hour))
	a.Stop()
	testkit.Must(t, b.catchUp(t.Context()))
	term, err := b.takeOver()
	testkit.Must(t, err)

	c := r.startSteady("by hand") // it takes a lease in its own name at once
	c.News()
	testkit.ErrorIs(t, b.lead(t.Context(), term), storecore.ErrDeposed)
	b.stepDown(term.StoredRev())
	testkit.Must(t, b.forwardLast())
	testkit.Equal(t, r.record("job").Muted, true)
}

func TestRefusalReachesASyncThatComesAfterIt(t *testing.T) {
	r := newRig(t)
	a := r.startOn(r.srv.Connect(), r.Engine(engine.Config{MaxStreams: 1}), Config{Name: "a", Lease: time.Hour})
	b := r.start("b")
	testkit.Must(t, a.Expect("the only one"))
	testkit.Must(t, b.Expect("one too many"))
	b.Stored("the only one") // as another client's write does, this passes on all orders

	testkit.ErrorIs(t, b.Sync(t.Context(), "one too many"), engine.ErrUnavailable, "refused")
}

func TestBatchesShrinkUntilTheyRenewTheLeaseInTime(t *testing.T) {
	t.Parallel()
	p := newPace(time.Second)
	settle := func(cost func(entries int) time.Duration) int {
		for range 10 {
			p.record(p.entries(), cost(p.entries()))
		}
		return p.entries()
	}
	testkit.Equal(t, settle(func(int) time.Duration { return time.Millisecond }), maxBatch)
	testkit.Equal(t, settle(func(n int) time.Duration { return time.Duration(n) * 5 * time.Millisecond }), 124)
	testkit.Equal(t, settle(func(int) time.Duration { return time.Minute }), minBatch)

	p.record(0, time.Millisecond) // a bare renewal says nothing of batches
	testkit.Equal(t, p.entries(), minBatch)
}
