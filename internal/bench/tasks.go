package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
)

// tasks measures what a worker pays for having its work watched.
func tasks() {
	eng := must(engine.New(engine.Config{}))
	defer eng.Close()
	em := must(transport.NewEmitter(must(transport.NewMemory(eng, transport.MemoryConfig{})), transport.EmitterConfig{ID: "a"}))
	defer func() { check(em.Close()) }()
	ctx, cancel := context.WithCancel(context.Background()) // as a real worker's can be
	defer cancel()

	// inTasks has each goroutine report n steps of a task of its own.
	inTasks := func(goroutines, n int) {
		var wg sync.WaitGroup
		for range goroutines {
			wg.Go(func() {
				check(em.Do(ctx, "working", func(ctx context.Context, _ *transport.Task) error {
					for range n {
						transport.Progress(ctx, "step")
					}
					return ctx.Err()
				}))
			})
		}
		wg.Wait()
	}
	n := *large
	loads := []func(){
		func() {
			for range n {
				check(em.Do(ctx, "job", func(context.Context, *transport.Task) error { return nil }))
			}
		},
		func() { inTasks(1, n) },
		func() { inTasks(2, n/2) },
	}
	var measures []func() float64
	var allocations []float64
	for _, load := range loads {
		_, before := heap()
		load()
		_, after := heap()
		allocations = append(allocations, (after-before)/float64(n))
		measures = append(measures, func() float64 { return float64(timed(load)) / float64(n) })
	}
	ns := interleave(measures)
	fmt.Printf("Emitter.Do: %.0f ns, %.2f allocations\n", ns[0], allocations[0])
	fmt.Printf("transport.Progress: %.0f ns, %.2f allocations; two goroutines of one emitter %.2f × one\n", ns[1], allocations[1], ns[1]/ns[2])
}
