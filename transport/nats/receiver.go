package vitalsnats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/codec"
	"github.com/vitals/vitals/transport/wire"
)

// setupTimeout bounds the wait for the server to accept a subscription.
const setupTimeout = 10 * time.Second

// A Receiver feeds the beats on a NATS connection to an engine, and makes the
// engine blind whenever it may have missed any.
type Receiver struct {
	nc       *nats.Conn
	subject  string
	pattern  pattern
	events   string // the start of events' subjects
	decode   func(*nats.Msg) (engine.Beat, error)
	source   *engine.Source
	settings engine.Config
	close    func()

	handling sync.Mutex // held while a message is handled
	closed   bool
	handled  atomic.Uint64
	dropped  atomic.Uint64
	fault    atomic.Pointer[error]

	probing sync.Mutex // guards link
	link    link
}

// Receive subscribes to beats on nc, which needs no permission but that. It fails
// if the server denies the subscription. On a connection that is still trying to
// connect it succeeds, and the engine is blind until the server is reached.
func Receive(nc *nats.Conn, eng *engine.Engine, cfg Config) (*Receiver, error) {
	prefix, err := cfg.prefix()
	if err != nil {
		return nil, err
	}
	r := &Receiver{nc: nc, subject: cmp.Or(cfg.Subject, prefix+".beat.>"), events: prefix + ".event.", decode: cfg.Decode, settings: eng.Config()}
	if r.pattern, err = parsePattern("Subject", r.subject); err != nil {
		return nil, err
	}
	if err := checkConn(nc); err != nil {
		return nil, err
	}
	if nc.Opts.NoEcho {
		r.settings.Logger.Warn("vitals: the NATS connection has NoEcho, so beats sent on it will not be heard on it")
	}
	name := "nats"
	if r.subject != "vitals.beat.>" {
		name = fmt.Sprintf("nats %.60s", r.subject)
	}

	stopEvents := func() {}
	r.close = sync.OnceFunc(func() {
		r.handling.Lock()
		r.closed = true
		r.handling.Unlock()
		r.source.Close()
		r.unsubscribe()
		stopEvents()
	})

	events := eng.Subscribe()
	r.probing.Lock() // the first probe must wait for the subscription
	r.source, err = eng.NewSource(engine.SourceConfig{Name: cmp.Or(cfg.Name, name), Interval: cfg.Interval, Probe: r.probe})
	if err != nil {
		r.probing.Unlock()
		return nil, err
	}
	err = r.start()
	r.probing.Unlock()
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("subscribe to %s: %w", r.subject, err)
	}
	if cfg.PublishEvents {
		stopEvents = publishEvents(nc, cfg, events, r.settings.Logger)
	}
	return r, nil
}

func (r *Receiver) start() error {
	r.link.reconnects = r.nc.Stats().Reconnects
	if err := r.subscribe(); err != nil {
		return err
	}
	if err := connError(r.nc); err != nil {
		r.fault.Store(&err)
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), setupTimeout)
	defer cancel()
	if err := ping(ctx, r.nc); err != nil {
		return err
	}
	if err := r.nc.LastError(); errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		return err
	}
	return r.checkPermission()
}

func (r *Receiver) handle(msg *nats.Msg) {
	r.handling.Lock()
	defer r.handling.Unlock()
	defer r.handled.Add(1)
	if r.closed || strings.HasPrefix(msg.Subject, r.events) { // a wide pattern takes in events too
		return
	}
	// The source counts and logs each refusal, and there is nobody to answer.
	scope := r.pattern.id(msg.Subject)
	if r.decode == nil {
		_ = wire.Deliver(r.source, scope, msg.Data)
	} else if b, err := r.decodeSafely(msg); err != nil {
		r.source.Refuse(fmt.Errorf("message on %.64q: %w", msg.Subject, err))
	} else {
		_ = codec.Observe(r.source, scope, b)
	}
}

// decodeSafely keeps one odd payload from taking the whole monitor down.
func (r *Receiver) decodeSafely(msg *nats.Msg) (b engine.Beat, err error) {
	if len(msg.Data) > wire.MaxMessage {
		return b, fmt.Errorf("%w: it has over %d bytes", engine.ErrTooLarge, wire.MaxMessage)
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: Decode panicked: %v", engine.ErrMalformed, p)
		}
	}()
	return r.decode(msg)
}

// Err returns why the last probe failed, or nil. It wraps
// [nats.ErrConnectionClosed] once the connection has closed for good; the engine
// is then blind until the receiver is closed and replaced.
func (r *Receiver) Err() error {
	if r.nc.IsClosed() {
		return connError(r.nc)
	}
	if err := r.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// Dropped returns how many messages the client has dropped because the receiver
// was too slow.
func (r *Receiver) Dropped() uint64 { return r.dropped.Load() }

// Close unsubscribes, and leaves the connection open. Its streams can no longer
// be heard and will die, so to shut down, close the engine too.
func (r *Receiver) Close() { r.close() }
