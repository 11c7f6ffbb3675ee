package store

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/natstest"
)

func TestUnreadableBucketIsRefusedAndLeftAlone(t *testing.T) {
	for want, e := range map[string]entry{
		"format 3":           {key: streamKey("w"), value: []byte(`{"v":3,"state":{"new":true}}`)},
		"upgrade vitals":     {key: leaseKey, value: []byte(`{"v":9}`)},
		"no format version":  {key: streamKey("w"), value: []byte(`{"id":"w","state":"alive"}`)},
		"unexpected end":     {key: streamKey("w"), value: []byte{}},
		"unknown state":      {key: streamKey("w"), value: []byte(`{"v":1,"id":"w","state":"zombie"}`)},
		`not a record of "w`: {key: streamKey("w"), value: []byte(`{"v":1,"id":"x","state":"alive"}`)},
		"no such key":        {key: "settings", value: []byte("another program's")},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			_, err := r.kv().Put(t.Context(), e.key, e.value)
			testkit.Must(t, err)
			_, err = Open(t.Context(), r.nc, r.Engine(engine.Config{}), Config{})
			testkit.ErrorIs(t, err, ErrUnreadable, e.key, want)
			got, err := r.kv().Get(t.Context(), e.key)
			testkit.Must(t, err)
			testkit.Equal(t, got.Value(), e.value)
			testkit.Equal(t, r.size(), 1)

			testkit.Must(t, r.kv().Delete(t.Context(), e.key))
			testkit.Equal(t, r.start("a").store.Leading(), true)
		})
	}
}

func TestMissingRecordsAreNoticed(t *testing.T) {
	r := newRig(t)
	a := r.start("a")
	beat(engine.Beat{ID: "kept"}, a)
	beat(engine.Beat{ID: "lost"}, a)
	a.Stop()
	stream := r.stream()
	for _, damage := range [][2]string{{streamKey("lost"), "1 of its 2 streams"}, {leaseKey, `lacks the key "lease"`}} {
		testkit.Must(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject("$KV.vitals."+damage[0])))
		_, err := Open(t.Context(), r.nc, r.Engine(engine.Config{}), Config{})
		testkit.ErrorIs(t, err, ErrUnreadable, damage[1])
	}
	testkit.Must(t, r.kv().Delete(t.Context(), leaseKey)) // accepts the loss
	a = r.start("a")
	testkit.Equal(t, len(a.Streams()), 1)
	a.Stop()

	testkit.Must(t, stream.Purge(t.Context()))
	_, err := Open(t.Context(), r.nc, r.Engine(engine.Config{}), Config{})
	testkit.ErrorIs(t, err, ErrUnreadable, "all that was written")
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	r := newRig(t)
	js, err := jetstream.New(r.nc)
	testkit.Must(t, err)
	_, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "cache", TTL: time.Hour})
	testkit.Must(t, err)
	eng := r.Engine(engine.Config{})
	for want, cfg := range map[string]Config{
		"Bucket": {Bucket: "a.b"}, "no TTL": {Bucket: "cache"}, "Copies -1": {Copies: -1}, "Lease 5ns": {Lease: 5}, "Domain": {Domain: "a b"},
	} {
		_, err := Open(t.Context(), r.nc, eng, cfg)
		testkit.ErrorIs(t, err, engine.ErrConfig, want)
	}
	_, err = Open(t.Context(), natstest.Start(t).Connect(), eng, Config{})
	testkit.ErrorIs(t, err, jetstream.ErrJetStreamNotEnabled)
}
