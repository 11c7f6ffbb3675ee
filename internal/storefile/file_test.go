package storefile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/storecore/storetest"
	"github.com/vitals/vitals/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func open(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(path)
	testkit.Must(t, err)
	return f
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Place {
		path := filepath.Join(t.TempDir(), "vitals.db")
		return storetest.OfBackend(t, func() (storecore.Backend, func()) {
			f := open(t, path)
			return f, func() { testkit.Must(t, f.Close()) }
		})
	})
}

type contents map[storecore.Key]string

func contentsOf(f *File) (contents, error) {
	found := contents{}
	for _, kind := range storecore.Kinds {
		err := f.Scan(kind, func(name string, value []byte) error {
			found[storecore.Key{Kind: kind, Name: name}] = string(value)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// churn commits a run of writes or deletions, of one of many sizes.
func churn(t *testing.T, f *File, rng *rand.Rand, keys int, want contents) {
	t.Helper()
	var entries []storecore.Entry
	kind, deleting := storecore.Kinds[rng.IntN(len(storecore.Kinds))], rng.IntN(3) == 0
	for i, end, step := rng.IntN(keys)-keys/2, rng.IntN(2*keys), 1+rng.IntN(3); i < min(end, keys); i += step {
		e := storecore.Entry{Key: storecore.Key{Kind: kind, Name: fmt.Sprintf("%0*d", 4+200*(i&1), i)}}
		if delete(want, e.Key); !deleting {
			e.Value = bytes.Repeat([]byte{byte('a' + rng.IntN(26))}, 1+rng.IntN(1<<rng.IntN(14)))
			want[e.Key] = string(e.Value)
		}
		entries = append(entries, e)
	}
	testkit.Must(t, f.Commit(entries, storecore.Head{Version: storecore.Version, Streams: len(want)}))
}

func TestNoFileThatBboltWritesIsTakenForDamaged(t *testing.T) {
	t.Parallel()
	path, rng, want := filepath.Join(t.TempDir(), "vitals.db"), rand.New(rand.NewPCG(1, 2)), contents{}
	for range 60 {
		f := open(t, path)
		churn(t, f, rng, 1<<rng.IntN(11), want)
		testkit.Must(t, f.Close())
	}
	f := open(t, path)
	got, err := contentsOf(f)
	testkit.Must(t, errors.Join(err, f.Close()))
	testkit.Equal(t, got, want)
}

func TestAFreelistTooLongForItsCountIsRead(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "vitals.db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{PageSize: 1024, NoSync: true})
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(db.Close(), initialize(path)))
	f := open(t, path)
	for _, value := range [][]byte{make([]byte, 1024*(longFreelist+1)), nil} {
		testkit.Must(t, f.Commit([]storecore.Entry{{Key: storecore.Key{Kind: storecore.Streams, Name: "w"}, Value: value}}, f.Head()))
	}
	testkit.Must(t, f.Close())
	testkit.Must(t, open(t, path).Close())
}

// sample returns the bytes of a file that has trees and free pages, and what it holds.
func sample(t *testing.T) ([]byte, contents) {
	t.Helper()
	path, rng, want := filepath.Join(t.TempDir(), "vitals.db"), rand.New(rand.NewPCG(3, 4)), contents{}
	f := open(t, path)
	for range 8 {
		churn(t, f, rng, 20, want)
	}
	var size int64
	testkit.Must(t, f.db.View(func(tx *bbolt.Tx) error { size = tx.Size(); return nil }))
	testkit.Must(t, f.Close())
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	return data[:size], want
}

func TestDamageIsRefusedOrHarmless(t *testing.T) {
	t.Parallel()
	good, want := sample(t)
	path, rng, pageSize := filepath.Join(t.TempDir(), "vitals.db"), rand.New(rand.NewPCG(5, 6)), os.Getpagesize()
	page := func(data []byte) []byte { return data[rng.IntN(len(data)/pageSize)*pageSize:][:pageSize] }
	damages := []func([]byte) []byte{
		func(b []byte) []byte { return b[:rng.IntN(len(b))] },
		func(b []byte) []byte { b[rng.IntN(len(b))] ^= 1 << rng.IntN(8); return b },
		func(b []byte) []byte { page(b)[rng.IntN(16)] ^= 1 << rng.IntN(8); return b },
		func(b []byte) []byte { page(b)[rng.IntN(96)] ^= 1 << rng.IntN(8); return b },
		func(b []byte) []byte { page(b)[rng.IntN(96)] = 0xFF; return b },
		func(b []byte) []byte { clear(page(b)); return b },
		func(b []byte) []byte { copy(page(b[2*pageSize:]), page(b)); return b },
	}
	refused := 0
	for i := range 700 {
		data := damages[i%len(damages)](bytes.Clone(good))
		testkit.Must(t, os.WriteFile(path, data, 0o600))
		var got contents
		f, err := Open(path)
		if err == nil {
			if got, err = contentsOf(f); err == nil {
				testkit.Equal(t, got, want)
				testkit.Equal(t, f.Head().Streams, len(want))
			}
			testkit.Must(t, f.Close())
		}
		if err != nil {
			refused++
			testkit.ErrorIs(t, err, storecore.ErrUnreadable)
			after, err := os.ReadFile(path)
			testkit.Must(t, err)
			testkit.Equal(t, bytes.Equal(after, data), true)
		}
	}
	if refused < 200 {
		t.Errorf("only %d files were refused, so the damage misses what matters", refused)
	}
}

func TestAFullDiskIsTold(t *testing.T) {
	for err, full := range map[error]bool{
		&fs.PathError{Op: "write", Err: syscall.ENOSPC}:                     true,
		errors.New("file resize error: truncate: " + syscall.EFBIG.Error()): true,
		&fs.PathError{Op: "write", Err: syscall.EIO}:                        false,
	} {
		testkit.Equal(t, errors.Is(explainFull(err), storecore.ErrNoRoom), full)
	}
}
