package web

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/vitals/vitals/transport/sse"
	"github.com/vitals/vitals/transport/wire"
)

func (h *Handler) watch(w http.ResponseWriter, r *http.Request) {
	var req wire.WatchRequest
	if err := eachParameter(r, false, func(name, value string) error { return setWatch(&req, name, value) }); err != nil {
		refuse(w, err)
		return
	}
	sse.ServeLedger(w, r, h.eng, req)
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
