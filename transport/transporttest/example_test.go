package transporttest_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
)

// A transport that passes the suite works with any engine and emitter. Sender and
// Receive are those of docs/transports.md.
func Example() {
	eng := must(engine.New(engine.Config{}))
	defer eng.Close()
	events := eng.Subscribe()
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	stop := must(Receive(l, eng))
	defer stop()

	em := must(transport.NewEmitter(Sender{l.Addr().String()}, transport.EmitterConfig{ID: "billing-7"}))
	for ev := range events.Events(context.Background()) {
		if fmt.Println(ev); ev.To == engine.Left {
			break
		}
		_ = em.Close()
	}

	// Output:
	// billing-7: alive (joined)
	// billing-7: alive -> left (goodbye)
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
