// Package web is a monitor's HTTP face: a JSON API, as an [http.Handler] to mount
// on the host's server.
package web

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/vitals/vitals/engine"
)

// Config configures a [Handler]. The zero value works.
type Config struct {
	// Interval is how often the senders beat that do not declare it.
	Interval time.Duration

	// Ready, if set, is asked at each health check. An error makes it fail: use
	// it until the host's receivers are listening.
	Ready func() error
}

// A Handler serves an engine. To mount it under a path, use [http.StripPrefix].
type Handler struct {
	eng    *engine.Engine
	cfg    Config
	source *engine.Source
	routes http.Handler
}

// NewHandler returns a handler for eng.
func NewHandler(eng *engine.Engine, cfg Config) (*Handler, error) {
	source, err := eng.NewSource(engine.SourceConfig{Name: "http", Interval: cfg.Interval})
	if err != nil {
		return nil, err
	}
	h := &Handler{eng: eng, cfg: cfg, source: source}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/streams", h.listStreams)
	mux.HandleFunc("GET /v1/streams/{id...}", h.getStream)
	mux.HandleFunc("PUT /v1/streams/{id...}", h.expectStream)
	mux.HandleFunc("DELETE /v1/streams/{id...}", h.forgetStream)
	mux.HandleFunc("POST /v1/beats", h.takeBeats)
	mux.HandleFunc("POST /v1/beats/{id...}", h.takeBeats)
	mux.HandleFunc("GET /v1/watch", h.watch)
	mux.HandleFunc("GET /v1/stats", h.stats)
	mux.HandleFunc("GET /healthz", h.health)
	// Any page that the operator's browser has open can post to loopback.
	h.routes = http.NewCrossOriginProtection().Handler(mux)
	return h, nil
}

// ServeHTTP serves the routes that docs/http.md lists.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.routes.ServeHTTP(w, r) }

// Close stops taking beats.
func (h *Handler) Close() { h.source.Close() }

// A problem is the body of every answer that is not a success.
type problem struct {
	Error string `json:"error"`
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
	case errors.Is(err, engine.ErrTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, engine.ErrForbidden):
		status = http.StatusForbidden
	case errors.Is(err, engine.ErrFull):
		status = http.StatusTooManyRequests
	}
	reply(w, status, problem{err.Error()})
}
