package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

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

// restoreAndReceive opens each store just before listening for its streams: from
// then on their silence counts, and another store may be slow to open.
func (m *monitor) restoreAndReceive(ctx context.Context, o *serveOptions, nc *nats.Conn) error {
	shared, local := o.store.config, store.Config{Bucket: "vitals", Name: "vitals"} // the lock keeps the name ours
	if o.nats.events {
		shared.Announce = store.Publish(nc, o.nats.receiver)
		local.Announce = shared.Announce
	}
	openShared := func(cfg store.Config) error { return storeError("--nats-store", m.openStore(ctx, nc, cfg)) }
	openLocal := func() error { return storeError("--data-dir "+o.store.dir, m.openDataDir(ctx, o.store.dir, local)) }

	if o.nats.partitions == nil {
		var err error
		if o.store.shared {
			err = openShared(shared)
		} else {
			err = openLocal()
		}
		if err != nil {
			return err
		}
		return m.receiveNATS(nc, o.nats.receiver)
	}
	for _, p := range o.nats.partitions {
		receiver, err := o.nats.receiver.ForPartition(p)
		if err != nil {
			return fmt.Errorf("--partition: %w", err)
		}
		cfg := shared
		cfg.Bucket, cfg.Keep = shared.Bucket+"-"+p.String(), p.Has
		if err := openShared(cfg); err != nil {
			return err
		}
		if err := m.receiveNATS(nc, receiver); err != nil {
			return err
		}
	}
	// A stream from outside the partitions, such as one that beats over HTTP,
	// belongs in none of their buckets.
	local.Bucket, local.Keep = "unpartitioned", o.nats.elsewhere
	return openLocal()
}

var storeFlags = strings.NewReplacer("Bucket", "--store-bucket", "Copies", "--store-copies", "table full", "--max-streams is too low")

func storeError(flag string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s", flag, storeFlags.Replace(err.Error()))
}

func (m *monitor) openStore(ctx context.Context, nc *nats.Conn, cfg store.Config) error {
	st, err := store.Open(ctx, nc, m.eng, cfg)
	if err != nil {
		return err
	}
	m.onStop(func() {
		if err := st.Close(); err != nil {
			m.log.Error("cannot close the store", "bucket", cfg.Bucket, "error", err)
		}
	})
	return nil
}
