package web

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire"
)

func (h *Handler) takeBeats(w http.ResponseWriter, r *http.Request) {
	body, err := readBody(w, r)
	if err != nil {
		h.source.Refuse(err)
	} else {
		err = wire.Deliver(h.source, r.PathValue("id"), body)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// readBody ignores the Content-Type, since curl -d calls everything a form.
func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, wire.MaxMessage))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fmt.Errorf("%w: the body has over %d bytes", engine.ErrTooLarge, wire.MaxMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", engine.ErrMalformed, err)
	}
	return body, nil
}
