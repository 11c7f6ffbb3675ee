package sse_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/wire"
)

func ExampleWriter() {
	clk := clocktest.New()
	response := httptest.NewRecorder()
	feed, err := sse.NewWriter(response, httptest.NewRequest(http.MethodGet, "/", nil), sse.WriterConfig{Clock: clk})
	if err != nil {
		log.Fatal(err)
	}
	defer feed.Close()

	if err := feed.Send(sse.Event{Name: "order", ID: "17", Data: "shipped"}); err != nil {
		fmt.Println(err)
	}
	clk.Advance(5 * time.Second)
	fmt.Print(response.Body)
	// Output:
	// event: order
	// id: 17
	// data: shipped
	//
	// event: heartbeat
	// data: {}
}

func ExampleReceive() {
	// The worker serves its beats.
	snd := sse.NewSender(sse.SenderConfig{})
	worker := httptest.NewServer(snd)
	em, err := transport.NewEmitter(snd, transport.EmitterConfig{ID: "billing-7"})
	if err != nil {
		log.Fatal(err)
	}

	// The monitor follows them.
	eng, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	sub := eng.Subscribe()
	rcv, err := sse.Receive(worker.URL, eng, sse.ReceiverConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer worker.Close()
	defer rcv.Close()
	defer eng.Close()

	for ev := range sub.Events(context.Background()) {
		fmt.Println(ev)
		if ev.To == engine.Left {
			break
		}
		if err := em.Close(); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// billing-7: alive (joined)
	// billing-7: alive -> left (goodbye)
}

func ExampleWatch() {
	clk := clocktest.New()
	eng, err := engine.New(engine.Config{Clock: clk})
	if err != nil {
		log.Fatal(err)
	}
	if err := eng.Observe(engine.Beat{ID: "billing-7"}); err != nil {
		log.Fatal(err)
	}
	defer eng.Close()
	monitor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sse.ServeLedger(w, r, eng, wire.WatchRequest{})
	}))
	defer monitor.Close()

	for frame, err := range sse.Watch(context.Background(), monitor.URL, sse.FollowConfig{}) {
		switch {
		case err != nil:
			fmt.Println(err)
		case frame.Snapshot != nil:
			fmt.Println("streams:", len(frame.Snapshot.Streams))
			clk.Advance(16 * time.Second)
		default:
			fmt.Println(frame.Event)
			return
		}
	}
	// Output:
	// streams: 1
	// billing-7: alive -> dead (timeout)
}
