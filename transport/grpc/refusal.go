package vitalsgrpc

import (
	"errors"
	"strings"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/wire/vitalspb"
)

var reasons = map[string]error{
	"bad_id":     engine.ErrBadID,
	"malformed":  engine.ErrMalformed,
	"too_large":  engine.ErrTooLarge,
	"forbidden":  engine.ErrForbidden,
	"table_full": engine.ErrFull,
}

func refusalToProto(index int, err error) *vitalspb.Refusal {
	text := err.Error()
	// A string that is not UTF-8 would end the call.
	p := &vitalspb.Refusal{Index: uint32(index), Message: strings.ToValidUTF8(text[:min(len(text), engine.MaxText)], "")}
	for reason, cause := range reasons {
		if errors.Is(err, cause) {
			p.Reason = reason
		}
	}
	return p
}

// A refusal is the monitor's error, as the worker sees it.
type refusal struct{ *vitalspb.Refusal }

func (r refusal) Error() string { return r.GetMessage() }
func (r refusal) Unwrap() error { return reasons[r.GetReason()] }
