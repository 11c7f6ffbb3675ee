package main

import (
	"context"
	"log"
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/vitals/vitals/engine"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
	"github.com/vitals/vitals/transport/wire"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

// serveGRPC returns a connection to a server for eng.
func serveGRPC(eng *engine.Engine) (conn *grpc.ClientConn, stop func()) {
	listener, srv := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	svc := must(vitalsgrpc.Register(srv, eng, vitalsgrpc.Config{MaxWatchers: *large}))
	go func() { _ = srv.Serve(listener) }() // ends at Stop
	conn = dial(listener.Addr().String())
	return conn, func() {
		check(conn.Close())
		svc.Close()
		srv.Stop()
	}
}

func dial(target string) *grpc.ClientConn {
	return must(grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials())))
}

// pumpGRPC sends batches that are encoded ahead of time, as in the NATS rows, and
// returns beats a second until the last is acknowledged.
func pumpGRPC(conn *grpc.ClientConn, beats []engine.Beat) float64 {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream := must(conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/vitals.v1.Vitals/Beat"))
	msgs := messages("", beats, 100)
	return rate(len(beats), func() {
		var wg sync.WaitGroup
		wg.Go(func() {
			for _, msg := range msgs {
				batch := new(emptypb.Empty)
				batch.ProtoReflect().SetUnknown(msg.Data)
				check(stream.SendMsg(batch))
			}
		})
		for range msgs {
			var ack vitalspb.Ack
			if check(stream.RecvMsg(&ack)); len(ack.GetStates()) != 100 || len(ack.GetRefusals()) > 0 {
				log.Panicf("a batch was not taken: %v", &ack)
			}
		}
		wg.Wait()
	})
}

// sendGRPC goes through a real Sender, and so also times the workers' encoding.
func sendGRPC(snd *vitalsgrpc.Sender, beats []engine.Beat) float64 {
	const inFlight = 16
	batches := make(chan []engine.Beat, len(beats)/100)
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

// readSnapshot returns once a client has the whole table.
func readSnapshot(conn *grpc.ClientConn) {
	for _, err := range vitalsgrpc.Watch(context.Background(), conn, wire.WatchRequest{}) {
		check(err)
		break
	}
}

// watchGRPC starts n watchers, each on a connection of its own, and returns once all
// have had an event. Await returns when each has had as many more as changes says.
// Unlike the HTTP watchers, which only look for a line, these decode every event.
func watchGRPC(eng *engine.Engine, target string, n, changes int) (await func()) {
	req := wire.WatchRequest{SinceRev: new(eng.Rev())}
	check(eng.Observe(engine.Beat{ID: "first"}))
	var ready, done sync.WaitGroup
	ready.Add(n)
	for range n {
		done.Go(func() {
			conn := dial(target)
			defer func() { check(conn.Close()) }()
			seen := 0
			for frame, err := range vitalsgrpc.Watch(context.Background(), conn, req) {
				if check(err); frame.Event == nil {
					log.Panic("a watcher fell behind the ledger")
				}
				if frame.Event.Cause != engine.CauseJoined {
					continue
				}
				if seen++; seen == 1 {
					ready.Done()
				} else if seen > changes {
					return
				}
			}
		})
	}
	ready.Wait()
	return done.Wait
}
