package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/storecore"
)

const (
	// maxBatch is a server's default limit on an atomic batch, less the lease.
	maxBatch = 999
	// maxBatchBytes keeps a batch quick on a slow link.
	maxBatchBytes = 512 << 10
	// headerRoom is left in each message for its headers.
	headerRoom = 400
	// These keep one answer well below the client's limits on what is pending, and
	// short enough that the answers to its pings do not wait long behind it.
	readBatch, readBytes = 10_000, 2 << 20
	// readSingly is how long a read asks for one entry at a time.
	readSingly = 50 * time.Millisecond
	// operationHeader marks a deleted key, as does the header of a server's own marker.
	operationHeader = "KV-Operation"

	// Server errors that the client has no name for.
	codeAccountFull     jetstream.ErrorCode = 10002
	codeUnavailable     jetstream.ErrorCode = 10008
	codeServerFull      jetstream.ErrorCode = 10023
	codeNotClustered    jetstream.ErrorCode = 10074
	codeStoreFailed     jetstream.ErrorCode = 10077
	codeBatchIncomplete jetstream.ErrorCode = 10176
	codeBatchTooLarge   jetstream.ErrorCode = 10199
)

var (
	// errLeaseChanged is a commit that the server refused because the lease had changed.
	errLeaseChanged = errors.New("the lease has changed")
	errLagging      = errors.New("the copy of the bucket that answered is out of date")
	errAnswerLost   = errors.New("part of an answer was lost")
	errRecreated    = errors.New("the bucket was gone, and has been created again")
)

// A bucket is a key-value bucket, used through its stream because the key-value
// API can neither write several keys atomically nor read without a consumer.
type bucket struct {
	nc  *nats.Conn
	js  jetstream.JetStream
	cfg Config

	stream string // its name
	prefix string // of each key's subject
	api    string // the start of the subjects of JetStream's API
	route  string // what goes before a key's subject to reach another domain

	pace      *pace
	batchSize atomic.Int64 // the most entries that the server has not refused
	valueSize atomic.Int64 // the stream's limit on a message, if it is positive
}

// An entry is one key's value, which is nil if the key is deleted.
type entry struct {
	key   string
	value []byte
	// deleted is the server's time of a client's deletion that has been read. It is zero for
	// the marker that a server with LimitMarkerTTL leaves when that deletion expires.
	deleted time.Time
}

func newBucket(nc *nats.Conn, cfg Config) (b *bucket, err error) {
	b = &bucket{nc: nc, cfg: cfg, stream: "KV_" + cfg.Bucket, prefix: "$KV." + cfg.Bucket + ".", api: jetstream.DefaultAPIPrefix}
	b.pace = newPace(cfg.period())
	b.batchSize.Store(maxBatch)
	if cfg.Domain != "" {
		b.api = "$JS." + cfg.Domain + ".API."
		b.route = b.api
	}
	b.js, err = jetstream.NewWithAPIPrefix(nc, b.api)
	return b, err
}

// open checks the bucket, which it creates if there is none.
func (b *bucket) open(ctx context.Context) (*jetstream.StreamInfo, error) {
	stream, err := b.js.Stream(ctx, b.stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = b.create(ctx, cmp.Or(b.cfg.Copies, 3)); err == nil {
			stream, err = b.js.Stream(ctx, b.stream)
		}
	}
	if errors.Is(err, nats.ErrNoResponders) {
		if err = jetstream.ErrJetStreamNotEnabled; b.cfg.Domain != "" {
			err = fmt.Errorf("%w in the domain %s", err, b.cfg.Domain)
		}
	}
	if err != nil {
		return nil, explain(b.nc, err)
	}
	info := stream.CachedInfo()
	if info.Config.MaxAge != 0 || info.Config.MaxMsgsPerSubject != 1 || !info.Config.AllowDirect {
		return nil, fmt.Errorf("%w: the bucket must have no TTL, a history of 1, and direct gets", engine.ErrConfig)
	}
	b.valueSize.Store(int64(info.Config.MaxMsgSize))
	return info, nil
}

// create makes the bucket. Only the server can tell whether its JetStream is a cluster:
// a lone leaf node names one too.
func (b *bucket) create(ctx context.Context, copies int) error {
	_, err := b.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: b.cfg.Bucket, Description: "vitals streams", Replicas: copies})
	switch {
	case codeOf(err) == codeNotClustered && b.cfg.Copies == 0 && copies > 1:
		return b.create(ctx, 1)
	case err != nil && !errors.Is(err, jetstream.ErrBucketExists): // another replica may be starting too
		return fmt.Errorf("create with %d copies: %w", copies, err)
	}
	return nil
}

// enableBatches turns on what commit needs, which a bucket is not created with.
func (b *bucket) enableBatches(ctx context.Context, cfg jetstream.StreamConfig) error {
	if cfg.AllowAtomicPublish && cfg.AllowMsgTTL {
		return nil
	}
	cfg.AllowAtomicPublish, cfg.AllowMsgTTL = true, true
	stream, err := b.js.UpdateStream(ctx, cfg)
	if err == nil && !stream.CachedInfo().Config.AllowAtomicPublish {
		err = errors.New("the server ignored the setting")
	}
	if err != nil {
		return fmt.Errorf("allow atomic batches, which need NATS 2.12 or later: %w", explain(b.nc, err))
	}
	return nil
}

// reopen makes the bucket fit for use again after JetStream has lost it, or part of it.
func (b *bucket) reopen() error {
	ctx, cancel := context.WithTimeout(context.Background(), b.cfg.patience())
	defer cancel()
	info, err := b.open(ctx)
	if err != nil {
		return err
	}
	return b.enableBatches(ctx, info.Config)
}

func (b *bucket) limits() storecore.Limits {
	size := b.nc.MaxPayload()
	if limit := b.valueSize.Load(); limit > 0 {
		size = min(size, limit)
	}
	return storecore.Limits{Entries: min(int(b.batchSize.Load()), b.pace.entries()), Bytes: maxBatchBytes, Value: max(int(size)-headerRoom, headerRoom)}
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
	if err := b.nc.PublishRequest(b.api+"DIRECT.GET."+b.stream, sub.Subject, query); err != nil {
		return after, err
	}
	for previous := "0"; ctx.Err() == nil; {
		msg, err := sub.NextMsg(b.cfg.patience())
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
			if previous == "0" {
				return after, errAnswerLost
			}
			return after, nil // the next request begins where this answer broke off
		}
		previous = msg.Header.Get(jetstream.SequenceHeader)
		if after, err = strconv.ParseUint(previous, 10, 64); err != nil {
			return after, err
		}
		e := entry{key: strings.TrimPrefix(msg.Header.Get(jetstream.SubjectHeader), b.prefix)}
		switch {
		case msg.Header.Get(jetstream.MarkerReasonHeader) != "":
		case msg.Header.Get(operationHeader) == "":
			e.value = append([]byte{}, msg.Data...)
		default:
			if e.deleted, err = time.Parse(time.RFC3339Nano, msg.Header.Get(jetstream.TimeStampHeaer)); err != nil {
				return after, err
			}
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
func (b *bucket) commit(entries []entry, l lease, held uint64) (uint64, error) {
	if !b.nc.IsConnected() {
		return 0, nats.ErrDisconnected
	}
	defer func(began time.Time) { b.pace.record(len(entries), time.Since(began)) }(time.Now())
	last, batch := b.message(entry{key: leaseKey, value: storecore.Encode(l)}), rand.Text()
	place := func(msg *nats.Msg, i int) *nats.Msg {
		msg.Header.Set("Nats-Batch-Id", batch)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		return msg
	}
	for i, e := range entries {
		if err := b.nc.PublishMsg(place(b.message(e), i)); err != nil {
			return 0, err
		}
	}
	if len(entries) > 0 {
		place(last, len(entries)).Header.Set("Nats-Batch-Commit", "1")
	}
	seq, err := b.publish(last, jetstream.WithExpectLastSequencePerSubject(held))
	if codeOf(err) == codeBatchTooLarge && len(entries) > 1 {
		b.batchSize.Store(int64(len(entries) / 2))
		return 0, storecore.ErrOverLimit
	}
	return seq, err
}

// remove deletes one key, if the lease is still at sequence number held. A full bucket
// takes that, since it replaces a larger message, though it takes no batch.
func (b *bucket) remove(key string, held uint64) error {
	_, err := b.publish(b.message(entry{key: key}), jetstream.WithExpectLastSequenceForSubject(held, b.prefix+leaseKey))
	return err
}

func (b *bucket) message(e entry) *nats.Msg {
	msg := &nats.Msg{Subject: b.route + b.prefix + e.key, Data: e.value, Header: nats.Header{}}
	if e.value == nil {
		msg.Header.Set(operationHeader, "DEL")
		msg.Header.Set(jetstream.MsgTTLHeader, b.cfg.markerLife().String())
	}
	return msg
}

func (b *bucket) publish(msg *nats.Msg, fence jetstream.PublishOpt) (uint64, error) {
	ctx, cancel := b.whileConnected()
	defer cancel()
	ack, err := b.js.PublishMsg(ctx, msg, fence, jetstream.WithRetryAttempts(0))
	if errors.Is(err, context.Canceled) {
		return 0, nats.ErrDisconnected
	}
	switch codeOf(err) {
	case jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return 0, errLeaseChanged
	case codeAccountFull, codeServerFull, codeStoreFailed:
		return 0, fmt.Errorf("%w: %w", storecore.ErrNoRoom, err)
	case codeBatchIncomplete:
		return 0, fmt.Errorf("JetStream could not keep a batch, as happens when its disk is full: %w", err)
	}
	if err != nil {
		return 0, explain(b.nc, err)
	}
	return ack.Sequence, nil
}

// whileConnected returns the context of one request. It is cancelled if the connection
// breaks, since the client would go on waiting for an answer that has been lost.
func (b *bucket) whileConnected() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), b.cfg.patience())
	broken := b.nc.StatusChanged(nats.RECONNECTING)
	if !b.nc.IsConnected() {
		cancel()
	}
	go func() {
		defer b.nc.RemoveStatusListener(broken)
		select {
		case <-broken:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// currentLease asks the stream's leader, whose answer is never out of date. Only
// the older JetStream API can be told not to ask just any copy.
func (b *bucket) currentLease() (l lease, seq uint64, err error) {
	js, err := b.nc.JetStream(nats.MaxWait(b.cfg.patience()), nats.APIPrefix(b.api))
	if err != nil {
		return l, 0, err
	}
	msg, err := js.GetLastMsg(b.stream, b.prefix+leaseKey)
	switch {
	case errors.Is(err, nats.ErrMsgNotFound):
		return l, 0, nil
	case errors.Is(err, nats.ErrStreamNotFound):
		return l, 0, cmp.Or(b.reopen(), errRecreated)
	case err != nil:
		return l, 0, explain(b.nc, err)
	case len(msg.Data) == 0: // an operator has deleted it
		return l, msg.Sequence, nil
	}
	if l, err = storecore.Decode[lease](msg.Data); err != nil {
		err = fmt.Errorf("%w: %w: key %q: %w", storecore.ErrDeposed, ErrUnreadable, leaseKey, err)
	}
	return l, msg.Sequence, err
}

func codeOf(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

// temporary reports whether err is one that a cluster gives while it elects a leader, or
// a connection while it is being made again.
func temporary(err error) bool {
	return codeOf(err) == codeUnavailable || errors.Is(err, errLagging) || errors.Is(err, errAnswerLost) || errors.Is(err, nats.ErrDisconnected) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) ||
		errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse)
}

// explain adds the likely cause to a timeout: a server does not answer what its
// permissions deny.
func explain(nc *nats.Conn, err error) error {
	if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrTimeout) {
		return err
	}
	return fmt.Errorf("no answer from JetStream: %w", cmp.Or(denial(nc), err))
}

// denial returns nc's last error if it is a refusal by the server's permissions.
func denial(nc *nats.Conn) error {
	if err := nc.LastError(); errors.Is(err, nats.ErrPermissionViolation) {
		return err
	}
	return nil
}
