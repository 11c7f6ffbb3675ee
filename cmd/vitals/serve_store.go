package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/vitals/vitals/transport/nats/store"
)

type storeOptions struct {
	dir    string
	shared bool
	config store.Config
}

func (o *storeOptions) register(f *pflag.FlagSet) {
	f.StringVar(&o.dir, "data-dir", "vitals-data", "`directory` that keeps the streams across restarts")
	f.BoolVar(&o.shared, "nats-store", false, "keep the streams in the JetStream of --nats instead; monitors that share it fail over")
	f.StringVar(&o.config.Bucket, "store-bucket", "vitals", "`name` of the key-value bucket of --nats-store")
	f.IntVar(&o.config.Copies, "store-copies", 0, "`number` of servers that hold a new bucket (default 3 in a cluster, else 1)")
	f.StringVar(&o.config.Name, "replica", "", "`name` of this monitor among those that share a bucket (default the host's)")
}

func (o *storeOptions) check(n *natsOptions) error {
	switch {
	case o.shared && n.url == "":
		return errors.New("--nats-store needs --nats")
	case !o.shared && n.partitions != nil:
		return errors.New("--partition needs --nats-store, so that a partition's streams can move with it")
	case !o.shared && (o.config.Bucket != "vitals" || o.config.Copies != 0 || o.config.Name != ""):
		return errors.New("--store-bucket, --store-copies and --replica need --nats-store")
	}
	return nil
}

// usesDataDir is true with partitions because a stream from outside them, such as
// one that beats over HTTP, belongs in none of their buckets.
func (o *serveOptions) usesDataDir() bool { return !o.store.shared || o.nats.partitions != nil }

func (m *monitor) lockDataDir(o *serveOptions) error {
	if !o.usesDataDir() {
		return nil
	}
	if err := os.MkdirAll(o.store.dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(o.store.dir, "lock"))
	if got, err := lock.TryLock(); err != nil {
		return err
	} else if !got {
		return fmt.Errorf("another vitals serve is using %s; give each its own", o.store.dir)
	}
	m.onStop(func() { _ = lock.Close() }) // the process's end would release it too
	return nil
}

// openStores restores the table, and has its changes announced on nc and stored.
func (m *monitor) openStores(ctx context.Context, o *serveOptions, nc *nats.Conn) error {
	shared, local := o.store.config, store.Config{Bucket: "vitals", Name: "vitals"} // the lock keeps the name ours
	if o.nats.events {
		shared.Announce = store.Publish(nc, o.nats.receiver)
		local.Announce = shared.Announce
	}
	if !o.usesDataDir() {
		return m.openStore(ctx, "--nats-store", nc, shared)
	}
	for _, p := range o.nats.partitions {
		cfg := shared
		cfg.Bucket, cfg.Keep = shared.Bucket+"-"+p.String(), p.Has
		if err := m.openStore(ctx, "--nats-store", nc, cfg); err != nil {
			return err
		}
		local.Bucket, local.Keep = "unpartitioned", o.nats.elsewhere
	}
	where := "--data-dir " + o.store.dir
	private, err := m.embedJetStream(o.store.dir)
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	return m.openStore(ctx, where, private, local)
}

var storeFlags = strings.NewReplacer("Bucket", "--store-bucket", "Copies", "--store-copies", "table full", "--max-streams is too low")

func (m *monitor) openStore(ctx context.Context, where string, nc *nats.Conn, cfg store.Config) error {
	st, err := store.Open(ctx, nc, m.eng, cfg)
	if err != nil {
		return fmt.Errorf("%s: %s", where, storeFlags.Replace(err.Error()))
	}
	m.onStop(func() {
		if err := st.Close(); err != nil {
			m.log.Error("cannot close the store", "bucket", cfg.Bucket, "error", err)
		}
	})
	return nil
}

// embedJetStream returns the only connection to a server that keeps its streams in
// dir. The server has no port, so no worker can reach the store.
func (m *monitor) embedJetStream(dir string) (*nats.Conn, error) {
	before, err := os.ReadDir(filepath.Join(dir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	srv, err := m.embedNATS(&server.Options{DontListen: true, JetStream: true, StoreDir: dir, SyncInterval: time.Second})
	if err != nil {
		return nil, err
	}
	// The server skips a bucket that it cannot recover, and would create it anew.
	found, err := srv.Jsz(nil)
	if err != nil {
		return nil, err
	}
	if found.Streams < len(before) {
		return nil, errors.New("the store cannot be read, as logged above; restore it from a backup, or move it away to start empty")
	}
	nc, err := nats.Connect("", nats.InProcessServer(srv), nats.MaxReconnects(-1))
	if err == nil {
		m.onStop(nc.Close)
	}
	return nc, err
}
