package main

import (
	"context"
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/vitals/vitals/engine"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
)

// grpcMeasure times a real Sender, so unlike the NATS rows it includes the workers'
// encoding, and their verdicts.
func grpcMeasure(eng *engine.Engine, f *fleet) (measure func() float64, stop func()) {
	listener, srv := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	svc := must(vitalsgrpc.Register(srv, eng, vitalsgrpc.Config{}))
	go func() { _ = srv.Serve(listener) }() // ends at Stop
	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	snd := must(vitalsgrpc.NewSender(conn))

	measure = func() float64 {
		const inFlight = 16
		beats := f.beats(20)
		batches := make(chan []engine.Beat, len(beats))
		for batch := range slices.Chunk(beats, 100) {
			batches <- batch
		}
		close(batches)
		return rate(len(beats), func() {
			var wg sync.WaitGroup
			for range inFlight {
				wg.Go(func() {
					for batch := range batches {
						check(snd.Send(context.Background(), batch))
					}
				})
			}
			wg.Wait()
		})
	}
	return measure, func() {
		snd.Close()
		check(conn.Close())
		svc.Close()
		srv.Stop()
	}
}
