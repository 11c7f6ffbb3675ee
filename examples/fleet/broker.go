package main

import (
	"errors"
	"net"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// A broker is an embedded NATS server. It stands in for the one that you run.
type broker struct {
	url    string
	port   int
	server *server.Server
}

func startBroker() (*broker, error) {
	b := &broker{port: server.RANDOM_PORT}
	return b, b.start()
}

// start starts the server, on the port that it had before.
func (b *broker) start() error {
	srv, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: b.port, NoSigs: true, NoLog: true})
	if err != nil {
		return err
	}
	srv.Start()
	if !srv.ReadyForConnections(10 * time.Second) {
		srv.Shutdown()
		return errors.New("the NATS server could not listen on 127.0.0.1")
	}
	b.server, b.url, b.port = srv, srv.ClientURL(), srv.Addr().(*net.TCPAddr).Port
	return nil
}

func (b *broker) stop() {
	b.server.Shutdown()
	b.server.WaitForShutdown()
}

// connect returns a connection that never gives up, and that comes back well
// within the timeout. By default one tries every 2 s, for two minutes.
func connect(url string) (*nats.Conn, error) {
	return nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(interval/5), nats.Timeout(10*time.Second))
}
