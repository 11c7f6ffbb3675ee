package vitalsgrpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
)

// maxPause is the longest wait between two attempts at a call.
const maxPause = 2 * time.Second

var (
	errNilConn  = fmt.Errorf("%w: the gRPC connection is nil", engine.ErrConfig)
	errDraining = errors.New("the connection was lost, or its server is stopping")
)

// A client makes long calls on the host's connection, again and again.
type client struct {
	conn *grpc.ClientConn
	opts []grpc.CallOption
}

func (c client) open(ctx context.Context, desc *grpc.StreamDesc) (grpc.ClientStream, error) {
	return c.conn.NewStream(ctx, desc, methodOf(desc), c.opts...)
}

// endOnDrain ends an open call when its connection stops being ready. That is the
// only sign of a server's GracefulStop, which would wait on the call for ever.
func (c client) endOnDrain(ctx context.Context, end context.CancelCauseFunc) {
	// gRPC lets calls through just before it shows the state as ready.
	if state := c.conn.GetState(); state == connectivity.Connecting || state == connectivity.TransientFailure {
		c.conn.WaitForStateChange(ctx, state)
	}
	if c.conn.WaitForStateChange(ctx, connectivity.Ready) {
		end(errDraining)
	}
}

func (c client) failing() bool { return c.conn.GetState() == connectivity.TransientFailure }

// pause waits before the next attempt: for a random time up to limit, so that a
// fleet does not come back all at once, or until a failed connection recovers.
// The connection may have recovered since the attempt, so the caller says how it was.
func (c client) pause(ctx context.Context, limit time.Duration, wasFailing bool) {
	ctx, cancel := context.WithTimeout(ctx, limit/20+rand.N(limit-limit/20))
	defer cancel()
	if !wasFailing && !c.failing() {
		<-ctx.Done()
	}
	for state := c.conn.GetState(); state != connectivity.Ready && state != connectivity.Shutdown && ctx.Err() == nil; state = c.conn.GetState() {
		c.conn.WaitForStateChange(ctx, state)
	}
}

// explain makes the end of a call matchable. The gRPC status stays in the chain.
func (c client) explain(err error) error {
	switch code := status.Code(err); {
	case c.conn.GetState() == connectivity.Shutdown:
		return fmt.Errorf("the gRPC connection is %w", engine.ErrClosed)
	case code == codes.Unauthenticated || code == codes.PermissionDenied:
		return fmt.Errorf("%w: %w", engine.ErrForbidden, err)
	}
	return fmt.Errorf("%w: %w", transport.ErrDisconnected, err)
}
