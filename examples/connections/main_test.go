package main

import (
	"context"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/vitals/vitals/internal/testkit"
)

func TestSilentStreamsAreClosedAndStuckAgentsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		listener := bufconn.Listen(1 << 16)
		dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })
		testkit.Must(t, run(&out, listener, dial))
		testkit.Equal(t, out.String(), `steady is disconnected: replaced by a later connection
frozen is disconnected: the stream is dead
stuck: hung at "loading the model"
`)
	})
}
