package migrate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/vitals/vitals/internal/storecore"
)

// patience bounds each wait for the server, which may have a million records to go through.
const patience = 5 * time.Minute

// convert writes a store file in dir for each bucket of the JetStream there.
func convert(ctx context.Context, dir string, log *slog.Logger) error {
	const unlimited = 1 << 50 // the default is a share of the space that is free
	srv, err := server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, NoLog: true, JetStream: true, StoreDir: dir, JetStreamMaxStore: unlimited,
	})
	if err != nil {
		return err
	}
	defer srv.WaitForShutdown()
	defer srv.Shutdown()
	srv.Start()
	if err := awaitRecovery(srv); err != nil {
		return err
	}
	nc, err := nats.Connect("", nats.InProcessServer(srv), nats.Timeout(patience))
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(patience))
	if err != nil {
		return err
	}

	for bucket, file := range buckets {
		stream, err := js.Stream(ctx, "KV_"+bucket)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		} else if err != nil {
			return err
		}
		streams, err := copyBucket(ctx, stream, filepath.Join(dir, file))
		if err != nil {
			return fmt.Errorf("bucket %s: %w", bucket, err)
		}
		log.Info("converted a bucket", "file", file, "streams", streams)
	}
	return nil
}

// awaitRecovery returns an error if the server has skipped a bucket that it could not read.
func awaitRecovery(srv *server.Server) error {
	if !srv.JetStreamEnabled() {
		return fmt.Errorf("%w: JetStream cannot start on its files", storecore.ErrUnreadable)
	}
	for began := time.Now(); ; {
		// The check gives the server a millisecond to be ready, which a busy machine can miss.
		switch fault := srv.Healthz(nil).Error; {
		case fault == "":
			return nil
		case !strings.HasPrefix(fault, "failed to be ready for connections"):
			return fmt.Errorf("%w: %s", storecore.ErrUnreadable, fault)
		case time.Since(began) > patience:
			return errors.New(fault)
		}
	}
}

// readAll visits each message of a stream, in order.
func readAll(ctx context.Context, stream jetstream.Stream, visit func(jetstream.Msg) error) error {
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: patience,
	})
	if err != nil {
		return err
	}
	for read, progress := uint64(0), time.Now(); time.Since(progress) < patience; {
		batch, err := consumer.FetchNoWait(10_000)
		if err != nil {
			return err
		}
		before := read
		for msg := range batch.Messages() {
			read++
			if err := visit(msg); err != nil {
				return err
			}
		}
		if read > before && ctx.Err() == nil {
			progress = time.Now()
			continue
		}
		// A fetch is empty when it times out too, so only the server can say that all is read.
		info, err := consumer.Info(ctx)
		switch {
		case err != nil:
			return err
		case info.Delivered.Consumer != read:
			return errors.New("the machine was too busy to read JetStream's answer; start again")
		case info.NumPending == 0:
			return nil
		}
	}
	return errors.New("JetStream has stopped answering")
}
