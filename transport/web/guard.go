package web

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/secret"
)

var errToken = fmt.Errorf("%w: the token is missing or wrong", engine.ErrForbidden)

// A guard decides who is served. Whoever is can forge verdicts.
type guard struct {
	digest    *secret.Digest // nil without a token
	hosts     []string
	crossSite *http.CrossOriginProtection
}

func newGuard(cfg Config) (guard, error) {
	g := guard{crossSite: http.NewCrossOriginProtection()}
	if !secret.Valid(cfg.Token) {
		return guard{}, fmt.Errorf("%w: Token must be printable ASCII with no spaces", engine.ErrConfig)
	}
	if cfg.Token != "" {
		g.digest = new(secret.Of(cfg.Token))
	}
	for _, host := range cfg.Hosts {
		// The error does not quote it: a URL may hold a password.
		name := hostName(host)
		if name != "*" && (name == "" || strings.ContainsAny(host, "/@*, ")) {
			return guard{}, fmt.Errorf(`%w: each of Hosts must be one name, such as ops.example, or "*"`, engine.ErrConfig)
		}
		g.hosts = append(g.hosts, name)
	}
	return g, nil
}

func hostName(hostPort string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), "."))
}

func (g *guard) checkToken(r *http.Request) error {
	if g.digest != nil && !g.digest.Admits(r.Header.Get("Authorization")) {
		return errToken
	}
	return nil
}

// checkOrigin refuses what another site's page can make a browser send and, unless
// the host has said how the handler is guarded, all that comes from another machine.
func (g *guard) checkOrigin(r *http.Request) error {
	if err := g.crossSite.Check(r); err != nil {
		return fmt.Errorf("%w: %w", engine.ErrForbidden, err)
	}
	if g.digest != nil {
		return nil
	}
	const remedy = "give the monitor a token, or list its hosts"
	if name := hostName(r.Host); !g.knows(name) {
		return fmt.Errorf("%w: host %.64q is not allowed: %s", engine.ErrForbidden, name, remedy)
	}
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && len(g.hosts) == 0 && !local.IP.IsLoopback() {
		return fmt.Errorf("%w: only loopback is served: %s", engine.ErrForbidden, remedy)
	}
	return nil
}

func (g *guard) knows(name string) bool {
	// Probes address a machine by number, which no page can point elsewhere.
	if ip, err := netip.ParseAddr(name); err == nil {
		return ip.IsLoopback() || len(g.hosts) > 0
	}
	// A request with no host is HTTP/1.0, and not a browser's.
	return name == "localhost" || name == "" || slices.Contains(g.hosts, name) || slices.Contains(g.hosts, "*")
}
