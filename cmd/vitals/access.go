package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/spf13/pflag"

	"github.com/vitals/vitals/internal/secret"
	"github.com/vitals/vitals/transport"
)

// access is what guards every listener of vitals serve.
type access struct {
	token     string
	beatToken string // can only beat and ping
	cert, key string
	tls       *tls.Config // set by load; nil without a certificate
}

func (a *access) register(f *pflag.FlagSet) {
	f.StringVar(&a.token, "token", "", "`secret` that clients must give; VITALS_TOKEN keeps it out of the process list")
	f.StringVar(&a.beatToken, "beat-token", "", "second `secret`, for workers, that can only beat and ping; or VITALS_BEAT_TOKEN")
	f.StringVar(&a.cert, "tls-cert", "", "certificate `file`, to serve HTTP, gRPC and NATS over TLS")
	f.StringVar(&a.key, "tls-key", "", "private key `file` of --tls-cert")
}

func (a *access) load() error {
	if err := checkToken(a.token); err != nil {
		return err
	}
	switch {
	case a.beatToken == "":
	case !secret.Valid(a.beatToken):
		return errors.New("--beat-token must be printable ASCII with no spaces")
	case a.token == "" || a.token == a.beatToken:
		return errors.New("--beat-token needs a --token that differs from it, or it would limit nothing")
	}
	if (a.cert == "") != (a.key == "") {
		return errors.New("--tls-cert and --tls-key go together")
	}
	if a.cert != "" {
		cert, err := tls.LoadX509KeyPair(a.cert, a.key)
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		a.tls = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	}
	return nil
}

// A right is what a client may do. Each includes those before it.
type right int

const (
	mayNothing right = iota
	mayBeat
	mayAll
)

// rightOf returns what the value of an Authorization header allows, on a monitor
// that has a token.
func (a *access) rightOf(authorization string) right {
	switch {
	case secret.Of(a.token).Admits(authorization):
		return mayAll
	case a.beatToken != "" && secret.Of(a.beatToken).Admits(authorization):
		return mayBeat
	}
	return mayNothing
}

// checkToken refuses a token that cannot travel in a header.
func checkToken(token string) error {
	if !secret.Valid(token) {
		return errors.New("--token must be printable ASCII with no spaces")
	}
	return nil
}

// resolve returns the address to listen on. Anyone who can reach a monitor can
// forge its verdicts, so beyond loopback it must have a token.
func (a *access) resolve(addr string) (*net.TCPAddr, error) {
	tcp, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	if a.token == "" && !tcp.IP.IsLoopback() {
		return nil, fmt.Errorf("%q is not a loopback address: set --token, or listen on 127.0.0.1:%d", addr, tcp.Port)
	}
	return tcp, nil
}

// listen opens a plain listener; the server on it adds TLS.
func (a *access) listen(addr string) (*transport.Listener, error) {
	tcp, err := a.resolve(addr)
	if err != nil {
		return nil, err
	}
	l, err := net.ListenTCP("tcp", tcp)
	if err != nil {
		return nil, err
	}
	return transport.NewListener(l), nil
}
