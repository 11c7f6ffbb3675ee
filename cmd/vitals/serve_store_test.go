package main

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/testkit"
	"github.com/vitals/vitals/transport/nats/store"
)

func TestServeReportsAWorkerThatDiedWhileItWasDown(t *testing.T) {
	t.Parallel()
	dir := "--data-dir=" + t.TempDir()
	monitor := startServe(t, dir, "--heartbeat-interval=1", "--expect=absent", "--expect=gone")
	post(t, monitor.url("HTTP")+"/v1/beats/gone", `{"goodbye":true}`)
	post(t, monitor.url("HTTP")+"/v1/beats/dies", "")
	post(t, monitor.url("HTTP")+"/v1/beats/nightly", `{"interval_ms":86400000,"labels":{"owner":"pay"}}`)
	post(t, monitor.url("HTTP")+"/v1/beats/failed", `{"goodbye":true,"error":"oops"}`)

	second := finish(t, serveArgs(t, dir)...)
	testkit.Equal(t, second.code, 1)
	testkit.Contains(t, second.stderr.String(), "another vitals serve is using")
	js, err := jetstream.New(dial(t, monitor.url("NATS")))
	testkit.Must(t, err)
	_, err = js.AccountInfo(t.Context())
	testkit.ErrorIs(t, err, jetstream.ErrJetStreamNotEnabled)
	testkit.Equal(t, monitor.stop(), 0)

	monitor = startServe(t, dir, "--heartbeat-interval=1", "--expect=gone")
	monitor.logged(`msg=timeout rev=\d+ id=absent from=pending`)
	status := finish(t, "status", "--json", "--state=alive", "--server", monitor.url("HTTP"))
	testkit.Contains(t, status.stdout.String(), `"id":"nightly"`, `"owner":"pay"`, `"interval_ms":86400000`)
	monitor.logged(`msg=timeout rev=\d+ id=dies from=alive`)
	testkit.Equal(t, monitor.stop(), 0)
	testkit.Equal(t, strings.Contains(monitor.stderr.String(), "id=failed"), false)
	testkit.Equal(t, strings.Contains(monitor.stderr.String(), "id=gone"), false)
}

func TestEmbeddedJetStreamComesBackAfterAFailure(t *testing.T) {
	t.Parallel()
	m := &monitor{eng: testkit.Engine(t, engine.Config{}), log: slog.New(slog.DiscardHandler)}
	defer func() {
		for _, cleanup := range slices.Backward(m.cleanups) {
			cleanup()
		}
	}()
	srv, err := m.embedJetStream(t.TempDir())
	testkit.Must(t, err)
	st, err := store.Open(t.Context(), dial(t, "", nats.InProcessServer(srv)), m.eng, store.Config{})
	testkit.Must(t, err)

	testkit.Must(t, srv.ShutdownJetStream()) // as the server does when it runs out of space
	testkit.Must(t, m.eng.Expect("w"))
	testkit.Eventually(t, "the stream is stored", func() bool {
		info, err := srv.Jsz(nil)
		return err == nil && info.Messages == 2
	})
	testkit.Must(t, st.Close())
}

func TestServeLeavesADamagedStoreAsItIs(t *testing.T) {
	t.Parallel()
	good := t.TempDir()
	monitor := startServe(t, "--data-dir="+good, "--expect=a", "--expect=b", "--expect=c")
	testkit.Equal(t, monitor.stop(), 0)

	for name, damage := range map[string]struct {
		file string
		do   func([]byte)
	}{
		"settings":   {"meta.inf", func(b []byte) { b[0] = 'x' }},
		"one record": {"msgs/1.blk", func(b []byte) { b[bytes.Index(b, []byte(`"id":"b"`))] = 'x' }},
		"all":        {"msgs/1.blk", func(b []byte) { copy(b, "xxxxxxxxxxxxxxxx") }},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			testkit.Must(t, os.CopyFS(dir, os.DirFS(good)))
			path := filepath.Join(dir, "jetstream/$G/streams/KV_vitals", damage.file)
			before, err := os.ReadFile(path)
			testkit.Must(t, err)
			damage.do(before)
			testkit.Must(t, os.WriteFile(path, before, 0o600))

			p := finish(t, serveArgs(t, "--data-dir="+dir)...)
			testkit.Equal(t, p.code, 1)
			testkit.Contains(t, p.stderr.String(), "--data-dir "+dir, "unreadable store")
			after, err := os.ReadFile(path)
			testkit.Must(t, err)
			testkit.Equal(t, bytes.Equal(after, before), true)
		})
	}
}
