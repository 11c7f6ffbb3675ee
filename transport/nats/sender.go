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
	"github.com/vitals/vitals/transport/nats/internal/subjects"
	"github.com/vitals/vitals/transport/wire"
)

// A Sender publishes beats. It holds nothing that needs closing.
type Sender struct {
	nc      *nats.Conn
	line    *line
	detour  *detour
	prefix  string
	replies transport.Replies

	mu      sync.Mutex
	inboxes map[string]*inbox // by token; nil without Config.Replies
}

// NewSender returns a sender on nc, which needs permission only for the subjects of
// its own ids.
func NewSender(nc *nats.Conn, cfg Config) (*Sender, error) {
	prefix, err := cfg.prefix()
	if err != nil {
		return nil, err
	}
	if err := checkConn(nc); err != nil {
		return nil, err
	}
	s := &Sender{nc: nc, line: newLine(nc), detour: newDetour(nc), prefix: prefix}
	if cfg.Replies {
		s.inboxes = map[string]*inbox{}
	}
	return s, nil
}

// Send publishes beats, one message for those that share a token, and waits until
// the server has them. Those that the server denies are [transport.Refusals]. A beat
// that names no Path gets the server's name. If the server is slow to answer, numbered
// beats are also sent through another, by a short connection with nc's login.
//
// While the connection is down the client would queue beats and replay them later,
// so Send drops them. Goodbyes are the exception: they never go out of date.
func (s *Sender) Send(ctx context.Context, beats []engine.Beat) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := connError(s.nc)
	sent := err == nil
	if sent {
		err = s.send(ctx, beats)
	}
	if !errors.Is(err, transport.ErrDisconnected) {
		return err
	}
	// A link that broke may have carried a goodbye, and a monitor knows a repeat
	// only by its incarnation.
	goodbyes := slices.DeleteFunc(slices.Clone(beats), func(b engine.Beat) bool { return !b.Goodbye || sent && b.Incarnation == 0 })
	switch len(goodbyes) {
	case 0:
		return err
	case len(beats):
		return s.send(ctx, goodbyes)
	}
	return errors.Join(err, s.send(ctx, goodbyes))
}

func (s *Sender) send(ctx context.Context, beats []engine.Beat) error {
	groups := byToken(beats, serverName(s.nc))
	denial, err := s.publish(ctx, groups)
	var refused transport.Refusals
	for token, group := range groups {
		cause := denial
		// The client shows only the last denial. To learn which tokens are denied, each
		// is sent again by itself; the monitor ignores a numbered beat that it has had.
		if denial != nil && len(groups) > 1 {
			if cause, _ = s.publish(ctx, map[string][]engine.Beat{token: group}); ctx.Err() != nil {
				return errors.Join(err, refused.Err(), ctx.Err())
			}
		}
		if cause == nil && err == nil && !group[len(group)-1].Goodbye {
			cause = s.checkInbox(ctx, token)
		}
		if cause != nil {
			for _, b := range group {
				refused.Add(b.ID, cause)
			}
		}
	}
	return errors.Join(err, refused.Err())
}

// publish sends the beats of each token, and waits until the server has handled them.
// It also returns the server's last denial of a beat meanwhile, if any.
func (s *Sender) publish(ctx context.Context, groups map[string][]engine.Beat) (denial, err error) {
	limit, old := payloadLimit(s.nc), violation(s.nc)
	shortest := engine.MaxInterval
	mayRepeat := true
	var messages []*nats.Msg
	var errs []error
	for token, group := range groups {
		payloads, err := wire.Encode(group, limit)
		errs = append(errs, err)
		for _, data := range payloads {
			msg := &nats.Msg{Subject: s.prefix + ".beat." + token, Data: data}
			messages, errs = append(messages, msg), append(errs, s.nc.PublishMsg(msg))
		}
		for i := range group {
			shortest = min(shortest, cmp.Or(group[i].Interval, engine.DefaultInterval))
			mayRepeat = mayRepeat && repeatable(group[i])
		}
	}
	detoured := func() bool { return false }
	if mayRepeat {
		ctx, detoured = s.detour.race(ctx, shortest, messages)
	}
	unanswered := s.line.ping(ctx, shortest)
	if !detoured() {
		errs = append(errs, unanswered)
	}
	err = errors.Join(errs...)
	// A server that maps beats to partitions names the mapped subject in a denial.
	publishTo := `Publish to "` + s.prefix
	return cmp.Or(denied(s.nc, old, publishTo+".beat."), denied(s.nc, old, publishTo+".part.")), err
}

func byToken(beats []engine.Beat, path string) map[string][]engine.Beat {
	groups := map[string][]engine.Beat{}
	for beats = slices.Clone(beats); len(beats) > 0; {
		// A process usually has one token, so its beats are taken in runs.
		head, n := subjects.Head(beats[0].ID), 0
		for ; n < len(beats) && subjects.Head(beats[n].ID) == head; n++ {
			beats[n].Path = cmp.Or(beats[n].Path, path)
		}
		if token := Token(head); groups[token] == nil {
			groups[token] = beats[:n:n]
		} else {
			groups[token] = append(groups[token], beats[:n]...)
		}
		beats = beats[n:]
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
