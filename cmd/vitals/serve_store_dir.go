package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/vitals/vitals/engine/filestore"
	"github.com/vitals/vitals/internal/migrate"
)

// lockDataDir keeps other monitors out of the directory. The store's file has a lock of its
// own, but this one is also what a monitor of format 1 holds.
func (m *monitor) lockDataDir(o *serveOptions) error {
	if !o.store.usesDir(&o.nats) {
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

// openFile opens one of the stores in dir.
func (m *monitor) openFile(ctx context.Context, dir, file string, cfg filestore.Config) error {
	st, err := filestore.Open(ctx, filepath.Join(dir, file), m.eng, cfg)
	if err != nil {
		return dirError(dir, err)
	}
	m.closeOnStop(func() error { return dirError(dir, st.Close()) })
	return nil
}

func (m *monitor) migrateDataDir(ctx context.Context, dir string) error {
	return dirError(dir, migrate.Dir(ctx, dir, m.log))
}

func dirError(dir string, err error) error {
	if errors.Is(err, filestore.ErrUnreadable) {
		err = fmt.Errorf("%w; the files are left as they are, and to start empty you can move the directory away", err)
	}
	return storeError("--data-dir "+dir, err)
}
