package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// A client is how a command reaches a monitor's HTTP API.
type client struct {
	server string
	login
}

func (c *client) register(f *pflag.FlagSet, defaultServer string) {
	f.StringVar(&c.server, "server", defaultServer, "`URL` of the monitor")
	c.login.register(f)
}

// url returns the address of a route.
func (c *client) url(path string, query url.Values) (*url.URL, error) {
	server := c.server
	switch {
	case strings.Contains(server, "://"):
	case c.ca != "":
		server = "https://" + server
	default:
		server = "http://" + server
	}
	u, err := url.Parse(server)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("--server must be an http or https URL, such as http://" + defaultHTTP)
	}
	u = u.JoinPath(path)
	u.RawQuery = query.Encode()
	return u, nil
}

// get fetches a route's JSON.
func get[T any](ctx context.Context, c *client, path string, query url.Values) (body T, err error) {
	u, err := c.url(path, query)
	if err != nil {
		return body, err
	}
	hc, err := c.httpClient()
	if err != nil {
		return body, err
	}
	defer hc.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return body, err
	}
	resp, err := hc.Do(req)
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return body, fmt.Errorf("cannot trust the certificate of %s (for a private authority, give --tls-ca): %w", u.Host, bad.Err)
	}
	if err != nil {
		return body, fmt.Errorf("cannot reach a monitor at %s (is vitals serve running?): %w", u.Host, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusUnauthorized {
		return body, fmt.Errorf("%s answered 401: the token is missing or wrong; set VITALS_TOKEN or --token", u.Host)
	}
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 300))
		return body, fmt.Errorf("%s answered %d: %s", u.Host, resp.StatusCode, plain(strings.TrimSpace(string(text))))
	}
	if err := json.NewDecoder(resp.Body).Decode(&body); err != nil {
		return body, fmt.Errorf("%s did not answer as a monitor does: %w", u.Host, err)
	}
	return body, nil
}
