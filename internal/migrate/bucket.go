package migrate

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/internal/storecore"
	"github.com/vitals/vitals/internal/storefile"
)

// batchSize is how many records are sorted and committed together.
const batchSize = 100_000

// A copier takes the messages of a bucket of format 1. It keeps the records as they are,
// and the lease as the head, since the ids of later events derive from both.
type copier struct {
	file    *storefile.File
	pending map[string][]byte // by id; nil for a deletion

	head      storecore.Head
	hasLease  bool
	leaseLast bool // no message has come after the lease
}

// copyBucket writes a bucket to a new file, and returns how many streams it has.
func copyBucket(ctx context.Context, stream jetstream.Stream, path string) (streams int, err error) {
	file, err := storefile.Open(path)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	c := &copier{file: file, pending: map[string][]byte{}, head: file.Head()}
	if err := readAll(ctx, stream, c.take); err != nil {
		return 0, err
	}
	if err := c.flush(); err != nil {
		return 0, err
	}
	if err := file.Scan(storecore.Streams, func(string, []byte) error { streams++; return nil }); err != nil {
		return 0, err
	}

	// A server skips a damaged message in silence. Each commit ended with the lease, which
	// counts the records, unless an operator has changed the bucket since.
	switch {
	case !c.hasLease && stream.CachedInfo().State.LastSeq > 0:
		return 0, fmt.Errorf("%w: it is damaged, and lacks its lease", storecore.ErrUnreadable)
	case c.leaseLast && streams < c.head.Streams:
		return 0, fmt.Errorf("%w: it is damaged, and lacks %d of its %d streams", storecore.ErrUnreadable, c.head.Streams-streams, c.head.Streams)
	}
	c.head.Streams = streams
	return streams, file.Commit(nil, c.head)
}

func (c *copier) take(msg jetstream.Msg) (err error) {
	key := strings.SplitN(msg.Subject(), ".", 3)[2] // after $KV and the bucket
	var value []byte
	if msg.Headers().Get("KV-Operation") == "" {
		value = msg.Data()
	}
	if c.leaseLast = key == "lease"; c.leaseLast {
		if c.hasLease = true; value != nil {
			c.head, err = storecore.DecodeHead(value)
		}
		return err
	}

	id, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(key, "stream."))
	if err == nil && value != nil {
		_, err = storecore.DecodeRecord(string(id), value)
	}
	if err != nil {
		return fmt.Errorf("%w: key %.400q: %w", storecore.ErrUnreadable, key, err)
	}
	if c.pending[string(id)] = value; len(c.pending) < batchSize {
		return nil
	}
	return c.flush()
}

func (c *copier) flush() error {
	var entries []storecore.Entry
	for _, id := range slices.Sorted(maps.Keys(c.pending)) {
		entries = append(entries, storecore.Entry{Key: storecore.Key{Kind: storecore.Streams, Name: id}, Value: c.pending[id]})
	}
	clear(c.pending)
	return c.file.Commit(entries, c.head)
}
