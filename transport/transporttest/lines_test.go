package transporttest_test

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

// A Sender writes beats to a TCP address, a line of JSON for each.
type Sender struct{ Addr string }

func (s Sender) Send(ctx context.Context, beats []engine.Beat) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
	if err != nil {
		return err // the beats are dropped, never queued
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	var lines []byte
	var errs []error
	for _, b := range beats {
		if line, err := wire.EncodeJSON(b); err != nil {
			errs = append(errs, err) // a bad beat holds up no other
		} else {
			lines = append(append(lines, line...), '\n')
		}
	}
	_, err = conn.Write(lines)
	return errors.Join(append(errs, err, conn.Close())...)
}

// Receive feeds eng with the lines that reach l, until stop is called.
func Receive(l net.Listener, eng *engine.Engine) (stop func(), err error) {
	src, err := eng.NewSource(engine.SourceConfig{Name: "tcp"})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for conn, err := l.Accept(); !errors.Is(err, net.ErrClosed); conn, err = l.Accept() {
			if err == nil {
				wg.Go(func() { read(ctx, conn, src) })
			}
		}
	})
	return func() { cancel(); _ = l.Close(); wg.Wait(); src.Close() }, nil
}

func read(ctx context.Context, conn net.Conn, src *engine.Source) {
	ctx, cancel := context.WithTimeout(ctx, engine.DefaultInterval) // a later beat would be an old one
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		_ = wire.Deliver(src, "", lines.Bytes()) // the source counts and logs refusals
	}
}
