package main

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const subject = "invoices.render"

// openQueue returns the consumer of jobs and the bucket of checkpoints, and makes
// them if they are not there. A message is redelivered when ackWait passes with no
// word of it, so that must be a few of the emitter's intervals.
func openQueue(ctx context.Context, nc *nats.Conn, ackWait time.Duration) (jetstream.Consumer, jetstream.KeyValue, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, nil, err
	}
	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "invoices", Subjects: []string{subject}, Retention: jetstream.WorkQueuePolicy})
	if err != nil {
		return nil, nil, err
	}
	// A job that fails five times stays in the stream, for a person to look at.
	jobs, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "renderers", AckWait: ackWait, MaxDeliver: 5})
	if err != nil {
		return nil, nil, err
	}
	checkpoints, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "checkpoints", TTL: 24 * time.Hour})
	return jobs, checkpoints, err
}
