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

func TestTheSupervisorTellsSlowFromHungFromCrashed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		listener := bufconn.Listen(1 << 16)
		dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })
		testkit.Must(t, supervise(&out, listener, dial))
		testkit.Equal(t, out.String(), `planner: alive (joined)
coder: alive (joined)
reviewer: alive (joined)
coder: alive -> stuck (stuck) "calling the model": the task has stood still for 3.15s
  30000 tokens in context, 20 events buffered, 0 dropped
coder: stuck -> alive (recovered) "calling a smaller model"
coder: alive -> left (goodbye)
reviewer: alive -> dead (timeout) "calling the model"
  180000 tokens in context, 24 events buffered, 96 dropped
planner: alive -> left (goodbye)
`)
	})
}
