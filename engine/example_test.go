package engine_test

import (
	"fmt"
	"log"
	"time"

	"github.com/vitals/vitals/clocktest"
	"github.com/vitals/vitals/engine"
)

// A worker beats every five seconds with the same progress, and then falls silent.
func Example() {
	clk := clocktest.New()
	eng, err := engine.New(engine.Config{Clock: clk})
	if err != nil {
		log.Panic(err)
	}
	defer eng.Close()
	sub, start := eng.Subscribe(), clk.Now()

	for range 4 {
		if err := eng.Observe(engine.Beat{ID: "billing-7", Progress: 40, Activity: "rendering"}); err != nil {
			log.Panic(err)
		}
		clk.Advance(5 * time.Second)
	}
	clk.Advance(time.Minute)

	for _, ev := range sub.Drain() {
		fmt.Println(ev.Time.Sub(start), ev)
	}
	// Output:
	// 0s billing-7: alive (joined) "rendering"
	// 15s billing-7: alive -> stuck (stuck) "rendering"
	// 30.1s billing-7: stuck -> dead (timeout) "rendering"
}

// A nightly job that never starts is reported after three of its intervals.
func ExampleEngine_Expect() {
	clk := clocktest.New()
	eng, err := engine.New(engine.Config{Clock: clk, Interval: time.Minute})
	if err != nil {
		log.Panic(err)
	}
	defer eng.Close()

	if err := eng.Expect("backup", engine.WithInterval(24*time.Hour)); err != nil {
		log.Panic(err)
	}
	for range 2 {
		clk.Advance(26 * time.Hour)
		s, _ := eng.Stream("backup")
		fmt.Println(s.State)
	}
	// Output:
	// pending
	// dead
}
