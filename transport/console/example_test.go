package console_test

import (
	"flag"
	"log"
	"os"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/transport/console"
)

func Example() {
	clk := clocktest.New()
	cfg := console.Config{Clock: clk, Stderr: os.Stdout} // a real command needs neither

	flags := flag.NewFlagSet("migrate", flag.ExitOnError)
	cfg.AddFlags(flags)
	_ = flags.Parse([]string{"--heartbeat-interval", "5"})

	hb, err := console.Start(cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer hb.Stop()

	hb.Progress("Connecting to database...")
	clk.Advance(7 * time.Second)
	hb.Progress("Running migration batch 1/10...")
	clk.Advance(9 * time.Second)
	// Output:
	// [5s] Connecting to database...
	// [10s] Running migration batch 1/10...
	// [15s] Running migration batch 1/10...
}
