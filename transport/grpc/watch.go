package vitalsgrpc

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/internal/watch"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// Watch yields a monitor's ledger until ctx ends: a snapshot, unless req names a
// place that the ledger still holds, and then each change. A snapshot comes whole,
// in one frame, and replaces all that was known. After a restart of the monitor, the
// changes since then come before it.
//
// When the link fails, Watch yields an error that matches
// [transport.ErrDisconnected] and, if the loop goes on, resumes with no gap and no
// repeat, or else with a new snapshot. Any other error is its last.
func Watch(ctx context.Context, conn *grpc.ClientConn, req wire.WatchRequest, opts ...grpc.CallOption) iter.Seq2[wire.Frame, error] {
	return func(yield func(wire.Frame, error) bool) {
		if conn == nil {
			yield(wire.Frame{}, errNilConn)
			return
		}
		c := client{conn, opts}
		// A string that is not UTF-8 would fail every call.
		valid := func(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
		place := &vitalspb.WatchRequest{Cursor: valid(req.Cursor), SinceRev: req.SinceRev, Owner: valid(req.Owner)}
		for _, id := range req.IDs {
			place.Ids = append(place.Ids, valid(id))
		}
		for ctx.Err() == nil {
			var parts watch.Assembler
			err := c.follow(ctx, place, func(resp *vitalspb.WatchResponse) bool {
				f, ok := frameFromProto(resp)
				// Part of a snapshot has no cursor, so after one it starts over.
				if ok || resp.GetCursor() != "" {
					place = &vitalspb.WatchRequest{Cursor: resp.GetCursor(), Owner: place.GetOwner(), Ids: place.GetIds()}
				}
				if f.Snapshot != nil && req.OmitStreams { // the protocol cannot ask for that
					f.Snapshot.Streams = nil
				}
				f, err := parts.Add(f)
				if err != nil {
					yield(f, err)
					return false
				}
				return f == wire.Frame{} || yield(f, nil)
			})
			if err == nil || ctx.Err() != nil {
				return
			}
			if status.Code(err) != codes.Unimplemented {
				err = c.explain(err)
			}
			if !yield(wire.Frame{}, err) || !errors.Is(err, transport.ErrDisconnected) {
				return
			}
			c.pause(ctx, maxPause, false)
		}
	}
}

// follow makes one Watch call. It returns nil if handle has ended it.
func (c client) follow(ctx context.Context, req *vitalspb.WatchRequest, handle func(*vitalspb.WatchResponse) bool) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	silence := time.AfterFunc(feedPatience, func() { end(noAnswer(feedPatience)) })
	defer silence.Stop()

	stream, err := c.open(ctx, &watchDesc)
	if err == nil {
		wg.Go(func() { c.endOnDrain(ctx, end) })
		_ = stream.SendMsg(req) // RecvMsg has the real error
	}
	for err == nil {
		var resp vitalspb.WatchResponse
		if err = stream.RecvMsg(&resp); err == nil {
			silence.Stop() // the caller's time is not the link's
			if !handle(&resp) {
				return nil
			}
			silence.Reset(feedPatience)
		}
	}
	end(err)
	return context.Cause(ctx)
}
