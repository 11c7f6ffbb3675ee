package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/internal/tick"
	"github.com/vitals/vitals/transport/nats/store"
)

func (m *monitor) lockDataDir(o *serveOptions) error {
	if o.store.shared && o.nats.partitions == nil {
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

// openDataDir opens the store in dir. A server cuts off what it cannot read in its
// files, so they are copied first, and put back if the store proves unreadable.
func (m *monitor) openDataDir(ctx context.Context, dir string, cfg store.Config) error {
	files, spare := filepath.Join(dir, server.JetStreamStoreDir), filepath.Join(dir, "jetstream.starting")
	if err := errors.Join(os.MkdirAll(files, 0o700), os.RemoveAll(spare)); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(spare, 0o700), os.CopyFS(spare, os.DirFS(files))); err != nil {
		return errors.Join(err, os.RemoveAll(spare))
	}
	unreadable := false
	m.onStop(func() { // after the server has stopped
		if unreadable {
			if err := errors.Join(os.RemoveAll(files), os.Rename(spare, files)); err != nil {
				m.log.Error("cannot put the store's files back", "from", spare, "error", err)
			}
		}
	})

	err := m.openEmbeddedStore(ctx, dir, cfg)
	if unreadable = errors.Is(err, store.ErrUnreadable); unreadable {
		return fmt.Errorf("%w; the files are unchanged, and to start empty you can move them away", err)
	}
	return errors.Join(err, os.RemoveAll(spare))
}

// embedJetStream starts a server that keeps its streams in dir. It has no port, so
// no worker can reach the store.
func (m *monitor) embedJetStream(dir string) (*server.Server, error) {
	const unlimited = 1 << 50 // the default is a share of the space that is free now
	srv, err := m.embedNATS(&server.Options{
		DontListen: true, JetStream: true, StoreDir: dir, SyncInterval: time.Second, JetStreamMaxStore: unlimited,
	})
	if err != nil {
		return nil, err
	}
	// The server skips a bucket that it cannot recover, and would create it anew.
	if fault := jetStreamFault(srv); fault != "" {
		return nil, fmt.Errorf("%w: %s", store.ErrUnreadable, fault)
	}

	// After one failed write the server refuses all others until JetStream restarts.
	m.onStop(tick.Every(clock.New(), time.Second, func() {
		if srv.JetStreamEnabled() && jetStreamFault(srv) == "" || !hasRoom(dir) {
			return
		}
		m.log.Warn("restarting the embedded JetStream after a failure")
		err := errors.Join(srv.ShutdownJetStream(), srv.EnableJetStream(&server.JetStreamConfig{StoreDir: dir, MaxStore: unlimited}))
		if err != nil {
			m.log.Error("cannot restart the embedded JetStream", "error", err)
		}
	}))
	return srv, nil
}

// jetStreamFault returns what is wrong with a running server's streams, if anything.
func jetStreamFault(srv *server.Server) (fault string) {
	for range 1000 {
		// The check begins by giving the server a millisecond to be ready, which a
		// busy machine can miss.
		if fault = srv.Healthz(nil).Error; !strings.HasPrefix(fault, "failed to be ready for connections") {
			break
		}
	}
	return fault
}

// hasRoom reports whether a megabyte can be written in dir.
func hasRoom(dir string) bool {
	probe := filepath.Join(dir, "probe")
	return errors.Join(os.WriteFile(probe, make([]byte, 1<<20), 0o600), os.Remove(probe)) == nil
}

func (m *monitor) openEmbeddedStore(ctx context.Context, dir string, cfg store.Config) error {
	srv, err := m.embedJetStream(dir)
	if err != nil {
		return err
	}
	nc, err := nats.Connect("", nats.InProcessServer(srv), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	m.onStop(nc.Close)
	return m.openStore(ctx, nc, cfg)
}
