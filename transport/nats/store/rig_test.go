package store

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/storecore/storetest"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Place {
		srv := natstest.Start(t, natstest.JetStream)
		r := rigOn(t, srv, srv.Connect())
		return storetest.Place{
			Open: func(eng *engine.Engine, cfg storecore.Config) (storetest.Store, func(), error) {
				return r.place(srv.Connect(), Config{Name: "a", Lease: time.Minute}).Open(eng, cfg)
			},
			Break: func() func() {
				srv.Stop()
				return srv.Restart
			},
			Seed: func(entries []storecore.Entry, head []byte) {
				for _, e := range entries {
					r.put(bucketKey(e.Key), e.Value)
				}
				r.put(leaseKey, head)
			},
		}
	})
}

// A rig is a real server and engines on one fake clock. Leases run in real time.
type rig struct {
	*storetest.Rig
	srv *natstest.Server
	nc  *nats.Conn
}

func newRig(t *testing.T, options ...natstest.Option) *rig {
	t.Parallel()
	srv := natstest.Start(t, append(options, natstest.JetStream)...)
	return rigOn(t, srv, srv.Connect())
}

func rigOn(t *testing.T, srv *natstest.Server, nc *nats.Conn) *rig {
	return &rig{storetest.NewRig(t, storetest.Place{}), srv, nc}
}

type replica struct {
	*storetest.Monitor
	rig   *rig
	store *Store
	nc    *nats.Conn
}

// Kill ends the replica with no last word to the server. A leader first announces what it
// can, so that its successor's news does not depend on how far it had got.
func (p *replica) Kill() {
	if p.store.Leading() && p.nc.IsConnected() {
		p.News()
	}
	p.Monitor.Kill()
}

func (r *rig) place(nc *nats.Conn, cfg Config) storetest.Place {
	return storetest.Place{Open: func(eng *engine.Engine, core storecore.Config) (storetest.Store, func(), error) {
		cfg.Keep, cfg.Announce, cfg.Notifiers = core.Keep, core.Announce, core.Notifiers
		st, err := Open(r.Context(), nc, eng, cfg)
		return st, nc.Close, err
	}}
}

func (r *rig) start(name string) *replica {
	r.Helper()
	return r.startOn(r.srv.Connect(), r.Engine(engine.Config{}), Config{Name: name})
}

func (r *rig) startOn(nc *nats.Conn, eng *engine.Engine, cfg Config) *replica {
	r.Helper()
	if cfg.Lease == 0 {
		cfg.Lease = 2 * time.Second
	}
	m := r.StartIn(r.place(nc, cfg), eng, cfg.Notifiers...)
	return &replica{m, r, m.Store.(*Store), nc}
}

// startBehind starts a replica whose link to the server can be cut.
func (r *rig) startBehind(name string) (*replica, *testkit.Proxy) {
	r.Helper()
	proxy := testkit.NewProxy(r, strings.TrimPrefix(r.srv.URL(), "nats://"))
	nc, err := nats.Connect(proxy.Addr())
	testkit.Must(r, err)
	r.Cleanup(nc.Close)
	return r.startOn(nc, r.Engine(engine.Config{}), Config{Name: name}), proxy
}

// pair starts a leader and a follower.
func (r *rig) pair() (leader, follower *replica) {
	r.Helper()
	leader, follower = r.start("a"), r.start("b")
	testkit.Equal(r, []bool{leader.store.Leading(), follower.store.Leading()}, []bool{true, false})
	return leader, follower
}

func beat(b engine.Beat, replicas ...*replica) {
	for _, p := range replicas {
		storetest.Beat(b, p.Monitor)
	}
}

func (r *rig) js() jetstream.JetStream {
	js, err := jetstream.New(r.nc)
	testkit.Must(r, err)
	return js
}

// kv is the bucket as any client sees it.
func (r *rig) kv() jetstream.KeyValue {
	r.Helper()
	kv, err := r.js().KeyValue(r.Context(), "vitals")
	if err != nil {
		kv, err = r.js().CreateKeyValue(r.Context(), jetstream.KeyValueConfig{Bucket: "vitals"})
	}
	testkit.Must(r, err)
	return kv
}

func (r *rig) stream() jetstream.Stream {
	r.Helper()
	stream, err := r.js().Stream(r.Context(), "KV_vitals")
	testkit.Must(r, err)
	return stream
}

func (r *rig) put(key string, value []byte) {
	r.Helper()
	_, err := r.kv().Put(r.Context(), key, value)
	testkit.Must(r, err)
}

func streamKey(id string) string { return bucketKey(storecore.Key{Kind: storecore.Streams, Name: id}) }

// stored waits until the bucket has id in the given state, or lacks it for zero.
func (r *rig) stored(id string, state engine.State) {
	r.Helper()
	kv := r.kv()
	testkit.Eventually(r, fmt.Sprintf("%s is stored as %q", id, state), func() bool {
		var got storecore.Record
		if e, err := kv.Get(r.Context(), streamKey(id)); err == nil {
			got, _ = storecore.DecodeRecord(id, e.Value())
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
	return r.stream().CachedInfo().State.Msgs
}
