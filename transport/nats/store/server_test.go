package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/nats/natstest"
)

// The tests in this file are of what real deployments do to a bucket.

func ids(p *replica) (ids []string) {
	for _, st := range p.Streams() {
		if !strings.HasPrefix(st.ID, "marker") {
			ids = append(ids, st.ID)
		}
	}
	return ids
}

func TestWritesThatJetStreamLosesAreWrittenAgain(t *testing.T) {
	for _, loss := range []string{"rolled back", "empty disk"} {
		for _, survivor := range []string{"leader", "follower", "both"} {
			t.Run(loss+"/"+survivor, func(t *testing.T) {
				var dir string
				r := newRig(t, func(o *server.Options) { dir = o.StoreDir })
				a, b := r.pair()
				restart := func(f func()) {
					r.srv.Stop()
					f()
					r.srv.Restart()
					testkit.Eventually(t, "the test's client is back", r.nc.IsConnected)
				}
				testkit.Must(t, errors.Join(a.Expect("kept"), a.Expect("forgotten")))
				a.Stored("kept")
				earlier := t.TempDir()
				if loss == "rolled back" {
					restart(func() { testkit.Must(t, os.CopyFS(earlier, os.DirFS(dir))) })
				}
				a.Forget("forgotten")
				testkit.Must(t, a.Expect("later"))
				testkit.Eventually(t, "the follower has it all", func() bool { return strings.Join(ids(b), " ") == "kept later" })
				r.renewed(2)

				restart(func() {
					testkit.Must(t, errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(earlier))))
					switch survivor {
					case "leader":
						b.Monitor.Kill()
					case "follower":
						a.Monitor.Kill()
					}
				})
				last := a
				if survivor != "leader" {
					last = b
				}
				testkit.Must(t, last.Expect("afterwards"))
				testkit.Eventually(t, "the store works", func() bool { return last.Sync(t.Context(), "afterwards") == nil })
				want := []string{"afterwards", "kept", "later"}
				if survivor == "both" {
					a.Stop()
					b.Lead()
					testkit.Equal(t, ids(b), want)
				}
				last.Stop()

				c := r.start("c")
				testkit.Equal(t, ids(c), want)
				history, err := c.History(t.Context(), "later")
				testkit.Must(t, err)
				testkit.Equal(t, testkit.Brief(history), []string{"later expected"})
			})
		}
	}
}

func TestEventsThatTheServerDeniesWait(t *testing.T) {
	deny := func(subjects ...string) natstest.Option {
		return func(o *server.Options) {
			o.NoAuthUser = "monitor"
			o.Users = []*server.User{{Username: "monitor", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: subjects}}}}
		}
	}
	r := newRig(t, deny("vitals.event.>"))
	events, err := r.nc.SubscribeSync("vitals.event.w")
	testkit.Must(t, err)
	eng := r.Engine(engine.Config{})
	st, err := Open(t.Context(), r.nc, eng, Config{Announce: Publish(r.nc, vitalsnats.Config{})})
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(eng.Expect("w"), eng.Sync(t.Context(), "w")))
	testkit.Eventually(t, "it says so", func() bool { return st.Err() != nil })
	testkit.ErrorIs(t, st.Err(), nats.ErrPermissionViolation)

	r.srv.Reload(deny("nothing"))
	_, err = events.NextMsg(testkit.Patience)
	testkit.Must(t, errors.Join(err, st.Close()))
}

func TestLargeEventIsSlimmedToTheServersLimit(t *testing.T) {
	r := newRig(t, func(o *server.Options) { o.MaxPayload = 4096 })
	events, err := r.nc.SubscribeSync("vitals.event.*")
	testkit.Must(t, err)
	eng := r.Engine(engine.Config{})
	st, err := Open(t.Context(), r.nc, eng, Config{Announce: Publish(r.nc, vitalsnats.Config{})})
	testkit.Must(t, err)

	large := engine.Beat{ID: "large", Stalled: time.Hour, Labels: map[string]string{"owner": "payments"}}
	huge := map[string]string{}
	for i := range engine.MaxStalls {
		large.Stalls = append(large.Stalls, engine.Stall{Task: uint64(i + 1), For: time.Hour, Stack: strings.Repeat("x", engine.MaxStack)})
	}
	for i := range 16 {
		huge[fmt.Sprint("label", i)] = strings.Repeat("x", 250)
	}
	testkit.Must(t, errors.Join(eng.Observe(large), eng.Expect("huge", engine.WithLabels(huge)), eng.Expect("small")))
	testkit.Must(t, errors.Join(eng.Sync(t.Context(), "large"), eng.Sync(t.Context(), "small")))
	testkit.ErrorIs(t, eng.Sync(t.Context(), "huge"), engine.ErrUnavailable, "labels", "too large")
	testkit.Equal(t, r.record("large").Labels, large.Labels)
	testkit.Equal(t, r.record("huge").State, engine.Pending)

	seen := map[string]bool{}
	for !seen["small"] {
		msg, err := events.NextMsg(testkit.Patience)
		testkit.Must(t, err)
		var ev Event
		testkit.Must(t, json.Unmarshal(msg.Data, &ev))
		seen[ev.Stream.ID] = true
	}
	testkit.Equal(t, len(seen), 3)
	testkit.Must(t, st.Close())
}

func TestBatchesShrinkToTheServersLimit(t *testing.T) {
	r := newRig(t, func(o *server.Options) { o.JetStreamLimits.MaxBatchSize = 100 })
	a := r.start("a")
	a.Held(func() {
		for i := range 300 {
			beat(engine.Beat{ID: fmt.Sprint("w", i)}, a)
		}
	})
	a.Stored("w0")
	a.Monitor.Kill()
	testkit.Equal(t, len(r.start("a").Streams()), 300)
}

func (r *rig) limit(bytes int64) {
	cfg := r.stream().CachedInfo().Config
	cfg.MaxBytes = bytes
	_, err := r.js().UpdateStream(r.Context(), cfg)
	testkit.Must(r, err)
}

func TestFullBucketSaysSoAndCatchesUpOnceThereIsRoom(t *testing.T) {
	r := newRig(t)
	a, b := r.pair()
	r.limit(2000)
	for i := range 20 {
		beat(engine.Beat{ID: fmt.Sprint("w", i)}, a)
	}
	testkit.Equal(t, len(a.News()), 20)
	testkit.ErrorIs(t, a.Sync(t.Context(), "w0"), engine.ErrUnavailable, "maximum bytes exceeded")
	r.renewed(10)
	testkit.Equal(t, b.store.Leading(), false)
	r.limit(-1)
	a.Stop()
	b.Lead()
	testkit.Equal(t, len(b.Streams()), 20)
}

func TestForgettingMakesRoomInAFullBucket(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	labels := map[string]string{}
	for i := range 10 {
		labels[fmt.Sprint("label", i)] = strings.Repeat("x", 250)
	}
	r.limit(100_000)
	n := 0
	for ; a.Sync(t.Context(), "w0") == nil; n++ {
		beat(engine.Beat{ID: fmt.Sprint("w", n), Labels: labels}, a)
	}
	testkit.Must(t, a.Expect("job"))
	for i := range n {
		a.Forget(fmt.Sprint("w", i))
	}
	testkit.Eventually(t, "the store works", func() bool { return a.Sync(t.Context(), "job") == nil })
	a.Kill()
	testkit.Equal(t, ids(r.start("a")), []string{"job"})
}

func TestForgottenStreamLeavesNothingButRecentChanges(t *testing.T) {
	for _, markers := range []time.Duration{0, time.Second} {
		t.Run(fmt.Sprint("LimitMarkerTTL=", markers), func(t *testing.T) {
			r := newRig(t)
			kv, err := r.js().CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "vitals", LimitMarkerTTL: markers})
			testkit.Must(t, err)
			a := r.startOn(r.srv.Connect(), r.Engine(engine.Config{}), Config{Name: "a", Lease: 90 * time.Millisecond})
			beat(engine.Beat{ID: "w"}, a)
			beat(engine.Beat{ID: "w", Goodbye: true}, a)
			a.Stored("w")
			a.Forget("w")
			a.Stop()

			testkit.Eventually(t, "the deletions have expired", func() bool {
				testkit.Equal(t, len(r.start("a").stopped().Streams()), 0)
				_, err := r.stream().GetLastMsgForSubject(t.Context(), "$KV.vitals."+streamKey("w"))
				return errors.Is(err, jetstream.ErrMsgNotFound)
			})
			keys, err := kv.Keys(t.Context())
			testkit.Must(t, err)
			for _, text := range keys {
				if key, _ := parseKey(text); text != leaseKey && !strings.HasPrefix(key.Name, "recent/") {
					t.Errorf("%v is left", key)
				}
			}
		})
	}
}

func (p *replica) stopped() *replica {
	p.Stop()
	p.nc.Close()
	return p
}

func TestOpensThroughALeafNode(t *testing.T) {
	t.Parallel()
	leafPort := int(netip.MustParseAddrPort(testkit.SpareAddr(t)).Port())
	hub := natstest.Start(t, natstest.JetStream, func(o *server.Options) {
		o.JetStreamDomain, o.LeafNode.Host, o.LeafNode.Port = "hub", "127.0.0.1", leafPort
	})
	leaf := natstest.Start(t, natstest.JetStream, func(o *server.Options) {
		o.JetStreamDomain = "leaf"
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", leafPort)}}}}
	})
	js, err := jetstream.NewWithDomain(leaf.Connect(), "hub")
	testkit.Must(t, err)
	testkit.Eventually(t, "the leaf has joined", func() bool { _, err := js.AccountInfo(t.Context()); return err == nil })

	for domain, home := range map[string]*natstest.Server{"hub": hub, "": leaf} {
		r := rigOn(t, leaf, home.Connect())
		start := func(name string) *replica {
			return r.startOn(leaf.Connect(), r.Engine(engine.Config{}), Config{Name: name, Domain: domain})
		}
		a, b := start("a"), start("b")
		testkit.Must(t, b.Expect("job "+domain+"."))
		b.Stored("job " + domain + ".")
		testkit.Equal(t, r.record("job "+domain+".").State, engine.Pending)
		a.Kill()
		b.Lead()
		b.Stop()
	}
}
