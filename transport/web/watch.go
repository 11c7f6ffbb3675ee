package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/wire"
)

func (h *Handler) watch(w http.ResponseWriter, r *http.Request) {
	req, err := parseWatch(r.URL.RawQuery)
	if err != nil {
		refuse(w, err)
		return
	}
	sse.ServeLedger(w, r, h.eng, req)
}

// parseWatch refuses what it does not understand, as parseQuery does.
func parseWatch(raw string) (wire.WatchRequest, error) {
	var req wire.WatchRequest
	values, err := url.ParseQuery(raw)
	if err != nil {
		return req, err
	}
	for name, list := range values {
		if len(list) > 1 {
			return req, fmt.Errorf("parameter %.64q must be given once", name)
		}
		if list[0] == "" {
			continue
		}
		if err := setWatch(&req, name, list[0]); err != nil {
			return req, err
		}
	}
	return req, nil
}

func setWatch(req *wire.WatchRequest, name, value string) error {
	switch name {
	case "as":
		req.Owner = value
	case "cursor":
		req.Cursor = value
	case "since_rev":
		rev, err := strconv.ParseUint(value, 10, 64)
		if err != nil {
			return fmt.Errorf("since_rev %.64q must be a revision, such as 0 or 42", value)
		}
		req.SinceRev = &rev
	case "snapshot":
		whole, err := strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("snapshot %.64q must be true or false", value)
		}
		req.OmitStreams = !whole
	default:
		return fmt.Errorf("unknown parameter %.64q: want as, since_rev, cursor or snapshot", name)
	}
	return nil
}
