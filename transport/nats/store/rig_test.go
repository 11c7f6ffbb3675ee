package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a real server and engines on one fake clock. Leases run in real time.
type rig struct {
	*testing.T
	srv   *natstest.Server
	nc    *nats.Conn
	clock *clocktest.Clock
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	srv := natstest.Start(t, natstest.JetStream)
	return &rig{t, srv, srv.Connect(), clocktest.New()}
}

// A replica is an engine, its store and what it has announced.
type replica struct {
	*engine.Engine
	rig   *rig
	store *Store
	nc    *nats.Conn

	mu     sync.Mutex
	events []Event
	read   int
	refuse error // what Announce returns, after taking the events
}

func (r *rig) engine(cfg engine.Config) *engine.Engine {
	cfg.Clock = r.clock
	return testkit.Engine(r, cfg)
}

func (r *rig) start(name string) *replica {
	r.Helper()
	return r.startOn(r.srv.Connect(), r.engine(engine.Config{}), Config{Name: name})
}

func (r *rig) startOn(nc *nats.Conn, eng *engine.Engine, cfg Config) *replica {
	r.Helper()
	p := &replica{Engine: eng, rig: r, nc: nc}
	if cfg.Lease == 0 {
		cfg.Lease = time.Second
	}
	cfg.Announce = func(_ context.Context, events []Event) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.events = append(p.events, events...)
		return p.refuse
	}
	var err error
	p.store, err = Open(r.Context(), nc, eng, cfg)
	testkit.Must(r, err)
	r.Cleanup(p.kill)
	return p
}

// pair starts a leader and a follower.
func (r *rig) pair() (leader, follower *replica) {
	r.Helper()
	leader, follower = r.start("a"), r.start("b")
	testkit.Equal(r, []bool{leader.store.Leading(), follower.store.Leading()}, []bool{true, false})
	return leader, follower
}

// kill ends the replica with no last word to the server.
func (p *replica) kill() {
	p.nc.Close()
	p.Close()
	_ = p.store.Close()
}

func (p *replica) stop() {
	p.rig.Helper()
	p.Close()
	testkit.Must(p.rig, p.store.Close())
}

func (p *replica) lead() {
	p.rig.Helper()
	testkit.Eventually(p.rig, "the replica leads", p.store.Leading)
}

func beat(b engine.Beat, replicas ...*replica) {
	for _, p := range replicas {
		testkit.Must(p.rig, p.Observe(b))
	}
}

// news returns the events about streams since the last call. A marker sent after
// them shows that there are no more, and that the leader has read its ledger.
func (p *replica) news() (events []Event) {
	p.rig.Helper()
	p.lead()
	marker := fmt.Sprint("marker ", time.Now().UnixNano())
	for _, step := range []func(){func() { beat(engine.Beat{ID: marker, Goodbye: true}, p) }, func() { p.Forget(marker) }} {
		step()
		_, present := p.Stream(marker)
		testkit.Eventually(p.rig, "the marker is announced", func() bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			return slices.ContainsFunc(p.events[p.read:], func(ev Event) bool {
				return ev.Stream.ID == marker && present != (ev.Cause == engine.CauseForgotten)
			})
		})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	events, p.read = slices.Clone(p.events[p.read:]), len(p.events)
	return slices.DeleteFunc(events, func(ev Event) bool {
		return ev.Cause != engine.CauseMassSilence && (ev.Stream.ID == "" || strings.HasPrefix(ev.Stream.ID, "marker "))
	})
}

// announced checks the news, and returns it.
func (p *replica) announced(want ...string) []Event {
	p.rig.Helper()
	events := p.news()
	var got []string
	for _, ev := range events {
		got = append(got, testkit.Brief([]engine.Event{ev.Event})...)
	}
	testkit.Equal(p.rig, got, want)
	return events
}

// kv is the bucket as any client sees it.
func (r *rig) kv() jetstream.KeyValue {
	r.Helper()
	js, err := jetstream.New(r.nc)
	testkit.Must(r, err)
	kv, err := js.KeyValue(r.Context(), "vitals")
	if err != nil {
		kv, err = js.CreateKeyValue(r.Context(), jetstream.KeyValueConfig{Bucket: "vitals"})
	}
	testkit.Must(r, err)
	return kv
}

// stored waits until the bucket has id in the given state, or lacks it for zero.
func (r *rig) stored(id string, state engine.State) {
	r.Helper()
	kv := r.kv()
	testkit.Eventually(r, fmt.Sprintf("%s is stored as %q", id, state), func() bool {
		var got record
		if e, err := kv.Get(r.Context(), streamKey(id)); err == nil {
			got, _ = decode[record](e.Value())
		}
		return got.State == state
	})
}

// renewed waits until the leader has written its lease n more times.
func (r *rig) renewed(n int) {
	r.Helper()
	kv, seen := r.kv(), map[uint64]bool{}
	testkit.Eventually(r, "the lease is renewed", func() bool {
		e, err := kv.Get(r.Context(), leaseKey)
		testkit.Must(r, err)
		seen[e.Revision()] = true
		return len(seen) > n
	})
}

// size returns how many entries the bucket holds, deletions included.
func (r *rig) size() uint64 {
	r.Helper()
	status, err := r.kv().Status(r.Context())
	testkit.Must(r, err)
	return status.Values()
}
