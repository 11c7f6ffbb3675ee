package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// startBroker starts the embedded NATS server that workers connect to.
func (m *monitor) startBroker(o *natsOptions) (*server.Server, error) {
	tcp, err := m.access.resolve(o.listen)
	if err != nil {
		return nil, err
	}
	opts := &server.Options{Port: cmp.Or(tcp.Port, server.RANDOM_PORT), TLSConfig: m.access.tls}
	if m.access.token != "" {
		opts.CustomClientAuthentication = brokerGuard{&m.access, o}
	}
	if tcp.IP != nil {
		opts.Host = tcp.IP.String()
	}
	srv, err := m.embedNATS(opts)
	if err != nil {
		return nil, fmt.Errorf("%w (to use a NATS server that is already running, give --nats)", err)
	}
	m.log.Info("serving NATS", "url", srv.ClientURL())
	return srv, nil
}

// embedNATS runs a NATS server until the monitor stops.
func (m *monitor) embedNATS(opts *server.Options) (*server.Server, error) {
	opts.NoSigs = true
	srv, err := server.NewServer(opts)
	if err != nil {
		return nil, err
	}
	log := brokerLog{m.log, make(chan error, 1)}
	srv.SetLogger(log, false, false)
	m.onStop(func() {
		srv.Shutdown()
		srv.WaitForShutdown()
	})
	srv.Start()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		ready := srv.ReadyForConnections(50 * time.Millisecond)
		select {
		case err := <-log.fatal:
			return nil, err
		default:
		}
		if ready {
			return srv, nil
		}
	}
	return nil, errors.New("the embedded NATS server did not start")
}

// A brokerGuard admits the NATS clients that give a token, and confines those that
// give the beat token.
type brokerGuard struct {
	access *access
	nats   *natsOptions
}

func (g brokerGuard) Check(client server.ClientAuthentication) bool {
	held := g.access.rightOf("Bearer " + client.GetOpts().Token)
	if held == mayBeat {
		client.RegisterUser(&server.User{Permissions: &server.Permissions{
			// A wide --nats-subject takes in the events' subjects too.
			Publish:   &server.SubjectPermission{Allow: []string{g.nats.subject()}, Deny: []string{g.nats.prefix() + ".event.>"}},
			Subscribe: &server.SubjectPermission{Deny: []string{">"}},
		}})
	}
	return held != mayNothing
}

// brokerLog passes on a server's complaints. A server reports a failure to start
// nowhere else.
type brokerLog struct {
	log   *slog.Logger
	fatal chan error
}

func (brokerLog) Noticef(string, ...any) {}
func (brokerLog) Debugf(string, ...any)  {}
func (brokerLog) Tracef(string, ...any)  {}

func (l brokerLog) Warnf(format string, v ...any) {
	l.log.Warn("embedded NATS", "message", fmt.Sprintf(format, v...))
}

func (l brokerLog) Errorf(format string, v ...any) { l.Warnf(format, v...) }

func (l brokerLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
