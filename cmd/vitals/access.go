package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/spf13/pflag"

	"github.com/vitals/vitals/internal/secret"
)

// access is what guards every listener of vitals serve.
type access struct {
	token     string
	cert, key string
	tls       *tls.Config // set by load; nil without a certificate
}

func (a *access) register(f *pflag.FlagSet) {
	f.StringVar(&a.token, "token", "", "`secret` that clients must give; VITALS_TOKEN keeps it out of the process list")
	f.StringVar(&a.cert, "tls-cert", "", "certificate `file`, to serve HTTP, gRPC and NATS over TLS")
	f.StringVar(&a.key, "tls-key", "", "private key `file` of --tls-cert")
}

func (a *access) load() error {
	if err := checkToken(a.token); err != nil {
		return err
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
func (a *access) listen(addr string) (net.Listener, error) {
	tcp, err := a.resolve(addr)
	if err != nil {
		return nil, err
	}
	return net.ListenTCP("tcp", tcp)
}
