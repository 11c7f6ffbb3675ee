package store

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/natstest"
)

// The fixture stands for users' buckets: never edit it to make this pass.
func TestReadsFormatOne(t *testing.T) {
	r := newRig(t)
	fixture, err := os.ReadFile("testdata/v1.jsonl")
	testkit.Must(t, err)
	for line := range bytes.Lines(fixture) {
		var e struct {
			Key   string
			Value json.RawMessage
		}
		testkit.Must(t, json.Unmarshal(line, &e))
		_, err := r.kv().Put(t.Context(), e.Key, e.Value)
		testkit.Must(t, err)
	}

	a := r.start("a")
	at := time.Date(1999, 12, 31, 23, 0, 0, 0, time.UTC)
	testkit.Equal(t, a.Streams(), []engine.Stream{{
		ID: "billing-7/é", State: engine.Stuck, Cause: engine.CauseStuck, Since: at, Rev: 7,
		Interval: time.Minute, Declared: time.Minute, Timeout: 3 * time.Minute, Labels: map[string]string{"owner": "payments"},
		LastBeat: at, LastProgress: at.Add(-4 * time.Minute), Incarnation: 1<<64 - 1, Seq: 12,
		Progress: 40, StuckCount: 4, Activity: "rendering", Waiting: true, Stalled: 4 * time.Minute, Silence: 50 * time.Second,
	}, {
		ID: "mailer", State: engine.Dead, Cause: engine.CauseTimeout, Since: at.Add(30 * time.Minute), Rev: 9,
		Mass: true, Expected: true, Interval: 5 * time.Second, Timeout: 15 * time.Second,
		LastBeat: at.Add(30*time.Minute - 15*time.Second), Idle: true, Error: "disk full",
	}})
	// Replicas of two releases must agree on ids, too.
	beat(engine.Beat{ID: "mailer"}, a)
	testkit.Equal(t, a.announced("mailer revived")[0].ID, "b46479a137221bf8a20a27de")
}

func TestUnreadableBucketIsRefusedAndLeftAlone(t *testing.T) {
	for want, e := range map[string]entry{
		"format 2":           {streamKey("w"), []byte(`{"v":2,"state":{"new":true}}`)},
		"upgrade vitals":     {leaseKey, []byte(`{"v":9}`)},
		"no format version":  {streamKey("w"), []byte(`{"id":"w","state":"alive"}`)},
		"unexpected end":     {streamKey("w"), []byte{}},
		"unknown state":      {streamKey("w"), []byte(`{"v":1,"id":"w","state":"zombie"}`)},
		`not a record of "w`: {streamKey("w"), []byte(`{"v":1,"id":"x","state":"alive"}`)},
		"no such key":        {"settings", []byte("another program's")},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			_, err := r.kv().Put(t.Context(), e.key, e.value)
			testkit.Must(t, err)
			_, err = Open(t.Context(), r.nc, r.engine(engine.Config{}), Config{})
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
	a.stop()
	stream, err := a.store.bucket.(*bucket).js.Stream(t.Context(), "KV_vitals")
	testkit.Must(t, err)
	for _, damage := range [][2]string{{streamKey("lost"), "1 of its 2 streams"}, {leaseKey, `lacks the key "lease"`}} {
		testkit.Must(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject("$KV.vitals."+damage[0])))
		_, err = Open(t.Context(), r.nc, r.engine(engine.Config{}), Config{})
		testkit.ErrorIs(t, err, ErrUnreadable, damage[1])
	}
	testkit.Must(t, r.kv().Delete(t.Context(), leaseKey)) // accepts the loss
	a = r.start("a")
	testkit.Equal(t, len(a.Streams()), 1)
	a.stop()

	testkit.Must(t, stream.Purge(t.Context()))
	_, err = Open(t.Context(), r.nc, r.engine(engine.Config{}), Config{})
	testkit.ErrorIs(t, err, ErrUnreadable, "all that was written")
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	r := newRig(t)
	js, err := jetstream.New(r.nc)
	testkit.Must(t, err)
	_, err = js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "cache", TTL: time.Hour})
	testkit.Must(t, err)
	eng := r.engine(engine.Config{})
	for want, cfg := range map[string]Config{
		"Bucket": {Bucket: "a.b"}, "no TTL": {Bucket: "cache"}, "Copies -1": {Copies: -1}, "Lease 5ns": {Lease: 5},
	} {
		_, err := Open(t.Context(), r.nc, eng, cfg)
		testkit.ErrorIs(t, err, engine.ErrConfig, want)
	}
	_, err = Open(t.Context(), natstest.Start(t).Connect(), eng, Config{})
	testkit.ErrorIs(t, err, jetstream.ErrJetStreamNotEnabled)
}
