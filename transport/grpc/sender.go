package vitalsgrpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/codec"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/internal/farewell"
)

var errSenderClosed = fmt.Errorf("the gRPC sender is %w", engine.ErrClosed)

// A Sender is the worker's half of the transport. It keeps one Beat call open, which
// any number of emitters may share, and opens another when that fails.
type Sender struct {
	client    client
	replies   transport.Replies
	verdicts  verdicts
	reconnect transport.Signal
	phase     atomic.Pointer[phase]
	opening   atomic.Bool     // an attempt to get a link is under way
	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	running   sync.WaitGroup
}

// A phase is the sender's state for a while: it has a link, or the error of its last
// attempt to get one. Until the first attempt ends it has neither.
type phase struct {
	link  *link
	err   error
	hurry func()        // cuts short the pause after a failed attempt
	over  chan struct{} // closed when the next begins
}

// NewSender returns a sender on conn, which stays the host's, and is best made by
// [Dial]. It connects in the background, so an unreachable monitor is no error. The
// options apply to its calls.
func NewSender(conn *grpc.ClientConn, opts ...grpc.CallOption) (*Sender, error) {
	if conn == nil {
		return nil, errNilConn
	}
	s := &Sender{client: client{conn, slices.Clone(opts)}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.phase.Store(&phase{over: make(chan struct{})})
	s.running.Go(s.run)
	return s, nil
}

func (s *Sender) enter(p *phase) {
	p.over = make(chan struct{})
	close(s.phase.Swap(p).over)
}

func (s *Sender) run() {
	t := timingFor(3 * engine.DefaultInterval) // until the monitor has said
	for first := true; ; first = false {
		var l *link
		var err error
		wasFailing, began := s.client.failing(), time.Now()
		s.opening.Store(true)
		l, t, err = openLink(s.ctx, s.client, t)
		slow := err != nil && time.Since(began) >= t.pause/2
		s.opening.Store(false)
		if err == nil {
			s.enter(&phase{link: l})
			if !first {
				s.reconnect.Fire()
			}
			l.wg.Wait()
			err, wasFailing = context.Cause(l.ctx), false
		}
		if err = s.explain(err); errors.Is(err, engine.ErrClosed) {
			s.enter(&phase{err: err})
			return
		}
		pause, hurry := context.WithCancel(s.ctx)
		s.enter(&phase{err: err, hurry: hurry})
		// A failure that took a while to show has been pause enough, and time is short.
		if !slow && !errors.Is(err, errNoAnswer) {
			s.client.pause(pause, t.pause, wasFailing)
		}
		hurry()
	}
}

func (s *Sender) explain(err error) error {
	if s.ctx.Err() != nil {
		return errSenderClosed
	}
	return s.client.explain(err)
}

// Send sends beats and waits for the monitor's answer. The beats that it refuses
// are [transport.Refusals], as is a goodbye that it could not store.
//
// While the link is down, beats are dropped with [transport.ErrDisconnected], or
// [engine.ErrForbidden] if the server rejects the call. Goodbyes are the exception:
// they never go out of date, so they wait two seconds for a new link, and then for
// as long as ctx allows if one is opening.
func (s *Sender) Send(ctx context.Context, beats []engine.Beat) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	batches, bad := codec.EncodeBatches(beats, maxBatch)
	if len(batches) == 0 {
		return bad
	}
	p := s.phase.Load()
	if p.link == nil && p.err == nil {
		if p = s.after(ctx, p); p == nil {
			return errors.Join(bad, s.explain(ctx.Err()))
		}
	}
	err := s.deliver(ctx, p, beats, batches)
	if errors.Is(err, transport.ErrDisconnected) {
		err = s.resendGoodbyes(ctx, p, beats, err)
	}
	return errors.Join(bad, err)
}

// after returns the latest phase once p is over, or nil if ctx ends first.
func (s *Sender) after(ctx context.Context, p *phase) *phase {
	select {
	case <-p.over:
		return s.phase.Load()
	case <-ctx.Done():
		return nil
	}
}

func (s *Sender) deliver(ctx context.Context, p *phase, beats []engine.Beat, batches []codec.Batch) error {
	if p.link == nil {
		return p.err
	}
	deliveries := make([]*delivery, len(batches))
	for i, b := range batches {
		var err error
		if deliveries[i], err = p.link.write(ctx, b); err != nil {
			return s.explain(err)
		}
	}
	var refused transport.Refusals
	for n, d := range deliveries {
		ack, err := p.link.await(ctx, d)
		if err != nil {
			return errors.Join(refused.Err(), s.explain(err))
		}
		for i, reply := range repliesOf(ack) {
			b := &beats[batches[n].Indexes[i]]
			refused.Add(b.ID, reply.Err)
			s.verdicts.record(b, reply, p.link.timeout)
			s.replies.Deliver(codec.ReplyTo(b, reply))
		}
	}
	return refused.Err()
}

// resendGoodbyes tries again with the goodbyes among beats, which failed in phase p.
func (s *Sender) resendGoodbyes(ctx context.Context, p *phase, beats []engine.Beat, failure error) error {
	var goodbyes []engine.Beat
	for i, b := range beats {
		if farewell.Includes(beats, i) {
			goodbyes = append(goodbyes, b)
		}
	}
	batches, _ := codec.EncodeBatches(goodbyes, maxBatch) // Send has the errors
	if len(batches) == 0 {
		return failure
	}
	retrying, cancel := context.WithTimeout(ctx, maxPause)
	defer cancel()
	err := failure
	for hurried := false; errors.Is(err, transport.ErrDisconnected) && retrying.Err() == nil; err = s.deliver(ctx, p, goodbyes, batches) {
		if p.hurry != nil && !hurried {
			p.hurry()
			hurried = true
		}
		next := s.after(retrying, p)
		if next == nil && s.opening.Load() {
			next = s.after(ctx, p)
		}
		if p = next; p == nil {
			break
		}
	}
	if len(goodbyes) < len(beats) {
		return failure
	}
	return err
}

// OnReply has f called with the monitor's answer to each beat for id.
func (s *Sender) OnReply(id string, f func(transport.Reply)) (stop func(), ok bool) {
	return s.replies.Listen(id, f), true
}

// OnReconnect has f called each time a call opens after one has failed.
func (s *Sender) OnReconnect(f func()) (stop func()) { return s.reconnect.Listen(f) }

// Close ends the sender's call, and leaves the connection open. Close the emitters
// first, so that they can say goodbye.
func (s *Sender) Close() {
	s.cancel()
	s.running.Wait()
}
