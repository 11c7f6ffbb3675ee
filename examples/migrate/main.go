// Migrate is a slow command that shows it is not hung.
//
//	go run ./examples/migrate --heartbeat-interval 1
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/vitals/vitals/transport/console"
)

func main() {
	step := flag.Duration("step", time.Second, "how long each step takes")
	var cfg console.Config
	cfg.AddFlags(flag.CommandLine)
	flag.Parse()

	hb, err := console.Start(cfg)
	if err != nil {
		log.Fatal(err)
	}
	batches := migrate(console.NewContext(context.Background(), hb), *step)
	hb.Stop() // before the result, so that no heartbeat follows it
	fmt.Println("Migrated", batches, "batches.")
}

// migrate knows nothing of flags, intervals or formats. Its sleeps stand for a database.
func migrate(ctx context.Context, step time.Duration) int {
	console.Progress(ctx, "Connecting to database...")
	time.Sleep(2 * step)

	const batches = 10
	for i := range batches {
		console.Progress(ctx, fmt.Sprintf("Running migration batch %d/%d...", i+1, batches))
		time.Sleep(step)
	}
	return batches
}
