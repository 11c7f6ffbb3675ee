package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/engine"
	vitalsgrpc "github.com/vitals/vitals/transport/grpc"
	vitalsnats "github.com/vitals/vitals/transport/nats"
	"github.com/vitals/vitals/transport/wire"
)

// A fleet makes the working beats of a tenth of the large table, in shuffled order. Each
// hundred share a process, and so can share a message.
type fleet struct {
	ids []string
	seq uint64
}

func newFleet() *fleet {
	f := new(fleet)
	for _, id := range shuffled(makeIDs(*large / 1000)) {
		for i := range 100 {
			f.ids = append(f.ids, fmt.Sprintf("w%s/%05d", id[len(id)-9:], i))
		}
	}
	return f
}

func (f *fleet) beats(laps int) []engine.Beat {
	beats := make([]engine.Beat, 0, laps*len(f.ids))
	for range laps {
		f.seq++
		b := workingBeat() // a lap's beats can share their maps, which are only read
		for i, id := range f.ids {
			shared.next(&b, id, i, f.seq)
			beats = append(beats, b)
		}
	}
	return beats
}

// messages encodes beats ahead of time: workers do that on other machines.
func messages(prefix string, beats []engine.Beat, size int) (msgs []*nats.Msg) {
	for batch := range slices.Chunk(beats, size) {
		msgs = append(msgs, &nats.Msg{Subject: prefix + vitalsnats.Token(batch[0].ID), Data: must(wire.Encode(batch, wire.MaxMessage))[0]})
	}
	return msgs
}

// rate returns beats a second for f, which is spared the garbage of its preparation.
func rate(beats int, f func()) float64 {
	runtime.GC()
	return float64(beats) / timed(f).Seconds()
}

// pump publishes msgs of size beats each, no further ahead of taken than a
// subscription can queue, and returns beats a second.
func pump(nc *nats.Conn, msgs []*nats.Msg, size int, taken func() uint64) float64 {
	base := taken()
	await := func(sent int) {
		for deadline := time.Now().Add(time.Minute); int(taken()-base) < sent; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				log.Panic("messages were lost")
			}
		}
	}
	return rate(len(msgs)*size, func() {
		for i, msg := range msgs {
			if i*size%20_000 == 0 {
				await(i*size - 60_000)
			}
			check(nc.PublishMsg(msg))
		}
		await(len(msgs) * size)
	})
}

// network has publisher, server and monitor share this process, over loopback.
func network() {
	srv := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, JetStream: true, StoreDir: must(os.MkdirTemp("", "bench")),
	}))
	srv.Start()
	srv.ReadyForConnections(time.Minute)
	defer func(dir string) { check(os.RemoveAll(dir)) }(filepath.Dir(srv.StoreDir()))
	defer srv.Shutdown()
	out, in := must(nats.Connect(srv.ClientURL())), must(nats.Connect(srv.ClientURL()))
	defer out.Close()
	defer in.Close()

	var received atomic.Uint64
	must(in.Subscribe("bare.>", func(*nats.Msg) { received.Add(1) }))
	eng := must(engine.New(engine.Config{Timeout: forever, CheckInterval: 100 * time.Millisecond}))
	defer eng.Close()
	defer must(vitalsnats.Receive(in, eng, vitalsnats.Config{})).Close()
	taken := func() uint64 { return eng.Stats().Beats }

	js := must(jetstream.New(out))
	must(js.CreateKeyValue(context.Background(), jetstream.KeyValueConfig{Bucket: "beats", TTL: 15 * time.Second, Storage: jetstream.MemoryStorage}))

	f := newFleet()
	conn, closeGRPC := serveGRPC(eng)
	defer closeGRPC()
	snd := must(vitalsgrpc.NewSender(conn))
	defer snd.Close()
	rates := interleave([]func() float64{
		func() float64 {
			beats := f.beats(3)
			msgs := messages("", beats, 1)
			for i, msg := range msgs {
				msg.Subject = "$KV.beats." + beats[i].ID
			}
			return rate(len(msgs), func() {
				for _, msg := range msgs {
					must(js.PublishMsgAsync(msg, jetstream.WithStallWait(time.Minute)))
				}
				<-js.PublishAsyncComplete()
			})
		},
		func() float64 { return pump(out, messages("bare.", f.beats(5), 1), 1, received.Load) },
		func() float64 { return pump(out, messages("vitals.beat.", f.beats(5), 1), 1, taken) },
		func() float64 { return pump(out, messages("vitals.beat.", f.beats(20), 100), 100, taken) },
		func() float64 { return pumpGRPC(conn, f.beats(20)) },
		func() float64 { return sendGRPC(snd, f.beats(20)) },
	})
	for i, name := range []string{
		"async KV puts of the same JSON", "bare NATS subscription", "NATS into the engine, one JSON beat a message",
		"NATS into the engine, batches of 100", "gRPC into the engine, batches of 100", "the same from a Sender, which encodes them",
	} {
		fmt.Printf("%-46s %5.0fk beats/s  %4.1f × KV\n", name, rates[i]/1000, rates[i]/rates[0])
	}
}
