package vitalsnats

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

// A Sender publishes beats. It holds nothing that needs closing.
type Sender struct {
	nc     *nats.Conn
	prefix string
}

// NewSender returns a sender on nc, which needs permission only to publish to the
// subjects of its own ids.
func NewSender(nc *nats.Conn, cfg Config) (*Sender, error) {
	prefix, err := cfg.prefix()
	if err != nil {
		return nil, err
	}
	if err := checkConn(nc); err != nil {
		return nil, err
	}
	return &Sender{nc: nc, prefix: prefix}, nil
}

// Send publishes beats, one message for those that share a token, and waits until
// the server has them. A publish that the server denies is an error.
//
// While the connection is down the client would queue beats and replay them later,
// so Send drops them. Goodbyes are the exception: they never go out of date.
func (s *Sender) Send(ctx context.Context, beats []engine.Beat) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var errs []error
	if err := connError(s.nc); err != nil {
		goodbyes := slices.DeleteFunc(slices.Clone(beats), func(b engine.Beat) bool { return !b.Goodbye })
		if len(goodbyes) == 0 || s.nc.IsClosed() {
			return err
		}
		if len(goodbyes) < len(beats) {
			errs = append(errs, err)
		}
		beats = goodbyes
	}

	limit := int(s.nc.MaxPayload())
	if limit == 0 { // no server has said yet
		limit = wire.MaxMessage
	}
	old := violation(s.nc)
	for token, group := range byToken(beats) {
		messages, err := wire.Encode(group, limit)
		errs = append(errs, err)
		for _, data := range messages {
			errs = append(errs, s.nc.Publish(s.prefix+".beat."+token, data))
		}
	}
	// A server that maps beats to partitions names the mapped subject in a denial.
	publishTo := `Publish to "` + s.prefix
	errs = append(errs, ping(ctx, s.nc), denied(s.nc, old, publishTo+".beat."), denied(s.nc, old, publishTo+".part."))
	return errors.Join(errs...)
}

func byToken(beats []engine.Beat) map[string][]engine.Beat {
	groups := map[string][]engine.Beat{}
	for _, b := range beats {
		token := Token(b.ID)
		groups[token] = append(groups[token], b)
	}
	return groups
}

// OnReconnect has f called each time the connection comes back.
func (s *Sender) OnReconnect(f func()) (stop func()) {
	connected := s.nc.StatusChanged(nats.CONNECTED)
	var wg sync.WaitGroup
	wg.Go(func() {
		for range connected {
			f()
		}
	})
	return sync.OnceFunc(func() {
		s.nc.RemoveStatusListener(connected) // closes the channel
		wg.Wait()
	})
}
