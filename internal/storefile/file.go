// Package storefile is the backend of the file store: a bbolt file, with the checks that
// bbolt leaves to its user. docs/filestore.md describes the format.
package storefile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/vitals/vitals/internal/storecore"
)

// headKey is where the file keeps its head. Each kind of entry has a bucket beside it.
var headKey = storecore.Key{Kind: "vitals", Name: "head"}

// A File is an open store file. It is a [storecore.Backend].
type File struct {
	db     *bbolt.DB
	opened os.FileInfo
	head   atomic.Pointer[storecore.Head]

	// broken is set once bbolt has panicked. It may then hold its own locks for good, so
	// it is not used again.
	broken atomic.Pointer[error]
}

// Head returns the head of the last commit.
func (f *File) Head() storecore.Head { return *f.head.Load() }

// Limits bound a commit, all of whose pages bbolt holds in memory.
func (f *File) Limits() storecore.Limits { return storecore.Limits{Entries: 20_000, Bytes: 16 << 20} }

// Get returns the value of a key, or nil.
func (f *File) Get(key storecore.Key) (value []byte, err error) {
	err = f.transact(f.db.View, func(tx *bbolt.Tx) error {
		b, err := bucket(tx, key.Kind)
		if err != nil {
			return err
		}
		name := []byte(key.Name)
		if stored := b.Get(name); stored != nil {
			value, err = unseal(key.Kind, name, bytes.Clone(stored))
		}
		return err
	})
	return value, err
}

// Scan visits each entry of one kind, in the order of their names.
func (f *File) Scan(kind storecore.Kind, visit func(name string, value []byte) error) error {
	return f.transact(f.db.View, func(tx *bbolt.Tx) error {
		b, err := bucket(tx, kind)
		if err != nil {
			return err
		}
		return b.ForEach(func(name, stored []byte) error {
			value, err := unseal(kind, name, stored)
			if err != nil {
				return err
			}
			return visit(string(name), value)
		})
	})
}

// Commit stores the entries and the head, and syncs the file.
func (f *File) Commit(entries []storecore.Entry, head storecore.Head) error {
	err := f.checkInPlace()
	if err == nil {
		err = f.transact(f.db.Update, func(tx *bbolt.Tx) error { return put(tx, entries, head) })
	}
	if err != nil {
		return explainFull(err)
	}
	f.head.Store(&head)
	return nil
}

func put(tx *bbolt.Tx, entries []storecore.Entry, head storecore.Head) error {
	for _, list := range [][]storecore.Entry{entries, {{Key: headKey, Value: storecore.Encode(head)}}} {
		for _, e := range list {
			b, err := bucket(tx, e.Kind)
			if err != nil {
				return err
			}
			b.FillPercent = 0.9 // bbolt would leave half of each page empty
			if name := []byte(e.Name); e.Value == nil {
				err = b.Delete(name)
			} else {
				err = b.Put(name, seal(name, e.Value))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkInPlace notices a file that has lost its name or its end. Writes to it would
// succeed, and the next start would not find them.
func (f *File) checkInPlace() error {
	now, err := os.Stat(f.db.Path())
	if err != nil {
		return err
	} else if !os.SameFile(now, f.opened) {
		return fmt.Errorf("%s has been replaced by another file", f.db.Path())
	}
	return f.transact(f.db.View, func(tx *bbolt.Tx) error { return checkSize(now.Size(), tx.Size()) })
}

// Close releases the file, unless it is broken.
func (f *File) Close() error {
	if broken := f.broken.Load(); broken != nil {
		return *broken
	}
	return f.db.Close()
}

// transact runs do in a transaction. The file was sound when it was opened, but bbolt maps
// it, so later damage or a failing disk comes as a panic or a memory fault.
func (f *File) transact(begin func(func(*bbolt.Tx) error) error, do func(*bbolt.Tx) error) (err error) {
	if broken := f.broken.Load(); broken != nil {
		return *broken
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%w: the file was damaged while in use, or its disk has failed: %v", storecore.ErrUnreadable, fault)
			f.broken.Store(new(err))
		}
	}()
	return begin(do)
}

func bucket(tx *bbolt.Tx, kind storecore.Kind) (*bbolt.Bucket, error) {
	if b := tx.Bucket([]byte(kind)); b != nil {
		return b, nil
	}
	return nil, damaged("it has no bucket %q", kind)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(name, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(name, castagnoli), castagnoli, value)
}

// seal returns the value with its checksum after it. bbolt has none for its data.
func seal(name, value []byte) []byte {
	return binary.BigEndian.AppendUint32(append(make([]byte, 0, len(value)+crc32.Size), value...), checksum(name, value))
}

func unseal(kind storecore.Kind, name, stored []byte) ([]byte, error) {
	end := len(stored) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(stored[end:]) != checksum(name, stored[:end]) {
		return nil, damaged("%s %.256q fails its checksum", kind, name)
	}
	return stored[:end], nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: the file is damaged, or is not a vitals store: %s", storecore.ErrUnreadable, fmt.Sprintf(format, args...))
}

// explainFull marks an error that is for lack of room. It goes by the text, because bbolt
// does not wrap the error of a file that cannot grow.
func explainFull(err error) error {
	causes := []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG}
	if runtime.GOOS == "windows" {
		const errorDiskFull = 112
		causes = append(causes, errorDiskFull)
	}
	for _, cause := range causes {
		if errors.Is(err, cause) || strings.HasSuffix(err.Error(), cause.Error()) {
			return fmt.Errorf("%w: %w", storecore.ErrNoRoom, err)
		}
	}
	return err
}
