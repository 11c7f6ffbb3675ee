package store_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/nats/store"
)

// A worker dies while its monitor is being restarted.
func Example() {
	nc, stop := connect()
	defer stop()
	clk := clocktest.New()

	monitor := func(run func(*engine.Engine)) {
		eng, err := engine.New(engine.Config{Clock: clk, Logger: slog.New(slog.DiscardHandler)})
		check(err)
		st, err := store.Open(context.Background(), nc, eng, store.Config{
			Announce: func(_ context.Context, events []store.Event) error {
				for _, ev := range events {
					if ev.To != 0 {
						fmt.Println(ev)
					}
				}
				return nil
			},
		})
		check(err)
		run(eng)
		eng.Close()
		check(st.Close())
	}
	monitor(func(eng *engine.Engine) { check(eng.Observe(engine.Beat{ID: "billing-7"})) })
	monitor(func(*engine.Engine) { clk.Advance(time.Minute) })
	// Output:
	// billing-7: alive (joined)
	// billing-7: alive -> dead (timeout)
}

// connect stands in for the host's connection.
func connect() (nc *nats.Conn, stop func()) {
	dir, err := os.MkdirTemp("", "vitals")
	check(err)
	srv, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir})
	check(err)
	srv.Start()
	nc, err = nats.Connect("", nats.InProcessServer(srv))
	check(err)
	return nc, func() {
		nc.Close()
		srv.Shutdown()
		srv.WaitForShutdown()
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
