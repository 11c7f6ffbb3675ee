// Package web is a monitor's HTTP face: a JSON API and a status page, as an
// [http.Handler] to mount on the host's server.
package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/codec"
	"github.com/vitals/vitals/internal/refusal"
	"github.com/vitals/vitals/transport"
)

// Config configures a [Handler]. The zero value works, for clients on the same
// machine: to serve others, set Token or Hosts.
type Config struct {
	// Interval is how often the senders beat that do not declare it.
	Interval time.Duration

	// Token, if set, must come with each request as "Authorization: Bearer".
	// Only the status page, which holds no data and asks for the token, and the
	// status code of /healthz are given without it.
	Token string

	// Hosts is for a handler that has no Token because the host guards it. It
	// lists the names that requests may be addressed to, besides localhost and
	// IP addresses; "*" is any name. Others are refused, since a web page can
	// point a name of its own at any address that the browser can reach.
	Hosts []string

	// MaxWatchers is the most feeds to serve at once. Each open status page
	// holds one. Zero means 1,024.
	MaxWatchers int

	// Metrics, if set, serves GET /metrics. See package metrics.
	Metrics http.Handler

	// Ready, if set, is asked at each health check. An error makes it fail: use
	// it until the host's receivers are listening.
	Ready func() error
}

// A Handler serves an engine. To mount it under a path, use [http.StripPrefix].
type Handler struct {
	eng      *engine.Engine
	cfg      Config
	source   *engine.Source
	guard    guard
	routes   map[string]methods // by path; one that ends in a slash is followed by an id
	watchers chan struct{}      // holds a value for each open feed
	open     context.Context    // ends at Close
	shut     context.CancelFunc
}

type methods map[string]http.HandlerFunc

// NewHandler returns a handler for eng.
func NewHandler(eng *engine.Engine, cfg Config) (*Handler, error) {
	if cfg.MaxWatchers < 0 {
		return nil, fmt.Errorf("%w: MaxWatchers %d must not be negative", engine.ErrConfig, cfg.MaxWatchers)
	}
	guard, err := newGuard(cfg)
	if err != nil {
		return nil, err
	}
	source, err := eng.NewSource(engine.SourceConfig{Name: "http", Interval: cfg.Interval})
	if err != nil {
		return nil, err
	}
	h := &Handler{eng: eng, cfg: cfg, source: source, guard: guard, watchers: make(chan struct{}, cmp.Or(cfg.MaxWatchers, 1024))}
	h.open, h.shut = context.WithCancel(context.Background())
	h.routes = map[string]methods{
		"":            {"GET": servePage},
		"healthz":     {"GET": h.health},
		"v1/stats":    {"GET": h.stats},
		"v1/watch":    {"GET": h.limitWatch},
		"v1/streams":  {"GET": h.listStreams},
		"v1/streams/": {"GET": h.getStream, "PUT": h.expectStream, "DELETE": h.forgetStream},
		"v1/beats":    {"POST": h.takeBeats},
		"v1/beats/":   {"POST": h.takeBeats},
	}
	if cfg.Metrics != nil {
		h.routes["metrics"] = methods{"GET": cfg.Metrics.ServeHTTP}
	}
	return h, nil
}

// ServeHTTP serves the routes that docs/http.md lists.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	limitBodyTime(w, r)
	path, id := splitPath(r.URL.Path)
	if err := h.admit(r, path, id); err != nil {
		if strings.HasPrefix(path, "v1/beats") {
			h.source.Refuse(err) // or a worker that is turned away would just seem dead
		}
		refuse(w, err)
		return
	}
	route, method := h.routes[path], r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	switch {
	case route == nil:
		reply(w, http.StatusNotFound, problem{Error: fmt.Sprintf("no route %.64q", r.URL.Path)})
	case route[method] == nil:
		allow := strings.Join(slices.Sorted(maps.Keys(route)), ", ")
		w.Header().Set("Allow", allow)
		reply(w, http.StatusMethodNotAllowed, problem{Error: fmt.Sprintf("method %.16q is not allowed here: want %s", r.Method, allow)})
	default:
		route[method](w, r)
	}
}

// splitPath takes an id just as it is written. That is why there is no ServeMux
// here: it would redirect a//b or a/../b to another stream.
func splitPath(path string) (route, id string) {
	path = strings.TrimLeft(path, "/")
	for _, route := range [...]string{"v1/beats/", "v1/streams/"} {
		if id, ok := strings.CutPrefix(path, route); ok {
			return route, id
		}
	}
	return strings.TrimSuffix(path, "/"), ""
}

func pathID(r *http.Request) string {
	_, id := splitPath(r.URL.Path)
	return id
}

func (h *Handler) admit(r *http.Request, path, id string) error {
	if err := h.guard.checkOrigin(r); err != nil {
		return err
	}
	if path != "" && path != "healthz" {
		if err := h.guard.checkToken(r); err != nil {
			return err
		}
	}
	if id != "" && (r.URL.RawQuery != "" || r.URL.ForceQuery) {
		return fmt.Errorf(`%w: %.64q is followed by "?": this route takes no parameters, and in an id "?" is written %%3F`, engine.ErrBadID, id)
	}
	return nil
}

// limitWatch serves a feed if there is room for one, until Close at the latest.
func (h *Handler) limitWatch(w http.ResponseWriter, r *http.Request) {
	if h.open.Err() != nil {
		refuse(w, errHandlerClosed)
		return
	}
	select {
	case h.watchers <- struct{}{}:
		defer func() { <-h.watchers }()
	default:
		w.Header().Set("Retry-After", "5")
		reply(w, http.StatusServiceUnavailable, problem{Error: fmt.Sprintf("too many watchers: the limit is %d", cap(h.watchers))})
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(h.open, cancel)()
	h.watch(w, r.WithContext(ctx))
}

var errHandlerClosed = fmt.Errorf("web: %w", engine.ErrClosed)

// Close stops taking beats, fails the health check and ends the open feeds. Call
// it before [http.Server.Shutdown], which would wait for them, and after closing the
// engine, which would take the silence that follows for deaths.
func (h *Handler) Close() {
	h.shut()
	h.source.Close()
}

// A problem is the body of every answer that is not a success.
type problem struct {
	Error string `json:"error"`
	// Reason names the kind of refusal, if it is one.
	Reason string `json:"reason,omitempty"`
	// Refusals lists the beats that were refused, if the others were taken.
	Refusals []codec.Refusal `json:"refusals,omitempty"`
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}

// refuse answers with err and the status for its cause.
func refuse(w http.ResponseWriter, err error) {
	status := http.StatusBadRequest
	switch {
	case errors.Is(err, engine.ErrClosed):
		status = http.StatusServiceUnavailable
	case errors.Is(err, errToken):
		status = http.StatusUnauthorized
		w.Header().Set("WWW-Authenticate", `Bearer realm="vitals"`)
	case errors.Is(err, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
	case errors.Is(err, engine.ErrTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, engine.ErrForbidden):
		status = http.StatusForbidden
	case errors.Is(err, engine.ErrFull):
		status = http.StatusTooManyRequests
	}
	p := problem{Error: err.Error(), Reason: refusal.Name(err)}
	if refused, ok := errors.AsType[transport.Refusals](err); ok && p.Reason != "" && len(refused) <= codec.MaxRefusals {
		for _, id := range slices.Sorted(maps.Keys(refused)) {
			p.Refusals = append(p.Refusals, codec.Describe(id, refused[id]))
		}
	}
	reply(w, status, p)
}
