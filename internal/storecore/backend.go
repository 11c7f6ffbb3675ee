package storecore

import (
	"errors"
	"hash/crc32"
	"time"
)

// A Backend is a durable map from keys to values, with one [Head] beside them. Its
// reads are local and quick, and reflect every commit that has returned nil. They may
// run at the same time as each other and as a commit. Commits come one at a time.
type Backend interface {
	// Head returns the head of the last commit, which is zero in a new store.
	Head() Head

	// Get returns the value of a key, or nil if there is none. The caller may keep
	// the value, and does not change it.
	Get(Key) ([]byte, error)

	// Scan visits each entry of one kind, in any order, until visit returns an error.
	// A value is valid only during its visit. Visit does not call the backend.
	Scan(kind Kind, visit func(name string, value []byte) error) error

	// Limits returns the most that the next commit may hold.
	Limits() Limits

	// Commit stores the entries and the head, all or none, and returns nil once they
	// would survive a crash. No key comes twice, and the keys of one kind come in
	// sorted runs. After an error the same entries are given again.
	Commit(entries []Entry, head Head) error
}

// Errors of a backend that the core acts on.
var (
	// ErrUnreadable is a store that holds something which this release cannot read.
	ErrUnreadable = errors.New("unreadable store")
	// ErrNoRoom is a commit that did not fit. Deletions are then tried by themselves.
	ErrNoRoom = errors.New("the store is full")
	// ErrOverLimit is a commit after which the backend has lowered its Limits.
	ErrOverLimit = errors.New("the commit is too large")
	// ErrDeposed is a commit that was refused because another replica leads.
	ErrDeposed = errors.New("another replica holds the lease")
)

// A Kind is one of the store's three tables. Its text is part of the stored format.
type Kind string

// The kinds of entry.
const (
	// Streams has the record of each stream, named by its id.
	Streams Kind = "stream"
	// Changes has the streams' histories, one change to an entry.
	Changes Kind = "change"
	// Notices has the events that wait for a notifier, and the latest of all streams.
	Notices Kind = "notice"
)

// Kinds lists every kind.
var Kinds = []Kind{Streams, Changes, Notices}

// A Key names an entry. Name is not empty, and may hold any character.
type Key struct {
	Kind Kind
	Name string
}

// An Entry is a key's new value, which is nil to delete the key, present or not.
type Entry struct {
	Key
	Value []byte
}

// Limits bound one commit.
type Limits struct {
	// Entries is the most entries.
	Entries int
	// Bytes is the most bytes of all values, though one entry is always allowed.
	Bytes int
	// Value is the most bytes of one value, or zero for no limit.
	Value int
}

// Fit returns how many of the first entries make one commit.
func (l Limits) Fit(entries []Entry) (n int) {
	for size := 0; n < min(len(entries), l.Entries); n++ {
		if size += len(entries[n].Value); size > l.Bytes && n > 0 {
			break
		}
	}
	return n
}

// A Head is what a store knows as a whole. It is stored as its JSON, which
// [DecodeHead] reads. The lease of format 1 reads as one.
type Head struct {
	Version int `json:"v"`
	// Origin is drawn at random when the store is first used.
	Origin string `json:"origin"`
	// Streams is how many records the store has at least, or zero in mid-change.
	Streams int `json:"streams"`
	// Behind is set while the leader has changes that this commit lacks.
	Behind bool `json:"behind,omitzero"`
	// Counted adds up the time during which the store's leaders could hear. A record
	// says at what count its silence began, so that a silence grows without a write.
	Counted time.Duration `json:"counted_ns,omitzero"`
	// Eras count forgotten streams, so that an id which comes back does not get its
	// old event ids again. There are many so that each seldom changes.
	Eras [64]uint64 `json:"eras"`
}

func (h *Head) era(id string) *uint64 {
	return &h.Eras[crc32.ChecksumIEEE([]byte(id))%uint32(len(h.Eras))]
}
