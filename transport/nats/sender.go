package vitalsnats

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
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
// the server has them. Those that the server denies are [transport.Refusals].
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

	groups := byToken(beats)
	denial, err := s.publish(ctx, groups)
	errs = append(errs, err)
	if denial == nil {
		return errors.Join(errs...)
	}
	// The client shows only the last denial. To learn which tokens are denied, each
	// is sent again by itself; the monitor ignores a numbered beat that it has had.
	var refused transport.Refusals
	for token, group := range groups {
		if len(groups) > 1 {
			if denial, _ = s.publish(ctx, map[string][]engine.Beat{token: group}); ctx.Err() != nil {
				return errors.Join(append(errs, refused.Err(), ctx.Err())...)
			}
		}
		if denial != nil {
			for _, b := range group {
				refused.Add(b.ID, denial)
			}
		}
	}
	return errors.Join(append(errs, refused.Err())...)
}

// publish sends the beats of each token, and waits until the server has handled them.
// It also returns the server's last denial of a beat meanwhile, if any.
func (s *Sender) publish(ctx context.Context, groups map[string][]engine.Beat) (denial, err error) {
	limit := cmp.Or(int(s.nc.MaxPayload()), wire.MaxMessage) // zero until a server has said
	old := violation(s.nc)
	var errs []error
	for token, group := range groups {
		messages, err := wire.Encode(group, limit)
		errs = append(errs, err)
		for _, data := range messages {
			errs = append(errs, s.nc.Publish(s.prefix+".beat."+token, data))
		}
	}
	err = errors.Join(append(errs, ping(ctx, s.nc))...)
	// A server that maps beats to partitions names the mapped subject in a denial.
	publishTo := `Publish to "` + s.prefix
	return cmp.Or(denied(s.nc, old, publishTo+".beat."), denied(s.nc, old, publishTo+".part.")), err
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
