package vitalsgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// A pace is the monitor's timeout, from which a sender's own times follow. Of its
// fifteen ticks, a dead link takes at most twelve to notice, and a pause 2.5.
type pace time.Duration

func (p pace) tick() time.Duration {
	return min(max(time.Duration(p)/15, time.Millisecond), 2*time.Second)
}
func (p pace) idle() time.Duration  { return 6 * p.tick() }
func (p pace) pause() time.Duration { return min(5*p.tick()/2, maxPause) }

// patience is the wait for an answer. Its floor keeps a slow link in use.
func (p pace) patience() time.Duration { return max(5*p.tick(), time.Second) }

// A link is one Beat call. gRPC's writes succeed on a dead connection, so only
// acknowledgements show that it works.
type link struct {
	stream grpc.ClientStream
	ctx    context.Context // ends with the call, and its cause says why
	end    context.CancelCauseFunc
	turn   chan struct{} // held while writing
	wg     sync.WaitGroup

	mu      sync.Mutex
	unacked []*delivery // in the order written
	// quiet is the time since the last Ack, or since one became due. It counts
	// ticks, so that a frozen process does not blame the link.
	quiet time.Duration
}

// A delivery is one batch on its way.
type delivery struct {
	origins []origin
	ack     *vitalspb.Ack // set before acked is closed
	acked   chan struct{}
}

func noAnswer(d time.Duration) error { return fmt.Errorf("no answer from the monitor within %v", d) }

// dial opens a link and has an empty batch acknowledged, so that beats are never
// written to a call that the monitor has not accepted. It returns the monitor's pace.
func dial(ctx context.Context, c client, last pace, book *verdicts) (*link, pace, error) {
	l := &link{turn: make(chan struct{}, 1)}
	l.ctx, l.end = context.WithCancelCause(ctx)
	defer time.AfterFunc(last.patience(), func() { l.end(noAnswer(last.patience())) }).Stop()

	var hello vitalspb.Ack
	var err error
	if l.stream, err = c.open(l.ctx, &beatDesc); err == nil {
		_ = l.stream.SendMsg(new(vitalspb.Batch)) // RecvMsg has the real error
		err = l.stream.RecvMsg(&hello)
	}
	if err != nil {
		l.end(err)
		return nil, last, context.Cause(l.ctx)
	}
	p := cmp.Or(pace(fromMillis(hello.GetTimeoutMs())), last)
	l.wg.Go(func() { l.end(l.read(p, book)) })
	l.wg.Go(func() { l.guard(p) })
	l.wg.Go(func() { c.endOnDrain(l.ctx, l.end) })
	return l, p, nil
}

// write sends a batch without waiting for the answers to earlier ones.
func (l *link) write(ctx context.Context, b batch) (*delivery, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	d := &delivery{origins: b.origins, acked: make(chan struct{})}
	l.mu.Lock()
	if l.unacked = append(l.unacked, d); len(l.unacked) == 1 {
		l.quiet = 0
	}
	l.mu.Unlock()

	// Nothing but the end of the call interrupts a write. Others share the call,
	// so it is ended only for a write that is truly blocked.
	written := make(chan struct{})
	defer close(written)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-written:
		case <-time.After(100 * time.Millisecond):
			l.end(errors.New("the monitor is not reading"))
		}
	})()
	_ = l.stream.SendMsg(b.message()) // read gets the real error
	return d, nil
}

// await returns the answer to d.
func (l *link) await(ctx context.Context, d *delivery) (*vitalspb.Ack, error) {
	select {
	case <-d.acked:
	case <-ctx.Done():
	case <-l.ctx.Done():
	}
	select {
	case <-d.acked:
		return d.ack, nil
	default:
		return nil, cmp.Or(ctx.Err(), context.Cause(l.ctx))
	}
}

func (l *link) read(p pace, book *verdicts) error {
	for {
		ack := new(vitalspb.Ack)
		if err := l.stream.RecvMsg(ack); err != nil {
			return err
		}
		d := l.takeOldest()
		if d == nil || len(ack.GetStates()) != len(d.origins) {
			return errors.New("an acknowledgement does not match its batch")
		}
		book.record(d.origins, ack, time.Duration(p))
		d.ack = ack
		close(d.acked)
	}
}

func (l *link) takeOldest() (d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unacked) > 0 {
		d, l.unacked[0] = l.unacked[0], nil
		l.unacked, l.quiet = l.unacked[1:], 0
	}
	return d
}

// guard ends a link whose answers have stopped, and tests one that is idle.
func (l *link) guard(p pace) {
	ticker := time.NewTicker(p.tick())
	defer ticker.Stop()
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		l.quiet += p.tick()
		quiet, due := l.quiet, len(l.unacked) > 0
		l.mu.Unlock()

		if due && quiet > p.patience() {
			l.end(noAnswer(p.patience()))
		} else if !due && quiet >= p.idle() {
			l.wg.Go(func() { _, _ = l.write(l.ctx, batch{}) }) // it may have to wait its turn
		}
	}
}
