// Package storetest is the test suite that every store passes.
package storetest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/testkit"
)

// A Store is an open store.
type Store interface {
	Err() error
	Close() error
}

// A Place is where one test's store is kept. It starts empty.
type Place struct {
	// Open opens the store with the Keep, Announce and Notifiers of cfg. After cut is
	// called nothing more reaches the place from that store, as if it had been killed.
	Open func(eng *engine.Engine, cfg storecore.Config) (st Store, cut func(), err error)

	// Break makes commits fail until mend is called.
	Break func() (mend func())

	// Seed writes entries, and the value of a head, while no store is open.
	Seed func(entries []storecore.Entry, head []byte)
}

// OfBackend returns the place of a backend that no other replica shares. Open opens it
// again each time, and returns a function that closes it.
func OfBackend(t *testing.T, open func() (b storecore.Backend, release func())) Place {
	broken := new(atomic.Bool)
	return Place{
		Open: func(eng *engine.Engine, cfg storecore.Config) (Store, func(), error) {
			b, release := open()
			faulty := &faultyBackend{Backend: b, broken: broken}
			st, err := storecore.Open(context.Background(), eng, faulty, cfg)
			if err != nil {
				release()
				return nil, nil, err
			}
			return releasing{st, release}, func() { faulty.cut.Store(true) }, nil
		},
		Break: func() func() {
			broken.Store(true)
			return func() { broken.Store(false) }
		},
		Seed: func(entries []storecore.Entry, value []byte) {
			b, release := open()
			defer release()
			head, err := storecore.DecodeHead(value)
			testkit.Must(t, err)
			testkit.Must(t, b.Commit(entries, head))
		},
	}
}

type faultyBackend struct {
	storecore.Backend
	broken *atomic.Bool
	cut    atomic.Bool
}

func (b *faultyBackend) Commit(entries []storecore.Entry, head storecore.Head) error {
	if b.broken.Load() || b.cut.Load() {
		return errors.New("the disk has failed")
	}
	return b.Backend.Commit(entries, head)
}

type releasing struct {
	Store
	release func()
}

func (r releasing) Close() error {
	defer r.release()
	return r.Store.Close()
}
