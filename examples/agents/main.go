// Agents supervises a fleet of AI agents over gRPC. One is slow, one hangs and one
// crashes, and the supervisor tells them apart. It ends after about eight seconds.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/vitals/vitals/engine"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
)

// interval is short for the sake of the show: stuck or dead takes three of them.
const interval = time.Second

var fleet = []agent{
	{name: "planner", files: 10, think: 7500 * time.Millisecond, allow: 10 * time.Second},
	{name: "coder", files: 20, think: time.Hour, allow: 2 * time.Second},
	{name: "reviewer", files: 120, think: 3500 * time.Millisecond, allow: 10 * time.Second, crashes: true},
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		err = supervise(os.Stdout, listener)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// supervise starts the fleet, and reports on it until every agent has ended.
func supervise(out io.Writer, listener net.Listener, dial ...grpc.DialOption) error {
	eng, err := engine.New(engine.Config{Interval: interval})
	if err != nil {
		return err
	}
	srv := grpc.NewServer()
	svc, err := vitalsgrpc.Register(srv, eng, vitalsgrpc.Config{})
	if err != nil {
		eng.Close()
		return err
	}
	events := eng.Subscribe()
	ctx, fail := context.WithCancelCause(context.Background())
	var running sync.WaitGroup
	defer func() {
		eng.Close() // first, or it would take the shutdown for silence
		svc.Close()
		srv.GracefulStop()
		running.Wait()
	}()
	running.Go(func() { fail(srv.Serve(listener)) })

	dial = append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()))
	for i, a := range fleet {
		running.Go(func() {
			time.Sleep(time.Duration(i) * interval / 10)
			if err := a.run(ctx, listener.Addr().String(), dial); err != nil {
				fail(err)
			}
		})
	}

	working := len(fleet)
	for ev := range events.Events(ctx) {
		fmt.Fprintln(out, ev)
		if g := ev.Stream.Gauges; ev.To == engine.Stuck || ev.To == engine.Dead {
			fmt.Fprintf(out, "  %.0f tokens in context, %.0f events buffered, %.0f dropped\n",
				g["context_tokens"], g["buffered_events"], g["dropped_events"])
		}
		if ev.To == engine.Dead || ev.To == engine.Left {
			if working--; working == 0 {
				break
			}
		}
	}
	return context.Cause(ctx)
}
