package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
)

const (
	// maxBatch is a server's default limit on an atomic batch, less the lease.
	maxBatch = 999
	// These keep one answer well below the client's limits on what is pending.
	readBatch, readBytes = 30_000, 16 << 20
	// readSingly is how long a read asks for one entry at a time.
	readSingly = 50 * time.Millisecond
	// operationHeader marks a deleted key.
	operationHeader = "KV-Operation"

	// Server errors that the client has no name for.
	codeUnavailable     jetstream.ErrorCode = 10008
	codeBatchIncomplete jetstream.ErrorCode = 10176
)

var (
	// errLeaseChanged is a commit that the server refused because the lease had changed.
	errLeaseChanged = errors.New("the lease has changed")
	errLagging      = errors.New("the copy of the bucket that answered is out of date")
)

// A bucket is a key-value bucket, used through its stream because the key-value
// API can neither write several keys atomically nor read without a consumer.
type bucket struct {
	nc       *nats.Conn
	js       jetstream.JetStream
	stream   jetstream.StreamConfig
	used     bool          // it had been written to when it was opened
	prefix   string        // of each key's subject
	patience time.Duration // for one answer
	markers  time.Duration // how long a deletion stays visible
}

// An entry is one key's value, which is nil if the key is deleted.
type entry struct {
	key   string
	value []byte
}

func openBucket(ctx context.Context, nc *nats.Conn, cfg Config) (*bucket, error) {
	if nc == nil {
		return nil, fmt.Errorf("%w: the NATS connection is nil", engine.ErrConfig)
	}
	if strings.Trim(cfg.Bucket, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-") != "" || len(cfg.Bucket) > 128 {
		return nil, fmt.Errorf("%w: Bucket must be at most 128 letters, digits, - and _", engine.ErrConfig)
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, "KV_"+cfg.Bucket)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = createBucket(ctx, js, cfg)
	}
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, jetstream.ErrJetStreamNotEnabled
	} else if err != nil {
		return nil, explain(nc, err)
	}
	b := &bucket{
		nc: nc, js: js, stream: stream.CachedInfo().Config, prefix: "$KV." + cfg.Bucket + ".",
		patience: cfg.patience(), markers: cfg.markerLife(), used: stream.CachedInfo().State.LastSeq > 0,
	}
	if b.stream.MaxAge != 0 || b.stream.MaxMsgsPerSubject != 1 || !b.stream.AllowDirect {
		return nil, fmt.Errorf("%w: the bucket must have no TTL, a history of 1, and direct gets", engine.ErrConfig)
	}
	return b, nil
}

func createBucket(ctx context.Context, js jetstream.JetStream, cfg Config) (jetstream.Stream, error) {
	copies := 1
	if js.Conn().ConnectedClusterName() != "" {
		copies = 3
	}
	copies = cmp.Or(cfg.Copies, copies)
	_, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: cfg.Bucket, Description: "vitals streams", Replicas: copies})
	if err != nil && !errors.Is(err, jetstream.ErrBucketExists) { // another replica may be starting too
		return nil, fmt.Errorf("create with %d copies: %w", copies, err)
	}
	return js.Stream(ctx, "KV_"+cfg.Bucket)
}

// enableBatches turns on what commit needs, which a bucket is not created with.
func (b *bucket) enableBatches(ctx context.Context) error {
	if b.stream.AllowAtomicPublish && b.stream.AllowMsgTTL {
		return nil
	}
	b.stream.AllowAtomicPublish, b.stream.AllowMsgTTL = true, true
	stream, err := b.js.UpdateStream(ctx, b.stream)
	if err == nil && !stream.CachedInfo().Config.AllowAtomicPublish {
		err = errors.New("the server ignored the setting")
	}
	if err != nil {
		return fmt.Errorf("allow atomic batches, which need NATS 2.12 or later: %w", explain(b.nc, err))
	}
	return nil
}

// load visits, in order, the entries written after the given sequence number. Any
// copy of the bucket may answer, so the newest ones can be missing.
func (b *bucket) load(ctx context.Context, after uint64, visit func(e entry, seq uint64) error) error {
	// For each request of several entries a server walks all the keys, so those are
	// few and large, and a follower that is nearly current makes none.
	for began := time.Now(); ; {
		last, err := b.readSome(ctx, after, time.Since(began) > readSingly, visit)
		if err != nil || last == after {
			return explain(b.nc, err)
		}
		after = last
	}
}

func (b *bucket) readSome(ctx context.Context, after uint64, many bool, visit func(entry, uint64) error) (uint64, error) {
	if !b.nc.IsConnected() {
		return after, nats.ErrDisconnected
	}
	sub, err := b.nc.SubscribeSync(b.nc.NewInbox())
	if err != nil {
		return after, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	query := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">"}`, after+1)
	if many {
		query = fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">","batch":%d,"max_bytes":%d}`, after+1, readBatch, readBytes)
	}
	if err := b.nc.PublishRequest("$JS.API.DIRECT.GET."+b.stream.Name, sub.Subject, query); err != nil {
		return after, err
	}
	for previous := "0"; ctx.Err() == nil; {
		msg, err := sub.NextMsg(b.patience)
		if err != nil {
			return after, err
		}
		switch status := msg.Header.Get("Status"); status {
		case "":
		case "204", "404": // the end of this answer, and nothing to give
			return after, nil
		default:
			return after, fmt.Errorf("the server answered %s %s", status, msg.Header.Get("Description"))
		}
		if many && msg.Header.Get(jetstream.LastSequenceHeader) != previous {
			return after, errors.New("part of an answer was lost")
		}
		previous = msg.Header.Get(jetstream.SequenceHeader)
		if after, err = strconv.ParseUint(previous, 10, 64); err != nil {
			return after, err
		}
		e := entry{key: strings.TrimPrefix(msg.Header.Get(jetstream.SubjectHeader), b.prefix)}
		if msg.Header.Get(operationHeader) == "" {
			e.value = append([]byte{}, msg.Data...)
		}
		if err := visit(e, after); err != nil || !many {
			return after, err
		}
	}
	return after, ctx.Err()
}

// commit writes the entries and l as one atomic batch, if the lease is still at
// sequence number held, and returns its new one. That condition is the fence
// against a deposed leader. It cannot go on each of many pipelined writes instead,
// since a cluster allows only one in flight per subject that they depend on.
func (b *bucket) commit(ctx context.Context, entries []entry, l lease, held uint64) (uint64, error) {
	if !b.nc.IsConnected() {
		return 0, nats.ErrDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, b.patience)
	defer cancel()

	batch := rand.Text()
	message := func(i int, e entry) *nats.Msg {
		msg := &nats.Msg{Subject: b.prefix + e.key, Data: e.value, Header: nats.Header{}}
		if len(entries) > 0 {
			msg.Header.Set("Nats-Batch-Id", batch)
			msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}
		if e.value == nil {
			msg.Header.Set(operationHeader, "DEL")
			msg.Header.Set(jetstream.MsgTTLHeader, b.markers.String())
		}
		return msg
	}
	for i, e := range entries {
		if err := b.nc.PublishMsg(message(i, e)); err != nil {
			return 0, err
		}
	}
	last := message(len(entries), entry{leaseKey, encode(l)})
	if len(entries) > 0 {
		last.Header.Set("Nats-Batch-Commit", "1")
	}
	ack, err := b.js.PublishMsg(ctx, last, jetstream.WithExpectLastSequencePerSubject(held), jetstream.WithRetryAttempts(0))
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch api.ErrorCode {
		case jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant:
			return 0, errLeaseChanged
		case codeBatchIncomplete:
			return 0, fmt.Errorf("JetStream could not keep a batch, as happens when its disk is full: %w", api)
		}
	}
	if err != nil {
		return 0, explain(b.nc, err)
	}
	return ack.Sequence, nil
}

// currentLease asks the stream's leader, whose answer is never out of date. Only
// the older JetStream API can be told not to ask just any copy.
func (b *bucket) currentLease() (l lease, seq uint64, err error) {
	js, err := b.nc.JetStream(nats.MaxWait(b.patience))
	if err != nil {
		return l, 0, err
	}
	msg, err := js.GetLastMsg(b.stream.Name, b.prefix+leaseKey)
	if errors.Is(err, nats.ErrMsgNotFound) {
		return l, 0, nil
	}
	if err != nil {
		return l, 0, explain(b.nc, err)
	}
	l, _ = decode[lease](msg.Data) // one that cannot be read is not ours
	return l, msg.Sequence, nil
}

// electing reports whether err is one that a cluster gives while it elects a leader.
func electing(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == codeUnavailable {
		return true
	}
	return errors.Is(err, errLagging) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) ||
		errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse)
}

// explain adds the likely cause to a timeout: a server does not answer what its
// permissions deny.
func explain(nc *nats.Conn, err error) error {
	if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrTimeout) {
		return err
	}
	if denial := nc.LastError(); errors.Is(denial, nats.ErrPermissionViolation) {
		err = denial
	}
	return fmt.Errorf("no answer from JetStream: %w", err)
}
