package web

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/internal/codec"
)

const (
	defaultLimit = 1000
	maxLimit     = 10_000
)

// A Page is the answer of GET /v1/streams.
type Page struct {
	Streams []engine.Stream `json:"streams"`
	// Next is the "after" of the next page, or empty on the last.
	Next string `json:"next"`
}

func (h *Handler) listStreams(w http.ResponseWriter, r *http.Request) {
	q := engine.Query{Limit: defaultLimit, Labels: map[string]string{}}
	if err := eachParameter(r, true, func(name, value string) error { return addFilter(&q, name, value) }); err != nil {
		refuse(w, err)
		return
	}
	limit := q.Limit
	q.Limit++ // one more shows whether there is a next page
	page := Page{Streams: h.eng.Find(q)}
	if len(page.Streams) > limit {
		page = Page{Streams: page.Streams[:limit], Next: page.Streams[limit-1].ID}
	}
	reply(w, http.StatusOK, page)
}

// eachParameter calls set with every value in r's query that is not empty. Callers
// refuse what they do not understand, since a dropped filter would give a wrong answer.
func eachParameter(r *http.Request, repeatable bool, set func(name, value string) error) error {
	values, err := url.ParseQuery(r.URL.RawQuery)
	for name, list := range values {
		if len(list) > 1 && !repeatable {
			return fmt.Errorf("parameter %.64q must be given once", name)
		}
		for _, value := range list {
			if value != "" {
				err = cmp.Or(err, set(name, value))
			}
		}
	}
	return err
}

func addFilter(q *engine.Query, name, value string) error {
	switch name {
	case "after":
		q.After = value
	case "q":
		q.Text = value
	case "limit":
		n, err := strconv.Atoi(value)
		if err != nil || n < 1 || n > maxLimit {
			return fmt.Errorf("limit %.64q must be a number from 1 to %d", value, maxLimit)
		}
		q.Limit = n
	case "state":
		for text := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ' ' }) {
			var state engine.State
			if err := state.UnmarshalText([]byte(text)); err != nil {
				return err
			}
			q.States = append(q.States, state)
		}
	case "label":
		label, want, ok := strings.Cut(value, "=")
		if old, twice := q.Labels[label]; !ok || twice && old != want {
			return fmt.Errorf("label %.64q must be name=value, with one value for a name", value)
		}
		q.Labels[label] = want
	default:
		return fmt.Errorf("unknown parameter %.64q: want state, label, q, limit or after", name)
	}
	return nil
}

func (h *Handler) getStream(w http.ResponseWriter, r *http.Request) {
	if s, ok := h.eng.Stream(pathID(r)); ok {
		reply(w, http.StatusOK, s)
	} else {
		noStream(w, r)
	}
}

// expectStream takes an optional body in the form of a beat, for its interval and labels.
func (h *Handler) expectStream(w http.ResponseWriter, r *http.Request) {
	if err := h.expect(w, r); err != nil {
		if !errors.Is(err, engine.ErrClosed) {
			h.source.Refuse(err)
		}
		refuse(w, err)
		return
	}
	h.getStream(w, r)
}

func (h *Handler) expect(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	b, err := codec.DecodeJSON(body)
	if err != nil {
		return err
	}
	if name, ok := strayField(body); ok {
		return fmt.Errorf("%w: unknown field %.64q: want interval_ms or labels", engine.ErrMalformed, name)
	}
	id := pathID(r)
	if b.ID != "" && b.ID != id {
		return fmt.Errorf("%w: the body must be about %.64q alone", engine.ErrForbidden, id)
	}
	return h.eng.Expect(id, engine.WithInterval(b.Interval), engine.WithLabels(b.Labels))
}

// strayField finds a field that Expect has no use for. A beat may have any, but
// here a misspelt interval would have a nightly job dead within seconds.
func strayField(body []byte) (string, bool) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &fields) // it has been read as a beat, so it is an object or empty
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains([]string{"id", "interval_ms", "intervalMs", "labels"}, name) {
			return name, true
		}
	}
	return "", false
}

func (h *Handler) forgetStream(w http.ResponseWriter, r *http.Request) {
	if h.eng.Forget(pathID(r)) {
		w.WriteHeader(http.StatusNoContent)
	} else {
		noStream(w, r)
	}
}

func noStream(w http.ResponseWriter, r *http.Request) {
	reply(w, http.StatusNotFound, problem{Error: fmt.Sprintf("no stream %.64q", pathID(r))})
}
