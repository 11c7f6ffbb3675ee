package vitalsgrpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
)

var errSenderClosed = fmt.Errorf("the gRPC sender is %w", engine.ErrClosed)

// A Sender is the worker's half of the transport. It keeps one Beat call open, which
// any number of emitters may share, and opens another when that fails.
type Sender struct {
	client    client
	verdicts  *verdicts
	reconnect transport.Signal
	phase     atomic.Pointer[phase]
	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	running   sync.WaitGroup
}

// A phase is a time with one link, or between two attempts. The first has neither
// a link nor an error.
type phase struct {
	link  *link
	err   error
	hurry func()        // cuts short the pause after a failed attempt
	over  chan struct{} // closed when the next begins
}

// NewSender returns a sender on conn, which stays the host's. It connects in the
// background, so an unreachable monitor is no error. The options apply to its calls.
func NewSender(conn *grpc.ClientConn, opts ...grpc.CallOption) (*Sender, error) {
	if conn == nil {
		return nil, errNilConn
	}
	s := &Sender{client: client{conn, slices.Clone(opts)}, verdicts: newVerdicts()}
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
	p := pace(3 * engine.DefaultInterval) // until the monitor has said
	for first := true; ; first = false {
		var l *link
		var err error
		refused := s.client.failing()
		if l, p, err = dial(s.ctx, s.client, p, s.verdicts); err == nil {
			s.enter(&phase{link: l})
			if !first {
				s.reconnect.Fire()
			}
			l.wg.Wait()
			err, refused = context.Cause(l.ctx), false
		}
		if err = s.explain(err); errors.Is(err, engine.ErrClosed) {
			s.enter(&phase{err: err})
			return
		}
		pause, hurry := context.WithCancel(s.ctx)
		s.enter(&phase{err: err, hurry: hurry})
		s.client.pause(pause, p.pause(), refused)
		hurry()
	}
}

func (s *Sender) explain(err error) error {
	if s.ctx.Err() != nil {
		return errSenderClosed
	}
	return s.client.explain(err)
}

// Send sends beats and waits for the monitor's answer. If the monitor takes some and
// refuses others, that is no error, and [Sender.Verdict] says which.
//
// While the link is down, beats are dropped with [transport.ErrDisconnected], or
// [engine.ErrForbidden] if the server rejects the call. Goodbyes are the exception:
// they never go out of date, so they wait up to two seconds for a new link.
func (s *Sender) Send(ctx context.Context, beats []engine.Beat) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	batches, bad := encode(beats)
	if len(batches) == 0 {
		return bad
	}
	p := s.phase.Load()
	if p.link == nil && p.err == nil {
		if p = s.after(ctx, p); p == nil {
			return errors.Join(bad, s.explain(ctx.Err()))
		}
	}
	err := s.deliver(ctx, p, batches)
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

func (s *Sender) deliver(ctx context.Context, p *phase, batches []batch) error {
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
	var refused error
	taken := false
	for _, d := range deliveries {
		ack, err := p.link.await(ctx, d)
		if err != nil {
			return s.explain(err)
		}
		if refusals := ack.GetRefusals(); len(refusals) == len(ack.GetStates()) {
			refused = refusal{refusals[0]}
		} else {
			taken = true
		}
	}
	if taken {
		return nil
	}
	return refused
}

// resendGoodbyes tries again with the goodbyes among beats, which failed in phase p.
// Each keeps its stream's beat just before it, without which a monitor that has not
// heard that incarnation may ignore it.
func (s *Sender) resendGoodbyes(ctx context.Context, p *phase, beats []engine.Beat, failure error) error {
	var goodbyes []engine.Beat
	for i, b := range beats {
		if b.Goodbye || i+1 < len(beats) && beats[i+1].Goodbye && beats[i+1].ID == b.ID {
			goodbyes = append(goodbyes, b)
		}
	}
	batches, _ := encode(goodbyes) // Send has the errors
	if len(batches) == 0 {
		return failure
	}
	ctx, cancel := context.WithTimeout(ctx, maxPause)
	defer cancel()
	err := failure
	for hurried := false; errors.Is(err, transport.ErrDisconnected); err = s.deliver(ctx, p, batches) {
		if p.hurry != nil && !hurried {
			p.hurry()
			hurried = true
		}
		if p = s.after(ctx, p); p == nil {
			break
		}
	}
	if len(goodbyes) < len(beats) {
		return failure
	}
	return err
}

// Verdict returns the monitor's last answer to a beat for id: the stream's state, or
// why the beat was refused. Once an id has said goodbye or been silent for a timeout,
// its answer may be forgotten.
func (s *Sender) Verdict(id string) (engine.State, error) { return s.verdicts.get(id) }

// OnReconnect has f called each time a call opens after one has failed.
func (s *Sender) OnReconnect(f func()) (stop func()) { return s.reconnect.Listen(f) }

// Close ends the sender's call, and leaves the connection open. Close the emitters
// first, so that they can say goodbye.
func (s *Sender) Close() {
	s.cancel()
	s.running.Wait()
}
