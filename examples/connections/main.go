// Connections is a server with a gRPC service of its own. It closes a stream after
// 15 s of silence, and shows which agents are stuck. It runs for about 20 seconds.
//
// The code to copy is in server.go; this file connects four agents to it.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/vitals/vitals/engine"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		err = run(os.Stdout, listener)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// An agent sends a number of heartbeats, and then falls silent with its stream open.
type agent struct {
	id    string
	start time.Duration
	beats uint64
	step  uint64 // by which its counter grows
	doing string
}

var agents = []agent{
	{id: "steady", beats: 100, step: 1, doing: "indexing"},
	{id: "hung", beats: 100, doing: "loading the model"},
	{id: "frozen", start: time.Second, beats: 1, doing: "starting"},
	{id: "steady", start: 7 * time.Second, beats: 100, step: 1, doing: "indexing"}, // it connects again
}

func run(out io.Writer, listener net.Listener, dial ...grpc.DialOption) error {
	eng, err := engine.New(engine.Config{})
	if err != nil {
		return err
	}
	defer eng.Close()
	control, srv := &server{eng}, grpc.NewServer(grpc.ForceServerCodec(jsonCodec{}))
	srv.RegisterService(&service, control)
	go func() { _ = srv.Serve(listener) }() // ends at Stop
	defer srv.Stop()

	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	closed := make(chan string, len(agents))
	for _, a := range agents {
		go func() {
			closed <- fmt.Sprintf("%s is disconnected: %s", a.id, status.Convert(a.run(ctx, conn)).Message())
		}()
	}
	for end := time.After(19 * time.Second); ; {
		select {
		case line := <-closed:
			fmt.Fprintln(out, line)
		case <-end:
			fmt.Fprintln(out, "stuck:", strings.Join(control.stuck(), ", "))
			return nil
		}
	}
}

// run returns why the agent's stream has ended.
func (a agent) run(ctx context.Context, conn *grpc.ClientConn) error {
	time.Sleep(a.start)
	stream, err := openStream(metadata.AppendToOutgoingContext(ctx, "agent", a.id), conn)
	if err != nil {
		return err
	}
	go func() {
		for n := range a.beats {
			_ = stream.SendMsg(heartbeat{Counter: n * a.step, Activity: a.doing, Running: true}) // RecvMsg has the error
			select {
			case <-time.After(5 * time.Second):
			case <-ctx.Done():
				return
			}
		}
	}()
	return stream.RecvMsg(new(struct{}))
}
