package vitalsgrpc

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
)

// redialsKey is the metadata by which a caller says that its connection redials
// within seconds, however long the monitor has been away.
const redialsKey = "vitals-redials"

// Dial returns a connection for senders and watchers. Unlike one from
// [grpc.NewClient], it is back within two seconds of the end of any outage, replaces
// a link that has fallen silent, and looks the host's name up at each attempt.
//
// The options must include credentials. They may replace its keepalive and idle
// timeout, but not its backoff. It holds a link only while it has a call, so give it
// to [NewSender] or [Watch] without waiting for it to be ready. The caller closes it.
func Dial(target string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	// Ten seconds is the least that gRPC takes. A server with default settings
	// tolerates it here, because it forgives pings whenever it sends an answer.
	ping := grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 4 * time.Second})
	redial := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 250 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 1500 * time.Millisecond},
		MinConnectTimeout: 12 * time.Second,
	})
	// A connection is dropped soon after its last call, so that a balancer can give a
	// worker whose call was ended to another monitor.
	drop := grpc.WithIdleTimeout(250 * time.Millisecond)
	opts = slices.Concat([]grpc.DialOption{ping, drop}, opts, []grpc.DialOption{redial, grpc.WithChainStreamInterceptor(sayRedials)})
	return grpc.Dial(target, opts...) //nolint:staticcheck // unlike NewClient, it leaves a bare name to the dialer
}

// sayRedials marks the calls of Beat, unless the target asks for gRPC's own DNS
// resolver, which backs off for up to two minutes whatever the connection's settings.
func sayRedials(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if method == methodOf(&beatDesc) && !strings.HasPrefix(conn.CanonicalTarget(), "dns:") {
		ctx = metadata.AppendToOutgoingContext(ctx, redialsKey, "1")
	}
	return open(ctx, desc, conn, method, opts...)
}
