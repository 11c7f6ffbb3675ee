package web

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

func (h *Handler) takeBeats(w http.ResponseWriter, r *http.Request) {
	body, err := readBody(w, r)
	if err != nil {
		h.source.Refuse(err)
	} else {
		err = wire.Deliver(h.source, pathID(r), body)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// bodyTimeout is how long a request's body may take to arrive.
const bodyTimeout = 10 * time.Second

// limitBodyTime stands in for a server's ReadTimeout. It is for refused requests
// too, whose bodies the server drains.
func limitBodyTime(w http.ResponseWriter, r *http.Request) {
	if srv, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok && srv.ReadTimeout == 0 && r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // middleware may hide it
	}
}

var errBodyTooLarge = fmt.Errorf("%w: the body has over %d bytes", engine.ErrTooLarge, wire.MaxMessage)

// readBody ignores the Content-Type, since curl -d calls everything a form.
func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > wire.MaxMessage {
		return nil, errBodyTooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, wire.MaxMessage))
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return nil, errBodyTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("%w: the body came too slowly: %w", engine.ErrMalformed, os.ErrDeadlineExceeded)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", engine.ErrMalformed, err)
	}
	return body, nil
}
