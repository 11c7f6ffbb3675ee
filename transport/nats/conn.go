package vitalsnats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport"
	"github.com/vitals/vitals/transport/wire"
)

func checkConn(nc *nats.Conn) error {
	if nc == nil {
		return fmt.Errorf("%w: the NATS connection is nil", engine.ErrConfig)
	}
	if nc.IsClosed() {
		return connError(nc)
	}
	return nil
}

// connError returns why nc cannot be used now, or nil.
func connError(nc *nats.Conn) error {
	switch status := nc.Status(); status {
	case nats.CONNECTED:
		return nil
	case nats.CLOSED:
		if cause := nc.LastError(); cause != nil {
			return fmt.Errorf("%w for good: %w", nats.ErrConnectionClosed, cause)
		}
		return fmt.Errorf("%w for good", nats.ErrConnectionClosed)
	default:
		return fmt.Errorf("%w: NATS is %s", transport.ErrDisconnected, strings.ToLower(status.String()))
	}
}

// payloadLimit returns the size of the largest message that nc's server takes.
func payloadLimit(nc *nats.Conn) int {
	return cmp.Or(int(nc.MaxPayload()), wire.MaxMessage) // zero until a server has said
}

// serverName returns the name of nc's server, or "" while it has none.
func serverName(nc *nats.Conn) string {
	name := nc.ConnectedServerName()
	if name == nc.ConnectedServerId() { // it has no name, and its id would double the size of a beat
		return name[:min(len(name), 8)]
	}
	return name
}

// ping waits until the server has handled all that nc sent before, and nc has read
// all that the server sent before that.
func ping(ctx context.Context, nc *nats.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // the client insists on a deadline
	defer cancel()
	err := nc.FlushWithContext(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrConnectionClosed) && !nc.IsClosed(): // said of any lost link
		return fmt.Errorf("%w: the link to NATS broke", transport.ErrDisconnected)
	}
	return noAnswer(err)
}

func noAnswer(cause error) error { return fmt.Errorf("no answer from NATS: %w", cause) }

// violation returns nc's last error if it is a refusal by the server's permissions.
// That is the only place where one shows. Each refusal is a new error value.
func violation(nc *nats.Conn) error {
	if err := nc.LastError(); errors.Is(err, nats.ErrPermissionViolation) {
		return err
	}
	return nil
}

// denied returns the violation on nc, if it is not the old one and mentions text.
func denied(nc *nats.Conn, old error, text string) error {
	if err := violation(nc); err != nil && !errors.Is(err, old) && strings.Contains(err.Error(), text) {
		return err
	}
	return nil
}
