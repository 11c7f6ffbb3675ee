// Command keepalive adds keep-alives to an application's own SSE endpoint, with
// no engine. The endpoint streams a model's answer, and the model thinks for longer
// than the server's WriteTimeout and longer than the client will bear silence.
// Heartbeats carry the stream across the gap.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/vitals/vitals/transport/sse"
)

// Real endpoints keep the defaults, 5 s and 15 s. These make the example quick.
const (
	heartbeat = 500 * time.Millisecond
	silence   = 2 * time.Second
	thinking  = 3 * time.Second
)

// answer is the application's endpoint.
func answer(w http.ResponseWriter, r *http.Request) {
	feed, err := sse.NewWriter(w, r, sse.WriterConfig{Heartbeat: heartbeat})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer feed.Close()

	if feed.Send(sse.Event{Name: "text", Data: "Let me think."}) != nil {
		return
	}
	select {
	case <-time.After(thinking):
	case <-feed.Context().Done(): // the client has gone, so stop the work
		return
	}
	if err := feed.Send(sse.Event{Name: "text", Data: "It is 42."}, sse.Event{Name: "done"}); err != nil {
		log.Print(err)
	}
}

// ask is the application's client.
func ask(ctx context.Context, url string, out io.Writer) error {
	// Reconnecting would ask the question again, so a lost link ends the call.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	cfg := sse.FollowConfig{Silence: silence, OnRetry: func(err error, _ time.Duration) { cancel(err) }}

	for ev, err := range sse.Follow(ctx, url, cfg) {
		if err != nil {
			return err
		}
		switch ev.Name {
		case sse.Heartbeat:
			fmt.Fprintln(out, "(still there)")
		case "text":
			fmt.Fprintln(out, ev.Data)
		case "done":
			return nil
		}
	}
	return context.Cause(ctx)
}

func run(ctx context.Context, out io.Writer) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	srv := &http.Server{Handler: http.HandlerFunc(answer), WriteTimeout: time.Second}
	go srv.Serve(listener) //nolint:errcheck // it ends with ErrServerClosed
	defer srv.Close()      //nolint:errcheck // the program is ending
	return ask(ctx, "http://"+listener.Addr().String(), out)
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}
